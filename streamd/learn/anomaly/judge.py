"""Step two: how anomalous each feature is, by the key's density, its forecasters and its peers. Nothing is learned."""

import math

from streamd.compiled import Floats
from streamd.learn.anomaly import seats as seating
from streamd.learn.anomaly import weighing
from streamd.learn.anomaly.densities.density import Habits, Kernels
from streamd.learn.anomaly.forecast import READY
from streamd.learn.anomaly.incident import OWNER, Case
from streamd.learn.anomaly.inline import cold, hot
from streamd.learn.anomaly.limits import NOMINAL, Limits, is_fixed, limit_of, own_limit
from streamd.learn.anomaly.rules import Rules
from streamd.learn.anomaly.signs import errors, improbable
from streamd.learn.anomaly.signs import peers as groups


@hot
def judge(
    density: Kernels,
    seats: seating.Seats | None,
    peers: groups.Peers | None,
    habits: Habits,
    limits: Limits,
    rules: Rules,
    case: Case,
    views: Floats,
    with_density: bool,
) -> None:
    """Fills in the moment and, if it is `stirred` or has a seat, the readings. `views[0]` is the event."""
    moment, key = case.moment, case.key
    moment["seat"] = -1
    if seats is not None:
        moment["seat"] = seating.seat_of(seats, key, moment["row"])
    seated = moment["seat"] >= 0
    moment["limit"] = own_limit(habits.least, habits.margin, key) if seated else limit_of(limits, key, False)
    score, log_p = density.score_event(moment["row"], views[0], moment["time"], with_density or is_fixed(limits))
    if seated:
        _ask_correlations(density, case, views[0], score)
    improbable.weigh(density, limits, rules, case, views, score, log_p)
    if seats is not None and seated:
        _by_forecast(seats, limits, rules, case, views[0], with_density)
    elif moment["stirred"]:
        _settle(habits, case)
    if key["count"] < habits.probation or math.isnan(score):
        moment["score"] = moment["log_p"] = math.nan
        moment["anomalous"], moment["stirred"] = False, key["busy"]
    moment["unlike"] = 0.0
    if peers is not None and (key["busy"] or not key["warm"]):
        _by_peers(peers, rules, case, views[0])


@hot
def _ask_correlations(density: Kernels, case: Case, x: Floats, score: float) -> None:
    row = case.moment["row"]
    for j in range(len(x)):
        reading = case.readings[j]
        reading["unexplained"], reading["implied_deviation"] = 0.0, math.inf
        if not math.isnan(x[j] + score):
            reading["unexplained"], reading["implied_deviation"] = density.unexplained(row, j)


@hot
def _by_forecast(seats: seating.Seats, limits: Limits, rules: Rules, case: Case, x: Floats, with_density: bool) -> None:
    moment, seat = case.moment, case.moment["seat"]
    weighing.weigh(seats, case, x)
    score, moment["anomalous"] = weighing.conclude(seats, rules, case, limit_of(limits, case.key, True))
    moment["stirred"] = case.key["busy"] or moment["anomalous"] or score > NOMINAL
    if seats.seats[seat]["count"] >= READY:
        moment["score"] = score
        moment["log_p"] = errors.log_density(seats.forecasters[seat], score) if with_density else math.nan


@cold
def _settle(habits: Habits, case: Case) -> None:
    """What is hot and held, for a key that has its density alone."""
    for j in range(len(case.readings)):
        reading = case.readings[j]
        reading["hot"] = reading["strength"] > habits.calm
        reading["held"] = habits.withholds and (reading["held"] or (reading["hot"] and case.marks[j] & OWNER > 0))


@hot
def _by_peers(peers: groups.Peers, rules: Rules, case: Case, x: Floats) -> None:
    moment, group = case.moment, case.key["group"] - 1
    if group >= 0 and peers.members[group] >= peers.enough:
        young = math.isnan(moment["score"]) and not case.key["warm"]
        moment["unlike"], steadily = groups.weigh(peers, rules, case, x, young)
        if steadily:
            moment["anomalous"] = moment["stirred"] = True
            moment["score"] = max(NOMINAL * moment["unlike"], 0.0 if young else moment["score"])
