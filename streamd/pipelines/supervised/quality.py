"""How good the served predictions were, beside two naive baselines: the usual target, and the last one.

Sums are kept in two blocks that take turns, so the measures cover every event at first, and later the latest
`BLOCK` to 2 × `BLOCK`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Floats, Ints, compiled
from streamd.engine.model import Measure
from streamd.learn.supervised.learner import Examples
from streamd.state import Rows, Store

BLOCK = 100_000
BINS = 1024
"""Scores are ranked in this many steps of their logit, between ±16."""
LEAST_CHANCE = 1e-9
LARGEST_ERROR = 1e140

THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *(tenth / 10 for tenth in range(1, 10)), 0.95, 0.98, 0.99)

PREDICTORS = ("model", "usual", "last")
_MODEL, _USUAL, _LAST = map(PREDICTORS.index, PREDICTORS)
_LOGIT_SPAN = 32
"""The bins of scores are even in log odds, from -16 to 16."""


class RegressionQuality:
    def __init__(self, store: Store, keys: Rows) -> None:
        self._naive = store.table("naive", keys, count=float, mean=float, last=float)
        self._ever = store.array("ever", 1, dtype=np.int64)
        self._scored = store.array("scored", 2, dtype=np.int64)
        self._errors = store.table("errors", 2, store.labels("predictors", PREDICTORS), absolute=float, squared=float)

    def score(self, examples: Examples, served: Array) -> Floats:
        """(3, n): each event's cost, ½(h − y)², for each predictor; NaN if it was not scored."""
        tables = self._naive, self._ever, self._scored, self._errors
        return _score_numbers(*tables, examples.targets, examples.rows, served)

    def measures(self) -> dict[str, Measure]:
        if not (count := self._scored.sum()):
            return dict.fromkeys(("mae", "rmse"), Measure(None))
        absolute, squared = (self._errors[name].sum(0) / count for name in ("absolute", "squared"))
        errors = {"mae": absolute.tolist(), "rmse": np.sqrt(squared).tolist()}
        return {name: Measure(model, min(naive)) for name, (model, *naive) in errors.items()}

    def merge(self, shards: Sequence[Self]) -> None:
        for shard in shards:
            self._scored += shard._scored
            for name in "absolute", "squared":
                self._errors[name] += shard._errors[name]


class _Tallies(NamedTuple):
    last: Ints
    """Each row's last class, plus one."""
    totals: Array
    """How many events were ever scored, how many labels seen, and the commonest."""
    seen: Ints
    """Of each class. All that follow are by block first."""
    scored: Ints
    actual: Ints
    guesses: Ints
    """By predictor and class guessed, the wrong and the right guesses."""
    losses: Floats
    ranks: Ints
    """A histogram of scores for the other classes, and one for the scored class."""


class ClassificationQuality:
    def __init__(self, store: Store, keys: Rows, classes: Rows) -> None:
        predictors = store.labels("predictors", PREDICTORS)
        self.tallies = _Tallies(
            store.array("last", keys, dtype=np.int64),
            store.table("totals", 1, ever=np.int64, labels=np.int64, commonest=np.int64),
            store.array("seen", classes, dtype=np.int64),
            store.array("scored", 2, dtype=np.int64),
            store.array("actual", 2, classes, dtype=np.int64),
            store.array("guesses", 2, predictors, classes, 2, dtype=np.int64),
            store.array("losses", 2, 2),
            store.array("ranks", 2, 2, BINS, dtype=np.int32),
        )

    def score(self, examples: Examples, served: Array, scored_class: int) -> Floats:
        """The log loss of each event, or NaN."""
        return _score_classes(self.tallies, examples.targets, examples.rows, served, scored_class)

    def by_threshold(self, mirrored: bool) -> list[dict[str, Any]]:
        """The precision and recall of acting on every score from each threshold up."""
        others, hits = self._ranked(mirrored).cumsum(1)
        if not hits[-1]:
            return []
        above = [BINS - 1 - round(_rank(threshold)) for threshold in THRESHOLDS]
        found = zip(THRESHOLDS, hits[above].tolist(), (hits + others)[above].tolist(), strict=True)
        return [
            {"threshold": threshold, "precision": right / taken if taken else None, "recall": right / int(hits[-1])}
            for threshold, right, taken in found
        ]

    def measures(self, focus: int | None, mirrored: bool) -> dict[str, Measure]:
        """Precision, recall and F1 are of class `focus`, or else the mean over the classes.

        `mirrored` says that the scores were those of the other of two classes.
        """
        measures = dict.fromkeys(
            ("log_loss", "accuracy", "precision", "recall", "f1", "average_precision"), Measure(None)
        )
        if not (count := self.tallies.scored.sum()):
            return measures
        actual, guesses = self.tallies.actual.sum(0), self.tallies.guesses.sum(0)
        guessed, right = guesses.sum(2), guesses[..., 1]
        measures["log_loss"] = Measure(*(self.tallies.losses.sum(0) / count).tolist())
        shares = {"accuracy": right.sum(1) / count}
        if len(chosen := [at for at in np.flatnonzero(actual) if focus in (None, at)]):
            for name, whole in ("precision", guessed), ("recall", actual), ("f1", (guessed + actual) / 2):
                shares[name] = (right / np.maximum(whole, 0.5))[:, chosen].mean(1)
        measures |= {name: Measure(float(share[_MODEL]), float(share[_USUAL:].max())) for name, share in shares.items()}

        others, hits = self._ranked(mirrored)
        if focus is not None and hits.any():
            precision = hits.cumsum() / np.maximum((hits + others).cumsum(), 1)
            prevalence = hits.sum() / (hits + others).sum()
            measures["average_precision"] = Measure(float(precision @ hits / hits.sum()), float(prevalence))
        return measures

    def add(self, shard: Self, classes: Ints, mirrored: bool) -> None:
        """Take in a shard, whose classes have these numbers here."""
        own, mine, theirs = slice(len(classes)), self.tallies, shard.tallies
        mine.scored[:] += theirs.scored
        mine.seen[classes] += theirs.seen[own]
        mine.actual[:, classes] += theirs.actual[:, own]
        mine.guesses[:, :, classes] += theirs.guesses[:, :, own]
        mine.losses[:] += theirs.losses
        mine.ranks[:] += theirs.ranks[:, ::-1, ::-1] if mirrored else theirs.ranks

    def _ranked(self, mirrored: bool) -> Ints:
        """The histograms of the other classes and of the one in focus, likeliest first."""
        ranks: Ints = self.tallies.ranks.sum(0)
        return ranks[::-1] if mirrored else ranks[:, ::-1]


