from hypothesis import given, settings
from hypothesis import strategies as st

from streamd.log.kafka.assignor import Candidate, assign
from streamd.log.protocol import Partition


def partitions(**counts):
    return [Partition(topic, number) for topic, count in counts.items() for number in range(count)]


def candidate(topics="abc", owned=(), generation=1):
    return Candidate("http://host", frozenset(topics), frozenset(owned), generation)


@settings(derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(0, 9)] * 3), st.lists(st.sets(st.sampled_from("vwxyz"), min_size=1), max_size=6))
def test_every_rebalance_is_complete_balanced_and_moves_the_least(counts, groups):
    everything, shares = partitions(**dict(zip("abc", counts, strict=True))), {}
    for members in groups:
        before = {member: set(shares.get(member, ())) for member in members}
        shares = assign({member: candidate(owned=before[member]) for member in members}, everything)
        assert sorted(partition for share in shares.values() for partition in share) == everything

        size, larger = divmod(len(everything), len(members))
        quotas = [size + (place < larger) for place in range(len(members))]
        assert sorted(map(len, shares.values()), reverse=True) == quotas
        most_kept = sum(map(min, sorted(map(len, before.values()), reverse=True), quotas))
        assert sum(len(before[member].intersection(shares[member])) for member in members) == most_kept


def test_a_newcomer_gets_some_of_each_topic():
    everything = partitions(a=4, b=4)
    shares = assign({"old": candidate(owned=everything), "new": candidate()}, everything)
    assert sorted(partition.topic for partition in shares["new"]) == ["a", "a", "b", "b"]


def test_a_member_gets_only_the_topics_that_it_wants():
    shares = assign({"x": candidate("a"), "y": candidate("ab")}, partitions(a=1, b=4, c=1))
    assert shares == {"x": partitions(a=1), "y": partitions(b=4)}


def test_the_newer_of_two_claims_wins():
    everything = partitions(a=1)
    claims = {"stale": candidate(owned=everything), "fresh": candidate(owned=everything, generation=5)}
    assert assign(claims, everything) == {"stale": [], "fresh": everything}
