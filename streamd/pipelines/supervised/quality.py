"""How good the served predictions were, beside two naive baselines: the usual target, and the last one.

Sums are kept in two blocks that take turns, so the measures cover every event at first, and later the latest
`BLOCK` to 2 × `BLOCK`.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from streamd.engine.model import Measure
from streamd.learn.compiled import Flags, Floats, Ints, compiled
from streamd.learn.state import State, Stateful
from streamd.learn.supervised.learner import Examples

BLOCK = 100_000
BINS = 1024
"""Scores are ranked in this many steps of their logit, between ±16."""
LEAST_CHANCE = 1e-9
LARGEST_ERROR = 1e140

PREDICTION, PROBABILITY, SCORE, CHANCE = range(4)
"""What a classifier serves. `CHANCE` is the probability of the true class, if it is neither predicted nor scored."""

_MODEL, _USUAL, _LAST = range(3)


class RegressionQuality(Stateful):
    saved = ("scored", "errors")
    per_row = ("naive",)

    def __init__(self, rows: int) -> None:
        self.naive: Floats = np.zeros((rows, 3))
        """Each row's count, mean and last target."""
        self.scored: Ints = np.zeros(3, np.int64)
        """In each block, and ever."""
        self.errors: Floats = np.zeros((2, 3, 2))
        """By block and predictor, the sums of absolute and of squared errors."""

    def score(self, examples: Examples, served: Floats) -> Floats:
        """(3, n): each event's cost, ½(h − y)², for the model and for the baselines; NaN if it was not scored."""
        return _score_numbers(self.naive, self.scored, self.errors, *examples[2:], served)

    def measures(self) -> dict[str, Measure]:
        if not (count := self.scored[:2].sum()):
            return dict.fromkeys(("mae", "rmse"), Measure(None))
        absolute, squared = self.errors.sum(0).T / count
        errors = {"mae": absolute.tolist(), "rmse": np.sqrt(squared).tolist()}
        return {name: Measure(model, min(naive)) for name, (model, *naive) in errors.items()}

    def merge(self, shards: Sequence[Self]) -> None:
        for shard in shards:
            self.scored += shard.scored
            self.errors += shard.errors


class ClassificationQuality(Stateful):
    saved = ("scored", "seen", "actual", "guesses", "losses", "ranks")
    per_row = ("naive",)

    def __init__(self, rows: int, classes: int) -> None:
        self.naive: Ints = np.zeros(rows, np.int64)
        """Each row's last class."""
        self.scored: Ints = np.zeros(5, np.int64)
        """In each block, and ever; then how many labels were seen, and the commonest."""
        self.seen: Ints = np.zeros(classes, np.int64)
        self.actual: Ints = np.zeros((2, classes), np.int64)
        self.guesses: Ints = np.zeros((2, 3, classes, 2), np.int64)
        """By block, predictor and class guessed, the wrong and the right guesses."""
        self.losses: Floats = np.zeros((2, 2))
        self.ranks: Ints = np.zeros((2, 2, BINS), np.int64)
        """By block, a histogram of scores for the other classes, and one for the scored class."""

    def score(self, examples: Examples, served: Floats, scored_class: int) -> Floats:
        """The log loss of each event, or NaN."""
        tables = self.naive, self.scored, self.seen, self.actual, self.guesses, self.losses, self.ranks
        return _score_classes(*tables, *examples[2:], served, scored_class)

    def measures(self, focus: int | None, mirrored: bool) -> dict[str, Measure]:
        """Precision, recall and F1 are of class `focus`, or else the mean over the classes.

        `mirrored` says that the scores were those of the other of two classes.
        """
        measures = dict.fromkeys(
            ("log_loss", "accuracy", "precision", "recall", "f1", "average_precision"), Measure(None)
        )
        if not (count := self.scored[:2].sum()):
            return measures
        actual, guesses = self.actual.sum(0), self.guesses.sum(0)
        guessed, right = guesses.sum(2), guesses[..., 1]
        measures["log_loss"] = Measure(*(self.losses.sum(0) / count).tolist())
        shares = {"accuracy": right.sum(1) / count}
        if len(chosen := [at for at in np.flatnonzero(actual) if focus in (None, at)]):
            for name, whole in ("precision", guessed), ("recall", actual), ("f1", (guessed + actual) / 2):
                shares[name] = (right / np.maximum(whole, 0.5))[:, chosen].mean(1)
        measures |= {name: Measure(float(share[_MODEL]), float(share[_USUAL:].max())) for name, share in shares.items()}

        others, hits = self.ranks.sum(0)[::-1] if mirrored else self.ranks.sum(0)[:, ::-1]  # likeliest first
        if focus is not None and hits.any():
            precision = hits.cumsum() / np.maximum((hits + others).cumsum(), 1)
            prevalence = hits.sum() / (hits + others).sum()
            measures["average_precision"] = Measure(float(precision @ hits / hits.sum()), float(prevalence))
        return measures

    def restore(self, state: State) -> None:
        room = len(self.seen)  # the limit on classes may have changed

        def fitted(name: str, axis: int) -> Ints:
            padded = np.pad(state[name], [(0, room * (at == axis)) for at in range(state[name].ndim)])
            return np.asarray(padded.take(np.arange(room), axis))

        super().restore(
            state | {"seen": fitted("seen", 0), "actual": fitted("actual", 1), "guesses": fitted("guesses", 2)}
        )

    def add(self, shard: Self, classes: Ints, mirrored: bool) -> None:
        """Take in a shard, whose classes have these numbers here."""
        own = slice(len(classes))
        self.scored[:3] += shard.scored[:3]
        self.seen[classes] += shard.seen[own]
        self.actual[:, classes] += shard.actual[:, own]
        self.guesses[:, :, classes] += shard.guesses[:, :, own]
        self.losses += shard.losses
        self.ranks += shard.ranks[:, ::-1, ::-1] if mirrored else shard.ranks


