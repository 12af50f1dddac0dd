"""The wiring behind `streamd replay`: from its files or topics, through a `Replay`, to the files that it writes."""

import asyncio
import json
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from streamd.cli.progress import Show, progress_bar
from streamd.config import Config
from streamd.engine import snapshot
from streamd.engine.incidents.lifecycle import spell_time
from streamd.engine.model import EVENTS, PipelineSettings
from streamd.errors import StreamdError
from streamd.offline.files.file import split_sheet
from streamd.offline.replay.driver import Replay
from streamd.offline.replay.ordering import Order, in_time_order
from streamd.offline.replay.out import in_file_order
from streamd.offline.replay.summary import describe


class Outputs(NamedTuple):
    results: Path | None
    alerts: Path | None
    report: Path | None
    state: Path | None

    @property
    def piped(self) -> bool:
        """Whether the results take standard output."""
        return str(self.results) == "-"

    def check(self, inputs: list[Path]) -> None:
        for output in filter(None, self):
            if not output.parent.is_dir():
                raise StreamdError(f"cannot write {output}: there is no folder {output.parent}")
            if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
                raise StreamdError(f"{output} is also an input, and would be overwritten; choose another name")

    def summarise(self, summary: dict[str, Any], as_json: bool) -> None:
        text = json.dumps(summary) if as_json else "\n".join(describe(summary))
        print(text, file=sys.stderr if self.piped else sys.stdout)
        if self.report:
            print(f"wrote {self.report}", file=sys.stderr)


@dataclass
class Backtest:
    config: Config
    pipeline: str
    files: dict[str, str]
    """By the input that each stands for. With none, the pipeline's topics are read."""
    outputs: Outputs
    key: str | None
    until: int | None
    top: int | None

    @property
    def settings(self) -> PipelineSettings:
        return self.config.pipelines[self.pipeline]

    @property
    def paths(self) -> list[Path]:
        return [Path(split_sheet(path)[0]) for path in self.files.values()]

    def run(self, keep_order: bool) -> Replay:
        if not self.files or keep_order or not self.settings.time:
            run = self._attempt(Order.AS_WRITTEN)
        else:
            touched = *self.paths, self.outputs.results, self.outputs.alerts
            run = in_time_order(self._attempt, can_start_over=not any(map(_is_stream, touched)))
        if self.until is not None:
            run.notes.append(f"only the events before {spell_time(self.until)} UTC were learned")
        return run

    def _attempt(self, order: Order) -> Replay:
        with ExitStack() as stack:
            run = self._start(order, stack)
            show = stack.enter_context(progress_bar("replaying"))
            if self.files:
                _from_files(run, self.files, self.key, self.until, order, show)
            else:
                asyncio.run(_from_topics(run, self.config, self.until, show))
            self._finish(run)
        return run

    def _start(self, order: Order, stack: ExitStack) -> Replay:
        results, alerts, report, _ = self.outputs
        lines = (
            sys.stdout.buffer if self.outputs.piped else stack.enter_context(results.open("wb")) if results else None
        )
        if lines and order is Order.SORTED and not getattr(self.settings, "window", None):
            lines = stack.enter_context(in_file_order(lines))
        if report:
            from streamd.offline.report.replay import ReportedReplay

            # Beside the report, since the usual folder may be in memory.
            scratch = stack.enter_context(TemporaryFile(dir=report.parent))  # noqa: SIM115
            run: Replay = ReportedReplay(self.pipeline, self.settings, lines, scratch)
        else:
            run = Replay(self.pipeline, self.settings, lines)
        run.alerts = stack.enter_context(alerts.open("wb")) if alerts else None
        if self.top:
            run.task.model.top = self.top  # type: ignore[attr-defined]
        return run

    def _finish(self, run: Replay) -> None:
        if state := self.outputs.state:  # before `finish`, so that a daemon can go on with the open windows
            state.touch(mode=0o600)
            state.write_bytes(snapshot.dumps(run.task.state()))
        run.finish()
        if report := self.outputs.report:
            from streamd.offline.report.document import write_report
            from streamd.offline.report.replay import ReportedReplay

            assert isinstance(run, ReportedReplay)
            write_report(report, run.report(), Path(self.files[EVENTS]).name if self.files else self.settings.topic)


def _is_stream(path: Path | None) -> bool:
    return path is not None and (str(path) == "-" or (path.exists() and not path.is_file()))


def _from_files(
    run: Replay, files: dict[str, str], key: str | None, until: int | None, order: Order, show: Show
) -> None:
    from streamd.offline.replay.from_files import replay_files

    for role, source in run.task.settings.inputs().items():
        if role not in files:
            option = "catalogue" if source.from_start else role
            run.notes.append(f"the pipeline also reads the topic {source.topic}; give --{option} FILE to stand for it")
    for share in replay_files(run, files, key, until, order):
        show(share, run.rows)


async def _from_topics(run: Replay, config: Config, until: int | None, show: Show) -> None:
    from streamd.daemon.reading.progress import Progress, TopicProgress
    from streamd.log.connect import open_log
    from streamd.log.cut import cuts_at
    from streamd.log.protocol import Bounds
    from streamd.log.registry import Registry
    from streamd.offline.replay.from_topics import replay_topics
    from streamd.offline.topics.reading import history

    settings, registry = run.task.settings, Registry(config.schema_registry)
    async with open_log(config.kafka, config.data_dir) as log:
        try:
            spans, progress = {}, Progress(None if settings.task_per_partition else "whole")
            for name, source in settings.inputs().items():
                found = await history(log, source.topic)
                if until is not None and not source.from_start:
                    cuts = await cuts_at(until, settings.timed_schema(name), log, registry, found)
                    found = {partition: Bounds(span.start, cuts[partition]) for partition, span in found.items()}
                spans.update(found)
                ends = {partition.number: span.end for partition, span in found.items()}
                progress.topics[source.topic] = TopicProgress(await log.topic_id(source.topic), ends)
            # Saved with the model, so that a daemon which imports it learns none of this history again.
            run.task.progress = progress.as_json()
            async for share in replay_topics(run, log, registry, spans, until):
                show(share, run.rows)
        finally:
            await registry.close()
