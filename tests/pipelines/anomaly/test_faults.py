"""Each kind of fault that an operator would mark, and each kind of normal that looks like one, on default settings."""

import numpy as np
import pytest

from streamd.engine.task import Task
from streamd.pipelines.anomaly.settings import AnomalySettings
from tests.pipelines.anomaly.scenes import (
    DAY,
    HOUR,
    MINUTE,
    daily,
    during,
    feed,
    opened,
    pipeline,
    records,
    wander,
    watch,
)


def test_twenty_metrics_are_each_a_little_out_together(random):
    t, names = np.arange(0, DAY, MINUTE), [f"m{j}" for j in range(20)]
    x = random.uniform(-1.7, 1.7, (20, len(t))) + 3 * during(t, 20 * HOUR, MINUTE)
    assert [alert["at"] for alert in opened(watch(t, **dict(zip(names, x, strict=True))))] == [20 * HOUR]


def test_a_sensor_drifts_a_little_from_those_that_it_follows(random):
    t = np.arange(2000)
    a, b, c = random.normal(size=len(t)) + random.normal(0, 0.15, (3, len(t)))
    run = watch(t, a=a, b=b + 0.7 * during(t, 1200, 400), c=c)
    [alert], [end] = opened(run), records(run, "resolved")
    assert (alert["feature"], alert["details"]["fault"]) == ("b", "correlation")
    assert 1200 <= alert["at"] < 1220
    assert 1600 <= end["at"] < 1650


def test_cpu_creeps_away_from_its_requests_read_every_ten_seconds(random):
    t, start = np.arange(0, 30 * HOUR, 10), 28 * HOUR
    requests = 100 + 20 * wander(random, t, 0.995)
    cpu = requests / 2 + random.normal(0, 0.5, len(t)) + 10 * np.clip((t - start) / (30 * MINUTE), 0, 1)
    alert = opened(watch(t, requests=requests, cpu=cpu), start)[0]
    assert (alert["details"]["fault"], alert["at"] < start + 30 * MINUTE) == ("correlation", True)


def test_a_plain_fault_among_correlated_features_is_not_blamed_on_the_others(random):
    t = np.arange(3000)
    a, b, c = random.normal(size=len(t)) + random.normal(0, 0.15, (3, len(t)))
    [alert] = opened(watch(t, a=a, b=b + 12 * during(t, 1200, 100), c=c))
    assert (alert["feature"], alert["details"]["fault"], alert["level"]) == ("b", "spike", "major")


def test_a_ratio_is_never_expected_below_zero(random):
    t = np.arange(0, 10 * HOUR, MINUTE)
    alert = opened(watch(t, ratio=random.exponential(0.01, len(t)) + (t == 9 * HOUR)))[-1]
    assert alert["details"]["features"][0]["expected"][0] == 0


@pytest.mark.parametrize("every", [1, MINUTE])
def test_a_steady_ramp_is_quiet_until_it_falls(random, every):
    steps = np.arange(5900)
    run = watch(steps * every, queue=np.where(steps < 5800, steps, 0) + random.normal(size=len(steps)))
    assert [alert["at"] for alert in opened(run)] == [5800 * every]


def test_a_metric_freezes_at_an_ordinary_value(random):
    t = np.arange(0, 2 * DAY, MINUTE)
    value = 50 + wander(random, t) + random.normal(size=len(t))
    value[2500:2600] = value[2499]
    run = watch(t, heat=value)
    [alert], [end] = opened(run, DAY), records(run, "resolved", DAY)
    assert (alert["details"]["fault"], "frozen" in alert["summary"]) == ("frozen", True)
    assert end["at"] > t[2600]


def test_a_slow_leak_is_found_after_a_far_larger_fault(random):
    t = np.arange(0, 10 * DAY, 5 * MINUTE)
    memory = 50 + 2 * daily(t) + 0.5 * wander(random, t, 0.9) + 7 * np.maximum(t / DAY - 7, 0)
    assert opened(watch(t, memory=memory + 500 * during(t, 4 * DAY, HOUR)), 7 * DAY)


