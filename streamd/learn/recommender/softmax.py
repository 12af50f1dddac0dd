"""The ranker's training: a liked item against some rivals, by sampled softmax and AdaGrad."""

from typing import NamedTuple, Self

import numpy as np

from streamd.compiled import Int32s, Ints, inlined, uncounted
from streamd.learn.recommender.content import Descriptions, empty_profile, fill_profile
from streamd.learn.recommender.history import is_hidden, row_of
from streamd.learn.recommender.judge import Judge, correct, weigh
from streamd.learn.recommender.pairs import WAYS, Company, first_way
from streamd.learn.recommender.rows import DRAWN_BITS, Singles, draw
from streamd.learn.recommender.signals import (
    LEADERS,
    LOOK_BACK,
    Candidates,
    Context,
    Tables,
    add_own,
    add_pair,
    finish_terms,
    is_current,
    say_of,
)
from streamd.learn.recommender.simd import WIDTH, add_scaled, dot, rough_log

RIVALS = 32
"""The liked item and the others drawn."""
SHARED = 1 << 16
"""Rows equal modulo this share a place in small tables, which only blurs the sampling."""
_UNIFORM = 8  # one rival in this many is any item, and the others are recent likes
_VECTOR_RATE, _CONTEXT_RATE, _DECAY = np.array([0.5, 1.0, 0.1], np.float32)


class Contest(NamedTuple):
    """Where rivals come from, and arrays that each step overwrites."""

    recent: Int32s
    """The items of the latest likes, as a ring."""
    tallies: Int32s
    """How often each item is in `recent`."""
    seed: Ints
    rivals: Candidates
    """The liked item is the first."""
    backs: Int32s
    """By item: how far it is from the end of the user's history, or 0. Zeros between steps."""
    rival_backs: Int32s
    errors: Singles
    activity: Singles

    @classmethod
    def new(cls, recent: Int32s, seed: Ints) -> Self:
        tallies, backs = np.zeros((2, SHARED), np.int32)
        numbers = np.zeros(RIVALS, np.int32), np.zeros(RIVALS, np.float32), np.zeros((RIVALS, WIDTH), np.float32)
        return cls(recent, tallies, seed, Candidates.new(RIVALS), backs, *numbers)


@inlined
def remember(contest: Contest, tables: Tables, item: int) -> None:
    """Make a liked item a likely rival for a while."""
    totals = tables.totals[0]
    if totals["recent"] < len(contest.recent):
        place = totals["recent"]
        totals["recent"] += 1
    else:
        place = totals["likes"] % len(contest.recent)
        contest.tallies[contest.recent[place] & (SHARED - 1)] -= 1
    contest.recent[place] = item
    contest.tallies[item & (SHARED - 1)] += 1
    totals["likes"] += 1


@uncounted
def draw_rivals(contest: Contest, tables: Tables, past: Ints, item: int) -> int:
    """Choose items that the user could have liked instead. Gives how many there are, with `item`."""
    totals, rivals, backs, count = tables.totals[0], contest.rivals.items, contest.backs, 0
    looked_at = range(1, min(len(past), LOOK_BACK) + 1)
    for back in looked_at:
        backs[row_of(past[len(past) - back]) & (SHARED - 1)] = back
    for attempt in range(RIVALS):
        bits = draw(contest.seed)
        place = bits * (totals["recent"] if attempt % _UNIFORM else totals["items"]) >> DRAWN_BITS
        rival = contest.recent[place] if attempt % _UNIFORM else place
        rival = rival if attempt else item
        back = backs[rival & (SHARED - 1)]
        if back and (row_of(past[len(past) - back]) != rival or not is_current(tables, past[len(past) - back])):
            back = 0
        rivals[count], contest.rival_backs[count] = rival, back
        count += not attempt or (rival != item and not (back and is_hidden(past[len(past) - back])))
    for back in looked_at:
        backs[row_of(past[len(past) - back]) & (SHARED - 1)] = 0
    return count


