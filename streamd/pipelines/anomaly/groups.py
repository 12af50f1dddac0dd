"""Whose peers each key has."""

import numpy as np
import pyarrow as pa

from streamd.compiled import Array, Ints
from streamd.engine.features.frame import Frame
from streamd.engine.keys.table import KeyTable
from streamd.events.values.keys import key_parts
from streamd.learn.anomaly.densities.density import Axes
from streamd.learn.anomaly.signs.peers import ENOUGH, ENOUGH_OF_ALL, Peers
from streamd.pipelines.anomaly.settings import AnomalySettings

MOST = 30_000
"""Keys of further groups have no peers."""
SHARE = 0.005


class Groups:
    def __init__(self, settings: AnomalySettings, axes: Axes) -> None:
        self._settings, store = settings, axes.store.scope("groups")
        self._table = KeyTable(store, "names", share=SHARE, most=MOST) if settings.group else None
        rows = self._table.rows if self._table is not None else store.rows("all", most=1)
        rows.use(self._table is None)
        self.peers = Peers.declare(axes._replace(store=store), rows, ENOUGH if settings.group else ENOUGH_OF_ALL)
        self._rows, self._stored = rows, settings.group
        store.custom("by", lambda: list(settings.group), lambda stored: setattr(self, "_stored", tuple(stored)))

    def resume(self, keys: Array) -> None:
        """Under another `group`, or with less room, each key finds its group again."""
        if self._stored != self._settings.group or self._rows.moved is not None:
            keys["group"] = self.peers.members[:] = self.peers.ranges["known"] = 0

    def of(self, frame: Frame, keys: Array) -> Ints:
        """The group of each event whose key has none yet, or -1. Empty if all keys are one group."""
        if self._table is None:
            return frame.rows[:0]
        groups = np.full(len(frame), -1)
        if len(new := np.flatnonzero(keys["group"][frame.rows] == 0)):
            _, firsts = np.unique(frame.rows[new], return_index=True)
            for event in new[np.sort(firsts)].tolist():
                name = pa.array([repr(list(self.labels(frame, event).values()))])
                if self._table.admits(name)[0]:
                    groups[event] = self._table.assign(name).rows[0]
        return groups

    def labels(self, frame: Frame, event: int) -> dict[str, str | None]:
        settings, events = self._settings, frame.events
        parts = {} if events.key is None else key_parts(settings.key, events.key[event].as_py())
        return {
            path: events.texts[path][event].as_py() if path in settings.group_fields else parts.get(settings.part(path))
            for path in settings.group
        }
