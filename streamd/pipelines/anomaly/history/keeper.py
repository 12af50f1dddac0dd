"""A pipeline's history: a track for each established key, and a stretch for each recent incident."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.incidents.lifecycle import Alert
from streamd.engine.series import Series, places_of
from streamd.engine.step import Step
from streamd.learn.anomaly.detector import Notice
from streamd.learn.anomaly.loop import Verdicts
from streamd.pipelines.anomaly.explain import RANGE, in_own_units
from streamd.pipelines.anomaly.history.kernels import Readings
from streamd.pipelines.anomaly.history.stretches import Stretches
from streamd.pipelines.anomaly.history.tracks import Points, Tracks
from streamd.state import Store

_TRACKS = 0.329
"""A track's size, over a seat's. With shares to match, as many keys have a history as have forecasters."""
_STRETCHES = 0.015
"""Enough for about 800 incidents in the default memory."""


class History:
    def __init__(self, store: Store, stage: Stage, seats: float) -> None:
        """`seats` is the forecasters' share of the memory. What the keys leave free is divided by shares."""
        self._stage = stage
        self.tracks = Tracks(store.scope("keys"), stage, RANGE, _TRACKS * seats)
        self.stretches = Stretches(store.scope("incidents"), stage.keys.rows, _STRETCHES * seats)

    def follow(self, notices: Iterable[Notice], frame: Frame, verdicts: Verdicts, step: Step) -> Iterator[Notice]:
        """Pass on the detector's notices, recording what it has judged, and the stretch around each alert that follows.

        It catches up at each of those, so that a stretch is the same for any batching.
        """
        raw, done = np.ascontiguousarray(frame.raw), 0
        readings = Readings(frame.rows, frame.events.time, raw, frame.x, verdicts.expected, verdicts.score)
        for notice in notices:
            before, event = len(step.alerts), notice.event
            yield notice
            self.tracks.record(readings, done, done := event + 1)
            key = None if frame.events.key is None else frame.events.key[event].as_py()
            for alert in step.alerts[before:]:
                if alert.key == key and alert.status != "updated" and (feature := self.lead_of(alert)) is not None:
                    self._keep(alert, self.of_row(int(frame.rows[event])), feature)
        self.tracks.record(readings, done, len(frame))
        self.tracks.move_to(int(frame.clock[-1]))

    def series(self, frame: Frame, verdicts: Verdicts) -> Series:
        band = in_own_units(self._stage.transforms.undo, verdicts.expected[:, 0], verdicts.expected[:, 1])
        return Series(places_of(frame.events), frame.events.key, self._stage.names, frame.raw, *band)

    def of_row(self, row: int) -> Points:
        return self.tracks.points(int(self.tracks.of_rows(np.array([row]))[0]) if row >= 0 else -1)

    def lead_of(self, alert: Alert) -> int | None:
        """The feature that an incident is about, if there still is such a one."""
        names = self._stage.names
        blamed = alert.feature or next((feature["name"] for feature in alert.details.get("features", ())), None)
        return names.index(blamed) if blamed in names else None

    def _keep(self, alert: Alert, track: Points, feature: int) -> None:
        if alert.status == "firing":
            self.stretches.open(alert.incident, track, feature, self.tracks.unlent)
        else:
            self.stretches.close(alert.incident, track, feature)
