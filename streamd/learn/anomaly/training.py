"""How a feature's forecaster learns: from each value, at the end of each slot, and at the end of each block."""

import math
from typing import Any

import numpy as np

from streamd.compiled import Array
from streamd.learn.anomaly import regression, rhythm
from streamd.learn.anomaly.forecast import GLIMPSE, READY, RESIDUAL, SLOW, advance
from streamd.learn.anomaly.inline import cold, hot, larger
from streamd.learn.anomaly.peaks import HABIT, next_unrest
from streamd.learn.anomaly.signs import breadth, errors, jobs, ranges, rests
from streamd.state import Field

_YOUNG, _SETTLED = 128, 1024  # events: until these, the weights learn from each one, and then from one in four
_REFRESH = 16  # events between refreshes of the thresholds, and of settled weights
_MEDIUM_LAG = 8  # events between the stages of the medium average's range
_VETTED, _DWARFS = 24, 0.4  # at this event, a start is given up if one move was this share of them all
_HALF_DAY = rhythm.SLOTS // 2
_LEAST_RECORD, _MOST_RISE, _FORGIVEN = 0.5, 2.0, 0.99  # of a feature's record, and its change at each block
_WIDE, _MOST_POWER = 16, 2.5  # with so many other features, a threshold rises in step with the record
_WARIEST = 20.0  # so that no feature is ever deaf

FIELDS: dict[str, Any] = {
    "wariness": np.float64,  # what the feature's record adds to its thresholds
    "strongest": np.float64,  # in this block
    "unrest": np.float64,
    "slot_peak": np.float64,
    "slot_sums": Field(np.float64, shape=3),  # of the values, the calm values and the residuals' sizes
    "slot_events": np.int32,
    "slot_noise": np.float32,  # what the profile expects
    "record": np.float32,  # about the strongest of recent blocks
    "run": np.uint8,  # anomalous events in a row, before any tempering
    "sudden": np.bool_,  # its incident began with a jump
    "missed": np.bool_,  # a job, as of the last slot
    "begun": np.bool_,
}
START: dict[str, Any] = {"largest_move": np.float64, "moves": np.float64}


@hot
def learn_value(state: Any, reading: Any, count: int, in_incident: bool, evidence: bool) -> None:
    """`count` is the key's. An incident's later events are no `evidence` of what is usual."""
    raw = value = reading["value"]
    if not state["count"]:
        _begin(state, raw, reading["season"])
        return
    move = abs(raw - state["value"])
    _note_strength(state, reading, in_incident, evidence)
    if reading["held"]:
        value, state["sudden"] = reading["baseline"] + reading["season"], True
        noise = larger(state["sizes"][RESIDUAL], move / math.sqrt(2))  # for the slot: it may be the next days' normal
        errors.learn_held(state, reading)
    else:
        state["sudden"] = in_incident and (state["sudden"] or reading["sudden"])
        value, noise = _tamed(state, reading)
        if state["sudden"] and not errors.is_baseline_astray(state, reading):
            reading["passing"][SLOW] += reading["distances"][SLOW]  # or the repair would be a jump from the baseline
        if state["sizes"][RESIDUAL] and are_weights_due(state["count"]):
            regression.update(state, reading, larger(state["sizes"][RESIDUAL], state["noise"]))
        errors.learn(state, reading, noise)
        state["count"] += 1
    rests.learn(state, raw, reading["held"])
    advance(state, value, reading)
    ranges.learn(state, raw, in_incident)
    if not (in_incident or count % _MEDIUM_LAG):
        ranges.age(state, ranges.MEDIUM)
    sums = state["slot_sums"]
    sums[0], sums[1], sums[2] = sums[0] + raw, sums[1] + value, sums[2] + noise
    state["slot_events"] += 1
    if state["count"] <= READY or not state["count"] % _REFRESH:
        _refresh(state)
        if state["count"] <= _VETTED:
            _vet(state, move)


@hot
def _note_strength(state: Any, reading: Any, in_incident: bool, evidence: bool) -> None:
    """Anomalous errors teach the thresholds only once they are the feature's habit, and a job's never do."""
    alarmed = reading["unexcused"] > 1 and not reading["ignored"]
    onset, job = alarmed and not state["run"], alarmed and reading["excused"] < 1
    state["unrest"] = next_unrest(state["unrest"], onset and not job)
    state["run"] = min(state["run"] + 1, 255) if alarmed else 0
    state["slot_peak"] = larger(state["slot_peak"], reading["unexcused"])
    if onset and job:  # its first runs were taken for faults
        state["record"] /= _MOST_RISE
    if state["count"] >= _VETTED and not reading["ignored"]:
        habitual = state["unrest"] > HABIT and not job and (evidence or not reading["held"])
        if habitual or not (alarmed or in_incident):
            errors.note_peaks(state, reading)
        if evidence:
            state["strongest"] = larger(state["strongest"], reading["excused"])
            breadth.learn(state, reading)


