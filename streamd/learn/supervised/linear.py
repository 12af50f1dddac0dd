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
from numpy.typing import NDArray

from streamd.learn.compiled import Floats, Ints, compiled
from streamd.learn.supervised.estimators import Classifier, Descent, Regressor
from streamd.learn.supervised.learner import Axis, Design, Shard
from streamd.learn.supervised.scaling import COUNT, FENCE, MEAN, SIGMA, clip
from streamd.learn.supervised.schedules import damping, race

LANES = 4
DISCOUNT = 0.995
"""Of a lane's loss, at each event."""
EVIDENCE = 30.0
"""A classifier's lanes forget nothing until each has lost this much: between rare events the rashest looks best."""
SHRUNK = 100
"""The targets have shrunk when this many in a row are under a tenth of their usual size."""
MAX_LOGIT = 30.0
CLASSIFIER_CLIP = 6.0
"""A classifier takes a feature as at most this many σ out: its answer is long since settled by then."""

_SQUARED, _LOGISTIC, _PERCEPTRON = range(3)
_LOSS, _CURVATURE, _GAIN, _SPREAD = range(4)  # what is kept of each lane; the last two calibrate a perceptron


class Linear(Descent):
    _cost: ClassVar[int]

    @property
    def outputs(self) -> int:
        """Two classes need one weight vector, which scores the first."""
        return self.classes if self.classes > 2 else 1

    def parameters(self, row: int) -> dict[str, Any]:
        schedule, _ = self.schedules[self._lanes[0, row, _LOSS].argmin()]
        return {"learning_rate": schedule.rate(int(self._events[0, row]) // self.batch_size)}

    def raw_weights(self, row: int = 0) -> Floats | None:
        if self.degree > 1:
            return None
        served = self._served(self._weights[: self.outputs, row], row)
        mean, sigma = self._term_moments[row, :, MEAN], self._term_moments[row, :, SIGMA]
        unit, origin = self._unit(row)
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = np.divide(served[:, 1:] * unit, sigma, out=np.zeros_like(served[:, 1:]), where=sigma > 0)
            return np.column_stack([origin + served[:, 0] * unit - slopes @ mean, slopes])

    def _merge(self, shards: Sequence[Shard[Self]]) -> None:
        size = max(self.classes, 2), self.vocabulary.rows_used
        weights, events = np.zeros((size[0], 1 + self.terms)), np.zeros(size[0])
        token_weights, token_events = np.zeros(size), np.zeros(size)
        for shard, own, places in shards:
            raw, tokens = shard.raw_weights(0), shard._token_weights[: shard.outputs, : len(places)]
            assert raw is not None
            served = shard._served(tokens, 0) * shard._unit(0)[0]
            # A shard's one vector scores its first class and, negated, its second.
            scored = [(output, 1, own[output]) for output in range(min(shard.outputs, shard.classes))]
            if shard.classes == 2 or (shard.classes == 1 and self.classes == 2):
                scored.append((0, -1, own[1] if shard.classes == 2 else 1 - own[0]))
            for output, sign, here in scored or [(0, 1, 0)]:
                weights[here] += sign * shard._events[output, 0] * raw[output]
                events[here] += shard._events[output, 0]
                np.add.at(token_weights[here], places, sign * tokens[output, :, LANES] * served[output])
                np.add.at(token_events[here], places, tokens[output, :, LANES])

        used, (unit, origin) = slice(self.outputs), self._unit(0)
        weights /= np.maximum(events, 1)[:, None]
        weights[:, 0] += weights[:, 1:] @ self._term_moments[0, :, MEAN] - origin
        weights[:, 1:] *= self._term_moments[0, :, SIGMA]
        token_weights /= np.maximum(token_events, 1e-30)
        self._weights[used, 0] = weights[used, :, None] / (unit or 1)
        self._token_weights[used, : size[1], :LANES] = token_weights[used, :, None] / (unit or 1)
        self._token_weights[used, : size[1], LANES] = token_events[used]
        self._events[used, 0] = events[used]
        self._lanes[used, 0] = max(shards, key=lambda shard: int(shard.learner.learned[0])).learner._lanes[0, 0]

    def _allocate(self) -> None:
        raced = race(1 + self.terms, curvature=1 if self._cost == _SQUARED else 1 / 4)
        self.schedules = [(self.learning_rate,) * 2] * LANES if self.learning_rate else raced
        self._rates, self._token_rates = np.array(self.schedules, np.float64).transpose(1, 0, 2).copy()
        self._weights = self._table("weights", Axis.CLASS, Axis.ROW, 1 + self.terms, LANES)
        self._gradients = self._table("gradients", Axis.CLASS, Axis.ROW, 1 + self.terms, LANES)
        self._lanes = self._table("lanes", Axis.CLASS, Axis.ROW, 4, LANES)
        self._events = self._table("events", Axis.CLASS, Axis.ROW, dtype=np.int64)
        self._token_weights = self._table("token_weights", Axis.CLASS, Axis.TOKEN, LANES + 1, dtype=np.float32)

    def _descend(self, design: Design, targets: Floats, columns: int) -> Floats:
        outputs = np.empty((len(targets), columns))
        tables = self._weights, self._gradients, self._lanes, self._events, self._token_weights
        options = self._cost, self._rates, self._token_rates, self.batch_size, self.l2, self.outputs
        _descend(tables, options, self._scaled_terms(design).z, design.slots, targets, design.rows, outputs)
        return outputs

    def _served(self, weights: NDArray[Any], row: int) -> Floats:
        """Of weights (outputs, any, lanes), each output's leading lane."""
        leaders = self._lanes[: self.outputs, row, _LOSS].argmin(1)
        served: Floats = weights[np.arange(self.outputs), :, leaders].astype(np.float64)
        return served

    def _unit(self, row: int) -> tuple[float, float]:
        """The scale and the origin of the model's output."""
        return 1.0, 0.0


class LinearRegression(Linear, Regressor):
    """h(z) = θ·z, with the cost ½(h − y)². By default, several learning rates race."""

    _cost = _SQUARED

    def _allocate(self) -> None:
        super()._allocate()
        self._held = self._table("held", Axis.ROW, 3)

    def _step(self, design: Design) -> Floats:
        z, mean, sigma = self._tame_targets(design)
        _hold_unit(self._held, design.rows, z, mean, sigma)
        return mean + sigma * self._descend(design, z, 1)[:, 0]

    def _unit(self, row: int) -> tuple[float, float]:
        moments = self._held[row] if self._held[row, SIGMA] else self._target_moments[row, 0]
        return moments[SIGMA], moments[MEAN]


class LogisticRegression(Linear, Classifier):
    """h(z) = 1/(1 + e^(−θ·z)), with the log loss; past two classes, each against the rest."""

    _cost = _LOGISTIC

    def _step(self, design: Design) -> Floats:
        return self._descend(design, design.targets, max(self.classes, 2))

    def _add_class(self) -> None:
        rows, tokens = slice(self.rows_used), slice(self.vocabulary.rows_used)
        if self.classes == 2:  # against the rest, the second class has so far been the mirror of the first
            self._weights[1, rows], self._gradients[1, rows] = -self._weights[0, rows], -self._gradients[0, rows]
            self._lanes[1, rows], self._events[1, rows] = self._lanes[0, rows], self._events[0, rows]
            self._token_weights[1, tokens] = self._token_weights[0, tokens] * ([-1] * LANES + [1])
        if self.classes >= 2:  # it has been absent from every event so far
            self._weights[self.classes, rows, 0] = -np.log1p(self.learned[rows, None])


class Perceptron(LogisticRegression):
    """h(z) = 1 if θ·z > 0, so it learns only from mistakes. Probabilities are a sigmoid fitted to its margins."""

    _cost = _PERCEPTRON


@compiled
def _hold_unit(held: Floats, rows: Ints, z: Floats, means: Floats, sigmas: Floats) -> None:
    """Once a row's targets have shrunk, keep its μ and σ of that moment, and restate the scaled targets in them.

    The descent is the same in any unit, but not in one that moves: for a very long time, each small step of the
    running μ would be a large error.
    """
    for i in range(len(rows)):
        row, target = rows[i], means[i] + z[i] * sigmas[i]
        if sigmas[i] < held[row, SIGMA] / 1000 and not math.isnan(target):  # the held σ came of an absurd value
            held[row, COUNT] = held[row, SIGMA] = 0.0
        if held[row, SIGMA]:
            means[i], sigmas[i] = held[row, MEAN], held[row, SIGMA]
            z[i] = target if math.isnan(target) else clip((target - means[i]) / sigmas[i], 1e30)
        elif not math.isnan(target):
            held[row, COUNT] = held[row, COUNT] + 1 if abs(target) < math.hypot(means[i], sigmas[i]) / 10 else 0
            if held[row, COUNT] == SHRUNK:
                held[row, MEAN], held[row, SIGMA] = means[i], sigmas[i]


@compiled
def _sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-clip(logit, MAX_LOGIT)))


