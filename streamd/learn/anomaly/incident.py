"""Step three: follow each key's incidents.

An incident owns the features that broke with it, and no others, so it hides no later fault in another feature.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array
from streamd.learn.anomaly.inline import cold, hot
from streamd.learn.anomaly.phases import NEXT, News, Phase, Turn
from streamd.learn.anomaly.readings import DAY, MINUTE, Fault

PLACES = 3
"""A key's incidents at one time. A fault beyond them joins the last."""
INCIDENT: dict[str, Any] = {
    "origin": np.float64,  # the level that its leading feature left
    "away": np.float32,  # how far that is from it of late
    "furthest": np.float32,
    "elapsed": np.float32,  # milliseconds
    "stalled": np.float32,  # since it last climbed
    "since": np.uint32,  # the key's count when the phase began, or it opened
    "wait": np.uint8,  # calm events in a row, or events left to settle
    "phase": np.uint8,
    "fault": np.uint8,
    "climbs": np.uint8,
}
OWNER, FORMER, LEADS = 3, 12, 16
"""The bits of a feature's mark: its incident's place + 1, the same for a shifted one, and whether it leads."""
_FORMER_UNIT = OWNER + 1

MAJOR_STRENGTH = 2.0
LASTING, LASTING_EVENTS = 30 * MINUTE, 30
"""An incident is major once it has lasted this long, and is over once it has been calm as long: by either measure."""
_TOGETHER, _TOGETHER_EVENTS = 15 * MINUTE, 10  # features that break within both of these are one incident
_AT_ONCE = 3 * MINUTE  # but one that leaps later than this has a fault of its own
_UNTIMED_PATIENCE, _MOST_PATIENCE = 200, 100_000  # events
_CLIMBS = 3  # new highs after which it is a trend
_CLIMB, _DOUBLING = 1.1, 7  # a new high is this many times the last, and the user hears again after so many
_WANTED_FIRST = 1e9  # any feature that the user wants to hear of leads before any other
_CLEAR = 3.0  # deviations that are more than noise
_AWAY_RATE = 0.3
_BACK = 0.35  # of its jump: a feature this near to its old level has returned to it
_REMEMBERED = 7 * DAY  # an old level is, for so long
_EARLY, _DWARFS = 3 * DAY, 4.0  # but one that was left at this age, only if the shift was so many swings
_FEW = 3  # events, without which nothing has lasted
_UNHEARD = 16  # events that lack an incident's features count as one calm event
_TIMES_KNOWN = 10  # a shift that has lasted so many times as long as its key was known is the new normal


class Policy(NamedTuple):
    patience: float
    """Milliseconds after which a shift is the new normal."""
    patience_events: float
    """The same in events. If both are 0, it is a day, or less for a key whose normal was barely known."""
    cool_down: int
    withholds: bool
    """If not, the model adapts at once, and so do its incidents."""


class Case(NamedTuple):
    """One key, at one event."""

    key: Any
    incidents: Array
    marks: Array
    readings: Array
    news: Array
    """For each place: what to tell, and whether its features must be learned anew."""
    moment: Any


@hot
def phase_of(incidents: Array, mark: int) -> int:
    """That of the incident that owns a feature."""
    return int(incidents[(mark & OWNER) - 1]["phase"]) if mark & OWNER else Phase.IDLE.value


@hot
def is_restless(case: Case, j: int) -> bool:
    """Whether a feature is in an incident, and the incident is not merely open for its level."""
    if phase_of(case.incidents, case.marks[j]) < Phase.SILENT.value:
        return False
    return bool(case.incidents[(case.marks[j] & OWNER) - 1]["wait"] < LASTING_EVENTS)


@hot
def is_settling(phase: int) -> bool:
    """Whether its features are being learned anew."""
    return Phase.SETTLING.value <= phase <= Phase.RETURNING.value


@hot
def is_forming(incident: Any, key: Any) -> bool:
    return bool(_events(incident, key) <= _TOGETHER_EVENTS and incident["elapsed"] <= _TOGETHER)


