"""Step four: learn the event, but for what is held."""

import math
from typing import Any

from streamd.compiled import Array, Floats
from streamd.learn.anomaly import seats as seating
from streamd.learn.anomaly import training
from streamd.learn.anomaly.densities.density import ADAPTING, ORDINARY, WITHHELD, Habits, Kernels
from streamd.learn.anomaly.incident import (
    LEADS,
    OWNER,
    Case,
    heeds_correlations,
    is_any_settling,
    is_forming,
    is_restless,
    is_settling,
    is_upset,
    phase_of,
)
from streamd.learn.anomaly.inline import cold, hot, larger
from streamd.learn.anomaly.peaks import FULL, HABIT, UPPER_QUARTILE, is_block_over, next_unrest, next_usual
from streamd.learn.anomaly.phases import Phase
from streamd.learn.anomaly.readings import HOUR, Fault
from streamd.learn.anomaly.rules import WATCHED, Rules, learn_rests
from streamd.learn.anomaly.signs import breadth, correlation, jobs
from streamd.learn.anomaly.signs import peers as groups
from streamd.learn.anomaly.signs.improbable import NOTABLE

_GAUSSIAN_PEAK = 2.5  # about the usual peak of a young key's Gaussian scores
_PACE_MEMORY = 64  # events
_BURST = 2  # high scores in a row that count as one piece of evidence
_ALMOST_A_DAY = 20 * HOUR  # an incident this old is about to meet its own first day in the profile
_BYTE = 255


@hot
def learn(
    density: Kernels,
    seats: seating.Seats | None,
    peers: groups.Peers | None,
    habits: Habits,
    shared: Any,
    rules: Rules,
    case: Case,
    x: Floats,
    bad: bool,
) -> bool:
    """A `bad` event is labelled as an anomaly. Blanks what is held in `x`, and tells whether a refit is due."""
    moment, key = case.moment, case.key
    _count(peers, shared, key, moment, x)
    _learn_peak(key, moment)
    if key["count"] <= WATCHED:
        learn_rests(rules.rests, x)
    if (
        peers is not None
        and key["warm"]
        and key["group"] > 0
        and not (key["count"] % groups.TAUGHT_EVERY or key["busy"])
    ):
        groups.learn(peers, density, case, x)
    if seats is not None:
        if key["count"] == 1:
            seating.make_room(seats, moment["row"])
        if moment["seat"] >= 0:
            _learn_forecasts(seats, case, bad)
        elif moment["time"] and seating.is_due(key):
            seating.give_seat(seats, key, moment["row"], moment["time"])
    trust = WITHHELD if bad else _trust(case, x) if moment["stirred"] else ORDINARY
    score = moment["rest"] if habits.withholds else moment["whole"]
    return density.learn_event(moment["row"], x, moment["time"], score, trust)


@hot
def _count(peers: groups.Peers | None, shared: Any, key: Any, moment: Any, x: Floats) -> None:
    key["count"] += 1
    if key["unsteady"] and not key["busy"]:
        key["unsteady"] -= 1
    key["every"] += (moment["passed"] - key["every"]) / min(max(key["count"] - 1, 1), _PACE_MEMORY)
    key["odd"] = min(key["odd"] + 1, _BYTE) if moment["whole"] > NOTABLE else 0
    key["unlike"] = min(key["unlike"] + 1, _BYTE) if moment["unlike"] > 1 else 0
    missing = 0
    for value in x:
        missing += math.isnan(value)
    shared["missing"] += missing
    if not key["warm"] and not math.isnan(moment["whole"] + moment["score"]):
        key["warm"] = True
        shared["warm"] += 1
        if peers is not None and key["group"] > 0:
            peers.members[key["group"] - 1] += 1


@hot
def _learn_peak(key: Any, moment: Any) -> None:
    """Of the density's scores. Anomalous ones do not count, until they have become the key's habit."""
    alarmed = moment["wanted"] > moment["limit"]
    key["unrest"] = next_unrest(key["unrest"], alarmed and key["odd"] <= 1)
    if math.isnan(moment["whole"]):
        return
    if not (alarmed or key["busy"]) or (key["unrest"] > HABIT and key["odd"] <= _BURST):
        key["peak"] = larger(key["peak"], moment["wanted"])
    key["block_events"] += 1
    if is_block_over(key["block_events"], key["count"], key["every"] or math.inf, FULL):
        key["usual"] = next_usual(key["usual"], key["peak"], key["blocks"], _GAUSSIAN_PEAK, UPPER_QUARTILE)
        key["peak"], key["block_events"], key["blocks"] = 0.0, 0, min(key["blocks"] + 1, _BYTE)


