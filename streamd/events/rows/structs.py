"""The quick way through JSON: structs made from the schema, so that the parser skips every field that is not wanted."""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import repeat, starmap
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import astuple

from streamd.compiled import Floats, Ints
from streamd.events.fields.paths import Index, Steps, opened
from streamd.events.rows.plain import PlainRows, pick
from streamd.events.values.numbers import number, read_numbers

SLICE = 200
"""Records that are parsed before their values are copied out, so that their objects stay in the processor's cache."""
_ABSENT_BITS = np.uint64(0x7FF8_0000_0000_0001)
_ABSENT = _ABSENT_BITS.view(np.float64).item()
"""A missing number: a NaN whose last bit tells it from any that a producer can write."""


class _Block(NamedTuple):
    """Numbers of one struct: where it is, their places in it, and their columns in the matrix."""

    parent: Steps
    places: list[int] | slice
    columns: list[int] | slice


class Shape:
    """The wanted fields of one JSON object. The parser converts those wanted only as `numbers`, which come first."""

    def __init__(self, numbers: Collection[Steps], others: Collection[Steps]) -> None:
        self.numbers: list[str] = []
        self.children: dict[str, Shape] = {}
        types: dict[str, tuple[Any, Any]] = {}
        for name in dict.fromkeys(steps[0] for steps in (*numbers, *others)):
            inner_numbers, inner_others = ([s[1:] for s in group if s[0] == name] for group in (numbers, others))
            inner = inner_numbers + inner_others
            if not inner_others and not any(inner):
                self.numbers.append(name)
                types[name] = float | bool | None, _ABSENT
            elif all(inner) and all(can_name(steps[0]) for steps in inner):
                child = self.children[name] = Shape(inner_numbers, inner_others)
                types[name] = child.struct | list[msgspec.Raw] | str | int | float | bool | None, child.blank
            else:
                types[name] = Any, None
        self.others = [name for name in types if name not in self.numbers and name not in self.children]
        self.attributes = {name: f"field{place}" for place, name in enumerate(dict.fromkeys([*self.numbers, *types]))}
        fields = [(attribute, *types[name]) for name, attribute in self.attributes.items()]
        rename = {attribute: name for name, attribute in self.attributes.items()}
        self.struct: Any = msgspec.defstruct("Event", fields, rename=rename, frozen=True, eq=False, gc=False)
        self.blank: Any = self.struct()
        # Anything packs as `?`. The pad keeps each row's numbers aligned.
        rest = len(fields) - len(self.numbers)
        self.row = struct.Struct(f"@{len(self.numbers)}d{rest}?{-rest % 8}x")
        self._plans: dict[Sequence[Steps], tuple[list[_Block], list[int]]] = {}

    def adopt(self, other: Any, loose: "Shape") -> Any:
        """This shape's struct for one of `loose`, a shape with the same fields that converts none of them."""
        if loose is self:
            return other
        if type(other) is not loose.struct:
            return self.unpack(other)
        values = list(map(getattr, repeat(other), map(loose.attributes.__getitem__, self.attributes)))
        return self._filled(values, lambda name, value: self.children[name].adopt(value, loose.children[name]))

    def unpack(self, value: Any) -> Any:
        """This shape's struct for what stands in its place: text that holds a JSON object, or else nothing."""
        if not isinstance(members := opened(value), dict):
            return self.blank
        values = list(map(members.get, self.attributes))
        return self._filled(values, lambda name, value: self.children[name].unpack(value))

    def _filled(self, values: list[Any], child_struct: Callable[[str, Any], Any]) -> Any:
        for place in range(len(self.numbers)):
            if type(value := values[place]) is not float:
                values[place] = _ABSENT if (value := number(value)) is None else value
        for name in self.children:
            place = list(self.attributes).index(name)
            values[place] = child_struct(name, values[place])
        return self.struct(*values)

    def find(self, steps: Steps) -> "Shape | None":
        """The shape of the struct at `steps`, if that is a struct."""
        if not steps:
            return self
        return self.children[steps[0]].find(steps[1:]) if steps[0] in self.children else None

    def pack(self, structs: list[Any]) -> bytes:
        """A row of doubles for each struct, which begins with its `numbers`."""
        try:
            return b"".join(starmap(self.row.pack, map(astuple, structs)))
        except struct.error:  # a null
            rows = ([_ABSENT if value is None else value for value in row] for row in map(astuple, structs))
            return b"".join(starmap(self.row.pack, rows))

    def plan(self, fields: Sequence[Steps]) -> tuple[list[_Block], list[int]]:
        """The blocks that hold some of `fields` as numbers, and the columns of the rest."""
        if not (plan := self._plans.get(fields)):
            places: dict[Steps, dict[int, int]] = {}
            rest = []
            for column, steps in enumerate(fields):
                if (shape := self.find(steps[:-1])) and steps[-1] in shape.numbers:
                    places.setdefault(steps[:-1], {})[column] = shape.numbers.index(steps[-1])
                else:
                    rest.append(column)
            blocks = [_Block(parent, _run(list(found.values())), _run(list(found))) for parent, found in places.items()]
            plan = self._plans[fields] = blocks, rest
        return plan


