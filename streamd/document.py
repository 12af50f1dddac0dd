"""A YAML 1.2 file as settings, with each fault told by its line and key. No message quotes a secret."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from streamd.errors import StreamdError
from streamd.spelling import did_you_mean

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
"""Counted with aliases expanded."""
MAX_DEPTH = 32

Keys = tuple[str | int, ...]
"""The way from the top of the file to one value."""
M = TypeVar("M", bound=BaseModel)

_TAG = "tag:yaml.org,2002:"
_VARIABLE = re.compile(r"(\$\$\{)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_EXPECTED = {
    "tuple_type": "a list, such as [a, b]",
    "list_type": "a list, such as [a, b]",
    "frozen_set_type": "a list, such as [a, b]",
    "dict_type": "a block of `key: value` lines",
    "model_type": "a block of `key: value` lines",
    "model_attributes_type": "a block of `key: value` lines",
    "string_type": "text; put it in quotes",
    "bool_parsing": "true or false",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
    "byte_size": "a size, such as 512MiB",
    "byte_size_unit": "a size, such as 512MiB",
}


class Document:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.folder = path.parent if path.is_file() else Path()
        """What the file's paths are relative to. A pipe has no folder of its own."""
        self._yaml = YAML(typ="safe", pure=True)
        self._lines: dict[Keys, int] = {}
        self._variables: dict[str, str] = {}
        self._visited = 0
        self._values = self._read(self._parse(), ())

    def validate(self, model: type[M], ignoring: Collection[str] = ()) -> M:
        try:
            return model.model_validate({key: value for key, value in self._values.items() if key not in ignoring})
        except ValidationError as error:
            raise StreamdError("\n".join(self._explain(model, error.errors()))) from None

    def fault(self, keys: Keys, problem: str) -> StreamdError:
        """An error at the line of `keys`, or of the nearest block above it."""
        line = next((self._lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self._lines), 1)
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
        return StreamdError(f"{self._path}:{line}: {f'{place}: ' if place else ''}{problem}")

    def _parse(self) -> Node:
        try:
            with self._path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise StreamdError(f"{self._path} is over {MAX_BYTES >> 20} MiB, too large for a config")
            root: Node | None = self._yaml.compose(data)
        except OSError as error:
            raise StreamdError(f"cannot read {self._path}: {error.strerror}; `streamd init` drafts a config") from None
        except ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            raise StreamdError(f"{self._path}:{line}: this is not plain text in UTF-8; save it as UTF-8") from None
        except MarkedYAMLError as error:
            raise StreamdError(f"{self._path}:{_syntax_fault(error, data)}") from None
        except RecursionError:
            raise StreamdError(f"{self._path} nests more than {MAX_DEPTH} levels deep") from None
        if not isinstance(root, MappingNode):
            raise self.fault((), "a config is a block of settings with `pipelines:`; `streamd init` drafts one")
        return root

    def _read(self, node: Node, keys: Keys) -> Any:
        self._visited += 1
        if self._visited > MAX_VALUES or len(keys) > MAX_DEPTH:
            raise self.fault(
                keys[:3], f"its aliases expanded, the file passes {MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if not str(node.tag).startswith(_TAG):
            raise self.fault(keys, "YAML reads a leading ! as a tag; put the value in quotes")
        if isinstance(node, SequenceNode):
            return [self._read(item, (*keys, number)) for number, item in enumerate(node.value)]
        return self._block(node, keys) if isinstance(node, MappingNode) else self._scalar(node, keys)

    def _block(self, node: MappingNode, keys: Keys) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.fault(keys, "a key must be plain text")
            here = (*keys, key.value)
            first, self._lines[here] = self._lines.get(here), key.start_mark.line + 1
            if key.value in own:
                raise self.fault(here, f"this key is also on line {first}; remove one")
            if key.tag != f"{_TAG}merge":
                own[key.value] = self._read(value, here)
                continue
            blocks = self._read(value, here)
            for block in blocks if isinstance(blocks, list) else [blocks]:
                if not isinstance(block, dict):
                    raise self.fault(here, "only blocks can be merged")
                merged = block | merged
        return merged | own

    def _scalar(self, node: Node, keys: Keys) -> Any:
        def substitute(match: re.Match[str]) -> str:
            escaped, name, default = match.groups()
            if escaped:
                return "${"
            if not os.environ.get(name) and default is not None:
                return default
            if name not in os.environ:
                raise self.fault(
                    keys, f"the environment variable {name} is not set; set it, or write ${{{name}:-default}}"
                )
            self._variables[name] = os.environ[name]
            return os.environ[name]

        # Dates stay text, as in YAML 1.2's core schema, and so does an id such as 007.
        if str(node.tag).removeprefix(_TAG) in ("null", "bool", "int", "float") and not re.match(r"0\d", node.value):
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, KeyError, IndexError):
                raise self.fault(keys, "YAML cannot read this value; put it in quotes") from None
        return _VARIABLE.sub(substitute, node.value)

    def _explain(self, model: type[BaseModel], errors: list[ErrorDetails]) -> Iterator[str]:
        by_place: dict[Keys, list[ErrorDetails]] = defaultdict(list)
        for error in errors:
            by_place[self._keys_of(error)].append(error)
        for keys, found in by_place.items():
            # Each branch of a union reports. The one that got furthest is the one that was meant.
            if not any(len(other) > len(keys) and other[: len(keys)] == keys for other in by_place):
                meant = [error for error in found if error["type"] == "value_error"] or found
                problems = dict.fromkeys(self._problem(model, error) for error in meant)
                yield str(self.fault(keys, "; or ".join(problems)))

    def _keys_of(self, error: ErrorDetails) -> Keys:
        """The error's location, less the names that pydantic gives to the branches of a union."""
        keys: list[str | int] = []
        value, tagged = self._values, False
        for part in error["loc"]:
            if isinstance(value, dict) and value.get("kind") == part and not tagged:
                tagged = True
            elif part in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
                keys.append(part)
                value = value[part]
        if error["type"] == "missing":
            keys.append(error["loc"][-1])
        if error["type"].startswith("union_tag"):
            keys.append("kind")
        return tuple(keys)

    def _problem(self, model: type[BaseModel], error: ErrorDetails) -> str:
        kind, context = error["type"], error.get("ctx", {})
        if kind == "extra_forbidden":
            known = _settings_at(model, error["loc"][:-1])
            return "unknown setting" + (did_you_mean(str(error["loc"][-1]), known) or f"; known are {', '.join(known)}")
        if kind in ("missing", "union_tag_not_found"):
            return "this setting is required; add it"
        if kind in ("literal_error", "union_tag_invalid"):
            choices = context.get("expected") or context["expected_tags"]
            given = str(context.get("tag", error["input"]))
            return f"must be {choices}".replace("'", "") + did_you_mean(given, re.findall(r"'(.*?)'", choices))
        if error["input"] is None:
            return "has no value; give one, or remove the line"
        if kind in _EXPECTED:
            return f"must be {_EXPECTED[kind]}"
        if kind == "string_pattern_mismatch":
            return f"has a character that is not allowed, or is too long; it must match {context['pattern']}"
        message = re.sub(r"^Value error, ", "", re.sub(r"^\w+ should", "must", error["msg"]))
        for name, value in self._variables.items():
            if value and value in str(error["input"]):
                message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", f"${{{name}}}", message)
        return message


