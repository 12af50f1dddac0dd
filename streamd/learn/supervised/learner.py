"""What every supervised model shares: its tables of state, its features, and predicting before learning."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from itertools import pairwise
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from streamd.errors import StreamdError
from streamd.learn.compiled import Array, Flags, Floats, Ints, compiled
from streamd.learn.state import State, Stateful
from streamd.learn.supervised.arguments import checked_amount, checked_count
from streamd.learn.supervised.features import Tokens, Vocabulary, polynomial_terms, products
from streamd.learn.supervised.scaling import FENCE, FIELDS, Scaled, pooled, standardise

T = TypeVar("T")

VOCABULARY = 1 << 18
"""How many tokens get a weight of their own."""
WILD_TARGET = 100
"""In standard deviations. If such targets go on, the deviation soon grows to take them in."""


class Examples(NamedTuple):
    """n events, for any of a learner's rows: each row is a separate model."""

    numbers: Floats
    """(n, features), NaN where missing."""
    tokens: Tokens
    targets: Floats
    """A number, or a class's index; NaN for an event that is only predicted."""
    rows: Ints
    fresh: Flags
    """The row starts afresh at this event."""

    def take(self, which: slice | Ints) -> Examples:
        return Examples._make(column[which] for column in self)


class Design(NamedTuple):
    """Examples as a model's kernel takes them."""

    terms: Floats
    """The numbers and their polynomial terms, unscaled."""
    slots: Ints
    """Each token's place in the vocabulary, or -1."""
    targets: Floats
    rows: Ints
    learns: Flags


class Capacity(NamedTuple):
    features: int
    rows: int = 1
    tokens: int = VOCABULARY
    classes: int = 1


class Shard(NamedTuple, Generic[T]):
    learner: T
    classes: Ints
    """The number of each of its classes in the merged model."""
    slots: Ints
    """Likewise, the slot of each of its tokens."""


class Axis(Enum):
    """A table's axis that is allocated in full, and saved only as far as it is used."""

    ROW = "rows"
    TOKEN = "tokens"
    CLASS = "classes"


