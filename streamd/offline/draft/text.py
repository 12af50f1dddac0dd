"""Writes a guessed pipeline as a commented config."""

import re
from io import StringIO
from secrets import token_hex
from textwrap import wrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from streamd.errors import StreamdError
from streamd.offline.draft.field import Guess
from streamd.offline.draft.guess import Guesser
from streamd.offline.draft.sample import Sample
from streamd.spelling import printable

_WIDTH = 116
_COMMENT_COLUMN = 32


def draft(
    sample: Sample, source: str, topic: str, top: dict[str, Any], kind: str | None = None, target: str | None = None
) -> str:
    """`top` holds the settings above `pipelines`, which are written as they are."""
    if not any(sample.events):
        raise StreamdError("\n  ".join([f"{source} has no events that can be read", *sample.remarks]))
    if sample.format == "otlp":
        _choose_otlp_fields(sample.events)
    guesser = Guesser(sample.events, sample.from_topic)
    settings = ({} if sample.format == "json" else {"format": Guess(sample.format)}) | guesser.pipeline(kind, target)
    head = [
        f"Drafted from {len(sample.events):,} events of {source}.",
        "Review the guesses, then try it with `streamd replay` or `streamd check`.",
        *(f"Note: {remark}." for remark in sample.remarks),
        *(
            f"Not used, as the day or the month could come first: {path}. Give it as `time`, with `time_format: "
            "day_first` or `month_first`."
            for path in guesser.unsettled_dates
        ),
        *(f"Not used ({why}): {', '.join(paths)}" for why, paths in guesser.free.unused().items()),
    ]
    if "kafka" not in top:
        head.append('It runs on the embedded log. For Kafka, add `kafka: {bootstrap_servers: "localhost:9092"}`.')
    lines = (
        line for text in head for line in wrap(printable(text), _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    )
    return "".join(f"# {line}\n" for line in lines) + _as_yaml(top, topic, settings)


def _choose_otlp_fields(events: list[dict[str, Any]]) -> None:
    """A point's value has two names. Only `gauge` and `counter` tell one sort from the other."""
    spare = "value" if any("counter" in event["fields"] for event in events) else "gauge"
    for event in events:
        event["fields"].pop(spare, None)


def _as_yaml(top: dict[str, Any], topic: str, settings: dict[str, Guess]) -> str:
    pipeline = CommentedMap()
    for name, (value, why) in ({"kind": settings["kind"], "topic": Guess(topic)} | settings).items():
        pipeline[name] = _literal(value)
        if why:
            pipeline.yaml_add_eol_comment(why, name, column=_COMMENT_COLUMN)
    yaml, text = YAML(), StringIO()
    yaml.width = _WIDTH
    short = re.sub(r"^(owners|[-_].*)$", "main", topic.replace(".", "-")[:90])
    # Instances with one name share their work and their alerts, so no two drafts may have the same.
    config = CommentedMap({"name": f"{short}-{token_hex(3)}"} | top | {"pipelines": {short: pipeline}})
    config.yaml_add_eol_comment(
        "starts the names of its own topics; no other config may share it", "name", column=_COMMENT_COLUMN
    )
    yaml.dump(config, text)
    return text.getvalue().replace(", \n", ",\n")


def _literal(value: Any) -> Any:
    """The value, such that loading it gives the same text back: no variable is expanded, and no word is retyped."""
    if isinstance(value, list):
        items = CommentedSeq(map(_literal, value))
        if not any(isinstance(item, dict) for item in value):
            items.fa.set_flow_style()
        return items
    if isinstance(value, dict):
        pairs = CommentedMap({_quoted(name): _literal(item) for name, item in value.items()})
        pairs.fa.set_flow_style()
        return pairs
    return _quoted(value.replace("${", "$${")) if isinstance(value, str) else value


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"\w[\w.-]*", text) else DoubleQuotedScalarString(text)
