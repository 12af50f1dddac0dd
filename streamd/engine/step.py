"""One call to a task: what the model may read of its surroundings, and what it leaves for the driver."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from streamd.engine.incidents import Alert, Cause, Incidents, Resolution
from streamd.engine.results import Results
from streamd.events.batch import Events, Reject
from streamd.learn.compiled import Ints

T = TypeVar("T")


class Job(Generic[T]):
    """Slow work, such as a refit, that a model yields. The driver runs it, off the event loop, before resuming.

    Queries are answered meanwhile, so the model must be consistent when it yields and `work` must not change it.
    """

    result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work

    def run(self) -> None:
        self.result = self._work()


@dataclass
class Step:
    incidents: Incidents
    wants_results: bool
    """If not, the model need not add to `results`."""
    watermarks: Ints
    """For each event being learned, the watermark once it has arrived; `NO_TIME` until there is one."""
    now: int
    """The watermark at the end of the step."""

    results: list[Results] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    skipped: int = 0
    """Events that the model chose to pass over."""

    def reject(self, events: Events, rows: Ints, reason: str) -> None:
        """Turn these events into dead letters. The model learns nothing from them and gives them no result."""
        places = zip(
            *(column[rows].tolist() for column in (events.partition, events.offset, events.index)), strict=True
        )
        self.rejects += [Reject(partition, offset, index, reason) for partition, offset, index in places]

    def open(self, type: str, cause: Cause, summary: str, details: dict[str, Any]) -> None:
        """Open an incident for the cause's key, unless one of this type is open."""
        if alert := self.incidents.fire(type, cause, summary, details):
            self.alerts += filter(None, (alert, self.incidents.make_room(alert)))

    def resolve(self, type: str, cause: Cause, resolution: Resolution) -> None:
        """Close the incident of this type for the cause's key, if there is one."""
        if alert := self.incidents.resolve(type, cause, resolution):
            self.alerts.append(alert)
