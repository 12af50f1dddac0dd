"""Numbers written for people: `1.200,25`, `$4,070.50`, `(1,200.50)`, `40.1-`, `20.8%`, and `1.43 s` among `610 ms`."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from streamd.events.values.columns import each_distinct
from streamd.events.values.numbers import NOT_A_NUMBER, number

_MOSTLY = 0.8
_MANY = 10
"""With fewer distinct values than this, `5xx` and `15m` are more likely names than amounts."""
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+−]?)(?:(?P<currency>{_CURRENCY})\s*)?(?P<inner>[-−]?)(?P<open>\()?"
    r"(?P<digits>\.?\d(?:[\d.,'\s]{0,40}\d)?(?:[eE][-+]?\d+)?|(?(currency)-|(?!)))"
    r"(?P<trailing>[-−](?!\S))?(?P<gap>\s?)(?P<unit>(?:[^\W\d]|[%‰°$€£¥₹₩₽₺₪])[^\d()]{0,15})?(?(open)\))",
)
_is_plain = re.compile(r"(?:[+.\deE\n]|-(?=[.\d]))*+").fullmatch
_MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}  # as dashboards shorten counts


class Marks(NamedTuple):
    """A way to mark decimals and thousands."""

    pattern: str
    grouping: str
    """A pattern for the marks between thousands."""
    decimal: str

    def fits(self, digits: str) -> bool:
        return re.match(self.pattern, digits) is not None

    def plain(self, digits: str) -> str:
        return re.sub(self.grouping, "", digits).replace(self.decimal, ".")


def _marks(thousands: str, decimal: str) -> Marks:
    grouping = f"[{thousands}' \xa0\u202f]"
    return Marks(rf"^[-+]?(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)([{decimal}]\d+([eE][-+]?\d+)?)?$", grouping, decimal)


DECIMAL_COMMA, DECIMAL_POINT = _marks(".", ","), _marks(",", ".")


class Amount(NamedTuple):
    sign: str
    digits: str
    unit: str
    set_off: bool
    """Whether a space or a symbol shows that the unit is no part of a name."""


def split_amount(cell: str) -> Amount | None:
    """Accountants put a loss in brackets or its minus last, and write `$ -` for nothing."""
    bracketed = cell.startswith("(") and cell.endswith(")")
    if not (parts := _AMOUNT.fullmatch(cell[1:-1].strip() if bracketed else cell)):
        return None
    negative = bracketed or parts["open"] or parts["inner"] or parts["trailing"] or parts["sign"] not in ("", "+")
    unit = " ".join(filter(None, (parts["unit"], parts["currency"])))
    digits = "0" if parts["digits"] == "-" else parts["digits"]
    return Amount("-" if negative else "", digits, unit, bool(parts["gap"]) or not unit.isalpha())


@dataclass(frozen=True)
class Notation:
    """How one column writes its numbers."""

    marks: Marks | None = None
    """None if the first rows leave it open; then only a cell that settles it alone is read."""
    unit: str = ""
    """Cells in other units are converted to it."""
    plain: bool = True
    """Whether the first rows need no respelling."""
    evident: bool = False
    """Whether the column holds numbers even if nobody says so."""

    def respell(self, cells: pa.Array) -> pa.Array:
        """As plain numbers. A cell that cannot be read stays as it is."""
        if self.plain:
            with suppress(pa.ArrowInvalid):
                cells.cast(pa.float64())
                return cells
        if marks := self.marks:
            fitting = pc.match_substring_regex(cells, marks.pattern).fill_null(True)
            plain = pc.replace_substring(pc.replace_substring_regex(cells, marks.grouping, ""), marks.decimal, ".")
        else:
            fitting, plain = pc.match_substring_regex(cells, r"^-?\d+(\.\d+)?$").fill_null(True), cells
        others = pc.invert(fitting)
        respelled = each_distinct(cells.filter(others), self._respell_one, object)
        return pc.replace_with_mask(plain, others, pa.array(respelled, pa.string()))

    def _respell_one(self, cell: str) -> str:
        if not (amount := split_amount(cell)) or not (factor := _factor(amount.unit, self.unit)):
            return cell
        choices = [self.marks] if self.marks else [DECIMAL_POINT, DECIMAL_COMMA]
        readings = [marks.plain(amount.digits) for marks in choices if marks.fits(amount.digits)]
        if "," not in amount.digits and self.marks is not DECIMAL_COMMA:
            readings = readings[:1] or [amount.digits]
        if len(set(readings)) != 1:
            return cell
        return amount.sign + (readings[0] if factor == 1 else f"{(number(readings[0]) or 0) * factor:.12g}")


def find_notations(columns: Sequence[Sequence[str]]) -> list[Notation]:
    """From the filled cells of the first rows. Where a column leaves its marks open, the others may settle them."""
    texts = list(map("\n".join, columns))
    if not any("," in text for text in texts):  # a table may be wide, and its plain columns then tell nothing more
        columns = [cells[:_MANY] if _is_plain(text) else cells for cells, text in zip(columns, texts, strict=True)]
    amounts = [[split_amount(cell) for cell in set(cells) if number(cell) is not None] for cells in columns]
    found = [[amount for amount in column if amount] for column in amounts]
    numeric = [len(some) * 2 > len(every) for some, every in zip(found, amounts, strict=True)]
    settled = [_settled_marks(some) if wanted else set() for some, wanted in zip(found, numeric, strict=True)]
    shared = set().union(*settled)
    notations = []
    for cells, some, every, own in zip(columns, found, amounts, settled, strict=True):
        marks = next(iter(choices)) if len(choices := own or shared) == 1 else None
        notations.append(_notation(cells, some, len(every), marks))
    return notations


def _notation(cells: Sequence[str], amounts: list[Amount], distinct: int, marks: Marks | None) -> Notation:
    if len(amounts) * 2 <= distinct:
        return Notation(marks)
    units = Counter(amount.unit for amount in amounts)
    unit = min(units, key=lambda unit: (-units[unit], unit))
    if len(units) > 1:
        unit = _without_magnitude(unit)[1]
    readable = [a for a in amounts if _factor(a.unit, unit) and (marks or DECIMAL_POINT).fits(a.digits)]
    evident = len(readable) >= _MOSTLY * distinct and (distinct >= _MANY or all(a.set_off for a in readable))
    plain = marks is not DECIMAL_COMMA and NOT_A_NUMBER not in map(number, cells)
    return Notation(marks, unit, plain, evident)


def _settled_marks(amounts: list[Amount]) -> set[Marks]:
    """`12,5` or `1,200.25` settles them, and so does `$1,200`; `1,200` alone could be either."""
    found = set()
    for amount in amounts:
        point, comma = DECIMAL_POINT.fits(amount.digits), DECIMAL_COMMA.fits(amount.digits)
        if point and (not comma or amount.unit in ("$", "£")):
            found.add(DECIMAL_POINT)
        elif comma and not point and "," in amount.digits:  # or 10.100.200.100 would be a number
            found.add(DECIMAL_COMMA)
    return found


@lru_cache(1024)
def _factor(unit: str, wanted: str) -> float | None:
    """How many of `wanted` make one `unit`; None if they measure different things. A bare number is taken as it is."""
    if unit in (wanted, ""):
        return 1.0
    (size, rest), (wanted_size, wanted_rest) = _without_magnitude(unit), _without_magnitude(wanted)
    if rest == wanted_rest:
        return size / wanted_size
    if not all(re.fullmatch(r"[^\W\d]+(/[^\W\d]+)?", name) for name in (unit, wanted)):
        return None  # Pint evaluates expressions, and these are names
    from pint import PintError

    try:
        zero, one = _registry().Quantity([0, 1], unit.replace("KB", "kB")).m_as(wanted.replace("KB", "kB"))
    except (PintError, ValueError):
        return None
    return None if zero else float(one)


def _without_magnitude(unit: str) -> tuple[float, str]:
    first, _, rest = unit.partition(" ")
    return (_MAGNITUDES[first], rest) if first in _MAGNITUDES else (1.0, unit)


@cache
def _registry() -> Any:
    from pint import UnitRegistry  # slow to import, and needed only where a column mixes units

    return UnitRegistry()
