"""Incidents: each opens once and resolves once, and both moments are alerts."""

from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, Self

import msgspec

from streamd.engine.ids import output_id
from streamd.events.batch import Events
from streamd.events.keys import key_parts
from streamd.learn.state import State, Stateful

Resolution = Literal["recovered", "adapted", "evicted", "lost"]
"""Back to normal; now the normal; the key or the incident was evicted; the state that knew of it is gone."""

RECENT = 200
"""How many resolved incidents are remembered, for the status page and for feedback."""
MOST_OPEN = 50_000
"""Open incidents of one task, at about 2 kB each. Past it, a new one displaces the oldest of its type."""


class Source(msgspec.Struct, frozen=True):
    partition: int
    offset: int
    index: int = 0


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    """A record of the alerts topic. Times are milliseconds since the epoch."""

    id: str
    incident: str
    """The id of the alert that opened the incident."""
    status: Literal["firing", "resolved"]
    resolution: Resolution | None = None
    type: str
    pipeline: str
    task: int
    key: str | None
    time: int
    started: int
    topic: str
    source: Source | None
    summary: str
    labels: dict[str, str]
    kept: dict[str, Any] = {}
    details: dict[str, Any] = {}


class Cause(NamedTuple):
    """The event, the window or the moment at which an incident opens or resolves."""

    key: str | None
    time: int
    source: Source | None = None
    kept: Mapping[str, Any] = {}

    @classmethod
    def of(cls, events: Events, row: int) -> Self:
        offset = int(events.offset[row])
        return cls(
            None if events.key is None else events.key[row].as_py(),
            int(events.time[row]),
            None if offset < 0 else Source(int(events.partition[row]), offset, int(events.index[row])),
            {path: values[row] for path, values in events.kept.items()},
        )


class Incidents(Stateful):
    """One task's open incidents, at most one per type and key, and the latest resolved ones."""

    def __init__(self, pipeline: str, task: int, topic: str, key: tuple[str, ...], labels: dict[str, str]) -> None:
        self._pipeline, self._task, self._topic, self._key, self._labels = pipeline, task, topic, key, labels
        self.seed = ""
        """Tells apart the same position in two lives of a topic."""
        self.open: dict[tuple[str, str | None], Alert] = {}
        self.resolved: deque[Alert] = deque(maxlen=RECENT)
        self.opened = 0

    def fire(self, type: str, cause: Cause, summary: str, details: dict[str, Any]) -> Alert | None:
        if (type, cause.key) in self.open:
            return None
        place = msgspec.structs.astuple(cause.source) if cause.source else (self._task, cause.key, int(cause.time))
        incident = output_id(self.seed, type, place)
        parts = {} if cause.key is None else key_parts(self._key, cause.key)
        self.opened += 1
        self.open[type, cause.key] = alert = Alert(
            id=incident,
            incident=incident,
            status="firing",
            type=type,
            pipeline=self._pipeline,
            task=self._task,
            key=cause.key,
            time=int(cause.time),
            started=int(cause.time),
            topic=self._topic,
            source=cause.source,
            summary=summary,
            labels=parts | self._labels,
            kept=dict(cause.kept),
            details=details,
        )
        return alert

    def resolve(self, type: str, cause: Cause, resolution: Resolution) -> Alert | None:
        if (firing := self.open.pop((type, cause.key), None)) is None:
            return None
        self.resolved.append(resolved(firing, cause, resolution))
        return self.resolved[-1]

    def make_room(self, newest: Alert) -> Alert | None:
        """Resolve an incident if `newest` is one too many."""
        if len(self.open) <= MOST_OPEN:
            return None
        oldest = next(alert for alert in self.open.values() if alert.type == newest.type)
        return None if oldest is newest else self.resolve(oldest.type, Cause(oldest.key, newest.time), "evicted")

    def find(self, incident: str) -> Alert | None:
        """The latest alert of an open or recent incident."""
        return next((alert for alert in (*self.resolved, *self.open.values()) if alert.incident == incident), None)

    def state(self) -> State:
        alerts = {"open": list(self.open.values()), "resolved": list(self.resolved)}
        return {"opened": self.opened} | alerts

    def restore(self, state: State) -> None:
        self.opened = state["opened"]
        self.open = {(alert.type, alert.key): alert for alert in msgspec.convert(state["open"], list[Alert])}
        self.resolved.extend(msgspec.convert(state["resolved"], list[Alert]))


def resolved(firing: Alert, cause: Cause, resolution: Resolution) -> Alert:
    """The alert that closes the incident that `firing` opened."""
    return msgspec.structs.replace(
        firing,
        id=output_id(firing.incident, "resolved"),
        status="resolved",
        resolution=resolution,
        time=max(int(cause.time), firing.started),
        source=cause.source,
    )


def as_datetime(milliseconds: int) -> datetime:
    """An alert's time, held within the years that a datetime can spell."""
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=min(max(milliseconds, 0), 253_402_300_799_000))


def spell_time(milliseconds: int) -> str:
    """For people: to the second, in UTC."""
    return f"{as_datetime(milliseconds):%Y-%m-%d %H:%M:%S}"
