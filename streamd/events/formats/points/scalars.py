"""Values of any type, side by side in arrays. A text stays where it is in the records until it is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamd.compiled import Floats, Ints, uncounted
from streamd.events.texts import Bytes
from streamd.events.values.columns import Column
from streamd.events.values.numbers import read_numbers

ABSENT, TEXT, FLOAT, SIGNED, UNSIGNED, BOOLEAN = range(6)
NAN_BITS = np.float64("nan").view(np.int64)
_NUMBER_TYPES = {FLOAT: np.float64, SIGNED: np.int64, UNSIGNED: np.uint64}


@dataclass(slots=True)
class Scalars:
    data: Bytes
    kind: Ints
    bits: Ints
    """Of a number or a boolean. For a text, where it starts in `data`."""
    stop: Ints
    """Where a text ends."""

    def __len__(self) -> int:
        return len(self.kind)

    @staticmethod
    def join(parts: Sequence["Scalars"]) -> "Scalars":
        """At least one part, all of the same `data`."""
        arrays = zip(*((part.kind, part.bits, part.stop) for part in parts), strict=True)
        return Scalars(parts[0].data, *map(np.concatenate, arrays))

    def take(self, places: Ints) -> "Scalars":
        return Scalars(self.data, self.kind[places], self.bits[places], self.stop[places])

    def numbers(self) -> Floats:
        """As `read_numbers` gives them."""
        if (kinds := self._kinds()) == [FLOAT]:
            return self.bits.view(np.float64).copy()
        numbers = np.full(len(self), np.nan)
        for kind in filter(None, kinds):
            places = np.flatnonzero(self.kind == kind)
            numbers[places] = read_numbers(self.take(places)._as(kind))
        return numbers

    def column(self) -> Column:
        """An Arrow array, unless that would lose the type of a value, or take empty text for more than missing."""
        kinds = self._kinds()
        if len(found := list(filter(None, kinds))) > 1 or ((self.kind == TEXT) & (self.bits == self.stop)).any():
            return self.values()
        if len(kinds) == 1 and found:
            return self._as(found[0])
        if not found:
            return pa.nulls(len(self))
        present = self.kind != ABSENT
        return self.take(np.flatnonzero(present))._as(found[0]).take(pa.array(present.cumsum() - 1, mask=~present))

    def values(self) -> list[Any]:
        values = np.full(len(self), None, object)
        for kind in filter(None, self._kinds()):
            places = np.flatnonzero(self.kind == kind)
            values[places] = self.take(places)._as(kind).to_numpy(zero_copy_only=False)
        return list(values.tolist())

    def _kinds(self) -> list[int]:
        present = int(np.bitwise_or.reduce(1 << self.kind))
        return [kind for kind in range(BOOLEAN + 1) if present >> kind & 1]

    def _as(self, kind: int) -> pa.Array:
        """All must be of this kind."""
        if kind == TEXT:
            return gather(self.data, self.bits, self.stop, pa.large_string()).cast(pa.string())
        return pa.array(self.bits != 0 if kind == BOOLEAN else self.bits.view(_NUMBER_TYPES[kind]))


def gather(data: Bytes, start: Ints, stop: Ints, type: pa.DataType) -> pa.Array:
    """`data[start:stop]` of each, as large strings or binaries. Nothing is checked."""
    bounds = np.zeros(len(start) + 1, np.int64)
    np.cumsum(stop - start, out=bounds[1:])
    gathered = np.empty(bounds[-1], np.uint8)
    _copy(data, start, bounds, gathered)
    return pa.Array.from_buffers(type, len(start), [None, pa.py_buffer(bounds), pa.py_buffer(gathered)])


@uncounted
def _copy(data: Bytes, start: Ints, bounds: Ints, gathered: Bytes) -> None:
    for i in range(len(start)):
        source = np.uint64(start[i] - bounds[i])  # an unsigned index is not tested for wrapping around
        for at in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1])):
            gathered[at] = data[source + at]
