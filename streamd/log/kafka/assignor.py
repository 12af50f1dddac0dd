"""Who gets which partition: balanced, and moving as little as possible."""

from collections.abc import Iterable, Mapping

import msgspec

from streamd.log.protocol import Partition


class Candidate(msgspec.Struct):
    """What a member says of itself when it joins."""

    url: str
    topics: frozenset[str]
    owned: frozenset[Partition]
    generation: int
    """When it was given `owned`. A member that was expelled comes back with claims that are out of date."""


def assign(candidates: Mapping[str, Candidate], partitions: Iterable[Partition]) -> dict[str, list[Partition]]:
    """Each member's partitions. Members may want different topics, as they do while a new config rolls out."""
    shares: dict[str, list[Partition]] = {member: [] for member in sorted(candidates)}

    def willing(partition: Partition) -> list[str]:
        return [member for member in shares if partition.topic in candidates[member].topics]

    def load(member: str, topic: str) -> tuple[int, int]:
        """Topics differ in the work that they bring, so ties are broken to spread each one too."""
        return len(shares[member]), sum(partition.topic == topic for partition in shares[member])

    def lightest(partition: Partition) -> str:
        return min(willing(partition), key=lambda member: load(member, partition.topic))

    orphans = []
    for partition in filter(willing, sorted(partitions)):
        if claimants := [member for member in willing(partition) if partition in candidates[member].owned]:
            shares[max(claimants, key=lambda member: candidates[member].generation)].append(partition)
        else:
            orphans.append(partition)
    for partition in orphans:
        shares[lightest(partition)].append(partition)

    while True:
        moves = []
        for giver, share in shares.items():
            for partition in {partition.topic: partition for partition in share}.values():
                taker = lightest(partition)
                more, less = load(giver, partition.topic), load(taker, partition.topic)
                if more[0] - less[0] > 1:
                    moves.append((more[0] - less[0], more[1] - less[1], partition, giver, taker))
        if not moves:
            return shares
        *_, partition, giver, taker = max(moves)
        shares[giver].remove(partition)
        shares[taker].append(partition)
