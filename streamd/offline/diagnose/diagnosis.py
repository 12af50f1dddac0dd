"""Splits a table 6:2:2 in order, chooses λ and the degree on the middle part, and finds what limits the model."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from streamd.compiled import Floats, Ints
from streamd.offline.diagnose.fits import Fitter
from streamd.offline.diagnose.table import Table
from streamd.pipelines.supervised.learners import LINES
from streamd.pipelines.supervised.settings import SupervisedSettings

PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-5, 1e-6)
MAX_DEGREE = 8
MAX_TERMS = 400
CURVE_POINTS = 8

GAP = 1.25
"""One loss is clearly above another past this ratio."""
GOOD = 0.1
"""A loss below this share of the naive one leaves little to explain."""

Trouble = Literal["bias", "variance", "drift", "none"]
_WORTHWHILE = 0.01
"""A fit beats another only if it saves this share of its loss."""
_TENTHS = (6, 8)
"""Of the rows, where training ends and where validation does. The rest are the test."""
_CURVE_SPAN, _LEAST_ROWS = 50, 6
"""A learning curve starts from this many times fewer rows than it ends with, and from no fewer than these."""


class Parts(NamedTuple):
    training: Ints
    validation: Ints
    test: Ints


@dataclass
class Score:
    """One choice of settings, and its errors: RMSE, or log loss."""

    degree: int
    l2: float
    training: float
    validation: float


@dataclass
class Study(Score):
    test: float
    accuracy: float | None
    """On the test part."""
    trouble: Trouble
    curves: list[dict[str, float]]
    """The errors after training on more and more `rows`."""


@dataclass
class Diagnosis:
    measure: str
    rows: dict[str, int]
    degrees: list[Score]
    """Each degree tried, with its best λ."""
    configured: Study
    best: Study
    naive_test: float
    settings: dict[str, Any]
    remove: list[str]
    """Settings of the pipeline that cannot stay beside these."""
    replaces: str | None
    """The pipeline's model, if it is not the one that was fitted."""
    notes: list[str]


class _Fit(NamedTuple):
    fitter: Fitter
    degree: int
    l2: float
    theta: Floats
    losses: Floats
    """On the validation part."""

    def score(self, parts: Parts) -> Score:
        losses = self.fitter.losses(self.theta, parts.training), self.losses
        return Score(self.degree, self.l2, *(self.fitter.error(part.mean()) for part in losses))

    def beats(self, other: "_Fit") -> bool:
        """By more than chance, and by enough to matter."""
        gains = other.losses - self.losses
        return bool(gains.mean() > max(gains.std() / math.sqrt(len(gains)), _WORTHWHILE * other.losses.mean(), 1e-9))


def diagnose(table: Table, settings: SupervisedSettings) -> Diagnosis:
    count, features = table.numbers.shape
    parts = Parts(*np.split(np.arange(count), [count * tenths // 10 for tenths in _TENTHS]))
    best, degrees = _best_penalty(table, 1, parts), []
    degrees.append(best.score(parts))
    for degree in range(2, MAX_DEGREE + 1 if features else 0):
        # Two degrees may add nothing before a third does: a symmetric shape needs only every other.
        if math.comb(features + degree, degree) > MAX_TERMS or degree > best.degree + 3:
            break
        fit = _best_penalty(table, degree, parts)
        degrees.append(fit.score(parts))
        if fit.beats(best):
            best = fit

    own = _fit(Fitter(table, settings.degree, parts.training), settings.degree, settings.l2, parts)
    paste: dict[str, Any] = {"degree": best.degree, "l2": best.l2}
    notes = list(table.notes)
    replaces = None if settings.model in ("exact", LINES[settings.kind]) else settings.model
    if replaces and "model" in settings.model_fields_set:  # with none, `degree` and `l2` imply the line
        paste = {"model": LINES[settings.kind]} | paste
    if features and len(degrees) == 1:
        notes.append(f"{features} features have too many products to try a higher degree; try `model: auto`")
    return Diagnosis(
        "log loss" if table.classes else "RMSE",
        {name: len(rows) for name, rows in parts._asdict().items()},
        degrees,
        _study(own, best, parts, table),
        _study(best, best, parts, table),
        best.fitter.error(best.fitter.naive_loss(parts.training, parts.test)),
        paste,
        _conflicts(settings, {"model": LINES[settings.kind]} | paste if replaces else paste),
        replaces,
        notes,
    )


def _conflicts(settings: SupervisedSettings, paste: dict[str, Any]) -> list[str]:
    pasted = settings.model_copy(update=paste)
    return pasted.useless() + ["sharded"] * bool(pasted.sharded and pasted.why_not_shardable())


def _fit(fitter: Fitter, degree: int, l2: float, parts: Parts, start: Floats | None = None) -> _Fit:
    theta = fitter.fit(parts.training, l2, start)
    return _Fit(fitter, degree, l2, theta, fitter.losses(theta, parts.validation))


def _best_penalty(table: Table, degree: int, parts: Parts) -> _Fit:
    fitter = Fitter(table, degree, parts.training)
    best = fit = _fit(fitter, degree, PENALTIES[0], parts)
    for l2 in PENALTIES[1:]:
        fit = _fit(fitter, degree, l2, parts, fit.theta)
        if fit.losses.mean() < best.losses.mean():
            best = fit
        elif l2 < best.l2 / 100:
            break
    return best


def _study(fit: _Fit, best: _Fit, parts: Parts, table: Table) -> Study:
    fitter, curves = fit.fitter, []
    fewest = max(len(parts.training) / _CURVE_SPAN, _LEAST_ROWS)
    for size in np.unique(np.geomspace(fewest, len(parts.training), CURVE_POINTS).round()):
        rows = np.linspace(0, len(parts.training) - 1, int(size)).astype(np.int64)
        theta = fit.theta if size == len(parts.training) else fitter.fit(rows, fit.l2)
        training, validation = (fitter.error(fitter.losses(theta, part).mean()) for part in (rows, parts.validation))
        curves.append({"rows": int(size), "training": training, "validation": validation})
    return Study(
        **vars(fit.score(parts)),
        test=fitter.error(fitter.losses(fit.theta, parts.test).mean()),
        accuracy=fitter.accuracy(fit.theta, parts.test) if table.classes else None,
        trouble=_trouble(fit, best, parts),
        curves=curves,
    )


def _trouble(fit: _Fit, best: _Fit, parts: Parts) -> Trouble:
    fitter, validation = fit.fitter, fit.losses.mean()
    training, naive = fitter.losses(fit.theta, parts.training).mean(), fitter.naive_loss(parts.training, parts.training)
    if best.beats(fit) and training > GAP * best.losses.mean():
        return "bias"
    if validation > GAP * training + naive / 1000:
        # Rows held out from among the training rows tell memorising from a stream that has moved on.
        held = parts.training % 4 == 0
        among = fitter.losses(fitter.fit(parts.training[~held], fit.l2, fit.theta), parts.training[held]).mean()
        if among > GAP * training and among - training > (validation - training) / 3:
            return "variance"
        if validation > GAP * among + 2 * fit.losses.std() / math.sqrt(len(fit.losses)):
            return "drift"
    return "bias" if validation > GOOD * naive else "none"
