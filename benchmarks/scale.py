"""Memory, restores and hand-overs, on real Kafka: `python -m benchmarks.scale [--only CASE ...] [--minutes N]`."""

import argparse
import re
import signal
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.bench import Bench, broker, cpu_meter, cpu_seconds, gaussian
from benchmarks.speed.streams import Stream
from benchmarks.speed.table import Row, Target, print_table, under
from streamd.log.settings import KafkaSettings
from streamd.pipelines.anomaly.settings import AnomalySettings
from tests.harness import Harness
from tests.services import wait_until

MIB = 2**20
NEW_KEYS_A_SECOND = 2000
IDLE_SECONDS = 30
BACKLOG = 1_500_000


def million(kafka, _):
    stream = Stream(keys=1_000_000)
    with Bench(kafka, stream) as bench:
        daemon, events = bench.daemon({"hosts": gaussian(stream)}).start(), 0
        for block in stream.warm_up(), stream.steady(0, stream.keys):
            bench.write(block.values, block.keys)
            events += len(block.values)
        before = _wait_for_save(daemon, events)
        assert before["keys"] == stream.keys, before
        snapshot = f"a snapshot of {before['snapshot_bytes'] / MIB:.0f} MiB"
        yield Row("A million keys: peak memory, saves included", [_peak(daemon)], "{:.0f} MiB", under(1024), snapshot)

        model = daemon.get("hosts/keys/host-999999")
        assert daemon.stop() == 0
        started = time.monotonic()
        daemon.start().wait_for("hosts", events=events)
        yield Row("A million keys: from start to restored", [time.monotonic() - started], "{:.1f} s", under(15))
        assert daemon.get("hosts/keys/host-999999") == model
        _wait_for_save(daemon, events)
        yield Row("A million keys: peak memory of a restore and a save", [_peak(daemon)], "{:.0f} MiB", under(1024))


def hosts(*_):
    """More hosts report than can have forecasters and a history. Counts those that get both."""
    stream = Stream(keys=6000)
    readings = stream.records(np.arange(stream.keys), seed=0).values
    for work, settings, target in ("", {}, Target(5000)), (", with `window`", {"window": "2h"}, None):
        settings |= {"kind": "anomaly", "topic": "in", "key": "host", "features": stream.paths}
        harness = Harness(AnomalySettings.model_validate(settings))
        harness.task.wants_results = False
        for _ in range(50):
            harness.feed(readings)
        status, histories = harness.query("status"), harness.query("ranking", q="", n=1)["total"]
        forecast = status["parameters"]["forecast_keys"]
        detail = f"{forecast:,} with forecasters, {histories:,} with a history; {status['model_bytes'] / MIB:.0f} MiB"
        work = f"Hosts of 10 metrics that the default `memory` holds under `auto`{work}"
        yield Row(work, [min(forecast, histories)], "{:,.0f}", target, detail)


def hand_over(kafka, _):
    """From the signal to the owner until the other instance has learned an event sent after the owner's end."""
    stream, session = Stream(keys=32_000), KafkaSettings(bootstrap_servers=kafka).session_timeout / 1000
    with Bench(kafka, stream) as bench:
        pair, block = [bench.daemon({"hosts": gaussian(stream)}).start() for _ in range(2)], stream.warm_up()
        bench.write(block.values, block.keys)
        events = len(block.values)
        for work, stop, limit in ("a clean stop", signal.SIGTERM, 5), ("kill -9", signal.SIGKILL, session + 5):
            seconds = []
            for _ in range(3):
                size = _wait_for_save(pair[0], events)["snapshot_bytes"]
                owner = wait_until(lambda: next(filter(_owns, pair), None))
                other, started = pair[owner is pair[0]], time.monotonic()
                owner.process.send_signal(stop)
                wait_until(lambda other=other: _owns(other), what="the other instance to take over")
                bench.write(block.values[:1], block.keys[:1])
                events += 1
                assert other.wait_for("hosts", events=events)["events"] == events
                seconds.append(time.monotonic() - started)
                owner.process.wait()
                owner.start()
            yield Row(f"Hand-over after {work}", seconds, "{:.1f} s", under(limit), f"{size / 1e6:.1f} MB of state")


