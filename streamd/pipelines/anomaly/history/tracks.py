"""The tracks of a pipeline's keys. They use whatever memory the keys have not, and give it back as keys come."""

from typing import Any, NamedTuple, Self

import numpy as np

from streamd.compiled import Array, Flags, Ints
from streamd.engine.features.stage import Stage
from streamd.engine.series import as_history
from streamd.pipelines.anomaly.history import kernels
from streamd.pipelines.anomaly.history.kernels import POINT, POINTS, STARTS, TRACK, Readings
from streamd.state import Field, Store

_MISSED, _LEAST_PATIENCE = 5, 300_000
"""A key has stopped once it has missed this many readings, and been quiet for this many milliseconds."""


class Points(NamedTuple):
    """In order of time."""

    times: Ints
    points: Array
    """By time and feature."""

    def where(self, wanted: Flags) -> Self:
        return type(self)(self.times[wanted], self.points[wanted])


class Tracks:
    def __init__(self, store: Store, stage: Stage, reach: float, share: float) -> None:
        """A band reaches this many deviations either way."""
        self._stage, self._reach, keys = stage, reach, stage.keys.rows
        self._axis = axis = store.rows("history", share=share * stage.keyed, least=0, most=keys.most)
        axis.lender = keys
        self.tracks = store.table("tracks", axis, owner=Field(np.int64, refers=keys), **TRACK)
        self._points = store.table("points", axis, POINTS, stage.features, **POINT)
        self._tables = kernels.Tables(
            store.array("places", keys, dtype=np.int32),
            self.tracks,
            store.array("times", axis, POINTS, dtype=np.int64),
            self._points.view(np.float32),
            store.table("room", 1, used=np.int64, keys=np.int64, hand=np.int64, time=np.int64),
            axis.own,
        )
        keys.on_clear.append(self._erase)
        store.on_restore(self._resume)

    def record(self, readings: Readings, start: int, stop: int) -> None:
        kernels.record(self._tables, readings, start, stop, self._reach, self._stage.windows is not None)
        self._axis.used = int(self._tables.room["used"][0])

    def move_to(self, watermark: int) -> None:
        """By this it is told which keys have stopped: any one key's clock may be wrong."""
        self._tables.room["time"] = watermark

    @property
    def unlent(self) -> float:
        """The share of the keys' rows that was free at the last reading recorded."""
        return 1 - int(self._tables.room["keys"][0]) / len(self._tables.places) if self._stage.keyed else 0

    def of_rows(self, rows: Ints) -> Ints:
        """Each key's track, or -1."""
        found = self._tables.places[rows].astype(np.int64) - 1
        held = (found >= 0) & (found < self._axis.used)
        held[held] = self.tracks["owner"][found[held]] == rows[held]
        return np.where(held, found, -1)

    def owners(self) -> Ints:
        """The rows of the keys that have a track."""
        owners: Ints = self.tracks["owner"][: self._axis.used]
        return owners[owners >= 0]

    def strangeness(self, tracks: Ints) -> Array:
        """The highest score of late; 0 for a key that has stopped."""
        return np.where(self.are_current(tracks), self.tracks["strangeness"][tracks], 0)

    def are_current(self, tracks: Ints) -> Flags:
        """Whether their keys still report."""
        quiet = self._tables.room["time"][0] - self.tracks["time"][tracks]
        current: Flags = quiet <= np.maximum(_MISSED * self.tracks["pace"][tracks], _LEAST_PATIENCE)
        return current

    def points(self, track: int, rings: int = kernels.RINGS) -> Points:
        """Of the finest rings; none for a track of -1."""
        if track < 0:
            return Points(np.zeros(0, np.int64), self._points[:0, 0])
        made, places = self.tracks["made"][track].tolist(), []
        for ring in reversed(range(rings)):
            size = STARTS[ring + 1] - STARTS[ring]
            places.append(STARTS[ring] + np.arange(max(made[ring] - size, 0), made[ring]) % size)
        times, order = self._tables.times[track], np.concatenate(places)
        order = order[np.argsort(times[order], kind="stable")]
        order = order[times[order] <= self.tracks["time"][track] + max(kernels.WIDTHS)]  # or a clock was wrong
        return Points(times[order], self._points[track, order])

    def latest(self, tracks: Ints) -> dict[str, Array]:
        """The last reading's `value`, `expected`, `lower` and `upper`, each by track and feature."""
        lines = self._in_own_units(self._points[tracks, (self.tracks["made"][tracks, 0] - 1) % STARTS[1]])
        return {"value": lines["most"]} | {name: lines[name] for name in ("expected", "lower", "upper")}

    def as_json(self, found: Points, feature: int | None = None) -> dict[str, Any]:
        """Of every feature, or of one."""
        columns = slice(None) if feature is None else slice(feature, feature + 1)
        whole = np.broadcast_to(found.points, (len(found.times), len(self._stage.names)))
        lines = {name: line[:, columns] for name, line in self._in_own_units(whole).items()}
        return as_history(found.times, self._stage.names[columns], lines)

    def _in_own_units(self, points: Array) -> dict[str, Array]:
        lower, upper = points["lower"].astype(float), points["upper"].astype(float)
        with np.errstate(over="ignore"):
            band = self._stage.transforms.undo(np.array([(lower + upper) / 2, lower, upper])).astype(np.float32)
        return {
            "least": points["least"],
            "most": points["most"],
            "expected": band[0],
            "lower": band[1],
            "upper": band[2],
        }

    def _erase(self, rows: Ints) -> None:
        tracks = self.of_rows(rows)
        self._axis.clear(tracks := tracks[tracks >= 0])
        self.tracks["owner"][tracks] = -1

    def _resume(self) -> None:
        room, added = self._tables.room[0], self._stage.features.added
        room["used"], room["keys"] = self._axis.used, min(room["keys"], self._stage.keys.rows.used)
        self._points[: self._axis.used, :, added] = (np.nan,) * len(POINT)
