"""The loop over events: score, judge, follow the key's incident, learn.

It returns whenever an incident opens or closes, so that the caller sees the model as it was at that event.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.learn.anomaly import tail as tails
from streamd.learn.anomaly.density import ADAPTING, HABITUAL, ORDINARY, WITHHELD, Kernels, cold, hot
from streamd.learn.anomaly.distance import LARGEST
from streamd.learn.anomaly.features import WATCHED, is_blip, is_unprecedented, learn_reach, learn_steps
from streamd.learn.anomaly.threshold import (
    RAISED,
    Threshold,
    add_strain,
    count_event,
    current,
    is_labelled,
    is_strained,
    learn_label,
    learn_score,
)
from streamd.learn.anomaly.transforms import restore
from streamd.learn.compiled import Array, Flags, Floats, Ints, uncounted

EVICTED, OPENED = 1, 2
"""Signals about the next event, which has not been learned yet."""
RECOVERED, ADAPTED, REFIT = 4, 8, 16
"""Signals about the event that was just learned."""

NEVER = 2**31 - 1
"""As `Policy.patience`: a lasting shift is never learned."""

KEY = np.dtype(
    [
        ("tail", tails.TAIL),
        ("count", np.int64),
        ("level", np.float32),  # the mean score
        ("jitter", np.float32),  # the mean distance from one score to the next
        ("previous", np.float32),
        ("unrest", np.float32),  # recent excursions, a long one counting as three
        ("run", np.int32),  # events since the excursion began, or 0
        ("relearning", np.int16),  # events left until the new normal is learned
        ("calm", np.int16),
        ("open", np.bool_),  # an excursion that matters to the user is an incident
        ("routine", np.bool_),  # this excursion is one too many, and is learned
        ("habitual", np.bool_),  # a recent one was
        ("adapted", np.bool_),
        ("warm", np.bool_),
        ("unsettled", np.int8),  # events left in which an anomaly counts as flapping
        ("strain", np.int8),  # how far recent scores have been raised, in all
    ],
    align=True,
)
TOLERANCE = 25.0
"""The unrest at which even a well-behaved key's excursions are taken for its habit."""
NOTABLE = 2.5
"""Lower scores have no bearing on the threshold."""
PLAIN_FAULT = 7.0
"""A feature that is truly far out scores this much, unlike one that is only far from a mixture's narrow component."""
FLAPPING, STEADY = 15, 40
"""An incident that opens within this many events of the last one's end takes this many calm ones to end."""
WARM, MISSING, CONFUSION = 0, 1, 2
"""The places in `totals`. The last four count labelled events, at CONFUSION + 2·real + anomalous."""


class Policy(NamedTuple):
    log_epsilon: float
    """NaN unless the user fixed it."""
    patience: int
    probation: int
    calm: int
    calm_below: float
    cumulative: bool
    strict: bool
    """The user gave a rate per event, so the benefit of any doubt goes to keeping it."""
    selective: bool
    """Whether any feature has a direction or a least deviation."""
    rules: Floats
    """For each feature: its direction (1, -1 or 0), its least deviation and its transform."""


class Stream(NamedTuple):
    x: Floats
    rows: Ints
    """-1 for an unknown key, when not learning."""
    fresh: Flags
    times: Ints
    clock: Ints
    """Like `times`, but trustworthy."""
    labels: Ints
    """1 for a real anomaly, 0 for a normal event, -1 if unknown; or empty."""


class Verdicts(NamedTuple):
    score: Floats
    log_p: Floats
    anomalous: Flags
    expected: Floats
    """(n, 2, d): each feature's expected value and deviation. Without bands, (1, 2, d), for the event that opened."""


