"""The one way from decoded events to a model, for learning and for predictions alike.

key rows → rates → window → derived numbers → transforms → entities → Frame
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from streamd.compiled import Flags, Floats, Ints
from streamd.engine.features.deltas import Deltas
from streamd.engine.features.entities import Column, Departures, Entities
from streamd.engine.features.frame import Frame
from streamd.engine.features.run import Run
from streamd.engine.features.transforms import Transforms
from streamd.engine.keys.table import KeyTable
from streamd.engine.model import EVENTS, PipelineSettings
from streamd.engine.presence.watcher import Presence
from streamd.engine.step import Step
from streamd.engine.windows.aggregator import Closed, Windows
from streamd.engine.windows.settings import WindowedSettings
from streamd.events.batch import Events
from streamd.events.derive.evaluate import Evaluation
from streamd.events.derive.terms import Term
from streamd.events.values.columns import each_distinct
from streamd.events.values.ids import read_texts
from streamd.state import Store


class _Columns(Evaluation):
    """The terms of some events or windows, given those that are in their `numbers`."""

    def __init__(self, events: Events, given: list[Term], rows: Ints, stage: "Stage", learning: bool) -> None:
        super().__init__(len(events), {})
        self._events, self._given, self._rows = events, given, rows
        self._stage, self._learning = stage, learning

    def numbers(self, term: Term) -> Floats:
        if not self.known:  # most pipelines take their numbers as they come, and never ask
            self.known.update(zip(self._given, self._events.numbers.T, strict=False))
        return super().numbers(term)

    def rate(self, term: Term) -> Floats:
        counter = self.numbers(term.arguments[0])
        if self._stage.deltas and not term.aggregates:
            counter = self._stage.deltas.for_rate(term, counter, self._events, self._rows, self._learning)
        return self._stage.transforms.rate(term, counter, self._rows, self._events.time, self._learning)

    def matrix(self, terms: list[Term]) -> Floats:
        if terms == self._given[: len(terms)]:
            return np.ascontiguousarray(self._events.numbers[:, : len(terms)])
        return np.column_stack(list(map(self.numbers, terms)))


class Stage:
    """Each method that gives frames is a generator: learn each frame before taking the next, and take them all."""

    def __init__(self, settings: PipelineSettings, store: Store) -> None:
        self.plan = plan = settings.plan
        self.keyed, self._zone = bool(settings.inputs()[EVENTS].schema.key), settings.timezone
        self.keys = KeyTable(store, "keys", share=self.keyed, most=2**30 if self.keyed else 1, guarded=True)
        """The task's one key table. Without keys it stays empty, and its axis has the one row."""
        self.evicts_between_frames = False
        """Set by a model that holds on to events: a row then changes hands only at the first event of a frame."""
        own = [Column(f.label, label, f.label) for f, label in zip(plan.features, plan.state_labels, strict=True)]
        described = {"profile": Entities, "departures": Departures}[settings.entity_features]
        self._entities = described(store.scope("entities"), settings.wanted_entities(), own)
        self.columns = own + self._entities.columns
        self.features = store.labels("features", [column.label for column in self.columns])
        self.names = [column.name for column in self.columns]
        self.transforms = Transforms(store, self.keys.rows, plan, timed=bool(settings.time) or settings.windowed)
        self.deltas: Deltas | None = None
        if settings.format == "otlp" and plan.rates:
            pivot = settings.pivot if isinstance(settings, WindowedSettings) else None
            self.deltas = Deltas(store.scope("deltas"), self.keys.rows, plan, pivot.name if pivot else None)
        self._framed = store.array("framed", self.keys.rows, dtype=np.bool_)
        self.windows: Windows | None = None
        self.presence: Presence | None = None
        if isinstance(settings, WindowedSettings):
            if settings.window:
                self.windows = Windows(store.scope("windows"), self.keys, settings)
            if self.keyed or settings.silence:
                linger = self.windows.linger if self.windows else 0
                self.presence = Presence(store.scope("presence"), self.keys, settings, linger)
                self.presence.on_leaving += [self.windows.release] if self.windows else []
        self._timed = [part for part in (self.windows, self.presence) if part]

    @property
    def key_count(self) -> int:
        """Without keys, 1 from the first event on."""
        return len(self.keys) if self.keyed else self.keys.rows.used

    def counts(self) -> dict[str, int]:
        counts = {"evicted_keys": self.keys.evicted, "unwatched_events": self.keys.refused}
        return counts | self._entities.counts() | (self.windows.counts() if self.windows else {})

    def frames(self, events: Events, step: Step) -> Iterator[Frame]:
        """Of at least one event of the main input."""
        for timed in self._timed:
            timed.align(int(step.watermarks[0]), step)
        for whole in self._runs(events, step.watermarks):
            for part in self.presence.watch(whole, step) if self.presence else [whole]:
                if not len((run := part.with_room()).rows):
                    continue
                if self.windows:
                    yield from self._closed(self.windows.add(self._gathered(run)), step)
                else:
                    yield from self._frames(run.events, self.plan.sources, run.rows, run.clock, step)

    def advance(self, step: Step) -> Iterator[Frame]:
        """The watermark has moved to `step.now`, with no event."""
        for timed in self._timed:
            timed.align(step.now, step)
        if self.windows:
            yield from self._closed(self.windows.advance(step.now), step)
        if self.presence:
            self.presence.advance(step)

    def finish(self, step: Step) -> Iterator[Frame]:
        """A replay's input has ended."""
        yield from self.advance(step)
        if self.windows:
            yield from self._closed(self.windows.finish(), step)

    def preview(self, events: Events, given: list[Term] | None = None) -> Frame:
        """The frame that each event, or window's vector, would be in if it came next. Changes nothing."""
        given = given or (self.plan.given if self.windows else self.plan.sources)
        rows = np.full(len(events), self.keys.rows.used - 1) if events.key is None else self.keys.find(events.key)
        columns = _Columns(events, list(dict.fromkeys(given)), rows, self, False)
        return self._frame(events, columns, rows, events.time, learning=False)

    def beside(self, events: Events, numbers: Iterable[str], now: int) -> Frame:
        """The events of another input, such as labels, which have no features and no rows."""
        none, size = np.empty((len(events), 0)), len(events)
        named = dict(zip(numbers, events.numbers.T, strict=True))
        return Frame(events, none, none, named, np.full(size, -1), np.zeros(size, np.bool_), np.full(size, now))

    def merge(self, shard: "Stage") -> None:
        """Take in a shard's keys, as far as there is room."""
        if self.keyed:
            names = shard.keys.texts(shard.keys.live())
            self.keys.assign(names.filter(self.keys.admits(names)))
        else:
            self.keys.rows.use(shard.keys.rows.used)
        mine, theirs = self.rows_of(shard)
        self._framed[mine] = True
        self.transforms.least[mine] = np.fmin(self.transforms.least[mine], shard.transforms.least[theirs])

    def rows_of(self, shard: "Stage") -> tuple[Ints, Ints]:
        """The rows, here and there, of the keys that were merged from a shard."""
        if not self.keyed:
            return np.arange(shard.keys.rows.used), np.arange(shard.keys.rows.used)
        mine = self.keys.find(shard.keys.texts(theirs := shard.keys.live()))
        return mine[mine >= 0], theirs[mine >= 0]

    def _runs(self, events: Events, clock: Ints) -> Iterator[Run]:
        """The events with their rows. No key is evicted in a run after a moment at which it might have fallen due."""
        size, start = len(events), 0
        whole = Run(events, clock, np.zeros(size, np.int64), np.zeros(size, np.bool_), np.zeros(size, np.int64))
        if events.key is None:
            self.keys.rows.use(1)
            yield whole
            return
        while start < len(events):
            calm = min((int(clock.searchsorted(timed.next_due)) - start + 1 for timed in self._timed), default=None)
            rows, fresh = self.keys.assign(events.key[start : start + size], 1 if self.evicts_between_frames else calm)
            yield whole.cut(start, start := start + len(rows))._replace(rows=rows, fresh=fresh)
            size = 4 * len(rows)

    def _gathered(self, run: Run) -> Run:
        """With the numbers that windows take of each event."""
        numbers = run.events.numbers
        if not (self.plan.pivoted or self.plan.gathered == self.plan.sources):
            numbers = _Columns(run.events, self.plan.sources, run.rows, self, True).matrix(self.plan.gathered)
        if self.deltas:
            numbers = self.deltas.for_windows(numbers, run.events, run.rows)
        return run._replace(events=replace(run.events, numbers=numbers))

    def _closed(self, pieces: Iterable[Closed], step: Step) -> Iterator[Frame]:
        for windows, rows, closed_at, partial in pieces:
            if (whole := len(windows) - int(partial.sum())) < len(windows):
                windows, rest = windows.take(np.arange(whole)), windows.take(np.arange(whole, len(windows)))
            if whole:
                yield from self._frames(windows, self.plan.aggregates, rows[:whole], closed_at[:whole], step)
            if partial.any():
                yield replace(self.preview(rest, self.plan.aggregates), partial=True)

    def _frames(self, events: Events, given: list[Term], rows: Ints, clock: Ints, step: Step) -> Iterator[Frame]:
        columns = _Columns(events, given, rows, self, True)
        frame = self._frame(events, columns, rows, clock, learning=True)
        if self.plan.tests:
            passed = [each_distinct(read_texts(columns.column(t))[0], test, bool) for t, test in self.plan.tests]
            frame = frame.take(np.flatnonzero(np.logical_and.reduce(passed)))
            step.skipped += 0 if self.windows else len(events) - len(frame)
        if len(frame):
            frame.fresh = self._firsts(frame.rows)
            yield frame

    def _frame(self, events: Events, columns: _Columns, rows: Ints, clock: Ints, learning: bool) -> Frame:
        raw = columns.matrix(self.plan.terms)
        x = self.transforms.apply(raw, rows, learning)
        if self._entities.columns:
            recent = self._entities.features(events, raw, clock, learning)
            x, raw = np.hstack([x, recent]), np.hstack([raw, recent])
        numbers = {name: columns.numbers(term) for name, term in self.plan.others.items()}
        return Frame(events, x, raw, numbers, rows, np.zeros(len(rows), np.bool_), clock, self._zone)

    def _firsts(self, rows: Ints) -> Flags:
        fresh = ~self._framed.take(rows)
        if fresh.any():
            places = np.flatnonzero(fresh)
            new, first = np.unique(rows[places], return_index=True)
            self._framed[new], fresh[places], fresh[places[first]] = True, False, True
        return fresh
