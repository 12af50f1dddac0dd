"""Exact scores for the items: for a user, or beside another item."""

import numpy as np

from streamd.compiled import Array, Flags, Floats, Int32s, Ints, compiled, inlined, uncounted
from streamd.learn.recommender import history
from streamd.learn.recommender.content import BARRED, Descriptions, fill_profile, match
from streamd.learn.recommender.history import is_hidden, row_of
from streamd.learn.recommender.judge import Judge, weigh
from streamd.learn.recommender.pairs import MOST_COMPANIONS, Company
from streamd.learn.recommender.ranker import Ranker
from streamd.learn.recommender.rows import Record, Singles
from streamd.learn.recommender.selection import NO_ENTRIES, Scores
from streamd.learn.recommender.signals import (
    LEADERS,
    LOOK_BACK,
    Candidates,
    Context,
    Tables,
    add_own,
    add_pair,
    fill_context,
    finish_terms,
    is_current,
    one_like,
    popularity,
    say_of,
)
from streamd.learn.recommender.simd import WIDTH, dot

_DOUBT = 10
"""Beside another, an item counts as having this many more likes, so that one chance pair puts no rare one first."""
_MOST_UNTRIED = 20_000
"""How many items are searched for those that nobody has acted on."""
_LEAST_LENGTH = np.float32(1e-12)
"""An item that nobody has acted on has a vector of zeros."""


