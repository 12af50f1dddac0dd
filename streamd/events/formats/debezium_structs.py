"""The quick way through Debezium's JSON: the parser skips all that is not wanted, and never sees a schema twice.

It takes inserts, updates and a snapshot's rows. Any other record is left for `DebeziumReader`.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter, is_not
from typing import Any, Literal, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.compiled import Flags, Floats, Ints
from streamd.events.batch import Records
from streamd.events.blobs import Blobs
from streamd.events.fields.paths import Steps
from streamd.events.formats.debezium import Field, decode_logical, decode_unscaled, logical_types
from streamd.events.formats.json import JSON_ERRORS
from streamd.events.formats.reader import BadRecordError, readable
from streamd.events.rows.plain import PlainRows, Rows, pick
from streamd.events.rows.structs import SLICE, Shape, StructRows, can_name

_SCHEMA, _PAYLOAD = b'{"schema":', b',"payload":'
_ENVELOPE = ("op", "ts_ms", "ts_us", "ts_ns", "source", "transaction")
_SCHEMAS_KEPT = 32


class _Layout:
    """The structs for the changes of one schema."""

    def __init__(self, numbers: Sequence[Steps], others: Sequence[Steps], logical: list[Field]) -> None:
        names = {steps[0] for steps in (*numbers, *others)}
        self.logical = {field.field: field for field in logical if field.field in names}
        self.outer = {name: name for name in _ENVELOPE if name in names} | {"__op": "op"}
        apart = self.logical.keys() | self.outer.keys()
        self.shape = Shape(
            [steps for steps in numbers if steps[0] not in apart] + [(name,) for name in names & self.outer.keys()],
            [steps for steps in others if steps[0] not in apart] + [(name,) for name in self.logical],
        )
        self._wanted_outside = names & self.outer.keys()
        fields = [("op", Literal["c", "r", "u"]), ("after", self.shape.struct)]
        optional = [(name, Any, None) for name in _ENVELOPE[1:] if name in names]
        change = msgspec.defstruct("Change", [*fields, *optional], gc=False)
        self._parse: Any = msgspec.json.Decoder(change, strict=False).decode

    def read(self, payloads: pa.Array) -> tuple[Rows, Ints]:
        """The changes that it can take, and which of the payloads they are."""
        rows, kept = StructRows([], self.shape), np.ones(len(payloads), np.bool_)
        outside: dict[str, list[Any]] = {name: [] for name in self._wanted_outside}
        hidden: dict[str, list[bool]] = {name: [] for name in outside}
        for start in range(0, len(payloads), SLICE):
            changes = self._parse_each(Blobs(payloads[start : start + SLICE]), kept[start:])
            rows.extend(after := list(map(attrgetter("after"), changes)))
            for name, values in outside.items():
                values += map(attrgetter(self.outer[name]), changes)
                namesake = attrgetter(self.shape.attributes[name])
                hidden[name] += map(is_not, map(namesake, after), repeat(namesake(self.shape.blank)))
        found, places = _Changes(rows, outside, self), np.flatnonzero(kept)
        if not any(map(any, hidden.values())):
            return found, places
        plain = np.flatnonzero(~np.any(list(hidden.values()), axis=0))  # no column hides a field of the envelope
        return found.take(plain), places[plain]

    def _parse_each(self, payloads: Blobs, kept: Flags) -> list[Any]:
        """Clears `kept` for those that fail."""
        changes: list[Any] = []
        remaining, failed = map(self._parse, payloads), 0
        while len(changes) + failed < len(payloads):
            try:
                changes.extend(remaining)  # keeps what it has taken if it fails, and then goes on
            except JSON_ERRORS:
                kept[len(changes) + failed], failed = False, failed + 1
        return changes


class ChangeReader:
    def __init__(self, numbers: Sequence[Steps], others: Sequence[Steps]) -> None:
        self._numbers, self._others = numbers, others
        self._fits = all(can_name(steps[0]) and steps[0] != "before" for steps in (*numbers, *others))
        self._layout = lru_cache(_SCHEMAS_KEPT)(self._make_layout)

    def read(self, records: Records) -> list[tuple[Rows, Ints]]:
        """As `ColumnReader.read`."""
        tables = []
        for head, chosen, payloads in _by_schema(*readable(records)) if self._fits else ():
            if layout := self._layout(head):
                rows, kept = layout.read(payloads)
                tables += [(rows, chosen[kept])] if len(kept) else []
        return tables

    def _make_layout(self, head: bytes) -> _Layout | None:
        try:
            envelope = logical_types(head[len(_SCHEMA) : -len(_PAYLOAD)] or b"null")
        except BadRecordError:
            return None
        parts = {part.field: part.fields for part in (envelope and envelope.fields) or ()}
        return _Layout(self._numbers, self._others, parts.get("after") or [])


def _by_schema(values: pa.Array, places: Ints) -> Iterator[tuple[bytes, Ints, pa.Array]]:
    """All that comes before the change, the records that begin so, and their changes."""
    if not (wrapped := pc.starts_with(values, _SCHEMA)).true_count:
        yield b"", places, values
        return
    yield b"", places[~np.array(wrapped)], values.filter(pc.invert(wrapped))
    left = np.array(pc.and_(wrapped, pc.ends_with(values, b"}")))
    while left.any():
        first = left.argmax()
        head, found, _ = values[first].as_py().partition(_PAYLOAD)
        if found:
            same = left & np.array(pc.starts_with(values, head + found))
            yield head + found, places[same], pc.binary_slice(values, len(head + found), -1).filter(same)
            left &= ~same
        left[first] = False


class _Changes(Rows):
    def __init__(self, rows: StructRows, outside: dict[str, list[Any]], layout: _Layout) -> None:
        self._rows, self._outside, self._layout = rows, outside, layout

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Ints) -> Self:
        outside = {name: pick(values, rows) for name, values in self._outside.items()}
        return type(self)(self._rows.take(rows), outside, self._layout)

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        plain = all(steps[0] in self._layout.shape.numbers and steps[0] not in self._layout.outer for steps in fields)
        return self._rows.numbers(fields) if plain else super().numbers(fields)

    def column(self, steps: Steps) -> list[Any]:
        name, layout = steps[0], self._layout
        if name in self._outside:
            values = self._outside[name]
        elif name in layout.logical:
            field = layout.logical[name]
            values = [decode_unscaled(decode_logical(value, field)) for value in self._rows.column((name,))]
        elif len(steps) == 1 and dict in map(type, self._rows.column(steps)):
            values = list(map(decode_unscaled, self._rows.column(steps)))
        else:
            return self._rows.column(steps)
        return PlainRows(values).column(steps[1:])
