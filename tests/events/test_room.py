"""Records that are each within the limits, and together are not."""

import numpy as np
import pyarrow as pa
import pytest

from streamd.events import limits
from streamd.events.decoder import Decoder
from streamd.events.schema import Schema
from tests.events.decoding import outcome
from tests.events.producers import otlp_protobuf
from tests.harness import records


def compressed(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def test_thousands_of_tiny_records_are_not_expanded_at_once():
    value = compressed(pa.table({"x": np.zeros(limits.EVENTS_PER_RECORD)}))
    assert len(value) < 1000
    count, batch = Decoder(Schema(format="arrow", numbers=("x",))).decode_some(records([value] * 5000))
    assert 1 <= count <= 5
    assert len(batch.events) == count * limits.EVENTS_PER_RECORD


EXPANDING = {
    "rows": (compressed(pa.table({"x": np.arange(100.0)})), Schema(format="arrow", numbers=("x",))),
    "compressed text": (compressed(pa.table({"x": ["a" * 20_000]})), Schema(format="arrow", keep=("x",))),
    "an array": ([{"x": 1}] * 100, Schema(numbers=("x",))),
    "bad elements": ([{"x": 1}] + [0] * 100, Schema(numbers=("x",))),
    "lines": (b"m x=1\n" * 100, Schema(format="influx", numbers=("fields.x",))),
    "shared names": (otlp_protobuf({"name": "a" * 200, "gauge": {"dataPoints": [{}] * 50}}), Schema(format="otlp")),
    "a fan-out": ({"list": [{"x": 1}] * 100}, Schema(numbers=("list[].x",))),
    "shared text": ({"list": [{"x": 1}] * 20, "note": "a" * 1000}, Schema(numbers=("list[].x",), keep=("note",))),
}


@pytest.mark.parametrize("example", EXPANDING)
def test_the_parts_hold_what_the_whole_would(example, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 50_000)
    value, schema = EXPANDING[example]
    whole, decoder, done, batches = records([value, b"bad", None] * 10), Decoder(schema), 0, []
    while done < len(whole):
        count, batch = decoder.decode_some(whole.cut(done, len(whole)))
        done += count
        batches.append(batch)
    assert 3 <= len(batches) <= 11
    assert outcome(*batches) == outcome(decoder.decode(whole))
