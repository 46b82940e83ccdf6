"""A value means one thing, in a row, a list, an Arrow array, a JSON message and a CSV file."""

import json
import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_lms
from stream_lms.engine.job import Job
from stream_lms.engine.values import Reader, Word, time_hint
from stream_lms.errors import LimitError, UserError
from tests.files.samples import line_rows, write_csv

TEN = datetime(2024, 1, 31, 10)
UNIX = int(TEN.replace(tzinfo=UTC).timestamp())


def reader(**options):
    return Reader(Job(target="y", **options), lambda _: None)


def readings(cell):
    """Text, folded text, solidity, the number and both times, with None for NaN."""
    word = cell if isinstance(cell, Word) else Word("", "", False, cell)
    figures = (word.number, word.time, word.time_month_first)
    return (word.text, word.folded, word.solid, *(None if x != x else x for x in figures))


def column_readings(cells, name):
    words = cells.words.get(name)
    for row, number in enumerate(cells.column(name).tolist()):
        if words is None:
            yield readings(number)
            continue
        code = words.codes[row]
        texts = ("", "") if code < 0 else (words.spelled[code], words.folded[code])
        times = words.time[row], words.time_month_first[row]
        yield readings(Word(*texts, bool(words.solid[row]), number, *times))


def time_in(name, value, **options):
    time = readings(reader(**options).cell(name, value))[4]
    return None if time is None else datetime(1970, 1, 1) + timedelta(seconds=time)


NUMBERS = {
    **{"1e3": 1000, " +2 ": 2, "TRUE": 1, "(2.5)": -2.5, "2.5-": -2.5, "−2.5": -2.5, "１２": 12},
    **{"1,234.5": 1234.5, "1.234,5": 1234.5, "1 234": 1234, "0,5": 0.5, "1,000,000": 1e6},
    **{"$5": 5, "-$1,200.50": -1200.5, "($3)": -3, "5 €": 5, "45%": 45, "1.234": 1.234},
    **{"60.58K": 60580, "1.2M": 1.2e6, "3B": 3e9},
    **dict.fromkeys(["1,234", "1_000", "5 kg", "(5", "--5", "(-5)", "1.2.3", "12:30", "K", "$"]),
}


@pytest.mark.parametrize("text", NUMBERS)
def test_numbers_as_people_write_them(text):
    assert readings(reader().cell("x", text))[3] == NUMBERS[text]


@pytest.mark.parametrize(
    ("name", "value", "time"),
    [
        *(("ts", UNIX * 1000**power, TEN) for power in range(4)),
        ("eventTime", UNIX + 0.5, TEN + timedelta(seconds=0.5)),
        ("created_at", str(UNIX * 10**9), TEN),
        ("date", 2024013110, TEN),
        ("time", 20240131100000, TEN),
        ("date", "20240131", datetime(2024, 1, 31)),
        ("Order Date", 45322, datetime(2024, 1, 31)),
        ("datetime", "45322.41666667", TEN),
        ("time", 45322, None),
        ("month", 196401, datetime(1964, 1, 1)),
        ("x", "1964-01", datetime(1964, 1, 1)),
        ("x", "Jan 1964", datetime(1964, 1, 1)),
        ("x", "Wednesday, January 31, 2024 10:00 AM", TEN),
        ("x", "31dec2024", None),
        ("x", "20240131T100000Z", TEN),
        ("x", "2024-01-31T10:00:00+05:30", TEN),
        ("x", "Wed, 31 Jan 2024 10:00:00 GMT", TEN),
        ("x", "2024-01-30T24:00:00", datetime(2024, 1, 31)),
        ("x", pd.Timestamp(TEN), TEN),
        ("x", np.datetime64(TEN), TEN),
        ("bytes", UNIX, None),
        ("runtime", UNIX, None),
        ("y", UNIX, None),
        ("time", 196401, None),
        ("response_time", 250, None),
        ("date", 20241331, None),
        ("x", "1964-13", None),
    ],
)
def test_times_as_programs_and_people_write_them(name, value, time):
    assert time_in(name, value) == time


def test_any_number_in_a_declared_time_is_one_and_none_in_a_declared_number():
    assert time_in("x", 60, types={"x": "time"}) == datetime(1970, 1, 1, 0, 1)
    assert time_in("x", 2024013110, types={"x": "time"}) == TEN
    assert time_in("ts", UNIX, types={"ts": "number"}) is None


@pytest.mark.parametrize(
    ("pattern", "value", "time"),
    [
        ("%d/%m/%y %Hh", "31/01/24 10h", TEN),
        ("%Y-%d-%m", "2024-01-02", datetime(2024, 2, 1)),
        ("%d%m%Y", "01022024", datetime(2024, 2, 1)),
        ("%d%m%Y", 1022024, datetime(2024, 2, 1)),
        ("%y%m%d%H", 24013110, TEN),
        ("%s", 2024013110, datetime(1970, 1, 1) + timedelta(seconds=2024013110)),
    ],
)
def test_a_pattern_gives_one_more_spelling(pattern, value, time):
    assert time_in("date", value, time_format=pattern) == time
    assert time_in("date", "2024-01-31T10:00", time_format=pattern) == TEN


