"""The loop over events: forecast, judge, follow incidents, learn.

It returns whenever there is news of an incident, before that event is learned, so that the caller sees the model as it
was at that event.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints, prefetch, uncounted
from streamd.learn.anomaly import learn
from streamd.learn.anomaly.densities.density import Habits, Kernels
from streamd.learn.anomaly.densities.distance import LARGEST
from streamd.learn.anomaly.incident import LASTING_EVENTS, PLACES, Case, Policy, follow
from streamd.learn.anomaly.inline import clip, cold, hot, larger, smaller
from streamd.learn.anomaly.judge import judge
from streamd.learn.anomaly.labels import learn_label
from streamd.learn.anomaly.limits import Limits, accrue, spend
from streamd.learn.anomaly.phases import News
from streamd.learn.anomaly.readings import HOUR
from streamd.learn.anomaly.rules import WATCHED, Rules
from streamd.learn.anomaly.seats import Seats
from streamd.learn.anomaly.signs.peers import Peers

DONE, NEWS, REFIT = range(3)
"""Why the loop returned."""

KEY: dict[str, Any] = {
    "count": np.int64,
    "time": np.int64,
    "every": np.float32,  # milliseconds between its events
    "usual": np.float32,  # the usual peak of its density's score
    "peak": np.float32,
    "unrest": np.float32,  # recent anomalous bursts; see `peaks.HABIT`
    "block_events": np.int32,
    "seat": np.int32,  # + 1; -1 if there was no room
    "group": np.int16,  # + 1; -1 if there was no room
    "blocks": np.uint8,
    "unsteady": np.uint8,  # events left in which a new incident is the last one flapping
    "odd": np.uint8,  # events in a row with a notable score
    "unlike": np.uint8,  # and unlike its group
    "warm": np.bool_,
    "busy": np.bool_,  # it has an incident, or is settling after one
}
_AHEAD = 3  # events
_LONGEST_GAP = 6.0 * HOUR  # no more than this is taken to pass between two events, whatever a clock did


class Stream(NamedTuple):
    x: Floats
    rows: Ints
    """-1 for an unknown key, when not learning."""
    times: Ints
    """0 for an event that has none."""
    local_times: Ints
    clock: Ints
    """Like `times`, but of the whole stream, and trustworthy."""
    labels: Ints = np.zeros(0, np.int64)
    """1 for a real anomaly, 0 for a normal event, -1 if unknown; or empty."""
    groups: Ints = np.zeros(0, np.int64)
    """Each event's group, which counts for a key that has none yet, or -1; or empty if there is one group."""
    muted: Flags = np.zeros(0, np.bool_)
    """Events that are judged, and neither followed nor learned; or empty."""


class Verdicts(NamedTuple):
    score: Floats
    log_p: Floats
    anomalous: Flags
    seat: Ints
    """That of the event's key, or -1."""
    expected: Floats
    """(n, 2, d): each feature's expected value and deviation; or empty."""


class Watched(NamedTuple):
    """A detector's tables, and room to work in."""

    keys: Array
    incidents: Array
    marks: Array
    labelled: Floats
    readings: Array
    news: Array
    views: Floats
    moment: Array
    habits: Habits


@uncounted
def run(
    density: Kernels,
    seats: Seats | None,
    peers: Peers | None,
    watched: Watched,
    limits: Limits,
    rules: Rules,
    policy: Policy,
    stream: Stream,
    verdicts: Verdicts,
    start: int,
    judged: bool,
    learning: bool,
    with_density: bool,
) -> tuple[int, int]:
    """Go on from event `start`, which may be `judged` already. Gives the event at which it returned, and why."""
    x, moment, habits = watched.views[0], watched.moment[0], watched.habits
    for i in range(start, len(stream.x)):
        row = stream.rows[i]
        if row < 0:
            continue
        moment["next_seat"] = watched.keys[stream.rows[i + 1]]["seat"] - 1 if i + 1 < len(stream.x) else -1
        prefetch(stream.x[min(i + _AHEAD, len(stream.x) - 1)], 0)
        key = watched.keys[row]
        case = Case(key, watched.incidents[row], watched.marks[row], watched.readings, watched.news, moment)
        if i > start or not judged:
            followed = learning and not (len(stream.muted) and stream.muted[i])
            moment["row"], moment["time"], moment["local_time"] = row, stream.times[i], stream.local_times[i]
            for j in range(len(x)):
                x[j] = clip(stream.x[i, j], LARGEST)
            if followed and not key["group"]:
                key["group"] = (stream.groups[i] + 1 or -1) if len(stream.groups) else 1
            judge(density, seats, peers, habits, limits, rules, case, watched.views, with_density)
            _report(density, verdicts, i, case)
            if not followed:
                continue
            passed = moment["time"] - key["time"] if key["time"] else 0
            moment["passed"] = smaller(larger(float(passed), 0.0), _LONGEST_GAP)
            key["time"] = moment["time"]
            if moment["stirred"] and _follow(density, seats, peers, habits, limits, policy, case):
                return i, NEWS
        label = stream.labels[i] if len(stream.labels) else -1
        accrue(limits, stream.clock[i])
        if label >= 0 and not math.isnan(moment["score"]):
            learn_label(limits.shared[0], watched.labelled, moment["score"], label, moment["anomalous"])
        if learn.learn(density, seats, peers, habits, limits.shared[0], rules, case, x, label > 0):
            return i, REFIT
    return len(stream.x), DONE


@hot
def _report(density: Kernels, verdicts: Verdicts, i: int, case: Case) -> None:
    moment = case.moment
    verdicts.score[i], verdicts.log_p[i] = moment["score"], moment["log_p"]
    verdicts.anomalous[i], verdicts.seat[i] = moment["anomalous"], moment["seat"]
    if len(verdicts.expected) and not math.isnan(moment["score"]):
        expected, deviations = verdicts.expected[i, 0], verdicts.expected[i, 1]
        if moment["stirred"] or moment["seat"] >= 0:
            for j in range(len(expected)):
                expected[j], deviations[j] = case.readings[j]["expected"], case.readings[j]["deviation"]
        else:
            row, time = moment["row"], moment["time"]
            for j in range(len(expected)):
                expected[j], deviations[j] = density.usual_value(row, j, time)


@hot
def _strongest(case: Case) -> float:
    strongest = 0.0
    for reading in case.readings:
        strongest = larger(strongest, reading["wanted"])
    return strongest


@cold
def _follow(
    density: Kernels,
    seats: Seats | None,
    peers: Peers | None,
    habits: Habits,
    limits: Limits,
    policy: Policy,
    case: Case,
) -> bool:
    """Take the key's incidents one event further, do what their turns call for, and tell whether there is news."""
    established = case.moment["seat"] >= 0 and case.key["count"] > WATCHED
    follow(case, policy, case.moment["passed"], LASTING_EVENTS if established else habits.cool_down)
    told = False
    for place in range(PLACES):
        news = case.news[place]
        told |= news["news"] != News.NONE.value
        if news["news"] == News.OPENED.value:
            spend(limits, _strongest(case))
        if news["relearn"]:
            learn.relearn(density, seats, peers, case, place)
    return told
