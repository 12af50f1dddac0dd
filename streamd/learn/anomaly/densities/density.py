"""What a model of normal events gives the detector, so that one compiled loop serves every model.

A model keeps its arrays in a named tuple whose methods are those of `Kernels`. Compiled code calls them like any
method, and numba picks the right ones by the tuple's class.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple, Protocol, Self

import numba
from numba.extending import overload_method

from streamd.compiled import Floats
from streamd.learn.anomaly.inline import OPTIONS
from streamd.state import Labels, Rows, Store

WITHHELD, ORDINARY, ADAPTING = range(3)
"""How an event is learned: not at all; with caution if it is unusual; as the new normal."""


class Kernels(Protocol):
    """`row` is the key's row. In `x`, NaN marks a missing feature."""

    def score_event(self, row: int, x: Floats, time: int, with_density: bool) -> tuple[float, float]:
        """The event's score in sigmas, NaN during warm-up, and its log density if asked for. Learns nothing."""

    def usual_value(self, row: int, feature: int, time: int) -> tuple[float, float]:
        """A feature's expected value and standard deviation, for the event that was just scored."""

    def unexplained(self, row: int, feature: int) -> tuple[float, float]:
        """How many deviations a feature of that event is from what the others imply, and that deviation."""

    def learn_event(self, row: int, x: Floats, time: int, score: float, trust: int) -> bool:
        """Learn one event, and tell whether `Density.refit` is due."""

    def relearn_feature(self, row: int, feature: int, shift: float) -> int:
        """Normal has changed. Prepare to learn it from the events that follow, and tell how many that takes.

        `shift` is how far the feature has moved, if that is known, or NaN.
        """


def _dispatch(name: str) -> None:
    def choose(self: Any, *arguments: Any) -> Callable[..., Any] | None:
        return getattr(self.instance_class, name, None)

    choose.__signature__ = signature(getattr(Kernels, name))  # type: ignore[attr-defined]
    overload_method(numba.types.BaseNamedTuple, name, strict=False, jit_options=OPTIONS | {"forceinline": True})(choose)


# numba offers these names on every named tuple, so they must not be likely names of fields.
for _name in ("score_event", "usual_value", "unexplained", "learn_event", "relearn_feature"):
    _dispatch(_name)


class Axes(NamedTuple):
    """Where a model declares its tables."""

    store: Store
    key: Rows
    feature: Labels

    @classmethod
    def alone(cls, features: int, keys: int) -> Self:
        """Outside a pipeline."""
        store = Store()
        axes = cls(store, store.rows("key", most=keys), store.labels("feature", list(map(str, range(features)))))
        axes.key.use(keys)
        return axes

    @property
    def changed(self) -> bool:
        """Whether the restored state had other features, or another order."""
        return self.feature.stored != self.feature.names


class Habits(NamedTuple):
    """How a model's scores are judged."""

    least: float = 5.2
    """The default threshold of a key whose scores are tame. Gaussian events pass this once in ten million."""
    margin: float = 1.55
    """Otherwise it is this many times the key's usual peak."""
    calm: float = 0.55
    """The share of the threshold under which a score is calm."""
    cool_down: int = 5
    """The calm events in a row that end an incident, at least."""
    probation: int = 0
    """A key's first events, whose scores only teach the threshold."""
    withholds: bool = True
    """Whether an incident's values are kept from the model."""


class Density(ABC):
    """A density for each of `keys` keys. In a pipeline, `features` is the axes that its tables lie on."""

    habits = Habits()
    warm_up: int
    """The events that a key needs before it is scored."""
    kernels: Kernels

    def __init__(self, features: int | Axes, keys: int) -> None:
        self.axes = features if isinstance(features, Axes) else Axes.alone(features, keys)
        self.features = self.axes.feature.capacity

    @abstractmethod
    def is_ready(self, row: int) -> bool:
        """Whether a key's events can be scored."""

    @abstractmethod
    def moments(self, row: int) -> tuple[Floats, Floats]:
        """Each feature's mean and variance; NaN for a feature that was never seen."""

    @abstractmethod
    def log_density_at(self, row: int, score: float) -> float:
        """The log density of a complete event that has this score."""

    def correlation(self, row: int) -> Floats | None:
        """The correlations by which the last event was scored, if the model has any."""
        return None

    def refit(self, row: int) -> None:  # noqa: B027
        """Do the slow part of learning, when `Kernels.learn_event` asks for it."""
