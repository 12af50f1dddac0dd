"""The SQLite file: its format, its connections and its errors."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streamd.errors import StreamdError, UnavailableError

FORMAT_VERSION = 1
BUSY_SECONDS = 20.0

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE topics (name TEXT PRIMARY KEY, id TEXT NOT NULL, durable INTEGER NOT NULL);
CREATE TABLE partitions (
    topic TEXT, number INTEGER, start INTEGER NOT NULL DEFAULT 0, stop INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, number)
) WITHOUT ROWID;
-- A row holds the records from `start` up to `stop`, as two MessagePack arrays.
CREATE TABLE batches (
    topic TEXT, number INTEGER, start INTEGER, stop INTEGER, time INTEGER, size INTEGER, keys BLOB, payloads BLOB
);
CREATE INDEX batches_in_order ON batches (topic, number, stop, time, size);
CREATE TABLE commits (
    topic TEXT, number INTEGER, reader TEXT, position INTEGER, PRIMARY KEY (topic, number, reader)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def open_private(path: Path) -> IO[bytes]:
    """Open a file, creating it for this user alone if it is missing."""
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def connect(path: Path) -> sqlite3.Connection:
    """A connection in autocommit mode. Creates the file and its folder if they are missing."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite does not wait for its locks while a file changes to WAL mode, so processes take turns to open it.
    with open_private(path.with_suffix(".opening")) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        # Only a new file may be touched: closing a descriptor drops the locks that SQLite holds in this process.
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            _prepare(connection, path)
        except BaseException:
            connection.close()
            raise
    return connection


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StreamdError(
            f"{path} has format {version}, and this streamd reads up to {FORMAT_VERSION}: "
            "upgrade streamd, or use another data_dir"
        )
    connection.executescript(
        "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
    )
    if not version:
        connection.executescript(_SCHEMA)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the faults of SQLite and of the disk into errors that a user can act on."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            raise UnavailableError(f"another process has kept {path} locked for {BUSY_SECONDS:g}s") from error
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise StreamdError(
                f"cannot write {path} ({error}): if the disk is full, free some space or move data_dir"
            ) from error
        raise StreamdError(f"cannot use the embedded log {path}: {error}") from error
