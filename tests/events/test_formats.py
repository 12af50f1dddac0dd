import gzip
import random
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from streamd.errors import StreamdError
from streamd.events import limits
from streamd.events.decoder import Decoder
from streamd.events.formats.debezium_structs import ChangeReader
from streamd.events.formats.framing import Schemas
from streamd.events.samples import sample_events, sample_format
from streamd.events.schema import Schema
from tests.events.decoding import as_ipc, decode, numbers, outcome, reasons, texts
from tests.events.producers import EXAMPLES, debezium, otlp_protobuf
from tests.harness import as_bytes, records


@pytest.mark.parametrize("example", EXAMPLES)
def test_what_producers_send(example):
    value, schema, first = EXAMPLES[example]
    events = Decoder(schema).decode(records([value])).events
    assert (events.key[0].as_py(), events.numbers[0, 0]) == first


@pytest.mark.parametrize("example", EXAMPLES)
def test_samples_are_the_events_as_json(example):
    value, schema, first = EXAMPLES[example]
    assert sample_format([None, b"?", value], Schemas()) == schema.format
    samples = sample_events(schema.format, [None, b"?", value], Schemas())
    events = Decoder(replace(schema, format="json")).decode(records(samples)).events
    assert (events.key[0].as_py(), events.numbers[0, 0]) == first


@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.parametrize("wrong", ["json", "avro", "arrow", "otlp", "influx"])
def test_the_wrong_format_names_the_right_one(example, wrong):
    value, schema, _ = EXAMPLES[example]
    if wrong != schema.format:
        (reason,) = reasons(decode([value], format=wrong, key=("k",)))
        assert f"set `format: {schema.format}`" in reason


@pytest.mark.parametrize("format", ["json", "avro", "protobuf", "debezium"])
def test_framing_with_no_registry_is_named(format):
    (reason,) = reasons(decode([b"\0\0\0\0\7\x02a"], format=format))
    assert "Schema Registry framing" in reason
    assert "`schema_registry" in reason


def test_a_compressed_value_is_named():
    assert "gzip" in reasons(decode([gzip.compress(b"{}")]))[0]


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "streamd.events.formats.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(StreamdError, match=r"pip install 'streamd\[avro\]'"):
        Decoder(Schema(format="avro"))


def test_debezium_decimals_and_dates():
    amounts = ["EJo=", "72Y=", 1.5, {"scale": 1, "value": "EJo="}, None, "?"]
    changes = [debezium(after={"amount": amount, "day": 2}) for amount in amounts]
    batch = decode(changes, format="debezium", numbers=("amount",), time="day")
    assert numbers(batch) == [[42.5], [-42.5], [1.5], [425], [None]]
    assert (set(batch.events.time.tolist()), len(batch.rejects)) == ({2 * 86_400_000}, 1)


def test_debezium_with_no_schema_suggests_decimals_as_strings():
    changes = [debezium(after={"amount": amount})["payload"] for amount in ("42.50", "EJo=")]
    batch = decode(changes, format="debezium", numbers=("amount",))
    assert numbers(batch) == [[42.5]]
    assert "`decimal.handling.mode=string`" in reasons(batch)[0]


def test_debezium_operations():
    changes = [debezium(op, after={"id": op}) for op in "cru"] + [debezium("d", {"id": 1}), None, debezium("t")]
    where = {"op": ["c", "r"], "source.table": "payments"}
    batch = decode(changes, format="debezium", ids=("id",), where=where, time="ts_ms")
    assert (texts(batch, "id"), batch.skipped, batch.tombstones) == (["c", "r"], 2, 2)


def test_debezium_samples_can_leave_out_the_envelope():
    values = [EXAMPLES["Debezium"][0]]
    assert sample_events("debezium", values, Schemas())[0]["op"] == "c"
    assert sample_events("debezium", values, Schemas(), envelope=False) == [{"id": 9, "amount": 42.5}]


def test_a_debezium_column_hides_the_envelope():
    batch = decode([debezium(after={"op": "mine"})], format="debezium", ids=("op", "__op"))
    assert texts(batch, "op") + texts(batch, "__op") == ["mine", "c"]


def test_debezium_deletes_by_the_row_or_the_key_and_never_by_another_column():
    changes = [debezium("d", {"id": 1}), None, {"id": 3, "__deleted": "true"}, None]
    keys = [None, b'{"schema":{"type":"struct"},"payload":{"id":2}}', None, b'{"serial":4}']
    batch = decode(changes, keys, format="debezium", ids=("id",), tombstone_id="id")
    assert (texts(batch, "id"), batch.events.deleted.all(), batch.tombstones) == (["1", "2", "3"], True, 4)


