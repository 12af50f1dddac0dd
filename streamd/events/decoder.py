"""Records in, events out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa

from streamd.compiled import Ints
from streamd.events import limits
from streamd.events.batch import Batch, Events, Records, Reject
from streamd.events.formats.columnar import ColumnReader
from streamd.events.formats.debezium_structs import ChangeReader
from streamd.events.formats.framing import Schemas, frame_size
from streamd.events.formats.guess import with_advice
from streamd.events.formats.json import JSON_ERRORS, JsonReader, without_frame
from streamd.events.formats.points.reader import PointReader
from streamd.events.formats.reader import BadRecordError, Deletion, Reader, readable
from streamd.events.formats.readers import open_reader
from streamd.events.parsed import Parsed
from streamd.events.rows.plain import Places, PlainRows, Rows, indexes_within, pick, reject
from streamd.events.rows.record_keys import deleted_id, only_member, parse_key
from streamd.events.rows.room import BatchFullError, Room
from streamd.events.rows.structs import SLICE, Shape, StructRows, can_name
from streamd.events.rows.table import TableRows
from streamd.events.schema import Schema
from streamd.events.shaping import Shaper

_PATIENCE = 16
"""Once this many records, and one in eight, fail the parser that converts numbers, the batch is parsed loosely."""
_WIDE = 16
"""With more numbers than this, the order of a struct's fields matters."""
_EVENT_BYTES, _FIELD_BYTES = 200, 16
"""Roughly what an event, and each of its fields, takes while it is decoded."""
_BLANK_TABLE = pa.table({"": pa.nulls(1)})


