"""The recommender's accuracy on default settings, through `streamd replay --top 10`.

    python -m benchmarks.recommendations DATA_DIR

DATA_DIR/ratings holds movielens.csv and tweetings.csv, each `user,item,rating,timestamp` in time order.
"""

import csv
import math
import sys
from pathlib import Path

from benchmarks.replaying import replay

PIPELINE = {"kind": "recommender", "user": "user", "item": "item", "rating": "rating", "time": "timestamp"}
TARGETS = {"movielens": (0.855, 0.085), "tweetings": (1.595, 0.235)}
"""The most RMSE and the least hit@10 that pass."""


def measure(file: Path) -> tuple[float, float]:
    """RMSE over every rating that had a prediction, and hit@10 over the last 90% of the stream."""
    with file.open() as lines:
        pairs = list(zip(csv.DictReader(lines), replay(PIPELINE, file, "--top", 10).rows, strict=True))
    errors = [said["prediction"] - float(row["rating"]) for row, said in pairs if said["prediction"] is not None]
    hits = [row["item"] in said["top"] for row, said in pairs[len(pairs) // 10 :]]
    return math.hypot(*errors) / math.sqrt(len(errors)), sum(hits) / len(hits)


def main(folder: Path) -> bool:
    print(f"{'':10} {'RMSE':>7} {'at most':>8} {'hit@10':>8} {'at least':>9}")
    passed = True
    for name, (most_rmse, least_hits) in TARGETS.items():
        rmse, hits = measure(folder / "ratings" / f"{name}.csv")
        print(f"{name:10} {rmse:7.3f} {most_rmse:8.3f} {hits:8.3f} {least_hits:9.3f}")
        passed &= rmse <= most_rmse and hits >= least_hits
    return passed


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1])) else 1)