def test_a_debezium_key_is_its_column():
    batch = decode([debezium(after={})] * 2, [b'{"id":9}', b'{"b":2,"a":1}'], format="debezium", key=("$key",))
    assert batch.events.key.to_pylist() == ["9", "$key.a=1,$key.b=2"]


def test_every_kind_of_otlp_point():
    attributes = [{"key": "host.name", "value": {"intValue": "8"}}]
    value = otlp_protobuf(
        {"name": "a", "sum": {"isMonotonic": True, "dataPoints": [{"asInt": "0", "attributes": attributes}]}},
        {"name": "b", "histogram": {"dataPoints": [{"count": "2", "sum": 3}]}},
        {"name": "c", "exponentialHistogram": {"dataPoints": [{"count": "1", "max": 5}]}},
        {"name": "d", "summary": {"dataPoints": [{"count": "1", "quantileValues": [{"quantile": 0.5, "value": 7}]}]}},
        {"name": "e", "gauge": {"dataPoints": [{"asDouble": 0, "flags": 1}]}},
    )
    fields = tuple(f"fields.{name}" for name in ("counter", "sum", "max", "0.5", "gauge"))
    batch = decode([value], format="otlp", numbers=fields, required=(fields,), ids=("tags.host.name",))
    assert numbers(batch) == [
        [0, None, None, None, None],
        [None, 3, None, None, None],
        [None, None, 5, None, None],
        [None, 0, None, 7, None],
    ]
    assert (texts(batch, "tags.host.name"), batch.skipped) == (["8", "w7", "w7", "w7"], 1)


def test_influx_lines():
    value = b'# note\ndisk\\ io,path=a\\,b n=3i,ok=t,note="x y" 5\r\nsecret\nmem n=4u\n'
    batch = decode([value], format="influx", numbers=("fields.n", "fields.ok"), ids=("name", "tags.path"))
    assert numbers(batch) == [[3, 1], [4, None]]
    assert (texts(batch, "name"), texts(batch, "tags.path")) == (["disk io", "mem"], ["a,b", None])
    assert batch.rejects == [(0, 0, 1, "a line is not valid Influx line protocol")]


def test_arrow_records_may_differ_in_their_columns():
    one, other = as_ipc(pa.table({"x": [1, 2]})), as_ipc(pa.table({"x": ["3", "abc"], "id": ["a", "b"]}))
    keys = [None, None, b"gone", None, None]
    batch = decode([one, one, None, b"?", other], keys, format="arrow", numbers=("x",), ids=("id",), tombstone_id="id")
    assert numbers(batch) == [[1], [2], [1], [2], [None], [3]]
    assert (batch.events.offset.tolist(), batch.events.index.tolist()) == ([0, 0, 1, 1, 2, 4], [0, 1, 0, 1, 0, 0])
    assert texts(batch, "id")[4:] == ["gone", "a"]
    assert [reject[1:3] for reject in batch.rejects] == [(3, 0), (4, 1)]


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_arrow_is_measured_before_it_is_decompressed(compression, monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 8000)
    values = [as_ipc(pa.table({"x": np.zeros(size)}), compression=compression) for size in (1000, 1001)]
    batch = decode(values, format="arrow")
    assert len(batch.events) == 1000
    assert "expands to more than" in reasons(batch)[0]


def test_arrow_has_a_limit_on_rows():
    value = as_ipc(pa.table({"x": pa.nulls(limits.EVENTS_PER_RECORD + 1)}))
    assert reasons(decode([value], format="arrow")) == [limits.TOO_MANY_EVENTS]


LONG, MANY = "a" * 30_000, 10_000
REPEATED = {
    "dictionary": pa.DictionaryArray.from_arrays([0] * MANY, [LONG]),
    "runs": pa.RunEndEncodedArray.from_arrays([MANY], [LONG]),
    "list of nulls": pa.ListArray.from_arrays([0, 2**26], pa.nulls(2**26)),
    "list view": pa.ListViewArray.from_arrays([0] * MANY, [1] * MANY, [LONG]),
    "string view": pa.Array.from_buffers(
        pa.string_view(),
        MANY,
        [
            None,
            pa.py_buffer((len(LONG).to_bytes(4, "little") + b"aaaa" + bytes(8)) * MANY),
            pa.py_buffer(LONG.encode()),
        ],
    ),
}


