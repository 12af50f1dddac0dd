"""CPU time of decoding alone, in nanoseconds an event: `python -m benchmarks.decoding`."""

import random
import time

import msgspec
import numpy as np
import pyarrow as pa

from streamd.events.batch import Records
from streamd.events.decoder import Decoder
from streamd.events.schema import Schema
from streamd.events.table import batch_from_table

SIZE = 5000
RANDOM = random.Random(0)


def names(width):
    return tuple(f"f{column}" for column in range(width))


def events(width=10, size=SIZE):
    return [
        {"host": f"host-{row % 1000}"} | {name: round(RANDOM.gauss(50, 10), 4) for name in names(width)}
        for row in range(size)
    ]


def schema(numbers=None, **settings):
    numbers = numbers or names(10)
    return Schema(**{"key": ("host",), "numbers": numbers, "required": (numbers,)} | settings)


def decoding(schema, values):
    values = [value if isinstance(value, bytes) else msgspec.json.encode(value) for value in values]
    offsets = np.arange(len(values))
    records, decoder = Records("in", values, [None] * len(values), 0 * offsets, offsets, offsets), Decoder(schema)
    return lambda: decoder.decode(records)


def changed(change, every=1):
    return [event if row % every else change(event) for row, event in enumerate(events())]


def as_ipc(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def cases():
    for width in (3, 10, 100):
        yield f"JSON, {width} features", decoding(schema(names(width)), events(width, SIZE * 10 // max(width, 10)))
    yield (
        "100 features, in another order",
        decoding(schema(tuple(RANDOM.sample(names(100), 100))), events(100, SIZE // 10)),
    )
    for size in (1, 20):
        yield f"batches of {size}", decoding(schema(), events(size=size))
    nested = changed(lambda event: {"host": event.pop("host"), "id": "a" * 32, "tags": ["x", "y"], "m": event})
    yield "nested, with unused fields", decoding(schema(tuple(f"m.{name}" for name in names(10))), nested)
    yield "1% not JSON", decoding(schema(), changed(lambda event: b'{"host":"a","f0":NaN}', 100))
    yield "1% not a number", decoding(schema(), changed(lambda event: event | {"f3": "abc"}, 100))
    yield "1% with no fields", decoding(schema(), changed(lambda event: {"host": "a"}, 100))
    yield "numbers as strings", decoding(schema(), changed(lambda event: {k: str(v) for k, v in event.items()}))
    yield "a field missing", decoding(schema(), changed(lambda event: event.pop("f0") and event))
    yield "a field null", decoding(schema(), changed(lambda event: event | {"f3": None}))
    yield "a field empty", decoding(schema(), changed(lambda event: event | {"f3": ""}))
    yield "time as a number", decoding(schema(time="t"), changed(lambda event: event | {"t": 1790000000}))
    timed = changed(lambda event: event | {"t": f"2026-09-01T08:00:00.{RANDOM.randrange(1000):03}Z"})
    yield "time as ISO 8601", decoding(schema(time="t"), timed)
    yield "time as ISO 8601, batches of 1", decoding(schema(time="t"), timed[:1])
    yield "where", decoding(schema(where={"site": "e*"}), changed(lambda event: event | {"site": "east"}))
    yield "key of two fields", decoding(schema(key=("site", "host")), changed(lambda event: event | {"site": "east"}))
    labelled = changed(lambda event: event | {"labels": {"job": "api", "instance": event["host"]}})
    yield "key of an object", decoding(schema(key=("labels",)), labelled)
    yield "arrays of 100", decoding(schema(), [events(size=100)] * 50)
    yield (
        "Arrow records of 1,000",
        decoding(schema(format="arrow"), [as_ipc(pa.Table.from_pylist(events(size=1000)))] * 11),
    )
    text = pa.Table.from_pylist(changed(lambda event: {k: str(v) for k, v in event.items()}))
    yield "table of text", lambda: batch_from_table(schema(), text, np.arange(SIZE))


def main():
    for name, decode in cases():
        batch, best = decode(), np.inf
        size = len(batch.events) + len(batch.rejects)
        repeats = max(1, 200 // size)
        for _ in range(15):
            start = time.process_time()
            for _ in range(repeats):
                decode()
            best = min(best, (time.process_time() - start) / repeats)
        print(f"{name:34}{best / size * 1e9:8.0f}")


if __name__ == "__main__":
    main()
