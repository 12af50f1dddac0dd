"""Files as dashboards, spreadsheets and databases save them."""

import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pytest

from streamd.errors import StreamdError
from streamd.events.schema import Schema
from streamd.offline.files import source, workbook
from tests.offline.files.reading import batches, read, sent

UNFIT = "`cpu` is not a finite number"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["610 ms", "1.43 s", "624 ms", "2 mins", "900 µs", "5 kg"], [610, 1430, 624, 120_000, 0.9, UNFIT]),
        (["512 MiB", "1.5 GiB", "700MiB"], [512, 1536, 700]),
        (["950", "1.2 K", "3.4 K", "2 Mil"], [950, 1200, 3400, 2e6]),
        (["950 req/s", "1.2K req/s"], [950, 1200]),
        (["20.8%", "-3%"], [20.8, -3]),
        (["$4,070.50 ", "($1,200.50)", "$(7.00)", "-$5", "$ -", "€5"], [4070.5, -1200.5, -7, -5, 0, UNFIT]),
        (["(1,200.50)", "3"], [-1200.5, 3]),
        (["40.1-", "3", "7-"], [-40.1, 3, -7]),
        (["1.200,50- EUR", "3,00 EUR"], [-1200.5, 3]),
        (["$1,200", "$900"], [1200, 900]),
        (["1.200,50 €", "12 €", "1.300 €"], [1200.5, 12, 1300]),
        (["21 °C", "22 °C", "70 °F"], [21, 22, UNFIT]),
        (["1", "2", "3", "4 ms", "about 5", "6 7"], [1, 2, 3, UNFIT, UNFIT, UNFIT]),
        (["1,200 ms", "7 ms"], [UNFIT, 7]),
    ],
)
def test_amounts_are_numbers_in_the_usual_unit_of_their_column(write, cells, values):
    assert list(read(write("host,cpu\n" + "".join(f'a,"{cell}"\n' for cell in cells))).values()) == [
        value if value is UNFIT else ("a", value) for value in values
    ]


def test_a_cell_far_down_may_be_the_first_that_is_written_for_people(write):
    rows = read(write("host,cpu\n" + "a,1\n" * 2000 + 'a,"(1,200.50)"\na,"1,200"\n'))
    assert (rows[2002], rows[2003]) == (("a", -1200.5), UNFIT)


def test_with_no_config_only_evident_amounts_lose_their_units(write):
    (row, _) = map(json.loads, sent(write("took,class,span,code\n5 ms,2xx,1m,12a\nundefined,5xx,5m,7b\n")))
    assert row == {"took": 5, "class": "2xx", "span": "1m", "code": "12a"}


def test_a_minus_that_stands_last_makes_no_text_of_a_column(write):
    cells = [f"{n}.5" for n in range(20)] + ["40.1-", "7.25-"]
    rows = list(map(json.loads, sent(write("balance,code\n" + "".join(f"{cell},4-x\n" for cell in cells)))))
    assert rows[-2:] == [{"balance": -40.1, "code": "4-x"}, {"balance": -7.25, "code": "4-x"}]


def test_the_first_accent_may_come_in_any_block(write, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 64)
    assert read(write(("host,cpu\n" + "a,1\n" * 99 + "ré,2\n").encode("cp1252")))[101] == ("ré", 2)


BODY = "1,a,5\n2,b,6\n3,a,7\n"
ANNOTATED = "#group,false,true,false\n#datatype,long,string,double\n#default,,,\n,n,host,cpu\n,1,a,5\n"


@pytest.mark.parametrize(
    "text",
    [
        "n,host,cpu\ncount,,%\n" + BODY,
        "n,host,cpu\nint,string,float\n,,Avg\n" + BODY,
        "Machine,Machine,Load\nn,host,cpu\n" + BODY,
        "n,host,cpu\n1,a,5\nn,host,cpu\n2,b,6\n\nn,host,cpu\n3,a,7\n",
        ANNOTATED + "\n" + ANNOTATED.replace("a,5", "b,6") + ",3,a,7\n",
    ],
)
def test_further_headings_are_passed_over(write, text):
    assert list(read(write(text)).values()) == [("a", 5), ("b", 6), ("a", 7)]


