"""A feed-forward network, trained by backpropagation.

    a = max(0, W·[1, z] + the tokens' rows);    h = V·[1, z, a]

The features also reach the output directly, so the hidden layer has only to learn what a line cannot. A regressor's
cost is ½(h − y)², and a classifier's is the log loss of softmax(h). By default each weight has a rate of its own
(RMSProp); with a `learning_rate`, the step is plain gradient descent's, cut short where it would overshoot.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints, compiled
from streamd.learn.supervised.arguments import checked_count
from streamd.learn.supervised.descent import MAX_LOGIT
from streamd.learn.supervised.learner import Classifier, Descent, Design, Space
from streamd.learn.supervised.scaling import FENCE, clip, restarted
from streamd.learn.supervised.schedules import Schedule, damping
from streamd.state import Rows, Store

ADAPTIVE = Schedule(6, 1000, 0.0006)
"""RMSProp's rate in the output layer."""
HIDDEN_HASTE = 4.0
"""How much higher it is in the hidden layer, whose noise the output layer averages."""
SQUARES_MEMORY = 10_000
"""Long, and no step is clipped: either would discount a rare class's events, whose gradients are the large ones."""
INPUT_CLIP = 6.0
"""In σ. A rectified unit has no ceiling, so a wild feature would throw every weight that it reaches."""
TOKEN_RATE = Schedule(2, 50, 0.002)
"""A token's adaptive rate, by its own count."""
EPSILON = 1e-8
"""RMSProp's, which keeps a weight that has had no gradient from dividing by 0."""
NO_ERROR = 1e-300
"""Stands for a squared error of 0, as a divisor."""


class Layer(NamedTuple):
    weights: Floats
    gradients: Floats
    """Summed over the batch so far."""
    squares: Floats
    """RMSProp's mean squared gradients."""


