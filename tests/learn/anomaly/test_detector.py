"""What every model promises of its incidents."""

import math

import numpy as np
import pytest

from streamd.learn.anomaly import Detector, Gaussian, Mixture, Series
from streamd.learn.anomaly.loop import Stream
from streamd.learn.anomaly.phases import News

OPENED, RECOVERED, ADAPTED = News.OPENED, News.RECOVERED, News.ADAPTED
START, DAY = 1_790_000_000_000, 86_400_000
MODELS = {
    "auto": lambda features, keys=1: Gaussian(features, keys),
    "diagonal": lambda features, keys=1: Gaussian(features, keys, full=False),
    "full": Gaussian,
    "mixture": Mixture,
    "series": Series,
}
AUTO = MODELS["auto"]
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def signals(model, x, keys=1, every=1000, **settings):
    """Each (event, signal), with the events dealt to the keys in turn."""
    detector, places = Detector(model(x.shape[1], keys), forecast=model is AUTO, **settings), np.arange(len(x))
    times = START + (places * every).astype(np.int64) if every else 0 * places
    notices = detector.watch(Stream(x, places % keys, times, times, times), detector.verdicts(len(x)))
    return [(event, news) for event, _, news in notices if news in (OPENED, RECOVERED, ADAPTED)]


def opened(*arguments, **settings):
    return [event for event, signal in signals(*arguments, **settings) if signal == OPENED]


def noise(rows, features=2, seed=1):
    return np.random.default_rng(seed).normal(size=(rows, features))


@every_model
@pytest.mark.parametrize("law", ["normal", "log-normal", "student", "drifting", "counts"])
@pytest.mark.parametrize("rate", [1e-2, 1e-3, 1e-4])
def test_a_given_rate_holds(model, law, rate):
    x = noise(60_000)
    student = np.random.default_rng(0).standard_t(3, x.shape)
    counts, drifting = np.random.default_rng(0).poisson(0.3, x.shape) * 1.0, student + 0.1 * x.cumsum(axis=0)
    x = {"normal": x, "log-normal": np.exp(x), "student": student, "drifting": drifting, "counts": counts}[law]
    assert len(opened(model, x, rate=rate)) <= 2 * rate * len(x)


@pytest.mark.parametrize("model", [AUTO, Gaussian])
def test_a_given_rate_is_not_kept_by_silence(model):
    assert len(opened(model, noise(60_000), rate=1e-3)) > 30


@pytest.mark.parametrize("model", [AUTO, Gaussian])
def test_under_a_strict_rate_one_keys_fault_silences_no_other_key(model):
    x, faults = noise(4000, 1), [2000, 2501, 3002, 3503]
    x[faults] = 100
    assert opened(model, x, keys=4, rate=1e-6) == faults


def test_plain_noise_sets_no_records():
    assert not opened(AUTO, noise(200_000, 1), keys=100, every=3000)


def test_a_sensor_is_as_sharp_after_a_day_as_after_an_hour():
    x, faults = noise(100_000, 1), list(range(5000, 100_000, 10_000))
    x[faults] = 8
    assert opened(AUTO, x) == faults


@pytest.mark.parametrize("model", [AUTO, MODELS["diagonal"]])
def test_a_thousand_healthy_keys_are_quiet(model):
    assert len(opened(model, noise(1_000_000, 1), keys=1000, every=10)) <= 3


def test_a_budget_holds_and_gives_up_the_weakest_first():
    x, strong = np.random.default_rng(0).standard_t(4, (40 * 1440 * 20, 1)), np.arange(600_000, 1_100_000, 100_001)
    x[strong] = 2000
    free, held = (opened(AUTO, x, keys=20, every=3000, budget=budget) for budget in (None, 1 / DAY))
    assert len(held) <= 1.5 * 40 < len(free)
    assert set(strong) <= set(held)


