"""The `anomaly` kind: events, or windows of them, go to a detector, and its incidents become alerts."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.compiled import Array, Flags, Ints
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.incidents.lifecycle import RECENT, Alert, Cause
from streamd.engine.model import Measure, Status
from streamd.engine.results import Results
from streamd.engine.step import Job, Step
from streamd.errors import InvalidRequestError, NotFoundError
from streamd.events.texts import present
from streamd.learn.anomaly import Mixture
from streamd.learn.anomaly.densities.density import Axes
from streamd.learn.anomaly.loop import Stream, Verdicts
from streamd.learn.anomaly.phases import Phase
from streamd.pipelines.anomaly.alerts import TYPE, Alerts
from streamd.pipelines.anomaly.assembly import assemble
from streamd.pipelines.anomaly.feedback import Feedback
from streamd.pipelines.anomaly.groups import Groups
from streamd.pipelines.anomaly.on_call import OnCall
from streamd.pipelines.anomaly.settings import AnomalySettings
from streamd.state import Store

LISTED_KEYS = 1000
"""The most keys that one query lists."""

_LABELS = pa.array(["false", "true", "0", "1", "0.0", "1.0", "no", "yes"])


class AnomalyModel(OnCall):
    def __init__(self, settings: AnomalySettings, store: Store, stage: Stage) -> None:
        super().__init__(settings, store, stage)
        self.names = stage.names
        self.grace, self.needs_ticks = settings.grace_period, bool(settings.window or settings.silence)
        axes = Axes(store, stage.keys.rows, stage.features)
        self._groups = Groups(settings, axes)
        self._detector = assemble(settings, axes, self._groups.peers)
        self._alerts = Alerts(settings, store, stage, self._detector, self._groups)
        self._feedback = Feedback(store, stage)
        stage.keys.rows.on_clear.append(self._detector.undamp)
        store.on_restore(self._resume)

    def learn(self, name: str, frame: Frame, step: Step) -> Iterable[Job[Any]]:
        if not frame.partial:
            self._learn_events(frame, step)
        elif step.wants_results:
            verdicts = self._detector.verdicts(len(frame))
            step.results.append(self._results(frame, verdicts, verdicts.anomalous))
        return ()

    def predict(self, frame: Frame) -> Results:
        verdicts = self._detector.verdicts(len(frame))
        times = frame.events.time
        list(
            self._detector.watch(Stream(frame.x, frame.rows, times, frame.local_time, times), verdicts, learning=False)
        )
        return self._results(frame, verdicts, verdicts.anomalous & ~self._detector.keys["busy"][frame.rows])

    def release(self, rows: Ints) -> None:
        self._alerts.release(rows)

    def status(self) -> Status:
        detector, density = self._detector, self._detector.density
        warm = int(detector.totals["warm"])
        parameters: dict[str, Any] = {
            "model": self._settings.model,
            "warm_keys": warm,
            "warming_keys": self._stage.key_count - warm,
            "warm_up_events": detector.warm_up,
        }
        row = next(iter(self._stage.keys.recent(1)), 0)  # the key seen last stands for them all
        if not math.isnan(log_epsilon := detector.log_epsilon(row)):
            parameters["log_epsilon"] = log_epsilon
        if self._settings.epsilon is None:
            parameters["threshold"] = detector.limit(row)
        if self._settings.false_alarm_rate and self._settings.false_alarm_rate.per_event:
            parameters["false_alarm_rate"] = self._settings.false_alarm_rate.per_event
        if detector.seat_axis:
            parameters["forecast_keys"] = detector.seat_axis.used
        counts = {"missing_values": int(detector.totals["missing"])}
        if isinstance(density, Mixture):
            parameters["components"], counts["refits"] = density.components(row), density.refits
        return Status(
            self._stage.key_count, parameters, counts, self._quality(*detector.totals["confusion"].ravel().tolist())
        )

    def query_key(self, key: str | None = None) -> dict[str, Any]:
        """One key's model. A pipeline without keys has one model, which answers to None."""
        row = self._row_of(key)
        mean, variance = self._detector.density.moments(row)
        log_epsilon = self._detector.log_epsilon(row)
        return self._outline(key, row) | {
            "features": self.names,
            "mean": mean.tolist(),
            "variance": variance.tolist(),
            "epsilon": self._settings.epsilon if self._detector.fixed else math.exp(min(log_epsilon, 709.0)),
            "log_epsilon": log_epsilon,
            "threshold": None if self._detector.fixed else self._detector.limit(row),
        }

    def query_keys(self, n: int = 100) -> list[dict[str, Any]]:
        """The keys seen most recently."""
        if not self._settings.key:
            return [self._outline(None, 0)]
        rows = self._stage.keys.recent(min(n, LISTED_KEYS))
        return list(map(self._outline, self._stage.keys.names(rows), rows))

    def query_feedback(self) -> list[dict[str, Any]]:
        return [{"incident": incident, "real": verdict.real} for incident, verdict in self._feedback.verdicts.items()]

    def command_feedback(self, step: Step, incident: str, real: bool | None) -> dict[str, Any]:
        """Say whether an incident was real. A later verdict replaces an earlier one, and None withdraws it."""
        self._feedback.give(_anomaly(step, incident), real)
        self._detector.damp(list(self._feedback.damped()))
        return {"incident": incident, "real": real}

    def command_accept(self, step: Step, incident: str) -> dict[str, Any]:
        """Take an open incident's level as the new normal."""
        if (alert := _anomaly(step, incident)).status == "resolved":
            raise InvalidRequestError("that incident has been resolved already")
        self._alerts.accept(alert)
        step.resolve(TYPE, Cause(alert.key, step.now), "adapted", feature=alert.feature)
        return {"incident": incident, "resolution": "adapted"}

    def merge(self, shards: Sequence[Self]) -> None:
        for shard in shards:
            mine, theirs = self._stage.rows_of(shard._stage)
            self._detector.absorb(mine, shard._detector, theirs)
            self._feedback.verdicts |= shard._feedback.verdicts
        self._detector.damp(list(self._feedback.damped()))

    def rehearse(self) -> None:
        if isinstance(self._detector.density, Mixture):
            self._detector.partial_fit(np.random.default_rng(0).normal(size=(256, len(self.names))))

    def _resume(self) -> None:
        self._groups.resume(self._detector.keys[: self._stage.keys.rows.used])
        self._detector.damp(list(self._feedback.damped()))

    def _learn_events(self, frame: Frame, step: Step) -> None:
        events, labels = frame.events, frame.rows[:0]
        if self._settings.label:
            texts = events.texts[self._settings.label]
            places = np.array(pc.index_in(pc.ascii_lower(texts), _LABELS).fill_null(-1), np.int64)
            labels = np.where(places < 0, -1, places % 2)
            if (unreadable := (places < 0) & present(texts)).any():
                step.reject(events, np.flatnonzero(unreadable), f"`{self._settings.label}` must be true, false, 1 or 0")
                rows = np.flatnonzero(~unreadable)
                frame, labels = frame.take(rows), labels[rows]
        if len(frame):
            self._learn(frame, labels, step)

    def _learn(self, frame: Frame, labels: Ints, step: Step) -> None:
        detector, times = self._detector, frame.events.time
        detector.share_budget(self.tasks)
        clock = times if self._settings.window else frame.clock
        groups = self._groups.of(frame, detector.keys)
        muted = step.incidents.mutes.flags(self._stage.keys, frame.rows, frame.clock)
        stream = Stream(frame.x, frame.rows, times, frame.local_time, clock, labels, groups, muted)
        verdicts = detector.verdicts(len(frame), bands=True)
        notices = detector.watch(stream, verdicts, with_density=step.wants_results)
        opened = self._alerts.tell(self.history.follow(notices, frame, verdicts, step), frame, verdicts, step)
        if self.on_series:
            self.on_series(self.history.series(frame, verdicts))
        if step.wants_results:
            step.results.append(self._results(frame, verdicts, opened))

    def _results(self, frame: Frame, verdicts: Verdicts, opened: Flags) -> Results:
        columns: dict[str, Array | list[Any]] = {
            "log_p": verdicts.log_p,
            "score": verdicts.score,
            "anomalous": verdicts.anomalous,
            "alert": opened,
        }
        return Results(frame.events, columns, ~np.isnan(verdicts.score))

    def _groups_of(self, rows: Ints) -> Array:
        return np.asarray(self._detector.keys["group"][rows])

    def _outline(self, key: str | None, row: int) -> dict[str, Any]:
        count, progress = int(self._detector.keys[row]["count"]), self._detector.progress(row)
        is_open = bool(self._detector.incidents["phase"][row].max() > Phase.SILENT)
        return {"key": key, "count": count, "warm_up": progress, "open": is_open}

    def _quality(self, quiet: int, false: int, missed: int, caught: int) -> dict[str, Measure]:
        """Beside the baseline of calling every event anomalous. Feedback on alerts can only tell precision."""
        quality = {}
        if self._settings.label:
            real, everything = caught + missed, quiet + false + missed + caught
            quality = {
                "precision": Measure(_ratio(caught, caught + false), _ratio(real, everything)),
                "recall": Measure(_ratio(caught, real)),
                "f1": Measure(_ratio(2 * caught, real + caught + false), _ratio(2 * real, real + everything)),
            }
        if (precision := self._feedback.precision()) is not None:
            quality["incident_precision"] = Measure(precision)
        return quality


def _anomaly(step: Step, incident: str) -> Alert:
    if (alert := step.incidents.find(incident)) is None:
        raise NotFoundError(f"no such incident is open, or among the last {RECENT} that were resolved")
    if alert.type != TYPE:
        raise InvalidRequestError(f"only an anomaly can teach the model, and this is a {alert.type} incident")
    return alert


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