@pytest.mark.parametrize("pattern", ["dd/mm/yyyy", "%Q", "%d%d"])
def test_a_pattern_that_reads_nothing_is_refused(pattern):
    with pytest.raises(UserError, match="--time-format takes"):
        reader(time_format=pattern)


def test_an_unread_time_gets_a_hint_and_other_values_none():
    unread = [("x", "31/01/24"), ("x", "Jan-64"), ("x", "2024Q1"), ("x", "31/Jan/2024:10:00:00")]
    for name, value in [*unread, ("date", "2024.031"), ("date", 45322.0), ("hour", 14102100.0)]:
        assert "--time-format" in time_hint(name, value)
    for name, value in [("x", "N167US"), ("day", "Monday"), ("month", 7.0), ("x", "Room 2001")]:
        assert time_hint(name, value) is None


def test_a_row_is_flattened_and_leaves_out_what_is_missing_or_ignored():
    row = {"a": np.int64(2), "in": {"v": [Decimal("1.5"), None]}, "b": pd.NA, "c": -200, 7: True}
    cells = reader(key="k", ignore=("z",), missing=("-200",)).row(row | {"k": 7.0, "z": 1})
    plain = {name: cell for name, cell in cells.items() if not isinstance(cell, Word)}
    assert plain == {"a": 2.0, "in.v.0": 1.5, "7": 1.0, "k": "7"}
    with pytest.raises(LimitError):
        reader(max_columns=2).row({"a": 1, "b": 2, "c": 3})


TIMES = st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1))
TEXTS = st.one_of(
    st.sampled_from([*NUMBERS, "", ".", "n/a", "NaN", "void", "Oak ", "01/02/2024", "20240131"]),
    st.text("0123456789-:.,/ TZK(e", max_size=12),
    TIMES.map(datetime.isoformat),
)
FIGURES = st.one_of(
    st.sampled_from([UNIX, UNIX * 10**9, 2024013110, 45322, 196401, 1022024, -200, -0.0, math.inf]),
    st.floats(),
    st.floats(0, 5e9),
)
ZONES = st.sampled_from(["", "Z", "+05:30"])
COLUMNS = st.one_of(
    st.lists(TEXTS | st.none(), min_size=1),
    st.lists(FIGURES.map(float) | st.none(), min_size=1),
    st.lists(st.one_of(TEXTS, FIGURES, st.booleans()), min_size=1),
    st.builds(lambda ts, z: [t.isoformat() + z for t in ts], st.lists(TIMES, min_size=1), ZONES),
    st.lists(st.builds(lambda t, z: f"{t}{z}", TIMES, ZONES), min_size=1),
)
OPTIONS = [
    {},
    {"missing": ("-200", "void")},
    {"types": {"date": "time"}},
    {"types": {"date": "category"}},
    {"time_format": "%d%m%Y"},
    {"time_format": "%s"},
]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(COLUMNS, st.sampled_from(["x", "date"]), st.sampled_from(OPTIONS))
def test_a_column_reads_as_its_cells_do_one_by_one(values, name, options):
    reading, source = reader(**options), np.arange(len(values))
    expected = [readings(reading.cell(name, value)) for value in values]
    assert [readings(reading.row({name: v}).get(name, math.nan)) for v in values] == expected
    alike = len(set(map(type, values)) - {type(None)}) == 1 and not isinstance(values[0], int)
    for column in [values, *([pa.array(values)] if alike else [])]:
        cells = reading.from_columns({name: column}, source)
        assert list(column_readings(cells, name)) == expected


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_arrow_timestamps_read_as_their_iso_text(unit, zone):
    array = pa.array([TEN, None, datetime(1964, 1, 1, 2, 3, 4)], pa.timestamp(unit, zone))
    cells = reader().from_columns({"x": array}, np.arange(3))
    expected = [readings(reader().cell("x", value)) for value in array.to_pylist()]
    assert list(column_readings(cells, "x")) == expected


@pytest.mark.parametrize("cell", ["NaT", "\\N", "(2.5)", "$5", "1,234.5", "60.58K", "unavailable"])
def test_csv_and_json_agree(tmp_path, cell):
    rows = [row | {"a": cell} if n % 9 == 8 else row for n, row in enumerate(line_rows(90))]
    (lines := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = write_csv(tmp_path / "rows.csv", rows)
    runs = [stream_lms.replay(path, "y", model="rls") for path in (lines, table)]
    assert runs[0].predictions.tolist() == runs[1].predictions.tolist()
    assert runs[0].summary == runs[1].summary
