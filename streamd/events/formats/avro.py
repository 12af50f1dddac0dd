"""Avro, read with the writer's own schema."""

import json
from io import BytesIO
from typing import Any

import fastavro

from streamd.events.formats.framing import Parse, Registered
from streamd.events.formats.reader import BadRecordError


def parser(schema: Registered) -> Parse:
    named: dict[str, Any] = {}
    try:
        for text in (*schema.references.values(), schema.text):
            parsed = fastavro.parse_schema(json.loads(text, object_hook=_prepare), named)
    except Exception as error:  # fastavro has no one class for its errors
        raise BadRecordError(f"is not valid Avro ({type(error).__name__})") from None

    def parse(payload: bytes) -> Any:
        stream = BytesIO(payload)
        try:
            value = fastavro.schemaless_reader(stream, parsed, None)
        except Exception:
            raise BadRecordError("the Avro does not fit its schema") from None
        if stream.tell() != len(payload):
            raise BadRecordError("the Avro goes on past the end of its schema")
        return value

    return parse


def _prepare(node: dict[str, Any]) -> dict[str, Any]:
    # Only a reader's schema needs defaults, and fastavro refuses some that Java accepts.
    node.pop("default", None)
    if node.get("connect.name") == "io.debezium.time.Date":  # a count of days, which would be taken for seconds
        node["logicalType"] = "date"
    return node
