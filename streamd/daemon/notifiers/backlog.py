"""Decides which alerts a receiver is owed, with no I/O."""

from dataclasses import dataclass, field

from streamd.daemon.notifiers.ledger import Ledger
from streamd.engine.incidents import Alert
from streamd.log.protocol import Partition

SETTLE = 2.0
"""Seconds that a firing alert from history or from a recovery waits, in case its resolution is on its way."""
MOST_WAITING = 10_000
"""Past this many alerts of one task, incidents that are already over are given up."""


@dataclass(slots=True)
class Item:
    alert: Alert
    partition: Partition
    offset: int
    written: int
    """The record's timestamp."""
    live: bool | None
    """Whether its task had no backlog when it was raised; None until that is known."""
    doubted_at: float
    """When it was read, or when its task was last found to be behind."""


@dataclass
class Lane:
    """One task's alerts, which are sent in order. A task that is catching up holds up no other."""

    done: dict[Partition, int]
    """Every alert of the task below these offsets has been dealt with."""
    waiting: list[Item] = field(default_factory=list)


class Backlog:
    def __init__(self) -> None:
        self.topic = Ledger()
        """The incidents as the topic has them, as far as it has been read."""
        self.told = Ledger()
        """The incidents as the receiver has them."""
        self.lanes: dict[tuple[str, int], Lane] = {}

    def judge(self, lane: Lane, caught_up_at: int | None, now: float) -> None:
        """Sort new alerts into live ones and history, given since when their task has been caught up, if it is."""
        for item in lane.waiting:
            if item.live is None:
                item.live = bool(caught_up_at and item.written > caught_up_at)
            if not caught_up_at:
                item.doubted_at = now

    def prune(self, lane: Lane) -> int:
        """Drop duplicates, and history's finished incidents. Gives how many live incidents had to be given up."""
        statuses: dict[str, str] = {}
        kept: list[Item] = []
        given_up = 0
        for item in lane.waiting:
            incident, status = item.alert.incident, item.alert.status
            before = statuses.get(incident) or self.told.status(incident)
            if status == before:
                continue
            if status == "firing" and incident not in self.topic.open:
                if before == "resolved":
                    continue
                if item.live is False or (item.live and len(kept) >= MOST_WAITING):
                    given_up += item.live
                    self.told.close(incident)
                    continue
            statuses[incident] = status
            kept.append(item)
        lane.waiting = kept
        return given_up

    def due(self, lane: Lane, most: int, now: float) -> list[Item]:
        """The next alerts to send, of a lane that has been judged and pruned and whose task is caught up."""
        due: list[Item] = []
        for item in lane.waiting[:most]:
            alert = item.alert
            repeated = self.told.status(alert.incident) or any(other.alert.incident == alert.incident for other in due)
            doubtful = alert.status == "firing" and (repeated or not item.live)
            if item.live is None or (doubtful and now - item.doubted_at < SETTLE):
                break
            due.append(item)
        return due

    def settle(self, lane: Lane, count: int, positions: dict[Partition, int]) -> None:
        """The lane's first `count` alerts are dealt with. `positions` is how far the topic has been read."""
        for item in lane.waiting[:count]:
            self.told.add(item.alert)
        del lane.waiting[:count]
        lane.done = positions | {item.partition: item.offset for item in reversed(lane.waiting)}
