"""An incident lasts as long as its fault, hides no other, and says truly how it ended."""

import numpy as np
import pytest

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


@pytest.mark.parametrize("every", [5 * MINUTE, 15 * MINUTE])
def test_an_outage_that_is_read_slowly_recovers_soon_after_its_repair(random, every):
    t, start = np.arange(0, 10 * DAY, every), 8 * DAY + 19 * HOUR
    traffic = (50 + 30 * daily(t) + random.normal(size=len(t))) * np.where(during(t, start, 4 * HOUR), 0.2, 1)
    [end] = records(watch(t, traffic=traffic), "resolved", start)
    assert (end["resolution"], 0 <= end["at"] - start - 4 * HOUR <= 12 * every) == ("recovered", True)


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


def test_a_disk_that_fills_between_its_nightly_cleanings_is_one_incident(random):
    t = np.arange(0, 12 * DAY, 5 * MINUTE)
    disk = 40 + t % DAY / DAY + 14 * np.maximum(t / DAY - 8.1, 0) + random.normal(0, 0.01, len(t))
    run = watch(t, disk=disk)
    assert (len(opened(run, 8 * DAY)), records(run, "resolved", 8 * DAY)) == (1, [])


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


def test_the_repair_of_several_wandering_features_is_their_recovery(random):
    t, start = np.arange(0, 7 * DAY, 30), 6 * DAY + 12 * HOUR
    load = (20 + 80 * daily(t)) * (1 + 0.1 * wander(random, t)) * ~during(t, start, 2 * HOUR)
    run = watch(t, requests=random.poisson(10 * load), cpu=load / 2 + random.normal(size=len(t)))
    assert [alert["at"] for alert in opened(run, start)] == [start]
    assert [alert["resolution"] for alert in records(run, "resolved", start)] == ["recovered"]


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


def test_an_accepted_level_is_normal_at_once(random):
    t, run = np.arange(0, 20 * HOUR, MINUTE), pipeline(["level"])
    level = random.normal(50, 1, len(t)) + 30 * (t >= 10 * HOUR) + 30 * (t == 19 * HOUR)
    feed(run, t[:660], level=level[:660]).command("accept", incident=run.alerts[0]["incident"])
    feed(run, t[660:], level=level[660:])
    assert [alert["at"] for alert in opened(run)] == [10 * HOUR, 19 * HOUR]
    assert records(run, "resolved")[0]["resolution"] == "adapted"
