"""The kernel of the linear models: gradient descent in several lanes, of which the leader serves."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Floats, Ints, compiled, inlined, uncounted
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
"""Within it no probability rounds to 0 or 1, so every log loss is finite."""
LOGISTIC_BEND = 1 / 4
"""The most that the log loss bends, h(1 − h) at h = ½. The squared cost bends by 1."""
WILD_ERRORS, LEAST_WILD_ERROR = 10, 1e-3
"""Where a feature may be absurd, no more than this many usual errors are believed, and a little if there are none."""
LATE_RATE, LATE_START = 2.0, 50
"""A weight that was added late learns at about the rate of a mean that has this many values: quick, and yet calm."""
CLASSIFIER_CLIP = 6.0
"""A classifier takes a feature as at most this many σ out: its answer is long since settled by then."""
SPREAD_MEMORY, PLATT_RATE = 200, 0.1
"""A perceptron's calibration: how many events make the usual size of its margin, and the rate of its gain."""
LEAST_GAIN = -0.99
"""At −1 the calibration would ignore the margin, and below that reverse it."""
LEAST_MARGIN = 1e-12
"""Added to the usual size of a margin, which starts at 0."""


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


class _Event(NamedTuple):
    """Scratch for the event at hand. All but `x` have a number for each lane."""

    x: Floats
    """[1, z]."""
    h: Floats
    errors: Floats
    curvatures: Floats
    steps: Floats


@compiled
def sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-clip(logit, MAX_LOGIT)))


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
    event = _Event(np.ones(1 + z.shape[1]), np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES))
    _descend(tables, options, event, z, slots, targets, rows, results, effects)


@uncounted
def _descend(
    tables: Tables,
    options: Options,
    event: _Event,
    z: Floats,
    slots: Ints,
    targets: Floats,
    rows: Ints,
    results: Floats,
    effects: Floats,
) -> None:
    cost, x = options.cost, event.x
    limit = FENCE if cost == Loss.SQUARED else CLASSIFIER_CLIP
    for i in range(len(z)):
        row, tokens, norm, total, wild = rows[i], slots[i], 1.0, 0.0, False
        for j in range(1, len(x)):
            x[j] = clip(z[i, j - 1], limit)
            norm += x[j] * x[j]
            wild |= abs(x[j]) == FENCE

        for out in range(options.outputs):
            leader = _predict(tables, cost, event, tokens, out, row)
            served, leading = event.h[leader], tables.lanes[out, row, leader]
            if cost == Loss.PERCEPTRON:
                served = _calibrated(served, leading["spread"], leading["gain"])
            results[i, out] = served
            total += served
            if len(effects):
                effects[i, out] = _effect(tables, tokens, out)
            if math.isnan(targets[i]):
                continue

            y = targets[i] if cost == Loss.SQUARED else 1.0 * (targets[i] == out)
            updates = tables.events[out, row] // options.batch_size
            tables.events[out, row] += 1
            _judge(tables, cost, event, out, row, leader, y, wild)
            for lane in range(LANES):
                event.steps[lane] = _rate(options.rates, lane, updates)
                tables.lanes[out, row, lane]["curvature"] += event.curvatures[lane] * norm
            if len(tokens):
                _update_tokens(tables, options, event, tokens, out, row, leader, norm)
            for j in range(len(x)):
                for lane in range(LANES):
                    tables.gradients[out, row, j, lane] += event.errors[lane] * x[j]
            if tables.events[out, row] == (updates + 1) * options.batch_size:
                _update_weights(tables, options, event, out, row)

        if options.outputs > 1:
            for out in range(options.outputs):
                results[i, out] /= total
        elif cost != Loss.SQUARED:
            results[i, 1] = 1.0 - total


@inlined
def _rate(schedules: Floats, lane: int, updates: float) -> float:
    """`Schedule.rate`, of one lane's."""
    rate: float = max(schedules[lane, 2], schedules[lane, 0] / (updates + schedules[lane, 1]))
    return rate


@inlined
def _predict(tables: Tables, cost: int, event: _Event, tokens: Ints, out: int, row: int) -> int:
    """Fill in each lane's h, and give the lane with the least recent loss."""
    leader = 0
    for lane in range(LANES):
        dot = 0.0
        for j in range(len(event.x)):
            dot += tables.weights[out, row, j, lane] * event.x[j]
        for slot in tokens:
            if slot >= 0:
                dot += tables.token_weights[out, slot, lane]
        event.h[lane] = sigmoid(dot) if cost == Loss.LOGISTIC else dot
        if tables.lanes[out, row, lane]["loss"] < tables.lanes[out, row, leader]["loss"]:
            leader = lane
    return leader


