"""Naive Bayes: p(class | x) ∝ p(class)·Π p(xⱼ | class), with a Gaussian for each number and counts for tokens."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from streamd.learn.compiled import Flags, Floats, Ints, compiled
from streamd.learn.supervised.estimators import Classifier
from streamd.learn.supervised.learner import Axis, Design, Shard
from streamd.learn.supervised.scaling import FENCE, LARGEST_SQUARED, clip

_COUNT, _MEAN, _SQUARES = range(3)  # of a number, within a class
_EVENTS, _TOKENS, _ALL_ABSENT = range(3)  # of a class; the last is Bernoulli's log p(no token is present)
_DISTINCT, _STALE = range(2)  # of a row: its tokens, and the events since `_ALL_ABSENT` was summed


class NaiveBayes(Classifier):
    """`words` says whether tokens are counted (`multinomial`) or only present or absent (`bernoulli`).

    `smoothing` is added to each token's count, and is the number of events, spread like all classes together, that
    are added to each Gaussian. A missing value is left out of the product.
    """

    def __init__(self, words: Literal["multinomial", "bernoulli"] = "multinomial", smoothing: float = 1.0) -> None:
        super().__init__()
        if words not in ("multinomial", "bernoulli") or smoothing <= 0:
            raise ValueError("words must be multinomial or bernoulli, and smoothing must be above 0")
        self.counts_repeats, self.smoothing = words == "multinomial", float(smoothing)

    def refresh(self) -> None:
        if not self.counts_repeats:
            _sum_absent(self._totals, self._token_counts, self.classes, self._tokens[0, _DISTINCT], self.smoothing)

    def _allocate(self) -> None:
        self._gaussians = self._table("gaussians", Axis.CLASS, Axis.ROW, self.terms, 3)
        self._totals = self._table("totals", Axis.CLASS, Axis.ROW, 3)
        self._token_counts = self._table("token_counts", Axis.CLASS, Axis.TOKEN)
        self._tokens = self._table("tokens", Axis.ROW, 2, dtype=np.int64)

    def _step(self, design: Design) -> Floats:
        z, means, sigmas = self._scaled_terms(design, trace=True)
        wild = (np.abs(z) == FENCE) & (sigmas > 0)
        fenced = np.where(wild, means + z * sigmas, design.terms)
        tables = self._gaussians, self._totals, self._token_counts, self._tokens
        options = self.outputs, not self.counts_repeats, self.smoothing
        return _classify(*tables, *options, fenced, wild, means, sigmas, design.slots, design.targets, design.rows)

    def _merge(self, shards: Sequence[Shard[Self]]) -> None:
        for shard, classes, slots in shards:
            for own, here in enumerate(classes):
                (counts, means, squares), added = self._gaussians[here, 0].T, shard._gaussians[own, 0].T
                gaps, shares = added[_MEAN] - means, added[_COUNT] / np.maximum(counts + added[_COUNT], 1)
                squares += added[_SQUARES] + counts * shares * gaps**2
                means += shares * gaps
                counts += added[_COUNT]
                self._totals[here, 0] += shard._totals[own, 0]
                np.add.at(self._token_counts[here], slots, shard._token_counts[own, : len(slots)])
        self._tokens[0, _DISTINCT] = self.vocabulary.rows_used
        self.refresh()


@compiled
def _sum_absent(totals: Floats, counts: Floats, classes: int, distinct: int, smoothing: float) -> None:
    for c in range(classes):
        totals[c, 0, _ALL_ABSENT] = 0.0
        for slot in range(distinct):
            totals[c, 0, _ALL_ABSENT] += math.log1p(
                -(counts[c, slot] + smoothing) / (totals[c, 0, _EVENTS] + 2 * smoothing)
            )


@compiled
def _classify(
    gaussians: Floats,
    totals: Floats,
    counts: Floats,
    tokens: Ints,
    classes: int,
    bernoulli: bool,
    smoothing: float,
    values: Floats,
    wild: Flags,
    means: Floats,
    sigmas: Floats,
    slots: Ints,
    targets: Floats,
    rows: Ints,
) -> Floats:
    probabilities = np.empty((len(rows), classes))
    for i in range(len(rows)):
        row, best, seen, empty = rows[i], -math.inf, 0.0, 0
        for c in range(classes):
            events = totals[c, row, _EVENTS]
            log_p = math.log(events) + totals[c, row, _ALL_ABSENT] if events else -math.inf
            for j in range(values.shape[1]):
                sigma, count = sigmas[i, j], gaussians[c, row, j, _COUNT]
                if sigma > 0 and not math.isnan(values[i, j]):
                    variance = (gaussians[c, row, j, _SQUARES] / sigma / sigma + smoothing) / (count + smoothing)
                    gap = clip((values[i, j] - (gaussians[c, row, j, _MEAN] if count else means[i, j])) / sigma, 1e6)
                    log_p -= (gap * gap / variance + math.log(min(variance, 1e300))) / 2
            for slot in slots[i]:
                if slot >= 0 and _known(counts, classes, slot):
                    others = events - counts[c, slot] + smoothing
                    whole = (
                        others if bernoulli else totals[c, row, _TOKENS] + smoothing * max(tokens[row, _DISTINCT], 1)
                    )
                    log_p += math.log((counts[c, slot] + smoothing) / whole)
            probabilities[i, c], best, seen, empty = log_p, max(best, log_p), seen + events, empty + (events == 0)
        total, unseen = 0.0, 1 / (seen + 2) if empty else 0.0
        for c in range(classes):
            probabilities[i, c] = math.exp(probabilities[i, c] - best)
            total += probabilities[i, c]
        for c in range(classes):
            probabilities[i, c] = (
                (1 - unseen) * probabilities[i, c] / total if totals[c, row, _EVENTS] else unseen / empty
            )
        if math.isnan(targets[i]):
            continue

        c = int(targets[i])
        totals[c, row, _EVENTS] += 1
        for j in range(values.shape[1]):
            if not math.isnan(values[i, j]):
                count, mean, squares = (
                    gaussians[c, row, j, _COUNT],
                    gaussians[c, row, j, _MEAN],
                    gaussians[c, row, j, _SQUARES],
                )
                if (
                    count
                    and sigmas[i, j] > 0
                    and math.hypot(math.sqrt(squares / count), mean - means[i, j]) > 100 * sigmas[i, j]
                ):
                    count = mean = squares = 0.0  # it took in a wild value before the value could be known as such
                gap = clip(values[i, j], LARGEST_SQUARED) - mean
                if wild[i, j] and count:
                    gap = clip(gap, 4 * math.sqrt((squares + sigmas[i, j] ** 2) / count))
                gaussians[c, row, j, _COUNT], gaussians[c, row, j, _MEAN] = count + 1, mean + gap / (count + 1)
                gaussians[c, row, j, _SQUARES] = squares + gap * gap * count / (count + 1)
        for slot in slots[i]:
            if slot >= 0:
                tokens[row, _DISTINCT] += not _known(counts, classes, slot)
                counts[c, slot] += 1
                totals[c, row, _TOKENS] += 1
        if bernoulli:  # the sum is over the whole vocabulary, so a large one is summed less often
            tokens[row, _STALE] += 1
            if tokens[row, _STALE] > min(tokens[row, _DISTINCT] // 128, seen // 16):
                _sum_absent(totals, counts, classes, tokens[row, _DISTINCT], smoothing)
                tokens[row, _STALE] = 0
    return probabilities


@compiled
def _known(counts: Floats, classes: int, slot: int) -> bool:
    c = 0
    while c < classes and not counts[c, slot]:
        c += 1
    return c < classes
