"""`replay --out`: a JSON line for each input row, or each window, in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import msgspec
import numpy as np

from streamd.compiled import Ints
from streamd.engine.results import Results
from streamd.engine.step import Step
from streamd.engine.task import Task
from streamd.events.batch import Batch, Reject
from streamd.events.rows.plain import pick
from streamd.offline.files.sorting import Lines
from streamd.offline.files.source import BLOCK_BYTES

_encode_lines = msgspec.json.Encoder().encode_lines
_OFFSET_BITS = 47  # which leaves 16 for the partition


class Out:
    """An observer of a replay. A refused row gives `error`, and one that was passed over gives `skipped`."""

    def __init__(self, file: BinaryIO, task: Task) -> None:
        self._file, self._task = file, task
        self._windowed = getattr(task.settings, "window", None) is not None
        self._results: list[Results] = []
        self._rejects: list[Reject] = []

    def __call__(self, batch: Batch | None, step: Step) -> None:
        self._results += step.results
        if batch is not None:
            self._rejects += step.rejects

    def flush(self, partitions: Ints, offsets: Ints) -> None:
        """Write what became of these rows, which are all those learned since the last call, in input order."""
        results, rejects, self._results, self._rejects = self._results, self._rejects, [], []
        answers: list[Any] = list(chain.from_iterable(part.objects(self._task.seed("result")) for part in results))
        errors = [{"partition": partition, "offset": offset, "error": why} for partition, offset, _, why in rejects]
        if self._windowed or not len(offsets):
            self._file.write(_encode_lines(errors + answers))
            return
        rows = _place(partitions, offsets)
        refused = np.array([reject[:3] for reject in rejects], np.int64).reshape(-1, 3).T
        places = np.concatenate([*(_place(r.events.partition, r.events.offset) for r in results), _place(*refused[:2])])
        if rejects or not np.array_equal(places, rows):
            passed = ~np.isin(rows, places)
            skips = zip(partitions[passed].tolist(), offsets[passed].tolist(), strict=True)
            answers += errors + [{"partition": number, "offset": offset, "skipped": True} for number, offset in skips]
            by_place = rows.argsort()
            row = by_place[rows.searchsorted(np.concatenate([places, rows[passed]]), sorter=by_place)]
            within = np.concatenate([*(r.events.index for r in results), refused[2], np.zeros(passed.sum(), np.int64)])
            answers = pick(answers, np.lexsort((within, row)))
        self._file.write(_encode_lines(answers))


class _Line(msgspec.Struct):
    offset: int


@contextmanager
def in_file_order(out: BinaryIO) -> Iterator[BinaryIO]:
    """A file for the lines of rows that were sorted. At the end they go to `out`, in the order of their file."""
    sorter, decode = Lines.sorter(), msgspec.json.Decoder(_Line).decode
    with TemporaryFile() as learned:
        yield learned
        learned.seek(0)
        while texts := learned.readlines(BLOCK_BYTES):
            sorter.add(Lines(texts, np.array([decode(text).offset for text in texts])))
    for lines in sorter.merged():
        out.writelines(lines.texts)


def _place(partitions: Ints, offsets: Ints) -> Ints:
    return partitions << _OFFSET_BITS | offsets
