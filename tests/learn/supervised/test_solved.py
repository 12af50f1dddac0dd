"""The models that have a closed form, and the batch fits, against scikit-learn."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn import datasets, linear_model, naive_bayes
from sklearn.preprocessing import StandardScaler

from streamd import learn

X, Y = datasets.load_diabetes(return_X_y=True, scaled=False)
Z = StandardScaler().fit_transform(X)


@pytest.mark.parametrize("l2", [0, 0.3])
def test_exact_regression_is_ridge_regression(l2):
    ridge = linear_model.Ridge(alpha=l2 * len(X)).fit(Z, Y)
    model = learn.ExactRegression(l2=l2).partial_fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:])
    assert model.predict(X) == pytest.approx(ridge.predict(Z))


def test_exact_regression_recovers_a_polynomial():
    x = np.random.default_rng(0).uniform(0, 10, (100, 1))
    model = learn.ExactRegression(degree=3).partial_fit(x, np.polyval([2, 0, -5, 3], x[:, 0]))
    assert model.raw_weights()[0] == pytest.approx([3, -5, 0, 2], abs=1e-6)


def test_local_regression_is_a_weighted_fit_to_the_latest_events():
    model = learn.LocalRegression(history=300, bandwidth=2.0).partial_fit(X, Y)
    for x, z in zip(X[:5], Z[:5], strict=True):
        weights = np.exp(-((Z[-300:] - z) ** 2).sum(1) / (2 * 2.0**2))
        line = linear_model.LinearRegression().fit(Z[-300:], Y[-300:], weights)
        assert model.predict([x]) == pytest.approx(line.predict([z]), rel=1e-4)


def test_local_regression_follows_a_curve_by_default():
    x = np.random.default_rng(0).uniform(0, 12, (1000, 1))
    assert learn.LocalRegression().partial_fit(x, np.sin(x[:, 0])).predict(x) == pytest.approx(
        np.sin(x[:, 0]), abs=0.05
    )


def test_gaussian_naive_bayes_agrees():
    x, y = datasets.load_wine(return_X_y=True)
    theirs = naive_bayes.GaussianNB(var_smoothing=0).fit(x, y).predict_proba(x)
    assert learn.NaiveBayes(smoothing=1e-12).partial_fit(x, y).predict_proba(x) == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("words", "Theirs"), [("multinomial", naive_bayes.MultinomialNB), ("bernoulli", naive_bayes.BernoulliNB)]
)
def test_naive_bayes_on_words_agrees(words, Theirs):
    random = np.random.default_rng(0)
    y = random.integers(3, size=300)
    counts = random.poisson(random.uniform(0.05, 0.3, (3, 200))[y])
    tokens, none = [np.repeat(np.arange(200), row).astype(str) for row in counts], np.empty((300, 0))
    ours = learn.NaiveBayes(words).partial_fit(none, y, tokens).predict_proba(none, tokens)
    assert ours == pytest.approx(Theirs().fit(counts, y).predict_proba(counts))


@pytest.mark.parametrize("cost", [learn.SquaredCost(Z, Y / 100, 0.3), learn.LogisticCost(Z, Y > 140, 0.3)])
def test_gradients_and_hessians_match_finite_differences(cost):
    theta = np.random.default_rng(0).normal(size=11)
    assert cost.gradient(theta) == pytest.approx(approx_fprime(theta, cost.value), abs=1e-5)
    assert cost.hessian(theta) == pytest.approx(approx_fprime(theta, cost.gradient), abs=1e-5)


@pytest.mark.parametrize("method", ["descent", "newton", "conjugate_gradient", "lbfgs"])
def test_every_method_finds_the_same_optimum(method):
    ridge = linear_model.Ridge(alpha=0.1 * len(Z)).fit(Z, Y)
    logistic = linear_model.LogisticRegression(C=1 / (0.1 * len(Z)), tol=1e-10).fit(Z, Y > 140)
    for cost, theirs in (learn.SquaredCost(Z, Y, 0.1), ridge), (learn.LogisticCost(Z, Y > 140, 0.1), logistic):
        theta = cost.descend(0.3, 1000) if method == "descent" else cost.minimise(method)
        assert theta == pytest.approx(np.append(theirs.intercept_, theirs.coef_), abs=1e-3)


def test_logits_of_800_give_a_finite_cost():
    cost = learn.LogisticCost([[1], [-1]], [0, 1])
    assert cost.value([0, 800]) == 800
    assert cost.gradient([0, 800]).tolist() == [0, 1]
