"""`streamd init`."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamd.cli.arguments import check_topic
from streamd.errors import StreamdError

if TYPE_CHECKING:
    from streamd.offline.draft.sample import Sample

Kind = StrEnum("Kind", "anomaly regression classification recommender clustering")

_CONNECTION = ("name", "kafka", "data_dir", "schema_registry")


def init(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file, or with --broker or --config, a topic.")],
    broker: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The Kafka broker that has the topic.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Reach the topic as this config does; it needs no pipelines.")
    ] = None,
    kind: Annotated[Kind | None, typer.Option(help="The kind of pipeline. By default, a guess.")] = None,
    target: Annotated[str | None, typer.Option(metavar="FIELD", help="The field to predict.")] = None,
) -> None:
    """Sample a file or a topic, and print a config for it.

    It samples up to 10,000 events: the newest of a topic, or the earliest of a file's first two million rows. The
    draft's comments list every field that it does not use, with the reason.
    """
    import asyncio

    from ruamel.yaml import YAML

    from streamd.offline.draft.sample import sample_file
    from streamd.offline.draft.text import draft
    from streamd.offline.files.file import split_sheet

    top: dict[str, Any] = {}
    if broker and config:
        raise StreamdError("give either --broker or --config")
    if broker or config:
        topic = check_topic(source)
        sample = asyncio.run(_sample_topic(topic, broker, config))
        # As written, so that a ${VARIABLE} is copied and its value is not.
        given = YAML(typ="safe", pure=True).load(config) if config else {"kafka": {"bootstrap_servers": broker}}
        top = {name: given[name] for name in _CONNECTION if name in given}
    elif source == "-" or Path(split_sheet(source)[0]).exists():
        topic = "-".join(re.findall(r"[A-Za-z0-9_]+", Path(source).name.split(".")[0]))[:100] or "events"
        sample = sample_file(source)
    else:
        raise StreamdError(f"there is no file {source}; if it is a topic, add --broker HOST:PORT or --config FILE")
    sys.stdout.buffer.write(draft(sample, Path(source).name, topic, top, kind and kind.value, target).encode())


async def _sample_topic(topic: str, broker: str | None, config: Path | None) -> "Sample":
    from pydantic import ValidationError

    from streamd.config import Connection, load_connection
    from streamd.log.connect import open_log
    from streamd.offline.draft.sample import sample_topic

    try:
        to = load_connection(config) if config else Connection.model_validate({"kafka": {"bootstrap_servers": broker}})
    except ValidationError:
        raise StreamdError("--broker must be HOST:PORT, such as localhost:9092") from None
    async with open_log(to.kafka, to.data_dir) as log:
        return await sample_topic(log, topic, to.schema_registry)
