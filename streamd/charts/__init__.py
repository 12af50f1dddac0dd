"""What the status page and the reports share: a stylesheet, chart code and plotly.js.

The scripts are plain ones that share a scope, so that a report can hold them inline, with no build step.
"""

from importlib.util import find_spec
from pathlib import Path

from streamd.errors import StreamdError

_HERE = Path(__file__).parent

STYLESHEET = _HERE / "style.css"


def scripts() -> list[Path]:
    """In the order in which they must run."""
    return [_plotly(), _HERE / "elements.js", _HERE / "charts.js", _HERE / "incidents.js"]


def content_security_policy(scripts_from: str, **more: str) -> str:
    """Nothing may run, load or be sent but what is named. plotly.js styles its charts inline."""
    directives = {
        "default-src": "'none'",
        "script-src": scripts_from,
        "style-src": "'self' 'unsafe-inline'",
        "img-src": "data:",
        "base-uri": "'none'",
        "form-action": "'none'",
    } | {name.replace("_", "-"): value for name, value in more.items()}
    return "; ".join(f"{name} {value}" for name, value in directives.items())


def _plotly() -> Path:
    # Importing plotly would be slow, and only this file of it is wanted.
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise StreamdError("charts need the plotly package; install streamd with its dependencies")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"