@cold
def is_any_settling(case: Case) -> bool:
    settling = False
    for incident in case.incidents:
        settling |= is_settling(incident["phase"])
    return settling


@cold
def is_upset(case: Case) -> bool:
    """Whether a feature is away or is being learned anew, so that the key's correlations say nothing."""
    upset = is_any_settling(case)
    for incident in case.incidents:
        upset |= incident["phase"] >= Phase.SILENT.value and incident["fault"] != Fault.JOINT.value
    return upset


@hot
def heeds_correlations(case: Case, upset: bool, j: int) -> bool:
    """One feature's broken correlation makes its partners look odd too, so only it is followed."""
    return not case.key["busy"] or (case.marks[j] & OWNER > 0 and not upset)


@hot
def _events(incident: Any, key: Any) -> int:
    return (int(key["count"]) - int(incident["since"])) & 0xFFFF_FFFF


@cold
def follow(case: Case, policy: Policy, passed: float, cool_down: int) -> None:
    """Take the key's incidents one event further. `passed` is the milliseconds since its last."""
    for place in range(PLACES):
        case.news[place]["news"], case.news[place]["relearn"] = News.NONE.value, False
        case.incidents[place]["elapsed"] += passed
        case.incidents[place]["stalled"] += passed
    _supersede(case, policy, cool_down)
    _admit(case)
    busy = False
    for place in range(PLACES):
        incident = case.incidents[place]
        if incident["phase"] >= Phase.SILENT.value:
            _turn(case, place, _next_turn(case, place, policy, cool_down))
        elif incident["phase"] >= Phase.SETTLING.value and not case.news[place]["relearn"]:
            incident["wait"] = max(incident["wait"], 1) - 1
            if not incident["wait"]:
                _turn(case, place, Turn.SETTLES.value)
        busy |= incident["phase"] >= Phase.SETTLING.value
    case.key["busy"] = busy


@cold
def _admit(case: Case) -> None:
    """Give an anomalous feature an incident, and let those that are restless beside it join."""
    lead, strongest, place = -1, 1.0, -1
    for j in range(len(case.readings)):
        reading = case.readings[j]
        strength = _WANTED_FIRST * reading["wanted"] if reading["wanted"] > 1 else reading["strength"]
        if not case.marks[j] & OWNER and strength > 1:
            former = int(case.marks[j] & FORMER) // _FORMER_UNIT - 1
            if former >= 0 and _is_back(case.incidents[former], case, reading):
                _turn(case, former, Turn.RETURNS.value)
            elif strength > strongest:
                lead, strongest = j, strength
    stark = lead >= 0 and case.readings[lead]["wanted"] > MAJOR_STRENGTH
    for other in range(PLACES):
        incident = case.incidents[other]
        is_open = incident["phase"] >= Phase.MINOR.value
        late = is_open and _events(incident, case.key) > 1 and incident["elapsed"] >= _AT_ONCE
        if incident["phase"] >= Phase.RETURNING.value and is_forming(incident, case.key) and not (stark and late):
            place = other
    if place < 0 <= lead:
        place = 0
        for other in range(PLACES):
            if case.incidents[other]["phase"] <= case.incidents[place]["phase"]:
                place = other
        if case.incidents[place]["phase"] < Phase.SILENT.value:
            _begin(case, place, lead)
    for j in range(len(case.readings) if place >= 0 else 0):
        if not case.marks[j] & OWNER and (case.readings[j]["hot"] or j == lead):
            case.marks[j] |= place + 1
            case.news[place]["relearn"] |= case.incidents[place]["phase"] == Phase.RETURNING.value


@hot
def _is_near(incident: Any, reading: Any) -> bool:
    """Whether a feature has jumped to about the level that the incident took it from."""
    jump = max(abs(reading["level"] - reading["baseline"]), abs(incident["away"]))
    return bool(abs(reading["level"] - incident["origin"]) < _BACK * jump)


