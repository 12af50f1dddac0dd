"""`streamd diagnose`."""

from typing import Annotated

import typer

from streamd.cli.arguments import FILE_HELP, ConfigPath, PipelineName
from streamd.cli.progress import progress_bar
from streamd.errors import StreamdError


def diagnose(
    config: ConfigPath,
    file: Annotated[str, typer.Argument(metavar="FILE", help=FILE_HELP)],
    pipeline: PipelineName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Choose a predictor's l2 and degree, and tell bias from variance."""
    import msgspec

    from streamd.config import load_config
    from streamd.offline.diagnose import diagnosis, table, text
    from streamd.pipelines.supervised.settings import SupervisedSettings

    loaded = load_config(config)
    predictors = [name for name, settings in loaded.pipelines.items() if isinstance(settings, SupervisedSettings)]
    name = predictors[0] if pipeline is None and len(predictors) == 1 else loaded.choose(pipeline)
    settings = loaded.pipelines[name]
    if not isinstance(settings, SupervisedSettings):
        raise StreamdError(f"diagnose is for regression and classification, and {name} is of kind {settings.kind}")
    with progress_bar("diagnosing") as show:
        rows = table.read_table(settings, file, show)
        show(None, len(rows.targets))
        found = diagnosis.diagnose(rows, settings)
    print(msgspec.json.encode(found).decode() if as_json else "\n".join(text.describe(found, name)))
