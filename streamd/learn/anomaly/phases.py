"""The phases of an incident, and the turns that lead from one to another."""

from enum import IntEnum

import numpy as np


class Phase(IntEnum):
    IDLE = 0
    SHIFTED = 1
    """It is over, and its old level is remembered."""
    SETTLING = 2
    """Its features are being learned anew."""
    RETURNING = 3
    """The same, back at the old level."""
    SILENT = 4
    """Anomalous in a way that the user does not want to hear of."""
    MINOR = 5
    MAJOR = 6


class Turn(IntEnum):
    STIRS = 0
    ALARMS = 1
    WORSENS = 2
    CALMS = 3
    DRIFTS = 4
    """It is calm, but at another level."""
    OUTLASTS = 5
    RETURNS = 6
    SETTLES = 7
    VANISHES = 8
    """Its features are no longer sent."""


class News(IntEnum):
    NONE = 0
    OPENED = 1
    RAISED = 2
    CLIMBING = 3
    RECOVERED = 4
    ADAPTED = 5
    VANISHED = 6


_ENDINGS = {
    Turn.CALMS: (Phase.IDLE, News.RECOVERED),
    Turn.DRIFTS: (Phase.SHIFTED, News.ADAPTED),
    Turn.OUTLASTS: (Phase.SETTLING, News.ADAPTED),
    Turn.RETURNS: (Phase.RETURNING, News.RECOVERED),
    Turn.VANISHES: (Phase.IDLE, News.VANISHED),
}
_OPENINGS = {Turn.ALARMS: (Phase.MINOR, News.OPENED), Turn.WORSENS: (Phase.MAJOR, News.OPENED)}
TRANSITIONS = {
    Phase.IDLE: {Turn.STIRS: (Phase.SILENT, News.NONE)},
    Phase.SHIFTED: {Turn.STIRS: (Phase.SILENT, News.NONE), Turn.RETURNS: (Phase.RETURNING, News.NONE)},
    Phase.SETTLING: {Turn.SETTLES: (Phase.SHIFTED, News.NONE)},
    Phase.RETURNING: {Turn.SETTLES: (Phase.IDLE, News.NONE)},
    Phase.SILENT: _OPENINGS | {turn: (phase, News.NONE) for turn, (phase, _) in _ENDINGS.items()},
    Phase.MINOR: _ENDINGS | {Turn.WORSENS: (Phase.MAJOR, News.RAISED)},
    Phase.MAJOR: _ENDINGS,
}
"""A turn that is not listed changes nothing."""
NEXT = np.array([[TRANSITIONS[phase].get(turn, (phase, News.NONE)) for turn in Turn] for phase in Phase])
"""The same for kernels: the next phase and the news, by phase and turn."""