def can_name(name: str) -> bool:
    """Whether a struct's field can stand for this JSON name: msgspec refuses those that need escapes."""
    return not isinstance(name, Index) and name.isprintable() and '"' not in name and "\\" not in name


def _run(places: list[int]) -> list[int] | slice:
    """A slice if one will do, since numpy copies it several times faster."""
    return slice(places[0], places[-1] + 1) if places == list(range(places[0], places[-1] + 1)) else places


class StructRows(PlainRows):
    """Keeps no struct: it copies what they hold into columns."""

    def __init__(self, structs: list[Any], shape: Shape) -> None:
        super().__init__([])
        self._shape, self._size = shape, 0
        self._packed: defaultdict[Steps, bytearray] = defaultdict(bytearray)
        """The rows of each struct that has numbers, by where it is."""
        self._columns.clear()
        self.extend(structs)

    def __len__(self) -> int:
        return self._size

    def extend(self, values: list[Any]) -> None:
        self._copy(values, self._shape, ())
        self._size += len(values)

    def take(self, rows: Ints) -> Self:
        taken = type(self)([], self._shape)
        taken._size = len(rows)
        taken._columns = {steps: pick(column, rows) for steps, column in self._columns.items()}
        taken._packed |= {parent: bytearray(self._rows(parent)[rows]) for parent in self._packed}
        return taken

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        blocks, rest = self._shape.plan(fields)
        matrix = np.empty((len(self), len(fields)))
        for parent, places, columns in blocks:
            rows = self._rows(parent)
            matrix[:, columns] = rows[:, places] if isinstance(places, slice) else rows.take(places, axis=1)
        for column in rest:
            matrix[:, column] = read_numbers(self.column(fields[column]))
        matrix[np.isnan(matrix)] = np.nan  # the same bits, however a record was parsed
        return matrix

    def _copy(self, structs: list[Any], shape: Shape, at: Steps) -> None:
        if shape.numbers:
            self._packed[at] += shape.pack(structs)
        for name in shape.others:
            self._columns.setdefault((*at, name), []).extend(map(attrgetter(shape.attributes[name]), structs))
        for name, child in shape.children.items():
            values = list(map(attrgetter(shape.attributes[name]), structs))
            if set(map(type, values)) != {child.struct}:
                values = [value if type(value) is child.struct else child.unpack(value) for value in values]
            self._copy(values, child, (*at, name))

    def _rows(self, parent: Steps) -> Floats:
        shape = self._shape.find(parent)
        assert shape
        return np.frombuffer(self._packed[parent]).reshape(-1, shape.row.size // 8)

    def _read(self, steps: Steps) -> list[Any]:
        if not (shape := self._shape.find(steps[:-1])):
            return super()._read(steps)
        numbers = self._rows(steps[:-1])[:, shape.numbers.index(steps[-1])]
        return list(np.where(numbers.view(np.uint64) == _ABSENT_BITS, np.array(None), numbers))