@inlined
def _effect(tables: Tables, tokens: Ints, out: int) -> float:
    effect = 0.0
    for slot in tokens:
        if slot >= 0:
            effect += tables.token_weights[out, slot, STEADY]
    return effect


@inlined
def _judge(tables: Tables, cost: int, event: _Event, out: int, row: int, leader: int, y: float, wild: bool) -> None:
    """Add to each lane's loss, and fill in its error and how sharply its cost bends along this event."""
    discount = DISCOUNT if cost == Loss.SQUARED or tables.lanes[out, row, leader]["loss"] > EVIDENCE else 1.0
    for lane in range(LANES):
        own, h = tables.lanes[out, row, lane], event.h[lane]
        error, curvature = h - y, 1.0
        if wild:
            error = clip(error, WILD_ERRORS * (1 - DISCOUNT) * own["loss"] + LEAST_WILD_ERROR)
        loss = abs(error)
        if cost == Loss.LOGISTIC:
            loss, curvature = -math.log(1.0 - loss), max(h * (1.0 - h), loss * LOGISTIC_BEND)
        elif cost == Loss.PERCEPTRON:
            error, curvature = (h > 0) - y, 0.0
            loss = abs(error)
            _calibrate(own, h, y, tables.events[out, row])
        own["loss"] = discount * own["loss"] + loss
        event.errors[lane], event.curvatures[lane] = error, curvature


@inlined
def _update_tokens(
    tables: Tables, options: Options, event: _Event, tokens: Ints, out: int, row: int, leader: int, norm: float
) -> None:
    """The tokens share with the numbers the one step that would fit this event."""
    weights, counts, rates = tables.token_weights, tables.token_events, options.token_rates
    for lane in range(LANES):
        reach = 0.0
        for slot in tokens:
            if slot >= 0:
                reach += _rate(rates, lane, counts[out, slot])
        share = damping(event.curvatures[lane] * (reach + event.steps[lane] * norm))
        for slot in tokens:
            if slot >= 0:
                step = share * _rate(rates, lane, counts[out, slot])
                shrinkage = min(step * options.l2, 1.0) * weights[out, slot, lane]
                weights[out, slot, lane] -= step * event.errors[lane] + shrinkage
        tables.lanes[out, row, lane]["curvature"] += event.curvatures[lane] * reach / event.steps[lane]
    evidence = event.curvatures[leader] / LOGISTIC_BEND if options.cost == Loss.LOGISTIC else 1.0
    for slot in tokens:
        if slot >= 0:
            counts[out, slot] += evidence


@inlined
def _update_weights(tables: Tables, options: Options, event: _Event, out: int, row: int) -> None:
    """Step along a full batch's gradient, and clear it."""
    weights, gradients, batch_size = tables.weights, tables.gradients, options.batch_size
    late_rate = LATE_RATE if options.cost == Loss.SQUARED else LATE_RATE / LOGISTIC_BEND
    for lane in range(LANES):
        own = tables.lanes[out, row, lane]
        bend = own["curvature"] / batch_size + options.l2
        step = event.steps[lane] * damping(event.steps[lane] * bend)
        for j in options.latecomers:
            if tables.joined[row, j]:
                updates = max(tables.events[out, row] - tables.joined[row, j], 0) // batch_size
                rate = late_rate / (updates + LATE_START)
                haste = max(rate * damping(rate * bend) - step, 0.0) / batch_size
                weights[out, row, j, lane] -= haste * gradients[out, row, j, lane]
        own["curvature"], decay, step = 0.0, step * options.l2, step / batch_size
        for j in range(len(event.x)):
            shrinkage = decay * weights[out, row, j, lane] if j else 0.0
            weights[out, row, j, lane] -= step * gradients[out, row, j, lane] + shrinkage
            gradients[out, row, j, lane] = 0.0


@compiled
def _calibrated(margin: float, spread: float, gain: float) -> float:
    return sigmoid((1.0 + gain) * margin / (math.sqrt(spread) + LEAST_MARGIN))


@compiled
def _calibrate(lane: Any, margin: float, y: float, events: int) -> None:
    """One step of Platt scaling, on the margin divided by its recent root mean square."""
    lane["spread"] += (margin * margin - lane["spread"]) / min(events, SPREAD_MEMORY)
    spread, gain = lane["spread"], lane["gain"]
    slope = (_calibrated(margin, spread, gain) - y) * margin / (math.sqrt(spread) + LEAST_MARGIN)
    lane["gain"] = max(gain - PLATT_RATE * slope, LEAST_GAIN)
