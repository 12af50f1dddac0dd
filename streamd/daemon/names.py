"""The topics and consumer groups that one config uses."""

from dataclasses import dataclass

from streamd.engine.model import PipelineSettings
from streamd.log.protocol import Log, TopicSpec


@dataclass(frozen=True)
class Names:
    name: str

    @property
    def alerts(self) -> str:
        return f"{self.name}.alerts"

    @property
    def dead_letters(self) -> str:
        return f"{self.name}.dead-letters"

    def results(self, pipeline: str) -> str:
        return f"{self.name}.{pipeline}.results"

    def state(self, pipeline: str) -> str:
        return f"{self.name}.{pipeline}.state"

    def control(self, pipeline: str) -> str:
        return f"{self.name}.{pipeline}.control"

    @property
    def owners_group(self) -> str:
        """Hands out the tasks."""
        return f"{self.name}.owners"

    def offsets_group(self, pipeline: str) -> str:
        """Has no members. It holds a pipeline's input offsets for lag tools, and is never read back."""
        return f"{self.name}.{pipeline}"

    def notifier_group(self, notifier: str) -> str:
        return f"{self.name}.notifiers.{notifier}"

    def shared_specs(self) -> list[TopicSpec]:
        """The topics that all pipelines write."""
        return [TopicSpec(self.alerts), TopicSpec(self.dead_letters)]

    def specs(self, pipeline: str, settings: PipelineSettings, tasks: int) -> list[TopicSpec]:
        """A pipeline's own topics. The state topic comes last: a task exists once it has a partition there."""
        results = [TopicSpec(self.results(pipeline), tasks)] if settings.results else []
        return [*results, *(TopicSpec(topic(pipeline), tasks, durable=True) for topic in (self.control, self.state))]


async def task_count(log: Log, settings: PipelineSettings) -> int:
    """How many tasks a pipeline has now, and so how many partitions its own topics need."""
    return (settings.task_per_partition and await log.partitions(settings.topic)) or 1
