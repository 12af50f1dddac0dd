"""The ceiling: a loop that fetches records and decodes them into a key column and a matrix, and does nothing else.

It has streamd's reader and allocator settings, which are the quickest here, and a decoder written for this one schema.
"""

import struct
from itertools import starmap
from operator import attrgetter

import msgspec
import numpy as np
import uvloop

from benchmarks.speed.peers import main, totals
from streamd.cli.process import tune_process
from streamd.log.kafka.log import KafkaLog
from streamd.log.protocol import Partition
from streamd.log.settings import KafkaSettings

LOOP = "fetch and decode only"
_SLICE = 1000
"""Records decoded at once. More would not fit the processor's cache."""


async def fetch_and_decode(job):
    event = msgspec.defstruct("Event", [("host", str), *((name, float) for name in job.names)], gc=False)
    decode, pack = msgspec.json.Decoder(event).decode, struct.Struct(f"{len(job.names)}d").pack
    host, numbers = attrgetter("host"), attrgetter(*job.names)
    reader = await KafkaLog(KafkaSettings(bootstrap_servers=job.kafka)).reader()
    reader.seek({Partition(job.topic, number): 0 for number in range(job.partitions)})
    tune_process()
    while True:
        for fetched in await reader.read(1):
            for start in range(0, len(fetched.records), _SLICE):
                events = list(map(decode, fetched.records.values[start : start + _SLICE]))
                hosts = list(map(host, events))
                matrix = np.frombuffer(b"".join(starmap(pack, map(numbers, events)))).reshape(len(hosts), -1)
                totals.events += len(matrix)
        totals.report()


if __name__ == "__main__":
    main({LOOP: lambda job: uvloop.run(fetch_and_decode(job))})
