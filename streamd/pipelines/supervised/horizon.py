"""How long labels really take. Once nearly all have come, waiting longer only keeps the model behind."""

import math

from streamd.compiled import Floats, uncounted
from streamd.state import Store

STEPS = 8
"""Delays are counted in this many bins to each doubling."""
NEARLY_ALL = 0.98
MARGIN = 1.15
"""While history is shorter than the labels' delays, those seen so far are cut short. With this margin, the horizon
stays ahead of the oldest event until they stop growing."""
LEAST_LABELS = 30
MEMORY = 4096
"""The counts are halved when they reach this."""


def declare_delays(store: Store) -> Floats:
    """A histogram of the recent labels' delays."""
    return store.array("delays", 64 * STEPS)


@uncounted
def note_delay(delays: Floats, milliseconds: int) -> None:
    delays[math.ceil(STEPS * math.log2(max(milliseconds, 1)))] += 1
    if _total(delays) >= MEMORY:
        for step in range(len(delays)):
            delays[step] //= 2


@uncounted
def horizon(delays: Floats, wait: int) -> int:
    """By when nearly all labels have come, or `wait` if that is sooner or not yet known."""
    total, step, within = _total(delays), 0, delays[0]
    if total < LEAST_LABELS:
        return wait
    while within < NEARLY_ALL * total:
        step += 1
        within += delays[step]
    return int(min(MARGIN * 2 ** (step / STEPS), wait))


@uncounted
def _total(delays: Floats) -> int:
    total = 0
    for count in delays:
        total += int(count)
    return total
