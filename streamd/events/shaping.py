"""Rows in, events out: `where`, fan-out, conversion and checks, in that order, for every format."""

import re
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.events import limits
from streamd.events.batch import NO_TIME, Batch, Events
from streamd.events.columns import as_list
from streamd.events.fields import Fields, plan_layers
from streamd.events.ids import read_quoted
from streamd.events.paths import Root, Route, Steps, parse_path
from streamd.events.rows import Places, PlainRows, Rows, indexes_within
from streamd.events.schema import Schema
from streamd.events.texts import present
from streamd.events.where import Test, parse_condition
from streamd.learn.compiled import Flags, Floats


def check_schema(schema: Schema) -> None:
    """Raises ValueError, with advice, for a bad path, `where` or `time_format`."""
    Shaper(schema)


class Shaper:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        times = [schema.time] if schema.time else []
        self._texts = (*schema.ids, *schema.labels, *schema.prose)
        others = [*schema.key, *times, *self._texts, *schema.keep, *schema.raw, *schema.where]
        others += [path for path in chain(*schema.required) if path not in schema.numbers]
        self.paths = {path: parse_path(path) for path in (*others, *schema.numbers)}
        self._fanned = [path for path, parsed in self.paths.items() if parsed.lists]
        if len({self.paths[path].lists for path in self._fanned}) > 1:
            raise ValueError(f"{_listed(self._fanned)} fan out different lists; `[]` can follow only one")
        self._lists = self.paths[self._fanned[0]].lists if self._fanned else ()
        self._layers = plan_layers(schema.numbers)
        tests = {path: parse_condition(path, wanted) for path, wanted in schema.where.items()}
        self._tests = {path: test for path, test in tests.items() if path not in self._fanned}
        self._element_tests = {path: test for path, test in tests.items() if path in self._fanned}
        _check_time_format(schema)

        def steps_of(paths: Any) -> list[Steps]:
            return [steps for path in paths for root, steps in self.paths[path].routes if root == "event"]

        self.number_steps, self.other_steps = steps_of(schema.numbers), [*steps_of(others), *self._lists]
        """Everything that is read from an event, so that a parser can skip the rest."""
        self.reads_key = any(route.root == "key" for parsed in self.paths.values() for route in parsed.routes)

    def shape(self, rows: Rows, places: Places, keys: Rows | None = None, deleted: Rows | None = None) -> Batch:
        """`keys` has each row's record key, if `reads_key`. `deleted` has an id for each row that is a tombstone."""
        roots: dict[Root, Rows] = {"event": rows}
        if keys is not None:
            roots["key"] = keys
        if deleted is not None:
            roots["deleted"] = deleted
        fields, batch = Fields(roots), Batch(_NO_EVENTS)
        if self._tests:
            fields, places = _filter(self._tests, fields, places, batch)
        if self._lists:
            fields, places = self._fan_out(fields, places, batch)
        if self._element_tests:
            fields, places = _filter(self._element_tests, fields, places, batch)
        batch.events, complete = self._convert(fields, places)
        unknown = self._check_required(fields, batch.events, complete)
        if deleted is not None:
            self._mark_deleted(fields, places, batch.events)
        if fields.faults or unknown:
            batch.rejects += [places.reject(row, reason) for row, reason in sorted(fields.faults.items())]
            batch.skipped += len(unknown - fields.faults.keys())
            good = np.ones(fields.size, np.bool_)
            good[[*fields.faults, *unknown]] = False
            batch.events = batch.events.take(np.flatnonzero(good))
        return batch

    def _fan_out(self, fields: Fields, places: Places, batch: Batch) -> tuple[Fields, Places]:
        """A row for each element. A row whose list is missing, empty or not needed stays one row."""
        needed = np.zeros(fields.size, np.bool_)
        for path in self._fanned:
            routes = self.paths[path].routes
            earlier = routes[: [route.root for route in routes].index("element")]
            values = as_list(fields.first_present(earlier)) if earlier else [None] * fields.size
            needed |= np.array([value is None or value == "" for value in values], np.bool_)
        found = as_list(fields.first_present([Route("event", steps) for steps in self._lists]))
        # Producers that come from XML write a list of one as its only element.
        lists = [
            (value or [None] if isinstance(value, list) else [value]) if need else [None]
            for value, need in zip(found, needed.tolist(), strict=True)
        ]
        counts = np.fromiter(map(len, lists), np.int64, len(lists))
        if counts.sum() > limits.EVENTS_PER_RECORD:
            for record in np.flatnonzero(np.bincount(places.record, counts) > limits.EVENTS_PER_RECORD):
                rows = np.flatnonzero(places.record == record)
                batch.rejects.append(places.reject(rows[0], limits.TOO_MANY_EVENTS))
                counts[rows] = 0
            lists = [elements for elements, count in zip(lists, counts, strict=True) if count]
        parents = np.repeat(np.arange(fields.size), counts)
        fields, places = fields.take(parents), places.take(parents)
        fields.roots["element"] = PlainRows(list(chain.from_iterable(lists)))
        places.index = places.index * limits.EVENTS_PER_RECORD + indexes_within(counts)
        return fields, places

    def _convert(self, fields: Fields, places: Places) -> tuple[Events, bool]:
        schema, records, record = self.schema, places.records, places.record
        key = fields.key(schema.key) if schema.key else None
        time = np.maximum(records.timestamps[record], NO_TIME)  # Kafka's "no timestamp" is -1
        if schema.time:
            time = fields.times(schema.time, schema.time_format, None if schema.time_required else time)
        numbers, complete = fields.numbers(schema.numbers, self._layers)
        events = Events(records.partitions[record], records.offsets[record], places.index, time, numbers, key)
        for path in self._texts:
            events.texts[path] = fields.texts(path) if path in schema.prose else fields.ids(path)
        for path in schema.labels:
            events.quoted[path] = read_quoted(fields.column(path)) & present(events.texts[path])
        for path in schema.keep:
            events.kept[path] = fields.whole(path)
        for path in schema.raw:
            events.raw[path] = fields.whole(path)
        if schema.tombstone_id:
            events.deleted = np.zeros(fields.size, np.bool_)
        return events, complete

    def _check_required(self, fields: Fields, events: Events, complete: bool) -> set[int]:
        """Rejects rows that lack a group. Gives those to skip instead: their producer wrote NaN, as is routine."""
        unknown: set[int] = set()
        for group in self.schema.required:
            if complete and group[0] in self.schema.numbers:
                continue
            lacking = np.arange(fields.size)
            for path in group:
                if not len(lacking := lacking[self._missing(path, fields, events)[lacking]]):
                    break
            else:
                routine = np.zeros(len(lacking), np.bool_)
                for path in set(group).intersection(self.schema.numbers):
                    routine |= fields.says_nan(path, lacking)
                unknown.update(lacking[routine].tolist())
                reason = f"no field `{group[0]}`" if len(group) == 1 else f"none of the fields {_listed(group)}"
                for row in lacking[~routine].tolist():
                    fields.faults.setdefault(row, reason)
        return unknown

    def _missing(self, path: str, fields: Fields, events: Events) -> Flags:
        if path in self.schema.numbers:
            column: Floats = events.numbers[:, self.schema.numbers.index(path)]
            return np.isnan(column)
        if path in events.texts:
            return ~present(events.texts[path])
        return np.array([value is None or value == "" for value in as_list(fields.column(path))], np.bool_)

    def _mark_deleted(self, fields: Fields, places: Places, events: Events) -> None:
        """A tombstone has no field but its id, and no time but its record's."""
        ids = pa.array(fields.roots["deleted"].column(()), pa.string())
        events.deleted, path = present(ids), str(self.schema.tombstone_id)
        events.texts[path] = pc.coalesce(ids, events.texts[path])
        for row in np.flatnonzero(events.deleted).tolist():
            events.time[row] = max(places.records.timestamps[places.record[row]], NO_TIME)
            fields.faults.pop(row, None)


_NO_EVENTS: Any = None


def _filter(tests: dict[str, Test], fields: Fields, places: Places, batch: Batch) -> tuple[Fields, Places]:
    wanted = np.logical_and.reduce([fields.matches(path, test) for path, test in tests.items()])
    if "deleted" in fields.roots:
        wanted |= np.array(list(map(bool, fields.roots["deleted"].column(()))), np.bool_)
    if len(rows := np.flatnonzero(wanted)) == fields.size:
        return fields, places
    batch.skipped += fields.size - len(rows)
    return fields.take(rows), places.take(rows)


def _check_time_format(schema: Schema) -> None:
    if not (pattern := schema.time_format):
        return
    try:
        if "%" not in pattern:
            raise ValueError
        datetime.strptime(datetime(2026, 1, 2, tzinfo=UTC).strftime(pattern), pattern)
    except (ValueError, re.error):
        raise ValueError(f'`time_format` "{pattern}" is not a strptime pattern such as "%d/%m/%Y %H:%M"') from None


def _listed(paths: Any) -> str:
    return ", ".join(f"`{path}`" for path in paths[:8]) + (f" and {len(paths) - 8} more" if len(paths) > 8 else "")
