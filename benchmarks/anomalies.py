"""How well the anomaly models find what is odd, and how rarely they cry wolf.

python -m benchmarks.anomalies DATA_DIR [nab] [outliers] [rates] [labels]
"""

import json
import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import nab
from benchmarks.replaying import replay
from streamd.learn.anomaly import Detector, Gaussian, best_log_epsilon

MODELS = ("auto", "gaussian", "mixture", "series")
RATES = (1e-3, 1e-4)
GENERATED_EVENTS = 200_000
UNSCORED = 256
"""The first rows of each outlier set, which are left out of the measure."""


def report(measure: str, figure: str, target: str, met: bool) -> bool:
    print(f"{measure:<62}{figure:>22}   {target:<25}{'ok' if met else 'MISSED'}", flush=True)
    return met


def alerts(file: Path, **settings: object) -> np.ndarray:
    """The rows of a (timestamp, value) file at which an incident opens."""
    rows = replay({"kind": "anomaly", "time": "timestamp", "features": ["value"]} | settings, file).rows
    return np.flatnonzero([bool(row["alert"]) for row in rows])


def measure_nab(data: Path) -> list[bool]:
    series = nab.load(data / "nab")
    published = nab.score(series, json.loads((data / "nab/windowed-gaussian-alerts.json").read_text()))
    score, auto = (
        nab.score(series, {name: alerts(one.path, model=model) for name, one in series.items()})
        for model in ("series", "auto")
    )
    return [
        report(
            "NAB scorer, on the published windowed Gaussian", f"{published:.2f}", "39.65", round(published, 2) == 39.65
        ),
        report("NAB standard profile, series", f"{score:.1f}", "at least 72.6", score >= 72.6),
        report("NAB standard profile, auto", f"{auto:.1f}", "at least 62", auto >= 62),
    ]


def measure_outliers(data: Path) -> list[bool]:
    met = []
    for model, targets in {"mixture": (0.875, 0.425), "gaussian": (0.85, 0.38)}.items():
        figures = []
        for file in sorted(data.glob("outliers/*.csv")):
            table = pyarrow.csv.read_csv(file)
            rows = replay({"kind": "anomaly", "model": model, "features": table.column_names[:-1]}, file).rows
            labels, scores = table["label"].to_numpy()[UNSCORED:], [row["score"] for row in rows[UNSCORED:]]
            figures.append((roc_auc_score(labels, scores), average_precision_score(labels, scores)))
        means = np.mean(figures, axis=0)
        figure, target = "{:.3f} / {:.3f}".format(*means), "at least {} / {}".format(*targets)
        met.append(report(f"Mean ROC-AUC / average precision, {model}", figure, target, all(means >= targets)))
    return met


def measure_rates(data: Path) -> list[bool]:
    series, random, met = nab.load(data / "nab").values(), np.random.default_rng(0), []
    streams = {
        "log-normal": random.lognormal(size=GENERATED_EVENTS),
        "Student-t(3)": random.standard_t(3, GENERATED_EVENTS),
    }
    with TemporaryDirectory() as folder:
        for name, values in streams.items():
            times = 1_790_000_000 + 60 * np.arange(len(values))
            pyarrow.csv.write_csv(pa.table({"timestamp": times, "value": values}), Path(folder, f"{name}.csv"))
        for model in MODELS:
            for rate in RATES:
                settings = {"model": model, "false_alarm_rate": rate}
                false = sum(one.normal()[alerts(one.path, **settings)].sum() for one in series)
                observed = {"NAB's normal rows": false / sum(one.normal().sum() for one in series)}
                for name in streams:
                    observed[name] = len(alerts(Path(folder, f"{name}.csv"), **settings)) / GENERATED_EVENTS
                for name, share in observed.items():
                    measure = f"Incidents per event ÷ {rate:g}, {model}, {name}"
                    met.append(report(measure, f"{share / rate:.2f}", "at most 2", share <= 2 * rate))
    return met


def measure_labels(data: Path) -> list[bool]:
    """The course fits on one set and chooses ε on another without learning it, which takes the library."""
    answers, met = json.loads((data / "course/known_answers.json").read_text()), []
    for name in ("ex8data1", "ex8data2"):
        train, labelled = (
            np.loadtxt(data / f"course/{name}_{part}.csv", delimiter=",", skiprows=1) for part in ("train", "val")
        )
        for covariance in ("diag", "full"):
            detector = Detector(Gaussian(train.shape[1], full=covariance == "full", robust=False)).partial_fit(train)
            log_epsilon, f1 = best_log_epsilon(detector.score_samples(labelled[:, :-1]), labelled[:, -1])
            found = math.exp(log_epsilon), f1
            known = answers[name][covariance]["exact_sweep_eps"], answers[name][covariance]["exact_sweep_F1"]
            figure, target = ("{:.4g} / {:.3f}".format(*pair) for pair in (found, known))
            met.append(
                report(f"Labelled ε / F1, {name}, {covariance}", figure, target, np.allclose(found, known, 1e-6, 0))
            )
    return met


MEASURES = {"nab": measure_nab, "outliers": measure_outliers, "rates": measure_rates, "labels": measure_labels}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(MEASURES):
        sys.exit(__doc__)
    results = [met for name in sys.argv[2:] or MEASURES for met in MEASURES[name](Path(sys.argv[1]))]
    sys.exit(not all(results))
