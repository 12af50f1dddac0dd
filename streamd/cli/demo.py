"""`streamd demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from streamd.config import Config
    from streamd.web.settings import HttpSettings


def demo(
    feed: Annotated[
        Path | None,
        typer.Option(metavar="CONFIG", help="Run no daemon: only write the stream, to this config's Kafka or log."),
    ] = None,
) -> None:
    """Watch the daemon catch faults in a made-up stream. It needs no Kafka, and leaves nothing behind."""
    from streamd.config import load_config
    from streamd.demo import CONFIG

    if feed:
        _feed(load_config(feed))
    else:
        print("Starting streamd on a made-up stream. A first start takes a while, because it compiles the models.")
        print(f"The config is {CONFIG}", flush=True)
        _tour(load_config(CONFIG))


def _tour(config: "Config") -> None:
    import logging
    from tempfile import TemporaryDirectory

    from streamd.cli.serve import serve_until_signalled
    from streamd.daemon.daemon import Daemon
    from streamd.demo.tour import Tour
    from streamd.log.connect import open_log

    async def companion(daemon: Daemon, url: str) -> None:
        async with open_log(None, config.data_dir) as log:
            await Tour(log, daemon, url).run()

    with TemporaryDirectory(prefix="streamd-demo-") as folder:
        config = config.model_copy(update={"data_dir": Path(folder), "http": _free(config.http)})
        serve_until_signalled(config, companion, logging.ERROR)


def _free(http: "HttpSettings") -> "HttpSettings":
    """The usual port, or any other if that is taken."""
    from streamd.errors import StreamdError
    from streamd.web.server import listen

    try:
        with listen(http):
            return http
    except StreamdError:
        return http.model_copy(update={"listen": f"{http.host}:0"})


def _feed(config: "Config") -> None:
    import asyncio
    import signal
    from contextlib import suppress

    from streamd.demo.tour import feed
    from streamd.log.connect import open_log

    async def until_signalled() -> None:
        async with open_log(config.kafka, config.data_dir) as log:
            feeding = asyncio.create_task(feed(log))
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, feeding.cancel)
            with suppress(asyncio.CancelledError):
                await feeding

    asyncio.run(until_signalled())
