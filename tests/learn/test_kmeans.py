from itertools import combinations

import numpy as np
import pytest
from sklearn import cluster, datasets, metrics

from streamd.learn.kmeans import KMeans, elbow, least_gap


def plain_round(x, centres):
    labels = np.array([np.argmin([np.sum((row - centre) ** 2) for centre in centres]) for row in x])
    return np.array([x[labels == k].mean(axis=0) for k in range(len(centres))])


@pytest.mark.parametrize("iterations", [0, 1, 2, 10])
def test_rounds_from_given_centres_agree_with_the_plain_algorithm(iterations):
    x = np.random.default_rng(0).normal(size=(200, 3))
    expected = x[:4]
    for _ in range(iterations):
        expected = plain_round(x, expected)
    model = KMeans(4, centres=x[:4], iterations=iterations).fit(x)
    np.testing.assert_allclose(model.centres, expected)
    assert model.labels.tolist() == model.predict(x).tolist()
    assert model.cost == pytest.approx(np.mean(model.transform(x).min(axis=1) ** 2))


@pytest.mark.parametrize(("load", "k"), [(datasets.load_iris, 3), (datasets.load_wine, 3), (datasets.load_digits, 10)])
def test_the_cost_is_as_low_as_scikit_learns(load, k):
    x = load().data
    assert KMeans(k).fit(x).cost * len(x) < 1.01 * cluster.KMeans(k, n_init=4, random_state=0).fit(x).inertia_


def test_a_seed_fixes_the_result_and_more_starts_never_cost_more():
    x = np.random.default_rng(1).uniform(size=(300, 2))
    assert np.array_equal(KMeans(7, seed=5).fit(x).centres, KMeans(7, seed=5).fit(x).centres)
    assert not np.array_equal(KMeans(7, seed=5).fit(x).centres, KMeans(7, seed=6).fit(x).centres)
    costs = [KMeans(7, starts=starts).fit(x).cost for starts in (1, 4, 16)]
    assert costs == sorted(costs, reverse=True)


def test_more_clusters_than_distinct_rows_leaves_some_empty():
    model = KMeans(4).fit([[1.0], [1.0], [2.0], [2.0], [2.0]])
    assert model.cost == 0
    assert set(model.centres.ravel()) == {1, 2}


@pytest.mark.parametrize("k", [2, 3, 5, 8])
def test_the_elbow_finds_planted_clusters(k):
    x, planted = datasets.make_blobs(800, 6, centers=k, random_state=k)
    assert elbow([KMeans(tried).fit(x).cost for tried in range(1, 12)]) == k
    assert metrics.adjusted_rand_score(planted, KMeans(k).fit(x).labels) > 0.99


def test_the_least_gap_agrees_with_its_definition():
    x = np.random.default_rng(0).normal(size=(300, 3))
    model, gaps = KMeans(4).fit(x), []
    for a, b in combinations(range(4), 2):
        line = model.centres[a] - model.centres[b]
        spreads = [np.mean(((x[model.labels == k] - model.centres[k]) @ line) ** 2) / (line @ line) for k in (a, b)]
        gaps.append(np.sqrt(line @ line / np.mean(spreads)))
    assert least_gap(x, model) == pytest.approx(min(gaps))


@pytest.mark.parametrize(
    ("x", "message"),
    [([1, 2, 3], "shape"), ([[1], [np.nan]], "row 1, column 0 is nan"), ([[1]], "at least as many rows")],
)
def test_bad_tables_are_explained(x, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(x)
