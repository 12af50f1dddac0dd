"""How large a model can grow. Its tables are allocated at full capacity when it is built, so they tell."""

from typing import Any, NamedTuple

import numpy as np

from streamd.engine.keys import BYTES_PER_KEY, KeyTable
from streamd.engine.model import Model


class Capacity(NamedTuple):
    bytes: int
    keys: dict[str, int]
    """How many each table of ids holds, by the table's name."""


def capacity(model: Model) -> Capacity:
    size, keys, seen = 0, dict[str, int](), set()
    waiting: list[tuple[str, Any]] = [("", model)]
    for name, part in waiting:
        if id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, KeyTable):
            size += part.capacity * BYTES_PER_KEY
            keys.setdefault(name.strip("_"), part.capacity)
        elif isinstance(part, np.ndarray):
            if isinstance(part.base, np.ndarray):
                waiting.append((name, part.base))
            else:
                size += part.nbytes
        elif isinstance(part, tuple | list | dict):
            waiting += [(name, item) for item in (part.values() if isinstance(part, dict) else part)]
        elif type(part).__module__.startswith("streamd."):
            waiting += getattr(part, "__dict__", {}).items()
    return Capacity(size, keys)
