"""What every predictor of ratings has in common."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamd.learn.compiled import Flags, Floats, Ints, inlined
from streamd.learn.recommender.rows import Singles, Table, cover
from streamd.learn.recommender.scale import COUNT, MEAN, RatingScale, clip
from streamd.learn.state import Stateful

RATED, ITEM_MEAN = range(2)
"""Columns: every row starts with how many ratings it has, and an item's goes on with their mean."""


class Ratings(NamedTuple):
    """n ratings in order."""

    users: Ints
    items: Ints
    values: Floats
    """NaN where there is nothing to learn."""
    replaced: Floats
    """The same user's earlier rating of the item, or NaN."""
    new_user: Flags
    """The row has a new owner: clear it first."""
    new_item: Flags
    features: Floats
    """(n, features) of each item, for the content-based form."""


class RatingModel(Stateful, ABC):
    """A row of numbers per user and per item, which ends with its factors."""

    saved: ClassVar[tuple[str, ...]] = ("users", "items", "scale", "seed")

    def __init__(self, users: Table, items: Table, factors: int, scale: tuple[float, float] | None) -> None:
        self.users, self.items, self.factors = users, items, factors
        self.scale = RatingScale(scale)
        self.seed: Ints = np.zeros(1, np.int64)

    @property
    def mean(self) -> float | None:
        """Of all ratings."""
        return float(self.scale.moments[MEAN]) if self.scale.moments[COUNT] else None

    @property
    def item_factors(self) -> Singles:
        return self.items.values[:, self.items.values.shape[1] - self.factors :]

    def partial_fit(self, users: ArrayLike, items: ArrayLike, ratings: ArrayLike, features: ArrayLike = ()) -> Floats:
        """Learn the ratings in order, and give what was predicted just before each."""
        values = np.array(ratings, np.float64)
        user_rows, item_rows, described = self._checked(users, items, features)
        if values.shape != user_rows.shape or np.isinf(values).any():
            raise ValueError(f"expected {len(user_rows)} finite ratings, one for each user and item")
        never = np.zeros(len(values), np.bool_)
        said = self.learn(Ratings(user_rows, item_rows, values, np.full(len(values), np.nan), never, never, described))
        return said[:, 0]

    def learn(self, ratings: Ratings) -> Floats:
        """(n, 3): the prediction and the mean rating just before each (NaN at first), and the `graded` rating."""
        cover(ratings.users, self.users)
        cover(ratings.items, self.items)
        return self._learn(ratings)

    def predict(self, users: ArrayLike, items: ArrayLike, features: ArrayLike = ()) -> Floats:
        """The rating that each user would give each item. Either may be -1, for one that was never seen."""
        return self._predict(*self._checked(users, items, features))

    @abstractmethod
    def _learn(self, ratings: Ratings) -> Floats: ...

    @abstractmethod
    def _predict(self, users: Ints, items: Ints, features: Floats) -> Floats: ...

    def _checked(self, users: ArrayLike, items: ArrayLike, features: ArrayLike) -> tuple[Ints, Ints, Floats]:
        user_rows, item_rows = np.array(users, np.int64), np.array(items, np.int64)
        if user_rows.ndim != 1 or user_rows.shape != item_rows.shape:
            raise ValueError(f"expected as many users as items, and got {user_rows.shape} and {item_rows.shape}")
        if user_rows.max(initial=0) >= len(self.users.values) or item_rows.max(initial=0) >= len(self.items.values):
            raise ValueError(
                f"the model has room for {len(self.users.values)} users and {len(self.items.values)} items"
            )
        described = np.array(features, np.float64, order="C") if np.size(features) else np.empty((len(user_rows), 0))
        if described.ndim != 2 or len(described) != len(user_rows):
            raise ValueError(
                f"expected a row of features for each of {len(user_rows)} items, and got {described.shape}"
            )
        return user_rows, item_rows, described


@inlined
def tally(
    users: Singles, items: Singles, moments: Floats, bounds: Floats, u: int, i: int, rating: float, replaced: float
) -> None:
    """Count a rating, and put it in the item's mean, in place of the earlier one `replaced` unless that is NaN."""
    # The mean is clipped too: it may hold an absurd rating that came before the scale was known.
    old = mean = clip(moments, bounds, items[i, ITEM_MEAN]) if items[i, RATED] else 0.0
    if math.isnan(replaced) or not items[i, RATED]:
        users[u, RATED] += 1
        items[i, RATED] += 1
    else:
        old = clip(moments, bounds, replaced)
    items[i, ITEM_MEAN] = mean + (clip(moments, bounds, rating) - old) / items[i, RATED]
