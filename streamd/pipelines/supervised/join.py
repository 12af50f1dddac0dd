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
from streamd.pipelines.supervised.horizon import declare_delays
from streamd.pipelines.supervised.join_kernels import is_sampled
from streamd.pipelines.supervised.join_types import DONE, LABELS, TOTALS, Due, Incoming, Labels, Passage, Rules, Tables
from streamd.pipelines.supervised.queues import Queue, is_untidy
from streamd.state import Field, Rows, State, Store

FULL = 7 / 8
"""A queue is made to fit in this share of its room, so that it is not tidied at every event."""
NO_LABELS = Labels(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))
_NEVER = np.iinfo(np.int64).max
_COUNTS = ("matched_labels", "unmatched_labels", "expired_events", "unsampled_events")
_WAITING_SHARE, _EARLY_SHARE = 1.75, 0.25
"""Of `memory`. Every event waits, while few labels come first and each is small."""


class Contents(NamedTuple):
    """What is kept of an event, by the labels of its columns."""

    numbers: Sequence[str]
    tokens: Sequence[str]
    entities: Sequence[str]
    served: Mapping[str, Any]
    """The fields of what was served."""


class Arrivals(NamedTuple):
    """Labels that were read before their events, and whose time has come. They are in the order of that time."""

    times: Ints
    entities: Ints
    targets: Floats


class Join:
    def __init__(self, store: Store, keys: Rows, contents: Contents, wait: int, learns_early: bool) -> None:
        self._wait, self.otherwise = wait, math.nan
        """The target of an event that gets no label. With one, labelled events wait too, or they would run ahead."""
        self._delays, self._learns_early = declare_delays(store), learns_early
        fields = {"since": np.int64, "row": Field(np.int32, refers=keys), "life": np.int32}
        self._waiting = queue = Queue(
            store.scope("waiting"), _WAITING_SHARE, labelled=np.bool_, taught=np.bool_, **fields
        )
        self._early = Queue(store.scope("early"), _EARLY_SHARE, time=np.int64, due=np.int64)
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
        self._totals = store.table("totals", 1, **dict.fromkeys((*TOTALS, *_COUNTS), np.int64))
        self._lives = store.array("lives", keys, dtype=np.int32)
        """Tells apart the keys that have had a row: an event is not learned by the key that took its key's place."""
        self._untaught = np.zeros(1, np.int64)
        """The place of the first event that is yet to be learned."""
        self._lost = np.empty(0, np.uint64)
        """The ids, in order, of the stored events that found no room."""
        store.on_restore(self._resume)

    def admit(self, incoming: Incoming, labels: Labels = NO_LABELS) -> tuple[Passage, int]:
        """Let the first events wait, at least one, unless they have a target. Call `hold` with them before any more.

        No label may come before the first event. Also gives how many labels were taken.
        """
        if is_untidy(self._waiting.index):
            self._tidy(int(incoming.clock[0]))
        tables, rules, done = self._tables, self._rules, np.zeros(len(DONE), np.int64)
        # Labels can bring the horizon nearer.
        longest = 0 if len(labels.ids) and rules.learns_early else kernels.patience(tables, rules)
        passage = _room_for(len(incoming.ids), len(labels.ids), kernels.ending(tables, incoming.clock[-1] - longest))
        kernels.admit(tables, rules, incoming, labels, passage, done)
        self._waiting.grown()
        self._early.grown()
        return _filled(passage, done), int(done[LABELS])

    def note_entities(self, passage: Passage, entities: Ints) -> None:
        """Of the events that `admit` has just taken."""
        places, deferred = passage.places, passage.deferred
        self.entities[places[places >= 0]] = entities[places >= 0]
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

    def hold(self, places: Ints, examples: Examples) -> None:
        at = places[kept := np.flatnonzero(places >= 0)]
        self._numbers[at], self._tokens[at] = examples.numbers[kept], examples.tokens[kept]

    def advance(self, now: int) -> Passage:
        none = np.zeros(1, np.int64)
        return self.admit(Incoming(none, none, np.zeros(1, np.bool_), np.zeros(1), np.full(1, now), none))[0]

    def label(self, labels: Labels, now: int) -> Passage:
        """Take labels that come before any further event."""
        passage, done = _room_for(0, len(labels.ids), 0), np.zeros(len(DONE), np.int64)
        while not kernels.label(self._tables, self._rules, labels, now, passage, done):
            self._early.grown()
            live = ~self._early.held["done"]
            kept = live & (live.cumsum() > live.sum() - int(FULL * self._early.rows.capacity))
            self._totals["unmatched_labels"] += np.count_nonzero(live & ~kept & (self._early.held["due"] == 0))
            self._early.keep(kept)
        self._early.grown()
        return _filled(passage, done)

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
            "label_wait_seconds": kernels.patience(self._tables, self._rules) / 1000,
        }

    def counts(self) -> dict[str, int]:
        return {name: self._total(name) for name in _COUNTS}

    def rehearse(self) -> None:
        self.label(NO_LABELS, 1)
        self._tidy(1)

    def merge(self, shards: Sequence[Self]) -> None:
        for name in _COUNTS:
            self._totals[name] = sum(shard._total(name) for shard in shards)
        self._totals["halvings"] = max(shard._total("halvings") for shard in shards)

    @property
    def _tables(self) -> Tables:
        return Tables(self._waiting.index, self._early.index, self._totals, self._lives, self._untaught, self._delays)

    @property
    def _rules(self) -> Rules:
        early = self._learns_early and not math.isnan(self.otherwise)
        return Rules(self._wait, early, self.otherwise, self.entities.shape[1] > 0)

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
            leading_zeros = 64 - int(self._lost[0]).bit_length()  # one more halving leaves out the least id lost
            self._totals["halvings"], self._totals["halved_at"] = leading_zeros + 1, held["since"][-1]
            self._totals["unsampled_events"] += len(self._lost)
            self._tidy(self._total("halved_at"))
        else:
            self._untaught[0] = np.append(held["done"] | held["taught"], False).argmin()


def _room_for(events: int, labels: int, ending: int) -> Passage:
    """`ending` is how many of the events that wait already can fall due by time."""

    def due(count: int) -> Due:
        places, before, told = np.empty((3, count), np.int64)
        return Due(places, np.empty(count), before, told)

    places, deferred = np.empty((2, events), np.int64)
    targets, sampling = np.empty(events), np.empty(events, np.bool_)
    return Passage(places, targets, deferred, sampling, due(events + labels + ending), due(labels))


def _filled(passage: Passage, done: Ints) -> Passage:
    events, _, due, matched = done.tolist()
    by_event = (part[:events] for part in passage[:-2])
    return Passage._make([*by_event, _first(passage.due, due), _first(passage.matched, matched)])


def _first(due: Due, count: int) -> Due:
    return Due._make(part[:count] for part in due)
