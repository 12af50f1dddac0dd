"""The dashboard, the rules and the list of metrics, against a real Prometheus that scrapes the demo."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from streamd.config import load_config
from streamd.daemon.health.metrics import Metrics
from streamd.demo import CONFIG
from streamd.engine.task import Task
from tests.services import require, wait_until
from tests.services.alertmanager import Alertmanager
from tests.services.prometheus import prometheus
from tests.services.streamd import Streamd

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/streamd.json").read_text())
[RULES] = [group["rules"] for group in YAML().load(DEPLOY / "prometheus/rules.yml")["groups"]]
VARIABLES = {"$job": "streamd", "$pipeline": ".+", "$__rate_interval": "1m", "$__range": "15m"}
VARIABLES |= {"$part": "host", "$key": "web-1", "$feature": "cpu"}


def run(program, *arguments, input=None):
    done = subprocess.run([require(program), *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """As in docker-compose.yml, but on the embedded log."""
    folder = tmp_path_factory.mktemp("demo")
    with (
        Alertmanager(folder) as manager,
        Streamd(folder, YAML(typ="safe").load(CONFIG) | {"alertmanager": {"url": manager.url}}) as streamd,
        subprocess.Popen([sys.executable, "-m", "streamd", "demo", "--feed", streamd.path]) as producer,
    ):
        try:
            for pipeline in streamd.config["pipelines"]:
                streamd.wait_for(pipeline, events=2000)
            yield streamd
        finally:
            producer.kill()


@pytest.fixture(scope="module")
def query(demo, tmp_path_factory):
    with prometheus(tmp_path_factory.mktemp("prometheus"), demo.url) as query:
        yield query


def test_every_query_of_the_dashboard_returns_data(query):
    expressions = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.*), ([$\w]+)\)", variable["query"]):
            expressions.append(f"count by ({match[2]}) ({match[1]}) unless count by ({match[2]}) (vector(1))")
    assert len(expressions) > 20
    expressions = [re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], each) for each in expressions]

    def all_answered():
        assert not [each for each in expressions if all(sample["value"][1] == "NaN" for sample in query(each))]
        return True

    wait_until(all_answered, what="data for every query", ignoring=AssertionError)


def test_the_rules_read_metrics_that_exist(query):
    for name in {name for rule in RULES for name in re.findall(r"(?<!:)\bstreamd_\w+", rule["expr"])}:
        wait_until(lambda name=name: query(name), what=name)


@pytest.mark.parametrize("path", ["/metrics", "/metrics/keys"])
def test_promtool_finds_no_fault_in_the_metrics(demo, path):
    run("promtool", "check", "metrics", input=demo.http.get(path).raise_for_status().text)


def test_every_metric_is_documented(demo):
    families = text_string_to_metric_families(demo.http.get("/metrics").text + demo.http.get("/metrics/keys").text)
    names = {family.name + ("_total" if family.type == "counter" else "") for family in families}
    # The models that the demo does not use have counts and parameters of their own.
    for name, settings in load_config(DEPLOY / "kernels.yaml").pipelines.items():
        status = Task(name, settings).status()
        metrics = Metrics([], lambda name=name, status=status: [(name, 0, status)])
        names |= {family.name for family in metrics.collect()}
        names |= {f"streamd_{count}_total" for count in status["counts"]}
    documented = set(re.findall(r"`(streamd_\w+)`", (ROOT / "docs/reference/metrics.md").read_text()))
    assert {name for name in names if name.startswith("streamd_")} - documented == set()


def test_each_rule_is_documented_and_fires_when_it_should():
    cases = Path(__file__).with_name("rules.test.yml")
    run("promtool", "test", "rules", cases)
    for alert in (rule["alert"] for rule in RULES if "alert" in rule):
        assert f"alertname: {alert}\n" in cases.read_text()
        assert f"`{alert}`" in (ROOT / "docs/reference/metrics.md").read_text()


def test_prometheus_and_alertmanager_accept_their_configs():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run("amtool", "check-config", DEPLOY / "compose/alertmanager.yml")
