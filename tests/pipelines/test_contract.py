"""What holds for every kind of pipeline."""

import pytest

from tests.harness import Harness
from tests.streams import PIPELINES, settings_of, stream

EVENTS = stream(1600)
FIELDS = {
    "hosts": {"log_p", "score", "anomalous", "alert"},
    "price": {"prediction"},
    "busy": {"prediction", "probability"},
    "movies": {"prediction"},
    "segments": {"cluster", "distance", "projection", "reconstruction_error"},
}

pytestmark = pytest.mark.parametrize("pipeline", PIPELINES)


def fed(pipeline, events=EVENTS, **options):
    harness = Harness(settings_of(pipeline))
    harness.feed(events, **options)
    return harness


def test_results_have_the_documented_fields_and_distinct_ids(pipeline):
    results = fed(pipeline).results
    assert [result["offset"] for result in results] == list(range(len(EVENTS)))
    assert len({result["id"] for result in results}) == len(EVENTS)
    assert all(results[-1][field] is not None for field in FIELDS[pipeline] | {"id", "partition", "time"})


def test_batching_and_restarts_change_nothing(pipeline):
    whole, pieces = fed(pipeline), Harness(settings_of(pipeline))
    for start in range(0, len(EVENTS), 197):
        pieces.feed(EVENTS[start : start + 197], batch_size=1 + start % 23)
        pieces.restart()
    assert (pieces.results, pieces.alerts) == (whole.results, whole.alerts)
    assert pieces.snapshot() == whole.snapshot()


def test_a_prediction_is_the_next_result_and_changes_nothing(pipeline):
    harness = fed(pipeline, EVENTS[:-1])
    before = harness.snapshot()
    (predicted,) = harness.predict(EVENTS[-1:])
    harness.predict([EVENTS[0] | dict.fromkeys(("host", "user", "item"), f"unknown-{n}") for n in range(10_000)])
    harness.query("status")
    assert harness.snapshot() == before
    (result,) = harness.feed(EVENTS[-1:])
    for field in FIELDS[pipeline]:
        assert predicted[field] == pytest.approx(result[field])


def test_bad_records_leave_their_neighbours_as_they_were(pipeline):
    clean = fed(pipeline, EVENTS[:400])
    mixed = fed(pipeline, [*EVENTS[:200], b"\xff", {"other": 1}, None, *EVENTS[200:400]])
    assert [reject.offset for reject in mixed.rejects] == [200, 201]
    for field in FIELDS[pipeline]:
        assert [result[field] for result in mixed.results] == [result[field] for result in clean.results]
