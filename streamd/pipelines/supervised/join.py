"""Events that wait for their labels, and labels that came before their events.

When the events' queue is full it keeps half of them, chosen by a hash of the id: that says nothing of the label, so
the sample is unbiased.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints
from streamd.learn.supervised.learner import Examples
from streamd.pipelines.supervised import join_kernels as kernels
from streamd.pipelines.supervised.horizon import Horizon
from streamd.pipelines.supervised.join_kernels import Due, Incoming, Rules, Tables, is_sampled
from streamd.pipelines.supervised.queues import Queue, is_untidy
from streamd.state import Field, Rows, State, Store

FULL = 7 / 8
"""A queue is made to fit in this share of its room, so that it is not tidied at every event."""
_NEVER = np.iinfo(np.int64).max
_COUNTS = ("matched_labels", "unmatched_labels", "expired_events", "unsampled_events")


class Contents(NamedTuple):
    """What is kept of an event, by the labels of its columns."""

    numbers: Sequence[str]
    tokens: Sequence[str]
    entities: Sequence[str]
    served: Mapping[str, Any]
    """The fields of what was served."""


class Passage(NamedTuple):
    """What became of the first events of a batch."""

    places: Ints
    """Where each waits, or -1."""
    labels: Floats
    """Each one's target, if it had one or its label came first."""
    deferred: Ints
    """Where its label waits to count among the entities' outcomes, or -1."""
    sampling: Flags
    """Whether each found the join keeping only a sample."""
    due: Due


class Arrivals(NamedTuple):
    """Labels that were read before their events, and whose time has come. They are in the order of that time."""

    times: Ints
    entities: Ints
    targets: Floats


