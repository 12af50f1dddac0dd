"""Keeps a task level with its inputs: the batch loop and ticks, which an owner and a standby share."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from streamd.daemon.context import Context
from streamd.daemon.pace import Pace
from streamd.daemon.reading.feed import Feed
from streamd.daemon.reading.progress import Progress, TopicProgress
from streamd.daemon.reading.resume import FoundTopic, Gap, Survey, resume
from streamd.daemon.reading.rider import Rider
from streamd.daemon.retry import persist
from streamd.daemon.saves.fit import fit_layout
from streamd.daemon.tasks.step_lock import StepLock
from streamd.engine.model import EVENTS
from streamd.engine.step import Step
from streamd.engine.task import Task, Work
from streamd.events.batch import Batch, Records
from streamd.events.decoder import Decoder
from streamd.log.merge import Taken
from streamd.log.wall_clock import now_ms


class Follower:
    """Its hooks are called with the step lock held."""

    def __init__(self, context: Context, task: Task, progress: Progress) -> None:
        self._context, self.task, self._progress = context, task, progress
        self._learning = StepLock()
        self._broken: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._inputs = {source.topic: (name, Decoder(source.schema)) for name, source in task.settings.inputs().items()}
        self._pace = Pace(context.queries)
        self._draining = False
        self._registry_fault: str | None = None
        self.feed = Feed(context.log, task.settings, task.number, progress, self._accept)
        self._rider = Rider(context.convoys.of(task.settings, task.number), self.feed, progress, context.registry)

    @property
    def fault(self) -> str | None:
        return self.feed.fault or self._registry_fault

    def _admit(self, batch: Batch, records: Records) -> Batch:
        """What the task may learn of a batch."""
        return batch

    async def _on_batch(self, records: Records, batch: Batch, step: Step, seconds: float) -> None:
        """A batch has been learned."""

    async def _on_move(self, step: Step | None) -> None:
        """The offsets have moved on, or in `step`, time has."""

    async def _on_survey(self, gaps: list[Gap]) -> None:
        """Reading goes on from a place that the log still has."""

    async def _work(self, *work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run these side by side until cancelled, or raise the first fault."""
        parts: list[asyncio.Future[Any]] = []
        try:
            await self.feed.survey()
            await self._rider.join()
            parts = [asyncio.create_task(part()) for part in work]
            done, _ = await asyncio.wait([*parts, self._broken], return_when=asyncio.FIRST_COMPLETED)
            first = min(done, key=[self._broken, *parts].index)  # a cause, before the refused save that follows it
            raise first.result() or AssertionError("a part of the work returned")
        finally:
            self._rider.leave()
            for part in parts:
                part.cancel()
            await asyncio.gather(*parts, return_exceptions=True)
            await self.feed.close()

    def _fail(self, error: BaseException) -> None:
        if not self._broken.done():
            self._broken.set_result(error)

    async def _turn(self, stamp: dict[str, TopicProgress] | None) -> None:
        """Learn what has arrived, or wait a little for it. With a `stamp`, go no further, and let no time pass."""
        taken = await self._rider.next(self._pace.batch_size, stamp)
        while taken and (taken := await self._apply(taken)):
            await asyncio.sleep(0)
        if (self.task.model.needs_ticks or self.task.incidents.open) and stamp is None:
            await self._tick()
        await asyncio.sleep(0)  # a backlog in memory needs no waiting, and must not starve queries

    async def _apply(self, taken: Taken) -> Taken | None:
        """Learn one batch, and give the records that did not fit in it."""
        started, worked, batch, rest = time.perf_counter(), time.thread_time(), None, None
        name, decoder = self._inputs[taken.records.topic]
        if len(taken.records):
            decode = partial(self._rider.decode, decoder, taken.records)
            count, batch = await persist(decode, partial(setattr, self, "_registry_fault"))
            taken, rest = taken.split(count)
        records = taken.records
        async with self._learning:
            if self._draining:
                return None
            if batch:
                batch = self._admit(batch, records)
                step = await _complete(self.task.apply(batch, name, self.feed.active(), now_ms()))
                await self._on_batch(records, batch, step, time.perf_counter() - started)
                self._pace.note(len(records), time.thread_time() - worked)
            self.feed.advance(taken)
            await self._on_move(None)
        if batch and len(batch.events) and name == EVENTS:
            self.feed.quiet.end()
        return rest

    async def _tick(self) -> None:
        if seconds := await self.feed.quiet_seconds():
            async with self._learning:
                await self._on_move(await _complete(self.task.tick(round(1000 * seconds), now_ms())))

    async def _accept(self, survey: Survey) -> None:
        task, progress = self.task, self._progress
        partitions = survey.topics.get(task.settings.topic, FoundTopic("", 0)).partitions
        layout = fit_layout(task.pipeline, task.settings, progress.layout, partitions)
        topics, gaps = await resume(self._context.log, self._context.registry, task.settings, progress, survey)
        async with self._learning:
            progress.layout, progress.topics = layout, progress.topics | topics
            task.model.tasks = 1 if layout == "whole" else max(1, partitions)
            if gaps:
                task.skip()
            await self._on_survey(gaps)
            task.set_origin(topics[task.settings.topic].id)


async def _complete(work: Work) -> Step:
    """Run a call to its end, with its jobs in a thread."""
    try:
        while True:
            await asyncio.to_thread(next(work).run)
    except StopIteration as end:
        step: Step = end.value
        return step
