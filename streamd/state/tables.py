"""One array of the store: how it starts, is cleared, and takes stored values by field name and axis label."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamd.state.axes import Axis, Move, Places, Rows


@dataclass(frozen=True)
class Field:
    """A field that needs more said of it than its type."""

    dtype: DTypeLike
    initial: float = 0
    shape: int | tuple[int, ...] = ()
    refers: Rows | None = None
    """It holds rows of this axis, or -1. They follow their rows when `memory` is lowered."""


def as_field(field: Field | DTypeLike) -> Field:
    return field if isinstance(field, Field) else Field(field)


def record_type(fields: Mapping[str, Field | DTypeLike]) -> np.dtype[Any]:
    whole = {name: as_field(field) for name, field in fields.items()}
    return np.dtype([(name, field.dtype, field.shape) for name, field in whole.items()], align=True)


class Table:
    """A record array, or with one `Field` in place of named ones, a plain array."""

    def __init__(self, axes: tuple[Axis, ...], fields: Mapping[str, Field] | Field) -> None:
        self.axes = axes
        shape = [axis if isinstance(axis, int) else axis.capacity for axis in axes]
        if isinstance(fields, Field):
            self.array: NDArray[Any] = np.zeros(shape, fields.dtype)
            self._fields = {"": (fields, self.array)}
        else:
            self.array = np.zeros(shape, record_type(fields))
            self._fields = {name: (field, self.array[name]) for name, field in fields.items()}
        self._initialise(None, slice(None))
        for axis in dict.fromkeys(axes):
            if isinstance(axis, Rows):
                axis.on_use.append(partial(self._initialise, axis))
                axis.on_clear.append(partial(self._clear, axis))

    @property
    def own_bytes(self) -> int:
        """What it holds when full, but for borrowed rows, which their lender counts."""
        own: tuple[Any, ...] = (*(slice(getattr(axis, "own", None)) for axis in self.axes), ...)
        return int(self.array[own].nbytes)

    def save(self) -> NDArray[Any]:
        used: NDArray[Any] = self.array[self._part()]
        return used

    def load(self, stored: NDArray[Any] | Mapping[str, NDArray[Any]], moves: Mapping[Axis, Move]) -> None:
        """`stored` is an array like this one, or a dict of its fields. What it lacks stays as it began.

        It may lack fields, and the last rows.
        """
        whole = Move(slice(None), slice(None))
        source, target = zip(*(moves.get(axis, whole) for axis in self.axes), strict=True) if self.axes else ((), ())
        if self.axes and isinstance(self.axes[0], Rows):
            rows = len(stored if isinstance(stored, np.ndarray) else next(iter(stored.values())))
            held = (
                source[0][source[0] < rows]
                if isinstance(source[0], np.ndarray)
                else slice(min(rows, self.axes[0].used))
            )
            count = len(held) if isinstance(held, np.ndarray) else held.stop
            source, target = (held, *source[1:]), (slice(count), *target[1:])
        if isinstance(stored, np.ndarray) and stored.dtype == self.array.dtype:
            _assign(opaque(self.array), target, opaque(stored), source)
        else:
            names = stored.dtype.names if isinstance(stored, np.ndarray) else stored
            for name, (_, view) in self._fields.items():
                if not name or name in (names or ()):
                    _assign(view, target, np.asarray(stored[name] if name else stored), source)
        for field, view in self._fields.values():
            if field.refers and (moved := field.refers.moved) is not None:
                held = view[self._part()]
                held[...] = np.where(held < 0, held, moved[np.maximum(held, 0)])

    def _part(self, along: Axis | None = None, places: Places | slice = slice(None)) -> tuple[Any, ...]:
        """An index of all that is in use, narrowed to some places along one axis."""
        used = (places if axis is along else slice(getattr(axis, "used", None)) for axis in self.axes)
        return (*used, ...)

    def _initialise(self, along: Axis | None, places: Places | slice) -> None:
        for field, view in self._fields.values():
            if field.initial:  # writing zeros would only touch pages
                view[self._part(along, places)] = field.initial

    def _clear(self, along: Axis, places: Places) -> None:
        plain = opaque(self.array)
        plain[self._part(along, places)] = np.zeros((), plain.dtype)
        self._initialise(along, places)


def opaque(array: NDArray[Any]) -> NDArray[Any]:
    """A view that numpy copies whole, padding and all, and not field by field."""
    return array.view(f"V{array.itemsize}") if array.dtype.names else array


def _assign(array: NDArray[Any], target: tuple[Any, ...], stored: NDArray[Any], source: tuple[Any, ...]) -> None:
    for axis, places in enumerate(source):
        stored = stored[(slice(None),) * axis + (places,)]
    bounds: tuple[Any, ...] = (*(places if isinstance(places, slice) else slice(None) for places in target), ...)
    array = array[bounds]
    spans = [np.arange(size) if isinstance(at, slice) else at for at, size in zip(target, array.shape, strict=False)]
    if stored.shape != (wanted := (*map(len, spans), *array.shape[len(spans) :])):
        raise ValueError(f"it has the shape {stored.shape}, and these settings need {wanted}")
    array[... if all(isinstance(places, slice) for places in target) else np.ix_(*spans)] = stored
