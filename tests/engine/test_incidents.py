import msgspec
import numpy as np
import pytest

from streamd.engine.incidents import lifecycle as incidents
from streamd.engine.incidents.lifecycle import Cause, Incidents
from streamd.engine.step import Step
from streamd.state import Store
from tests.harness import START, as_json

MINUTE = 60_000


class Fleet:
    """Opens and resolves incidents as a model would. Times are in minutes."""

    def __init__(self, key=("host",), every=1, restarts=False):
        self._key, self._every, self._restarts = key, every * MINUTE, restarts
        self.step = Step(Incidents("hosts", 0, "in", key, {"team": "a"}), False, np.empty(0, np.int64), 0)

    def cause(self, key, minute):
        if self._restarts:
            self.step.incidents.declare(before := Store())
            self.step.incidents = Incidents("hosts", 0, "in", self._key, {"team": "a"})
            self.step.incidents.declare(after := Store())
            after.restore(as_json(before.state()))
        return Cause(key, START + round(minute * MINUTE), every=self._every)

    def breaks(self, keys, minute, feature="latency", type="anomaly", **more):
        for key in keys:
            self.step.open(type, self.cause(key, minute), f"{key} is odd.", {}, feature=feature, **more)

    def mends(self, keys, minute):
        for key in keys:
            self.step.resolve_key(self.cause(key, minute), "recovered")

    def pages(self, minute=None):
        if minute is not None:
            self.step.reach(self.cause(None, minute).time)
        pages = [alert for alert in self.step.alerts if alert.pages]
        assert len(pages) == self.step.incidents.pages
        return [alert.key or alert.details["keys"] for alert in pages]


def hosts(start, stop):
    return [f"h{n}" for n in range(start, stop)]


def test_a_key_has_an_incident_for_each_feature_and_each_can_be_raised_but_not_lowered():
    fleet = Fleet()
    fleet.breaks(["a", "a"], 0, "memory", level="minor")
    fleet.breaks(["a"], 60, "latency")
    for minute, summary, level in [(70, "at 60%", "minor"), (71, "at 60%", "minor"), (80, "at 90%", "major")]:
        fleet.step.update("anomaly", fleet.cause("a", minute), summary, {}, level=level, feature="memory")
    fleet.step.update("anomaly", fleet.cause("a", 90), "at 95%", {}, feature="memory")
    fleet.step.resolve("anomaly", fleet.cause("a", 99), "recovered", feature="memory")
    alerts = fleet.step.alerts
    assert [(alert.feature, alert.status, alert.level, alert.pages) for alert in alerts] == [
        ("memory", "firing", "minor", True),
        ("latency", "firing", "major", True),
        ("memory", "updated", "minor", False),
        ("memory", "updated", "major", True),
        ("memory", "updated", "major", False),
        ("memory", "resolved", "major", False),
    ]
    assert (len({alert.id for alert in alerts}), len({alert.incident for alert in alerts})) == (6, 2)
    assert [alert.feature for alert in fleet.step.incidents.open.values()] == ["latency"]


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("readings", [[200], [1, 199], [1, 2, 197], [3, 60, 137], [20, 80, 100]])
def test_an_outage_costs_two_pages_however_it_spreads(every, readings):
    fleet, broken = Fleet(every=every), 0
    for reading, more in enumerate(readings):
        for host in hosts(broken, broken := broken + more):
            fleet.breaks([host], reading * every, "latency")
            fleet.breaks([host], reading * every, "errors", level="minor")
    fleet.breaks(hosts(0, 200), len(readings) * every, "requests")
    fleet.mends(hosts(0, 198), 20)
    fleet.mends(hosts(198, 200), 25)
    assert len(fleet.pages(100)) == 2
    last = fleet.step.alerts[-1]
    assert (last.type, last.status, last.labels) == (
        "fleet",
        "resolved",
        {"team": "a", "fleet_incident": "1", "level": "major"},
    )
    assert last.summary.startswith("200 keys broke together: ")
    assert last.details["keys_by_feature"] == {"latency": 200, "errors": 200, "requests": 200}
    assert sum(alert.status == "firing" and alert.type == "anomaly" for alert in fleet.step.alerts) == 600
    assert not fleet.step.incidents.open


def test_a_lone_fault_pages_at_once_and_a_few_each_page_however_short():
    fleet = Fleet()
    fleet.breaks(["a"], 0)
    fleet.breaks(["b"], 3)
    assert fleet.pages() == ["a", "b"]
    fleet.breaks(["c"], 3)
    assert fleet.pages(4) == ["a", "b"]
    assert fleet.pages(4.5) == ["a", "b", "c"]
    fleet.breaks(["d", "e"], 60)
    fleet.mends(["e"], 61)
    assert fleet.pages() == ["a", "b", "c", "d", "e"]


