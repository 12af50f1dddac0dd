"""How many of the faults that operators marked are found, with each set as one keyed pipeline on default settings.

python -m benchmarks.operations FILE.parquet ...

A set of real metrics has the columns `series`, `time` (seconds), `m1`..., `fault` and `judged`. A made-up fleet has
`host`, `ts` (seconds) and its metrics, in Berlin time, and its faults in FILE.faults.json.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.replaying import replay_alerts

ONE_FAULT, SLACK, DAY = 1800, 600, 86_400
"""Seconds: marked rows this close are one fault, and an incident this near to a fault has found it."""
SETTLING = 3 * DAY
REGULAR = 3


def tally(opened: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Faults found, false incidents and faults, given the times of one series' incidents and marked rows."""
    starts = marked[np.diff(marked, prepend=-np.inf) > ONE_FAULT]
    ends = marked[np.diff(marked, append=np.inf) > ONE_FAULT]
    near = (opened[:, None] >= starts - SLACK) & (opened[:, None] <= ends + SLACK)
    return np.array([near.any(axis=0).sum(), (~near.any(axis=1)).sum(), len(starts)])


def without_jobs(opened: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The same, but for faults that begin at the same time of day as three earlier ones, as a regular job does."""
    fault = np.cumsum(np.diff(marked, prepend=-np.inf) > ONE_FAULT) - 1
    starts = marked[np.diff(fault, prepend=-1) > 0]
    alike = np.abs((starts[:, None] - starts + DAY / 2) % DAY - DAY / 2) <= SLACK
    regular = np.tril(alike, -1).sum(axis=1) >= REGULAR
    return tally(opened, marked) - tally(opened, marked[regular[fault]]) * [1, 0, 1]


def spell(found: int, false: int, faults: int) -> str:
    f1, precision = 2 * found / (found + false + faults), found / max(found + false, 1)
    return f"F1 {f1:.3f}  precision {precision:.3f}  recall {found / faults:.3f}"


def incidents(alerts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each key's own, as they last stood."""
    return list({alert["incident"]: alert for alert in alerts if alert["type"] == "anomaly"}.values())


def measure_real(file: Path) -> None:
    features = [name for name in pq.read_schema(file).names if name.startswith("m")]
    found = incidents(replay_alerts({"kind": "anomaly", "key": "series", "time": "time", "features": features}, file))
    table = pq.read_table(file, columns=["series", "time", "fault", "judged"])
    series = table["series"].combine_chunks().dictionary_encode()
    codes, (times, fault, judged) = series.indices.to_numpy(), (column.to_numpy() for column in table.columns[1:])
    counts = np.zeros((4, 3), int)
    for place, (name, code) in enumerate(
        sorted((str(name), at) for at, name in enumerate(series.dictionary.to_pylist()))
    ):
        rows = (codes == code) & (judged > 0)
        own = [alert for alert in found if alert["key"] == name and alert["started"] >= 1000 * times[rows][0]]
        opened, major = (
            np.array([alert["started"] / 1000 for alert in own]),
            [alert["level"] == "major" for alert in own],
        )
        counts[place % 2] += tally(opened, times[rows & (fault > 0)])
        counts[2] += tally(opened[np.array(major, bool)], times[rows & (fault > 0)])
        counts[3] += without_jobs(opened, times[rows & (fault > 0)])
    for part, row in {
        "all": counts[0] + counts[1],
        "even half": counts[0],
        "odd half": counts[1],
        "major": counts[2],
        "less jobs": counts[3],
    }.items():
        print(f"{file.stem:<8}{part:<12}{spell(*row)}", flush=True)


def measure_fleet(file: Path, faults: list[dict[str, Any]]) -> None:
    features = [name for name in pq.read_schema(file).names if name not in ("ts", "host")]
    settings = {"kind": "anomaly", "key": "host", "time": "ts", "timezone": "Europe/Berlin", "features": features}
    alerts, times = replay_alerts(settings, file), pq.read_table(file, columns=["ts"])["ts"].to_numpy()

    def is_for(alert: dict[str, Any], fault: dict[str, Any]) -> bool:
        return (
            fault["host"] in (None, alert["key"]) and fault["start"] <= alert["started"] / 1000 <= fault["end"] + SLACK
        )

    single, outages = ([fault for fault in faults if bool(fault["host"]) is one] for one in (True, False))
    found = sum(any(is_for(alert, fault) for alert in incidents(alerts)) for fault in single)
    pages = [alert for alert in alerts if alert["pages"] and alert["started"] / 1000 >= times[0] + SETTLING]
    other = [page for page in pages if not any(is_for(page, fault) for fault in faults)]
    for_outages = sum(any(is_for(page, fault) for fault in outages) for page in pages)
    a_day, major = DAY / (times[-1] - times[0] - SETTLING), sum(page["level"] == "major" for page in other)
    print(f"{file.stem}: {found} of {len(single)} faults found; {for_outages} pages for the outage; ", end="")
    print(f"{len(other) * a_day:.2f} other pages a day, {major * a_day:.2f} of them major", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for path in map(Path, sys.argv[1:]):
        if (planted := path.with_suffix(".faults.json")).exists():
            measure_fleet(path, json.loads(planted.read_text()))
        else:
            measure_real(path)
