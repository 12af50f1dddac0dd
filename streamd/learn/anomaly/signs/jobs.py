"""Regular jobs: what has been anomalous at this time before is excused, and a job that does not run is a fault.

A calendar holds, for each slot, how strong a sign was on each of the last three weeks' days.
"""

import math
from typing import Any

import numpy as np

from streamd.compiled import Array
from streamd.learn.anomaly.forecast import RESIDUAL
from streamd.learn.anomaly.inline import cold
from streamd.learn.anomaly.readings import DAY
from streamd.learn.anomaly.rhythm import DAYS, SLOTS
from streamd.state import Field

EXCUSED = 2.0
"""A regular job is anomalous only at this many times its usual strength."""
MISSED = 2.0
"""The strength of a job that did not run."""

_LAPSED, _RECENT, _WEEK = 2, 4, 7  # days
_VARIES = 2.0  # one run of a job may be this many times as strong as another
_PER_LOG = 32.0  # strengths are coded as logarithms, 3% apart
_REGULAR, _ALIKE = 2, 0.3  # a job is regular once it has come so often, this near to the size that was due
_STANDS_OUT, _ABSENT = 8.0, 0.25  # a job is a swing of this many jolts, and did not run if this share was seen
_CLIP = 3.0  # in jolts

_STRENGTHS = np.sinh(np.arange(256) / _PER_LOG)

CALENDAR: dict[str, Any] = {"day": np.int32, "peaks": Field(np.uint8, shape=DAYS)}
KEPT: dict[str, Any] = {"kept": np.uint8}
"""In a profile: how often in a row a swing that was due two slots earlier has come."""
FIELDS: dict[str, Any] = {
    "jolt": np.float64,  # the mean size of an unplanned change from one slot to the next
    "seen": Field(np.float64, shape=4),  # the last slots' means, latest first
    "planned": Field(np.float64, shape=4),  # and what was expected of them
}


@cold
def usual_strength(calendar: Array, slot: int, age: int) -> float:
    """What is reached at this time: on three of the last four days, on four of the last seven and lately, or each week.

    A key that is `age` milliseconds old may have seen only two days.
    """
    first = second = third = fourth = daily = lately = 0.0
    for days in range(1, _WEEK + 1):
        peak = _peak_near(calendar, slot - days * SLOTS)
        third, fourth = max(third, min(second, peak)), max(fourth, min(third, peak))
        first, second = max(first, peak), max(second, min(first, peak))
        if days == _LAPSED:
            lately = first
        if days == _RECENT:
            daily = min(second, _VARIES * (second if age < _RECENT * DAY else third))
    weakest, strongest = math.inf, 0.0
    for days in range(_WEEK, DAYS + 1, _WEEK):
        peak = _peak_near(calendar, slot - days * SLOTS)
        weakest, strongest = min(weakest, peak), max(strongest, peak)
    return max(daily, min(second, _at_most(min(fourth, lately))), min(strongest, _at_most(weakest)))


@cold
def _at_most(peak: float) -> float:
    """What another run of a job may reach. A peak that was not anomalous was no run."""
    return _VARIES * peak if peak > 1 else peak


@cold
def _peak_near(calendar: Array, slot: int) -> float:
    code = 0
    for near in range(slot - 1, slot + 2):
        cell, day = calendar[near % SLOTS], near // SLOTS
        if 0 <= cell["day"] - day < DAYS:
            code = max(code, cell["peaks"][day % DAYS])
    return float(_STRENGTHS[code])


@cold
def note_peak(calendar: Array, slot: int, strength: float) -> None:
    """End a slot, in which the strength reached this."""
    cell, day = calendar[slot % SLOTS], slot // SLOTS
    for skipped in range(max(cell["day"] + 1, day - DAYS), day):
        cell["peaks"][skipped % DAYS] = 0
    cell["day"], cell["peaks"][day % DAYS] = day, min(_PER_LOG * math.asinh(strength) + 0.5, 255.0)


@cold
def follow_plan(state: Any, mean: float, planned: float) -> None:
    """Note a slot's mean, and what the rhythm expected of it."""
    seen, plan = state["seen"], state["planned"]
    jolt = abs((mean - seen[0]) - (planned - plan[0]))
    if not math.isnan(jolt):
        change = (min(jolt, _CLIP * state["jolt"]) - state["jolt"]) / SLOTS
        state["jolt"] += change if state["jolt"] else max(state["spread"], state["sizes"][RESIDUAL])
    for place in range(len(seen) - 1, 0, -1):
        seen[place], plan[place] = seen[place - 1], plan[place - 1]
    seen[0], plan[0] = mean, planned


@cold
def is_missed(state: Any, cell: Any, noise: float) -> bool:
    """Whether a regular rise or fall was due two slots ago, and nothing like it came within a slot."""
    seen, due = state["seen"], state["planned"][1] - state["planned"][2]
    if not abs(due) > max(_STANDS_OUT * state["jolt"], 2 * noise):
        return False
    swing = max(seen[0], seen[1], seen[2], seen[3]) - min(seen[0], seen[1], seen[2], seen[3])
    regular, as_due = cell["kept"] >= _REGULAR, abs(seen[1] - seen[2] - due) < _ALIKE * abs(due)
    cell["kept"] = min(cell["kept"], 254) + 1 if as_due else 0
    after = abs(seen[1] - state["offset"] - state["planned"][1])
    before = abs(seen[2] - state["offset"] - state["planned"][2])
    return bool(regular and swing < _ABSENT * abs(due) and after > before)  # or it is the end of one that never began
