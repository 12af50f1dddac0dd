"""Points as rows. Each has a `name`, a `timestamp`, and the flat objects `tags` and `fields`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from streamd.compiled import Floats
from streamd.events.fields.paths import Steps
from streamd.events.formats.points.objects import Objects
from streamd.events.rows.plain import PlainRows, Rows
from streamd.events.values.columns import Column, as_list

_OBJECTS = ("tags", "fields")


class PointRows(Rows):
    @abstractmethod
    def objects(self, name: str) -> Objects:
        """Of `tags` or `fields`."""

    @abstractmethod
    def other(self, name: str) -> Column:
        """Any other field."""

    def column(self, steps: Steps) -> Column:
        if steps[0] not in _OBJECTS:
            column, rest = self.other(steps[0]), steps[1:]
        elif len(steps) == 1:
            return self.objects(steps[0]).dicts()
        else:
            column, rest = self.objects(steps[0]).members(steps[1:2]).column(), steps[2:]
        if rest and (isinstance(column, list) or column.null_count < len(self)):  # text may hold JSON
            return PlainRows(as_list(column)).column(rest)
        return column

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        """All at once, if they are members of `fields`."""
        names = list(dict.fromkeys(steps[1] for steps in fields if len(steps) == 2 and steps[0] == "fields"))
        if len(names) < len(fields):
            return super().numbers(fields)
        return self.objects("fields").members(names).numbers().reshape(len(self), len(names))

    def events(self) -> list[dict[str, Any]]:
        names = ("name", *_OBJECTS, "timestamp")
        columns = [as_list(self.column((name,))) for name in names]
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
