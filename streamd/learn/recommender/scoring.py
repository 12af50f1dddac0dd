"""Exact scores for every item, and the best few of them."""

from typing import NamedTuple

import numpy as np

from streamd.learn.compiled import Flags, Int32s, Ints, compiled, inlined
from streamd.learn.recommender import history
from streamd.learn.recommender.content import WITHDRAWN, Descriptions, category_count, fill_profile, match
from streamd.learn.recommender.history import is_hidden, mark_of, row_of
from streamd.learn.recommender.ranker import Ranker
from streamd.learn.recommender.rows import Singles
from streamd.learn.recommender.signals import (
    CONTEXT,
    FOLLOWERS,
    MATCH,
    NOW,
    SQUARES,
    TASTE,
    VOTERS,
    VOTES,
    fill_taste,
    kind_of,
    list_followers,
    popularity,
    support,
    tagged,
)
from streamd.learn.recommender.simd import WIDTH, dot

BARRED = np.float32(-np.inf)
"""The score of an item that must not be offered."""
_NO_ENTRIES = np.zeros(0, np.int64)
_BLOCK, _PRIME = 256, 2_654_435_761


class Scores(NamedTuple):
    """A number for each item in use. The arrays are overwritten by the scorer's next call."""

    values: Singles
    personal: bool
    """Whether they depend on who asked."""
    matches: Singles
    """How well each item's catalogue entry fits; empty if that is unknown."""


