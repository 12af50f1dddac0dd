"""Every row's values, kept on disk, because which keys and features deserve a chart is only known at the end."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streamd.events.texts import Texts, hashes
from streamd.learn.compiled import Array, Floats, Ints

POINTS = 32_000
"""The most in all of a report's series, which is about a megabyte."""
BUCKETS = 4000
"""The most in one series: enough to zoom into, and still quick to draw."""
_BLOCK_BYTES = 8 << 20
_SAMPLE = 10_000


class Tape:
    """A row has a place on the x axis, a key, and for each of `width` features a value and a band."""

    def __init__(self, file: IO[bytes], width: int) -> None:
        self._file, self._rows = file, 0
        self._row = np.dtype(
            [("x", "f8"), ("key", "u8"), *((name, "f8", (width,)) for name in ("value", "low", "high"))]
        )

    def append(self, x: Ints, keys: Texts | None, **columns: Floats) -> None:
        rows = np.zeros(len(x), self._row)
        for name, column in (columns | {"x": x, "key": 0 if keys is None else hashes(keys)}).items():
            rows[name] = column
        self._file.write(rows.tobytes())
        self._rows += len(x)

    def span(self) -> tuple[float, float]:
        """The first and last x, leaving out any that lie absurdly far from the rest."""
        if not self._rows:
            return 0.0, 0.0
        sample = np.concatenate([block["x"][:: self._rows // _SAMPLE + 1].copy() for block in self._blocks()])
        first, last = np.quantile(sample, [0.02, 0.98], method="nearest")
        earliest, latest = first - 2 * (last - first), last + 2 * (last - first)
        for block in self._blocks():
            credible = block["x"][(block["x"] >= earliest) & (block["x"] <= latest)]
            first, last = credible.min(initial=first), credible.max(initial=last)
        return float(first), float(last)

    def envelopes(self, wanted: Mapping[str | None, Sequence[int]], span: tuple[float, float]) -> list["Envelope"]:
        """For each key, these of its features."""
        marks = [0 if key is None else hashes(pa.array([key]))[0] for key in wanted]
        counts = np.zeros(len(marks), np.int64)
        for block in self._blocks():
            counts += np.array([np.count_nonzero(block["key"] == mark) for mark in marks], np.int64)
        buckets = min(BUCKETS, POINTS // max(1, sum(map(len, wanted.values()))))
        envelopes = list(map(Envelope, counts.tolist(), wanted.values(), repeat(buckets)))
        for block in self._blocks():
            block["x"][(block["x"] < span[0]) | (block["x"] > span[1])] = np.nan
            for mark, envelope in zip(marks, envelopes, strict=True):
                envelope.add(block[block["key"] == mark])
        return envelopes

    def _blocks(self) -> Iterator[Array]:
        self._file.seek(0)
        while data := self._file.read(max(1, _BLOCK_BYTES // self._row.itemsize) * self._row.itemsize):
            yield np.frombuffer(bytearray(data), self._row)


class Envelope:
    """One key's rows in buckets of equal size. A bucket keeps its extremes, so that no spike is smoothed away."""

    def __init__(self, rows: int, features: Sequence[int], buckets: int) -> None:
        self.rows, self._features, self._seen = rows, list(features), 0
        self._x = np.full(min(rows, buckets), np.nan)
        self._least, self._most, self._low, self._high = np.full((4, len(self._x), len(features)), np.nan)

    def add(self, rows: Array) -> None:
        if not len(rows):
            return
        places = np.arange(self._seen, self._seen + len(rows)) * len(self._x) // self.rows
        buckets, starts = np.unique(places, return_index=True)
        value, low, high = (rows[name][:, self._features] for name in ("value", "low", "high"))
        for kept, extreme, column in (
            (self._x, np.fmin, rows["x"]),
            (self._least, np.fmin, value),
            (self._most, np.fmax, value),
            (self._low, np.fmin, low),
            (self._high, np.fmax, high),
        ):
            kept[buckets] = extreme(kept[buckets], extreme.reduceat(column, starts))
        self._seen += len(rows)

    def as_json(self, names: Sequence[str]) -> dict[str, Any]:
        order = np.argsort(self._x, kind="stable")[: np.count_nonzero(~np.isnan(self._x))]
        features = []
        for column, feature in enumerate(self._features):
            lines = _rounded(
                np.array([kept[order, column] for kept in (self._least, self._most, self._low, self._high)])
            )
            features.append(
                dict(zip(("least", "most", "low", "high"), lines.tolist(), strict=True), name=names[feature])
            )
        return {"rows": self.rows, "x": self._x[order].astype(np.int64).tolist(), "features": features}


def _rounded(lines: Floats) -> Floats:
    """To a thousandth of the usual step between points: further digits would treble the file, and never be seen."""
    with np.errstate(invalid="ignore"):
        steps = np.abs(np.diff(lines[1]))
    steps = steps[(steps > 1e-100) & np.isfinite(steps)]
    return lines.round(3 - int(np.log10(np.median(steps)))) if len(steps) else lines
