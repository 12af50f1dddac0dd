"""The settings of a `recommender` pipeline."""

import re
from collections import Counter
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from streamd.engine.model import EVENTS, Input, Path, Paths, PipelineSettings, Topic
from streamd.events.schema import Format, Schema
from streamd.settings import Settings, Size

CATALOGUE = "catalogue"
"""The name of the first catalogue topic's input."""
LONGEST_LIST = 1000
_MOST_FIELDS = 31
_FIRST_CHOICE = re.compile(r'((?:"(?:[^"\\]|\\.)*"|[^"])*?)\|\|(.*)', re.DOTALL)


class CatalogueSettings(Settings):
    """A topic with a record per item. A later record replaces the fields that this topic owns."""

    topic: Topic
    """The topic, which is read from its beginning."""
    format: Format = "json"
    """How its records are encoded."""
    item: Path
    """The field with the item's id. A tombstone names the item by the record's key."""
    categories: Paths = Field((), max_length=_MOST_FIELDS)
    """Fields that each hold a category, several joined by `|`, or a list. An item keeps 31 categories at most."""
    features: Paths = ()
    """Numeric fields that describe the item."""
    available: Path | None = None
    """A field that is false, at most 0, or a word such as `no` or `out_of_stock` while the item must not be offered."""

    def records_schema(self) -> Schema:
        return Schema(
            format=self.format,
            ids=(self.item,),
            numbers=self.features,
            raw=tuple(dict.fromkeys((*self.categories, *filter(None, [self.available])))),
            required=((self.item,),),
            tombstone_id=self.item,
        )


Catalogues = Annotated[
    tuple[CatalogueSettings, ...],
    Field(max_length=8),
    BeforeValidator(
        lambda value: value if isinstance(value, list | tuple) else [value] * (value is not None),
        json_schema_input_type=CatalogueSettings | list[CatalogueSettings] | None,
    ),
]


class RecommenderSettings(PipelineSettings):
    """Learns what each user will like, from ratings or from actions such as clicks and purchases."""

    kind: Literal["recommender"] = "recommender"
    user: Path
    """The field with the user's id. In `userId || anonymousId`, an event that has both joins the two."""
    item: Path
    """The field with the item's id."""
    rating: Path | None = None
    """The field with the rating, if there are ratings. An event that lacks it counts as a click."""
    scale: tuple[float, float] | None = None
    """The lowest and highest rating; any other is a dead letter. By default, the scale is learned."""
    action: Path | None = None
    """The field that says what the user did."""
    weights: dict[str, Annotated[float, Field(ge=-1e6, le=1e6)]] = Field(default_factory=dict)
    """How much interest each action shows; by default, all show the same.

    0 or less is a dislike, as is an action named only in `hide_after`. Actions named in neither are skipped.
    """
    hide_after: Paths | None = None
    """The actions after which an item is no longer offered to that user. By default, all; `[]` hides nothing."""
    catalogue: Catalogues = ()
    """A topic that describes the items, or a list of up to 8, each with its own fields."""
    ranker: bool = True
    """If false, lists are ordered by predicted rating: learning is faster, lists are worse, `together` is empty."""
    model: Literal["biased", "collaborative", "content"] = "biased"
    """How ratings are predicted. `biased` suits most; `collaborative` and `content` are the textbook forms."""
    factors: int = Field(10, ge=1, le=256)
    """The length of the vectors that predict ratings."""
    learning_rate: float = Field(0.1, gt=0, le=1)
    """The step size α of the textbook forms."""
    l2: float = Field(0.02, ge=0, le=1)
    """The regularisation λ of the textbook forms."""
    memory: Size = ByteSize(768 << 20)
    """The most that the model may hold. Past it, the least recently seen users and items make room."""

    @property
    def catalogues(self) -> dict[str, CatalogueSettings]:
        """By the name of each one's input."""
        return {f"{CATALOGUE} {each.topic}" if n else CATALOGUE: each for n, each in enumerate(self.catalogue)}

    @property
    def category_fields(self) -> list[str]:
        return [path for each in self.catalogue for path in each.categories]

    @property
    def item_features(self) -> list[str]:
        return [path for each in self.catalogue for path in each.features]

    def personal_fields(self) -> tuple[str, ...]:
        """The user's id and, if `user` has further choices, the visitor's."""
        choices = _FIRST_CHOICE.fullmatch(self.user)
        return tuple(map(str.strip, choices.groups())) if choices else (self.user,)

    model_class = "streamd.pipelines.recommender.model:RecommenderModel"

    def inputs(self) -> dict[str, Input]:
        choices = tuple(path for path in self.personal_fields() if path != self.user)
        schema = self.schema_for_events(
            ids=tuple(dict.fromkeys((self.user, *choices, self.item, *filter(None, [self.action])))),
            choices=choices,
            # An action that is skipped, such as a page view, need not name an item: then the model checks.
            required=() if self.weights else ((self.user,), (self.item,)),
        )
        tables = {name: Input(each.topic, each.records_schema(), True) for name, each in self.catalogues.items()}
        return {EVENTS: Input(self.topic, schema)} | tables

    def wanted_numbers(self) -> tuple[str, ...]:
        return (self.rating,) if self.rating else ()

    def schema_for_predictions(self) -> Schema:
        return replace(super().schema_for_predictions(), required=((self.user,), (self.item,)))

    def identity(self) -> dict[str, Any]:
        names = {"user", "item", "rating", "ranker", "model", "factors"}
        described = self.catalogue[0].model_dump(include={"item", "categories", "features"}) if self.catalogue else None
        return self.model_dump(include=names) | {"catalogue": described}

    def why_not_shardable(self) -> str:
        return "a recommender cannot be sharded, because vectors learned apart cannot be merged"

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        changed = {name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default}
        if not self.rating and (names := changed & {"scale", "ranker", "model", "factors"}):
            raise ValueError(f"`{min(names)}` is about ratings; add `rating`, the field that holds them")
        if self.model == "biased" and (names := changed & {"learning_rate", "l2"}):
            raise ValueError(f"the default model sets its own `{min(names)}`; remove it, or add `model: collaborative`")
        if self.model == "content" and not self.item_features:
            raise ValueError("`model: content` predicts from item features; add a `catalogue` with `features`")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("`scale` is the lowest rating, then the highest, such as [1, 5]")
        if not self.action and (self.weights or self.hide_after):
            raise ValueError("`weights` and `hide_after` name actions; add `action`, the field that holds them")
        if self.weights and max(self.weights.values()) <= 0:
            raise ValueError("no action in `weights` shows interest; give one a weight above 0")
        if self.memory < 16 << 10:
            raise ValueError("a recommender needs a `memory` of at least 16KiB")
        if self.user == self.item:
            raise ValueError("`user` and `item` name the same field")
        return self

    @model_validator(mode="after")
    def _check_catalogues(self) -> Self:
        topics = Counter([self.topic, *(each.topic for each in self.catalogue)])
        if twice := [topic for topic, count in topics.items() if count > 1]:
            raise ValueError(f"the topic `{twice[0]}` is named twice; each catalogue needs its own")
        owners = Counter(path for each in self.catalogue for path in {*each.categories, *each.features})
        if twice := [path for path, count in owners.items() if count > 1]:
            raise ValueError(f"`{twice[0]}` is in two catalogue topics; list it under the one that owns it")
        return self
