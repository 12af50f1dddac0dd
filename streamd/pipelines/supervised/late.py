"""Learning from labels that come later: each event is taught at the place in the stream where its target is settled."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints
from streamd.engine.features.frame import Frame
from streamd.engine.incidents.lifecycle import Cause
from streamd.engine.step import Job, Step
from streamd.events.batch import NO_TIME, Events
from streamd.learn.supervised.learner import Examples
from streamd.pipelines.supervised.join import NO_LABELS, Join
from streamd.pipelines.supervised.join_types import NO_LABEL, Due, Incoming, Labels, Passage
from streamd.pipelines.supervised.outcomes import Outcomes, Reports
from streamd.pipelines.supervised.settings import LateLabels
from streamd.pipelines.supervised.tokens import joint_ids

Causes = Callable[[int], Cause]
Recall = Callable[[slice, Array], None]
"""Given what has just been served for a span of examples, puts in what was served at the time for the late ones."""
Served = Generator[Job[Any], None, Array]


class Pupil(Protocol):
    outcomes: Outcomes

    def examples(self, frame: Frame, outcomes: Floats | None, targets: Floats) -> Examples: ...

    def as_outcomes(self, targets: Floats) -> Floats: ...

    def teach(self, examples: Examples, step: Step, causes: Causes, recall: Recall | None = None) -> Served: ...

    def show(self, examples: Examples, served: Array, places: Ints) -> None: ...


class Late:
    def __init__(self, settings: LateLabels, join: Join, pupil: Pupil) -> None:
        self._match, self.join, self._pupil = settings.match, join, pupil
        self._foreseen = NO_LABELS
        """Labels that were handed over ahead of the events that they come after."""
        self._now = NO_TIME
        """The steady clock at the last event."""

    def foresee(self, labels: Events, targets: Floats) -> None:
        """As `Model.foresee`."""
        known = np.flatnonzero(~np.isnan(targets))
        ids, zeros = joint_ids(labels, tuple(self._match.values()))[known], np.zeros(len(known), np.int64)
        more = Labels(ids, targets[known], labels.time[known], zeros)
        self._foreseen = Labels._make(map(np.concatenate, zip(self._foreseen, more, strict=True)))

    def learn_labels(self, labels: Events, targets: Floats, step: Step) -> Iterator[Job[Any]]:
        self.foresee(labels, targets)
        labels_due, self._foreseen = self._foreseen, NO_LABELS
        yield from self._learn_labels(labels_due, step.steady(step.now), step)

    def learn_events(self, frame: Frame, targets: Floats, step: Step) -> Served:
        ids, clock = joint_ids(frame.events, tuple(self._match)), step.steady(frame.clock)
        incoming, parts, start = Incoming(ids, frame.rows, frame.fresh, targets, clock, frame.events.time), [], 0
        while start < len(frame):
            first, among = self._foreseen_among(frame.events.time[start:])
            yield from self._learn_labels(first, self._now, step)
            passage, taken = self.join.admit(Incoming._make(column[start:] for column in incoming), among)
            self._foreseen = _part(self._foreseen, slice(len(first.ids) + taken, None))
            span = slice(start, start := start + len(passage.places))
            self._now = int(clock[start - 1])
            part = frame if len(passage.places) == len(frame) else frame.take(np.arange(span.start, span.stop))
            # With `otherwise`, an event whose label came first waits with the rest.
            learned = passage.targets if math.isnan(self.join.otherwise) else targets[span]
            examples = self._pupil.examples(part, self._outcomes(part, passage, step), learned)
            self.join.hold(passage.places, examples)
            parts.append((yield from self._teach_among(passage.due, passage.places, examples, part.events, step)))
            _report_sampling(passage.sampling, step, causes_in(part.events))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def advance(self, step: Step) -> Iterator[Job[Any]]:
        for reports in self._arrivals(np.full(1, step.now), step):
            self._pupil.outcomes.add_reports(reports)
        passage = self.join.advance(step.steady(step.now))
        yield from self._teach(passage.due, step)
        _report_sampling(passage.sampling, step, lambda _: Cause(None, step.now))

    def _foreseen_among(self, times: Ints) -> tuple[Labels, Labels]:
        """The labels that come before the first of these events, and those that come between them."""
        if not len(self._foreseen.ids):
            return NO_LABELS, NO_LABELS
        before = np.maximum.accumulate(times).searchsorted(np.maximum.accumulate(self._foreseen.times), "right")
        labels, (first, stop) = self._foreseen._replace(before=before), before.searchsorted([1, len(times)])
        return _part(labels, slice(first)), _part(labels, slice(first, stop))

    def _learn_labels(self, labels: Labels, now: int, step: Step) -> Iterator[Job[Any]]:
        if len(labels.ids):
            passage = self.join.label(labels, now)
            if self._pupil.outcomes.fields:
                self._pupil.outcomes.add_reports(self._matches(passage.matched, step))
            yield from self._teach(passage.due, step)

    def _outcomes(self, frame: Frame, passage: Passage, step: Step) -> Floats | None:
        """The features that tell how the entities' earlier events turned out."""
        if not (outcomes := self._pupil.outcomes).fields:
            return None
        self.join.note_entities(passage, entities := outcomes.ids(frame.events))
        own = self._pupil.as_outcomes(np.where(passage.deferred < 0, passage.targets, np.nan))
        late = self._matches(passage.matched, step), *self._arrivals(frame.clock, step)
        return outcomes.add_events(entities, frame.events.time, frame.clock, own, *late)

    def _matches(self, matched: Due, step: Step) -> Reports:
        outcomes = self._pupil.as_outcomes(matched.targets)
        return Reports(self.join.entities[matched.places], matched.told - step.shift, outcomes, matched.before)

    def _arrivals(self, clock: Ints, step: Step) -> Iterator[Reports]:
        """Each counts from the first event at which the clock has reached its time."""
        if due := self.join.arrivals(step.steady(int(clock[-1]))):
            times = due.times - step.shift
            yield Reports(due.entities, times, self._pupil.as_outcomes(due.targets), clock.searchsorted(times))

    def _teach(self, due: Due, step: Step) -> Iterator[Job[Any]]:
        if len(due.places):
            recall = self._recall(due.places, np.zeros(len(due.places), np.bool_))
            examples, causes = self.join.examples(due), _by_label(due.told, step, lambda _: Cause(None, step.now))
            served = yield from self._pupil.teach(examples, step, causes, recall)
            self._pupil.show(examples, served, self.join.since(due) - step.shift)

    def _teach_among(self, due: Due, places: Ints, examples: Examples, events: Events, step: Step) -> Served:
        """Serve `examples`, with each event that is due put in before the one at which it fell due."""
        turns = np.concatenate([due.before, np.arange(len(events))])
        order = turns.argsort(kind="stable")
        both = Examples._make(map(np.concatenate, zip(self.join.examples(due), examples, strict=True))).take(order)
        new, told = order >= len(due.places), np.concatenate([due.told, np.full(len(events), NO_LABEL)])[order]
        recall = self._recall(np.concatenate([due.places, places])[order], new)
        causes = _by_label(told, step, lambda at: causes_in(events)(turns[order[at]]))
        served = yield from self._pupil.teach(both, step, causes, recall)
        self._pupil.show(both, served, np.concatenate([self.join.since(due) - step.shift, events.time])[order])
        return served.compress(new)

    def _recall(self, places: Ints, new: Flags) -> Recall:
        return lambda span, served: self.join.exchange(places[span], new[span], served)


def causes_in(events: Events) -> Causes:
    """An incident is the whole pipeline's, whichever key's event showed it."""
    return lambda row: Cause.of(events, row)._replace(key=None, kept={})


def _by_label(told: Ints, step: Step, others: Causes) -> Causes:
    """What a label has taught dates from that label."""
    return lambda at: others(at) if told[at] == NO_LABEL else Cause(None, int(told[at]) - step.shift)


def _part(labels: Labels, span: slice) -> Labels:
    return Labels._make(column[span] for column in labels)


def _report_sampling(sampling: Flags, step: Step, causes: Causes) -> None:
    """An incident is open while the join keeps only a sample."""
    before = np.append(step.incidents.get("sampling") is not None, sampling[:-1])
    for place in np.flatnonzero(sampling != before).tolist():
        if sampling[place]:
            summary = "more events wait for labels than fit, so only a fair sample is learned; raise `memory`"
            step.open("sampling", causes(place), summary, {})
        else:
            step.resolve("sampling", causes(place), "recovered")
