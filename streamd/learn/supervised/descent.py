"""The kernel of the linear models: gradient descent in several lanes, of which the leader serves."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Floats, Ints, compiled, inlined
from streamd.learn.supervised.scaling import FENCE, clip
from streamd.learn.supervised.schedules import damping

LANES = 4
STEADY = 1
"""The lane for a steady signal."""
DISCOUNT = 0.995
"""Of a lane's loss, at each event."""
EVIDENCE = 30.0
"""A classifier's lanes forget nothing until each has lost this much: between rare events the rashest looks best."""
MAX_LOGIT = 30.0
CLASSIFIER_CLIP = 6.0
"""A classifier takes a feature as at most this many σ out: its answer is long since settled by then."""
SPREAD_MEMORY, PLATT_RATE = 200, 0.1
"""A perceptron's calibration: how many events make the usual size of its margin, and the rate of its gain."""


class Loss(IntEnum):
    SQUARED = 0
    LOGISTIC = 1
    PERCEPTRON = 2


class Tables(NamedTuple):
    weights: Floats
    """(outputs, rows, 1 + terms, lanes)."""
    gradients: Floats
    lanes: Array
    """(outputs, rows, lanes): each one's recent loss, its batch's curvature, and a perceptron's calibration."""
    events: Ints
    """(outputs, rows)."""
    token_weights: Array
    """(outputs, tokens, lanes)."""
    token_events: Array
    """(outputs, tokens)."""
    joined: Ints
    """(rows, 1 + terms): how many events a row had learned when the term was added to the settings."""


class Options(NamedTuple):
    cost: int
    """A `Loss`. As an enum, numba would take longer to type the call than to learn a hundred events."""
    rates: Floats
    """(lanes, 3): each lane's schedule."""
    token_rates: Floats
    batch_size: int
    l2: float
    outputs: int
    latecomers: Ints
    """The places of the weights that any row gained late."""


@compiled
def sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-clip(logit, MAX_LOGIT)))


@inlined
def _late_rate(updates: int, cost: int) -> float:
    """The least rate of a weight that was added late: about that of a mean, so that it is quick and yet calm."""
    return (2.0 if cost == Loss.SQUARED else 8.0) / (updates + 50)


