"""Why an incident opened: each feature's share of the blame, the kind of fault, and one sentence for a person."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Flags, Floats
from streamd.learn.anomaly.readings import HOUR, Fault
from streamd.learn.anomaly.signs.ranges import JUDGED, LOW, VALUE

RANGE = 3.0
"""A feature's expected range is this many standard deviations either side of its usual value."""
LISTED = 20
"""The most features in an alert."""

Undo = Callable[[Floats], Floats]
"""From (..., features) as the model has them to their own units."""


class Evidence(NamedTuple):
    """One event of one key. Arrays run along the features."""

    names: Sequence[str]
    undo: Undo
    raw: Floats
    readings: Array
    blamed: Flags
    """The features that are neither ignored nor another incident's."""
    correlation: Floats | None
    forecasters: Array | None


class Explanation(NamedTuple):
    sentence: str
    details: dict[str, Any]
    features: list[str]
    """The most to blame first."""


def in_own_units(undo: Undo, expected: Floats, deviation: Floats) -> Floats:
    """The usual values and the ends of their ranges, stacked."""
    return undo(np.array([expected, expected - RANGE * deviation, expected + RANGE * deviation]))


def explain(evidence: Evidence, slope: float | None = None) -> Explanation:
    """`slope` is the leading feature's change per millisecond, if it is known to be climbing."""
    readings, names = evidence.readings, evidence.names
    scored = np.flatnonzero(~np.isnan(readings["value"] + readings["deviation"]))
    blame = (np.minimum(readings["wanted"], 1e100) * evidence.blamed) ** 2
    fault = Fault(readings["fault"][np.argmax(blame)]) if slope is None else Fault.TREND
    by_feature = evidence.forecasters is not None and readings["broken"].max() > 1
    if fault is Fault.JOINT and evidence.correlation is not None and not by_feature:
        blame[scored] = _joint_blame(
            readings[scored], evidence.blamed[scored], evidence.correlation[np.ix_(scored, scored)]
        )
    shares = blame / (blame.sum() or 1.0)
    order = scored[np.argsort(-shares[scored], kind="stable")[:LISTED]].tolist() or [int(np.argmax(blame))]
    value, (usual, low, high) = evidence.raw.tolist(), _ranges(evidence).tolist()
    features = [
        {
            "name": names[j],
            "value": value[j],
            "usual": usual[j],
            "expected": [low[j], high[j]],
            "share": round(float(shares[j]), 4),
        }
        for j in order
    ]
    sentence, details = _describe(evidence, fault, order, features, slope)
    return Explanation(sentence, details | {"features": features}, [names[j] for j in order])


def _ranges(evidence: Evidence) -> Floats:
    """As `in_own_units`, but never below zero for a feature that has never been."""
    deviation = evidence.readings["deviation"]
    if evidence.forecasters is not None:  # a constant's deviation is only a floor
        deviation = deviation * evidence.forecasters["sizes"].any(axis=1)
    ranges = in_own_units(evidence.undo, evidence.readings["expected"], deviation)
    if evidence.forecasters is not None:
        positive = evidence.undo(evidence.forecasters["ranges"][:, VALUE, JUDGED, LOW]) >= 0
        ranges[:, positive] = np.maximum(ranges[:, positive], 0)
    return ranges


