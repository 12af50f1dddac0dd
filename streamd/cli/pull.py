"""`streamd pull`."""

import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamd.cli.arguments import ConfigPath, TopicName, read_time
from streamd.cli.progress import progress_bar
from streamd.errors import StreamdError, UnavailableError

if TYPE_CHECKING:
    from streamd.log.protocol import Log
    from streamd.offline.pull.prometheus import Prometheus
    from streamd.offline.pull.puller import Puller

_RETRY_SECONDS = 5


def _read_step(text: str) -> int:
    from streamd.settings import parse_duration

    try:
        if step := parse_duration(text):
            return step
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    raise typer.BadParameter("a step must be longer than 0")


def _read_since(text: str) -> int:
    """Milliseconds since the epoch, or before now if negative."""
    is_duration = re.fullmatch(r"\d{0,4}|.*[smhdw]", text)  # a bare 14 lacks its unit, and is no time in 1970
    return -_read_step(text) if is_duration else max(0, read_time(text))


def pull(
    config: ConfigPath,
    topic: TopicName,
    prometheus: Annotated[str, typer.Option(metavar="URL", help="Its address, such as http://localhost:9090.")],
    query: Annotated[str, typer.Option(metavar="PROMQL", help="Each of its series becomes a key.")],
    since: Annotated[
        int, typer.Option(metavar="14d|TIME", parser=_read_since, help="How far back to start, or at what time.")
    ] = "14d",  # type: ignore[assignment]
    step: Annotated[
        int, typer.Option(metavar="DURATION", parser=_read_step, help="The time between two samples of a series.")
    ] = "1m",  # type: ignore[assignment]
    follow: Annotated[bool, typer.Option("--follow", help="Go on with new samples, until stopped.")] = False,
    login: Annotated[
        str | None, typer.Option(metavar="USER:PASSWORD", envvar="PROMETHEUS_LOGIN", help="For basic authentication.")
    ] = None,
    token: Annotated[str | None, typer.Option(envvar="PROMETHEUS_TOKEN", help="A bearer token.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="NAME:VALUE", help="Sent with each request, as Mimir's X-Scope-OrgID.")
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM file of the authorities to trust.")
    ] = None,
) -> None:
    """Append a PromQL query's series to a topic. If there is no CONFIG yet, draft one that watches them."""
    import asyncio

    from streamd.config import Connection, load_connection
    from streamd.log.connect import open_log
    from streamd.offline.pull.prometheus import Prometheus
    from streamd.offline.pull.puller import Puller

    headers = _headers(header or [], token)
    if not config.parent.is_dir():
        raise StreamdError(f"there is no folder {config.parent}")
    to = load_connection(config) if config.exists() else Connection(data_dir=config.parent / Connection().data_dir)

    async def run() -> None:
        async with AsyncExitStack() as stack:
            source = Prometheus(prometheus, login, headers, ca_file)
            stack.push_async_callback(source.close)
            now = await source.now()
            start = now + since if since < 0 else since
            log = await stack.enter_async_context(open_log(to.kafka, to.data_dir))
            puller = Puller(source, query, step, log, topic)
            has_samples = await _pull_history(puller, source, start, now) or puller.sent
            if not (has_samples or follow):
                raise StreamdError("the query has no series in that time; try it in Prometheus's own page")
            print(f"pulled {puller.sent:,} samples into {topic}", flush=True)
            if has_samples and not config.exists():
                await _write_draft(config, log, topic)
            if follow:
                await _follow(puller, source, start)

    asyncio.run(run())


def _headers(lines: list[str], token: str | None) -> dict[str, str]:
    headers = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if not all(name and value for name, value in headers.items()):
        raise StreamdError("--header must be NAME:VALUE")
    if token:
        headers["Authorization"] = f"Bearer {token.strip()}"
    return headers


async def _write_draft(config: Path, log: "Log", topic: str) -> None:
    from streamd.offline.draft.sample import sample_topic
    from streamd.offline.draft.text import draft

    config.write_text(draft(await sample_topic(log, topic, None), topic, topic, {}), encoding="utf-8")
    print(f"wrote {config}, which watches them; try `streamd replay {config} --topic`", flush=True)


async def _pull_history(puller: "Puller", source: "Prometheus", start: int, now: int) -> bool:
    """Tells whether an earlier pull was resumed."""
    from streamd.engine.incidents.lifecycle import spell_time

    if (newest := await puller.resume(start)) is not None:
        print(f"the topic holds this query up to {spell_time(newest)} UTC; going on from there", file=sys.stderr)
    try:
        with progress_bar("pulling") as show:
            async for share in puller.catch_up(now):
                show(share, puller.sent)
    except UnavailableError as error:
        raise UnavailableError(f"{error}\nrun the command again to go on from where it stopped") from None
    _show_warnings(source)
    return newest is not None


async def _follow(puller: "Puller", source: "Prometheus", start: int) -> None:
    """Waits out any outage, of Prometheus or of the log."""
    import asyncio

    failure = None
    while True:
        try:
            now = await source.now()
            if failure:
                await puller.resume(start)
            async for _ in puller.catch_up(now):
                _show_warnings(source)
            failure = None
            await asyncio.sleep(puller.due_in(now) / 1000)
        except UnavailableError as error:
            if str(error) != failure:
                print(f"{error}; trying again", file=sys.stderr)
            failure = str(error)
            await asyncio.sleep(_RETRY_SECONDS)


def _show_warnings(source: "Prometheus") -> None:
    for warning in dict.fromkeys(source.warnings):
        print(f"Prometheus warns: {warning}", file=sys.stderr)
    source.warnings.clear()
