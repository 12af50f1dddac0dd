"""CSV and TSV, a block at a time.

DuckDB parses the cells. It tells no row's line, and one unclosed quote makes it swallow the rows that follow, so each
row is framed here first and given its line as an extra cell. Any line that does not come back is a reject.
"""

import glob
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.events.batch import Reject
from streamd.events.files.chunk import Chunk
from streamd.events.files.layout import Layout, NumberStyle
from streamd.events.files.source import MAX_LINE_BYTES, Block
from streamd.learn.compiled import Ints

MAX_QUOTED_BYTES = 1 << 20
"""A quote that stays open for longer is taken to be unclosed."""
_TOTALS = re.compile(rb'[\s",;|]*(grand )?totals?:?"?[,;|\t]', re.IGNORECASE)


class Delimited:
    def __init__(self, layout: Layout, database: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self._layout, self._database, self._scratch = layout, database, scratch
        self._delimiter = layout.delimiter.encode()
        mark = f"\\x{ord(layout.delimiter):02x}"
        cell = f'(?: *"[^"]*(?:""[^"]*)*" *| *(?:[^{mark}"\\n ][^{mark}\\n]*)?)'
        self._row = f"{cell}(?:{mark}{cell})*\\n"
        self._open_row = re.compile(f'(?:{cell}{mark})* *"[^"]*(?:""[^"]*)*\\Z'.encode())
        self._blank = f'^(?:[{mark}\\s]|"")*$'

    def chunks(self, blocks: Iterable[Block], places: Mapping[str, int]) -> Iterator[Chunk]:
        """The columns at `places`, as text with nulls for empty cells."""
        held = b""
        for block in blocks:
            data = held + block.data
            bounds = np.flatnonzero(np.frombuffer(b"\n" + data, np.uint8) == ord("\n"))
            lines = np.arange(len(bounds) - 1) + block.line - held.count(b"\n")
            first = min(len(lines), int(lines.searchsorted(self._layout.first_row)))
            bounds, lines, faults = self._frame(data, bounds[first:], lines[first:], block.last)
            held, rows = data[bounds[-1] :], _cut(data, bounds)
            wanted = ~np.array(pc.match_substring_regex(rows, self._blank), np.bool_)
            if block.last and wanted.any() and _TOTALS.match(rows[(end := np.flatnonzero(wanted)[-1])].as_py()):
                faults[int(lines[end])] = "this is a row of totals"
            if faults:
                wanted &= ~np.isin(lines, list(faults))
            if not wanted.all():
                rows, lines = rows.filter(wanted), lines[wanted]
            if len(lines) or faults:
                yield self._parse(rows, lines, faults, places, padded=b" " in data)

    def _frame(self, data: bytes, bounds: Ints, lines: Ints, last: bool) -> tuple[Ints, Ints, dict[int, str]]:
        """Join the lines that a quoted cell spans. A row that the next block may complete is left off the end."""
        faults: dict[int, str] = {}
        if b'"' not in data:
            return bounds, lines, faults
        whole = np.array(pc.match_substring_regex(_cut(data, bounds), f"^{self._row}$"), np.bool_)
        starts, match = np.ones(len(bounds), np.bool_), re.compile(self._row.encode()).match
        for at in np.flatnonzero(~whole).tolist():
            if not starts[at]:
                continue
            start = int(bounds[at])
            if (row := match(data, start, start + MAX_QUOTED_BYTES)) and not self._are_rows(row[0]):
                starts[at + 1 : bounds.searchsorted(row.end())] = False
            elif not row and not last and len(data) - start < MAX_QUOTED_BYTES and self._open_row.match(data, start):
                starts[at + 1 :] = False
                break
            else:
                faults[int(lines[at])] = "a quote is not closed where its cell ends"
        kept = np.flatnonzero(starts)
        return bounds[kept], lines[kept[:-1]], faults

    def _are_rows(self, text: bytes) -> bool:
        """Whether each line is a row in itself: then two stray quotes only look like one long cell."""
        marks = len(self._layout.names) - 1
        return marks > 0 and all(line.count(self._delimiter) == marks for line in text.splitlines())

    def _parse(
        self, rows: pa.Array, lines: Ints, faults: dict[int, str], places: Mapping[str, int], padded: bool
    ) -> Chunk:
        numbered = pc.binary_join_element_wise(pa.array(lines).cast("string").view("binary"), rows, self._delimiter)
        self._scratch.unlink(missing_ok=True)  # rewriting a file in place makes ext4 flush it to disk
        self._scratch.write_bytes(numbered.buffers()[2][: numbered.total_values_length])
        types = ", ".join(f"c{place}: 'varchar'" for place in range(len(self._layout.names)))
        table = self._database.sql(
            f"""select {", ".join(["line", *(f"c{place}" for place in places.values())])}
            from read_csv($path, delim = $delimiter, columns = {{line: 'bigint', {types}}}, quote = '"', escape = '"',
                new_line = '\\n', header = false, auto_detect = false, ignore_errors = true, compression = 'none',
                max_line_size = $size, buffer_size = $size)""",
            params={
                "path": glob.escape(str(self._scratch)),
                "delimiter": self._layout.delimiter,
                "size": min(numbered.total_values_length + 4096, 2 * MAX_LINE_BYTES),
            },
        ).to_arrow_table()
        parsed = np.array(table["line"], np.int64)
        for at in np.flatnonzero(~np.isin(lines, parsed)).tolist() if len(parsed) < len(lines) else ():
            faults[int(lines[at])] = self._fault(rows[at].as_py())
        columns = {
            name: _tidy(table[n].combine_chunks(), padded, self._layout.styles.get(place))
            for n, (name, place) in enumerate(places.items(), 1)
        }
        rejects = [Reject(0, line, 0, fault) for line, fault in sorted(faults.items())]
        return Chunk(parsed, pa.table(columns), rejects, untyped=True)

    def _fault(self, row: bytes) -> str:
        cells, width = re.sub(rb'"[^"]*"', b"", row).count(self._delimiter) + 1, len(self._layout.names)
        if cells != width:
            return f"the row has {'fewer' if cells < width else 'more'} cells than the table's {width}"
        return "the row has a misplaced quote, or text that is not in the file's encoding; save the file as UTF-8"


def _cut(data: bytes, bounds: Ints) -> pa.Array:
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)


def _tidy(cells: pa.Array, padded: bool, style: NumberStyle | None) -> pa.Array:
    if padded:
        cells = pc.ascii_trim(cells, " ")
        if pc.any(empty := pc.equal(cells, "")).as_py():
            cells = pc.if_else(empty, None, cells)
    if style:
        plain = pc.replace_substring(pc.replace_substring_regex(cells, style.grouping, ""), style.decimal, ".")
        cells = pc.if_else(pc.match_substring_regex(cells, style.pattern), plain, cells)
    return cells
