"""`streamd send`."""

import sys
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from streamd.cli.arguments import FILE_HELP, ConfigPath, TopicName
from streamd.cli.progress import progress_bar
from streamd.errors import StreamdError
from streamd.spelling import printable


def send(
    config: ConfigPath,
    topic: TopicName,
    file: Annotated[str, typer.Argument(metavar="FILE", help=FILE_HELP)],
    key: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Key and partition the records by this field.")
    ] = None,
    sort: Annotated[bool, typer.Option("--sort", help="Send the rows in the order of their times.")] = False,
) -> None:
    """Append a file's rows to a topic as JSON events, in order.

    A missing topic is created with one partition. Rows go to partition 0 or, with --key, where Kafka's Java client
    would put them. A row that cannot be parsed, lacks the key or is over 900,000 bytes is left out and listed.
    """
    import asyncio

    from streamd.config import load_config
    from streamd.log.connect import open_log
    from streamd.offline.files.file import open_file
    from streamd.offline.topics.sender import Sender

    loaded = load_config(config)
    inputs = [source for settings in loaded.pipelines.values() for source in settings.inputs().values()]
    sender = Sender(topic, [source.schema for source in inputs if source.topic == topic], key)
    stack = AsyncExitStack()
    # The loop runs only between reads, so that Ctrl-C can interrupt a wait on a pipe.
    with open_file(file, sender.schemas) as rows, progress_bar("sending") as show, asyncio.Runner() as loop:
        chunks = rows.chunks(every_column=True)
        chunks = sender.by_time(chunks) if sort else chunks
        try:
            log = loop.run(stack.enter_async_context(open_log(loaded.kafka, loaded.data_dir)))
            loop.run(stack.enter_async_context(sender.writing(log, rows)))
            for chunk in chunks:
                loop.run(sender.send(chunk))
                show(rows.share_read, sender.sent)
        except StreamdError as error:
            if sender.sent:
                raise StreamdError(f"{error}\nthe first {sender.sent:,} events were sent") from None
            raise
        finally:
            loop.run(stack.aclose())
    for note in rows.notes:
        print(printable(note), file=sys.stderr)
    for group in sender.rejects.groups():
        print(f"not sent: {group}", file=sys.stderr)
    if not sender.sent:
        raise StreamdError(f"{rows.name} has no rows to send")
    print(f"sent {sender.sent:,} event{'' if sender.sent == 1 else 's'} to {topic}")
