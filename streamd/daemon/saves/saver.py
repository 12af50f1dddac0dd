"""When and how a running task is saved."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import structlog

from streamd.daemon.allocator import release_freed_memory
from streamd.daemon.context import Context
from streamd.daemon.outputs.outbox import Outbox, confirm
from streamd.daemon.retry import until_round
from streamd.daemon.saves.chain import ChainWriter
from streamd.daemon.saves.fit import fingerprint
from streamd.daemon.saves.trimmer import Trimmer
from streamd.daemon.tasks.recovery import Recovered
from streamd.daemon.tasks.step_lock import StepLock
from streamd.engine import snapshot
from streamd.errors import StreamdError, UnavailableError
from streamd.log.protocol import Partition

logger = structlog.get_logger()

INTERVAL = 5.0
"""Seconds between saves, unless they are large."""
BYTES_PER_SECOND = 4_000_000
"""Large saves come less often, so that they write no more than this."""
_COMPARED_PER_SECOND = 20_000_000
"""Bytes. A large model is searched for changes less often, so that this pauses learning by about 0.3%."""
_SKETCHED_GROWTH = 32 << 20
"""Bytes. Fresh memory is slow to touch, so a model that has grown by this is first copied roughly, as it learns on."""


class Saver:
    def __init__(self, context: Context, recovered: Recovered, outbox: Outbox, learning: StepLock) -> None:
        self._context, self._outbox, self._learning = context, outbox, learning
        self._task, self._progress = recovered.task, recovered.progress
        self._claim, self._control = recovered.claim, recovered.control
        self._state = Partition(context.names.state(self._task.pipeline), self._task.number)
        self._inputs = {source.topic for source in self._task.settings.inputs().values()}
        self._fingerprint = fingerprint(self._task.settings)
        self._chain = ChainWriter()
        self._saving = asyncio.Lock()
        self._woken = asyncio.Event()
        self._owed = 1  # every claim starts with a whole save, which completes any erasure that a crash cut short
        self._due, self._size = 0.0, 0
        self._commands_saved = self._progress.control
        self._commit_fault: str | None = None
        self.trimmer = Trimmer(context.log)
        self.latest = recovered.manifest
        self.changed = False
        self.saves = 0

    def hurry(self, saves: int = 1) -> None:
        """Save the whole model now. After two such saves, nothing older is kept."""
        self._owed = max(self._owed, saves)
        self.wake()

    def wake(self) -> None:
        """Check the claim now, and save if a save is due."""
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            if self._owed or time.monotonic() >= self._due:
                await self.save()
            await self._verify()
            with suppress(TimeoutError):
                async with asyncio.timeout(until_round(INTERVAL)):
                    await self._woken.wait()

    async def require_claim(self) -> bool:
        """Raises `FencedError` if the task has another owner. Gives whether the log still holds the last save."""
        async with self._saving:
            return await self._claim.verify()

    async def save(self) -> None:
        """Store everything learned so far."""
        async with self._saving:
            while self._owed or self.changed:
                try:
                    await self._save()
                except BaseException:
                    self._owed = max(1, self._owed)  # the chain may lack a link
                    raise
                if not self._owed:
                    break

    async def _verify(self) -> None:
        """An outage alone is no reason to stop. If what was stored is gone, a recovery stores it again."""
        try:
            intact = await self.require_claim() and await self._control.holds_erasures()
        except UnavailableError:
            return
        if not intact:
            raise UnavailableError("the log no longer holds what was stored for this task")

    async def _save(self) -> None:
        task, began = self._task, time.monotonic()
        await asyncio.to_thread(release_freed_memory)  # memory peaks with the copy
        size = task.store.used_bytes
        if size > self._size + _SKETCHED_GROWTH:
            await asyncio.to_thread(self._chain.sketch, snapshot.body(task.state()))
        self._size = size
        # 1. Copy between batches. Queries go on meanwhile.
        async with self._learning:
            if self._learning.cut_short:
                raise UnavailableError("a step was cut short")
            whole, self._owed, self.changed = self._owed > 0, max(0, self._owed - 1), False
            positions, commands = self._progress.positions(self._inputs), self._progress.control
            task.progress, layout = self._progress.as_json(), self._progress.layout
            outputs = self._outbox.unconfirmed()
            await asyncio.to_thread(self._chain.copy, task.state(), whole)
        # 2. Write the chunks, and the manifest once every output of what they hold is stored.
        save, previous = await asyncio.to_thread(self._chain.seal), self.latest
        self.latest = await self._claim.write(
            save.data,
            partial(confirm, outputs),
            size=save.size,
            base=previous.needs if previous and not save.whole else None,
            settings=self._fingerprint,
            layout=layout,
            lineage=previous.lineage if previous else time.time(),
        )
        self.saves += 1
        self._due = began + max(sum(map(len, save.data)) / BYTES_PER_SECOND, save.size / _COMPARED_PER_SECOND)
        # 3. Keep the previous chain, with the commands since its last save, and nothing older.
        if previous and save.whole:
            self.trimmer.trim(self._state, previous.needs)
            self.trimmer.trim(self._control.partition, self._control.needless_before(self._commands_saved))
        self._commands_saved = commands
        # 4. Tell lag tools.
        await self._commit(positions)

    async def _commit(self, positions: dict[Partition, int]) -> None:
        try:
            if positions:
                await self._context.log.commit(self._context.names.offsets_group(self._task.pipeline), positions)
            self._commit_fault = None
        except StreamdError as error:
            if self._commit_fault != str(error):
                logger.warning("could not publish the input offsets", cause=str(error))
            self._commit_fault = str(error)
