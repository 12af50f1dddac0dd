"""A replay hands labels over ahead of their turns, which must change nothing."""

import io
import json

import numpy as np
import pytest

from streamd.engine.task import Task
from streamd.offline.replay import from_files
from streamd.offline.replay.driver import Replay
from streamd.offline.replay.ordering import Order
from tests.pipelines.supervised.streams import pipeline

COUNT, START = 1600, 1_790_000_000
LATE = {"topic": "labels", "match": {"id": "of"}, "target": "y", "wait": "20m"}


def history(kind):
    """The rule changes near the end. Some labels come early, twice, too late or never, and a class turns up late."""
    random = np.random.default_rng(0)
    times, xs = START + np.sort(random.integers(10 * COUNT, size=COUNT)), random.normal(size=COUNT).round(2)
    rows = list(zip(range(COUNT), times.tolist(), xs.tolist(), strict=True))
    events = [{"id": n, "at": at, "area": x, "shop": n % 7} for n, at, x in rows]
    labels = []
    for n, at, x in rows:
        y = x if n < 0.8 * COUNT else 9 - x
        y = y if kind == "regression" else "new" if n > 1400 and x > 1 else "high" if y > 0 else "low"
        delays = random.choice([-50, 5, 40, 90, 200, 2000], random.integers(3), p=[0.05, 0.3, 0.3, 0.2, 0.14, 0.01])
        labels += [{"of": n, "at": at + delay, "y": y} for delay in delays.tolist()]
    return {"events": events, "labels": sorted(labels, key=lambda label: label["at"])}


@pytest.mark.parametrize(
    ("kind", "late", "others"),
    [
        ("regression", {}, {"model": "linear", "memory": "60kB"}),
        ("classification", {"otherwise": "low"}, {"entities": ["shop"]}),
    ],
)
def test_it_is_as_if_each_label_were_given_in_its_turn(kind, late, others, tmp_path, monkeypatch):
    fields = {"features": ["area"], "categories": [], "target": None, "time": "at", "late_labels": LATE | late}
    settings, paths = pipeline(kind, **fields | others).settings, {}
    for name, rows in history(kind).items():
        (path := tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        paths[name] = str(path)

    def run():
        steps, out = [], io.BytesIO()
        replay = Replay("p", settings, out, [lambda _, step: steps.append(step)])
        list(from_files.replay_files(replay, paths, None, None, Order.AS_WRITTEN))
        replay.finish()
        return len(steps), (out.getvalue().splitlines(), replay.summary())

    monkeypatch.setattr(from_files, "_FORESEEN", 100)
    few, ahead = run()
    monkeypatch.setattr(Task, "foresee", lambda *_: 0)
    many, in_turn = run()
    assert ahead == in_turn
    assert few < many / 10
    assert ahead[1]["counts"]["matched_labels"] > 200
    assert ahead[1]["first_incidents"]
