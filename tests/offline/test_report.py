import json
import re

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from streamd.cli import main
from streamd.engine.incidents import Cause, Incidents
from streamd.offline.report import tape
from streamd.offline.report.pages import Pages
from streamd.offline.report.replay import CHARTED_KEYS
from tests.services.browser import CHART_MARKUP, MARKUP, chromium, fits, visit
from tests.streams import PIPELINES, stream

DAY = 86_400_000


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


def test_an_anomaly_report_answers_first_and_keeps_names_as_text(browser, replay):
    events = [event | {"host": MARKUP + event["host"], CHART_MARKUP: event["net"]["rx"]} for event in stream(2881)]
    html, data = replay(PIPELINES["hosts"] | {"features": ["cpu", f'"{CHART_MARKUP}"']}, events)
    last = data["summary"]["first_incidents"][-1]
    phone = {"viewport": {"width": 360, "height": 700}, "offline": True, "timezone_id": "Asia/Tokyo"}
    with visit(browser, html.as_uri(), **phone) as page:
        expect(page.locator("body > header")).to_contain_text("<b>rows.jsonl")
        expect(page.locator(".headline")).to_have_text("This would have paged you 3 times in 2d: about 1.5 per day.")
        expect(page.get_by_role("row").nth(1)).to_have_text(re.compile(re.escape(CHART_MARKUP) + '"? high3'))
        expect(page.locator(".annotation").first).to_contain_text(CHART_MARKUP)
        assert page.evaluate("document.querySelectorAll('.chart')[1].data[2].x[0]") == "2026-09-21 14:13:20.000"

        page.locator("li button").last.click()
        assert page.locator(".summary").text_content() == last["summary"]
        assert page.locator("option:checked").text_content() == f"{last['key']} (1 incident)"
        assert page.locator("img").count() == 0
        assert fits(page)


@pytest.mark.parametrize(
    ("pipeline", "titles"),
    [
        ("price", ["MAE", "RMSE", "Observed and predicted"]),
        ("busy", ["log loss", "accuracy"]),
        ("movies", ["RMSE", "hit@10"]),
        ("segments", ["Clusters", "Elbow"]),
    ],
)
def test_each_other_kind_has_its_charts(browser, replay, pipeline, titles):
    html, data = replay(PIPELINES[pipeline], stream(900))
    for curve in data["curves"]:
        assert len(curve["events"]) > 100
        assert {side: curve[side][-1] for side in ("model", "baseline")} == data["summary"]["quality"][curve["name"]]
    with visit(browser, html.as_uri(), offline=True) as page:
        for title in titles:
            expect(page.locator(f"section:has(h2:text-is('{title}')) .scatterlayer path").first).to_be_attached()


def test_a_file_too_short_to_warm_up_says_so(browser, replay):
    html, _ = replay({"kind": "anomaly", "features": ["cpu"]}, [*stream(3), {"cpu": "abc"}])
    with visit(browser, html.as_uri()) as page:
        expect(page.locator(".notice")).to_contain_text(["so nothing was judged", "1 rejected"])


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
    assert (first["key"], first["marks"], first["features"][0]["name"]) == (f"k{keys - 1}", [len(events)], "g")
    assert first["features"][0]["most"] == pytest.approx(values[keys - 1 :: keys, -1], abs=1e-3)
    assert first["features"][0]["high"][-1] == pytest.approx(3, abs=1)


def test_the_tape_keeps_each_buckets_extremes_and_ignores_an_absurd_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tape, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(tape, "BUCKETS", 300)
    rows = 2 * 10 * tape.BUCKETS
    values, times = 1e9 + np.random.default_rng(0).normal(size=(rows, 2)), DAY + np.arange(rows)
    values[5], times[101] = np.nan, 1000 * DAY
    with (tmp_path / "tape").open("w+b") as file:
        recorded = tape.Tape(file, 2)
        recorded.append(times, pa.array(["a", "b"] * (rows // 2)), value=values, low=values - 1, high=values + 1)
        assert recorded.span() == (DAY, DAY + rows - 1)
        (envelope,) = recorded.envelopes({"b": [1]}, recorded.span())
    (feature,), buckets = envelope.as_json(["x", "y"])["features"], values[1::2, 1].reshape(-1, 10)
    least, most = np.nanmin(buckets, 1), np.nanmax(buckets, 1)
    for name, wanted in {"least": least, "most": most, "low": least - 1, "high": most + 1}.items():
        assert feature[name] == pytest.approx(wanted, abs=1e-3, rel=0)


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
    pages.add(filter(None, [incidents.resolve("silence", Cause("0", DAY), "recovered")]))
    assert pages.headline(5000, span) == headline