@cold
def _trust(case: Case, x: Floats) -> int:
    """Beside forecasters a density serves for its correlations, which parts of events would put at odds with one
    another. So it then takes an event whole, or not at all.
    """
    held, adapting = 0, False
    for j in range(len(x)):
        if is_settling(phase_of(case.incidents, case.marks[j])):
            adapting = True
        elif case.readings[j]["held"]:
            x[j], held = math.nan, held + 1
    whole_only = case.moment["seat"] >= 0 and case.key["count"] > seating.YOUNG
    withheld = (held > 0 or case.moment["anomalous"]) if whole_only else held == len(x)
    return ADAPTING if adapting else WITHHELD if withheld else ORDINARY


@hot
def _learn_forecasts(seats: seating.Seats, case: Case, bad: bool) -> None:
    moment, key = case.moment, case.key
    seat, states = seats.seats[moment["seat"]], seats.forecasters[moment["seat"]]
    if moment["slot"] != seat["slot"]:
        _change_slot(seats, case)
    seat["count"], seat["age"], seat["time"] = seat["count"] + 1, seat["age"] + moment["passed"], moment["time"]
    typical, upset = True, key["busy"] and is_upset(case)
    for j in range(len(states)):
        reading, in_incident, evidence = case.readings[j], False, True
        if key["busy"] and is_restless(case, j):
            in_incident, evidence = True, is_forming(case.incidents[(case.marks[j] & OWNER) - 1], key)
            typical &= evidence
        reading["held"] |= bad
        if not math.isnan(reading["value"]):
            training.learn_value(states[j], reading, seat["count"], in_incident, evidence)
        if correlation.is_tight(states[j], reading):
            if heeds_correlations(case, upset, j):
                correlation.learn(seat, states[j], reading, in_incident)
            else:
                correlation.pause(states[j], reading, is_any_settling(case))
    seat["slot_peak"] = larger(seat["slot_peak"], moment["joint"])
    if typical:
        breadth.note(seat, moment["breadth"], key["every"])
    seat["block_events"] += 1
    if is_block_over(seat["block_events"], seat["count"], key["every"], FULL):
        _end_block(seat, states, key["busy"])


@cold
def _change_slot(seats: seating.Seats, case: Case) -> None:
    at, following = case.moment["seat"], case.moment["slot"]
    seat = seats.seats[at]
    for j in range(len(case.marks)):
        state, profile = seats.forecasters[at, j], seats.profiles[at, j]
        in_incident = phase_of(case.incidents, case.marks[j]) >= Phase.SILENT.value
        lasting = in_incident and case.incidents[(case.marks[j] & OWNER) - 1]["elapsed"] > _ALMOST_A_DAY
        training.end_slot(state, profile, seat["slot"], following, seat["age"], is_restless(case, j), lasting)
        training.begin_slot(state, profile, following)
    if seat["count"]:
        jobs.note_peak(seats.calendars[at], seat["slot"], seat["slot_peak"])
    seat["slot"], seat["slot_peak"] = following, 0.0


@cold
def _end_block(seat: Any, states: Array, busy: bool) -> None:
    for state in states:
        training.end_block(state, seat["blocks"], seat["block_events"], len(states))
    if not busy:  # or a broken correlation would come to look repaired
        correlation.end_block(seat)
    seat["block_events"], seat["blocks"] = 0, seat["blocks"] + 1


@cold
def relearn(density: Kernels, seats: seating.Seats | None, peers: groups.Peers | None, case: Case, place: int) -> None:
    """The features of the incident in this place have a new normal."""
    incident, seat = case.incidents[place], case.moment["seat"]
    for j in range(len(case.marks)):
        if case.marks[j] & OWNER != place + 1:
            continue
        reading, shift = case.readings[j], math.nan
        reading["held"] = False
        if seats is not None and seat >= 0:
            training.relearn(seats.forecasters[seat, j], reading)
            if seats.seats[seat]["count"] > seating.YOUNG:
                shift = reading["level"] - reading["baseline"]
        incident["wait"] = min(density.relearn_feature(case.moment["row"], j, shift), _BYTE)
        started_oddly = incident["fault"] == Fault.PEERS.value and not case.key["warm"]
        if peers is not None and started_oddly and case.marks[j] & LEADS:  # so may the next young key
            groups.teach(peers, case.key["group"] - 1, j, incident["origin"] + incident["furthest"])