@pytest.mark.parametrize("name", REPEATED)
def test_arrow_is_measured_before_references_are_followed(name):
    value = as_ipc(pa.table({"x": REPEATED[name]}))
    assert reasons(decode([value], format="arrow", keep=("x",))) == [limits.TOO_LARGE_EXPANDED]


def test_what_events_share_is_measured_before_it_is_copied():
    points = otlp_protobuf({"name": LONG, "gauge": {"dataPoints": [{}] * MANY}})
    assert reasons(decode([points], format="otlp")) == [limits.TOO_LARGE_EXPANDED]
    batch = decode([{"text": text, "l": [1] * MANY} for text in (LONG, "a")], prose=("text",), ids=("l[]",))
    assert (reasons(batch), len(batch.events)) == ([limits.TOO_LARGE_EXPANDED], MANY)


def test_arrow_with_no_columns_or_a_broken_type_is_rejected():
    bare = as_ipc(pa.table({"t": [1]}).select([]))
    zoned = as_ipc(pa.table({"t": pa.array([1], pa.timestamp("s", "Asia/Tokyo"))})).replace(b"Tokyo", b"To\xffyo")
    assert len(decode([bare, bare, zoned], format="arrow", keep=("t",)).rejects) == 3


def test_an_influx_string_may_hold_a_newline():
    lines = [
        b'log,host=a text="one\ntwo x=9 \\" three",x=1 5',
        b'# a comment with a quote="',
        b'log,host=b text="never closed,x=2',
        b'log,host="c x=3,text="\n"',
        b"  log,host=d x=4\r",
    ]
    batch = decode([b"\n".join(lines)], format="influx", numbers=("fields.x",), keep=("fields.text",))
    assert (numbers(batch), len(batch.rejects)) == ([[1], [3], [4]], 1)
    assert batch.events.kept["fields.text"] == ['one\ntwo x=9 " three', "\n", None]


@pytest.mark.parametrize("text", [b'" up"', b'",a"', b'"fine"'])
def test_an_influx_string_that_is_cut_short_takes_no_other_line_with_it(text):
    value = b'log s="cut\n' + b"disk\\ io,host=a x=1\n" * 100 + b"log s=%s,x=3" % text
    batch = decode([value], format="influx", numbers=("fields.x",), key=("name",))
    assert (batch.events.key.to_pylist(), len(batch.rejects)) == (["disk io"] * 100 + ["log"], 1)


def test_a_debezium_date_of_infinity_costs_nothing_unless_it_is_used():
    change = debezium(after={"id": 9, "amount": "EJo=", "day": 2**31 - 1})
    assert numbers(decode([change], format="debezium", numbers=("amount",))) == [[42.5]]
    assert "`day`" in reasons(decode([change], format="debezium", time="day"))[0]


@pytest.mark.parametrize(
    "wanted",
    [
        {"numbers": ("amount", "x"), "key": ("id",)},
        {"numbers": ("x", "extra.fee"), "ids": ("id", "source.table", "__op"), "time": "day", "time_required": False},
        {"numbers": ("x", "ts_ms"), "where": {"op": ["c", "r"]}, "keep": ("amount", "extra", "source")},
    ],
)
def test_the_quick_way_through_debezium_gives_what_the_slow_one_does(wanted, monkeypatch):
    chance, unscaled = random.Random(0), {"scale": 1, "value": "EJo="}
    columns = {
        "id": [9, "a", unscaled],
        "amount": ["EJo=", "1234", None, "?"],
        "x": [1.5, "2.5", None, "NA", unscaled, True],
        "day": [2, 2**31 - 1],
        "extra": ['{"fee": 3}', {"fee": 4}, None],
        **{name: [None, "mine", 7] for name in ("op", "source")},
    }

    def change():
        row = {name: chance.choice(kinds) for name, kinds in columns.items() if chance.random() < 0.6}
        whole = debezium(chance.choice("crudt"), after=chance.choice([row] * 5 + [None]))
        value = as_bytes(chance.choice([whole, whole["payload"], row]))
        return chance.choice([value] * 9 + [value[:-1], value[:40], value + b"}", None])

    values = [change() for _ in range(2000)]
    decoder = Decoder(Schema(format="debezium", **wanted))
    tables = decoder._columns.read(records(values))
    assert len(tables) == 2
    assert all(len(chosen) > 20 for _, chosen in tables)
    quick = outcome(decoder.decode(records(values)))
    monkeypatch.setattr(ChangeReader, "read", lambda *_: [])
    assert quick == outcome(decoder.decode(records(values)))
