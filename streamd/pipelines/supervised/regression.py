"""The `regression` kind."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from streamd.compiled import Array, Floats, Ints
from streamd.engine.features.frame import Frame
from streamd.engine.features.stage import Stage
from streamd.engine.model import Measure
from streamd.engine.series import Series
from streamd.learn.supervised.learner import Examples
from streamd.pipelines.supervised.intervals import Intervals
from streamd.pipelines.supervised.model import Supervised
from streamd.pipelines.supervised.quality import RegressionQuality
from streamd.pipelines.supervised.settings import RegressionSettings
from streamd.state import Store

TRIFLE = 1e-3
"""A rise of this share of the naive cost is no drift, although a perfect model's cost hardly varies."""

_ANSWER = np.dtype([("prediction", float), ("lower", float), ("upper", float)])


class Regression(Supervised):
    served_fields: ClassVar[dict[str, Any]] = {"prediction": float}

    def __init__(self, settings: RegressionSettings, store: Store, stage: Stage) -> None:
        super().__init__(settings, store, stage)
        self.quality = RegressionQuality(store.scope("quality"), stage.keys.rows)
        self._intervals = Intervals(store.scope("intervals"), stage.keys.rows)
        self._set_otherwise()

    def show(self, examples: Examples, served: Array, places: Ints) -> None:
        if self.on_series and len(known := np.flatnonzero(~np.isnan(examples.targets))):
            keys = self._stage.keys.texts(examples.rows[known]) if self._stage.keyed else None
            lines = (line[known, None] for line in (examples.targets, *(served[name] for name in _ANSWER.names or ())))
            name = self.settings.target or self.settings.late_target or "target"
            self.on_series(Series(places[known], keys, [name], *lines))

    def _known_targets(self, frame: Frame, path: str) -> Floats:
        return frame.numbers[path].copy()

    def _fixed_target(self, value: Any) -> float:
        return float(value)

    def _outcome_names(self) -> list[str]:
        return ["target"]

    def as_outcomes(self, targets: Floats) -> Floats:
        late = self.settings.late_labels
        return targets[:, None] - float(late.otherwise or 0 if late else 0)

    def _serve(self, examples: Examples) -> Array:
        served = np.empty(len(examples.rows), _ANSWER)
        served["prediction"] = self.learner.run(examples)
        return served

    def _complete(self, examples: Examples, served: Array) -> None:
        self._intervals.bound(examples, served)

    def _subjects(self, served: Array) -> Floats:
        return np.asarray(served["prediction"])

    def _score(self, examples: Examples, subjects: Floats) -> Floats:
        return self.learner.run(examples)

    def _fields(self, served: Array) -> dict[str, Array | list[Any]]:
        return {name: served[name] for name in _ANSWER.names or ()}

    def _costs(self, examples: Examples, served: Array) -> tuple[Floats, Floats]:
        costs, *naive = self.quality.score(examples, served)
        return costs, TRIFLE * np.minimum(*naive)  # one absurd target spoils the mean's cost for good

    def _measures(self) -> dict[str, Measure]:
        return self.quality.measures()

    def _merge_quality(self, shards: Sequence[Self]) -> list[Ints]:
        self.quality.merge([shard.quality for shard in shards])
        self._intervals.merge([shard._intervals for shard in shards])
        return [np.empty(0, np.int64)] * len(shards)

    def _name_outputs(self, weights: list[dict[str, Any]]) -> dict[str, Any]:
        return weights[0]
