"""Measurements, and the Markdown table that shows them against their targets."""

import os
import platform
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple


class Target(NamedTuple):
    limit: float
    at_least: bool = True


def under(limit):
    return Target(limit, at_least=False)


class Row(NamedTuple):
    work: str
    samples: list[float]
    unit: str
    """How a sample is written, such as "{:.1f}×"."""
    target: Target | None = None
    detail: str = ""

    def __str__(self):
        write, middle, target = self.unit.format, median(self.samples), ""
        spread = f"{write(min(self.samples))} to {write(max(self.samples))}" if len(self.samples) > 1 else ""
        if self.target:
            limit, at_least = self.target
            reached = middle >= limit if at_least else middle < limit
            target = f"{'' if at_least else 'under '}{write(limit)}: {'reached' if reached else '**missed**'}"
        return f"| {self.work} | {write(middle)} | {spread} | {target} | {self.detail} |"


def rate(events_per_second):
    return f"{events_per_second / 1e6:.2f}M" if events_per_second >= 1e6 else f"{events_per_second / 1e3:.0f}k"


def print_table(rows):
    """Each row is printed as soon as it is measured."""
    about = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    processor = model[1] if model else platform.machine()
    print(f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}.\n")
    print("| Work | Median | Range | Target | Detail |\n|---|--:|--:|---|---|", flush=True)
    for row in rows:
        print(row, flush=True)
