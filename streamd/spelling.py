"""Text as people mistype it, and as it is safe to show them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable


def folded(name: str) -> str:
    """A name with no regard to case, surrounding space or Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message that suggests the nearest known name; empty if none is near."""

    def bare(text: str) -> str:
        return re.sub(r"[\W_]+", "", folded(text))

    names = {bare(other): other for other in known}
    nested = [other for other in names.values() if bare(other.rpartition(".")[2]) == bare(name)]
    nearest = [names[match] for match in difflib.get_close_matches(bare(name), names, n=1, cutoff=0.7)]
    return next((f"; did you mean `{other}`?" for other in nested + nearest), "")


def printable(text: str) -> str:
    """A user's text with its control characters spelled out, so that a terminal shows them and obeys none."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
