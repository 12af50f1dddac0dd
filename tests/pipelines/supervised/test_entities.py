"""Features of each entity's past, against a slow reference, and fraud from raw events."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streamd.engine.features.settings import HALF_LIVES
from streamd.settings import parse_duration
from tests.pipelines.supervised.streams import column, pipeline

START, DAY = 1_790_000_000, 86_400
LATE = {"topic": "chargebacks", "match": {"id": "id"}, "value": "fraud", "wait": "30d", "otherwise": "ok"}


def fraud(**changes):
    fields = {"features": ["amount"], "categories": [], "entities": ["terminal"], "time": "at", "target": None}
    return pipeline("classification", **fields | {"positive": "fraud", "late_labels": LATE} | changes)


def payments(days, each_day=150):
    """Each day one terminal is taken over, for 12 days in which most of its payments are fraud."""
    random, count = np.random.default_rng(0), days * each_day
    times, terminals = np.sort(random.uniform(0, days, count)), random.integers(150, size=count)
    since = times - random.permutation(150)[terminals] + 12
    frauds = (since > 0) & (since < 12) & (random.random(count) < 0.8)
    rows = enumerate(zip(times.tolist(), terminals.tolist(), random.lognormal(size=count).tolist(), strict=True))
    return [{"id": n, "at": START + round(day * DAY), "terminal": t, "amount": a} for n, (day, t, a) in rows], frauds


def play(harness, events, frauds, each_day=150, after=lambda: None, **options):
    """Each day's chargebacks come two days later."""
    for start in range(0, len(events), each_day):
        harness.feed(events[start : start + each_day], **options)
        if start >= 2 * each_day and len(ids := np.flatnonzero(frauds[start - 2 * each_day : start - each_day])):
            harness.feed([{"id": start - 2 * each_day + n} for n in ids.tolist()], "labels", **options)
        after()


def seen_by_the_learner(harness):
    model, seen = harness.task.model, []
    run, names = model.learner.run, [column.name for column in model._columns]

    def note(examples):
        seen.append(examples.numbers)
        return run(examples)

    model.learner.run = note
    return lambda: dict(zip(names, seen[-1][-1].tolist(), strict=True))


def test_the_features_are_those_of_the_past_and_a_label_counts_from_its_arrival():
    harness, hours, amounts = fraud(), [0, 5, 30, 200], [10, 40, None, 20]
    latest = seen_by_the_learner(harness)
    events = [{"id": n, "at": START + 3600 * hours[n], "terminal": 1, "amount": amounts[n]} for n in range(4)]
    harness.feed(
        [
            *events[:2],
            events[1] | {"id": 8, "terminal": 2},
            events[2],
            events[2] | {"id": 9, "terminal": None, "amount": 1},
        ]
    )
    assert np.isnan(latest()["terminal.count_1d"])
    harness.feed([{"id": 0}, {"id": 0}, {"id": 8}], "labels")
    harness.predict(events[3:])
    predicted = latest()
    harness.feed(events[3:])
    assert latest() == predicted

    def fading(life):
        return 0.5 ** ((200 - np.array(hours[:3])) * 3_600_000 / parse_duration(life))

    def difference(a, b):
        return (a - b) / (a + b)

    means = {life: np.average(amounts[:2], weights=fading(life)[:2]) for life in HALF_LIVES}
    expected = {"amount": 20, "terminal.since_last": np.log1p(170 * 3600)}
    for life in HALF_LIVES:
        count, reports = fading(life).sum(), fading(life)[2]
        expected[f"terminal.count_{life}"] = np.log1p(count)
        expected[f"terminal.amount_change_{life}"] = difference(20, means[life])
        expected[f"terminal.fraud_mean_{life}"] = reports / (count + 1)
        expected[f"terminal.fraud_total_{life}"] = np.log1p(reports)
    for life, longer in ("1d", "7d"), ("7d", "30d"):
        expected[f"terminal.amount_trend_{life}"] = difference(means[life], means["30d"])
        expected[f"terminal.fraud_recent_{life}"] = fading(life)[2] / fading(longer)[2]
    assert predicted == pytest.approx(expected)


