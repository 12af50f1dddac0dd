"""What a daemon learns from the records that `send` writes is what `replay` learns from the file."""

import csv
import json
from datetime import UTC, datetime
from pathlib import Path

from tests.services import wait_until
from tests.services.streamd import Streamd
from tests.streams import PIPELINES, stream

ROWS = 1600


def write_export(path):
    """As a German spreadsheet saves it, with a gap and a word among the numbers."""
    rows = []
    for event in stream(ROWS):
        event |= {"net.rx": event.pop("net")["rx"], "host": event["host"].replace("web", "Köln")}
        row = {name: str(value).replace(".", ",") for name, value in event.items()}
        rows.append(row | {"ts": f"{datetime.fromtimestamp(event['ts'], UTC):%d.%m.%Y %H:%M:%S}"})
    rows[100]["mem"], rows[200]["cpu"], rows[200]["rating"] = "", "defekt", "gut"
    with path.open("w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def answers(lines):
    return [line | {"id": 0, "offset": 0} for line in lines if "error" not in line]


def test_every_kind_gives_the_same_results(streamd, tmp_path):
    write_export(Path("rows.csv"))
    pipelines = {name: settings | {"topic": "in", "results": True} for name, settings in PIPELINES.items()}
    daemon = Streamd(tmp_path / "daemon", {"pipelines": pipelines})
    assert streamd("send", daemon.path, "in", "rows.csv").code == 0

    def results(name):
        lines = streamd("tail", daemon.path, f"streamd.{name}.results", "--all").out.splitlines()
        return len(lines) >= ROWS - 1 and list(map(json.loads, lines))

    with daemon:
        live = {name: wait_until(lambda name=name: results(name), what=f"the results of {name}") for name in pipelines}
    for name in pipelines:
        replayed = streamd("replay", daemon.path, "rows.csv", "--pipeline", name, "--out", "-").lines
        assert answers(live[name]) == answers(replayed), name
