"""The settings of the `regression` and `classification` kinds."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt, model_validator

from streamd.engine.features.plan import Wanted
from streamd.engine.features.settings import HALF_LIVES, TRENDS, Features
from streamd.engine.model import EVENTS, Input, Path, Paths, PipelineSettings, Topic
from streamd.events.schema import Format, Schema
from streamd.pipelines.supervised.learners import DESCENT, LEARNERS, LINES, models
from streamd.settings import Duration, Settings

LABELS = "labels"
"""The name of the input that `late_labels` adds."""

MAX_TERMS = 20_000
"""The most numbers in an event, polynomial terms included."""
MAX_SOLVED_TERMS = 500
"""The same, for the models that solve a system of equations."""

Label = StrictBool | StrictInt | StrictFloat | str

_OWN_SETTINGS = tuple(dict.fromkeys(name for entry in LEARNERS.values() for name in entry.arguments))
_OF_A_LINE = (*DESCENT, "key", "sharded")
"""With any of these and no `model`, the model is the linear one."""


class LearningRate(Settings):
    """α = max(floor, c1 / (t + c2)), after t updates."""

    c1: float = Field(ge=0, le=1e12)
    """Scales the rate."""
    c2: float = Field(ge=1e-6)
    """Delays its fall."""
    floor: float = Field(default=0, ge=0, le=1e6)
    """The least rate."""

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        if not self.c1 and not self.floor:
            raise ValueError("`c1` and `floor` are both 0, so nothing would be learned")
        return self


class LateLabels(Settings):
    """Targets that arrive on another topic, after their events were predicted."""

    topic: Topic
    """The topic of labels."""
    format: Format = "json"
    """How its records are encoded."""
    where: dict[Path, Any] = Field(default_factory=dict)
    """Only records that match are labels."""
    match: dict[Path, Path] = Field(min_length=1)
    """The event's id field, and the label's field that holds the same id. Several pairs must all match."""
    target: Path | None = None
    """The label's field that holds the target. By default, the pipeline's `target`."""
    value: Label | None = None
    """The target that every record of this topic stands for, where no field holds it."""
    wait: Annotated[Duration, Field(gt=0, lt=1 << 53)]
    """How long an event waits for its label, in event time."""
    otherwise: Label | None = None
    """The target of an event that gets no label. Events are then learned once their labels have had time to come."""


class SupervisedSettings(PipelineSettings):
    """What regression and classification share."""

    model: str
    target: Path | None = None
    """The field to predict. An event without it is predicted, not learned."""
    features: Features = ()
    """Fields that hold numbers, in any units. A missing value is counted, and taken for the mean."""
    categories: Paths = ()
    """Fields that hold one of many values, such as a city or a merchant's id."""
    text: Paths = ()
    """Fields that hold words. The first 256 of each are read, without case or punctuation."""
    entities: Paths = ()
    """Fields such as a card's number. The recent behaviour and outcomes of each value become features."""
    calendar: tuple[Literal["hour", "weekday"], ...] = ()
    """Parts of the event's time, in `timezone`, to use as categories."""
    degree: int = Field(default=1, ge=1, le=10)
    """Use every product of up to this many features. `exact` multiplies raw values, which suits only those near 0."""
    key: Paths = ()
    """One model for each value of these fields. An evicted key starts afresh, but for its categories and words."""
    learning_rate: LearningRate | None = None
    """A fixed schedule: max(floor, c1 / (t + c2)) after t updates. By default, streamd chooses the rate as it goes."""
    batch_size: int = Field(default=1, ge=1, le=1_000_000)
    """Events per update: 1 is stochastic gradient descent, more is mini-batch."""
    l2: float = Field(default=0, ge=0, le=1e6)
    """The regularisation λ: each event's cost gains λ/2 times the squared weights of the standardised features."""
    hidden: int = Field(default=32, ge=1, le=1024)
    """For `network`: the units of its hidden layer."""
    late_labels: LateLabels | None = None
    """Targets that arrive later, on another topic."""

    def inputs(self) -> dict[str, Input]:
        late, fields = self.late_labels, self.feature_names + self.categories + self.text + self.entities
        ids = tuple(late.match) if late else ()
        schema = self.schema_for_events(
            key=self.key,
            ids=tuple(dict.fromkeys(self.categories + self.entities + ids)),
            prose=self.text,
            required=(fields,) if fields else (),
            labels=(self.target,) if self.target and self.kind == "classification" else (),
        )
        inputs = {EVENTS: Input(self.topic, schema)}
        if late:
            ids, target = tuple(late.match.values()), self.late_target
            required = tuple((path,) for path in (*ids, target) if path)
            targets: dict[str, Any] = {
                "numbers" if self.kind == "regression" else "labels": (target,) if target else ()
            }
            schema = Schema(late.format, late.where, ids=ids, required=required, **targets)
            if self.entities:  # a label that is read before its event counts among the outcomes from its own time
                schema = replace(schema, time=self.time, time_format=self.time_format, time_required=False)
            inputs[LABELS] = Input(late.topic, schema)
        return inputs

    def wanted_features(self) -> list[Wanted]:
        return [Wanted(feature.label, feature.name, feature.transform) for feature in self.features]

    def wanted_numbers(self) -> tuple[str, ...]:
        return (self.target,) if self.target and self.kind == "regression" else ()

    def wanted_entities(self) -> tuple[str, ...]:
        return self.entities

    @property
    def followed(self) -> tuple[str, ...]:
        """The fields whose values' outcomes are kept. For `auto`, that is how a late label helps a category at once."""
        prompt = self.categories if self.late_labels and self.model == "auto" else ()
        return tuple(dict.fromkeys(self.entities + prompt))

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def late_target(self) -> str | None:
        """The field of a late label that holds the target; None if `value` gives it."""
        late = self.late_labels
        return None if late is None or late.value is not None else late.target or self.target

    @property
    def terms(self) -> int:
        """How many numbers the model weighs, taking each entity to have one outcome."""
        lives, features = len(HALF_LIVES), len(self.features)
        numbers = features + len(self.entities) * (1 + 2 * lives + (lives + len(HALF_LIVES[TRENDS])) * features)
        return math.comb(numbers + self.degree, self.degree) - 1

    def identity(self) -> dict[str, Any]:
        model = LINES[self.kind] if self.model == "auto" else self.model
        match = self.late_labels.match if self.late_labels else None
        fixed = self.model_dump(include={"target", "degree", "key", *LEARNERS[self.model].fixed})
        return {"model": model} | fixed | {"late_labels.match": match}

    def useless(self) -> list[str]:
        """The settings that are given, and belong to another model."""
        given, entry = self.model_dump(exclude_defaults=True), LEARNERS[self.model]
        return [name for name in (*_OWN_SETTINGS, *entry.refuses) if name in given and name not in entry.arguments]

    def why_not_shardable(self) -> str | None:
        if self.key:
            return "a model per key is spread over partitions by `key: $key`, with nothing to merge"
        if self.entities:
            return "`entities` need all of their events in one place"
        if reason := LEARNERS[self.model].why_not_shardable:
            return reason
        if self.degree > 1 and self.model != "exact":
            return "each shard centres its polynomial terms differently, so their weights cannot be averaged"
        return None

    @model_validator(mode="before")
    @classmethod
    def _choose_model(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "model" in given:
            return given
        if "l2" in given or any(map(given.get, _OF_A_LINE)):
            return given | {"model": LINES.get(str(given.get("kind")))}
        return given

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        fields = self.feature_names + self.categories + self.text
        if not (fields or self.calendar or self.entities):
            raise ValueError("there is nothing to predict from; give `features`, `categories`, `text` or `entities`")
        if self.target in fields + self.entities:
            raise ValueError(f"the target {self.target} is also an input; remove it from the inputs")
        if twice := next((path for at, path in enumerate(fields) if path in fields[:at]), None):
            raise ValueError(f"{twice} is an input twice; name it once")
        if self.terms > (limit := MAX_SOLVED_TERMS if self.model in ("exact", "local") else MAX_TERMS):
            raise ValueError(
                f"the numeric inputs at degree {self.degree} make {self.terms:,} terms, and model "
                f"{self.model} takes {limit:,}; use fewer `features` or a lower `degree`"
            )
        if useless := self.useless():
            raise ValueError(f"model {self.model} has no use for `{useless[0]}`; remove it")
        return self

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if (late := self.late_labels) is None:
            if self.target is None:
                raise ValueError("give `target`, the field to predict, or `late_labels`")
            return self
        if late.topic == self.topic:
            raise ValueError("`late_labels.topic` is the topic of events; labels need a topic of their own")
        if late.value is not None and late.target:
            raise ValueError("give `late_labels.target` or `late_labels.value`, not both")
        if late.value is None and not self.late_target:
            raise ValueError("give `late_labels.target`, the label's field, or `late_labels.value`, a fixed label")
        if late.value is not None and late.otherwise is None and self.target is None:
            raise ValueError("every label would be the same; give `late_labels.otherwise` for events that get none")
        if self.kind == "regression" and any(isinstance(value, str) for value in (late.value, late.otherwise)):
            raise ValueError("in a regression, `late_labels.value` and `late_labels.otherwise` are numbers")
        return self


class RegressionSettings(SupervisedSettings):
    """Predicts a number."""

    kind: Literal["regression"]
    model: Literal[models("regression")] = "auto"  # type: ignore[valid-type]
    """`auto` blends a line with boosted trees. `linear` is the line alone, by gradient descent, and follows drift.

    `exact` solves the normal equation over all events, and never forgets. `local` fits a line through the nearest
    recent events, and is slow. Those two take no `text`. `network` is a neural network with one hidden layer.
    """
    history: int = Field(default=1000, ge=10, le=100_000)
    """For `local`: how many of the latest events it keeps."""
    bandwidth: float | None = Field(default=None, ge=1e-6)
    """For `local`: the width of a neighbourhood, in standard deviations. By default it follows the density."""

    model_class = "streamd.pipelines.supervised.regression:Regression"


class ClassificationSettings(SupervisedSettings):
    """Predicts a label."""

    kind: Literal["classification"]
    model: Literal[models("classification")] = "auto"  # type: ignore[valid-type]
    """`auto` blends logistic regression with boosted trees, and `logistic` is that regression alone.

    `perceptron` learns from mistakes only. `naive_bayes` is quick to learn, and overconfident. `network` is a neural
    network with one hidden layer.
    """
    positive: Label | None = None
    """Adds `score` to results: the probability of this label. `true`, `yes` and `1` match each other."""
    max_classes: int | None = Field(default=None, ge=2, le=1000)
    """An event with a label past this many is a dead letter. By default 100, or 10 with a `key`."""
    words: Literal["multinomial", "bernoulli"] = "multinomial"
    """For `naive_bayes`: count each word and category, or note which are present and which absent."""

    model_class = "streamd.pipelines.supervised.classification:Classification"

    @model_validator(mode="after")
    def _check_words(self) -> Self:
        if self.words == "bernoulli" and self.key:
            raise ValueError("`words: bernoulli` needs one vocabulary, so it takes no `key`; use `multinomial`")
        return self
