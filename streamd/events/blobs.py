"""Records' values or keys in one buffer, so that none becomes a Python object until it is asked for."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np
import pyarrow as pa

from streamd.compiled import Ints


class Blobs(Sequence[bytes | None]):
    """Reads as a list of bytes does."""

    def __init__(self, array: pa.LargeBinaryArray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    @overload
    def __getitem__(self, place: int) -> bytes | None: ...
    @overload
    def __getitem__(self, place: slice) -> "Blobs": ...
    def __getitem__(self, place: int | slice) -> "bytes | Blobs | None":
        return Blobs(self.array[place]) if isinstance(place, slice) else self.array[place].as_py()

    def __iter__(self) -> Iterator[bytes | None]:
        values: list[bytes | None] = self.array.to_numpy(zero_copy_only=False).tolist()
        return iter(values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blobs | list) and list(self) == list(other)


class Reordered(Blobs):
    """Some parts end to end, in a new order. They are copied only if they are read, as most pipelines' keys are not."""

    def __init__(self, parts: list[Sequence[bytes | None]], order: Ints) -> None:
        self._parts, self._order = parts, order

    @cached_property
    def array(self) -> pa.LargeBinaryArray:
        return pa.concat_arrays(list(map(as_array, self._parts))).take(self._order)


def as_array(values: Sequence[bytes | None]) -> pa.LargeBinaryArray:
    return values.array if isinstance(values, Blobs) else pa.array(values, pa.large_binary())


def bounds(array: pa.LargeBinaryArray) -> Ints:
    """Where each value starts in the array's buffer, and where the last stops."""
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)


def joined(array: pa.LargeBinaryArray) -> memoryview:
    """The values end to end, with no copy."""
    start, stop = bounds(array)[[0, -1]]
    return memoryview(array.buffers()[2] or b"")[start:stop]
