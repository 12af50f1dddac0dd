"""Linear models by gradient descent: linear regression, logistic regression and the perceptron.

    θ ← θ − α·(mean over a batch of (h(z) − y)·z + λθ),    α = max(floor, c1/(t + c2))

z is the standardised features, and θ₀ is not regularised. A step that would overshoot its own batch is cut short, so
no rate diverges. Several schedules run side by side, in lanes, and the one with the least recent loss serves. Each
token's weight is updated at once, and has a t of its own: its events, each counted by how much it could tell.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from streamd.compiled import Array, Floats, Ints, compiled
from streamd.learn.supervised.descent import LANES, LOGISTIC_BEND, Loss, Options, Tables, descend
from streamd.learn.supervised.learner import Classifier, Descent, Design, Shard
from streamd.learn.supervised.scaling import clip
from streamd.learn.supervised.schedules import race
from streamd.state import Rows, Store

SHRUNK, SHRINKAGE = 100, 10
"""The targets have shrunk when this many in a row are this many times below their usual size."""
ABSURD_UNIT = 1000
"""A held σ that is this many times the running one came of an absurd value, and is let go."""
LARGEST_TARGET = 1e30
"""In a held unit, so that the tokens' float32 weights stay finite."""
NO_EVENTS = 1e-30
"""Stands for a token's count of 0, as a divisor."""
NO_EFFECTS = np.empty((0, 0))


