"""The evidence that an item's score is made of. Training and serving both read it through these kernels."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Int32s, Ints, inlined, uncounted
from streamd.learn.recommender.content import Descriptions, Profile, match
from streamd.learn.recommender.history import STRONGEST, has_returned, is_over, mark_of, pull_of, row_of
from streamd.learn.recommender.rows import Record, Singles
from streamd.learn.recommender.simd import WIDTH, add_scaled, dot, rough_log

HALF_LIVES = {"now": 100.0, "lately": 2_000.0, "ever": 1_000_000.0}
"""Of an item's three counts, in likes. Pairs and returns fade as the last does."""
CONTEXT = 20
"""How many of a user's latest liked items make up their taste."""
LEADERS = 10
"""How many of those bring in their companions."""
LOOK_BACK = 512
"""How many of their latest items are searched for those, and for items to come back to."""
KINDS = ("active", "idle", "new")
"""Of user: in a visit, between visits, or with no likes. Each kind has its own weights."""
ACTIVE, IDLE, NEW = map(KINDS.index, KINDS)

_TASTE_FADE, _FAST_FADE, _SLOW_FADE = 0.8, 0.55, 0.9  # for each step back in a history
# A cosine c of pairs counts as log(1 + c·scale). A pair is `together` about three times as often as it is `after`.
_AFTER_SCALE, _TOGETHER_SCALE = np.float32(60), np.float32(18)
_UNSEEN_LIKES = np.float32(0.1)  # added to each count, so that an item with none has a logarithm
_RETURN_PRIOR = 4  # an item's rate of returns starts as if one of this many likes had been one
_RESUME_TILT = 0.25  # of the two neighbours of the item that was resumed, the older counts for less
_USUAL_FAR, _USUAL_CONTEXT, _USUAL_VISIT = 3, 1.5, 1  # logarithms that keep those terms about as large as the others

TERMS = (
    # The logarithm of each count.
    *("popular_now", "popular_lately", "popular_ever"),
    # The item's vector, and its catalogue entry, against those of the user's latest items.
    *("taste", "match"),
    # How often it came after, or near, their last item, their last few, and all the leaders.
    *("after_last", "after_few", "with_last", "with_few", "with_all"),
    # The user has had it in this visit: how far back, whether more than once, and while going over old ground.
    *("in_visit", "in_visit_near", "in_visit_far", "in_visit_returned", "in_visit_again"),
    # Or they had it in an earlier visit.
    *("earlier", "earlier_far", "earlier_returned"),
    # In either case: how close it stood to their last item then, and how often others come back to it.
    *("resumes", "return_rate"),
    # The same for every item, so these act only through the network.
    *("context_size", "visit_size", "again", "one"),
)
ROW = np.dtype([(name, np.float32) for name in TERMS])
assert len(TERMS) == WIDTH


class Tables(NamedTuple):
    """What a `Ranker` knows of the items, for kernels."""

    items: Array
    vectors: Singles
    lengths: Singles
    """Of the vectors, squared."""
    counts: Singles
    """(3, items). Rather than decay every count at each like, later likes add more."""
    units: Singles
    """What one like adds to each count now."""
    totals: Array


class Context(NamedTuple):
    """Whoever a list is for. It is overwritten for each."""

    asker: Array
    liked: Ints
    """Their latest liked items, the latest first."""
    backs: Ints
    """How far each is from the end of their history, from 1."""
    pulls: Singles
    """From 0 to 1."""
    shares: Singles
    """In the taste."""
    taste: Singles
    """(2, WIDTH): the sum of those items' vectors, then room for its gradient."""
    profile: Profile

    @classmethod
    def new(cls, profile: Profile) -> Self:
        asker = np.zeros(1, [(name, np.int64) for name in ("liked", "kind", "visit", "resumed", "again")])
        rows, numbers = np.zeros((2, CONTEXT), np.int64), np.zeros((2, CONTEXT), np.float32)
        return cls(asker, rows[0], rows[1], numbers[0], numbers[1], np.zeros((2, WIDTH), np.float32), profile)


class Candidates(NamedTuple):
    """Items that are weighed, each with a row of terms."""

    items: Int32s
    rows: Array
    terms: Singles
    """The same rows, as plain numbers."""

    @classmethod
    def new(cls, count: int) -> Self:
        rows = np.zeros(count, ROW)
        return cls(np.zeros(count, np.int32), rows, rows.view(np.float32).reshape(count, WIDTH))


@inlined
def is_current(tables: Tables, entry: int) -> bool:
    """Whether the entry's item still has its row."""
    return tables.items[row_of(entry)]["mark"] == mark_of(entry)  # type: ignore[no-any-return]


