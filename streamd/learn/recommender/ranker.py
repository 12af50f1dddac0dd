"""Which item a user will want next, learned online from their latest items and from what others did."""

import math
from typing import NamedTuple

import numpy as np

from streamd.compiled import Floats, Ints, inlined, uncounted
from streamd.learn.recommender import history, pairs
from streamd.learn.recommender.content import Content, Descriptions
from streamd.learn.recommender.history import STRONGEST, Histories, Past, mark_of, pull_of, row_of
from streamd.learn.recommender.judge import Judge, declare_judge
from streamd.learn.recommender.pairs import Company, Pairs
from streamd.learn.recommender.rows import DRAWN_BITS, cover, draw, scatter
from streamd.learn.recommender.signals import HALF_LIVES, LEADERS, Context, Tables, fill_context, one_like
from streamd.learn.recommender.simd import WIDTH, dot
from streamd.learn.recommender.softmax import (
    SHARED,
    Contest,
    draw_rivals,
    fill_terms,
    remember,
    train_judge,
    train_vectors,
)
from streamd.state import Field, Rows, Store

NOBODY = -1

_RECENT = 4096  # likes that rivals are drawn from
_GROWTH = tuple(2 ** (1 / half_life) for half_life in HALF_LIVES.values())
_LARGEST_UNIT = 1e24  # far enough below a float32's limit for a million likes' worth, and their pairs
_FADED = 1e-6  # of a like: a count below it becomes 0, rather than dwindle to a slow, subnormal number
_START_SPREAD = 0.1
_PAIR_FADE = 0.85  # for each step between two items
_ACROSS_VISITS = 0.3  # what a pair counts for as `together`, if a visit ended between its items
_MOST_REPEATS = 8  # a user who only repeats themselves teaches the judge this many times in a row
# The judge has few weights and a dear step, so after its first likes it learns from a shrinking sample of them.
_EAGER, _LEAST_SAMPLE = 15_000, 1 / 32


class Actions(NamedTuple):
    """n things that users did, in order."""

    users: Ints
    joining: Ints
    """A visitor who has turned out to be this user, and whose history is theirs first; or NOBODY."""
    entries: Ints
    """The item, and what the user thought of it: see `history`. 0 if there is only the joining."""
    seconds: Ints


class Ranker:
    """Learns the evidence that `signals` lists, and the `judge` that weighs it.

    A user's first like of an item is counted, and later ones only for what they add to its pull. So one visitor counts
    about once, however often they click.
    """

    def __init__(
        self, store: Store, items: Rows, histories: Histories, content: Content, pairs: Pairs, personal: bool = True
    ) -> None:
        """If not `personal`, only histories and counts are kept."""
        self.items, self.histories, self.content, self.pairs, self.personal = items, histories, content, pairs, personal
        speeds = store.labels("speed", list(HALF_LIVES))
        tallies = dict.fromkeys(("items", "likes", "recent", "offered", "second"), np.int64)
        self.tables = Tables(
            # `squares` is 1 plus the squared gradients of the vector, or 0 if nobody has acted on the item.
            store.table("items", items, mark=np.int32, squares=np.float32, returns=np.float32),
            store.array("vectors", items, WIDTH * personal, dtype=np.float32),
            store.array("lengths", items, dtype=np.float32),
            store.array("counts", speeds, items, dtype=np.float32),
            store.array("units", speeds, dtype=Field(np.float32, initial=1)),
            store.table("totals", 1, **tallies, mass=np.float64, usual_like=Field(np.float64, initial=1)),
        )
        self.judge = declare_judge(store.scope("judge"))
        self._ring = store.rows("ring", share=0.02, most=_RECENT)
        recent = store.array("recent", self._ring, dtype=Field(np.int32, refers=items))
        self.contest = Contest.new(recent, store.array("seed", 1, dtype=np.int64))
        self._context = Context.new(content.new_profile())
        store.on_restore(self._recount)

    def learn(self, actions: Actions) -> Floats:
        """Learn in order, from rows that are in use. Gives for each action the rating that it replaces, or NaN."""
        replaced = np.full(len(actions.users), np.nan)
        known = self.tables, self.content.arrays, self.histories.arrays, self.pairs.arrays
        _learn(*known, self.judge, self.contest, self._context, actions, replaced)
        self.histories.blocks.settle()
        self.pairs.blocks.settle()
        self._ring.use(int(self.tables.totals["recent"][0]))
        return replaced

    def admit(self, items: Ints, marks: Ints) -> None:
        """Put items on offer that nobody has acted on, as `learn` does the others."""
        cover(self.items, items)
        self.tables.items["mark"][items], self.tables.totals["items"] = marks, self.items.used

    def _recount(self) -> None:
        recent = self.contest.recent[: self._ring.used]
        recent[recent < 0] = 0
        self.contest.tallies[:] = np.bincount(recent % SHARED, minlength=SHARED)
        self.tables.totals["items"], self.tables.totals["recent"] = self.items.used, len(recent)