@compiled
def _score_numbers(
    naive: Floats, scored: Ints, errors: Floats, targets: Floats, rows: Ints, fresh: Flags, served: Floats
) -> Floats:
    costs = np.empty((3, len(targets)))
    for i in range(len(targets)):
        row, y = rows[i], targets[i]
        costs[_MODEL, i] = costs[_USUAL, i] = costs[_LAST, i] = np.nan
        if fresh[i]:
            naive[row, 0] = naive[row, _USUAL] = naive[row, _LAST] = 0.0
        if math.isnan(y):
            continue
        if not math.isnan(served[i, PREDICTION]):
            block, begins = scored[2] // BLOCK % 2, scored[2] % BLOCK == 0
            scored[block] = 1 if begins else scored[block] + 1
            scored[2] += 1
            for who in range(3):
                error = min(abs((naive[row, who] if who else served[i, PREDICTION]) - y), LARGEST_ERROR)
                if begins:
                    errors[block, who, 0] = errors[block, who, 1] = 0.0
                errors[block, who, 0] += error
                errors[block, who, 1] += error * error
                costs[who, i] = error * error / 2
        naive[row, 0] += 1
        share = 1 / min(naive[row, 0], BLOCK)
        naive[row, _USUAL], naive[row, _LAST] = (1 - share) * naive[row, _USUAL] + share * y, y
    return costs


@compiled
def _clear(counts: Ints) -> None:
    for at in range(len(counts)):
        counts[at] = 0


@compiled
def _score_classes(
    naive: Ints,
    scored: Ints,
    seen: Ints,
    actual: Ints,
    guesses: Ints,
    losses: Floats,
    ranks: Ints,
    targets: Floats,
    rows: Ints,
    fresh: Flags,
    served: Floats,
    scored_class: int,
) -> Floats:
    costs = np.empty(len(targets))
    for i in range(len(targets)):
        row, commonest, costs[i] = rows[i], scored[4], np.nan
        if fresh[i]:
            naive[row] = commonest
        if math.isnan(targets[i]):
            continue
        y = int(targets[i])
        if not math.isnan(served[i, PREDICTION]):
            block, guess, score = scored[2] // BLOCK % 2, int(served[i, PREDICTION]), served[i, SCORE]
            if scored[2] % BLOCK == 0:
                scored[block] = losses[block, _MODEL] = losses[block, _USUAL] = 0
                _clear(actual[block])
                _clear(guesses[block].reshape(-1))
                _clear(ranks[block].reshape(-1))
            scored[block] += 1
            scored[2] += 1
            actual[block, y] += 1
            guesses[block, _MODEL, guess, int(guess == y)] += 1
            guesses[block, _USUAL, commonest, int(commonest == y)] += 1
            guesses[block, _LAST, naive[row], int(naive[row] == y)] += 1
            chance = served[i, PROBABILITY] if y == guess else score if y == scored_class else served[i, CHANCE]
            costs[i] = -math.log(max(chance, LEAST_CHANCE))
            losses[block, _MODEL] += costs[i]
            losses[block, _USUAL] -= math.log((seen[y] + 0.5) / (scored[3] + 1))
            rank = (math.log((score + 1e-300) / (1 - score + 1e-300)) / 32 + 0.5) * BINS
            ranks[block, int(y == scored_class), int(min(max(rank, 0), BINS - 1))] += 1
        naive[row] = y
        seen[y] += 1
        scored[3] += 1
        if seen[y] > seen[commonest]:
            scored[4] = y
    return costs