@cold
def _is_back(incident: Any, case: Case, reading: Any) -> bool:
    """What passed for a shift in a key's first days may have been its rhythm, unless it dwarfs that."""
    key, events = case.key, _events(incident, case.key)
    remembered = incident["phase"] == Phase.SHIFTED.value and events * key["every"] < _REMEMBERED
    early = case.moment["seat"] >= 0 and (key["count"] - events) * key["every"] < _EARLY
    doubtful = early and abs(incident["away"]) < _DWARFS * reading["swing"]
    return bool(remembered and not doubtful and _is_near(incident, reading))


@cold
def _begin(case: Case, place: int, lead: int) -> None:
    incident, reading = case.incidents[place], case.readings[lead]
    _release(case, place, False)
    incident["phase"] = Phase.IDLE.value
    _turn(case, place, Turn.STIRS.value)
    case.marks[lead] |= LEADS
    incident["origin"], incident["fault"] = reading["baseline"], reading["fault"]
    incident["away"] = incident["furthest"] = _bounded(reading["level"] - reading["baseline"])
    incident["climbs"] = 0


@cold
def _next_turn(case: Case, place: int, policy: Policy, cool_down: int) -> int:
    incident, events = case.incidents[place], _events(case.incidents[place], case.key)
    heard = restless = moved = grave = False
    wanted = 0.0
    for j in range(len(case.readings)):
        reading = case.readings[j]
        if case.marks[j] & OWNER == place + 1 and not math.isnan(reading["value"]):
            counts = incident["phase"] == Phase.SILENT.value or not reading["ignored"]
            heard, restless = True, restless or (reading["hot"] and counts)
            wanted = max(wanted, reading["wanted"])
            # A new record that merely stands is growth, and no cause to wake anyone.
            grave |= reading["wanted"] > 1 and (reading["fault"] != Fault.RECORD.value or incident["climbs"] >= _CLIMBS)
            if case.marks[j] & LEADS:
                moved = _track(case, place, reading)
                if case.moment["seat"] >= 0 and _is_undone(incident, reading):
                    return Turn.RETURNS.value
    outlasted = incident["stalled"] == math.inf or _has_outlasted(incident, case.key, policy, events)
    if restless and outlasted:
        return Turn.OUTLASTS.value
    lasts = events >= LASTING_EVENTS or (events >= _FEW and incident["elapsed"] >= LASTING)
    if wanted > MAJOR_STRENGTH or (grave and lasts):
        incident["wait"] = 0
        return Turn.WORSENS.value
    calm = heard or not events % _UNHEARD
    incident["wait"] = 0 if restless or wanted > 1 else min(incident["wait"] + calm, LASTING_EVENTS)
    if _has_cooled(incident, case.key, policy, cool_down):
        if not heard and abs(incident["away"]) > abs(incident["furthest"]) / 2:
            return Turn.VANISHES.value
        if incident["fault"] == Fault.PEERS.value:
            return Turn.RETURNS.value
        if not moved:
            return Turn.CALMS.value
        if outlasted or not policy.withholds:  # else a forecast has only caught up with the fault
            return Turn.DRIFTS.value
    return Turn.ALARMS.value if wanted > 1 else Turn.STIRS.value


@hot
def _is_undone(incident: Any, reading: Any) -> bool:
    """Whether a climb has ended in a sharp fall, as at a restart. Noticed late, it may fall past its origin."""
    climbed = incident["climbs"] >= _CLIMBS or incident["fault"] == Fault.TREND.value
    lately = incident["away"] / incident["furthest"]
    now = (reading["level"] - incident["origin"]) / incident["furthest"]
    return bool(climbed and reading["familiar"] and now + _BACK / 2 < lately < _BACK)


@hot
def _has_cooled(incident: Any, key: Any, policy: Policy, cool_down: int) -> bool:
    enough, calm = LASTING_EVENTS if key["unsteady"] else cool_down, incident["wait"]
    return bool(calm >= enough or (calm >= policy.cool_down and calm * key["every"] >= LASTING))


