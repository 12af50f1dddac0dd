"""Writing readings into a key's track: a few rings of points, each of which feeds a coarser one with its oldest.

A point keeps the extremes of its readings and of their bands, so no spike is lost however coarse it grows.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Floats, Ints, inlined, prefetch, uncounted
from streamd.learn.anomaly.inline import clip
from streamd.state import Field

WIDTHS = (1, 20_000, 240_000, 1_200_000)
"""The milliseconds that a point of each ring may span: the first has single readings."""
STARTS = (0, 30, 50, 86, 152)
"""Where each ring begins, and the last ends. Together they span 24.5 hours, or more if readings are far apart."""
RINGS, POINTS = len(WIDTHS), STARTS[-1]
EARNED = 16
"""Readings after which a key is established, and is given a track."""

_SIZES = tuple(end - start for start, end in pairwise(STARTS))
_AHEAD = 4  # readings: about as long as a fetch from memory takes
_CACHE_LINE = 16  # single-precision numbers
_LOOKS = 64  # tracks looked at in one try
_IDLE = 86_400_000  # milliseconds after which a track may go to another key
_FADING = 0.9  # what is left of a high score after one more reading
_LARGEST = 3e38  # in single precision

TRACK: dict[str, Any] = {
    "time": np.int64,  # of the latest reading
    "pace": np.float32,  # milliseconds between readings
    "score": np.float32,
    "strangeness": np.float32,  # the highest score of late
    "lead": np.int32,  # the feature that was furthest out then
    "made": Field(np.int64, shape=RINGS),  # points; a full ring counts round from its size to twice that
}
POINT = dict.fromkeys(("least", "most", "lower", "upper"), np.float32)
"""The band is on the model's scale, where it is symmetric about the expected value."""


class Tables(NamedTuple):
    places: Array
    """By key: its track + 1, or while it has none, minus its readings."""
    tracks: Array
    times: Array
    """By track and point: the time of its last reading."""
    points: Array
    """By track and point: each feature's `POINT` in turn, as plain numbers."""
    room: Array
    own: int
    """The tracks that need no borrowed memory."""


class Readings(NamedTuple):
    rows: Ints
    times: Ints
    raw: Floats
    x: Floats
    expected: Floats
    """(n, 2, d): the expected value and its deviation."""
    scores: Floats


@uncounted
def record(tables: Tables, readings: Readings, start: int, stop: int, reach: float, revises: bool) -> None:
    """The band is `reach` deviations either way. If it `revises`, a reading replaces one of the same time."""
    for i in range(start, stop):
        if i + _AHEAD < stop:
            _look_ahead(tables, readings.rows[i + _AHEAD])
        time = readings.times[i]
        at = _track_of(tables, readings.rows[i], time)
        if at < 0:
            continue
        track, times, points = tables.tracks[at], tables.times[at], tables.points[at]
        point = _find(track, times, 0, time) if revises else -1
        if point < 0:
            _note(track, readings, i)
            point = _make_way(track, times, points)
        times[point], line = time, points[point]
        for j in range(readings.raw.shape[1]):
            value, middle = _single(readings.raw[i, j]), readings.expected[i, 0, j]
            width = reach * readings.expected[i, 1, j]
            line[4 * j], line[4 * j + 1] = value, value
            line[4 * j + 2], line[4 * j + 3] = _single(middle - width), _single(middle + width)


@inlined
def _look_ahead(tables: Tables, row: int) -> None:
    """Tracks far outgrow the processor's cache, so ask early for the points that this key's reading will touch."""
    at = tables.places[row] - 1
    if 0 <= at < tables.room[0]["used"]:
        track = tables.tracks[at]
        for point in _oldest(track, 0), max(_oldest(track, 1) - 1, STARTS[1]):
            prefetch(tables.times[at], point)
            line = tables.points[at, point]
            for place in range(0, len(line), _CACHE_LINE):
                prefetch(line, place)
            prefetch(line, len(line) - 1)


