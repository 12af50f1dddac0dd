"""Rewrites the references of settings and commands from the source: python -m docs.generate

Each page keeps what stands above its marker.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from streamd.cli import app
from streamd.config import Config
from streamd.engine.model import PipelineSettings
from streamd.pipelines.kinds import (
    AnomalySettings,
    ClassificationSettings,
    ClusteringSettings,
    RecommenderSettings,
    RegressionSettings,
)
from streamd.pipelines.supervised.settings import SupervisedSettings
from streamd.settings import Settings, parse_duration, spell_duration

REFERENCE = Path(__file__).with_name("reference")
MARKER = "<!-- The rest is written by `python -m docs.generate`. To change it, change the source. -->\n"

SECTIONS = {  # a heading: its settings, and those that an earlier section has given
    "Top level": (Config, Settings),
    "Every pipeline": (PipelineSettings, Settings),
    "Anomaly": (AnomalySettings, PipelineSettings),
    "Regression and classification": (SupervisedSettings, PipelineSettings),
    "Regression only": (RegressionSettings, SupervisedSettings),
    "Classification only": (ClassificationSettings, SupervisedSettings),
    "Recommender": (RecommenderSettings, PipelineSettings),
    "Clustering": (ClusteringSettings, PipelineSettings),
}


def one_line(text: str) -> str:
    return " ".join(text.split())


def parts(annotation: Any) -> Iterator[Any]:
    """A type, and all that it is made of."""
    yield annotation
    for argument in get_args(annotation):
        yield from parts(argument)


def is_block(part: Any) -> bool:
    return isinstance(part, type) and issubclass(part, Settings) and not issubclass(part, PipelineSettings)


def spell_default(field: FieldInfo) -> str | None:
    """As a config would have it. None where there is no plain default: the description then says what happens."""
    value = field.default
    if isinstance(value, ByteSize):
        return value.human_readable().replace(".0", "")
    if any(getattr(check, "func", None) is parse_duration for check in field.metadata):
        return spell_duration(value)
    if isinstance(value, str | Path):
        return str(value)
    return json.dumps(value) if isinstance(value, int | float) else None


def describe(name: str, field: FieldInfo, indent: str = "") -> Iterator[str]:
    """A setting's item in a list, and below it those of the block that it holds."""
    if not field.description:
        raise ValueError(f"the setting `{name}` needs a docstring")
    note = "required" if field.is_required() else (default := spell_default(field)) and f"default `{default}`"
    text = one_line(field.description)
    choices = [choice for part in parts(field.annotation) if get_origin(part) is Literal for choice in get_args(part)]
    if any(f"`{choice}`" not in text for choice in choices):
        text += f" The choices are {', '.join(f'`{choice}`' for choice in choices)}."
    yield f"{indent}- **`{name}`**{f' ({note})' if note else ''}: {text}"
    for block in filter(is_block, parts(field.annotation)):
        for inner, inner_field in block.model_fields.items():
            yield from describe(inner, inner_field, indent + "  ")


def settings() -> Iterator[str]:
    for heading, (block, base) in SECTIONS.items():
        yield f"\n## {heading}\n"
        for name, field in block.model_fields.items():
            inherited = base.model_fields.get(name)
            is_own = inherited is None or field.description not in (None, inherited.description)
            if is_own and (name, block) != ("model", SupervisedSettings):  # each kind lists its own models
                yield from describe(name, field)


def commands(group: Any = None, path: str = "streamd") -> Iterator[str]:
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
            continue
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each not in arguments]
        yield f"\n## {path} {name}\n"
        yield f"`{' '.join([path, name, *(each.metavar for each in arguments)])}`\n"
        yield one_line(command.help) + "\n" * bool(options)
        yield from map(describe_option, options)


def describe_option(option: Any) -> str:
    spelled = option.opts[0] if option.is_flag else f"{option.opts[0]} {option.metavar or option.name.upper()}"
    note = " (required)" if option.required else f" (default `{option.default}`)" if option.default else ""
    variable = f" Or set `{option.envvar}`." if option.envvar else ""
    return f"- **`{spelled}`**{note}: {option.help}{variable}"


PAGES = {REFERENCE / "settings.md": settings, REFERENCE / "commands.md": commands}


def current(page: Path) -> str:
    """What the page should hold."""
    introduction = page.read_text(encoding="utf-8").partition(MARKER)[0]
    return introduction + MARKER + "".join(f"{line}\n" for line in PAGES[page]())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page), encoding="utf-8")
