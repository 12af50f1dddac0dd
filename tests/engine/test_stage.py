"""What the feature stage does for every kind."""

from datetime import UTC, datetime

import numpy as np
import pytest

from streamd.engine.task import complete
from tests.engine.test_derive import Spy, pipeline
from tests.harness import Harness, records


def test_log_and_sqrt_are_taken_for_each_key_and_can_be_undone():
    spy = Spy(key="host", features=[{"name": "a", "transform": "log"}, {"name": "b", "transform": "sqrt"}])
    spy.feed([{"host": host, "a": a, "b": -4} for host, a in [("x", 8), ("y", 0), ("x", 0), ("x", 16)]])
    assert spy.x == [[np.log(8), -2], [None, -2], [np.log(4), -2], [np.log(16), -2]]
    (frame,) = spy.frames
    assert frame.fresh.tolist() == [True, True, False, False]
    assert spy.task.stage.transforms.undo(frame.x[3]) == pytest.approx(frame.raw[3])


def test_the_increase_between_readings_of_one_time_goes_to_the_next_rate():
    spy = Spy(time="ts", features=[{"name": "n", "transform": "rate"}])
    spy.feed([{"ts": 1_800_000_000 + at, "n": n} for at, n in [(0, 0), (0, 10), (2, 20), (2, 5), (4, 9)]])
    assert spy.x == [[None], [None], [10], [None], [2]]


@pytest.mark.parametrize(("gaps", "rates"), [([0, 3, 0, 0], [6, 6, 6, 6]), ([2000, 3000, 0, 1000], [3, 2, 6, 6])])
def test_with_no_time_a_counter_that_is_sent_in_bulk_has_its_increase_per_event(gaps, rates):
    spy, sent = Spy(features=[{"name": "n", "transform": "rate"}]), records([{"n": 6 * n} for n in range(5)])
    sent.timestamps = sent.timestamps[0] + np.cumsum([0, *gaps])
    complete(spy.task.apply(spy.decoders["events"].decode(sent)))
    assert spy.x == [[None], *([rate] for rate in rates)]


def test_clusters_of_a_transformed_feature_are_told_in_its_own_units():
    harness = Harness(pipeline("clustering", features=[{"name": "bytes", "transform": "log"}], clusters=3))
    sizes = np.tile([1, 1e3, 1e6], 100) * np.random.default_rng(0).uniform(0.9, 1.1, 300)
    harness.feed([{"bytes": size} for size in sizes.tolist()])
    centres = sorted(cluster["centre"]["bytes"] for cluster in harness.query("clusters")["clusters"])
    assert centres == pytest.approx([1, 1e3, 1e6], rel=0.05)


def test_local_time_follows_the_clock_change():
    change = datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp()
    spy = Spy(time="ts", timezone="Europe/Berlin", features=["x"])
    spy.feed([{"ts": change + seconds, "x": 1} for seconds in (-1, 0)])
    ahead = [(frame.local_time - frame.events.time) / 3_600_000 for frame in spy.frames]
    assert np.concatenate(ahead).tolist() == [2, 1]


def test_a_misspelt_time_zone_gets_advice():
    with pytest.raises(ValueError, match="did you mean `Europe/Berlin`"):
        pipeline(features=["x"], timezone="europe/berln")


@pytest.mark.parametrize("excess", [1, 30])
def test_past_capacity_only_the_excess_goes_unwatched(excess):
    harness = Harness(pipeline(model="gaussian", key="host", time="ts", features=["x"], memory="100kB"))
    room, random = harness.task.stage.keys.capacity, np.random.default_rng(0)
    hosts = room + excess

    def report(turn, broken=()):
        values = (random.normal(size=hosts) + 50 * np.isin(np.arange(hosts), broken)).tolist()
        harness.feed([{"ts": 1_800_000_000 + 60 * turn, "host": host, "x": x} for host, x in enumerate(values)])

    for turn in range(120):
        report(turn)
    before = harness.query("status")["counts"]["unwatched_events"]
    harness.alerts.clear()
    report(120, broken=range(hosts))
    assert len({alert["key"] for alert in harness.alerts if alert["type"] == "anomaly"}) == room
    assert harness.query("status")["counts"]["unwatched_events"] - before == excess


def test_a_detector_with_entities_finds_an_amount_that_is_odd_only_for_its_card():
    random = np.random.default_rng(0)
    cards = random.integers(20, size=3000).tolist()
    events = [
        {"ts": 1_800_000_000 + 60 * n, "card": card, "amount": 10 * card + random.normal()}
        for n, card in enumerate(cards)
    ]
    odd = {"ts": events[-1]["ts"] + 60, "card": 2, "amount": 150}
    for entities, found in ([], False), (["card"], True):
        harness = Harness(pipeline(time="ts", features=["amount"], entities=entities))
        harness.feed(events)
        assert harness.feed([odd])[0]["anomalous"] == found
    assert "card.amount_excess" in harness.alerts[-1]["summary"]
