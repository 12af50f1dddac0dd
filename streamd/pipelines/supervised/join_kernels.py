"""The join, event by event and label by label."""

import math
from typing import Any

from streamd.compiled import Array, Ints, compiled, uncounted
from streamd.events.batch import NO_TIME
from streamd.pipelines.supervised.horizon import horizon, note_delay
from streamd.pipelines.supervised.join_types import (
    DUE,
    EVENTS,
    LABELS,
    MATCHED,
    NO_LABEL,
    Due,
    Incoming,
    Labels,
    Passage,
    Rules,
    Tables,
)
from streamd.pipelines.supervised.queues import Index, append, find, is_untidy, trim

ROOMY = 3
"""The sample is doubled again once the queue would hold this many times its events: the double fits with ease."""
LIFE_MASK = 2**31 - 1
"""A key's life is kept as an int32."""


@uncounted
def patience(tables: Tables, rules: Rules) -> int:
    """After how long an event is learned without its label."""
    return horizon(tables.delays, rules.wait) if rules.learns_early else rules.wait


@compiled
def is_sampled(hashed: Any, halvings: int) -> Any:
    """For one id, or many."""
    return (hashed >> (64 - max(halvings, 1)) == 0) | (halvings == 0)


@uncounted
def ending(tables: Tables, since: int) -> int:
    """How many events that are yet to be learned have waited since this time."""
    ends, entries = tables.waiting.ends[0], tables.waiting.entries
    first = place = max(tables.untaught[0], ends["tail"])
    while place < ends["head"] and entries[place]["since"] <= since:
        place += 1
    return int(place - first)


@uncounted
def _is_own(entry: Any, lives: Array) -> bool:
    return bool(entry["row"] >= 0 and entry["life"] == lives[entry["row"]])


@uncounted
def _add(due: Due, done: Ints, which: int, place: int, target: float, told: int) -> None:
    at, done[which] = done[which], done[which] + 1
    due.places[at], due.targets[at], due.before[at], due.told[at] = place, target, done[EVENTS], told


@uncounted
def _pass_time(tables: Tables, rules: Rules, now: int, longest: int, due: Due, done: Ints) -> None:
    """Teach the events that have waited `longest`, and end the waits that are over."""
    entries, ends, totals = tables.waiting.entries, tables.waiting.ends[0], tables.totals[0]
    if totals["first_time"] == NO_TIME:  # events that came before there was a watermark wait from the first one
        totals["first_time"] = now
    if not math.isnan(rules.otherwise):
        place = max(tables.untaught[0], ends["tail"])
        while place < ends["head"]:
            entry = entries[place]
            if not entry["done"]:
                if max(entry["since"], totals["first_time"]) + longest > now:
                    break
                entry["taught"] = True
                if _is_own(entry, tables.lives):
                    _add(due, done, DUE, place, entry["target"], NO_LABEL)
            place += 1
        tables.untaught[0] = place
    while ends["tail"] < ends["head"]:
        entry = entries[ends["tail"]]
        if not entry["done"]:
            if max(entry["since"], totals["first_time"]) + rules.wait > now:
                break
            totals["expired_events"] += not entry["labelled"]
            entry["done"] = True
        ends["tail"] += 1
    roomy = ends["head"] - max(ends["tail"], tables.untaught[0]) < len(entries) // ROOMY
    if totals["halvings"] and now - totals["halved_at"] >= rules.wait and roomy:
        totals["halvings"], totals["halved_at"] = totals["halvings"] - 1, now


@uncounted
def _take_label(early: Index, place: int, rules: Rules, now: int, time: int) -> int:
    """For an event of this `time`. Gives the place at which the label is deferred, or -1.

    No outcome precedes its event. So a label that seems to, as one loaded in bulk does, has the longest delay.
    """
    label = early.entries[place]
    delay = label["time"] - time
    if rules.defers and delay:
        label["due"] = (time if now == NO_TIME else now) + (delay if 0 < delay < rules.wait else rules.wait)
        return place
    label["done"] = True
    trim(early)
    return -1


