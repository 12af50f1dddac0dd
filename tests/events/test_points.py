"""The kernels that read Influx and OTLP, against each format's usual library."""

import math
import random
from dataclasses import replace

import pytest
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from line_protocol_parser import LineFormatError, parse_line
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from streamd.events import limits
from streamd.events.decoder import Decoder
from streamd.events.formats.influx import InfluxReader
from streamd.events.formats.otlp import OtlpReader
from streamd.events.formats.reader import BadRecordError
from streamd.events.schema import Schema
from tests.events.decoding import decode, numbers, outcome, reasons
from tests.harness import records


def some(chance, choices, least=0):
    return chance.sample(choices, chance.randint(least, len(choices)))


def damaged(chance, value, pieces):
    value, at = bytearray(value), chance.randrange(len(value))
    value[at : at + chance.randrange(2)] = chance.choice(pieces)
    return bytes(value)


def influx_line(chance):
    texts = ["a", "é", "a\\ b\\,c\\=d", "7", "C:\\x", '"']
    values = ["1.5", "-.5", "5.", "1e3", "0.30000000000000004", "-3i", "4u", "t", "FALSE", '""', '"a \\"b\\\\"', '"12"']
    values += ['"{\\"a\\": 2}"', f"{-(2**63)}i", f"{2**64 - 1}u"] * 2 + [f"{2**63}i", f"{2**64}u", "1e999"]
    tags = "".join(f",{name}={chance.choice(texts)}" for name in some(chance, ["host", "a.b", "c\\ d"]))
    fields = ",".join(f"{name}={chance.choice(values)}" for name in some(chance, ["x", "y", "z.z"], 1))
    time = chance.choice(["", " 1790000000000000000", " -5"])
    line = f"{chance.choice(texts)}{tags} {fields}{time}".encode()
    pieces = [*(bytes([byte]) for byte in b', ="\r\t\0\xff-+.eiu1'), b"", b",host=b"]
    return damaged(chance, line, pieces) if chance.random() < 0.3 else line


def parsed_line(line):
    try:
        point = b"\0" not in line and parse_line(line.strip().decode())
    except (LineFormatError, ValueError):
        return None
    names = {"name": "measurement", "tags": "tags", "fields": "fields", "timestamp": "time"}
    return [{ours: point[theirs] for ours, theirs in names.items()}] if point else None


def otlp_record(chance):
    def any_of(**choices):
        return {name: chance.choice(choices[name]) for name in some(chance, list(choices))}

    def attributes():
        values = [{"stringValue": "a"}, {"stringValue": ""}, {"intValue": -7}, {"boolValue": False}, {}]
        values += [{"doubleValue": 0.5}, {"arrayValue": {}}, {"stringValue": "é" * 100}]
        return [{"key": key, "value": chance.choice(values)} for key in some(chance, ["host", "host", "a.b", ""])]

    def point(kind):
        own = any_of(count=[3, 2**63], sum=[0, 2.5])
        if kind in ("gauge", "sum"):
            own = chance.choice([{}, {"asDouble": 0}, {"asDouble": 1.5}, {"asInt": -(2**60) - 1}])
        elif kind == "summary":
            own["quantileValues"] = [any_of(quantile=[0.5, 0.99], value=[4]) for _ in range(chance.randrange(3))]
        else:
            own |= any_of(min=[0, -1], max=[9])
        return own | any_of(attributes=[attributes()], timeUnixNano=[1790 * 10**15], flags=[0, 0, 1, 2])

    def metric():
        kind = chance.choice(["gauge", "sum", "histogram", "exponentialHistogram", "summary"])
        data = any_of(isMonotonic=[True], aggregationTemporality=[1, 2])
        data["dataPoints"] = [point(kind) for _ in range(chance.randrange(4))]
        return any_of(name=["a", "b"], unit=["s"]) | ({kind: data} if chance.random() < 0.9 else {})

    def source():
        scopes = [{"metrics": [metric() for _ in range(chance.randrange(3))]} for _ in range(chance.randint(1, 2))]
        return any_of(resource=[{"attributes": attributes()}]) | {"scopeMetrics": scopes}

    whole = {"resourceMetrics": [source() for _ in range(chance.randint(1, 2))]}
    value = json_format.ParseDict(whole, MetricsData(), ignore_unknown_fields=True).SerializeToString()
    unknown = b"\x13\x0a\x02\x12\x7f\x14\xa5\x06abcd"  # a group that holds what looks like a field, and field 100
    spoilt = damaged(chance, value, [b"", b"\xff", b"\0", b"\x08"])
    return chance.choice([value] * 6 + [unknown + value, spoilt])


