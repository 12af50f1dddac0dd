import pytest

from streamd.daemon import pace
from streamd.daemon.pace import Pace, Queries


def settled(sizes, each_batch, each_record):
    for _ in range(50):
        sizes.note(sizes.batch_size, each_batch + each_record * sizes.batch_size)
    return sizes.batch_size


def test_batches_are_short_while_queries_come_and_whole_again_after(monkeypatch):
    now, queries = [100.0], Queries()
    monkeypatch.setattr(pace, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    sizes = Pace(queries)
    assert settled(sizes, 0, 1e-6) == 15_000
    queries.note()
    assert settled(sizes, 0, 1e-6) == pytest.approx(1000, rel=0.1)
    now[0] += 1
    assert sizes.batch_size == 15_000


def test_queries_do_not_shrink_batches_for_a_cost_that_any_batch_has(monkeypatch):
    monkeypatch.setattr(Queries, "are_coming", True)
    assert settled(Pace(Queries()), 0.005, 1e-6) >= 256
    assert settled(Pace(Queries()), 0, 1e-3) == 15
