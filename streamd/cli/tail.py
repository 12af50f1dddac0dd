"""`streamd tail`."""

import sys
from typing import Annotated

import typer

from streamd.cli.arguments import ConfigPath, TopicName


def tail(
    config: ConfigPath,
    topic: TopicName,
    everything: Annotated[bool, typer.Option("--all", help="Start at the beginning, and exit at the end.")] = False,
) -> None:
    """Print a topic's new records as JSON Lines.

    It waits for a topic that does not exist yet. A record that is not JSON is printed with its `partition`, its
    `offset`, and one of `text`, `base64` and `tombstone`.
    """
    import asyncio
    from contextlib import aclosing

    from streamd.config import load_config
    from streamd.log.connect import open_log
    from streamd.log.scan import scan
    from streamd.offline.topics.reading import as_lines, follow, history

    loaded = load_config(config)

    async def show() -> None:
        async with open_log(loaded.kafka, loaded.data_dir) as log:
            if not everything and not await log.partitions(topic):
                print(f"waiting for {topic}, which does not exist yet", file=sys.stderr)
            async with aclosing(scan(log, await history(log, topic)) if everything else follow(log, topic)) as stream:
                async for records in stream:
                    sys.stdout.buffer.write(as_lines(records))
                    sys.stdout.buffer.flush()

    asyncio.run(show())