@uncounted
def _to_errors(scores: Singles, strength: float) -> None:
    """Turn scores into the gradient, by each, of the first one's loss in a softmax."""
    most, total = scores[0], np.float32(0)
    for score in scores:
        most = max(most, score)
    for r in range(len(scores)):
        scores[r] = np.exp(scores[r] - most)
        total += scores[r]
    for r in range(len(scores)):
        scores[r] = strength * (scores[r] / total - np.float32(r == 0))


@uncounted
def train_vectors(contest: Contest, tables: Tables, context: Context, count: int, strength: float) -> None:
    """Rivals are drawn by popularity, so the vectors learn only how far this user's odds differ from everyone's."""
    items, vectors, taste, errors = tables.items, tables.vectors, context.taste, contest.errors[:count]
    for r in range(count):
        errors[r] = dot(taste, 0, vectors, contest.rivals.items[r])
    _to_errors(errors, strength)

    for column in range(WIDTH):
        taste[1, column] = 0
    squares = dot(taste, 0, taste, 0)
    for r in range(count):
        rival, error = contest.rivals.items[r], errors[r]
        if items[rival]["squares"]:
            add_scaled(taste, 1, vectors, rival, error)
            items[rival]["squares"] += error * error * squares
            rate = _VECTOR_RATE / np.sqrt(items[rival]["squares"])
            add_scaled(vectors, rival, vectors, rival, -rate * _DECAY * abs(error))
            add_scaled(vectors, rival, taste, 0, -rate * error)
            tables.lengths[rival] = dot(vectors, rival, vectors, rival)
    squares = dot(taste, 1, taste, 1)
    for n in range(context.asker[0]["liked"]):
        leader, share = context.liked[n], context.shares[n]
        items[leader]["squares"] += share * share * squares
        add_scaled(vectors, leader, taste, 1, -_CONTEXT_RATE * share / np.sqrt(items[leader]["squares"]))
        tables.lengths[leader] = dot(vectors, leader, vectors, leader)


@uncounted
def fill_terms(
    contest: Contest, tables: Tables, content: Descriptions, company: Company, context: Context, past: Ints, count: int
) -> None:
    """Of the rivals, by looking each up among the leaders' companions."""
    rivals, asker, slots = contest.rivals, context.asker[0], company.slots
    for r in range(count):
        for column in range(WIDTH):
            rivals.terms[r, column] = 0
        back = np.int64(contest.rival_backs[r])
        if back:
            add_own(rivals.rows[r], tables, asker, past[len(past) - back], back)  # type: ignore[arg-type]
    for n in range(min(asker["liked"], LEADERS)):
        block, say = company.pool.blocks[context.liked[n]], say_of(tables, context, n)
        for r in range(count if block["size"] else 0):
            first, after, together = first_way(block, rivals.items[r]), np.float32(0), np.float32(0)
            for at in range(first, first + WAYS):
                same = np.float32(slots[at]["item"] == rivals.items[r])
                after, together = after + same * slots[at]["after"], together + same * slots[at]["together"]
            add_pair(rivals.rows[r], after, together, say)  # type: ignore[arg-type]
    liked = context.liked[: asker["liked"]]
    fill_profile(content, liked, context.shares[: len(liked)], context.profile)
    finish_terms(tables, content, context, rivals, count)
    empty_profile(content, liked, context.profile)


@uncounted
def train_judge(contest: Contest, tables: Tables, judge: Judge, kind: int, count: int, strength: float) -> None:
    """Each rival stands for all those that were as likely to be drawn, so its score is lowered by that chance."""
    totals, rivals, errors = tables.totals[0], contest.rivals, contest.errors[:count]
    per_tally, per_item = (_UNIFORM - 1) / totals["recent"], 1 / totals["items"]
    for r in range(count):
        chance = per_tally * contest.tallies[rivals.items[r] & (SHARED - 1)] + per_item
        errors[r] = weigh(judge.learning, kind, rivals, r, contest.activity, r) - rough_log(chance)
    _to_errors(errors, strength)
    correct(judge, kind, rivals, errors, contest.activity)
