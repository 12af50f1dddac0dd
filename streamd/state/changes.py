"""Finds what has changed by comparing with the last saved copy, so that no kernel has to mark what it touches."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamd.compiled import inlined, uncounted
from streamd.state.tables import opaque

Bytes = NDArray[np.uint8]

_BLOCK = 32
"""The bytes that are compared as one: four words, so about a short row. Naming a block costs four more."""


class Patch(msgspec.Struct, array_like=True):
    """Brings one piece of a copy up to date."""

    piece: int
    size: int
    blocks: bytes
    """The number of each block that changed, as u32."""
    data: bytes


class Change(msgspec.Struct, array_like=True):
    pieces: int
    patches: list[Patch]


class Copy:
    """Arrays as bytes. Each is a piece of its own, so that one may grow without moving the others."""

    def __init__(self) -> None:
        self._buffers: list[Bytes] = []
        """Zero past their piece's end. They are reused: touching fresh pages would pause learning for longer."""
        self.pieces: list[Bytes] = []

    def update(self, arrays: Sequence[NDArray[Any]], most: int = 0) -> Change | None:
        """Become a copy of `arrays`, and give what changed, if that takes less than `most` bytes."""
        patches, noted = [], np.empty(max(most, 0) // _BLOCK, np.uint32)
        self._hold(len(arrays))
        for number, array in enumerate(arrays):
            new = np.frombuffer(as_bytes(array).data.toreadonly(), np.uint8)  # one type, so one compilation
            if len(new) > max(len(self._buffers[number]), len(self.pieces[number]) + most):
                # It has grown by more than may be given, so the old bytes go first, and are never held twice.
                self._buffers[number] = self.pieces[number] = np.zeros(0, np.uint8)
                most = 0
            resized, held = len(new) != len(self.pieces[number]), self._resize(number, len(new))
            changed = _level(new, self.pieces[number], noted)
            most -= changed * (_BLOCK + noted.itemsize)
            if most > 0 and (changed or resized):
                blocks = noted[:changed]
                patches.append(Patch(number, len(new), blocks.tobytes(), held.take(blocks, axis=0).tobytes()))
        return Change(len(arrays), patches) if most > 0 else None

    def apply(self, change: Change) -> None:
        self._hold(change.pieces)
        for patch in change.patches:
            data = np.frombuffer(patch.data, np.uint8).reshape(-1, _BLOCK)
            self._resize(patch.piece, patch.size)[np.frombuffer(patch.blocks, np.uint32)] = data

    def _hold(self, count: int) -> None:
        for held in (self._buffers, self.pieces):
            held[count:] = [np.zeros(0, np.uint8) for _ in range(count - len(held))]

    def _resize(self, number: int, size: int) -> Bytes:
        """The piece, as rows of a block each. What it gains is zero."""
        piece, padded = self.pieces[number], -(-size // _BLOCK) * _BLOCK
        piece[size:] = 0
        if padded > len(self._buffers[number]):
            self._buffers[number] = np.zeros(2 * padded, np.uint8)  # pages cost nothing until they are written
            self._buffers[number][: len(piece)] = piece
        self.pieces[number] = self._buffers[number][:size]
        return self._buffers[number][:padded].reshape(-1, _BLOCK)


def as_bytes(array: NDArray[Any]) -> Bytes:
    """A view, if the array is contiguous."""
    return np.ascontiguousarray(opaque(array)).reshape(-1).view(np.uint8)


def total_bytes(arrays: Iterable[NDArray[Any]]) -> int:
    return sum(array.nbytes for array in arrays)


@uncounted
def _level(new: Bytes, held: Bytes, noted: NDArray[np.uint32]) -> int:
    """Copy the blocks that differ, and tell how many. The first are `noted`. Pages of zeros stay untouched."""
    whole, words, changed = len(new) // _BLOCK, _BLOCK // 8, 0
    source, target = new[: whole * _BLOCK].view(np.uint64), held[: whole * _BLOCK].view(np.uint64)
    for block in range(whole):
        first, differs = np.uint64(block * words), False
        for word in range(words):
            differs |= source[first + np.uint64(word)] != target[first + np.uint64(word)]
        if differs:
            for word in range(words):
                target[first + np.uint64(word)] = source[first + np.uint64(word)]
            changed = _note(noted, changed, block)
    differs = False
    for byte in range(whole * _BLOCK, len(new)):
        differs |= new[byte] != held[byte]
        held[byte] = new[byte]
    return _note(noted, changed, whole) if differs else changed


@inlined
def _note(noted: NDArray[np.uint32], count: int, block: int) -> int:
    if count < len(noted):
        noted[count] = block
    return count + 1
