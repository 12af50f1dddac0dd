"""Makes one answer of the line's and the trees'. It works on scores: standardised numbers, or log odds.

The candidates are the line, the trees, and the trees as corrected by gradient descent at three rates:

    h = trees + k·(line − trees) + θ·[1, trees, line − trees, the tokens' effect] + a weight for each leaf reached

So the answer is calibrated, and follows drift between refits. Each candidate counts by e^(−its recent loss).
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Floats, inlined, uncounted
from streamd.learn.supervised.descent import DISCOUNT, EVIDENCE, LOGISTIC_BEND, MAX_LOGIT, sigmoid
from streamd.learn.supervised.forest import LEAVES
from streamd.learn.supervised.scaling import FENCE, clip
from streamd.learn.supervised.schedules import damping
from streamd.state import Field, Rows, Store


class Pace(NamedTuple):
    rates: Floats
    """(lanes, 2): for θ, and for the leaves of one event together."""
    start: float
    """k, the line's part in a lane before it has learned anything."""


PROMPT = Pace(np.array([[0.001, 0.006], [0.01, 0.2], [0.15, 0.6]]), 1 / 3)
DELAYED = Pace(np.array([[0.001, 0.0], [0.003, 0.0], [0.01, 0.0]]), 0.0)
"""Late labels come in the order of their events, so what learns fast looks good by knowledge that it lacks in use."""
LANES, INPUTS = 3, 4
LINE, TREES, FIRST_LANE = 0, 1, 2
"""The places of the candidates."""
CANDIDATES = FIRST_LANE + LANES
CORRECTED_TREES = 48
"""The first trees, which draw the broad regions."""
SHARPNESS = 0.3
"""How fast a candidate loses its share, for each unit of log loss, or each usual error, that it falls behind."""
DOUBT, TRIAL = 6.0, 100
"""All but the line start this far behind, in the exponent, and are forgiven it over this many events."""
LEAST_ERROR, LEAST_SQUARE = 1e-300, 1e-9
"""The usual error and the usual squares of the inputs are divisors, so they never reach 0."""
GAP_CLIP = 6.0
"""The gap between the line and the trees is an input up to this many times its usual size."""
MEMORY = 500
"""How many events make the usual size of an input."""


class Scores(NamedTuple):
    line: Floats
    """(n, outputs)."""
    effects: Floats
    """(n, outputs): the part of `line` that is the tokens'."""
    trees: Floats
    """(outputs that the trees know, n)."""
    reached: Array
    """(trees, n)."""


class _Event(NamedTuple):
    """Scratch for the event at hand."""

    x: Floats
    """(outputs, inputs): what θ multiplies."""
    shares: Floats
    """(candidates,)."""
    h: Floats
    """(candidates, outputs), as are the first and second derivatives of the loss by it."""
    errors: Floats
    bends: Floats
    steps: Floats
    """(lanes,): for each leaf reached."""

    @classmethod
    def new(cls, outputs: int) -> Self:
        h, errors, bends = np.empty((3, CANDIDATES, outputs))
        return cls(np.empty((outputs, INPUTS)), np.empty(CANDIDATES), h, errors, bends, np.empty(LANES))


class Blend:
    def __init__(self, store: Store, outputs: Rows, delayed: bool) -> None:
        self._outputs, self._pace = outputs, DELAYED if delayed else PROMPT
        self._weights = store.array("weights", outputs, LANES, INPUTS)
        self._trees = store.rows("trees", share=0.02, most=CORRECTED_TREES)
        self._leaves = store.array("leaves", self._trees, LEAVES, LANES)
        self._losses = store.table("losses", CANDIDATES, recent=float, since_refit=float)
        sizes = dict.fromkeys(("error", "trees", "gap"), Field(float, initial=1))
        self._usual = store.table("usual", 1, events=np.int64, **sizes)

    @property
    def traced(self) -> int:
        """Of how many trees it takes the leaves."""
        return self._trees.used

    @property
    def gain(self) -> float:
        """The share of the line's loss that the best candidate has saved since the last refit."""
        losses = self._losses["since_refit"]
        return float(1 - losses.min() / losses[LINE]) if losses[LINE] else 1.0

    def start(self, trees: int, unit: float = 1.0) -> None:
        """For a new forest, whose scores are `unit` times the last one's."""
        self._trees.used = min(trees, self._trees.capacity)
        self._leaves[:], self._losses["since_refit"] = 0.0, 0.0
        self._losses["recent"] *= unit
        self._usual["error"] = np.maximum(self._usual["error"] * unit, LEAST_ERROR)

    def forget(self) -> None:
        """The outputs have changed their meaning."""
        self._weights[: self._outputs.used], self._leaves[:] = 0.0, 0.0

    def run(self, scores: Scores, targets: Floats, classifies: bool) -> Floats:
        """(n, outputs): the blended scores, each before its target is learned."""
        blended, event = np.empty(scores.line.shape), _Event.new(scores.line.shape[1])
        tables = self._weights, self._leaves, self._losses, self._usual
        _blend(*tables, self._pace, classifies, scores, targets, event, blended)
        return blended


