"""Records as plain dicts, with no schema, for drafting and checking a config."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, groupby, islice
from operator import itemgetter
from typing import Any

import msgspec
import pyarrow as pa

from streamd.events import limits
from streamd.events.formats.arrow import ArrowReader
from streamd.events.formats.debezium import DebeziumReader
from streamd.events.formats.framing import Schemas, frame_size
from streamd.events.formats.guess import guess_format
from streamd.events.formats.json import JSON_ERRORS
from streamd.events.formats.points.reader import PointReader
from streamd.events.formats.reader import BadRecordError, Reader
from streamd.events.formats.readers import open_reader
from streamd.events.rows.table import TableRows
from streamd.events.schema import Format
from streamd.events.values.columns import as_list

MOST_EVENTS = 10_000
_PART_BYTES = 1 << 18
"""Records of points are read about this much at a time."""


def sample_events(
    format: Format, values: Iterable[bytes | None], schemas: Schemas, envelope: bool = True
) -> list[dict[str, Any]]:
    """The first events, as JSON would hold them. Bad records and tombstones are left out."""
    reader = DebeziumReader(schemas, envelope) if format == "debezium" else open_reader(format, schemas)
    fitting = [value for value in values if value and len(value) <= limits.RECORD_BYTES]
    events = list(islice(_events(reader, fitting), MOST_EVENTS))
    schemas.ask()
    encode, plain = msgspec.json.Encoder(decimal_format="number", enc_hook=lambda unreadable: None).encode, []
    for event in events:
        if isinstance(event, dict):
            with suppress(TypeError, *JSON_ERRORS):
                plain.append(msgspec.json.decode(encode(event)))
    return plain


def sample_format(values: Iterable[bytes | None], schemas: Schemas) -> Format | None:
    """The format of most of the records."""

    def guess(value: bytes) -> Format | None:
        guessed = guess_format(value, schemas)
        with suppress(BadRecordError):
            if guessed in ("avro", "protobuf") and frame_size(value):
                event = schemas.parse(value)
                return "debezium" if isinstance(event, dict) and {"op", "source"} <= event.keys() else guessed
        return guessed

    guesses = Counter(filter(None, map(guess, filter(None, values))))
    schemas.ask()
    return guesses.most_common(1)[0][0] if guesses else None


def _events(reader: Reader, values: list[bytes]) -> Iterator[Any]:
    if isinstance(reader, PointReader):
        parts = (total // _PART_BYTES for total in accumulate(map(len, values)))
        for _, part in groupby(zip(parts, values, strict=True), itemgetter(0)):
            yield from reader.sample([value for _, value in part], MOST_EVENTS)
        return
    for value in values:
        with suppress(BadRecordError):
            if isinstance(found := reader.read(value), list):
                yield from _rows(found[0]) if isinstance(reader, ArrowReader) and found else found


def _rows(table: pa.Table) -> list[dict[str, Any]]:
    rows = TableRows(table.slice(0, MOST_EVENTS))
    columns = {name: as_list(rows.column((name,))) for name in table.column_names}
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