def _syntax_fault(error: MarkedYAMLError, data: bytes) -> str:
    """The line and the cause. The parser's own message would quote the line, which may hold a password."""
    problem = re.sub(r"(alias|handle) .*", r"\1", error.problem or "")
    if "\\t" in problem:
        fix = "indent with spaces, not tabs"
    elif ":\xa0".encode() in data:
        fix = "a colon is followed by a no-break space, as in text copied from a web page; type a plain one"
    elif "`" in problem:
        fix = "remove the ``` lines"
    else:
        fix = "check the indentation and the space after each colon, and quote a value that holds any of : # { [ * & !"
    start = error.context_mark.line + 1 if error.context_mark else None
    line = error.problem_mark.line + 1
    within = f" ({error.context} from line {start})" if start not in (None, line) else ""
    return f"{line}: not valid YAML: {problem}{within}; {fix}"


def _settings_at(model: type[BaseModel], location: Keys) -> list[str]:
    """The keys that the block at a location may have."""
    models = [model]
    for part in location:
        of_kind = [
            m for m in models if "kind" in m.model_fields and part in get_args(m.model_fields["kind"].annotation)
        ]
        inner = [i for m in models if part in m.model_fields for i in _models_in(m.model_fields[str(part)].annotation)]
        models = of_kind or inner or models
    return list(dict.fromkeys(field.alias or name for m in models for name, field in m.model_fields.items()))


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
