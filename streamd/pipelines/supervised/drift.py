"""The recent loss, and a watch for its sustained rise: a CUSUM of each event's loss, in σ of the usual loss."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Floats, compiled
from streamd.engine.incidents.lifecycle import Resolution
from streamd.learn.supervised.scaling import MOMENTS, standardise
from streamd.state import Store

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
"""The share of each event in the smoothed loss, by which an incident ends."""
ORDINARY = ALLOWANCE / 3
"""A smoothed loss within this many σ of the usual is ordinary: well below what opens one, so that none flaps."""
CALM = 100
"""How many events in a row must find the smoothed loss ordinary to resolve it."""

_WATCH = ("seen", "excess", "level", "evidence", "open", "before", "run", "run_loss", "worst", "worst_before")
"""`open` counts an incident's events. The worst losses are of this block of `RECENT` events, and of the last."""
RECOVERED_WITHIN, TRIFLE_PARTS = 1.3, 10
"""The loss has recovered once it is at most this many times what it was before, plus a tenth of a trifle."""


class _Turn(IntEnum):
    OPENED = 0
    RECOVERED = 1
    ADAPTED = 2


class Change(NamedTuple):
    place: int
    """Of the loss at which it happened."""
    resolution: Resolution | None
    """None where the incident opens."""
    loss: float
    usual: float


class Drift:
    def __init__(self, store: Store) -> None:
        self.losses = store.array("losses", RECENT)
        self.moments = store.table("moments", 1, 1, **MOMENTS)
        self.watch = store.table("watch", 1, **dict.fromkeys(_WATCH, float))

    @property
    def loss(self) -> float | None:
        seen = int(self.watch["seen"][0])
        return float(self.losses[:seen].mean()) if seen else None

    def observe(self, losses: Floats, trifles: Floats) -> list[Change]:
        """Take each event's loss, or NaN if it has none, and a rise too small to matter: σ counts as at least that."""
        rows, learns = np.zeros(len(losses), np.int64), ~np.isnan(losses)
        if (seen := self.watch["seen"][0]) < WARM_UP:
            learns &= seen + learns.cumsum() > WARM_UP // 3
        usual = standardise(self.moments, losses.reshape(-1, 1), rows, learns, trace=True, memory=USUAL)
        changes = np.empty((2 * (len(losses) // CALM + 1), len(Change._fields)))
        count = _watch(self.losses, self.watch, trifles, losses, *usual, changes)
        resolutions: tuple[Resolution | None, ...] = None, "recovered", "adapted"
        return [
            Change(int(place), resolutions[int(what)], *levels) for place, what, *levels in changes[:count].tolist()
        ]

    def merge(self, shards: Sequence[Self]) -> None:
        losses = np.concatenate([shard.losses[: int(shard.watch["seen"][0])] for shard in shards])
        if len(losses):
            self.losses[:], self.watch["seen"][0] = losses.mean(), RECENT


@compiled
def _watch(
    recent: Floats,
    watches: Array,
    trifles: Floats,
    losses: Floats,
    z: Floats,
    usual: Floats,
    sigmas: Floats,
    changes: Floats,
) -> int:
    watch, count = watches[0], 0
    for i in range(len(losses)):
        if math.isnan(losses[i]):
            continue
        place = int(watch["seen"]) % RECENT
        if not place:
            watch["worst"], watch["worst_before"] = 0.0, watch["worst"]
        recent[place], watch["worst"] = losses[i], max(watch["worst"], losses[i])
        watch["seen"] += 1
        sigma = max(sigmas[i, 0], trifles[i], WAKE * max(watch["worst"], watch["worst_before"]))
        excess = min((losses[i] - usual[i, 0]) / sigma, CAP) if sigmas[i, 0] else 0.0
        watch["excess"] += SMOOTHING * (excess - watch["excess"])
        watch["level"] += SMOOTHING * (usual[i, 0] + z[i, 0] * sigmas[i, 0] - watch["level"])
        if watch["open"]:
            watch["open"] += 1
            recovered = watch["level"] <= RECOVERED_WITHIN * watch["before"] + trifles[i] / TRIFLE_PARTS
            what = _Turn.RECOVERED if recovered else _Turn.ADAPTED
            calm = watch["excess"] < ORDINARY and (recovered or watch["open"] > USUAL)
            watch["evidence"] = watch["evidence"] + 1 if calm else 0
        else:
            if not watch["evidence"]:
                watch["before"], watch["run"], watch["run_loss"] = usual[i, 0], 0, 0
            watch["run"] += 1
            watch["run_loss"] += (losses[i] - watch["run_loss"]) / watch["run"]
            watch["evidence"] = max(watch["evidence"] + excess - ALLOWANCE, 0) * (watch["seen"] > WARM_UP)
            what = _Turn.OPENED
        if watch["evidence"] >= (CALM if watch["open"] else ALARM):
            changes[count, 0], changes[count, 1] = i, what.value
            changes[count, 2], changes[count, 3] = watch["run_loss"], watch["before"]
            watch["open"], watch["evidence"] = what == _Turn.OPENED, 0
            count += 1
    return count
