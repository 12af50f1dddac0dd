"""Merges partitions by timestamp, so that history is learned in about the order in which it happened."""

import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamd.compiled import Ints
from streamd.events.batch import Records
from streamd.events.blobs import Reordered
from streamd.log.protocol import NO_EPOCH, Fetched, Partition

_TURN = 1000
"""Topics take turns by this many milliseconds. An exact order would cut batches down to single records."""


class Taken(NamedTuple):
    records: Records
    positions: dict[Partition, int]
    """The offset that follows what was taken, for each partition that moved."""
    epochs: dict[Partition, int]
    """To be kept with those offsets, for `Log.truncations`. A log may have none."""

    def split(self, count: int) -> "tuple[Taken, Taken | None]":
        """The first records, and the rest if there are any."""
        if count == len(self.records):
            return self, None
        first, rest = self.records.cut(0, count), self.records.cut(count, len(self.records))
        following = zip(first.partitions.tolist(), (first.offsets + 1).tolist(), strict=True)
        positions = {Partition(first.topic, number): offset for number, offset in following}
        epochs = {partition: epoch for partition, epoch in self.epochs.items() if partition in positions}
        return Taken(first, positions, epochs), self._replace(records=rest)


@dataclass
class _Held:
    records: Records
    position: int
    epoch: int
    times: Ints
    """The timestamps, raised where needed so that they never go back."""
    taken: int = 0


class Merger:
    """Holds one fetch of each partition, and releases records once no partition can still hold earlier ones."""

    def __init__(self, topics: Iterable[str]) -> None:
        """Within a turn the first topic, of events, goes last: an early label is kept, but a late one is lost."""
        self._rank = {topic: -place for place, topic in enumerate(topics)}
        self._held: dict[Partition, _Held] = {}

    def __contains__(self, partition: Partition) -> bool:
        """If not, the partition may be fetched and added."""
        return partition in self._held

    def add(self, fetched: Fetched) -> None:
        times = np.maximum.accumulate(fetched.records.timestamps)
        self._held[fetched.partition] = _Held(fetched.records, fetched.position, fetched.epoch, times)

    def take(
        self, most: int, unfetched: Collection[Partition], stops: Mapping[Partition, int] | None = None
    ) -> Taken | None:
        """About `most` records of one topic, or None if a fetch must come first.

        `unfetched` names the partitions known to have records beyond those added. With `stops`, only those
        partitions are taken from, and only below those offsets.
        """
        held = self._held if stops is None else {p: self._held[p] for p in stops if p in self._held}
        if not held or any(partition not in held for partition in unfetched):
            return None
        for partition, one in held.items():
            if not len(one.records):  # only transaction markers were passed
                del self._held[partition]
                return Taken(one.records, {partition: one.position}, _epochs({partition: one}))

        turns = {p: (int(one.times[one.taken]) // _TURN, self._rank[p.topic]) for p, one in held.items()}
        topic = min(turns, key=turns.__getitem__).topic
        mine = {partition: one for partition, one in held.items() if partition.topic == topic}
        limits = [(turn + (rank > self._rank[topic])) * _TURN - 1 for p, (turn, rank) in turns.items() if p not in mine]
        share = max(1, most // len(mine))
        for partition, one in mine.items():
            if partition in unfetched or one.taken + share < len(one.times):
                limits.append(int(one.times[min(one.taken + share, len(one.times)) - 1]))
        horizon = min(limits, default=sys.maxsize)

        parts, times, positions = [], [], {}
        for partition, one in mine.items():
            stop = min(int(one.times.searchsorted(horizon, "right")), one.taken + share)
            if stops is not None:
                stop = min(stop, int(one.records.offsets.searchsorted(stops[partition])))
            stop = max(stop, one.taken)
            parts.append(one.records.cut(one.taken, stop))
            times.append(one.times[one.taken : stop])
            one.taken = stop
            if stop == len(one.times):
                positions[partition] = self._held.pop(partition).position
            else:
                positions[partition] = int(one.records.offsets[stop])
        return Taken(_interleave(parts, times), positions, _epochs(mine))


def _epochs(held: Mapping[Partition, _Held]) -> dict[Partition, int]:
    return {partition: one.epoch for partition, one in held.items() if one.epoch != NO_EPOCH}


def _interleave(parts: list[Records], times: list[Ints]) -> Records:
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate(times), kind="stable")

    return Records(
        parts[0].topic,
        Reordered([part.values for part in parts], order),
        Reordered([part.keys for part in parts], order),
        np.concatenate([part.partitions for part in parts])[order],
        np.concatenate([part.offsets for part in parts])[order],
        np.concatenate([part.timestamps for part in parts])[order],
        max(part.longest for part in parts),
        {place: reason for part in parts for place, reason in part.refused.items()},
    )