@hot
def _tamed(state: Any, reading: Any) -> tuple[float, float]:
    """The value and the size of its residual, clipped. So is the value, while there is no threshold to hold it."""
    value, residual = reading["value"], reading["errors"][RESIDUAL]
    most = errors.CLIP * larger(larger(state["noise"], state["sizes"][RESIDUAL]), rests.usual_step(state))
    if abs(residual) > most > 0 and state["count"] > GLIMPSE:
        return value if state["count"] >= READY else state["lags"][0] + math.copysign(most, residual), most
    return value, abs(residual)


@hot
def are_weights_due(count: int) -> bool:
    return not count % _REFRESH or (count < _SETTLED and count > GLIMPSE and (count < _YOUNG or not count % 4))


@cold
def _refresh(state: Any) -> None:
    errors.set_limits(state, state["slot_noise"])
    breadth.set_spreads(state)


@cold
def _begin(state: Any, value: float, season: float) -> None:
    for k in range(3):
        state["lags"][k] = state["averages"][k] = value
        state["seasons"][k], state["errors"][k] = season, 0.0
    ranges.begin(state, value, not state["begun"])
    if not state["begun"]:
        regression.forget(state)
    state["count"], state["value"], state["season"], state["begun"] = 1, value, season, True
    _refresh(state)


@cold
def _vet(state: Any, move: float) -> None:
    """Start over, once, if one value dwarfs all the other first ones: no average would be rid of it for days."""
    state["largest_move"], state["moves"] = max(state["largest_move"], move), state["moves"] + move
    if state["count"] == _VETTED:
        if state["largest_move"] > _DWARFS * state["moves"] > 0:
            state["count"], state["step"], state["steps"], state["begun"] = 0, 0.0, 0, False
            _clear_slot(state)
        state["moves"] = math.inf


@cold
def relearn(state: Any, reading: Any) -> None:
    """The feature has a new level. Its rhythm, weights and usual peaks stay."""
    shift, offset = reading["level"] - reading["baseline"], reading["value"] - reading["known"]
    if math.isfinite(shift):  # the offset may have followed it some of the way
        state["offset"] = state["offset"] + shift if math.isnan(offset) else offset
        state["mean"] += shift
    state["count"], state["sudden"] = 0, False
    _refresh(state)


@cold
def end_slot(state: Any, profile: Array, slot: int, following: int, age: int, in_incident: bool, lasting: bool) -> None:
    """A `lasting` incident must not become the rhythm, or the feature would seem to recover."""
    events, sums, cell = state["slot_events"], state["slot_sums"], profile[slot % rhythm.SLOTS]
    state["missed"] = adopted = False
    if events and not lasting:
        jobs.follow_plan(state, sums[0] / events, cell["next"] if cell["visits"] else math.nan)
        adopted = rhythm.learn_slot(state, profile, slot, sums[0] / events, sums[1] / events, sums[2] / events)
        jobs.note_peak(profile, slot, state["slot_peak"])
        state["missed"] = jobs.is_missed(state, cell, max(state["sizes"][RESIDUAL], rests.usual_step(state)))
    if events:
        calm, passed = sums[1] / events, max(following - slot, 1) * rhythm.SLOT
        usual = calm if in_incident and not adopted else sums[0] / events
        ranges.end_slot(state, calm, usual, passed, age > ranges.SEASONED)
    if slot // _HALF_DAY != following // _HALF_DAY and not (in_incident and age > ranges.SEASONED):
        ranges.age(state, ranges.HOURLY)
    _clear_slot(state)


@cold
def begin_slot(state: Any, profile: Array, slot: int) -> None:
    """Copy what each event of the slot will need, so that it need not reach into the far larger profile."""
    cell, outlook = profile[slot % rhythm.SLOTS], state["outlook"]
    outlook[0], outlook[1], outlook[2] = rhythm.outlook(profile, slot)
    state["trusted"], state["slot_noise"] = cell["visits"] >= rhythm.TRUSTED, cell["noise"]
    errors.set_limits(state, state["slot_noise"])


@hot
def _clear_slot(state: Any) -> None:
    sums = state["slot_sums"]
    state["slot_events"] = state["slot_peak"] = sums[0] = sums[1] = sums[2] = 0


@cold
def end_block(state: Any, blocks: int, events: int, features: int) -> None:
    errors.end_block(state, blocks, events)
    rests.end_block(state)
    # Among dozens of features, some always misbehave. One that has lately done so must outdo itself to count alone.
    record = max(state["record"], _LEAST_RECORD)
    record *= min(math.sqrt(state["strongest"] / record), _MOST_RISE) if state["strongest"] > record else _FORGIVEN
    state["record"], state["strongest"] = record, 0.0
    power = min((features - 1) / _WIDE, _MOST_POWER)
    state["wariness"] = min(max(record / _LEAST_RECORD, 1.0) ** power, _WARIEST) - 1
