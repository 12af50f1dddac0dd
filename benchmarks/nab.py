"""The Numenta Anomaly Benchmark's windows, and its score under the standard profile."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Series(NamedTuple):
    path: Path
    rows: int
    windows: list[tuple[int, int]]
    """The first and last row of each labelled anomaly."""

    def normal(self) -> np.ndarray:
        """Which rows lie outside every window."""
        outside = np.ones(self.rows, bool)
        for first, last in self.windows:
            outside[first : last + 1] = False
        return outside


def load(folder: Path) -> dict[str, Series]:
    found = {}
    for name, windows in json.loads((folder / "windows.json").read_text()).items():
        times = np.loadtxt(folder / name, "datetime64[s]", delimiter=",", skiprows=1, usecols=0)
        spans = [[int(np.argmax(times == np.datetime64(end))) for end in window] for window in windows]
        found[name] = Series(folder / name, len(times), [(first, last) for first, last in spans])
    return found


def score(series: Mapping[str, Series], alerts: Mapping[str, Iterable[int]]) -> float:
    """0 for a detector that never alerts, and 100 for a perfect one. `alerts` gives each file's alerting rows."""
    windows = sum(len(one.windows) for one in series.values())
    return 100 * (sum(_raw_score(one, alerts[name]) for name, one in series.items()) + windows) / (2 * windows)


def _raw_score(series: Series, alerts: Iterable[int]) -> float:
    probation = min(int(0.15 * series.rows), 750)
    earned, lost = dict.fromkeys(series.windows, -1.0), 0.0
    for row in (row for row in alerts if row >= probation):
        if not (begun := [window for window in series.windows if window[0] <= row]):
            lost += 0.11
            continue
        first, last = window = begun[-1]
        if row <= last:
            earned[window] = max(earned[window], _sigmoid(-(last - row + 1) / (last - first + 1)) / _sigmoid(-1))
        else:
            lost -= 0.11 * _sigmoid((row - last) / (last - first))
    return sum(earned.values()) - lost


def _sigmoid(position: float) -> float:
    return -1.0 if position > 3 else 2 / (1 + math.exp(5 * position)) - 1
