import numpy as np

from streamd.engine import incidents
from streamd.engine.incidents import Cause, Incidents
from streamd.engine.step import Step


def test_past_the_limit_a_new_incident_displaces_the_oldest_of_its_type(monkeypatch):
    monkeypatch.setattr(incidents, "MOST_OPEN", 3)
    step = Step(Incidents("hosts", 0, "in", ("host",), {}), False, np.empty(0, np.int64), 0)
    for type, key in [("anomaly", "a"), *(("silence", key) for key in "bcde"), ("data_loss", None)]:
        step.open(type, Cause(key, 1), "", {})
    assert list(step.incidents.open) == [("anomaly", "a"), ("silence", "d"), ("silence", "e"), ("data_loss", None)]
    assert [(alert.key, alert.resolution) for alert in step.alerts if alert.status == "resolved"] == [
        ("b", "evicted"),
        ("c", "evicted"),
    ]
