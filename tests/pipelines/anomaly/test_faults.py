"""Each kind of fault that an operator would mark, and each kind of normal that looks like one, on default settings."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy.signal import lfilter

from streamd.engine.task import Task
from streamd.pipelines.anomaly.settings import AnomalySettings
from tests.harness import Harness

MINUTE, HOUR, DAY = 60, 3600, 86_400
MONDAY = int(datetime(2026, 10, 12, tzinfo=UTC).timestamp())


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


def pipeline(features, **given):
    return Harness(AnomalySettings(kind="anomaly", topic="in", time="t", features=features, **given))


def feed(run, t, **columns):
    """Columns of (times,) for one key, or of (times, keys) for many."""
    shape = np.broadcast_shapes(*(np.shape(column) for column in columns.values()))
    columns["t"] = MONDAY + (t if len(shape) == 1 else t[:, None])
    flat = [np.broadcast_to(column, shape).ravel().tolist() for column in columns.values()]
    run.feed([dict(zip(columns, row, strict=True)) for row in zip(*flat, strict=True)])
    return run


def watch(t, **columns):
    return feed(pipeline(list(columns)), t, **columns)


def records(run, status, since=0):
    found = [alert | {"at": alert["time"] // 1000 - MONDAY} for alert in run.alerts if alert["type"] == "anomaly"]
    return [alert for alert in found if alert["status"] == status and alert["at"] >= since]


def opened(run, since=0):
    return records(run, "firing", since)


def during(t, start, length):
    return (t >= start) & (t < start + length)


def daily(t):
    return 0.5 - 0.5 * np.cos(2 * np.pi * t / DAY)


def wander(random, t, memory=0.99):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=len(t)))


def test_a_count_that_stops_at_its_peak(random):
    t, start = np.arange(0, 6 * DAY, MINUTE), 5 * DAY + 12 * HOUR
    [alert] = opened(watch(t, orders=random.poisson(10 + 30 * daily(t)) * ~during(t, start, 30 * MINUTE)), 3 * DAY)
    assert start <= alert["at"] <= start + 5 * MINUTE
    assert "below its usual" in alert["summary"]


@pytest.mark.parametrize("period", [DAY, 7 * DAY], ids=["daily", "weekly"])
@pytest.mark.parametrize("trouble", [None, "moved", "missed"])
def test_a_regular_job_is_quiet_unless_it_moves_or_fails_to_run(random, period, trouble):
    t, due = np.arange(0, 6 * period, 5 * MINUTE), 5 * period + 14 * HOUR
    job = during(t % period, 14 * HOUR, 20 * MINUTE) & ~(during(t, due, HOUR) & (trouble == "missed"))
    job |= during(t, due + 5 * HOUR, 20 * MINUTE) & (trouble == "moved")
    alerts = opened(watch(t, cpu=20 + 10 * daily(t) + 40 * job + random.normal(size=len(t))), 3 * period)
    start = {None: [], "moved": [due + 5 * HOUR], "missed": [due]}[trouble]
    assert [alert["at"] for alert in alerts] == pytest.approx(start, abs=40 * MINUTE)


def test_a_nightly_job_that_varies_in_size_is_quiet_on_most_nights(random):
    t = np.arange(0, 30 * DAY, 5 * MINUTE)
    job = during(t % DAY, 2 * HOUR, 15 * MINUTE) * random.lognormal(np.log(40), 0.2, 30)[t // DAY]
    assert len(opened(watch(t, cpu=20 + 10 * daily(t) + job + random.normal(size=len(t))), 4 * DAY)) <= 1


@pytest.mark.parametrize(("every", "minutes", "size"), [(10, 10, 40), (30, 20, 200), (30, 45, 10), (MINUTE, 120, -40)])
def test_a_job_that_fails_one_day_is_one_incident_and_hides_none_the_next(random, every, minutes, size):
    t, due, moved = np.arange(0, 10 * DAY, every), 8 * DAY + 14 * HOUR, 9 * DAY + 5 * HOUR
    job = during(t % DAY, 14 * HOUR + 7 * MINUTE, minutes * MINUTE) & (t // DAY != 8)
    job |= during(t, moved, minutes * MINUTE)
    run = watch(t, cpu=60 + 10 * daily(t) + size * job + random.normal(size=len(t)))
    assert [alert["at"] for alert in opened(run, 3 * DAY)] == pytest.approx([due, moved], abs=45 * MINUTE)
    ends = [alert["at"] - minutes * MINUTE for alert in records(run, "resolved", due)]
    assert ends == pytest.approx([due, moved], abs=1.5 * HOUR)


def test_a_brief_job_on_a_wide_key_pages_at_another_hour(random):
    t, moved = np.arange(0, 12 * DAY, 5 * MINUTE), 11 * DAY + 14 * HOUR
    x = random.normal(size=(30, len(t)))
    x[0] += 40 * (t % DAY == 2 * HOUR) + 30 * (t == moved)
    assert [alert["at"] for alert in opened(watch(t, **{f"m{j}": x[j] for j in range(30)}), 4 * DAY)] == [moved]


def test_a_job_stays_excused_after_a_day_long_incident(random):
    t = np.arange(0, 16 * DAY, 5 * MINUTE)
    x = random.normal(size=(10, len(t)))
    x[:3] += 40 * during(t % DAY, 2 * HOUR, 15 * MINUTE)
    x[9] += 30 * (t >= 8 * DAY + HOUR)
    alerts = opened(watch(t, **dict(zip("abcdefghij", x, strict=True))), 4 * DAY)
    assert [(alert["feature"], alert["at"]) for alert in alerts] == [("j", 8 * DAY + HOUR)]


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


@pytest.mark.parametrize(("every", "night", "day"), [(MINUTE, 0, 8), (MINUTE, 5, 6), (5 * MINUTE, 5, 5)])
def test_orders_stop_at_noon_after_a_week_of_office_hours(random, every, night, day):
    t, start = np.arange(0, (day + 1) * DAY, every), day * DAY + 12 * HOUR
    orders = random.poisson(night + 100 * during(t % DAY, 8 * HOUR, 10 * HOUR)) * ~during(t, start, 2 * HOUR)
    assert start <= opened(watch(t, orders=orders), day * DAY)[0]["at"] <= start + 20 * MINUTE


@pytest.mark.parametrize("begin", [0, 10 * HOUR, 17 * HOUR])
@pytest.mark.parametrize("shape", ["square", "closed at night"])
def test_a_rhythm_is_learned_from_any_first_hour(random, shape, begin):
    t, start = np.arange(begin, 8 * DAY, 15), 6 * DAY + 12 * HOUR
    orders = {
        "square": 20 + 40 * during(t % DAY, 8 * HOUR + 7 * MINUTE, 10 * HOUR) + random.normal(size=len(t)),
        "closed at night": random.poisson(300 * np.maximum(daily(t) - 0.3, 0)),
    }[shape]
    run = watch(t, orders=orders * ~during(t, start, 2 * HOUR))
    assert [alert["at"] for alert in opened(run, begin + 4 * DAY)] == pytest.approx([start], abs=5 * MINUTE)
    assert [alert["at"] for alert in records(run, "resolved", start)] == pytest.approx([start + 2 * HOUR], abs=HOUR)


@pytest.mark.parametrize("every", [5 * MINUTE, 15 * MINUTE])
def test_an_outage_that_is_read_slowly_recovers_soon_after_its_repair(random, every):
    t, start = np.arange(0, 10 * DAY, every), 8 * DAY + 19 * HOUR
    traffic = (50 + 30 * daily(t) + random.normal(size=len(t))) * np.where(during(t, start, 4 * HOUR), 0.2, 1)
    [end] = records(watch(t, traffic=traffic), "resolved", start)
    assert (end["resolution"], 0 <= end["at"] - start - 4 * HOUR <= 12 * every) == ("recovered", True)


def test_office_hours_are_learned_with_their_weekends(random):
    t, holiday = np.arange(0, 40 * DAY, 5 * MINUTE), 37 * DAY
    busy = during(t % DAY, 9 * HOUR, 8 * HOUR) & (t // DAY % 7 < 5) & ~during(t, holiday, DAY)
    alerts = opened(watch(t, users=10 + 50 * busy + random.normal(size=len(t))), 21 * DAY)
    assert alerts[0]["at"] == pytest.approx(holiday + 9 * HOUR, abs=HOUR)


@pytest.mark.parametrize("model", ["auto", "series"])
def test_one_of_five_keys_has_no_traffic_at_night(random, model):
    t, start = np.arange(0, 8 * DAY, 5 * MINUTE), 7 * DAY + 2 * HOUR
    traffic = random.poisson(100 + 300 * daily(t), (5, len(t))).T
    traffic[during(t, start, HOUR), 3] = 0
    run = feed(pipeline(["n"], key="k", model=model), t, n=traffic, k=np.arange(5))
    assert [alert["key"] for alert in opened(run, start) if alert["at"] < start + HOUR] == ["3"]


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


@pytest.mark.parametrize("days", [0.25, 3, 7])
def test_a_leak_stays_open_while_it_climbs_and_gives_its_rate(random, days):
    t = np.arange(0, int((4 + days) * DAY), MINUTE)
    climb = 49 * np.maximum(t - 4 * DAY, 0) / (days * DAY)
    run = watch(t, memory=50 + 0.5 * wander(random, t) + 0.1 * random.normal(size=len(t)) + climb)
    assert opened(run, 4 * DAY)
    assert not records(run, "resolved", np.argmax(climb > 3) * MINUTE)
    latest = run.alerts[-1]
    assert (latest["level"], "rising by" in latest["summary"]) == ("major", True)
    assert latest["details"]["rate_per_hour"] == pytest.approx(49 / days / 24, rel=0.5)


@pytest.mark.parametrize("every", [15, 5 * MINUTE])
def test_a_leak_recovers_at_the_restart(random, every):
    t, start, restart = np.arange(0, 10 * DAY, every), 6 * DAY, 8 * DAY + 7 * HOUR
    leak = 60 * (t - start) / DAY * during(t, start, restart - start)
    run = watch(t, memory=50 + 20 * daily(t) + leak + random.normal(size=len(t)))
    [end] = records(run, "resolved", restart)
    assert (end["resolution"], end["at"]) == ("recovered", pytest.approx(restart, abs=HOUR))


def test_growth_that_ends_in_an_outage_has_not_recovered(random):
    t, start, outage = np.arange(0, 9 * DAY, MINUTE), 6 * DAY, 8 * DAY + 7 * HOUR
    traffic = 50 + 20 * daily(t) + 60 * np.maximum(t - start, 0) / DAY + random.normal(size=len(t))
    run = watch(t, traffic=np.where(t < outage, traffic, 5 + random.normal(size=len(t))))
    assert "recovered" not in [alert["resolution"] for alert in records(run, "resolved", outage)]
    assert run.task.incidents.open


@pytest.mark.parametrize("model", ["auto", "gaussian"])
def test_a_feature_that_is_no_longer_sent_has_not_recovered(random, model):
    t, run = np.arange(0, DAY, MINUTE), pipeline(["cpu", "disk"], model=model)
    cpu, disk = random.normal(50, 1, (2, len(t)))
    feed(run, t[:520], cpu=cpu[:520], disk=disk[:520] + 40 * (t[:520] >= t[500]))
    feed(run, t[520:], cpu=cpu[520:])
    assert [(alert["feature"], alert["resolution"]) for alert in records(run, "resolved")] == [("disk", "evicted")]


def test_a_slow_leak_is_found_after_a_far_larger_fault(random):
    t = np.arange(0, 10 * DAY, 5 * MINUTE)
    memory = 50 + 2 * daily(t) + 0.5 * wander(random, t, 0.9) + 7 * np.maximum(t / DAY - 7, 0)
    assert opened(watch(t, memory=memory + 500 * during(t, 4 * DAY, HOUR)), 7 * DAY)


def test_a_disk_that_fills_between_its_nightly_cleanings_is_one_incident(random):
    t = np.arange(0, 12 * DAY, 5 * MINUTE)
    disk = 40 + t % DAY / DAY + 14 * np.maximum(t / DAY - 8.1, 0) + random.normal(0, 0.01, len(t))
    run = watch(t, disk=disk)
    assert (len(opened(run, 8 * DAY)), records(run, "resolved", 8 * DAY)) == (1, [])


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


@pytest.mark.parametrize("model", ["auto", "gaussian"])
def test_an_open_incident_hides_no_other_features_fault(random, model):
    t = np.arange(0, 10 * HOUR, MINUTE)
    memory, latency = random.normal(50, 1, (2, len(t)))
    run = pipeline(["memory", "latency"], model=model)
    feed(run, t, memory=memory + 20 * (t >= 8 * HOUR), latency=latency * (1 + 19 * during(t, 9 * HOUR, 10 * MINUTE)))
    assert [(alert["feature"], alert["at"]) for alert in opened(run)] == [("memory", 8 * HOUR), ("latency", 9 * HOUR)]
    assert [alert["feature"] for alert in records(run, "resolved")] == ["latency"]


@pytest.mark.parametrize("model", ["auto", "gaussian"])
def test_two_slow_hours_are_one_incident_that_recovers_at_the_repair(random, model):
    t = np.arange(0, 8 * HOUR, 10)
    latency = random.normal(100, 5, len(t)) * (1 + 9 * during(t, 3 * HOUR, 2 * HOUR))
    run = feed(pipeline(["latency"], model=model), t, latency=latency)
    [alert], [end] = opened(run), records(run, "resolved")
    assert (alert["at"], alert["level"], end["resolution"]) == (3 * HOUR, "major", "recovered")
    assert 5 * HOUR <= end["at"] < 5 * HOUR + 10 * MINUTE


@pytest.mark.parametrize("model", ["auto", "gaussian"])
def test_a_shift_is_adapted_to_in_a_day_and_its_return_is_no_fault(random, model):
    t = np.arange(0, 9 * DAY, 5 * MINUTE)
    level = random.normal(50, 1, len(t)) + 30 * during(t, 3 * DAY, 3 * DAY) + 30 * during(t, 8 * DAY, HOUR)
    run = feed(pipeline(["level"], model=model), t, level=level)
    assert [alert["at"] for alert in opened(run)] == [3 * DAY, 8 * DAY]
    end = records(run, "resolved")[0]
    assert (end["resolution"], end["at"]) == ("adapted", pytest.approx(4 * DAY, abs=HOUR))


def test_a_fault_that_the_forecast_catches_up_with_stays_open_until_its_repair(random):
    t, start = np.arange(0, 9 * DAY, MINUTE), 8 * DAY + 10 * HOUR
    traffic = (40 + 120 * daily(t)) * random.lognormal(0, 0.03, len(t)) * (1 - 0.5 * during(t, start, 4 * HOUR))
    run = watch(t, traffic=traffic)
    [alert], [end] = opened(run, 8 * DAY), records(run, "resolved", 8 * DAY)
    assert (alert["at"], end["resolution"]) == (start, "recovered")
    assert end["at"] >= start + 4 * HOUR


def test_an_incident_that_is_open_for_its_level_hides_no_new_spike(random):
    t = np.arange(0, 9 * DAY, MINUTE)
    traffic = (140 + 120 * daily(t)) * random.lognormal(0, 0.02, len(t)) + 6 * wander(random, t)
    traffic -= 80 * (t >= 8 * DAY + 10 * HOUR)
    traffic[t == 8 * DAY + 14 * HOUR] = 1000
    run = watch(t, traffic=traffic)
    assert [alert["at"] - 8 * DAY for alert in opened(run, 8 * DAY)][:2] == [10 * HOUR, 14 * HOUR]
    assert records(run, "resolved", 8 * DAY)[0]["at"] == 8 * DAY + 14 * HOUR


def test_a_feature_that_leaps_minutes_into_an_incident_has_its_own(random):
    t = np.arange(0, 10 * HOUR, MINUTE)
    latency, disk = random.normal(50, 1, (2, len(t)))
    run = watch(t, latency=latency + 50 * (t >= 8 * HOUR), disk=disk + 50 * (t >= 8 * HOUR + 8 * MINUTE))
    assert [alert["feature"] for alert in opened(run)] == ["latency", "disk"]


def test_a_lasting_fault_among_forty_features_is_found_whatever_came_before(random):
    t, x = np.arange(0, 7 * DAY, 5 * MINUTE), random.normal(size=(40, 7 * 288))
    x[0] += 200 * np.isin(t // HOUR, [50, 85, 115]) + 30 * during(t, 6 * DAY, 3 * HOUR)
    [alert] = opened(watch(t, **{f"m{j}": x[j] for j in range(40)}), 6 * DAY)
    assert alert["at"] <= 6 * DAY + HOUR


def test_a_long_job_is_no_trend_and_no_traffic_is_not_frozen(random):
    t = np.arange(0, 7 * DAY, MINUTE)
    job, orders = 40 * during(t % DAY, 2 * HOUR, 3 * HOUR), 100 * during(t % DAY, 6 * HOUR, 16 * HOUR)
    assert not opened(watch(t, cpu=20 + job + random.normal(size=len(t))), 3 * DAY)
    assert "frozen" not in {alert["details"]["fault"] for alert in opened(watch(t, orders=random.poisson(orders)))}


def test_a_constant_that_moves_is_told_beside_its_one_value():
    t = np.arange(0, 10 * HOUR, MINUTE)
    [alert] = opened(watch(t, restarts=1.0 * (t == 9 * HOUR)))
    assert "restarts is 1, above its usual 0." in alert["summary"]


def test_an_accepted_level_is_normal_at_once(random):
    t, run = np.arange(0, 20 * HOUR, MINUTE), pipeline(["level"])
    level = random.normal(50, 1, len(t)) + 30 * (t >= 10 * HOUR) + 30 * (t == 19 * HOUR)
    feed(run, t[:660], level=level[:660]).command("accept", incident=run.alerts[0]["incident"])
    feed(run, t[660:], level=level[660:])
    assert [alert["at"] for alert in opened(run)] == [10 * HOUR, 19 * HOUR]
    assert records(run, "resolved")[0]["resolution"] == "adapted"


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


def test_the_end_of_summer_time_is_quiet(random):
    t, zone = np.arange(0, 17 * DAY, 5 * MINUTE), ZoneInfo("Europe/Berlin")
    clocks = [datetime.fromtimestamp(MONDAY + at, zone) for at in t.tolist()]
    job = np.array([clock.hour == 2 and clock.minute < 15 and not clock.fold for clock in clocks])
    busy = np.array([9 <= clock.hour < 17 for clock in clocks])
    cpu = 20 + 40 * job + 30 * busy + random.normal(size=len(t))
    assert not opened(feed(pipeline(["cpu"], timezone=zone.key), t, cpu=cpu), 8 * DAY)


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
