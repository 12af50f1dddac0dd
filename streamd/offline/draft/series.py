"""The series in a sample: which labels tell them apart, and which of their numbers are counters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamd.compiled import Flags, Floats, Ints
from streamd.offline.draft.field import Field

_PERIODIC = 0.6
"""The share of gaps that must be their series' usual one. Events that come at random have about a sixth."""
_JITTER = 0.25
_MOST_LABELS = 16
_FEW_FALLS = 0.1
"""Of a counter's moves, at most this share are restarts."""
_LONG_CLIMB = 30
"""So many rises make a counter of a number whose name does not say so."""
_EVEN = 0.01
"""A climb is even if its steps vary by less than this share."""
_SLOWER, _STEADIER = 1.5, 0.02
"""A label parts series if the beat is then this many times slower, or if this share more of the steps keep to it."""


class Split:
    """A sample's events, parted into series by some labels."""

    def __init__(self, labels: Sequence[Field], times: Floats) -> None:
        self.labels, self._times = list(labels), times
        self._series: Ints = np.zeros(len(times), np.int64)
        for label in labels:
            self._series = np.unique(self._series * (len(label.counts) + 1) + label.codes, return_inverse=True)[1]
        self.count = int(self._series.max()) + 1
        self._order = np.lexsort((times, self._series))

    def without(self, label: Field) -> "Split":
        return Split([other for other in self.labels if other is not label], self._times)

    def steps(self, values: Floats) -> tuple[Ints, Floats]:
        """Each event that follows another of its series, and by how much its value is greater."""
        rows = self._order[np.isfinite(values[self._order])]
        follows: Flags = self._series[rows[1:]] == self._series[rows[:-1]]
        return rows[1:][follows], np.diff(values[rows])[follows]

    @property
    def period(self) -> float:
        gaps = self.steps(self._times)[1]
        return float(np.median(gaps)) if len(gaps) else 0.0

    @cached_property
    def regularity(self) -> float:
        """The share of gaps between events that are about the usual one of their series."""
        rows, gaps = self.steps(self._times)
        series = np.split(gaps, np.flatnonzero(np.diff(self._series[rows])) + 1)
        usual = [(some, np.median(some)) for some in series if len(some) > 1]
        regular = sum(int((abs(some - gap) < _JITTER * gap).sum()) for some, gap in usual)
        return regular / max(1, len(gaps))

    @property
    def periodic(self) -> bool:
        return self.regularity >= _PERIODIC

    def never_moves(self, field: Field) -> bool:
        moves = self.steps(field.numbers)[1]
        return len(moves) > 0 and not moves.any()

    def is_counter(self, field: Field, named_so: bool, among: Flags | None = None) -> bool:
        """Whether a number only rises, but for restarts. An even climb is more likely a trend than a count of work."""
        rows, moves = self.steps(field.numbers)
        if among is not None:
            rows, moves = rows[among[rows]], moves[among[rows]]
        rises, falls = moves[moves > 0], moves < 0
        if falls.sum() > _FEW_FALLS * np.count_nonzero(moves):
            return False
        restarts = field.numbers[rows[falls]] < -moves[falls]  # it lost more than half
        return named_so or bool(len(rises) >= _LONG_CLIMB and restarts.all() and rises.std() > _EVEN * rises.mean())


def find_series(certain: Sequence[Field], possible: Sequence[Field], times: Floats) -> Split:
    """Parted by the `certain` labels, and by those of the `possible` that it takes to give each series a steady beat.

    If nothing does, the events are no readings, and only the certain labels part them.
    """
    split = Split([*certain, *possible[:_MOST_LABELS]], times)
    for label in sorted(possible[:_MOST_LABELS], key=lambda label: -len(label.counts)):
        fewer = split.without(label)
        takes_turns = split.periodic and split.regularity >= fewer.regularity and split.period > _SLOWER * fewer.period
        if not takes_turns and split.regularity <= fewer.regularity + _STEADIER:
            split = fewer
    return split if split.periodic else Split(certain, times)


def determines(child: Field, parent: Field) -> bool:
    """Whether each value of `child` comes with one value of `parent`."""
    return len(set(zip(child.column, parent.column, strict=True))) == len(set(child.column))
