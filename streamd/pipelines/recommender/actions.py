"""Implicit feedback: how much interest each action shows, and whether it hides the item."""

import numpy as np
import pyarrow as pa

from streamd.engine.keys import KeyTable
from streamd.events.batch import Events
from streamd.events.texts import present
from streamd.learn.compiled import Ints
from streamd.learn.recommender import history
from streamd.pipelines.recommender.settings import RecommenderSettings


class ActionTable:
    def __init__(self, settings: RecommenderSettings) -> None:
        self._path, weights, hiding = settings.action, settings.weights, settings.hide_after
        names = list(dict.fromkeys((*weights, *(hiding or ()))))
        self._names = KeyTable(max(len(names), 1))
        self._names.assign(pa.array(names, pa.string()))
        # Each array has a last place for all other actions, where a pull of -1 means that they are skipped.
        if weights:
            shares = np.array([max(weights.get(name, 0), 0) for name in names]) / max(weights.values())
            self._pulls = np.append(np.ceil(history.STRONGEST * np.sqrt(shares)), -1).astype(np.int64)
        else:
            self._pulls = np.full(len(names) + 1, history.STRONGEST)
        self._hidden = np.array([hiding is None or name in hiding for name in (*names, None)], np.int64)

    def read(self, events: Events) -> tuple[Ints, Ints]:
        """For each event, its pull, or -1 to skip it, and whether it hides its item."""
        if self._path:
            actions = events.texts[self._path]
            rows = np.where(present(actions), self._names.find(actions), -1)
        else:
            rows = np.full(len(events), -1)
        return self._pulls[rows], self._hidden[rows]
