"""Events that wait for their labels, and labels that came before their events.

Both are queues in the order of arrival, with a hash index. When the events' queue is full it keeps half of them,
chosen by a hash of the id: that says nothing of the label, so the sample is unbiased.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamd.errors import StreamdError
from streamd.events.batch import NO_TIME
from streamd.learn.compiled import Flags, Floats, Ints, compiled
from streamd.learn.state import State, Stateful
from streamd.learn.supervised.learner import Examples

# An entry is a row of int64, which holds a float as its bits. What was served, the numbers and the tokens follow.
_ID, _STAGE, _TARGET, _SINCE, _ROW, _LIFE, _SOURCE, _SERVED = range(8)
_WAITING, _LABELLED, _DONE = range(3)
_TAIL, _HEAD = range(2)
_HALVINGS, _CHANGED, _FIRST_TIME, _MATCHED, _UNMATCHED, _EXPIRED, _UNSAMPLED = range(7)  # the places in `totals`
_INDEX_BYTES = 24


class Ring(NamedTuple):
    """Entry number s is `entries[s % capacity]`, for tail ≤ s < head."""

    entries: Ints
    ends: Ints
    latest: Ints
    """By hash, the number of the latest entry, plus one. Chains run back in time, so leaving the queue unlinks."""
    earlier: Ints


class Queue(Stateful):
    def __init__(self, budget: int, width: int) -> None:
        capacity = max(budget // (8 * width + _INDEX_BYTES), 16)
        tables = (capacity, width), 2, 1 << capacity.bit_length(), capacity
        self.ring = Ring(*(np.zeros(shape, np.int64) for shape in tables))

    def __len__(self) -> int:
        return int(self.ring.ends[_HEAD] - self.ring.ends[_TAIL])

    def state(self) -> State:
        entries = self.ring.entries
        start = int(self.ring.ends[_TAIL]) % len(entries)
        wrapped = max(start + len(self) - len(entries), 0)
        return {"ends": self.ring.ends, "older": entries[start : start + len(self)], "newer": entries[:wrapped]}

    def restore(self, state: State) -> None:
        entries, ends = self.ring.entries, self.ring.ends
        ends[:] = state["ends"]
        if len(self) > len(entries):
            raise StreamdError(f"{len(self):,} events or labels wait, and `memory` allows {len(entries):,}; raise it")
        places = np.arange(*ends) % len(entries)
        entries[places[: len(state["older"])]], entries[places[len(state["older"]) :]] = state["older"], state["newer"]
        _relink(self.ring)


class Due(NamedTuple):
    """Events whose labels are now known."""

    examples: Examples
    served: Floats
    sources: Ints
    """Where not -1, the event arrived in this same batch, at this place, and `served` is yet to be known."""
    before: Ints
    """The event of the batch before which each is learned."""
    sampling: Flags
    """For each event of the batch, whether it found the join keeping only a sample."""


class Join(Stateful):
    saved = ("waiting", "early", "totals")
    per_row = ("lives",)

    def __init__(self, wait: int, widths: tuple[int, int, int], rows: int, budget: int) -> None:
        """`widths` is how many values an event has served, numbers and tokens; `budget` is in bytes."""
        self._wait = wait
        self._numbers, self._tokens, width = (_SERVED + np.cumsum(widths)).tolist()
        self.otherwise = np.nan
        """The target of an event that gets no label."""
        self.waiting, self.early = Queue(budget * 7 // 8, width), Queue(budget // 8, _TARGET + 1)
        self.totals: Ints = np.zeros(7, np.int64)
        self.lives: Ints = np.zeros(rows, np.int64)
        """How often each row has started afresh: an event is not learned by the key that took its key's row."""

    def admit(self, ids: Ints, examples: Examples, watermarks: Ints) -> Due:
        """Let the events that lack a target wait, or give them the label that came first. Call `record` after."""
        incoming = np.zeros((len(ids), self.waiting.ring.entries.shape[1]), np.int64)
        incoming[:, _ID] = ids * np.isnan(examples.targets)
        incoming[:, _SINCE], incoming[:, _ROW] = watermarks, examples.rows
        incoming[:, self._numbers : self._tokens] = examples.numbers.view(np.int64)
        incoming[:, self._tokens : self._tokens + examples.tokens.shape[1]] = examples.tokens
        self.rows_used = max(self.rows_used, int(examples.rows.max()) + 1)
        return self._pass(incoming, examples.fresh, examples.targets)

    def record(self, served: Floats) -> None:
        """Note what was served for the events just admitted."""
        _record(self.waiting.ring, served.view(np.int64))

    def advance(self, now: int) -> Due:
        passing = np.zeros((1, self.waiting.ring.entries.shape[1]), np.int64)
        passing[0, _SINCE] = now
        return self._pass(passing, np.zeros(1, np.bool_), np.zeros(1))

    def label(self, ids: Ints, targets: Floats) -> Due:
        due = np.empty((len(ids), self.waiting.ring.entries.shape[1]), np.int64)
        rings = self.waiting.ring, self.early.ring
        count = _label(*rings, self.totals, self.lives, self._holds, ids, targets.view(np.int64), due)
        return self._due(due[:count], np.zeros(count, np.int64), np.empty(0, np.bool_))

    def parameters(self) -> dict[str, float]:
        share = 0.5 ** int(self.totals[_HALVINGS])
        return {"waiting_events": len(self.waiting), "waiting_labels": len(self.early), "join_sample_ratio": share}

    def counts(self) -> dict[str, int]:
        names = "matched_labels", "unmatched_labels", "expired_events", "unsampled_events"
        return dict(zip(names, self.totals[_MATCHED:].tolist(), strict=True))

    def merge(self, shards: Sequence[Self]) -> None:
        self.totals[_MATCHED:] = sum(shard.totals[_MATCHED:] for shard in shards)
        self.totals[_HALVINGS] = max(shard.totals[_HALVINGS] for shard in shards)

    @property
    def _holds(self) -> bool:
        """Whether labelled events wait too. Learning the reported ones first would skew the base rate."""
        return self.otherwise == self.otherwise

    def _pass(self, incoming: Ints, fresh: Flags, targets: Floats) -> Due:
        incoming[:, _TARGET] = np.float64(self.otherwise).view(np.int64)
        rings = self.waiting.ring, self.early.ring
        room = len(incoming) + _expiring(rings[0], int(incoming[-1, _SINCE]) - self._wait)
        due, before = np.empty((room, incoming.shape[1]), np.int64), np.empty(room, np.int64)
        bits, sampling = targets.view(np.int64), np.empty(len(incoming), np.bool_)
        count = _admit(
            *rings, self.totals, self.lives, self._holds, self._wait, incoming, fresh, bits, due, before, sampling
        )
        return self._due(due[:count], before[:count], sampling)

    def _due(self, entries: Ints, before: Ints, sampling: Flags) -> Due:
        floats = entries.view(np.float64)
        columns = (
            floats[:, self._numbers : self._tokens],
            entries[:, self._tokens :],
            floats[:, _TARGET],
            entries[:, _ROW],
        )
        examples = Examples._make([*(column.copy() for column in columns), np.zeros(len(entries), np.bool_)])
        return Due(examples, floats[:, _SERVED : self._numbers].copy(), entries[:, _SOURCE], before, sampling)


