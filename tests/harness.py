"""Drives a task in memory, with no log."""

import msgspec
import numpy as np

from streamd.engine import snapshot
from streamd.engine.model import EVENTS
from streamd.engine.task import Task, complete
from streamd.events.batch import Records
from streamd.events.decoder import Decoder

START = 1_790_000_000_000


def as_bytes(event):
    return event if event is None or isinstance(event, bytes) else msgspec.json.encode(event)


def records(events, first=0, keys=None, every=1000):
    """Events (JSON values, bytes or None) as the records of one partition, `every` milliseconds apart."""
    offsets = np.arange(first, first + len(events))
    values = list(map(as_bytes, events))
    return Records("in", values, keys or [None] * len(values), np.zeros_like(offsets), offsets, START + every * offsets)


class Harness:
    """Feeds one task, and collects its outputs as the JSON that users would see."""

    def __init__(self, settings):
        self.settings = settings
        self.task = self._new_task()
        self.decoders = {name: Decoder(source.schema) for name, source in settings.inputs().items()}
        self.offsets = dict.fromkeys(self.decoders, 0)
        self.results, self.alerts, self.rejects = [], [], []

    def feed(self, events, name=EVENTS, batch_size=None, keys=None):
        """Learn the events, and give their results."""
        before, size = len(self.results), batch_size or len(events)
        for start in range(0, len(events), size):
            part = records(events[start : start + size], self.offsets[name], keys and keys[start : start + size])
            self.offsets[name] += len(part)
            self._collect(complete(self.task.apply(self.decoders[name].decode(part), name)))
        return self.results[before:]

    def tick(self, milliseconds):
        self._collect(complete(self.task.tick(milliseconds)))

    def finish(self):
        self._collect(complete(self.task.finish()))

    def command(self, name, **arguments):
        answer, step = self.task.command(name, arguments)
        self._collect(step)
        return as_json(answer)

    def query(self, name, **arguments):
        return as_json(self.task.query(name, arguments))

    def predict(self, events):
        return as_json(self.task.predict(self.decoders[EVENTS].decode(records(events)).events))

    def snapshot(self):
        return snapshot.dumps(self.task.state())

    def restart(self):
        """Continue on a new task, from a snapshot of this one."""
        state, self.task = snapshot.loads(self.snapshot()), self._new_task()
        self.task.restore(state)

    def _new_task(self):
        task = Task("test", self.settings)
        task.wants_results = True
        return task

    def _collect(self, step):
        for results in step.results:
            self.results += as_json(results.objects(self.task.seed("result")))
        self.alerts += as_json(step.alerts)
        self.rejects += step.rejects


def as_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))