def _describe(
    evidence: Evidence, fault: Fault, order: list[int], features: list[dict[str, Any]], slope: float | None
) -> tuple[str, dict[str, Any]]:
    j, first, reading = order[0], features[0], evidence.readings[order[0]]
    name, (value, usual) = first["name"], _spell(first["value"], first["usual"])
    state = None if evidence.forecasters is None else evidence.forecasters[j]
    if state is not None and fault is Fault.FROZEN:
        return f"{name} is frozen at {value}: it has not moved for {state['repeats'] + 1} readings", {"fault": "frozen"}
    if state is not None and fault is Fault.MISSED:
        return f"{name} stayed near {value} when it usually swings, as if a regular job did not run", {
            "fault": "missed"
        }
    if slope is None and state is not None and _is_gradual(fault, reading, state["slope"]):
        slope = float(state["slope"])
    if slope is not None:
        ends = evidence.undo(evidence.readings["value"] + np.array([[0.0], [slope * HOUR]]))
        rate = float(ends[1, j] - ends[0, j])
        moving = f"{'rising' if rate > 0 else 'falling'} by {_spell(abs(rate))[0]} an hour"
        return f"{name} is {value}, and {moving}", {"fault": "trend", "rate_per_hour": rate}
    partner = _partner(evidence, j) if fault is Fault.JOINT else None
    if evidence.correlation is not None and partner is not None:
        usually, other = round(float(evidence.correlation[j, partner]), 2), evidence.names[partner]
        sentence = (
            f"{name} is {value} while {other} is {_spell(evidence.raw[partner])[0]}, which breaks their correlation: "
            f"they usually move {'together' if usually > 0 else 'in opposite directions'}"
        )
        return sentence, {
            "fault": "correlation",
            "broken_correlation": {"features": [name, other], "correlation": usually},
        }

    rising = first["value"] > first["usual"]
    kind = "peers" if fault is Fault.PEERS else "spike" if rising else "drop"
    odd = [each for each in features if _is_outside(each) and each["share"] > 0.15 * first["share"]]
    if first in odd:
        whose = "its peers'" if fault is Fault.PEERS else "its usual"
        when = " for this time" if state is not None and fault is not Fault.PEERS and state["rhythmic"] else ""
        sentence = "; ".join(_outside(each, whose) + when for each in odd[:2])
        return sentence + (f"; and {len(odd) - 2} more" if len(odd) > 2 else ""), {"fault": kind}
    if fault is Fault.RECORD:
        return f"{name} is {value}, and has never been so {'high' if rising else 'low'}", {"fault": kind}
    if fault is Fault.BROAD:
        return f"{name} is {value} where {usual} was expected, and many features are out with it", {"fault": "pattern"}
    if fault is Fault.SHIFT:
        side = "above" if reading["errors"][1] + reading["errors"][2] > 0 else "below"
        return f"{name} is {value}, and has been {side} its usual {usual} for some readings", {"fault": "shift"}
    return f"{name} is {value}, near its usual {usual}, but the pattern is new", {"fault": "pattern"}


def _is_gradual(fault: Fault, reading: Any, slope: float) -> bool:
    """Whether the last few hours' slope accounts for where the feature is."""
    away = reading["level"] - reading["baseline"]
    crept = fault in (Fault.SHIFT, Fault.RECORD) and not reading["sudden"] and slope * away * 6 * HOUR > away**2
    return bool(crept or fault is Fault.TREND)


def _is_outside(feature: dict[str, Any]) -> bool:
    return not feature["expected"][0] <= feature["value"] <= feature["expected"][1]


def _outside(feature: dict[str, Any], whose: str) -> str:
    value, low, high = _spell(feature["value"], *feature["expected"])
    side = "above" if feature["value"] > feature["usual"] else "below"
    return f"{feature['name']} is {value}, {side} {whose} {low if low == high else f'{low} to {high}'}"


def _joint_blame(readings: Array, blamed: Flags, correlation: Floats) -> Floats:
    """Of all ways to whiten the event, the symmetric one keeps each coordinate closest to its own feature."""
    with np.errstate(all="ignore"):
        z = np.nan_to_num(np.clip((readings["value"] - readings["expected"]) / readings["deviation"], -1e100, 1e100))
    variances, axes = np.linalg.eigh(correlation)
    blame: Floats = blamed * (axes @ (axes.T @ (z * blamed) / np.sqrt(np.maximum(variances, 0.01)))) ** 2
    return blame


def _partner(evidence: Evidence, feature: int) -> int | None:
    """The feature that usually moves most closely with this one, if any does."""
    if evidence.correlation is None:
        return None
    strengths = np.abs(evidence.correlation[feature]) * ~np.isnan(evidence.raw)
    strengths[feature] = 0
    return int(np.argmax(strengths)) if strengths.max() > 0.3 else None


def _spell(*numbers: float) -> list[str]:
    """The numbers to three digits, or as many more as it takes to tell them apart."""
    for digits in range(3, 17):
        rounded = [float(f"{number:.{digits}g}") for number in numbers]
        if len(set(rounded)) == len(set(numbers)):
            break
    return [f"{number:,.15g}" for number in rounded]
