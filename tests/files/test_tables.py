"""Tables as people save them give the values that they were saved from."""

import csv
import gzip
import io
import json
import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from stream_lms.engine.job import Job
from stream_lms.errors import UserError
from stream_lms.files import streams
from stream_lms.files.options import FileOptions
from stream_lms.files.sources import read_batches
from stream_lms.files.tables import rows as table_rows

PLAIN = "area,town,y\n1234.5,Bath,1\n-0.25,St Ives,2\n7,None,3\n"
EXPECTED = {"area": [1234.5, -0.25, 7], "town": ["Bath", "St Ives", "None"], "y": [1, 2, 3]}
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Gives a file's columns, its rows' numbers and its rejects."""
    path = tmp_path_factory.mktemp("tables") / "data"

    def read(content, job=None, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        columns, numbers, rejects = {}, [], []
        for rows in read_batches(path, FileOptions(**options), job=job):
            for name, values in rows.table.to_pydict().items():
                columns.setdefault(name, []).extend(values)
            numbers += rows.offset.tolist()
            rejects += [(reject.offset, reject.reason) for reject in rows.rejects]
        return columns, numbers, rejects

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 256)


def column_file(cells, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "y"), *((cell, 1) for cell in cells)])
    return text.getvalue()


SAVED_AS = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN.encode()),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": 'area town y\n1234.5 "Bath" 1\n-0.25 "St Ives" 2\n7 "None" 3\n',
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "padding": PLAIN.replace(",", " , ").replace("Bath", "\x11Bath\0"),
    "space before a quote": PLAIN.replace(",", ", ").replace("St Ives", '"St Ives"'),
    "title": "Sales in 2024\n\n" + PLAIN,
    "padded title": "Sales,,\nRows,3,\n,,\n" + PLAIN,
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "group names": "House,House,Result\n" + PLAIN,
    "empty rows": PLAIN.replace("1\n", "1\n\n  \n,,\n") + ",,\n,,\n",
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "separator after rows only": PLAIN.replace("\n", ",\n").replace("y,", "y"),
    "total": PLAIN + "Total,,6\n",
    "pandas index": ",area,town,y\n0,1234.5,Bath,1\n1,-0.25,St Ives,2\n2,7,None,3\n",
    "R row names": 'area,town,y\n"1",1234.5,Bath,1\n"2",-0.25,St Ives,2\n"3",7,None,3\n',
}


@pytest.mark.parametrize("job", [None, Job(target="y")], ids=["produce", "replay"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, way, job):
    assert read(SAVED_AS[way], job) == (EXPECTED, [0, 1, 2], [])


def test_row_names_are_not_mistaken_for_a_trailing_separator(read):
    assert read('"a","b"\n"1",5,\n"2",6,\n')[0] == {"a": [5, 6], "b": [None, None]}
    assert read('"a","b",\n"1",5,7,\n"2",6,8,\n')[0] == {"a": [5, 6], "b": [7, 8]}


def test_names_in_options_match_whatever_the_case(read):
    columns, _, _ = read(PLAIN.replace("area,town,y", "AREA,town,Y"), Job(target="y"))
    assert list(columns) == ["AREA", "town", "y"]


def test_a_cell_that_spells_the_target_is_not_the_header(read):
    columns, _, _ = read(",ok,y\n0,Y,5\n1,N,6\n", Job(target="y"))
    assert columns == {"ok": ["Y", "N"], "y": [5, 6]}


def test_columns_may_be_named_by_numbers(read):
    assert read("0,1,y\n5,6,7\n8,9,9\n")[0] == {"0": [5, 8], "1": [6, 9], "y": [7, 9]}
    assert read("2019,2020\n5,6\n8,9\n", Job(target="2020"))[0] == {"2019": [5, 8], "2020": [6, 9]}


def test_columns_name_a_headerless_file_or_replace_a_header(read):
    names = ("area", "town", "y")
    assert read(PLAIN.split("\n", 1)[1], columns=names)[0] == EXPECTED
    assert read(PLAIN.replace("area,town,y", "a,a,b"), columns=names)[0] == EXPECTED
    assert read("NA,Y,NA\n1,N,2\n3,N,4\n", Job(target="y"), columns=names)[1] == [0, 1, 2]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6]),
        (["1.234,5", "0,5", "1.000"], [1234.5, 0.5, 1000]),
        (["1\u00a0234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "2"], [1234.5, 2]),
        (["946", "1,360", "1,292"], [946, 1360, 1292]),
        (["1.5E+03", "+2", ".5", "5."], [1500, 2, 0.5, 5]),
        (["−5", "(1.5)", "2-", "１２"], [-5, -1.5, -2, 12]),
        (["$1,200.50", "-$3.00"], [1200.5, -3]),
        (["12.5 kg", "3 kg"], [12.5, 3]),
        (["60.58K", "1.2M", "950", "-"], [60580, 1.2e6, 950, None]),
        (["4K", "8K", "HD"], None),
        (["1A", "2B", "3A"], None),
        (["$5", "€6"], None),
        (["1964-01", "1964-02"], None),
        (["45%", "7.5%"], [45, 7.5]),
        (["1 m\\E", "2 m\\E"], [1, 2]),
        (["21 °C", "-3,5 °C"], [21, -3.5]),
        (["1", "NA", "", "n/a", "None", "?", "2"], [1, None, None, None, None, None, 2]),
        (["1.5", "inf", "-Infinity", "1e999"], [1.5, math.inf, -math.inf, math.inf]),
        (["TRUE", "false", ""], [True, False, None]),
        (["NA", "None", "EU", ""], ["NA", "None", "EU", None]),
        (["3 kg", "4 lb", "5 g"], ["3 kg", "4 lb", "5 g"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["12345678901234567891", "12345678901234567892"], None),
        (["2024-01-31T10:00:00+02:00", "2024-01-31 11:00"], None),
        (["01/02/2024", "13/02/2024 9:05"], ["2024-02-01", "2024-02-13T09:05:00"]),
        (["1/2/24 12:05 AM", "2/13/24 1:05:09 PM"], ["2024-01-02T00:05:00", "2024-02-13T13:05:09"]),
        (["01.02.2024", "02.02.2024"], ["2024-02-01", "2024-02-02"]),
        (["2024/1/31", "2024/02/01"], ["2024-01-31", "2024-02-01"]),
        (
            ["31 Jan 2024", "February 1, 2024", "2-FEB-24"],
            ["2024-01-31", "2024-02-01", "2024-02-02"],
        ),
        (["01/01/2024", "02/02/2024"], ["2024-01-01", "2024-02-02"]),
        (["13/01/2024", "soon", "14/01/2024"], ["2024-01-13", "soon", "2024-01-14"]),
    ],
    ids=lambda value: value and ascii(value[0]),
)
def test_spellings(read, cells, values):
    assert read(column_file(cells))[0]["x"] == (values or cells)


@pytest.mark.parametrize(
    ("cells", "separator", "option", "values"),
    [
        (["01/02/2024", "03/02/2024"], ",", {"date_order": "mdy"}, ["2024-01-02", "2024-03-02"]),
        (["13/01/2024", "01/14/2024"], ",", {"date_order": "dmy"}, ["2024-01-13", "01/14/2024"]),
        (["24/01/30", "24/01/31"], ",", {"date_order": "ymd"}, ["2024-01-30", "2024-01-31"]),
        (["1,234", "2,345"], ",", {"decimal": "point"}, [1234, 2345]),
        (["1.234", "2.345"], ";", {"decimal": "comma"}, [1234, 2345]),
    ],
)
def test_an_ambiguous_spelling_is_refused_until_an_option_settles_it(
    read, cells, separator, option, values
):
    flag = "--" + next(iter(option)).replace("_", "-")
    with pytest.raises(UserError, match=f"column 'x'.*{cells[0]}.*{flag}"):
        read(column_file(cells, separator))
    assert read(column_file(cells, separator), **option)[0]["x"] == values


def test_another_column_settles_the_decimal_mark(read):
    assert read("a;b\n1.234;0,5\n2.345;1\n")[0]["a"] == [1234, 2345]
    assert read("a;b\n1.234;0.5\n2.345;1\n")[0]["a"] == [1.234, 2.345]


def test_later_rows_settle_the_date_order_within_a_bound(read, small_blocks, monkeypatch):
    content = column_file(["01/02/2024"] * 200 + ["13/02/2024"])
    assert read(content)[0]["x"] == ["2024-02-01"] * 200 + ["2024-02-13"]
    monkeypatch.setattr(table_rows, "LOOK_AHEAD_BYTES", 500)
    with pytest.raises(UserError, match="--date-order"):
        read(content)


@pytest.mark.parametrize(
    ("first", "later", "values"),
    [
        ("", "1.5", (None, 1.5)),
        ("", "red", (None, "red")),
        ("NA", "13/01/2024", (None, "2024-01-13")),
        ("3", "1.5", (3, 1.5)),
        ("3", "1,5", (3, 1.5)),
    ],
)
@pytest.mark.parametrize("separator", [",", ";"])
def test_a_column_may_show_its_kind_late(read, small_blocks, first, later, values, separator):
    columns, _, rejects = read(column_file([first] * 500 + [later] * 500, separator))
    assert (columns["x"], rejects) == ([values[0]] * 500 + [values[1]] * 500, [])


@pytest.mark.parametrize("at", [0, 150, 299])
@pytest.mark.parametrize("line", ["1,2,3", "1"])
def test_a_bad_row_is_rejected_alone(read, small_blocks, at, line):
    lines = [line if row == at else f"{row},1" for row in range(300)]
    columns, numbers, rejects = read("x,y\n" + "\n\n".join(lines))
    assert columns["x"] == numbers == [row for row in range(300) if row != at]
    assert rejects == [(at, "malformed")]


@pytest.mark.parametrize("at", [0, 150, 299])
def test_text_among_numbers_is_passed_on_as_a_message_would_hold_it(read, small_blocks, at):
    cells = ["oops" if row == at else row for row in range(300)]
    assert read(column_file(cells)) == ({"x": cells, "y": [1] * 300}, list(range(300)), [])


def test_a_bad_cell_in_an_unused_column_rejects_nothing(read):
    content = "x,z,y\n1,1,1\n2,2,2\noops,3,3\n"
    assert read(content, Job(target="y", ignore=("x",)))[2] == []
    assert read(content, Job(target="y", features=("z",)))[2] == []


def test_keys_stay_as_they_were_written(read):
    assert read(column_file(["007", "7"]), Job(target="y", key="x"))[0]["x"] == ["007", "7"]


def test_a_marker_in_words_is_missing(read):
    assert read(column_file(["void", "void", "3"]), missing=("void",))[0]["x"] == [None, None, 3]


def test_closing_rows_without_a_station_or_date_are_left_out(read):
    body = "".join(f"{row % 3},2024-01-{row + 1:02},{row}\n" for row in range(30))
    assert read(f"station,day,y\n{body},,0\n,,29\n")[0]["y"] == list(range(30))
    assert read(f"station,day,y\n{body},2024-01-31,30\n")[0]["y"] == list(range(31))


def test_a_category_called_total_is_kept(read):
    assert read(column_file(["Total", "Shell", "Total"]))[1] == [0, 1, 2]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_by_name_and_read_with_the_option(read, encoding, small_blocks):
    towns = ["Bath"] * 200 + ["Köln"]
    content = column_file(towns).encode(encoding)
    with pytest.raises(UserError, match=r"not utf-8 text.*--encoding"):
        read(content)
    assert read(content, encoding=encoding)[0]["x"] == towns


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n \n", "has no rows"),
        ("1,2\n3,4\n", "has no header.*--columns"),
        ("a,a,y\n1,2,3\n", "'a' more than once"),
        ("a,b,c,y\n1,2\n3,4\n", "4 names, but most rows have 2"),
        ('y,note\n1,fine\n2,"open\n3,lost\n4,lost\n', "'\"open' never closes"),
        (b"PK\x03\x04....", "workbook"),
        (gzip.compress(PLAIN.encode())[:-12], "incomplete gzip"),
        (b"PAR1\x15 cut short", "not a readable Parquet"),
        ('[{"y": 1}]', "not JSON Lines"),
    ],
    ids=range(10),
)
def test_an_unusable_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet(read, pack):
    moment = datetime(2024, 1, 31, 10, tzinfo=UTC)
    table = {
        "count": pa.array([1, None], pa.int16()),
        "price": [Decimal("0.10"), Decimal("2.30")],
        "town": pa.array(["Bath ", "None"]).dictionary_encode(),
        "day": [date(2024, 1, 31), None],
        "at": [moment, moment],
        "sensor": [{"on": True}, {"on": False}],
        "took": [timedelta(seconds=1.5), None],
        "tags": [["a"], []],
        "picture": [b"\xff", b""],
        "id": [2**60 + 1, 2**60 + 2],
    }
    parquet.write_table(pa.table(table), file := io.BytesIO())
    assert read(pack(file.getvalue()), Job(target="price"))[0] == {
        "count": [1, None],
        "price": [0.1, 2.3],
        "town": ["Bath", "None"],
        "day": ["2024-01-31", None],
        "at": [moment, moment],
        "sensor.on": [True, False],
        "took": [1.5, None],
        "tags": [["a"], []],
        "id": [str(2**60 + 1), str(2**60 + 2)],
    }


@seeded
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=40),
    st.sampled_from(["{!r}", "{:.25e}", "{:.7f}"]),
    st.sampled_from(".,"),
)
def test_numbers_have_the_bits_that_json_gives(read, values, form, mark):
    cells = ["0.5", *map(form.format, values)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", 512)
        columns, _, _ = read(column_file([cell.replace(".", mark) for cell in cells], ";"))
    assert [value.hex() for value in columns["x"]] == [json.loads(cell).hex() for cell in cells]


@seeded
@given(st.lists(st.text('ab,"\n;é', max_size=8), min_size=1, max_size=80), st.integers(64, 200))
def test_quoted_text_survives_any_block_size(read, texts, size):
    cells = [f"<{text}>" for text in texts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", size)
        assert read(column_file(cells))[0]["x"] == cells


@settings(seeded, max_examples=150)
@given(st.lists(st.sampled_from([*'12,,;\n\n\r". -a\t', "1/2/2024", "y", "NA", "\0", "é"])))
def test_any_text_is_read_or_refused(read, pieces):
    try:
        columns, numbers, rejects = read("".join(pieces), Job(target="y"))
    except UserError:
        return
    assert all(len(values) == len(numbers) for values in columns.values())
    every = sorted([*numbers, *(row for row, _ in rejects)])
    assert every == list(range(len(every)))
