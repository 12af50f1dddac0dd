"""Made-up series, and a pipeline on default settings to watch them."""

from datetime import UTC, datetime

import numpy as np
from scipy.signal import lfilter

from streamd.pipelines.anomaly.settings import AnomalySettings
from tests.harness import Harness

MINUTE, HOUR, DAY = 60, 3600, 86_400
MONDAY = int(datetime(2026, 10, 12, tzinfo=UTC).timestamp())


def pipeline(features, **given):
    return Harness(AnomalySettings(kind="anomaly", topic="in", time="t", features=features, **given))


def feed(run, t, **columns):
    """Columns of (times,) for one key, or of (times, keys) for many."""
    shape = np.broadcast_shapes(*(np.shape(column) for column in columns.values()))
    columns["t"] = MONDAY + (t if len(shape) == 1 else t[:, None])
    flat = [np.broadcast_to(column, shape).ravel().tolist() for column in columns.values()]
    run.feed([dict(zip(columns, row, strict=True)) for row in zip(*flat, strict=True)])
    return run


def watch(t, **columns):
    return feed(pipeline(list(columns)), t, **columns)


def records(run, status, since=0):
    found = [alert | {"at": alert["time"] // 1000 - MONDAY} for alert in run.alerts if alert["type"] == "anomaly"]
    return [alert for alert in found if alert["status"] == status and alert["at"] >= since]


def opened(run, since=0):
    return records(run, "firing", since)


def during(t, start, length):
    return (t >= start) & (t < start + length)


def daily(t):
    return 0.5 - 0.5 * np.cos(2 * np.pi * t / DAY)


def wander(random, t, memory=0.99):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=len(t)))
