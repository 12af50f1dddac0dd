"""What the manual shows is true: its references are current, its configs load, its links lead somewhere, and its
walk-throughs work."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from docs import generate
from streamd.config import load_config
from tests.services import free_port, require, wait_until

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
CONFIGS = sorted([*ROOT.glob("examples/*.yaml"), *ROOT.glob("deploy/*/streamd.yaml"), ROOT / "deploy/kernels.yaml"])
WALKTHROUGHS = [ROOT / f"docs/guides/{example.stem}.md" for example in sorted(ROOT.glob("examples/*.yaml"))]

FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def name(path):
    return str(path.relative_to(ROOT))


def blocks(page, language):
    return [text for _, spelled, text in FENCED.findall(page.read_text()) if spelled == language]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text):
        for variable in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(variable, "localhost")  # it passes for a secret and for a host
        (path := tmp_path / "streamd.yaml").write_text(text)
        return load_config(path)

    return load


@pytest.mark.parametrize(
    "text",
    [pytest.param(text, id=name(page)) for page in PAGES for text in blocks(page, "yaml")]
    + [pytest.param(path.read_text(), id=name(path)) for path in CONFIGS],
)
def test_a_config_loads(load, text):
    assert load(text).pipelines


@pytest.mark.parametrize("page", generate.PAGES, ids=name)
def test_a_generated_page_is_current(page):
    assert page.read_text() == generate.current(page), "run `python -m docs.generate`"


def test_every_route_is_documented():
    sources = "".join(path.read_text() for path in ROOT.glob("streamd/web/*.py"))
    routes = re.findall(r'@router\.(get|post|delete)\("(.+?)"', sources)
    documented = re.findall(r"`(GET|POST|DELETE) ([^`?]+)", (ROOT / "docs/reference/http.md").read_text())
    assert len(routes) > 30
    assert {(method.upper(), re.sub(r"\{.*?}", "*", path)) for method, path in routes} == {
        (method, re.sub(r"[A-Z]+", "*", path)) for method, path in documented
    } - {("GET", "/docs"), ("GET", "/openapi.json")}  # FastAPI's own


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in re.findall(r"\]\((.+?)\)", prose(index))}
    assert listed == set(ROOT.glob("docs/**/*.md")) - {index}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_named_files_and_tests_exist(page):
    text = page.read_text()
    paths = re.findall(r"(?<![\w/.-])(?:tests|benchmarks|deploy|examples)/[\w/.-]*\w", text)
    paths += [f"benchmarks/{module}" for module in re.findall(r"-m benchmarks\.(\w+)", text)]
    missing = [path for path in paths if not ((ROOT / path).exists() or (ROOT / f"{path}.py").exists())]
    sources = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    missing += [test for test in re.findall(r"(?:`|::)(test_\w+)(?![\w.])", text) if f"def {test}(" not in sources]
    assert not missing


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=name)
def test_a_walkthrough_shows_its_example(load, page):
    [shown], example = blocks(page, "yaml"), (ROOT / f"examples/{page.stem}.yaml").read_text()
    assert load(shown) == load(example)


def resembles(output, shown):
    """`…` stands for anything, and a decimal fraction for any number within a fifth of it."""
    decimal = r"(-?\d+\.\d+)"
    parts = re.split(decimal, " ".join(shown.split()))
    pattern = decimal.join(re.escape(part).replace("…", ".*") for part in parts[::2])
    match = re.fullmatch(pattern, " ".join(output.split()))
    return match and list(map(float, match.groups())) == pytest.approx(list(map(float, parts[1::2])), rel=0.2)


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=name)
def test_a_walkthrough_works_as_written(page, tmp_path):
    require("curl")
    folder, port = shutil.copytree(ROOT / "examples", tmp_path / "examples"), free_port()
    with (folder / f"{page.stem}.yaml").open("a") as config:
        config.write(f"http: {{listen: {port}}}\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = {"shell": True, "cwd": folder, "env": os.environ | {"PATH": path, "no_proxy": "localhost"}}

    def check(command, shown):
        done = subprocess.run(command.replace(":8700", f":{port}"), capture_output=True, text=True, **shell)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        assert resembles(done.stdout, shown), f"{command}\n{done.stdout}"
        return True

    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    assert len(steps) > 5
    with ExitStack() as stack:
        for command, shown in steps:
            if command.startswith("streamd run"):
                stack.callback(stack.enter_context(subprocess.Popen(f"exec {command}", **shell)).kill)
            elif command.startswith(("curl", "streamd tail")):  # a person is slower than the daemon
                wait_until(lambda: check(command, shown), 120, "the output shown", AssertionError)  # noqa: B023
            else:
                check(command, shown)
