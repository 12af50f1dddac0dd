from collections import OrderedDict

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from streamd.engine import snapshot
from streamd.engine.keys import KeyTable

names = st.sampled_from(["", "a", "é", "<script>", "x" * 900, *map(str, range(30))])
operations = st.lists(st.one_of(st.lists(names, max_size=40), names, st.none()), max_size=25)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(1, 40), operations)
def test_agrees_with_an_ordered_dict_through_evictions_removals_and_restores(capacity, operations):
    table, reference = KeyTable(capacity), OrderedDict()
    for operation in operations:
        if operation is None:
            state, table = snapshot.loads(snapshot.dumps(table.state())), KeyTable(capacity)
            table.restore(state)
        elif isinstance(operation, str):
            assert table.remove(operation) == reference.pop(operation, -1)
        else:
            for name, row, fresh in zip(operation, *table.assign(pa.array(operation, pa.string())), strict=True):
                assert fresh == (name not in reference)
                if fresh and len(reference) == capacity:
                    assert reference.popitem(last=False)[1] == row
                assert reference.setdefault(name, row) == row
                reference.move_to_end(name)
        assert table.find(list(reference)).tolist() == list(reference.values())
        assert table.names(table.recent(capacity)) == list(reversed(reference))
        assert sorted(table.texts(table.live()).to_pylist()) == sorted(reference)


def test_state_does_not_depend_on_batch_size():
    keys = pa.array(map(str, np.random.default_rng(0).integers(0, 5000, 20_000)))
    whole, pieces = KeyTable(300), KeyTable(300)
    whole.assign(keys)
    for start in range(0, len(keys), 7):
        pieces.assign(keys[start : start + 7])
    assert whole.evicted > 10_000
    assert snapshot.dumps(whole.state()) == snapshot.dumps(pieces.state())


def test_a_removed_key_leaves_no_trace():
    table = KeyTable(10)
    table.assign(pa.array(["alice@example.com", "bob"]))
    table.remove("alice@example.com")
    assert b"alice" not in snapshot.dumps(table.state())


def test_long_keys_fill_a_table_sooner(monkeypatch):
    monkeypatch.setattr("streamd.engine.keys._LEAST_TEXT", 0)
    table, keys = KeyTable(1000), pa.array(f"{number:0640}" for number in range(5000))
    assert not table.has_room(keys[:101])
    assert table.admits(keys[:200]).tolist() == [True] * 100 + [False] * 100
    assert table.assign(keys).rows.max() == 99
    assert table.names(table.recent(1000)) == keys[-100:].to_pylist()[::-1]
    assert table.evicted == 4900
    assert len(table.state()["text"]) < 3 * 64 * 1000