def test_an_outage_swallows_no_other_fault_and_none_that_outlasts_it():
    fleet = Fleet()
    fleet.breaks(hosts(0, 50), 0)
    fleet.breaks(["disk"], 0, "disk")
    fleet.breaks(["later"], 16)
    assert fleet.pages() == ["h0", 50, "disk", "later"]
    fleet.mends(hosts(0, 49), 20)
    assert (fleet.pages(45)[4:], fleet.pages(55)[4:]) == ([], ["h49"])
    assert [alert.key for alert in fleet.step.incidents.open.values()] == ["h49", "disk", "later"]


def test_a_second_wave_is_a_new_page_with_labels_of_its_own():
    fleet = Fleet()
    fleet.breaks(hosts(0, 50), 0, "memory")
    fleet.breaks(hosts(0, 80), 120, None, "silence")
    fleet.breaks(hosts(0, 70), 240)
    assert fleet.pages(300) == ["h0", 50, "h0", 80, "h0", 70]
    waves = fleet.step.incidents.of_key(None)
    assert [alert.labels["fleet_incident"] for alert in waves] == ["1", "2", "3"]
    assert waves[1].summary.startswith("80 keys fell silent together.")


def test_the_minor_stragglers_of_a_rollout_join_its_page_but_a_major_fault_does_not():
    fleet = Fleet()
    fleet.breaks(hosts(0, 50), 0, "memory", level="minor")
    fleet.breaks(["slow"], 40, "memory", level="minor")
    fleet.breaks(["slower"], 90, "memory", level="minor")
    fleet.breaks(["grave"], 100, "memory")
    fleet.breaks(["other"], 120, "disk", level="minor")
    fleet.breaks(["later"], 200, "memory", level="minor")
    assert fleet.pages() == ["h0", 50, "grave", "other", "later"]
    assert fleet.step.incidents.get("fleet").details["keys"] == 52


def test_a_small_group_pages_under_its_own_label():
    fleet = Fleet(key=("service", "pod"))
    fleet.breaks([f"service=cart,pod={n}" for n in range(4)] + ["service=search,pod=9"], 0)
    assert fleet.pages(5) == ["service=cart,pod=0", 4, "service=search,pod=9"]
    assert fleet.step.incidents.get("fleet").labels.items() > {("service", "cart"), ("team", "a")}


def test_the_usual_trickle_of_a_huge_fleet_is_no_wave():
    fleet = Fleet()
    for minute in range(600):
        fleet.breaks(hosts(2 * minute, 2 * minute + 2), minute)
    assert fleet.pages()[-200:] == hosts(1000, 1200)


@pytest.mark.parametrize("seed", range(5))
def test_pages_depend_on_neither_batches_nor_restarts_and_every_fault_is_told(seed):
    def run(restarts):
        fleet, rng, minute = Fleet(("site", "host"), restarts=restarts), np.random.default_rng(seed), 0
        for _ in range(120):
            minute += rng.choice([0, 0, 0.2, 1, 1, 12])
            keys = [f"site={n % 3},host={n}" for n in rng.choice(20, rng.choice([1, 1, 6]))]
            if rng.random() < 0.5:
                fleet.breaks(keys, minute, str(rng.choice(["cpu", "disk"])))
            else:
                fleet.mends(keys, minute)
            if restarts:
                fleet.pages(minute)
        fleet.pages(minute + 100)
        return fleet.step

    step = run(restarts=False)
    assert msgspec.json.encode(step.alerts) == msgspec.json.encode(run(restarts=True).alerts)
    assert len({alert.id for alert in step.alerts}) == len(step.alerts)
    told = {alert.incident for alert in step.alerts if alert.pages}
    for alert in (*step.incidents.open.values(), *(alert for alert in step.alerts if alert.resolution)):
        assert {alert.incident, alert.part_of} & told


def test_past_the_limit_incidents_stay_open_without_their_evidence(monkeypatch):
    monkeypatch.setattr(incidents, "MOST_DETAILED", 2)
    fleet = Fleet()
    for key in "abc":
        fleet.step.open("anomaly", fleet.cause(key, 0), "", {"score": 9, "features": [1]})
    assert [(alert.status, alert.details["features"]) for alert in fleet.step.alerts] == [("firing", [1])] * 3
    assert [len(alert.details) for alert in fleet.step.incidents.open.values()] == [2, 2, 1]
