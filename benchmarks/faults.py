"""Makes random faults in instances, brokers, configs, producers and receivers, then checks every guarantee.

python -m benchmarks.faults [--events 1000000] [--faults 50] [--seed 0]

Three instances run on three brokers. Two pipelines share the events, and a third, with a standby, gathers live requests
in windows. The run passes only if every key's count, mean and alerts equal those of an undisturbed model, each repeated
alert matches its first, every request whose clock was right is in a window that was scored, each slow service has
paged, and the receiver ends up knowing exactly which incidents are open.
"""

import argparse
import json
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks import traffic
from streamd.pipelines.anomaly.settings import AnomalySettings
from tests.harness import Harness
from tests.services import wait_until
from tests.services.kafka import Cluster
from tests.services.streamd import Streamd, unique
from tests.services.webhook import Webhook

PARTITIONS = 6
SESSION_SECONDS = 4
PIPELINE = {
    "kind": "anomaly",
    "model": "gaussian",
    "key": "$key",
    "time": "ts",
    "features": ["a", "b"],
    "false_alarm_rate": 1e-6,
}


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

    def __init__(self, instances, cluster, services, hook, seed):
        self._instances, self._cluster, self._services, self._hook = instances, cluster, services, hook
        self._random = random.Random(seed)
        self._paused, self._mistyped, self._dead_broker = set(), {}, None
        self.made = Counter()

    def strike(self):
        stopped = [one for one in self._instances if one.process.poll() is not None]
        running = [one for one in self._instances if one not in stopped and one not in self._paused]
        sound = [one for one in running if one not in self._mistyped]
        transactional, *plain = self._services
        targets = {
            self.join: stopped,
            self.sigkill: running,
            self.sigstop: running,
            self.clean_stop: running,
            self.mistyped_topic: sound,
            self.misfit_config: sound,
            self.broker_kill: self._cluster.nodes if self._cluster and self._dead_broker is None else [],
            self.delayed_producer: plain,
            self.aborted_transaction: [transactional],
            self.wrong_clock: self._services,
            self.failing_receiver: [404, 429, 500, 503],
        }
        # One of the rarest faults so far comes next, so that even a short run has every kind.
        possible = [fault for fault in targets if targets[fault]]
        fault = min(possible, key=lambda fault: (self.made[fault.__name__], self._random.random()))
        self.made[fault.__name__] += 1
        fault(self._random.choice(targets[fault]))
        time.sleep(self._random.uniform(0, 1.5 * SESSION_SECONDS))  # the next fault may land at any stage of recovery
        if self._random.random() < 0.5:
            self.heal()

    def heal(self):
        while self._paused:
            self._paused.pop().process.send_signal(signal.SIGCONT)
        if self._dead_broker is not None:
            self._cluster.start(self._dead_broker)
            self._dead_broker = None
        while self._mistyped:
            self._deploy(*self._mistyped.popitem())
        for service in self._services:
            service.heal()
        self._hook.answer = lambda _: 200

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

    def mistyped_topic(self, instance):
        """It is rolled back at the next healing."""
        self._mistyped[instance] = config = instance.config
        self._deploy(instance, changed(config, lambda pipeline: {"topic": pipeline["topic"] + "s"}))
        wait_until(instance.ready, 200, "the mistyped config to run")

    def misfit_config(self, instance):
        config = instance.config
        self._deploy(instance, changed(config, lambda _: {"key": "rack"}))
        wait_until(lambda: instance.process.poll() or never_ready(instance), 200, "the config to be refused")
        assert "the stored model no longer fits" in instance.log.splitlines()[-1]
        self._deploy(instance, config)

    def delayed_producer(self, service):
        service.cut_off = True

    def aborted_transaction(self, service):
        service.aborting = True

    def wrong_clock(self, service):
        service.clock_error = self._random.choice([-traffic.DAY, traffic.DAY])

    def failing_receiver(self, status):
        """It fails just as there is something to page for."""
        self._hook.answer = lambda _: status
        for service in [one for one in self._services if not one.slow][:1]:
            service.slow = True

    def _deploy(self, instance, config):
        if instance.process.poll() is None:
            self.clean_stop(instance)
        instance.config = config
        self.join(instance)


def changed(config, change):
    return config | {"pipelines": {name: each | change(each) for name, each in config["pipelines"].items()}}


def never_ready(instance):
    with suppress(httpx.TransportError):
        assert not instance.http.get("/-/ready").is_success, "a config that does not fit was ready"


