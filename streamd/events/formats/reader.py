"""What a format provides."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamd.compiled import Flags, Ints
from streamd.errors import StreamdError
from streamd.events import limits
from streamd.events.batch import Records
from streamd.events.blobs import as_array, bounds
from streamd.events.fields.paths import Steps
from streamd.events.texts import present
from streamd.events.values.columns import Column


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

    def rehearse(self) -> None:  # noqa: B027
        """Compile any kernels now, and not at the first record."""


@dataclass(frozen=True)
class Wanted:
    """Everything that a pipeline reads from an event."""

    paths: frozenset[Steps]

    def whole(self, path: Steps) -> bool:
        return path in self.paths

    def reaches(self, path: Steps) -> bool:
        """Whether it is read, or something within it is."""
        return any(steps[: len(path)] == path for steps in self.paths)


class NoColumnsError(Exception):
    """A schema, or what is wanted of it, needs the parser of single records."""


class Columns(ABC):
    """Decodes many records of one schema at once."""

    def __init__(self) -> None:
        self.conversions: dict[Steps, Callable[[pa.Array], Column]] = {}
        """For the fields that the table holds in a plainer type than their own."""

    @abstractmethod
    def parse(self, payloads: pa.Array) -> tuple[pa.RecordBatch, Flags]:
        """A row for each, and which rows are sound. A bad payload may instead raise ValueError for them all."""

    @abstractmethod
    def refused(self, payloads: pa.Array) -> list[int]:
        """Of payloads that `parse` failed on, those at fault."""


class Parser(ABC):
    """Of one schema from a registry. Making one raises `BadRecordError` if the schema is bad."""

    @abstractmethod
    def parse(self, payload: bytes) -> Any:
        """What follows a record's schema id, as plain values."""

    def lead_size(self, payload: bytes) -> int:
        """How many of a payload's bytes say which of the schema's types it is."""
        return 0

    @abstractmethod
    def columns(self, lead: bytes, wanted: Wanted) -> Columns:
        """Raises `NoColumnsError` if there can be none."""


def readable(records: Records) -> tuple[pa.LargeBinaryArray, Ints]:
    """The values that are not null, empty or too large, and which records they are of."""
    values = as_array(records.values)
    sizes = np.diff(bounds(values))
    places = np.flatnonzero((sizes > 0) & (sizes <= limits.RECORD_BYTES))
    if values.null_count:
        places = places[present(values)[places]]
    return values if len(places) == len(values) else values.take(places), places


def import_extra(name: str) -> Any:
    """The module of a format whose library is an optional extra of the same name."""
    try:
        return importlib.import_module(f"streamd.events.formats.{name}")
    except ImportError as error:
        raise StreamdError(f"reading {name} needs an extra: pip install 'streamd[{name}]' ({error})") from None
