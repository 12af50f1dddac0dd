"""Everything that a recommender holds, and how events and catalogue records get into it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamd.compiled import Flags, Floats, Ints
from streamd.events.texts import Texts
from streamd.learn.recommender import BiasedFactors, CollaborativeFilter, ContentFilter, history
from streamd.learn.recommender.content import Listings, Source
from streamd.learn.recommender.history import Histories
from streamd.learn.recommender.pairs import LEAST_SLOTS, Pairs
from streamd.learn.recommender.ranker import Actions, Ranker
from streamd.learn.recommender.ratings import SAID, RatingModel, Ratings
from streamd.pipelines.recommender.items import Items, marks_of
from streamd.pipelines.recommender.people import People
from streamd.pipelines.recommender.room import runs
from streamd.pipelines.recommender.settings import RecommenderSettings
from streamd.state import Store
from streamd.state.store import MOST_ROWS

ITEM_SHARE, USER_SHARE, HISTORY_SHARE, PAIR_SHARE, WITHDRAWN_SHARE = 44, 28, 17, 9, 3
"""Of `memory`. By default they hold over a million items, a million users and ten million of their ratings."""
LARGEST_FEATURE = 1e15
"""In the content-based form, so that its square is within the range of a float32."""


class Doings(NamedTuple):
    """n events, in order. One whose item is null only says who its visitor is."""

    people: Sequence[Texts]
    """A column for each of the settings' `personal_fields`."""
    items: Texts
    ratings: Floats
    pulls: Ints
    """See `history`."""
    hidden: Flags
    times: Ints

    def cut(self, part: slice) -> "Doings":
        return Doings([ids[part] for ids in self.people], *(column[part] for column in self[1:]))  # type: ignore[arg-type]


class Holdings:
    def __init__(self, settings: RecommenderSettings, store: Store) -> None:
        self.people = People(store, USER_SHARE, joining=len(settings.personal_fields()) > 1)
        self.items = Items(store, settings, ITEM_SHARE, WITHDRAWN_SHARE)
        users, items, self.content = self.people.rows, self.items.rows, self.items.content
        self.histories = Histories(store.scope("histories"), users, items, HISTORY_SHARE, MOST_ROWS)
        pairs = Pairs(store.scope("pairs"), items, PAIR_SHARE, MOST_ROWS if settings.ranker else LEAST_SLOTS)
        self.ranker = Ranker(store.scope("ranker"), items, self.histories, self.content, pairs, settings.ranker)
        self._content_based, self.ratings = settings.model == "content", None
        if settings.rating:
            self.ratings = self._rating_model(settings, store.scope("ratings"))

    def learn(self, doings: Doings) -> Floats:
        """Gives what `RatingModel.learn` does, or NaNs."""
        said, marks = np.full((len(doings.items), len(SAID)), np.nan), marks_of(doings.items)
        people, items = self.people.demand(doings.people), self.items.demand(doings.items)
        for run in runs(len(said), people, items):
            (users, joining), rows = self.people.identify(people.assign(run).rows), self.items.assign(items, run)
            ratings, acted = doings.ratings[run], rows >= 0
            entries = history.make_entries(marks[run], rows, ratings, doings.pulls[run], doings.hidden[run]) * acted
            replaced = self.ranker.learn(Actions(users, joining, entries, doings.times[run] // 1000))
            if self.ratings:
                rated = slice(None) if acted.all() else acted
                given = users[rated], rows[rated], ratings[rated], replaced[rated], self._features(rows[rated])
                said[run][rated] = self.ratings.learn(Ratings(*given))
        return said

    def describe(self, source: Source, ids: Texts, listings: Listings) -> Flags:
        """Take in catalogue records. Gives those refused for having too many categories."""
        refused, demand, marks = np.zeros(len(ids), np.bool_), self.items.demand(ids), marks_of(ids)
        for run in runs(len(ids), demand):
            self.ranker.admit(rows := self.items.assign(demand, run), marks[run])
            refused[run] = self.items.describe(source, rows, listings.cut(run))
        return refused

    def predict(self, users: Ints, items: Ints) -> Floats:
        """Ratings, or NaN for implicit feedback."""
        return (
            self.ratings.predict(users, items, self._features(items)) if self.ratings else np.full(len(items), np.nan)
        )

    def _rating_model(self, settings: RecommenderSettings, store: Store) -> RatingModel:
        users, items, rates = self.people.rows, self.items.rows, (settings.learning_rate, settings.l2)
        if settings.model == "biased":
            return BiasedFactors(users, items, settings.factors, settings.scale, store=store)
        if settings.model == "collaborative":
            return CollaborativeFilter(users, items, settings.factors, settings.scale, *rates, store=store)
        return ContentFilter(users, items, 1 + len(settings.item_features), settings.scale, *rates, store=store)

    def _features(self, items: Ints) -> Floats:
        """What the content-based form takes for x: 1, then the features as the catalogue gave them."""
        if not self._content_based:
            return np.empty((len(items), 0))
        values = np.where(
            items < 0, np.nan, self.content.arrays.values[:, items].clip(-LARGEST_FEATURE, LARGEST_FEATURE)
        )
        return np.ascontiguousarray(np.vstack((np.ones(len(items)), values)).T)
