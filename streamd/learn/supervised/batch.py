"""Fits to a whole table at once, on the costs that the online models descend.

    J(θ) = mean cost of h(x) against y + λ/2·‖θ₁…‖²

X has no column of ones: θ₀ is the intercept, and is not regularised. λ is per event, as the setting `l2` is.
"""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from streamd.compiled import Floats
from streamd.learn.supervised.arguments import checked_amount

Method = Literal["newton", "conjugate_gradient", "lbfgs"]

_SCIPY = {"newton": "trust-exact", "conjugate_gradient": "CG", "lbfgs": "L-BFGS-B"}
_GRADIENT_TOLERANCE, _COST_TOLERANCE = 1e-8, 1e-13  # tighter than scipy's, so that the methods agree
_FIRST_RADIUS = 1e3  # in the targets' size: wide, so that Newton's first step is taken whole
_ROUNDING = 1e-9  # a cost that has risen by less than this share has not risen


class Cost(ABC):
    """J over the rows of X, (n, features), and their targets y."""

    def __init__(self, X: ArrayLike, y: ArrayLike, l2: float = 0.0) -> None:
        table, self._y = np.asarray(X, np.float64), np.asarray(y, np.float64)
        if table.ndim != 2 or self._y.shape != table.shape[:1] or not len(table):
            raise ValueError(f"X must be (n, features) and y (n,), but they are {table.shape} and {self._y.shape}")
        if not (np.isfinite(table).all() and np.isfinite(self._y).all()):
            raise ValueError("X and y must be finite")
        self._X = np.column_stack([np.ones(len(table)), table])
        self._l2 = np.append(0, np.full(table.shape[1], checked_amount("l2", l2)))

    def value(self, theta: ArrayLike) -> float:
        return self._value_and_gradient(self._checked(theta))[0]

    def gradient(self, theta: ArrayLike) -> Floats:
        return self._value_and_gradient(self._checked(theta))[1]

    def hessian(self, theta: ArrayLike) -> Floats:
        curvatures = self._terms(self._X @ self._checked(theta))[2]
        hessian: Floats = self._X.T * curvatures @ self._X / len(self._X) + np.diag(self._l2)
        return hessian

    def descend(self, rate: float, steps: int) -> Floats:
        """θ after batch gradient descent from zero."""
        theta = np.zeros(len(self._l2))
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(steps):
                theta -= rate * self.gradient(theta)
            if not self.value(theta) <= self.value(np.zeros(len(theta))) * (1 + _ROUNDING):
                raise ValueError("the cost rose; lower `rate`, or scale the features")
        return theta

    def minimise(self, method: Method = "newton", start: Floats | None = None, steps: int = 1000) -> Floats:
        """The θ of least cost, or the best found in `steps` iterations."""
        if method not in _SCIPY:
            raise ValueError(f"the method must be one of {', '.join(_SCIPY)}")
        options: dict[str, float] = {"maxiter": steps, "gtol": _GRADIENT_TOLERANCE}
        if method == "newton":
            options |= {
                "initial_trust_radius": _FIRST_RADIUS * (1 + self._y.std() + abs(self._y.mean())),
                "max_trust_radius": np.inf,
            }
        elif method == "lbfgs":
            options["ftol"] = _COST_TOLERANCE
        found = optimize.minimize(
            self._value_and_gradient,
            np.zeros(len(self._l2)) if start is None else self._checked(start),
            jac=True,
            hess=self.hessian if method == "newton" else None,
            method=_SCIPY[method],
            options=options,
        )
        return np.asarray(found.x)

    def _checked(self, theta: ArrayLike) -> Floats:
        if np.shape(theta) != self._l2.shape:
            raise ValueError(f"θ must have the shape {self._l2.shape}, with the intercept first")
        return np.asarray(theta, np.float64)

    def _value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        costs, errors, _ = self._terms(self._X @ theta)
        return float(costs.mean() + self._l2 @ theta**2 / 2), errors @ self._X / len(self._X) + self._l2 * theta

    @abstractmethod
    def _terms(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """Each event's cost, and its first and second derivatives by θ·x."""


class SquaredCost(Cost):
    """½(θ·x − y)²."""

    def _terms(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        errors = sums - self._y
        return errors**2 / 2, errors, np.ones(len(sums))


class LogisticCost(Cost):
    """−y·log h − (1 − y)·log(1 − h), where h = 1/(1 + e^(−θ·x)) and y is 0 or 1."""

    def __init__(self, X: ArrayLike, y: ArrayLike, l2: float = 0.0) -> None:
        super().__init__(X, y, l2)
        if not np.isin(self._y, (0, 1)).all():
            raise ValueError("each y must be 0 or 1")

    def _terms(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        h = special.expit(sums)
        return np.logaddexp(0, sums) - self._y * sums, h - self._y, h * (1 - h)
