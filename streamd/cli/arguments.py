"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML file.")]
TopicName = Annotated[str, typer.Argument(metavar="TOPIC", help="The topic's full name.")]
PipelineName = Annotated[
    str | None, typer.Option("--pipeline", metavar="NAME", help="Which pipeline, where the config has several.")
]
FILE_HELP = "CSV, TSV, JSON Lines or Parquet, gzipped or not; - is standard input."
