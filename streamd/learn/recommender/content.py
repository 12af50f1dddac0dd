"""What the catalogue says of each item, and how well an item matches a few others."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamd.learn.compiled import Flags, Floats, Int32s, Ints, compiled, inlined
from streamd.learn.recommender.rows import Singles, Table, cover
from streamd.learn.state import Stateful

MOST_CATEGORIES = 31
"""Of one item."""
_BUCKETS = 1 << 14
_PER_ROOT = 1 / np.sqrt(np.arange(MOST_CATEGORIES + 1).clip(1))

Halves = NDArray[np.uint16]

UNLISTED, LISTED, WITHDRAWN = range(3)


class Descriptions(NamedTuple):
    """The arrays of `Content`, for kernels."""

    status: Int32s
    """(items, 1)."""
    categories: Halves
    """(items, 0 or 32): how many the item has, then the low half of each one's hash."""
    checks: Halves
    """The high halves. Only filters need them, and scoring is three times as fast on rows of one cache line."""
    features: Singles
    """(items, features): asinh of each value, which tames prices and counts; NaN where missing."""
    sums: Floats
    """(features, 3): the count, sum and sum of squares of each feature, over the items listed now."""


class Content(Stateful):
    """An item matches others by the cosine of their categories, plus how close their standardised features are."""

    saved = ("status", "categories", "checks", "features", "sums")

    def __init__(self, items: int, categories: bool = False, features: int = 0) -> None:
        self.status = Table(items, 1, np.int32)
        self.categories, self.checks = (Table(items, categories * (1 + MOST_CATEGORIES), np.uint16) for _ in range(2))
        self.features = Table(items, features)
        self.sums: Floats = np.zeros((features, 3))
        self.tables = (self.status, self.categories, self.checks, self.features)
        self.arrays = Descriptions._make((*(table.values for table in self.tables), self.sums))
        self.described = categories or features > 0

    @staticmethod
    def bytes_per_item(categories: bool, features: int) -> int:
        return 4 * (1 + categories * (1 + MOST_CATEGORIES) + features)

    def describe(self, items: Ints, available: Flags, bounds: Ints, categories: Int32s, features: Floats) -> None:
        """Replace what is known of each item. Item i has the category hashes `categories[bounds[i]:bounds[i + 1]]`."""
        cover(items, *self.tables)
        _describe(self.arrays, items, available, bounds, categories, features)

    def new_profile(self) -> Singles:
        """Room for what some items have in common: a weight per category, then each feature's centre and precision."""
        return np.zeros(_BUCKETS + 2 * len(self.sums) if self.described else 0, np.float32)


@compiled
def unlist(content: Descriptions, item: int) -> None:
    for f in range(len(content.sums)):
        value = np.float64(content.features[item, f])
        if content.status[item, 0] != UNLISTED and not math.isnan(value):
            for power in range(3):
                content.sums[f, power] -= value**power
        content.features[item, f] = math.nan
    for column in range(content.categories.shape[1]):
        content.categories[item, column] = content.checks[item, column] = 0
    content.status[item, 0] = UNLISTED


@compiled
def _describe(
    content: Descriptions, items: Ints, available: Flags, bounds: Ints, categories: Int32s, features: Floats
) -> None:
    for i, item in enumerate(items):
        unlist(content, item)
        content.status[item, 0] = LISTED if available[i] else WITHDRAWN
        for at in range(bounds[i], bounds[i + 1]):
            c = content.categories[item, 0] = 1 + at - bounds[i]
            content.categories[item, c], content.checks[item, c] = categories[at] & 0xFFFF, categories[at] >> 16
        for f in range(len(content.sums)):
            content.features[item, f] = math.asinh(features[i, f])
            if not math.isnan(features[i, f]):
                for power in range(3):
                    content.sums[f, power] += np.float64(content.features[item, f]) ** power


@inlined
def category_count(categories: Halves, item: int) -> int:
    return categories[item, 0] if categories.shape[1] else 0


@compiled
def fill_profile(content: Descriptions, items: Ints, weights: Singles, profile: Singles) -> None:
    """Describe the weighted mean of `items` in an empty profile."""
    total = 0.0
    for weight in weights:
        total += weight
    for i, item in enumerate(items):
        count = category_count(content.categories, item)
        for c in range(1, count + 1):
            profile[content.categories[item, c] & (_BUCKETS - 1)] += weights[i] / total * _PER_ROOT[count]
    for f in range(len(content.sums)):
        centre = total = 0.0
        for i, item in enumerate(items):
            if not math.isnan(content.features[item, f]):
                centre += weights[i] * content.features[item, f]
                total += weights[i]
        mean = content.sums[f, 1] / content.sums[f, 0]
        variance = content.sums[f, 2] / content.sums[f, 0] - mean**2
        profile[_BUCKETS + 2 * f] = centre / total
        profile[_BUCKETS + 2 * f + 1] = 1 / variance if variance > 1e-12 else math.nan


@inlined
def empty_profile(categories: Halves, items: Ints, profile: Singles) -> None:
    """Undo `fill_profile`, touching only what it did."""
    for item in items:
        for c in range(1, category_count(categories, item) + 1):
            profile[categories[item, c] & (_BUCKETS - 1)] = 0


@inlined
def match(categories: Halves, features: Singles, profile: Singles, item: int) -> float:
    """Up to 1 for the categories, and from -1 to 1 for the features; what is missing counts as 0."""
    total: float = 0.0
    count = category_count(categories, item)
    for c in range(1, count + 1):
        total += profile[categories[item, c] & (_BUCKETS - 1)]
    total *= float(_PER_ROOT[count])
    for f in range(features.shape[1]):
        distance = (features[item, f] - profile[_BUCKETS + 2 * f]) ** 2 * profile[_BUCKETS + 2 * f + 1]
        if not math.isnan(distance):
            total += (2 / (1 + distance) - 1) / features.shape[1]
    return total
