"""The config file, assembled from settings classes that sit next to the code that they set up."""

import re
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field

from streamd.daemon.names import Names
from streamd.daemon.notifiers.settings import AlertmanagerSettings, WebhookSettings
from streamd.daemon.settings import DeadLetterSettings
from streamd.document import Document
from streamd.engine.model import EVENTS
from streamd.errors import StreamdError
from streamd.events.shaping import check_schema
from streamd.log.registry import RegistrySettings
from streamd.log.settings import KafkaSettings
from streamd.pipelines.kinds import AnyPipelineSettings
from streamd.settings import Settings
from streamd.spelling import did_you_mean
from streamd.web.settings import HttpSettings

S = TypeVar("S", bound=Settings)


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise ValueError("it becomes part of topic names, so use up to 100 of a-z, A-Z, 0-9, - and _")
    return name


def _check_pipeline_name(name: str) -> str:
    if "." in name:
        raise ValueError("dots part the names of a pipeline's topics; use - or _")
    if name == "owners":
        raise ValueError("this name is taken by streamd's own consumer group; choose another")
    return _check_name(name)


class Connection(Settings):
    """The settings that say where topics are."""

    name: Annotated[str, AfterValidator(_check_name)] = "streamd"
    """The prefix of topics and consumer groups. Instances with the same name share the work."""
    kafka: KafkaSettings | None = None
    """The cluster. Leave it out to run on the embedded log."""
    data_dir: Path = Path("streamd-data")
    """Where the embedded log is kept, relative to this file."""
    schema_registry: RegistrySettings | None = None
    """The Schema Registry, for topics of Avro or Protobuf."""


class Config(Connection):
    """A streamd config."""

    http: HttpSettings = Field(default_factory=HttpSettings)
    """Where the API, the status page and the metrics are served."""
    alertmanager: AlertmanagerSettings | None = None
    """Sends incidents to Alertmanager."""
    webhook: WebhookSettings | None = None
    """Posts each alert as JSON."""
    dead_letters: DeadLetterSettings = Field(default_factory=DeadLetterSettings)
    """What is kept of rejected records."""
    pipelines: dict[Annotated[str, AfterValidator(_check_pipeline_name)], AnyPipelineSettings] = Field(min_length=1)
    """The pipelines, by name. A renamed pipeline starts with an empty model."""

    def choose(self, pipeline: str | None) -> str:
        """The name of the pipeline that a command means: the one given, or the only one."""
        names = ", ".join(self.pipelines)
        if pipeline is None and len(self.pipelines) > 1:
            raise StreamdError(f"the config has several pipelines ({names}); choose one with --pipeline NAME")
        if pipeline is not None and pipeline not in self.pipelines:
            raise StreamdError(f"no pipeline `{pipeline}`{did_you_mean(pipeline, self.pipelines) or f' among {names}'}")
        return pipeline or names


def load_config(path: Path | str) -> Config:
    document = Document(Path(path))
    config = document.validate(Config)
    for name, settings in config.pipelines.items():
        written = _written_by(config, name)
        for role, source in settings.inputs().items():
            try:
                check_schema(source.schema)
            except ValueError as error:
                raise document.fault(("pipelines", name), str(error)) from None
            if source.topic in written:
                problem = f"it would read {source.topic}, which it also feeds, in an endless loop; read another topic"
                raise document.fault(("pipelines", name, "topic") if role == EVENTS else ("pipelines", name), problem)
    return _anchored(config, document.folder)


def load_connection(path: Path) -> Connection:
    """Reads no more of a config, which may therefore have no pipeline yet."""
    document = Document(path)
    return _anchored(
        document.validate(Connection, ignoring=Config.model_fields.keys() - Connection.model_fields.keys()),
        document.folder,
    )


def _anchored(settings: S, folder: Path) -> S:
    """With each path taken from the config's folder, so that it means the same wherever a command is run."""
    blocks = {name: _anchored(value, folder) for name, value in settings if isinstance(value, Settings)}
    paths = {name: folder / value.expanduser() for name, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=blocks | paths) if blocks or paths else settings


def _written_by(config: Config, pipeline: str) -> set[str]:
    """The topics that a pipeline's events reach, directly or through other pipelines."""
    names, reached = Names(config.name), [pipeline]
    written = {spec.name for spec in names.shared_specs()}
    for name in reached:
        own = {spec.name for spec in names.specs(name, config.pipelines[name], tasks=1)}
        written |= own
        for other, settings in config.pipelines.items():
            if other not in reached and own & {source.topic for source in settings.inputs().values()}:
                reached.append(other)
    return written