class Linear(Descent):
    _cost: ClassVar[Loss]

    @property
    def outputs(self) -> int:
        """Two classes need one weight vector, which scores the first."""
        return self.classes if self.classes > 2 else 1

    def parameters(self, row: int) -> dict[str, Any]:
        schedule, _ = self.schedules[self._lanes["loss"][0, row].argmin()]
        return {"learning_rate": schedule.rate(int(self._events[0, row]) // self.batch_size)}

    def raw_weights(self, row: int = 0) -> Floats | None:
        if self.degree > 1:
            return None
        served = self._served(self._weights[: self.outputs, row], row)
        mean, sigma = self._term_moments["mean"][row], self._term_moments["sigma"][row]
        unit, origin = self._unit(row)
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = np.divide(served[:, 1:] * unit, sigma, out=np.zeros_like(served[:, 1:]), where=sigma > 0)
            return np.column_stack([origin + served[:, 0] * unit - slopes @ mean, slopes])

    def _merge(self, shards: Sequence[Shard[Self]]) -> None:
        size = max(self.classes, 2), self.vocabulary.rows.used
        weights, events = np.zeros((size[0], 1 + self.terms.used)), np.zeros(size[0])
        token_weights, token_events = np.zeros(size), np.zeros(size)
        for shard, own, places in shards:
            raw, tokens = shard.raw_weights(0), shard._token_weights[: shard.outputs, : len(places)]
            assert raw is not None
            served, counts = shard._served(tokens, 0) * shard._unit(0)[0], shard._token_events[:, : len(places)]
            # A shard's one vector scores its first class and, negated, its second.
            scored = [(output, 1, own[output]) for output in range(min(shard.outputs, shard.classes))]
            if shard.classes == 2 or (shard.classes == 1 and self.classes == 2):
                scored.append((0, -1, own[1] if shard.classes == 2 else 1 - own[0]))
            for output, sign, here in scored or [(0, 1, 0)]:
                weights[here] += sign * shard._events[output, 0] * raw[output]
                events[here] += shard._events[output, 0]
                np.add.at(token_weights[here], places, sign * counts[output] * served[output])
                np.add.at(token_events[here], places, counts[output])

        used, (unit, origin) = slice(self.outputs), self._unit(0)
        weights /= np.maximum(events, 1)[:, None]
        weights[:, 0] += weights[:, 1:] @ self._term_moments["mean"][0] - origin
        weights[:, 1:] *= self._term_moments["sigma"][0]
        token_weights /= np.maximum(token_events, NO_EVENTS)
        self._weights[used, 0] = weights[used, :, None] / (unit or 1)
        self._token_weights[used, : size[1]] = token_weights[used, :, None] / (unit or 1)
        self._token_events[used, : size[1]] = token_events[used]
        self._events[used, 0] = events[used]
        self._lanes[used, 0] = max(shards, key=lambda shard: int(shard.learner.learned[0])).learner._lanes[0, 0]

    def _declare(self, store: Store, rows: Rows) -> None:
        self._inputs, outputs, tokens = self._columns("inputs"), self._outputs, self.vocabulary.rows
        raced = race(self._inputs.used, curvature=1 if self._cost == Loss.SQUARED else LOGISTIC_BEND)
        self.schedules = [(self.learning_rate,) * 2] * LANES if self.learning_rate else raced
        self._rates, self._token_rates = np.array(self.schedules, np.float64).transpose(1, 0, 2).copy()
        self._weights = store.array("weights", outputs, rows, self._inputs, LANES)
        self._gradients = store.array("gradients", outputs, rows, self._inputs, LANES)
        self._lanes = store.table("lanes", outputs, rows, LANES, loss=float, curvature=float, gain=float, spread=float)
        self._events = store.array("events", outputs, rows, dtype=np.int64)
        self._token_weights = store.array("token_weights", outputs, tokens, LANES, dtype=np.float32)
        self._token_events = store.array("token_events", outputs, tokens, dtype=np.float32)
        self._joined = store.array("joined", rows, self._inputs, dtype=np.int64)
        self._latecomers = np.empty(0, np.int64)
        store.on_restore(self._find_latecomers)

    def _find_latecomers(self) -> None:
        rows = slice(self.space.rows.used)
        self._joined[rows, self._inputs.added] = self._events[0, rows, None]
        self._latecomers = np.flatnonzero(self._joined[rows].any(0))

    def _descend(self, design: Design, targets: Floats, columns: int, effects: Floats) -> Floats:
        outputs = np.empty((len(targets), columns))
        dense = self._weights, self._gradients, self._lanes, self._events
        tables = Tables(*dense, self._token_weights, self._token_events, self._joined)
        rates = self._rates, self._token_rates
        options = Options(int(self._cost), *rates, self.batch_size, self.l2, self.outputs, self._latecomers)
        descend(tables, options, self._scaled_terms(design).z, design.slots, targets, design.rows, outputs, effects)
        return outputs

    def _served(self, weights: Array, row: int) -> Floats:
        """Of weights (outputs, any, lanes), each output's leading lane."""
        leaders = self._lanes["loss"][: self.outputs, row].argmin(1)
        served: Floats = weights[np.arange(self.outputs), :, leaders].astype(np.float64)
        return served

    def _unit(self, row: int) -> tuple[float, float]:
        """The scale and the origin of the model's output."""
        return 1.0, 0.0


class LinearLearner(Linear):
    _cost = Loss.SQUARED

    def _declare(self, store: Store, rows: Rows) -> None:
        super()._declare(store, rows)
        self._held = store.table("held", rows, count=float, mean=float, sigma=float)

    def _step(self, design: Design, effects: Floats = NO_EFFECTS) -> Floats:
        z, mean, sigma = self._tame_targets(design)
        _hold_unit(self._held, design.rows, z, mean, sigma)
        return mean + sigma * self._descend(design, z, 1, effects)[:, 0]

    def _unit(self, row: int) -> tuple[float, float]:
        moments = self._held[row] if self._held["sigma"][row] else self._target_moments[row, 0]
        return moments["sigma"], moments["mean"]


class LogisticLearner(Linear, Classifier):
    _cost = Loss.LOGISTIC

    def _step(self, design: Design, effects: Floats = NO_EFFECTS) -> Floats:
        return self._descend(design, design.targets, max(self.classes, 2), effects)

    def _add_class(self, number: int) -> None:
        rows, tokens = slice(self.space.rows.used), slice(self.vocabulary.rows.used)
        if number == 2:  # against the rest, the second class has so far been the mirror of the first
            # Subtracting keeps the zeros positive, as in the rows that are yet to be used.
            self._weights[1, rows], self._gradients[1, rows] = 0 - self._weights[0, rows], 0 - self._gradients[0, rows]
            self._lanes[1, rows], self._events[1, rows] = self._lanes[0, rows], self._events[0, rows]
            self._token_weights[1, tokens] = 0 - self._token_weights[0, tokens]
            self._token_events[1, tokens] = self._token_events[0, tokens]
        if number >= 2:  # it has been absent from every event so far, in the rows that have learned any
            self._weights[number, rows, 0] = 0.0 - np.log1p(self.learned[rows, None])


class PerceptronLearner(LogisticLearner):
    _cost = Loss.PERCEPTRON


@compiled
def _hold_unit(held: Array, rows: Ints, z: Floats, means: Floats, sigmas: Floats) -> None:
    """Once a row's targets have shrunk, keep its μ and σ of that moment, and restate the scaled targets in them.

    The descent is the same in any unit, but not in one that moves: for a very long time, each small step of the
    running μ would be a large error.
    """
    for i in range(len(rows)):
        unit, target = held[rows[i]], means[i] + z[i] * sigmas[i]
        if sigmas[i] < unit["sigma"] / ABSURD_UNIT and not math.isnan(target):
            unit["count"] = unit["sigma"] = 0.0
        if unit["sigma"]:
            means[i], sigmas[i] = unit["mean"], unit["sigma"]
            z[i] = target if math.isnan(target) else clip((target - means[i]) / sigmas[i], LARGEST_TARGET)
        elif not math.isnan(target):
            unit["count"] = unit["count"] + 1 if abs(target) < math.hypot(means[i], sigmas[i]) / SHRINKAGE else 0
            if unit["count"] == SHRUNK:
                unit["mean"], unit["sigma"] = means[i], sigmas[i]
