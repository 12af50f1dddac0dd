"""One task's commands (feedback, deletions), in its partition of the control topic."""

from typing import Any

import msgspec

from streamd.daemon.progress import TopicProgress
from streamd.errors import StreamdError
from streamd.log.protocol import Bounds, Log, Partition, Writer
from streamd.log.scan import scan


class Command(msgspec.Struct):
    name: str
    arguments: dict[str, Any]
    stamp: dict[str, TopicProgress]
    """How far the inputs had been learned. Recovery applies the command at the same place."""


async def append_command(writer: Writer, partition: Partition, command: Command) -> int:
    return await (await writer.append(partition, [msgspec.json.encode(command)]))


async def read_commands(log: Log, partition: Partition, span: Bounds) -> list[tuple[int, Command]]:
    commands = []
    async for records in scan(log, {partition: span}):
        for offset, value in zip(records.offsets.tolist(), records.values, strict=True):
            try:
                commands.append((offset, msgspec.json.decode(value or b"", type=Command)))
            except msgspec.DecodeError as error:
                raise StreamdError(f"offset {offset} of {partition.topic} is not a command: {error}") from None
    return commands
