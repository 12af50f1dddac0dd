"""OpenTelemetry metrics, as Protobuf or JSON: an event for each data point, in the shape of Telegraf's JSON.

Google's library checks each record. What a pipeline wants is then read from the bytes, for all points at once.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_DELTA,
    DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK,
    MetricsData,
)

from streamd.compiled import Flags, Ints
from streamd.events.formats.json import parse_json
from streamd.events.formats.otlp_buckets import read_buckets
from streamd.events.formats.points.objects import Names, Objects
from streamd.events.formats.points.reader import PointReader, Points
from streamd.events.formats.points.rows import PointRows
from streamd.events.formats.points.scalars import ABSENT, BOOLEAN, FLOAT, NAN_BITS, SIGNED, TEXT, UNSIGNED, Scalars
from streamd.events.formats.points.wire import Messages
from streamd.events.formats.reader import BadRecordError
from streamd.events.schema import BUCKETS, DELTA
from streamd.events.values.columns import Column, as_list

_DATA = ("gauge", "sum", "histogram", "exponential_histogram", "summary")
"""What a metric can be. A point's `type` is the place of its metric's."""
_, _SUM, _HISTOGRAM, _EXPONENTIAL, _SUMMARY = range(len(_DATA))
_ATTRIBUTES = [each.name for each in AnyValue.DESCRIPTOR.oneofs_by_name["value"].fields]
_SCALARS = {"string_value": TEXT, "bool_value": BOOLEAN, "int_value": SIGNED, "double_value": FLOAT}
_ATTRIBUTE_KINDS = np.array([ABSENT, *(_SCALARS.get(name, ABSENT) for name in _ATTRIBUTES)])
_FIELDS = ["value", "gauge", "counter", "count", "sum", "min", "max"]


class OtlpReader(PointReader):
    example = b'{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"gauge":{"dataPoints":[{}]}}]}]}]}'

    def _parse(self, values: pa.LargeBinaryArray) -> Points:
        checked, refused = [b""] * len(values), {}
        for place, value in enumerate(values.to_pylist()):
            try:
                checked[place] = _checked(value)
            except BadRecordError as error:
                refused[place] = str(error)
        return _read_points(checked)._replace(refused=refused)


def _checked(value: bytes) -> bytes:
    """As valid Protobuf."""
    try:
        if not value.lstrip(b" \t").startswith(b"{"):
            data = MetricsData.FromString(value)
        else:
            data = json_format.ParseDict(parse_json(value), MetricsData(), ignore_unknown_fields=True)
            value = data.SerializeToString()
    except (DecodeError, json_format.Error, TypeError, ValueError, OverflowError):
        raise BadRecordError("is not valid OTLP metrics") from None
    if not data.resource_metrics:
        raise BadRecordError("holds no OTLP metrics; logs and traces are not read")
    return value


class _Metrics(NamedTuple):
    names: Scalars
    data: Messages
    resource: Ints
    """Of each metric, its place in `resources`."""
    resources: Messages


def _read_points(values: list[bytes]) -> Points:
    data, bounds = np.frombuffer(bytearray().join(values), np.uint8), np.cumsum([0, *map(len, values)])
    records = Messages(data, bounds[:-1], bounds[1:], (MetricsData.DESCRIPTOR,), np.zeros(len(values), np.int64))
    sources, record = records.each("resource_metrics")
    scopes, source = sources.each("scope_metrics")
    listed, scope = scopes.each("metrics")
    _, start, stop = listed.last("name")
    names = Scalars(data, np.full(len(listed), TEXT), start, stop)
    metrics = _Metrics(names, listed.one(*_DATA), source[scope], sources.one("resource"))
    points, metric = metrics.data.each("data_points")
    sizes = (metrics.resources.stop - metrics.resources.start)[metrics.resource] + stop - start
    record = record[metrics.resource]
    shared = np.bincount(record, sizes * np.bincount(metric, minlength=len(listed)), len(values)).astype(np.int64)
    return Points(_Points(points, metric, metrics), record[metric], np.ones(len(points), np.bool_), shared, {})


@dataclass
class _Points(PointRows):
    """Nothing is read of a point until it is asked for, so those that `where` leaves out cost little."""

    points: Messages
    metric: Ints
    metrics: _Metrics
    _objects: dict[str, Objects] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.points.take(rows), self.metric[rows], self.metrics)

    def objects(self, name: str) -> Objects:
        if name not in self._objects:
            self._objects[name] = self._tags() if name == "tags" else self._fields()
        return self._objects[name]

    def other(self, name: str) -> Column:
        if name == "name":
            return self.metrics.names.take(self.metric).column()
        if name == "timestamp":
            _, bits, stop = self.points.last("time_unix_nano")
            return Scalars(self.points.data, np.where(bits, UNSIGNED, ABSENT), bits, stop).column()
        if name == DELTA:
            delta = self._of_metric("aggregation_temporality") == AGGREGATION_TEMPORALITY_DELTA
            return pa.array(delta, mask=~delta)
        return self._buckets() if name == BUCKETS else pa.nulls(len(self))

    def events(self) -> list[dict[str, Any]]:
        marks = as_list(self.other(DELTA))
        return [event | {DELTA: True} if delta else event for event, delta in zip(super().events(), marks, strict=True)]

    def _of_metric(self, name: str) -> Ints:
        return self.metrics.data.last(name).bits[self.metric]

    def _tags(self) -> Objects:
        """The resource's attributes and then the point's, as far as they are scalars."""
        resources, data = self.metrics.resources, self.points.data
        (shared, resource), (own, point) = resources.each("attributes"), self.points.each("attributes")
        start, stop = np.append(shared.start, own.start), np.append(shared.stop, own.stop)
        pairs = Messages(data, start, stop, (KeyValue.DESCRIPTOR,), np.zeros(len(start), np.int64))
        which, bits, stop = pairs.one("value").last(*_ATTRIBUTES)
        values, group = Scalars(data, _ATTRIBUTE_KINDS[which], bits, stop), np.append(resource, len(resources) + point)
        if not values.kind.all():
            scalar = np.flatnonzero(values.kind)
            pairs, values, group = pairs.take(scalar), values.take(scalar), group[scalar]
        layers = [self.metrics.resource[self.metric], len(resources) + np.arange(len(self))]
        return Objects(Names.read(data, *pairs.last("key")[1:]), values, group, len(resources) + len(self), layers)

    def _fields(self) -> Objects:
        names, plain = list(_FIELDS), self.points.type <= _SUM
        parts = self._value_fields(np.flatnonzero(plain))
        if not plain.all():
            parts += self._summing_fields(np.flatnonzero(~plain), names)
        row, codes, kind, bits = map(np.concatenate, zip(*parts, strict=True))
        if (unrecorded := self.points.last("flags").bits & DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK).any():
            kind, bits = np.where(unrecorded[row], FLOAT, kind), np.where(unrecorded[row], NAN_BITS, bits)
        values = Scalars(self.points.data, kind, bits, bits)
        return Objects(Names(names, codes), values, row, len(self), [np.arange(len(self))])

    def _value_fields(self, rows: Ints) -> list["_Members"]:
        """Of gauges and sums."""
        which, bits, _ = self.points.take(rows).last("as_int", "as_double")
        kind, bits = np.where(which == 1, SIGNED, FLOAT), np.where(which, bits, NAN_BITS)
        sort = np.where(self._of_metric("is_monotonic")[rows], _FIELDS.index("counter"), _FIELDS.index("gauge"))
        return [
            _Members(rows, np.full(len(rows), _FIELDS.index("value")), kind, bits),
            _Members(rows, sort, kind, bits),
        ]

    def _summing_fields(self, rows: Ints, names: list[str]) -> list["_Members"]:
        """Of histograms and summaries. Adds the quantiles to `names`."""
        points, parts = self.points.take(rows), []
        for name in ("count", "sum", "min", "max"):
            which, bits, _ = points.last(name)
            has: Flags = (which > 0) | (name == "count") | ((name == "sum") & (points.type == _SUMMARY))
            code, kind = (
                np.full(has.sum(), each) for each in (names.index(name), UNSIGNED if name == "count" else FLOAT)
            )
            parts.append(_Members(rows[has], code, kind, bits[has]))
        quantiles, point = points.each("quantile_values")
        distinct, code = np.unique(quantiles.last("quantile").bits, return_inverse=True)
        parts.append(_Members(rows[point], len(names) + code, np.full(len(point), FLOAT), quantiles.last("value").bits))
        names += [f"{quantile:g}" for quantile in distinct.view(np.float64).tolist()]
        return parts

    def _buckets(self) -> list[Any]:
        points = self.points
        buckets: list[Any] = [None] * len(self)
        rows = np.flatnonzero((points.type == _HISTOGRAM) | (points.type == _EXPONENTIAL))
        for row, event in zip(rows.tolist(), self.take(rows).events() if len(rows) else [], strict=True):
            parse = message_factory.GetMessageClass(points.descriptors[points.type[row]]).FromString
            buckets[row] = read_buckets(parse(points.data[points.start[row] : points.stop[row]].tobytes()), event)
        return buckets


class _Members(NamedTuple):
    """Some of the points' fields."""

    row: Ints
    code: Ints
    kind: Ints
    bits: Ints
