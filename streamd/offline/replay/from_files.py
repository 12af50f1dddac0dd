"""Feeds a replay from a file of events, and from files that stand for a pipeline's other topics."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from streamd.compiled import Ints
from streamd.engine.model import EVENTS, PipelineSettings
from streamd.errors import StreamdError
from streamd.events.batch import Batch
from streamd.events.decoder import Decoder
from streamd.events.formats.framing import Schemas
from streamd.events.samples import sample_events
from streamd.events.schema import RECORD_KEY, Schema
from streamd.offline.files.columns import as_exported, columns_for, paths_in
from streamd.offline.files.file import File, open_file
from streamd.offline.findings.fields import SAMPLE_SIZE, values_by_field
from streamd.offline.findings.rejects import RejectTally
from streamd.offline.replay.driver import Replay
from streamd.offline.replay.ordering import Order, Piece
from streamd.offline.replay.until import before, describe_source
from streamd.spelling import did_you_mean

_NEVER = np.iinfo(np.int64).max
_FORESEEN = 4096
"""The most events that are handed over ahead at once. A model may take few of them, and the rest are copied again."""


def replay_files(
    replay: Replay, paths: Mapping[str, str], key: str | None, until: int | None, order: Order
) -> Iterator[float | None]:
    """Learn the file of each named input, yielding the share done. `key` is the field that stands for `$key`."""
    settings = replay.task.settings
    if replay.task.model.needs_ticks and not settings.time:
        raise StreamdError(
            f"pipeline {replay.task.pipeline} measures the passing of time, and a file's rows have no timestamp of "
            "their own; add `time: FIELD`"
        )
    if until is not None and not settings.time:
        raise StreamdError("--until needs to know each row's time; add `time: FIELD`")
    with ExitStack() as stack:
        opened = {name: open_input(stack, settings, name, path, key) for name, path in paths.items()}
        for name, (file, _) in opened.items():
            replay.rejects[name] = RejectTally(file.unit)
        file, decoder = opened[EVENTS]
        others = [_Other(replay, name, *opened[name], order) for name in opened if name != EVENTS]
        fills_gaps = any(getattr(settings, name, None) for name in ("window", "silence"))
        for batch, lines in order.apply(_read_events(replay, file, decoder, until), fills_gaps):
            _learn_in_turn(replay, batch, others)
            replay.end_rows(np.zeros_like(lines), lines)
            yield file.share_read
        for other in others:
            other.learn_before(_NEVER if until is None else until)
    replay.notes += [note for read, _ in opened.values() for note in read.notes]
    replay.check_learned(describe_source(file.name, until))


def _read_events(replay: Replay, file: File, decoder: Decoder, until: int | None) -> Iterator[Piece]:
    for chunk in file.chunks():
        if not replay.fields:
            rows = [] if file.columns else chunk.records()[:SAMPLE_SIZE]
            sample = sample_events(decoder.schema.format, rows, Schemas())
            replay.fields = list(values_by_field(sample)) or [(name,) for name in file.columns or ()]
        lines = np.union1d(chunk.lines, [reject.offset for reject in chunk.rejects]) if chunk.rejects else chunk.lines
        replay.rows += len(lines)
        yield before(until, chunk.batch(decoder)), lines


def open_input(
    stack: ExitStack, settings: PipelineSettings, name: str, path: str, key: str | None = None
) -> tuple[File, Decoder]:
    """The file that stands for a pipeline's named input. A table must have the columns that the pipeline reads."""
    schema, optional = settings.timed_schema(name), set()
    schema = as_exported(schema)
    if name == EVENTS:
        schema = replace(schema, key=tuple(key if key and part == RECORD_KEY else part for part in schema.key))
        optional = settings.optional_fields()
    elif schema.time and not schema.time_required:
        optional = {schema.time}
    file = stack.enter_context(open_file(path, [schema]))
    if RECORD_KEY in schema.key and RECORD_KEY not in (file.columns or ()):
        raise StreamdError("`$key` is the key of a Kafka record; name the file's field that stands for it with --key")
    if file.columns is not None:
        _check_columns(file, schema, optional | schema.alternatives)
    return file, Decoder(schema)


def _check_columns(file: File, schema: Schema, optional: set[str]) -> None:
    columns = file.columns or []
    missing = [path for path in paths_in(schema) if path not in optional and not columns_for([path]) & set(columns)]
    if missing:
        causes = [f"{file.name} has no column `{path}`{did_you_mean(path, columns)}" for path in missing[:10]]
        listed = ", ".join(name[:40] for name in columns[:30]) + (", ..." if len(columns) > 30 else "")
        raise StreamdError("\n".join([*causes, f"its columns are: {listed}"]))


class _Other:
    """Another input, whose events take their turns by time. Those with no time come first."""

    def __init__(self, replay: Replay, name: str, file: File, decoder: Decoder, order: Order) -> None:
        self._replay, self._name = replay, name
        self._batches = (
            batch for batch, _ in order.apply((chunk.batch(decoder), chunk.lines) for chunk in file.chunks())
        )
        self._times: Ints
        self._done: int
        self._load()

    @property
    def next_time(self) -> int:
        return int(self._times[self._done]) if self._batch else _NEVER

    def learn_before(self, time: int) -> None:
        while self._batch and self.next_time < time:
            start, self._done = self._done, int(self._times.searchsorted(time))
            self._replay.learn(part_of(self._batch, start, self._done), self._name)
            if self._done == len(self._times):
                self._load()

    def foresee_before(self, time: int) -> None:
        """Hand over the events up to this time now, as far as the model takes them."""
        if self._batch and self._done and self.next_time < time:  # a batch's first part also carries its rejects
            stop = min(int(self._times.searchsorted(time)), self._done + _FORESEEN)
            self._done += self._replay.task.foresee(part_of(self._batch, self._done, stop).events, self._name)
            if self._done == len(self._times):
                self._load()

    def _load(self) -> None:
        while (batch := next(self._batches, None)) and not len(batch.events):
            self._replay.learn(batch, self._name)
        self._batch, self._done = batch, 0
        self._times = np.maximum.accumulate(batch.events.time if batch else np.empty(0, np.int64))


def _learn_in_turn(replay: Replay, batch: Batch, others: list[_Other]) -> None:
    if not others or not len(batch.events):
        replay.learn(batch)
        return
    times, start = np.maximum.accumulate(batch.events.time), 0
    while start < len(times):
        for other in others:
            other.learn_before(max(int(times[start]), 1))
            other.foresee_before(int(times[-1]))
        stop = max(start + 1, int(times.searchsorted(min(other.next_time for other in others), "right")))
        replay.learn(part_of(batch, start, stop))
        start = stop


def part_of(batch: Batch, start: int, stop: int) -> Batch:
    """Some of a batch's events. The first part also carries what was not an event."""
    events = batch.events if stop - start == len(batch.events) else batch.events.take(np.arange(start, stop))
    return Batch(events) if start else replace(batch, events=events)
