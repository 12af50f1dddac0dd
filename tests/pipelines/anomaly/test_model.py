import math

import numpy as np
import pytest
from pydantic import ValidationError

from streamd.engine.task import Task
from streamd.errors import NotFoundError
from streamd.events.decoder import Decoder
from streamd.pipelines.anomaly.settings import AnomalySettings
from tests.harness import START, Harness, records

every_model = pytest.mark.parametrize("model", ["auto", "gaussian", "mixture", "series"])


def settings(**given):
    return AnomalySettings(**{"kind": "anomaly", "topic": "in", "features": ["a", "b"]} | given)


def harness(**given):
    return Harness(settings(**given))


def noise(rows, features=2):
    return np.random.default_rng(1).normal(size=(rows, features))


def events(x, names="ab", **fields):
    return [dict(zip(names, row, strict=True)) | fields for row in np.asarray(x).tolist()]


def firing(pipeline):
    return [alert for alert in pipeline.alerts if alert["status"] == "firing"]


def fired_at(pipeline):
    return [alert["source"]["offset"] for alert in firing(pipeline)]


def test_an_alert_explains_itself_as_of_its_event():
    pipeline, x = harness(key="host", adapt_after="5m"), noise(1500) * [5, 1] + [50, 0]
    x[600:, 0] += 60
    results = pipeline.feed(events(x, host="web-1"))
    opening, *_, closing = pipeline.alerts
    first, second = opening["details"]["features"]
    assert (first["name"], first["value"], second["name"]) == ("a", x[600, 0], "b")
    assert first["expected"] == pytest.approx([35, 65], abs=2)
    assert first["share"] > 0.9
    assert opening["summary"].startswith(f"web-1: a is {x[600, 0]:.0f}, above its usual 3")
    assert closing["resolution"] == "adapted"
    assert [row for row, result in enumerate(results) if result["alert"]] == [600]
    assert results[0]["score"] is None
    assert results[601]["anomalous"]


@pytest.mark.parametrize("given", [{}, {"model": "gaussian"}], ids=["auto", "gaussian"])
def test_one_of_fifty_correlated_sensors_decouples_within_its_range(given):
    names, x = [f"s{j}" for j in range(50)], noise(2100, 52)
    sensors = x[:, :1] + 0.15 * x[:, 2:]
    sensors[2000:, 7] = x[2000:, 1].clip(-2, 2)
    pipeline = harness(features=names, **given)
    pipeline.feed(events(sensors, names))
    assert 2000 <= fired_at(pipeline)[0] < 2020
    details = pipeline.alerts[0]["details"]
    assert details["features"][0]["name"] == details["broken_correlation"]["features"][0] == "s7"
    assert "correlation" in pipeline.alerts[0]["summary"]


def test_many_wide_features_have_a_finite_density():
    names = [f"f{j}" for j in range(135)]
    pipeline = harness(features=names, model="gaussian")
    pipeline.feed(events(100 * noise(300, 135), names))
    [result] = pipeline.feed(events(np.zeros((1, 135)), names))
    assert result["log_p"] == pytest.approx(-135 * math.log(100 * math.sqrt(2 * math.pi)), abs=3)
    assert not pipeline.alerts


def test_a_key_shows_its_moments_and_warm_up():
    pipeline = harness(key="host", features=["a"])
    pipeline.feed([{"host": 42, "a": 1e9 + 1}, {"host": "42", "a": 1e9 + 2}, {"host": 42, "a": 1e9 + 3}])
    key = pipeline.query("key", key="42")
    assert (key["count"], key["mean"], key["epsilon"], key["warm_up"]) == (3, [1e9 + 2], None, 3 / 50)
    assert key["variance"] == pytest.approx([2 / 3])
    assert pipeline.query("keys") == [{"key": "42", "count": 3, "warm_up": 3 / 50, "open": False}]
    assert pipeline.query("status")["parameters"]["warming_keys"] == 1


@pytest.mark.parametrize("given", [{}, {"covariance": "diagonal"}, {"model": "mixture"}, {"model": "series"}])
def test_anomalous_means_a_density_under_epsilon(given):
    pipeline = harness(**given)
    pipeline.feed(events(noise(1000)))
    log_epsilon = pipeline.query("key")["log_epsilon"]
    results = pipeline.predict(events(np.linspace([0, 0], [12, 0], 200)))
    assert [result["anomalous"] for result in results] == [result["log_p"] < log_epsilon for result in results]
    assert 0 < sum(result["anomalous"] for result in results) < 200


def test_a_given_epsilon_is_the_threshold():
    results = harness(epsilon=0.01, robust=False).feed(events(noise(1000)))[100:]
    assert [result["anomalous"] for result in results] == [result["log_p"] < math.log(0.01) for result in results]
    assert any(result["anomalous"] for result in results)


