import numpy as np
import pytest

from streamd.engine import snapshot
from streamd.engine.clock import PATIENCE, Clock
from streamd.events.batch import NO_TIME
from tests.engine.streams import DAY, HOUR, MINUTE, SECOND, START, YEAR, batches, stream

GRACE = 10 * SECOND


def marks(times, clock=None, active=(), **columns):
    """How far event time is believed to have got, after each event."""
    return (clock or Clock(GRACE)).observe(stream(times, **columns), active) + GRACE - START


def believed(clock):
    return clock.watermark + GRACE - START


def test_the_watermark_trails_a_steady_stream_by_one_event_and_the_grace():
    times = np.arange(100) * SECOND
    assert marks(times)[20:].tolist() == times[19:-1].tolist()


@pytest.mark.parametrize("error", [YEAR, HOUR, MINUTE, -MINUTE, -YEAR])
@pytest.mark.parametrize("place", [0, 1, 14, 15, 16, 100])
def test_one_wrong_time_makes_no_event_late_and_holds_nothing_up(place, error):
    true = np.arange(400) * SECOND
    times = true + error * (np.arange(400) == place)
    found = marks(times)
    assert (found <= true).all()
    assert found[200:].tolist() == true[199:-1].tolist()


@pytest.mark.parametrize("error", [YEAR, 10 * MINUTE, 45 * SECOND, -10 * MINUTE, -YEAR])
@pytest.mark.parametrize("layout", ["one partition", "a partition each"])
@pytest.mark.parametrize("burst", [1, 50])
def test_a_host_with_a_wrong_clock_is_outvoted(error, layout, burst):
    clock = Clock(GRACE)
    for turn in range(600):  # six hosts flush every 12 s, with quiet in between
        host, now = turn % 6, turn * 2 * SECOND
        times = now - np.arange(burst)[::-1] * 20 + error * (host == 3)
        partition = host if layout == "a partition each" else 0
        marks(times, clock, {partition, max(partition - 1, 0)}, partitions=partition)
        clock.tick(2 * SECOND)
        assert believed(clock) < now + GRACE
    assert believed(clock) > now - GRACE


@pytest.mark.parametrize("apart", [False, True])
def test_a_wrong_clock_is_outvoted_by_hosts_that_report_every_five_minutes(apart):
    clock = Clock(GRACE)
    for now in range(0, 2 * HOUR, 5 * MINUTE):
        for host in range(4):
            marks(np.full(30, now + YEAR * (host == 3)), clock, range(4 * apart), partitions=host * apart)
        for _ in range(30):
            clock.tick(10 * SECOND)
        assert believed(clock) == now + 5 * MINUTE


@pytest.mark.parametrize("gap", [30 * SECOND, HOUR, YEAR])
def test_a_real_gap_is_crossed_soon_after(gap):
    times = np.arange(400) * SECOND + gap * (np.arange(400) >= 100)
    after = 102 + min(gap, PATIENCE) // SECOND + 2
    assert marks(times)[after:].tolist() == times[after - 1 : -1].tolist()


def test_shuffled_neighbours_are_not_made_late():
    times = np.arange(5000) * 100 + np.random.default_rng(0).integers(0, 8 * SECOND, 5000)
    found = marks(times)
    assert (found - GRACE <= times).all()
    assert found[-1] > times[-1] - 2 * GRACE


@pytest.mark.parametrize("step", [MINUTE, HOUR, DAY])
@pytest.mark.parametrize("together", [1, 40])
def test_slow_data_is_followed_closely_and_still_guarded(step, together):
    true = np.repeat(np.arange(100) * step, together)
    times = true + YEAR * (np.arange(len(true)) == 60 * together)
    found = marks(times)
    assert (found <= true).all()
    assert (true - found)[20 * together :].max() <= 3 * step


def test_random_gaps_are_followed_within_a_few_events():
    times = np.random.default_rng(0).exponential(HOUR, 2000).cumsum().astype(int)
    lag = np.arange(2000) - np.searchsorted(times, marks(times))
    assert np.median(lag) <= 3
    assert lag[50:].max() <= 32


def test_an_active_partition_holds_the_watermark_and_an_idle_one_does_not():
    clock, times = Clock(GRACE), np.arange(1000) * SECOND
    marks(times, clock, {0, 1}, partitions=1)
    assert clock.watermark == NO_TIME
    assert (marks(times[:500], clock, {0, 1}, partitions=0) <= times[:500]).all()
    assert believed(clock) == times[498]
    marks(times[-1] + times[:200], clock, {1}, partitions=1)
    assert believed(clock) == times[-1] + times[198]


def test_a_tick_goes_to_the_partition_that_went_on_longest():
    clock, times = Clock(GRACE), np.arange(1000) * SECOND
    marks(times[:100], clock, {0, 1}, partitions=0)
    marks(times, clock, {0, 1}, partitions=1)
    clock.tick(SECOND)
    assert believed(clock) == times[-1] + SECOND


@pytest.mark.parametrize("count", [1, 5, 100])
def test_ticks_carry_on_from_the_last_event(count):
    clock = Clock(GRACE)
    clock.tick(HOUR)
    assert clock.watermark == NO_TIME
    marks(np.arange(count) * SECOND, clock)
    for _ in range(60):
        clock.tick(SECOND)
    assert believed(clock) == (count - 1) * SECOND + MINUTE


def test_quiet_does_not_bear_out_a_stray_time():
    clock = Clock(GRACE)
    marks([*range(0, 100 * SECOND, SECOND), YEAR, YEAR], clock)
    clock.tick(HOUR)
    assert believed(clock) < 100 * SECOND + HOUR


def test_a_file_without_times_has_no_watermark():
    clock = Clock(GRACE)
    marks(np.full(100, NO_TIME - START), clock)
    clock.tick(HOUR)
    assert clock.watermark == NO_TIME


@pytest.mark.parametrize("active", [(), (0, 1), (0, 1, 2)])
def test_batching_and_restarts_change_nothing(active):
    rng = np.random.default_rng(1)
    times = rng.choice([200, 5 * MINUTE], 2000, p=[0.997, 0.003]).cumsum() + YEAR * (rng.random(2000) < 0.02)
    events = stream(times, partitions=rng.integers(0, 3, 2000))
    whole, cut, found = Clock(GRACE), Clock(GRACE), []
    for part in batches(events, 7):
        found += cut.observe(part, active).tolist()
        state, cut = snapshot.loads(snapshot.dumps(cut.state())), Clock(GRACE)
        cut.restore(state)
    assert found == whole.observe(events, active).tolist() == sorted(found)
    assert START < found[-1] < START + DAY
    assert snapshot.dumps(cut.state()) == snapshot.dumps(whole.state())