@compiled
def _copy(source: Ints, row: int, destination: Ints, place: int) -> None:
    for column in range(destination.shape[1]):
        destination[place, column] = source[row, column]


@compiled
def _link(ring: Ring, number: int) -> None:
    place = number % len(ring.entries)
    bucket = (ring.entries[place, _ID] >> 1) & (len(ring.latest) - 1)
    ring.earlier[place], ring.latest[bucket] = ring.latest[bucket], number + 1


@compiled
def _relink(ring: Ring) -> None:
    for number in range(ring.ends[_TAIL], ring.ends[_HEAD]):
        _link(ring, number)


@compiled
def _find(ring: Ring, wanted: int) -> int:
    """The place of the live entry with this id, or -1."""
    number = ring.latest[(wanted >> 1) & (len(ring.latest) - 1)] - 1
    while number >= ring.ends[_TAIL]:
        place = int(number % len(ring.entries))
        if ring.entries[place, _ID] == wanted:
            return -1 if ring.entries[place, _STAGE] == _DONE else place
        number = ring.earlier[place] - 1
    return -1


@compiled
def _trim(ring: Ring) -> None:
    while ring.ends[_TAIL] < ring.ends[_HEAD] and ring.entries[ring.ends[_TAIL] % len(ring.entries), _STAGE] == _DONE:
        ring.ends[_TAIL] += 1


@compiled
def _sampled(hashed: int, halvings: int) -> bool:
    return halvings == 0 or hashed >> (64 - halvings) == 0


@compiled
def _thin(ring: Ring, totals: Ints) -> None:
    """Close the gaps that finished entries left, and drop those that are no longer in the sample."""
    capacity, kept = len(ring.entries), ring.ends[_TAIL]
    for number in range(ring.ends[_TAIL], ring.ends[_HEAD]):
        if ring.entries[number % capacity, _STAGE] != _DONE:
            if _sampled(ring.entries[number % capacity, _ID], totals[_HALVINGS]):
                _copy(ring.entries, number % capacity, ring.entries, kept % capacity)
                kept += 1
            else:
                totals[_UNSAMPLED] += 1
    ring.ends[_HEAD] = kept
    for bucket in range(len(ring.latest)):
        ring.latest[bucket] = 0
    _relink(ring)