class Scorer:
    """Reads a ranker, and never changes it. Each call overwrites the scores that the last one gave."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._tables = ranker, ranker.tables
        self._values = np.zeros((2, ranker.items.capacity), np.float32)
        self._places = np.zeros(ranker.items.capacity, np.int32)
        self._candidates = Candidates.new(LEADERS * MOST_COMPANIONS + LOOK_BACK)
        self._context = Context.new(ranker.content.new_profile())

    def for_user(self, user: int = -1, cart: Ints = NO_ENTRIES) -> Scores:
        """For a user, or -1 for someone unknown, who has just gone on to like the items of the `cart`."""
        ranker, context = self._ranker, self._fresh_context()
        entries, visit = self._history(user, cart)
        values, liked = (
            self._zeros().values,
            _fill_context(self._tables, ranker.content.arrays, context, entries, visit),
        )
        weights = ranker.judge.weights[context.asker["kind"][0]]
        _fill_popularity(self._tables, weights, values)
        if not liked:
            return Scores(values, context, entries)
        if not ranker.personal:
            return Scores(values, context, entries, 0.0, float(weights["match"]) * bool(ranker.content.best_match))
        known = self._tables, ranker.content.arrays, ranker.pairs.arrays, ranker.judge
        _weigh_evidence(*known, context, entries, self._candidates, self._places, values)
        return Scores(values, context, entries, float(weights["taste"]), float(weights["match"]))

    def given(self, values: Singles, user: int, cart: Ints = NO_ENTRIES) -> Scores:
        """Scores from elsewhere, for the same user."""
        return Scores(values, self._fresh_context(), self._history(user, cart)[0])

    def by_recent_count(self, user: int) -> Scores:
        """The naive baseline."""
        return self.given(self._tables.counts[1, : self._ranker.items.used].copy(), user)

    def like(self, item: int) -> Scores:
        """The cosine of each item's vector with this one's, as far as both can be trusted, plus that of their likes and
        their catalogue match."""
        ranker, context, scores = self._ranker, self._fresh_context(), self._zeros()
        if ranker.personal:
            _cosines(self._tables, item, scores.values)
            companions, cosines = self._companions(item)
            scores.values[companions] += cosines
        _fill_context(self._tables, ranker.content.arrays, context, *self._history(-1, np.array([item])))
        return scores._replace(match=float(ranker.content.describes(item)))

    def together(self, item: int) -> Scores:
        """The cosine of the item's likes with each companion's, over their pairs. Other items are barred."""
        self._fresh_context()
        scores, (companions, cosines) = self._zeros(), self._companions(item)
        scores.values[:] = BARRED
        scores.values[companions] = cosines
        return scores

    def untried(self, scores: Scores, least_match: float) -> Scores:
        """The matches of items that nobody has acted on, barring the poor ones and those that `scores` bars."""
        matches = self._values[1, : len(scores.values)]
        matches[:] = BARRED
        _match_untried(self._tables, self._ranker.content.arrays, scores.context, scores.values, least_match, matches)
        return Scores(matches, scores.context, scores.entries)

    def acted_on(self, items: Ints) -> Flags:
        return np.asarray(self._tables.items["squares"][items], np.bool_)

    def _companions(self, item: int) -> tuple[Int32s, Floats]:
        companions, likes = self._ranker.pairs.of(item), self._tables.counts[-1]
        doubt = _DOUBT * self._tables.totals["usual_like"][0] * self._tables.units[-1]
        sizes = np.sqrt((likes[companions["item"]] + doubt) * (likes[item] + doubt))
        return companions["item"], companions["together"] / sizes

    def _zeros(self) -> Scores:
        values = self._values[0, : self._ranker.items.used]
        values[:] = 0
        return Scores(values, self._context)

    def _fresh_context(self) -> Context:
        self._context.profile.weights[:], self._context.asker[:] = 0, 0
        return self._context

    def _history(self, user: int, cart: Ints) -> tuple[Ints, Array]:
        histories = self._ranker.histories
        entries, visit = histories.of(user), np.zeros(1, histories.arrays.visits.dtype)
        if user >= 0:
            visit[0] = histories.arrays.visits[user]
        if len(cart):
            cart = cart[np.sort(len(cart) - 1 - np.unique(cart[::-1], return_index=True)[1])]  # each where it came last
            marks, pulls = self._tables.items["mark"][cart].astype(np.int64), np.full(len(cart), history.STRONGEST)
            latest = history.make_entries(marks, cart, np.full(len(cart), np.nan), pulls, pulls > 0)
            entries = history.followed_by(entries, latest)
            _extend_visit(visit, int(self._tables.totals["second"][0]), len(cart))
        return entries, visit


@compiled
def _extend_visit(visit: Array, second: int, items: int) -> None:
    for _ in range(items):
        history.extend_visit(visit[0], second, 0)


@uncounted
def _fill_context(tables: Tables, content: Descriptions, context: Context, entries: Ints, visit: Array) -> int:
    liked = fill_context(tables, context, entries, visit[0])
    fill_profile(content, context.liked[:liked], context.shares[:liked], context.profile)
    return liked


@compiled
def _fill_popularity(tables: Tables, weights: Record, values: Singles) -> None:
    now, lately, ever, per_unit = tables.counts[0], tables.counts[1], tables.counts[2], np.float32(1) / tables.units
    a, b, c = weights["popular_now"], weights["popular_lately"], weights["popular_ever"]
    x, y, z = per_unit[0], per_unit[1], per_unit[2]
    for j in range(len(values)):
        values[j] = a * popularity(now[j], x) + b * popularity(lately[j], y) + c * popularity(ever[j], z)


@inlined
def _enter(candidates: Candidates, places: Int32s, count: int, item: int) -> int:
    """Give the item a row of zeros, unless it has a row. Gives how many rows there are then."""
    if not places[item]:
        for column in range(WIDTH):
            candidates.terms[count, column] = 0
        candidates.items[count], places[item] = item, count + 1
        count += 1
    return count


@uncounted
def _weigh_evidence(
    tables: Tables,
    content: Descriptions,
    company: Company,
    judge: Judge,
    context: Context,
    entries: Ints,
    candidates: Candidates,
    places: Int32s,
    values: Singles,
) -> None:
    """Score the user's own items and their leaders' companions in full. `places` is zeros, before and after."""
    asker, count = context.asker[0], 0
    for back in range(1, min(len(entries), LOOK_BACK) + 1):
        entry = entries[len(entries) - back]
        if not is_hidden(entry) and is_current(tables, entry):
            count = _enter(candidates, places, count, row_of(entry))
            add_own(candidates.rows[places[row_of(entry)] - 1], tables, asker, entry, back)
    for n in range(min(asker["liked"], LEADERS)):
        block, say = company.pool.blocks[context.liked[n]], say_of(tables, context, n)
        for slot in company.slots[block["start"] : block["start"] + block["size"]]:
            if slot["together"] > 0:
                count = _enter(candidates, places, count, slot["item"])
                add_pair(candidates.rows[places[slot["item"]] - 1], slot["after"], slot["together"], say)
    finish_terms(tables, content, context, candidates, count)
    weights = judge.weights[asker["kind"]]
    for n in range(count):
        row, item = candidates.rows[n], candidates.items[n]
        later = weights["taste"] * row["taste"] + weights["match"] * row["match"]
        values[item], places[item] = weigh(judge.served, asker["kind"], candidates, n, context.taste, 1) - later, 0


@uncounted
def _match_untried(
    tables: Tables, content: Descriptions, context: Context, values: Singles, least: float, matches: Singles
) -> None:
    # In a large catalogue, each last item has its own stretch searched, so that every new item gets its turn.
    start = context.liked[0] * _MOST_UNTRIED % len(matches)
    for step in range(min(len(matches), _MOST_UNTRIED)):
        j = start + step - len(matches) * (start + step >= len(matches))
        if not tables.items[j]["squares"] and values[j] != BARRED:
            fit = match(content, context.profile, j)
            matches[j] = fit if fit >= least else BARRED


@inlined
def _trust(tables: Tables, item: int, doubt: float) -> float:
    """From 0, for a vector that is untrained or that few users trained, to 1; over the vector's length."""
    one, likes = np.float32(1), tables.counts[-1, item]
    trained = one - one / max(tables.items[item]["squares"], one)
    return trained * np.sqrt(likes / ((likes + doubt) * (tables.lengths[item] + _LEAST_LENGTH)))  # type: ignore[no-any-return]


@uncounted
def _cosines(tables: Tables, item: int, values: Singles) -> None:
    doubt = np.float32(_DOUBT) * one_like(tables)
    own = _trust(tables, item, doubt)  # type: ignore[arg-type]
    for j in range(len(values)):  # apart, so that this runs on vectors
        values[j] = own * _trust(tables, j, doubt)  # type: ignore[arg-type]
    for j in range(len(values)):
        values[j] *= dot(tables.vectors, item, tables.vectors, j)