@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
@pytest.mark.parametrize("heading", ["\nid,disk,used\n", "n,host,mem\n", "n,cpu,host\n", "\nid,disk,used,free\n"])
def test_a_second_table_is_not_read_under_the_first_header(write, monkeypatch, heading, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    rows = list(read(write("n,host,cpu\n" + BODY * 4 + heading + f"1,a,9{',9' * ('free' in heading)}\n" * 50)).values())
    line = 14 + heading.startswith("\n")
    assert rows[:12] == [("a", 5), ("b", 6), ("a", 7)] * 4
    assert (
        rows[12:] == [f"the row is in a second table, which starts on line {line}; save it as a file of its own"] * 51
    )


def test_a_second_table_may_have_a_title(write):
    assert "second table" in read(write(f"n,host,cpu\n{BODY}\nDisks,,\nid,disk,used\n1,a,9\n"))[8]


@pytest.mark.parametrize("day", ["2026-09-13", "13/09/2026", "2026-09-13 00:00:00"])
def test_a_date_takes_its_time_of_day_from_the_next_column_unless_it_is_read_as_text(write, day):
    path = write(f"day,clock,cpu\n{day},00:00:00,1\n{day},1:30 PM,2\n")
    assert batches(path, Schema(time="day"))[0].events.time.tolist() == [1_789_257_600_000, 1_789_306_200_000]
    assert batches(path, Schema(key=("day",)))[0].events.key.to_pylist() == [day, day]


@pytest.mark.parametrize("odd", ["Total,,6", "day,clock,cpu", "2026-09-13,n/a,4"])
def test_one_odd_row_does_not_part_the_dates_from_their_times_of_day(write, odd):
    path = write("day,clock,cpu\n" + "".join(f"2026-09-13,0{n}:00,{n}\n" for n in range(3)) + f"{odd}\n")
    times = [time for batch in batches(path, Schema(time="day")) for time in batch.events.time.tolist()]
    assert times == [1_789_257_600_000 + n * 3_600_000 for n in range(3)]


def test_a_row_of_rubbish_starts_no_table(write):
    assert list(read(write(f"n,host,cpu\n{BODY}oh,dear,me\n{BODY}")).values())[3:5] == [UNFIT, ("a", 5)]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_saved_answer_of_prometheus_has_a_row_for_each_sample(write, monkeypatch, indent):
    monkeypatch.setattr(source, "BLOCK_BYTES", 128)
    result = [{"metric": {"host": host}, "values": [[60, "1.5"], [120.5, "NaN"]]} for host in "ab"]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": result}, "warnings": ["none"]}
    rows = map(json.loads, sent(write(json.dumps(answer, indent=indent))))
    assert [(row["labels"]["host"], row["timestamp"], row["value"]) for row in rows] == [
        (host, *sample) for host in "ab" for sample in ((60_000, 1.5), (120_500, "NaN"))
    ]
    with pytest.raises(StreamdError, match="cut short"):
        sent(write(json.dumps(answer)[:-60]))


def book(**sheets):
    made = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = made.create_sheet(title)
        for row in rows:
            sheet.append(row)
    made.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_workbook_is_read_by_its_fullest_sheet_or_the_one_named(write):
    noon = datetime(2026, 9, 1, 12)
    data = [["Load"], [], ["host", "at", "cpu"], [7, noon, 1.5], ["b\nc", noon, "1,200.25"], ["d", noon, "#DIV/0!"]]
    path = write(book(Notes=[["host", "cpu"], ["z", 9]], Data=data), "b.xlsx")
    assert read(path) == {4: ("7", 1.5), 5: ("b c", 1200.25), 6: UNFIT}
    assert batches(path, Schema(time="at"))[0].events.time.tolist() == [1_788_264_000_000] * 3
    assert read(f"{path}#Notes") == {2: ("z", 9)}
    with pytest.raises(StreamdError, match="did you mean `Notes`"):
        read(f"{path}#Nots")


@pytest.mark.parametrize(("cell", "value"), [("1.659", 1659), (1.659, 1.659)])
def test_a_decimal_comma_settles_the_texts_of_other_columns_but_no_true_number(write, cell, value):
    assert read(write(book(Data=[["host", "cpu", "mem"], ["a", cell, "12,5"]]))) == {2: ("a", value)}


@pytest.mark.parametrize(
    ("part", "limit"), [("xl/worksheets/sheet9.xml", "MAX_EXPANDED_BYTES"), ("xl/more.xml", "MAX_HELD_BYTES")]
)
def test_a_workbook_that_expands_past_a_limit_is_refused_unread(write, monkeypatch, part, limit):
    monkeypatch.setattr(workbook, limit, 1 << 20)
    with zipfile.ZipFile(path := write(book(Data=[["host", "cpu"]])), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(part, " " * (1 << 20))
    with pytest.raises(StreamdError, match="expands to more than 1 MiB"):
        read(path)


def test_empty_cells_count_towards_a_workbooks_limit(write, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_CELLS", 10_000)
    with pytest.raises(StreamdError, match="more than 10,000 cells"):
        read(write(book(Data=[[None] * 999 + [1]] * 11)))
