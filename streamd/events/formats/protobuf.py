"""Protobuf, read with the descriptor that the registry holds, so that no generated code is needed."""

import base64
import importlib
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format
from google.protobuf.message import DecodeError

from streamd.events.formats.framing import Parse, Registered
from streamd.events.formats.reader import BadRecordError
from streamd.events.numbers import scaled

Convert = Callable[[Any], Any]

# A registry takes Google's files and this one as known, and does not serve them.
_CONFLUENT_DECIMAL = """
    package: "confluent.type" syntax: "proto3"
    message_type {
        name: "Decimal"
        field { name: "value" number: 1 type: TYPE_BYTES }
        field { name: "scale" number: 3 type: TYPE_INT32 }
    }
"""
_WELL_KNOWN: dict[str, Convert] = {
    "confluent.type.Decimal": lambda decimal: scaled(decimal.value, decimal.scale),
    "google.protobuf.Timestamp": lambda time: time.ToDatetime(UTC),
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.type.Date": lambda day: date(day.year, day.month, day.day) if day.year and day.day else None,
    **{f"google.protobuf.{name}": json_format.MessageToDict for name in ("Struct", "Value", "ListValue")},
}


def parser(schema: Registered) -> Parse:
    try:
        file = _load(schema)
    except (ValueError, TypeError, KeyError, DecodeError, RecursionError):
        raise BadRecordError("is not a Protobuf descriptor that can be loaded, with all that it imports") from None

    @cache
    def message_at(indexes: tuple[int, ...]) -> tuple[Any, Convert]:
        outline = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb).message_type[indexes[0]]
        descriptor = file.message_types_by_name[outline.name]
        for index in indexes[1:]:
            descriptor = descriptor.nested_types[index]
        return message_factory.GetMessageClass(descriptor).FromString, _converter(descriptor)

    def parse(payload: bytes) -> Any:
        try:
            indexes, start = _message_indexes(payload)
            parse_message, convert = message_at(indexes)
        except IndexError:
            raise BadRecordError("the Protobuf message index is not in its schema") from None
        try:
            return convert(parse_message(payload[start:]))
        except (DecodeError, ValueError, OverflowError, RecursionError, json_format.Error):
            raise BadRecordError("the Protobuf does not fit its schema") from None

    return parse


def _load(schema: Registered) -> Any:
    pool, loaded = descriptor_pool.DescriptorPool(), set()

    def add(name: str, file: descriptor_pb2.FileDescriptorProto) -> None:
        loaded.add(name)
        imports = []
        for needed in file.dependency:
            if needed not in loaded and (found := _imported(needed, schema)):
                add(needed, found)
            if needed in loaded:  # any other can only have defined options, or adding this file fails
                imports.append(needed)
        if imports != list(file.dependency):
            public = [file.dependency[index] for index in file.public_dependency]
            file.public_dependency[:] = [imports.index(needed) for needed in public if needed in imports]
            file.dependency[:] = imports
        file.name = name
        pool.Add(file)

    add("record", descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(schema.text, validate=True)))
    return pool.FindFileByName("record")


def _imported(name: str, schema: Registered) -> descriptor_pb2.FileDescriptorProto | None:
    file = descriptor_pb2.FileDescriptorProto
    if name in schema.references:
        return file.FromString(base64.b64decode(schema.references[name], validate=True))
    if re.fullmatch(r"confluent/types?/decimal\.proto", name):
        return text_format.Parse(_CONFLUENT_DECIMAL, file())
    if google := re.fullmatch(r"google/(protobuf|type)/(\w+)\.proto", name):
        with suppress(ImportError):
            return file.FromString(
                importlib.import_module(f"google.{google[1]}.{google[2]}_pb2").DESCRIPTOR.serialized_pb
            )
    return None


def _message_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """Which message of the file follows, and where it starts. A count comes first; all are zigzag varints."""
    if payload[0] == 0:
        return (0,), 1
    values: list[int] = []
    value = shift = 0
    for at, byte in enumerate(payload[:256]):
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if value & 1 or value >> 32:
                break
            values.append(value >> 1)
            value = shift = 0
            if len(values) == values[0] + 1:
                return tuple(values[1:]), at + 1
    raise IndexError


def _converter(descriptor: Any, known: dict[str, Convert] | None = None) -> Convert:
    """Messages to dicts. A plain number that is not on the wire is 0, as its producer meant, and not missing."""
    known = dict(_WELL_KNOWN) if known is None else known
    if descriptor.full_name in known:
        return known[descriptor.full_name]
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return lambda wrapper: wrapper.value
    plain: list[str] = []
    others: list[tuple[str, bool, Convert]] = []

    def convert(message: Any) -> dict[str, Any]:
        event = {name: getattr(message, name) for name in plain}
        for name, optional, inner in others:
            if not optional or message.HasField(name):
                event[name] = inner(getattr(message, name))
        return event

    known[descriptor.full_name] = convert  # before its fields, which may be of its own type
    for field in descriptor.fields:
        if field.has_presence or field.is_repeated or field.enum_type:
            others.append((field.name, field.has_presence, _field_converter(field, known)))
        else:
            plain.append(field.name)
    return convert


def _field_converter(field: Any, known: dict[str, Convert]) -> Convert:
    one: Convert
    if field.message_type and field.message_type.GetOptions().map_entry:
        one = _field_converter(field.message_type.fields_by_name["value"], known)
        return lambda entries: {str(name): one(entries[name]) for name in sorted(entries)}
    if field.message_type:
        one = _converter(field.message_type, known)
    else:
        names = {value.number: value.name for value in field.enum_type.values} if field.enum_type else {}
        one = lambda value: names.get(value, value)  # noqa: E731
    return (lambda values: list(map(one, values))) if field.is_repeated else one