def test_a_feature_that_has_had_faults_is_as_grave_when_it_has_another(random):
    t, x = np.arange(0, 4 * DAY, MINUTE), random.normal(size=(12, 4 * 1440))
    x[0, [2000, 3000, 4000, 5000]] = 40
    alerts = opened(watch(t, **dict(zip("abcdefghijkl", x, strict=True))))
    assert [alert["level"] for alert in alerts] == ["major"] * 4


def test_readings_that_are_held_while_a_machine_is_silent_are_not_frozen(random):
    t, run = np.arange(0, 2 * HOUR, 10), pipeline(["rpm"], key="k", window="10s", pivot={"name": "n", "value": "v"})
    rpm = random.normal(900, 5, (len(t), 2))
    feed(run, t[:600], v=rpm[:600], n="rpm", k=np.arange(2))
    assert not opened(feed(run, t[600:], v=rpm[600:, :1], n="rpm", k=np.arange(1)))


def test_a_lasting_fault_among_forty_features_is_found_whatever_came_before(random):
    t, x = np.arange(0, 7 * DAY, 5 * MINUTE), random.normal(size=(40, 7 * 288))
    x[0] += 200 * np.isin(t // HOUR, [50, 85, 115]) + 30 * during(t, 6 * DAY, 3 * HOUR)
    [alert] = opened(watch(t, **{f"m{j}": x[j] for j in range(40)}), 6 * DAY)
    assert alert["at"] <= 6 * DAY + HOUR


def test_a_constant_that_moves_is_told_beside_its_one_value():
    t = np.arange(0, 10 * HOUR, MINUTE)
    [alert] = opened(watch(t, restarts=1.0 * (t == 9 * HOUR)))
    assert "restarts is 1, above its usual 0." in alert["summary"]


def test_false_alarms_on_cpu_damp_only_like_alerts(random):
    t, run = np.arange(0, 1300) * MINUTE, pipeline(["cpu", "disk"], key="k")
    cpu, disk = random.normal(size=(2, len(t), 5))
    cpu[1000] = cpu[1100] = disk[1150, 0] = 15
    cpu[1200, 1], cpu[1250, 2] = 100, -15
    feed(run, t[:1050], cpu=cpu[:1050], disk=disk[:1050], k=np.arange(5))
    for alert in opened(run, t[1000]):
        run.command("feedback", incident=alert["incident"], real=False)
    feed(run, t[1050:], cpu=cpu[1050:], disk=disk[1050:], k=np.arange(5))
    assert [alert["at"] for alert in opened(run, t[1050])] == t[[1150, 1200, 1250]].tolist()


@pytest.mark.parametrize("given", [{"key": ["service", "pod"]}, {"key": "pod"}], ids=["in the key", "beside it"])
def test_a_new_pod_is_judged_against_its_group(random, given):
    t, run = np.arange(0, 260) * MINUTE, pipeline(["ms"], group="service", **given)
    services, usual = np.array(["fast", "slow"] * 6), np.array([100, 1000] * 6)
    ms = usual * random.lognormal(0, 0.1, (len(t), 12))
    ms[:, 10] *= 10
    feed(run, t[:200], ms=ms[:200, :8], service=services[:8], pod=np.arange(8))
    feed(run, t[200:], ms=ms[200:], service=services, pod=np.arange(12))
    [alert] = opened(run)
    assert (alert["labels"]["pod"], alert["labels"]["service"], alert["details"]["fault"]) == ("10", "fast", "peers")
    assert not records(run, "resolved")


def test_a_new_pod_is_judged_against_its_peers_at_this_time_of_day(random):
    t, run = np.arange(0, DAY + 2 * HOUR, MINUTE), pipeline(["ms"], key="pod")
    ms = (40 + 120 * daily(t))[:, None] * np.linspace(1, 2, 11) * random.lognormal(0, 0.05, (len(t), 11))
    ms[:, 10] *= 6
    feed(run, t[:-60], ms=ms[:-60, :10], pod=np.arange(10))
    feed(run, t[-60:], ms=ms[-60:], pod=np.arange(11))
    assert [alert["key"] for alert in opened(run, DAY) if alert["details"]["fault"] == "peers"] == ["10"]


def test_a_night_time_error_ratio_goes_from_1_to_5_percent(random):
    t, start = np.arange(0, 5 * DAY, MINUTE), 4 * DAY + HOUR
    requests = random.poisson(500 + 5000 * daily(t))
    errors = random.binomial(requests, np.where(during(t, start, HOUR), 0.05, 0.01))
    run = feed(pipeline(["ratio"], derive={"ratio": "errors / requests"}), t, errors=errors, requests=requests)
    *others, alert = opened(run, 3 * DAY)
    assert (alert["at"], run.alerts[-1]["level"]) == (pytest.approx(start, abs=5 * MINUTE), "major")
    assert not others


def test_a_p99_doubles_while_the_mean_hardly_moves(random):
    t = np.repeat(np.arange(0, 130 * MINUTE, 10), 60)
    ms = random.normal(100, 10, len(t))
    ms[(t >= 120 * MINUTE) & (random.random(len(t)) < 0.03)] = 250
    run = feed(pipeline(["slow"], window="1m", derive={"slow": "p99(ms)"}), t, ms=ms)
    assert [alert["at"] for alert in opened(run)] == pytest.approx([121 * MINUTE], abs=2 * MINUTE)


def test_a_sensor_seen_for_twenty_minutes_shifts_beside_one_that_drifts(random):
    t = np.arange(1200)
    flow, heat = random.normal(size=(2, len(t)))
    run = watch(t, flow=flow - 4 * during(t, 600, 400), heat=heat + 5 * wander(random, t, 0.999))
    assert [(alert["feature"], alert["at"] // 30) for alert in opened(run)] == [("flow", 20)]
    assert records(run, "resolved")[0]["at"] >= 1000


@pytest.mark.parametrize("model", ["auto", "gaussian", "mixture", "series"])
def test_features_come_go_and_move_with_no_reset(model):
    t, (a, b, c, d) = np.arange(900) * MINUTE, np.random.default_rng(0).normal([[0], [50], [100], [500]], 1, (4, 900))
    b[505], d[520], d[890] = 70, 0, 530
    before = feed(pipeline(["a", "b", "c"], model=model), t[:500], a=a[:500], b=b[:500], c=c[:500])
    after = pipeline(["d", "c", "b"], model=model)
    after.task.restore(before.task.state())
    feed(after, t[500:], b=b[500:], c=c[500:], d=d[500:])
    alerts = [(alert["feature"], alert["at"]) for alert in opened(after)]
    assert alerts[0] == ("b", t[505])
    assert model == "mixture" or alerts[-1] == ("d", t[890])  # a mixture takes a new feature in at its next refit


def test_forecasters_borrow_memory_and_less_of_it_keeps_the_keys():
    t, keys = np.arange(300) * MINUTE, np.arange(40)
    x = np.random.default_rng(0).normal(size=(300, 40))
    x[-1] = 20
    before = feed(pipeline(["x"], key="k", memory="1MiB"), t[:-1], x=x[:-1], k=keys)
    after = pipeline(["x"], key="k", memory="128KiB")
    after.task.restore(before.task.state())
    assert before.query("status")["parameters"]["forecast_keys"] == 40
    assert len(opened(feed(after, t[-1:], x=x[-1:], k=keys))) == 40
    feed(before, t[-1:], x=np.zeros((1, 5000)), k=100 + np.arange(5000))
    assert before.query("status")["model_bytes"] <= 1 << 20


def test_five_thousand_hosts_of_ten_metrics_have_forecasters():
    task = Task("test", AnomalySettings(kind="anomaly", topic="in", key="k", features=list("abcdefghij")))
    assert task.model._detector.seat_axis.capacity > 5100


@pytest.mark.parametrize("given", [{"epsilon": 0.1}, {"robust": False}, {"sharded": True}])
def test_settings_of_a_plain_gaussian_choose_it(given):
    assert AnomalySettings(kind="anomaly", topic="in", features=["a"], **given).model == "gaussian"
