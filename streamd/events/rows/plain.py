"""Parsed events that have not been converted yet, and where each came from."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat, starmap
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamd.compiled import Floats, Ints
from streamd.events.batch import Records, Reject
from streamd.events.fields.paths import Steps, member, opened
from streamd.events.rows.room import Room
from streamd.events.values.columns import Column, as_list
from streamd.events.values.numbers import read_numbers


class Rows(ABC):
    """Events as their format holds them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def column(self, steps: Steps) -> Column:
        """What each row has at the end of `steps`. The caller must not change it."""

    @abstractmethod
    def take(self, rows: Ints) -> Self: ...

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        """A new matrix, with a column of numbers for each field."""
        return np.stack([read_numbers(self.column(steps)) for steps in fields], axis=1)


class PlainRows(Rows):
    """Dicts, lists and scalars."""

    def __init__(self, values: list[Any]) -> None:
        self._columns: dict[Steps, list[Any]] = {(): values}
        self._opened: dict[Steps, list[Any]] = {}

    def __len__(self) -> int:
        return len(self._columns[()])

    def extend(self, values: list[Any]) -> None:
        """Add rows, before any column is read."""
        self._columns[()] += values

    def column(self, steps: Steps) -> list[Any]:
        if steps not in self._columns:
            self._columns[steps] = self._read(steps)
        return self._columns[steps]

    def take(self, rows: Ints) -> Self:
        return type(self)(pick(self.column(()), rows))

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        """In one pass, if they are plain numbers side by side."""
        above = fields[0][:-1]
        if len(fields) > 1 and all(steps[:-1] == above and steps for steps in fields):
            with suppress(LookupError, TypeError, ValueError, OverflowError, struct.error):
                rows = map(itemgetter(*(steps[-1] for steps in fields)), self.column(above))
                packed = bytearray().join(starmap(struct.Struct(f"{len(fields)}d").pack, rows))
                return np.frombuffer(packed).reshape(-1, len(fields))
        return super().numbers(fields)

    def _read(self, steps: Steps) -> list[Any]:
        parents, name = self.column(steps[:-1]), steps[-1]
        try:
            return list(map(dict.get, parents, repeat(name)))
        except TypeError:
            return self._members(steps[:-1], name)

    def _members(self, above: Steps, name: str) -> list[Any]:
        if above not in self._opened:  # once, however many of its fields are read
            self._opened[above] = list(map(opened, self.column(above)))
        return list(map(member, self._opened[above], repeat(name)))


class MixedRows(Rows):
    """Rows from several sources. `order` tells where each is, if the sources are put end to end."""

    def __init__(self, sources: Sequence[Rows], order: Ints) -> None:
        self._sources, self._order = sources, order

    def __len__(self) -> int:
        return len(self._order)

    def take(self, rows: Ints) -> Self:
        return type(self)(self._sources, self._order[rows])

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        return np.concatenate([source.numbers(fields) for source in self._sources]).take(self._order, axis=0)

    def column(self, steps: Steps) -> Column:
        parts: list[Any] = [source.column(steps) for source in self._sources]
        if all(isinstance(part, pa.Array) and part.type == parts[0].type for part in parts):
            return pa.concat_arrays(parts).take(self._order)
        return pick(list(chain.from_iterable(map(as_list, parts))), self._order)


@dataclass(slots=True)
class Places:
    """For each row, its record and its index within that record."""

    records: Records
    record: Ints
    index: Ints
    advise: Callable[[int, str], str] | None = None
    """Adds to a reason what the record's bytes suggest."""
    room: Room | None = None
    """For the events that a fan-out makes."""

    def take(self, rows: Ints) -> Self:
        return replace(self, record=self.record[rows], index=self.index[rows])

    def reject(self, row: int, reason: str) -> Reject:
        record = self.record.item(row)
        return reject(
            self.records, record, self.index.item(row), self.advise(record, reason) if self.advise else reason
        )


def reject(records: Records, record: int, place: int, reason: str) -> Reject:
    return Reject(records.partitions.item(record), records.offsets.item(record), place, reason)


def pick(values: list[Any], rows: Ints) -> list[Any]:
    return list(map(values.__getitem__, rows.tolist()))


def indexes_within(counts: Ints) -> Ints:
    """0, 1, ... for each group of `counts` rows."""
    starts: Ints = np.repeat(counts.cumsum() - counts, counts)
    return np.arange(len(starts)) - starts
