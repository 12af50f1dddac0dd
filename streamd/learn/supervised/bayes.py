"""Naive Bayes: p(class | x) ∝ p(class)·Π p(xⱼ | class), with a Gaussian for each number and counts for tokens."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints, compiled, inlined, uncounted
from streamd.learn.supervised.learner import Classifier, Design, Shard, Space
from streamd.learn.supervised.scaling import FENCE, LARGEST, LARGEST_SQUARED, SPOILED, clip
from streamd.state import Rows, Store

FARTHEST = 1e6
"""In σ: a value counts as no farther than this from a class's mean, so that the square is finite."""
WILD_CLIP = 4
"""A class learns a wild value as at most this many of its own σ out."""
TOKENS_PER_EVENT, GROWTH = 128, 16
"""Bernoulli's sum over the vocabulary is redone once it costs this many tokens an event, or the events grow by 1/16."""


class _Tables(NamedTuple):
    gaussians: Array
    """(classes, rows, terms)."""
    totals: Array
    """(classes, rows)."""
    counts: Floats
    """(classes, tokens)."""
    vocabularies: Array
    """(rows,)."""


class _Options(NamedTuple):
    classes: int
    bernoulli: bool
    smoothing: float


class _Terms(NamedTuple):
    """Each is (n, terms). The moments are of all classes together, before the event."""

    values: Floats
    wild: Flags
    means: Floats
    sigmas: Floats


class BayesLearner(Classifier):
    def __init__(
        self, space: Space, words: Literal["multinomial", "bernoulli"] = "multinomial", smoothing: float = 1.0
    ) -> None:
        if words not in ("multinomial", "bernoulli") or smoothing <= 0:
            raise ValueError("words must be multinomial or bernoulli, and smoothing must be above 0")
        self.counts_repeats, self.smoothing = words == "multinomial", float(smoothing)
        super().__init__(space)

    def refresh(self) -> None:
        if not self.counts_repeats:
            _sum_absent(self._totals, self._token_counts, self.classes, self._tokens[0]["distinct"], self.smoothing)

    def _declare(self, store: Store, rows: Rows) -> None:
        """`all_absent` is Bernoulli's log p(no token is present), and `stale` counts the events since it was summed."""
        classes = self._outputs
        self._gaussians = store.table("gaussians", classes, rows, self.terms, count=float, mean=float, squares=float)
        self._totals = store.table("totals", classes, rows, events=float, tokens=float, all_absent=float)
        self._token_counts = store.array("token_counts", classes, self.vocabulary.rows)
        self._tokens = store.table("vocabularies", rows, distinct=np.int64, stale=np.int64)

    def _step(self, design: Design) -> Floats:
        z, means, sigmas = self._scaled_terms(design, trace=True)
        wild = (np.abs(z) == FENCE) & (sigmas > 0)
        fenced = np.where(wild, means + z * sigmas, design.terms)
        tables = _Tables(self._gaussians, self._totals, self._token_counts, self._tokens)
        options = _Options(self.outputs, not self.counts_repeats, self.smoothing)
        terms, probabilities = _Terms(fenced, wild, means, sigmas), np.empty((len(z), self.outputs))
        _classify(tables, options, terms, design.slots, design.targets, design.rows, probabilities)
        return probabilities

    def _merge(self, shards: Sequence[Shard[Self]]) -> None:
        for shard, classes, slots in shards:
            for own, here in enumerate(classes):
                counts, means, squares = (self._gaussians[name][here, 0] for name in ("count", "mean", "squares"))
                added = shard._gaussians[own, 0]
                gaps, shares = added["mean"] - means, added["count"] / np.maximum(counts + added["count"], 1)
                squares += added["squares"] + counts * shares * gaps**2
                means += shares * gaps
                counts += added["count"]
                for name in "events", "tokens":
                    self._totals[name][here, 0] += shard._totals[name][own, 0]
                np.add.at(self._token_counts[here], slots, shard._token_counts[own, : len(slots)])
        self._tokens[0]["distinct"] = self.vocabulary.rows.used
        self.refresh()


@compiled
def _sum_absent(totals: Array, counts: Floats, classes: int, distinct: int, smoothing: float) -> None:
    for c in range(classes):
        totals[c, 0]["all_absent"] = 0.0
        for slot in range(distinct):
            totals[c, 0]["all_absent"] += math.log1p(
                -(counts[c, slot] + smoothing) / (totals[c, 0]["events"] + 2 * smoothing)
            )


