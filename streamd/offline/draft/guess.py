"""Guesses a pipeline from a sample of events, by its fields' names and values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamd.compiled import Floats
from streamd.errors import StreamdError
from streamd.events.values.ids import spell
from streamd.events.values.times import read_times
from streamd.offline.draft import names
from streamd.offline.draft.anomaly import AnomalyDraft
from streamd.offline.draft.field import NEARLY_ALL, Field, Guess, as_time, fields_of, is_unsettled_date
from streamd.offline.draft.free import BOOKKEEPING, CONSTANT, Free, is_bookkeeping
from streamd.spelling import did_you_mean

_MOST_CLASSES = 20
_MOST_ENTITIES = 4
_RARE = 0.4  # the greatest share of events that a mark of anomalies is set on


class Guesser:
    def __init__(self, events: Sequence[dict[str, Any]], from_topic: bool = False) -> None:
        fields = fields_of(events)
        self.free, self._events, self._from_topic = Free(fields), fields[0].events if fields else 1, from_topic
        self.unsettled_dates = self.free.take_all(filter(is_unsettled_date, self.free))
        """The fields of dates such as 03/04/2026 whose order the sample does not show. They serve in no role."""
        self.time: dict[str, Guess] = {}
        self._times: Floats | None = None

    def take_time(self) -> None:
        """A field that is the same in every event, as the start of an export is, comes last."""
        for field in sorted(self.free, key=lambda field: (field.constant, not field.named(names.TIME))):
            if field.usual and (settings := as_time(field)):
                self.free.take([field])
                times = read_times(field.column, settings["time_format"].value if "time_format" in settings else None)
                self.time, self._times = settings, np.where(np.isfinite(times), times, np.nan)
                return

    def pipeline(self, kind: str | None, target: str | None) -> dict[str, Guess]:
        """The settings but `topic`. `kind` and `target` are the user's choices, if any."""
        free = self.free
        chosen = free.take([field for field in free if target in (field.path, ".".join(field.steps))])
        if target and not chosen:
            raise StreamdError(f"the sample has no field `{target}`{did_you_mean(target, (f.path for f in free))}")
        if target and kind not in (None, "regression", "classification"):
            raise StreamdError("--target is for regression and classification")
        self.take_time()
        free.leave_out(BOOKKEEPING, is_bookkeeping)
        browses = free.named(f"{names.USER}|{names.SESSION}") and free.named(names.ITEM)
        if kind == "recommender" or (not kind and not chosen and browses):
            return self._recommender() | self.time
        if kind == "clustering":
            return {"kind": Guess(kind)} | self.time | self._clustering()
        if kind != "anomaly" and (chosen := chosen or self._target(wanted=bool(kind))):
            return self._supervised(chosen, kind) | self.time
        if kind not in (None, "anomaly"):
            raise StreamdError("no field looks like the one to predict; name it with --target FIELD")
        return AnomalyDraft(free, self._events, self._times, self._from_topic or bool(self.time)).settings(self.time)

    def _clustering(self) -> dict[str, Guess]:
        self.free.leave_out(CONSTANT, lambda field: field.constant)
        if not (features := self.free.take_all(self.free.measurements())):
            raise StreamdError("no field of the sample holds measurements")
        return {"features": Guess(features)}

    def _supervised(self, target: Field, kind: str | None) -> dict[str, Guess]:
        free, few = self.free, target.repeats and len(target.counts) <= _MOST_CLASSES
        classes = not target.numeric or target.binary or (target.whole and few)
        settings = {
            "kind": Guess(kind or ("classification" if classes else "regression")),
            "target": Guess(target.path, "an event without it is predicted, not learned"),
        }
        free.leave_out(CONSTANT, lambda field: field.constant)
        if classes:
            free.leave_out("it may give the answer away", lambda field: field.name.startswith(f"{target.name}_"))
        actors = [
            field for field in free if field.is_id or (field.named(names.USER) and (field.whole or not field.numeric))
        ]
        actors = [f for f in actors if _MOST_CLASSES < len(f.counts) < NEARLY_ALL * len(f.cells)]
        entities = free.take_all(actors[:_MOST_ENTITIES] if self.time or self._from_topic else [])
        inputs = {"features": free.take_all(free.measurements())}
        inputs["categories"] = free.take_all(field for field in free if field.cells and field.repeats)
        inputs["text"] = free.take_all(f for f in free if sum(" " in str(v) for v in f.values) > len(f.values) / 2)
        if not any(inputs.values()):
            raise StreamdError(f"no field of the sample could help to predict `{target.path}`")
        settings |= {name: Guess(paths) for name, paths in inputs.items() if paths}
        return settings | ({"entities": Guess(entities, "each one's recent behaviour is an input")} if entities else {})

    def _recommender(self) -> dict[str, Guess]:
        free = self.free
        ids = [field for field in free if field.cells and not field.named(f"{names.RATING}|{names.ACTION}")]
        visitors = free.named(names.VISITOR)
        users = [field for field in free.named(names.USER) if field not in visitors]
        sessions, others = free.named(names.SESSION), [field for field in ids if not field.named(names.ITEM)]
        user = free.take(users or visitors or sessions or others)
        item = free.take(free.named(names.ITEM) or [field for field in ids if field is not user])
        if not user or not item:
            raise StreamdError("a recommender needs a field for the user and one for the item")
        settings = {"kind": Guess("recommender"), "user": Guess(user.path), "item": Guess(item.path)}
        if users and len(user.cells) < user.events and (visitor := free.take(visitors or sessions)):
            settings["user"] = Guess(f"{user.path} || {visitor.path}", "a visitor's history joins the user's at login")
        if rating := free.take([field for field in free.named(names.RATING) if field.numeric]):
            return settings | {"rating": Guess(rating.path)}
        if action := free.take([field for field in free.named(names.ACTION) if len(field.counts) <= _MOST_CLASSES]):
            # An action with no weight is skipped, as one that names no item must be.
            on_items = [spell(name) for event, name in action.cells.items() if event in item.cells]
            weights = Guess(dict.fromkeys(on_items, 1), "raise those that show more interest")
            return settings | {"action": Guess(action.path), "weights": weights}
        return settings

    def _target(self, wanted: bool) -> Field | None:
        """A `label` that is rarely 1 marks anomalies, and `y` beside `x` is a coordinate."""
        free = self.free
        rare = [f for f in free.named(names.ANOMALOUS) if f.binary and np.nansum(f.numbers) < _RARE * f.events]
        named = [
            field
            for field in free.named(names.TARGET)
            if wanted or not (field in rare or (field.named("y") and free.named("z")) or _is_a_tag(field))
        ]
        last = [f for f in list(free)[1:][-1:] if wanted or (f.named(r"column\d+") and (f.binary or not f.numeric))]
        return free.take([field for field in named[::-1] + last if field.numeric or field.repeats or wanted])


def _is_a_tag(field: Field) -> bool:
    """A metric's labels may well include a `target` or a `class`."""
    return field.steps[0] in ("labels", "tags") and len(field.steps) > 1
