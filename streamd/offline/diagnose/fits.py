"""Linear or logistic models of one degree, fitted to some of a table's rows."""

import numpy as np
from scipy import special

from streamd.compiled import Floats, Ints
from streamd.learn.supervised.batch import LogisticCost, Method, SquaredCost
from streamd.learn.supervised.descent import CLASSIFIER_CLIP
from streamd.learn.supervised.features import polynomial_terms
from streamd.learn.supervised.scaling import FENCE, LARGEST, learn_table, scale_table
from streamd.offline.diagnose.table import Table

MAX_TOKENS = 300
"""Only the commonest categories and words get a weight."""
LEAST_L2 = 1e-7
"""With none at all, classes that a line separates have no best fit."""
_NEWTON_WORK = 1e8  # rows × weights², past which L-BFGS is the quicker
_MOST_STEPS = {"newton": 30, "lbfgs": 150}  # a fit that is nearly done ranks the choices just as well


class Fitter:
    """Scales the features as the pipeline would, by what the `training` rows show. A θ is (outputs, 1 + weights)."""

    def __init__(self, table: Table, degree: int, training: Ints) -> None:
        self._classes, self._y, terms = table.classes, table.targets, table.numbers
        if degree > 1:
            factors = scale_table(terms, learn_table(terms[training])) if table.centres_products else terms
            terms = polynomial_terms(factors, degree).clip(-LARGEST, LARGEST)
        limit = CLASSIFIER_CLIP if table.classes else FENCE
        scaled = scale_table(terms, learn_table(terms[training])).clip(-limit, limit)
        tokens, counts = np.unique(table.tokens[training][table.tokens[training] != 0], return_counts=True)
        common = tokens[np.argsort(-counts, kind="stable")[:MAX_TOKENS]]
        self._X = np.column_stack([scaled, *((table.tokens == token).any(1) for token in common)])
        self.unit = 1.0
        """Of the target, which is scaled too."""
        if not table.classes:
            moments = learn_table(self._y[training, None])
            mean, sigma = (float(moments[name][0, 0]) for name in ("mean", "sigma"))
            self.unit = sigma or 1.0
            self._y = scale_table(self._y[:, None], moments)[:, 0] if sigma else self._y - mean

    def fit(self, rows: Ints, l2: float, start: Floats | None = None) -> Floats:
        X, y, l2 = self._X[rows], self._y[rows], max(l2, LEAST_L2)
        quick = len(X) * X.shape[1] ** 2 < _NEWTON_WORK * (1 if self._classes else 100)
        outputs = range(self._classes if self._classes > 2 else 1)
        costs = (LogisticCost(X, y == output, l2) if self._classes else SquaredCost(X, y, l2) for output in outputs)
        method: Method = "newton" if quick else "lbfgs"
        starts = [None] * len(outputs) if start is None else start
        return np.array(
            [cost.minimise(method, at, _MOST_STEPS[method]) for cost, at in zip(costs, starts, strict=True)]
        )

    def losses(self, theta: Floats, rows: Ints) -> Floats:
        """Each row's log loss, or squared error in scaled units."""
        outputs = self._outputs(theta, rows)
        if not self._classes:
            return np.square(outputs[:, 0] - self._y[rows])
        return -np.log(np.maximum(outputs[np.arange(len(rows)), self._y[rows].astype(np.int64)], 1e-9))

    def naive_loss(self, training: Ints, rows: Ints) -> float:
        """The mean loss of a model that ignores the features."""
        if not self._classes:
            return float(np.square(self._y[rows] - self._y[training].mean()).mean())
        counts = np.bincount(self._y[training].astype(np.int64), minlength=self._classes) + 0.5
        return float(-np.log(counts / counts.sum())[self._y[rows].astype(np.int64)].mean())

    def accuracy(self, theta: Floats, rows: Ints) -> float:
        return float((self._outputs(theta, rows).argmax(1) == self._y[rows]).mean())

    def error(self, loss: float) -> float:
        """A mean loss as it is reported: the log loss, or the RMSE."""
        return float(loss if self._classes else self.unit * np.sqrt(loss))

    def _outputs(self, theta: Floats, rows: Ints) -> Floats:
        sums: Floats = theta[:, 0] + self._X[rows] @ theta[:, 1:].T
        if not self._classes:
            return sums
        return np.asarray(special.softmax(special.log_expit(sums if len(theta) > 1 else sums * [1, -1]), axis=1))
