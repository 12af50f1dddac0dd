"""Reading a path from rows as a number, a text, a key or a time, whatever format the rows came in."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamd.compiled import Flags, Floats, Ints
from streamd.events import limits
from streamd.events.derive.evaluate import Evaluation
from streamd.events.derive.terms import Term
from streamd.events.fields.paths import Root, Route, Steps, parse_path
from streamd.events.fields.where import Test
from streamd.events.rows.plain import Rows
from streamd.events.schema import RECORD_KEY
from streamd.events.texts import Texts, present
from streamd.events.values.columns import Column, Faults, as_list, each_distinct, is_text
from streamd.events.values.ids import composed, read_texts, too_long, typed, without_empty
from streamd.events.values.keys import join_parts, name_members, name_scalars
from streamd.events.values.numbers import NOT_A_NUMBER, number
from streamd.events.values.times import AMBIGUOUS, read_times


class Layer(NamedTuple):
    """One place to look for each of some numbers. A later layer fills in what the earlier ones left missing."""

    root: Root
    columns: list[int]
    fields: tuple[Steps, ...]


def plan_layers(paths: Sequence[str]) -> list[Layer]:
    groups: dict[tuple[int, Root], dict[int, Steps]] = {}
    for column, path in enumerate(paths):
        for choice, (root, steps) in enumerate(parse_path(path).routes):
            groups.setdefault((choice, root), {})[column] = steps
    return [Layer(root, list(group), tuple(group.values())) for (_, root), group in sorted(groups.items())]


class Fields:
    """The fields of some rows. Each method notes in `faults` the rows that it cannot read."""

    def __init__(self, roots: dict[Root, Rows], derived: Mapping[str, Term] = {}) -> None:
        self.roots, self.derived = roots, derived
        self.size = len(roots["event"])
        self.faults = Faults()

    def deleted_ids(self) -> Texts | None:
        """For each row that is a tombstone, whom it deletes; None if no row can be one."""
        return pa.array(self.roots["deleted"].column(()), pa.string()) if "deleted" in self.roots else None

    def take(self, rows: Ints) -> "Fields":
        return Fields({root: source.take(rows) for root, source in self.roots.items()}, self.derived)

    def first_present(self, routes: Sequence[Route]) -> Column:
        column = self.roots[routes[0].root].column(routes[0].steps)
        for root, steps in routes[1:]:
            missing = _count_missing(column)
            if not missing:
                break
            other = self.roots[root].column(steps)
            if _count_missing(other) == self.size:
                continue
            if missing == self.size:
                column = other
            else:
                pairs = zip(as_list(column), as_list(other), strict=True)
                column = [b if (a is None or a == "") and b is not None and b != "" else a for a, b in pairs]
        return column

    def column(self, path: str) -> Column:
        """Of a field, or of a derived name."""
        return Derivation(self).column(self.derived[path]) if path in self.derived else self.field(path)

    def field(self, path: str) -> Column:
        return self.first_present(parse_path(path).routes)

    def matches(self, path: str, test: Test) -> Flags:
        texts, unspelled = read_texts(self.column(path))
        matched: Flags = each_distinct(texts, test, np.bool_)
        if unspelled:  # an object or a list is present, and equals nothing
            matched[[row for row, _ in unspelled]] = test("")
        return matched

    def numbers(self, paths: Sequence[str], layers: Sequence[Layer]) -> tuple[Floats, bool]:
        """The matrix, and whether it is certain to have no missing value."""
        if not layers:
            return np.empty((self.size, 0)), True
        if len(layers[0].columns) == len(paths):
            matrix, layers = self.roots[layers[0].root].numbers(layers[0].fields), layers[1:]
            if matrix.max(initial=0) <= limits.MAGNITUDE and matrix.min(initial=0) >= -limits.MAGNITUDE:
                return matrix, True
        else:
            matrix = np.full((self.size, len(paths)), np.nan)
        for root, columns, fields in layers:
            found = matrix[:, columns]
            if (missing := np.isnan(found)).any():
                matrix[:, columns] = np.where(missing, self.roots[root].numbers(fields), found)
        for cell in np.flatnonzero((matrix > limits.MAGNITUDE) | (matrix < -limits.MAGNITUDE)).tolist():
            row, column = divmod(cell, len(paths))
            unfit = abs(matrix.item(cell)) == NOT_A_NUMBER
            fault = "is not a finite number" if unfit else f"is a number beyond ±{limits.MAGNITUDE:g}"
            self.faults.setdefault(row, f"`{paths[column]}` {fault}")
        return matrix, False

    def says_nan(self, path: str) -> Flags:
        """The rows whose producer wrote NaN, as opposed to nothing."""
        found = np.zeros(self.size, np.bool_)
        for root, steps in parse_path(path).routes:
            if _count_missing(column := self.roots[root].column(steps)) < self.size:
                found |= [math.isnan(number(value) or 0.0) for value in as_list(column)]
        return found

    def texts(self, path: str) -> Texts:
        return self._texts(path, self.column(path))

    def ids(self, path: str) -> Texts:
        return self._short(self.texts(path), (path,))

    def key(self, paths: Sequence[str]) -> Texts:
        parts = [self._key_part(path, named=len(paths) > 1) for path in paths]
        return self._short(join_parts(parts) if len(parts) > 1 else parts[0], paths)

    def times(self, path: str, pattern: str | None, default: Ints | None) -> Ints:
        times = read_times(self.column(path), pattern)
        if default is not None:
            times = np.where(np.isnan(times), default, times)
        if not (valid := np.isfinite(times)).all():
            self.faults.add(np.isnan(times), f"no field `{path}`")
            self.faults.add(
                times == AMBIGUOUS,
                f"`{path}` is a date that may put the day or the month first; set `time_format` to day_first "
                "or month_first",
            )
            unfit = "does not match `time_format`" if pattern else "is not a time; if it is a date, set `time_format`"
            self.faults.add(~valid, f"`{path}` {unfit}")
            times = np.where(valid, times, 0)
        return times.astype(np.int64)

    def whole(self, path: str) -> list[Any]:
        """Values as they are, fit to be written as JSON."""
        values = list(as_list(self.column(path)))
        if not set(map(type, values)) <= _SCALARS:
            for row, value in enumerate(values):
                if fault := _why_not_json(value, limits.NESTING):
                    self.faults.setdefault(row, f"`{path}` {fault}")
        return values

    def _key_part(self, path: str, named: bool) -> Texts:
        column = typed(self.column(path))
        if not isinstance(column, list) and pa.types.is_nested(column.type):
            column = as_list(column)
        objects = isinstance(column, list) and dict in set(map(type, column))
        texts = self._texts(path, [None if type(value) is dict else value for value in column] if objects else column)
        if named:
            texts = name_scalars(path, texts)
        if objects:
            spelled = texts.to_pylist()
            for row, value in enumerate(column):
                try:
                    if type(value) is dict:
                        spelled[row] = name_members(path, value)
                except ValueError as error:
                    self.faults.setdefault(row, f"`{path}` {error}")
            texts = pa.array(spelled, pa.string())
        if texts.null_count:
            self.faults.add(~present(texts), f"no field `{path}`")
        return texts if path == RECORD_KEY else composed(texts)  # a record's key also chose its partition

    def _texts(self, path: str, column: Column) -> Texts:
        texts, unspelled = read_texts(column)
        for row, fault in unspelled:
            self.faults.setdefault(row, f"`{path}` {fault}")
        return texts

    def _short(self, texts: Texts, paths: Sequence[str]) -> Texts:
        if (long := too_long(texts)) is not None:
            self.faults.add(long, f"`{', '.join(paths)}` is longer than {limits.ID_BYTES} bytes")
        return texts


class Derivation(Evaluation):
    """Of terms on some fields. A field that cannot be read is a fault of its row."""

    def __init__(self, fields: Fields, known: dict[Term, Floats] | None = None) -> None:
        super().__init__(fields.size, known or {})
        self._fields = fields

    def read_numbers(self, path: str) -> Floats:
        return self._fields.numbers([path], plan_layers([path]))[0][:, 0]

    def read_texts(self, path: str) -> Texts:
        return composed(self._fields._texts(path, self._fields.field(path)))


_SCALARS = frozenset({str, int, float, bool, type(None)})


def _count_missing(column: Column) -> int:
    if isinstance(column, list):
        return 0 if all(column) else column.count(None) + column.count("")
    return int((without_empty(column) if is_text(column) else column).null_count)


def _why_not_json(value: Any, depth: int) -> str | None:
    if not isinstance(value, dict | list):
        return None if type(value) in _SCALARS or _can_encode(value) else "cannot be written as JSON"
    if not depth:
        return f"is nested more than {limits.NESTING} deep"
    if isinstance(value, dict) and not all(type(name) in (str, int) for name in value):
        return "cannot be written as JSON"
    members = value.values() if isinstance(value, dict) else value
    return next(filter(None, (_why_not_json(member, depth - 1) for member in members)), None)


def _can_encode(value: Any) -> bool:
    try:
        return bool(msgspec.json.encode(value))
    except (TypeError, ValueError):
        return False
