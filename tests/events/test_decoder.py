import json

import pytest

from streamd.events import limits
from streamd.events.batch import NO_TIME
from streamd.events.decoder import Decoder
from streamd.events.schema import Schema
from tests.events.decoding import decode, numbers, outcome, reasons, texts
from tests.harness import START, records

XY = {"numbers": ("x", "y"), "required": (("x", "y"),)}


@pytest.mark.parametrize("x", [{}, {"x": None}, {"x": "NaN"}, {"x": ""}, {"x": "NA"}, {"x": "null"}])
def test_a_missing_number_is_never_zero(x):
    assert numbers(decode([x | {"y": 2}], **XY)) == [[None, 2]]


def test_a_record_with_none_of_the_fields_is_rejected_but_a_routine_nan_is_skipped():
    batch = decode([{"z": 1}, {"x": None}, {"x": "NaN"}, {"y": 1}], **XY)
    assert reasons(batch) == ["none of the fields `x`, `y`"] * 2
    assert (batch.skipped, batch.events.offset.tolist()) == (1, [3])


@pytest.mark.parametrize(
    ("x", "value"),
    [("12.5", 12.5), (" +.5 ", 0.5), ("−1e3", -1000), (True, 1), (False, 0), ("True", 1), (10**30, 1e30)],
)
def test_numbers_in_other_spellings(x, value):
    assert numbers(decode([{"x": x}], numbers=("x",))) == [[value]]


BAD_NUMBERS = {
    "bare NaN": b"NaN",
    "bare Infinity": b"-Infinity",
    "1e999": b"1e999",
    "1e200": b"1e200",
    "text": b'"secret"',
    "infinity as text": b'"+Inf"',
    "underscores": b'"1_000"',
    "0xFF": b"\xff",
    "0xFF in text": b'"secret\xff"',
    "brackets": b"[" * 100_000,
    "400 digits": b"9" * 400,
    "9,000 digits": b"9" * 9000,
    "object": b'{"secret":1}',
}


@pytest.mark.parametrize("x", BAD_NUMBERS.values(), ids=BAD_NUMBERS)
def test_a_bad_number_is_rejected_by_name_and_its_neighbours_are_not(x):
    batch = decode([{"x": 1}, b'{"y":1,"x":%s}' % x, {"x": 3}], **XY)
    ((partition, offset, place, reason),) = batch.rejects
    assert (partition, offset, place) == (0, 1, 0)
    assert "`x`" in reason
    assert "secret" not in reason
    assert (numbers(batch), batch.events.offset.tolist()) == ([[1, None], [3, None]], [0, 2])


@pytest.mark.parametrize(
    "value", [b"", b" ", b"\xff", b"[" * 100_000, b"null", b"12", b'"secret"', b'{"secret":NaN}', b"[1]"], ids=range(9)
)
def test_a_record_that_is_no_event_is_one_reject(value):
    batch = decode([value, {"x": 1}], **XY)
    assert len(batch.events) == len(batch.rejects) == 1
    assert "secret" not in batch.rejects[0].reason


def test_one_record_never_completes_another():
    batch = decode([b'{"x":1', b"}", b'{"x":2},{"x":3}', b'[{"x":4}', b'{"x":5}]'], **XY)
    assert (len(batch.events), len(batch.rejects)) == (0, 5)


def test_an_id_is_the_same_however_it_is_spelled():
    batch = decode([{"u": 42}, {"u": 42.0}, {"u": "42"}, {"u": 2**70}, {"u": 1.5}, {"u": ""}], ids=("u",))
    assert texts(batch, "u") == ["42", "42", "42", str(2**70), "1.5", None]


def test_labels_remember_their_spelling():
    batch = decode([{"y": True}, {"y": "true"}, {"y": 1}, {}], labels=("y",))
    assert texts(batch, "y") == ["true", "true", "1", None]
    assert batch.events.quoted["y"].tolist() == [False, True, False, False]


def test_a_field_can_serve_twice():
    batch = decode([{"x": "7"}], numbers=("x",), ids=("x",), keep=("x",), time="x")
    assert (numbers(batch), texts(batch, "x"), batch.events.kept["x"]) == ([[7]], ["7"], ["7"])


def test_a_tombstone_is_counted():
    batch = decode([{"x": 1}, None, {"x": 2}], **XY)
    assert (batch.events.offset.tolist(), batch.tombstones, batch.rejects) == ([0, 2], 1, [])