class Learner(Stateful, ABC):
    """A model's whole state is tables that start as zeros, so saving, resetting and sizing are written once."""

    saved: ClassVar[tuple[str, ...]] = ("vocabulary", "classes")
    max_tokens: ClassVar[int] = VOCABULARY
    tokens_per_row: ClassVar[bool] = False
    """Whether each row has its own entry for every token. If not, rows must be given tokens that differ."""
    centres_products: ClassVar[bool] = True
    """Multiply standardised numbers: far from zero, x and x² are too alike for gradient descent to tell apart."""
    counts_repeats = False
    """Whether a token counts each time that it occurs in an event."""

    def __init__(self, degree: int = 1, l2: float = 0.0) -> None:
        self.degree, self.l2 = checked_count("degree", degree), checked_amount("l2", l2)
        self.classes = 0
        """How many classes have been learned."""
        self._tables: dict[str, tuple[Array, tuple[Axis | int, ...]]] = {}

    def allocate(self, capacity: Capacity) -> Self:
        self.capacity, self.rows_used = capacity, 1
        self.terms = len(products(capacity.features, self.degree))
        self.vocabulary = Vocabulary(capacity.tokens)
        self.learned = self._table("learned", Axis.ROW, dtype=np.int64)
        self._centres = self._moments("centres", capacity.features * (self.degree > 1 and self.centres_products))
        self._term_moments = self._moments("term_moments", self.terms)
        self._target_moments = self._moments("target_moments", 1)
        self._allocate()
        return self

    def bytes_per(self, axis: Axis) -> int:
        """What one more row or token would take."""
        total = sum(table.nbytes for table, axes in self._tables.values() if axis in axes)
        return int(total // getattr(self.capacity, axis.value))

    def run(self, examples: Examples) -> Floats:
        """Predict each event, then learn it: numbers (n,) or probabilities (n, classes). NaN while a row is empty."""
        if not examples.fresh.any():
            return self._run(examples)
        self.rows_used = max(self.rows_used, int(examples.rows.max()) + 1)
        outputs = []
        for start, stop in pairwise(_stretches(np.unique(examples.rows, return_inverse=True)[1], examples.fresh)):
            part = examples.take(slice(start, stop))
            for table, axes in self._tables.values():
                if Axis.ROW in axes:
                    table[self._used(axes, part.rows[part.fresh])] = 0
            outputs.append(self._run(part))
        return np.concatenate(outputs)

    def parameters(self, row: int) -> dict[str, Any]:
        """What there is to show of one row, as JSON."""
        return {}

    def raw_weights(self, row: int = 0) -> Floats | None:
        """(outputs, 1 + terms): the intercept and the weights in the units of the data, if the model has such."""
        return None

    def merge(self, learners: Sequence[Self], classes: Sequence[Ints]) -> None:
        """Become, from fresh, what learners of one row amount to. `classes` numbers each one's classes as here."""
        shards = [
            Shard(learner, own[: learner.classes], self.vocabulary.add(learner.vocabulary.state()["hashes"]))
            for learner, own in zip(learners, classes, strict=True)
            if learner.learned[0]
        ]
        if shards:
            self.classes = max(int(shard.classes.max(initial=-1)) + 1 for shard in shards)
            self.learned[0] = sum(learner.learned[0] for learner in learners)
            self._term_moments[0] = pooled(np.array([learner._term_moments[0] for learner in learners]))
            self._target_moments[0] = pooled(np.array([learner._target_moments[0] for learner in learners]))
            self._merge(shards)

    def state(self) -> State:
        return super().state() | {name: table[self._used(axes)] for name, (table, axes) in self._tables.items()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.rows_used = len(state["learned"])
        for name, (table, axes) in self._tables.items():
            table[self._used(axes)] = state[name]

    @abstractmethod
    def _allocate(self) -> None:
        """Make the model's own tables."""

    @abstractmethod
    def _step(self, design: Design) -> Floats:
        """Predict each event, then learn it if it has a target."""

    def _merge(self, shards: Sequence[Shard[Self]]) -> None:
        raise StreamdError("this model cannot be merged")

    def _run(self, examples: Examples) -> Floats:
        terms, tokens, targets, rows, _ = examples
        learns, ready = _count(self.learned, rows, targets)
        if self.degree > 1:
            centred = standardise(self._centres, terms, rows, learns).z if self.centres_products else terms
            terms = polynomial_terms(centred, self.degree)
        slots = self.vocabulary.slots(tokens, learns, not self.counts_repeats)
        outputs = self._step(Design(terms, slots, targets, rows, learns))
        if not ready.all():
            outputs[~ready] = np.nan
        return outputs

    def _scaled_terms(self, design: Design, trace: bool = False) -> Scaled:
        return standardise(self._term_moments, design.terms, design.rows, design.learns, trace=trace)

    def _scaled_values(self, design: Design) -> tuple[Floats, Scaled]:
        """The target and the terms side by side, as they are and scaled."""
        both = zip(self._scaled_targets(design), self._scaled_terms(design, trace=True), strict=True)
        return np.column_stack([design.targets, design.terms]), Scaled._make(map(np.column_stack, both))

    def _tame_targets(self, design: Design) -> Scaled:
        """The standardised targets, with NaN for one that is missing or wild."""
        z, mean, sigma = self._scaled_targets(design)
        tame = (np.abs(design.targets - mean) <= WILD_TARGET * sigma) | (design.learns & (np.abs(z) < FENCE))
        return Scaled(np.where(tame, z, np.nan), mean, sigma)

    def _scaled_targets(self, design: Design) -> Scaled:
        targets = design.targets.reshape(-1, 1)
        scaled = standardise(self._target_moments, targets, design.rows, design.learns, trace=True)
        return Scaled(*(column.ravel() for column in scaled))

    def _table(self, name: str, *axes: Axis | int, dtype: type = np.float64) -> Array:
        shape = [axis if isinstance(axis, int) else getattr(self.capacity, axis.value) for axis in axes]
        table: Array = np.zeros(shape, dtype)
        self._tables[name] = table, axes
        return table

    def _moments(self, name: str, columns: int) -> Floats:
        return self._table(name, Axis.ROW, columns, FIELDS)

    @property
    def outputs(self) -> int:
        """How much of the class axis is in use."""
        return min(max(self.classes, 2), self.capacity.classes)

    def _used(self, axes: tuple[Axis | int, ...], rows: Ints | None = None) -> tuple[Any, ...]:
        used: dict[Axis | int, slice | Ints] = {
            Axis.ROW: slice(self.rows_used) if rows is None else rows,
            Axis.TOKEN: slice(self.vocabulary.rows_used),
            Axis.CLASS: slice(self.outputs),
        }
        return tuple(used.get(axis, slice(None)) for axis in axes)


@compiled
def _count(learned: Ints, rows: Ints, targets: Floats) -> tuple[Flags, Flags]:
    """Which events are learned, and which find that their row has learned something."""
    learns, ready = np.empty(len(rows), np.bool_), np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        learns[i], ready[i] = targets[i] == targets[i], learned[rows[i]] > 0
        learned[rows[i]] += learns[i]
    return learns, ready


@compiled
def _stretches(rows: Ints, fresh: Flags) -> Ints:
    """The bounds of stretches in which no row starts afresh after it was used, so that each can be reset up front."""
    bounds, last, count = np.empty(len(rows) + 1, np.int64), np.empty(len(rows), np.int64), 1
    for i in range(len(rows)):
        last[i] = -1
    bounds[0] = 0
    for i in range(len(rows)):
        if fresh[i] and last[rows[i]] >= bounds[count - 1]:
            bounds[count] = i
            count += 1
        last[rows[i]] = i
    bounds[count] = len(rows)
    return bounds[: count + 1]
