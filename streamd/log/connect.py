"""Opens the log that a config names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from streamd.log.protocol import Log
from streamd.log.settings import KafkaSettings


@asynccontextmanager
async def open_log(kafka: KafkaSettings | None, data_dir: Path) -> AsyncIterator[Log]:
    """Kafka if it is configured, and otherwise the embedded log in `data_dir`.

    Kafka is first contacted by the first call, so a daemon can start during an outage.
    """
    log: Log
    if kafka is None:
        from streamd.log.embedded.log import EmbeddedLog

        log = await EmbeddedLog.open(data_dir)
    else:
        from streamd.log.kafka.log import KafkaLog

        log = KafkaLog(kafka)
    try:
        yield log
    finally:
        await log.close()
