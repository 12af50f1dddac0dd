import json
from pathlib import Path
from typing import NamedTuple

import pytest

from streamd.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def streamd(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main(list(map(str, arguments)))
        return Ran(end.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def configure(streamd):
    """Writes c.yaml, with one pipeline `p` on the topic `in`."""

    def write(top=None, **pipeline):
        Path("c.yaml").write_text(json.dumps((top or {}) | {"pipelines": {"p": {"topic": "in"} | pipeline}}))

    return write


@pytest.fixture(params=["embedded", "kafka"])
def either_log(request):
    """The top of a config."""
    return {} if request.param == "embedded" else {"kafka": {"bootstrap_servers": request.getfixturevalue("kafka")}}
