"""`streamd replay`."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from streamd.cli.arguments import FILE_HELP, ConfigPath, PipelineName, read_time
from streamd.cli.progress import progress_bar
from streamd.errors import StreamdError

if TYPE_CHECKING:
    from streamd.config import Config
    from streamd.engine.model import PipelineSettings
    from streamd.offline.replay.driver import Replay
    from streamd.offline.replay.ordering import Order


def replay(
    config: ConfigPath,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help=FILE_HELP)] = None,
    pipeline: PipelineName = None,
    topic: Annotated[bool, typer.Option("--topic", help="Read the input topic's history in place of a file.")] = False,
    until: Annotated[
        int | None, typer.Option(metavar="TIME", parser=read_time, help="Learn only the events before this time.")
    ] = None,
    keep_order: Annotated[
        bool, typer.Option("--keep-order", help="Learn a file's rows as they lie, and not by their times.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a JSON line per row or window; - is standard output.")
    ] = None,
    alerts: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JSON line per alert.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report, with charts.")] = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1000, help="Add each user's top N items to --out.")
    ] = None,
    catalogue: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Stands for the catalogue's topic; repeat it for the next.")
    ] = None,
    labels: Annotated[str | None, typer.Option(metavar="FILE", help="Stands for the topic of late labels.")] = None,
    key: Annotated[str | None, typer.Option(metavar="FIELD", help="The file's field that stands for $key.")] = None,
    save_state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the model, for `streamd state import`.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON, up to 1,000 incidents.")] = False,
) -> None:
    """Backtest a pipeline on a file or a topic, touching no stored state.

    It starts from an empty model, and one model learns all partitions. A file is learned in the order of its `time`
    field, sorted under TMPDIR if need be. It exits 1 if nothing could be learned or a table lacks a needed column.
    """
    import asyncio
    import json

    from streamd.config import load_config
    from streamd.engine.incidents.lifecycle import spell_time
    from streamd.offline.files.file import split_sheet
    from streamd.offline.replay.driver import Replay
    from streamd.offline.replay.ordering import Order, in_time_order
    from streamd.offline.replay.out import in_file_order
    from streamd.offline.replay.summary import describe

    loaded = load_config(config)
    name = loaded.choose(pipeline)
    settings = loaded.pipelines[name]
    if topic and file == settings.topic:  # `--topic NAME`, as Kafka's own tools spell it
        file = None
    files = _files_by_input(name, settings, file, catalogue or [], labels)
    if (topic and files) or not (topic or file):
        raise StreamdError("give either a FILE, or --topic to read the pipeline's topics")
    if top and settings.kind != "recommender":
        raise StreamdError(f"--top is for a recommender, and {name} is of kind {settings.kind}")
    inputs = [Path(split_sheet(path)[0]) for path in files.values()]
    _check_outputs([out, alerts, report, save_state], [config, *inputs])

    piped = str(out) == "-"

    def attempt(order: Order) -> Replay:
        with ExitStack() as stack:
            lines = sys.stdout.buffer if piped else stack.enter_context(out.open("wb")) if out else None
            if lines and order is Order.SORTED and not getattr(settings, "window", None):
                lines = stack.enter_context(in_file_order(lines))
            run = _start(name, settings, lines, report, stack)
            run.alerts = stack.enter_context(alerts.open("wb")) if alerts else None
            if top:
                run.task.model.top = top  # type: ignore[attr-defined]
            show = stack.enter_context(progress_bar("replaying"))
            if topic:
                asyncio.run(_from_topics(run, loaded, until, show))
            else:
                _from_files(run, files, key, until, order, show)
            _finish(run, save_state, report, Path(file).name if file else settings.topic)
        return run

    if topic or keep_order or not settings.time:
        run = attempt(Order.AS_WRITTEN)
    else:
        run = in_time_order(attempt, can_start_over=not any(map(_is_stream, [*inputs, out, alerts])))
    if until is not None:
        run.notes.append(f"only the events before {spell_time(until)} UTC were learned")
    summary = run.summary()
    print(json.dumps(summary) if as_json else "\n".join(describe(summary)), file=sys.stderr if piped else sys.stdout)
    if report:
        print(f"wrote {report}", file=sys.stderr)


def _files_by_input(
    name: str, settings: "PipelineSettings", file: str | None, catalogues: list[str], labels: str | None
) -> dict[str, str]:
    from streamd.engine.model import EVENTS

    tables = [role for role, source in settings.inputs().items() if source.from_start]
    if len(catalogues) > len(tables):
        raise StreamdError(f"pipeline {name} reads no {'further ' * bool(tables)}topic for --catalogue to stand for")
    given = (EVENTS, file), *zip(tables, catalogues, strict=False), ("labels", labels)
    files = {role: path for role, path in given if path}
    if unused := files.keys() - settings.inputs().keys():
        raise StreamdError(f"pipeline {name} reads no topic for --{min(unused)} to stand for")
    return files


def _start(
    name: str, settings: "PipelineSettings", lines: BinaryIO | None, report: Path | None, stack: ExitStack
) -> "Replay":
    from tempfile import TemporaryFile

    from streamd.offline.replay.driver import Replay

    if not report:
        return Replay(name, settings, lines)
    from streamd.offline.report.replay import ReportedReplay

    scratch = stack.enter_context(TemporaryFile(dir=report.parent))  # noqa: SIM115  # the usual folder may be in memory
    return ReportedReplay(name, settings, lines, scratch)


def _finish(run: "Replay", save_state: Path | None, report: Path | None, source: str) -> None:
    from streamd.engine import snapshot

    if save_state:  # before `finish`, so that a daemon can go on with the open windows
        save_state.touch(mode=0o600)
        save_state.write_bytes(snapshot.dumps(run.task.state()))
    run.finish()
    if report:
        from streamd.offline.report.document import write_report
        from streamd.offline.report.replay import ReportedReplay

        assert isinstance(run, ReportedReplay)
        write_report(report, run.report(), source)


def _is_stream(path: Path | None) -> bool:
    return path is not None and (str(path) == "-" or (path.exists() and not path.is_file()))


def _check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    for output in filter(None, outputs):
        if not output.parent.is_dir():
            raise StreamdError(f"cannot write {output}: there is no folder {output.parent}")
        if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
            raise StreamdError(f"{output} is also an input, and would be overwritten; choose another name")


def _from_files(
    run: "Replay",
    files: dict[str, str],
    key: str | None,
    until: int | None,
    order: "Order",
    show: Callable[[float | None, int], None],
) -> None:
    from streamd.offline.replay.from_files import replay_files

    for role, source in run.task.settings.inputs().items():
        if role not in files:
            option = "catalogue" if source.from_start else role
            run.notes.append(f"the pipeline also reads the topic {source.topic}; give --{option} FILE to stand for it")
    for share in replay_files(run, files, key, until, order):
        show(share, run.rows)


async def _from_topics(
    run: "Replay", config: "Config", until: int | None, show: Callable[[float | None, int], None]
) -> None:
    from streamd.daemon.reading.progress import Progress, TopicProgress
    from streamd.log.connect import open_log
    from streamd.log.cut import cuts_at
    from streamd.log.protocol import Bounds
    from streamd.log.registry import Registry
    from streamd.offline.replay.from_topics import replay_topics
    from streamd.offline.topics.reading import history

    settings, registry = run.task.settings, Registry(config.schema_registry)
    async with open_log(config.kafka, config.data_dir) as log:
        try:
            spans, progress = {}, Progress(None if settings.task_per_partition else "whole")
            for name, source in settings.inputs().items():
                found = await history(log, source.topic)
                if until is not None and not source.from_start:
                    cuts = await cuts_at(until, settings.timed_schema(name), log, registry, found)
                    found = {partition: Bounds(span.start, cuts[partition]) for partition, span in found.items()}
                spans.update(found)
                ends = {partition.number: span.end for partition, span in found.items()}
                progress.topics[source.topic] = TopicProgress(await log.topic_id(source.topic), ends)
            # Saved with the model, so that a daemon which imports it learns none of this history again.
            run.task.progress = progress.as_json()
            async for share in replay_topics(run, log, registry, spans, until):
                show(share, run.rows)
        finally:
            await registry.close()