@pytest.mark.parametrize("every", [10, 0.001, 0], ids=["live", "bulk-loaded", "untimed"])
def test_young_keys_catch_a_plain_fault_beside_a_few_wild_ones(every):
    x, faults = noise(200_000, 3), np.arange(150_100, 150_150)
    wild = np.arange(len(x)) % 1000 < 10
    x[wild] = np.random.default_rng(0).standard_t(2, (wild.sum(), 3))
    x[faults, 1] = 9
    assert set(faults) <= set(opened(Gaussian, x, keys=1000, every=every))


@every_model
def test_faults_do_not_hide_the_ones_that_follow(model):
    x, faults = noise(6000), list(range(1000, 6000, 400))
    x[faults, 0] = 10
    x[1000:1030, 0] = 1e9
    assert set(faults) <= set(opened(model, x))


@every_model
@pytest.mark.parametrize("place", [0, 1, 5, 25, 40, 51, 100, 140, 300])
@pytest.mark.parametrize("absurd", [1e3, -1e300])
def test_one_absurd_value_anywhere_is_soon_forgotten(model, place, absurd):
    x = noise(700)
    x[place, 0], x[-1, 0] = absurd, 10
    assert [event for event in opened(model, x) if event > 450][-1:] == [699]


@every_model
@pytest.mark.parametrize("size", [12, 1e6])
def test_a_lasting_shift_is_one_incident_and_then_the_new_normal(model, size):
    x = noise(3000)
    x[1000:, 0] += size
    x[2500, 0] += 12
    found = [(event, signal) for event, signal in signals(model, x, every=300_000) if event >= 1000]
    assert [signal for _, signal in found[:2]] == [OPENED, ADAPTED]
    assert found[0][0] == 1000
    assert (2500, OPENED) in found
    assert model is Series or len(found) == 4


@pytest.mark.parametrize("seed", range(4))
def test_a_lasting_shift_under_the_threshold_is_one_incident_too(seed):
    x = noise(2100, 3, seed)
    x[600:, 0] += 4
    x[2000, 0] += 10
    found = [(event, signal) for event, signal in signals(AUTO, x, every=300_000) if event >= 600]
    assert [signal for _, signal in found] == [OPENED, ADAPTED, OPENED, RECOVERED]
    assert (found[0][0] < 620, found[2][0]) == (True, 2000)


@pytest.mark.parametrize("model", [Gaussian, Mixture])
def test_an_intermittent_fault_does_not_flap(model):
    x = noise(2000)
    x[1000:1072:12, 0] = 20
    assert [signal for event, signal in signals(model, x) if event >= 1000] == [OPENED, RECOVERED] * 2


@pytest.mark.parametrize("model", [AUTO, Gaussian, Mixture])
def test_stark_faults_keep_alerting_on_a_key_with_a_heavy_tail(model):
    x, faults = np.exp(0.5 * noise(7000)), range(1000, 7000, 300)
    x[faults, 0] = 100
    assert set(faults) <= set(opened(model, x))


@pytest.mark.parametrize("model", [AUTO, Series])
def test_a_wild_feature_hides_no_fault_in_a_tame_one(model):
    x = noise(5000)
    x[:, 1] = np.exp(2 * x[:, 1])
    x[4900, 0] = 14
    assert 4900 in opened(model, x)


@pytest.mark.parametrize("model", [AUTO, MODELS["diagonal"], Gaussian, Mixture])
def test_a_count_that_is_mostly_zero_pages_only_for_a_leap_or_a_step_that_lasts(model):
    x = np.column_stack([noise(20_000, 1), np.random.default_rng(0).poisson(0.01, 20_000)])
    x[0::40, 1] = x[1::40, 1] = 0
    x[19_000, 1], x[19_001::40, 1] = 30, 1
    found = opened(model, x, keys=40)
    assert {19_000, 19_081} <= set(found)
    assert len(found) <= 5


@every_model
def test_a_passing_shift_recovers(model):
    x = noise(1500)
    x[1000:1040, 0] += 30
    assert [signal for event, signal in signals(model, x) if 1000 <= event < 1200] == [OPENED, RECOVERED]