def parsed_metrics(value):
    def tags(attributes):
        kinds = [(each, each.value.WhichOneof("value")) for each in attributes]
        scalars = ("string_value", "bool_value", "int_value", "double_value")
        return {each.key: getattr(each.value, kind) for each, kind in kinds if kind in scalars}

    def fields(kind, data, point):
        if kind in ("gauge", "sum"):
            value = getattr(point, point.WhichOneof("value") or "", math.nan)
            return {"value": value, "counter" if kind == "sum" and data.is_monotonic else "gauge": value}
        if kind == "summary":
            quantiles = {f"{each.quantile:g}": each.value for each in point.quantile_values}
            return {"count": point.count, "sum": point.sum} | quantiles
        return {"count": point.count} | {n: getattr(point, n) for n in ("sum", "min", "max") if point.HasField(n)}

    try:
        sources = MetricsData.FromString(value).resource_metrics
    except DecodeError:
        return None
    events = [
        {
            "name": metric.name,
            "tags": tags(source.resource.attributes) | tags(point.attributes),
            "fields": {name: math.nan if point.flags & 1 else n for name, n in fields(kind, data, point).items()},
            "timestamp": point.time_unix_nano or None,
        }
        | ({"delta": True} if getattr(data, "aggregation_temporality", 0) == 1 else {})
        for source in sources
        for scope in source.scope_metrics
        for metric in scope.metrics
        if (kind := metric.WhichOneof("data"))
        for data in [getattr(metric, kind)]
        for point in data.data_points
    ]
    return events if sources else None


def spelled(value):
    """So that 1 differs from 1.0 and from true, NaN equals itself, and the order of members does not count."""
    if isinstance(value, dict):
        return {name: spelled(member) for name, member in value.items()}
    return list(map(spelled, value)) if isinstance(value, list) else repr(value)


@pytest.mark.parametrize(
    ("reader", "write", "reference", "count"),
    [(InfluxReader(), influx_line, parsed_line, 1500), (OtlpReader(), otlp_record, parsed_metrics, 300)],
    ids=["influx", "otlp"],
)
def test_a_record_holds_what_the_usual_library_finds(reader, write, reference, count):
    chance, refused = random.Random(0), 0
    for value in (write(chance) for _ in range(count)):
        try:
            events = reader.read(value)
        except BadRecordError:
            events, refused = None, refused + 1
        assert spelled(events) == spelled(reference(value)), value
    assert 0.05 < refused / count < 0.5


def influx_record(chance):
    return b"\n".join(influx_line(chance) for _ in range(chance.choice([0, 1, 1, 3])))


@pytest.mark.parametrize(("format", "write"), [("influx", influx_record), ("otlp", otlp_record)])
@pytest.mark.parametrize(
    "wanted",
    [
        {"numbers": ("fields.x", "fields.value", "fields.0.5"), "key": ("tags.host",), "time": "timestamp"},
        {"numbers": ("fields.y.a || fields.count", "tags.a.b", "delta"), "key": ("name", "tags")},
        {"labels": ("fields.x || fields.gauge",), "keep": ("fields", "fields.y", "tags.host"), "where": {"name": "a"}},
        {"numbers": ("fields.z.z", "fields.sum"), "required": (("fields.z.z", "fields.sum"),), "ids": ("$key",)},
    ],
)
def test_a_batch_holds_what_its_records_do(format, write, wanted):
    chance, decoder = random.Random(1), Decoder(Schema(format=format, **wanted))
    values = [None, *(write(chance) for _ in range(150))]
    batch = records(values, keys=[b"k%d" % number for number in range(len(values))])
    together = outcome(decoder.decode(batch))
    assert len(together[0]) > 10
    assert repr(together) == repr(outcome(*(decoder.decode(batch.cut(at, at + 3)) for at in range(0, 151, 3))))
    decoder._parse_points = lambda _, records, room: decoder._parse_others(records, [], room)  # as dicts
    assert repr(together) == repr(outcome(decoder.decode(batch)))


def test_of_two_influx_fields_with_one_name_the_later_counts():
    assert numbers(decode([b"m x=1,x=2"], format="influx", numbers=("fields.x",))) == [[2]]


def test_a_batch_that_the_log_refused_is_rejected_and_a_comment_is_skipped():
    batch = replace(records([b"", b"# note", b"m x=1"]), refused={(0, 0): "too large"})
    batch = Decoder(Schema(format="influx")).decode(batch)
    assert (reasons(batch), batch.skipped, len(batch.events)) == (["too large"], 1, 1)


def test_a_record_past_a_limit_takes_no_other_with_it(monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_PER_RECORD", 2)
    monkeypatch.setattr(limits, "RECORD_BYTES", 20)
    values = [b"m x=1\nm x=2", b"m x=3\n" * 3, b"m x=4" + b" " * 20, b"m x=5"]
    batch = decode(values, format="influx", numbers=("fields.x",))
    assert (numbers(batch), reasons(batch)) == ([[1], [2], [5]], [limits.TOO_MANY_EVENTS, limits.TOO_LARGE])
