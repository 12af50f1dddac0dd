import json
import re

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from streamd.cli import main
from streamd.engine.incidents.lifecycle import Cause, Incidents
from streamd.engine.series import Series
from streamd.offline.report import tape
from streamd.offline.report.cuts import CHARTED_KEYS
from streamd.offline.report.pages import Pages
from streamd.offline.report.period import Period
from streamd.offline.report.verdict import verdict
from tests.services.browser import CHART_MARKUP, MARKUP, chromium, fits, plotted, visit
from tests.services.streamd import Streamd, unique
from tests.streams import PIPELINES, stream

DAY = 86_400_000
HOSTS = {"kind": "anomaly", "key": "host", "time": "ts", "features": ["cpu"]}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def replay(tmp_path):
    """Gives the report's path and its data."""

    def run(settings, events, *options, report=True):
        config, rows, html = tmp_path / "c.yaml", tmp_path / "<b>rows.jsonl", tmp_path / "report.html"
        config.write_text(json.dumps({"pipelines": {"p": settings | {"topic": "in"}}}))
        rows.write_text("".join(json.dumps(event) + "\n" for event in events))
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, ["replay", config, rows, *options, *(["--report", html] if report else [])])))
        return report and (html, json.loads(re.search('application/json">(.*?)</script>', html.read_text())[1]))

    return run


def readings(hosts, steps, start=0, every=60):
    """Of a steady `cpu`."""
    noise = np.random.default_rng(start).normal(50, 1, (steps, len(hosts))).round(3).tolist()
    times = (1_790_000_000 + every * (start + step) for step in range(steps))
    return [
        {"ts": ts, "host": host, "cpu": cpu}
        for ts, row in zip(times, noise, strict=True)
        for host, cpu in zip(hosts, row, strict=True)
    ]


def test_an_anomaly_report_answers_first_and_keeps_names_as_text(browser, replay):
    events = [event | {"host": MARKUP + event["host"], CHART_MARKUP: event["net"]["rx"]} for event in stream(2881)]
    html, data = replay(PIPELINES["hosts"] | {"features": ["cpu", f'"{CHART_MARKUP}"']}, events)
    last = data["summary"]["first_incidents"][-1]
    phone = {"viewport": {"width": 360, "height": 700}, "offline": True, "timezone_id": "Asia/Tokyo"}
    with visit(browser, html.as_uri(), **phone) as page:
        expect(page.locator("#root > header")).to_contain_text("<b>rows.jsonl")
        expect(page.locator(".headline")).to_have_text("This would have paged you 3 times in 2d: about 1.5 per day.")
        expect(page.get_by_role("row").nth(1)).to_have_text(re.compile(re.escape(CHART_MARKUP) + '"? high3'))

        page.locator("li button").last.click()
        chosen = page.get_by_role("region", name="Incident", exact=True)
        expect(chosen.locator("h2")).to_have_text(last["key"])
        expect(chosen.locator("h3")).to_contain_text(CHART_MARKUP)
        assert last["started"] in plotted(chosen.locator(".chart"))[0]
        assert page.locator("img").count() == 0
        assert fits(page)


@pytest.mark.parametrize(
    ("pipeline", "charts"),
    [
        ("price", ["MAE", "RMSE", "price"]),
        ("busy", ["log loss", "accuracy"]),
        ("movies", ["RMSE", "hit@10"]),
        ("segments", ["clusters", "elbow"]),
    ],
)
def test_each_other_kind_has_its_charts(browser, replay, pipeline, charts):
    html, data = replay(PIPELINES[pipeline], stream(900))
    for curve in data["curves"]:
        assert len(curve["events"]) > 50
        assert {side: curve[side][-1] for side in ("model", "baseline")} == data["summary"]["quality"][curve["name"]]
    with visit(browser, html.as_uri(), offline=True) as page:
        for name in charts:
            assert any(plotted(page.get_by_role("img", name=name, exact=True))[-1])


