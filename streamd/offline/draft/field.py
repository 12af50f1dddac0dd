"""A field of a sample, and what its values show."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Floats, Ints
from streamd.events.fields.paths import Index, Steps, spell_path
from streamd.events.samples import MOST_EVENTS
from streamd.events.values.numbers import NOT_A_NUMBER, number, read_numbers
from streamd.events.values.times import AMBIGUOUS, instant
from streamd.offline.draft import names
from streamd.offline.files.dates import DAY_NUMBERS, DIGITS, find_spelling
from streamd.offline.findings.fields import leaves

NEARLY_ALL = 0.95
_LONGEST_ROW = 16
"""A list of more numbers than this is a collection, and not a row of readings."""
_TRIED_AS_TIMES, _MOSTLY = 200, 0.75
"""A field is the time if this share of so many of its first values are times."""
_LIKELY_TIMES = (1e11, 1e13)
"""In milliseconds, the years 1973 to 2286. A count outside them is more likely a quantity."""


class Guess(NamedTuple):
    value: Any
    why: str = ""


@dataclass(eq=False)
class Field:
    steps: Steps
    cells: dict[int, Any]
    """Scalars, by the number of the event."""
    events: int
    within: str = ""
    """The path of the list whose elements are the events, such as `metrics[].`."""

    @property
    def path(self) -> str:
        return self.within + spell_path(*self.steps)

    @cached_property
    def name(self) -> str:
        """In snake case."""
        last = next(step for step in reversed(self.steps) if not isinstance(step, Index))
        return "_".join(re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])", last)).lower()

    def named(self, pattern: str) -> bool:
        return re.fullmatch(pattern, self.name) is not None

    @cached_property
    def values(self) -> list[Any]:
        return list(self.cells.values())

    @cached_property
    def column(self) -> list[Any]:
        """A value or None for each event."""
        return list(map(self.cells.get, range(self.events)))

    @cached_property
    def numbers(self) -> Floats:
        """For each event; NaN where it has none."""
        numbers = read_numbers(self.column)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @cached_property
    def codes(self) -> Ints:
        """For each event, the place of its value in `counts`; -1 where it has none."""
        places = {value: place for place, value in enumerate(self.counts)}
        return np.array([places.get(value, -1) for value in self.column])

    @cached_property
    def counts(self) -> Counter[Any]:
        return Counter(self.values)

    @property
    def usual(self) -> bool:
        return len(self.cells) >= NEARLY_ALL * self.events

    @cached_property
    def numeric(self) -> bool:
        """Nearly all are numbers, or blanks, and none is padded as an id is."""
        texts = {value: count for value, count in self.counts.items() if isinstance(value, str)}
        unfit = sum(count for text, count in texts.items() if number(text) == NOT_A_NUMBER)
        fit = int(np.isfinite(self.numbers).sum())
        padded = any(re.fullmatch(r"0\d+", text) for text in texts)
        return unfit <= max(1, (1 - NEARLY_ALL) * fit) and unfit < fit and not padded

    @property
    def whole(self) -> bool:
        return self.numeric and not np.nansum(self.numbers % 1)

    @property
    def is_id(self) -> bool:
        """`card` names one, unless it is a flag or has fractions."""
        if not self.named(f"{names.ACTOR}|{names.SESSION}|{names.ITEM}"):
            return self.named(names.ID)
        return self.named(names.ID) or not self.numeric or (self.whole and not self.binary)

    @property
    def repeats(self) -> bool:
        return len(self.counts) <= len(self.cells) / 2

    @property
    def constant(self) -> bool:
        return len(self.counts) == 1 < len(self.cells)

    @property
    def binary(self) -> bool:
        return self.numeric and set(map(number, self.counts)) <= {0, 1}


def fields_of(events: Sequence[dict[str, Any]], within: str = "") -> list[Field]:
    """Those of the events; or, where a record only wraps a list of objects, those of the list's elements."""
    found: dict[Steps, dict[int, Any]] = defaultdict(dict)
    for row, event in enumerate(events):
        for steps, value in leaves(event):
            if value != "":
                found[steps][row] = value
    fields, lists = [], {}
    for steps, cells in found.items():
        if scalars := {row: value for row, value in cells.items() if not isinstance(value, list | dict)}:
            fields.append(Field(steps, scalars, len(events), within))
        else:
            lists[steps] = [value for value in cells.values() if isinstance(value, list)]
    rows = {steps for steps, values in lists.items() if max(map(len, values), default=0) <= _LONGEST_ROW}
    fields = [f for f in fields if not isinstance(f.steps[-1], Index) or (f.steps[:-1] in rows and f.numeric)]
    for steps, values in () if within or any(_is_measured(field) for field in fields) else lists.items():
        elements = [item for value in values for item in value if isinstance(item, dict)]
        if len(elements) >= 2 * len(events):
            return fields_of(elements[:MOST_EVENTS], f"{spell_path(*steps)}[].")
    unopened = lists.keys() - {field.steps[:-1] for field in fields}
    return fields + [Field(steps, {}, len(events), within) for steps in lists if steps in unopened]


def as_time(field: Field) -> dict[str, Guess] | None:
    """The settings that read a field as the time, if it holds times."""
    values, time = field.values[:_TRIED_AS_TIMES], {"time": Guess(field.path)}

    def mostly(test: Callable[[Any], bool]) -> bool:
        return sum(map(test, values)) >= _MOSTLY * len(values) > 0

    if mostly(lambda value: number(value) != NOT_A_NUMBER):
        spelling = find_spelling([field.values]) if field.named(names.TIME) else None
        if spelling is DIGITS:
            return time | {"time_format": Guess(spelling.time_format)}
        if spelling is DAY_NUMBERS and field.named(r"ts|time|timestamp|(.*_)?(date|datetime|at)"):
            return time | {"time_format": Guess("spreadsheet", "days since 1900; if they are seconds, write `seconds`")}
        earliest, latest = _LIKELY_TIMES
        since_1973 = field.named(names.TIME) and mostly(lambda value: earliest < instant(value) < latest)
        counted_from_zero = field.named("ts|time|timestamp") and all(
            instant(a) <= instant(b) for a, b in pairwise(values)
        )
        return time if since_1973 or counted_from_zero else None
    if mostly(lambda value: instant(value) == AMBIGUOUS) and (spelling := find_spelling([field.values])):
        return time | {"time_format": Guess(spelling.time_format, "the only order that fits the sample")}
    return time if mostly(lambda value: math.isfinite(instant(value))) else None


def is_unsettled_date(field: Field) -> bool:
    """Whether it holds dates such as 03/04/2026 whose order the sample does not show."""
    return {instant(value) for value in field.values[:20]} == {AMBIGUOUS} and not as_time(field)


def _is_measured(field: Field) -> bool:
    return field.numeric and not field.constant and len(field.cells) > 1 and not field.named(names.TIME)
