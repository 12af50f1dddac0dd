import numpy as np
import pytest
from sklearn import datasets, decomposition

from streamd.learn.pca import PCA


@pytest.mark.parametrize("variance", [0.5, 0.9, 0.99])
def test_agrees_with_the_svd_of_the_covariance_and_with_scikit_learn(variance):
    x = datasets.load_breast_cancer().data
    z = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    u, s, _ = np.linalg.svd(z.T @ z / len(z))
    k = next(k for k in range(1, len(s) + 1) if s[:k].sum() / s.sum() >= variance)
    model, peer = PCA(variance).fit(x), decomposition.PCA(variance).fit(z)
    assert len(model.components) == k == peer.n_components_
    np.testing.assert_allclose(np.abs(model.transform(x)), np.abs(z @ u[:, :k]), atol=1e-8)
    np.testing.assert_allclose(model.explained[:k], peer.explained_variance_ratio_)
    restored = (model.inverse_transform(model.transform(x)) - model.mean) / model.scale
    np.testing.assert_allclose(restored, peer.inverse_transform(peer.transform(z)), atol=1e-8)


def test_units_do_not_matter():
    x = datasets.load_iris().data
    rescaled = x * [1e-200, 1e200, 1, 1e-6] + [0, 0, 1e6, 0]
    np.testing.assert_allclose(PCA().fit(rescaled).transform(rescaled), PCA().fit(x).transform(x), atol=1e-7)


def test_constant_and_duplicate_features_add_no_component():
    x = np.random.default_rng(0).normal(size=(50, 2))
    table = np.column_stack([x, x[:, 0], np.full(50, 0.1), np.zeros(50)])
    model = PCA(1).fit(table)
    assert len(model.components) == 2
    np.testing.assert_allclose(model.inverse_transform(model.transform(table)), table, atol=1e-12)


@pytest.mark.parametrize("x", [[[1, 2]], [[1, 2]] * 50, np.empty((0, 2))])
def test_rows_that_do_not_vary_are_refused(x):
    with pytest.raises(ValueError, match="two different rows"):
        PCA().fit(x)
