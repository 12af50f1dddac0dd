"""What the catalogue says of each item, how well an item matches a few others, and which items a filter lets through.

Items run along the last axis of every array here, so a pass over all items reads only the few rows that are in use.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamd.compiled import Array, Flags, Floats, Int32s, Ints, compiled, inlined, uncounted
from streamd.learn.recommender.rows import Singles
from streamd.state import Field, Rows, Store

MOST_CATEGORIES = 31
"""Of one item."""
ANY_FIELD = 255
"""In place of a category's field: one that is not known, or in a filter, any."""
BARRED = np.float32(-np.inf)
"""The score of an item that must not be offered."""
_BUCKETS = 1 << 14
_CONSTANT = 1e-12  # a feature with less variance than this tells no items apart
_PER_ROOT = 1 / np.sqrt(np.arange(MOST_CATEGORIES + 1).clip(1))

Octets = NDArray[np.uint8]


class Descriptions(NamedTuple):
    """The arrays of `Content`, for kernels."""

    withdrawn: Flags
    """(sources, items): whether that source of records bars the item."""
    counts: Octets
    """How many categories each item has."""
    categories: Int32s
    """(0 or MOST_CATEGORIES, items): the hash of each one's name."""
    fields: Octets
    """And the field that it came from."""
    values: Floats
    """(features, items), as they were given; NaN where missing."""
    features: Singles
    """asinh of each value, which tames prices and counts."""
    sums: Array
    """Of each feature, over the items that have it now."""


class Listings(NamedTuple):
    """n catalogue records of one source, in order. Each replaces what that source had said of its item."""

    available: Flags
    bounds: Ints
    """Record i has the categories `bounds[i]:bounds[i + 1]`."""
    categories: Int32s
    fields: Octets
    values: Floats
    """(n, the source's features)."""

    def cut(self, run: slice) -> "Listings":
        bounds = self.bounds[run.start : run.stop + 1]
        return self._replace(available=self.available[run], bounds=bounds, values=self.values[run])


class Source(NamedTuple):
    """A topic of catalogue records, and what it owns."""

    place: int
    fields: Flags
    """By the place of a field of categories."""
    features: Ints


class Profile(NamedTuple):
    """What some items have in common."""

    weights: Singles
    """By a few bits of a category's hash."""
    centres: Singles
    precisions: Singles


class Content:
    """An item matches others by the cosine of their categories, plus how close their standardised features are."""

    def __init__(
        self,
        store: Store,
        items: Rows,
        sources: Sequence[str] = (),
        fields: Sequence[str] = (),
        features: Sequence[str] = (),
    ) -> None:
        # With no fields of categories, stored ones are left behind.
        self._items, depth, tags = items, MOST_CATEGORIES * bool(fields), store.scope("tags" if fields else "no_tags")
        self.sources = store.labels("source", sources)
        self.fields, self.features = store.labels("field", fields), store.labels("feature", features)
        self.arrays = Descriptions(
            store.array("withdrawn", self.sources, items, dtype=np.bool_),
            tags.array("counts", items, dtype=np.uint8),
            tags.array("categories", depth, items, dtype=np.int32),
            tags.array("fields", depth, items, dtype=np.uint8),
            store.array("values", self.features, items, dtype=Field(np.float64, initial=np.nan)),
            store.array("features", self.features, items, dtype=Field(np.float32, initial=np.nan)),
            store.table("sums", self.features, count=np.float64, total=np.float64, squares=np.float64),
        )
        self.best_match = float(bool(fields) + bool(features))
        """No match is higher."""
        items.on_clear.append(self._unlist)
        store.on_restore(self._follow_changes)

    def source(self, name: str, fields: Sequence[str], features: Sequence[str]) -> Source:
        place, owned = self.sources.names.index(name), np.zeros(ANY_FIELD + 1, np.bool_)
        owned[[*map(self.fields.names.index, fields)]], owned[ANY_FIELD] = True, place == 0
        return Source(place, owned, np.array([*map(self.features.names.index, features)], np.int64))

    def describe(self, source: Source, items: Ints, listings: Listings) -> tuple[Flags, Flags]:
        """Gives the records refused for too many categories, and those that withdrew an item or brought it back."""
        return _describe(self.arrays, source, items, listings)

    def describes(self, item: int) -> bool:
        return bool(self.arrays.counts[item] or np.isfinite(self.arrays.values[:, item]).any())

    def new_profile(self) -> Profile:
        sizes = _BUCKETS * bool(self.fields.names), *[len(self.features.names)] * 2
        return Profile._make(np.zeros(size, np.float32) for size in sizes)

    def bar_by_category(self, scores: Singles, field: int, categories: Sequence[int], having: bool) -> None:
        """Bar the items that have any of the categories or, if not `having`, none of them."""
        _bar_by_category(self.arrays, scores, field, np.array(categories, np.int32), having)

    def bar_outside(self, scores: Singles, feature: int, low: float, high: float) -> None:
        """Bar the items whose value is out of the range, or missing."""
        _bar_outside(self.arrays.values[feature], scores, float(low), float(high))

    def categories_of(self, item: int, field: int) -> list[int]:
        held = slice(self.arrays.counts[item]), item
        pairs = zip(self.arrays.categories[held].tolist(), self.arrays.fields[held].tolist(), strict=True)
        return [category for category, its_field in pairs if its_field in (field, ANY_FIELD)]

    def _unlist(self, items: Ints) -> None:
        self._add_to_sums(self.arrays.features[:, items], -1)

    def _add_to_sums(self, features: Singles, sign: int) -> None:
        sums = self.arrays.sums
        sums["count"] += sign * np.isfinite(features).sum(axis=1)
        sums["total"] += sign * np.nansum(features, axis=1, dtype=np.float64)
        sums["squares"] += sign * np.nansum(np.square(features, dtype=np.float64), axis=1)

    def _follow_changes(self) -> None:
        used, names = slice(self._items.used), self.fields.names
        if self._items.moved is not None:
            self.arrays.sums[:] = 0
            self._add_to_sums(self.arrays.features[:, used], 1)
        if self.fields.stored != names:
            places = np.full(ANY_FIELD + 1, ANY_FIELD, np.uint8)
            places[: len(self.fields.stored)] = [
                names.index(name) if name in names else ANY_FIELD for name in self.fields.stored
            ]
            self.arrays.fields[:, used] = places[self.arrays.fields[:, used]]


