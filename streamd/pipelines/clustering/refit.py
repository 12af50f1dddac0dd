"""One refit: clean the sample, PCA, k-means, and numbers that carry on from the last refit."""

from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment

from streamd.compiled import Array, Floats, Ints
from streamd.learn.kmeans import KMeans, elbow, least_gap
from streamd.learn.pca import PCA
from streamd.pipelines.clustering.segments import Segments, on_plane

MOST_AUTOMATIC = 12
"""The most clusters that the elbow chooses."""
POINTS = 500
"""How many rows are kept for a chart."""
_ELBOW_ROWS = 1024  # it fits every k, so it sees only some rows
_QUICK_ROUNDS = 10  # enough from a good start, or to compare one k with the next
_ROWS_PER_CLUSTER = 8  # with fewer, chance makes bends of its own
_AS_GOOD = 1.02  # the last partition is kept while it costs less than this many times the best
_TRIMMED, _LEAST_TO_TRIM = 200, 8  # one value in 200 at each end; of a handful, none can be called absurd
_DONORS = 256  # rows that missing values are taken from, each of which is compared with every row that lacks one
_PRIOR = 0.01  # makes the mean squared difference of two rows 1 if they have no feature in common
_GOLDEN = 0.6180339887498949  # 1/φ, whose multiples fall into no short cycle


def refit(sample: Floats, clusters: int | None, variance: float, last: Segments | None) -> Segments | str:
    """New segments, or why there can be none. With no `clusters`, the elbow chooses."""
    if len(sample) < (needed := max(clusters or 0, 2)):
        return f"a refit needs at least {needed} events, and there are {len(sample)}"
    known = ~np.isnan(sample).all(axis=0)
    table = _fill_gaps(_without_absurd_values(np.where(known, sample, 0.0)))
    if (table == table[0]).all():
        return f"the {len(sample):,} sampled events are all alike"

    pca = PCA(variance).fit(table)
    if last:
        shared = min(len(pca.components), len(last.components))
        pca.components[:shared][(pca.components[:shared] * last.components[:shared]).sum(axis=1) < 0] *= -1
    projection = pca.transform(table)
    best, curve = (KMeans(clusters).fit(projection), []) if clusters else _fit_at_elbow(projection, last)
    if last and len(last.numbers) == best.clusters:
        centres = np.where(np.isnan(last.mean), pca.mean, last.centres * last.scale + last.mean)
        carried_on = KMeans(best.clusters, centres=pca.transform(centres), iterations=_QUICK_ROUNDS).fit(projection)
        best = carried_on if carried_on.cost < _AS_GOOD * best.cost else best

    used, labels, sizes = np.unique(best.labels, return_inverse=True, return_counts=True)
    numbers = _number(labels, sizes, last.place(table).cluster if last else None)
    order = np.argsort(numbers)
    return Segments(
        mean=np.where(known, pca.mean, np.nan),
        scale=pca.scale,
        components=pca.components,
        explained=pca.explained[: len(pca.components)],
        centres=best.centres[used[order]] @ pca.components,
        numbers=numbers[order],
        sizes=sizes[order],
        elbow=np.array(curve, np.float64),
        points=_some(np.column_stack([on_plane(projection), numbers[labels]]), POINTS),
    )


def _some(rows: Array, most: int) -> Array:
    """Scattered rows. Every nth would miss most hosts of a stream in which they take turns."""
    return rows[np.argsort(np.arange(len(rows)) ** 2 * _GOLDEN % 1)[:most]]


def _without_absurd_values(table: Floats) -> Floats:
    """A value far outside the middle 99% of its feature becomes missing: it would flatten the rest to one point."""
    ordered, present = np.sort(table, axis=0), (~np.isnan(table)).sum(axis=0)
    trimmed = np.where(present < _LEAST_TO_TRIM, 0, np.maximum(present // _TRIMMED, 1))
    low, high = np.take_along_axis(ordered, np.stack([trimmed, present - 1 - trimmed]), axis=0)
    return np.where((table < low - (high - low)) | (table > high + (high - low)), np.nan, table)


def _fill_gaps(table: Floats) -> Floats:
    """Take each missing value from a similar row. Filling in the mean would make a false cluster there."""
    gaps = np.isnan(table)
    if not gaps.any():
        return table
    low, high = np.nanmin(table, axis=0), np.nanmax(table, axis=0)
    scaled = np.nan_to_num((table - low) / np.where(high > low, high - low, 1.0))
    needy, donors = np.flatnonzero(gaps.any(axis=1)), _some(np.arange(len(table)), _DONORS)
    has, offers = 1.0 - gaps[needy], 1.0 - gaps[donors]
    # The mean squared difference over the features that both rows have.
    squares = scaled[needy] ** 2 @ offers.T + has @ scaled[donors].T ** 2 - 2 * scaled[needy] @ scaled[donors].T
    unlike = (squares + _PRIOR) / (has @ offers.T + _PRIOR)

    filled = table.copy()
    for feature in np.flatnonzero(gaps.any(axis=0)):
        lacking, able = gaps[needy, feature], ~gaps[donors, feature]
        if able.any():
            filled[needy[lacking], feature] = table[donors[able], feature][unlike[lacking][:, able].argmin(axis=1)]
        else:
            filled[needy[lacking], feature] = np.nanmedian(table[:, feature])
    return filled


def _fit_each_number(rows: Floats) -> list[KMeans]:
    """Quick fits of 1, 2, 3 … clusters. The elbow needs three."""
    fits = [KMeans(1, starts=1).fit(rows)]
    for k in range(2, min(MOST_AUTOMATIC + 1, max(len(rows) // _ROWS_PER_CLUSTER, 3), len(rows)) + 1):
        # Random starts often miss a small group. The row that was served worst is likely to be in it.
        worst = rows[((rows - fits[-1].centres[fits[-1].labels]) ** 2).sum(axis=1).argmax()]
        grown = KMeans(k, centres=[*fits[-1].centres, worst], iterations=_QUICK_ROUNDS)
        fits.append(_cheapest(rows, KMeans(k, starts=2, iterations=_QUICK_ROUNDS), grown))
    return fits


def _cheapest(rows: Floats, *models: KMeans) -> KMeans:
    return min((model.fit(rows) for model in models), key=lambda model: model.cost)


def _fit_at_elbow(projection: Floats, last: Segments | None) -> tuple[KMeans, list[float]]:
    """The fit, and the cost with 1, 2, 3 … clusters."""
    rows = _some(projection, _ELBOW_ROWS)
    fits = _fit_each_number(rows)
    costs = [fit.cost for fit in fits]
    # The last number has a claim only if the elbow chose it too, and from as many rows.
    current = len(last.numbers) if last and len(last.elbow) and last.sizes.sum() >= len(rows) else 0
    k = elbow(costs, current, [least_gap(rows, fit) for fit in fits])
    return _cheapest(projection, KMeans(k), KMeans(k, centres=fits[k - 1].centres, iterations=_QUICK_ROUNDS)), costs


def _number(labels: Ints, sizes: Ints, before: Ints | None) -> Ints:
    """A number for each cluster, such that as many rows as possible keep theirs. New ones take the least unused."""
    numbers = np.full(len(sizes), -1)
    if before is not None:
        shared = np.zeros((len(sizes), before.max() + 1))
        np.add.at(shared, (labels, before), 1)
        matched, old = linear_sum_assignment(shared, maximize=True)
        numbers[matched] = old
    unused = (number for number in count() if number not in numbers)
    for cluster in np.argsort(-sizes, kind="stable"):
        if numbers[cluster] < 0:
            numbers[cluster] = next(unused)
    return numbers