def test_an_outage_is_a_gap_and_the_period_is_whole_however_few_rows_its_start_has(browser, replay):
    alone = readings(["a"], 300, every=8640)
    events = [*alone[:100], *alone[110:], *readings([f"h{n}" for n in range(150)], 100, start=3000, every=864)]
    html, data = replay(HOSTS, events)
    assert data["span"] == [1000 * events[0]["ts"], 1000 * events[-1]["ts"]]
    with visit(browser, html.as_uri()) as page:
        page.get_by_label("Key").select_option(index=[each["key"] for each in data["series"]].index("a"))
        time, *_, value = plotted(page.get_by_role("img", name="cpu").last)
    assert [at // 1000 for at, each in zip(time, value, strict=True) if each is None] == [alone[99]["ts"]]


def test_with_no_time_field_an_incident_is_listed_where_it_opened(replay):
    events = [{"cpu": 500 if line == 300 else event["cpu"]} for line, event in enumerate(readings(["a"], 600), 1)]
    [incident] = replay({"kind": "anomaly", "features": ["cpu"]}, events)[1]["summary"]["first_incidents"]
    assert incident["status"] == "resolved"
    assert incident["started"] == 300 < incident["time"]


def test_each_listed_incident_has_its_own_chart_and_no_key_is_left_out_in_silence(replay):
    hosts = [f"h{n}" for n in range(CHARTED_KEYS + 2)]
    events = readings(hosts, 600, every=600)
    for n in range(len(hosts)):
        events[(300 + 20 * n) * len(hosts) + n]["cpu"] = 1000 + n
    _, data = replay(HOSTS, events)
    charts = {alert["key"]: data["stretches"][alert["incident"]] for alert in data["summary"]["first_incidents"]}
    assert [max(charts[host]["features"]["cpu"]["value"]) for host in hosts] == [1000 + n for n in range(len(hosts))]
    keys = data["pages"]["keys"]
    assert len(keys["listed"]) + keys["others"] == len(hosts)


def test_late_labels_are_drawn_beside_what_was_predicted(replay, tmp_path):
    events = [event | {"id": n} for n, event in enumerate(readings(["a"], 400))]
    labels = [{"id": event["id"], "ts": event["ts"] + 600, "price": round(3 * event["cpu"], 3)} for event in events]
    (tmp_path / "labels.jsonl").write_text("".join(json.dumps(label) + "\n" for label in labels))
    late = {"topic": "labels", "match": {"id": "id"}, "wait": "1d"}
    settings = {"kind": "regression", "features": ["cpu"], "target": "price", "late_labels": late}
    _, data = replay(settings | {"time": "ts"}, events, "--labels", tmp_path / "labels.jsonl")
    price = data["series"][0]["features"]["price"]
    assert price["value"][-300:] == pytest.approx([label["price"] for label in labels[-300:]], abs=0.01)
    assert price["expected"][-1] == pytest.approx(price["value"][-1], abs=1)
    assert data["summary"]["notes"] == []


def test_a_topic_on_kafka_makes_a_report(browser, kafka, tmp_path):
    topic, events = unique("metrics"), readings(["a", "b"], 400)
    events[600]["cpu"] = 500
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    daemon = Streamd(tmp_path, {"kafka": {"bootstrap_servers": kafka}, "pipelines": {"p": HOSTS | {"topic": topic}}})
    with daemon.http:
        daemon.cli("send", daemon.path, topic, tmp_path / "rows.jsonl")
        daemon.cli("replay", daemon.path, "--topic", "--report", tmp_path / "report.html")
    with visit(browser, (tmp_path / "report.html").as_uri(), offline=True) as page:
        expect(page.locator(".headline")).to_contain_text("paged you once")
        assert 500 in plotted(page.get_by_role("region", name="Incident", exact=True).locator(".chart"))[-1]


def test_the_pages_of_other_false_alarm_rates_are_those_that_replays_with_them_give(replay):
    noise = np.random.default_rng(0).standard_t(4, 3000).tolist()
    events = [event | {"cpu": cpu} for event, cpu in zip(readings(["a"], 3000), noise, strict=True)]
    pages = {name: count for name, count, _ in replay(HOSTS | {"false_alarm_rate": 1e-3}, events)[1]["alternatives"]}
    assert pages["false_alarm_rate: 1.0e-02"] > pages["false_alarm_rate: 1.0e-05"]
    _, looser = replay(HOSTS | {"false_alarm_rate": 1e-2}, events)
    assert looser["summary"]["pages"] == pages["false_alarm_rate: 1.0e-02"]


def test_a_table_has_the_digits_that_tell_its_rows_apart(browser, replay):
    places = np.random.default_rng(0).normal([40.69, 40.71, 40.74], 0.001, (300, 3)).ravel().tolist()
    html, _ = replay({"kind": "clustering", "features": ["lat"], "clusters": 3}, [{"lat": lat} for lat in places])
    with visit(browser, html.as_uri()) as page:
        cells = page.get_by_role("region", name="Centres").locator("td.number")
        assert sorted(cells.all_text_contents()) == ["40.69", "40.71", "40.74"]


@pytest.mark.parametrize(
    ("settings", "events", "said"),
    [
        (HOSTS, readings(["a"], 3), "no fair trial: no key sent"),
        (HOSTS, [*readings(["a"], 300), *readings(list(map(str, range(900))), 1, 300)], "only 1 of 901 keys"),
        ({"kind": "clustering", "features": ["cpu"]}, readings(["a"], 3), "No model was fitted"),
        ({"kind": "regression", "features": ["cpu"], "target": "price"}, stream(900), "better than a naive baseline"),
    ],
)
def test_the_verdict_is_in_words(replay, settings, events, said):
    _, data = replay(settings, events)
    assert said in data["headline"]
    assert "would not have paged" not in str([data["headline"], data["findings"]])


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"quality": {"mae": {"model": 3.0, "baseline": 2.0}}}, "worse than a naive baseline: its mae is 3, against 2"),
        ({"quality": {"hit_at_10": {"model": 0.1, "baseline": 0.2}}}, "worse than"),
        ({"counts": {"late_events": 75}}, "75 of 100 events came too late"),
    ],
)
def test_a_poor_replay_is_called_so(changes, said):
    summary = {"events": 100, "rejected": 0, "pages": 0, "parameters": {}, "counts": {}, "quality": {}}
    assert said in verdict({"kind": "regression"} | summary | changes, "This would not have paged you.")[0]