def test_a_tombstone_can_delete():
    schema = {"ids": ("id",), "tombstone_id": "id", "required": (("id",),), "where": {"shop": "a"}, "time": "t"}
    keys = [b"p1", b"p2", b'{"id":3}', b'"p4"', None]
    batch = decode([{"id": "p1", "shop": "a", "t": 1}, None, None, None, None], keys, **schema)
    assert texts(batch, "id") == ["p1", "p2", "3", "p4"]
    assert batch.events.deleted.tolist() == [False, True, True, True]
    assert (batch.events.time[1], batch.tombstones, batch.rejects) == (START + 1000, 4, [])


def test_a_record_with_no_timestamp_has_no_time():
    given = records([{"x": 1}])
    given.timestamps[0] = -1
    assert Decoder(Schema(**XY)).decode(given).events.time.tolist() == [NO_TIME]


def test_a_time_that_is_not_required_falls_back_on_the_timestamp():
    assert decode([{}, {"t": 5}], time="t", time_required=False).events.time.tolist() == [START, 5000]


@pytest.mark.parametrize("spell", ["[{},{},{}]", "{}\n{}\r\n\n{}\n"])
def test_a_bad_event_costs_only_itself_in_a_record_of_many(spell):
    batch = decode([{"x": 0}, spell.format('{"x":1}', "7", '{"x":"3"}').encode(), {"x": 4}], **XY)
    assert [row[0] for row in numbers(batch)] == [0, 1, 3, 4]
    assert (batch.events.offset.tolist(), batch.events.index.tolist()) == ([0, 1, 1, 2], [0, 0, 2, 0])
    assert [reject[:3] for reject in batch.rejects] == [(0, 1, 1)]


def test_indented_marked_and_framed_json():
    values = [json.dumps({"x": "+1", "z": {}}, indent=2).encode(), b'\xef\xbb\xbf{"x":1}', b'\0\0\0\0\7{"x":1}']
    assert numbers(decode(values, **XY)) == numbers(decode(values[::-1], **XY)) == [[1, None]] * 3


def test_a_record_of_no_events_is_counted():
    assert decode([[]], **XY).skipped == 1


def test_wide_records_in_any_order():
    names = tuple(f"f{place}" for place in range(40))
    events = [{name: int(name[1:]) for name in order} for order in (sorted(names), names, names[::-1])]
    assert numbers(decode(events, numbers=names)) == [list(range(40))] * 3


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("event", "limit", "reason"),
    [
        (lambda size: b'{"k":"a"}'.ljust(size), limits.RECORD_BYTES, "larger than 16 MiB"),
        (lambda size: {"k": "a" * size}, limits.ID_BYTES, "`k` is longer"),
        (lambda size: {"k": "a", "l": ["a" * size]}, limits.ID_BYTES, "`l[]` is longer"),
        (lambda size: {"k": "a", "kept": nested(size)}, limits.NESTING, "`kept` is nested"),
        (lambda size: [{"k": "a"}] * size, limits.EVENTS_PER_RECORD, "more than 100000 events"),
        (lambda size: [{"k": "a"}, {"k": "a", "l": [1] * (size - 1)}], limits.EVENTS_PER_RECORD, "more than 100000"),
    ],
)
def test_limits(event, limit, reason):
    batch = decode([event(limit), event(limit + 1)], key=("k",), ids=("l[]",), keep=("kept",))
    assert set(batch.events.offset.tolist()) == {0}
    assert len(batch.rejects) == 1
    assert reason in batch.rejects[0].reason


def test_a_long_batch_gives_what_its_records_give_alone():
    unusual = [{"x": None}, {"x": "NaN"}, {"y": "-nan", "x": 1}, {"x": "?"}, [{"x": 1}, 5, {"y": 2}], None, b"{"]
    events = [unusual[n // 41 % 7] if n % 41 == 0 else {"x": n, "in": {"id": f"k{n % 3}"}} for n in range(700)]
    decoder, whole = Decoder(Schema(ids=("in.id",), **XY)), records(events)
    together, alone = decoder.decode(whole), [decoder.decode(whole.cut(n, n + 1)) for n in range(len(events))]
    assert outcome(together) == outcome(*alone)
    assert together.events.numbers.tobytes() == b"".join(batch.events.numbers.tobytes() for batch in alone)
