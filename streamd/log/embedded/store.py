"""The SQLite file as an event loop sees it: transactions, and a way to wait for the next one."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

from streamd.log.embedded.database import connect, explained

T = TypeVar("T")

QUICKEST_POLL = 0.002
SLOWEST_POLL = 0.2


class Store:
    """Writes wait for locks and for the disk, so they run in a thread.

    Reads run on the loop: in WAL mode they wait for nobody, and each is small.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with explained(path):
            self._writing, self._reading = connect(path), connect(path)
        self._thread = ThreadPoolExecutor(1, "streamd-log")
        self._changed = asyncio.Event()
        self._version = -1
        self._last_change = time.monotonic()
        self._poll_timer: asyncio.TimerHandle | None = None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view. Do not await inside it."""
        with explained(self.path), self._reading as db:
            db.execute("BEGIN")
            yield db

    async def write(self, change: Callable[[Connection], T]) -> T:
        """Run one transaction, and return when it is on the disk."""

        def transact() -> T:
            with self._writing as db:
                db.execute("BEGIN IMMEDIATE")
                return change(db)

        result = await self._in_thread(transact)
        self.wake()
        return result

    async def scrub(self) -> None:
        """Empty the write-ahead log, which still holds the old content of deleted pages."""
        await self._in_thread(lambda: self._writing.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    async def changed(self, timeout: float) -> None:
        """Return when any process may have written, or after `timeout` seconds."""
        changed = self._changed
        if self._poll_timer is None:
            self._poll()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await changed.wait()

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def close(self) -> None:
        if self._poll_timer:
            self._poll_timer.cancel()
        self._reading.close()
        await self._in_thread(self._writing.close)
        self._thread.shutdown(wait=False)

    def _poll(self) -> None:
        """Look for other processes' writes: often while they write, and seldom once they have stopped."""
        self._poll_timer = None
        with explained(self.path):
            (version,) = self._reading.execute("PRAGMA data_version").fetchone()
        now = time.monotonic()
        if version != self._version:
            self._version, self._last_change = version, now
            self.wake()
        delay = min(max((now - self._last_change) / 4, QUICKEST_POLL), SLOWEST_POLL)
        self._poll_timer = asyncio.get_running_loop().call_later(delay, self._poll)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        with explained(self.path):
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
