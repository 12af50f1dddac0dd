"""Which item a user will want next, learned online from their latest items and from what is popular now."""

import math
from typing import NamedTuple

import numpy as np

from streamd.learn.compiled import Flags, Floats, Int32s, Ints, compiled
from streamd.learn.recommender import history
from streamd.learn.recommender.content import Content, Descriptions, empty_profile, fill_profile, match, unlist
from streamd.learn.recommender.history import Histories, is_hidden, mark_of, pull_of, row_of
from streamd.learn.recommender.rows import Singles, Table, cover, scatter
from streamd.learn.recommender.signals import (
    EVENTS,
    FOLLOWERS,
    HALF_LIVES,
    ITEMS,
    KINDS,
    LIKES,
    MATCH,
    NOW,
    SEED,
    SQUARES,
    TERMS,
    Tables,
    add_follower,
    fill_taste,
    kind_of,
)
from streamd.learn.recommender.simd import WIDTH
from streamd.learn.recommender.softmax import SHARED, Workspace, descend, draw_rivals
from streamd.learn.state import State, Stateful

BYTES_PER_ITEM = 4 * (WIDTH + 4 + 1)
BYTES_PER_LIST = 4 * (1 + FOLLOWERS)
_LEADERS = 3  # a liked item follows this many before it
_RECENT = 4096
_GROWTH = tuple(2 ** (1 / half_life) for half_life in HALF_LIVES)


class Actions(NamedTuple):
    """n things that users did, in order."""

    users: Ints
    new_user: Flags
    """The row has a new owner: clear it first."""
    entries: Ints
    """The item, and what the user thought of it: see `history`."""
    new_item: Flags
    times: Ints


class Ranker(Stateful):
    """Scores item j for a user as

        Σₘ wₘ·log(0.1 + countₘ(j)) + g·h·Vⱼ + v·log(1 + votes(j)) + c·match(j)

    The counts of likes decay at three speeds. V is a learned vector per item, and h is a sum of the vectors of the
    user's latest liked items, in which older ones fade. Those items also vote for what others liked just after them,
    which works from the first such pair, long before the vectors do. `match` compares catalogue entries.
    """

    saved = ("histories", "content", "vectors", "counts", "marks", "followers", "units", "weights", "recent", "totals")

    def __init__(self, histories: Histories, content: Content, lists: int, personal: bool = True) -> None:
        """`lists` items have followers of their own. If not `personal`, only histories and counts are kept."""
        items = len(content.status.values)
        self.histories, self.content, self.personal = histories, content, personal
        self.vectors, self.counts = Table(items, WIDTH * personal), Table(items, 4)
        self.marks, self.followers = Table(items, 1, np.int32), Table(lists, (1 + FOLLOWERS) * personal, np.int32)
        self.units: Singles = np.ones(3, np.float32)
        self.weights: Singles = np.ones((2, len(KINDS), TERMS), np.float32)
        self.weights[0] = 1 / 3, 1 / 3, 1 / 3, 1, 1, 3
        self.recent: Int32s = np.zeros(_RECENT, np.int32)
        self.totals: Ints = np.zeros(5, np.int64)
        self.arrays = Tables(
            self.vectors.values,
            self.counts.values,
            self.units,
            self.marks.values,
            self.followers.values,
            self.weights,
            self.recent,
            np.zeros(SHARED, np.int32),
            self.totals,
        )
        self._item_tables = (self.vectors, self.counts, self.marks, *content.tables)
        self._scratch = (Workspace.new(), content.new_profile())

    def learn(self, actions: Actions, items: Ints) -> tuple[Floats, Flags, Singles]:
        """Learn in order. `items` are the rows in the entries.

        Gives for each action the rating that it replaces, whether the user was new, and the item's features.
        """
        cover(actions.users, self.histories.users)
        cover(items, *self._item_tables)
        return _learn(self.arrays, self.content.arrays, *self.histories.arrays, *self._scratch, actions)

    def admit(self, items: Ints, new: Flags, marks: Ints) -> None:
        """Give rows to items that nobody has acted on, as `learn` does for the others."""
        cover(items, *self._item_tables)
        _admit_all(self.arrays, self.content.arrays, items, new, marks)

    def state(self) -> State:
        self.followers.rows_used = min(self.marks.rows_used, len(self.followers.values))
        return super().state()

    def restore(self, state: State) -> None:
        # Followers are soon learned again, so less `memory` may cut them short.
        followers = {"values": state["followers"]["values"][: len(self.followers.values)]}
        super().restore(state | {"followers": followers})
        self.arrays.tallies[:] = np.bincount(self.recent[: self.totals[LIKES]] % SHARED, minlength=SHARED)