@pytest.mark.parametrize("otherwise", ["ok", None])
@pytest.mark.parametrize(("label", "day"), [({"at": START + 3 * DAY}, 3), ({}, 10), ({"at": START + 99 * DAY}, 10)])
def test_a_label_read_before_its_event_counts_from_its_own_time_or_else_from_the_end_of_the_wait(otherwise, label, day):
    events = [{"id": n, "at": START + n * DAY // 2, "terminal": 1, "amount": 1} for n in range(-30, 30)]
    harness = fraud(late_labels=LATE | {"wait": "10d", "otherwise": otherwise, "value": None, "target": "is"})
    latest, known = seen_by_the_learner(harness), []
    harness.offsets["labels"] = -1  # so that the record's timestamp is before the event
    harness.feed([{"id": 0, "is": "fraud"} | label], "labels")
    for event in events:
        harness.feed([event])
        harness.predict([event])
        known.append(latest()["terminal.fraud_mean_30d"] > 0)
    assert events[known.index(True)]["at"] == START + day * DAY


def test_history_with_its_labels_loaded_first_is_the_same_in_any_batches_and_no_better_than_live():
    events, frauds = payments(20)
    labels = [{"id": n, "at": events[n]["at"] + 2 * DAY} for n in np.flatnonzero(frauds).tolist()]
    whole, parts = fraud(late_labels=LATE | {"wait": "4d"}), fraud(late_labels=LATE | {"wait": "4d"})
    whole.feed(labels, "labels")
    whole.feed(events)
    parts.feed(labels, "labels", batch_size=50)
    parts.feed(events[:1500], batch_size=37)
    parts.restart()
    parts.feed(events[1500:], batch_size=101)
    assert parts.results == whole.results

    first = {}
    for event in (events[label["id"]] for label in labels):
        first.setdefault(event["terminal"], event["at"])
    ages = np.array([event["at"] - first.get(event["terminal"], np.inf) for event in events[-1500:]]) / DAY
    scores = np.array(column(whole.results[-1500:], "score"))
    assert scores[(ages > 0) & (ages < 2)].mean() < 0.2 < scores[(ages > 3) & (ages < 10)].mean()


def test_an_event_never_sees_its_own_target_and_a_wrong_time_erases_little():
    harness = pipeline(features=[], categories=[], entities=["shop"], time="at")
    latest = seen_by_the_learner(harness)
    harness.feed([{"at": START, "shop": "a", "price": price} for price in [2, 4] * 50 + [99]])
    assert latest()["shop.target_mean_1d"] == 3
    harness.feed([{"at": START + 3000 * DAY, "shop": "a"}, {"at": START, "shop": "a"}])
    assert latest()["shop.count_30d"] == pytest.approx(np.log1p(100), rel=0.01)


@pytest.mark.parametrize("inputs", [{}, {"entities": [], "categories": ["terminal"]}])
def test_a_chargeback_helps_long_before_the_wait_ends_and_scores_are_calibrated(inputs):
    harness, (events, frauds) = fraud(**inputs), payments(28)
    play(harness, events, frauds)
    scores, frauds = np.array(column(harness.results[-1500:], "score")), frauds[-1500:]
    assert average_precision_score(frauds, scores) > 0.4 > 5 * frauds.mean()
    assert scores[scores > 0.5].mean() == pytest.approx(frauds[scores > 0.5].mean(), abs=0.12)
    parameters = harness.query("status")["parameters"]
    assert 2 * DAY < parameters["label_wait_seconds"] < 5 * DAY
    assert parameters["importance"][0]["input"] in ("terminal", "terminal.outcomes")


def test_nested_repeated_and_like_named_inputs_are_kept_apart():
    inputs = {"features": ["area", "same"], "categories": ["calendar.hour"], "entities": ["shop.id", "shop.id"]}
    harness = pipeline(derive={"same": "area"}, calendar=["hour"], **inputs)
    events = [{"area": n % 7, "calendar": {"hour": 1}, "shop": {"id": n % 5}, "price": 9 * (n % 5)} for n in range(400)]
    harness.feed(events)
    harness.restart()
    assert column(harness.predict(events[:5])) == pytest.approx([0, 9, 18, 27, 36], abs=1)


def test_a_label_past_the_usual_delay_is_still_learned():
    harness, (events, frauds) = fraud(), payments(10)
    play(harness, events, frauds)
    before = harness.query("status")["counts"]["learned_events"]
    harness.feed([{"id": int(frauds.argmin())}] * 2, "labels")
    assert harness.query("status")["counts"]["learned_events"] == before + 1


def test_nothing_is_presumed_while_the_delays_seen_are_cut_short_by_history():
    harness, (events, _) = fraud(), payments(12)
    arrivals = np.arange(len(events)) // 150 + np.random.default_rng(0).integers(25, size=len(events))
    for day in range(12):
        harness.feed(events[150 * day : 150 * (day + 1)])
        harness.feed([{"id": n} for n in np.flatnonzero(arrivals == day).tolist()], "labels")
    assert harness.query("status")["counts"]["learned_events"] < 150


@pytest.mark.parametrize("memory", ["512MiB", "150kB"])
def test_batching_and_restarts_change_nothing_within_any_memory(memory):
    (events, frauds), (whole, pieces) = payments(12), (fraud(memory=memory, max_classes=2) for _ in range(2))
    play(whole, events, frauds)
    play(pieces, events, frauds, after=pieces.restart, batch_size=13)
    assert (pieces.results, pieces.alerts) == (whole.results, whole.alerts)
    assert pieces.snapshot() == whole.snapshot()
    assert bool(whole.query("status")["counts"]["evicted_entities"]) == (memory == "150kB")
