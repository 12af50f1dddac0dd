"""A frozen value: it has stood still for far longer than it ever does.

What is learned of rests also serves a feature that mostly rests, such as a count of errors. Its mean error says
little, so it is measured in its usual step.
"""

from typing import Any

import numpy as np

from streamd.learn.anomaly.inline import cold, hot, smaller

_TIMES, _AND = 3, 10  # it is frozen after this many times its longest rest, and this many more readings
_MEMORY, _LATELY = 2000, 16  # events
_STEP_CHANGE = (0.7, 8.0)  # bounds on one move's say in the usual step, which therefore leans to the large ones
_STEP_MEMORY = 10  # steps
_FADE = 0.99  # of the longest rest, at each block

FIELDS: dict[str, Any] = {
    "value": np.float64,  # the last one, even if it was held
    "resting": np.float64,  # the share of values that repeat the one before
    "resting_lately": np.float64,  # a count may rest all night, and never by day
    "step": np.float64,  # the usual move that ends a rest
    "steps": np.int32,
    "repeats": np.int32,
    "longest_rest": np.float32,
}


@hot
def strength(state: Any, value: float) -> float:
    if value != state["value"] or state["resting"] >= 0.5 or not value:  # zero is no traffic, which has other signs
        return 0.0
    return float((state["repeats"] + 1) / (_TIMES * state["longest_rest"] + _AND))


@hot
def usual_step(state: Any) -> float:
    """It counts in full for a feature that rests half of the time or more, and not at all while it does not rest."""
    return float(state["step"] * smaller(2 * smaller(state["resting"], 2 * state["resting_lately"]), 1.0))


@hot
def learn(state: Any, value: float, held: bool) -> None:
    rests = value == state["value"]
    if state["repeats"] and not rests:
        _end_rest(state, abs(value - state["value"]))
    if not held:
        state["resting"] += (rests - state["resting"]) / min(state["count"], _MEMORY)
        state["resting_lately"] += (rests - state["resting_lately"]) / min(state["count"], _LATELY)
    state["value"], state["repeats"] = value, min(state["repeats"] + 1, 2**30) if rests else 0


@cold
def _end_rest(state: Any, move: float) -> None:
    state["steps"] += 1
    change = min(max(move / state["step"], _STEP_CHANGE[0]), _STEP_CHANGE[1]) if state["step"] else 1.0
    state["step"] = (state["step"] or move) * change ** (1 / min(state["steps"], _STEP_MEMORY))
    # A rest that was a fault raises the mark by no more than it takes to be frozen.
    state["longest_rest"] = max(state["longest_rest"], min(state["repeats"], 2 * state["longest_rest"] + _AND / 2))


@cold
def end_block(state: Any) -> None:
    state["longest_rest"] *= _FADE