@compiled
def descend(
    tables: Tables,
    options: Options,
    z: Floats,
    slots: Ints,
    targets: Floats,
    rows: Ints,
    results: Floats,
    effects: Floats,
) -> None:
    """Predict, then learn. `effects` is empty, or takes what each event's tokens add to each output."""
    weights, gradients, lanes, events, token_weights, token_events, joined = tables
    cost, rates, token_rates, batch_size, l2, outputs, latecomers = options
    h, errors, curvatures, steps = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    width, limit = 1 + z.shape[1], FENCE if cost == Loss.SQUARED else CLASSIFIER_CLIP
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
                if cost == Loss.LOGISTIC:
                    dot = sigmoid(dot)
                h[lane] = dot
                if lanes[out, row, lane]["loss"] < lanes[out, row, leader]["loss"]:
                    leader = lane
            if len(effects):
                effects[i, out] = 0.0
                for k in range(slots.shape[1]):
                    if slots[i, k] >= 0:
                        effects[i, out] += token_weights[out, slots[i, k], STEADY]
            served = h[leader]
            if cost == Loss.PERCEPTRON:
                served = _calibrated(served, lanes[out, row, leader]["spread"], lanes[out, row, leader]["gain"])
            results[i, out] = served
            total += served
            y = targets[i]
            if math.isnan(y):
                continue

            # 2. Judge each lane, and find how sharply its cost bends along this event.
            if cost != Loss.SQUARED:
                y = 1.0 * (y == out)
            updates = events[out, row] // batch_size
            events[out, row] += 1
            discount = DISCOUNT if cost == Loss.SQUARED or lanes[out, row, leader]["loss"] > EVIDENCE else 1.0
            for lane in range(LANES):
                error, curvature = h[lane] - y, 1.0
                if wild:  # a feature may be absurd: believe no more than ten usual errors
                    error = clip(error, 10 * (1 - DISCOUNT) * lanes[out, row, lane]["loss"] + 1e-3)
                loss = abs(error)
                if cost == Loss.LOGISTIC:
                    loss, curvature = -math.log(1.0 - loss), max(h[lane] * (1.0 - h[lane]), loss / 4)
                elif cost == Loss.PERCEPTRON:
                    error, curvature = (h[lane] > 0) - y, 0.0
                    loss = abs(error)
                    _calibrate(lanes[out, row, lane], h[lane], y, events[out, row])
                lanes[out, row, lane]["loss"] = discount * lanes[out, row, lane]["loss"] + loss
                lanes[out, row, lane]["curvature"] += curvature * norm
                errors[lane], curvatures[lane] = error, curvature
                steps[lane] = max(rates[lane, 2], rates[lane, 0] / (updates + rates[lane, 1]))

            # 3. Update the tokens, which share with the numbers the one step that would fit this event.
            if slots.shape[1]:
                tokens = token_weights[out], token_events[out]
                _update_tokens(*tokens, slots[i], lanes[out, row], token_rates, l2, norm, errors, curvatures, steps)
                evidence = 4 * curvatures[leader] if cost == Loss.LOGISTIC else 1.0
                for k in range(slots.shape[1]):
                    if slots[i, k] >= 0:
                        token_events[out, slots[i, k]] += evidence

            # 4. Add to the batch's gradient, and take the step once the batch is full.
            for j in range(width):
                for lane in range(LANES):
                    gradients[out, row, j, lane] += errors[lane] * x[j]
            if events[out, row] == (updates + 1) * batch_size:
                for lane in range(LANES):
                    bend = lanes[out, row, lane]["curvature"] / batch_size + l2
                    step = steps[lane] * damping(steps[lane] * bend)
                    for j in latecomers:
                        if joined[row, j]:
                            rate = _late_rate(max(events[out, row] - joined[row, j], 0) // batch_size, cost)
                            haste = max(rate * damping(rate * bend) - step, 0.0) / batch_size
                            weights[out, row, j, lane] -= haste * gradients[out, row, j, lane]
                    lanes[out, row, lane]["curvature"], decay, step = 0.0, step * l2, step / batch_size
                    for j in range(width):
                        shrinkage = decay * weights[out, row, j, lane] if j else 0.0
                        weights[out, row, j, lane] -= step * gradients[out, row, j, lane] + shrinkage
                        gradients[out, row, j, lane] = 0.0

        if outputs > 1:
            for out in range(outputs):
                results[i, out] /= total
        elif cost != Loss.SQUARED:
            results[i, 1] = 1.0 - total


@compiled
def _update_tokens(
    weights: Array,
    events: Array,
    slots: Ints,
    lanes: Array,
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
                reach += max(floor, c1 / (events[slot] + c2))
        share = damping(curvatures[lane] * (reach + steps[lane] * norm))
        for slot in slots:
            if slot >= 0:
                step = share * max(floor, c1 / (events[slot] + c2))
                weights[slot, lane] -= step * errors[lane] + min(step * l2, 1.0) * weights[slot, lane]
        lanes[lane]["curvature"] += curvatures[lane] * reach / steps[lane]


@compiled
def _calibrated(margin: float, spread: float, gain: float) -> float:
    return sigmoid((1.0 + gain) * margin / (math.sqrt(spread) + 1e-12))


@compiled
def _calibrate(lane: Any, margin: float, y: float, events: int) -> None:
    """One step of Platt scaling, on the margin divided by its recent root mean square."""
    lane["spread"] += (margin * margin - lane["spread"]) / min(events, SPREAD_MEMORY)
    spread, gain = lane["spread"], lane["gain"]
    slope = (_calibrated(margin, spread, gain) - y) * margin / (math.sqrt(spread) + 1e-12)
    lane["gain"] = max(gain - PLATT_RATE * slope, -0.99)
