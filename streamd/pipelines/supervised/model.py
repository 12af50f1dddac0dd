"""What regression and classification share: late labels, refits, drift, and predicting before learning."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.model import Measure, Model, Status
from streamd.engine.results import Results
from streamd.engine.series import places_of
from streamd.engine.step import Job, Step
from streamd.errors import NotFoundError
from streamd.events.batch import Events
from streamd.learn.supervised.features import products
from streamd.learn.supervised.learner import Examples, Space, within
from streamd.learn.supervised.schedules import Schedule
from streamd.pipelines.supervised.drift import Drift
from streamd.pipelines.supervised.join import Contents, Join
from streamd.pipelines.supervised.late import Causes, Late, Recall, Served, causes_in
from streamd.pipelines.supervised.learners import LEARNERS
from streamd.pipelines.supervised.outcomes import Outcomes
from streamd.pipelines.supervised.reasons import Inputs, Reasons
from streamd.pipelines.supervised.settings import LABELS, SupervisedSettings
from streamd.pipelines.supervised.tokens import Tokeniser
from streamd.state import Store

MAX_SHOWN_WEIGHTS = 100
_REHEARSED = 200
"""Labelled events, enough to reach a second refit."""


class Supervised(Model):
    served_fields: ClassVar[dict[str, Any]]
    """What a waiting event keeps of what it was served. `prediction` is NaN while its model is warming up."""

    def __init__(self, settings: SupervisedSettings, store: Store, stage: Stage, classes: int = 1) -> None:
        self.settings, self._stage, late, rows = settings, stage, settings.late_labels, stage.keys.rows
        self.tokeniser = tokeniser = Tokeniser(settings)
        presumed = late is not None and late.otherwise is not None
        self.outcomes = Outcomes(store.scope("outcomes"), settings.followed, self._outcome_names(), presumed)
        self._columns = stage.columns + self.outcomes.columns
        labels, entry = [column.label for column in self._columns], LEARNERS[settings.model]

        arguments = settings.model_dump(include=set(entry.arguments))
        if rate := arguments.get("learning_rate"):
            arguments["learning_rate"] = Schedule(**rate)
        space = Space(
            store.scope("learner"), rows, labels, tokeniser.categories, bool(settings.text), classes, bool(late)
        )
        self.learner = entry.load(settings.kind)(space, **arguments)
        inputs = Inputs([(column.label, column.input) for column in self._columns], list(tokeniser.inputs.items()))
        self._reasons = Reasons(
            store.scope("reasons"), inputs, classes, stage.keyed, self.learner.terms.used, self._score
        )
        self.join, self._late = None, None
        if late:
            contents = Contents(labels, list(tokeniser.inputs), settings.followed, self.served_fields)
            self.join = Join(store.scope("join"), rows, contents, late.wait, learns_early=settings.model == "auto")
            self._late = Late(late, self.join, self)
        self.needs_ticks = stage.evicts_between_frames = late is not None
        self.drift, self.missing, self._drifted = Drift(store.scope("drift")), 0, False
        store.attributes(self, missing=int, _drifted=bool)

    def learn(self, name: str, frame: Frame, step: Step) -> Iterator[Job[Any]]:
        path = self.settings.late_target if name == LABELS else self.settings.target
        targets, refused = self.read_targets(frame, path)
        if refused is not None:
            step.reject(frame.events, np.flatnonzero(refused), self.refusal)
            accepted = np.flatnonzero(~refused)
            frame, targets = frame.take(accepted), targets[accepted]
        if not len(frame):
            return
        if name == LABELS and self._late and (late := self.settings.late_labels):
            if late.value is not None:
                targets[:] = self._fixed_target(late.value)
            yield from self._late.learn_labels(frame.events, targets, step)
            return
        self.missing += int(np.count_nonzero(np.isnan(frame.x[:, : len(self.settings.features)])))
        if self._late:
            served = yield from self._late.learn_events(frame, targets, step)
        else:
            served = yield from self.teach(examples := self.labelled(frame, targets), step, causes_in(frame.events))
            self.show(examples, served, places_of(frame.events))
        if step.wants_results:
            step.results.append(self._results(frame.events, served))

    def foresee(self, name: str, frame: Frame) -> int:
        late, path = self.settings.late_labels, self.settings.late_target
        if not (late and self._late):
            return 0
        targets = self._known_targets(frame, path) if path else np.full(len(frame), self._fixed_target(late.value))
        count = int(np.append(np.isnan(targets), True).argmax())  # a new class changes the model, so it must be in turn
        self._late.foresee(frame.events.take(np.arange(count)), targets[:count])
        return count

    def advance(self, step: Step) -> Iterator[Job[Any]]:
        if self._late:
            yield from self._late.advance(step)

    def predict(self, frame: Frame) -> Results:
        examples = self._unlabelled(frame)
        served = self._serve(examples)
        served["prediction"][frame.rows < 0] = math.nan
        self._complete(examples, served)
        return self._results(frame.events, served)

    def explain(self, frame: Frame) -> Results:
        results, examples = self.predict(frame), self._unlabelled(frame)
        subjects = self._subjects(self._serve(examples)).tolist()
        results.columns["reasons"] = [
            None if math.isnan(about) else self._reasons.explain(examples.take(slice(at, at + 1)), about)
            for at, about in enumerate(subjects)
        ]
        return results

    def status(self) -> Status:
        keyed, learned = self._stage.keyed, int(self.learner.learned[0])
        latest = self._stage.keys.recent(1) or [0]
        parameters = {"loss": self.drift.loss} | self.learner.parameters(latest[0])
        counts = {"missing_values": self.missing}
        if not keyed:
            parameters |= self._weights(0) | ({"importance": found} if (found := self._reasons.importance()) else {})
            counts["learned_events"] = learned
        if self.join:
            parameters |= self.join.parameters()
            counts |= self.join.counts()
        return Status(self._stage.key_count if keyed else int(learned > 0), parameters, counts, self._measures())

    def query_key(self, key: str) -> dict[str, Any]:
        if not self._stage.keyed:
            raise NotFoundError("this pipeline has no `key`, so it holds one model for all events")
        if (row := int(self._stage.keys.find([key])[0])) < 0:
            raise NotFoundError("there is no model for this key")
        count = int(self.learner.learned[row])
        return {"key": key, "count": count, "ready": count > 0} | self.learner.parameters(row) | self._weights(row)

    def read_targets(self, frame: Frame, path: str | None) -> tuple[Floats, Flags | None]:
        """Each event's target or NaN, and if any label is one class too many, which. New classes are noted."""
        return self._targets(frame, path) if path else (np.full(len(frame), np.nan), None)

    @property
    def refusal(self) -> str:
        return f"its label is new, and the limit is {self.learner.space.classes} classes; see `max_classes`"

    def examples(self, frame: Frame, outcomes: Floats | None, targets: Floats) -> Examples:
        """`outcomes` are the features that tell how the entities' earlier events turned out, if there are entities."""
        tokens = self.tokeniser.tokens(frame, by_key=not self.learner.tokens_per_row)
        return Examples(frame.x if outcomes is None else np.hstack([frame.x, outcomes]), tokens, targets, frame.rows)

    def labelled(self, frame: Frame, targets: Floats) -> Examples:
        """Of events that are learned. Their targets count among their entities' outcomes from here on."""
        events, outcomes, known = frame.events, self.outcomes, None
        if outcomes.fields:
            known = outcomes.add_events(outcomes.ids(events), events.time, frame.clock, self.as_outcomes(targets))
        return self.examples(frame, known, targets)

    def teach(self, examples: Examples, step: Step, causes: Causes, recall: Recall | None = None) -> Served:
        """Predict and learn, stopping at the very events after which there is a review."""
        parts, start = [], 0
        while start < len(examples.rows):
            most = min(self.learner.until_review, self._reasons.until_review)
            piece = examples.take(span := slice(start, start + within(examples.targets[start:], most)))
            served = self._serve(piece)
            if recall:
                recall(span, served)
            self._complete(piece, served)
            for place, resolution, loss, usual in self.drift.observe(*self._costs(piece, served)):
                if resolution:
                    step.resolve("drift", causes(start + place), resolution)
                else:
                    summary = f"predictions have got worse: the loss is {loss:.3g}, and was {usual:.3g}"
                    step.open("drift", causes(start + place), summary, {"loss": loss, "usual_loss": usual})
                    self._drifted = True
            self._reasons.note(piece)
            if not self.learner.until_review:
                yield from map(Job, self.learner.review(self._drifted))
                self._drifted = False
            parts.append(served)
            start = span.stop
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def show(self, examples: Examples, served: Array, places: Ints) -> None:
        """Give `on_series` the targets that were just taught, beside what was served, if they can be drawn."""

    def rehearse(self) -> None:
        random, targets = np.random.default_rng(0), (np.arange(_REHEARSED) % 2).astype(np.float64)
        numbers = random.random((_REHEARSED, len(self._columns)))
        tokens = random.integers(1, 5, (_REHEARSED, len(self.tokeniser.inputs)))
        self.learner.study(Examples(numbers, tokens, targets, np.zeros(_REHEARSED, np.int64)))
        if self.join:
            self.join.rehearse()

    def merge(self, shards: Sequence[Self]) -> None:
        self.learner.merge([shard.learner for shard in shards], self._merge_quality(shards))
        self.drift.merge([shard.drift for shard in shards])
        self._reasons.merge([shard._reasons for shard in shards])
        self.missing = sum(shard.missing for shard in shards)
        if self.join:
            self.join.merge([shard.join for shard in shards if shard.join])

    @abstractmethod
    def _known_targets(self, frame: Frame, path: str) -> Floats:
        """NaN where there is none, or a class that is new."""

    def _targets(self, frame: Frame, path: str) -> tuple[Floats, Flags | None]:
        return self._known_targets(frame, path), None

    @abstractmethod
    def _fixed_target(self, value: Any) -> float:
        """The target for a label written in the settings."""

    @abstractmethod
    def _outcome_names(self) -> list[str]:
        """What is kept of each entity's targets."""

    @abstractmethod
    def as_outcomes(self, targets: Floats) -> Floats:
        """(n, outcomes), and NaN where the target is."""

    @abstractmethod
    def _serve(self, examples: Examples) -> Array:
        """Predict and learn, giving a record for each event that has at least `served_fields`."""

    def _complete(self, examples: Examples, served: Array) -> None:
        """Fill in what follows from the errors of the predictions that were really served, and learn those errors."""

    @abstractmethod
    def _subjects(self, served: Array) -> Floats:
        """What to explain of each prediction, as `_score` takes it; NaN if there is none."""

    @abstractmethod
    def _score(self, examples: Examples, subjects: Floats) -> Floats:
        """Predictions on a scale on which contributions add up."""

    @abstractmethod
    def _fields(self, served: Array) -> dict[str, Array | list[Any]]: ...

    @abstractmethod
    def _costs(self, examples: Examples, served: Array) -> tuple[Floats, Floats]:
        """Add to the measures of quality, and give each event's cost, and a rise in it too small to matter."""

    @abstractmethod
    def _measures(self) -> dict[str, Measure]: ...

    @abstractmethod
    def _merge_quality(self, shards: Sequence[Self]) -> list[Ints]:
        """Also gives the numbers, here, of each shard's classes."""

    @abstractmethod
    def _name_outputs(self, weights: list[dict[str, Any]]) -> dict[str, Any]:
        """The parameters that show each output's `intercept` and `weights`."""

    def _set_otherwise(self) -> None:
        if self.join and (late := self.settings.late_labels) and late.otherwise is not None:
            self.join.otherwise = self._fixed_target(late.otherwise)

    def _unlabelled(self, frame: Frame) -> Examples:
        events, outcomes = frame.events, self.outcomes
        known = outcomes.read(outcomes.ids(events), events.time) if outcomes.fields else None
        return self.examples(frame, known, np.full(len(frame), np.nan))._replace(rows=np.maximum(frame.rows, 0))

    def _results(self, events: Events, served: Array) -> Results:
        return Results(events, self._fields(served), ~np.isnan(served["prediction"]))

    def _weights(self, row: int) -> dict[str, Any]:
        if self.learner.terms.used * self.learner.outputs > MAX_SHOWN_WEIGHTS or not self.learner.learned[row]:
            return {}
        if (raw := self.learner.raw_weights(row)) is None or not np.isfinite(raw).all():
            return {}
        features = [column.name for column in self._columns]
        names = ["*".join(features[at] for at in term) for term in products(len(features), self.settings.degree)]
        outputs = [
            {"intercept": first, "weights": dict(zip(names, rest, strict=True))} for first, *rest in raw.tolist()
        ]
        return self._name_outputs(outputs)
