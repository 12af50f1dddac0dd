"""Taking a task over: claim it, restore it, and close what a crash left open."""

import asyncio
import time
from typing import NamedTuple

import msgspec

from streamd.daemon.context import Context
from streamd.daemon.control import Command, read_commands
from streamd.daemon.outbox import Outbox, confirm
from streamd.daemon.progress import Progress
from streamd.daemon.store import Claim, Manifest, Store, Stored
from streamd.engine.incidents import Alert, Cause, resolved
from streamd.engine.model import PipelineSettings
from streamd.engine.task import Task
from streamd.log.protocol import Bounds, Log, Partition
from streamd.log.scan import scan


class Recovered(NamedTuple):
    task: Task
    progress: Progress
    claim: Claim
    manifest: Manifest | None
    commands: list[tuple[int, Command]]
    """Acknowledged since the snapshot, with their offsets."""


async def restore(pipeline: str, settings: PipelineSettings, number: int, stored: Stored | None) -> Task:
    def build() -> Task:
        task = Task(pipeline, settings, number)
        if stored:
            task.restore(stored.state)
        return task

    return await asyncio.to_thread(build)


async def recover(context: Context, pipeline: str, settings: PipelineSettings, store: Store, claim: Claim) -> Recovered:
    """The task as its last owner left it. The claim must be taken first."""
    stored = await store.latest()
    task = await restore(pipeline, settings, store.partition.number, stored)
    progress = msgspec.convert(task.progress, Progress, str_keys=True)
    control = Partition(context.names.control(pipeline), task.number)
    start, end = (await context.log.bounds([control]))[control]
    progress.control = end if progress.control is None else min(max(progress.control, start), end)
    commands = await read_commands(context.log, control, Bounds(progress.control, end))
    return Recovered(task, progress, claim, stored.manifest if stored else None, commands)


async def resolve_orphans(context: Context, task: Task, outbox: Outbox, learning: asyncio.Lock) -> None:
    """Resolve each incident that the alerts topic shows open and the task, having caught up, does not know.

    One can arise when partitions are learned in another order after a crash, or when a model is reset.
    """
    alerts = Partition(context.names.alerts, 0)
    async with learning:
        await confirm(outbox.unconfirmed())
        known = {alert.incident for alert in task.incidents.open.values()}
        span = (await context.log.bounds([alerts]))[alerts]
    now = task.clock.watermark or time.time_ns() // 1_000_000
    await outbox.send_alerts(
        [
            resolved(alert, Cause(alert.key, now), "lost")
            for alert in await open_incidents(context.log, {alerts: span})
            if (alert.pipeline, alert.task) == (task.pipeline, task.number)
            and alert.incident not in known
            and task.incidents.find(alert.incident) is None
        ]
    )


async def open_incidents(log: Log, spans: dict[Partition, Bounds]) -> list[Alert]:
    latest = {}
    async for records in scan(log, spans):
        for value in records.values:
            alert = msgspec.json.decode(value or b"", type=Alert)
            latest[alert.incident] = alert
    return [alert for alert in latest.values() if alert.status == "firing"]