def test_queries_for_unknown_keys_change_nothing():
    pipeline = harness(key="host")
    pipeline.feed(events(noise(100), host="known"))
    before = pipeline.snapshot()
    with pytest.raises(NotFoundError):
        pipeline.query("key", key="other")
    assert {result["score"] for result in pipeline.predict([{"host": n, "a": 1} for n in range(10_000)])} == {None}
    assert pipeline.snapshot() == before


def test_missing_values_are_counted_and_an_event_with_none_is_rejected():
    pipeline = harness()
    pipeline.feed(events(noise(100) + 100))
    results = pipeline.feed([{"a": 100}, {"a": 100, "b": None}, {"a": "NaN", "b": 100}, {"c": 1}])
    assert [result["anomalous"] for result in results] == [False] * 3
    assert (pipeline.query("status")["counts"]["missing_values"], len(pipeline.rejects)) == (3, 1)


@every_model
def test_direction_and_least_deviation_keep_alerts_to_what_matters(model):
    pipeline = harness(model=model, features=[{"name": "a", "direction": "up"}, {"name": "b", "min_deviation": 20}])
    x = noise(3000)
    x[[1000, 1500, 2000, 2500]] = [-1e6, 0], [0, 12], [-50, -30], [12, 0]
    pipeline.feed(events(x))
    assert [at for at in fired_at(pipeline) if at >= 1000] == [2000, 2500]
    assert [alert["details"]["features"][0]["name"] for alert in firing(pipeline)[-2:]] == ["b", "a"]


def test_a_heavy_tail_in_the_other_direction_hides_nothing():
    pipeline, x = harness(features=[{"name": "a", "direction": "up"}]), 50 - np.exp(1.2 * noise(6000, 1))
    x[[3000, 5000]] = 80
    pipeline.feed(events(x, "a"))
    assert fired_at(pipeline) == [3000, 5000]


def test_transforms_are_explained_in_the_users_units():
    pipeline = harness(features=[{"name": "a", "transform": "log"}, {"name": "b", "transform": "rate"}])
    x = noise(1000)
    latency, requests = 0.01 * np.exp(x[:, 0]), 100 + 5 * x[:, 1]
    latency[500], requests[700] = 500, 0
    counter = requests.cumsum()
    counter[300:] -= counter[299]
    pipeline.feed(events(np.column_stack([latency, counter])))
    assert fired_at(pipeline) == [500, 700]
    slow, stalled = (alert["details"]["features"][0] for alert in firing(pipeline))
    assert (slow["value"], stalled["name"], stalled["value"]) == (500, "rate(b)", 0)
    assert slow["expected"] == pytest.approx([0.01 / math.e**3, 0.01 * math.e**3], rel=0.4)


@every_model
def test_state_and_outputs_do_not_depend_on_batches_or_restarts(model):
    x = np.random.default_rng(0).standard_t(3, (3000, 2))
    x[1500:, 0] += 50
    stream = [event | {"host": n % 3 if n < 2500 else n % 400} for n, event in enumerate(events(x))]
    given = {"model": model, "key": "host", "features": ["a", {"name": "b", "transform": "sqrt"}], "memory": "128KiB"}
    whole, pieces = harness(**given), harness(**given)
    whole.feed(stream)
    for start in range(0, len(stream), 430):
        pieces.feed(stream[start : start + 430], batch_size=7)
        pieces.restart()
    assert whole.alerts
    assert (whole.results, whole.alerts, whole.snapshot()) == (pieces.results, pieces.alerts, pieces.snapshot())


def test_an_evicted_key_takes_its_incident_with_it():
    pipeline = harness(key="host", memory="8KiB")
    pipeline.feed(events([*noise(200), [50, 0]], host="old") + [{"host": n, "a": 1} for n in range(100)])
    assert [(alert["key"], alert["resolution"]) for alert in pipeline.alerts] == [("old", None), ("old", "evicted")]
    status = pipeline.query("status")
    assert status["keys"] + status["counts"]["evicted_keys"] == 101
    assert (status["parameters"]["warm_keys"], status["model_bytes"] < 8192 + 40_000) == (0, True)


@pytest.mark.parametrize(
    "given", [{"features": list("ab")}, {"features": list("abcdefghij"), "covariance": "diagonal"}]
)
def test_a_million_keys_fit_the_default_memory(given):
    assert Task("test", settings(key="host", **given)).stage.keys.capacity > 1_000_000


def test_labels_move_the_threshold_to_the_best_f1():
    x, real = noise(6000), np.arange(6000) % 25 == 24
    x[real, 0] = 3.5
    pipeline = harness(label="bad", model="gaussian")
    pipeline.feed([event | {"bad": bad} for event, bad in zip(events(x), real.tolist(), strict=True)])
    status = pipeline.query("status")
    assert 2 < status["parameters"]["threshold"] < 3.2
    assert min(status["quality"][measure]["model"] for measure in ("precision", "recall", "f1")) > 0.85
    pipeline.feed([{"a": 1, "bad": "perhaps"}])
    assert "true, false, 1 or 0" in pipeline.rejects[0].reason