@compiled
def _descend(
    tables: tuple[Floats, Floats, Floats, Ints, NDArray[np.float32]],
    options: tuple[int, Floats, Floats, int, float, int],
    z: Floats,
    slots: Ints,
    targets: Floats,
    rows: Ints,
    results: Floats,
) -> None:
    weights, gradients, lanes, events, token_weights = tables
    cost, rates, token_rates, batch_size, l2, outputs = options
    h, errors, curvatures, steps = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    width, limit = 1 + z.shape[1], FENCE if cost == _SQUARED else CLASSIFIER_CLIP
    x = np.empty(width)
    x[0] = 1.0
    for i in range(len(z)):
        row, norm, total, wild = rows[i], 1.0, 0.0, False
        for j in range(1, width):
            x[j] = clip(z[i, j - 1], limit)
            norm += x[j] * x[j]
            wild |= abs(x[j]) == FENCE

        for out in range(outputs):
            # 1. Predict in every lane, and serve the leader.
            leader = 0
            for lane in range(LANES):
                dot = 0.0
                for j in range(width):
                    dot += weights[out, row, j, lane] * x[j]
                for k in range(slots.shape[1]):
                    if slots[i, k] >= 0:
                        dot += token_weights[out, slots[i, k], lane]
                if cost == _LOGISTIC:
                    dot = _sigmoid(dot)
                h[lane] = dot
                if lanes[out, row, _LOSS, lane] < lanes[out, row, _LOSS, leader]:
                    leader = lane
            served = h[leader]
            if cost == _PERCEPTRON:
                served = _calibrated(served, lanes[out, row, _SPREAD, leader], lanes[out, row, _GAIN, leader])
            results[i, out] = served
            total += served
            y = targets[i]
            if math.isnan(y):
                continue

            # 2. Judge each lane, and find how sharply its cost bends along this event.
            if cost != _SQUARED:
                y = 1.0 * (y == out)
            updates = events[out, row] // batch_size
            events[out, row] += 1
            discount = DISCOUNT if cost == _SQUARED or lanes[out, row, _LOSS, leader] > EVIDENCE else 1.0
            for lane in range(LANES):
                error, curvature = h[lane] - y, 1.0
                if wild:  # a feature may be absurd: believe no more than ten usual errors
                    error = clip(error, 10 * (1 - DISCOUNT) * lanes[out, row, _LOSS, lane] + 1e-3)
                loss = abs(error)
                if cost == _LOGISTIC:
                    loss, curvature = -math.log(1.0 - loss), max(h[lane] * (1.0 - h[lane]), loss / 4)
                elif cost == _PERCEPTRON:
                    error, curvature = (h[lane] > 0) - y, 0.0
                    loss = abs(error)
                    _calibrate(lanes[out, row], lane, h[lane], y, events[out, row])
                lanes[out, row, _LOSS, lane] = discount * lanes[out, row, _LOSS, lane] + loss
                lanes[out, row, _CURVATURE, lane] += curvature * norm
                errors[lane], curvatures[lane] = error, curvature
                steps[lane] = max(rates[lane, 2], rates[lane, 0] / (updates + rates[lane, 1]))

            # 3. Update the tokens, which share with the numbers the one step that would fit this event.
            if slots.shape[1]:
                _update_tokens(
                    token_weights[out], slots[i], lanes[out, row], token_rates, l2, norm, errors, curvatures, steps
                )
                evidence = 4 * curvatures[leader] if cost == _LOGISTIC else 1.0
                for k in range(slots.shape[1]):
                    if slots[i, k] >= 0:
                        token_weights[out, slots[i, k], LANES] += evidence

            # 4. Add to the batch's gradient, and take the step once the batch is full.
            for j in range(width):
                for lane in range(LANES):
                    gradients[out, row, j, lane] += errors[lane] * x[j]
            if events[out, row] == (updates + 1) * batch_size:
                for lane in range(LANES):
                    step = steps[lane] * damping(steps[lane] * (lanes[out, row, _CURVATURE, lane] / batch_size + l2))
                    lanes[out, row, _CURVATURE, lane], decay, step = 0.0, step * l2, step / batch_size
                    for j in range(width):
                        shrinkage = decay * weights[out, row, j, lane] if j else 0.0
                        weights[out, row, j, lane] -= step * gradients[out, row, j, lane] + shrinkage
                        gradients[out, row, j, lane] = 0.0

        if outputs > 1:
            for out in range(outputs):
                results[i, out] /= total
        elif cost != _SQUARED:
            results[i, 1] = 1.0 - total


