"""What the steps tell one another of the event in hand: one moment, and a reading for each feature."""

from enum import IntEnum

import numpy as np

MINUTE = 60_000
HOUR, DAY = 60 * MINUTE, 1440 * MINUTE


class Fault(IntEnum):
    """What is wrong with a feature. Which way it is out is told apart."""

    SPIKE = 0
    """This value is far from what was expected."""
    SHIFT = 1
    """The last few are."""
    RECORD = 2
    """It has left the range that it has always had."""
    TREND = 3
    FROZEN = 4
    MISSED = 5
    """What it does at this time of day or week did not happen."""
    JOINT = 6
    """It is odd only beside the other features."""
    PEERS = 7
    """A young key is unlike its group."""
    BROAD = 8
    """It is the furthest of many that are a little out together."""


MOMENT = np.dtype(
    [
        ("row", np.int64),
        ("seat", np.int64),  # or -1
        ("next_seat", np.int64),  # the next event's, probably
        ("time", np.int64),
        ("local_time", np.int64),
        ("slot", np.int64),
        ("passed", np.float64),  # milliseconds since the key's last event
        ("score", np.float64),  # NaN during warm-up
        ("log_p", np.float64),
        ("whole", np.float64),  # the density's own score, of each view of the event
        ("wanted", np.float64),
        ("rest", np.float64),
        ("limit", np.float64),  # and its threshold
        ("breadth", np.float64),
        ("joint", np.float64),  # the strength of the signs that span features
        ("unlike", np.float64),  # the key's distance from its peers
        ("anomalous", np.bool_),
        ("stirred", np.bool_),  # it may matter to an incident
    ],
    align=True,
)
READING = np.dtype(
    [
        ("value", np.float64),  # NaN if it is missing
        ("expected", np.float64),  # NaN during warm-up
        ("deviation", np.float64),
        ("level", np.float64),  # the value, less what the time of day explains
        ("baseline", np.float64),  # the level that was expected
        ("strength", np.float64),  # above 1, it is anomalous
        ("wanted", np.float64),  # the same, if the user wants to hear of it
        ("fault", np.int64),
        ("hot", np.bool_),  # it is not calm
        ("held", np.bool_),  # it is kept from the model
        ("ignored", np.bool_),
        # The rest is the forecaster's.
        ("sudden", np.bool_),
        ("familiar", np.bool_),  # it has jumped to where it has been before, and not to zero
        ("cliff", np.bool_),  # the rhythm is at one
        ("season", np.float64),
        ("known", np.float64),  # the rhythm as the profile has it, or NaN
        ("errors", np.float64, 3),  # the residual, and the quick and slow averages of the error
        ("distances", np.float64, 3),  # before averaging
        ("passing", np.float64, 3),  # what no baseline learns of the value, such as an edge that came early or late
        ("swing", np.float64),  # the feature's usual distance from its mean, once it has a rhythm
        ("unexcused", np.float64),  # the strength, before the calendar and the feature's record temper it
        ("excused", np.float64),  # and after the calendar alone
        ("unexplained", np.float64),  # its distance from what the other features imply, in deviations
        ("implied_deviation", np.float64),  # one of those, or infinity if they imply nothing
        ("broken", np.float64),  # the strength of that
        ("share", np.float64),  # of the key's breadth
        ("inputs", np.float64, 8),  # room for the regression to work in
        ("gains", np.float64, 8),
    ],
    align=True,
)
