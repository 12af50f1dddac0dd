"""Learning from labels that come later: each event is taught at the place in the stream where its target is settled."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints
from streamd.engine.features.frame import Frame
from streamd.engine.incidents.lifecycle import Cause
from streamd.engine.step import Job, Step
from streamd.events.batch import Events
from streamd.learn.supervised.learner import Examples
from streamd.pipelines.supervised.join import Join
from streamd.pipelines.supervised.join_kernels import Due, Incoming
from streamd.pipelines.supervised.outcomes import Labels, Outcomes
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

    def learn_events(self, frame: Frame, targets: Floats, step: Step) -> Served:
        join, ids = self.join, joint_ids(frame.events, tuple(self._match))
        incoming = Incoming(ids, frame.rows, frame.fresh, targets, step.steady(frame.clock), frame.events.time)
        parts, start = [], 0
        while start < len(frame):
            places, labels, deferred, sampling, due = join.admit(Incoming._make(column[start:] for column in incoming))
            span = slice(start, start := start + len(places))
            part = frame if len(places) == len(frame) else frame.take(np.arange(span.start, span.stop))
            entities, outcomes = self._pupil.outcomes.ids(part.events), None
            if self._pupil.outcomes.fields:
                join.defer(deferred, entities)
                outcomes = self._outcomes(part, entities, np.where(deferred < 0, labels, np.nan), step)
            # With `otherwise`, an event whose label came first waits with the rest.
            examples = self._pupil.examples(part, outcomes, labels if math.isnan(join.otherwise) else targets[span])
            join.hold(places, examples, entities)
            parts.append((yield from self._teach_among(due, places, examples, part.events, step)))
            _report_sampling(sampling, step, causes_in(part.events))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def learn_labels(self, labels: Events, targets: Floats, step: Step) -> Iterator[Job[Any]]:
        ids, known = joint_ids(labels, tuple(self._match.values())), ~np.isnan(targets)
        due, matched = self.join.label(ids[known], targets[known], labels.time[known], step.steady(step.now))
        outcomes = self._pupil.as_outcomes(matched.targets)
        self._pupil.outcomes.add_labels(self.join.entities[matched.places], np.full(len(outcomes), step.now), outcomes)
        yield from self._teach(due, step)

    def advance(self, step: Step) -> Iterator[Job[Any]]:
        if late := self._arrivals(step.now, step):
            self._pupil.outcomes.add_labels(*late)
        passage = self.join.advance(step.steady(step.now))
        yield from self._teach(passage.due, step)
        _report_sampling(passage.sampling, step, lambda _: Cause(None, step.now))

    def _outcomes(self, frame: Frame, entities: Ints, targets: Floats, step: Step) -> Floats:
        """The features that tell how the entities' earlier events turned out. `targets` count from here on."""
        late, outcomes = self._arrivals(int(frame.clock[-1]), step), self._pupil.as_outcomes(targets)
        return self._pupil.outcomes.add_events(entities, frame.events.time, frame.clock, outcomes, late)

    def _arrivals(self, now: int, step: Step) -> Labels | None:
        if not (due := self.join.arrivals(step.steady(now))):
            return None
        return Labels(due.entities, due.times - step.shift, self._pupil.as_outcomes(due.targets))

    def _teach(self, due: Due, step: Step) -> Iterator[Job[Any]]:
        if len(due.places):
            recall = self._recall(due.places, np.zeros(len(due.places), np.bool_))
            examples = self.join.examples(due)
            served = yield from self._pupil.teach(examples, step, lambda _: Cause(None, step.now), recall)
            self._pupil.show(examples, served, self.join.since(due) - step.shift)

    def _teach_among(self, due: Due, places: Ints, examples: Examples, events: Events, step: Step) -> Served:
        """Serve `examples`, with each event that is due put in before the one at which it fell due."""
        turns = np.concatenate([due.before, np.arange(len(events))])
        order = turns.argsort(kind="stable")
        both = Examples._make(map(np.concatenate, zip(self.join.examples(due), examples, strict=True))).take(order)
        new = order >= len(due.places)
        recall = self._recall(np.concatenate([due.places, places])[order], new)
        served = yield from self._pupil.teach(both, step, lambda at: causes_in(events)(turns[order[at]]), recall)
        self._pupil.show(both, served, np.concatenate([self.join.since(due) - step.shift, events.time])[order])
        return served.compress(new)

    def _recall(self, places: Ints, new: Flags) -> Recall:
        return lambda span, served: self.join.exchange(places[span], new[span], served)


def causes_in(events: Events) -> Causes:
    """An incident is the whole pipeline's, whichever key's event showed it."""
    return lambda row: Cause.of(events, row)._replace(key=None, kept={})


def _report_sampling(sampling: Flags, step: Step, causes: Causes) -> None:
    """An incident is open while the join keeps only a sample."""
    before = np.append(step.incidents.get("sampling") is not None, sampling[:-1])
    for place in np.flatnonzero(sampling != before).tolist():
        if sampling[place]:
            summary = "more events wait for labels than fit, so only a fair sample is learned; raise `memory`"
            step.open("sampling", causes(place), summary, {})
        else:
            step.resolve("sampling", causes(place), "recovered")
