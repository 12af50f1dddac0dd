"""InfluxDB's line protocol: an event for each line, in the shape of Telegraf's JSON."""

from typing import Self

import numpy as np
import pyarrow as pa

from streamd.compiled import Flags, Ints
from streamd.events import limits
from streamd.events.blobs import bounds, joined
from streamd.events.formats.points import lines
from streamd.events.formats.points.objects import Names, Objects
from streamd.events.formats.points.reader import PointReader, Points
from streamd.events.formats.points.rows import PointRows
from streamd.events.formats.points.scalars import FLOAT, TEXT, Scalars, gather
from streamd.events.texts import Bytes
from streamd.events.values.columns import Column

_NOT_INFLUX = "is not valid Influx line protocol"
_LAST_ASCII = 0x7F


class InfluxReader(PointReader):
    example = b"cpu,host=a used=1"
    unsound = f"a line {_NOT_INFLUX}"

    def _parse(self, values: pa.LargeBinaryArray) -> Points:
        rows, sound = _read_lines(values)
        lost = [] if sound.all() else np.setdiff1d(rows.record, rows.record[sound]).tolist()
        return Points(rows, rows.record, sound, np.zeros(len(values), np.int64), dict.fromkeys(lost, _NOT_INFLUX))


class _Lines(PointRows):
    def __init__(self, data: Bytes, table: Ints, objects: dict[str, Objects]) -> None:
        self._data, self._table, self._objects = data, table, objects
        self.record: Ints = table[lines.RECORD]

    def __len__(self) -> int:
        return len(self.record)

    def take(self, rows: Ints) -> Self:
        objects = {name: each.take(rows) for name, each in self._objects.items()}
        return type(self)(self._data, self._table.take(rows, axis=1), objects)

    def objects(self, name: str) -> Objects:
        return self._objects[name]

    def other(self, name: str) -> Column:
        table = self._table
        if name == "name":
            return Scalars(self._data, np.full(len(self), TEXT), table[lines.START], table[lines.NAME_STOP]).column()
        if name == "timestamp":
            return Scalars(self._data, table[lines.TIME_KIND], table[lines.TIME], table[lines.TIME]).column()
        return pa.nulls(len(self))


def _read_lines(values: pa.LargeBinaryArray) -> tuple[_Lines, Flags]:
    """Every line but comments, and which are sound. Of a record with too many, one more than the limit."""
    written = np.frombuffer(joined(values), np.uint8)
    data, ends = written.copy(), bounds(values) - bounds(values)[0]
    table = np.empty((lines.TIME + 1, len(values) + np.count_nonzero(data == ord("\n"))), np.int64)
    tags, fields = np.empty((2, lines.TEXT_STOP + 1, np.count_nonzero(data == ord("="))), np.int64)
    written.flags.writeable, most = False, limits.EVENTS_PER_RECORD + 1  # one type, so one compilation
    count, tag_count, field_count = lines.split(written, data, ends, most, table, tags, fields)
    table, tags, fields = table[:, :count], tags[:, :tag_count], fields[:, :field_count]
    sound = table[lines.SOUND] != 0
    sound[_convert_floats(data, fields)] = False
    objects = {"tags": _objects(data, tags, count), "fields": _objects(data, fields, count)}
    sound[_with_a_name_twice(objects["tags"])] = False
    if written.max(initial=0) > _LAST_ASCII or not written.all():
        texts = gather(written.copy(), table[lines.START], table[lines.STOP], pa.large_binary())
        sound &= list(map(_is_text, texts.to_pylist()))
    return _Lines(data, table, objects), sound


def _convert_floats(data: Bytes, fields: Ints) -> Ints:
    """In place. Gives the lines that have one out of range."""
    places, bits = np.flatnonzero(fields[lines.KIND] == FLOAT), fields[lines.BITS]
    floats = (
        gather(data, bits[places], fields[lines.TEXT_STOP][places], pa.large_string()).cast(pa.float64()).to_numpy()
    )
    bits[places] = floats.view(np.int64)
    line: Ints = fields[lines.LINE][places[np.isinf(floats)]]
    return line


def _objects(data: Bytes, members: Ints, count: int) -> Objects:
    names = Names.read(data, members[lines.KEY_START], members[lines.KEY_STOP])
    return Objects(names, Scalars(data, *members[lines.KIND :]), members[lines.LINE], count, [np.arange(count)])


def _with_a_name_twice(objects: Objects) -> Ints:
    names = max(len(objects.names.distinct), 1)
    pairs = np.sort(objects.group * names + objects.names.codes)
    groups: Ints = pairs[1:][pairs[1:] == pairs[:-1]] // names
    return groups


def _is_text(line: bytes) -> bool:
    return b"\0" not in line and line.decode(errors="ignore").encode() == line
