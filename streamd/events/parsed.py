"""What the records of a batch hold before shaping, and which record each event is of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamd.compiled import Flags, Ints
from streamd.events.batch import Reject
from streamd.events.rows.plain import MixedRows, PlainRows, Rows, indexes_within
from streamd.events.rows.room import Room


@dataclass(slots=True)
class Parsed:
    room: Room
    fan_out_room: Room
    events: list[Any] = field(default_factory=list)
    """Of the records that were parsed one by one."""
    tables: list[tuple[Rows, Ints]] = field(default_factory=list)
    """Of the others: rows, and the record of each."""
    counts: dict[int, int] = field(default_factory=dict)
    """How many events a record gave, where that is not one."""
    indexes: dict[int, list[int]] = field(default_factory=dict)
    """By record: the indexes of its events, if some are missing as bad."""
    deleted: dict[int, str] = field(default_factory=dict)
    """By record: the id that it deletes."""
    rejects: list[Reject] = field(default_factory=list)
    tombstones: int = 0
    empty: int = 0

    def add_several(self, rows: Rows, record: Ints, sound: Flags, taken: Ints) -> Ints:
        """A table in which each of the records `taken` has any number of rows. Gives each row's index in its record."""
        size = int(taken[-1]) + 1
        index = indexes_within(counts := np.bincount(record, minlength=size))
        self.empty += int(np.count_nonzero(counts[taken] == 0))
        if not sound.all():
            gapped, good = np.unique(record[~sound]), np.flatnonzero(sound)
            rows, record, left = rows.take(good), record[good], index[good]
            self.indexes |= {each: left[slice(*record.searchsorted([each, each + 1]))].tolist() for each in gapped}
            counts = np.bincount(record, minlength=size)
        unusual = taken[counts[taken] != 1]
        self.counts.update(zip(unusual.tolist(), counts[unusual].tolist(), strict=True))
        self.tables += [(rows, record)] if len(record) else []
        return index

    def locate(self, size: int) -> tuple[Ints, Ints]:
        """Each event's record, and its index within it. `size` is how many records there are."""
        if not self.counts:
            record, index = np.arange(size), np.zeros(size, np.int64)
        else:
            counts = np.ones(size, np.int64)
            counts[list(self.counts)] = list(self.counts.values())
            if any(self.counts.values()):
                record, index = np.repeat(np.arange(size), counts), indexes_within(counts)
            else:
                record, index = np.flatnonzero(counts.astype(np.bool_)), np.zeros(counts.sum(), np.int64)
        for owner, indexes in self.indexes.items():
            index[record.searchsorted(owner) :][: len(indexes)] = indexes
        return record, index

    def in_order(self, size: int, record: Ints) -> Rows:
        """The tables' rows and the other events, as one. `record` is as `locate` gives it."""
        sources = [rows for rows, _ in self.tables] + [PlainRows(self.events)] * bool(self.events or not self.tables)
        if len(sources) == 1:
            return sources[0]
        source = np.full(size, len(self.tables))
        for number, (_, chosen) in enumerate(self.tables):
            source[chosen] = number
        return MixedRows(sources, source[record].argsort(kind="stable").argsort())
