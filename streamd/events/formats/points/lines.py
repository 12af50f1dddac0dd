"""The kernel that splits InfluxDB's line protocol into names and values.

    name,tag=text,tag=text field=1.5,field=-3i,field=4u,field=true,field="text" 1790000000000000000

Each step takes the place to read from, and gives the place after what it has read, or `_BAD`.
"""

from typing import Any

import numpy as np

from streamd.compiled import Ints, uncounted
from streamd.events.formats.points.scalars import ABSENT, BOOLEAN, FLOAT, SIGNED, TEXT, UNSIGNED
from streamd.events.texts import Bytes

RECORD, SOUND, START, STOP, NAME_STOP, TIME_KIND, TIME = range(7)
"""The rows of the table of lines."""
LINE, KEY_START, KEY_STOP, KIND, BITS, TEXT_STOP = range(6)
"""The rows of a table of tags or of fields. A float is still text, for a library to convert."""

_BAD = -1
_NEWLINE, _RETURN, _TAB, _SPACE, _COMMA, _EQUALS, _QUOTE, _BACKSLASH, _HASH = b'\n\r\t ,="\\#'
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _E, _I, _U = b"-+.09eiu"
_LOWER_CASE = 0x20
_TRUE, _FALSE = (
    tuple(map(int.from_bytes, words.split())) for words in (b"t T true True TRUE", b"f F false False FALSE")
)
_LONGEST_WORD = len("false")
_MOST = np.uint64(2**64 - 1)


@uncounted
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _RETURN


@uncounted
def _string_stop(data: Bytes, at: int, stop: int) -> int:
    """From inside a quoted string, past its closing quote."""
    while at < stop and data[at] != _QUOTE:
        at += 2 if data[at] == _BACKSLASH else 1
    return at + 1 if at < stop else _BAD


@uncounted
def _line_stop(data: Bytes, at: int, stop: int, spans: bool) -> int:
    """The next newline that is not in a field's string, if one `spans` lines. One that ends wrongly is no string."""
    in_fields, plain = False, data[at] == _HASH or not spans
    while at < stop:
        byte = data[np.uint64(at)]
        if byte == _NEWLINE:
            break
        if byte <= _QUOTE and not plain:
            if byte == _SPACE and data[at - 1] != _BACKSLASH:
                in_fields = True
            elif byte == _QUOTE and in_fields and data[at - 1] == _EQUALS and data[at - 2] != _BACKSLASH:
                after = _string_stop(data, at + 1, stop)
                if after == stop or (after != _BAD and data[after] in (_COMMA, _SPACE, _RETURN, _NEWLINE)):
                    at = after - 1
        at += 1
    return at


@uncounted
def _name(data: Bytes, at: int, stop: int, equals: int) -> tuple[int, int]:
    """Up to a comma, a space or `equals`. Also gives where it stops once its escapes are undone, in place."""
    start = end = at
    while at < stop:
        byte = data[np.uint64(at)]
        if byte in (_COMMA, _SPACE, _RETURN, equals):
            break
        if byte == _BACKSLASH and at + 1 < stop and data[at + 1] in (_COMMA, _SPACE, equals):
            at += 1
        data[np.uint64(end)] = data[np.uint64(at)]
        at, end = at + 1, end + 1
    return at if start < at < stop and data[at] != _RETURN else _BAD, end


@uncounted
def _spaces(data: Bytes, at: int, stop: int) -> int:
    while _BAD < at < stop and data[at] in (_SPACE, _TAB):
        at += 1
    return at


@uncounted
def _digits(data: Bytes, at: int, stop: int) -> int:
    while at < stop and _ZERO <= data[np.uint64(at)] <= _NINE:
        at += 1
    return at


@uncounted
def _whole(data: Bytes, at: int, stop: int, kind: int) -> tuple[int, Any]:
    """The kind and bits of the integer that fills this span; `ABSENT` if there is none of that kind."""
    negative, size = kind == SIGNED and data[at] == _MINUS, np.uint64(0)
    most = _MOST if kind == UNSIGNED else (_MOST >> np.uint64(1)) + np.uint64(negative)
    if at + negative == stop or _digits(data, at + negative, stop) != stop:
        return ABSENT, 0
    for place in range(at + negative, stop):
        digit = np.uint64(data[place] - _ZERO)
        if size > _MOST // np.uint64(10) or size * np.uint64(10) > most - digit:
            return ABSENT, 0
        size = size * np.uint64(10) + digit
    return kind, -np.int64(size) if negative else np.int64(size)


