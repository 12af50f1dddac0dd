"""What a format provides."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from streamd.errors import StreamdError


class BadRecordError(Exception):
    """A record, or one event of it, cannot be parsed. The message never quotes the payload."""


@dataclass(slots=True)
class Deletion:
    """A record that has a value, and yet means what a tombstone means."""

    row: Any


class Reader(ABC):
    expanded = 0
    """The bytes that the last record came to beyond its own, by decompression or by sharing values among events."""

    @abstractmethod
    def read(self, value: bytes) -> list[Any] | Deletion:
        """The record's events, with a `BadRecordError` in place of each bad one. Raises it if all are lost."""


def import_extra(name: str) -> Any:
    """The module of a format whose library is an optional extra of the same name."""
    try:
        return importlib.import_module(f"streamd.events.formats.{name}")
    except ImportError as error:
        raise StreamdError(f"reading {name} needs an extra: pip install 'streamd[{name}]' ({error})") from None
