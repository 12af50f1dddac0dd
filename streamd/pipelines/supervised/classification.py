"""The `classification` kind."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import pyarrow as pa

from streamd.compiled import Array, Flags, Floats, Ints, compiled
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.model import Measure, Status
from streamd.errors import StreamdError
from streamd.events.texts import Hashes, hashes, present
from streamd.learn.supervised.learner import MAX_CLASSES, Examples
from streamd.pipelines.supervised.model import Supervised
from streamd.pipelines.supervised.quality import LEAST_CHANCE, ClassificationQuality
from streamd.pipelines.supervised.settings import ClassificationSettings
from streamd.state import Store

MAX_CLASSES_PER_KEY = 10
"""Each key is given room for every class, so a lower limit leaves room for more keys."""

TRIFLE = 0.25
"""A rise in log loss that is no drift, although between two events of a rare class the loss hardly varies."""

FOLLOWED_CLASSES = 4
"""With no one class that matters, each entity's rates are kept for this many, the first to be seen."""

_UNKNOWN = -1
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Classification(Supervised):
    served_fields: ClassVar[dict[str, Any]] = dict.fromkeys(("prediction", "probability", "score", "chance"), float)
    """`chance` is the probability of the true class, if it is neither predicted nor scored."""

    def __init__(self, settings: ClassificationSettings, store: Store, stage: Stage) -> None:
        self._limit = settings.max_classes or (MAX_CLASSES_PER_KEY if settings.key else MAX_CLASSES)
        self._positive = None if settings.positive is None else _text(settings.positive)
        super().__init__(settings, store, stage, self._limit)
        self._classes = store.rows("classes", most=self._limit)
        self.quality = ClassificationQuality(store.scope("quality"), stage.keys.rows, self._classes)
        self._answer = np.dtype(list(self.served_fields.items()))
        self._ranked = self._positive
        """The class whose scores `quality` has ranked."""
        self._set_labels([])
        self._set_otherwise()
        store.attributes(self, labels=list[Any], _ranked=str | None)
        store.on_restore(self._resume)

    def status(self) -> Status:
        status, focus = super().status(), self._focus()
        status.parameters |= {"classes": len(self.labels), "labels": self.labels}
        if focus is not None and (thresholds := self.quality.by_threshold(mirrored=focus != self._scored)):
            status.parameters["thresholds"] = thresholds
        return status

    def _resume(self) -> None:
        if len(self.labels) > self._limit:
            raise StreamdError(f"the stored model has {len(self.labels)} classes; raise `max_classes`")
        self._set_labels(self.labels)
        self._set_otherwise()
        if self._ranked != self._positive:
            self.quality.tallies.ranks[:], self._ranked = 0, self._positive

    def _set_labels(self, labels: list[Any]) -> None:
        self.labels = list(labels)
        """Each class as it was first spelled."""
        self._classes.use(len(labels))
        self._numbers = {_text(label): number for number, label in enumerate(labels)}
        self._hashes = hashes(pa.array(list(self._numbers), pa.string()))
        self._scored = 0 if self._positive is None else self._class_meaning(self._positive)

    def _class_meaning(self, text: str) -> int:
        """The first class so spelled, where `true`, `yes` and `1` are one spelling, and so are their opposites."""
        meant = _TRUTHS.get(text.lower(), text)
        return next((at for own, at in self._numbers.items() if _TRUTHS.get(own.lower(), own) == meant), _UNKNOWN)

    def _fixed_target(self, value: Any) -> float:
        if _text(value) not in self._numbers:
            if len(self.labels) == self._limit:
                return math.nan
            self._set_labels([*self.labels, value])
        return float(self._numbers[_text(value)])

    def _known_targets(self, frame: Frame, path: str) -> Floats:
        texts, targets = frame.events.texts[path], np.empty(len(frame))
        _number(self._hashes, hashes(texts), present(texts), targets)
        return targets

    def _targets(self, frame: Frame, path: str) -> tuple[Floats, Flags | None]:
        events = frame.events
        texts, targets = events.texts[path], np.empty(len(events))
        hashed, given = hashes(texts), present(texts)
        while (new := _number(self._hashes, hashed, given, targets)) != _UNKNOWN and len(self.labels) < self._limit:
            text = texts[new].as_py()
            self._set_labels([*self.labels, text if events.quoted[path][new] else _unquoted(text)])
        return targets, None if new == _UNKNOWN else given & np.isnan(targets)

    def _outcome_names(self) -> list[str]:
        if self._positive is not None:
            return [self._positive]
        if (late := self.settings.late_labels) and late.value is not None:
            return [_text(late.value)]
        return [f"class_{number + 1}" for number in range(min(self._limit, FOLLOWED_CLASSES))]

    def as_outcomes(self, targets: Floats) -> Floats:
        if self._positive is not None:
            followed = [self._scored]
        elif (late := self.settings.late_labels) and late.value is not None:
            followed = [self._numbers.get(_text(late.value), _UNKNOWN)]
        else:
            followed = list(range(min(self._limit, FOLLOWED_CLASSES)))
        outcomes: Floats = 1.0 * (targets[:, None] == followed)
        if self.join and not math.isnan(self.join.otherwise):  # an event counts as that until its label comes
            outcomes -= np.equal(self.join.otherwise, followed)
        outcomes[np.isnan(targets)] = np.nan
        return outcomes

    def _serve(self, examples: Examples) -> Array:
        known, served = self.learner.classes, np.empty(len(examples.rows), self._answer)
        _choose(self.learner.run(examples), examples.targets, known, self._scored, served)
        return served

    def _subjects(self, served: Array) -> Floats:
        """The class of `score`, where there is one, and else the predicted one."""
        scored = self._positive is not None and 0 <= self._scored < self.learner.classes
        return np.asarray(served["prediction"] * 0 + self._scored if scored else served["prediction"])

    def _score(self, examples: Examples, subjects: Floats) -> Floats:
        chances = self.learner.run(examples)[np.arange(len(subjects)), subjects.astype(np.int64)]
        chances = chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        return np.log(chances / (1 - chances))

    def _fields(self, served: Array) -> dict[str, Array | list[Any]]:
        labels = np.array([*self.labels, None], object)
        predictions = labels[np.fmax(served["prediction"], -1).astype(np.int64)]
        columns: dict[str, Array | list[Any]] = {"prediction": predictions, "probability": served["probability"]}
        return columns if self._positive is None else columns | {"score": served["score"]}

    def _costs(self, examples: Examples, served: Array) -> tuple[Floats, Floats]:
        return self.quality.score(examples, served, self._scored), np.full(len(served), TRIFLE)

    def _focus(self) -> int | None:
        """The class that matters: `positive`, or of two classes the one that means true, or else the rarer."""
        if self._positive is not None:
            return self._scored
        if len(self.labels) != 2:
            return None
        true = self._class_meaning("true")
        return int(self.quality.tallies.seen[:2].argmin()) if true == _UNKNOWN else true

    def _measures(self) -> dict[str, Measure]:
        return self.quality.measures(self._focus(), mirrored=self._focus() != self._scored)

    def _merge_quality(self, shards: Sequence[Self]) -> list[Ints]:
        numbers = np.array([self._fixed_target(label) for shard in shards for label in shard.labels])
        if np.isnan(numbers).any():
            raise StreamdError(f"the shards hold over {self._limit} classes between them; raise `max_classes`")
        classes = [np.array([self._numbers[text] for text in shard._numbers], np.int64) for shard in shards]
        for shard, own in zip(shards, classes, strict=True):
            self.quality.add(shard.quality, own, mirrored=self._positive is None and bool(own[:1].any()))
        return classes

    def _name_outputs(self, weights: list[dict[str, Any]]) -> dict[str, Any]:
        if len(weights) == 1 and self._focus() == 1:
            mirrored = {name: -weight for name, weight in weights[0]["weights"].items()}
            return {"log_odds": {_text(self.labels[1]): {"intercept": -weights[0]["intercept"], "weights": mirrored}}}
        return {"log_odds": dict(zip(self._numbers, weights, strict=False))}


