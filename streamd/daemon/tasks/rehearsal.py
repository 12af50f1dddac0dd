"""Compiles a pipeline's kernels ahead of need. On the event loop, that would stall the probes and the heartbeats."""

import numpy as np
import pyarrow as pa

from streamd.daemon.saves.chain import ChainWriter
from streamd.engine import snapshot
from streamd.engine.model import EVENTS, PipelineSettings
from streamd.engine.task import Task, complete
from streamd.events.batch import Batch, Events
from streamd.events.formats.framing import Schemas
from streamd.events.formats.readers import open_reader
from streamd.events.schema import Schema

_EVENTS = 300
"""Enough to end a warm-up and reach a first refit."""


def rehearse(settings: PipelineSettings) -> None:
    """Put a throwaway task through its paces, on made-up events."""
    for source in settings.inputs().values():
        open_reader(source.schema.format, Schemas()).rehearse()
    task = Task("rehearsal", settings)
    events = _made_up(settings.inputs()[EVENTS].schema)
    for results in complete(task.apply(Batch(events))).results:
        results.objects(task.seed("result"))
    complete(task.tick(1))
    task.predict(_made_up(settings.schema_for_predictions()).take(np.arange(1)))
    task.model.rehearse()
    task.status()
    (chain := ChainWriter()).copy(task.state(), whole=True)
    Task("rehearsal", settings).restore(snapshot.loads(b"".join(chain.seal().data)))


def _made_up(schema: Schema) -> Events:
    random, zeros, rows = np.random.default_rng(0), np.zeros(_EVENTS, np.int64), np.arange(_EVENTS)

    def texts(choices: int) -> pa.StringArray:
        return pa.array(list(map(str, random.integers(choices, size=_EVENTS))), pa.string())

    return Events(
        partition=zeros,
        offset=rows,
        index=zeros,
        time=1_700_000_000_000 + 1000 * rows,
        numbers=random.uniform(1, 2, (_EVENTS, len(schema.numbers))),
        key=texts(1) if schema.key else None,
        texts={path: texts(20) for path in schema.ids + schema.prose} | {path: texts(2) for path in schema.labels},
        quoted={path: np.zeros(_EVENTS, np.bool_) for path in schema.labels},
        kept={path: [None] * _EVENTS for path in schema.keep},
        raw={path: [None] * _EVENTS for path in schema.raw},
    )
