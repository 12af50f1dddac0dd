"""One made-up stream that suits every kind of pipeline."""

import numpy as np
from pydantic import TypeAdapter

from streamd.pipelines.kinds import AnyPipelineSettings

PIPELINES = {
    "hosts": {"kind": "anomaly", "key": "host", "time": "ts", "features": ["cpu", "mem", "net.rx"]},
    "price": {
        "kind": "regression",
        "time": "ts",
        "features": ["cpu", "mem"],
        "categories": ["host"],
        "target": "price",
    },
    "busy": {"kind": "classification", "time": "ts", "features": ["cpu", "mem"], "target": "busy"},
    "movies": {"kind": "recommender", "time": "ts", "user": "user", "item": "item", "rating": "rating"},
    "segments": {"kind": "clustering", "time": "ts", "features": ["cpu", "mem", "net.rx"], "refit_every": 500},
}
FAULT_EVERY = 499


def settings_of(pipeline, topic="in", **changes):
    return TypeAdapter(AnyPipelineSettings).validate_python(PIPELINES[pipeline] | {"topic": topic} | changes)


def stream(count, hosts=3, seed=0):
    """Events a minute apart. After the first thousand, one in `FAULT_EVERY` has a `net.rx` that is far too high."""
    random, events = np.random.default_rng(seed), []
    for number in range(count):
        cpu, mem, rx, noise = (random.normal(size=4) * [5, 3, 10, 1] + [50, 30, 200, 0]).round(3).tolist()
        user, item = random.integers(40), random.integers(200)
        events.append(
            {
                "ts": 1_790_000_000 + 60 * number,
                "host": f"web-{number % hosts}",
                "cpu": cpu,
                "mem": mem,
                "net": {"rx": rx + 5000 * (number > 1000 and number % FAULT_EVERY == 0)},
                "price": round(3 * cpu - mem + noise, 3),
                "busy": cpu + noise > 52,
                "user": f"user-{user}",
                "item": f"item-{item}",
                "rating": int(np.clip(round(2 + 2 * (user % 2 == item % 2) + noise), 1, 5)),
            }
        )
    return events