@inlined
def _share_out(losses: Array, usual: Any, shares: Floats) -> None:
    doubt, best, total = DOUBT * max(1 - usual["events"] / TRIAL, 0.0), math.inf, 0.0
    for c in range(CANDIDATES):
        shares[c] = SHARPNESS * losses[c]["recent"] / usual["error"] + doubt * (c != LINE)
        best = min(best, shares[c])
    for c in range(CANDIDATES):
        shares[c] = math.exp(best - shares[c]) if shares[c] - best < MAX_LOGIT else 0.0
        total += shares[c]
    for c in range(CANDIDATES):
        shares[c] /= total


@inlined
def _loss(h: Floats, c: int, y: float, classifies: bool, errors: Floats, bends: Floats) -> float:
    """A candidate's loss. Fills in its first and second derivatives by each output."""
    outputs = h.shape[1]
    if not classifies:
        errors[c, 0], bends[c, 0] = clip(h[c, 0] - y, FENCE), 1.0
        return float(abs(errors[c, 0]))
    if outputs == 1:
        errors[c, 0] = sigmoid(h[c, 0])
    else:
        best, total = -math.inf, 0.0
        for out in range(outputs):
            best = max(best, h[c, out])
        for out in range(outputs):
            errors[c, out] = math.exp(max(h[c, out] - best, -MAX_LOGIT))
            total += errors[c, out]
        for out in range(outputs):
            errors[c, out] /= total
    for out in range(outputs):
        chance = errors[c, out]
        errors[c, out] -= y == out
        bends[c, out] = max(chance * (1 - chance), abs(errors[c, out]) * LOGISTIC_BEND)
    return -math.log(1 - abs(errors[c, min(int(y), outputs - 1)]))


@inlined
def _tree_scores(line: Floats, trees: Floats, i: int, h: Floats) -> None:
    """A class that came after the refit stands as far behind the best of the others as it does in the line."""
    outputs, known, best, best_of_line = h.shape[1], min(max(len(trees), 2), h.shape[1]), -math.inf, -math.inf
    for out in range(outputs):
        h[LINE, out] = line[i, out]
        if out < known:
            h[TREES, out] = trees[out, i] if out < len(trees) else 0.0
            best, best_of_line = max(best, h[TREES, out]), max(best_of_line, line[i, out])
        else:
            h[TREES, out] = best + line[i, out] - best_of_line
    if outputs > 1:  # a softmax ignores the level, which would otherwise swamp the inputs
        for c in range(FIRST_LANE):
            level = 0.0
            for out in range(outputs):
                level += h[c, out] / outputs
            for out in range(outputs):
                h[c, out] -= level


@uncounted
def _blend(
    weights: Floats,
    leaves: Floats,
    losses: Array,
    usuals: Array,
    pace: Pace,
    classifies: bool,
    scores: Scores,
    targets: Floats,
    event: _Event,
    blended: Floats,
) -> None:
    usual = usuals[0]
    for i in range(len(targets)):
        _predict(weights, leaves, losses, usual, pace.start, scores, i, event, blended)
        if not math.isnan(targets[i]):
            _judge(losses, usual, event, targets[i], classifies)
            _descend(weights, leaves, usual, pace.rates, scores, i, event, classifies)