def _text(label: Any) -> str:
    """A label as the decoder gives it, so that 1 and "1" are one class."""
    return label if isinstance(label, str) else msgspec.json.encode(label).decode()


def _unquoted(text: str) -> Any:
    """The number or boolean that `text` spells; or the text, if JSON would spell that value another way."""
    try:
        value = msgspec.json.decode(text, type=bool | int | float)
    except msgspec.DecodeError:
        return text
    return value if _text(value) == text else text


@compiled
def _number(classes: Hashes, labels: Hashes, given: Flags, targets: Floats) -> int:
    """Fill in each label's class, or NaN, and give the place of the first label that is not a class."""
    new = _UNKNOWN
    for i in range(len(labels) - 1, -1, -1):
        targets[i] = np.nan
        if given[i]:
            for number in range(len(classes)):
                if classes[number] == labels[i]:
                    targets[i] = number
            if math.isnan(targets[i]):
                new = i
    return new


@compiled
def _choose(probabilities: Floats, targets: Floats, known: int, scored: int, served: Array) -> None:
    """Fill in what to serve for each event, of the classes that the learner knew when it came."""
    for i in range(len(targets)):
        best = 0
        for number in range(1, known):
            if probabilities[i, number] > probabilities[i, best]:
                best = number
        served[i]["probability"] = probability = probabilities[i, best]
        served[i]["prediction"] = np.nan if math.isnan(probability) else best
        rest = (1.0 - probability) / max(known - 1, 1)
        served[i]["score"] = probabilities[i, scored] if 0 <= scored < known else rest if known < 2 else 0.0
        served[i]["chance"] = rest
        if not math.isnan(targets[i]):
            if known > 2:
                served[i]["chance"] = probabilities[i, int(targets[i])] if targets[i] < known else 0.0
            known = max(known, int(targets[i]) + 1)
