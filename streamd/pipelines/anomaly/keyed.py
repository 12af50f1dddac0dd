"""Everything that a pipeline holds for each key, sized to its memory."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamd.engine.keys import BYTES_PER_KEY, KeyTable
from streamd.errors import StreamdError
from streamd.events.batch import Events
from streamd.learn.anomaly import Detector, Gaussian, Mixture, Series
from streamd.learn.anomaly.density import Density
from streamd.learn.anomaly.transforms import Transforms
from streamd.learn.anomaly.watch import KEY, NEVER, Stream
from streamd.learn.compiled import Floats, Ints
from streamd.learn.state import Stateful
from streamd.pipelines.anomaly.settings import AnomalySettings, Rate

KEYED_SAMPLE = 1024
"""The events that `mixture` keeps for each key, where there may be many keys."""

_DIRECTIONS = {"up": 1, "down": -1, "both": 0}


class KeyedDetector(Stateful):
    saved = ("keys", "transforms", "detector")

    def __init__(self, settings: AnomalySettings, memory: int) -> None:
        transforms = [feature.transform for feature in settings.features]
        needed = _density(settings, 1).bytes_per_key() + Transforms(transforms).memory.nbytes + KEY.itemsize
        if (capacity := memory // (needed + BYTES_PER_KEY)) < 1:
            raise StreamdError(f"one `{settings.model}` model of these features needs {needed:,} bytes; raise `memory`")
        self.keys = KeyTable(min(capacity, 2**30) if settings.key else 1)
        self.transforms = Transforms(transforms, self.keys.capacity)
        rules = [(_DIRECTIONS[feature.direction], feature.min_deviation) for feature in settings.features]
        self.rules: Floats = np.column_stack([np.array(rules, float), self.transforms.codes])
        rate = settings.false_alarm_rate or Rate()
        self.detector = Detector(
            _density(settings, self.keys.capacity),
            rate=rate.per_event,
            budget=rate.per_millisecond,
            epsilon=settings.epsilon,
            adapt_after=NEVER if settings.adapt_after == "never" else settings.adapt_after,
            rules=self.rules,
        )

    def __len__(self) -> int:
        return len(self.keys) or self.detector.rows_used

    def stream(self, events: Events, x: Floats, clock: Ints, labels: Ints | None, learning: bool) -> Stream:
        """The events as the detector takes them. When learning, new keys get rows."""
        if events.key is not None and learning:
            rows, fresh = self.keys.assign(events.key)
        else:
            rows = np.zeros(len(x), np.int64) if events.key is None else self.keys.find(events.key)
            fresh = np.zeros(len(x), np.bool_)
            if events.key is None and not self.detector.rows_used:
                fresh[0 if learning else slice(None)] = True
        if learning:
            self._use_rows(self.keys.rows_used or 1)
        x = self.transforms.apply(x, rows, fresh, events.time, learning)
        return Stream(x, rows, fresh, events.time, clock, np.empty(0, np.int64) if labels is None else labels)

    def merge(self, shards: Sequence[Self]) -> None:
        for shard in shards:
            theirs = shard.keys.live() if len(shard.keys) else np.arange(len(shard))
            rows = theirs
            if len(shard.keys):
                theirs = theirs[self.keys.admits(shard.keys.texts(theirs))]
                rows = self.keys.assign(shard.keys.texts(theirs)).rows
            self._use_rows(self.keys.rows_used or max(len(self), len(shard)))
            self.transforms.memory[rows] = shard.transforms.memory[theirs]
            self.detector.absorb(rows, shard.detector, theirs)

    def _use_rows(self, rows: int) -> None:
        self.transforms.rows_used = rows
        self.detector.use_rows(rows)


def _density(settings: AnomalySettings, keys: int) -> Density:
    features = len(settings.features)
    if settings.model == "series":
        return Series(features, keys)
    if settings.model == "mixture":
        return Mixture(features, keys, sample=KEYED_SAMPLE) if settings.key else Mixture(features, keys)
    return Gaussian(features, keys, full=settings.full_covariance, robust=settings.robust)
