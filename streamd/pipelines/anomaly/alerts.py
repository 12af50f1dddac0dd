"""Turns the detector's notices into alerts."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from streamd.compiled import Flags, Ints
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.incidents.lifecycle import USUAL_READING, Alert, Cause, Level, Resolution
from streamd.engine.step import Step
from streamd.learn.anomaly.detector import Detector, Notice
from streamd.learn.anomaly.incident import LEADS, OWNER
from streamd.learn.anomaly.loop import Verdicts
from streamd.learn.anomaly.phases import News, Phase
from streamd.learn.anomaly.readings import Fault
from streamd.pipelines.anomaly.explain import Evidence, Explanation, explain
from streamd.pipelines.anomaly.groups import Groups
from streamd.pipelines.anomaly.settings import AnomalySettings
from streamd.state import Store

TYPE = "anomaly"
_RESOLUTIONS: dict[News, Resolution] = {News.RECOVERED: "recovered", News.ADAPTED: "adapted", News.VANISHED: "evicted"}


class Open(msgspec.Struct):
    key: str | None
    """An eviction would otherwise take it away with the row."""
    features: dict[int, str | None]
    """What the incident in each place is named after."""
    starts: dict[int, tuple[int, float]] = {}
    """When it opened, and its leading feature's level then."""


class Alerts:
    def __init__(
        self, settings: AnomalySettings, store: Store, stage: Stage, detector: Detector, groups: Groups
    ) -> None:
        self._settings, self._stage, self._detector, self._groups = settings, stage, detector, groups
        self._open: dict[int, Open] = {}
        """By row."""
        store.attributes(self, _open=dict[int, Open])
        store.on_restore(self._follow_rows)

    def tell(self, notices: Iterable[Notice], frame: Frame, verdicts: Verdicts, step: Step) -> Flags:
        """Gives the events at which an incident opened."""
        opened = np.zeros(len(frame), np.bool_)
        fresh = np.flatnonzero(frame.fresh)[::-1].tolist() if self._open else []
        evictions = [event for event in fresh if int(frame.rows[event]) in self._open]
        for notice in notices:
            while evictions and evictions[-1] <= notice.event:
                self._evict(frame, evictions.pop(), step)
            self._tell(notice, frame, verdicts, step)
            opened[notice.event] |= notice.news is News.OPENED
        while evictions:
            self._evict(frame, evictions.pop(), step)
        return opened

    def release(self, rows: Ints) -> None:
        """These keys' incidents were resolved by someone else."""
        for row in self._open.keys() & rows.tolist():
            for place in self._open.pop(row).features:
                self._detector.silence(row, place)

    def accept(self, alert: Alert) -> None:
        row = 0 if alert.key is None else int(self._stage.keys.find([alert.key])[0])
        for place, feature in list(self._open[row].features.items()) if row in self._open else ():
            if feature == alert.feature:
                self._detector.silence(row, place, accept=True)
                self._close(row, place)

    def _tell(self, notice: Notice, frame: Frame, verdicts: Verdicts, step: Step) -> None:
        event, place, news = notice
        row = int(frame.rows[event])
        every = self._settings.window or int(self._detector.keys[row]["every"]) or USUAL_READING
        cause = Cause.of(frame.events, event, int(frame.clock[event]), every)
        if news in _RESOLUTIONS:
            step.resolve(TYPE, cause, _RESOLUTIONS[news], feature=self._close(row, place))
            return
        sentence, details, blamed = self._explain(notice, frame)
        summary = f"{sentence}." if cause.key is None else f"{cause.key}: {sentence}."
        limit = None if self._detector.fixed else self._detector.limit(row)
        details = {"score": float(verdicts.score[event]), "threshold": limit} | details
        level: Level = "major" if self._detector.incidents[row, place]["phase"] == Phase.MAJOR else "minor"
        features = self._open.setdefault(row, Open(cause.key, {})).features
        if news is News.OPENED:
            self._open[row].starts[place] = self._position(notice, frame)
            features[place] = next((name for name in blamed if name not in features.values()), None)
            step.open(
                TYPE, cause, summary, details, level=level, feature=features[place], labels=self._labels(frame, event)
            )
        else:
            step.update(TYPE, cause, summary, details, level=level, feature=features[place])

    def _explain(self, notice: Notice, frame: Frame) -> Explanation:
        detector, row = self._detector, int(frame.rows[notice.event])
        readings, marks = detector.readings.copy(), detector.marks[row]
        blamed, slope = np.isin(marks & OWNER, (0, notice.place + 1)) & ~readings["ignored"], None
        if notice.news is News.CLIMBING:
            blamed, readings["wanted"] = marks & (OWNER | LEADS) == LEADS + notice.place + 1, 1.0
            now, level = self._position(notice, frame)
            then, was = self._open[row].starts.get(notice.place, (now, level))
            slope = (level - was) / (now - then) if now > then else None
        joint = readings["fault"][np.argmax(readings["wanted"] * blamed)] == Fault.JOINT
        if joint and detector.seats:  # it is the Gaussian that has found it odd, and not the forecasts
            readings["expected"], variance = detector.density.moments(row)
            readings["deviation"] = np.sqrt(variance)
        correlation = detector.density.correlation(row) if joint else None
        undo, raw = self._stage.transforms.undo, frame.raw[notice.event]
        return explain(
            Evidence(self._stage.names, undo, raw, readings, blamed, correlation, detector.forecasters(row)), slope
        )

    def _position(self, notice: Notice, frame: Frame) -> tuple[int, float]:
        leads = self._detector.marks[frame.rows[notice.event]] & (OWNER | LEADS) == LEADS + notice.place + 1
        return int(frame.events.time[notice.event]), float(np.nansum(self._detector.readings["level"][leads]))

    def _labels(self, frame: Frame, event: int) -> dict[str, Any]:
        """A group that is no part of the key."""
        labels = self._groups.labels(frame, event) if self._settings.group_fields else {}
        return {path: labels[path] for path in self._settings.group_fields if labels[path] is not None}

    def _close(self, row: int, place: int) -> str | None:
        feature = self._open[row].features.pop(place)
        if not self._open[row].features:
            del self._open[row]
        return feature

    def _evict(self, frame: Frame, event: int, step: Step) -> None:
        gone = self._open.pop(int(frame.rows[event]))
        cause = Cause(gone.key, int(frame.events.time[event]), watermark=int(frame.clock[event]))
        for feature in gone.features.values():
            step.resolve(TYPE, cause, "evicted", feature=feature)

    def _follow_rows(self) -> None:
        if (moved := self._stage.keys.rows.moved) is not None:
            self._open = {int(moved[row]): held for row, held in self._open.items() if moved[row] >= 0}