@uncounted
def _float_stop(data: Bytes, at: int, stop: int) -> int:
    first = at + (data[at] == _MINUS)
    point = _digits(data, first, stop)
    at = _digits(data, point + 1, stop) if point < stop and data[point] == _POINT else point
    if point == first and at <= point + 1:
        return _BAD
    if at + 1 < stop and data[at] | _LOWER_CASE == _E:
        first = at + 1 + (data[at + 1] in (_MINUS, _PLUS))
        after = _digits(data, first, stop)
        return after if after > first else _BAD
    return at


@uncounted
def _value(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """Also gives a field's kind, its bits and where its text stops."""
    if data[at] == _QUOTE:
        after, end, place = _string_stop(data, at + 1, stop), at, at + 1
        while place < after - 1:
            place += data[place] == _BACKSLASH and data[place + 1] in (_QUOTE, _BACKSLASH)
            data[end] = data[place]
            place, end = place + 1, end + 1
        return after, TEXT, at, end
    after = _float_stop(data, at, stop)
    if after == _BAD:
        after, word = at, 0
        while after < min(stop, at + _LONGEST_WORD) and data[after] not in (_COMMA, _SPACE):
            after, word = after + 1, word << 8 | data[after]
        return after if word in _TRUE or word in _FALSE else _BAD, BOOLEAN, int(word in _TRUE), 0
    if after < stop and data[after] in (_I, _U):
        kind, bits = _whole(data, at, after, SIGNED if data[after] == _I else UNSIGNED)
        return _BAD if kind == ABSENT else after + 1, kind, bits, 0
    return after, FLOAT, at, after


@uncounted
def _members(data: Bytes, at: int, stop: int, line: int, table: Ints, count: int, tags: np.bool_) -> tuple[int, int]:
    """Adds `key=value,key=value` to a table that holds `count`. Also gives how many it holds then."""
    while True:
        start, (at, key_stop) = at, _name(data, at, stop, _EQUALS)
        if at == _BAD or data[at] != _EQUALS or at + 1 == stop:
            return _BAD, count
        if tags:
            kind, bits, (at, end) = TEXT, at + 1, _name(data, at + 1, stop, _EQUALS)
        else:
            at, kind, bits, end = _value(data, at + 1, stop)
        if at == _BAD:
            return _BAD, count
        table[LINE, count], table[KEY_START, count], table[KEY_STOP, count] = line, start, key_stop
        table[KIND, count], table[BITS, count], table[TEXT_STOP, count] = kind, bits, end
        count += 1
        if at == stop or data[at] == _SPACE:
            return at, count
        if data[at] != _COMMA:
            return _BAD, count
        at += 1


@uncounted
def split(
    written: Bytes, data: Bytes, bounds: Ints, most: int, lines: Ints, tags: Ints, fields: Ints
) -> tuple[int, int, int]:
    """Fills the tables with up to `most` lines of each record, and gives their sizes.

    It undoes escapes in `data`, a copy of what was `written`.
    """
    line: Any = np.int64(0)  # numba would compile each step again for a literal
    tag_count = field_count = doubted = line
    for record in range(len(bounds) - 1):
        after, last = bounds[record], line + most
        while after < bounds[record + 1] and line < last:
            if _is_blank(data[after]):
                after += 1
                continue
            start, counts = after, (tag_count, field_count)
            stop = after = _line_stop(data, start, bounds[record + 1], start >= doubted)
            if data[start] == _HASH:
                continue
            while _is_blank(data[stop - 1]):
                stop -= 1
            at, name_stop = _name(data, start, stop, _COMMA)
            if at != _BAD and data[at] == _COMMA:
                at, tag_count = _members(data, at + 1, stop, line, tags, tag_count, np.bool_(True))
            at = _spaces(data, at, stop)
            if at != _BAD:
                at, field_count = _members(data, at, stop, line, fields, field_count, np.bool_(False))
            at = _spaces(data, at, stop)
            kind, time = _whole(data, at, stop, SIGNED) if _BAD < at < stop else (ABSENT, 0)
            if start >= doubted and not (at == stop or kind == SIGNED):
                # A string that was cut short may have run on over good lines, so read them again, one by one.
                for place in range(start, stop):
                    data[place] = written[place]
                doubted, after, (tag_count, field_count) = stop, start, counts
                continue
            lines[RECORD, line], lines[START, line], lines[STOP, line] = record, start, stop
            lines[SOUND, line], lines[NAME_STOP, line] = at == stop or kind == SIGNED, name_stop
            lines[TIME_KIND, line], lines[TIME, line] = kind, time
            line += 1
    return line, tag_count, field_count
