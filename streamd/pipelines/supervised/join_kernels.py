"""The join, event by event and label by label."""

import math
from typing import Any, NamedTuple

from streamd.compiled import Array, Flags, Floats, Ints, compiled, uncounted
from streamd.events.batch import NO_TIME
from streamd.pipelines.supervised.queues import Index, append, find, is_untidy, trim

TOTALS = ("halvings", "halved_at", "first_time", "lives")


class Tables(NamedTuple):
    waiting: Index
    early: Index
    totals: Array
    lives: Array
    untaught: Ints


class Rules(NamedTuple):
    wait: int
    horizon: int
    """After this long, an event is learned by its label or as `otherwise`. A label may still follow, until `wait`."""
    otherwise: float
    defers: bool
    """Whether a label that came before its event stays in its queue until it is due among the entities' outcomes."""


class Incoming(NamedTuple):
    ids: Ints
    """0 for an event that has none."""
    rows: Ints
    fresh: Flags
    targets: Floats
    clock: Ints
    times: Ints
    """The events' own."""


class Due(NamedTuple):
    """Waiting events, with their targets."""

    places: Ints
    targets: Floats
    before: Ints
    """The event of the batch before which each is learned."""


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
def _add(due: Due, count: int, place: int, target: float, before: int) -> int:
    due.places[count], due.targets[count], due.before[count] = place, target, before
    return count + 1


@uncounted
def _pass_time(tables: Tables, rules: Rules, now: int, due: Due, count: int, event: int) -> int:
    """Teach the events that have reached the horizon, and end the waits that are over."""
    entries, ends, totals = tables.waiting.entries, tables.waiting.ends[0], tables.totals[0]
    if totals["first_time"] == NO_TIME:  # events that came before there was a watermark wait from the first one
        totals["first_time"] = now
    if not math.isnan(rules.otherwise):
        place = max(tables.untaught[0], ends["tail"])
        while place < ends["head"]:
            entry = entries[place]
            if not entry["done"]:
                if max(entry["since"], totals["first_time"]) + rules.horizon > now:
                    break
                entry["taught"] = True
                if _is_own(entry, tables.lives):
                    count = _add(due, count, place, entry["target"], event)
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
    roomy = ends["head"] - max(ends["tail"], tables.untaught[0]) < len(entries) // 3
    if totals["halvings"] and now - totals["halved_at"] >= rules.wait and roomy:
        totals["halvings"], totals["halved_at"] = totals["halvings"] - 1, now
    return count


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
def admit(
    tables: Tables,
    rules: Rules,
    incoming: Incoming,
    places: Ints,
    labels: Floats,
    deferred: Ints,
    sampling: Flags,
    due: Due,
) -> tuple[int, int]:
    """Stops at an event that finds the queue untidy. Gives how many events it took, and how many are due."""
    waiting, early, totals, count = tables.waiting, tables.early, tables.totals[0], 0
    for i in range(len(places)):
        if is_untidy(waiting):
            return i, count
        hashed, row, places[i], deferred[i] = incoming.ids[i], incoming.rows[i], -1, -1
        count = _pass_time(tables, rules, incoming.clock[i], due, count, i)
        sampling[i] = totals["halvings"] > 0
        if incoming.fresh[i]:
            totals["lives"] += 1
            tables.lives[row] = totals["lives"] & 0x7FFFFFFF
        if not hashed or not math.isnan(labels[i]) or find(waiting, hashed) >= 0:
            continue

        place = _unclaimed(early, hashed)
        labelled = place >= 0
        if labelled:
            labels[i] = early.entries[place]["target"]
            deferred[i] = _take_label(early, place, rules, incoming.clock[i], incoming.times[i])
            totals["matched_labels"] += 1
            if math.isnan(rules.otherwise):
                continue
        if is_sampled(hashed, totals["halvings"]):
            places[i] = append(waiting, hashed, labels[i] if labelled else rules.otherwise)
            entry = waiting.entries[places[i]]
            entry["since"], entry["row"], entry["life"] = incoming.clock[i], row, tables.lives[row]
            entry["labelled"], entry["taught"] = labelled, False
        else:
            totals["unsampled_events"] += 1
    return len(places), count


@uncounted
def label(
    tables: Tables,
    rules: Rules,
    ids: Ints,
    targets: Floats,
    times: Ints,
    start: int,
    due: Due,
    dues: int,
    matched: Due,
    matches: int,
) -> tuple[int, int, int]:
    """Stops at a label that finds its queue untidy. Gives its place, and how far `due` and `matched` are filled."""
    waiting, early, totals = tables.waiting, tables.early, tables.totals[0]
    for i in range(start, len(ids)):
        if is_untidy(early):
            return i, dues, matches
        place = find(waiting, ids[i])
        if place >= 0:
            entry = waiting.entries[place]
            overturns = entry["taught"] and not entry["labelled"] and targets[i] != entry["target"]
            if not entry["labelled"]:
                totals["matched_labels"] += 1
                matches = _add(matched, matches, place, targets[i], 0)
            entry["labelled"], entry["target"], entry["done"] = True, targets[i], math.isnan(rules.otherwise)
            if (entry["done"] or overturns) and _is_own(entry, tables.lives):
                dues = _add(due, dues, place, targets[i], 0)
            trim(waiting)
        elif is_sampled(ids[i], totals["halvings"]):
            place = _unclaimed(early, ids[i])
            kept = early.entries[place if place >= 0 else append(early, ids[i], targets[i])]
            kept["target"], kept["time"], kept["due"] = targets[i], times[i], 0
    return len(ids), dues, matches
