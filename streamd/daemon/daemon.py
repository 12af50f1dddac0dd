"""One instance of streamd: it joins the group, runs the tasks that it is given, and says how it is."""

import asyncio
import gc
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import structlog

from streamd.daemon.context import Context
from streamd.daemon.metrics import Metrics, TaskStatus
from streamd.daemon.names import Names
from streamd.daemon.notifiers.settings import AlertmanagerSettings, WebhookSettings
from streamd.daemon.ownership import Ownership
from streamd.daemon.recovery import resolve_abandoned
from streamd.daemon.rehearsal import rehearse
from streamd.daemon.retry import persist
from streamd.daemon.router import Call, Forward, Router
from streamd.daemon.settings import DeadLetterSettings
from streamd.daemon.topics import Topics
from streamd.engine.incidents import Alert
from streamd.engine.model import PipelineSettings
from streamd.errors import IncompatibleStateError, StreamdError, UnavailableError
from streamd.log.protocol import Log, Partition
from streamd.log.registry import Registry

logger = structlog.get_logger()

DRAIN_SECONDS = 20.0
"""How long a stop waits for saves. Kubernetes allows 30 s by default."""
_UNHEARD_SECONDS = 30.0
"""How long alerts wait for word that their task has caught up, when the task cannot be asked."""
_STARTING_SECONDS = 120.0
"""For this long after the start, a config that does not fit its stored state stops the whole daemon."""


class Daemon:
    def __init__(
        self,
        name: str,
        pipelines: Mapping[str, PipelineSettings],
        log: Log,
        registry: Registry,
        dead_letters: DeadLetterSettings,
        notifiers: Mapping[str, AlertmanagerSettings | WebhookSettings],
        forward: Forward,
    ) -> None:
        self.name, self.pipelines, self._notifiers = name, pipelines, notifiers
        self.metrics = Metrics(pipelines, self._statuses)
        self._context = Context(log, Names(name), registry, self.metrics, dead_letters)
        self._changed = asyncio.Event()
        self._ownership = Ownership(self._context, pipelines, self._changed.set)
        self.router = Router(self._context, pipelines, self._ownership, forward)
        self._topics = Topics(log, self._context.names, pipelines)
        self._unheard_since: dict[Partition, float] = {}
        self._stage: str | None = "compiling kernels"

    def problems(self) -> list[str]:
        """Why this instance is not ready; nothing if it is."""
        if self._stage or self._ownership.assignment is None:
            return [self._stage or "joining the group"]
        keepers = self._ownership.keepers.values()
        return [
            *(f"{keeper.pipeline}[{keeper.number}]: {problem}" for keeper in keepers if (problem := keeper.problem)),
            *(f"{name}: no instance runs it" for name in self.pipelines if not self._ownership.tasks(name)),
            *self._topics.refusals.values(),
        ]

    async def run(self, url: str, stop: asyncio.Event) -> None:
        """Work until `stop` is set, then save. Raises if there is nothing left that it can do."""
        work, stopping = asyncio.create_task(self._work(url)), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
            self._stage = "stopping"
            if not await self._ownership.drain(DRAIN_SECONDS):
                logger.warning("stopping without a last save; the latest events will be learned again from the log")
        finally:
            stopping.cancel()
            await self._ownership.close()
            work.cancel()  # only now leave the group, so that the next owner finds the last save
            with suppress(asyncio.CancelledError):
                await work

    async def _work(self, url: str) -> None:
        log, names = self._context.log, self._context.names
        for settings in self.pipelines.values():
            await asyncio.to_thread(rehearse, settings)
        gc.collect()
        gc.freeze()  # what is loaded by now lives for ever, and a full collection of it would pause learning
        self._stage = "connecting"
        await persist(self._topics.create, partial(setattr, self, "_stage"))
        topics = [names.alerts, *map(names.state, self.pipelines)]
        try:
            async with asyncio.TaskGroup() as parts:
                parts.create_task(log.share(names.owners_group, topics, url, self._ownership))
                parts.create_task(self._topics.maintain())
                parts.create_task(self._supervise(parts))
        except* StreamdError as errors:
            raise errors.exceptions[0] from None

    async def _supervise(self, parts: asyncio.TaskGroup) -> None:
        """Give up when failure is total, and look after the alerts topic while this instance owns it."""
        loop = asyncio.get_running_loop()
        starting_until = loop.time() + _STARTING_SECONDS
        notifying: list[asyncio.Task[None]] = []
        tasks_run: set[Partition] = set()
        while await self._changed.wait():
            self._changed.clear()
            keepers, assignment = self._ownership.keepers.values(), self._ownership.assignment
            failures = [keeper.failure for keeper in keepers if keeper.failure]
            for failure in failures:
                refused = isinstance(failure, IncompatibleStateError) and loop.time() < starting_until
                if refused or len(failures) == len(keepers):
                    raise failure
            if not (assignment and Partition(self._context.names.alerts, 0) in assignment.mine):
                while notifying:
                    notifying.pop().cancel()
                continue
            notifying = notifying or [parts.create_task(self._notify(name)) for name in self._notifiers]
            if assignment.owners.keys() != tasks_run:
                tasks_run = set(assignment.owners)
                parts.create_task(persist(partial(resolve_abandoned, self._context, self._ownership.is_run)))

    async def _notify(self, name: str) -> None:
        from streamd.daemon.notifiers.notifier import notify  # httpx is slow to import, and most starts need none

        def report(outcome: str, count: int) -> None:
            self.metrics.notifications.labels(name, outcome).inc(count)

        report("sent", 0)
        report("failed", 0)
        log, names = self._context.log, self._context.names
        group = names.notifier_group(name)
        await notify(log, names.alerts, group, self._notifiers[name], report, caught_up=self._caught_up)

    async def _caught_up(self, alert: Alert) -> int | None:
        """Since when the alert's task has had no backlog."""
        task = Partition(self._context.names.state(alert.pipeline), alert.task)
        if not self._ownership.is_run(task):
            return 1  # nothing more will come of it
        try:
            status = await self.router.ask(Call("query", alert.pipeline, "status", {}, alert.task))
        except StreamdError as error:
            # The task has failed, or its instance is out of reach. A page too many is better than none.
            if task not in self._unheard_since:
                logger.warning("cannot ask whether a task has caught up; its alerts are delayed", cause=str(error))
            unheard = self._unheard_since.setdefault(task, time.time())
            return round(1000 * unheard) if time.time() - unheard > _UNHEARD_SECONDS else None
        self._unheard_since.pop(task, None)
        since: int | None = status.get("caught_up_at")
        return since

    def _statuses(self) -> Iterator[TaskStatus]:
        for keeper in self._ownership.keepers.values():
            keeper.publish()
            try:
                yield TaskStatus(keeper.pipeline, keeper.number, keeper.status())
            except UnavailableError:
                yield TaskStatus(keeper.pipeline, keeper.number, {"up": False})
