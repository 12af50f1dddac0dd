"""A density, the thresholds on it, and the incidents that follow."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from streamd.compiled import Array, Flags, Floats, Ints
from streamd.learn.anomaly import loop
from streamd.learn.anomaly.densities.density import Density, Habits
from streamd.learn.anomaly.densities.gaussian import Gaussian
from streamd.learn.anomaly.densities.series import Series
from streamd.learn.anomaly.forecast import READY
from streamd.learn.anomaly.incident import INCIDENT, PLACES, Policy
from streamd.learn.anomaly.labels import BINS
from streamd.learn.anomaly.limits import SHARED, Limits, is_fixed, limit_of
from streamd.learn.anomaly.loop import Stream, Verdicts, Watched
from streamd.learn.anomaly.phases import News, Phase
from streamd.learn.anomaly.readings import MOMENT, READING
from streamd.learn.anomaly.rules import DAMPED, RESTS, RULE, Rules
from streamd.learn.anomaly.seats import Seats, seat_of
from streamd.learn.anomaly.signs import errors
from streamd.learn.anomaly.signs.peers import ENOUGH_OF_ALL, Peers
from streamd.state import Rows


class Notice(NamedTuple):
    event: int
    place: int
    """Which of its key's incidents."""
    news: News


class Detector:
    """Learns a density p, and calls an event anomalous when p(x) < ε.

    Give `epsilon`, or let it follow from `rate` (false incidents per event) or `budget` (per millisecond, over all
    keys). With none of them, it follows from each key's own past. With `forecast`, a key that keeps sending timed
    events is judged by the errors of forecasts.

    >>> from streamd.learn.anomaly import Gaussian
    >>> normal = np.random.default_rng(0).normal(size=(500, 2))
    >>> Detector(Gaussian(2)).partial_fit(normal).predict([[0.5, -1.0], [0.0, 9.0]])
    array([False,  True])
    """

    def __init__(
        self,
        density: Density,
        *,
        rate: float | None = None,
        budget: float | None = None,
        epsilon: float | None = None,
        forecast: bool | Rows = False,
        peers: Peers | None = None,
        patience: float = 0.0,
        patience_events: float = 0.0,
        rules: Array | None = None,
        labelled: bool = False,
        copies: int = 0,
    ) -> None:
        """In a pipeline, `forecast` is the axis of seats. For `patience`, see `Policy`; for `copies`, `Rules`.

        `rules` are `RULE` records. Only a `labelled` detector may be given labels.
        """
        self.density, self.peers, habits = density, peers, density.habits
        store, key, feature = axes = density.axes._replace(store=density.axes.store.scope("detector"))
        if isinstance(density, Series) and (patience or patience_events):  # it would otherwise adapt at once
            habits = habits._replace(withholds=True)
        if forecast is True and peers is None:
            self.peers = Peers.declare(axes, store.rows("group", most=1), ENOUGH_OF_ALL)
        self.warm_up = max(density.warm_up, habits.probation)
        self.keys, self.incidents = (
            store.table("keys", key, **loop.KEY),
            store.table("incidents", key, PLACES, **INCIDENT),
        )
        self.marks = store.array("marks", key, feature, dtype=np.uint8)
        self.readings: Array = np.zeros(density.features, READING)
        """Of the event that a notice is about."""
        self._labelled = store.array("labelled", 2, BINS) if labelled else np.zeros((2, 0))
        shared = store.table("shared", 1, **SHARED)
        self.totals, self._budget = shared[0], budget or 0.0
        self._limits = Limits.of(shared, habits, rate or 0.0, self._budget, epsilon)
        self._policy = Policy(
            float(patience), float(patience_events), min(habits.cool_down, Habits().cool_down), habits.withholds
        )
        rules = np.zeros(density.features, RULE) if rules is None else rules
        self._rules = Rules(rules, np.zeros(0, DAMPED), store.table("rests", feature, **RESTS), copies)
        self.seat_axis = store.rows("seat", most=key.capacity) if forecast is True else forecast or None
        self.seats = Seats.declare(axes, self.seat_axis) if self.seat_axis else None
        news = np.zeros(PLACES, [("news", np.int64), ("relearn", np.bool_)])
        work = self.readings, news, np.zeros((3, density.features)), np.zeros(1, MOMENT)
        self._watched = Watched(self.keys, self.incidents, self.marks, self._labelled, *work, habits)
        self._asked = self._stored_ask = [rate, budget]
        store.custom("asked", lambda: self._asked, lambda stored: setattr(self, "_stored_ask", stored))
        key.on_clear.append(self._forget)
        store.on_restore(self._resume)

    def partial_fit(self, x: ArrayLike, times: ArrayLike | None = None) -> Self:
        """Learn the rows of an (n, d) array, in order. NaN is a missing value; times are in milliseconds."""
        self._run(x, times, learning=True)
        return self

    def score_samples(self, x: ArrayLike, times: ArrayLike | None = None) -> Floats:
        """Each row's log density; NaN during warm-up."""
        return self._run(x, times, learning=False).log_p

    def predict(self, x: ArrayLike, times: ArrayLike | None = None) -> Flags:
        """Whether each row is anomalous."""
        return self._run(x, times, learning=False).anomalous

    def verdicts(self, events: int, bands: bool = False) -> Verdicts:
        """Blank verdicts, for `watch` to fill."""
        score, log_p = np.full((2, events), math.nan)
        expected = np.full((events if bands else 0, 2, self.density.features), math.nan)
        return Verdicts(score, log_p, np.zeros(events, np.bool_), np.full(events, -1), expected)

    def watch(
        self, stream: Stream, verdicts: Verdicts, learning: bool = True, with_density: bool = True
    ) -> Iterator[Notice]:
        """Judge and learn each event. Yields as incidents open, change and close, before learning more."""
        state = self.density.kernels, self.seats, self.peers, self._watched, self._limits, self._rules, self._policy
        at, why = 0, loop.DONE
        while at < len(stream.x):
            at, why = loop.run(*state, stream, verdicts, at, why == loop.NEWS, learning, with_density)
            if why == loop.REFIT:
                self.density.refit(int(stream.rows[at]))
                at += 1
            elif why == loop.NEWS:
                told = enumerate(self._watched.news.tolist())
                yield from (Notice(at, place, News(news)) for place, (news, _) in told if news)
        if self.seats and self.seat_axis:
            self.seat_axis.used = int(self.seats.room[0]["used"])

    def share_budget(self, detectors: int) -> None:
        """Spend only a share of the budget, because several detectors have the same one."""
        if self._limits.budget != self._budget / detectors:
            self._limits = self._limits._replace(budget=self._budget / detectors)

    def damp(self, damped: Sequence[tuple[int, int, float, float]]) -> None:
        """Say which alerts are not wanted, as `DAMPED` records."""
        self._rules = self._rules._replace(damped=np.array(list(map(tuple, damped)), DAMPED))

    def undamp(self, rows: Ints) -> None:
        """These rows have new keys."""
        if len(damped := self._rules.damped):
            self._rules = self._rules._replace(damped=damped[~np.isin(damped["row"], rows)])

    def silence(self, row: int, place: int, accept: bool = False) -> None:
        """The user has closed an incident. With `accept`, its level is the new normal from the key's next event on."""
        incident = self.incidents[row, place]
        if incident["phase"] > Phase.SILENT:
            incident["phase"], incident["stalled"] = Phase.SILENT, math.inf if accept else incident["stalled"]

    @property
    def fixed(self) -> bool:
        """Whether ε is the one that was given."""
        return is_fixed(self._limits)

    def forecasters(self, row: int) -> Array | None:
        """A key's, for each feature, once they are believed."""
        if self.seats and (seat := seat_of(self.seats, self.keys[row], row)) >= 0:
            return self.seats.forecasters[seat] if self.seats.seats[seat]["count"] >= READY else None
        return None

    def progress(self, row: int = 0) -> float:
        """How much of a key's warm-up is done, from 0 to 1."""
        if self.keys[row]["warm"]:
            return 1.0
        return min(int(self.keys[row]["count"]) / self.warm_up, 1.0 if self.density.is_ready(row) else 0.99)

    def limit(self, row: int = 0) -> float:
        """The score above which a key's event is anomalous, unless ε is fixed."""
        return limit_of(self._limits, self.keys[row], self.forecasters(row) is not None)

    def log_epsilon(self, row: int = 0) -> float:
        """A key's threshold on the log density; NaN during warm-up, unless it is fixed."""
        if self.fixed:
            return self._limits.log_epsilon
        if self.progress(row) < 1:
            return math.nan
        if (forecasters := self.forecasters(row)) is not None:
            return float(errors.log_density(forecasters, self.limit(row)))
        return self.density.log_density_at(row, self.limit(row))

    def absorb(self, rows: Ints, other: "Detector", their_rows: Ints) -> None:
        """Add what `other` learned of its rows to these rows. A key's peaks are taken from whichever saw more of it."""
        if not (isinstance(self.density, Gaussian) and isinstance(other.density, Gaussian)):
            raise TypeError("only Gaussians can be merged")
        self.density.absorb(rows, other.density, their_rows)
        mine, theirs = self.keys[rows], other.keys[their_rows]
        merged = np.where(theirs["count"] > mine["count"], theirs, mine)
        merged["count"], merged["warm"] = mine["count"] + theirs["count"], mine["warm"] | theirs["warm"]
        merged["busy"] = mine["busy"] | theirs["busy"]
        self.keys[rows] = merged
        for name in ("missing", "confusion"):
            self.totals[name] += other.totals[name]
        if other.totals["moves"] + other.totals["labels"] > self.totals["moves"] + self.totals["labels"]:
            for name in ("log_factor", "factor", "moves", "from_labels", "labels"):
                self.totals[name] = other.totals[name]
        self._count_warm()

    def _forget(self, rows: Ints) -> None:
        self.totals["warm"] -= np.count_nonzero(self.keys["warm"][rows])

    def _count_warm(self) -> None:
        self.totals["warm"] = np.count_nonzero(self.keys["warm"][: self.density.axes.key.used])

    def _resume(self) -> None:
        self._count_warm()
        if not self._labelled.size:
            self.totals["from_labels"] = math.nan
        if self._stored_ask != self._asked:
            self.totals["log_factor"], self.totals["factor"], self.totals["moves"] = 0, 1, 0
        if self.seats and self.seat_axis:
            room = self.seats.room[0]
            room["used"], room["keys"] = self.seat_axis.used, min(room["keys"], self.density.axes.key.used)

    def _run(self, x: ArrayLike, times: ArrayLike | None, learning: bool) -> Verdicts:
        table = np.require(x, np.float64, ["C", "W", "E"])
        if table.ndim != 2 or table.shape[1] != self.density.features:
            raise ValueError(f"expected an array of shape (rows, {self.density.features}), and got {table.shape}")
        rows = np.zeros(len(table), np.int64)
        at = rows if times is None else np.array(times, np.int64)
        if at.shape != rows.shape:
            raise ValueError(f"expected {len(rows)} times, and got an array of shape {at.shape}")
        verdicts = self.verdicts(len(table))
        for _ in self.watch(Stream(table, rows, at, at, at), verdicts, learning):
            pass
        return verdicts
