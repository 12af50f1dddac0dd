import json

from tests.services.streamd import Streamd
from tests.streams import PIPELINES, stream


def test_a_daemon_starts_from_a_replay_and_its_model_can_be_moved_and_reset(tmp_path):
    events, saved, backup = stream(700), tmp_path / "replayed.state", tmp_path / "backup.state"
    (rows := tmp_path / "history.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events[:600]))
    pipelines = {"hosts": PIPELINES["hosts"] | {"topic": "in"}}
    pipelines["narrow"] = pipelines["hosts"] | {"features": ["cpu"]}
    daemon = Streamd(tmp_path, {"pipelines": pipelines})

    def state(command, *arguments, check=True):
        return daemon.cli("state", command, daemon.path, *arguments, check=check)

    daemon.cli("replay", daemon.path, rows, "--pipeline", "hosts", "--save-state", saved)
    assert "`features` changed" in state("import", "narrow", saved, check=False).stderr
    assert "not a streamd snapshot" in state("import", "hosts", rows, check=False).stderr
    state("import", "hosts", saved)
    daemon.send("in", events[600:])
    with daemon:
        assert daemon.wait_for("hosts", events=700)["events"] == 700
        assert "Stop every instance" in state("reset", "hosts", check=False).stderr
        assert daemon.stop() == 0

        assert ["hosts", "0", "700"] in [line.split()[:3] for line in state("list").stdout.splitlines()]
        state("export", "hosts", backup)
        state("reset", "hosts")
        assert daemon.start().wait_for("hosts", events=100)["events"] == 100
        assert daemon.stop() == 0

        state("import", "hosts", backup)
        status = daemon.start().wait_for("hosts", caught_up=True)
        assert (status["events"], status["lag"]) == (700, 0)
