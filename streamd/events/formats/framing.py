"""Schema Registry framing: a zero byte, a schema's id in four bytes, then the payload.

Decoding does no I/O. It raises `SchemasNeededError`; its caller fetches those schemas, adds them, and tries again.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from streamd.events.formats.reader import BadRecordError, Reader, import_extra

HEADER = 5
Parse = Callable[[bytes], Any]


class Registered(NamedTuple):
    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: dict[str, str]
    """The text of each schema that it refers to, by name, each after those that it needs."""


class SchemasNeededError(Exception):
    def __init__(self, ids: Iterable[int]) -> None:
        super().__init__()
        self.ids = sorted(ids)


def is_framed(value: bytes) -> bool:
    return len(value) >= HEADER and value[0] == 0


def schema_id(value: bytes) -> int:
    return int.from_bytes(value[1:HEADER])


class Schemas:
    """The writers' schemas that one decoder has met. Fields are found by name, so any version of a schema will do."""

    def __init__(self) -> None:
        self.fetched = False
        """Whether a caller will fetch what is missing."""
        self._known: dict[int, Registered] = {}
        self._unknown: set[int] = set()
        self._needed: set[int] = set()
        self._parsers: dict[int, Parse | str] = {}

    def add(self, number: int, schema: Registered | None) -> None:
        """None if the registry has no such schema."""
        if schema:
            self._known[number] = schema
        else:
            self._unknown.add(number)

    def forget_unknown(self) -> None:
        """Ask again for the ids that the registry lacked: it may have been restored since."""
        self._unknown.clear()

    def ask(self) -> None:
        """Raises if anything read since the last call lacked its schema."""
        if self._needed:
            needed, self._needed = self._needed, set()
            raise SchemasNeededError(needed)

    def kind(self, value: bytes) -> str | None:
        """Of a framed record's schema, if that is known."""
        number = schema_id(value)
        if number in self._known:
            return self._known[number].kind
        # A registry answers an id out of its range as if it were broken, which would pause the input for ever.
        if self.fetched and 0 < number < 2**31 and number not in self._unknown:
            self._needed.add(number)
        return None

    def parse(self, value: bytes) -> Any:
        """A framed record of Avro or Protobuf, as plain values."""
        number = schema_id(value)
        if number not in self._parsers:
            if not self.kind(value):
                if self.fetched:
                    raise BadRecordError(f"the Schema Registry has no schema {number}")
                raise BadRecordError(f"has Schema Registry framing (schema {number}); set `schema_registry.url`")
            self._parsers[number] = _parser(number, self._known[number])
        if isinstance(parse := self._parsers[number], str):
            raise BadRecordError(parse)
        return parse(value[HEADER:])


class FramedReader(Reader):
    """Avro and Protobuf: the record's schema says which."""

    def __init__(self, schemas: Schemas) -> None:
        self._schemas = schemas

    def read(self, value: bytes) -> list[Any]:
        if not is_framed(value):
            raise BadRecordError(
                "lacks Schema Registry framing: a zero byte, then a schema's id (which is not read from a header)"
            )
        parsed = self._schemas.parse(value)
        return parsed if isinstance(parsed, list) else [parsed]


def _parser(number: int, schema: Registered) -> Parse | str:
    """Or why there can be none."""
    if schema.kind not in ("AVRO", "PROTOBUF"):
        return f"schema {number} is for JSON; set `format: json`"
    try:
        parse: Parse = import_extra(schema.kind.lower()).parser(schema)
    except BadRecordError as error:
        return f"schema {number} {error}"
    return parse
