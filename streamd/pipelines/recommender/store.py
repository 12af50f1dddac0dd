"""Everything that a recommender holds, with `memory` divided among users, items and histories."""

import numpy as np

from streamd.engine.keys import BYTES_PER_KEY, KeyTable
from streamd.events.texts import Texts, hashes
from streamd.learn.compiled import Flags, Floats, Int32s, Ints
from streamd.learn.recommender import biased, history, ranker
from streamd.learn.recommender.content import Content
from streamd.learn.recommender.history import Histories
from streamd.learn.recommender.ratings import RatingModel, Ratings
from streamd.learn.recommender.rows import Singles
from streamd.learn.recommender.textbook import CollaborativeFilter, ContentFilter
from streamd.learn.state import Stateful
from streamd.pipelines.recommender.settings import RecommenderSettings

ITEM_SHARE, USER_SHARE, HISTORY_SHARE, FOLLOWER_SHARE = 0.463, 0.285, 0.228, 0.024
"""Of `memory`. By default they hold a million items, a million users and over ten million of their ratings."""


class Store(Stateful):
    saved = ("users", "items", "ranker", "ratings")

    def __init__(self, settings: RecommenderSettings) -> None:
        catalogue = settings.catalogue
        described = (bool(catalogue.categories), len(catalogue.features)) if catalogue else (False, 0)
        self._content_based = settings.model == "content"
        factors = 1 + described[1] if self._content_based else settings.factors
        per_user = BYTES_PER_KEY + history.BYTES_PER_USER
        per_item = BYTES_PER_KEY + ranker.BYTES_PER_ITEM + Content.bytes_per_item(*described)
        if settings.rating:
            per_user += 4 * (biased.USER_COLUMNS + factors)
            per_item += 4 * (biased.ITEM_COLUMNS + factors)
        users = max(1, int(settings.memory * USER_SHARE / per_user))
        items = max(1, min(int(settings.memory * ITEM_SHARE / per_item), history.MOST_ITEMS))
        entries = min(int(settings.memory * HISTORY_SHARE / history.BYTES_PER_ENTRY), 2**31 - 1)

        self.users, self.items = KeyTable(users), KeyTable(items)
        self.histories, self.content = Histories(users, entries), Content(items, *described)
        lists = int(settings.memory * FOLLOWER_SHARE / ranker.BYTES_PER_LIST)
        self.ranker = ranker.Ranker(self.histories, self.content, lists, settings.ranker)
        self.ratings: RatingModel | None = None
        if settings.rating and settings.model == "biased":
            self.ratings = biased.BiasedFactors(users, items, factors, settings.scale)
        elif settings.rating:
            form = ContentFilter if self._content_based else CollaborativeFilter
            self.ratings = form(users, items, factors, settings.scale, settings.learning_rate, settings.l2)

    def learn(self, users: Texts, items: Texts, ratings: Floats, pulls: Ints, hidden: Ints, times: Ints) -> Floats:
        """Learn events in order; `history` says what a pull is. Gives what `RatingModel.learn` does, or NaNs."""
        (user_rows, new_user), (item_rows, new_item) = self.users.assign(users), self.items.assign(items)
        entries = history.make_entries(marks_of(items), item_rows, ratings, pulls, hidden)
        actions = ranker.Actions(user_rows, new_user, entries, new_item, times)
        replaced, new_user, stored = self.ranker.learn(actions, item_rows)
        if not self.ratings:
            return np.full((len(ratings), 3), np.nan)
        features = self._rating_features(stored)
        return self.ratings.learn(Ratings(user_rows, item_rows, ratings, replaced, new_user, new_item, features))

    def describe(self, items: Texts, available: Flags, bounds: Ints, categories: Int32s, features: Floats) -> None:
        """Take in catalogue entries, as `Content.describe` does."""
        rows, new = self.items.assign(items)
        self.ranker.admit(rows, new, marks_of(items))
        self.content.describe(rows, available, bounds, categories, features)
        if self.ratings:
            self.ratings.items.values[rows[new]] = 0

    def forget(self, user: str) -> bool:
        """Zero the user's id, vector and history. Gives whether they were known."""
        if (row := self.users.remove(user)) >= 0:
            self.histories.forget(row)
            if self.ratings:
                self.ratings.users.values[row] = 0
        return row >= 0

    def find_users(self, users: Texts | list[str]) -> Ints:
        """The row of each user, or -1 if they are unknown or their history was evicted."""
        rows = self.users.find(users)
        rows[self.histories.users.values[rows, history.LENGTH] == 0] = -1
        return rows

    def predict(self, users: Ints, items: Ints) -> Floats:
        """Ratings, or NaN for implicit feedback."""
        if not self.ratings:
            return np.full(len(items), np.nan)
        if not self._content_based:
            return self.ratings.predict(users, items)
        features = self.content.features.values[items]
        features[items < 0] = np.nan
        return self.ratings.predict(users, items, self._rating_features(features))

    def _rating_features(self, stored: Singles) -> Floats:
        """What the content-based form takes for x: 1, then the features as the catalogue gave them."""
        if not self._content_based:
            return np.empty((len(stored), 0))
        return np.column_stack((np.ones(len(stored)), np.sinh(stored, dtype=np.float64).clip(-1e15, 1e15)))


def marks_of(items: Texts) -> Ints:
    """A short hash of each id, never 0."""
    return (hashes(items) % np.uint64(history.MARKS - 1)).view(np.int64) + 1
