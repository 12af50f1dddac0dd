"""The compose file, the image, the Kubernetes manifests and the systemd unit, as far as they go without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

import pytest
from ruamel.yaml import YAML

from streamd.config import load_config
from streamd.demo import CONFIG
from streamd.pipelines.kinds import AnyPipelineSettings
from tests.services import require

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def services():
    config = run(require("docker-compose"), "config", "--format", "json", cwd=ROOT)
    return json.loads(config.stdout)["services"]


def test_compose_publishes_on_loopback_and_mounts_files_that_exist(services):
    assert {port.get("host_ip") for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert {(Path(mount["source"]).is_file(), mount["read_only"]) for mount in mounts} == {(True, True)}


def test_compose_runs_the_demo_and_its_services_find_each_other(services, monkeypatch):
    monkeypatch.setenv("STREAMD_TOKEN", "secret")
    config = load_config(DEPLOY / "compose/streamd.yaml")
    assert config.pipelines == load_config(CONFIG).pipelines
    [broker] = config.kafka.bootstrap_servers
    assert f"INSIDE://{broker}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")

    targets = re.findall(r'targets: \["(.*?)"\]', (DEPLOY / "prometheus/prometheus.yml").read_text())
    [source] = YAML().load(DEPLOY / "grafana/datasource.yml")["datasources"]
    urls = source["url"], config.alertmanager.url[0].get_secret_value()
    offered = {f"{name}:{port['target']}" for name, service in services.items() for port in service.get("ports", [])}
    assert {*targets, *(urlsplit(url).netloc for url in urls)} == offered - {"kafka:9092", "grafana:3000"}


def test_a_pod_has_what_its_config_needs(tmp_path, monkeypatch):
    built = run(require("kustomize"), "build", DEPLOY / "kubernetes").stdout
    objects = {each["kind"]: each for each in YAML().load_all(built)}
    pod = objects["Deployment"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert objects["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert f"\nUSER {pod['spec']['securityContext']['runAsUser']}\n" in (DEPLOY / "Dockerfile").read_text()

    for variable in container["env"]:
        is_address = variable["valueFrom"].get("fieldRef") == {"fieldPath": "status.podIP"}
        monkeypatch.setenv(variable["name"], "192.0.2.7" if is_address else "secret")
    (path := tmp_path / "streamd.yaml").write_text(objects["ConfigMap"]["data"]["streamd.yaml"])
    http = load_config(path).http
    assert http.url(http.port) == f"http://192.0.2.7:{container['ports'][0]['containerPort']}"


def test_systemd_accepts_the_unit(tmp_path):
    text = (DEPLOY / "systemd/streamd.service").read_text()
    (unit := tmp_path / "streamd.service").write_text(text.replace("/opt/streamd/bin/streamd", sys.executable))
    assert "streamd.service" not in run(require("systemd-analyze"), "verify", unit).stderr


def test_the_image_compiles_every_kind_and_model():
    compiled = load_config(DEPLOY / "kernels.yaml").pipelines.values()
    for kind in get_args(get_args(AnyPipelineSettings)[0]):
        models = get_args(kind.model_fields["model"].annotation) if "model" in kind.model_fields else [None]
        assert {getattr(each, "model", None) for each in compiled if isinstance(each, kind)} == set(models)


def test_the_entrypoint_hands_over_the_kernels_and_a_token(tmp_path):
    """With a stand-in for `streamd` that prints its token and its arguments."""
    entrypoint = shutil.copy(DEPLOY / "entrypoint.sh", tmp_path)
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/kernel.nbi").touch()
    (tmp_path / "streamd").write_text('#!/bin/sh\nprintf "%s\\n" "$STREAMD_TOKEN" "$@"\n')
    (tmp_path / "streamd").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "TMPDIR": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def start(**given):
        return run(entrypoint, "run", "my config", env=env | given).stdout.splitlines()

    assert start(STREAMD_TOKEN="mine") == ["mine", "run", "my config"]
    assert (tmp_path / "cache/kernel.nbi").exists()
    first, second = start()[0], start(STREAMD_TOKEN="")[0]
    assert first != second
    assert re.fullmatch("[0-9a-f]{48}", second)
    assert (tmp_path / "token").read_text() == f"{second}\n"


def test_compile_leaves_nothing_for_a_later_start_to_compile(tmp_path):
    (config := tmp_path / "streamd.yaml").write_text("pipelines: {p: {kind: clustering, topic: t, features: [a, b]}}")
    (events := tmp_path / "events.csv").write_text("a,b\n" + "".join(f"{n % 7},{n % 11}\n" for n in range(500)))
    cache = tmp_path / "cache"
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    run(sys.executable, "-m", "streamd", "compile", config, env=env)
    assert (kernels := set(cache.rglob("*.nbc")))
    run(sys.executable, "-m", "streamd", "replay", config, events, env=env)
    assert set(cache.rglob("*.nbc")) == kernels