@compiled
def _update_tokens(
    weights: NDArray[np.float32],
    slots: Ints,
    lanes: Floats,
    rates: Floats,
    l2: float,
    norm: float,
    errors: Floats,
    curvatures: Floats,
    steps: Floats,
) -> None:
    for lane in range(LANES):
        c1, c2, floor, reach = rates[lane, 0], rates[lane, 1], rates[lane, 2], 0.0
        for slot in slots:
            if slot >= 0:
                reach += max(floor, c1 / (weights[slot, LANES] + c2))
        share = damping(curvatures[lane] * (reach + steps[lane] * norm))
        for slot in slots:
            if slot >= 0:
                step = share * max(floor, c1 / (weights[slot, LANES] + c2))
                weights[slot, lane] -= step * errors[lane] + min(step * l2, 1.0) * weights[slot, lane]
        lanes[_CURVATURE, lane] += curvatures[lane] * reach / steps[lane]


@compiled
def _calibrated(margin: float, spread: float, gain: float) -> float:
    return _sigmoid((1.0 + gain) * margin / (math.sqrt(spread) + 1e-12))


@compiled
def _calibrate(lanes: Floats, lane: int, margin: float, y: float, events: int) -> None:
    """One step of Platt scaling, on the margin divided by its recent root mean square."""
    lanes[_SPREAD, lane] += (margin * margin - lanes[_SPREAD, lane]) / min(events, 200)
    spread, gain = lanes[_SPREAD, lane], lanes[_GAIN, lane]
    slope = (_calibrated(margin, spread, gain) - y) * margin / (math.sqrt(spread) + 1e-12)
    lanes[_GAIN, lane] = max(gain - 0.1 * slope, -0.99)
