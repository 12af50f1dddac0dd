"""Predict-then-learn losses on real streams: streamd, through `streamd replay`, beside River and Vowpal Wabbit.

    python -m benchmarks.predictions DATA_DIR [SET ...]

DATA_DIR/supervised holds a CSV file per set, whose last column is the target `y`. Every learner has its defaults. The
loss is the log loss or the mean absolute error, over every row but the first. The run fails if streamd's default is
more than 1% above the best peer on any set, or if `network` is not clearly the better on a curved one.
"""

import argparse
import csv
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import vowpalwabbit
from river import linear_model, multiclass, preprocessing

from benchmarks.replaying import replay

CURVED = ("bananas", "segments", "diamonds")
MOST_CLASSES = 10
LEAST_CHANCE = 1e-9


class Stream:
    def __init__(self, path: Path) -> None:
        with path.open(newline="") as file:
            (*self.names, _), *rows = csv.reader(file)
        self.path, self.x = path, [list(map(float, row[:-1])) for row in rows]
        self.labels = sorted({row[-1] for row in rows})
        if len(self.labels) > MOST_CLASSES:
            self.labels = []
        self.y = [self.labels.index(row[-1]) if self.labels else float(row[-1]) for row in rows]

    def loss(self, outputs: Iterator[float]) -> float:
        """From each row's prediction, or for a classification the probability given to its label."""
        values = np.array(list(outputs), float)[1:]
        return float((-np.log(np.maximum(values, LEAST_CHANCE)) if self.labels else abs(values - self.y[1:])).mean())


def streamd(stream: Stream, **settings: str) -> float:
    kind = "classification" if stream.labels else "regression"
    rows, summary = replay({"kind": kind, "features": stream.names, "target": "y"} | settings, stream.path)
    if len(stream.labels) > 2:  # a result has the probability of one label only
        return summary["quality"]["log_loss"]["model"]
    if not stream.labels:
        return stream.loss(row["prediction"] for row in rows)
    right = (str(row["prediction"]) == stream.labels[y] for row, y in zip(rows, stream.y, strict=True))
    return stream.loss(abs(1 - hit - (row["probability"] or 0)) for row, hit in zip(rows, right, strict=True))


def river(stream: Stream) -> Iterator[float]:
    model = linear_model.LogisticRegression() if stream.labels else linear_model.LinearRegression()
    model = preprocessing.StandardScaler() | (
        multiclass.OneVsRestClassifier(model) if len(stream.labels) > 2 else model
    )
    for values, y in zip(stream.x, stream.y, strict=True):
        x = dict(zip(stream.names, values, strict=True))
        yield model.predict_proba_one(x).get(y, 0) if stream.labels else model.predict_one(x)
        model.learn_one(x, y)


def vowpal_wabbit(stream: Stream, options: str = "") -> Iterator[float]:
    classes = len(stream.labels)
    if classes:
        options += " --loss_function logistic " + (
            f"--oaa {classes} --probabilities" if classes > 2 else "--link logistic"
        )
    model = vowpalwabbit.Workspace(f"--quiet {options}")
    for values, y in zip(stream.x, stream.y, strict=True):
        features = "| " + " ".join(f"f{at}:{value}" for at, value in enumerate(values) if value)
        output = model.predict(features)
        yield output[y] if classes > 2 else abs(1 - y - output) if classes else output
        model.learn(f"{y + 1 if classes > 2 else 2 * y - 1 if classes else y} {features}")
    model.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*")
    arguments = parser.parse_args()
    folder = arguments.data / "supervised"
    paths = [folder / f"{name}.csv" for name in arguments.sets] or sorted(folder.glob("*.csv"))
    if not paths:
        raise SystemExit(f"there are no CSV files in {folder}")

    print("| Set | Loss | streamd | `network` | River | Vowpal Wabbit | with `--coin` |\n" + "|---" * 7 + "|")
    misses = []
    for stream in map(Stream, paths):
        name, default, network = stream.path.stem, streamd(stream), streamd(stream, model="network")
        peers = list(map(stream.loss, (river(stream), vowpal_wabbit(stream), vowpal_wabbit(stream, "--coin"))))
        wild = math.inf if stream.labels else 100 * np.std(stream.y)
        cells = [f"{loss:.4g}" if loss < wild else "diverged" for loss in (default, network, *peers)]
        print("|", " | ".join([name, "log loss" if stream.labels else "MAE", *cells]), "|", flush=True)
        if not default <= 1.01 * np.nanmin(peers):
            misses.append(f"{name}: the default is more than 1% above the best peer")
        if name in CURVED and not network < 0.8 * default:
            misses.append(f"{name}: the network is not clearly better than the linear model")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    main()
