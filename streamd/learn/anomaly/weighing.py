"""How the signs of a key that has forecasters are put together, into one strength for each feature.

A feature has the strength of its strongest sign. The calendar may excuse it, its own record tempers it, and the signs
that span features may raise it again.
"""

import math
from typing import Any

from streamd.compiled import Array, Floats
from streamd.learn.anomaly import rhythm
from streamd.learn.anomaly.densities.density import Habits
from streamd.learn.anomaly.forecast import GLIMPSE, LARGEST, QUICK, READY, RESIDUAL, SLOW, forecast
from streamd.learn.anomaly.incident import OWNER, Case, heeds_correlations, is_settling, is_upset, phase_of
from streamd.learn.anomaly.inline import clip, cold, hot, larger
from streamd.learn.anomaly.limits import NOMINAL
from streamd.learn.anomaly.phases import Phase
from streamd.learn.anomaly.readings import Fault
from streamd.learn.anomaly.rules import Rules, is_blip, is_unwanted
from streamd.learn.anomaly.seats import YOUNG, Seats, look_ahead, slot_at
from streamd.learn.anomaly.signs import breadth, correlation, errors, jobs, ranges, rests
from streamd.learn.anomaly.signs.improbable import PLAINLY_ODD

QUIET, CALM = 0.3, 0.85
"""Under the first strength, a feature is not looked into. Under the second, it keeps no incident open."""

_NOTEWORTHY = 0.5  # no lower strength bears on a feature's record, so it needs no excuse
_LASTS = 10  # events
_KNOWN_STEPS = 3  # after which a feature's own usual step stands in for that of all keys
_GAUSSIAN_CALM = Habits().calm
_OF_THIS_VALUE = Fault.SPIKE.value, Fault.JOINT.value, Fault.BROAD.value  # faults that are told beside the forecast
_SIGNS = tuple(fault.value for fault in (Fault.SPIKE, Fault.SHIFT, Fault.RECORD, Fault.TREND, Fault.FROZEN))


@hot
def weigh(seats: Seats, case: Case, x: Floats) -> None:
    """If the moment is `stirred`, the readings hold what the key's Gaussian found."""
    moment = case.moment
    seat, states, profiles = (
        seats.seats[moment["seat"]],
        seats.forecasters[moment["seat"]],
        seats.profiles[moment["seat"]],
    )
    slot, phase = slot_at(seat, moment["local_time"])
    doubts, upset = moment["stirred"] and seat["count"] <= YOUNG, case.key["busy"] and is_upset(case)
    sudden, far, broken, counted = 0.0, 0.0, 0.0, 0
    for j in range(len(states)):
        look_ahead(seats, moment, j)
        state, reading = states[j], case.readings[j]
        reading["ignored"] = reading["held"] = reading["sudden"] = False
        reading["share"] = reading["broken"] = 0.0
        if math.isnan(x[j]):
            reading["value"] = reading["expected"] = reading["deviation"] = math.nan
            reading["strength"] = reading["unexcused"] = reading["excused"] = 0.0
            continue
        outlook = state["outlook"][0], state["outlook"][1], state["outlook"][2]
        if slot != seat["slot"]:
            outlook = rhythm.outlook(profiles[j], slot)
        by_gaussian = reading["expected"], reading["deviation"]
        forecast(state, outlook, phase, clip(x[j], LARGEST), reading)
        reading["strength"] = _doubt(state, reading, by_gaussian, upset) if doubts else 0.0
        if state["count"] >= READY:
            _weigh_signs(state, reading, seat["age"], len(states))
            if correlation.is_tight(state, reading) and heeds_correlations(case, upset, j):
                reading["broken"] = correlation.strength(seat, state, reading)
                broken = larger(broken, reading["broken"])
            one, other = breadth.distances(state, reading)
            sudden, far, counted, reading["share"] = sudden + one, far + other, counted + (other > 0), one + other
        reading["unexcused"] = reading["excused"] = reading["strength"]
        if reading["strength"] > _NOTEWORTHY or state["missed"]:
            _consult_calendar(state, reading, jobs.usual_strength(profiles[j], slot, seat["age"]))
        reading["strength"] = reading["excused"] / _tempering(state, reading)

    moment["breadth"], broad = breadth.measure(seat, sudden, far, counted)
    moment["slot"], moment["joint"] = slot, larger(broad, broken)
    if moment["joint"] > CALM:
        usual = jobs.usual_strength(seats.calendars[moment["seat"]], slot, seat["age"])
        _share_breadth(case, broad / max(breadth.EXCUSED * usual, 1.0))
        _share_break(case, profiles, seat["age"], broken, usual)


@cold
def _doubt(state: Any, reading: Any, by_gaussian: tuple[float, float], upset: bool) -> float:
    """What the key's Gaussian found, which counts while its forecasters are young."""
    doubt, joint = reading["strength"], reading["fault"] == Fault.JOINT.value
    if state["count"] < GLIMPSE or (joint and doubt > 1):
        reading["expected"], reading["deviation"] = by_gaussian
    elif not joint:  # far from the mean is no surprise if it was foreseen
        doubt = min(doubt, abs(reading["errors"][RESIDUAL]) / (PLAINLY_ODD * reading["deviation"]))
    return 0.0 if joint and upset else float(doubt)


