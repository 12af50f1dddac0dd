"""One field of many Protobuf messages at a time, found in their bytes. A library must have found the bytes valid."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Ints, inlined, uncounted
from streamd.events.texts import Bytes

_VARINT, _FIXED_64, _SIZED, _GROUP_START, _GROUP_END, _FIXED_32 = range(6)
_WIRE_TYPES = {1: _FIXED_64, 6: _FIXED_64, 16: _FIXED_64, 9: _SIZED, 11: _SIZED, 12: _SIZED}
"""By a descriptor's number for double, fixed64, sfixed64, string, message and bytes. Others are taken for varints."""
_TAGS = 256
"""Enough for the fields numbered up to 31."""
_USUAL_BYTES = 16
"""Of a repeated message. Should they be smaller, they are looked for twice."""


class Found(NamedTuple):
    """Values of fields."""

    which: Ints
    """The place of the field's name among those asked for, counted from 1. 0 if the message has none of them."""
    bits: Ints
    """Of a number, and 0 if it is absent. For a text or a message, where it starts."""
    stop: Ints


@dataclass(slots=True)
class Messages:
    data: Bytes
    start: Ints
    stop: Ints
    descriptors: tuple[Any, ...]
    type: Ints
    """For each message, the place of its descriptor."""

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Ints) -> "Messages":
        return Messages(self.data, self.start[rows], self.stop[rows], self.descriptors, self.type[rows])

    def last(self, *names: str) -> Found:
        """For each message, the last of these fields, as counts for a `oneof`."""
        found = np.zeros((4, len(self)), np.int64)
        _find(self.data, self.start, self.stop, self.type, _choices(self.descriptors, names), False, found)
        return Found(*found[1:])

    def one(self, *names: str) -> "Messages":
        """The message in `last`, or else an empty one. Its `type` is the place of its name."""
        which, start, stop = self.last(*names)
        descriptors = tuple(self.descriptors[0].fields_by_name[name].message_type for name in names)
        return Messages(self.data, start, stop, descriptors, np.maximum(which - 1, 0))

    def each(self, name: str) -> tuple["Messages", Ints]:
        """The messages in a repeated field, and which of these holds each. They keep their holder's `type`."""
        choices, count = _choices(self.descriptors, (name,)), int((self.stop - self.start).sum()) // _USUAL_BYTES
        found = np.empty((4, 0), np.int64)
        while count >= found.shape[1]:
            found = np.empty((4, count + 1), np.int64)
            count = _find(self.data, self.start, self.stop, self.type, choices, True, found)
        holder, _, start, stop = found[:, :count]
        return Messages(self.data, start, stop, _inner(self.descriptors, name), self.type[holder]), holder


@cache
def _choices(descriptors: tuple[Any, ...], names: tuple[str, ...]) -> Bytes:
    """`which`, by type and tag."""
    choices = np.zeros((len(descriptors), _TAGS), np.uint8)
    for type, descriptor in enumerate(descriptors):
        for which, name in enumerate(names, 1):
            if descriptor and (field := descriptor.fields_by_name.get(name)):
                choices[type, field.number << 3 | _WIRE_TYPES.get(field.type, _VARINT)] = which
    return choices


@cache
def _inner(descriptors: tuple[Any, ...], name: str) -> tuple[Any, ...]:
    return tuple((field := each.fields_by_name.get(name)) and field.message_type for each in descriptors)


@inlined
def _byte(data: Bytes, at: int) -> Any:
    return np.int64(data[np.uint64(at)])  # an unsigned index is not tested for wrapping around


@inlined
def _varint(data: Bytes, at: int) -> tuple[int, int]:
    value, shift = 0, 0
    while True:
        byte = _byte(data, at)
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return value, at


@uncounted
def _find(data: Bytes, start: Ints, stop: Ints, type: Ints, choices: Bytes, every: bool, found: Ints) -> int:
    """Fills the rows of `found` with the holder, `which`, `bits` and `stop`, as far as they fit. Gives the count."""
    count = 0
    for message in range(len(start)):
        at, depth = start[message], 0
        while at < stop[message]:
            tag, at = _varint(data, at)
            wire, bits = tag & 7, 0
            if wire == _SIZED:
                size, bits = _varint(data, at)
                at = bits + size
            elif wire == _FIXED_64:
                for byte in range(8):
                    bits |= _byte(data, at + byte) << 8 * byte
                at += 8
            elif wire == _VARINT:
                bits, at = _varint(data, at)
            elif wire == _FIXED_32:
                at += 4
            else:
                depth += 1 if wire == _GROUP_START else -1
            which = choices[type[message], tag] if tag < _TAGS and depth == 0 else 0
            if which:
                place, count = count if every else message, count + 1
                if place < found.shape[1]:
                    found[0, place], found[1, place], found[2, place], found[3, place] = message, which, bits, at
    return count
