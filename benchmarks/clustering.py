"""How well `clustering` recovers known groups on its defaults, through `streamd replay`.

    python -m benchmarks.clustering

The data is generated, or comes with scikit-learn. The peer sees each whole table at once, and is told the true k.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from benchmarks.replaying import replay

EVENTS = 6000
JUDGED = 2000
"""The last events, each placed before it is learned."""


def measure(table, groups):
    """The adjusted Rand index with `clusters: auto`, with the true k, and of the peer."""
    features, k, scores = [f"f{j}" for j in range(table.shape[1])], len(set(groups)), []
    with TemporaryDirectory() as folder:
        file = Path(folder, "events.csv")
        np.savetxt(file, table, delimiter=",", header=",".join(features), comments="")
        for clusters in ("auto", k):
            rows = replay({"kind": "clustering", "features": features, "clusters": clusters}, file).rows
            scores.append(adjusted_rand_score(groups[-JUDGED:], [row["cluster"] for row in rows[-JUDGED:]]))
    peer = KMeans(k, n_init=10, random_state=0).fit_predict(scale(table))
    return [*scores, adjusted_rand_score(groups[-JUDGED:], peer[-JUDGED:])]


def main():
    shapes = product((2, 3, 10), (2, 3, 5, 8))
    blobs = [datasets.make_blobs(EVENTS, d, centers=k, random_state=seed) for seed, (d, k) in enumerate(shapes)]
    results = {f"{len(blobs)} sets of blobs": np.mean([measure(*blob) for blob in blobs], axis=0)}
    for name in ("iris", "wine", "breast_cancer", "digits"):
        table, groups = getattr(datasets, f"load_{name}")(return_X_y=True)
        drawn = np.random.default_rng(0).integers(0, len(table), EVENTS)
        results[name] = measure(table[drawn], groups[drawn])
    print(f"{'':20}{'auto':>8}{'true k':>8}{'peer':>8}")
    for name, scores in results.items():
        print(f"{name:20}" + "".join(f"{score:8.2f}" for score in scores))


if __name__ == "__main__":
    main()