@compiled
def _describe(content: Descriptions, source: Source, items: Ints, listings: Listings) -> tuple[Flags, Flags]:
    withdrawn, counts, categories, fields, values, features, sums = content
    refused, switched = np.zeros(len(items), np.bool_), np.zeros(len(items), np.bool_)
    for n, item in enumerate(items):
        first, given, others = listings.bounds[n], listings.bounds[n + 1] - listings.bounds[n], 0
        for c in range(counts[item]):
            others += not source.fields[fields[c, item]]
        # A record that withdraws an item is never refused, or the item would stay on offer.
        refused[n] = others + given > MOST_CATEGORIES and listings.available[n]
        if refused[n]:
            continue
        switched[n] = withdrawn[source.place, item] == listings.available[n]
        withdrawn[source.place, item] = not listings.available[n]

        count = 0
        for c in range(counts[item]):
            if not source.fields[fields[c, item]]:
                categories[count, item], fields[count, item] = categories[c, item], fields[c, item]
                count += 1
        for at in range(first, first + min(given, MOST_CATEGORIES - count)):
            categories[count, item], fields[count, item] = listings.categories[at], listings.fields[at]
            count += 1
        counts[item] = count

        for column, f in enumerate(source.features):
            old = np.float64(features[f, item])
            values[f, item], features[f, item] = listings.values[n, column], math.asinh(listings.values[n, column])
            for sign, value in ((-1, old), (1, np.float64(features[f, item]))):
                if not math.isnan(value):
                    sums[f]["count"] += sign
                    sums[f]["total"] += sign * value
                    sums[f]["squares"] += sign * value * value
    return refused, switched


@uncounted
def fill_profile(content: Descriptions, items: Ints, weights: Singles, profile: Profile) -> None:
    """Describe the weighted mean of `items` in an empty profile."""
    total = 0.0
    for weight in weights:
        total += weight
    for i, item in enumerate(items):
        count = content.counts[item]
        for c in range(count):
            profile.weights[content.categories[c, item] & (_BUCKETS - 1)] += weights[i] / total * _PER_ROOT[count]
    for f, sums in enumerate(content.sums):
        centre = total = 0.0
        for i, item in enumerate(items):
            if not math.isnan(content.features[f, item]):
                centre += weights[i] * content.features[f, item]
                total += weights[i]
        variance = sums["squares"] / sums["count"] - (sums["total"] / sums["count"]) ** 2
        profile.centres[f], profile.precisions[f] = centre / total, 1 / variance if variance > _CONSTANT else math.nan


@inlined
def empty_profile(content: Descriptions, items: Ints, profile: Profile) -> None:
    """Undo `fill_profile`, touching only what it did."""
    for item in items:
        for c in range(content.counts[item]):
            profile.weights[content.categories[c, item] & (_BUCKETS - 1)] = 0


@inlined
def match(content: Descriptions, profile: Profile, item: int) -> float:
    """Up to 1 for the categories, and from -1 to 1 for the features; what is missing counts as 0."""
    total: float = 0.0
    count, features = content.counts[item], len(profile.centres)
    for c in range(count):
        total += profile.weights[content.categories[c, item] & (_BUCKETS - 1)]
    total = min(total * float(_PER_ROOT[count]), 1.0)
    for f in range(features):
        distance = (content.features[f, item] - profile.centres[f]) ** 2 * profile.precisions[f]
        if not math.isnan(distance):
            total += (2 / (1 + distance) - 1) / features
    return total


@inlined
def is_withdrawn(content: Descriptions, item: int) -> bool:
    barred = False
    for source in range(len(content.withdrawn)):
        barred |= content.withdrawn[source, item]
    return barred


@compiled
def _bar_by_category(content: Descriptions, scores: Singles, field: int, wanted: Int32s, having: bool) -> None:
    counts, found, deepest = content.counts, np.zeros(len(scores), np.uint8), np.uint8(0)
    for j in range(len(scores)):
        deepest = max(deepest, counts[j])
    for c in range(deepest):
        categories, fields, depth, own = content.categories[c], content.fields[c], np.uint8(c), np.uint8(field)
        for category in wanted:
            for j in range(len(scores)):  # with no branch, this runs on vectors
                in_field = (fields[j] == own) | (fields[j] == ANY_FIELD) | (field == ANY_FIELD)
                found[j] |= np.uint8((categories[j] == category) & in_field & (depth < counts[j]))
    for j in range(len(scores)):
        scores[j] = BARRED if found[j] == having else scores[j]


@compiled
def _bar_outside(values: Floats, scores: Singles, low: float, high: float) -> None:
    for j in range(len(scores)):
        scores[j] = scores[j] if (low <= values[j]) & (values[j] <= high) else BARRED