@compiled
def _expiring(ring: Ring, since: int) -> int:
    number = ring.ends[_TAIL]
    while number < ring.ends[_HEAD] and ring.entries[number % len(ring.entries), _SINCE] <= since:
        number += 1
    return int(number - ring.ends[_TAIL])


@compiled
def _admit(
    waiting: Ring,
    early: Ring,
    totals: Ints,
    lives: Ints,
    holds: bool,
    wait: int,
    incoming: Ints,
    fresh: Flags,
    targets: Ints,
    due: Ints,
    before: Ints,
    sampling: Flags,
) -> int:
    entries, ends, capacity, count = waiting.entries, waiting.ends, len(waiting.entries), np.int64(0)
    for i in range(len(incoming)):
        hashed, now, row = incoming[i, _ID], incoming[i, _SINCE], incoming[i, _ROW]
        if totals[_FIRST_TIME] == NO_TIME:  # events that came before there was a watermark wait from the first one
            totals[_FIRST_TIME] = now

        # 1. End the waits that are over.
        while ends[_TAIL] < ends[_HEAD]:
            place = ends[_TAIL] % capacity
            if entries[place, _STAGE] != _DONE:
                if max(entries[place, _SINCE], totals[_FIRST_TIME]) + wait > now:
                    break
                totals[_EXPIRED] += entries[place, _STAGE] == _WAITING
                if holds and entries[place, _LIFE] == lives[entries[place, _ROW]]:
                    _copy(entries, place, due, count)  # type: ignore[arg-type]
                    before[count] = i
                    count += 1
            ends[_TAIL] += 1
        if totals[_HALVINGS] and now - totals[_CHANGED] >= wait and ends[_HEAD] - ends[_TAIL] < capacity // 3:
            totals[_HALVINGS], totals[_CHANGED] = totals[_HALVINGS] - 1, now
        sampling[i] = totals[_HALVINGS] > 0
        lives[row] += fresh[i]
        if not hashed or _find(waiting, hashed) >= 0:
            continue

        # 2. Take the label, if it came first.
        place = _find(early, hashed)
        if place >= 0:
            incoming[i, _STAGE], incoming[i, _TARGET] = _LABELLED, early.entries[place, _TARGET]
            early.entries[place, _STAGE] = _DONE
            _trim(early)
            totals[_MATCHED] += 1
            if not holds:
                targets[i] = incoming[i, _TARGET]
                continue

        # 3. Make room, and wait.
        if ends[_HEAD] - ends[_TAIL] == capacity:
            _thin(waiting, totals)
            while 4 * (ends[_HEAD] - ends[_TAIL]) > 3 * capacity:
                totals[_HALVINGS], totals[_CHANGED] = totals[_HALVINGS] + 1, now
                _thin(waiting, totals)
        if _sampled(hashed, totals[_HALVINGS]):
            incoming[i, _LIFE], incoming[i, _SOURCE] = lives[row], i
            _copy(incoming, np.int64(i), entries, ends[_HEAD] % capacity)  # type: ignore[arg-type]
            _link(waiting, ends[_HEAD])
            ends[_HEAD] += 1
        else:
            totals[_UNSAMPLED] += 1
    return int(count)


@compiled
def _record(ring: Ring, served: Ints) -> None:
    for number in range(ring.ends[_HEAD] - 1, ring.ends[_TAIL] - 1, -1):
        place = number % len(ring.entries)
        if ring.entries[place, _SOURCE] < 0:
            break
        for column in range(served.shape[1]):
            ring.entries[place, _SERVED + column] = served[ring.entries[place, _SOURCE], column]
        ring.entries[place, _SOURCE] = -1


@compiled
def _label(
    waiting: Ring, early: Ring, totals: Ints, lives: Ints, holds: bool, ids: Ints, targets: Ints, due: Ints
) -> int:
    entries, count = waiting.entries, np.int64(0)
    for i in range(len(ids)):
        place = _find(waiting, ids[i])
        if place >= 0:
            totals[_MATCHED] += entries[place, _STAGE] == _WAITING
            entries[place, _STAGE], entries[place, _TARGET] = _LABELLED if holds else _DONE, targets[i]
            if not holds and entries[place, _LIFE] == lives[entries[place, _ROW]]:
                _copy(entries, place, due, count)  # type: ignore[arg-type]
                count += 1
        elif _sampled(ids[i], totals[_HALVINGS]):
            place = _find(early, ids[i])
            if place < 0:
                if early.ends[_HEAD] - early.ends[_TAIL] == len(early.entries):
                    early.ends[_TAIL] += 1
                    _trim(early)
                    totals[_UNMATCHED] += 1
                place = early.ends[_HEAD] % len(early.entries)
                early.entries[place, _ID], early.entries[place, _STAGE] = ids[i], _LABELLED
                _link(early, early.ends[_HEAD])
                early.ends[_HEAD] += 1
            early.entries[place, _TARGET] = targets[i]
    _trim(waiting)
    return int(count)
