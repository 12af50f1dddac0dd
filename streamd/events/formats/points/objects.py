"""Flat objects, such as the tags of points, as one long table of their members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamd.compiled import Ints
from streamd.events.formats.points.scalars import Scalars, gather
from streamd.events.rows.plain import indexes_within
from streamd.events.texts import Bytes


class Names(NamedTuple):
    distinct: list[str]
    codes: Ints
    """For each member, the place of its name in `distinct`."""

    @staticmethod
    def read(data: Bytes, start: Ints, stop: Ints) -> "Names":
        coded = gather(data, start, stop, pa.large_binary()).dictionary_encode()
        return Names([name.decode(errors="replace") for name in coded.dictionary.to_pylist()], coded.indices.to_numpy())


@dataclass(slots=True)
class Objects:
    """An object for each row. Of two members with one name, the later counts."""

    names: Names
    values: Scalars
    group: Ints
    """Of each member. A group is some members that are stored once, however many rows have them."""
    groups: int
    layers: Sequence[Ints]
    """Each gives a group for every row. A row's object has the members of all its groups."""

    def take(self, rows: Ints) -> "Objects":
        return replace(self, layers=[layer[rows] for layer in self.layers])

    def members(self, names: Sequence[str]) -> Scalars:
        """Row by row, the value of each of these distinct names."""
        columns = {name: column for column, name in enumerate(names)}
        column = np.array([columns.get(name, -1) for name in self.names.distinct], np.int64)[self.names.codes]
        wanted = np.flatnonzero(column >= 0)
        places = np.full((self.groups, len(names)), -1)
        places.ravel()[self.group[wanted] * len(names) + column[wanted]] = wanted
        found = places.take(self.layers[0], axis=0).ravel()
        for layer in self.layers[1:]:
            found = np.maximum(found, places.take(layer, axis=0).ravel())
        if not len(wanted):
            return Scalars(self.values.data, *np.zeros((3, len(found)), np.int64))
        values = self.values.take(found)
        values.kind *= found >= 0
        return values

    def dicts(self) -> list[dict[str, Any]]:
        """Rows may share one."""
        dicts = self._dicts(self.layers[0])
        for layer in self.layers[1:]:
            dicts = list(map(or_, dicts, self._dicts(layer)))
        return dicts

    def _dicts(self, layer: Ints) -> list[dict[str, Any]]:
        groups, of_row = np.unique(layer, return_inverse=True)
        sizes = np.bincount(self.group, minlength=self.groups)
        starts, sizes = (sizes.cumsum() - sizes)[groups], sizes[groups]
        members = self.group.argsort(kind="stable")[starts.repeat(sizes) + indexes_within(sizes)]
        names = map(self.names.distinct.__getitem__, self.names.codes[members].tolist())
        pairs = list(zip(names, self.values.take(members).values(), strict=True))
        dicts = [dict(pairs[start:stop]) for start, stop in pairwise([0, *sizes.cumsum().tolist()])]
        return list(map(dicts.__getitem__, of_row.tolist()))
