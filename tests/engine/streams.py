"""Events made straight from columns, for tests of event time."""

import numpy as np
import pyarrow as pa

from streamd.events.batch import Events

START = 1_790_000_040_000
SECOND, MINUTE, HOUR, DAY, YEAR = 1000, 60_000, 3_600_000, 86_400_000, 365 * 86_400_000


def stream(times, keys=None, numbers=None, partitions=0, **texts):
    """`times` are milliseconds after `START`, which begins a minute."""
    n = len(times)
    return Events(
        np.zeros(n, np.int64) + partitions,
        np.arange(n),
        np.zeros(n, np.int64),
        START + np.asarray(times, np.int64),
        np.empty((n, 0)) if numbers is None else np.array(numbers, float).reshape(n, -1),
        None if keys is None else pa.array(keys, pa.string()),
        {path: pa.array(values, pa.string()) for path, values in texts.items()},
    )


def batches(events, size):
    return [events.take(np.arange(at, min(at + size, len(events)))) for at in range(0, len(events), size)]
