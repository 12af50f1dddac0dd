"""A record as each well-known producer writes it, a schema for it, and the key and numbers of its first event."""

import json

import pyarrow as pa
from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from streamd.events.schema import Schema
from tests.events.decoding import as_ipc


def otlp(*metrics):
    resource = {"attributes": [{"key": "host.name", "value": {"stringValue": "w7"}}]}
    return {"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": list(metrics)}]}]}


def otlp_protobuf(*metrics):
    return json_format.ParseDict(otlp(*metrics), ExportMetricsServiceRequest()).SerializeToString()


def debezium(op="c", before=None, after=None):
    columns = [
        {"type": "int32", "field": "id"},
        {
            "type": "bytes",
            "field": "amount",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": "2"},
        },
        {"type": "int32", "field": "day", "name": "io.debezium.time.Date"},
    ]
    rows = [{"type": "struct", "fields": columns, "optional": True, "field": side} for side in ("before", "after")]
    payload = {"before": before, "after": after, "source": {"table": "payments"}, "op": op, "ts_ms": 1790000000000}
    return {"schema": {"type": "struct", "fields": [*rows, {"type": "string", "field": "op"}]}, "payload": payload}


def _example(value, key, numbers, first, **schema):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    return value, Schema(key=(key,), numbers=(numbers,), required=((numbers,),), **schema), first


_DEPTH = {"name": "queue.depth", "gauge": {"dataPoints": [{"asDouble": 4, "timeUnixNano": "1790000000000000000"}]}}
_OTLP = {"key": "tags.host.name", "numbers": "fields.value", "first": ("w7", 4), "format": "otlp", "time": "timestamp"}
_TABLE = pa.table({"host": pa.array(["w7", "w8"]).dictionary_encode(), "net": [{"rx": 2.5}, None], "l": [[1], []]})
_ARROW = {"key": "host", "numbers": "net.rx", "first": ("w7", 2.5), "format": "arrow", "keep": ("l",)}

EXAMPLES = {
    "Telegraf": _example(
        b"cpu,host=w7 usage_user=12.5 1790000000000000000\n",
        "tags.host",
        "fields.usage_user",
        ("w7", 12.5),
        format="influx",
        time="timestamp",
        where={"name": "cpu"},
    ),
    "Telegraf, JSON": _example(
        {"name": "mem", "tags": {"host": "w7"}, "fields": {"used": 81}, "timestamp": 1790000000},
        "tags.host",
        "fields.used",
        ("w7", 81),
        time="timestamp",
        where={"name": "mem"},
    ),
    "Vector": _example(
        {"name": "sent", "tags": {"host": "w7"}, "kind": "absolute", "counter": {"value": 0.7}},
        "name",
        "gauge.value || counter.value",
        ("sent", 0.7),
    ),
    "OpenTelemetry": _example(otlp_protobuf(_DEPTH), **_OTLP),
    "OpenTelemetry, JSON": _example(otlp(_DEPTH), **_OTLP),
    "Prometheus": _example(
        {"timestamp": "2026-09-01T08:00:00Z", "value": "31", "labels": {"instance": "w7", "__name__": "jobs"}},
        "labels",
        "value",
        ("labels.__name__=jobs,labels.instance=w7", 31),
        time="timestamp",
    ),
    "Debezium": _example(debezium(after={"id": 9, "amount": "EJo="}), "id", "amount", ("9", 42.5), format="debezium"),
    "Segment": _example(
        {"event": "Order Completed", "anonymousId": "a3", "properties": {"products": [{"price": 8}, {"price": 9}]}},
        "userId || anonymousId",
        "properties.price || properties.products[].price",
        ("a3", 8),
    ),
    "IoT gateway": _example(
        [{"machine": "m4", "sensor": "rpm", "value": 1480, "time": 1790000000}] * 2,
        "machine",
        "value",
        ("m4", 1480),
        ids=("sensor",),
        time="time",
    ),
    "Arrow": _example(as_ipc(_TABLE), **_ARROW),
    "Arrow, compressed file": _example(as_ipc(_TABLE, pa.ipc.new_file, compression="zstd"), **_ARROW),
}
