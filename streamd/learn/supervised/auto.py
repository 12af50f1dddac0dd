"""`auto`: a line that learns from every event, boosted trees that are refitted on a sample, and a blend of the two.

The line keeps the tables of the linear models, so a model can change from one to the other and lose nothing. To the
trees, a category is the number of its slot: the common values come first, and a few splits single one out.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from streamd.compiled import Array, Floats
from streamd.learn.supervised.blend import Blend, Scores
from streamd.learn.supervised.descent import MAX_LOGIT
from streamd.learn.supervised.forest import Forest, Trees, walk
from streamd.learn.supervised.learner import Design
from streamd.learn.supervised.linear import Linear, LinearLearner, LogisticLearner
from streamd.learn.supervised.sample import Sample
from streamd.learn.supervised.timetable import Timetable
from streamd.state import Rows, Store

SAMPLE = 32_768
"""The most events that trees are fitted to."""
SAMPLE_CELLS, LEAST_SAMPLE = 4_000_000, 2048
"""With many columns there are fewer, so that a fit stays within seconds."""
BALANCE = 8
"""In a full sample, a class has at most about this many times the events of all others."""
FIRST_ROUNDS, MOST_ROUNDS = 20, 120
TRIAL_EVENTS = 4096
"""The most events on which the last trees are tried, to find how many rounds the next should have."""
LARGEST_INPUT = 1e37
"""Trees take float32."""
LARGEST_SCORE = 1e100
"""Its square is finite."""
LARGEST_RESCALE = 1e6
"""The most by which the blend's losses grow when the trees change their unit, as after an absurd target."""
TRIMMED = 1000
"""One target in this many, at each end, is left out of the range that the others are held to."""


class Unit(NamedTuple):
    """A target is `origin + scale·score`."""

    origin: float = 0.0
    scale: float = 1.0


