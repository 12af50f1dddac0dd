"""The evidence that an item's score is made of. Training and serving both read it through these kernels."""

import math
from typing import NamedTuple

import numpy as np

from streamd.learn.compiled import Int32s, Ints, compiled, inlined
from streamd.learn.recommender.history import mark_of, pull_of, row_of
from streamd.learn.recommender.rows import Singles
from streamd.learn.recommender.simd import WIDTH, add_scaled, rough_log

HALF_LIVES = (100.0, 2_000.0, 1_000_000.0)
"""Of an item's three counts, in likes."""
CONTEXT = 20
"""How many of a user's latest liked items make up their taste."""
FADE = 0.8
LOOK_BACK = 512
"""How many of their latest items are searched for those."""
FOLLOWERS = 31
"""How many items are remembered as having come soon after an item."""
VOTERS = 8
"""How many of the latest liked items vote for their followers."""
IDLE_SECONDS = 3600

ACTIVE, IDLE, NEW = KINDS = range(3)
"""Kinds of user. Each has its own weights."""
TASTE, VOTES, MATCH, TERMS = range(3, 7)
"""The places in a row of weights, after those of the three counts."""
SQUARES = 3
"""The last column of `counts`: 1 plus the squared gradients of the item's vector, or 0 if nobody has acted on it."""
ITEMS, LIKES, EVENTS, NOW, SEED = range(5)
"""The places in `totals`."""


class Tables(NamedTuple):
    """The arrays of a `Ranker`, for kernels."""

    vectors: Singles
    counts: Singles
    """(items, 4). Rather than decay every count at each like, later likes add more."""
    units: Singles
    """What one like adds to each count now."""
    marks: Int32s
    """(items, 1): as in a history's entries."""
    followers: Int32s
    """(lists, 1 + FOLLOWERS): the next place to write, then a ring. Past `lists` items, several share a ring."""
    weights: Singles
    """(2, kinds, TERMS): the weights, then their squared gradients."""
    recent: Int32s
    """The items of the latest likes, as a ring."""
    tallies: Int32s
    """How often each item is in `recent`."""
    totals: Ints


@inlined
def kind_of(liked: int, second: int, now: int) -> int:
    """`now` is the time of the pipeline's latest event, which is all that a query can know."""
    return NEW if not liked else IDLE if abs(np.int32(now - second)) > IDLE_SECONDS else ACTIVE


@inlined
def popularity(count: float, per_unit: float) -> float:
    return rough_log(np.float32(0.1) + count * per_unit)  # type: ignore[arg-type]


@inlined
def support(votes: float) -> float:
    return rough_log(np.float32(1) + votes)  # type: ignore[arg-type]


@inlined
def tagged(marks: Int32s, item: int) -> int:
    """The item's row above 8 bits of its mark, so that a row's next owner is not taken for it."""
    return np.int64(item) << 8 | marks[item, 0] & 0xFF  # type: ignore[no-any-return]


@inlined
def add_follower(followers: Int32s, marks: Int32s, leader: int, item: int) -> None:
    ring = leader % len(followers)
    followers[ring, 0] = followers[ring, 0] % FOLLOWERS + 1
    followers[ring, followers[ring, 0]] = tagged(marks, item) ^ marks[leader, 0] & 0xFF


@compiled
def list_followers(followers: Int32s, marks: Int32s, leaders: Ints, found: Ints) -> None:
    """Put `FOLLOWERS` items in `found` for each leader: `tagged` if they are its own, and -1 for an empty place."""
    for n, leader in enumerate(leaders):
        ring, tag = leader % len(followers), marks[leader, 0] & 0xFF
        for place in range(FOLLOWERS):
            stored = followers[ring, 1 + place]
            found[n * FOLLOWERS + place] = (stored & 0xFFFFFFFF) ^ tag if stored else -1


@compiled
def fill_taste(vectors: Singles, marks: Int32s, entries: Ints, items: Ints, shares: Singles, taste: Singles) -> int:
    """Find the latest liked items and the share of each, and put their sum in `taste[0]`. Gives how many."""
    found, fade, squares = 0, 1.0, 0.0
    for at in range(len(entries) - 1, max(len(entries) - LOOK_BACK, 0) - 1, -1):
        entry = entries[at]
        if pull_of(entry) and marks[row_of(entry), 0] == mark_of(entry):
            share = fade * pull_of(entry)
            items[found], shares[found] = row_of(entry), share
            found, fade, squares = found + 1, fade * FADE, squares + share * share
            if found == CONTEXT:
                break
    for column in range(WIDTH):
        taste[0, column] = 0
    scale = 1 / math.sqrt(squares)
    for n in range(found):
        shares[n] *= scale
        if vectors.shape[1]:
            add_scaled(taste, 0, vectors, items[n], shares[n])
    return found