@uncounted
def watch(
    density: Kernels,
    threshold: Threshold,
    policy: Policy,
    keys: Array,
    features: Array,
    totals: Ints,
    x: Floats,
    stream: Stream,
    verdicts: Verdicts,
    start: int,
    learning: bool,
    with_density: bool,
) -> tuple[int, int]:
    """Go on from event `start`. Gives the event to go on from next, and the signals. `x` is (2, d), to work in."""
    fixed = not math.isnan(policy.log_epsilon)
    bands = len(verdicts.expected) == len(stream.x)
    for i in range(start, len(stream.x)):
        row, time = stream.rows[i], stream.times[i]
        if row < 0:
            continue
        key = keys[row]
        if learning and stream.fresh[i] and key["count"]:
            if key["open"]:
                key["open"] = False
                return i, EVICTED
            totals[WARM] -= key["warm"]
            _clear(key)
            density.clear_key(row)
        missing = 0
        for j in range(x.shape[1]):
            value = stream.x[i, j]
            missing += math.isnan(value)
            x[0, j] = math.copysign(LARGEST, value) if abs(value) > LARGEST else value

        limit, own, pool = current(threshold, key)
        by_density = fixed and not is_labelled(threshold)
        automatic = not (fixed or is_labelled(threshold))
        rare = threshold.calibration[0]["gaussian"] if automatic and x.shape[1] > 1 else math.inf
        bar = min(limit, RAISED) if automatic and policy.cumulative and is_strained(key, pool) else limit
        usual = verdicts.expected[i if bands else 0]
        score, strange, wanted, unprecedented = math.nan, False, False, False
        evidence, ruled_out = math.nan, False
        for view in range(2):  # the event as it is, then without the departures that the user does not care about
            found, log_p = density.score_event(row, x[view], time, with_density or fixed)
            wanted = log_p < policy.log_epsilon if by_density else found > bar
            if key["count"] < policy.probation:
                score, evidence, wanted = found, found, False
                break
            notable = wanted or found > rare or (policy.selective and found > NOTABLE)
            if not view and (bands or notable):
                for j in range(x.shape[1]):
                    usual[0, j], usual[1, j] = density.usual_value(row, j, time)
            unprecedented = found > max(rare, PLAIN_FAULT) and is_unprecedented(features, x[view], usual)
            wanted |= unprecedented
            if view:
                wanted &= strange
                if ruled_out:  # what the user does not care about must not raise the threshold for what they do
                    evidence = 0.0 if math.isnan(found) else min(found, score)
                break
            score, evidence, strange = found, found, wanted
            verdicts.score[i], verdicts.log_p[i] = score, log_p
            if not notable:
                break
            brief = strange and automatic and (key["run"] < 2 or key["calm"] > 0)
            ruled_out, blip = _mask(policy.rules, features, brief, usual, x)
            if not (ruled_out or blip):
                break
        verdicts.anomalous[i] = wanted
        if not learning:
            continue
        if wanted and not key["open"] and not key["relearning"]:
            key["open"] = True
            return i, OPENED

        key["count"] += 1
        totals[MISSING] += missing
        count_event(threshold, stream.clock[i])
        if key["count"] <= WATCHED:
            learn_steps(features, x[0])
        trust, signals, label = ORDINARY, 0, stream.labels[i] if len(stream.labels) else -1
        if not math.isnan(score):
            if not key["warm"] and key["count"] > policy.probation:
                key["warm"] = True
                totals[WARM] += 1
            leak = max(threshold.calibration[0]["rate"], 1e-4 if policy.strict else 1e-3)
            key["unrest"] = max(key["unrest"] - leak, 0.0)
            add_strain(key, evidence, limit)
            counted = wanted or not ruled_out
            if not key["run"]:
                far = strange and evidence >= (1.5 if pool else 1.2) * limit
                stark = wanted and (far or unprecedented)
                restless = strange and counted and key["unrest"] > _tolerance(key, pool, policy, stark)
                key["routine"] = restless and not by_density
                key["habitual"] = key["routine"] or (key["habitual"] and key["unrest"] > 0)
                # A fault far beyond the threshold is no evidence about the tail: it would hide the next one.
                if key["routine"] or not far:
                    learn_score(threshold, key, evidence, limit, own, pool)
                    if evidence > rare and (key["routine"] or not unprecedented):
                        learn_reach(features, x[int(ruled_out)], usual)
            if strange or key["run"]:
                calm = not strange and (by_density or score < policy.calm_below * limit)
                trust = _follow(key, calm, counted, policy.patience, policy.calm)
                if key["run"] == policy.patience + 1 and trust >= ADAPTING:
                    key["relearning"] = density.relearn_key(row)
            if key["open"] or key["unsettled"]:
                signals = _settle(key, wanted, policy.patience)
            if label >= 0 and key["warm"]:
                totals[CONFUSION + 2 * label + wanted] += 1
                learn_label(threshold, score, label)
        if density.learn_event(row, x[0], time, score, WITHHELD if label > 0 else trust):
            signals |= REFIT
        if signals:
            return i + 1, signals
    return len(stream.x), 0


