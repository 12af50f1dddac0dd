"""Forecasters, for the keys that keep reporting. Each such key has a seat: a row of far larger tables than its own.

Seats may use whatever memory keys have not, and give it back as keys come. So a million keys that are seen now and
then fit in the same memory as thousands that have forecasters.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from streamd.compiled import Array, prefetch
from streamd.learn.anomaly import forecast, regression, rhythm, training
from streamd.learn.anomaly.densities.density import Axes
from streamd.learn.anomaly.inline import cold, hot
from streamd.learn.anomaly.readings import DAY, HOUR
from streamd.learn.anomaly.signs import breadth, correlation, errors, jobs, ranges, rests
from streamd.state import Field, Rows
from streamd.state.tables import record_type

EARNED = 32
"""Events after which a key is given a seat."""
YOUNG = 200
"""And those for which its Gaussian is then still heeded, beside its forecasters."""

_EACH_EVENT = (
    forecast.FIELDS
    | errors.FIELDS
    | breadth.FIELDS
    | correlation.FIELDS
    | training.FIELDS
    | rests.FIELDS
    | ranges.FIELDS
)
_FORECASTER = _EACH_EVENT | rhythm.FIELDS | jobs.FIELDS | training.START | regression.UNCERTAINTY
_PROFILE = rhythm.PROFILE | jobs.CALENDAR | jobs.KEPT

_RETRY = 64  # events between a key's tries, while there is no room
_IDLE = DAY  # after which a seat may go to another key
_LOOKS = 64  # seats looked at in one try
_CLOCK_CHANGE = 2 * HOUR // rhythm.SLOT
_CACHE_LINE = 64  # bytes
_EACH_EVENT_BYTES, _FORECASTER_BYTES = (record_type(fields).itemsize for fields in (_EACH_EVENT, _FORECASTER))


class Seats(NamedTuple):
    seats: Array
    forecasters: Array
    """By seat and feature."""
    profiles: Array
    """By seat, feature and slot."""
    calendars: Array
    """By seat and slot: the peaks of the signs that span features."""
    room: Array
    """One record."""
    own: int
    """The seats that need no borrowed memory."""
    most_keys: int
    blank: tuple[Array, Array, Array, Array]
    """The same tables as bytes, to clear or fetch a seat by."""

    @classmethod
    def declare(cls, axes: Axes, axis: Rows) -> Self:
        store, key, feature = axes
        counts = dict.fromkeys(("count", "age", "time", "slot", "blocks", "block_events"), np.int64)
        joint = {"slot_peak": np.float64} | breadth.SEAT | correlation.SEAT
        tables = (
            store.table("seats", axis, owner=Field(np.int64, refers=key), **counts, **joint),
            store.table("forecasters", axis, feature, **_FORECASTER),
            store.table("profiles", axis, feature, rhythm.SLOTS, **_PROFILE),
            store.table("calendars", axis, rhythm.SLOTS, **jobs.CALENDAR),
        )
        room = store.table("room", 1, used=np.int64, keys=np.int64, hand=np.int64)
        a, b, c, d = (
            table.view(np.uint8).reshape(len(table), table.itemsize * math.prod(table.shape[1:])) for table in tables
        )
        return cls(*tables, room, axis.own, key.capacity, (a, b, c, d))


@hot
def seat_of(seats: Seats, key: Any, row: int) -> int:
    """-1 if the key has none, or has lost it."""
    seat = key["seat"] - 1
    return int(seat) if 0 <= seat < seats.room[0]["used"] and seats.seats[seat]["owner"] == row else -1


@hot
def look_ahead(seats: Seats, moment: Any, j: int) -> None:
    """Forecasters far outgrow the processor's cache, so ask early for what will be needed of a feature's.

    One feature at a time, for the processor stalls if it is asked for much more.
    """
    start = j * _FORECASTER_BYTES
    if 0 <= moment["next_seat"] < len(seats.seats):
        _fetch(seats.blank[1][moment["next_seat"]], start, _EACH_EVENT_BYTES + _CACHE_LINE)
    if training.are_weights_due(seats.forecasters[moment["seat"], j]["count"]):
        _fetch(seats.blank[1][moment["seat"]], start + _EACH_EVENT_BYTES, _FORECASTER_BYTES - _EACH_EVENT_BYTES)


@hot
def _fetch(data: Array, start: int, size: int) -> None:
    for place in range(0, size, _CACHE_LINE):
        prefetch(data, start + place)


@hot
def slot_at(seat: Any, local_time: int) -> tuple[int, float]:
    """The slot, and the phase within it. An hour that the clocks repeat stands still, for its jobs have run."""
    slot = local_time // rhythm.SLOT
    if 0 < seat["slot"] - slot <= _CLOCK_CHANGE:
        return seat["slot"], 1.0
    return slot, local_time % rhythm.SLOT / rhythm.SLOT


@hot
def is_due(key: Any) -> bool:
    return bool(key["count"] >= EARNED and (not key["seat"] or not key["count"] % _RETRY))


@hot
def make_room(seats: Seats, row: int) -> None:
    """A key has come to this row. The newest seats give way, if the memory is now needed."""
    room = seats.room[0]
    room["keys"] = max(room["keys"], row + 1)
    room["used"] = min(room["used"], _allowed(seats))


@hot
def _allowed(seats: Seats) -> int:
    return int(
        seats.own + (len(seats.seats) - seats.own) * (seats.most_keys - seats.room[0]["keys"]) // seats.most_keys
    )


@cold
def give_seat(seats: Seats, key: Any, row: int, time: int) -> None:
    room, seat = seats.room[0], -1
    make_room(seats, row)
    if room["used"] < _allowed(seats):
        seat = room["used"]
        room["used"] += 1
    for _ in range(min(_LOOKS, room["used"])):
        if seat < 0:
            room["hand"] = (room["hand"] + 1) % room["used"]
            seat = room["hand"] if abs(time - seats.seats[room["hand"]]["time"]) > _IDLE else -1
    key["seat"] = seat + 1 if seat >= 0 else -1
    if seat >= 0:
        if seats.seats[seat]["time"]:  # a seat that was never used is left untouched, and costs nothing yet
            for table in seats.blank:
                for place in range(table.shape[1]):
                    table[seat, place] = 0
        seats.seats[seat]["owner"], seats.seats[seat]["time"] = row, time