class Scorer:
    """Reads a ranker, and never changes it."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        self._buffers = np.zeros((2, len(ranker.marks.values)), np.float32)
        self._votes = np.zeros(len(ranker.marks.values), np.float32)

    def for_user(self, user: int) -> Scores:
        histories = self._ranker.histories
        return self.for_entries(histories.of(user), int(histories.users.values[user, history.SECOND]))

    def for_entries(self, entries: Ints = _NO_ENTRIES, second: int | None = None) -> Scores:
        """For whoever has this history, and last acted at this time; by default, just now."""
        ranker = self._ranker
        now, profile = int(ranker.totals[NOW]), ranker.content.new_profile()
        values, matches = self._buffers[:, : ranker.marks.rows_used]
        vectors, counts, units, marks, followers, weights, *_ = ranker.arrays
        taste, liked, shares, kind = _taste(vectors, marks, entries, now if second is None else second, now)
        _fill_popularity(counts.reshape(-1), units, weights[0, kind], values)
        if len(liked) and ranker.personal:
            _add_taste(vectors, taste, weights[0, kind, TASTE], values)
            _add_votes(followers, marks, liked[:VOTERS], shares, weights[0, kind, VOTES], self._votes, values)
        if not (len(liked) and len(profile)):
            return Scores(values, len(liked) > 0 and ranker.personal, matches[:0])
        _add_matches(ranker.content.arrays, liked, shares, profile, weights[0, kind, MATCH], matches, values)
        return Scores(values, True, matches)

    def by_recent_count(self) -> Singles:
        """The naive baseline."""
        return self._ranker.counts.values[: self._ranker.marks.rows_used, 1].copy()

    def like(self, item: int) -> Scores:
        """The cosine of each item's vector with this one's, as far as both are trained, plus their catalogue match."""
        ranker = self._ranker
        values, matches = self._buffers[:, : ranker.marks.rows_used]
        values[:] = 0
        if ranker.personal:
            _cosines(ranker.vectors.values, ranker.counts.values, item, values)
        if not len(profile := ranker.content.new_profile()):
            return Scores(values, True, matches[:0])
        whole = np.ones(1, np.float32)
        _add_matches(ranker.content.arrays, np.array([item]), whole, profile, whole[0], matches, values)
        return Scores(values, True, matches)

    def untried(self, scores: Scores, least_match: float) -> Singles:
        """The matches, in place, barring the poor ones and every item that is barred or has been acted on."""
        _bar_tried(self._ranker.counts.values, scores.values, least_match, scores.matches)
        return scores.matches

    def acted_on(self, items: Ints) -> Flags:
        return np.asarray(self._ranker.counts.values[items, SQUARES], np.bool_)

    def best(self, values: Singles, n: int, entries: Ints = _NO_ENTRIES, categories: Ints = _NO_ENTRIES) -> Ints:
        """The n items of highest score that are on offer, not hidden by `entries`, and in any of the `categories`."""
        ranker = self._ranker
        gone = _bar_hidden(ranker.marks.values, entries, values)
        if len(gone):
            gone.sort()
        return _best(values, n, ranker.marks.values, gone, ranker.content.arrays, categories)


@compiled
def _taste(vectors: Singles, marks: Int32s, entries: Ints, second: int, now: int) -> tuple[Singles, Ints, Singles, int]:
    liked, shares = np.empty(CONTEXT, np.int64), np.empty(CONTEXT, np.float32)
    taste = np.empty((1, WIDTH), np.float32)
    found = fill_taste(vectors, marks, entries, liked, shares, taste)
    return taste, liked[:found], shares[:found], kind_of(found, second, now)


@compiled
def _fill_popularity(counts: Singles, units: Singles, weights: Singles, values: Singles) -> None:
    one = np.float32(1)
    fast, medium, slow, a, b, c = one / units[0], one / units[1], one / units[2], weights[0], weights[1], weights[2]
    # Reading every number of a flat array, even the unused fourth, lets the compiler load whole vectors.
    for j in range(len(values)):
        values[j] = (
            a * popularity(counts[4 * j], fast)
            + b * popularity(counts[4 * j + 1], medium)
            + c * popularity(counts[4 * j + 2], slow)
            + np.float32(0) * counts[4 * j + 3]
        )


@compiled
def _add_taste(vectors: Singles, taste: Singles, gain: float, values: Singles) -> None:
    for j in range(len(values)):
        values[j] += gain * dot(taste, 0, vectors, j)


@compiled
def _add_votes(
    followers: Int32s, marks: Int32s, voters: Ints, shares: Singles, weight: float, votes: Singles, values: Singles
) -> None:
    """`votes` is zeros, before and after."""
    followed = np.empty(len(voters) * FOLLOWERS, np.int64)
    list_followers(followers, marks, voters, followed)
    for at, item in enumerate(followed):
        if item >= 0 and item == tagged(marks, int(item >> 8)):
            votes[item >> 8] += shares[at // FOLLOWERS]
    for item in followed:
        if item >= 0:
            values[item >> 8] += weight * support(votes[item >> 8])
            votes[item >> 8] = 0


@compiled
def _add_matches(
    content: Descriptions,
    items: Ints,
    shares: Singles,
    profile: Singles,
    weight: float,
    matches: Singles,
    values: Singles,
) -> None:
    fill_profile(content, items, shares, profile)
    categories, features = content.categories, content.features
    for j in range(len(matches)):
        matches[j] = match(categories, features, profile, j)
        values[j] += weight * matches[j]


@compiled
def _bar_tried(counts: Singles, values: Singles, least: float, matches: Singles) -> None:
    for j in range(len(matches)):
        if matches[j] < least or counts[j, SQUARES] or values[j] == BARRED:
            matches[j] = BARRED


@compiled
def _cosines(vectors: Singles, counts: Singles, item: int, values: Singles) -> None:
    one, tiny = np.float32(1), np.float32(1e-12)
    own = (one - one / max(counts[item, SQUARES], one)) / np.sqrt(dot(vectors, item, vectors, item) + tiny)
    for j in range(len(values)):
        trained = one - one / max(counts[j, SQUARES], one)
        values[j] = own * trained * dot(vectors, item, vectors, j) / np.sqrt(dot(vectors, j, vectors, j) + tiny)


@compiled
def _bar_hidden(marks: Int32s, entries: Ints, values: Singles) -> Ints:
    """Gives the marks of hidden items that have lost their row: they may be back in another."""
    gone, count = np.empty(len(entries), np.int64), 0
    for entry in entries:
        if is_hidden(entry):
            if marks[row_of(entry), 0] == mark_of(entry):
                values[row_of(entry)] = BARRED
            else:
                gone[count] = mark_of(entry)
                count += 1
    return gone[:count]


@inlined
def _holds(ordered: Ints, value: int) -> bool:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low < len(ordered) and ordered[low] == value


@compiled
def _best(values: Singles, n: int, marks: Int32s, gone: Ints, content: Descriptions, wanted: Ints) -> Ints:
    status, categories, checks, _, _ = content
    best, count, least = np.empty(n, np.int64), 0, BARRED
    blocks = -(-len(values) // _BLOCK)
    for turn in range(blocks):
        # Blocks are taken out of order: newer items often score higher, and in order each would displace the last.
        start = turn * _PRIME % blocks * _BLOCK
        block, contenders = values[start : start + _BLOCK], 0
        for at in range(len(block)):
            contenders += block[at] > least
        for j in range(start, start + len(block) if contenders else start):
            if not values[j] > least or status[j, 0] == WITHDRAWN:
                continue
            fits = len(wanted) == 0
            for category in wanted:
                for c in range(1, category_count(categories, j) + 1):
                    if categories[j, c] == category & 0xFFFF:
                        fits |= checks[j, c] == category >> 16
            if fits and not _holds(gone, marks[j, 0]):
                at = min(count, n - 1)
                while at and values[best[at - 1]] < values[j]:
                    best[at] = best[at - 1]
                    at -= 1
                best[at], count = j, min(count + 1, n)
                if count == n:
                    least = values[best[n - 1]]
    return best[:count]
