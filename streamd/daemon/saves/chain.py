"""A chain of saves: a whole snapshot, and then only what has changed from each save to the next."""

import zlib
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from streamd.compiled import Array
from streamd.engine import snapshot
from streamd.state import State
from streamd.state.changes import Change, Copy, total_bytes

MOST_LINKS = 2000
"""Saves in one chain: about three hours of them, which a restore applies in under a second."""
_LARGEST_LINK = 16 << 20
"""Bytes. A link is held twice in memory beside the copy, from which a whole snapshot is written as it lies."""
_CHECKSUM = 4


class _Link(msgspec.Struct, array_like=True):
    prefix: bytes
    """Of the snapshot that this link brings the chain to, whose checksum then covers all the links."""
    sizes: list[int]
    """In the first link, of the whole snapshot's pieces."""
    change: Change


class Save(NamedTuple):
    data: Sequence[bytes | memoryview]
    """Valid until the next copy."""
    whole: bool
    size: int
    """Of the snapshot that it stands for."""


class ChainWriter:
    """Starts a new chain once the links would outweigh the snapshot, so a restore reads at most twice its size.

    Each save that it gives must be stored, or else the next must be whole.
    """

    def __init__(self) -> None:
        self._copy = Copy()
        self._change: Change | None = None
        self._sizes: list[int] = []
        self._links = self._room = 0

    def sketch(self, body: list[Array]) -> None:
        """Copy a snapshot's body that may be changing, only to touch the memory. The next save is whole."""
        self._room = 0
        self._copy.update(body)

    def copy(self, state: State, whole: bool) -> None:
        """The state must not change meanwhile."""
        most = 0 if whole or self._links >= MOST_LINKS else min(self._room, _LARGEST_LINK)
        self._change = self._copy.update(snapshot.body(state), most)

    def seal(self) -> Save:
        """What to store for the last copy. Learning may go on meanwhile."""
        pieces = self._copy.pieces
        prefix = snapshot.prefix(pieces)
        size = len(prefix) + total_bytes(pieces)
        if self._change is None:
            self._sizes, self._links, self._room = list(map(len, pieces)), 0, size
            return Save([prefix, *(piece.data for piece in pieces)], True, size)
        link = msgspec.msgpack.encode(_Link(prefix, self._sizes, self._change))
        self._change, self._sizes, self._links, self._room = None, [], self._links + 1, self._room - len(link)
        return Save([_checksum(link), link], False, size)


class ChainReader:
    def __init__(self, whole: bytearray) -> None:
        self._start = whole
        """The whole snapshot, until a link cuts it into its prefix and pieces."""
        self._copy = Copy()

    def add(self, data: bytearray) -> None:
        """A damaged link raises, and changes nothing."""
        if data[:_CHECKSUM] != _checksum(data[_CHECKSUM:]):
            raise snapshot.CorruptSnapshotError("a save is damaged or cut short: its checksum does not match")
        link = msgspec.msgpack.decode(data[_CHECKSUM:], type=_Link)
        if link.sizes:
            pieces = np.frombuffer(self._start, np.uint8)[len(link.prefix) :]
            if len(pieces) != sum(link.sizes):
                raise snapshot.CorruptSnapshotError("the snapshot is cut short")
            self._copy.update(np.split(pieces, list(accumulate(link.sizes[:-1]))))
        self._copy.apply(link.change)
        self._start = bytearray(link.prefix)

    def state(self) -> State:
        """Ends the reading."""
        while self._copy.pieces:
            self._start += self._copy.pieces.pop(0).data
        return snapshot.loads(self._start)


def _checksum(data: bytes | bytearray) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM, "little")