@compiled
def _rank(score: float) -> float:
    return (math.log((score + 1e-300) / (1 - score + 1e-300)) / _LOGIT_SPAN + 0.5) * BINS


@compiled
def _score_numbers(
    naive: Array, ever: Ints, scored: Ints, errors: Array, targets: Floats, rows: Ints, served: Array
) -> Floats:
    costs = np.empty((len(PREDICTORS), len(targets)))
    for i in range(len(targets)):
        past, y = naive[rows[i]], targets[i]
        costs[_MODEL, i] = costs[_USUAL, i] = costs[_LAST, i] = np.nan
        if math.isnan(y):
            continue
        if not math.isnan(served[i]["prediction"]):
            block, begins = ever[0] // BLOCK % 2, ever[0] % BLOCK == 0
            scored[block] = 1 if begins else scored[block] + 1
            ever[0] += 1
            for who, guess in enumerate((served[i]["prediction"], past["mean"], past["last"])):
                error, sums = min(abs(guess - y), LARGEST_ERROR), errors[block, who]
                if begins:
                    sums["absolute"] = sums["squared"] = 0.0
                sums["absolute"] += error
                sums["squared"] += error * error
                costs[who, i] = error * error / 2
        past["count"] += 1
        share = 1 / min(past["count"], BLOCK)
        past["mean"], past["last"] = (1 - share) * past["mean"] + share * y, y
    return costs


@compiled
def _clear(counts: Ints) -> None:
    for at in range(len(counts)):
        counts[at] = 0


@compiled
def _score_classes(tallies: _Tallies, targets: Floats, rows: Ints, served: Array, scored_class: int) -> Floats:
    lasts, _, seen, scored, actual, guesses, losses, ranks = tallies
    costs, totals = np.empty(len(targets)), tallies.totals[0]
    for i in range(len(targets)):
        answer, commonest, costs[i] = served[i], totals["commonest"], np.nan
        if math.isnan(targets[i]):
            continue
        y, last = int(targets[i]), lasts[rows[i]] - 1 if lasts[rows[i]] else commonest
        if not math.isnan(answer["prediction"]):
            block, guess, score = totals["ever"] // BLOCK % 2, int(answer["prediction"]), answer["score"]
            if totals["ever"] % BLOCK == 0:
                scored[block] = losses[block, _MODEL] = losses[block, _USUAL] = 0
                _clear(actual[block])
                _clear(guesses[block].reshape(-1))
                _clear(ranks[block].reshape(-1))
            scored[block] += 1
            totals["ever"] += 1
            actual[block, y] += 1
            guesses[block, _MODEL, guess, int(guess == y)] += 1
            guesses[block, _USUAL, commonest, int(commonest == y)] += 1
            guesses[block, _LAST, last, int(last == y)] += 1
            chance = answer["probability"] if y == guess else score if y == scored_class else answer["chance"]
            costs[i] = -math.log(max(chance, LEAST_CHANCE))
            losses[block, _MODEL] += costs[i]
            losses[block, _USUAL] -= math.log((seen[y] + 0.5) / (totals["labels"] + 1))
            ranks[block, int(y == scored_class), int(min(max(_rank(score), 0), BINS - 1))] += 1
        lasts[rows[i]] = y + 1
        seen[y] += 1
        totals["labels"] += 1
        if seen[y] > seen[commonest]:
            totals["commonest"] = y
    return costs
