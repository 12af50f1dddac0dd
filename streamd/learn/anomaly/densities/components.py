"""Fits a mixture of Gaussians to a sample that may hold outliers."""

import math
from typing import NamedTuple

import numpy as np

from streamd.compiled import Flags, Floats, Ints
from streamd.learn.anomaly.densities.distance import LOG_2PI, gap
from streamd.learn.kmeans import kmeans

MAIN, MINOR = 8, 4
"""The most components for the likeliest rows, and for modes among the rest."""
COMPONENTS = MAIN + MINOR
TRIMMED = 0.25
"""The share of rows that k-means does not see, lest a cluster of outliers become a main component."""
RARE = 0.05
"""A cluster with less than this share of the rows is no mode."""
SHRINKAGE = 0.3
"""The share by which correlations are pulled towards zero."""
CHOICE_ROWS = 512
"""The rows on which the number of components is chosen."""


class Components(NamedTuple):
    means: Floats
    deviations: Floats
    whiteners: Floats
    log_peaks: Floats
    ceilings: Floats
    """The log density at which each component is flattened."""
    median: float
    """Of the sample's log densities."""
    tenth: float
    """Their 10th percentile."""


class _Clusters(NamedTuple):
    means: Floats
    covariances: Floats
    rows: Floats
    whiteners: Floats
    log_peaks: Floats
    """Each one's log density at its mean, weighted by its rows."""

    def squares(self, points: Floats) -> Floats:
        """(k, n): squared Mahalanobis distances."""
        squares = np.empty((len(self.means), len(points)))
        for mean, whitener, out in zip(self.means, self.whiteners, squares, strict=True):
            white = points @ whitener
            white -= mean @ whitener
            np.einsum("ij,ij->i", white, white, out=out)
        return squares

    def log_density(self, points: Floats) -> Floats:
        return np.asarray((self.log_peaks[:, None] - 0.5 * self.squares(points)).max(axis=0))


def chi_squared(terms: int, z: float) -> float:
    """The quantile of χ² that matches a standard normal's z (Wilson and Hilferty)."""
    return terms * (1 - 2 / 9 / terms + z * math.sqrt(2 / 9 / terms)) ** 3


