"""Drafts an anomaly pipeline: whose events they are, whose peers they have, and what is worth watching."""

import json
import keyword
import re
from typing import Any

import numpy as np

from streamd.compiled import Floats
from streamd.errors import StreamdError
from streamd.offline.draft import names
from streamd.offline.draft.field import Field, Guess
from streamd.offline.draft.free import BOOKKEEPING, CONSTANT, UNREADABLE, Free
from streamd.offline.draft.series import Split, determines, find_series
from streamd.settings import parse_duration
from streamd.spelling import printable

_WINDOWS = ("1m", "5m", "15m", "1h")
_EVENTS_PER_WINDOW = 10
"""Fewer make a share of errors too coarse to watch."""
_MOST_COUNTER_NAMES = 30
"""That one expression lists."""
_EVENTS_PER_VALUE = 20
"""A label that gives no steady beat is a key only if each of its values has this many events, on average."""


class AnomalyDraft:
    def __init__(self, free: Free, events: int, times: Floats | None, timed: bool) -> None:
        """`times` are the events' own. Without them the events are still `timed` if they come from a topic."""
        self._free, self._has_times, self._timed = free, times is not None, timed
        self._times = np.arange(events, dtype=np.float64) if times is None else times
        self._derive: dict[str, str] = {}

    def settings(self, time: dict[str, Guess]) -> dict[str, Guess]:
        settings = {"kind": Guess("anomaly", "to predict a field instead, run init with --target FIELD")}
        label = self._free.take([field for field in self._free.named(names.ANOMALOUS) if field.binary])
        statuses = [field for field in self._free.named(names.STATUS) if _is_http_status(field)]
        split, key, group = self._labelled_series() or self._series(by_any_label=not statuses)
        if key:
            settings["key"] = Guess(_one_or_list(key), "one model for each value")
        if group:
            settings["group"] = Guess(_one_or_list(group), "only keys that share this are peers")
        settings |= time
        self._free.leave_out(BOOKKEEPING, lambda f: f.numeric and f.named(names.CODE) and f not in statuses)
        if statuses and self._timed and not label:
            watched = self._requests(statuses[0], split)
        else:
            self._free.leave_out(BOOKKEEPING, statuses.__contains__)
            watched = self._readings(split)
        if label:
            settings["label"] = Guess(label.path, "marks real anomalies, which tune the threshold")
        return settings | ({"derive": Guess(self._derive)} if self._derive else {}) | watched

    def _labelled_series(self) -> tuple[Split, list[str], list[str]] | None:
        """Prometheus's: all of `labels` names a series, whatever labels later ones may have."""
        labels = [field for field in self._free if field.steps[0] == "labels" and len(field.steps) == 2]
        own = [field for field in self._free if field.steps == ("name",)]
        if not labels or not (own or any(label.steps[1] == "__name__" for label in labels)):
            return None
        self._free.take_all([*labels, *own])
        varying = [field.path for field in own if not field.constant]
        kinds = [f for f in labels if f.named(names.PARENT) or not f.named(names.ENTITY)]
        group = varying + [f.path for f in kinds if f.usual and not f.constant and not (own and f.name == "name")]
        return Split([*own, *labels], self._times), [*varying, f"{labels[0].within}labels"], group

    def _series(self, by_any_label: bool) -> tuple[Split, list[str], list[str]]:
        labels = [f for f in self._free if f.cells and (not f.numeric or (f.whole and _may_name(f)))]
        entities = [field for field in labels if field.usual and field.named(names.ENTITY)]
        entity = max(entities, key=lambda field: len(field.counts), default=None)
        labels = [f for f in labels if f is not entity and f.repeats and len(set(f.column)) > 1]
        labels = [field for field in labels if not field.named(names.CODE) and not field.named(names.TIME)]
        readings = [field for field in labels if field.usual and field.named(names.SERIES)]
        certain = [*filter(None, [entity]), *readings[:1]]
        possible = [field for field in labels if field not in certain]
        split = find_series(certain, possible if self._has_times else [], self._times)
        if not split.labels and by_any_label and not (self._has_times and split.periodic):
            split = Split(
                [f for f in possible if f.usual and len(f.counts) <= f.events / _EVENTS_PER_VALUE][:1], self._times
            )
        parts = sorted(split.labels, key=lambda field: not field.usual)
        # A key's peers differ from it in the entity alone.
        group = [field for field in parts if field is not entity] if entity or readings else []
        if entity:
            parents = [f for f in possible if f.usual and f.named(names.PARENT) and len(f.counts) < len(entity.counts)]
            if parent := next((f for f in parents if f not in parts and determines(entity, f)), None):
                parts, group = [parent, *parts], [parent, *group]
        self._free.take_all(parts)
        # An event that lacks a part of its key is rejected, so another part stands in.
        paths = {field: field.path if field.usual else f"{field.path} || {parts[0].path}" for field in parts}
        return split, list(paths.values()), [paths[field] for field in group]

    def _requests(self, status: Field, split: Split) -> dict[str, Guess]:
        """One slow or failed request is no incident; their number, their errors and their slowest are."""
        self._free.take([status])
        self._derive["error_rate"] = f"sum({_in_expression(status)} >= 500) / count()"
        self._free.leave_out(CONSTANT, lambda field: field.constant)
        features: list[Any] = [{"aggregate": "count"}, "error_rate"]
        for field in self._free.measurements():
            features.append({"name": field.path, "aggregate": "p99"} if field.named(names.DURATION) else field.path)
            self._free.take([field])
        gaps = split.steps(self._times)[1]
        needed = _EVENTS_PER_WINDOW * gaps.mean() if self._has_times and len(gaps) else 0
        window = next((window for window in _WINDOWS if parse_duration(window) >= needed), _WINDOWS[-1])
        return {"window": Guess(window, "each event is one request"), "features": Guess(features)}

    def _readings(self, split: Split) -> dict[str, Guess]:
        numbers = self._free.measurements()
        still = {field for field in numbers if field.constant or split.never_moves(field)}
        # A lone reading that has not moved yet, such as Prometheus's `up`, is still the one to watch.
        if not (len(still) == len(numbers) == 1 and numbers[0].named("value")):
            self._free.leave_out(CONSTANT, still.__contains__)
        if not self._timed:
            self._free.leave_out(
                "a counter, whose rate needs a time", lambda f: f in numbers and _counts(f, split, True)
            )
        if fields := self._free.measurements():
            self._free.take_all(fields)
            return {"features": Guess([self._feature(field, split) for field in fields])}
        unused = self._free.unused()
        if not self._has_times or UNREADABLE in unused:
            causes = [printable(f"{', '.join(paths[:20])}: {why}") for why, paths in unused.items()]
            advice = "to predict a field, give --target FIELD"
            raise StreamdError("\n  ".join([f"no field of the sample holds measurements; {advice}", *causes]))
        return {"window": Guess("1m", "no field is a measurement, so this watches the count of events")}

    def _feature(self, field: Field, split: Split) -> Any:
        """In a long table, the reading's name tells whether its value is a counter."""
        rate = {"name": field.path, "transform": "rate"}
        if not self._timed:
            return field.path
        name = next((label for label in split.labels if label.named(names.SERIES) and label.usual), None)
        if not name or field.named(names.COUNTER):
            return rate if _counts(field, split) else field.path
        present = [(value, name.codes == code) for code, value in enumerate(name.counts)]
        present = [(str(value), rows) for value, rows in present if np.isfinite(field.numbers[rows]).any()]
        counters = [text for text, rows in present if split.is_counter(field, _is_counters_name(text), rows)]
        if len(counters) in (0, len(present)):
            return rate if counters else field.path
        if len(counters) > _MOST_COUNTER_NAMES:
            raise StreamdError(
                f"`{field.path}` mixes gauges with {len(counters)} counters, too many to list; put the counters in a "
                "topic or a file of their own"
            )
        value, listed = _in_expression(field), json.dumps(counters, ensure_ascii=False)
        derived = f"{field.name}_or_rate"
        self._derive[derived] = f"rate({value}) if {_in_expression(name)} in {listed} else {value}"
        return derived


def _counts(field: Field, split: Split, only_by_name: bool = False) -> bool:
    named = field.named(names.COUNTER)
    return (named or not only_by_name) and split.is_counter(field, named)


def _is_counters_name(text: str) -> bool:
    return re.fullmatch(r"\w+_(total|count|sum|bucket)", text) is not None


def _may_name(field: Field) -> bool:
    return any(map(field.named, (names.ID, names.ENTITY, names.SERIES, "core|channel|shard|sensor")))


def _is_http_status(field: Field) -> bool:
    return field.whole and bool(100 <= np.nanmin(field.numbers) <= np.nanmax(field.numbers) < 600)


def _in_expression(field: Field) -> str:
    plain = field.path.isascii() and field.path.isidentifier() and not keyword.iskeyword(field.path)
    return field.path if plain else f"field({json.dumps(field.path, ensure_ascii=False)})"


def _one_or_list(paths: list[str]) -> str | list[str]:
    return paths if len(paths) > 1 else paths[0]
