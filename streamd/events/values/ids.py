"""What counts as an id, a label or text. `spell` is the rule; the rest reaches its answers a column at a time."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from itertools import repeat
from typing import Any
from unicodedata import is_normalized, normalize
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.compiled import Flags
from streamd.events import limits
from streamd.events.texts import Texts, present, utf8
from streamd.events.values.columns import Column, as_list, each_distinct, is_text

_STRING = pa.string()
_NULL = pa.scalar(None, _STRING)
_FIRST_COMBINING = 0xCC
"""UTF-8 spells the first character that can join another, U+0300, with this byte."""


def spell(value: Any) -> str | None:
    """A scalar as text, so that 42, 42.0 and "42" agree. None if it is missing; ValueError if it is no scalar."""
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float | Decimal):
        if value != value:
            return None
        if not -limits.MAGNITUDE <= value <= limits.MAGNITUDE:
            raise ValueError(f"is a number beyond ±{limits.MAGNITUDE:g}")
        return str(int(value)) if value == math.floor(value) else repr(float(value))
    if isinstance(value, bytes):
        try:
            return value.decode() or None
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, dict | list):
        raise ValueError("is a list; add `[]` to fan it out" if isinstance(value, list) else "is an object")
    raise ValueError("is not text, a number or a boolean")


def typed(column: Column) -> Column:
    """A list that holds only text, or only integers, as an Arrow array. Any other column as it is."""
    if isinstance(column, list):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            if isinstance(next(filter(None, column), None), str | bytes):
                return pa.array(column, _STRING)
            if set(map(type, column)) <= {int, type(None)}:
                return pa.array(column, pa.int64())
    return column


def read_texts(column: Column) -> tuple[Texts, Sequence[tuple[int, str]]]:
    """`spell` of each value, and the rows that it refuses, which are null, with what is wrong."""
    if is_text(column := typed(column)):
        return without_empty(column), ()
    if not isinstance(column, list) and (pa.types.is_integer(column.type) or column.type in (pa.bool_(), pa.null())):
        return column.cast(_STRING), ()
    values, faults = as_list(column), []
    spelled: list[str | None] = []
    remaining = map(spell, values)
    while len(spelled) < len(values):
        try:
            spelled.extend(remaining)
        except ValueError as error:
            faults.append((len(spelled), str(error)))
            spelled.append(None)
    return pa.array(spelled, _STRING), faults


def read_quoted(column: Column) -> Flags:
    """Which values are not numbers or booleans."""
    if is_text(column):
        return np.ones(len(column), np.bool_)
    if not isinstance(column, list) and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
        return np.zeros(len(column), np.bool_)
    return ~np.fromiter(map(isinstance, as_list(column), repeat((int, float, Decimal))), np.bool_, len(column))


def composed(texts: Texts) -> Texts:
    """With each accent joined to its letter. macOS writes the two apart, and they look just the same."""
    data = utf8(texts)[1]
    if data.max(initial=0) < _FIRST_COMBINING or is_normalized("NFC", data.tobytes().decode(errors="replace")):
        return texts
    return pa.array(each_distinct(texts, lambda text: text and normalize("NFC", text), object), _STRING)


def too_long(texts: Texts) -> Flags | None:
    """Which values are past the limit for an id, if any can be."""
    if texts.get_total_buffer_size() <= limits.ID_BYTES:
        return None
    bounds, _ = utf8(texts)
    return bounds[1:] - bounds[:-1] > limits.ID_BYTES


def without_empty(texts: Texts) -> Texts:
    bounds, _ = utf8(texts)
    empty = bounds[1:] == bounds[:-1]
    if texts.null_count:
        empty &= present(texts)
    return pc.if_else(empty, _NULL, texts) if empty.any() else texts
