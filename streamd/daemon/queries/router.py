"""Gets an answer from a pipeline, wherever its tasks run."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Literal

import msgspec
import numpy as np

from streamd.daemon.context import Context
from streamd.daemon.queries.combine import combine_answers, combine_statuses, first_answer
from streamd.daemon.saves.shards import Shards
from streamd.daemon.tasks.ownership import Ownership
from streamd.engine.incidents.search import Found, Search, foremost
from streamd.engine.model import PipelineSettings
from streamd.engine.task import Task
from streamd.errors import InvalidRequestError, NotFoundError, UnavailableError
from streamd.events.batch import Records
from streamd.events.decoder import Decoder
from streamd.events.schema import RECORD_KEY
from streamd.log.protocol import Partition
from streamd.log.wall_clock import now_ms

_MOST_EXPLAINED = 100
"""Events in one request. Each takes about as long as a thousand predictions."""
_PREDICTED_AT_ONCE = 500
"""A long list is answered in parts, so that it holds up no learning, probe or heartbeat."""
_SHARED_NAME = (
    "an instance with another config runs a pipeline of this name, on the topic {topic}. "
    "Unless a new config is rolling out, give each config a `name` of its own"
)


class Call(msgspec.Struct):
    """One request to one task. It is JSON, so that it can be sent to another instance."""

    verb: Literal["query", "command", "predict"]
    pipeline: str
    name: str
    arguments: dict[str, Any]
    task: int = 0
    level_only: bool = False
    """An owner that is still catching up declines it."""

    @property
    def suits_a_copy(self) -> bool:
        """A standby knows the model, and not what its owner has written or how it is doing."""
        return self.verb != "command" and self.name not in ("status", "incidents", "curves", "mutes", "feedback")


Forward = Callable[[str, Call], Awaitable[Any]]
"""Sends a call to the instance at a URL."""


class Router:
    def __init__(
        self, context: Context, pipelines: Mapping[str, PipelineSettings], ownership: Ownership, forward: Forward
    ) -> None:
        self._context, self._pipelines, self._ownership, self._forward = context, pipelines, ownership, forward
        self._decoders = {name: Decoder(settings.schema_for_predictions()) for name, settings in pipelines.items()}
        self._shards = {name: Shards(context, name, each) for name, each in pipelines.items() if each.sharded}

    def settings(self, pipeline: str) -> PipelineSettings:
        if pipeline not in self._pipelines:
            raise NotFoundError(f"there is no such pipeline; the config has {', '.join(self._pipelines)}")
        return self._pipelines[pipeline]

    async def status(self, pipeline: str) -> dict[str, Any]:
        tasks = self._tasks(pipeline)
        statuses = await asyncio.gather(*(self.ask(Call("query", pipeline, "status", {}, task)) for task in tasks))
        status = combine_statuses(statuses)
        if pipeline in self._shards:
            merged = (await self._merged(pipeline)).status()
            status |= {"keys": merged["keys"], "parameters": status["parameters"] | _known(merged["parameters"])}
        settings = self._pipelines[pipeline]
        if (topic := status.get("topic", settings.topic)) != settings.topic:
            status["warnings"] = [*status["warnings"], _SHARED_NAME.format(topic=topic)]
        return {"name": pipeline, "kind": settings.kind, "topic": settings.topic, "tasks": len(tasks)} | status

    async def query(self, pipeline: str, name: str, arguments: dict[str, Any]) -> Any:
        if pipeline in self._shards:
            return (await self._merged(pipeline)).query(name, arguments)
        return await self._ask_all(Call("query", pipeline, name, arguments))

    async def gather(self, pipeline: str, name: str, arguments: dict[str, Any]) -> list[Any]:
        """The answer of each task that has one. Shards are asked too, for what no merge of theirs would hold."""

        async def listed(task: int) -> list[Any]:
            return [await self.ask(Call("query", pipeline, name, arguments, task))]

        outcomes = await asyncio.gather(*map(listed, self._tasks(pipeline)), return_exceptions=True)
        return list(combine_answers(outcomes))

    async def incidents(self, pipeline: str, search: Search, offset: int, n: int) -> Found:
        arguments = {"search": vars(search), "n": offset + n}
        parts = msgspec.convert(await self.gather(pipeline, "incidents", arguments), list[Found])
        alerts = foremost((alert for part in parts for alert in part.incidents), offset + n)[offset:]
        linked = [alert.linked(self._context.addressing.link) for alert in alerts]
        return Found(linked, sum(part.total for part in parts))

    async def command(self, pipeline: str, name: str, arguments: dict[str, Any]) -> Any:
        return await self._ask_all(Call("command", pipeline, name, arguments))

    async def predict(self, pipeline: str, body: str, key: str | None, explain: bool = False) -> Any:
        """`key` stands for the record's key, which a body does not have."""
        tasks, call = (
            self._tasks(pipeline),
            Call("predict", pipeline, "", {"body": body, "key": key, "explain": explain}),
        )
        if pipeline in self._shards:
            return await self._predict(await self._merged(pipeline), **call.arguments)
        if len(tasks) > 1 and key is not None:
            call.task = await self._holder(pipeline, key)
        return await self.ask(call)

    async def ask(self, call: Call) -> Any:
        """Ask one task: a copy here, or else its owner, or else a copy elsewhere. An owner that lags comes last."""
        standbys = self._ownership.standing_by(self._partition(call)) if call.suits_a_copy else []
        if self._copy(call):
            return await self.answer(call)
        if not standbys:
            return await self._ask_owner(call)
        others = [partial(self._forward, url, call) for url in standbys if url != self._ownership.url]
        if_level = partial(self._ask_owner, msgspec.structs.replace(call, level_only=True))
        return await first_answer([if_level, *others, partial(self._ask_owner, call)])

    async def _ask_owner(self, call: Call) -> Any:
        partition, assignment = self._partition(call), self._ownership.assignment
        if assignment and partition in assignment.owners and partition not in assignment.mine:
            return await self._forward(assignment.owners[partition], call)
        return await self.answer(call)

    async def answer(self, call: Call) -> Any:
        """Ask one task of this instance."""
        if call.name != "status":  # whoever watches a backlog shrink must not slow it
            self._context.queries.note()
        if copy := self._copy(call):
            if call.verb == "predict":
                return await self._predict(copy, **call.arguments)
            return copy.query(call.name, call.arguments)
        if (keeper := self._ownership.keepers.get(self._partition(call))) is None:
            raise UnavailableError(
                f"pipeline {call.pipeline} is changing hands. If this lasts, give each instance an `http.listen` or "
                "`http.advertise` that the others can reach"
            )
        if call.level_only and not keeper.caught_up:
            raise UnavailableError(keeper.problem or f"pipeline {call.pipeline} is catching up")
        if call.verb == "command":
            return await keeper.worker.command(call.name, call.arguments)
        if call.verb == "predict":
            return await self._predict(keeper.task, **call.arguments)
        if call.name == "incidents":
            found = keeper.task.query("incidents", call.arguments["search"])
            return Found(foremost(found, call.arguments["n"]), len(found))
        if call.name == "curves":
            return keeper.worker.vitals.diary.curve.up_to(keeper.task.counts.events, keeper.task.model.status().quality)
        if call.name == "status":
            return keeper.status() | {"topic": self._pipelines[call.pipeline].topic}
        return keeper.task.query(call.name, call.arguments)

    async def _ask_all(self, call: Call) -> Any:
        tasks = self._tasks(call.pipeline)
        if len(tasks) == 1:
            return await self.ask(call)
        asked = (self.ask(msgspec.structs.replace(call, task=task)) for task in tasks)
        return combine_answers(await asyncio.gather(*asked, return_exceptions=True))

    async def _holder(self, pipeline: str, key: str) -> int:
        """The task that has seen a key. Producers hash keys in different ways, so it cannot be computed."""

        async def holds(task: int) -> int:
            await self.ask(Call("query", pipeline, "key", {"key": key}, task))
            return task

        try:
            return int(
                combine_answers(await asyncio.gather(*map(holds, self._tasks(pipeline)), return_exceptions=True))
            )
        except NotFoundError:
            return 0

    async def _predict(self, task: Task, body: str, key: str | None, explain: bool = False) -> Any:
        decoder = self._decoders[task.pipeline]
        if key is None and RECORD_KEY in decoder.schema.key:
            raise InvalidRequestError("this pipeline uses the record's key; add ?key=KEY to the URL")
        zero, now = np.zeros(1, np.int64), np.array([now_ms()])
        batch = decoder.decode(Records("", [body.encode()], [None if key is None else key.encode()], zero, zero, now))
        is_list = body.lstrip().startswith("[")
        if batch.rejects:
            reject = batch.rejects[0]
            raise InvalidRequestError(f"event {reject.place}: {reject.reason}" if is_list else reject.reason)
        answers, count = [], len(batch.events)
        if explain and count > _MOST_EXPLAINED:
            raise InvalidRequestError(f"`explain` takes {_MOST_EXPLAINED} events at most, and there are {count:,}")
        at_once = 1 if explain else _PREDICTED_AT_ONCE
        for start in range(0, count, at_once):
            if start:
                await asyncio.sleep(0)
            rows = np.arange(start, min(start + at_once, count))
            answers += task.predict(batch.events if len(rows) == count else batch.events.take(rows), explain)
        return answers if is_list or len(answers) != 1 else answers[0]

    async def _merged(self, pipeline: str) -> Task:
        self._context.queries.note()
        return await self._shards[pipeline].merged(self._tasks(pipeline))

    def _tasks(self, pipeline: str) -> list[int]:
        self.settings(pipeline)
        if not (tasks := self._ownership.tasks(pipeline)):
            raise UnavailableError(f"pipeline {pipeline} has not started yet")
        return [partition.number for partition in tasks]

    def _copy(self, call: Call) -> Task | None:
        standby = self._ownership.standbys.get(self._partition(call))
        return standby.task if standby and call.suits_a_copy else None

    def _partition(self, call: Call) -> Partition:
        return Partition(self._context.names.state(call.pipeline), call.task)


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