@inlined
def _note(track: Any, readings: Readings, i: int) -> None:
    time, score = readings.times[i], readings.scores[i]
    if track["made"][0] and time > track["time"]:
        track["pace"] += (min(time - track["time"], _IDLE) - track["pace"]) / min(track["made"][0], 8)
    track["time"], track["score"] = time, _single(score)
    track["strangeness"] *= _FADING
    if track["score"] > track["strangeness"]:
        track["strangeness"], furthest = track["score"], 0.0
        for j in range(readings.x.shape[1]):
            distance = abs(readings.x[i, j] - readings.expected[i, 0, j]) / readings.expected[i, 1, j]
            if distance > furthest:
                track["lead"], furthest = j, distance


@inlined
def _find(track: Any, times: Array, ring: int, time: int) -> int:
    """The ring's point for this time, or -1. Only a reading that is out of order needs a search."""
    point, since = _oldest(track, ring), time - time % WIDTHS[ring]
    for _ in range(min(track["made"][ring], _SIZES[ring])):
        point = (point if point > STARTS[ring] else STARTS[ring + 1]) - 1
        if times[point] < since:
            break
        if times[point] < since + WIDTHS[ring]:
            return point
    return -1


@inlined
def _oldest(track: Any, ring: int) -> int:
    """Where the ring's next point goes."""
    made = track["made"][ring]
    return int(STARTS[ring] + (made if made < _SIZES[ring] else made - _SIZES[ring]))


@inlined
def _count(track: Any, ring: int) -> None:
    made = track["made"][ring] + 1
    track["made"][ring] = made if made < 2 * _SIZES[ring] else _SIZES[ring]


@inlined
def _make_way(track: Any, times: Array, points: Array) -> int:
    """Gives a place in the first ring. What was there moves down, and may push on the oldest of the next in turn."""
    ring, joined = 0, -1
    for full in range(RINGS - 1):
        if joined >= 0 or track["made"][full] < _SIZES[full]:
            break
        ring, joined = full + 1, _find(track, times, full + 1, times[_oldest(track, full)])
    for into in range(ring, 0, -1):
        anew = into < ring or joined < 0
        source, target = _oldest(track, into - 1), _oldest(track, into) if anew else joined
        times[target] = times[source] if anew else max(times[target], times[source])
        _widen(points[target], points[source], anew)
        if anew:
            _count(track, into)
    point = _oldest(track, 0)
    _count(track, 0)
    return point


@inlined
def _widen(line: Array, other: Array, anew: bool) -> None:
    """Lows and highs take turns in a line. With no branch in it, the loop runs on vectors."""
    for k in range(len(line)):
        old, new = line[k], other[k]
        beyond = (new > old) if k & 1 else (new < old)
        line[k] = new if anew | beyond | (old != old) else old


@inlined
def _single(value: float) -> float:
    """Within what single precision holds."""
    return clip(value, _LARGEST)


@inlined
def _track_of(tables: Tables, row: int, time: int) -> int:
    """Counts the reading of a key that has no track, and gives it one when that is due."""
    room, place = tables.room[0], tables.places[row]
    if 0 < place <= room["used"] and tables.tracks[place - 1]["owner"] == row:
        return int(place - 1)
    room["keys"] = max(room["keys"], row + 1)
    unlent = (len(tables.tracks) - tables.own) * (len(tables.places) - room["keys"]) // len(tables.places)
    room["used"] = min(room["used"], tables.own + unlent)  # the newest give way, if keys now need the memory
    tables.places[row] = min(place, 0) - 1
    if tables.places[row] > -EARNED:
        return -1
    at = _vacancy(tables, tables.own + unlent, time)
    tables.places[row] = at + 1  # with no room, it begins to count again
    if at >= 0:
        track = tables.tracks[at]
        track["owner"], track["pace"], track["strangeness"], track["lead"] = row, 0, 0, 0
        for ring in range(RINGS):
            track["made"][ring] = 0
    return at


@inlined
def _vacancy(tables: Tables, allowed: int, time: int) -> int:
    room = tables.room[0]
    if room["used"] < allowed:
        room["used"] += 1
        return int(room["used"] - 1)
    for _ in range(min(_LOOKS, room["used"])):
        room["hand"] = (room["hand"] + 1) % room["used"]
        track = tables.tracks[room["hand"]]
        if track["owner"] < 0 or abs(time - track["time"]) > _IDLE:
            return int(room["hand"])
    return -1
