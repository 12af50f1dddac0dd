"""The fields of a sample that have no role yet."""

from collections.abc import Callable, Iterable, Iterator

from streamd.offline.draft import names
from streamd.offline.draft.field import NEARLY_ALL, Field
from streamd.offline.files.amounts import split_amount

CONSTANT = "never changes"
BOOKKEEPING = "bookkeeping"
UNREADABLE = "written with units or marks that only a table's cells may have, or that could mean two numbers"
MOST_FEATURES = 1024
_SECONDS_TO_1973 = 1e8  # a smaller number that is named as a time is a duration


class Free:
    """Each field serves in one role, or is left out for one reason."""

    def __init__(self, fields: list[Field]) -> None:
        self._fields = fields
        self._left_out: dict[Field, str] = {}

    def __iter__(self) -> Iterator[Field]:
        return iter(self._fields)

    def named(self, pattern: str) -> list[Field]:
        return [field for field in self if field.cells and field.named(pattern)]

    def take(self, choices: list[Field]) -> Field | None:
        self.take_all(choices[:1])
        return choices[0] if choices else None

    def take_all(self, fields: Iterable[Field]) -> list[str]:
        taken = dict.fromkeys(fields)
        self._fields = [field for field in self if field not in taken]
        return [field.path for field in taken]

    def leave_out(self, why: str, test: Callable[[Field], bool]) -> None:
        found = list(filter(test, self))
        self.take_all(found)
        self._left_out |= dict.fromkeys(found, why)

    def measurements(self) -> list[Field]:
        return [field for field in self if field.numeric and not field.is_id][:MOST_FEATURES]

    def unused(self) -> dict[str, list[str]]:
        """Every field with no role, by the reason."""
        paths: dict[str, list[str]] = {}
        for field, why in (self._left_out | {field: _why_unused(field) for field in self}).items():
            paths.setdefault(why, []).append(field.path)
        return paths


def is_bookkeeping(field: Field) -> bool:
    if not field.numeric:
        return False
    another_time = field.named(names.TIME) and max(field.numbers[field.numbers > 0], default=0) > _SECONDS_TO_1973
    row_index = field.steps == ("column1",) and sorted(field.numbers) == list(range(field.events))
    return field.named(names.BOOKKEEPING) or another_time or row_index


def _why_unused(field: Field) -> str:
    if not field.cells:
        return "a list"
    if field.constant:
        return CONSTANT
    if field.is_id:
        return "an id"
    if field.numeric:
        return "no role for it"
    if field.named(names.TIME) and len(str(field.values[0])) > len("12:00:00 PM"):
        return "if this is the time, give it as `time`, with a `time_format`"
    amounts = [split_amount(value) for value in field.counts if isinstance(value, str) and not value.isdigit()]
    return UNREADABLE if sum(bool(one and one.set_off) for one in amounts) > NEARLY_ALL * len(amounts) else "text"
