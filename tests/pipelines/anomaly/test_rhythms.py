"""What comes each day or week is normal, and its absence is not."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.pipelines.anomaly.scenes import (
    DAY,
    HOUR,
    MINUTE,
    MONDAY,
    daily,
    during,
    feed,
    opened,
    pipeline,
    records,
    watch,
)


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


def test_a_long_job_is_no_trend_and_no_traffic_is_not_frozen(random):
    t = np.arange(0, 7 * DAY, MINUTE)
    job, orders = 40 * during(t % DAY, 2 * HOUR, 3 * HOUR), 100 * during(t % DAY, 6 * HOUR, 16 * HOUR)
    assert not opened(watch(t, cpu=20 + job + random.normal(size=len(t))), 3 * DAY)
    assert "frozen" not in {alert["details"]["fault"] for alert in opened(watch(t, orders=random.poisson(orders)))}


def test_the_end_of_summer_time_is_quiet(random):
    t, zone = np.arange(0, 17 * DAY, 5 * MINUTE), ZoneInfo("Europe/Berlin")
    clocks = [datetime.fromtimestamp(MONDAY + at, zone) for at in t.tolist()]
    job = np.array([clock.hour == 2 and clock.minute < 15 and not clock.fold for clock in clocks])
    busy = np.array([9 <= clock.hour < 17 for clock in clocks])
    cpu = 20 + 40 * job + 30 * busy + random.normal(size=len(t))
    assert not opened(feed(pipeline(["cpu"], timezone=zone.key), t, cpu=cpu), 8 * DAY)
