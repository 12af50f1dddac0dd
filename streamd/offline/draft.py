"""Writes a guessed pipeline as a commented config."""

import re
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from streamd.offline.guess import Guess
from streamd.spelling import printable

_MOST_UNUSED = 20


def draft(top: dict[str, Any], topic: str, settings: dict[str, Guess], unused: list[str], origin: str) -> str:
    """`top` holds the settings above `pipelines`, which are written as they are."""
    pipeline = CommentedMap()
    for name, (value, why) in ({"kind": settings["kind"], "topic": Guess(topic)} | settings).items():
        pipeline[name] = _literal(value)
        if why:
            pipeline.yaml_add_eol_comment(why, name, column=32)
    yaml, text = YAML(), StringIO()
    yaml.width = 116
    yaml.dump(
        top | {"pipelines": {re.sub(r"^(owners|[-_].*)$", "main", topic.replace(".", "-")[:100]): pipeline}}, text
    )
    head = [f"Drafted from {origin}. Review the guesses, then try it with `streamd replay` or `streamd check`."]
    if unused:
        head.append(f"Fields not used: {', '.join(unused[:_MOST_UNUSED])}{', ...' if unused[_MOST_UNUSED:] else ''}")
    if "kafka" not in top:
        head.append('It runs on the embedded log. For Kafka, add `kafka: {bootstrap_servers: "localhost:9092"}`.')
    return "".join(f"# {printable(line)}\n" for line in head) + text.getvalue().replace(", \n", ",\n")


def _literal(value: Any) -> Any:
    """The value, such that loading it gives the same text back: no variable is expanded, and no word is retyped."""
    if isinstance(value, list):
        items = CommentedSeq(map(_literal, value))
        items.fa.set_flow_style()
        return items
    if isinstance(value, dict):
        pairs = CommentedMap({DoubleQuotedScalarString(name): item for name, item in value.items()})
        pairs.fa.set_flow_style()
        return pairs
    return value if re.fullmatch(r"\w[\w.-]*", value) else DoubleQuotedScalarString(value.replace("${", "$${"))
