"""Collaborative filtering and its content-based form, as textbooks give them."""

import math

import numpy as np

from streamd.compiled import Floats, Ints, compiled, inlined, uncounted
from streamd.learn.recommender.ratings import BASELINE, GRADED, PREDICTED, Parameters, RatingModel, Ratings, tally
from streamd.learn.recommender.rows import Singles, scatter
from streamd.learn.recommender.scale import clip, graded, observe, tame
from streamd.state import Rows, Store

START_SPREAD = 0.1


class CollaborativeFilter(RatingModel):
    """One gradient step per rating y on J = ½Σ(θⱼ·xᵢ + μᵢ − y)² + ½λ(‖X‖² + ‖Θ‖²).

    μᵢ is the item's mean rating so far, which is what a new user gets. θⱼ and xᵢ start small and random, and each is
    updated from the other's old value. α is cut where a step would overshoot, so the factors stay finite.
    """

    def __init__(
        self,
        users: Rows | int,
        items: Rows | int,
        factors: int = 10,
        scale: tuple[float, float] | None = None,
        learning_rate: float = 0.1,
        l2: float = 0.02,
        *,
        store: Store | None = None,
    ) -> None:
        super().__init__(store or Store(), users, items, factors, scale)
        self._rates = (float(learning_rate), float(l2))

    def _learn(self, ratings: Ratings, said: Floats) -> None:
        self._check_features(ratings.features)
        _learn(self.arrays, ratings, *self._rates, said)

    def _predict(self, users: Ints, items: Ints, features: Floats) -> Floats:
        self._check_features(features)
        return _predict(self.arrays, users, items, features)

    def _check_features(self, features: Floats) -> None:
        wanted = 0 if self.learns_items else self.arrays.user_factors.shape[1]
        if len(features) and features.shape[1] != wanted:
            raise ValueError(f"expected {wanted} features for each item, and got {features.shape[1]}")


class ContentFilter(CollaborativeFilter):
    """The same, but xᵢ is the item's known features, `factors` of them, and θⱼ alone is learned, from zero."""

    learns_items = False


@inlined
def _factor(item_factors: Singles, features: Floats, i: int, n: int, k: int) -> float:
    if features.shape[1]:
        return 0.0 if math.isnan(features[n, k]) else features[n, k]
    return item_factors[i, k] if i >= 0 else 0.0


@uncounted
def _estimate(model: Parameters, features: Floats, u: int, i: int, n: int) -> float:
    moments = model.moments[0]
    estimate: float = model.items[i]["mean"] if i >= 0 and model.items[i]["rated"] else moments["mean"]
    for k in range(model.user_factors.shape[1] if u >= 0 else 0):
        estimate += model.user_factors[u, k] * _factor(model.item_factors, features, i, n, k)
    return estimate if moments["count"] else math.nan


@compiled
def _predict(model: Parameters, users: Ints, items: Ints, features: Floats) -> Floats:
    predictions = np.empty(len(users))
    for n in range(len(users)):
        predictions[n] = clip(model.moments[0], model.bounds, _estimate(model, features, users[n], items[n], n))
    return predictions


@uncounted
def _learn(model: Parameters, ratings: Ratings, learning_rate: float, l2: float, said: Floats) -> None:
    moments, bounds, user_factors, item_factors = model.moments[0], model.bounds, model.user_factors, model.item_factors
    features, learns_items = ratings.features, ratings.features.shape[1] == 0
    for n in range(len(said)):
        u, i, replaced = ratings.users[n], ratings.items[n], ratings.replaced[n]
        said[n, PREDICTED] = clip(moments, bounds, _estimate(model, features, u, i, n))
        said[n, BASELINE] = moments["mean"] if moments["count"] else math.nan
        said[n, GRADED] = graded(moments, bounds, ratings.values[n])
        if math.isnan(ratings.values[n]):
            continue

        observe(moments, bounds, ratings.values[n], replaced)
        rating = tame(moments, bounds, ratings.values[n])
        if learns_items and not model.users[u]["rated"]:
            scatter(user_factors, u, START_SPREAD, model.seed)
        if learns_items and not model.items[i]["rated"]:
            scatter(item_factors, i, START_SPREAD, model.seed)
        tally(model.users[u], model.items[i], moments, bounds, rating, replaced)

        error, curvature = _estimate(model, features, u, i, n) - rating, 0.0
        for k in range(user_factors.shape[1]):
            curvature += _factor(item_factors, features, i, n, k) ** 2 + learns_items * user_factors[u, k] ** 2
        rate = min(learning_rate, 1 / (curvature + learns_items * abs(error)))
        for k in range(user_factors.shape[1]):
            theta, x = user_factors[u, k], _factor(item_factors, features, i, n, k)
            user_factors[u, k] -= rate * (error * x + l2 * theta)
            if learns_items:
                item_factors[i, k] -= rate * (error * theta + l2 * x)
