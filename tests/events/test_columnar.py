"""Random schemas, read into columns and record by record."""

import base64
import json
import random
from io import BytesIO
from itertools import count

import fastavro
import pytest
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from streamd.events.decoder import Decoder
from streamd.events.formats.framing import Registered
from streamd.events.schema import Schema
from tests.events.decoding import outcome
from tests.harness import records

FRAME = b"\0\0\0\0\1"
PLAIN = {"boolean": True, "int": -7, "long": 2**60 + 1, "float": 0.1, "double": 2.5, "string": "é", "bytes": b"\xff"}


def random_avro(chance):
    names = count()

    def kind(depth, nullable=True):
        """A type, and what makes a value of it."""
        choice = chance.choice([*PLAIN, "enum"] + ["record", "record", "array", "map"] * (depth < 3))
        if nullable and chance.random() < 0.4:
            inner, make = kind(depth, nullable=False)
            return chance.sample(["null", inner], 2), lambda: chance.choice([None, make()])
        if choice == "enum":
            return {"type": "enum", "name": f"N{next(names)}", "symbols": ["A", "B"]}, lambda: chance.choice("AB")
        if choice == "record":
            return record(depth + 1)
        if choice in PLAIN:
            return choice, lambda: PLAIN[choice]
        inner, make = kind(depth + 1)
        if choice == "array":
            return {"type": "array", "items": inner}, lambda: [make() for _ in range(chance.randrange(3))]
        return {"type": "map", "values": inner}, lambda: {name: make() for name in "ab"[: chance.randrange(3)]}

    def record(depth):
        fields = {name: kind(depth) for name in "abc"}
        declared = [{"name": name, "type": inner} for name, (inner, _) in fields.items()]
        schema = {"type": "record", "name": f"N{next(names)}", "fields": declared}
        return schema, lambda: {name: make() for name, (_, make) in fields.items()}

    def encode(value):
        fastavro.schemaless_writer(sink := BytesIO(), schema, value)
        return FRAME + sink.getvalue()

    schema, make = record(0)
    return Registered("AVRO", json.dumps(schema), {}), [encode(make()) for _ in range(6)]


def random_protobuf(chance):
    file = FileDescriptorProto(name="random", syntax=chance.choice(["proto2", "proto3"]))
    file.enum_type.add(name="E", value=[{"name": "A", "number": 0}, {"name": "B", "number": 1}])
    kinds = [kind for kind in Field.Type.values() if kind != Field.TYPE_GROUP] + [Field.TYPE_MESSAGE] * 6
    for name in "MN":
        message = file.message_type.add(name=name)
        for number, letter in enumerate("abc", 1):
            label = chance.choice([Field.LABEL_OPTIONAL] * 5 + [Field.LABEL_REPEATED])
            field = message.field.add(name=letter, number=number, type=chance.choice(kinds), label=label)
            if field.type in (Field.TYPE_ENUM, Field.TYPE_MESSAGE):
                field.type_name = ".E" if field.type == Field.TYPE_ENUM else ".N"

    def fields(descriptor, depth):
        def one(field):
            if field.message_type:
                return fields(field.message_type, depth + 1)
            return {Field.TYPE_STRING: "é", Field.TYPE_BYTES: b"\xff", Field.TYPE_BOOL: True}.get(field.type, 1)

        chosen = [field for field in descriptor.fields if depth < 3 and chance.random() < 0.6]
        return {field.name: [one(field)] if field.is_repeated else one(field) for field in chosen}

    root = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name["M"]
    made = [message_factory.GetMessageClass(root)(**fields(root, 0)).SerializeToString() for _ in range(6)]
    schema = Registered("PROTOBUF", base64.b64encode(file.SerializeToString()).decode(), {})
    return schema, [FRAME + b"\0" + payload for payload in made]


def decoder_for(schema, **wanted):
    decoder = Decoder(Schema(format="avro", **wanted))
    decoder.schemas.add(1, schema)
    return decoder


@pytest.mark.parametrize("make", [random_avro, random_protobuf])
def test_both_ways_agree(make):
    chance, in_columns = random.Random(0), 0
    for _ in range(300):
        schema, values = make(chance)
        path = ".".join(chance.choices("abc", k=chance.randrange(1, 4)))
        wanted = {chance.choice(["numbers", "ids", "labels", "key"]): (path,)}
        quick, slow = decoder_for(schema, **wanted), decoder_for(schema, **wanted)
        slow._columns = None
        assert outcome(quick.decode(records(values))) == outcome(slow.decode(records(values))), (schema, wanted)
        in_columns += sum(len(chosen) for _, chosen in quick._columns.read(records(values))) == len(values)
    assert in_columns > 150


def test_empty_text_is_kept_as_it_is_and_is_missing_to_all_else():
    fields = [{"name": name, "type": "string"} for name in ("note", "x")]
    registered = Registered("AVRO", json.dumps({"type": "record", "name": "R", "fields": fields}), {})
    decoder = decoder_for(registered, numbers=("note", "x"), key=("note || x",), keep=("note",), time="note || x")
    events = decoder.decode(records([FRAME + b"\0\x027"])).events
    assert (events.kept, events.key.to_pylist(), events.time.tolist()) == ({"note": [""]}, ["7"], [7000])
    assert str(events.numbers.tolist()) == "[[nan, 7.0]]"


def test_a_schema_that_only_the_slower_parser_takes_is_read():
    odd = {"type": "record", "name": "R", "fields": [{"name": "cpu %", "type": "int"}]}
    decoder = decoder_for(Registered("AVRO", json.dumps(odd), {}), numbers=("cpu %",))
    assert decoder.decode(records([FRAME + b"\x0a"])).events.numbers.tolist() == [[5]]
    assert decoder._columns._columns_for(FRAME) is None
