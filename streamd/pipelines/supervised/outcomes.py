"""How each entity's recent events turned out, as features of its next one. A label counts from when it arrives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamd.compiled import Flags, Floats, Ints
from streamd.engine.features.entities import LARGEST, at_half_lives
from streamd.engine.features.settings import HALF_LIVES, TRENDS
from streamd.engine.features.tallies import Tallies, Tally, entity_ids
from streamd.events.batch import Events
from streamd.state import Store


class Reports(NamedTuple):
    """How some earlier events turned out, in the order in which that became known."""

    ids: Ints
    times: Ints
    outcomes: Floats
    before: Ints
    """The event of the batch before which each counts."""


class Outcomes:
    """The fading mean of each outcome: of a class's indicator, which is its rate, or of a number.

    If the outcome is `presumed` to be zero until a label says otherwise, the mean is over all the entity's events and
    the one at hand, and not only the labelled ones. The labels are then reports of something rare, so their `total`
    is given too, and how `recent` they are: its share of the total at the next half-life.
    """

    def __init__(self, store: Store, fields: Sequence[str], outcomes: Sequence[str], presumed: bool) -> None:
        self.fields, self._presumed = fields, presumed
        amounts = ["events" if presumed else "labels", *(f"sum {outcome}" for outcome in outcomes)]
        self._tallies = [Tallies(store.scope(field), amounts, 0.25 / len(fields)) for field in fields]
        measures = {"mean": HALF_LIVES} | ({"total": HALF_LIVES, "recent": HALF_LIVES[TRENDS]} if presumed else {})
        self.columns = [
            column._replace(input=f"{field}.outcomes")
            for field in fields
            for outcome in outcomes
            for measure, lives in measures.items()
            for column in at_half_lives(f"{field}.{outcome}_{measure}", lives=lives)
        ]

    def ids(self, events: Events) -> Ints:
        """(n, fields)."""
        ids = np.empty((len(events), len(self.fields)), np.int64)
        for place, field in enumerate(self.fields):
            ids[:, place] = entity_ids(events.texts[field])
        return ids

    def add_events(self, ids: Ints, times: Ints, clock: Ints, outcomes: Floats, *late: Reports) -> Floats:
        """The features of events, each taken before it. `outcomes` is (n, outcomes), NaN where yet to be known."""
        events = ids, times, clock, _amounts(self._presumed | ~np.isnan(outcomes[:, 0]), outcomes)
        if not (late := tuple(each for each in late if len(each.ids))):
            return self._features(self._add(*events))
        order = np.concatenate([*(each.before for each in late), np.arange(len(ids))]).argsort(kind="stable")
        merged = (np.concatenate(parts)[order] for parts in zip(*map(self._as_added, late), events, strict=True))
        return self._features(self._add(*merged))[order >= len(order) - len(ids)]

    def add_reports(self, reports: Reports) -> None:
        self._add(*self._as_added(reports))

    def read(self, ids: Ints, times: Ints) -> Floats:
        return self._features([tallies.read(own, times) for tallies, own in self._by_field(ids)])

    def _as_added(self, reports: Reports) -> tuple[Ints, Ints, Ints, Floats]:
        ids, times, outcomes, _ = reports
        return ids, times, times, _amounts(np.full(len(ids), not self._presumed), outcomes)

    def _add(self, ids: Ints, times: Ints, clock: Ints, amounts: Floats) -> list[Tally]:
        return [tallies.add(own, times, clock, amounts) for tallies, own in self._by_field(ids)]

    def _by_field(self, ids: Ints) -> list[tuple[Tallies, Ints]]:
        return list(zip(self._tallies, ids.T.copy(), strict=True))

    def _features(self, tallies: list[Tally]) -> Floats:
        features = []
        for sums, _ in tallies:
            totals = sums[:, 1:]
            measures = [_ratio(totals, sums[:, :1] + self._presumed, np.nan)]
            if self._presumed:
                recent = _ratio(totals[..., :-1], np.abs(totals[..., 1:]), 0.0)[..., TRENDS.start :]
                measures += [np.sign(totals) * np.log1p(np.abs(totals)), recent]
            features.append(np.concatenate(measures, 2))
        return np.hstack(features).reshape(-1, len(self.columns))


def _ratio(part: Floats, whole: Floats, of_nothing: float) -> Floats:
    ratios = np.full(part.shape, of_nothing)
    np.divide(part, whole, out=ratios, where=~(whole < 1 / LARGEST))
    return ratios


def _amounts(weights: Flags, outcomes: Floats) -> Floats:
    return np.column_stack([weights, np.nan_to_num(outcomes).clip(-LARGEST, LARGEST)])
