"""The recommender's model: events into its holdings, and its queries and commands."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamd.compiled import Array
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.model import EVENTS, Model, Status
from streamd.engine.results import Results
from streamd.engine.step import Job, Step
from streamd.errors import NotFoundError
from streamd.events.batch import Events
from streamd.events.texts import Texts, present
from streamd.learn.recommender.ratings import PREDICTED
from streamd.learn.recommender.scale import RatingScale
from streamd.pipelines.recommender.actions import ActionTable
from streamd.pipelines.recommender.catalogue import Catalogue
from streamd.pipelines.recommender.filters import Wanted
from streamd.pipelines.recommender.holdings import Doings, Holdings
from streamd.pipelines.recommender.lists import Answer, Lists
from streamd.pipelines.recommender.quality import TOP, Quality
from streamd.pipelines.recommender.settings import RecommenderSettings
from streamd.state import Store

_RARITY_WITHOUT_RANKER = 8
"""Samples are this many times rarer then: a list costs more to make, and an event less to learn."""


class RecommenderModel(Model):
    def __init__(self, settings: RecommenderSettings, store: Store, stage: Stage) -> None:
        self._settings, self._personal = settings, settings.personal_fields()
        self.holdings = Holdings(settings, store)
        self.quality = Quality(store.scope("quality"))
        self.opinions = RatingScale(store.scope("opinions"), settings.scale)
        """Tells likes from dislikes."""
        self.unrated = 0
        store.attributes(self, unrated=int)
        self.top = 0
        """If set, each result lists this many items: what its user would have been served just before."""
        self._lists, self._actions = Lists(self.holdings), ActionTable(settings)
        self._catalogues = {name: Catalogue(self.holdings, name, each) for name, each in settings.catalogues.items()}

    def learn(self, name: str, frame: Frame, step: Step) -> Iterable[Job[Any]]:
        if name != EVENTS:
            self._catalogues[name].learn(frame.events, step)
            return ()
        events, doings = self._select(frame, step)
        if self._settings.rating:
            doings.pulls[self.opinions.dislikes(doings.ratings)] = 0
            self.unrated += 0 if self._settings.action else int(np.count_nonzero(np.isnan(doings.ratings)))
        users, predictions, tops, start = events.texts[self._settings.user], np.empty(len(events)), [], 0
        while start < len(events):  # in one piece, but for the events before which a list is made
            if self.quality.events == self.quality.next_sample:
                self._sample(users.slice(start, 1), doings.items.slice(start, 1))
            if self.top and doings.items[start].is_valid:
                top = self._lists.top(int(self.holdings.people.find(users.slice(start, 1))[0]), self.top)
                tops.append(self.holdings.items.ids.names(top.tolist()))
            size = 1 if self.top else min(self.quality.next_sample - self.quality.events, len(events) - start)
            said = self.holdings.learn(doings.cut(part := slice(start, start := start + size)))
            self.quality.add_events(said)
            predictions[part] = said[:, PREDICTED]

        if step.wants_results and len(acted := np.flatnonzero(present(doings.items))):
            columns: dict[str, Array | list[Any]] = {"prediction": predictions[acted]}
            learned = events if len(acted) == len(events) else events.take(acted)
            step.results.append(Results(learned, columns | {"top": tops} if self.top else columns))
        return ()

    def predict(self, frame: Frame) -> Results:
        users = self.holdings.people.find(frame.events.texts[self._settings.user])
        items = self.holdings.items.ids.find(frame.events.texts[self._settings.item])
        return Results(frame.events, {"prediction": self.holdings.predict(users, items)})

    def status(self) -> Status:
        holdings, users = self.holdings, len(self.holdings.people)
        status = Status(users, {"users": users, "items": len(holdings.items.ids)})
        status.counts = {
            "evicted_keys": holdings.people.ids.evicted + holdings.histories.blocks.evicted,
            "evicted_items": holdings.items.ids.evicted,
            "dropped_history": int(holdings.histories.arrays.dropped[0]),
            "missing_values": self.unrated,
        }
        if holdings.ratings:
            status.parameters["mean_rating"] = holdings.ratings.mean
            status.quality["rmse"] = self.quality.rmse()
        status.quality["hit_at_10"] = self.quality.hit_rate()
        return status

    def people(self) -> list[str]:
        return self.holdings.people.ids.names(self.holdings.people.ids.live().tolist())

    def aliases(self, person: str) -> list[str]:
        return self.holdings.people.aliases(person)

    def rehearse(self) -> None:
        # Made-up events may all have been skipped for their action, so this makes its own.
        ids, ones = pa.array(list("abcdefgh")), np.ones(8, np.int64)
        doings = Doings([ids] * len(self._personal), ids, np.ones(8), ones, ones > 0, ones)
        self.quality.add_events(self.holdings.learn(doings))
        for catalogue in self._catalogues.values():
            catalogue.rehearse(ids)
        fields, features = self._settings.category_fields, self._settings.item_features
        self.query_recommendations(
            "a", ["b"], any=[f"{path}:a" for path in fields], min=[f"{path}:0" for path in features]
        )
        self.query_recommendations("a")
        self.query_similar("a")
        self.query_together("a")
        self.holdings.people.forget("a")
        self.holdings.items.evict(self.holdings.items.ids.oldest(1))

    def query_recommendations(self, user: str | None = None, items: Sequence[str] = (), **wanted: Any) -> Answer:
        """For a user, or else a visitor, who has just liked `items`; with neither, popular items. See `Wanted`."""
        row = -1 if user is None else int(self.holdings.people.find([user])[0])
        return self._lists.for_user(row, items, Wanted(**wanted))

    def query_similar(self, item: str, **wanted: Any) -> Answer:
        return self._lists.similar(item, Wanted(**wanted))

    def query_together(self, item: str, **wanted: Any) -> Answer:
        return self._lists.together(item, Wanted(**wanted))

    def query_item(self, item: str) -> dict[str, Any]:
        return {
            "item": item,
            "available": not self.holdings.content.arrays.withdrawn[:, self._lists.row_of(item)].any(),
        }

    def query_user(self, user: str) -> dict[str, Any]:
        if (row := int(self.holdings.people.find([user])[0])) < 0:
            raise NotFoundError("the pipeline has not seen this user")
        return {"user": user, "history": len(self.holdings.histories.of(row))}

    def command_forget(self, step: Step, user: str) -> dict[str, bool]:
        """An unknown user is no error, so the request can be repeated."""
        return {"forgotten": self.holdings.people.forget(user)}

    def _select(self, frame: Frame, step: Step) -> tuple[Events, Doings]:
        """The events to learn. One whose action is skipped, such as a login, may still name both of a user's ids."""
        settings, events = self._settings, frame.events
        ratings = np.array(frame.numbers[settings.rating]) if settings.rating else np.full(len(events), np.nan)
        items, (pulls, hidden) = events.texts[settings.item], self._actions.read(events)
        kept, skipped = pulls >= 0, pulls < 0
        step.skipped += int(np.count_nonzero(skipped))
        for faulty, reason in self._actions.faults(events, ratings):
            step.reject(events, np.flatnonzero(faulty & kept), reason)
            kept &= ~faulty
        if not kept.all():
            joins = skipped & (len(self._personal) > 1)
            for path in self._personal:
                joins &= present(events.texts[path])
            rows, ratings[skipped] = np.flatnonzero(kept | joins), np.nan
            items = items.take(pa.array(rows, mask=skipped[rows]))
            events, ratings, pulls, hidden = events.take(rows), ratings[rows], pulls[rows], hidden[rows]
        return events, Doings(
            [events.texts[path] for path in self._personal], items, ratings, pulls, hidden, events.time
        )

    def _sample(self, user_id: Texts, item_id: Texts) -> None:
        if item_id.null_count:
            self.quality.next_sample += 1
            return
        user, item = int(self.holdings.people.find(user_id)[0]), int(self.holdings.items.ids.find(item_id)[0])
        hit = item in self._lists.top(user, TOP).tolist()
        baseline_hit = item in self._lists.baseline(user, TOP).tolist()
        rarity = 1 if self._settings.ranker else _RARITY_WITHOUT_RANKER
        self.quality.add_sample(hit, baseline_hit, len(self.holdings.items.ids), rarity)