@hot
def _weigh_signs(state: Any, reading: Any, age: int, features: int) -> None:
    """Raise the reading's strength to that of its strongest sign."""
    spike, quick = errors.strength(state, reading, RESIDUAL), errors.strength(state, reading, QUICK)
    slow, frozen = errors.strength(state, reading, SLOW), rests.strength(state, reading["value"])
    record = ranges.record(state, reading, features) if age > ranges.SEASONED and not reading["cliff"] else 0.0
    shift, doubt = larger(quick, slow), reading["strength"]
    reading["strength"] = larger(larger(larger(doubt, spike), larger(shift, record)), larger(state["trend"], frozen))
    if reading["strength"] > larger(doubt, QUIET):
        reading["fault"] = _SIGNS[(spike, shift, record, state["trend"], frozen).index(reading["strength"])]
        abrupt = slow > 1 and abs(reading["errors"][QUICK]) > abs(reading["errors"][SLOW]) / 2
        reading["sudden"] = max(spike, quick) > 1 or abrupt
    elif not doubt:
        reading["fault"] = Fault.SPIKE.value


@hot
def _tempering(state: Any, reading: Any) -> float:
    """A feature's record counts against anything but a jump that lasts."""
    return 1.0 if state["run"] >= _LASTS and reading["sudden"] else float(1 + state["wariness"])


@cold
def _consult_calendar(state: Any, reading: Any, usual: float) -> None:
    reading["excused"] /= max(jobs.EXCUSED * usual, 1.0)
    if state["missed"] and reading["excused"] < jobs.MISSED:
        reading["excused"], reading["fault"] = jobs.MISSED, Fault.MISSED.value


@cold
def _share_breadth(case: Case, strength: float) -> None:
    """The furthest feature takes all of the strength, and the others their shares. An open incident explains it."""
    top = 1e-300
    for j in range(len(case.readings)):
        case.readings[j]["share"] *= bool(case.marks[j] & OWNER) or not case.key["busy"]
        top = max(top, case.readings[j]["share"])
    for reading in case.readings:
        found = strength * reading["share"] / top
        if found > reading["strength"]:
            reading["strength"], reading["fault"] = found, Fault.BROAD.value


@cold
def _share_break(case: Case, profiles: Array, age: int, broken: float, usual: float) -> None:
    """A feature that is odd by itself explains a broken correlation, and is the stronger for it."""
    explained = False
    for j in range(len(case.readings)):
        if case.readings[j]["broken"] > broken / 2:
            explained |= case.readings[j]["unexcused"] > CALM
            usual = max(usual, jobs.usual_strength(profiles[j], case.moment["slot"], age))
    excuse = max(jobs.EXCUSED * usual, 1.0)
    for reading in case.readings:
        if reading["broken"] / excuse > reading["strength"] and (reading["excused"] > CALM or not explained):
            reading["strength"] = reading["broken"] / excuse
            reading["fault"] = reading["fault"] if explained else Fault.JOINT.value


@hot
def conclude(seats: Seats, rules: Rules, case: Case, limit: float) -> tuple[float, bool]:
    """Settle what is wanted, hot and held. Gives the event's score, and whether it is anomalous."""
    strongest, anomalous = 0.0, False
    for j in range(len(case.readings)):
        reading = case.readings[j]
        reading["wanted"], reading["hot"] = 0.0, False
        if larger(reading["strength"], reading["unexcused"]) > QUIET or case.marks[j] & OWNER:
            _settle(seats.forecasters[case.moment["seat"], j], rules, case, j, limit)
            anomalous |= reading["wanted"] > 1
        strongest = larger(strongest, reading["strength"])
    return NOMINAL * strongest, anomalous


@cold
def _settle(state: Any, rules: Rules, case: Case, j: int, limit: float) -> None:
    reading, phase = case.readings[j], phase_of(case.incidents, case.marks[j])
    value, fault, in_incident = reading["value"], reading["fault"], phase >= Phase.SILENT.value
    score, usual = NOMINAL * reading["strength"], reading["expected"]
    if fault not in _OF_THIS_VALUE:
        usual = reading["baseline"] + reading["season"]
    reading["swing"] = state["spreads"][1] if state["rhythmic"] else 0.0
    reading["familiar"] = reading["sudden"] and value != 0 and ranges.holds(state, value)
    reading["ignored"] = is_settling(phase)
    if reading["strength"] > QUIET:
        if fault == Fault.FROZEN.value:
            reading["ignored"] |= state["repeats"] < rules.copies
        elif fault != Fault.MISSED.value:  # which has no direction and no size either
            reading["ignored"] |= is_unwanted(rules, case.moment["row"], j, value, usual, score)
        if state["steps"] < _KNOWN_STEPS:
            reading["ignored"] |= is_blip(rules, case.key, j, value - usual, reading["deviation"])
    reading["held"] = not math.isnan(value) and _is_held(state, reading, in_incident)
    reading["wanted"] = 0.0 if reading["ignored"] else score / limit
    if reading["wanted"] > 1:  # its record bears on whether it alerts, and not on how grave it is
        reading["wanted"] = max(reading["wanted"], NOMINAL * reading["excused"] / limit)
    reading["hot"] = (reading["held"] and in_incident) or max(reading["strength"], reading["wanted"]) > CALM
    if reading["hot"]:
        reading["expected"] = usual


@hot
def _is_held(state: Any, reading: Any, in_incident: bool) -> bool:
    """Whether a value is kept from the forecaster, so that its baseline stays where the feature should return to."""
    strength, fault = reading["strength"], reading["fault"]
    if state["count"] < READY:
        return bool(strength > (_GAUSSIAN_CALM if in_incident else 1) and fault == Fault.SPIKE.value)
    jumped = reading["sudden"] and reading["unexcused"] > _tempering(state, reading)
    away = (jumped and errors.has_jumped_away(state, reading)) or (
        in_incident and state["sudden"] and errors.is_still_away(state, reading)
    )
    frozen = fault == Fault.FROZEN.value and strength > 1
    return bool(frozen or (away and not errors.is_baseline_astray(state, reading)))
