"""The score above which a key's event is anomalous.

It is a multiple of the key's own usual peak, so no key is deafer for the others. Only a given rate of false alarms
couples them: each incident raises one factor a little, and the allowance that accrues lowers it again. The factor rests
where the two balance, and what it gives up first is the weakest.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from streamd.compiled import Array
from streamd.learn.anomaly.densities.density import Habits
from streamd.learn.anomaly.inline import cold, hot, larger
from streamd.state import Field

NOMINAL = Habits().least
"""The score of a forecaster's sign that has a strength of 1."""
UNTIMED_RATE = 1e-4
"""What a budget allows each event that has no time."""
SHARED: dict[str, Any] = {
    "log_factor": np.float64,
    "factor": Field(np.float64, initial=1),
    "moves": np.float64,  # allowances and incidents so far
    "accrued": np.float64,  # allowance since the last incident
    "clock": np.int64,
    "from_labels": Field(np.float64, initial=math.nan),
    "labels": np.int64,
    **dict.fromkeys(("warm", "missing"), np.int64),  # keys, and values
    "confusion": Field(np.int64, shape=(2, 2)),  # labelled events, by whether real and whether anomalous
}

_FIRST_STEP, _LEAST_STEP, _HALVED = 0.25, 0.04, 4  # of the factor's logarithm; the first is halved after so many moves
_STRICT, _PER_RATE, _STRICTEST = 1.3, 0.2, 1.5  # a rate's first factor, at one in 10,000; its power; and its most
_MOST_ALLOWED = 0.1  # incidents, for one gap between events
_TAME, _TAIL_MARGIN = 2.6, 2.2  # under a rate, a usual peak above a Gaussian's adds this many times the difference
_WARY = 0.6  # a threshold under a rate is higher by this share, until there have been events enough to test it
_OVERSPENT = 1.8  # the further step for an incident that comes long before a rate has allowed one
_LOOSEST = math.log(0.3)
_TOGETHER = 0.005  # of an allowance: incidents closer than this are one outage, and are paid for once


class Limits(NamedTuple):
    shared: Array
    """One `SHARED` record."""
    log_epsilon: float
    """NaN unless the user fixed it."""
    rate: float
    """False incidents per event, or 0."""
    budget: float
    """Per millisecond, or 0."""
    least: float
    margin: float
    strictness: float
    """What the rate makes of the model's own margin."""

    @classmethod
    def of(cls, shared: Array, habits: Habits, rate: float, budget: float, epsilon: float | None) -> Self:
        strictness = min(_STRICT * (UNTIMED_RATE / rate) ** _PER_RATE, _STRICTEST) if rate else 1.0
        least = -NormalDist().inv_cdf(rate) if rate else habits.least
        margin = _TAIL_MARGIN * strictness**2 if rate else habits.margin
        return cls(shared, math.nan if epsilon is None else math.log(epsilon), rate, budget, least, margin, strictness)


@hot
def limit_of(limits: Limits, key: Any, forecast: bool) -> float:
    """A forecaster's score is already in terms of the key's own past."""
    shared = limits.shared[0]
    if not math.isnan(shared["from_labels"]):
        return float(shared["from_labels"])
    if forecast:
        own = NOMINAL * limits.strictness
    elif limits.rate:
        own = limits.least + limits.margin * max(key["usual"] - _TAME, 0.0)
        own *= 1 + _WARY / (1 + shared["moves"]) ** 2
    else:
        own = own_limit(limits.least, limits.margin, key)
    return float(shared["factor"] * own)


@hot
def own_limit(least: float, margin: float, key: Any) -> float:
    return larger(least, margin * key["usual"])


@hot
def is_fixed(limits: Limits) -> bool:
    """Whether ε is the one that was given."""
    return not math.isnan(limits.log_epsilon) and math.isnan(limits.shared[0]["from_labels"])


@hot
def accrue(limits: Limits, clock: int) -> None:
    """Count an event towards the rate."""
    shared, allowance = limits.shared[0], limits.rate
    if limits.budget:
        passed = clock - shared["clock"] if shared["clock"] else 0
        allowance = min(max(limits.budget * passed, 0.0), _MOST_ALLOWED) if clock else UNTIMED_RATE
        shared["clock"] = clock
    if allowance:
        shared["accrued"] += allowance
        _move(shared, -allowance)


@cold
def spend(limits: Limits, strength: float) -> None:
    """Count an incident against the rate."""
    shared = limits.shared[0]
    if (limits.rate or limits.budget) and (shared["accrued"] > _TOGETHER or limits.rate):
        if limits.rate:  # the starker one key's incident, the less it says of the others' thresholds
            discount = larger(min(strength**2, shared["warm"]), 1.0)
            shared["log_factor"] += _OVERSPENT / (1 + shared["moves"]) ** 2 / discount
        shared["accrued"] = 0.0
        _move(shared, 1.0)


@hot
def _move(shared: Any, incidents: float) -> None:
    step = max(_FIRST_STEP / (1 + shared["moves"] / _HALVED), _LEAST_STEP)
    shared["moves"] += abs(incidents)
    shared["log_factor"] = max(shared["log_factor"] + step * incidents, _LOOSEST)
    shared["factor"] = math.exp(shared["log_factor"])