def fit_components(sample: Floats, seed: int) -> Components:
    """`sample` is (n, d), with NaN where a value is missing."""
    points, origin, scale = _standardise(sample)
    varied = np.flatnonzero(scale > 0)
    if len(varied):
        clusters, ceilings, log_p = _fit(np.ascontiguousarray(points[:, varied]), seed)
    else:
        clusters = _gather(points[:, varied], np.zeros(len(points), np.int64))
        ceilings = log_p = clusters.log_peaks

    count, size = len(clusters.means), sample.shape[1]
    means, deviations, whiteners = (
        np.tile(origin, (count, 1)),
        np.tile(scale, (count, 1)),
        np.zeros((count, size, size)),
    )
    means[:, varied] += clusters.means * scale[varied]
    deviations[:, varied] *= np.sqrt(np.einsum("kjj->kj", clusters.covariances))
    whiteners[:, varied[:, None], varied] = clusters.whiteners / scale[varied, None]
    shift = np.log(scale[varied]).sum() + math.log(len(points))
    tenth, median = np.sort(log_p)[[len(log_p) // 10, len(log_p) // 2]] - shift
    return Components(means, deviations, whiteners, clusters.log_peaks - shift, ceilings - shift, median, tenth)


def _standardise(sample: Floats) -> tuple[Floats, Floats, Floats]:
    """Rows in standard deviations from the median, with absurd values pulled in and missing ones at the median."""
    ordered, present = np.sort(sample.T), np.count_nonzero(~np.isnan(sample), axis=0)
    outer = np.minimum(present // 200 + 1, present // 2)
    low, origin, high = ordered[np.arange(len(ordered)), [outer, present // 2, present - 1 - outer]]
    spread = np.array([gap(*ends) for ends in zip(high.tolist(), low.tolist(), strict=True)])
    points = np.clip(sample - origin, low - origin - 2 * spread, high - origin + 2 * spread)
    points[np.isnan(points) | (spread == 0)] = 0
    scale = points.std(axis=0) * np.sqrt(len(points) / np.maximum(present, 1))
    scale[present < 32] = np.nan
    return points / np.where(scale > 0, scale, 1), np.nan_to_num(origin), scale


def _fit(points: Floats, seed: int) -> tuple[_Clusters, Floats, Floats]:
    """The clusters, their ceilings, and each row's log density."""
    core = _likeliest(points)
    main = _gather(core, kmeans(core, _choose_count(core[:: len(core) // CHOICE_ROWS + 1], seed), 1, 10, seed)[1])

    # Trimming cut off each cluster's own tail: give back the rows that plausibly belong to it.
    kept, labels = _plausible(points, main)
    main = _gather(points[kept], labels[kept])
    log_p, ceilings = main.log_density(points), np.full(len(main.means), np.inf)

    far = points[log_p < _quantile(log_p[kept], 0.02) - 3 - math.sqrt(points.shape[1])]
    if (minor := _minor_modes(far, points[kept][:CHOICE_ROWS], main, RARE * len(points), seed)) is None:
        return main, ceilings, log_p
    # A minor mode may be a recurring fault: it raises no alert, but looks no likelier than a main mode's rare rows.
    minor_log_p = minor.log_density(points)
    ceilings = np.append(ceilings, np.full(len(minor.means), _quantile(log_p[log_p >= minor_log_p], 0.01)))
    return _Clusters(*map(np.concatenate, zip(main, minor, strict=True))), ceilings, np.maximum(log_p, minor_log_p)


def _likeliest(points: Floats) -> Floats:
    """The rows that remain after a few rounds of fitting one Gaussian and dropping the least likely."""
    core = points
    for _ in range(4):
        squares = _gather(core, None).squares(points)[0]
        core = points[squares <= _quantile(squares, 1 - TRIMMED) + 1e-9]
    return core


def _plausible(points: Floats, clusters: _Clusters) -> tuple[Flags, Ints]:
    """Which rows are within three sigmas of their likeliest cluster, judging by the median row, and that cluster."""
    size, squares = points.shape[1], clusters.squares(points)
    labels = (clusters.log_peaks[:, None] - 0.5 * squares).argmax(axis=0)
    squares = squares[labels, np.arange(len(points))]
    reach = _quantile(squares, 0.5) * chi_squared(size, 3) / chi_squared(size, 0)
    return squares <= max(reach, _quantile(squares, 1 - TRIMMED)) + 1e-9, labels


def _choose_count(points: Floats, seed: int) -> int:
    """The number of clusters under which the rows are likeliest, less a charge for each."""

    def merit(count: int) -> float:
        # Unshrunk, or it would pay to chop correlated features into pieces, which make their tails look anomalous.
        clusters = _gather(points, kmeans(points, count, 1, 10, seed)[1] if count > 1 else None, shrinkage=0.0)
        charge = count * points.shape[1] + 0.15 * len(points) * math.log(count)
        return float(clusters.log_density(points).sum() - charge)

    return max((count for count in (1, 2, 4, MAIN) if 24 * count <= len(points)), key=merit)


def _minor_modes(far: Floats, usual: Floats, main: _Clusters, least: float, seed: int) -> _Clusters | None:
    """Clusters among the `far` rows that are large enough, and that a gap parts from the `usual` ones."""
    if len(far) < least:
        return None
    labels = kmeans(far, min(MINOR, int(len(far) / least)), 1, 10, seed)[1]
    large = np.bincount(labels)[labels] >= least
    if not large.any():
        return None
    far, pooled = far[large], np.average(main.covariances, axis=0, weights=main.rows)
    kept, labels = _plausible(far, _gather(far, labels[large], pooled))
    minor = _gather(far[kept], labels[kept], pooled)
    apart = np.array([_quantile(squares, 0.02) for squares in minor.squares(usual)]) > chi_squared(far.shape[1], 3)
    return _Clusters(*(part[apart] for part in minor)) if apart.any() else None


def _gather(
    points: Floats, labels: Ints | None, pooled: Floats | None = None, shrinkage: float = SHRINKAGE
) -> _Clusters:
    """A Gaussian for each label, or one for all. A small cluster's covariance is pulled towards the pooled one."""
    groups = [points] if labels is None else [points[labels == label] for label in np.flatnonzero(np.bincount(labels))]
    rows = np.array([len(group) for group in groups], float)
    means = np.array([np.ones(len(group)) @ group for group in groups]) / rows[:, None]
    scatters = np.array([(centred := group - mean).T @ centred for group, mean in zip(groups, means, strict=True)])
    pooled = scatters.sum(axis=0) / len(points) if pooled is None else pooled
    prior, identity = 3 * points.shape[1] + 2, np.eye(points.shape[1])
    covariances = (scatters + prior * pooled) / (rows + prior)[:, None, None]
    within = pooled.diagonal()
    ridge = np.where(within > 1e-24, np.minimum(0.1 * within, 1e-3), 1e-3)
    covariances = covariances * (1 - shrinkage + shrinkage * identity) + np.diag(ridge)
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(1, 2)
    log_peaks = (np.log(np.einsum("kjj->kj", whiteners)) - 0.5 * LOG_2PI).sum(axis=1) + np.log(rows)
    return _Clusters(means, covariances, rows, whiteners, log_peaks)


def _quantile(values: Floats, share: float) -> float:
    place = int(share * len(values))
    return float(np.partition(values, place)[place])
