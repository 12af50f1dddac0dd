"""The settings of an `anomaly` pipeline."""

import json
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from streamd.engine.features.plan import Wanted
from streamd.engine.features.settings import Transform, by_name
from streamd.engine.model import EVENTS, Input, Path, Paths
from streamd.engine.windows.settings import Aggregate, Column, WindowedSettings
from streamd.events.schema import Schema
from streamd.settings import MILLISECONDS, Settings, parse_duration

FULL_COVARIANCE_UP_TO = 128
"""Features. Past it, the default is a diagonal covariance."""

_BUDGETS = ["10/day", "1/day", "1/month"]
"""Those that a report tries."""
_PERIODS = {"second": "1s", "minute": "1m", "hour": "1h", "day": "1d", "week": "1w", "month": "30d", "year": "365d"}


class Rate(NamedTuple):
    """How many false incidents are allowed: per event, or per millisecond for the whole pipeline."""

    per_event: float | None = None
    per_millisecond: float | None = None


def _parse_rate(value: Any) -> Rate:
    number, slash, period = (part.strip() for part in str(value).partition("/"))
    try:
        count = float(number)
        if slash and 0 < count < 1e9:
            return Rate(
                per_millisecond=count / (MILLISECONDS.get(period) or parse_duration(_PERIODS.get(period, period)))
            )
        if not slash and 0 < count <= 0.1:
            return Rate(per_event=count)
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError("write a budget such as 1/week or 3/12h, or a chance per event, at most 0.1, such as 1.0e-4")


class Time(NamedTuple):
    milliseconds: int


Span = Annotated[Time, PlainValidator(lambda text: Time(max(parse_duration(text), 1)), json_schema_input_type=str)]


class Feature(Settings):
    name: Path | None = None
    """The field or, with `pivot`, the reading. Only a count of all events has none."""
    aggregate: Aggregate | None = None
    """With `window`: what to take of each window's values. By default, their mean."""
    transform: Transform | None = None
    """`log` or `sqrt` for a skewed value; `rate` for a counter, which becomes its increase per second."""
    direction: Literal["up", "down", "both"] = "both"
    """Which departures are worth an alert."""
    min_deviation: float = Field(0.0, ge=0)
    """The smallest distance from the usual value that is worth an alert, in the feature's own units."""

    @property
    def column(self) -> Column:
        return Column(self.name, self.aggregate or "mean")

    @property
    def label(self) -> str:
        """Its name in alerts and queries."""
        return f"rate({self.column.label})" if self.transform == "rate" else self.column.label

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if self.name is None and self.aggregate != "count":
            raise ValueError("a feature needs a `name`, unless it is `{aggregate: count}`")
        return self


NamedFeature = Annotated[Feature, BeforeValidator(by_name, json_schema_input_type=str | Feature)]