class Decoder:
    """Raises ValueError for a bad schema, and `StreamdError` if its format's library is not installed."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.schemas = Schemas()
        self._shaper = shaper = Shaper(schema)
        self._reader: Reader = open_reader(schema.format, self.schemas)
        self._loose_reader: JsonReader | None = None
        wanted = shaper.number_steps + shaper.other_steps
        self._columns: ColumnReader | ChangeReader | None = None
        if schema.format in ("avro", "protobuf"):
            self._columns = ColumnReader(self.schemas, wanted)
        elif schema.format == "debezium":
            self._columns = ChangeReader(shaper.number_steps, shaper.other_steps)
        self._event_bytes = _EVENT_BYTES + _FIELD_BYTES * len(wanted)
        typed = schema.format == "json" and all(can_name(steps[0]) for steps in wanted)
        self._unordered = typed and len(shaper.number_steps) > _WIDE
        if typed:
            self._make_structs(b"")

    def decode(self, records: Records) -> Batch:
        """No bytes make it raise, and what becomes of a record never depends on the others in its batch.

        It raises `SchemasNeededError` only under a `Registry`, which then fetches them and calls again.
        """
        return self._decode(records, math.inf)

    def decode_some(self, records: Records) -> tuple[int, Batch]:
        """As `decode`, for as many of the first records as fit in a batch's memory. Also tells how many that is."""
        while True:
            try:
                return len(records), self._decode(records, limits.BATCH_BYTES)
            except BatchFullError as full:
                records = records.cut(0, full.fits)

    def _decode(self, records: Records, room: float) -> Batch:
        if self._unordered and (example := next(filter(None, records.values), None)):
            self._unordered = False
            self._make_structs(example[: 1 << 16])
        reader = self._reader
        if isinstance(reader, JsonReader):
            rows, parsed = self._parse_json(reader, _listed(records), room)
            batch = self._shape(rows, records, *parsed.locate(len(records)), parsed)
        elif self.schema.format == "arrow":
            batch = self._shape_tables(records, parsed := self._parse_others(records, [], room))
        else:
            if isinstance(reader, PointReader):
                parsed = self._parse_points(reader, records, room)
            else:
                tables = self._columns.read(records) if self._columns else []
                parsed = self._parse_others(records, [chosen for _, chosen in tables], room)
                parsed.tables = tables
            record, index = parsed.locate(len(records))
            batch = self._shape(parsed.in_order(len(records), record), records, record, index, parsed)
        if batch.rejects or parsed.rejects:
            batch.rejects = sorted(batch.rejects + parsed.rejects)
        batch.tombstones = parsed.tombstones
        batch.skipped += parsed.empty
        return batch

    def _nothing_parsed(self, room: float) -> Parsed:
        return Parsed(Room(room, self._event_bytes), Room(room, self._event_bytes))

    def _make_structs(self, example: bytes) -> None:
        """The parser looks for each name where it found the last, so the fields follow an example's order."""
        numbers = sorted(self._shaper.number_steps, key=lambda steps: example.find(f'"{steps[-1]}"'.encode()))
        wanted = numbers + self._shaper.other_steps
        loose, names = Shape((), wanted), {steps[-1] for steps in wanted}
        self._reader = JsonReader(Shape(numbers, self._shaper.other_steps), loose, names)
        self._loose_reader = JsonReader(loose, loose, names)

    def _parse_json(self, reader: JsonReader, records: Records, room: float) -> tuple[Rows, Parsed]:
        """The parser runs over the records with no Python between them, and stops only for one that is unusual."""
        values: Sequence[Any] = records.values
        if records.longest > limits.RECORD_BYTES and sum(map(len, filter(None, values))) > limits.RECORD_BYTES:
            values = [value if value and len(value) <= limits.RECORD_BYTES else None for value in values]
        if values and values[0] and frame_size(values[0]):
            values = [value and without_frame(value) for value in values]
        parsed, record, unusual = self._nothing_parsed(room), 0, 0
        rows = StructRows([], reader.shape) if reader.shape else PlainRows([])
        events, remaining = parsed.events, map(reader.parse_one, values)
        while record < len(values):
            before = len(events)
            try:
                events.extend(islice(remaining, SLICE))  # keeps what it has taken if it fails, and then goes on
                record += len(events) - before
            except (*JSON_ERRORS, TypeError):
                self._parse(reader, records, record := record + len(events) - before, parsed)
                # A producer that often writes "" or "NA" for a number is better served by converting whole columns.
                unusual += record not in parsed.counts
                if unusual > max(_PATIENCE, record // 8) and self._loose_reader and reader is self._reader:
                    return self._parse_json(self._loose_reader, records, room)
                record += 1
            if len(events) >= SLICE or record == len(values):
                rows.extend(events)
                events.clear()
        return rows, parsed

    def _parse_points(self, reader: PointReader, records: Records, room: float) -> Parsed:
        values, taken = readable(records)
        if not len(values):
            return self._parse_others(records, [], room)
        try:
            rows, record, sound, _, refused = reader.read_all(values, Room(room, self._event_bytes))
        except BatchFullError as full:
            raise BatchFullError(taken.item(full.fits)) from None
        parsed, record = self._parse_others(records, [taken], room), taken[record]
        index = parsed.add_several(rows, record, sound, taken)
        for row in np.flatnonzero(~sound).tolist():
            parsed.rejects.append(reject(records, record.item(row), index.item(row), reader.unsound))
        parsed.rejects += [self._reject_whole(records, taken.item(place), why) for place, why in refused.items()]
        parsed.empty -= len(refused)
        return parsed

    def _parse_others(self, records: Records, taken: list[Ints], room: float) -> Parsed:
        """One by one, the records that have not been taken otherwise."""
        parsed, others = self._nothing_parsed(room), np.ones(len(records), np.bool_)
        for chosen in taken:
            others[chosen] = False
        if others.any():
            records = _listed(records)
            for record in np.flatnonzero(others).tolist():
                self._parse(self._reader, records, record, parsed)
        return parsed

    def _parse(self, reader: Reader, records: Records, record: int, parsed: Parsed) -> None:
        parsed.room.require(record)
        value = records.values[record]
        try:
            if records.refused and (reason := records.refused.get(reject(records, record, 0, "")[:2])):
                raise BadRecordError(reason)
            if value is not None and len(value) > limits.RECORD_BYTES:
                raise BadRecordError(limits.TOO_LARGE)
            events = Deletion(None) if value is None else reader.read(value)
            if type(events) is list and len(events) == 1 and type(events[0]) is dict:
                parsed.events += events
                return
            if isinstance(events, Deletion):
                events = self._delete(reader, events, records, record, parsed)
            elif len(events) > limits.EVENTS_PER_RECORD:
                raise BadRecordError(limits.TOO_MANY_EVENTS)
            elif not events:
                parsed.empty += 1
            elif self.schema.format == "arrow":
                parsed.room.spend(events[0].num_rows, reader.expanded)
            elif BadRecordError in map(type, events):
                bad = {place: event for place, event in enumerate(events) if isinstance(event, BadRecordError)}
                parsed.rejects += [reject(records, record, place, str(error)) for place, error in bad.items()]
                parsed.room.spend(len(bad), 0)
                good = [place for place in range(len(events)) if place not in bad]
                if events := [events[place] for place in good]:
                    parsed.indexes[record] = good
        except BadRecordError as error:
            events = []
            parsed.rejects.append(self._reject_whole(records, record, str(error)))
        parsed.events += events
        if len(events) != 1:
            parsed.counts[record] = len(events)
            parsed.room.spend(len(events), reader.expanded)

    def _reject_whole(self, records: Records, record: int, reason: str) -> Reject:
        return reject(records, record, 0, with_advice(reason, records.values[record] or b"", self.schema.format))

    def _delete(self, reader: Reader, deletion: Deletion, records: Records, record: int, parsed: Parsed) -> list[Any]:
        parsed.tombstones += 1
        path = self.schema.tombstone_id
        if not path or not (name := deleted_id(path, deletion.row, parse_key(records.keys[record], self.schemas))):
            return []
        parsed.deleted[record] = name
        if isinstance(reader, JsonReader) and reader.shape:
            return [reader.shape.blank]
        return [_BLANK_TABLE if self.schema.format == "arrow" else {}]

    def _shape(self, rows: Rows, records: Records, record: Ints, index: Ints, parsed: Parsed) -> Batch:
        def advise(record: int, reason: str) -> str:
            return with_advice(reason, records.values[record] or b"", self.schema.format)

        keys = deleted = None
        if self._shaper.reads_key:
            values: list[Any] = list(records.keys)
            if self.schema.format in ("avro", "protobuf", "debezium"):
                values = [only_member(parse_key(key, self.schemas)) for key in values]
            keys = PlainRows(pick(values, record) if parsed.counts or len(rows) != len(values) else values)
        if parsed.deleted:
            deleted = PlainRows(list(map(parsed.deleted.get, record.tolist())))
        self.schemas.ask()
        return self._shaper.shape(rows, Places(records, record, index, advise, parsed.fan_out_room), keys, deleted)

    def _shape_tables(self, records: Records, parsed: Parsed) -> Batch:
        """Each of `parsed.events` is one record's table. Neighbours with the same columns are shaped as one."""
        batches = []
        owners = parsed.locate(len(records))[0].tolist()
        for _, run in groupby(zip(parsed.events, owners, strict=True), lambda pair: pair[0].schema):
            tables, record = zip(*run, strict=True)
            counts = np.array([table.num_rows for table in tables])
            rows = TableRows(pa.concat_tables(tables))
            batches.append(self._shape(rows, records, np.repeat(record, counts), indexes_within(counts), parsed))
        return _join(batches or [self._shape(PlainRows([]), records, *self._nothing_parsed(0).locate(0), parsed)])


def _listed(records: Records) -> Records:
    """With an object for each value, for a parser that takes them one at a time."""
    return replace(records, values=list(records.values))


def _join(batches: Iterable[Batch]) -> Batch:
    events, rejects, skipped = zip(*((batch.events, batch.rejects, batch.skipped) for batch in batches), strict=True)
    return Batch(Events.join(events), [reject for part in rejects for reject in part], sum(skipped))
