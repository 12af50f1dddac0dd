"""Collaborative filtering and its content-based form, as textbooks give them."""

import math

import numpy as np

from streamd.learn.compiled import Floats, Ints, compiled, inlined
from streamd.learn.recommender.ratings import ITEM_MEAN, RATED, RatingModel, Ratings, tally
from streamd.learn.recommender.rows import Singles, Table, scatter
from streamd.learn.recommender.scale import COUNT, MEAN, clip, graded, observe, tame

USER_COLUMNS, ITEM_COLUMNS = 1, 2
START_SPREAD = 0.1


class CollaborativeFilter(RatingModel):
    """One gradient step per rating y on J = ½Σ(θⱼ·xᵢ + μᵢ − y)² + ½λ(‖X‖² + ‖Θ‖²).

    μᵢ is the item's mean rating so far, which is what a new user gets. θⱼ and xᵢ start small and random, and each is
    updated from the other's old value. α is cut where a step would overshoot, so the factors stay finite.
    """

    learns_items = True

    def __init__(
        self,
        users: int,
        items: int,
        factors: int = 10,
        scale: tuple[float, float] | None = None,
        learning_rate: float = 0.1,
        l2: float = 0.02,
    ) -> None:
        learned = factors * self.learns_items
        super().__init__(Table(users, USER_COLUMNS + factors), Table(items, ITEM_COLUMNS + learned), learned, scale)
        self._rates = (float(learning_rate), float(l2))
        self._arrays = (self.users.values, self.items.values, self.scale.moments, self.scale.bounds)

    def _learn(self, ratings: Ratings) -> Floats:
        self._check_features(ratings.features)
        return _learn(*self._arrays, self.seed, ratings, *self._rates)

    def _predict(self, users: Ints, items: Ints, features: Floats) -> Floats:
        self._check_features(features)
        return _predict(*self._arrays, users, items, features)

    def _check_features(self, features: Floats) -> None:
        wanted = 0 if self.learns_items else self.users.values.shape[1] - USER_COLUMNS
        if len(features) and features.shape[1] != wanted:
            raise ValueError(f"expected {wanted} features for each item, and got {features.shape[1]}")


class ContentFilter(CollaborativeFilter):
    """The same, but xᵢ is the item's known features, `factors` of them, and θⱼ alone is learned, from zero."""

    learns_items = False


@inlined
def _factor(items: Singles, features: Floats, i: int, n: int, k: int) -> float:
    if features.shape[1]:
        return 0.0 if math.isnan(features[n, k]) else features[n, k]
    return items[i, ITEM_COLUMNS + k] if i >= 0 else 0.0


@compiled
def _estimate(users: Singles, items: Singles, moments: Floats, features: Floats, u: int, i: int, n: int) -> float:
    estimate: float = items[i, ITEM_MEAN] if i >= 0 and items[i, RATED] else moments[MEAN]
    for k in range(users.shape[1] - USER_COLUMNS if u >= 0 else 0):
        estimate += users[u, USER_COLUMNS + k] * _factor(items, features, i, n, k)
    return estimate if moments[COUNT] else math.nan


@compiled
def _predict(
    users: Singles, items: Singles, moments: Floats, bounds: Floats, user: Ints, item: Ints, features: Floats
) -> Floats:
    predictions = np.empty(len(user))
    for n in range(len(user)):
        predictions[n] = clip(moments, bounds, _estimate(users, items, moments, features, user[n], item[n], n))
    return predictions


@compiled
def _learn(
    users: Singles,
    items: Singles,
    moments: Floats,
    bounds: Floats,
    seed: Ints,
    ratings: Ratings,
    learning_rate: float,
    l2: float,
) -> Floats:
    said, features = np.empty((len(ratings.users), 3)), ratings.features
    learns_items = features.shape[1] == 0
    for n in range(len(said)):
        u, i, replaced = ratings.users[n], ratings.items[n], ratings.replaced[n]
        for column in range(users.shape[1] * ratings.new_user[n]):
            users[u, column] = 0
        for column in range(items.shape[1] * ratings.new_item[n]):
            items[i, column] = 0
        said[n, 0] = clip(moments, bounds, _estimate(users, items, moments, features, u, i, n))
        said[n, 1] = moments[MEAN] if moments[COUNT] else math.nan
        said[n, 2] = graded(moments, bounds, ratings.values[n])
        if math.isnan(ratings.values[n]):
            continue

        observe(moments, bounds, ratings.values[n], replaced)
        rating = tame(moments, bounds, ratings.values[n])
        if learns_items and not users[u, RATED]:
            scatter(users, u, USER_COLUMNS, START_SPREAD, seed)
        if learns_items and not items[i, RATED]:
            scatter(items, i, ITEM_COLUMNS, START_SPREAD, seed)
        tally(users, items, moments, bounds, u, i, rating, replaced)

        error, curvature = _estimate(users, items, moments, features, u, i, n) - rating, 0.0
        for k in range(users.shape[1] - USER_COLUMNS):
            curvature += _factor(items, features, i, n, k) ** 2 + learns_items * users[u, USER_COLUMNS + k] ** 2
        rate = min(learning_rate, 1 / (curvature + learns_items * abs(error)))
        for k in range(users.shape[1] - USER_COLUMNS):
            theta, x = users[u, USER_COLUMNS + k], _factor(items, features, i, n, k)
            users[u, USER_COLUMNS + k] -= rate * (error * x + l2 * theta)
            if learns_items:
                items[i, ITEM_COLUMNS + k] -= rate * (error * theta + l2 * x)
    return said
