"""What the kernels of the join take and give."""

from typing import NamedTuple

from streamd.compiled import Array, Flags, Floats, Ints
from streamd.pipelines.supervised.queues import Index

TOTALS = ("halvings", "halved_at", "first_time", "lives")
NO_LABEL = -1


class Tables(NamedTuple):
    waiting: Index
    early: Index
    totals: Array
    lives: Array
    untaught: Ints
    delays: Floats


class Rules(NamedTuple):
    wait: int
    learns_early: bool
    """Whether an event is learned, by its label or as `otherwise`, at the horizon. A label may follow, until `wait`."""
    otherwise: float
    defers: bool
    """Whether a label that came before its event stays in its queue until it is due among the entities' outcomes."""


class Incoming(NamedTuple):
    ids: Ints
    """0 for an event that has none."""
    rows: Ints
    fresh: Flags
    targets: Floats
    clock: Ints
    times: Ints
    """The events' own."""


class Labels(NamedTuple):
    ids: Ints
    targets: Floats
    times: Ints
    """Their own."""
    before: Ints
    """The event of the batch before which each comes."""


class Due(NamedTuple):
    """Waiting events, with their targets."""

    places: Ints
    targets: Floats
    before: Ints
    """The event of the batch before which each is learned."""
    told: Ints
    """The clock when a label made it due, or `NO_LABEL` if time did."""


class Passage(NamedTuple):
    """What became of the first events of a batch, and of the labels among them."""

    places: Ints
    """Where each waits, or -1."""
    targets: Floats
    """Each one's, if it had one or its label came first."""
    deferred: Ints
    """Where its label waits to count among the entities' outcomes, or -1."""
    sampling: Flags
    """Whether each found the join keeping only a sample."""
    due: Due
    matched: Due
    """The events that had their first label."""


DONE = EVENTS, LABELS, DUE, MATCHED = range(4)
"""The places in `done` of how many events and labels have been taken, and of how far `due` and `matched` are filled."""
