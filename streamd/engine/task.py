"""The task: the only thing that changes a model. It does no I/O, so the daemon and `replay` can both drive it."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pkgutil import resolve_name
from typing import Any

import msgspec
import numpy as np

from streamd.engine.event_time.clock import Clock
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.ids import output_id
from streamd.engine.incidents.lifecycle import Cause, Incidents
from streamd.engine.incidents.search import Search
from streamd.engine.incidents.waves import TOGETHER
from streamd.engine.model import EVENTS, Model, PipelineSettings
from streamd.engine.step import Job, Step
from streamd.errors import IncompatibleStateError, InvalidRequestError
from streamd.events.batch import NO_TIME, Batch, Events
from streamd.state import State, Store, arrays

Work = Generator[Job[Any], None, Step]
"""A call in progress. The driver runs each job that it yields, then resumes it; `complete` does so in place."""


@dataclass
class Counts:
    events: int = 0
    """Of the main input, consumed by the model."""
    rejected: int = 0
    skipped: int = 0
    tombstones: int = 0
    lost: int = 0
    """Offsets that the log dropped before they were read."""


class Task:
    def __init__(self, pipeline: str, settings: PipelineSettings, number: int = 0) -> None:
        self.pipeline, self.settings, self.number = pipeline, settings, number
        self.wants_results = settings.results
        self.inputs = settings.inputs()
        self.on_frame: Callable[[Frame], None] = lambda frame: None
        """Shown each frame of the main input, before the model is."""
        self.counts = Counts()
        self.progress: dict[str, Any] = {}
        """The driver's note of what it has read, as JSON. Saving it with the model makes learning exactly once."""
        self.granted: dict[str, int] = {}
        """The bytes that stand in for a setting of `memory`."""
        Store.within(settings.memory, self._declare)
        self.set_origin("")

    def _declare(self, store: Store) -> None:
        settings, self.store = self.settings, store
        store.attributes(self, counts=Counts, progress=dict[str, Any], origin=str)
        self.stage = Stage(settings, store.scope("stage"))
        self.model: Model = resolve_name(settings.model_class)(settings, store.scope("model"), self.stage)
        if self.stage.presence:
            self.stage.presence.on_leaving.append(self.model.release)
        self.clock = Clock(store.scope("clock"), self.model.grace, settings.longest_grace)
        key = self.inputs[EVENTS].schema.key
        self.incidents = Incidents(self.pipeline, self.number, settings.topic, key, settings.labels)
        self.incidents.declare(store.scope("incidents"))
        self.model.incidents = self.incidents

    def set_origin(self, origin: str) -> None:
        """Name this life of the input topic, so that a recreated topic's outputs get new ids."""
        self.origin = origin
        self.incidents.seed = self.seed("alert")

    def seed(self, output: str) -> str:
        """What the ids of one type of output have in common."""
        return output_id(self.pipeline, self.settings.topic, self.origin, output)

    def apply(self, batch: Batch, name: str = EVENTS, active: Collection[int] = (), wall: int = NO_TIME) -> Work:
        """Learn a batch of the named input. `active` names partitions that may still send older events."""
        events, step = batch.events, self._step()
        if len(events) and name == EVENTS:
            for run, step.watermarks in self.clock.observe(events, active, wall):
                step.now, step.shift = self.clock.watermark, self.clock.shift
                yield from self._learn(self.stage.frames(run, step), step)
                step.reach(step.now)
            self.counts.events += len(events) - len(step.rejects) - step.skipped
        elif len(events):
            frame = self.stage.beside(events, self.inputs[name].schema.numbers, step.now)
            yield from self.model.learn(name, frame, step)
        step.rejects = sorted(batch.rejects + step.rejects)
        self.counts.rejected += len(step.rejects)
        self.counts.skipped += batch.skipped + step.skipped
        self.counts.tombstones += batch.tombstones
        return step

    def foresee(self, events: Events, name: str) -> int:
        """As `Model.foresee`."""
        return self.model.foresee(name, self.stage.beside(events, self.inputs[name].schema.numbers, NO_TIME))

    def tick(self, elapsed: int, wall: int = NO_TIME) -> Work:
        """Let `elapsed` milliseconds pass. Only for when nothing that was sent in them is unread."""
        self.clock.tick(elapsed, wall)
        step = self._step()
        yield from self._learn(self.stage.advance(step), step)
        yield from self.model.advance(step)
        step.reach(step.now)
        return step

    def skip(self) -> None:
        """Input has been passed over: the step to the next event's time is no silence, and holds no empty windows."""
        self.clock.skip()

    def finish(self) -> Work:
        """End a replay."""
        self.clock.finish()
        step = self._step()
        yield from self._learn(self.stage.finish(step), step)
        yield from self.model.finish(step)
        step.reach(step.now + TOGETHER)
        return step

    def aside(self) -> Step:
        """A step that learns nothing, for what the driver has to say about incidents."""
        return self._step()

    def report_loss(self, cause: Cause, lost: int, summary: str) -> Step:
        """Count input that can never be read, and open an incident for it. `end_loss` resolves it."""
        self.counts.lost += lost
        step = self.end_loss(cause.time)
        step.open("data_loss", cause, summary, {"lost": lost})
        return step

    def end_loss(self, time: int) -> Step:
        step = self._step()
        step.resolve("data_loss", Cause(None, time), "recovered")
        return step

    def command(self, name: str, arguments: dict[str, Any]) -> tuple[Any, Step]:
        """Change the model at a user's request, giving the answer and any outputs."""
        step = self._step()
        return self._method("command", name)(step, **arguments), step

    def query(self, name: str, arguments: dict[str, Any]) -> Any:
        """Ask the model, changing nothing. Every kind answers `status` and `incidents`."""
        if name == "status":
            return self.status()
        if name == "incidents":
            return Search(**arguments).among(self.incidents)
        return self._method("query", name)(**arguments)

    def frames(self, events: Events) -> Iterator[Frame]:
        """What the model would be given of these events, which it does not learn. For a throwaway task."""
        step = self._step()
        step.watermarks = events.time
        return self.stage.frames(events, step) if len(events) else iter(())

    def predict(self, events: Events, explain: bool = False) -> list[msgspec.Struct]:
        return (self.model.explain if explain else self.model.predict)(self.stage.preview(events)).answers()

    def status(self) -> dict[str, Any]:
        status = self.model.status()
        return asdict(self.counts) | {
            "keys": status.keys,
            "incidents": self.incidents.opened,
            "pages": self.incidents.pages,
            "open_incidents": len(self.incidents.open),
            "watermark": self.clock.watermark or None,
            "grace": self.clock.grace,
            "model_bytes": sum(array.nbytes for _, array in arrays(self.store.state())),
            "parameters": status.parameters,
            "counts": self.stage.counts() | status.counts,
            "quality": {name: measure._asdict() for name, measure in status.quality.items()},
        }

    def merge(self, shards: Sequence["Task"]) -> None:
        """Become, from fresh, the one task that `shards` amount to."""
        for shard in shards:
            self.stage.merge(shard.stage)
        self.model.merge([shard.model for shard in shards])
        totals = zip(*(asdict(shard.counts).values() for shard in shards), strict=True)
        self.counts = Counts(*map(sum, totals))

    def state(self) -> State:
        return {"identity": self._identity(), "granted": self.granted} | self.store.state()

    def restore(self, state: State) -> None:
        stored, wanted = state["identity"], self._identity()
        for name in wanted:
            if stored.get(name) != wanted[name]:
                was, now = (msgspec.json.encode(side.get(name)).decode() for side in (stored, wanted))
                raise IncompatibleStateError(self.pipeline, f"`{name}` changed from {was} to {now}")
        self._make_room(state)
        self.store.restore(state)
        self.set_origin(self.origin)

    def _make_room(self, state: State) -> None:
        """A migrated model's rows may have grown. It gets the memory that it needs, until `memory` is set anew."""
        setting = str(int(self.settings.memory))
        if memory := state.get("granted", {}).get(setting):
            Store.within(memory, self._declare)
            self.granted = {setting: memory}
        while state.get("migrated") and not self.store.holds(state):
            self.granted = {setting: self.granted.get(setting, int(setting)) * 9 // 8}
            Store.within(self.granted[setting], self._declare)

    def _learn(self, frames: Iterable[Frame], step: Step) -> Iterator[Job[Any]]:
        for frame in frames:
            self.on_frame(frame)
            yield from self.model.learn(EVENTS, frame, step)

    def _identity(self) -> dict[str, Any]:
        settings, schema = self.settings, self.inputs[EVENTS].schema
        # A feature that is derived anew is a new feature, but a key or a target would change what all is about.
        fixed = (*schema.key, *schema.labels, *settings.wanted_numbers())
        derived = {name: str(settings.derived[name]) for name in fixed if name in settings.derived}
        identity = {"kind": settings.kind, "derive": derived or None} | settings.identity()
        return msgspec.json.decode(msgspec.json.encode(identity), type=dict[str, Any])

    def _step(self) -> Step:
        return Step(self.incidents, self.wants_results, np.empty(0, np.int64), self.clock.watermark, self.clock.shift)

    def _method(self, verb: str, name: str) -> Any:
        if method := getattr(self.model, f"{verb}_{name}", None):
            return method
        raise InvalidRequestError(f"pipeline {self.pipeline} is of kind {self.settings.kind}, which has no `{name}`")


def complete(work: Work) -> Step:
    """Run a call to its end, with its jobs on this thread."""
    try:
        while True:
            next(work).run()
    except StopIteration as end:
        step: Step = end.value
        return step
