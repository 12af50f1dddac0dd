"""The report's HTML: one file that holds its data, its style and its scripts, and may load nothing else."""

from base64 import b64encode
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import Any

import msgspec

from streamd import charts

_SHELL = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{pipeline} · streamd backtest</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<header><h1>Backtest of {pipeline}</h1><span class="muted">{kind} · {source}</span></header>
<noscript>{headline} The charts need JavaScript.</noscript>
<main></main>
<script id="report" type="application/json">{data}</script>
{scripts}
</body>
</html>
"""


def write_report(path: Path, report: dict[str, Any], source: str) -> None:
    """`source` names what was replayed."""
    scripts = [file.read_text("utf-8") for file in (*charts.scripts(), Path(__file__).with_name("report.js"))]
    digests = (b64encode(sha256(script.encode()).digest()).decode() for script in scripts)
    html = _SHELL.format(
        policy=charts.content_security_policy(" ".join(f"'sha256-{digest}'" for digest in digests)),
        pipeline=escape(report["summary"]["pipeline"]),
        kind=report["summary"]["kind"],
        source=escape(source),
        headline=escape(report["headline"] or ""),
        style=charts.STYLESHEET.read_text("utf-8"),
        data=msgspec.json.encode(report).decode().replace("<", r"\u003c"),  # so that no key can end the element
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )
    path.write_text(html, "utf-8", "replace")