@uncounted
def _count(tables: Tables, company: Company, item: int, like: float) -> None:
    totals, counts, units = tables.totals[0], tables.counts, tables.units
    totals["mass"] += like * units[-1]
    totals["usual_like"] += (like - totals["usual_like"]) / min(1 + totals["likes"], _RECENT)
    for speed in range(len(units)):
        counts[speed, item] += like * units[speed]
        units[speed] *= _GROWTH[speed]
        unit = units[speed]
        if unit > _LARGEST_UNIT:
            for row in range(totals["items"]):
                counts[speed, row] = counts[speed, row] / unit if counts[speed, row] > unit * _FADED else 0
            units[speed] = 1
            if speed == len(units) - 1:
                totals["mass"] /= unit
                pairs.divide(company, unit)
                for row in range(totals["items"]):
                    tables.items[row]["returns"] /= unit


@uncounted
def _pair_up(tables: Tables, company: Company, context: Context, visit: int, item: int, strength: float) -> None:
    """Count the item with each of the user's latest, of which those up to `visit` back are of this visit."""
    blocks, per_like, distance, fade = company.pool.blocks, 1 / one_like(tables), 0, 1.0
    all_likes = tables.totals[0]["mass"] * per_like
    for n in range(min(context.asker[0]["liked"], LEADERS)):
        leader = context.liked[n]
        if leader != item:
            weight, distance = strength * context.pulls[n] * tables.units[-1], distance + 1
            together = weight * fade * (1.0 if context.backs[n] <= visit else _ACROSS_VISITS)
            for owner, companion, after in ((leader, item, weight / distance), (item, leader, 0.0)):
                pairs.make_room(company, owner, tables.counts[-1, owner] * per_like, all_likes)
                pairs.add(company.slots, blocks[owner], companion, after, together)
            fade *= _PAIR_FADE


@inlined
def _meet(tables: Tables, seed: Ints, entry: int) -> None:
    """Start an item's vector, the first time that anyone acts on it."""
    item = row_of(entry)
    if not tables.items[item]["squares"]:
        tables.items[item]["mark"], tables.items[item]["squares"] = mark_of(entry), 1
        tables.totals[0]["items"] = max(tables.totals[0]["items"], item + 1)
        if tables.vectors.shape[1]:
            scatter(tables.vectors, item, _START_SPREAD, seed)
            tables.lengths[item] = dot(tables.vectors, item, tables.vectors, item)


@inlined
def _is_sampled(tables: Tables, seed: Ints) -> bool:
    tables.totals[0]["offered"] += 1
    return draw(seed) < (1 << DRAWN_BITS) * max(_EAGER / tables.totals[0]["offered"], _LEAST_SAMPLE)


@uncounted
def _learn(
    tables: Tables,
    content: Descriptions,
    past: Past,
    company: Company,
    judge: Judge,
    contest: Contest,
    context: Context,
    actions: Actions,
    replaced: Floats,
) -> None:
    totals = tables.totals[0]
    for n, user in enumerate(actions.users):
        if actions.joining[n] != NOBODY:
            history.join(past, user, actions.joining[n])
        given, second = actions.entries[n], actions.seconds[n]
        if not given:
            continue
        item, entries, visit = row_of(given), history.entries_of(past, user), past.visits[user]
        _meet(tables, contest.seed, given)
        at = history.position(entries, given)
        old, entry = (entries[at], history.merge(entries[at], given)) if at >= 0 else (0, given)
        replaced[n] = history.rating_of(old) if at >= 0 else math.nan

        was, now = pull_of(old) / STRONGEST, pull_of(entry) / STRONGEST
        news = 0.0 if history.has_recanted(entry) else now - was
        chosen = now and pull_of(given) and not history.is_hidden(old) and visit["repeats"] < _MOST_REPEATS
        if tables.vectors.shape[1] and totals["recent"] and (news or chosen):
            liked = fill_context(tables, context, entries, visit)
            for leader in context.liked[: min(liked, LEADERS)]:
                pairs.expect(company, leader, item)
                pairs.expect(company, item, leader)
            count = draw_rivals(contest, tables, entries, item)
            if chosen and _is_sampled(tables, contest.seed):
                fill_terms(contest, tables, content, company, context, entries, count)
                train_judge(contest, tables, judge, context.asker[0]["kind"], count, pull_of(given) / STRONGEST)
            if news and liked:
                train_vectors(contest, tables, context, count, news)
                _pair_up(tables, company, context, 0 if history.is_over(visit, second) else visit["length"], item, news)
        if news:
            _count(tables, company, item, now * now - was * was)
            remember(contest, tables, item)
        if history.has_returned(entry) and not history.has_returned(old):
            tables.items[item]["returns"] += was * was * tables.units[-1]

        visit["repeats"] = 0 if news else min(visit["repeats"] + 1, _MOST_REPEATS)
        history.extend_visit(visit, second, len(entries) - at if at >= 0 else 0)
        history.record(past, user, entry, at)
        totals["second"] = second
