"""Kills, pauses, stops and adds instances and brokers at random while events flow, then checks every guarantee.

python -m benchmarks.faults [--events 1000000] [--faults 50] [--seed 0]
"""

import argparse
import json
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from streamd.pipelines.anomaly.settings import AnomalySettings
from tests.harness import Harness
from tests.services import wait_until
from tests.services.kafka import Cluster
from tests.services.streamd import Streamd, unique

PARTITIONS = 6
SESSION_SECONDS = 4
PIPELINE = {"kind": "anomaly", "key": "$key", "time": "ts", "features": ["a", "b"], "false_alarm_rate": 1e-6}


def generate(count, seed):
    """(key, event) pairs: about a thousand events for each key, and one in a thousand far out of line."""
    generator = np.random.default_rng(seed)
    keys = generator.integers(max(PARTITIONS, count // 1000), size=count)
    values = generator.normal(size=(count, 2)) + keys[:, None]
    values[generator.random(count) < 0.001, 0] += 50
    return [
        (key, json.dumps({"ts": 1_790_000_000 + number, "a": a, "b": b}).encode())
        for number, (key, (a, b)) in enumerate(zip(keys.tolist(), values.tolist(), strict=True))
    ]


class Chaos:
    """Each method is one fault. At most one broker is down at a time, and any number of instances."""

    def __init__(self, instances, cluster, seed):
        self._instances, self._cluster, self._random = instances, cluster, random.Random(seed)
        self._paused, self._dead_broker = set(), None
        self.made = Counter()

    def strike(self):
        stopped = [one for one in self._instances if one.process.poll() is not None]
        running = [one for one in self._instances if one not in stopped and one not in self._paused]
        faults = [(self.join, one) for one in 3 * stopped]
        faults += [(fault, one) for one in running for fault in (self.sigkill, self.sigstop, self.clean_stop)]
        if self._cluster and self._dead_broker is None:
            faults += [(self.broker_kill, node) for node in self._cluster.nodes]
        if not faults:
            return self.heal()
        # The rarest fault so far is the likeliest, so that even a short run has every kind.
        ((fault, target),) = self._random.choices(faults, [4.0 ** -self.made[fault.__name__] for fault, _ in faults])
        self.made[fault.__name__] += 1
        fault(target)
        time.sleep(self._random.uniform(0, 1.5 * SESSION_SECONDS))  # the next fault may land at any stage of recovery
        return self.heal() if self._random.random() < 0.5 else None

    def heal(self):
        while self._paused:
            self._paused.pop().process.send_signal(signal.SIGCONT)
        if self._dead_broker is not None:
            self._cluster.start(self._dead_broker)
            self._dead_broker = None

    def join(self, instance):
        instance.start(wait=False)

    def sigkill(self, instance):
        instance.kill()

    def sigstop(self, instance):
        instance.process.send_signal(signal.SIGSTOP)
        self._paused.add(instance)

    def clean_stop(self, instance):
        code = instance.stop()
        assert code in (0, -signal.SIGTERM), f"a clean stop gave {code}"  # killed only if it was still importing

    def broker_kill(self, node):
        self._cluster.kill(node)
        self._dead_broker = node


def run(bootstrap, cluster, folder, count, faults, seed):
    """Raises if a guarantee is broken. Brokers are killed only if their `cluster` is given."""
    topic, name, pairs = unique("in"), unique(), generate(count, seed)
    admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result(60)
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 0})
    config = {
        "name": name,
        "kafka": {"bootstrap_servers": bootstrap, "session_timeout": f"{SESSION_SECONDS}s"},
        "pipelines": {"hosts": PIPELINE | {"topic": topic}},
    }
    with ExitStack() as stack:
        instances = [stack.enter_context(Streamd(folder / str(number), config)) for number in range(3)]
        chaos = Chaos(instances, cluster, seed)
        for part in np.array_split(np.arange(count), faults):
            for key, value in pairs[part[0] : part[-1] + 1]:
                while len(producer) > 90_000:
                    producer.poll(0.1)
                producer.produce(topic, value, str(key), partition=key % PARTITIONS)
            chaos.strike()
        chaos.heal()
        assert producer.flush(120) == 0
        for instance in instances:
            if instance.process.poll() is not None:
                instance.start()
        assert not any("Traceback" in instance.log or "has failed" in instance.log for instance in instances)
        report = check(instances, pairs, topic, name)
    return report | {"faults": dict(chaos.made)}


def check(instances, pairs, topic, name):
    asked, expected_alerts = instances[0], set()
    assert asked.wait_for("hosts", timeout=240, events=len(pairs))["events"] == len(pairs)
    counts = Counter(key for key, _ in pairs)
    for partition in range(PARTITIONS):
        keys, values = zip(*(pair for pair in pairs if pair[0] % PARTITIONS == partition), strict=True)
        reference = Harness(AnomalySettings(**PIPELINE, topic=topic))
        reference.task.wants_results = False
        reference.feed(list(values), keys=[str(key).encode() for key in keys])
        expected_alerts |= set(map(essence, reference.alerts))
        for key in set(keys):
            model = wait_until(lambda key=key: asked.get(f"hosts/keys/{key}"), ignoring=httpx.HTTPError)
            assert model["count"] == counts[key], f"key {key} counted {model['count']} of {counts[key]} events"
            assert model["mean"] == reference.query("key", key=str(key))["mean"], f"key {key} has another mean"

    assert expected_alerts
    wait_until(lambda: expected_alerts <= set(map(essence, asked.tail(f"{name}.alerts"))), what="every alert")
    alerts, first = asked.tail(f"{name}.alerts"), {}
    for alert in alerts:
        assert first.setdefault(alert["id"], alert) == alert, f"a repeat of alert {alert['id']} differs"
    assert sorted(map(essence, first.values())) == sorted(expected_alerts)
    return {"events": len(pairs), "keys": len(counts), "alerts": len(first), "repeats": len(alerts) - len(first)}


def essence(alert):
    return alert["key"], alert["time"], alert["status"], alert["summary"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with Cluster(nodes=3) as cluster, tempfile.TemporaryDirectory() as folder:
        report = run(cluster.bootstrap, cluster, Path(folder), options.events, options.faults, options.seed)
    print("every guarantee held:", json.dumps(report))


if __name__ == "__main__":
    main()