class Join:
    def __init__(self, store: Store, keys: Rows, contents: Contents, wait: int, learns_early: bool) -> None:
        self._wait, self.otherwise = wait, math.nan
        """The target of an event that gets no label. With one, labelled events wait too, or they would run ahead."""
        self._horizon, self._learns_early = Horizon(store), learns_early
        fields = {"since": np.int64, "row": Field(np.int32, refers=keys), "life": np.int32}
        self._waiting = queue = Queue(store.scope("waiting"), 1.75, labelled=np.bool_, taught=np.bool_, **fields)
        self._early = Queue(store.scope("early"), 0.25, time=np.int64, due=np.int64)
        self._early.rows.worth = lambda stored: np.arange(stored["places"]) * ~stored["entries"]["done"]
        queue.rows.worth = self._worth

        def columns(name: str, kind: Field) -> Array:
            axis = store.labels(f"{name}_columns", getattr(contents, name))
            return queue.carry(store.array(name, queue.rows, axis, dtype=kind))

        self._numbers = columns("numbers", Field(float, initial=math.nan))
        self._tokens, self.entities = columns("tokens", Field(np.int64)), columns("entities", Field(np.int64))
        axis = store.scope("early").labels("entities_columns", contents.entities)
        self._owed = self._early.carry(store.scope("early").array("entities", self._early.rows, axis, dtype=np.int64))
        """The entities of a deferred label's event."""
        self._next_due = 0
        """No deferred label is due sooner."""
        self._served = queue.carry(store.table("served", queue.rows, **contents.served))
        self._totals = store.table("totals", 1, **dict.fromkeys((*kernels.TOTALS, *_COUNTS), np.int64))
        self._lives = store.array("lives", keys, dtype=np.int32)
        """Tells apart the keys that have had a row: an event is not learned by the key that took its key's place."""
        self._untaught = np.zeros(1, np.int64)
        """The place of the first event that is yet to be learned."""
        self._lost = np.empty(0, np.uint64)
        store.on_restore(self._resume)

    def admit(self, incoming: Incoming) -> Passage:
        """Let the first events wait, at least one, unless they have a target. Call `hold` with them before any more."""
        if is_untidy(self._waiting.index):
            self._tidy(int(incoming.clock[0]))
        size, rules = len(incoming.ids), self._rules
        room = size + kernels.ending(self._tables, int(incoming.clock[-1]) - rules.horizon)
        places, deferred = np.empty((2, size), np.int64)
        passage = Passage(places, incoming.targets.copy(), deferred, np.empty(size, np.bool_), _room_for(room))
        count, due = kernels.admit(self._tables, rules, incoming, *passage)
        self._waiting.grown()
        return Passage._make([*(part[:count] for part in passage[:-1]), Due._make(part[:due] for part in passage.due)])

    def defer(self, deferred: Ints, entities: Ints) -> None:
        """Note the entities of the events that `admit` has just taken."""
        if len(kept := np.flatnonzero(deferred >= 0)):
            self._owed[deferred[kept]] = entities[kept]
            self._next_due = min(self._next_due, int(self._early.entries["due"][deferred[kept]].min()))

    def arrivals(self, now: int) -> Arrivals | None:
        """The deferred labels that are due by now, which leave the queue."""
        if now < self._next_due or not self._rules.defers:
            return None
        held = self._early.held[self._early.tail :]
        pending = np.flatnonzero((held["due"] > 0) & ~held["done"])
        times = held["due"][pending]
        self._next_due = int(times[times > now].min(initial=_NEVER))
        places = pending[times <= now][times[times <= now].argsort(kind="stable")]
        arrivals = Arrivals(held["due"][places], self._owed[self._early.tail + places], held["target"][places])
        self._early.finish(self._early.tail + places)
        return arrivals

    def hold(self, places: Ints, examples: Examples, entities: Ints) -> None:
        at = places[kept := np.flatnonzero(places >= 0)]
        self._numbers[at], self._tokens[at] = examples.numbers[kept], examples.tokens[kept]
        self.entities[at] = entities[kept]

    def advance(self, now: int) -> Passage:
        none = np.zeros(1, np.int64)
        return self.admit(Incoming(none, none, np.zeros(1, np.bool_), np.zeros(1), np.full(1, now), none))

    def label(self, ids: Ints, targets: Floats, times: Ints, now: int) -> tuple[Due, Due]:
        """The events to learn now, and those that have just had their first label."""
        due, matched, counts = _room_for(len(ids)), _room_for(len(ids)), np.zeros(3, np.int64)
        while (start := int(counts[0])) < len(ids):
            if is_untidy(self._early.index):
                live = ~self._early.held["done"]
                excess = max(int(live.sum()) - int(FULL * self._early.rows.capacity), 0)
                kept = live & (live.cumsum() > excess)
                self._totals["unmatched_labels"] += np.count_nonzero(live & ~kept & (self._early.held["due"] == 0))
                self._early.keep(kept)
            counts[:] = kernels.label(
                self._tables, self._rules, ids, targets, times, start, due, counts[1], matched, counts[2]
            )
            self._early.grown()
        matched = Due._make(part[: counts[2]] for part in matched)
        self._horizon.note(now - np.maximum(self._waiting.entries["since"][matched.places], self._total("first_time")))
        return Due._make(part[: counts[1]] for part in due), matched

    def examples(self, due: Due) -> Examples:
        rows = self._waiting.entries["row"][due.places].astype(np.int64)
        return Examples(self._numbers[due.places], self._tokens[due.places], due.targets, rows)

    def since(self, due: Due) -> Ints:
        """When each began to wait, on the steady clock."""
        since: Ints = self._waiting.entries["since"][due.places]
        return since

    def exchange(self, places: Ints, new: Flags, served: Array) -> None:
        """Note what was served for the `new` events, and for the others, put in `served` what was served then."""
        waits, due = np.flatnonzero(new & (places >= 0)), np.flatnonzero(~new)
        for name in self._served.dtype.names or ():
            self._served[name][places[waits]] = served[name][waits]
            served[name][due] = self._served[name][places[due]]

    def parameters(self) -> dict[str, float]:
        waiting = self._waiting.rows.used - max(self._waiting.tail, int(self._untaught[0]))
        return {
            "waiting_events": waiting,
            "waiting_labels": self._early.rows.used - self._early.tail,
            "join_sample_ratio": 0.5 ** self._total("halvings"),
            "label_wait_seconds": self._rules.horizon / 1000,
        }

    def counts(self) -> dict[str, int]:
        return {name: self._total(name) for name in _COUNTS}

    def rehearse(self) -> None:
        self.label(np.ones(1, np.int64), np.zeros(1), np.ones(1, np.int64), 1)
        self._tidy(1)

    def merge(self, shards: Sequence[Self]) -> None:
        for name in _COUNTS:
            self._totals[name] = sum(shard._total(name) for shard in shards)
        self._totals["halvings"] = max(shard._total("halvings") for shard in shards)

    @property
    def _tables(self) -> Tables:
        return Tables(self._waiting.index, self._early.index, self._totals, self._lives, self._untaught)

    @property
    def _rules(self) -> Rules:
        early = self._learns_early and not math.isnan(self.otherwise)
        horizon = self._horizon.within(self._wait) if early else self._wait
        return Rules(self._wait, horizon, self.otherwise, self.entities.shape[1] > 0)

    def _total(self, name: str) -> int:
        return int(self._totals[name][0])

    def _tidy(self, now: int) -> None:
        """Close the gaps. For more room, drop the events already learned, and then halve the sample."""
        held, room = self._waiting.held, FULL * self._waiting.rows.capacity
        if (live := ~held["done"]).sum() > room:
            live &= ~held["taught"]
        while (kept := live & is_sampled(held["id"], self._total("halvings"))).sum() > room:
            self._totals["halvings"] += 1
            self._totals["halved_at"] = now
        self._totals["unsampled_events"] += (live & ~kept).sum()
        self._waiting.keep(kept)
        self._untaught[0] = self._waiting.held["taught"].sum()

    def _worth(self, stored: State) -> Array:
        """With less memory, the sample that is kept is the one that halving would leave."""
        entries = stored["entries"]
        ids, needed = entries["id"].astype(np.uint64), ~(entries["done"] | entries["taught"])
        self._lost = np.sort(ids[needed])[self._waiting.rows.capacity :]
        worth: Array = ~ids * needed
        return worth

    def _resume(self) -> None:
        held, self._next_due = self._waiting.held, 0
        if len(self._lost):
            self._totals["halvings"], self._totals["halved_at"] = (
                65 - int(self._lost[0]).bit_length(),
                held["since"][-1],
            )
            self._totals["unsampled_events"] += len(self._lost)
            self._tidy(self._total("halved_at"))
        else:
            self._untaught[0] = np.append(held["done"] | held["taught"], False).argmin()


def _room_for(count: int) -> Due:
    return Due(np.empty(count, np.int64), np.empty(count), np.empty(count, np.int64))
