"""The `clustering` model: places each event, samples it, and refits when that is due."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from streamd.compiled import Array, Floats, Ints, compiled
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.model import Measure, Model, Status
from streamd.engine.results import Results
from streamd.engine.step import Job, Step
from streamd.events.batch import NO_TIME, Events
from streamd.pipelines.clustering.refit import refit
from streamd.pipelines.clustering.sample import Sample
from streamd.pipelines.clustering.segments import Placed, Segments, on_plane
from streamd.pipelines.clustering.settings import ClusteringSettings
from streamd.settings import parse_duration
from streamd.state import State, Store

FIRST_REFIT = 64
"""Events. After it, a refit is due whenever their number has doubled, if `refit_every` has not come first."""
_MEMORY = 1000
"""About how many events the loss is a mean of."""
_LARGEST_SQUARE = 100.0
"""For each component, in the loss, or one absurd value would be all that it shows."""


class ClusteringModel(Model):
    def __init__(self, settings: ClusteringSettings, store: Store, stage: Stage) -> None:
        self._settings, self._stage, every = settings, stage, settings.refit_every
        self._most_events = every if isinstance(every, int) else 2**62
        self._most_time = parse_duration(every) if isinstance(every, str) else None
        self.needs_ticks = self._most_time is not None
        self.sample = Sample(store.scope("sample"), stage.features, max(FIRST_REFIT, self._clusters or 0))
        self.segments: Segments | None = None
        self.refit_events, self.refit_time = 0, NO_TIME
        """The number of events and the watermark at the last refit, from which the next is timed."""
        self.counts = {"refits": 0, "skipped_refits": 0, "missing_values": 0}
        self.skipped_because: str | None = None
        self.losses = store.table("losses", 1, count=float, to_centre=float, to_mean=float)
        """The recent mean squared distances."""
        store.attributes(self, refit_events=int, refit_time=int, counts=dict[str, int], skipped_because=str | None)
        store.custom("segments", lambda: self.segments and self.segments._asdict(), self._load_segments)

    def learn(self, name: str, frame: Frame, step: Step) -> Iterator[Job[Any]]:
        events, start, clock = frame.events, 0, step.steady(frame.clock)
        while start < len(events):
            stop, due = self._next_stop(start, clock)
            numbers = frame.x[start:stop]
            placed = self.segments.place(numbers) if self.segments else None
            if placed:
                _track(self.losses, placed.distance, placed.projection)
            if step.wants_results:
                part = events if len(numbers) == len(events) else events.take(np.arange(start, stop))
                step.results.append(_results(part, placed))
            self.sample.add(numbers)
            self.counts["missing_values"] += int(np.count_nonzero(np.isnan(numbers)))
            if due:
                yield from self._refit(int(clock[stop - 1]))
            start = stop

    def advance(self, step: Step) -> Iterator[Job[Any]]:
        now = step.steady(step.now)
        self.refit_time = self.refit_time or now
        if self._most_time and now >= self.refit_time + self._most_time and self.sample.events > self.refit_events:
            yield from self._refit(now)

    def predict(self, frame: Frame) -> Results:
        return _results(frame.events, self.segments.place(frame.x) if self.segments else None)

    def status(self) -> Status:
        segments, (scored, loss, baseline) = self.segments, self.losses[0].item()
        parameters = {
            "clusters": len(segments.numbers) if segments else 0,
            "components": len(segments.components) if segments else 0,
            "loss": loss if scored else None,
            "refit_skipped": self.skipped_because,
        }
        quality = {"squared_distance": Measure(loss, baseline) if scored else Measure(None)}
        return Status(parameters=parameters, counts=dict(self.counts), quality=quality)

    def query_clusters(self) -> dict[str, Any]:
        """What the last refit found. The lists are empty before the first."""
        features, found = self._stage.names, self.segments
        answer = {"features": list(features), "refits": self.counts["refits"], "refit_skipped": self.skipped_because}
        if found is None:
            return answer | {"clusters": [], "elbow": [], "explained_variance": [], "points": []}
        own = self._stage.transforms.undo(found.centres * found.scale + found.mean)
        centres = np.where(np.isnan(found.mean), np.array(None), own).tolist()
        places, shares = on_plane(found.centres @ found.components.T).tolist(), found.sizes / found.sizes.sum()
        clusters = zip(found.numbers.tolist(), found.sizes.tolist(), shares.tolist(), places, centres, strict=True)
        return answer | {
            "clusters": [
                {"cluster": number, "size": size, "share": share, "x": x, "y": y}
                | {"centre": dict(zip(features, centre, strict=True))}
                for number, size, share, (x, y), centre in clusters
            ],
            "elbow": [{"clusters": k, "cost": cost} for k, cost in enumerate(found.elbow.tolist(), 1)],
            "explained_variance": found.explained.tolist(),
            "points": [{"x": x, "y": y, "cluster": int(number)} for x, y, number in found.points.tolist()],
        }

    def for_report(self) -> dict[str, Any]:
        return {"clusters": self.query_clusters()} if self.segments else {}

    def rehearse(self) -> None:
        table = np.arange(32.0).reshape(16, 2) ** 2
        first = refit(table, 2, 1.0, None)
        assert isinstance(first, Segments)
        refit(table, 2, 1.0, first)
        placed = first.place(table)
        _track(self.losses, placed.distance, placed.projection)

    def _load_segments(self, stored: State | None) -> None:
        self.segments = Segments(**{name: array.copy() for name, array in stored.items()}) if stored else None

    @property
    def _clusters(self) -> int | None:
        return None if self._settings.clusters == "auto" else self._settings.clusters

    def _next_stop(self, start: int, watermarks: Ints) -> tuple[int, bool]:
        """Where the events from `start` on must be cut, and whether a refit is due there."""
        interval = min(max(self.refit_events, FIRST_REFIT), self._most_events)
        stop = start + max(self.refit_events + interval - self.sample.events, 1)
        if self._most_time:
            ahead = watermarks[start:stop]
            if self.refit_time == NO_TIME:
                self.refit_time = int(ahead[np.argmax(ahead != NO_TIME)])
            if self.refit_time != NO_TIME and ahead[-1] >= self.refit_time + self._most_time:
                stop = start + int(np.searchsorted(ahead, self.refit_time + self._most_time)) + 1
        return min(stop, len(watermarks)), stop <= len(watermarks)

    def _refit(self, now: int) -> Iterator[Job[Any]]:
        job = Job(partial(refit, self.sample.draw(), self._clusters, self._settings.variance, self.segments))
        yield job
        self.refit_events, self.refit_time = self.sample.events, now
        if isinstance(job.result, str):
            self.skipped_because = job.result
            self.counts["skipped_refits"] += 1
        else:
            self.segments, self.skipped_because = job.result, None
            self.counts["refits"] += 1


def _results(events: Events, placed: Placed | None) -> Results:
    return Results(events, placed._asdict() if placed else {name: [None] * len(events) for name in Placed._fields})


@compiled
def _track(losses: Array, distance: Floats, projection: Floats) -> None:
    recent = losses[0]
    for i in range(len(distance)):
        from_mean = 0.0
        for along in projection[i]:
            from_mean += along * along
        most = _LARGEST_SQUARE * projection.shape[1]
        recent["count"] = min(recent["count"] + 1, _MEMORY)
        recent["to_centre"] += (min(distance[i] ** 2, most) - recent["to_centre"]) / recent["count"]
        recent["to_mean"] += (min(from_mean, most) - recent["to_mean"]) / recent["count"]
