"""The lists that queries answer with."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamd.errors import InvalidRequestError, NotFoundError
from streamd.learn.compiled import Ints
from streamd.learn.recommender import history
from streamd.learn.recommender.scoring import BARRED, Scorer, Scores
from streamd.pipelines.recommender.catalogue import category_hash
from streamd.pipelines.recommender.settings import LONGEST_LIST
from streamd.pipelines.recommender.store import Store, marks_of

NEW_ITEM_PLACES = slice(4, None, 10)
"""The places in a personal list that go to items that nobody has acted on yet, if they match the user's taste."""
LEAST_MATCH = 0.3


class Wanted(NamedTuple):
    """What a list must be like."""

    n: int = 10
    category: Sequence[str] = ()
    """Items in any of these."""
    exclude: Sequence[str] = ()
    candidates: Sequence[str] | None = None
    """Only these."""


class Picks(NamedTuple):
    items: Ints
    scores: list[float]
    source: str
    """Of the items that somebody has acted on."""
    described: bool = False
    """Whether the catalogue chose the others."""
    unknown: Sequence[str] = ()
    """Candidates that the pipeline has never seen, which come last."""


class Lists:
    """Reads a store, and never changes it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._scorer = Scorer(store.ranker)

    def for_user(self, user: int, wanted: Wanted) -> Picks:
        store = self._store
        if store.ranker.personal or user < 0:
            scores = self._scorer.for_user(user)
        else:
            items = np.arange(store.items.rows_used)
            ratings = np.nan_to_num(store.predict(np.full(len(items), user), items)).astype(np.float32)
            scores = Scores(ratings, True, ratings[:0])
        return self._pick(scores, wanted, store.histories.of(user))

    def for_visitor(self, seen: Sequence[str], wanted: Wanted) -> Picks:
        """For someone who has just liked these items, the latest last."""
        rows = self._rows(seen)
        marks, ones = self._store.ranker.marks.values[rows, 0].astype(np.int64), np.ones(len(rows), np.int64)
        entries = history.make_entries(marks, rows, np.full(len(rows), np.nan), history.STRONGEST * ones, ones)
        return self._pick(self._scorer.for_entries(entries), wanted, entries)

    def similar(self, item: str, wanted: Wanted) -> Picks:
        store, row = self._store, int(self._store.items.find([item])[0])
        if row < 0:
            raise NotFoundError("the pipeline has not seen this item")
        scores = self._scorer.like(row)
        if store.ratings and not store.ranker.personal and store.ratings.factors:
            factors = store.ratings.item_factors[: len(scores.values)]
            scores.values[:] -= np.linalg.norm(factors - factors[row], axis=1)
        if not scores.values.any():  # nothing is known of the item
            scores = self._scorer.for_entries()
        scores.values[row] = BARRED
        items = self._scorer.best(scores.values, *self._filter(scores, wanted, store.histories.of(-1)))
        source = "similar" if scores.personal else "popular"
        return Picks(items, scores.values[items].tolist(), source, len(scores.matches) > 0)

    def baseline(self, user: int, n: int) -> Ints:
        """The items that were liked most of late, but for those hidden from the user."""
        return self._scorer.best(self._scorer.by_recent_count(), n, self._store.histories.of(user))

    def answer(self, picks: Picks, user: int = -1) -> dict[str, list[dict[str, object]]]:
        ratings = self._store.predict(np.full(len(picks.items), user), picks.items)
        sources = np.where(picks.described & ~self._scorer.acted_on(picks.items), "content", picks.source)
        rows = [
            *zip(self._store.items.names(picks.items), picks.scores, ratings.tolist(), sources.tolist(), strict=True)
        ]
        rows += [(item, min(picks.scores, default=0.0), math.nan, "unknown") for item in picks.unknown]
        return {
            "items": [
                {"item": item, "score": score, "rating": None if math.isnan(rating) else rating, "source": source}
                for item, score, rating, source in rows
            ]
        }

    def _rows(self, items: Sequence[str]) -> Ints:
        rows = self._store.items.find(list(items))
        return rows[rows >= 0]

    def _filter(self, scores: Scores, wanted: Wanted, entries: Ints) -> tuple[int, Ints, Ints]:
        """Bar what is not wanted, and give the arguments of `Scorer.best` that do the rest."""
        if not 1 <= wanted.n <= LONGEST_LIST:
            raise InvalidRequestError(f"`n` must be from 1 to {LONGEST_LIST}")
        if wanted.category and not self._store.content.categories.values.shape[1]:
            raise InvalidRequestError("to filter by category, the pipeline needs a `catalogue` with `categories`")
        if wanted.exclude:
            scores.values[self._rows(wanted.exclude)] = BARRED
        if wanted.candidates is not None:
            rows = self._rows(wanted.candidates)
            kept = scores.values[rows]
            scores.values[:] = BARRED
            scores.values[rows] = kept
        return wanted.n, entries, np.array([*map(category_hash, wanted.category)], np.int64)

    def _pick(self, scores: Scores, wanted: Wanted, entries: Ints) -> Picks:
        n, *limits = self._filter(scores, wanted, entries)
        items = self._scorer.best(scores.values, n, *limits)
        values = scores.values[items].tolist()
        places = range(len(items))[NEW_ITEM_PLACES]
        if len(scores.matches) and places and wanted.candidates is None:
            # With no counts they can hardly outscore the others, and unless they are shown they never get any.
            new = self._scorer.best(self._scorer.untried(scores, LEAST_MATCH), len(places), *limits)
            ordered = items.tolist()
            for place, item in zip(places, new.tolist(), strict=False):
                if item not in ordered[:place]:
                    ordered = [*ordered[:place], item, *(other for other in ordered[place:] if other != item)]
            items = np.array(ordered[: len(items)], np.int64)
        source = "personal" if scores.personal else "popular"
        return Picks(items, values, source, len(scores.matches) > 0, self._unknown(wanted, entries)[: n - len(items)])

    def _unknown(self, wanted: Wanted, entries: Ints) -> list[str]:
        if not wanted.candidates or wanted.category:
            return []
        excluded = set(wanted.exclude)
        names = pa.array([name for name in dict.fromkeys(wanted.candidates) if name not in excluded], pa.string())
        hidden = np.isin(marks_of(names), history.hidden_marks(entries))  # such an item was evicted
        return list(names.filter((self._store.items.find(names) < 0) & ~hidden).to_pylist())
