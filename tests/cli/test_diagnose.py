import json
from pathlib import Path

import numpy as np
import pytest

from streamd import learn

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.uniform(-3, 3, (600, 30)), RANDOM.normal(size=600)


@pytest.fixture
def diagnose(streamd, configure):
    def run(x, y, *options, kind="regression", **settings):
        names = [f"x{n}" for n in range(x.shape[1])]
        rows = [
            dict(zip(names, row, strict=True)) | {"y": target}
            for row, target in zip(x.tolist(), y.tolist(), strict=True)
        ]
        Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        configure(**{"kind": kind, "features": names, "target": "y"} | settings)
        return streamd("diagnose", "c.yaml", "rows.jsonl", *options)

    return run


def test_a_curve_is_bias_and_the_pasted_settings_cure_it(diagnose, streamd):
    x, y = X[:, :1] + 100, X[:, 0] ** 3 - 4 * X[:, 0] + NOISE / 2
    out = diagnose(x, y).out
    assert "360 rows to train on, then 120 for validation and 120" in out
    assert "The trouble is bias" in out
    assert "t......" in out or "*......" in out
    pasted = {name.strip(): json.loads(value) for name, value in (line.split(":") for line in out.splitlines()[-2:])}
    assert pasted["degree"] == 3
    (again,) = diagnose(x, y, "--json", **pasted).lines
    assert again["configured"]["trouble"] == "none"
    assert again["configured"]["test"] == pytest.approx(0.5, abs=0.1)
    (summary,) = streamd("replay", "c.yaml", "rows.jsonl", "--json").lines
    assert summary["quality"]["mae"]["model"] < 0.4 * summary["quality"]["mae"]["baseline"]


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_few_rows_of_many_features_are_variance_and_get_a_penalty(diagnose, kind):
    y = (X[:, 0] + 2 * NOISE)[:80]
    (found,) = diagnose(X[:80], y if kind == "regression" else y > 0, "--json", kind=kind).lines
    assert found["configured"]["trouble"] == "variance"
    assert found["settings"]["l2"] >= 0.03
    assert found["best"]["test"] < found["configured"]["test"]


def test_exact_is_promised_only_what_its_raw_products_can_do(diagnose):
    x, y = X[:, :1] + 1000, X[:, 0] ** 3 - 4 * X[:, 0] + NOISE / 2
    (found,) = diagnose(x, y, "--json", model="exact").lines
    errors = learn.ExactRegression(**found["settings"]).partial_fit(x[:360], y[:360]).predict(x[480:]) - y[480:]
    assert found["best"]["test"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.1)


def test_settings_that_cannot_stay_beside_the_pasted_ones_are_named(diagnose):
    x, y = X[:, :1], X[:, 0] ** 2 + NOISE / 2
    assert "without `hidden`:" in diagnose(x, y, model="network", hidden=8).out
    assert diagnose(x, y, "--json", sharded=True).lines[0]["remove"] == ["sharded"]


def test_a_relation_that_changes_is_drift(diagnose):
    (found,) = diagnose(X[:, :2], np.where(np.arange(600) < 360, 1, -1) * X[:, 0] + NOISE / 5, "--json").lines
    assert found["configured"]["trouble"] == "drift"


def test_the_test_rows_play_no_part_in_the_choice(diagnose):
    y = X[:, 0] * X[:, 1] + NOISE
    first, second = (diagnose(X[:, :2], np.append(y[:480], end), "--json").lines[0] for end in (y[480:], NOISE[480:]))
    assert first["degrees"] == second["degrees"]
    assert first["settings"]["degree"] == 2
    assert first["best"]["test"] < second["best"]["test"]


def test_categories_and_many_classes_are_fitted(diagnose):
    kinds = RANDOM.integers(4, size=(600, 1))
    (found,) = diagnose(
        kinds, kinds[:, 0] * 7 % 4, "--json", kind="classification", features=[], categories=["x0"]
    ).lines
    assert found["best"]["accuracy"] == 1


def test_a_long_file_is_thinned_evenly(diagnose, monkeypatch):
    monkeypatch.setattr("streamd.offline.diagnose.table.MAX_ROWS", 200)
    (found,) = diagnose(X[:, :1], NOISE, "--json").lines
    assert sum(found["rows"].values()) == 150
    assert found["notes"] == ["one row in 4 of the file's 600 was used"]


def test_what_cannot_be_diagnosed_says_why(diagnose, streamd, configure):
    assert "needs 20 rows that have y" in diagnose(X[:5, :1], NOISE[:5]).err
    assert "the same in every row" in diagnose(X[:, :1], np.ones(600)).err
    assert "limit is 100 classes" in diagnose(X[:, :1], NOISE, kind="classification").err
    configure(kind="anomaly", features=["x0"])
    assert "is of kind anomaly" in streamd("diagnose", "c.yaml", "rows.jsonl").err