@inlined
def _predict(
    weights: Floats,
    leaves: Floats,
    losses: Array,
    usual: Any,
    start: float,
    scores: Scores,
    i: int,
    event: _Event,
    blended: Floats,
) -> None:
    """Work out each candidate for event i, and blend them."""
    (line, effects, trees, reached), x, h = scores, event.x, event.h
    _tree_scores(line, trees, i, h)
    _share_out(losses, usual, event.shares)
    for out in range(len(x)):
        gap = h[LINE, out] - h[TREES, out]
        x[out, 0], x[out, 1] = 1.0, clip(h[TREES, out] / math.sqrt(usual["trees"]), FENCE)
        x[out, 2], x[out, 3] = clip(gap / math.sqrt(usual["gap"]), GAP_CLIP), clip(effects[i, out], FENCE)
        slow = middling = fast = h[TREES, out] + gap * start
        if out < len(trees):
            for tree in range(out, len(reached), len(trees)):
                leaf = reached[tree, i]
                slow += leaves[tree, leaf, 0]
                middling += leaves[tree, leaf, 1]
                fast += leaves[tree, leaf, 2]
        h[FIRST_LANE, out], h[FIRST_LANE + 1, out], h[FIRST_LANE + 2, out] = slow, middling, fast
        for lane in range(LANES):
            for j in range(INPUTS):
                h[FIRST_LANE + lane, out] += weights[out, lane, j] * x[out, j]
        blended[i, out] = 0.0
        for c in range(CANDIDATES):
            blended[i, out] += event.shares[c] * h[c, out]


@inlined
def _judge(losses: Array, usual: Any, event: _Event, y: float, classifies: bool) -> None:
    """Add to each candidate's loss, and fill in its derivatives."""
    least = math.inf
    for c in range(CANDIDATES):
        least = min(least, losses[c]["recent"])
    discount = DISCOUNT if least > EVIDENCE or not classifies else 1.0
    for c in range(CANDIDATES):
        loss = _loss(event.h, c, y, classifies, event.errors, event.bends)
        losses[c]["recent"] = discount * losses[c]["recent"] + loss
        losses[c]["since_refit"] += loss
    usual["events"] += 1
    if not classifies:
        usual["error"] = max(least / min(usual["events"], 1 / (1 - DISCOUNT)), LEAST_ERROR) if least else 1.0


@inlined
def _descend(
    weights: Floats, leaves: Floats, usual: Any, rates: Floats, scores: Scores, i: int, event: _Event, classifies: bool
) -> None:
    """One step in each lane, for θ and for the leaves that event i reached."""
    x, h, steps, scored, reached = event.x, event.h, event.steps, len(scores.trees), scores.reached
    haste, share = 1 / LOGISTIC_BEND if classifies else 1.0, 1 / (min(usual["events"] + 1, MEMORY) * len(x))
    for out in range(len(x)):
        usual["trees"] += share * (clip(h[TREES, out], MAX_LOGIT) ** 2 + LEAST_SQUARE - usual["trees"])
        usual["gap"] += share * (clip(h[LINE, out] - h[TREES, out], MAX_LOGIT) ** 2 + LEAST_SQUARE - usual["gap"])
        norm = x[out, 0] ** 2 + x[out, 1] ** 2 + x[out, 2] ** 2 + x[out, 3] ** 2
        for lane in range(LANES):
            reach = haste * event.bends[FIRST_LANE + lane, out] * (rates[lane, 0] * norm + rates[lane, 1])
            step = haste * damping(reach) * event.errors[FIRST_LANE + lane, out]
            for j in range(INPUTS):
                weights[out, lane, j] -= rates[lane, 0] * step * x[out, j]
            steps[lane] = rates[lane, 1] * step * scored / max(len(reached), scored)
        if out < scored:
            slow, middling, fast = steps[0], steps[1], steps[2]
            for tree in range(out, len(reached), scored):
                leaf = reached[tree, i]
                leaves[tree, leaf, 0] -= slow
                leaves[tree, leaf, 1] -= middling
                leaves[tree, leaf, 2] -= fast