@cold
def _supersede(case: Case, policy: Policy, cool_down: int) -> None:
    """An incident that is open only for its level gives way to a new jump, unless that is the way back."""
    for j in range(len(case.readings)):
        reading, place = case.readings[j], (case.marks[j] & OWNER) - 1
        jumps = reading["wanted"] > 1 and reading["fault"] == Fault.SPIKE.value
        if place >= 0 and jumps and case.incidents[place]["phase"] >= Phase.SILENT.value:
            cooled = _has_cooled(case.incidents[place], case.key, policy, cool_down)
            if cooled and not _is_returning(case, place):
                _turn(case, place, Turn.DRIFTS.value)


@cold
def _is_returning(case: Case, place: int) -> bool:
    """Only the leading feature's origin is known, so it answers for them all."""
    returning = False
    for j in range(len(case.readings)):
        if case.marks[j] & (OWNER | LEADS) == LEADS + place + 1:
            returning = _is_near(case.incidents[place], case.readings[j])
    return returning


@cold
def _track(case: Case, place: int, reading: Any) -> bool:
    """Follow the leading feature's distance from where it was, and tell whether it is still well away."""
    incident, away = case.incidents[place], _bounded(reading["level"] - case.incidents[place]["origin"])
    incident["away"] += _AWAY_RATE * (away - incident["away"])
    if math.isnan(incident["away"]) or is_forming(incident, case.key):
        incident["away"] = away
        incident["furthest"] = away if abs(away) > abs(incident["furthest"]) else incident["furthest"]
    elif (
        abs(incident["away"]) > _CLIMB * abs(incident["furthest"]) + _CLEAR * reading["deviation"]
        and incident["stalled"] < math.inf
    ):
        incident["furthest"], incident["climbs"] = incident["away"], min(incident["climbs"], 254) + 1
        if incident["climbs"] >= _CLIMBS:
            incident["stalled"] = 0.0
        if incident["climbs"] % _DOUBLING == _CLIMBS and incident["phase"] >= Phase.MINOR.value:
            case.news[place]["news"] = News.CLIMBING.value
    return bool(abs(incident["away"]) > max(abs(incident["furthest"]) / 2, _CLEAR * reading["deviation"]))


@cold
def _has_outlasted(incident: Any, key: Any, policy: Policy, events: int) -> bool:
    if policy.patience_events:
        return events >= policy.patience_events
    if policy.patience:
        return bool(incident["stalled"] >= policy.patience)
    if not key["time"]:
        return events >= _UNTIMED_PATIENCE
    share = incident["stalled"] / incident["elapsed"] if incident["elapsed"] else 1.0
    known = _MOST_PATIENCE if incident["fault"] == Fault.PEERS.value else key["count"] - events
    return bool(incident["stalled"] >= DAY or events * share >= min(_TIMES_KNOWN * known, _MOST_PATIENCE))


@cold
def _turn(case: Case, place: int, turn: int) -> None:
    incident, before = case.incidents[place], case.incidents[place]["phase"]
    after, news = NEXT[before, turn, 0], NEXT[before, turn, 1]
    incident["phase"] = after
    if news and not (news == News.RAISED.value and case.news[place]["news"]):  # news of a climb gives the level too
        case.news[place]["news"] = news
    if after == before or min(before, after) >= Phase.SILENT.value:
        return
    incident["since"], incident["wait"] = case.key["count"] & 0xFFFF_FFFF, 0
    incident["elapsed"] = incident["stalled"] = 0.0
    case.news[place]["relearn"] = is_settling(after)
    if after <= Phase.SHIFTED.value:
        _release(case, place, after == Phase.SHIFTED.value)
    if news == News.RECOVERED.value:
        case.key["unsteady"] = LASTING_EVENTS


@cold
def _release(case: Case, place: int, remembered: bool) -> None:
    marks = case.marks
    for j in range(len(marks)):
        if marks[j] & FORMER == _FORMER_UNIT * (place + 1):
            marks[j] &= OWNER | LEADS
        if marks[j] & OWNER == place + 1:
            marks[j] = _FORMER_UNIT * (place + 1) if remembered and marks[j] & LEADS else marks[j] & FORMER


@hot
def _bounded(distance: float) -> float:
    """Within single precision."""
    return min(max(distance, -1e37), 1e37)