@every_model
def test_a_shift_can_stay_open_until_it_ends(model):
    x = noise(3000)
    x[1000:2800, 0] += 12
    (began, _), (ended, how) = (found for found in signals(model, x, patience=math.inf) if found[0] >= 1000)
    assert (began, how) == (1000, RECOVERED)
    assert ended > 2800


@every_model
def test_units_change_no_alert(model):
    x = np.random.default_rng(0).standard_t(3, (8000, 3))
    x[5000:, 1] += 40
    found = signals(model, x, rate=1e-3)
    assert found
    assert signals(model, x * [1e-6, 1e9, -3] + [1, -1e12, 1e6], rate=1e-3) == found


@every_model
def test_constant_and_duplicate_features_still_alert_on_a_departure(model):
    x = np.column_stack([noise(2000, 1).repeat(2, axis=1), np.full(2000, 0.1)])
    x[1000, 1], x[1500, 2] = 10, 0.11
    assert [event for event in opened(model, x) if event >= 1000] == [1000, 1500]


@every_model
def test_identical_events_are_normal_and_any_other_is_not(model):
    x = np.ones((600, 2))
    x[500, 1] = 2
    assert signals(model, x)[0] == (500, OPENED)


@every_model
def test_missing_values_are_not_read_as_zero(model):
    x = noise(3000, 3) @ [[1, 1, 0], [0, 0.3, 0], [0, 0, 1]] + 100
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    x[:1000, 2] = np.nan
    x[2900] = np.nan, 100, 110
    settled = 2850 if model is Mixture else 1500  # it has few values of the late feature until its next refit
    assert next(event for event in opened(model, x) if event > settled) == 2900


@pytest.mark.parametrize("model", [AUTO, Gaussian])
def test_a_tight_correlation_stays_sharp(model):
    x = noise(3000) @ [[1, 1], [0, 0.15]]
    x[2500] = -1, 1
    assert opened(model, x) == [2500]


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.9, 0.1), (0.6, 0.3, 0.1)])
def test_a_mixture_alerts_between_modes_and_not_within_them(shares):
    x = noise(5000) + 16 * np.random.default_rng(0).choice(len(shares), (5000, 1), p=shares)
    x[[2000, 4500]] = 8
    assert [event for event in opened(Mixture, x) if event > 1000] == [2000, 4500]


@pytest.mark.parametrize("apart", [0, 0.1])
def test_a_mixture_takes_correlated_features_for_one_mode(apart):
    x = noise(2000, 1) + apart * noise(2000, seed=2)
    assert Detector(Mixture(2)).partial_fit(x).density.components(0) == 1
    assert not opened(Mixture, x)


def test_a_mixture_of_small_counts_is_quiet():
    assert len(opened(Mixture, np.random.default_rng(0).poisson(1, (12_000, 2)) * 1.0, every=10_000)) <= 6


def test_a_mixture_remembers_a_mode_that_rests():
    x = noise(14_000)
    x[:5000:2] += 16
    x[13_000::2] += 16
    assert not [event for event in opened(Mixture, x) if event >= 13_000]


def test_a_series_alerts_when_an_ordinary_value_comes_at_the_wrong_time():
    times = START + 300_000 * np.arange(288 * 10)
    daytime = times % DAY > DAY / 2
    x = 50 * daytime[:, None] + noise(len(times), 1)
    outage = np.flatnonzero(daytime & (times // DAY == START // DAY + 8))
    x[outage] -= 50
    found = [event for event in opened(Series, x, every=300_000) if event > 288 * 4]
    assert found[0] in outage[:12]


def test_a_series_learns_the_weekend():
    times = START + 1_800_000 * np.arange(48 * 7 * 8)
    busy = (times % DAY > DAY / 2) & (times // DAY % 7 < 5)
    x = 50 * busy[:, None] + noise(len(times), 1)
    holiday = np.flatnonzero(busy)[-60:-50]
    x[holiday] -= 50
    found = [event for event in opened(Series, x, every=1_800_000) if event > 48 * 7 * 5]
    assert found[0] in holiday
