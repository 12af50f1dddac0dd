"""Records in, events out."""

from typing import Any

import numpy as np

from streamd.events.batch import Batch, Records
from streamd.events.formats.framing import Schemas
from streamd.events.formats.json import JsonReader
from streamd.events.formats.reader import BadRecordError
from streamd.events.ids import spell
from streamd.events.rows import Places, PlainRows, indexes_within, pick, reject
from streamd.events.schema import Schema
from streamd.events.shaping import Shaper
from streamd.events.structs import Shape, StructRows


class Decoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.schemas = Schemas()
        self._shaper = shaper = Shaper(schema)
        self._shape = Shape(shaper.number_steps, shaper.other_steps)
        self._reader = JsonReader(self._shape, {steps[-1] for steps in shaper.number_steps + shaper.other_steps})

    def decode(self, records: Records) -> Batch:
        events: list[Any] = []
        counts, rejects, tombstones, deleted = np.ones(len(records), np.int64), [], 0, {}
        for record, value in enumerate(records.values):
            before = len(events)
            if value is None:
                tombstones += 1
                if self.schema.tombstone_id and (name := spell(records.keys[record])):
                    deleted[len(events)] = name
                    events.append(self._shape.blank)
            else:
                try:
                    for place, event in enumerate(self._reader.read(value)):
                        if isinstance(event, BadRecordError):
                            rejects.append(reject(records, record, place, str(event)))
                        else:
                            events.append(event)
                except BadRecordError as error:
                    rejects.append(reject(records, record, 0, str(error)))
            counts[record] = len(events) - before
        places = Places(records, np.repeat(np.arange(len(records)), counts), indexes_within(counts))
        keys = PlainRows(pick(records.keys, places.record)) if self._shaper.reads_key else None
        gone = PlainRows(list(map(deleted.get, range(len(events))))) if deleted else None
        batch = self._shaper.shape(StructRows(events, self._shape), places, keys, gone)
        batch.rejects, batch.tombstones = sorted(batch.rejects + rejects), tombstones
        return batch
