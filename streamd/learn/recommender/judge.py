"""Weighs an item's terms x: w·x, plus c·relu(Ax) where counting has something to say of the item.

The small network learns what a sum cannot, such as that a pair seen once says more of a rare item. It leaves the other
items alone, so a list of a million needs it only for a few thousand.
"""

from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Ints, inlined, uncounted
from streamd.learn.recommender.rows import Singles
from streamd.learn.recommender.signals import KINDS, ROW, TERMS, Candidates, is_evident
from streamd.learn.recommender.simd import WIDTH, add_scaled, dot
from streamd.state import Store

_FIRST_WEIGHTS = {"popular_now": 1 / 3, "popular_lately": 1 / 3, "popular_ever": 1 / 3, "taste": 1, "match": 3}
_PAIRS = dict.fromkeys(("after_last", "after_few", "with_last", "with_few", "with_all"), 0.3)
# Noise must not teach that being popular, or being like what the user likes, counts against an item.
_LEAST_WEIGHTS = dict.fromkeys(("popular_now", "popular_lately", *_PAIRS), 0.0)
_LEAST_WEIGHTS |= {"popular_ever": 0.02, "taste": 0.1, "match": 0.5}
_LEAST = np.array([_LEAST_WEIGHTS.get(name, -np.inf) for name in TERMS], np.float32)
_RATES = np.array([0.2, 0.15, 0.15], np.float32)  # for the parts of a `Network`
_MEAN_OVER_LAST, _LONGEST_MEAN = 8, 1000  # what is served is the mean of about the last eighth of the steps, or so many

_START = np.random.RandomState(0).normal(size=(WIDTH + 1, WIDTH))  # this generator's numbers never change
_HIDDEN_SPREAD, _OUTPUT_SPREAD = 0.2, 0.05  # small, so that the network starts with little say


class Network(NamedTuple):
    """Rows of `WIDTH` numbers."""

    linear: Singles
    """w, for each kind of user."""
    hidden: Singles
    """A."""
    output: Singles
    """c."""


class Judge(NamedTuple):
    learning: Network
    """Takes AdaGrad's steps, of which one surprise can make a long one."""
    served: Network
    """The running mean of `learning`, which no few events move far."""
    weights: Array
    """`served.linear`, by the term's name."""
    squares: Network
    gradient: Network
    """Zeros between steps."""
    steps: Ints


def declare_judge(store: Store) -> Judge:
    kinds = store.labels("kind", KINDS)

    def network(name: str, linear: Any, hidden: Any, output: Any) -> Network:
        scope, terms = store.scope(name), dict.fromkeys(TERMS, np.float32)
        tables = scope.table("linear", kinds, **terms), scope.table("hidden", WIDTH, **terms)
        parts = [table.view(np.float32).reshape(-1, WIDTH) for table in tables]
        parts.append(scope.array("output", 1, WIDTH, dtype=np.float32))
        parts[0][:], parts[1][:], parts[2][:] = linear, hidden, output
        return Network(*parts)

    weights = [(_FIRST_WEIGHTS | _PAIRS).get(name, 0) for name in TERMS]
    first = weights, _HIDDEN_SPREAD * _START[1:], _OUTPUT_SPREAD * _START[0]
    learning, served, squares = network("learning", *first), network("served", *first), network("squares", 1, 1, 1)
    gradient, steps = Network._make(map(np.zeros_like, squares)), store.array("steps", 1, dtype=np.int64)
    return Judge(learning, served, served.linear.view(ROW).reshape(-1), squares, gradient, steps)


@inlined
def weigh(network: Network, kind: int, candidates: Candidates, n: int, activity: Singles, at: int) -> float:
    """The nth candidate's score. Leaves relu(Ax) in `activity[at]`, if the network has a say."""
    score = dot(network.linear, kind, candidates.terms, n)
    if is_evident(candidates.rows[n]):
        for unit in range(WIDTH):
            activity[at, unit] = max(dot(network.hidden, unit, candidates.terms, n), np.float32(0))  # type: ignore[call-overload]
        score += dot(network.output, 0, activity, at)
    return score


@uncounted
def _step(values: Singles, squares: Singles, gradient: Singles, rate: float) -> None:
    for row in range(len(values)):
        for column in range(values.shape[1]):
            slope = gradient[row, column]
            squares[row, column] += slope * slope
            values[row, column] -= rate * slope / np.sqrt(squares[row, column])
            gradient[row, column] = 0


@uncounted
def correct(judge: Judge, kind: int, candidates: Candidates, errors: Singles, activity: Singles) -> None:
    """One step down the gradient. `errors` is that of the loss by each candidate's score, as `weigh` gave it."""
    learning, gradient = judge.learning, judge.gradient
    for n in range(len(errors)):
        add_scaled(gradient.linear, kind, candidates.terms, n, errors[n])
        if is_evident(candidates.rows[n]):
            add_scaled(gradient.output, 0, activity, n, errors[n])
            for unit in range(WIDTH):
                slope = learning.output[0, unit] * np.float32(activity[n, unit] > 0)
                add_scaled(gradient.hidden, unit, candidates.terms, n, errors[n] * slope)

    judge.steps[0] += 1
    share = np.float32(max(_MEAN_OVER_LAST / (judge.steps[0] + _MEAN_OVER_LAST), 1 / _LONGEST_MEAN))
    for part in range(len(learning)):
        _step(learning[part], judge.squares[part], gradient[part], _RATES[part])
    for column in range(WIDTH):
        learning.linear[kind, column] = max(learning.linear[kind, column], _LEAST[column])
    for part in range(len(learning)):
        for row in range(len(learning[part])):
            add_scaled(judge.served[part], row, judge.served[part], row, -share)  # type: ignore[arg-type]
            add_scaled(judge.served[part], row, learning[part], row, share)  # type: ignore[arg-type]
