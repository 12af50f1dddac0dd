"""Paths as the config spells them: `net.rx`, `"a.b".c`, `a || b`, `items[].id` and `$key`."""

import re
from functools import cache
from typing import Literal, NamedTuple

from streamd.events.schema import RECORD_KEY

Steps = tuple[str, ...]
Root = Literal["event", "element", "key", "deleted"]

_STEP = re.compile(
    r"""\s*(?:"(?P<quoted>(?:[^"\\]|\\.)*)"|(?P<bare>(?!["\s])(?:(?!\|\||\[[\d*-]*\])[^.])+))"""
    r"""(?P<each>\[\])?\s*(?P<then>\.|\|\||\Z)""",
    re.DOTALL,
)


class Route(NamedTuple):
    """One place to look: the names to follow from the event, an element of its list, or the record's key."""

    root: Root
    steps: Steps


class Path(NamedTuple):
    routes: tuple[Route, ...]
    """The first that leads to a value wins."""
    lists: tuple[Steps, ...]
    """Where to look for the list that `[]` fans out, if the path has one."""


@cache
def parse_path(text: str) -> Path:
    """Raises ValueError, with advice, if `text` is not a path."""
    routes: list[Route] = []
    lists: tuple[Steps, ...] = ()
    root: Root = "event"
    steps: list[str] = []
    at, then = 0, "||"
    while then:
        if not (step := _STEP.match(text, at)):
            raise ValueError(
                f"`{text}` is not a path. Write names joined by dots, with `||` between choices and `[]` after a "
                'list; put a name in double quotes to take it as it is, as in "a.b[0]"'
            )
        name = step["bare"].strip() if step["bare"] else re.sub(r"\\(.)", r"\1", step["quoted"])
        if step["bare"] and name == RECORD_KEY and then == "||":
            root = "key"
        else:
            steps.append(name)
        if step["each"]:
            if root != "event" or lists not in ((), _spellings(steps)):
                raise ValueError(f"`{text}` cannot be read: `[]` can fan out one list, of the record's value")
            lists, root, steps = _spellings(steps), "element", []
        at, then = step.end(), step["then"]
        if then != ".":
            routes += [Route(root, spelling) for spelling in _spellings(steps)]
            root, steps = "event", []
    return Path(tuple(dict.fromkeys(routes)), lists)


def spell_path(*names: str) -> str:
    """The path that follows `names`, quoted only where it must be."""

    def spell(name: str) -> str:
        if name != RECORD_KEY and re.fullmatch(r'(?![\s"])(?:(?!\|\||\[[\d*-]*\])[^.])+(?<![\s|])', name):
            return name
        return '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'

    return ".".join(map(spell, names))


def _spellings(steps: list[str]) -> tuple[Steps, ...]:
    """A path's tail may be one flat name: a CSV column `net.rx`, or the tag `host.name` in `tags.host.name`."""
    return tuple((*steps[:cut], ".".join(steps[cut:])) for cut in reversed(range(len(steps)))) or ((),)
