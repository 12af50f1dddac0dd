"""A key too young to have a past is judged against the range of its group's established keys."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Floats
from streamd.learn.anomaly.densities.density import Axes, Kernels
from streamd.learn.anomaly.incident import OWNER, Case, phase_of
from streamd.learn.anomaly.inline import clip, cold, hot
from streamd.learn.anomaly.limits import NOMINAL
from streamd.learn.anomaly.phases import Phase
from streamd.learn.anomaly.readings import Fault
from streamd.learn.anomaly.rules import Rules, is_unwanted
from streamd.state import Rows

TAUGHT_EVERY = 8
"""An established key shows its group one event in this many."""
ENOUGH, ENOUGH_OF_ALL = 2, 5
"""Established keys that make a group worth comparing with: one that the user named, and one of all keys."""

_STEADILY = 5  # events in a row for which a young key must be unlike its group
_CALM = 0.5
_TAUGHT_WITHIN = 2.0  # deviations of a key's own mean, so that its spikes do not widen the range
_BEYOND = 1.5  # in widths of the group's range
_FADE = 0.02  # of the range, each time that every member has been heard, so that it follows the time of day


class Peers(NamedTuple):
    members: Array
    """By group: the keys that have become established."""
    ranges: Array
    """By group and feature."""
    enough: int
    """The members that a group needs."""

    @classmethod
    def declare(cls, axes: Axes, group: Rows, enough: int) -> Self:
        ranges = axes.store.table("ranges", group, axes.feature, low=np.float64, high=np.float64, known=np.bool_)
        return cls(axes.store.array("members", group, dtype=np.int64), ranges, enough)


@cold
def teach(peers: Peers, group: int, j: int, value: float) -> None:
    span = peers.ranges[group, j]
    if not math.isnan(value):
        fade = _FADE * (span["high"] - span["low"]) / max(peers.members[group], 1)
        span["low"] = min(span["low"] + fade, value) if span["known"] else value
        span["high"] = max(span["high"] - fade, value) if span["known"] else value
        span["known"] = True


@cold
def learn(peers: Peers, density: Kernels, case: Case, x: Floats) -> None:
    """Take in an established key's event."""
    for j in range(len(x)):
        usual, deviation = density.usual_value(case.moment["row"], j, case.moment["time"])
        if not math.isnan(usual + x[j]):
            teach(peers, case.key["group"] - 1, j, usual + clip(x[j] - usual, _TAUGHT_WITHIN * deviation))


@cold
def weigh(peers: Peers, rules: Rules, case: Case, x: Floats, young: bool) -> tuple[float, bool]:
    """How unlike its group the key is, and whether it has been so steadily. Then the readings say it."""
    strongest, steadily, due = 0.0, False, case.key["unlike"] + 1 >= _STEADILY
    for j in range(len(x)):
        span, owner = peers.ranges[case.key["group"] - 1, j], case.marks[j] & OWNER
        followed = phase_of(case.incidents, case.marks[j]) >= Phase.SILENT.value
        followed = followed and case.incidents[owner - 1]["fault"] == Fault.PEERS.value
        strength, middle = _distance(span, x[j]) if followed or (young and not owner) else 0.0, _middle(span)
        if strength and is_unwanted(rules, case.moment["row"], j, x[j], middle, NOMINAL * strength):
            strength = 0.0
        strongest = max(strongest, strength)
        if followed or (young and due):
            _fill(case.readings[j], span, x[j], strength)
            steadily |= strength > 1
    return strongest, steadily


@hot
def _middle(span: Any) -> float:
    return float(span["low"] + span["high"]) / 2


@hot
def _distance(span: Any, value: float) -> float:
    beyond = max(value - span["high"], span["low"] - value)
    return float(min(beyond / (_BEYOND * (span["high"] - span["low"])), 1e6)) if span["known"] and beyond > 0 else 0.0


@hot
def _fill(reading: Any, span: Any, value: float, strength: float) -> None:
    """Make the reading one of the group's range, which is three deviations either side."""
    reading["value"] = reading["level"] = value
    reading["expected"] = reading["baseline"] = _middle(span)
    reading["deviation"], reading["fault"] = (span["high"] - span["low"]) / 6, Fault.PEERS.value
    reading["strength"] = reading["wanted"] = strength
    reading["hot"], reading["held"], reading["ignored"] = strength > _CALM, False, False
