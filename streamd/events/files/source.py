"""A file or standard input as bytes, unzipped, and as blocks of whole lines."""

import codecs
import gzip
import io
import os
import select
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, cast

import chardet

from streamd.errors import StreamdError

BLOCK_BYTES = 2 << 20
MAX_LINE_BYTES = 16 << 20
_PIPE_BYTES, _PIPE_PAUSE = 64 << 10, 0.002
UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")


class Block(NamedTuple):
    data: bytes
    """Whole lines in UTF-8, each ending in a line feed. Bytes that were not valid text stay as they were."""
    line: int
    """The number of the first."""
    last: bool


class Source:
    def __init__(self, name: str, stack: ExitStack) -> None:
        """`stack` closes what is opened."""
        self.name = "standard input" if name == "-" else name
        self._path, self._stack = Path(name), stack
        try:
            self._raw = cast(
                io.BufferedReader, sys.stdin.buffer if name == "-" else stack.enter_context(self._path.open("rb"))
            )
        except OSError as error:
            raise StreamdError(f"cannot read {name}: {error.strerror}") from None
        status = os.fstat(self._raw.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        """None for a pipe."""
        zipped = self._raw.peek(2).startswith(b"\x1f\x8b")
        self._in_place = not zipped and name != "-" and self.size is not None
        self._stream = gzip.GzipFile(fileobj=self._raw) if zipped else self._raw
        self.head = self._read()
        """The first bytes."""

    @property
    def share_read(self) -> float | None:
        return self._raw.tell() / self.size if self.size else None

    def blocks(self, encodings: Sequence[str]) -> Iterator[Block]:
        """From a pipe, each block is whatever has arrived. The first that is not ASCII tells the encoding."""
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        data, rest, line, encoding = self.head, b"", 1, ""
        while True:
            if not encoding or (encoding == "ascii" and not data.isascii()):
                found = chardet.detect(
                    data, max_bytes=BLOCK_BYTES, include_encodings=encodings, no_match_encoding="utf-8"
                )
                encoding = found["encoding"] or "utf-8"
                decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
            last = not data or (self.size is not None and len(data) < BLOCK_BYTES)
            try:
                text = rest + newlines.decode(decoder.decode(data, last), last).encode(errors="surrogateescape")
            except UnicodeError:
                raise StreamdError(f"{self.name} is damaged after line {line - 1:,}: it is not {encoding}") from None
            if last and text and not text.endswith(b"\n"):
                text += b"\n"
            end = text.rfind(b"\n") + 1
            if end or last:
                yield Block(text[:end], line, last)
            if last:
                return
            rest, line = text[end:], line + text.count(b"\n")
            if len(rest) > MAX_LINE_BYTES:
                raise StreamdError(f"line {line:,} of {self.name} is longer than {MAX_LINE_BYTES >> 20} MiB")
            data = self._read()

    def on_disk(self) -> Path:
        """The bytes in a plain file, for a reader that must seek."""
        if self._in_place:
            return self._path.resolve()
        path = self.scratch()
        with path.open("wb") as copy:
            copy.write(self.head)
            copy.writelines(iter(self._read, b""))
        return path

    def scratch(self) -> Path:
        """A private path that is deleted on closing."""
        return Path(self._stack.enter_context(TemporaryDirectory(prefix="streamd-")), "rows")

    def _read(self) -> bytes:
        try:
            if self.size is None and self._stream is self._raw:
                return self._arrived()
            return self._stream.read(BLOCK_BYTES)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise StreamdError(f"{self.name} is damaged or cut short: {error}") from None

    def _arrived(self) -> bytes:
        """What a pipe gives until its writer pauses. It holds little at once, and small blocks are slow."""
        parts = [self._raw.read1(_PIPE_BYTES)]
        while (
            parts[-1] and len(parts) * _PIPE_BYTES < BLOCK_BYTES and select.select([self._raw], [], [], _PIPE_PAUSE)[0]
        ):
            parts.append(self._raw.read1(_PIPE_BYTES))
        return b"".join(parts)