@uncounted
def fill_context(tables: Tables, context: Context, entries: Ints, visit: Record) -> int:
    """All but the profile. Gives how many liked items were found."""
    found, fade, squares = 0, 1.0, 0.0
    for back in range(1, min(len(entries), LOOK_BACK) + 1):
        entry = entries[len(entries) - back]
        if pull_of(entry) and is_current(tables, entry):
            pull = pull_of(entry) / STRONGEST
            context.liked[found], context.backs[found] = row_of(entry), back
            context.pulls[found], context.shares[found] = pull, fade * pull
            found, fade, squares = found + 1, fade * _TASTE_FADE, squares + (fade * pull) ** 2
            if found == CONTEXT:
                break
    for column in range(WIDTH):
        context.taste[0, column] = 0
    scale = 1 / math.sqrt(squares)
    for n in range(found):
        context.shares[n] *= scale
        if tables.vectors.shape[1]:
            add_scaled(context.taste, 0, tables.vectors, context.liked[n], context.shares[n])

    # The time of the pipeline's latest event stands for now, since that is all that a query can know.
    asker, idle = context.asker[0], is_over(visit, tables.totals[0]["second"])
    asker["liked"], asker["kind"] = found, NEW if not found else IDLE if idle else ACTIVE
    asker["visit"], asker["again"] = (0, 0) if idle else (int(visit["length"]), int(visit["again"]))
    asker["resumed"] = visit["resumed"]
    return found


@inlined
def one_like(tables: Tables) -> float:
    """What a usual like adds to the slowest count."""
    return np.float32(tables.totals[0]["usual_like"] * tables.units[-1])  # type: ignore[return-value]


@inlined
def rarity(tables: Tables, item: int) -> float:
    """A count of pairs, times the rarity of both items, is their cosine."""
    return np.float32(1) / np.sqrt(tables.counts[-1, item] + one_like(tables))  # type: ignore[no-any-return]


@inlined
def say_of(tables: Tables, context: Context, n: int) -> tuple[float, float, float]:
    """What the nth leader's pairs count for: as the last item, among the last few, and among all."""
    strongest = context.pulls[0]
    for other in range(min(context.asker[0]["liked"], LEADERS)):
        strongest = max(strongest, context.pulls[other])
    say = rarity(tables, context.liked[n]) * context.pulls[n] / strongest
    return np.float32(say * (n == 0)), np.float32(say * _FAST_FADE**n), np.float32(say * _SLOW_FADE**n)  # type: ignore[return-value]


@inlined
def add_pair(row: Record, after: float, together: float, say: tuple[float, float, float]) -> None:
    row["after_last"] += say[0] * after
    row["after_few"] += say[1] * after
    row["with_last"] += say[0] * together
    row["with_few"] += say[1] * together
    row["with_all"] += say[2] * together


@uncounted
def add_own(row: Record, tables: Tables, asker: Record, entry: int, back: int) -> None:
    """The item is in the user's history, `back` from its end."""
    if back <= asker["visit"]:
        row["in_visit"], row["in_visit_near"], row["in_visit_far"] = 1, 1 / back, rough_log(back)
        row["in_visit_returned"], row["in_visit_again"] = has_returned(entry), asker["again"]
    else:
        row["earlier"], row["earlier_far"] = 1, rough_log(back) / _USUAL_FAR
        row["earlier_returned"] = has_returned(entry)
    if asker["resumed"]:
        row["resumes"] = 1 / (1 + abs(asker["resumed"] - back + _RESUME_TILT))
    returns, likes = tables.items[row_of(entry)]["returns"], tables.counts[-1, row_of(entry)]
    one = one_like(tables)
    row["return_rate"] = rough_log(_RETURN_PRIOR * (returns + one) / (likes + _RETURN_PRIOR * one))


@inlined
def is_evident(row: Record) -> bool:
    """Whether counting says anything of this item for this user."""
    return row["with_all"] + row["in_visit"] + row["earlier"] > 0  # type: ignore[no-any-return]


@inlined
def popularity(count: float, per_unit: float) -> float:
    return rough_log(_UNSEEN_LIKES + count * per_unit)  # type: ignore[arg-type]


@inlined
def _support(cosine: float) -> float:
    return rough_log(np.float32(1) + cosine)  # type: ignore[arg-type]


@uncounted
def finish_terms(tables: Tables, content: Descriptions, context: Context, candidates: Candidates, count: int) -> None:
    """Once the pairs and the user's own items have been added to rows of zeros, and the profile is filled."""
    asker, counts, one = context.asker[0], tables.counts, np.float32(1)
    now, lately, ever = one / tables.units[0], one / tables.units[1], one / tables.units[2]
    context_size = rough_log(1 + min(asker["liked"], LEADERS)) - _USUAL_CONTEXT
    visit_size = rough_log(1 + asker["visit"]) - _USUAL_VISIT
    for n in range(count):
        row, item = candidates.rows[n], int(candidates.items[n])
        row["popular_now"] = popularity(counts[0, item], now)
        row["popular_lately"] = popularity(counts[1, item], lately)
        row["popular_ever"] = popularity(counts[2, item], ever)
        row["taste"] = dot(context.taste, 0, tables.vectors, item)
        row["match"] = match(content, context.profile, item)
        if row["with_all"]:
            after, near = _AFTER_SCALE * rarity(tables, item), _TOGETHER_SCALE * rarity(tables, item)
            row["after_last"] = _support(after * row["after_last"])
            row["after_few"] = _support(after * row["after_few"])
            row["with_last"], row["with_few"] = _support(near * row["with_last"]), _support(near * row["with_few"])
            row["with_all"] = _support(near * row["with_all"])
        row["context_size"], row["visit_size"], row["again"], row["one"] = context_size, visit_size, asker["again"], 1