@compiled
def _admit(tables: Tables, content: Descriptions, item: int, mark: int) -> None:
    for column in range(tables.vectors.shape[1]):
        tables.vectors[item, column] = 0
    for column in range(4):
        tables.counts[item, column] = 0
    tables.marks[item, 0] = mark
    tables.totals[ITEMS] = max(tables.totals[ITEMS], item + 1)
    unlist(content, item)


@compiled
def _admit_all(tables: Tables, content: Descriptions, items: Ints, new: Flags, marks: Ints) -> None:
    for i in range(len(items)):
        if new[i]:
            _admit(tables, content, items[i], marks[i])


@compiled
def _count(tables: Tables, item: int, size: float) -> None:
    _, counts, units, _, _, _, recent, tallies, totals = tables
    for m in range(3):
        counts[item, m] += size * units[m]
        units[m] *= _GROWTH[m]
        if units[m] > 1e30:
            for row in range(totals[ITEMS]):
                counts[row, m] = counts[row, m] / units[m] if counts[row, m] > 1e24 else 0
            units[m] = 1
    place = totals[LIKES] % _RECENT
    if totals[LIKES] >= _RECENT:
        tallies[recent[place] & (SHARED - 1)] -= 1
    recent[place] = item
    tallies[item & (SHARED - 1)] += 1
    totals[LIKES] += 1


@compiled
def _learn(
    tables: Tables,
    content: Descriptions,
    users: Int32s,
    pool_totals: Ints,
    pool: Ints,
    work: Workspace,
    profile: Singles,
    actions: Actions,
) -> tuple[Floats, Flags, Singles]:
    vectors, counts, _, marks, followers, _, _, _, totals = tables
    categories, features = content.categories, content.features
    size = len(actions.users)
    replaced, newcomer = np.empty(size), np.empty(size, np.bool_)
    described = np.empty((size, features.shape[1]), np.float32)

    for n in range(size):
        user, entry = actions.users[n], actions.entries[n]
        item, pull = row_of(entry), pull_of(entry)
        totals[EVENTS] += 1
        if actions.new_user[n]:
            history.erase(users, pool_totals, pool, user)
        if actions.new_item[n]:
            _admit(tables, content, item, mark_of(entry))
        for f in range(features.shape[1]):
            described[n, f] = features[item, f]
        past = pool[users[user, history.START] : users[user, history.START] + users[user, history.LENGTH]]
        at = history.position(past, entry)
        newcomer[n], replaced[n] = len(past) == 0, math.nan
        if at >= 0:
            replaced[n] = history.rating_of(past[at])
            entry = history.merge(past[at], entry)
            if not pull_of(entry) or (is_hidden(past[at]) and pull <= pull_of(past[at])):
                pull = 0  # the item is still disliked, or was not on offer, so repeating it teaches nothing

        strength = np.float32(pull / history.STRONGEST)
        if not counts[item, SQUARES]:
            counts[item, SQUARES] = 1
            scatter(vectors, item, 0, 0.1, totals[SEED:])
        if pull and vectors.shape[1] and totals[LIKES]:
            liked = fill_taste(vectors, marks, past, work.liked, work.shares, work.taste)
            count = draw_rivals(tables, work, past, item, liked)
            if len(profile):
                fill_profile(content, work.liked[:liked], work.shares[:liked], profile)
                for r in range(count):
                    work.terms[MATCH, r] = match(categories, features, profile, work.rivals[r])
                empty_profile(categories, work.liked[:liked], profile)
            descend(tables, work, kind_of(liked, users[user, history.SECOND], totals[NOW]), liked, count, strength)  # type: ignore[arg-type]
            for leader in range(min(liked, _LEADERS)):
                add_follower(followers, marks, work.liked[leader], item)
        if pull:
            _count(tables, item, strength * strength)  # type: ignore[arg-type]
        history.record(users, pool_totals, pool, user, entry, at)
        users[user, history.SECOND] = totals[NOW] = actions.times[n] // 1000
    return replaced, newcomer, described
