"""How far a task has read. It is saved inside each snapshot, so a model and its offsets never part."""

from typing import Literal

import msgspec

from streamd.log.protocol import Partition

Layout = Literal["whole", "sharded"] | int
"""How a pipeline is split into tasks; a number is the partition count of a pipeline keyed by `$key`."""


class TopicProgress(msgspec.Struct):
    id: str = ""
    """The log's id for the topic that the offsets belong to."""
    offsets: dict[int, int] = {}
    """By partition, the next offset to learn."""


class Progress(msgspec.Struct):
    layout: Layout | None = None
    topics: dict[str, TopicProgress] = {}
    control: int = 0
    """The next offset of the control topic."""

    def positions(self) -> dict[Partition, int]:
        return {
            Partition(topic, number): offset
            for topic, progress in self.topics.items()
            for number, offset in progress.offsets.items()
        }

    def short_of(self, stamp: dict[str, TopicProgress]) -> dict[Partition, int]:
        """The partitions that have not yet reached `stamp`, with its offsets."""
        return {
            Partition(topic, number): offset
            for topic, then in stamp.items()
            if topic in self.topics and self.topics[topic].id == then.id
            for number, offset in then.offsets.items()
            if self.topics[topic].offsets.get(number, offset) < offset
        }
