"""What a model of normal events gives the detector, so that one compiled loop serves every model.

A model keeps its arrays in a named tuple whose methods are those of `Kernels`. Compiled code calls them like any
method, and numba picks the right ones by the tuple's class.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple, Protocol, cast

import numba
import numpy as np
from numba.extending import overload_method, register_jitable

from streamd.learn.compiled import Array, Floats, Function
from streamd.learn.state import Stateful

DEFAULT_RATE = 1e-4
"""False incidents per event."""
WITHHELD, ORDINARY, ADAPTING, HABITUAL = range(4)
"""How an event is learned: not at all; with caution if it is unusual; as the new normal; as a habit of its key."""

# Code that allocates nothing need not count references, which would cost more than the mathematics.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def hot(function: Function) -> Function:
    """A part of an `uncounted` kernel that runs on most events. Called from Python, it is plain Python."""
    return cast(Function, register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def cold(function: Function) -> Function:
    """As `hot`, for a part that runs now and then."""
    return cast(Function, register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(function))


class Kernels(Protocol):
    """`row` is the key's row. In `x`, NaN marks a missing feature."""

    def score_event(self, row: int, x: Floats, time: int, with_density: bool) -> tuple[float, float]:
        """The event's score in sigmas, NaN during warm-up, and its log density if asked for. Learns nothing."""

    def usual_value(self, row: int, feature: int, time: int) -> tuple[float, float]:
        """A feature's expected value and standard deviation, for the event that was just scored."""

    def learn_event(self, row: int, x: Floats, time: int, score: float, trust: int) -> bool:
        """Learn one event, and tell whether `Density.refit` is due."""

    def relearn_key(self, row: int) -> int:
        """Normal has changed. Prepare to learn it from the events that follow, and tell how many that takes."""

    def clear_key(self, row: int) -> None:
        """Forget a key."""


def _dispatch(name: str) -> None:
    def choose(self: Any, *arguments: Any) -> Callable[..., Any] | None:
        return getattr(self.instance_class, name, None)

    choose.__signature__ = signature(getattr(Kernels, name))  # type: ignore[attr-defined]
    overload_method(numba.types.BaseNamedTuple, name, strict=False, jit_options=_OPTIONS | {"forceinline": True})(
        choose
    )


# numba offers these names on every named tuple, so they must not be likely names of fields.
for _name in ("score_event", "usual_value", "learn_event", "relearn_key", "clear_key"):
    _dispatch(_name)


class Habits(NamedTuple):
    """The defaults that suit a model."""

    rate: float = DEFAULT_RATE
    """The most false incidents per event, unless a rate is given."""
    least_score: float = 0.0
    """The model's own threshold, if it has one. It applies unless a rate is given."""
    patience: int = 200
    """Events of an incident after which it is learned as the new normal."""
    probation: int = 0
    """A key's first events, whose scores only teach the threshold."""
    calm: int = 5
    """Calm events in a row that end an incident."""
    calm_below: float = 0.75
    """The share of the threshold under which a score is calm."""
    cumulative: bool = False
    """Whether a run of raised scores adds up to an anomaly."""


class Density(Stateful, ABC):
    """A density for each of up to `keys` keys."""

    habits = Habits()
    features: int
    keys: int
    warm_up: int
    """The events that a key needs before it is scored."""
    kernels: Kernels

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

    def mark(self, row: int) -> None:
        """An incident is opening."""

    def has_moved(self, row: int) -> bool:
        """An incident that was learned has ended. Are events now unlike those before `mark`?"""
        return True

    def refit(self, row: int) -> None:
        """Do the slow part of learning, when `Kernels.learn_event` asks for it."""

    def bytes_per_key(self) -> int:
        return sum(getattr(self, name)[0].nbytes for name in self.per_row)


def records(rows: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Zeroed records as bytes, which a snapshot can hold, and a view of them with named fields."""
    raw = np.zeros((rows, dtype.itemsize), np.uint8)
    return raw, raw.view(dtype)[:, 0]