@cold
def _follow(key: Any, calm: bool, counted: bool, patience: int, calm_needed: int) -> int:
    """Take an excursion one event further, and give the trust to put in the event."""
    if not key["run"]:
        key["unrest"] = min(key["unrest"] + counted, 2 * TOLERANCE)
    key["run"] = min(key["run"] + 1, NEVER - 1)
    if key["relearning"]:
        key["relearning"] -= 1
        return ADAPTING
    key["calm"] = key["calm"] + 1 if calm else 0
    if key["calm"] >= calm_needed:
        key["run"] = key["calm"] = 0
        key["adapted"] &= key["open"]
    if calm:
        return ORDINARY
    if key["run"] <= min(patience, 50):
        key["unrest"] += counted / 25
    if key["run"] > patience:
        key["adapted"], key["run"] = True, patience + 1
    return HABITUAL if key["routine"] else ADAPTING if key["run"] > patience else WITHHELD


@cold
def _settle(key: Any, anomalous: bool, patience: int) -> int:
    """Close an incident once its excursion is over, unless it is flapping. Gives the signal, if any."""
    key["unsettled"] = STEADY if anomalous and key["unsettled"] else max(key["unsettled"] - 1, 0)
    if key["open"] and key["unsettled"] and key["routine"]:
        key["adapted"] = True
    if not key["open"] or key["run"] or key["unsettled"]:
        return 0
    signal = ADAPTED if key["adapted"] else RECOVERED
    key["open"] = key["adapted"] = False
    key["unsettled"] = FLAPPING if patience else 0
    return signal


@hot
def _tolerance(key: Any, pool: int, policy: Policy, stark: bool) -> float:
    """How much unrest is put down to faults. A first fault always is, and more with each calm stretch.

    A heavy tail explains what is just past the threshold, but not a `stark` fault.
    """
    if policy.patience == NEVER:
        return math.inf
    if pool and policy.strict:
        return 0.5
    if key["tail"]["heavy"] and not stark:
        return 2.5
    return min(max(key["count"] / 150, 0.5 if policy.strict else 2.5), TOLERANCE)


@hot
def matters(rule: Floats, value: float, usual: float) -> bool:
    """Whether a departure is in the direction that a feature's rule asks for, and large enough."""
    departure = restore(int(rule[2]), value) - restore(int(rule[2]), usual)
    return not (departure * rule[0] < 0 or abs(departure) < rule[1])


@cold
def _mask(rules: Floats, features: Array, brief: bool, usual: Floats, x: Floats) -> tuple[bool, bool]:
    """Copy `x[0]` to `x[1]`, without the departures that a rule ignores or, if `brief`, that are blips.

    Tells whether there were any of each.
    """
    any_ignored = any_blip = False
    for j in range(len(rules)):
        ignored = not matters(rules[j], x[0, j], usual[0, j])
        blip = brief and is_blip(features, j, x[0, j], usual)
        x[1, j] = math.nan if ignored or blip else x[0, j]
        any_ignored, any_blip = any_ignored or ignored, any_blip or blip
    return any_ignored, any_blip


@cold
def _clear(key: Any) -> None:
    tails.clear(key["tail"])
    key["count"] = key["unrest"] = key["run"] = key["relearning"] = key["calm"] = key["unsettled"] = key["strain"] = 0
    key["level"] = key["jitter"] = key["previous"] = 0.0
    key["routine"] = key["habitual"] = key["adapted"] = key["warm"] = False
