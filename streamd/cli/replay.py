"""`streamd replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamd.cli.arguments import FILE_HELP, ConfigPath, PipelineName, read_time
from streamd.errors import StreamdError

if TYPE_CHECKING:
    from streamd.engine.model import PipelineSettings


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
    from streamd.cli.backtest import Backtest, Outputs
    from streamd.config import load_config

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
    outputs = Outputs(out, alerts, report, save_state)
    backtest = Backtest(loaded, name, files, outputs, key, until, top)
    outputs.check([config, *backtest.paths])
    outputs.summarise(backtest.run(keep_order).summary(), as_json)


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
