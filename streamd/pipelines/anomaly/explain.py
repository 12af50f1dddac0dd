"""Why an event is anomalous: each feature's share of the blame, and one sentence for a person."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamd.learn.anomaly.transforms import restore
from streamd.learn.anomaly.watch import matters
from streamd.learn.compiled import Floats

RANGE = 3.0
"""A feature's expected range is this many standard deviations either side of its usual value."""
PLAINLY_ODD = 4.0
"""A feature this many deviations out explains an event by itself, and correlations are not consulted."""
LISTED = 20
"""The most features in an alert."""


def in_own_units(rules: Floats, x: Floats, expected: Floats) -> Floats:
    """(4, n, d): the value, the usual value and the range's ends, given (n, d) values and (n, 2, d) expectations."""
    usual, deviation = expected[:, 0], expected[:, 1]
    values = np.array([x, usual, usual - RANGE * deviation, usual + RANGE * deviation])
    for j in np.flatnonzero(rules[:, 2]):
        with np.errstate(all="ignore"):
            values[..., j] = np.vectorize(restore, otypes=[float])(int(rules[j, 2]), values[..., j])
    return values


def explain(
    key: str | None,
    names: Sequence[str],
    rules: Floats,
    x: Floats,
    expected: Floats,
    own: Floats,
    correlation: Floats | None,
) -> tuple[str, dict[str, Any]]:
    """An alert's summary and details. `own` is the event's (4, d) part of `in_own_units`."""
    with np.errstate(all="ignore"):
        z = np.clip((x - expected[0]) / expected[1], -1e100, 1e100)
    scored = np.flatnonzero([not math.isnan(x[j] + expected[1, j]) for j in range(len(x))])
    z = np.nan_to_num(z) * [matters(rules[j], x[j], expected[0, j]) for j in range(len(x))]
    blame = z**2
    if correlation is not None and abs(z).max() < PLAINLY_ODD:
        # Of all ways to whiten the event, the symmetric one keeps each coordinate closest to its own feature.
        variances, axes = np.linalg.eigh(correlation[np.ix_(scored, scored)])
        blame[scored] = (axes @ (axes.T @ z[scored] / np.sqrt(np.maximum(variances, 0.01)))) ** 2
    shares = blame / (blame.sum() or 1.0)
    order = scored[np.argsort(-shares[scored], kind="stable")[:LISTED]].tolist()
    value, usual, low, high = own.tolist()
    details: dict[str, Any] = {
        "features": [
            {
                "name": names[j],
                "value": value[j],
                "usual": usual[j],
                "expected": [low[j], high[j]],
                "share": round(float(shares[j]), 4),
            }
            for j in order
        ]
    }

    def spelled(j: int) -> list[str]:
        return _spell(value[j], low[j], high[j])

    def describe(j: int) -> str:
        shown, lowest, highest = spelled(j)
        span = lowest if lowest == highest else f"{lowest} to {highest}"
        side = "above" if value[j] > high[j] else "below" if value[j] < low[j] else "within"
        return f"{names[j]} is {shown}, {side} its usual {span}"

    first = order[0]
    odd = [j for j in order if abs(z[j]) > RANGE and shares[j] > 0.15 * shares[first]]
    partner = _partner(correlation, first, scored.tolist())
    if first in odd:
        sentence = "; ".join(map(describe, odd[:2])) + (f"; and {len(odd) - 2} more" if len(odd) > 2 else "")
    elif correlation is not None and partner is not None:
        usually = round(float(correlation[first, partner]), 2)
        details["broken_correlation"] = {"features": [names[first], names[partner]], "correlation": usually}
        sentence = (
            f"{names[first]} is {spelled(first)[0]} while {names[partner]} is {spelled(partner)[0]}, which breaks "
            f"their correlation: they usually move "
            f"{'together' if usually > 0 else 'in opposite directions'}"
        )
    else:
        sentence = f"{describe(first)}, but the pattern is new"
    return f"{sentence}." if key is None else f"{key}: {sentence}.", details


def _partner(correlation: Floats | None, feature: int, scored: list[int]) -> int | None:
    """The feature that usually moves most closely with this one, if any does."""
    if correlation is None:
        return None
    strengths = {other: abs(correlation[feature, other]) for other in scored if other != feature}
    return max((other for other in strengths if strengths[other] > 0.3), key=strengths.__getitem__, default=None)


def _spell(*numbers: float) -> list[str]:
    """The numbers to three digits, or as many more as it takes to tell them apart."""
    for digits in range(3, 17):
        rounded = [float(f"{number:.{digits}g}") for number in numbers]
        if len(set(rounded)) == len(set(numbers)):
            break
    return [f"{number:,.15g}" for number in rounded]
