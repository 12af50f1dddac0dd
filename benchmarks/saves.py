"""What a 40 MB model writes in a day at one event a second: `python -m benchmarks.saves [--only CASE] [--saves N]`.

The saves are real, into the embedded log, but do not wait for the clock. By default they fill one whole chain.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks.speed.table import Row, print_table, under
from streamd.daemon.saves.chain import MOST_LINKS, ChainWriter
from streamd.daemon.saves.saver import INTERVAL
from streamd.daemon.saves.store import Claim, Store
from streamd.engine import snapshot
from streamd.log.connect import open_log
from streamd.log.protocol import Partition, TopicSpec, writing
from streamd.pipelines.kinds import AnyPipelineSettings
from tests.harness import Harness

SIZE = 40e6
BATCH_HEADER = 80
"""What Kafka adds to a record that is written alone."""
FEATURES = [f"f{number}" for number in range(10)]
HOSTS = {"kind": "anomaly", "key": "id", "features": FEATURES}
CASES = {
    "gaussian": HOSTS | {"model": "gaussian", "covariance": "diagonal"},
    "auto": HOSTS,
    "recommender": {"kind": "recommender", "user": "id", "item": "item", "rating": "rating"},
}


def events(random, ids):
    rows = zip(ids.tolist(), random.normal(size=(len(ids), 10)).tolist(), random.random(len(ids)).tolist(), strict=True)
    return [
        {
            "id": f"id-{id}",
            "item": f"item-{int(20_000 * rank**3)}",
            "rating": round(3 + x[0]),
            **dict(zip(FEATURES, x, strict=True)),
        }
        for id, x, rank in rows
    ]


def grown(settings, random):
    """A model of `SIZE`, and how many ids it knows. A host has sent enough for its forecasters and its history."""
    each = 200 if settings["kind"] == "anomaly" else 5
    harness, known = Harness(TypeAdapter(AnyPipelineSettings).validate_python(settings | {"topic": "in"})), 0
    harness.task.wants_results = False
    while harness.task.status()["model_bytes"] < SIZE:
        harness.feed(events(random, np.tile(known + np.arange(4000 // each), each)))
        known += 4000 // each
    return harness, known


async def measure(name, saves, folder):
    harness, known = grown(CASES[name], random := np.random.default_rng(0))
    async with open_log(None, folder) as log, writing(log) as writer:
        await log.ensure(TopicSpec("state", durable=True))
        chain, store, base, seconds = ChainWriter(), Store(log, Partition("state", 0)), None, 0
        await (claim := Claim(store, writer)).take()
        for _ in range(1 + saves):
            harness.feed(events(random, random.integers(known, size=round(INTERVAL))), batch_size=1)
            began = time.process_time()
            chain.copy(harness.task.state(), whole=False)
            save = chain.seal()
            seconds += time.process_time() - began
            base = (await claim.write(save.data, size=save.size, base=None if save.whole else base)).needs
        written = sum([len(key + value) + BATCH_HEADER async for _, key, value in store.records(await store.bounds())])
        began = time.process_time()
        restored = (await store.latest()).state
        restoring = time.process_time() - began
    assert snapshot.dumps(restored) == harness.snapshot()
    link = (written - save.size) / saves
    links = min(MOST_LINKS, save.size / link)
    daily = (save.size + links * link) / ((1 + links) * INTERVAL) * 86_400
    detail = (
        f"{save.size / 1e6:.0f} MB; a save writes {link / 1e3:.1f} kB and takes {1000 * seconds / (1 + saves):.0f} ms; "
        f"reading {saves:,} saves back takes {restoring:.1f} s"
    )
    return Row(f"Written a day: {name}", [daily / 1e9], "{:.2f} GB", under(3), detail)


def rows(names, saves):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            yield asyncio.run(measure(name, saves, Path(folder)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--saves", type=int, default=MOST_LINKS, help="with fewer, the rest of the chain is projected")
    arguments = parser.parse_args()
    print_table(rows(arguments.only, arguments.saves))