def test_feedback_damps_alerts_like_the_false_ones_and_no_others():
    x, pipeline = noise(4000), harness()
    x[2000::200, 0] = [12, 30] * 5
    pipeline.feed(events(x))
    for alert in firing(pipeline):
        verdict = {"incident": alert["incident"], "real": alert["details"]["features"][0]["value"] == 30}
        pipeline.command("feedback", incident=alert["incident"], real=not verdict["real"])
        pipeline.command("feedback", **verdict)
        once = pipeline.snapshot()
        assert (pipeline.command("feedback", **verdict), pipeline.snapshot()) == (verdict, once)
    pipeline.restart()
    assert [result["anomalous"] for result in pipeline.predict(events([[12, 0], [30, 0], [0, 12], [-12, 0]]))] == [
        False,
        True,
        True,
        True,
    ]
    assert verdict in pipeline.query("feedback")
    with pytest.raises(NotFoundError):
        pipeline.command("feedback", incident="unknown", real=True)


@pytest.mark.parametrize("per_minute", [100, 15])
def test_orders_per_minute_dropping_to_zero_alerts(per_minute):
    pipeline = Harness(AnomalySettings(kind="anomaly", topic="in", time="at", window="1m"))
    times = START + np.random.default_rng(0).exponential(60_000 / per_minute, 120 * per_minute).cumsum()
    pipeline.feed([{"at": int(time)} for time in times])
    assert not pipeline.alerts
    pipeline.tick(600_000)
    assert pipeline.alerts[0]["summary"].startswith("count is ")
    assert "below" in pipeline.alerts[0]["summary"]
    asked = Decoder(pipeline.settings.schema_for_predictions()).decode(records([{"count": per_minute}, {"count": 0}]))
    assert [result.anomalous for result in pipeline.task.predict(asked.events)] == [False, True]


def test_pivoted_readings_are_one_vector_and_a_silent_key_alerts():
    pivot = {"name": "sensor", "value": "value"}
    pipeline, x = harness(key="machine", window="10s", pivot=pivot, silence="1m"), noise(300)
    x[250, 1], x[-1] = 15, 0  # the last readings stand until the key is silent
    readings = [{"machine": "m", "sensor": "ab"[n % 2], "value": x[n // 10, n % 2]} for n in range(3000)]
    pipeline.feed([reading | {"value": float(reading["value"])} for reading in readings])
    pipeline.tick(120_000)
    assert [alert["type"] for alert in firing(pipeline)] == ["anomaly", "silence"]
    assert pipeline.alerts[0]["summary"].startswith("m: b is 15,")


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("key", [["host"], []])
def test_merged_shards_are_the_model_of_all_events(covariance, key):
    given = {"key": key, "covariance": covariance, "robust": False, "sharded": True}
    stream = events(noise(600) @ [[1, 1], [0, 1]] + np.linspace(0, 5, 600)[:, None], host="h")
    whole, merged, shards = harness(**given), harness(**given), [harness(**given) for _ in range(4)]
    whole.feed(stream)
    for shard, part in zip(shards, (stream[:30], stream[30:400], stream[400:]), strict=False):
        shard.feed(part)
    merged.task.merge([shard.task for shard in shards])
    mine, reference = (pipeline.query("key", key="h" if key else None) for pipeline in (merged, whole))
    assert mine["count"] == 600
    assert mine["mean"] + mine["variance"] == pytest.approx(reference["mean"] + reference["variance"])
    assert merged.predict(stream[:1])[0]["log_p"] == pytest.approx(whole.predict(stream[:1])[0]["log_p"])


@pytest.mark.parametrize(
    "change",
    [{"false_alarm_rate": "1/week"}, {"epsilon": 1e-9}, {"memory": "1GiB"}, {"silence": "1h"}, {"robust": False}],
)
def test_a_new_threshold_keeps_the_state(change):
    pipeline = harness(key="host")
    pipeline.feed(events(noise(200), host="h"))
    task = Task("test", settings(key="host", **change))
    task.restore(pipeline.task.state())
    assert task.query("key", {"key": "h"})["mean"] == pipeline.query("key", key="h")["mean"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"false_alarm_rate": "often"}, "such as 1/week"),
        ({"false_alarm_rate": 2}, "at most 0.1"),
        ({"false_alarm_rate": "1/day", "epsilon": 1e-5}, "remove one"),
        ({"features": ["a", "a"]}, "a twice"),
        ({"features": [{"name": "a", "aggregate": "sum"}]}, "needs a window"),
        ({"model": "series", "covariance": "full"}, "are for `model: gaussian`"),
        ({"model": "mixture", "sharded": True}, "cannot be merged"),
    ],
)
def test_bad_settings_say_what_to_do(given, message):
    with pytest.raises(ValidationError, match=message):
        settings(**given)
