"""Lists, exports, imports and resets a pipeline's stored models, with no daemon running it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec

from streamd.daemon.names import Names, task_count
from streamd.daemon.progress import Progress
from streamd.daemon.shards import merge_shards
from streamd.daemon.store import Claim, Store, Stored
from streamd.engine import snapshot
from streamd.engine.model import PipelineSettings
from streamd.engine.task import Task
from streamd.errors import IncompatibleStateError, StreamdError
from streamd.learn.state import State
from streamd.log.protocol import Log, Partition, writing


@dataclass(frozen=True)
class StoredPipeline:
    log: Log
    names: Names
    pipeline: str
    settings: PipelineSettings

    async def latest(self) -> AsyncIterator[tuple[int, Stored]]:
        """The newest snapshot of each task that has one."""
        for partition in await self._partitions():
            if stored := await Store(self.log, partition).latest():
                yield partition.number, stored

    async def export(self) -> bytes:
        """A snapshot of the whole model, where there is one, and of each task, where there are several."""
        states = {str(number): stored.state async for number, stored in self.latest()}
        if not states:
            raise StreamdError(f"pipeline {self.pipeline} has no stored model yet")
        if self.settings.sharded:
            merged = await merge_shards(self.log, self.pipeline, self.settings, await self._partitions())
            return snapshot.dumps(merged.state() | {"tasks": states})
        return snapshot.dumps({"tasks": states} if self.settings.task_per_partition else states["0"])

    async def load(self, data: bytes) -> None:
        """Replace the stored models with an export, or with what `replay` saved."""
        state, count = snapshot.loads(data), await task_count(self.log, self.settings)
        whole = "model" in state and not (self.settings.sharded and "tasks" in state)
        states = {"0": state} if whole else state["tasks"]
        if self.settings.sharded:
            states |= {str(number): None for number in range(len(states), count)}
        if len(states) != count:
            raise StreamdError(
                f"the file holds {len(states)} task(s), and pipeline {self.pipeline} runs {count}, one for each "
                "partition that it reads apart"
            )
        await self._replace([await self._adopt(number, states[str(number)]) for number in range(count)])

    async def reset(self) -> None:
        await self._replace([])

    async def _adopt(self, number: int, state: State | None) -> Task:
        """A task that reads on from the stored offsets if they belong to these very topics, and else from `start`."""
        task = Task(self.pipeline, self.settings, number)
        try:
            if state:
                task.restore(state)
        except IncompatibleStateError as error:
            raise StreamdError(f"the file does not fit this config: {error.change}") from None
        progress = msgspec.convert(task.progress, Progress, str_keys=True)
        same = {
            topic: read
            for topic, read in progress.topics.items()
            if await self.log.partitions(topic) and read.id == await self.log.topic_id(topic)
        }
        task.progress = msgspec.to_builtins(Progress(progress.layout if same else None, same), str_keys=True)
        return task

    async def _replace(self, tasks: list[Task]) -> None:
        """Store these tasks, and fresh ones in any other partitions, and delete all that was there."""
        if await self.log.has_members(self.names.owners_group):
            raise StreamdError(
                f"streamd is running as `{self.names.name}`. Stop every instance first; one that was killed "
                "counts until its session times out"
            )
        for spec in self.names.specs(self.pipeline, self.settings, await task_count(self.log, self.settings)):
            await self.log.ensure(spec)
        async with writing(self.log) as writer:
            for partition in await self._partitions():
                number = partition.number
                task = tasks[number] if number < len(tasks) else Task(self.pipeline, self.settings, number)
                claim = Claim(Store(self.log, partition), writer)
                await claim.take()
                manifest = await claim.write(memoryview(snapshot.dumps(task.state())))
                await self.log.trim(partition, manifest.first)

    async def _partitions(self) -> list[Partition]:
        topic = self.names.state(self.pipeline)
        return [Partition(topic, number) for number in range(await self.log.partitions(topic) or 0)]
