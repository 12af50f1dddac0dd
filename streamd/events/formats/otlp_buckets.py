"""The buckets of OpenTelemetry's histograms, explicit or exponential, in the one form that windows take."""

import math
from hashlib import blake2b
from typing import Any

import numpy as np
from opentelemetry.proto.metrics.v1.metrics_pb2 import DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK

from streamd.events.schema import DELTA


def read_buckets(point: Any, event: dict[str, Any]) -> dict[str, Any] | None:
    """Rising `bounds`, and `counts` below, between and above them. A cumulative point has a `series` and a `since`."""
    if hasattr(point, "scale"):
        bounds, counts = _exponential(point)
    else:
        bounds, counts = list(point.explicit_bounds), list(point.bucket_counts)
    if point.flags & DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK or not bounds or len(counts) != len(bounds) + 1:
        return None
    if not all(map(math.isfinite, bounds)) or bounds != sorted(bounds):
        return None
    ends = {name: end for name in ("min", "max") if math.isfinite(end := event["fields"].get(name, math.nan))}
    buckets = {"bounds": bounds, "counts": counts} | ends
    if DELTA in event:
        return buckets
    series = blake2b(repr((event["name"], sorted(event["tags"].items()))).encode(), digest_size=12).hexdigest()
    return buckets | {"series": series, "since": point.start_time_unix_nano // 1_000_000}


def _exponential(point: Any) -> tuple[list[float], list[int]]:
    """Bucket i of each side holds the sizes from base^i to base^(i + 1), where base = 2^(2^-scale)."""

    def outward(side: Any) -> tuple[list[float], list[int]]:
        if not side.bucket_counts:
            return [point.zero_threshold], []
        with np.errstate(all="ignore"):
            ends = np.exp2(np.exp2(-point.scale) * (side.offset + np.arange(len(side.bucket_counts) + 1)))
        return [point.zero_threshold, *np.maximum(ends, point.zero_threshold).tolist()], [0, *side.bucket_counts]

    (below, negative), (above, positive) = outward(point.negative), outward(point.positive)
    return [-end for end in reversed(below)] + above, [0, *reversed(negative), point.zero_count, *positive, 0]
