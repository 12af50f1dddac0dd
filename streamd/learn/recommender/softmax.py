"""One step of the ranker's training: a liked item against some rivals, by sampled softmax and AdaGrad."""

from typing import NamedTuple, Self

import numpy as np

from streamd.learn.compiled import Ints, compiled
from streamd.learn.recommender.history import is_hidden, row_of
from streamd.learn.recommender.rows import Singles, draw
from streamd.learn.recommender.signals import (
    CONTEXT,
    EVENTS,
    FOLLOWERS,
    ITEMS,
    LIKES,
    LOOK_BACK,
    SEED,
    SQUARES,
    TASTE,
    TERMS,
    VOTERS,
    VOTES,
    Tables,
    list_followers,
    popularity,
    support,
    tagged,
)
from streamd.learn.recommender.simd import WIDTH, add_scaled, dot, rough_log

RIVALS = 32
"""The liked item and the others drawn."""
SHARED = 1 << 16
"""Rows equal modulo this share a place in small tables, which only blurs the sampling."""
_UNIFORM = 8  # one rival in this many is any item, and the others are recent likes
_VECTOR_RATE, _CONTEXT_RATE, _WEIGHT_RATE, _DECAY = np.array([0.5, 1.0, 0.2, 0.1], np.float32)
# Noise must not teach that being popular, or being like what the user likes, counts against an item.
_LEAST_WEIGHTS = (0.0, 0.0, 0.02, 0.1, 0.1, 0.5)


class Workspace(NamedTuple):
    """Arrays that each step overwrites. Nothing in them affects a later step."""

    liked: Ints
    shares: Singles
    taste: Singles
    """And, in a second row, its gradient."""
    rivals: Ints
    terms: Singles
    """(TERMS + 1, RIVALS); the last row is in proportion to the chance that each was drawn."""
    odds: Singles
    stamps: Ints
    """By item: the latest event for which it could not be a rival."""
    followers: Ints
    votes: Singles

    @classmethod
    def new(cls) -> Self:
        return cls(
            np.zeros(CONTEXT, np.int64),
            np.zeros(CONTEXT, np.float32),
            np.zeros((2, WIDTH), np.float32),
            np.zeros(RIVALS, np.int64),
            np.zeros((TERMS + 1, RIVALS), np.float32),
            np.zeros(RIVALS, np.float32),
            np.zeros(SHARED, np.int64),
            np.zeros(VOTERS * FOLLOWERS, np.int64),
            np.zeros(SHARED, np.float32),
        )


@compiled
def draw_rivals(tables: Tables, work: Workspace, past: Ints, item: int, liked: int) -> int:
    """Choose items that the user could have liked instead, and fill in their terms but the match. Gives how many."""
    vectors, counts, units, marks, followers, _, recent, tallies, totals = tables
    leaders, shares, taste, rivals, terms, _, stamps, followed, votes = work
    event, seed, ring = totals[EVENTS], totals[SEED:], min(totals[LIKES], len(recent))
    for at in range(max(len(past) - LOOK_BACK, 0), len(past)):
        stamps[row_of(past[at]) & (SHARED - 1)] = event * is_hidden(past[at])
    stamps[item & (SHARED - 1)] = event
    rivals[0], count = item, 1
    for attempt in range(1, RIVALS):
        bits = draw(seed)
        rivals[count] = recent[bits * ring >> 31] if attempt % _UNIFORM else bits * totals[ITEMS] >> 31
        count += stamps[rivals[count] & (SHARED - 1)] != event

    voters = min(liked, VOTERS)
    list_followers(followers, marks, leaders[:voters], followed)
    for at in range(voters * FOLLOWERS):
        votes[_ballot(followed[at])] += shares[at // FOLLOWERS] * (followed[at] >= 0)
    for r in range(count):
        rival = rivals[r]
        for m in range(3):
            terms[m, r] = counts[rival, m]
        terms[TASTE, r] = dot(taste, 0, vectors, rival)
        terms[VOTES, r] = votes[_ballot(tagged(marks, rival))]
        terms[TERMS, r] = tallies[rival & (SHARED - 1)]
    for at in range(voters * FOLLOWERS):
        votes[_ballot(followed[at])] = 0

    for m in range(3):
        per_unit = np.float32(1) / units[m]
        for r in range(count):
            terms[m, r] = popularity(terms[m, r], per_unit)
    per_tally, per_item = np.float32((_UNIFORM - 1) / ring), np.float32(1 / totals[ITEMS])
    for r in range(count):
        terms[VOTES, r] = support(terms[VOTES, r])
        terms[TERMS, r] = per_tally * terms[TERMS, r] + per_item
    return count


@compiled
def _ballot(item: int) -> int:
    return item * 0x9E3779B1 >> 16 & (SHARED - 1)


@compiled
def descend(tables: Tables, work: Workspace, kind: int, liked: int, count: int, strength: float) -> None:
    """Raise the first rival's share of the softmax."""
    vectors, counts, weights = tables.vectors, tables.counts, tables.weights
    leaders, shares, taste, rivals, terms, odds, _, _, _ = work
    for r in range(count):
        odds[r] = -rough_log(terms[TERMS, r])
    for m in range(TERMS):
        weight = weights[0, kind, m]
        for r in range(count):
            odds[r] += weight * terms[m, r]
    most, total = odds[0], np.float32(0)
    for r in range(count):
        most = max(most, odds[r])
    for r in range(count):
        odds[r] = np.exp(odds[r] - most)
        total += odds[r]
    for r in range(count):  # from here on, the gradient of the loss by each score
        odds[r] = strength * (odds[r] / total - np.float32(r == 0))

    for column in range(WIDTH):
        taste[1, column] = 0
    gain, squares = weights[0, kind, TASTE], dot(taste, 0, taste, 0)
    for r in range(count):
        rival, gradient = rivals[r], odds[r] * gain
        if liked and counts[rival, SQUARES]:
            add_scaled(taste, 1, vectors, rival, gradient)
            counts[rival, SQUARES] += gradient * gradient * squares
            rate = _VECTOR_RATE / np.sqrt(counts[rival, SQUARES])
            add_scaled(vectors, rival, vectors, rival, -rate * _DECAY * abs(odds[r]))
            add_scaled(vectors, rival, taste, 0, -rate * gradient)
    squares = dot(taste, 1, taste, 1)
    for n in range(liked):
        counts[leaders[n], SQUARES] += shares[n] * shares[n] * squares
        add_scaled(vectors, leaders[n], taste, 1, -_CONTEXT_RATE * shares[n] / np.sqrt(counts[leaders[n], SQUARES]))

    for m in range(TERMS):
        gradient = np.float32(0)
        for r in range(count):
            gradient += odds[r] * terms[m, r]
        weights[1, kind, m] += gradient * gradient
        weights[0, kind, m] -= _WEIGHT_RATE * gradient / np.sqrt(weights[1, kind, m])
        weights[0, kind, m] = max(weights[0, kind, m], _LEAST_WEIGHTS[m])