def soak(kafka, minutes):
    stream, memory = Stream(), []
    with Bench(kafka, stream) as bench:
        daemon, started = bench.daemon({"hosts": gaussian(stream, memory="64MiB")}).start(), time.monotonic()
        for second in range(seconds := round(60 * minutes)):
            block = stream.records(second * NEW_KEYS_A_SECOND + np.arange(NEW_KEYS_A_SECOND), seed=second)
            bench.write(block.values, block.keys)
            time.sleep(max(0, started + second + 1 - time.monotonic()))
            memory.append(psutil.Process(daemon.process.pid).memory_info().rss / MIB)
        status = daemon.wait_for("hosts", events=seconds * NEW_KEYS_A_SECOND)
    peaks = [quarter.max() for quarter in np.array_split(memory, 4)]
    detail = (
        f"peaks of {', '.join(f'{peak:.0f}' for peak in peaks)} MiB by quarter, with `memory: 64MiB`; "
        f"{status['keys']:,} keys held and {status['counts']['evicted_keys']:,} evicted"
    )
    work = f"Ever-new keys for {minutes:g} minutes: growth from the second quarter to the last"
    yield Row(work, [peaks[3] / peaks[1] - 1], "{:.1%}", under(0.05), detail)


def standby(kafka, _):
    """The longest that the other instance goes without answering, from the owner's death until it has taken over."""
    stream, gaps = Stream(keys=32_000), []
    with Bench(kafka, stream) as bench:
        pair = [bench.daemon({"hosts": gaussian(stream, standbys=1)}).start() for _ in range(2)]
        bench.write((block := stream.warm_up()).values, block.keys)
        for _ in range(3):
            pair[0].wait_for("hosts", events=len(block.values))
            owner = wait_until(lambda: next(filter(_owns, pair), None))
            other = pair[owner is pair[0]]
            wait_until(lambda other=other: _owns(other, "standby_up"), what="the standby to be warm")
            answered = [time.monotonic()]
            owner.kill()
            while not _owns(other) or _owns(other, "standby_up"):
                if other.http.get("/v1/pipelines/hosts/keys/host-1").is_success:
                    answered.append(time.monotonic())
            gaps.append(np.diff([*answered, time.monotonic()]).max())
            owner.start()
    yield Row("Queries unanswered after kill -9, with a standby", gaps, "{:.2f} s", under(1))


def sharing(kafka, _):
    """CPU time to learn a backlog, less that of starting. Each pipeline has all ten features but one."""
    stream, seconds = Stream(partitions=4), {1: [], 3: []}
    for count in 3 * list(seconds):
        with Bench(kafka, stream) as bench:
            bench.write((block := stream.warm_up()).values, block.keys)
            pipelines = {f"p{n}": gaussian(stream, features=np.delete(stream.paths, n).tolist()) for n in range(count)}
            daemon, backlog = bench.daemon(pipelines).start(), stream.steady(0, BACKLOG)
            for name in pipelines:
                daemon.wait_for(name, events=len(block.values))
            daemon.process.send_signal(signal.SIGSTOP)
            bench.write(backlog.values, backlog.keys)
            before = cpu_seconds(daemon.process)
            daemon.process.send_signal(signal.SIGCONT)
            for name in pipelines:
                daemon.wait_for(name, events=len(block.values) + BACKLOG)
            seconds[count].append(cpu_seconds(daemon.process) - before)
    ratios = [three / one for one, three in zip(*seconds.values(), strict=True)]
    yield Row("CPU of three Gaussian pipelines on one topic ÷ one", ratios, "{:.2f}×", under(1.8))


def idle(kafka, _):
    stream = Stream(partitions=500)
    for work, key in ("one task", "host"), ("a task for each", "$key"):
        with Bench(kafka, stream) as bench:
            block = stream.records(np.arange(stream.keys), seed=0)
            bench.write(block.values, [b"%d" % number for number in range(stream.keys)])
            daemon = bench.daemon({"hosts": gaussian(stream, key=key)}).start()
            daemon.wait_for("hosts", events=stream.keys, caught_up=True)
            time.sleep(IDLE_SECONDS / 2)  # for the last saves
            share = cpu_meter(daemon.process)
            time.sleep(IDLE_SECONDS)
            yield Row(f"Idle on 500 partitions, {work}: share of a core", [share()], "{:.1%}", under(0.05))


def _wait_for_save(daemon, events):
    """The status, once a snapshot holds these events and all their keys."""
    daemon.wait_for("hosts", events=events)

    def saved():
        status = daemon.get("hosts")
        return status["snapshot_bytes"] >= status["model_bytes"] and (status["saved_at"] or 0) > started and status

    started = 1000 * psutil.Process(daemon.process.pid).create_time()
    return wait_until(saved, 200, "a save", ignoring=(Exception,))


def _owns(daemon, gauge="task_up"):
    return re.search(rf"^streamd_{gauge}\S* 1", daemon.http.get("/metrics").text, re.MULTILINE)


def _peak(daemon):
    """The most memory that the process has ever had resident, in MiB. Only Linux tells."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[1]) / 1024


CASES = {case.__name__.replace("_", "-"): case for case in (hosts, million, hand_over, standby, sharing, idle, soak)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--minutes", type=float, default=20, help="how long the soak lasts")
    arguments = parser.parse_args()
    with broker() as address:
        print_table(row for name in arguments.only for row in CASES[name](address, arguments.minutes))