class Network(Descent):
    def __init__(self, space: Space, hidden: int = 32, **descent: Any) -> None:
        self.hidden = checked_count("hidden", hidden)
        super().__init__(space, **descent)
        self.schedule = self.learning_rate or ADAPTIVE

    def parameters(self, row: int) -> dict[str, Any]:
        return {"learning_rate": self.schedule.rate(int(self._events[row]) // self.batch_size)}

    def _declare(self, store: Store, rows: Rows) -> None:
        inputs = self._columns("inputs")
        self._signals = self._columns("signals", *(f" unit {unit}" for unit in range(self.hidden)))
        self._inner = Layer(*(store.array(f"inner_{name}", rows, inputs, self.hidden) for name in Layer._fields))
        self._outer = Layer(
            *(store.array(f"outer_{name}", self._outputs, rows, self._signals) for name in Layer._fields)
        )
        self._token_weights = store.array("token_weights", self.vocabulary.rows, self.hidden, dtype=np.float32)
        self._token_events = store.array("token_events", self.vocabulary.rows, dtype=np.float32)
        self._events = store.array("events", rows, dtype=np.int64)
        self._curvatures = store.array("curvatures", rows)
        self._start = np.random.default_rng(0).normal(0, 2 / math.sqrt(inputs.used), inputs.used * self.hidden)

    def _refit_terms(self) -> None:
        """A new weight takes its bias's squares. With none, its first steps would be a hundred times too long."""
        rows, added = slice(self.space.rows.used), self._signals.added
        self._inner.squares[rows, added] = self._inner.squares[rows, :1]
        self._outer.squares[: self.outputs, rows, added] = self._outer.squares[: self.outputs, rows, :1]

    def _train(self, design: Design, targets: Floats, afresh: Flags) -> Floats:
        outputs = np.empty((len(targets), self.outputs))
        inner = Layer(*(table.reshape(len(table), -1) for table in self._inner))
        tokens = self._token_weights, self._token_events
        tables = inner, self._outer, *tokens, self._events, self._curvatures, self._start
        options = np.array(self.schedule, np.float64), not self.learning_rate, self.batch_size, self.l2
        _train(tables, options, self._scaled_terms(design).z, design.slots, targets, design.rows, afresh, outputs)
        return outputs


class NetworkNumberLearner(Network):
    def _declare(self, store: Store, rows: Rows) -> None:
        super()._declare(store, rows)
        self._units = store.table("units", rows, count=np.int64, sigma=float)

    def _step(self, design: Design) -> Floats:
        z, mean, sigma = self._tame_targets(design)
        afresh = restarted(self._units, design.rows, design.learns, sigma)
        return np.asarray(mean + sigma * self._train(design, z, afresh)[:, 0].clip(-FENCE, FENCE))


class NetworkClassLearner(Network, Classifier):
    def _step(self, design: Design) -> Floats:
        return self._train(design, design.targets, np.zeros(len(design.rows), np.bool_))

    def _add_class(self, number: int) -> None:
        if number >= 2:  # it has been absent from every event so far
            rows = slice(self.space.rows.used)
            self._outer.weights[number, rows, 0] = 0.0 - np.log1p(self.learned[rows])


@compiled
def _forward(inner: Floats, outer: Floats, tokens: Array, slots: Ints, x: Floats, h: Floats) -> None:
    """Given x = [1, z, …], fill in its hidden units, and the outputs h."""
    hidden = tokens.shape[1]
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
            h[out] = math.exp(max(h[out] - best, -MAX_LOGIT))
            total += h[out]
        for out in range(len(h)):
            h[out] /= total


@compiled
def _backward(inner: Floats, outer: Layer, row: int, x: Floats, h: Floats, y: float, blame: Floats) -> float:
    """Add to the gradients, leave that of the hidden units in `blame`, and estimate the cost's curvature."""
    hidden, outer_weights, outer_gradients = len(blame), outer.weights, outer.gradients
    inputs, errors, norm, blamed = len(x) - hidden, NO_ERROR, 0.0, 0.0
    for u in range(hidden):
        blame[u] = 0.0
    for out in range(len(h)):
        error = h[out] - (y if len(h) == 1 else 1.0 * (y == out))
        errors += error * error
        for j in range(len(x)):
            outer_gradients[out, row, j] += error * x[j]
        for u in range(hidden):
            blame[u] += error * outer_weights[out, row, inputs + u] * (x[inputs + u] > 0)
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
def _descend(
    weights: Floats,
    gradients: Floats,
    squares: Floats,
    biases: int,
    rate: float,
    batch_size: int,
    l2: float,
    share: float,
) -> None:
    """Step along a layer's gradient, and clear it. If `share` is not 0, it is RMSProp's share for the new square."""
    for j in range(len(weights)):
        gradient = gradients[j] / batch_size + l2 * (j >= biases) * weights[j]
        if share:
            squares[j] += share * (gradient * gradient - squares[j])
            gradient /= math.sqrt(squares[j]) + EPSILON
        weights[j] -= rate * gradient
        gradients[j] = 0.0


@compiled
def _descend_tokens(
    tokens: Array, counts: Array, slots: Ints, blame: Floats, rate: float, l2: float, adaptive: bool
) -> None:
    """A token is updated at once. An adaptive rate starts high, and falls with its count."""
    hidden, present = len(blame), 0
    for slot in slots:
        present += slot >= 0
    for slot in slots:
        if slot >= 0:
            own_rate = max(TOKEN_RATE.floor, TOKEN_RATE.c1 / (counts[slot] + TOKEN_RATE.c2))
            step = own_rate / math.sqrt(present) if adaptive else rate / present
            for u in range(hidden):
                tokens[slot, u] -= step * blame[u] + min(step * l2, 1.0) * tokens[slot, u]
            counts[slot] += 1


@compiled
def _train(
    tables: tuple[Layer, Layer, Array, Array, Ints, Floats, Floats],
    options: tuple[Floats, bool, int, float],
    z: Floats,
    slots: Ints,
    targets: Floats,
    rows: Ints,
    afresh: Flags,
    results: Floats,
) -> None:
    inner, outer, tokens, token_events, events, curvatures, start = tables
    schedule, adaptive, batch_size, l2 = options
    hidden, outputs = tokens.shape[1], results.shape[1]
    x, blame = np.empty(outer.weights.shape[2]), np.empty(hidden)
    x[0] = 1.0
    for i in range(len(z)):
        row = rows[i]
        for j in range(z.shape[1]):
            x[1 + j] = clip(z[i, j], INPUT_CLIP)
        _forward(inner.weights[row], outer.weights[:, row], tokens, slots[i], x, results[i])
        if math.isnan(targets[i]):
            continue
        if afresh[i]:  # targets far off their scale leave dead units, and squares that would take long to fade
            events[row] = 0
            for j in range(len(x)):
                outer.weights[0, row, j] = 0.0
        if not events[row]:
            for j in range(len(start)):
                inner.weights[row, j] = start[j]
        curvature = _backward(inner.gradients[row], outer, row, x, results[i], targets[i], blame)
        curvatures[row] += curvature
        updates = events[row] // batch_size
        events[row] += 1
        rate = max(schedule[2], schedule[0] / (updates + schedule[1]))

        if slots.shape[1]:
            if adaptive:  # in units of the usual blame, which the biases' squares hold
                for u in range(hidden):
                    square = inner.squares[row, u] * batch_size + blame[u] ** 2 / min(events[row], SQUARES_MEMORY)
                    blame[u] /= math.sqrt(square) + EPSILON
            _descend_tokens(tokens, token_events, slots[i], blame, rate * damping(rate * curvature), l2, adaptive)
        if events[row] == (updates + 1) * batch_size:
            share, haste = 1 / min(updates + 1, SQUARES_MEMORY), HIDDEN_HASTE
            if not adaptive:
                share, haste, rate = 0.0, 1.0, rate * damping(rate * (curvatures[row] / batch_size + l2))
            curvatures[row] = 0.0
            layer = inner.weights[row], inner.gradients[row], inner.squares[row]
            _descend(*layer, hidden, rate * haste, batch_size, l2, share)
            for out in range(outputs):
                layer = outer.weights[out, row], outer.gradients[out, row], outer.squares[out, row]
                _descend(*layer, np.int64(1), rate, batch_size, l2, share)  # type: ignore[arg-type]