@uncounted
def _classify(
    tables: _Tables, options: _Options, terms: _Terms, slots: Ints, targets: Floats, rows: Ints, probabilities: Floats
) -> None:
    """Predict, then learn."""
    for i in range(len(rows)):
        row = rows[i]
        for c in range(options.classes):
            probabilities[i, c] = _log_joint(tables, options, terms, slots[i], i, c, row)
        seen = _normalise(probabilities[i], tables.totals, row)
        if not math.isnan(targets[i]):
            label = int(targets[i])
            tables.totals[label, row]["events"] += 1
            _learn_terms(tables.gaussians[label, row], terms, i)
            _learn_tokens(tables, options, slots[i], label, row, seen)


@inlined
def _log_joint(tables: _Tables, options: _Options, terms: _Terms, tokens: Ints, i: int, c: int, row: int) -> float:
    """log p(class c, event i), but for a term that all classes share."""
    total, counts, smoothing = tables.totals[c, row], tables.counts, options.smoothing
    log_p: float = math.log(total["events"]) + total["all_absent"] if total["events"] else -math.inf
    for j in range(terms.values.shape[1]):
        cell, value, sigma = tables.gaussians[c, row, j], terms.values[i, j], terms.sigmas[i, j]
        if sigma > 0 and not math.isnan(value):
            variance = (cell["squares"] / sigma / sigma + smoothing) / (cell["count"] + smoothing)
            gap = clip((value - (cell["mean"] if cell["count"] else terms.means[i, j])) / sigma, FARTHEST)
            log_p -= (gap * gap / variance + math.log(min(variance, LARGEST))) / 2
    for slot in tokens:
        if slot >= 0 and _known(counts, options.classes, slot):
            if options.bernoulli:
                whole = total["events"] - counts[c, slot] + smoothing
            else:
                whole = total["tokens"] + smoothing * max(tables.vocabularies[row]["distinct"], 1)
            log_p += math.log((counts[c, slot] + smoothing) / whole)
    return log_p


@inlined
def _normalise(p: Floats, totals: Array, row: int) -> float:
    """Turn logarithms into probabilities, and give the events seen. Classes with none share Laplace's 1/(seen + 2)."""
    best, seen, empty = -math.inf, 0.0, 0
    for c in range(len(p)):
        events = totals[c, row]["events"]
        best, seen, empty = max(best, p[c]), seen + events, empty + (events == 0)
    total, unseen = 0.0, 1 / (seen + 2) if empty else 0.0
    for c in range(len(p)):
        p[c] = math.exp(p[c] - best)
        total += p[c]
    for c in range(len(p)):
        p[c] = (1 - unseen) * p[c] / total if totals[c, row]["events"] else unseen / empty
    return seen


@inlined
def _learn_terms(gaussians: Array, terms: _Terms, i: int) -> None:
    """Welford's update of one class's Gaussians."""
    for j in range(len(gaussians)):
        cell, value, sigma = gaussians[j], terms.values[i, j], terms.sigmas[i, j]
        if not math.isnan(value):
            count, mean, squares = cell["count"], cell["mean"], cell["squares"]
            if (
                count
                and sigma > 0
                and math.hypot(math.sqrt(squares / count), mean - terms.means[i, j]) > SPOILED * sigma
            ):
                count = mean = squares = 0.0
            gap = clip(value, LARGEST_SQUARED) - mean
            if terms.wild[i, j] and count:
                gap = clip(gap, WILD_CLIP * math.sqrt((squares + sigma**2) / count))
            cell["count"], cell["mean"] = count + 1, mean + gap / (count + 1)
            cell["squares"] = squares + gap * gap * count / (count + 1)


@inlined
def _learn_tokens(tables: _Tables, options: _Options, tokens: Ints, c: int, row: int, seen: float) -> None:
    vocabulary = tables.vocabularies[row]
    for slot in tokens:
        if slot >= 0:
            vocabulary["distinct"] += not _known(tables.counts, options.classes, slot)
            tables.counts[c, slot] += 1
            tables.totals[c, row]["tokens"] += 1
    if options.bernoulli:
        vocabulary["stale"] += 1
        if vocabulary["stale"] > min(vocabulary["distinct"] // TOKENS_PER_EVENT, seen // GROWTH):
            _sum_absent(tables.totals, tables.counts, options.classes, vocabulary["distinct"], options.smoothing)
            vocabulary["stale"] = 0


@compiled
def _known(counts: Floats, classes: int, slot: int) -> bool:
    """Whether any class has had the token."""
    c = 0
    while c < classes and not counts[c, slot]:
        c += 1
    return c < classes
