"""What every predictor of ratings has in common."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamd.compiled import Array, Floats, Ints, inlined
from streamd.learn.recommender.rows import Record, Singles, axis, cover
from streamd.learn.recommender.scale import RatingScale, clip
from streamd.state import Rows, Store

SAID = PREDICTED, BASELINE, GRADED = 0, 1, 2
"""What is said of each rating: the prediction and the mean rating just before it (NaN at first), and it `graded`."""


class Ratings(NamedTuple):
    """n ratings in order."""

    users: Ints
    items: Ints
    values: Floats
    """NaN where there is nothing to learn."""
    replaced: Floats
    """The same user's earlier rating of the item, or NaN."""
    features: Floats
    """(n, features) of each item, for the content-based form."""


class Parameters(NamedTuple):
    """The arrays of a `RatingModel`, for kernels."""

    users: Array
    items: Array
    user_factors: Singles
    item_factors: Singles
    moments: Array
    bounds: Floats
    seed: Ints


class RatingModel(ABC):
    """A few named numbers, and a vector of factors, for each user and each item."""

    user_fields: ClassVar[tuple[str, ...]] = ("rated",)
    item_fields: ClassVar[tuple[str, ...]] = ("rated", "mean")
    learns_items: ClassVar[bool] = True

    def __init__(
        self, store: Store, users: Rows | int, items: Rows | int, factors: int, scale: tuple[float, float] | None
    ) -> None:
        self._users, self._items = axis(store, "user", users), axis(store, "item", items)
        self.factors = factors * self.learns_items
        """How many are learned for each item."""
        self.scale = RatingScale(store, scale)
        self.arrays = Parameters(
            store.table("users", self._users, **dict.fromkeys(self.user_fields, np.float32)),
            store.table("items", self._items, **dict.fromkeys(self.item_fields, np.float32)),
            store.array("user_factors", self._users, factors, dtype=np.float32),
            store.array("item_factors", self._items, self.factors, dtype=np.float32),
            self.scale.moments,
            self.scale.bounds,
            store.array("seed", 1, dtype=np.int64),
        )

    @property
    def mean(self) -> float | None:
        """Of all ratings."""
        moments = self.scale.moments[0]
        return float(moments["mean"]) if moments["count"] else None

    @property
    def item_factors(self) -> Singles:
        return self.arrays.item_factors

    def partial_fit(self, users: ArrayLike, items: ArrayLike, ratings: ArrayLike, features: ArrayLike = ()) -> Floats:
        """Learn the ratings in order, and give what was predicted just before each."""
        values = np.array(ratings, np.float64)
        user_rows, item_rows, described = self._checked(users, items, features)
        if values.shape != user_rows.shape or np.isinf(values).any():
            raise ValueError(f"expected {len(user_rows)} finite ratings, one for each user and item")
        return self.learn(Ratings(user_rows, item_rows, values, np.full(len(values), np.nan), described))[:, PREDICTED]

    def learn(self, ratings: Ratings) -> Floats:
        """Gives a row for each rating, with the columns of `SAID`."""
        cover(self._users, ratings.users)
        cover(self._items, ratings.items)
        self._learn(ratings, said := np.empty((len(ratings.users), len(SAID))))
        return said

    def predict(self, users: ArrayLike, items: ArrayLike, features: ArrayLike = ()) -> Floats:
        """The rating that each user would give each item. Either may be -1, for one that was never seen."""
        return self._predict(*self._checked(users, items, features))

    @abstractmethod
    def _learn(self, ratings: Ratings, said: Floats) -> None: ...

    @abstractmethod
    def _predict(self, users: Ints, items: Ints, features: Floats) -> Floats: ...

    def _checked(self, users: ArrayLike, items: ArrayLike, features: ArrayLike) -> tuple[Ints, Ints, Floats]:
        user_rows, item_rows = np.array(users, np.int64), np.array(items, np.int64)
        if user_rows.ndim != 1 or user_rows.shape != item_rows.shape:
            raise ValueError(f"expected as many users as items, and got {user_rows.shape} and {item_rows.shape}")
        if user_rows.max(initial=0) >= self._users.capacity or item_rows.max(initial=0) >= self._items.capacity:
            raise ValueError(f"the model has room for {self._users.capacity} users and {self._items.capacity} items")
        described = np.array(features, np.float64, order="C") if np.size(features) else np.empty((len(user_rows), 0))
        if described.ndim != 2 or len(described) != len(user_rows):
            raise ValueError(
                f"expected a row of features for each of {len(user_rows)} items, and got {described.shape}"
            )
        return user_rows, item_rows, described


@inlined
def tally(user: Record, item: Record, moments: Record, bounds: Floats, rating: float, replaced: float) -> None:
    """Count a rating, and put it in the item's mean, in place of the earlier one `replaced` unless that is NaN."""
    # The mean is clipped too: it may hold an absurd rating that came before the scale was known.
    old = mean = clip(moments, bounds, item["mean"]) if item["rated"] else 0.0
    if math.isnan(replaced) or not item["rated"]:
        user["rated"] += 1
        item["rated"] += 1
    else:
        old = clip(moments, bounds, replaced)
    item["mean"] = mean + (clip(moments, bounds, rating) - old) / item["rated"]
