"""The base of every block of settings, and the value types that they share."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, WithJsonSchema

MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_SPAN = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*")


class Settings(BaseModel):
    """Unknown keys are errors, and nothing changes after loading."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )


def parse_duration(text: Any) -> int:
    """Milliseconds in a duration spelled as Prometheus spells it: `500ms`, `10s`, `1h30m`, `30d`."""
    if not isinstance(text, str) or not text.strip() or _SPAN.sub("", text.strip()):
        raise ValueError(f"{text!r} is not a duration; write a number and a unit (ms, s, m, h, d or w), such as 10m")
    return round(sum(float(number) * MILLISECONDS[unit] for number, unit in _SPAN.findall(text)))


def spell_duration(milliseconds: float) -> str:
    """A duration in its largest unit, to one decimal."""
    unit = next((unit for unit in ("d", "h", "m", "s") if milliseconds >= MILLISECONDS[unit]), "ms")
    return f"{round(milliseconds / MILLISECONDS[unit], 1):g}{unit}"


Duration = Annotated[
    int,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": "string", "pattern": f"^({_SPAN.pattern})+$"}),
]
"""Written with a unit, held as milliseconds."""

Size = Annotated[ByteSize, Field(gt=0)]
"""Written as `512MiB`, held as bytes."""
