"""The command line. Each command has a module, which imports anything heavy only when the command runs."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from streamd.cli import state
from streamd.cli.check import check
from streamd.cli.compile import compile_kernels
from streamd.cli.demo import demo
from streamd.cli.diagnose import diagnose
from streamd.cli.init import init
from streamd.cli.process import repeat_lost_interrupt, tune_process
from streamd.cli.pull import pull
from streamd.cli.replay import replay
from streamd.cli.run import run
from streamd.cli.schema import schema
from streamd.cli.send import send
from streamd.cli.tail import tail
from streamd.errors import StreamdError

_INTERRUPTED = 130  # what shells, and Typer, give for Ctrl-C

# Rich help would double the time that `--help` takes, and a pretty traceback could show a secret.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(init)
app.command()(check)
app.command()(demo)
app.command()(run)
app.command()(replay)
app.command()(diagnose)
app.command()(send)
app.command()(pull)
app.command()(tail)
app.command("compile")(compile_kernels)
app.command()(schema)
app.add_typer(state.app, name="state")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"streamd {version('streamd')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _streamd(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Learns from Kafka streams as they flow: anomalies, predictions, recommendations and segments."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit. Typer ends a broken pipe and Ctrl-C quietly."""
    tune_process()
    sys.unraisablehook = repeat_lost_interrupt
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale may have no way to spell a key
    try:
        app(arguments, prog_name="streamd")
    except StreamdError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except SystemError as error:  # how numba passes on a Ctrl-C
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        sys.exit(_INTERRUPTED)
    except OSError as error:
        if error.strerror is None:
            raise
        print(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror}", file=sys.stderr)
        sys.exit(1)
