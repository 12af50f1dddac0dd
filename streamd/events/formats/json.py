"""JSON: an object, an array of objects, or an object on each line."""

import re
from collections.abc import Collection
from typing import Any

import msgspec

from streamd.events.formats.reader import BadRecordError, Reader
from streamd.events.structs import Shape

JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

# With the hook, 1e999 becomes infinity, which is then refused under its field's name.
_parse_finite, _parse_any = msgspec.json.Decoder().decode, msgspec.json.Decoder(float_hook=float).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_LAST_NAME = re.compile(rb'"([^"]*)"\s*:\s*-?\Z')
_BYTE = re.compile(r"\(byte (\d+)\)")


def parse_json(value: bytes, names: Collection[str] = ()) -> Any:
    """Any JSON value. An error names the field at fault if it is one of `names`, and so not the payload's own text."""
    try:
        try:
            return _parse_finite(value)
        except msgspec.ValidationError:
            return _parse_any(value)
    except RecursionError:
        raise BadRecordError("the JSON is nested too deeply") from None
    except UnicodeError:
        raise BadRecordError("the JSON is not valid UTF-8") from None
    except msgspec.ValidationError:
        raise BadRecordError("the JSON holds a number with thousands of digits") from None
    except msgspec.DecodeError as error:
        if not (byte := _BYTE.search(str(error))):
            raise BadRecordError("the JSON is cut short" if value.strip() else "the record is empty") from None
        at = int(byte[1])
        last = _LAST_NAME.search(value, max(0, at - 256), at)
        name = last[1].decode(errors="replace") if last else None
        field = f", in the value of `{name}`" if name in names else ""
        raise BadRecordError(f"not valid JSON at byte {at}{field}") from None


class JsonReader(Reader):
    """Gives the structs of a shape, or with none, dicts."""

    def __init__(self, shape: Shape | None = None, names: Collection[str] = ()) -> None:
        self._shape, self._names = shape, names
        event: Any = shape.struct if shape else dict[str, Any]
        self.parse_one = msgspec.json.Decoder(event, strict=False).decode
        """For an ordinary record of one event; raises one of `JSON_ERRORS` for any other."""
        self._parse_array = msgspec.json.Decoder(list[event], strict=False).decode

    def read(self, value: bytes) -> list[Any]:
        value = value.removeprefix(b"\xef\xbb\xbf")
        text = value.strip()
        if text.startswith(b"["):
            try:
                return self._parse_array(value)
            except JSON_ERRORS:
                return self._each(self._elements(value))
        if b"\n" in text:
            lines = list(filter(bytes.strip, text.split(b"\n")))
            if _is_object(lines[0]) or _is_object(lines[-1]):
                return self._each(lines)
        return [self._one(value)]

    def _elements(self, value: bytes) -> list[bytes]:
        try:
            elements = list(map(bytes, _split_array(value)))
        except JSON_ERRORS:
            parse_json(value, self._names)
            raise BadRecordError("not valid JSON") from None
        if not any(element.startswith(b"{") for element in elements):
            raise BadRecordError("the JSON is an array that holds no object")
        return elements

    def _each(self, texts: list[bytes]) -> list[Any]:
        events: list[Any] = []
        remaining = map(self.parse_one, texts)
        while len(events) < len(texts):
            try:
                events.extend(remaining)
            except JSON_ERRORS:
                try:
                    events.append(self._one(texts[len(events)]))
                except BadRecordError as error:
                    events.append(BadRecordError(str(error)))
        return events

    def _one(self, text: bytes) -> Any:
        try:
            return self.parse_one(text)
        except JSON_ERRORS:
            plain = parse_json(text, self._names)
        if not isinstance(plain, dict):
            raise BadRecordError("the JSON is not an object")
        return self._shape.conform(plain) if self._shape else plain


def _is_object(line: bytes) -> bool:
    """A line with whole braces cannot be the first or last of one object that is spread over several."""
    line = line.strip()
    return line.startswith(b"{") and line.endswith(b"}") and line.count(b"{") == line.count(b"}")