def run(bootstrap, cluster, folder, count, faults, seed):
    """Raises if a guarantee is broken. Brokers are killed only if their `cluster` is given."""
    topic, requests, name, pairs = unique("in"), unique("in"), unique(), generate(count, seed)
    admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})
    for made in admin.create_topics([NewTopic(topic, PARTITIONS), NewTopic(requests, traffic.PARTITIONS)]).values():
        made.result(60)
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 0})
    with ExitStack() as stack:
        hook, services = stack.enter_context(Webhook()), stack.enter_context(traffic.flowing(bootstrap, requests))
        config = {
            "name": name,
            "kafka": {"bootstrap_servers": bootstrap, "session_timeout": f"{SESSION_SECONDS}s"},
            "http": {"external_url": "http://localhost"},  # so that an alert is the same from any instance
            "webhook": {"url": hook.url},
            "pipelines": {
                "hosts": PIPELINE | {"topic": topic},
                "twin": PIPELINE | {"topic": topic, "features": ["b"]},  # shares its reading, where they are together
                "traffic": traffic.PIPELINE | {"topic": requests, "standbys": 1},
            },
        }
        instances = [stack.enter_context(Streamd(folder / str(number), config)) for number in range(3)]
        instances[0].wait_for("traffic", saved_at=1, caught_up=True)
        chaos = Chaos(instances, cluster, services, hook, seed)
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
        wait_until(lambda: all(instance.ready() for instance in instances), 200, "every instance to be ready")
        report = check_hosts(instances[0], pairs, topic, name)
        report |= check_pages(instances[0], services, hook, name)
        report |= check_traffic(instances[0], services, name)
        assert not any("Traceback" in instance.log or "has failed" in instance.log for instance in instances)
    return report | {"faults": dict(chaos.made)}


def check_hosts(asked, pairs, topic, name):
    """Each event was learned once, and gave the alerts of an undisturbed model."""
    for pipeline in ("hosts", "twin"):
        assert asked.wait_for(pipeline, timeout=240, events=len(pairs))["events"] == len(pairs)
    counts, expected = Counter(key for key, _ in pairs), []
    for partition in range(PARTITIONS):
        keys, values = zip(*(pair for pair in pairs if pair[0] % PARTITIONS == partition), strict=True)
        reference = Harness(AnomalySettings(**PIPELINE, topic=topic))
        reference.task.wants_results = False
        reference.feed(list(values), keys=[str(key).encode() for key in keys])
        expected += essences(reference.alerts)
        for key in set(keys):
            model = wait_until(lambda key=key: asked.get(f"hosts/keys/{key}"), ignoring=httpx.HTTPError)
            assert model["count"] == counts[key], f"key {key} counted {model['count']} of {counts[key]} events"
            assert model["mean"] == reference.query("key", key=str(key))["mean"], f"key {key} has another mean"

    def alerts():
        return [alert for alert in asked.tail(f"{name}.alerts") if alert["pipeline"] == "hosts"]

    assert expected
    wait_until(lambda: set(expected) <= set(essences(alerts())), what="every alert")
    written, first = alerts(), {}
    for alert in written:
        assert first.setdefault(alert["id"], alert) == alert, f"a repeat of alert {alert['id']} differs"
    assert sorted(essences(first.values())) == sorted(expected)
    return {"events": len(pairs), "keys": len(counts), "alerts": len(first), "repeats": len(written) - len(first)}


def essences(alerts):
    anomalies = (alert for alert in alerts if alert["type"] == "anomaly")
    return [(alert["key"], alert["time"], alert["status"], alert["summary"]) for alert in anomalies]


def check_pages(asked, services, hook, name):
    """Each slow service has paged, and the receiver ends up knowing just what is open."""

    def unpaged():
        paged = {alert["key"] for alert in hook.received if alert["status"] == "firing"}
        return {service.name for service in services if service.slow} - paged

    def agrees():
        latest = {alert["incident"]: alert for alert in asked.tail(f"{name}.alerts")}
        assert "data_loss" not in {alert["type"] for alert in latest.values()}
        owed = {incident for incident, alert in latest.items() if alert["notify"] and alert["status"] != "resolved"}
        told = {alert["incident"]: alert["status"] for alert in list(hook.received)}
        return owed == {incident for incident, status in told.items() if status == "firing"}

    wait_until(lambda: not unpaged(), 120, "a page for each slow service")
    wait_until(agrees, 120, "the receiver to agree with the alerts topic")
    return {"notifications": len(hook.received), "refused": hook.attempts - len(hook.received)}


def check_traffic(asked, services, name):
    """Each request was read once, and each whose clock was right is in a window that was scored."""
    for service in services:
        service.stop()
    sent, misdated = sum(one.sent for one in services), sum(one.misdated for one in services)
    windows = set().union(*(one.windows for one in services))

    def unscored():
        return windows - {(result["key"], result["time"]) for result in asked.tail(f"{name}.traffic.results")}

    asked.wait_for("traffic", timeout=240, events=sent, watermark=max(start for _, start in windows) + 1)
    wait_until(lambda: not unscored(), 120, "every window to be scored")
    status = asked.wait_for("traffic")
    assert status["events"] == sent
    assert status["counts"]["late_events"] + status["counts"]["dropped_events"] <= misdated, status["counts"]
    return {"requests": sent, "misdated": misdated, "windows": len(windows)}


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