@uncounted
def _unclaimed(early: Index, hashed: int) -> int:
    """The place of the label that waits for an event with this id, or -1."""
    place = find(early, hashed)
    return place if place >= 0 and not early.entries[place]["due"] else -1


@uncounted
def admit(tables: Tables, rules: Rules, incoming: Incoming, labels: Labels, passage: Passage, done: Ints) -> None:
    """Takes events, and the labels between them. Stops at one that finds its queue untidy."""
    longest = patience(tables, rules)
    for i in range(len(incoming.ids)):
        if i and done[LABELS] < len(labels.ids) and labels.before[done[LABELS]] <= i:
            if not label(tables, rules, labels, incoming.clock[i - 1], passage, done):
                return
            longest = patience(tables, rules)
        if is_untidy(tables.waiting):
            return
        _pass_time(tables, rules, incoming.clock[i], longest, passage.due, done)
        _admit(tables, rules, incoming, i, passage)
        done[EVENTS] += 1


@uncounted
def _admit(tables: Tables, rules: Rules, incoming: Incoming, i: int, passage: Passage) -> None:
    waiting, early, totals = tables.waiting, tables.early, tables.totals[0]
    hashed, row, target = incoming.ids[i], incoming.rows[i], incoming.targets[i]
    passage.places[i], passage.targets[i], passage.deferred[i] = -1, target, -1
    passage.sampling[i] = totals["halvings"] > 0
    if incoming.fresh[i]:
        totals["lives"] += 1
        tables.lives[row] = totals["lives"] & LIFE_MASK
    if not hashed or not math.isnan(target) or find(waiting, hashed) >= 0:
        return

    place = _unclaimed(early, hashed)
    labelled = place >= 0
    if labelled:
        passage.targets[i] = early.entries[place]["target"]
        passage.deferred[i] = _take_label(early, place, rules, incoming.clock[i], incoming.times[i])
        totals["matched_labels"] += 1
        if math.isnan(rules.otherwise):
            return
    if is_sampled(hashed, totals["halvings"]):
        passage.places[i] = append(waiting, hashed, passage.targets[i] if labelled else rules.otherwise)
        entry = waiting.entries[passage.places[i]]
        entry["since"], entry["row"], entry["life"] = incoming.clock[i], row, tables.lives[row]
        entry["labelled"], entry["taught"] = labelled, False
    else:
        totals["unsampled_events"] += 1


@uncounted
def label(tables: Tables, rules: Rules, labels: Labels, now: int, passage: Passage, done: Ints) -> bool:
    """Takes the labels that come before the next event. False if one of them finds its queue untidy."""
    waiting, early, totals = tables.waiting, tables.early, tables.totals[0]
    for i in range(done[LABELS], len(labels.ids)):
        if labels.before[i] > done[EVENTS]:
            break
        if is_untidy(early):
            return False
        hashed, target = labels.ids[i], labels.targets[i]
        place = find(waiting, hashed)
        if place >= 0:
            entry = waiting.entries[place]
            overturns = entry["taught"] and not entry["labelled"] and target != entry["target"]
            if not entry["labelled"]:
                totals["matched_labels"] += 1
                note_delay(tables.delays, now - max(entry["since"], totals["first_time"]))
                _add(passage.matched, done, MATCHED, place, target, now)
            entry["labelled"], entry["target"], entry["done"] = True, target, math.isnan(rules.otherwise)
            if (entry["done"] or overturns) and _is_own(entry, tables.lives):
                _add(passage.due, done, DUE, place, target, now)
            trim(waiting)
        elif is_sampled(hashed, totals["halvings"]):
            place = _unclaimed(early, hashed)
            kept = early.entries[place if place >= 0 else append(early, hashed, target)]
            kept["target"], kept["time"], kept["due"] = target, labels.times[i], 0
        done[LABELS] += 1
    return True
