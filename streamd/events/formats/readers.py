"""The reader of each format."""

from streamd.events.formats.arrow import ArrowReader
from streamd.events.formats.debezium import DebeziumReader
from streamd.events.formats.framing import FramedReader, Schemas
from streamd.events.formats.influx import InfluxReader
from streamd.events.formats.json import JsonReader
from streamd.events.formats.reader import Reader, import_extra
from streamd.events.schema import Format


def open_reader(format: Format, schemas: Schemas) -> Reader:
    """Raises `StreamdError` if the format's library is not installed."""
    reader: Reader
    match format:
        case "json":
            reader = JsonReader()
        case "arrow":
            reader = ArrowReader()
        case "debezium":
            reader = DebeziumReader(schemas)
        case "avro" | "protobuf":
            import_extra(format)
            reader = FramedReader(schemas)
        case "otlp":
            reader = import_extra(format).OtlpReader()
        case "influx":
            reader = InfluxReader()
    return reader
