"""The whole event is improbable under the key's density: p(x) < ε.

One that is notable is scored in three views: as it came, without what the user does not care about, and without the
features of open incidents as well. So neither can raise an alert, or hide one in another feature.
"""

import math

from streamd.compiled import Floats
from streamd.learn.anomaly.densities.density import Kernels
from streamd.learn.anomaly.incident import OWNER, Case, is_settling, phase_of
from streamd.learn.anomaly.inline import cold, hot, larger
from streamd.learn.anomaly.limits import Limits, is_fixed
from streamd.learn.anomaly.phases import Phase
from streamd.learn.anomaly.readings import Fault
from streamd.learn.anomaly.rules import Rules, is_blip, is_unwanted

WHOLE, WANTED, REST = range(3)
"""The views."""
NOTABLE = 2.5
"""A lower score is of no consequence, and its features are not looked into."""
PLAINLY_ODD = 4.0
"""A feature this many deviations out explains an event by itself, and correlations are not to blame."""

_NATS = 20.0  # under a fixed ε, a density this much lower is twice as strong


@hot
def weigh(
    density: Kernels, limits: Limits, rules: Rules, case: Case, views: Floats, score: float, log_p: float
) -> None:
    """`score` and `log_p` are the whole event's."""
    moment = case.moment
    moment["score"] = moment["whole"] = moment["wanted"] = moment["rest"] = score
    strength = _strength(limits, moment["limit"], score, log_p)
    moment["log_p"], moment["anomalous"] = log_p, False
    moment["stirred"] = score > NOTABLE or strength > 1 or case.key["busy"]
    if moment["stirred"]:
        _look_into(density, limits, rules, case, views, strength)


@hot
def _strength(limits: Limits, limit: float, score: float, log_p: float) -> float:
    if is_fixed(limits):
        return 1 + (limits.log_epsilon - log_p) / _NATS if log_p < limits.log_epsilon else 0.0
    return larger(0.0, score) / limit  # with no branch, which would be a guess at the toss of a coin


@cold
def _look_into(density: Kernels, limits: Limits, rules: Rules, case: Case, views: Floats, whole: float) -> None:
    moment, wanted, rest = case.moment, whole, whole
    for j in range(len(case.readings)):
        reading = case.readings[j]
        reading["expected"], reading["deviation"] = density.usual_value(moment["row"], j, moment["time"])
        reading["value"], reading["level"], reading["baseline"] = views[WHOLE, j], views[WHOLE, j], reading["expected"]
    for view in range(WANTED, REST + 1):
        if _mask(rules, case, views, view):
            moment["rest"], log_p = density.score_event(moment["row"], views[view], moment["time"], is_fixed(limits))
            rest = _strength(limits, moment["limit"], moment["rest"], log_p)
            if view == WANTED:
                moment["wanted"], wanted = moment["rest"], rest
    moment["anomalous"] = wanted > 1
    _blame(case, whole, wanted, rest, math.inf if is_fixed(limits) else moment["limit"])


@cold
def _mask(rules: Rules, case: Case, views: Floats, view: int) -> bool:
    """Fill in a view from the one before. Tells whether it leaves anything more out."""
    masked, score = False, case.moment["whole"]
    for j in range(len(case.readings)):
        reading, phase = case.readings[j], phase_of(case.incidents, case.marks[j])
        if view == WANTED:
            reading["ignored"] = is_settling(phase)
            if score > NOTABLE:
                value, usual = reading["value"], reading["expected"]
                reading["ignored"] |= is_unwanted(rules, case.moment["row"], j, value, usual, score)
                reading["ignored"] |= is_blip(rules, case.key, j, value - usual, reading["deviation"])
        hidden = reading["ignored"] if view == WANTED else phase >= Phase.SILENT.value
        views[view, j] = math.nan if hidden else views[view - 1, j]
        masked |= hidden
    return masked


@cold
def _blame(case: Case, whole: float, wanted: float, rest: float, limit: float) -> None:
    """Share each view's strength among its features. The one that is furthest out takes it all."""
    top_owned = top_rest = 1e-300
    for j in range(len(case.readings)):
        reading = case.readings[j]
        apart = abs(reading["value"] - reading["expected"])
        reading["share"] = min(apart / reading["deviation"], 1e100) if apart > 0 and reading["deviation"] >= 0 else 0.0
        if case.marks[j] & OWNER:
            top_owned = max(top_owned, reading["share"])
        elif not reading["ignored"]:
            top_rest = max(top_rest, reading["share"])
    for j in range(len(case.readings)):
        reading, owned = case.readings[j], case.marks[j] & OWNER
        sigmas, top = reading["share"], top_owned if owned else top_rest
        alone = min(sigmas / limit, whole)
        if owned:  # while the rest are anomalous too, the whole event says nothing of it
            reading["strength"] = alone if rest > 1 else max(whole * sigmas / top, alone)
            reading["wanted"] = 0.0 if reading["ignored"] else min(reading["strength"], wanted)
        elif reading["ignored"]:
            reading["strength"], reading["wanted"] = alone, 0.0
        else:
            reading["strength"] = reading["wanted"] = rest * sigmas / top
        reading["fault"] = Fault.JOINT.value if max(top, sigmas) < PLAINLY_ODD else Fault.SPIKE.value
        reading["held"] = rest > 1
