"""Opens a file of any format, which its content tells."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain, compress
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from streamd.errors import StreamdError
from streamd.events.files.chunk import Chunk
from streamd.events.files.columns import columns_for, paths_in, respell
from streamd.events.files.delimited import Delimited
from streamd.events.files.layout import Layout, find_layout
from streamd.events.files.source import UNICODE, Block, Source
from streamd.events.schema import Schema

_CELLS_PER_CHUNK = 300_000
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in through `zstdcat`",
    b"\xfd7zXZ": "compressed with xz; pipe it in through `xzcat`",
    b"BZh91AY": "compressed with bzip2; pipe it in through `bzcat`",
    b"Obj\x01": "an Avro container; convert it to Parquet or JSON Lines",
    b"ARROW1": "an Arrow file; convert it to Parquet",
}
_JSON_LINES = re.compile(rb'(?:.*\n){0,3}?\s*\[?\s*\{\s*["}]')
# One array, or objects that are each spread over lines.
_JSON_DOCUMENT = re.compile(rb'\s*(?:\{[ \t]*\n\s+"|\[\s*\]\s*\Z|\[\s*\{(?!.*\][ \t]*\n\s*[\[{]))')


@contextmanager
def open_file(name: str, schemas: Sequence[Schema] = ()) -> Iterator["File"]:
    """`-` is standard input. `schemas` tell what will be read from it."""
    with ExitStack() as stack:
        source = Source(name, stack)
        try:
            yield File(source, schemas, stack)
        except duckdb.Error as error:
            cause = re.sub(r"""^[\w ]+Error: | (in file|file) ["'].*?["']""", "", str(error).partition("\n")[0])
            raise StreamdError(f"cannot read {source.name}: {cause}") from None


class File:
    def __init__(self, source: Source, schemas: Sequence[Schema], stack: ExitStack) -> None:
        self.name, self._source, self._stack = source.name, source, stack
        self._wanted = columns_for(chain.from_iterable(map(paths_in, schemas)))
        self.columns: list[str] | None = None
        """None where each row is a record with fields of its own."""
        self.layout: Layout | None = None
        """Of CSV and TSV."""
        self.unit = "line"
        """What `Chunk.lines` counts."""
        self._query: duckdb.DuckDBPyRelation | None = None
        self._rows_read = self._rows = 0
        for magic, what in _UNREADABLE.items():
            if source.head.startswith(magic):
                raise StreamdError(f"{self.name} is {what}")
        if source.head.startswith(b"PAR1"):
            query = self._read("read_parquet($path, hive_partitioning = false)", source.on_disk())
            self.columns = respell(query.columns, self._wanted, self.name)
            self._rows = query.shape[0]
        else:
            self._open_text(any(schema.format == "influx" for schema in schemas))

    @property
    def share_read(self) -> float | None:
        """None if the size is unknown."""
        return self._rows_read / self._rows if self._rows else self._source.share_read

    def chunks(self, every_column: bool = False) -> Iterator[Chunk]:
        """The rows, once. Unless told otherwise, a table has only the columns that the schemas read."""
        names = list(enumerate(self.columns or ()))
        places = {name: place for place, name in names if every_column or name in self._wanted}
        places = places or {name: place for place, name in names[:1]}
        if self.layout:
            return Delimited(self.layout, self._database, self._source.scratch()).chunks(self._blocks, places)
        if self._query is not None:
            return self._queried(self._query, places)
        return filter(lambda chunk: chunk.rows, map(_lines, self._blocks))

    def _open_text(self, line_protocol: bool) -> None:
        named_json = re.search(r"\.(jsonl?|ndjson)(\.gz)?$", self.name, re.IGNORECASE)
        records = line_protocol or named_json or _JSON_LINES.match(self._source.head)
        blocks = self._source.blocks(UNICODE if records else (*UNICODE, "cp1252"))
        head, start = b"", []
        for block in blocks:  # a pipe may give a header alone, which tells too little
            start.append(block)
            head = (head + block.data) if head.strip() else b"\n" * (block.line - 1) + block.data
            if (records and head.strip()) or _JSON_LINES.match(head) or b"\n" in head.strip():
                break
        self._blocks = chain(start, blocks)
        if _JSON_DOCUMENT.match(head):
            path = self._source.scratch()
            with path.open("wb") as copy:
                copy.writelines(block.data for block in self._blocks)
            self._read("read_json_objects($path, format = 'auto', hive_partitioning = false)", path)
        elif not (records or _JSON_LINES.match(head)):
            self.layout = find_layout(head.decode(errors="replace"))
            self.columns = respell(self.layout.names, self._wanted, self.name) if self.layout else None

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        settings = {"threads": "1", "autoinstall_known_extensions": "false", "enable_external_file_cache": "false"}
        database = self._stack.enter_context(duckdb.connect(config={**settings, "temp_directory": ""}))
        return database.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")

    def _read(self, function: str, path: Path) -> duckdb.DuckDBPyRelation:
        # A variable, since a query with parameters is run to its end and held in memory.
        self._database.execute("set variable path = ?", [glob.escape(str(path))])
        self._query = self._database.sql(f"from {function}".replace("$path", "getvariable('path')"))
        self.unit = "row"
        return self._query

    def _queried(self, query: duckdb.DuckDBPyRelation, places: dict[str, int]) -> Iterator[Chunk]:
        chosen = query.project(", ".join(f"#{place + 1}" for place in places.values())) if places else query
        reader = chosen.to_arrow_reader(max(100, _CELLS_PER_CHUNK // max(10, len(places))))
        try:
            for rows in reader:
                numbers = np.arange(len(rows)) + self._rows_read + 1
                self._rows_read += len(rows)
                table = pa.table(rows.columns, list(places)) if places else rows[0].cast(pa.binary()).to_pylist()
                yield Chunk(numbers, table)
        except (OSError, pa.ArrowException) as error:
            raise duckdb.IOException(str(error)) from None


def _lines(block: Block) -> Chunk:
    rows = block.data.split(b"\n")
    filled = list(map(bool, map(bytes.strip, rows)))
    return Chunk(np.flatnonzero(filled) + block.line, list(compress(rows, filled)))
