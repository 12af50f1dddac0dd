"""The library against the known answers to the exercises of Andrew Ng's Machine Learning course.

    python -m benchmarks.course DATA_DIR

DATA_DIR/course holds the exercises' data and `known_answers.json`. The run fails if any entry differs or is missing.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from streamd import learn

Answers = dict[str, Any]


def read(folder: Path, name: str) -> np.ndarray:
    return np.loadtxt(folder / name, delimiter=",", skiprows=int(name.endswith(".csv")))


def labelled(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    table = read(folder, name)
    return table[:, :-1], table[:, -1]


def anomalies(folder: Path, name: str) -> Answers:
    training, (validation, anomalous) = read(folder, f"{name}_train.csv"), labelled(folder, f"{name}_val.csv")
    answers: Answers = {"shape": training.shape, "val": len(validation), "val_anoms": anomalous.sum()}
    for covariance in "diag", "full":
        gaussian = learn.Gaussian(training.shape[1], full=covariance == "full", robust=False)
        detector = learn.Detector(gaussian).partial_fit(training)
        answers["mu"], answers["var"] = gaussian.moments(0)
        p, p_training = np.exp(detector.score_samples(validation)), np.exp(detector.score_samples(training))
        grid = np.linspace(p.min(), p.max(), 1001)  # the course's own search
        flagged = p < grid[:, None]
        f1 = 2 * flagged @ anomalous / (flagged.sum(1) + anomalous.sum())
        log_epsilon, best_f1 = learn.best_log_epsilon(np.log(p), anomalous)
        exact = np.exp(log_epsilon)
        answers[covariance] = {
            "eps": grid[f1.argmax()],
            "F1": f1.max(),
            "outliers": (p_training < grid[f1.argmax()]).sum(),
            "exact_sweep_eps": exact,
            "exact_sweep_F1": best_f1,
            "exact_outliers": (p_training < exact).sum(),
        }
    return answers


def regression(folder: Path) -> Answers:
    profits, houses = labelled(folder, "ex1data1.txt"), labelled(folder, "ex1data2.txt")
    cost, model = learn.SquaredCost(*profits), learn.ExactRegression().partial_fit(*houses)
    return {
        "ex1data1": {
            "J0": cost.value([0, 0]),
            "J_m1_2": cost.value([-1, 2]),
            "theta_gd_1500": cost.descend(rate=0.01, steps=1500),
            "theta_exact": learn.ExactRegression().partial_fit(*profits).raw_weights()[0],
        },
        "ex1data2": {"theta": model.raw_weights()[0], "price_1650_3": model.predict([[1650, 3]])[0]},
    }


def classification(folder: Path) -> Answers:
    (exams, admitted), (chips, passed) = labelled(folder, "ex2data1.txt"), labelled(folder, "ex2data2.txt")
    theta = (cost := learn.LogisticCost(exams, admitted)).minimise()
    terms = learn.polynomial_terms(chips, 6)
    # The course's λ is for the whole table, and the library's is per row.
    mild, strong = (learn.LogisticCost(terms, passed, l2=penalty / len(terms)) for penalty in (1, 10))
    curved = mild.minimise()
    return {
        "ex2data1": {
            "J0": cost.value(np.zeros(3)),
            "grad0": cost.gradient(np.zeros(3)),
            "theta": theta,
            "J": cost.value(theta),
            "p_45_85": expit(theta @ [1, 45, 85]),
            "acc": np.mean((theta[0] + exams @ theta[1:] > 0) == admitted),
        },
        "ex2data2": {
            "J_ones_lam10": strong.value(np.ones(28)),
            "J": mild.value(curved),
            "acc": np.mean((curved[0] + terms @ curved[1:] > 0) == passed),
        },
    }


def structure(folder: Path) -> Answers:
    points, line = read(folder, "ex7data2.csv"), read(folder, "ex7data1.csv")
    start, first, tenth = (
        learn.KMeans(3, centres=[[3, 3], [6, 2], [8, 5]], iterations=n).fit(points) for n in (0, 1, 10)
    )
    pca = learn.PCA(variance=0.8).fit(line)
    projection = pca.transform(line[:1])
    sign = np.sign(pca.components[0, 0]) * -1  # an eigenvector's sign is arbitrary, and the course's is negative
    return {
        "ex7data2": {"first3": start.predict(points[:3]), "centroids_1": first.centres, "centroids_10": tenth.centres},
        "ex7data1": {
            "u1": sign * pca.components[0],
            "z0": sign * projection[0, 0],
            "rec0": (pca.inverse_transform(projection)[0] - pca.mean) / pca.scale,
            "explained": pca.explained[0],
        },
    }


def compare(known: Any, found: Any, name: str = "") -> Iterator[tuple[str, bool]]:
    if isinstance(known, dict):
        for part, value in known.items():
            yield from compare(value, (found or {}).get(part), f"{name}.{part}".lstrip("."))
    else:
        agrees = np.shape(found) == np.shape(known) and found is not None and np.allclose(found, known, 1e-6, 0)
        yield name if agrees else f"{name}: found {found}, known {known}", agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data / "course"
    found = {name: anomalies(folder, name) for name in ("ex8data1", "ex8data2")}
    found |= regression(folder) | classification(folder) | structure(folder)
    entries = dict(compare(json.loads((folder / "known_answers.json").read_text()), found))
    print(f"{sum(entries.values())} of {len(entries)} answers agree to one part in a million")
    if not all(entries.values()):
        raise SystemExit("\n".join(name for name, agrees in entries.items() if not agrees))


if __name__ == "__main__":
    main()
