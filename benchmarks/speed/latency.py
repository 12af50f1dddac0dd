"""How soon an alert can be read, and a prediction is answered, while another client produces at a steady pace."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.speed.bench import Bench, cpu_meter, gaussian
from benchmarks.speed.streams import Stream
from benchmarks.speed.table import Row, under
from benchmarks.speed.throughput import REGRESSION
from tests.services import wait_until

EVENTS_A_SECOND = 10_000
BURST = 10
REFITTED_EVENTS = 50_000
SECONDS = 20


def live(kafka, _):
    with _flowing(kafka, Stream()) as (_, daemon, _):
        _, _, share = _outlast_a_save(daemon, SECONDS)
    yield Row("Share of a core at a live 10,000 events/s", [share], "{:.1%}", under(0.1))


def latency(kafka, _):
    with _flowing(kafka, stream := Stream(spike_every=250)) as (bench, daemon, sent):
        yield _alerts(bench, daemon, sent, SECONDS)
        yield _predictions(daemon, stream.warm_up().values)


def million(kafka, _):
    """So large a model is saved every two minutes. No key spikes twice in that time, or it would become a habit."""
    with _flowing(kafka, Stream(keys=1_000_000, spike_every=1500)) as flow:
        yield _alerts(*flow, 120)


def refitting(kafka, _):
    """A new `auto` model refits one time after another, so requests are timed for as long as it has a backlog."""
    stream, delays = Stream("sales"), []
    with Bench(kafka, stream) as bench:
        daemon, block = (
            bench.daemon({"sales": REGRESSION | {"model": "auto"}}).start(),
            stream.steady(0, REFITTED_EVENTS),
        )
        bench.write(block.values[:100], block.keys[:100])
        daemon.wait_for("sales", events=100)
        bench.write(block.values[100:], block.keys[100:])
        while daemon.get("sales")["events"] < REFITTED_EVENTS:
            delays += _time_predictions(daemon, "sales", block.values[:20], "prediction")
    yield _row("`POST /predict` while trees are refitted, p99", delays, 5, "requests")


@contextmanager
def _flowing(kafka, stream):
    with Bench(kafka, stream) as bench:
        daemon, block = bench.daemon({"hosts": gaussian(stream)}).start(), stream.warm_up()
        bench.write(block.values, block.keys)
        daemon.wait_for("hosts", events=len(block.values))
        with _producing(bench, first_offset=len(block.values)) as sent:
            yield bench, daemon, sent


@contextmanager
def _producing(bench, first_offset):
    """Gives the time at which each spike was handed to the producer, by offset."""
    block, sent, stop = bench.stream.steady(0, 2_000_000), {}, Event()
    # With no linger, each event would be a request of its own. The millisecond counts towards the delay.
    settings = {"linger.ms": 1, "enable.idempotence": True, "socket.nagle.disable": True}
    producer = Producer({"bootstrap.servers": bench.kafka} | settings)
    producer.list_topics(bench.topic)

    def produce():
        started, count = time.perf_counter(), 0
        while not stop.is_set():
            for _ in range(BURST):
                row = count % len(block.values)
                if block.spikes[row]:
                    sent[first_offset + count] = time.perf_counter()
                producer.produce(bench.topic, block.values[row], block.keys[row])
                count += 1
            producer.poll(0)
            time.sleep(max(0, started + count / EVENTS_A_SECOND - time.perf_counter()))
        producer.flush()

    with ThreadPoolExecutor() as threads:
        producing = threads.submit(produce)
        try:
            yield sent
        finally:
            stop.set()
            producing.result()


def _alerts(bench, daemon, sent, seconds):
    settings = {"bootstrap.servers": bench.kafka, "group.id": bench.name, "socket.nagle.disable": True}
    with closing(Consumer(settings)) as consumer, ThreadPoolExecutor() as threads:
        consumer.assign([TopicPartition(f"{bench.name}.alerts", 0, 0)])
        saved, read = threads.submit(_outlast_a_save, daemon, seconds), {}

        def poll():
            alert = (message := consumer.poll(0.1)) and json.loads(message.value())
            if alert and alert["status"] == "firing" and alert["type"] == "anomaly":
                read[alert["source"]["offset"]] = time.perf_counter()

        while not saved.done():
            poll()
        started, ended, share = saved.result()
        spikes = [offset for offset, at in list(sent.items()) if started <= at <= ended]
        while max(read, default=0) < spikes[-1] and time.perf_counter() < ended + 30:
            poll()
    delays = [read[offset] - sent[offset] for offset in spikes if offset in read]
    assert len(delays) >= 0.99 * len(spikes), f"{len(delays)} alerts for {len(spikes)} spikes"
    work = f"Produce to alert readable, {bench.stream.keys:,} keys, p99"
    return _row(work, delays, 20, f"alerts in {ended - started:.0f} s; {share:.0%} of a core")


def _outlast_a_save(daemon, seconds):
    """Wait so long, and until the daemon has saved. Gives the start, the end and its share of a core."""
    time.sleep(5)  # the broker's JIT compiler settles, and the clients connect
    started, since, share = time.perf_counter(), 1000 * time.time(), cpu_meter(daemon.process)
    time.sleep(seconds)

    def saved():
        time.sleep(1)
        return daemon.get("hosts")["saved_at"] > since + 1000

    wait_until(saved, 200, "a save")
    return started, time.perf_counter(), share()


def _predictions(daemon, bodies):
    delays = _time_predictions(daemon, "hosts", bodies[:2000], "score")
    return _row("`POST /predict` while learning, p99", delays, 5, "requests")


def _time_predictions(daemon, pipeline, bodies, field):
    delays = []
    with closing(http.client.HTTPConnection(daemon.config["http"]["listen"])) as connection:
        for body in bodies:
            time.sleep(0.0047)  # out of step with the producer
            started = time.perf_counter()
            connection.request("POST", f"/v1/pipelines/{pipeline}/predict", body, {"content-type": "application/json"})
            answer = connection.getresponse().read()
            delays.append(time.perf_counter() - started)
            assert json.loads(answer)[field] is not None, answer
    return delays


def _row(work, seconds, limit, counted):
    middle, high, most = np.percentile(seconds, [50, 99, 100]) * 1000
    detail = f"median {middle:.1f} ms, at most {most:.0f} ms; {len(seconds):,} {counted}"
    return Row(work, [high], "{:.1f} ms", under(limit), detail)
