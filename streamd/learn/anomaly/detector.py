"""A density, a threshold on it, and the incidents that follow."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from streamd.learn.anomaly import watch as loop
from streamd.learn.anomaly.density import Density, records
from streamd.learn.anomaly.features import FEATURE
from streamd.learn.anomaly.gaussian import Gaussian
from streamd.learn.anomaly.labels import BINS, count_label, labelled_threshold
from streamd.learn.anomaly.tail import TAIL
from streamd.learn.anomaly.threshold import CALIBRATION, Threshold, current, is_labelled, set_rate
from streamd.learn.anomaly.watch import Policy, Stream, Verdicts
from streamd.learn.compiled import Flags, Floats, Ints
from streamd.learn.state import State, Stateful

ONE_A_DAY = 1 / 86_400_000
LOOSEST = 0.01
"""The most false incidents per event that a budget may buy."""
STRICT_PROBATION = 100
"""With a rate per event to keep, a key's warm-up is this much longer, to see its tail first."""


class Detector(Stateful):
    """Learns a density p, and calls an event anomalous when p(x) < ε.

    Give `epsilon`, or let it follow from `rate` (false incidents per event) or `budget` (per millisecond, over all
    keys). With none of them, it is the stricter of one a day and the model's own default.

    >>> from streamd.learn.anomaly import Gaussian
    >>> normal = np.random.default_rng(0).normal(size=(500, 2))
    >>> Detector(Gaussian(2)).partial_fit(normal).predict([[0.5, -1.0], [0.0, 9.0]])
    array([False,  True])
    """

    per_row = ("key_bytes",)
    saved = ("density", "calibration", "pools", "feature_bytes", "labelled", "feedback", "totals", "limits")

    def __init__(
        self,
        density: Density,
        *,
        rate: float | None = None,
        budget: float | None = None,
        epsilon: float | None = None,
        adapt_after: int | None = None,
        rules: Floats | None = None,
    ) -> None:
        self.density, habits = density, density.habits
        self.key_bytes, self.keys = records(density.keys, loop.KEY)
        self.calibration, calibration = records(1, CALIBRATION)
        self.pools, pools = records(2, TAIL)
        self.feature_bytes, self._features = records(density.features, FEATURE)
        self.labelled: Floats = np.zeros((2, BINS))
        self.feedback: Floats = np.zeros((2, BINS))
        self.totals: Ints = np.zeros(loop.CONFUSION + 4, np.int64)
        calibration["from_labels"] = calibration["from_feedback"] = math.nan

        if rate is None and budget is None:
            limits = habits.rate, ONE_A_DAY, habits.least_score
        else:
            limits = rate or LOOSEST, budget or 0.0, 0.0
        self.threshold = Threshold(calibration, pools, self.labelled, *limits)
        self.limits, self._budget = list(limits), self.threshold.budget
        set_rate(calibration[0], *limits)
        rules = np.zeros((density.features, 3)) if rules is None else rules
        log_epsilon = math.nan if epsilon is None else math.log(epsilon)
        probation = habits.probation if rate is None else density.warm_up + STRICT_PROBATION
        self.warm_up = max(density.warm_up, probation)
        self._policy = Policy(
            log_epsilon,
            habits.patience if adapt_after is None else adapt_after,
            probation,
            habits.calm,
            habits.calm_below,
            habits.cumulative,
            strict=rate is not None,
            selective=bool(rules[:, :2].any()),
            rules=rules,
        )
        self._work = np.zeros((2, density.features))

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
        usual = np.full((events if bands else 1, 2, self.density.features), math.nan)
        return Verdicts(score, log_p, np.zeros(events, np.bool_), usual)

    def watch(
        self, stream: Stream, verdicts: Verdicts, learning: bool = True, with_density: bool = True
    ) -> Iterator[tuple[int, int]]:
        """Judge and learn each event. Yields (event, signal) as incidents open and close, before learning more."""
        state = self.density.kernels, self.threshold, self._policy, self.keys, self._features, self.totals, self._work
        at = 0
        while at < len(stream.x):
            at, signals = loop.watch(*state, stream, verdicts, at, learning, with_density)
            if signals == loop.OPENED:
                self.density.mark(int(stream.rows[at]))
            if signals in (loop.EVICTED, loop.OPENED):
                yield at, signals
            elif signals:
                row = int(stream.rows[at - 1])
                if signals & loop.REFIT:
                    self.density.refit(row)
                if signals != loop.REFIT:
                    yield (
                        at - 1,
                        loop.ADAPTED if signals & loop.ADAPTED and self.density.has_moved(row) else loop.RECOVERED,
                    )

    def use_rows(self, rows: int) -> None:
        """Say how many rows hold keys, and so must be saved."""
        self.rows_used = self.density.rows_used = rows

    def share_budget(self, detectors: int) -> None:
        """Spend only a share of the budget, because several detectors have the same one."""
        if self.threshold.budget != self._budget / detectors:
            self.threshold = self.threshold._replace(budget=self._budget / detectors)

    @property
    def fixed(self) -> bool:
        """Whether ε is the one that was given."""
        return not math.isnan(self._policy.log_epsilon) and not is_labelled(self.threshold)

    @property
    def rate(self) -> float:
        """The false incidents per event that the threshold allows now."""
        return float(self.threshold.calibration[0]["rate"])

    def progress(self, row: int = 0) -> float:
        """How much of a key's warm-up is done, from 0 to 1."""
        return (
            1.0
            if self.keys[row]["warm"]
            else min(int(self.keys[row]["count"]) / self.warm_up, 1.0 if self.density.is_ready(row) else 0.99)
        )

    def limit(self, row: int = 0) -> float:
        """The score above which a key's event is anomalous, unless ε is fixed."""
        return float(current(self.threshold, self.keys[row])[0])

    def log_epsilon(self, row: int = 0) -> float:
        """A key's threshold on the log density; NaN during warm-up, unless it is fixed."""
        if self.fixed:
            return self._policy.log_epsilon
        return self.density.log_density_at(row, self.limit(row)) if self.progress(row) == 1 else math.nan

    def give_feedback(self, score: float, real: bool, change: int = 1) -> None:
        """Count (or with a `change` of -1, take back) a verdict on an incident that opened at this score."""
        count_label(self.feedback, score, int(real), change)
        self.threshold.calibration["from_feedback"] = labelled_threshold(self.feedback, True)

    def restore(self, state: State) -> None:
        super().restore(state | {"limits": self.limits})
        if state["limits"] != self.limits:
            set_rate(self.threshold.calibration[0], *self.limits)
            self.feedback[:], self.threshold.calibration["from_feedback"] = 0, math.nan  # the new setting prevails

    def forget_labels(self) -> None:
        self.labelled[:], self.threshold.calibration["from_labels"] = 0, math.nan

    def absorb(self, rows: Ints, other: "Detector", their_rows: Ints) -> None:
        """Add what `other` learned of its rows to these rows. A key's tail is taken from whichever saw more of it."""
        if not (isinstance(self.density, Gaussian) and isinstance(other.density, Gaussian)):
            raise TypeError("only Gaussians can be merged")
        self.density.absorb(rows, other.density, their_rows)
        mine, theirs = self.keys[rows], other.keys[their_rows]
        merged = np.where(theirs["count"] > mine["count"], theirs, mine)
        merged["count"] = mine["count"] + theirs["count"]
        for flag in ("open", "warm"):
            merged[flag] = mine[flag] | theirs[flag]
        self.keys[rows] = merged
        self.totals += other.totals
        self.totals[loop.WARM] = self.keys["warm"][: self.rows_used].sum()
        self.feedback += other.feedback
        if other.threshold.calibration["events"] > self.threshold.calibration["events"]:
            self.calibration[:], self.pools[:] = other.calibration, other.pools
            self.feature_bytes[:] = other.feature_bytes

    def _run(self, x: ArrayLike, times: ArrayLike | None, learning: bool) -> Verdicts:
        table = np.require(x, np.float64, ["C", "W", "E"])
        if table.ndim != 2 or table.shape[1] != self.density.features:
            raise ValueError(f"expected an array of shape (rows, {self.density.features}), and got {table.shape}")
        rows = np.zeros(len(table), np.int64)
        at = rows if times is None else np.array(times, np.int64)
        if at.shape != rows.shape:
            raise ValueError(f"expected {len(rows)} times, and got an array of shape {at.shape}")
        if learning:
            self.use_rows(max(self.rows_used, 1))
        verdicts = self.verdicts(len(table))
        for _ in self.watch(Stream(table, rows, rows > 0, at, at, rows[:0]), verdicts, learning):
            pass
        return verdicts
