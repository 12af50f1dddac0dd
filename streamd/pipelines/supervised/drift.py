"""The recent loss, and a watch for its sustained rise: a CUSUM of each event's loss, in σ of the usual loss."""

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
WARM_UP = 600
"""No incident opens in this many events, and the first third of them, when any model errs, are not usual."""
USUAL = 5000.0
"""How many events make the usual loss."""
CAP = 10.0
"""No event counts for more σ than this, so that a few wild ones are no drift."""
WAKE = 1e-3
"""σ counts as at least this share of the worst recent loss: a model errs for a while in the wake of a rare spike."""
ALLOWANCE, ALARM = 0.35, 55.0
"""An incident opens when the sum of z − `ALLOWANCE`, over any run of events, passes `ALARM`."""
SMOOTHING = 1 / 200
CALM = 100
"""How many events in a row must find the smoothed loss ordinary to resolve it."""

_SEEN, _EXCESS, _LEVEL, _EVIDENCE, _OPEN, _BEFORE, _RUN, _RUN_LOSS = range(8)  # `_OPEN` counts an incident's events
_WORST, _WORST_BEFORE = 8, 9  # in this block of `RECENT` events, and in the last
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
        self.watch: Floats = np.zeros(10)

    @property
    def loss(self) -> float | None:
        seen = int(self.watch[_SEEN])
        return float(self.losses[:seen].mean()) if seen else None

    def observe(self, losses: Floats, trifles: Floats) -> list[Change]:
        """Take each event's loss, or NaN if it has none, and a rise too small to matter: σ counts as at least that."""
        rows, learns = np.zeros(len(losses), np.int64), ~np.isnan(losses)
        if (seen := self.watch[_SEEN]) < WARM_UP:
            learns &= seen + learns.cumsum() > WARM_UP // 3
        usual = standardise(self.moments, losses.reshape(-1, 1), rows, learns, trace=True, memory=USUAL)
        changes = np.empty((2 * (len(losses) // CALM + 1), 4))
        count = _watch(self.losses, self.watch, trifles, losses, *usual, changes)
        resolutions: tuple[Resolution | None, ...] = None, "recovered", "adapted"
        return [
            Change(int(place), resolutions[int(what)], *levels) for place, what, *levels in changes[:count].tolist()
        ]

    def merge(self, shards: Sequence[Self]) -> None:
        losses = np.concatenate([shard.losses[: int(shard.watch[_SEEN])] for shard in shards])
        if len(losses):
            self.losses[:], self.watch[_SEEN] = losses.mean(), RECENT


@compiled
def _watch(
    recent: Floats,
    watch: Floats,
    trifles: Floats,
    losses: Floats,
    z: Floats,
    usual: Floats,
    sigmas: Floats,
    changes: Floats,
) -> int:
    count = 0
    for i in range(len(losses)):
        if math.isnan(losses[i]):
            continue
        place = int(watch[_SEEN]) % RECENT
        if not place:
            watch[_WORST], watch[_WORST_BEFORE] = 0.0, watch[_WORST]
        recent[place], watch[_WORST] = losses[i], max(watch[_WORST], losses[i])
        watch[_SEEN] += 1
        sigma = max(sigmas[i, 0], trifles[i], WAKE * max(watch[_WORST], watch[_WORST_BEFORE]))
        excess = min((losses[i] - usual[i, 0]) / sigma, CAP) if sigmas[i, 0] else 0.0
        watch[_EXCESS] += SMOOTHING * (excess - watch[_EXCESS])
        watch[_LEVEL] += SMOOTHING * (usual[i, 0] + z[i, 0] * sigmas[i, 0] - watch[_LEVEL])
        if watch[_OPEN]:
            watch[_OPEN] += 1
            what = _RECOVERED if watch[_LEVEL] <= 1.3 * watch[_BEFORE] + trifles[i] / 10 else _ADAPTED
            calm = watch[_EXCESS] < ALLOWANCE / 3 and (what == _RECOVERED or watch[_OPEN] > USUAL)
            watch[_EVIDENCE] = watch[_EVIDENCE] + 1 if calm else 0
        else:
            if not watch[_EVIDENCE]:
                watch[_BEFORE], watch[_RUN], watch[_RUN_LOSS] = usual[i, 0], 0, 0
            watch[_RUN] += 1
            watch[_RUN_LOSS] += (losses[i] - watch[_RUN_LOSS]) / watch[_RUN]
            what, watch[_EVIDENCE] = _OPENED, max(watch[_EVIDENCE] + excess - ALLOWANCE, 0) * (watch[_SEEN] > WARM_UP)
        if watch[_EVIDENCE] >= (CALM if watch[_OPEN] else ALARM):
            changes[count, 0], changes[count, 1] = i, what
            changes[count, 2], changes[count, 3] = watch[_RUN_LOSS], watch[_BEFORE]
            watch[_OPEN], watch[_EVIDENCE] = what == _OPENED, 0
            count += 1
    return count
