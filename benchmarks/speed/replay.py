"""`streamd replay` of a CSV file, beside Vowpal Wabbit's command line on the same rows in its own text format."""

import json
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.speed.table import Row, Target, rate
from benchmarks.speed.throughput import REGRESSION, SALES

ROWS, FEW = 2_000_000, 2000


def replay(_, rounds):
    """The cost of starting is that of a run on a few rows, and is taken off."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "streamd.yaml").write_text(json.dumps({"pipelines": {"price": REGRESSION | {"topic": "sales"}}}))
        table = SALES.table(np.zeros(ROWS, np.int64), seed=0).select(["price", *SALES.names])
        for rows in FEW, ROWS:
            _write(table[:rows], folder)
        _streamd(folder, FEW)  # compiles
        rates = {_streamd: [], _wabbit: []}
        for run in [*rates] * rounds:
            rates[run].append((ROWS - FEW) / (run(folder, ROWS) - run(folder, FEW)))
    ours, theirs = rates.values()
    detail = f"**{rate(median(ours))}**; Vowpal Wabbit's command line {rate(median(theirs))}"
    yield Row("`replay` of a CSV file", np.divide(ours, theirs).tolist(), "{:.2f}×", Target(1), detail)


def _write(table, folder):
    csv.write_csv(table, folder / f"{len(table)}.csv")
    parts = [table["price"].cast(pa.string()), " |"]
    for name in SALES.names:
        parts += [f" {name}:", table[name].cast(pa.string())]
    lines = pa.table({"line": pc.binary_join_element_wise(*parts, "")})
    csv.write_csv(lines, folder / f"{len(table)}.vw", csv.WriteOptions(include_header=False, quoting_style="none"))


def _streamd(folder, rows):
    seconds, printed = _run(folder, "streamd", "replay", "streamd.yaml", f"{rows}.csv", "--json")
    summary = json.loads(printed.stdout)
    model, baseline = summary["quality"]["rmse"].values()
    assert (summary["events"], model < baseline) == (rows, True), summary
    return seconds


def _wabbit(folder, rows):
    seconds, printed = _run(folder, "vowpalwabbit", "--data", f"{rows}.vw")
    seen, loss = re.search(r"number of examples = (\d+).*average loss = (\S+)", printed.stderr, re.DOTALL).groups()
    assert (int(seen), rows == FEW or float(loss) < 1) == (rows, True), printed.stderr
    return seconds


def _run(folder, *command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, printed