@pytest.mark.parametrize("changes", [{}, {"window": "10m", "silence": "1h"}])
def test_a_report_changes_no_result(replay, tmp_path, changes):
    events = stream(2100)
    events[700]["cpu"] = "abc"
    replay(PIPELINES["hosts"] | changes, events, "--out", tmp_path / "with")
    replay(PIPELINES["hosts"] | changes, events, "--out", tmp_path / "without", report=False)
    assert (tmp_path / "with").read_bytes() == (tmp_path / "without").read_bytes()


def test_of_many_keys_and_features_the_one_at_fault_is_charted_with_its_whole_history(replay):
    names, keys = list("abcdefg"), 3 * CHARTED_KEYS
    values = np.random.default_rng(0).normal(size=(200 * keys, len(names))).round(3)
    values[-1, -1] = 500
    events = [dict(zip(names, row, strict=True), k=f"k{at % keys}") for at, row in enumerate(values.tolist())]
    _, data = replay({"kind": "anomaly", "key": "k", "features": names, "false_alarm_rate": 1e-8}, events)
    first = data["series"][0]
    assert len(data["series"]) == CHARTED_KEYS
    assert (first["key"], first["marks"], next(iter(first["features"]))) == (f"k{keys - 1}", [len(events)], "g")
    assert first["features"]["g"]["value"] == pytest.approx(values[keys - 1 :: keys, -1], abs=1e-3)
    assert first["features"]["g"]["upper"][-1] == pytest.approx(3, abs=1)


def test_the_tape_keeps_each_buckets_strangest_value_and_widest_band(tmp_path, monkeypatch):
    monkeypatch.setattr(tape, "_BLOCK_BYTES", 10_000)
    values, times = 1e9 + np.random.default_rng(0).normal(size=(6000, 2)), DAY + np.arange(6000)
    values[5], keys = np.nan, pa.array(["a", "b"] * 3000)
    with (tmp_path / "tape").open("w+b") as file:
        recorded = tape.Tape(file, ["x", "y"])
        recorded.append(Series(times, keys, ["x", "y"], values, np.full_like(values, 1e9), values - 1, values + 1))
        (history,) = recorded.histories([tape.Cut("b", ["y"], DAY, DAY + 5999, 300)])
    buckets = values[1::2, 1].reshape(-1, 10)
    strangest = buckets[np.arange(300), np.nanargmax(abs(buckets - 1e9), 1)]
    wanted = {"value": strangest, "lower": np.nanmin(buckets, 1) - 1, "upper": np.nanmax(buckets, 1) + 1}
    for name, line in wanted.items():
        assert history["features"]["y"][name] == pytest.approx(line, abs=1e-3, rel=0)


def test_the_period_leaves_out_only_absurd_times():
    period, times = Period(), 20_000 * DAY + np.arange(1000)
    period.add(np.array([5, times[0] - 30 * DAY, *times, 90_000 * DAY]))
    assert period.span() == (times[0] - 30 * DAY, times[-1])


@pytest.mark.parametrize(
    ("count", "span", "headline"),
    [
        (0, 7 * DAY, "This would not have paged you in 7d."),
        (1, 0, "This would have paged you once in 5,000 events."),
        (2, 30 * DAY, "This would have paged you twice in 30d: about once in 15d."),
        (9, 21 * DAY, "This would have paged you 9 times in 21d: about 3 per week."),
        (1234, DAY, "This would have paged you 1,234 times in 1d: about 51 per hour."),
    ],
)
def test_the_headline_gives_a_rate_in_a_fitting_unit(count, span, headline):
    pages, incidents = Pages(), Incidents("p", 0, "in", ("k",), {})
    pages.add(incidents.fire("silence", Cause(str(key), DAY), "", {}) for key in range(count))
    pages.add(incidents.resolve(alert, Cause("0", DAY), "recovered") for alert in incidents.of_key("0"))
    assert pages.headline(5000, span) == headline
