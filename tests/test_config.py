import json
from pathlib import Path

import pytest

from streamd.config import load_config
from streamd.errors import StreamdError

HOSTS = "pipelines:\n  hosts:\n    kind: anomaly\n    topic: metrics\n    features: [cpu]\n"
EVERY_KIND = """\
name: shop
kafka: {bootstrap_servers: "localhost:9092"}
http: {listen: "127.0.0.1:8700"}
alertmanager: {url: "http://localhost:9093"}
pipelines:
  hosts: {kind: anomaly, topic: metrics, key: host, features: [cpu, net.rx], false_alarm_rate: 1/week}
  price: {kind: regression, topic: sales, features: [area], target: price, learning_rate: {c1: 30, c2: 10}}
  fraud: {kind: classification, topic: payments, features: [amount], target: fraud}
  movies: {kind: recommender, topic: ratings, user: user, item: item}
  segments: {kind: clustering, topic: metrics, features: [cpu, mem], refit_every: 10m}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "streamd.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(path)

    return load


@pytest.fixture
def fault(load, tmp_path):
    def fault(text):
        with pytest.raises(StreamdError) as caught:
            load(text)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return fault


def test_every_kind_loads(load):
    kinds = [settings.kind for settings in load(EVERY_KIND).pipelines.values()]
    assert kinds == ["anomaly", "regression", "classification", "recommender", "clustering"]


def test_a_bare_port_may_come_from_a_variable(load, monkeypatch):
    monkeypatch.setenv("PORT", "8701")
    assert load(HOSTS + 'http: {listen: "${PORT}"}').http.listen == "127.0.0.1:8701"


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load(HOSTS + "kafka: {bootstrap_servers: b, ssl_ca_location: ca.pem}")
    assert (config.data_dir, config.kafka.ssl_ca_location) == (tmp_path / "streamd-data", tmp_path / "ca.pem")
    assert load(HOSTS + "data_dir: /var/lib/streamd").data_dir == Path("/var/lib/streamd")


def test_scalars_follow_yaml_1_2(load):
    where = (
        load(HOSTS + "    where: {a: no, b: 2026-01-02, c: 007, d: 1e3, e: 12:30, f: True, 404: 1}")
        .pipelines["hosts"]
        .where
    )
    assert where == {"a": "no", "b": "2026-01-02", "c": "007", "d": 1000, "e": "12:30", "f": True, "404": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_load(load, encoding):
    text = HOSTS.replace("cpu", "durée").replace("\n", "\r\n")
    assert load(text.encode(encoding)).pipelines["hosts"].features[0].name == "durée"


def test_blocks_can_be_merged(load):
    config = load(HOSTS.replace("hosts:", "hosts: &base") + "  other:\n    <<: *base\n    topic: more\n")
    assert (config.pipelines["other"].topic, config.pipelines["other"].kind) == ("more", "anomaly")


def test_variables_are_values_and_never_yaml(load, monkeypatch):
    monkeypatch.setenv("TEAM", "a: [b, ${TEAM}")
    monkeypatch.setenv("ON", "true")
    text = HOSTS + "    results: ${ON}\n    labels:\n      a: ${TEAM}\n      b: $${TEAM}\n      c: x-${UNSET_HERE:-y}"
    settings = load(text).pipelines["hosts"]
    assert settings.results is True
    assert settings.labels == {"a": "a: [b, ${TEAM}", "b": "${TEAM}", "c": "x-y"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HOSTS + "    covarience: full", "6: pipelines.hosts.covarience: unknown setting; did you mean `covariance`?"),
        (
            HOSTS + "kafka:\n  bootstrap.servers: b",
            "7: kafka.bootstrap.servers: unknown setting; did you mean `bootstrap_servers`?",
        ),
        (
            HOSTS.replace("[cpu]", "[{name: a, directon: up}]"),
            "5: pipelines.hosts.features[0].directon: unknown setting; did you mean `direction`?",
        ),
        (
            HOSTS.replace("anomaly", "Anomaly"),
            "3: pipelines.hosts.kind: must be anomaly, regression, classification, recommender, clustering; "
            "did you mean `anomaly`?",
        ),
        (HOSTS.replace("    kind: anomaly\n", ""), "2: pipelines.hosts.kind: this setting is required"),
        (HOSTS.replace("    topic: metrics\n", ""), "2: pipelines.hosts.topic: this setting is required"),
        (HOSTS.replace(" metrics", ""), "4: pipelines.hosts.topic: has no value"),
        (HOSTS + "    format: jsn", "6: pipelines.hosts.format: must be json, avro"),
        (HOSTS + "    memory: lots", "6: pipelines.hosts.memory: must be a size"),
        (HOSTS + "    topic: again", "6: pipelines.hosts.topic: this key is also on line 4"),
        (HOSTS + "name: ${UNSET_HERE}", "6: name: the environment variable UNSET_HERE is not set"),
        (HOSTS + "name: my shop", "6: name: it becomes part of topic names"),
        (HOSTS.replace("hosts", "a/b"), "2: pipelines.a/b: it becomes part of topic names"),
        (HOSTS.replace("hosts", "a.b"), "2: pipelines.a.b: dots part the names"),
        (HOSTS.replace("metrics", "streamd.alerts"), "4: pipelines.hosts.topic: it would read streamd.alerts"),
        (HOSTS.replace("    topic", "\ttopic"), "indent with spaces, not tabs"),
        (HOSTS.replace("kind: ", "kind:\xa0"), "followed by a no-break space"),
        (HOSTS.replace("[cpu]", "[cpu"), "6: not valid YAML"),
        (HOSTS + "name: !!python/name:os.getcwd", "6: name: it becomes part of topic names"),
        ("", "1: a config is a block of settings"),
        ((HOSTS + "# é").encode("cp1252"), "6: this is not plain text in UTF-8"),
        ("a: " + "[" * 600, "streamd.yaml"),
        ("a: &a [*a]", "passes 100,000 values or 32 levels"),
        ("#" * (2 << 20), "too large for a config"),
    ],
    ids=lambda value: ascii(value[-40:]),
)
def test_a_fault_names_its_place_and_its_fix(fault, text, message):
    assert fault(text).startswith("streamd.yaml")
    assert message in fault(text)


def test_an_alias_bomb_is_refused(fault):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    assert "passes 100,000 values" in fault("\n".join(["a0: &a0 x", *levels]))


def test_pipelines_may_be_chained_but_not_in_a_circle(load, fault):
    def chain(first_topic):
        common = {"kind": "anomaly", "features": ["score"], "results": True}
        return json.dumps(
            {"pipelines": {"a": common | {"topic": first_topic}, "b": common | {"topic": "streamd.a.results"}}}
        )

    assert list(load(chain("metrics")).pipelines) == ["a", "b"]
    assert "endless loop" in fault(chain("streamd.b.results"))


@pytest.mark.parametrize(
    "line",
    [
        "sasl_password: [hunter2]",
        "sasl_pasword: hunter2",
        "sasl_password: *hunter2",
        "sasl_password: !hunter2",
        "sasl_password: !hunter2!x",
        'sasl_password: "hunter2',
        "sasl_password: hunter2: x",
        "sasl_password: !!int hunter2",
        "sasl_password: hunter2\n  sasl_password: hunter2",
        "session_timeout: ${SECRET}",
        "sasl_mechanism: ${SECRET}",
    ],
)
def test_no_message_holds_a_secret(fault, monkeypatch, line):
    monkeypatch.setenv("SECRET", "hunter2")
    assert "hunter2" not in fault(f"{HOSTS}kafka:\n  bootstrap_servers: b\n  {line}\n")


def test_choosing_a_pipeline(load):
    assert load(HOSTS).choose(None) == "hosts"
    with pytest.raises(StreamdError, match="--pipeline NAME"):
        load(EVERY_KIND).choose(None)
    with pytest.raises(StreamdError, match="did you mean `movies`"):
        load(EVERY_KIND).choose("movie")
