"""A feed-forward network, trained by backpropagation.

    a = max(0, W·[1, z] + the tokens' rows);    h = V·[1, z, a]

The features also reach the output directly, so the hidden layer has only to learn what a line cannot. A regressor's
cost is ½(h − y)², and a classifier's is the log loss of softmax(h). By default each weight has a rate of its own
(RMSProp); with a `learning_rate`, the step is plain gradient descent's, cut short where it would overshoot.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamd.learn.compiled import Floats, Ints, compiled
from streamd.learn.supervised.arguments import checked_count
from streamd.learn.supervised.estimators import Classifier, Descent, Regressor
from streamd.learn.supervised.learner import Axis, Design
from streamd.learn.supervised.scaling import FENCE, clip
from streamd.learn.supervised.schedules import Schedule, damping

ADAPTIVE = Schedule(6, 1000, 0.0006)
"""RMSProp's rate in the output layer."""
HIDDEN_HASTE = 4.0
"""How much higher it is in the hidden layer, whose noise the output layer averages."""
SQUARES_MEMORY = 10_000
"""Long, and no step is clipped: either would discount a rare class's events, whose gradients are the large ones."""
INPUT_CLIP = 6.0

_WEIGHT, _GRADIENT, _SQUARE = range(3)


class Network(Descent):
    def __init__(self, hidden: int = 32, **descent: Any) -> None:
        super().__init__(**descent)
        self.hidden, self.schedule = checked_count("hidden", hidden), self.learning_rate or ADAPTIVE

    def parameters(self, row: int) -> dict[str, Any]:
        return {"learning_rate": self.schedule.rate(int(self._events[row]) // self.batch_size)}

    def _allocate(self) -> None:
        self._inner = self._table("inner", Axis.ROW, 3, (1 + self.terms) * self.hidden)
        self._outer = self._table("outer", Axis.CLASS, Axis.ROW, 3, 1 + self.terms + self.hidden)
        self._token_weights = self._table("token_weights", Axis.TOKEN, self.hidden + 1, dtype=np.float32)
        self._events = self._table("events", Axis.ROW, dtype=np.int64)
        self._curvatures = self._table("curvatures", Axis.ROW)
        scale = 2 / math.sqrt(1 + self.terms)
        self._start: Floats = np.random.default_rng(0).normal(0, scale, (self._inner.shape[2],))

    def _train(self, design: Design, targets: Floats) -> Floats:
        outputs = np.empty((len(targets), self.outputs))
        tables = self._inner, self._outer, self._token_weights, self._events, self._curvatures, self._start
        options = np.array(self.schedule, np.float64), not self.learning_rate, self.batch_size, self.l2
        _train(tables, options, self._scaled_terms(design).z, design.slots, targets, design.rows, outputs)
        return outputs


class NetworkRegressor(Network, Regressor):
    """One layer of `hidden` rectified units."""

    def _step(self, design: Design) -> Floats:
        z, mean, sigma = self._tame_targets(design)
        return np.asarray(mean + sigma * self._train(design, z)[:, 0].clip(-FENCE, FENCE))


class NetworkClassifier(Network, Classifier):
    """One layer of `hidden` rectified units, and a softmax over the classes."""

    def _step(self, design: Design) -> Floats:
        return self._train(design, design.targets)

    def _add_class(self) -> None:
        if self.classes >= 2:  # it has been absent from every event so far
            self._outer[self.classes, : self.rows_used, _WEIGHT, 0] = -np.log1p(self.learned[: self.rows_used])


@compiled
def _forward(inner: Floats, outer: Floats, tokens: NDArray[np.float32], slots: Ints, x: Floats, h: Floats) -> None:
    """Given x = [1, z, …], fill in its hidden units, and the outputs h."""
    hidden = tokens.shape[1] - 1
    inputs, units = len(x) - hidden, x[len(x) - hidden :]
    for u in range(hidden):
        units[u] = inner[u]
    for j in range(1, inputs):
        value, weights = x[j], inner[j * hidden :]
        for u in range(hidden):
            units[u] += value * weights[u]
    for slot in slots:
        if slot >= 0:
            for u in range(hidden):
                units[u] += tokens[slot, u]
    for u in range(hidden):
        units[u] = max(units[u], 0.0)
    best, total = -math.inf, 0.0
    for out in range(len(h)):
        dot = 0.0
        for j in range(len(x)):
            dot += outer[out, j] * x[j]
        h[out], best = dot, max(best, dot)
    if len(h) > 1:
        for out in range(len(h)):
            h[out] = math.exp(max(h[out] - best, -30.0))
            total += h[out]
        for out in range(len(h)):
            h[out] /= total


@compiled
def _backward(inner: Floats, outer: Floats, x: Floats, h: Floats, y: float, blame: Floats) -> float:
    """Add to the gradients, leave that of the hidden units in `blame`, and estimate the cost's curvature."""
    hidden = len(blame)
    inputs, errors, norm, blamed = len(x) - hidden, 1e-300, 0.0, 0.0
    for u in range(hidden):
        blame[u] = 0.0
    for out in range(len(h)):
        error = h[out] - (y if len(h) == 1 else 1.0 * (y == out))
        errors += error * error
        for j in range(len(x)):
            outer[out, _GRADIENT, j] += error * x[j]
        for u in range(hidden):
            blame[u] += error * outer[out, _WEIGHT, inputs + u] * (x[inputs + u] > 0)
    for j in range(inputs):
        value, gradients = x[j], inner[j * hidden :]
        norm += value * value
        for u in range(hidden):
            gradients[u] += value * blame[u]
    direct = norm
    for u in range(hidden):
        direct += x[inputs + u] ** 2
        blamed += blame[u] ** 2
    return direct + norm * blamed / errors


@compiled
def _descend(layer: Floats, biases: int, rate: float, batch_size: int, l2: float, share: float) -> None:
    """Step along a layer's gradient, and clear it. If `share` is not 0, it is RMSProp's share for the new square."""
    for j in range(layer.shape[1]):
        gradient = layer[_GRADIENT, j] / batch_size + l2 * (j >= biases) * layer[_WEIGHT, j]
        if share:
            layer[_SQUARE, j] += share * (gradient * gradient - layer[_SQUARE, j])
            gradient /= math.sqrt(layer[_SQUARE, j]) + 1e-8
        layer[_WEIGHT, j] -= rate * gradient
        layer[_GRADIENT, j] = 0.0


@compiled
def _descend_tokens(
    tokens: NDArray[np.float32], slots: Ints, blame: Floats, rate: float, l2: float, adaptive: bool
) -> None:
    """A token is updated at once. Its last column is its count, by which an adaptive rate starts high and falls."""
    hidden, present = len(blame), 0
    for slot in slots:
        present += slot >= 0
    for slot in slots:
        if slot >= 0:
            step = max(0.002, 2 / (tokens[slot, hidden] + 50)) / math.sqrt(present) if adaptive else rate / present
            for u in range(hidden):
                tokens[slot, u] -= step * blame[u] + min(step * l2, 1.0) * tokens[slot, u]
            tokens[slot, hidden] += 1


@compiled
def _train(
    tables: tuple[Floats, Floats, NDArray[np.float32], Ints, Floats, Floats],
    options: tuple[Floats, bool, int, float],
    z: Floats,
    slots: Ints,
    targets: Floats,
    rows: Ints,
    results: Floats,
) -> None:
    inner, outer, tokens, events, curvatures, start = tables
    schedule, adaptive, batch_size, l2 = options
    hidden, outputs = tokens.shape[1] - 1, results.shape[1]
    x, blame = np.empty(outer.shape[3]), np.empty(hidden)
    x[0] = 1.0
    for i in range(len(z)):
        row = rows[i]
        for j in range(z.shape[1]):
            x[1 + j] = clip(z[i, j], INPUT_CLIP)
        _forward(inner[row, _WEIGHT], outer[:, row, _WEIGHT], tokens, slots[i], x, results[i])
        if math.isnan(targets[i]):
            continue
        if not events[row]:
            for j in range(len(start)):
                inner[row, _WEIGHT, j] = start[j]
        curvature = _backward(inner[row, _GRADIENT], outer[:, row], x, results[i], targets[i], blame)
        curvatures[row] += curvature
        updates = events[row] // batch_size
        events[row] += 1
        rate = max(schedule[2], schedule[0] / (updates + schedule[1]))

        if slots.shape[1]:
            if adaptive:  # in units of the usual blame, which the biases' squares hold
                for u in range(hidden):
                    square = inner[row, _SQUARE, u] * batch_size + blame[u] ** 2 / min(events[row], SQUARES_MEMORY)
                    blame[u] /= math.sqrt(square) + 1e-8
            _descend_tokens(tokens, slots[i], blame, rate * damping(rate * curvature), l2, adaptive)
        if events[row] == (updates + 1) * batch_size:
            share, haste = 1 / min(updates + 1, SQUARES_MEMORY), HIDDEN_HASTE
            if not adaptive:
                share, haste, rate = 0.0, 1.0, rate * damping(rate * (curvatures[row] / batch_size + l2))
            curvatures[row] = 0.0
            _descend(inner[row], hidden, rate * haste, batch_size, l2, share)
            for out in range(outputs):
                _descend(outer[out, row], np.int64(1), rate, batch_size, l2, share)  # type: ignore[arg-type]
