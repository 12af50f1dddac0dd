"""Fits a mixture of Gaussians to a sample that may hold outliers."""

from typing import NamedTuple

import numpy as np

from streamd.learn.anomaly.distance import LOG_2PI, gap
from streamd.learn.compiled import Flags, Floats, Ints
from streamd.learn.kmeans import kmeans

MAIN, MINOR = 8, 4
"""The most components for the likeliest rows, and for modes among the rest."""
COMPONENTS = MAIN + MINOR
TRIMMED = 0.25
"""The share of rows that the main components leave out, lest a cluster of outliers become one of them."""
RARE = 0.02
"""A cluster with less than this share of the rows is no mode."""
SHRINKAGE = 0.5


class Components(NamedTuple):
    means: Floats
    deviations: Floats
    whiteners: Floats
    log_peaks: Floats
    median: float
    """Of the sample's log densities."""
    tenth: float
    """Their 10th percentile."""


def fit_components(sample: Floats, seed: int) -> Components:
    """`sample` is (n, d), with NaN where a value is missing."""
    points, origin, scale = _standardise(sample)
    varied = scale > 0
    points, size = np.ascontiguousarray(points[:, varied]), sample.shape[1]
    if varied.any():
        means, covariances, log_weights, log_p = _fit(points, seed)
    else:
        means, covariances, log_weights, log_p = np.zeros((1, 0)), np.zeros((1, 0, 0)), np.zeros(1), np.zeros(1)

    inverse_roots, log_peaks = _invert(covariances)
    full_means, deviations = np.tile(origin, (len(means), 1)), np.tile(scale, (len(means), 1))
    full_means[:, varied] += means * scale[varied]
    deviations[:, varied] *= np.sqrt(np.einsum("kjj->kj", covariances))
    whiteners = np.zeros((len(means), size, size))
    whiteners[np.ix_(range(len(means)), varied, varied)] = inverse_roots / scale[varied, None]
    log_scale = np.log(scale[varied]).sum()
    tenth, median = np.sort(log_p)[[len(log_p) // 10, len(log_p) // 2]] - log_scale
    return Components(full_means, deviations, whiteners, log_peaks + log_weights - log_scale, median, tenth)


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


def _fit(points: Floats, seed: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Means, covariances, log weights, and each row's log density."""
    kept = _likeliest(points)
    core = points[kept]
    spread = np.sqrt(core.var(axis=0) + 1e-3)
    labels = kmeans(core / spread, min(MAIN, len(points) // 64), 1, 10, seed)[1]
    means, covariances, rows = _moments(core, labels, None)
    log_weights = np.log(rows / len(points))
    log_p = _log_density(points, means, covariances, log_weights)

    # A mode that was trimmed is still normal, if less so: its typical row scores as the main ones' rare rows do.
    edge = np.sort(log_p[kept])[len(core) // 50]
    far = points[log_p < edge - 3 - points.shape[1] ** 0.5]
    least = max(RARE * len(points), 6)
    if len(far) >= least:
        labels = kmeans(far / spread, min(MINOR, int(len(far) / least / 2) + 1), 1, 10, seed)[1]
        big = np.bincount(labels)[labels] >= least
        if big.any():
            minor = _moments(far[big], labels[big], np.average(covariances, axis=0, weights=rows))
            typical = _invert(minor[1])[1] - points.shape[1] / 2
            weights = np.minimum(np.log(minor[2] / len(points)), edge - typical)
            log_p = np.maximum(log_p, _log_density(points, minor[0], minor[1], weights))
            means, covariances = np.concatenate([means, minor[0]]), np.concatenate([covariances, minor[1]])
            log_weights = np.concatenate([log_weights, weights])
    return means, covariances, log_weights, log_p


def _likeliest(points: Floats) -> Flags:
    """The rows that remain after a few rounds of fitting one Gaussian and dropping the least likely."""
    kept, count = np.ones(len(points), np.bool_), int(len(points) * (1 - TRIMMED))
    for _ in range(4):
        core = points[kept]
        mean = core.mean(axis=0)
        core -= mean
        log_p = _log_density(points, mean[None], _shrink(core.T @ core / len(core))[None], np.zeros(1))
        kept = log_p >= np.partition(log_p, -count)[-count] - 1e-9
    return kept


def _moments(points: Floats, labels: Ints, pooled: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Each cluster's mean, covariance and size. A small cluster's covariance is pulled towards the pooled one."""
    clusters = [points[labels == label] for label in np.flatnonzero(np.bincount(labels))]
    means, rows = np.array([cluster.mean(axis=0) for cluster in clusters]), np.array([len(c) for c in clusters], float)
    scatters = np.array(
        [(centred := cluster - mean).T @ centred for cluster, mean in zip(clusters, means, strict=True)]
    )
    pooled = scatters.sum(axis=0) / len(points) if pooled is None else pooled
    prior = points.shape[1] + 2
    return means, _shrink((scatters + prior * pooled) / (rows + prior)[:, None, None]), rows


def _shrink(covariances: Floats) -> Floats:
    identity = np.eye(covariances.shape[-1])
    return np.asarray(covariances * (1 - SHRINKAGE + SHRINKAGE * identity) + 1e-3 * identity)


def _invert(covariances: Floats) -> tuple[Floats, Floats]:
    """Each component's whitener, and its log density at its mean."""
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(1, 2)
    return whiteners, (np.log(np.einsum("kjj->kj", whiteners)) - 0.5 * LOG_2PI).sum(axis=1)


def _log_density(points: Floats, means: Floats, covariances: Floats, log_weights: Floats) -> Floats:
    best = np.full(len(points), -np.inf)
    for mean, whitener, log_peak, log_weight in zip(means, *_invert(covariances), log_weights, strict=True):
        white = points @ whitener - mean @ whitener
        np.maximum(best, log_peak + log_weight - 0.5 * np.einsum("ij,ij->i", white, white), out=best)
    return best
