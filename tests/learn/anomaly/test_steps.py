"""Each step against a slow, obvious reference."""

import numpy as np
import pytest

from streamd.learn.anomaly import Detector, Gaussian, rhythm
from streamd.learn.anomaly.forecast import RATES
from streamd.learn.anomaly.loop import Stream
from streamd.learn.anomaly.peaks import UPPER_QUARTILE, next_usual
from streamd.learn.anomaly.phases import TRANSITIONS, News, Phase
from streamd.learn.anomaly.readings import DAY, MINUTE
from streamd.learn.anomaly.seats import EARNED
from streamd.learn.anomaly.signs import jobs

START = 20_000 * DAY


def run(x, every=1000, muted=False, detector=None, forecast=True):
    x = x.reshape(len(x), -1)
    detector, rows = detector or Detector(Gaussian(x.shape[1]), forecast=forecast), np.zeros(len(x), np.int64)
    times, verdicts = START + every * np.arange(len(x)), detector.verdicts(len(x), bands=True)
    stream = Stream(x.copy(), rows, times, times, times, muted=np.full(len(x), muted))
    return detector, verdicts, [(event, news) for event, _, news in detector.watch(stream, verdicts)]


def averages(x):
    """After each value."""
    found, now = [], np.full(3, x[0])
    for count, value in enumerate(x, 1):
        found.append(now := now + np.maximum(RATES, 1 / count) * (value - now))
    return np.array(found)


def echoing(events):
    x, noise = np.zeros(events), np.random.default_rng(0).normal(size=events)
    for i in range(2, events):
        x[i] = 1.2 * x[i - 1] - 0.7 * x[i - 2] + noise[i]
    return x


def test_forecasts_are_nearly_those_of_least_squares_with_hindsight():
    x = echoing(3000)
    inputs = np.column_stack([x[2:-1], x[1:-2], x[:-3], averages(x)[2:-1]])
    best = inputs @ np.linalg.lstsq(inputs, x[3:])[0]
    forecasts = run(x)[1].expected[3:, 0, 0]
    assert np.median(np.abs(forecasts - best)[1500:]) < 0.1


def test_learning_keeps_plain_averages_of_ordinary_values():
    x = np.random.default_rng(0).uniform(size=800)
    np.testing.assert_allclose(run(x)[0].forecasters(0)["averages"][0], averages(x[EARNED:])[-1])


def test_the_profile_is_each_slots_mean():
    day = np.sin(2 * np.pi * np.arange(288) / 288)
    detector = run(np.tile(day, 10) + np.random.default_rng(0).normal(0, 0.05, 2880), every=5 * MINUTE)[0]
    levels = detector.seats.profiles[0, 0]["level"]
    np.testing.assert_allclose(levels - levels.mean(), day.reshape(rhythm.SLOTS, -1).mean(axis=1), atol=0.06)


@pytest.mark.parametrize("faults", [0, 0.02])
def test_the_usual_peak_is_the_upper_quartile_of_peaks_whatever_the_faults(faults):
    random, usual = np.random.default_rng(0), [0.0]
    peaks = 6 * random.lognormal(0, 0.4, 2000)
    for blocks, peak in enumerate(np.where(random.random(2000) < faults, 1e9, peaks)):
        usual.append(next_usual(usual[-1], peak, blocks, 3.5, UPPER_QUARTILE))
    assert np.mean(usual[200:]) == pytest.approx(np.quantile(peaks, 0.75), rel=0.1)


def test_a_spike_is_scored_by_its_residual_over_the_threshold():
    x = np.random.default_rng(0).normal(size=3000)
    detector, verdicts, _ = run(x)
    residuals = np.abs(x - verdicts.expected[:, 0, 0])[100:]
    limit = detector.forecasters(0)["limits"][0, 0]
    assert 1.5 < limit / np.quantile(residuals[:2800].reshape(7, -1).max(axis=1), 0.75) < 2.9
    later = run(np.array([-30.0]), muted=True, detector=detector)[1]
    assert later.score[0] / detector.limit() == pytest.approx(30 / limit, rel=0.02)


def test_what_the_others_imply_is_the_conditional_gaussian():
    x = np.random.default_rng(0).normal(size=(400, 4)) @ (np.ones((4, 4)) + 0.3 * np.eye(4))
    detector = run(x, detector=Detector(Gaussian(4, robust=False), forecast=True))[0]
    precision, event = np.linalg.inv(np.cov(x[:-1].T, ddof=0)), x[-1] - x[:-1].mean(axis=0)
    np.testing.assert_allclose(detector.readings["implied_deviation"], precision.diagonal() ** -0.5, rtol=1e-6)
    np.testing.assert_allclose(detector.readings["unexplained"], precision @ event / precision.diagonal() ** 0.5, 1e-6)


def test_the_spreads_behind_breadth_are_root_mean_squares():
    x = np.column_stack([echoing(4000), np.random.default_rng(1).uniform(size=4000)])
    detector, verdicts, _ = run(x)
    residuals = (x - verdicts.expected[:, 0])[100:]
    spreads = np.column_stack([np.sqrt((residuals**2).mean(axis=0)), x.std(axis=0)])
    np.testing.assert_allclose(detector.forecasters(0)["spreads"], spreads, rtol=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_a_jobs_usual_strength_follows_from_the_sorted_past(seed):
    calendar = Detector(Gaussian(1), forecast=True).seats.calendars[0]
    strengths = np.random.default_rng(seed).lognormal(0, 1.5, 30)
    for day, strength in enumerate(strengths):
        jobs.note_peak(calendar, day * rhythm.SLOTS + 9, strength)
    four, seven, weeks = (np.sort(strengths[days])[::-1] for days in (np.s_[-4:], np.s_[-7:], np.s_[-21::7]))
    often, weekly = (peak * (2 if peak > 1 else 1) for peak in (min(seven[3], strengths[-2:].max()), weeks[2]))
    usual = max(min(four[1], 2 * four[2]), min(seven[1], often), min(weeks[0], weekly))
    assert jobs.usual_strength(calendar, 30 * rhythm.SLOTS + 10, 30 * DAY) == pytest.approx(usual, rel=0.04)


def test_incidents_are_runs_of_anomalous_events_less_than_a_cool_down_apart():
    x = np.random.default_rng(0).uniform(size=6000)
    x[[1000, 1010, 1035, 2000, 2001, 2002, 3500, 5000, 5100]] = 50
    _, verdicts, news = run(x)
    odd = np.flatnonzero(verdicts.anomalous)
    starts, ends = odd[np.diff(odd, prepend=-100) > 30], odd[np.diff(odd, append=10_000) > 30] + 30
    assert [event for event, what in news if what is News.OPENED] == starts.tolist() == [1000, 2000, 3500, 5000, 5100]
    assert [event for event, what in news if what is News.RECOVERED] == ends.tolist()


def test_the_user_hears_of_every_opening_and_every_ending():
    for before, turns in TRANSITIONS.items():
        for after, news in turns.values():
            assert (news is News.OPENED) == (before < Phase.MINOR <= after)
            assert (news in (News.RECOVERED, News.ADAPTED, News.VANISHED)) == (after < Phase.MINOR <= before)


def test_a_muted_event_is_judged_and_changes_nothing():
    detector = run(np.random.default_rng(0).normal(size=500))[0]
    before = detector.seats.forecasters.tobytes(), detector.keys.tobytes()
    _, verdicts, news = run(np.full(5, 50.0), muted=True, detector=detector)
    assert (verdicts.anomalous.all(), news) == (True, [])
    assert (detector.seats.forecasters.tobytes(), detector.keys.tobytes()) == before