class Auto(Linear):
    _unit_of_trees: Unit

    @property
    def until_review(self) -> int:
        return self._timetable.review - self._sample.seen

    def review(self, drifted: bool = False) -> Iterator[Callable[[], None]]:
        if self._drop_old_units() or drifted:
            self._timetable.hasten(self._sample.seen)
        if self._timetable.is_due(self._sample.seen):
            yield from self._refit()
        self._timetable.reviewed(self._sample.seen)

    def conclude(self) -> None:
        if self._sample.seen > self._timetable.last:
            for work in self._refit():
                work()
            self._timetable.reviewed(self._sample.seen)

    def _refit(self) -> Iterator[Callable[[], None]]:
        fits: list[tuple[Trees, Unit] | None] = []
        yield lambda: fits.append(self._fit())
        gain = self._blend.gain
        if fits[0]:
            (trees, unit), before = fits[0], self._unit_of_trees
            self._forest.plant(trees)
            self._blend.start(len(trees.leaves), min(before.scale / unit.scale, LARGEST_RESCALE))
            self._unit_of_trees, self._known_tokens = unit, self.vocabulary.rows.used
        self._timetable.refitted(self._sample.seen, self._sample.telling, gain)

    def parameters(self, row: int) -> dict[str, Any]:
        return super().parameters(row) | {"trees": len(self._forest), "refits": self._timetable.refits}

    def _declare(self, store: Store, rows: Rows) -> None:
        super()._declare(store, rows)
        store = store.scope("auto")
        columns = [*self.terms.names, *(f" {name}" for name in self.space.categories)]
        self._forest = Forest(store.scope("forest"), columns)
        self._blend = Blend(store.scope("blend"), self._outputs, self.space.delayed)
        most = min(max(SAMPLE_CELLS // max(len(columns), 1), LEAST_SAMPLE), SAMPLE)
        self._sample = Sample(store.scope("sample"), self.space.classes, share=0.3, most=most, balance=BALANCE)
        self._x = store.array("x", self._sample.rows, self._forest.columns, dtype=np.float32)
        self._restarts = store.array("restarts", self._inputs, dtype=np.uint8)
        self._timetable, self._unit_of_trees, self._known_tokens = Timetable(), Unit(), 0
        store.attributes(self, _timetable=Timetable, _unit_of_trees=Unit, _known_tokens=int)
        store.on_restore(self._welcome_columns)

    def _welcome_columns(self) -> None:
        columns = self._forest.columns
        if set(columns.stored) != set(columns.names):
            self._x[: self._sample.rows.used, columns.added] = np.nan
            self._timetable.hasten(self._sample.seen)

    def _blended(self, design: Design, line: Floats, effects: Floats, targets: Floats) -> Floats:
        """Given the line's scores, and the targets on their scale."""
        x = np.hstack(
            [design.terms.clip(-LARGEST_INPUT, LARGEST_INPUT), design.slots[:, : len(self.space.categories)]],
            dtype=np.float32,
        )
        slots = x[:, self.terms.used :]
        slots[slots < 0] = np.nan
        picked, places = self._sample.offer(design.targets, design.learns)
        self._x[places] = x[picked]
        if not len(self._forest):
            return line
        slots[slots >= self._known_tokens] = np.nan
        scores = Scores(line, effects, *walk(self._forest.trees, x, self._blend.traced))
        return self._blend.run(scores, targets, self.space.classes > 1)

    def _drop_old_units(self) -> bool:
        """Where a column's scale has started again, the sample's earlier values of it would only mislead."""
        moments, used = np.append(self._target_moments[0], self._term_moments[0]), self._sample.rows.used
        changed = np.flatnonzero(moments["restarts"] != self._restarts)
        for place in changed:
            old = self._sample.entries["serial"][:used] <= self._sample.seen - moments["count"][place]
            (self._x[:used, place - 1] if place else self._sample.entries["target"][:used])[old] = np.nan
        self._restarts[:] = moments["restarts"]
        return bool(len(changed))

    def _fit(self) -> tuple[Trees, Unit] | None:
        """None if the sample has nothing to tell apart."""
        from streamd.learn.supervised.boosting import Table, boost

        entries = self._sample.entries[: self._sample.rows.used]
        usable = np.flatnonzero(~np.isnan(entries["target"]))
        usable = usable[entries["serial"][usable].argsort()]
        entries, x = entries[usable], self._x[usable]
        y, unit = self._standardised(entries["target"])
        most = min(self._forest.capacity // self.outputs, MOST_ROUNDS)
        if not (most and x.size and np.ptp(y)):
            return None
        unseen = slice(max(entries["serial"].searchsorted(self._timetable.last, "right"), len(x) - TRIAL_EVENTS), None)
        rounds = self._rounds(x[unseen], y[unseen], entries["weight"][unseen], unit)
        return boost(Table(x, y, entries["weight"], self.classes), min(rounds, most)), unit

    def _rounds(self, x: Array, y: Floats, weights: Floats, unit: Unit) -> int:
        """Some more than were best for the last trees, on the events that came after them."""
        if not len(self._forest) or len((trees := self._forest.trees).base) != self.outputs:
            return FIRST_ROUNDS
        count = len(trees.leaves) // self.outputs * self.outputs
        reached, scores, losses = walk(trees, x, count)[1], np.repeat(trees.base[:, None], len(x), 1), []
        for first in range(0, count, self.outputs):
            at = slice(first, first + self.outputs)
            scores += np.take_along_axis(trees.leaves[at], reached[at], 1)
            losses.append(weights @ self._losses(scores, y, unit))
        best, last = int(np.argmin(losses)) + 1 if losses else 0, len(losses)
        # A quarter more leaves room to grow. One trial is noisy, so the number falls by a fifth at most.
        return max(best * 5 // 4 + 5, last * 4 // 5)

    def _standardised(self, targets: Floats) -> tuple[Floats, Unit]:
        return targets, Unit()

    def _losses(self, scores: Floats, y: Floats, unit: Unit) -> Floats:
        """Of the last trees' scores (outputs, n), given targets in `unit`."""
        raise NotImplementedError


class AutoNumberLearner(Auto, LinearLearner):
    def _step(self, design: Design) -> Floats:  # type: ignore[override]
        effects, (origin, scale) = np.empty((len(design.rows), 1)), self._unit_of_trees
        line = super()._step(design, effects)
        with np.errstate(over="ignore"):
            scores, targets = ((np.array([line, design.targets]) - origin) / scale).clip(-LARGEST_SCORE, LARGEST_SCORE)
        change = self._blended(design, scores[:, None], effects, targets)[:, 0] - scores
        return np.asarray(line + scale * change)

    def _standardised(self, targets: Floats) -> tuple[Floats, Unit]:
        """An absurd target is pulled to within the others' range of them."""
        if len(targets) < 3:
            return np.zeros(len(targets)), Unit()
        trimmed = max(len(targets) // TRIMMED, 1)
        low, high = np.sort(targets.clip(-LARGEST_SCORE, LARGEST_SCORE))[[trimmed, -1 - trimmed]]
        fenced = targets.clip(2 * low - high, 2 * high - low)
        unit = Unit(float(fenced.mean()), float(fenced.std()) or 1.0)
        return (fenced - unit.origin) / unit.scale, unit

    def _losses(self, scores: Floats, y: Floats, unit: Unit) -> Floats:
        origin, scale = self._unit_of_trees
        return np.asarray(np.abs(origin + scale * scores[0] - unit.origin - unit.scale * y))


class AutoClassLearner(Auto, LogisticLearner):
    def _step(self, design: Design) -> Floats:  # type: ignore[override]
        effects = np.empty((len(design.rows), self.outputs))
        chances = super()._step(design, effects)
        line = np.log(chances) if self.outputs > 1 else np.log(chances[:, :1] / chances[:, 1:])
        scores = self._blended(design, line, effects, design.targets)
        if not len(self._forest):
            return chances
        if self.outputs > 1:
            return np.asarray(softmax(scores, axis=1))
        first = 1 / (1 + np.exp(-scores.clip(-MAX_LOGIT, MAX_LOGIT)))
        return np.hstack([first, 1 - first])

    def _add_class(self, number: int) -> None:
        super()._add_class(number)
        if number == 2:
            self._blend.forget()

    def _losses(self, scores: Floats, y: Floats, unit: Unit) -> Floats:
        if len(scores) == 1:
            return np.asarray(np.logaddexp(0, scores[0] * (2 * y - 1)))
        return np.asarray(logsumexp(scores, axis=0) - scores[y.astype(np.int64), np.arange(len(y))])
