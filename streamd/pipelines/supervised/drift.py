"""The recent loss, and a watch for its sustained rise."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamd.engine.incidents import Resolution
from streamd.learn.compiled import Floats, compiled
from streamd.learn.state import Stateful
from streamd.learn.supervised.scaling import FIELDS, standardise

RECENT = 1000
"""The loss is the mean over this many events."""
WARM_UP = 1000
USUAL = 5000.0
"""How many events make the usual loss."""
SMOOTHING = 1 / 200
EXCESS = 0.35
"""The smoothed loss is high above this many σ of one event's loss: seven times its own σ, on a steady stream."""
CAP = 4.0
"""No event counts for more σ than this, so that a few wild ones are no drift."""
SUSTAINED = 100
"""How many events in a row must find the loss high to open an incident, or ordinary to resolve it."""

_SEEN, _EXCESS, _LEVEL, _STREAK, _OPEN, _BEFORE = range(6)
_OPENED, _RECOVERED, _ADAPTED = range(3)


class Change(NamedTuple):
    place: int
    """Of the loss at which it happened."""
    resolution: Resolution | None
    """None where the incident opens."""
    loss: float
    usual: float


class Drift(Stateful):
    saved = ("losses", "moments", "watch")

    def __init__(self) -> None:
        self.losses: Floats = np.zeros(RECENT)
        self.moments: Floats = np.zeros((1, 1, FIELDS))
        self.watch: Floats = np.zeros(6)

    @property
    def loss(self) -> float | None:
        seen = int(self.watch[_SEEN])
        return float(self.losses[:seen].mean()) if seen else None

    def observe(self, losses: Floats) -> list[Change]:
        """Take each event's loss, or NaN for an event that has none."""
        rows, every = np.zeros(len(losses), np.int64), np.ones(len(losses), np.bool_)
        usual = standardise(self.moments, losses.reshape(-1, 1), rows, every, trace=True, memory=USUAL)
        changes = np.empty((len(losses) // SUSTAINED + 1, 4))
        count = _watch(self.losses, self.watch, losses, usual.z, usual.mean, changes)
        resolutions: tuple[Resolution | None, ...] = None, "recovered", "adapted"
        return [
            Change(int(place), resolutions[int(what)], *levels) for place, what, *levels in changes[:count].tolist()
        ]

    def merge(self, shards: Sequence[Self]) -> None:
        losses = np.concatenate([shard.losses[: int(shard.watch[_SEEN])] for shard in shards])
        if len(losses):
            self.losses[:], self.watch[_SEEN] = losses.mean(), RECENT


@compiled
def _watch(recent: Floats, watch: Floats, losses: Floats, z: Floats, usual: Floats, changes: Floats) -> int:
    count = 0
    for i in range(len(losses)):
        if math.isnan(losses[i]):
            continue
        recent[int(watch[_SEEN]) % RECENT] = losses[i]
        watch[_SEEN] += 1
        watch[_EXCESS] += SMOOTHING * (min(z[i, 0], CAP) - watch[_EXCESS])
        watch[_LEVEL] += SMOOTHING * (losses[i] - watch[_LEVEL])
        if not watch[_OPEN] and watch[_EXCESS] < EXCESS / 3:
            watch[_BEFORE] = usual[i, 0]
        crossed = watch[_EXCESS] < EXCESS / 3 if watch[_OPEN] else watch[_EXCESS] > EXCESS and watch[_SEEN] > WARM_UP
        watch[_STREAK] = watch[_STREAK] + 1 if crossed else 0
        if watch[_STREAK] == SUSTAINED:
            what = _OPENED if not watch[_OPEN] else _ADAPTED if watch[_LEVEL] > 1.5 * watch[_BEFORE] else _RECOVERED
            changes[count, 0], changes[count, 1] = i, what
            changes[count, 2], changes[count, 3] = watch[_LEVEL], watch[_BEFORE]
            watch[_OPEN], watch[_STREAK] = 1 - watch[_OPEN], 0
            count += 1
    return count
