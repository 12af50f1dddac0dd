import numpy as np
import pytest
from scipy import stats

from streamd.learn.anomaly import Detector, Gaussian, best_log_epsilon
from streamd.learn.anomaly.densities.distance import sigmas, squares_at


def correlated(rows, features=4):
    random = np.random.default_rng(0)
    return random.normal(size=(rows, features)) @ random.normal(size=(features, features)) + 100


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("missing", [[], [1], [0, 3]])
def test_the_textbook_form_is_the_normal_density_of_the_features_present(full, missing):
    x = correlated(700)
    x[300] += 50
    detector = Detector(Gaussian(4, full=full, robust=False)).partial_fit(x[:600])
    covariance = np.cov(x[:600].T, bias=True) * (1 if full else np.eye(4))
    present = [j for j in range(4) if j not in missing]
    law = stats.multivariate_normal(x[:600].mean(axis=0)[present], covariance[np.ix_(present, present)])
    x[:, missing] = np.nan
    np.testing.assert_allclose(detector.score_samples(x[600:]), law.logpdf(x[600:, present]), rtol=1e-8)


@pytest.mark.parametrize("full", [False, True])
def test_robust_moments_are_close_to_plain_ones_on_ordinary_data(full):
    x = correlated(4000)
    mean, variance = Detector(Gaussian(4, full=full)).partial_fit(x).density.moments(0)
    np.testing.assert_allclose(mean, x.mean(axis=0), atol=0.03)
    np.testing.assert_allclose(variance, x.var(axis=0), rtol=0.06)


def test_old_events_fade():
    x = np.random.default_rng(0).normal(size=(6000, 1)) + np.linspace(0, 10, 6000)[:, None]
    assert Detector(Gaussian(1, horizon=300)).partial_fit(x).density.moments(0)[0] == pytest.approx(9.5, abs=0.2)


@pytest.mark.parametrize("terms", [1, 3, 10, 100])
@pytest.mark.parametrize("z", [0, 2, 4, 6])
def test_sigmas_match_the_exact_tail(terms, z):
    squares = terms * stats.f.isf(stats.norm.sf(z), terms, 150)
    assert sigmas(squares, terms, 150) == pytest.approx(z, abs=0.1)
    assert squares_at(sigmas(squares, terms, 150), terms, 150) == pytest.approx(squares)


def test_the_labelled_epsilon_has_the_best_f1_of_any():
    random = np.random.default_rng(0)
    real = random.random(300) < 0.1
    log_p = np.round(random.normal(size=300) - 2 * real, 1)

    def f1(log_epsilon):
        flagged = log_p < log_epsilon
        return 2 * (flagged & real).sum() / (flagged.sum() + real.sum())

    log_epsilon, best = best_log_epsilon(log_p, real)
    assert best == f1(log_epsilon) == max(map(f1, log_p + 0.01))


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(rows, 2\), and got \(3,\)"):
        Detector(Gaussian(2)).partial_fit([1, 2, 3])