class AnomalySettings(WindowedSettings):
    """Learns what is normal for each key, and opens an incident when events stop being so."""

    kind: Literal["anomaly"]
    key: Paths = ()
    """One model per value of these fields; `$key` is the record's key. By default, one model."""
    features: tuple[NamedFeature, ...] = Field((Feature(aggregate="count"),), min_length=1, max_length=1024)
    """The numeric fields to watch. With `window`, the default is the count of events."""
    group: Paths = ()
    """A young key is judged against the keys that share these fields with it. By default, against all."""
    entities: Paths = ()
    """Fields, such as a card, whose recent behaviour becomes features: how often each came, and with what values."""
    model: Literal["auto", "gaussian", "mixture", "series"] = "auto"
    """`auto` forecasts each feature; `mixture` suits several normal modes. See the manual for the others."""
    covariance: Literal["full", "diagonal"] | None = None
    """For `auto` and `gaussian`. `full`, the default up to 128 features, also notices a broken correlation."""
    robust: bool = True
    """For `gaussian`. If false, it is the textbook estimate: every event counts equally, for ever."""
    false_alarm_rate: Annotated[Rate, PlainValidator(_parse_rate, json_schema_input_type=float | str)] | None = None
    """For the whole pipeline (`1/week`) or per event (`1.0e-4`). By default, each key's past sets its threshold."""
    epsilon: float | None = Field(None, gt=0)
    """A fixed threshold on the density, in place of `false_alarm_rate`."""
    label: Path | None = None
    """A field that is true or 1 on real anomalies, and false or 0 on normal events. It moves ε to the best F1."""
    adapt_after: Annotated[int, Field(ge=1, le=10**9)] | Literal["never"] | Span | None = None
    """A time or a number of events, after which a shift is the new normal: a day. `never` keeps its incident open."""

    @property
    def columns(self) -> list[Column]:
        return [feature.column for feature in self.features]

    def wanted_features(self) -> list[Wanted]:
        return [Wanted(each.label, each.name, each.transform, each.aggregate) for each in self.features]

    def wanted_entities(self) -> tuple[str, ...]:
        return self.entities

    @property
    def full_covariance(self) -> bool:
        return self.covariance == "full" or (self.covariance is None and len(self.features) <= FULL_COVARIANCE_UP_TO)

    def part(self, path: str) -> str:
        """What a field is called among the parts of a key: a member of an object goes by its own name."""
        return next((path.removeprefix(f"{whole}.") for whole in self.key if path.startswith(f"{whole}.")), path)

    @property
    def group_fields(self) -> tuple[str, ...]:
        """Those of `group` that cannot be read from the key."""
        return tuple(path for path in self.group if path not in self.key and self.part(path) == path)

    model_class = "streamd.pipelines.anomaly.model:AnomalyModel"
    entity_features = "departures"

    def inputs(self) -> dict[str, Input]:
        ids = (*filter(None, [self.label]), *self.group_fields, *self.entities)
        fields = self.window_fields() | ({"ids": tuple(dict.fromkeys(ids))} if ids else {})
        return {EVENTS: Input(self.topic, self.schema_for_events(key=self.key, **fields))}

    def schema_for_predictions(self) -> Schema:
        """With `window`, the body is one window's vector: each feature under its label, such as `sum(amount)`."""
        schema = super().schema_for_predictions()
        if not self.window:
            return schema
        columns = dict(zip(self.plan.given, self.columns, strict=True)).values()
        paths = tuple(json.dumps(c.label) if self.pivot or c.label != c.name else c.label for c in columns)
        derived = {name: term for name, term in schema.derived.items() if name not in paths}
        return replace(schema, numbers=paths, derived=derived, ids=(), required=(paths,))

    def identity(self) -> dict[str, Any]:
        model = "gaussian" if self.model == "auto" else self.model  # one is the other, with forecasters
        covariance = ("full" if self.full_covariance else "diagonal") if model == "gaussian" else None
        return self.window_identity() | {"key": self.key, "model": model, "covariance": covariance}

    def alternatives(self) -> dict[str, Self]:
        """Budgets or, where a chance per event is set, other such chances."""
        chance = self.false_alarm_rate and self.false_alarm_rate.per_event
        rates = [f"{min(chance * factor, 0.1):.1e}" for factor in (10, 0.1, 0.01)] if chance else _BUDGETS
        changes = {rate: {"false_alarm_rate": _parse_rate(rate), "epsilon": None} for rate in rates}
        return {f"false_alarm_rate: {rate}": self.model_copy(update=change) for rate, change in changes.items()}

    def why_not_shardable(self) -> str | None:
        if self.window or self.silence or self.entities:
            return "`window`, `silence` and `entities` need all of a key's events in one place"
        return None if self.model == "gaussian" else f"the `{self.model}` model cannot be merged from shards"

    @model_validator(mode="before")
    @classmethod
    def _choose_model(cls, given: Any) -> Any:
        """Settings that only a plain Gaussian has choose it."""
        if not isinstance(given, dict):
            return given
        plain = given.get("epsilon") is not None or given.get("sharded") or not given.get("robust", True)
        return {"model": "gaussian"} | given if plain else given

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if not self.window and "features" not in self.model_fields_set:
            raise ValueError("`features` is missing; list the numeric fields to watch, such as `features: [cpu, mem]`")
        if not self.window and any(feature.aggregate for feature in self.features):
            raise ValueError("`aggregate` needs a window; add one, such as `window: 1m`")
        labels = [feature.label for feature in self.features]
        if repeated := next((label for label in labels if labels.count(label) > 1), None):
            raise ValueError(f"`features` lists {repeated} twice")
        if self.label and self.window:
            raise ValueError("a window has no single event to read `label` from; give feedback on alerts instead")
        if self.entities and self.window:
            raise ValueError("a window has no single event to read `entities` from; make the entity the `key` instead")
        if self.label in labels:
            raise ValueError(f"{self.label} is the `label`, so it cannot also be one of the `features`")
        if self.epsilon is not None and self.false_alarm_rate is not None:
            raise ValueError("`epsilon` and `false_alarm_rate` both set the threshold; remove one")
        if self.model == "auto" and self.epsilon is not None:
            raise ValueError("`auto` sets a threshold for each key; remove `epsilon`, or choose `model: gaussian`")
        if self.group and not self.key:
            raise ValueError("`group` says which keys are peers, and there is no `key`")
        if self.window and self.group_fields:
            raise ValueError(f"with `window`, the group must be part of the key; add {self.group_fields[0]} to `key`")
        if (self.covariance and self.model in ("mixture", "series")) or not (self.robust or self.model == "gaussian"):
            raise ValueError(f"`covariance` and `robust` are for `model: gaussian`; remove them for `{self.model}`")
        return self
