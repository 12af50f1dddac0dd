"""What a kind of pipeline provides: its settings, and the model that they build."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, ByteSize, Field, StringConstraints, ValidationError, model_validator

from streamd.compiled import Ints
from streamd.engine.features.frame import Frame
from streamd.engine.features.plan import Plan, Wanted
from streamd.engine.features.settings import Path as Path
from streamd.engine.features.settings import TimeZone
from streamd.engine.incidents.lifecycle import Incidents
from streamd.engine.results import Results
from streamd.engine.series import Series
from streamd.engine.step import Job, Step
from streamd.errors import InvalidRequestError, StreamdError
from streamd.events.derive.parser import ExpressionError, parse
from streamd.events.derive.terms import Term
from streamd.events.schema import RECORD_KEY, Format, Schema
from streamd.events.values.times import parse_time
from streamd.settings import Settings, Size

EVENTS = "events"
"""The name of every pipeline's main input."""

Topic = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Paths = Annotated[
    tuple[Path, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]
"""One field, or a list of them."""


def parse_start(value: Any) -> Any:
    try:
        return value if value in ("earliest", "latest") else parse_time(value)
    except ValueError as error:
        raise ValueError(f"{error}, or `earliest` or `latest`") from None


Start = Annotated[Literal["earliest", "latest"] | int, BeforeValidator(parse_start, json_schema_input_type=str)]
"""A place in a topic. A time is on the events' own clock, and is held as milliseconds since the epoch."""


class Input(NamedTuple):
    topic: str
    schema: Schema
    from_start: bool = False
    """A table, such as a catalogue: read from its beginning, and brought up to date before events are learned."""


class Measure(NamedTuple):
    """A measure of quality, beside the same measure of a naive baseline. None until there is evidence."""

    model: float | None
    baseline: float | None = None


@dataclass
class Status:
    """A model's numbers, for the API, the metrics and `replay`'s summary. Names are fixed, never the user's text."""

    keys: int = 0
    parameters: dict[str, Any] = field(default_factory=dict)
    """Current values, as JSON. A number is also the gauge `streamd_<name>`."""
    counts: dict[str, int] = field(default_factory=dict)
    """Totals over the model's life. Each is also the counter `streamd_<name>_total`."""
    quality: dict[str, Measure] = field(default_factory=dict)


class Model(ABC):
    """One pipeline's learning. State and outputs depend on the order of events, never on how they are batched.

    A method `query_<name>(**arguments)` answers `Task.query` with JSON, and changes nothing. A method
    `command_<name>(step, **arguments)` serves `Task.command`; if it raises, it must have changed nothing.
    """

    grace: int = 0
    """Milliseconds by which the watermark trails event time."""
    needs_ticks: bool = False
    """Whether the passing of time alone can change anything."""
    tasks: int = 1
    """How many tasks the pipeline has, and so share any budget of its own. The driver sets it."""
    incidents: Incidents
    """The task's, for queries to read. They are changed only through a step."""
    on_series: Callable[[Series], None] | None = None
    """If a driver sets it, a model that expects values shows it each one beside what was expected, for a report."""

    @abstractmethod
    def learn(self, name: str, frame: Frame, step: Step) -> Iterable[Job[Any]]:
        """Score, then learn, at least one event of the named input. Yield any slow job, and use its result after."""

    @abstractmethod
    def predict(self, frame: Frame) -> Results:
        """What `learn` would say of each event if it came next. Changes nothing."""

    def explain(self, frame: Frame) -> Results:
        """As `predict`, with the `reasons` for each result."""
        raise InvalidRequestError("only a regression or a classification gives `reasons`; remove `explain`")

    @abstractmethod
    def status(self) -> Status:
        """Called about once a second, so it must be quick at any size."""

    def foresee(self, name: str, frame: Frame) -> int:
        """Take the first of another input's events ahead of their turn, if it can, and tell how many.

        Each is then learned as if it had been given just before the first event of the main input that is later than
        it. That spares a replay a call for each turn. They are not part of the state, so such an event must follow.
        """
        return 0

    def advance(self, step: Step) -> Iterable[Job[Any]]:
        """The watermark has moved to `step.now`, with no event."""
        return ()

    def finish(self, step: Step) -> Iterable[Job[Any]]:
        """A replay's input has ended: score whatever still waits for time to pass."""
        return ()

    def for_report(self) -> dict[str, Any]:
        """What a replay's report shows of this kind alone, as JSON under the names that its script knows."""
        return {}

    def people(self) -> Iterable[str]:
        """Every id from `personal_fields` that the model holds. `command_forget(step, user)` erases any of them."""
        return ()

    def aliases(self, person: str) -> Iterable[str]:
        """All the ids that this person goes by, the given one among them."""
        return (person,)

    def release(self, rows: Ints) -> None:  # noqa: B027
        """These keys have gone, and their incidents have been resolved. What was learned of them stays."""

    def rehearse(self) -> None:  # noqa: B027
        """On a throwaway model that has learned a few made-up events, call any kernel that they did not compile."""

    def merge(self, shards: Sequence[Self]) -> None:
        """Become, from fresh, the one model that `shards` amount to. Only called if the settings are shardable."""
        raise StreamdError("this model cannot be merged")


class PipelineSettings(Settings, ABC):
    """The settings that every kind has. Importing a kind's settings must not import its kernels."""

    model_class: ClassVar[str]
    """The `Model`, as `module:name`. It is made from these settings, a store to declare its state in, and the stage."""
    entity_features: ClassVar[Literal["profile", "departures"]] = "profile"
    """What the model is told of `entities`: a full profile of each, or only how an event departs from it."""

    kind: str
    """`anomaly`, `regression`, `classification`, `recommender` or `clustering`."""
    topic: Topic
    """The topic of events."""
    format: Format = "json"
    """How its records are encoded."""
    where: dict[Path, Any] = Field(default_factory=dict)
    """Only events that match are learned: a value, a list, a glob, or `{not: ...}` for each field."""
    time: Path | None = None
    """The field with the event's time. By default, the record's timestamp."""
    time_format: str | None = None
    """For times that are ambiguous without it: a strptime pattern, or a name such as `day_first` or `spreadsheet`."""
    timezone: TimeZone = "UTC"
    """The zone of the daily and weekly rhythm and of `calendar`, such as `Europe/Berlin`."""
    derive: dict[Path, str] = Field(default_factory=dict, max_length=1024)
    """Names for expressions, such as `errors / requests`. Each can be used wherever a field can."""
    start: Start = "earliest"
    """Where in the topic a new pipeline starts: `earliest`, `latest`, or a time such as 2026-10-01T00:00:00Z."""
    keep: Paths = ()
    """Fields copied to results and alerts."""
    results: bool = False
    """Write each event's result to `NAME.PIPELINE.results`."""
    labels: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = Field(
        default_factory=dict
    )
    """Labels that are added to alerts, to route and silence them by."""
    sharded: bool = False
    """Learn each partition apart, and merge the shards for queries."""
    standbys: int = Field(0, ge=0)
    """How many further instances keep a warm copy of each task, and answer queries from it."""
    memory: Size = ByteSize(512 << 20)
    """The most that one task's model may hold. Past it, idle keys make room, and the excess goes unwatched."""

    @abstractmethod
    def inputs(self) -> dict[str, Input]:
        """The topics to read, by name; `EVENTS` is always one."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The settings that give stored state its meaning, as JSON under their own names. A change is refused."""

    def wanted_features(self) -> list[Wanted]:
        """The columns of `Frame.x`."""
        return []

    def wanted_entities(self) -> tuple[str, ...]:
        """The fields whose values' recent behaviour adds to the features."""
        return ()

    def wanted_numbers(self) -> tuple[str, ...]:
        """The names in `Frame.numbers`."""
        return ()

    @property
    def windowed(self) -> bool:
        return False

    @cached_property
    def derived(self) -> dict[str, Term]:
        return parse(self.derive, self.windowed)

    @property
    def plan(self) -> Plan:
        return Plan(self.derived, self.wanted_features(), self.wanted_numbers(), self.where)

    def why_not_shardable(self) -> str | None:
        """None if `Model.merge` works with these settings."""
        return f"a {self.kind} model cannot be merged from shards"

    def schema_for_events(self, **wanted: Any) -> Schema:
        """The main input's schema: the shaping settings above, the plan's numbers, and the other fields wanted."""
        shaping: dict[str, Any] = {"format": self.format, "where": self.where, "keep": self.keep}
        return self.plan.schema(Schema(time=self.time, time_format=self.time_format, **(shaping | wanted)))

    def timed_schema(self, name: str) -> Schema:
        """The named input's schema. Late labels that have the pipeline's `time` field are timed by it."""
        source = self.inputs()[name]
        if name == EVENTS or source.from_start or not self.time:
            return source.schema
        return replace(source.schema, time=self.time, time_format=self.time_format, time_required=False)

    def optional_fields(self) -> set[str]:
        """The fields that events may well lack: labels that only help, or that come from elsewhere."""
        names = ("label", "target") if getattr(self, "late_labels", None) else ("label",)
        return {path for name in names if (path := getattr(self, name, None))}

    def alternatives(self) -> dict[str, Self]:
        """Settings that would page more or less often, for a report to try, by how they differ."""
        return {}

    def personal_fields(self) -> tuple[str, ...]:
        """The ids in the main input that name a person, who can be erased for good."""
        return ()

    def schema_for_predictions(self) -> Schema:
        """How the body of `POST /predict` is read."""
        return replace(self.inputs()[EVENTS].schema, format="json", where={}, keep=(), time_required=False)

    @property
    def longest_grace(self) -> int:
        """How far the grace may grow, to cover how late the stream really runs."""
        return 0

    @property
    def task_per_partition(self) -> bool:
        """Then each task reads one partition of the main input, and all of any other input."""
        return self.sharded or self.inputs()[EVENTS].schema.key == (RECORD_KEY,)

    @model_validator(mode="after")
    def _check_derive(self) -> Self:
        try:
            _ = self.derived
        except ExpressionError as error:  # raised with its place, so that it is told by its own line
            fault: Any = {"type": "value_error", "loc": ("derive", error.name), "input": "", "ctx": {"error": error}}
            raise ValidationError.from_exception_data("derive", [fault]) from None
        self.inputs()
        return self

    @model_validator(mode="after")
    def _check_sharding(self) -> Self:
        if self.sharded and self.plan.rates:
            raise ValueError("`rate` needs all of a key's events in one place; remove `sharded: true`")
        if self.sharded and self.standbys:
            raise ValueError("every instance answers for a sharded pipeline already; remove `standbys`")
        if self.sharded and (reason := self.why_not_shardable()):
            raise ValueError(f"{reason}; remove `sharded: true`")
        return self
