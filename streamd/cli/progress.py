"""A progress bar, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[float | None, int], None]
"""Takes the share done, if that is known, and the rows so far."""


@contextmanager
def progress_bar(label: str) -> Iterator[Show]:
    if not sys.stderr.isatty():
        yield lambda share, rows: None
        return
    from rich import progress
    from rich.console import Console

    columns = (label, progress.BarColumn(), "{task.fields[rows]:,} rows", progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None, rows=0)
        yield lambda share, rows: bar.update(task, total=None if share is None else 1, completed=share, rows=rows)
