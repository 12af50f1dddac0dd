"""A replay that also gathers what its report shows."""

from collections.abc import Collection
from typing import IO, Any, BinaryIO

import pyarrow.compute as pc

from streamd.engine.curve import Curve
from streamd.engine.model import EVENTS, PipelineSettings
from streamd.engine.series import Series, places_of
from streamd.engine.step import Step
from streamd.engine.task import Task, complete
from streamd.events.batch import NO_TIME, Batch
from streamd.offline.replay.driver import Replay
from streamd.offline.replay.from_files import part_of
from streamd.offline.report.cuts import CHARTED_KEYS, incident_charts, key_charts
from streamd.offline.report.pages import Pages
from streamd.offline.report.period import Period
from streamd.offline.report.tape import Tape
from streamd.offline.report.verdict import verdict

LISTED_INCIDENTS = 200


class ReportedReplay(Replay):
    def __init__(self, pipeline: str, settings: PipelineSettings, out: BinaryIO | None, scratch: IO[bytes]) -> None:
        """`scratch` is an empty file, which grows with the input so that memory need not."""
        super().__init__(pipeline, settings, out, [self._observe_step])
        self.task.model.on_series = self._record
        self._others = {name: Task(pipeline, other) for name, other in settings.alternatives().items()}
        for task in self._others.values():
            task.wants_results = False
        self._scratch, self._pages, self._period, self._curve = scratch, Pages(), Period(), Curve()
        self._tape: Tape | None = None
        self._timed = False
        """If not, the x axis is a file's lines."""
        self._first_keys: dict[str | None, None] = {}
        self._opened_at: dict[str, int] = {}
        """The line at which each of the first incidents opened."""
        self._events = 0

    def learn(self, batch: Batch, name: str = EVENTS, active: Collection[int] = ()) -> None:
        """In parts, to look at the model's quality between them. Results never depend on the size of a batch."""
        for task in self._others.values():
            complete(task.apply(batch, name, active))
        if name != EVENTS or not len(batch.events):
            super().learn(batch, name, active)
            return
        self._timed = self._timed or bool((batch.events.time != NO_TIME).any())
        self._period.add(places_of(batch.events))
        start = 0
        while start < len(batch.events):
            size = min(len(batch.events) - start, self._curve.until_next(self._events))
            super().learn(part_of(batch, start, start + size), name, active)
            start, self._events = start + size, self._events + size
            if not self._curve.until_next(self._events):
                self._curve.add(self._events, self.task.model.status().quality)

    def finish(self) -> None:
        for task in self._others.values():
            complete(task.finish())
        super().finish()

    def report(self) -> dict[str, Any]:
        """Everything that report.js shows, as JSON. Call it after `finish`."""
        summary, span, tape = self.summary(), self._period.span(), self._tape
        listed = summary["first_incidents"] = list(map(self._placed, summary["first_incidents"][:LISTED_INCIDENTS]))
        paging = self._pages.headline(summary["events"], span[1] - span[0] if self._timed else 0)
        headline, *findings = verdict(summary, paging)
        others = [(name, task.incidents.pages, task.incidents.opened) for name, task in self._others.items()]
        return {
            "summary": summary,
            "headline": headline,
            "findings": findings,
            "timed": self._timed,
            "span": span,
            "pages": self._pages.as_json(span),
            "alternatives": others,
            "series": key_charts(tape, self._pages, list(self._first_keys), span) if tape else [],
            "stretches": incident_charts(tape, listed, span) if tape else {},
            "curves": self._curve.up_to(self._events, self.task.model.status().quality),
        } | self.task.model.for_report()

    def _observe_step(self, _: Batch | None, step: Step) -> None:
        self._pages.add(step.alerts)
        for alert in step.alerts:
            if alert.status == "firing" and alert.source and len(self._opened_at) < LISTED_INCIDENTS:
                self._opened_at[alert.incident] = alert.source.offset

    def _record(self, series: Series) -> None:
        self._tape = self._tape or Tape(self._scratch, series.names)
        self._tape.append(series)
        if len(self._first_keys) < CHARTED_KEYS:
            keys = series.key
            self._first_keys |= dict.fromkeys([None] if keys is None else pc.unique(keys)[:CHARTED_KEYS].to_pylist())

    def _placed(self, alert: dict[str, Any]) -> dict[str, Any]:
        if self._timed:
            return alert
        opened = self._opened_at.get(alert["incident"], 0)
        return alert | {"started": opened, "time": alert["source"]["offset"] if alert["source"] else opened}
