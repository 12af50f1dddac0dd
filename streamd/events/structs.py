"""The quick way through JSON: structs made from the schema, so that the parser skips every field that is not wanted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import attrgetter, iadd
from typing import Any, Self

import msgspec
import numpy as np

from streamd.events.numbers import number, read_numbers
from streamd.events.paths import Steps
from streamd.events.rows import PlainRows, pick
from streamd.learn.compiled import Floats, Ints


class Shape:
    """The wanted fields of one JSON object. Fields wanted only as numbers are parsed as numbers."""

    def __init__(self, numbers: Collection[Steps], others: Collection[Steps]) -> None:
        names = list(dict.fromkeys(steps[0] for steps in (*others, *numbers)))
        self.attributes = {name: f"field{place}" for place, name in enumerate(names)}
        self.numbers: set[str] = set()
        self.children: dict[str, Shape] = {}
        fields: list[tuple[str, Any, Any]] = []
        for name, attribute in self.attributes.items():
            inner_numbers, inner_others = ([s[1:] for s in group if s[0] == name] for group in (numbers, others))
            inner = inner_numbers + inner_others
            if not inner_others and not any(inner):
                self.numbers.add(name)
                fields.append((attribute, float | bool | None, None))
            elif all(inner) and all(can_name(steps[0]) for steps in inner):
                child = self.children[name] = Shape(inner_numbers, inner_others)
                fields.append((attribute, child.struct | None, child.blank))
            else:
                fields.append((attribute, Any, None))
        rename = {attribute: name for name, attribute in self.attributes.items()}
        self.struct: Any = msgspec.defstruct("Event", fields, rename=rename, frozen=True, eq=False, gc=False)
        self.blank = self.struct()
        self.readers: dict[Sequence[Steps], list[_Reader]] = {}

    def conform(self, plain: Any) -> Any:
        """The struct for a value that the typed parser refused."""
        if not isinstance(plain, dict):
            return self.blank
        values = []
        for name in self.attributes:
            value = plain.get(name)
            if name in self.children:
                value = self.children[name].conform(value)
            values.append(number(value) if name in self.numbers else value)
        return self.struct(*values)

    def find(self, steps: Steps) -> "Shape | None":
        """The shape of the struct at `steps`, if that is a struct."""
        if not steps:
            return self
        return self.children[steps[0]].find(steps[1:]) if steps[0] in self.children else None


def can_name(name: str) -> bool:
    """Whether a struct's field can stand for this JSON name: msgspec refuses those that need escapes."""
    return name.isprintable() and '"' not in name and "\\" not in name


@dataclass(slots=True)
class _Reader:
    """Some numbers that sit side by side in one struct."""

    parent: Steps
    columns: list[int]
    attributes: list[str]


class StructRows(PlainRows):
    def __init__(self, structs: list[Any], shape: Shape) -> None:
        super().__init__(structs)
        self._shape = shape

    def take(self, rows: Ints) -> Self:
        return type(self)(pick(self.column(()), rows), self._shape)

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        if fields not in self._shape.readers:
            self._shape.readers[fields] = self._plan(fields)
        matrix = np.empty((len(self), len(fields)))
        for reader in self._shape.readers[fields]:
            if not reader.attributes:
                matrix[:, reader.columns[0]] = read_numbers(self.column(reader.parent))
                continue
            values: Any = map(attrgetter(*reader.attributes), self.column(reader.parent))
            if len(reader.columns) > 1:
                values = reduce(iadd, values, [])
            block = np.fromiter(values, np.float64, len(self) * len(reader.columns)).reshape(-1, len(reader.columns))
            if len(reader.columns) == len(fields):
                return block
            matrix[:, reader.columns] = block
        return matrix

    def _plan(self, fields: Sequence[Steps]) -> list[_Reader]:
        typed: dict[Steps, _Reader] = {}
        untyped = []
        for column, steps in enumerate(fields):
            shape = self._shape.find(steps[:-1])
            if shape and steps[-1] in shape.numbers:
                reader = typed.setdefault(steps[:-1], _Reader(steps[:-1], [], []))
                reader.columns.append(column)
                reader.attributes.append(shape.attributes[steps[-1]])
            else:
                untyped.append(_Reader(steps, [column], []))
        return [*typed.values(), *untyped]

    def _read(self, steps: Steps) -> list[Any]:
        if not (shape := self._shape.find(steps[:-1])):
            return super()._read(steps)
        values = list(map(attrgetter(shape.attributes[steps[-1]]), self.column(steps[:-1])))
        if (child := shape.children.get(steps[-1])) and not all(values):
            return [value or child.blank for value in values]
        return values
