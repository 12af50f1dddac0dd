"""Principal component analysis: the few directions that hold most of the variance."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from streamd.compiled import Floats
from streamd.learn.tables import finite_table

_ROUNDING = 1e-12  # the shares of the variance may sum to just under 1
_LARGE = 0.9  # of the largest entry: which of two equal ones is the larger would be up to rounding


class PCA:
    """Standardises z = (x − μ)/s, and keeps the fewest eigenvectors U of z's covariance that hold `variance` of it.

    The projection is z·Uᵀ. After `fit`, `components` is U, (k, d), each signed so that its first large entry is
    positive; `explained` is the share of the variance along each of all d eigenvectors, largest first.

    >>> PCA().fit([[1, 10], [2, 20], [3, 30]]).components.round(3).tolist()
    [[0.707, 0.707]]
    """

    mean: Floats
    scale: Floats
    components: Floats
    explained: Floats

    def __init__(self, variance: float = 0.99) -> None:
        if not 0 < variance <= 1:
            raise ValueError(f"`variance` must be above 0 and at most 1, and is {variance}")
        self.variance = variance

    def fit(self, x: ArrayLike) -> Self:
        """Learn from an (n, d) array that has at least two different rows."""
        table = finite_table(x)
        varies = (table != table[:1]).any(axis=0)
        if not varies.any():
            raise ValueError("PCA needs at least two different rows")
        # In units of a power of two, which is exact, no square overflows or vanishes.
        unit = np.ldexp(1.0, np.frexp(np.abs(table).max(axis=0))[1] - 1)
        table = table / unit
        mean = np.where(varies, table.mean(axis=0), table[0])
        scale = np.where(varies, table.std(axis=0, ddof=1), 1.0)
        z = (table - mean) / scale
        values, vectors = np.linalg.eigh(z.T @ z)
        values = np.maximum(values[::-1], 0)
        self.mean, self.scale, self.explained = mean * unit, scale * unit, values / values.sum()

        kept = int(np.searchsorted(self.explained.cumsum(), self.variance - _ROUNDING)) + 1
        components = vectors.T[::-1][:kept]
        large = np.abs(components) > _LARGE * np.abs(components).max(axis=1, keepdims=True)
        signs = np.sign(np.take_along_axis(components, large.argmax(axis=1, keepdims=True), axis=1))
        self.components = np.ascontiguousarray(components * signs)
        return self

    def transform(self, x: ArrayLike) -> Floats:
        """(n, k): each row's projection."""
        self._check_fitted()
        return (finite_table(x, len(self.mean)) - self.mean) / self.scale @ self.components.T

    def inverse_transform(self, projection: ArrayLike) -> Floats:
        """(n, d): the reconstruction of each projection, in the original units."""
        self._check_fitted()
        return finite_table(projection, len(self.components)) @ self.components * self.scale + self.mean

    def _check_fitted(self) -> None:
        if not hasattr(self, "components"):
            raise ValueError("call `fit` first")
