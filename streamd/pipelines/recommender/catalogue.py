"""Catalogue records into the store."""

import zlib
from itertools import chain
from typing import Any

import numpy as np

from streamd.engine.step import Step
from streamd.events.batch import Events
from streamd.learn.recommender.content import MOST_CATEGORIES
from streamd.pipelines.recommender.settings import CatalogueSettings
from streamd.pipelines.recommender.store import Store

_NO = frozenset({"", "false", "f", "no", "n", "outofstock", "soldout", "discontinued", "unavailable"})
"""In lower case, and with letters only."""


def category_hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogatepass")) >> 1


def learn_catalogue(store: Store, settings: CatalogueSettings, events: Events, step: Step) -> None:
    categories: list[set[int]] = [set() for _ in range(len(events))]
    for path in settings.categories:
        for found, value in zip(categories, events.raw[path], strict=True):
            found.update(map(category_hash, _names(value)))
    available = np.ones(len(events), np.bool_) if events.deleted is None else ~events.deleted
    if settings.available:
        available &= np.fromiter(map(_is_available, events.raw[settings.available]), np.bool_, len(events))

    sizes = np.fromiter(map(len, categories), np.int64, len(events))
    # A record that withdraws an item is never refused, or the item would stay on offer.
    refused = (sizes > MOST_CATEGORIES) & available
    step.reject(events, np.flatnonzero(refused), f"an item may have at most {MOST_CATEGORIES} categories")
    kept = np.flatnonzero(~refused)
    listed = (sorted(categories[row])[:MOST_CATEGORIES] for row in kept.tolist())
    flat = np.fromiter(chain.from_iterable(listed), np.int32)
    bounds = np.concatenate(([0], np.minimum(sizes[kept], MOST_CATEGORIES).cumsum()))

    ids = events.texts[settings.item].take(kept)
    store.describe(ids, available[kept], bounds, flat, np.ascontiguousarray(events.numbers[kept]))


def _names(value: Any) -> list[str]:
    if isinstance(value, str):
        return [name for part in value.split("|") if (name := part.strip())]
    if isinstance(value, list):
        return [name for part in value if not isinstance(part, list) for name in _names(part)]
    return [str(value).lower()] if isinstance(value, int | float) else []


def _is_available(value: Any) -> bool:
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return "".join(filter(str.isalpha, value.lower())) not in _NO
    return value > 0 if isinstance(value, int | float) else True
