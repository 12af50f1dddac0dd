"""The recommender's model: events into the store, and its queries and commands."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamd.engine.model import Model, Status
from streamd.engine.results import Results
from streamd.engine.step import Job, Step
from streamd.errors import InvalidRequestError
from streamd.events.batch import Events
from streamd.learn.compiled import Array, Ints
from streamd.learn.recommender import history
from streamd.learn.recommender.ranker import Actions
from streamd.learn.recommender.ratings import Ratings
from streamd.learn.recommender.scale import RatingScale
from streamd.pipelines.recommender.actions import ActionTable
from streamd.pipelines.recommender.catalogue import learn_catalogue
from streamd.pipelines.recommender.lists import Lists, Wanted
from streamd.pipelines.recommender.quality import Quality
from streamd.pipelines.recommender.settings import CATALOGUE, RecommenderSettings
from streamd.pipelines.recommender.store import Store, marks_of


class RecommenderModel(Model):
    saved = ("store", "quality", "opinions", "unrated")
    erasing_commands = frozenset({"forget"})

    def __init__(self, settings: RecommenderSettings) -> None:
        self._settings = settings
        self.store = Store(settings)
        self.quality = Quality()
        self.opinions = RatingScale(settings.scale)
        """Tells likes from dislikes."""
        self.unrated = 0
        self.top = 0
        """If set, each result lists this many items: what its user would have been served just before."""
        self._lists = Lists(self.store)
        self._actions = ActionTable(settings)

    def learn(self, name: str, events: Events, step: Step) -> Iterable[Job[Any]]:
        if name == CATALOGUE and self._settings.catalogue:
            learn_catalogue(self.store, self._settings.catalogue, events, step)
            return ()
        events, pulls, hidden = self._select(events, step)
        ratings = events.numbers.reshape(-1) if self._settings.rating else np.full(len(events), np.nan)
        if self._settings.rating:
            pulls[self.opinions.dislikes(ratings)] = 0
            self.unrated += 0 if self._settings.action else int(np.count_nonzero(np.isnan(ratings)))
        users, items = events.texts[self._settings.user], events.texts[self._settings.item]
        marks, predictions, tops = marks_of(items), np.full(len(events), np.nan), []

        start = 0
        while start < len(events):  # in one piece, but for the events before which a list is made
            sampled = self.quality.events == self.quality.next_sample
            if sampled or self.top:
                user = int(self.store.find_users(users.slice(start, 1))[0])
            if sampled:
                self._sample(user, int(self.store.items.find(items.slice(start, 1))[0]))
            if self.top:
                tops.append(self.store.items.names(self._lists.for_user(user, Wanted(self.top)).items.tolist()))
            size = 1 if self.top else min(self.quality.next_sample - self.quality.events, len(events) - start)
            part = slice(start, start + size)
            user_rows, new_user = self.store.users.assign(users.slice(start, size))
            item_rows, new_item = self.store.items.assign(items.slice(start, size))
            entries = history.make_entries(marks[part], item_rows, ratings[part], pulls[part], hidden[part])
            actions = Actions(user_rows, new_user, entries, new_item, events.time[part])
            replaced, new_user, features = self.store.ranker.learn(actions, item_rows)
            if model := self.store.ratings:
                described = self.store.rating_features(features)
                said = model.learn(
                    Ratings(user_rows, item_rows, ratings[part], replaced, new_user, new_item, described)
                )
                self.quality.add_ratings(said)
                predictions[part] = said[:, 0]
            self.quality.events += size
            start += size

        if step.wants_results and len(events):
            columns: dict[str, Array | list[Any]] = {"prediction": predictions}
            step.results.append(Results(events, columns | {"top": tops} if self.top else columns))
        return ()

    def predict(self, events: Events) -> Results:
        users = self.store.find_users(events.texts[self._settings.user])
        items = self.store.items.find(events.texts[self._settings.item])
        return Results(events, {"prediction": self.store.predict(users, items)})

    def status(self) -> Status:
        store = self.store
        status = Status(len(store.users), {"users": len(store.users), "items": len(store.items)})
        status.counts = {
            "evicted_keys": store.users.evicted + store.histories.evicted,
            "evicted_items": store.items.evicted,
            "dropped_history": store.histories.dropped,
            "missing_values": self.unrated,
        }
        if store.ratings:
            status.parameters["mean_rating"] = store.ratings.mean
            status.quality["rmse"] = self.quality.rmse()
        status.quality["hit_at_10"] = self.quality.hit_rate()
        return status

    def rehearse(self) -> None:
        for item in self.store.items.names(self.store.items.recent(1)):
            self.query_similar(item)
            self.query_recommendations(items=[item])
        for user in self.store.users.names(self.store.users.recent(1)):
            self.query_recommendations(user)
            self._forget(user)

    def query_recommendations(self, user: str | None = None, items: Sequence[str] = (), **wanted: Any) -> Any:
        """For a user, or for a visitor who has just liked `items`; with neither, popular items. See `Wanted`."""
        if user is None:
            return self._lists.answer(self._lists.for_visitor(items, Wanted(**wanted)))
        if items:
            raise InvalidRequestError("give a `user` or a visitor's `items`, not both")
        row = int(self.store.find_users([user])[0])
        return self._lists.answer(self._lists.for_user(row, Wanted(**wanted)), row)

    def query_similar(self, item: str, **wanted: Any) -> Any:
        return self._lists.answer(self._lists.similar(item, Wanted(**wanted)))

    def command_forget(self, step: Step, user: str) -> dict[str, bool]:
        """Zero the user's id, vector and history. An unknown user is no error, so the request can be repeated."""
        return {"forgotten": self._forget(user)}

    def _forget(self, user: str) -> bool:
        if (row := self.store.users.remove(user)) >= 0:
            self.store.histories.forget(row)
            if self.store.ratings:
                self.store.ratings.users.values[row] = 0
        return row >= 0

    def _select(self, events: Events, step: Step) -> tuple[Events, Ints, Ints]:
        """The events to learn, how much interest each shows, and whether it hides its item."""
        pulls, hidden = self._actions.read(events)
        kept = pulls >= 0
        step.skipped += len(events) - int(np.count_nonzero(kept))
        if scale := self._settings.scale:
            outside = ((events.numbers[:, 0] < scale[0]) | (events.numbers[:, 0] > scale[1])) & kept
            if outside.any():
                reason = f"`{self._settings.rating}` is outside the scale, {scale[0]:g} to {scale[1]:g}"
                step.reject(events, np.flatnonzero(outside), reason)
                kept &= ~outside
        if kept.all():
            return events, pulls, hidden
        return events.take(np.flatnonzero(kept)), pulls[kept], hidden[kept]

    def _sample(self, user: int, item: int) -> None:
        hit = item in self._lists.for_user(user, Wanted(10)).items.tolist()
        baseline_hit = item in self._lists.baseline(user, 10).tolist()
        # Without the ranker, a list costs more to make, and an event less to learn.
        self.quality.add_sample(hit, baseline_hit, len(self.store.items), rarity=1 if self._settings.ranker else 8)
