"""Whole files as people and other programs save them, through `replay`."""

import json
import logging
import os
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import stream_lms
from stream_lms.engine.encoding import json_messages
from stream_lms.errors import LimitError
from stream_lms.files import columnar, ordering, streams
from stream_lms.files.options import FileOptions
from stream_lms.files.sources import read_batches
from stream_lms.report import write_report
from tests.files.samples import line_rows, read_csv, write_csv

TIMES = [datetime(2024, 1, 13, tzinfo=UTC) + timedelta(hours=5 * n) for n in range(400)]
ROWS = [row | {"y": row["y"] + t.hour / 6} for row, t in zip(line_rows(), TIMES, strict=True)]


def timed(spell, name="time"):
    return [{name: spell(time)} | row for time, row in zip(TIMES, ROWS, strict=True)]


def replay(path, **options):
    return stream_lms.replay(path, "y", **{"model": "rls"} | options)


def write_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "iso.csv"
    return replay(write_csv(path, timed(datetime.isoformat))).predictions.tolist()


@pytest.mark.parametrize("write", [write_csv, write_lines])
@pytest.mark.parametrize(
    ("spell", "options"),
    [
        *((lambda t, power=power: int(t.timestamp()) * 1000**power, {}) for power in range(4)),
        (lambda t: int(f"{t:%Y%m%d%H}"), {}),
        (lambda t: f"{t:%d/%m/%y at %H}", {"time_format": "%d/%m/%y at %H"}),
        (lambda t: f"{t:%m%d%Y%H}", {"time_format": "%m%d%Y%H"}),
    ],
)
def test_any_spelling_of_the_times_gives_one_model(tmp_path, expected, write, spell, options):
    run = replay(write(tmp_path / "rows", timed(spell)), **options)
    assert run.predictions.tolist() == expected


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M"])
def test_a_tables_date_order_holds_from_its_first_row(tmp_path, spelling):
    def spelled(spelling):  # it starts on a Monday, 01/01/2024
        rows = timed(lambda time: (time - timedelta(days=12)).strftime(spelling))
        return replay(write_csv(tmp_path / "rows.csv", rows))

    run, iso, day = spelled(spelling), spelled("%Y-%m-%dT%H:%M"), datetime(2024, 3, 2)
    assert run.predictions.tolist() == iso.predictions.tolist()
    if "%Y" in spelling:
        saturday = iso.model.predict_one({"time": day})
        assert run.model.predict_one({"time": day.strftime(spelling)}) == saturday


def test_months_are_times_and_another_spelling_is_named(tmp_path):
    months = [{"month": f"{1964 + n // 12}-{n % 12 + 1:02}"} | row for n, row in enumerate(ROWS)]
    assert "'month' is taken as a time" in " ".join(
        replay(write_csv(tmp_path / "a", months)).notices
    )
    odd = timed(lambda t: f"{t:%Y day %j}", "date")
    assert "--time-format" in " ".join(replay(write_csv(tmp_path / "b", odd)).notices)


def test_an_unnamed_index_of_times_is_a_time(tmp_path, expected):
    frame = pd.DataFrame(ROWS, index=TIMES)
    frame.to_csv(tmp_path / "frame.csv")
    frame.to_parquet(tmp_path / "frame.parquet")
    for source in (tmp_path / "frame.csv", tmp_path / "frame.parquet", frame):
        run = replay(source)
        assert run.predictions[100:] == pytest.approx(expected[100:])
        assert "index:day_sin1" in run.model.weights


def test_a_data_frame_is_replayed_as_its_file_is(expected):
    rows = timed(lambda time: time)
    for frame in (pd.DataFrame(rows), pl.DataFrame(rows)):
        assert replay(frame).predictions.tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_lists_and_maps_in_a_table_are_learned_as_in_json(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(columnar, "BATCH_CELLS", 300 * (seed + 1))
    rng = np.random.default_rng(seed)
    rows = [
        {
            "vector": vector,
            "x": x,
            "tags": rng.choice(["a", "b", "c"], rng.integers(3)).tolist() if x < 1 else None,
            "legs": [{"km": km}] * rng.integers(3),
            "town": str(rng.choice(["Bath", "York"])),
            "extras": {str(rng.choice(["wind", "rain"])): km},
            "y": x + 3 * vector[1],
        }
        for x, km, *vector in rng.normal(size=(400, 5)).tolist()
    ]
    schema = pa.Table.from_pylist(rows).schema
    schema = schema.set(5, pa.field("extras", pa.map_(pa.string(), pa.float64())))
    parquet.write_table(table := pa.Table.from_pylist(rows, schema), path := tmp_path / "rows")
    expected = replay(write_lines(tmp_path / "lines", rows))
    assert expected.model.weights["vector.1"] == pytest.approx(3, abs=0.05)
    for source in path, table:
        assert replay(source).predictions.tolist() == expected.predictions.tolist()
    produced = [json_messages(batch.table) for batch in read_batches(path, FileOptions())]
    assert [json.loads(message) for batch in produced for message in batch] == rows


def test_a_polars_list_of_categories():
    frame = pl.DataFrame([row | {"tags": ["ab"[n % 2]]} for n, row in enumerate(ROWS)])
    coded = frame.cast({"tags": pl.List(pl.Categorical)})
    assert replay(coded).predictions.tolist() == replay(frame).predictions.tolist()
    assert "tags.0=b" in replay(coded).model.weights


def test_a_list_too_long_to_learn_is_refused_unless_it_is_ignored():
    table = pa.table({"x": [1.0, 2.0], "tokens": [[0.0] * 6000] * 2, "y": [1.0, 2.0]})
    with pytest.raises(LimitError, match="--features"):
        replay(table)
    assert len(replay(table, ignore=["tokens"]).predictions) == 2


@pytest.mark.parametrize("write", [write_csv, write_lines])
@pytest.mark.parametrize("spell", [str, datetime.timestamp, "{:%d/%m/%Y %H:%M}".format])
def test_a_file_with_its_newest_row_first_is_learned_in_time_order(
    tmp_path, expected, write, spell, monkeypatch, caplog
):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 4000)
    path = write(tmp_path / "rows", timed(spell)[::-1])
    run = replay(path)
    assert run.predictions.tolist() == expected
    assert run.served.offset.tolist() == list(range(400))[::-1]
    assert "newest" in caplog.text
    assert replay(path, ignore=["time"]).served.offset[0] == 399
    assert replay(path, keep_order=True).served.offset[0] == 0
    monkeypatch.setattr(ordering, "MOST_BYTES", 5000)
    with pytest.raises(LimitError, match="newest"):
        replay(path)


def test_a_file_is_not_turned_round_for_shuffled_times_or_a_countdown(tmp_path):
    rows = timed(str)
    shuffled = [rows[n] for n in np.random.default_rng(0).permutation(400)]
    countdown = [row | {"due": str(time)} for row, time in zip(rows, TIMES[::-1], strict=True)]
    for rows in (shuffled, countdown):
        assert replay(write_csv(tmp_path / "rows.csv", rows)).served.offset[0] == 0


def test_a_file_that_is_turned_round_keeps_its_rejects(tmp_path):
    lines = write_csv(tmp_path / "rows.csv", timed(str)[::-1]).read_text().splitlines()
    lines[11] += ",1,2"
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    run = replay(tmp_path / "rows.csv")
    assert ([reject.offset for reject in run.rejects], run.learned) == ([10], 399)


PEOPLE = [{"name": f"Person {n}", "age": 20 + n % 41, "y": 1.5 * n} for n in range(300)]


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        (("Max", 31, 72.5), False),
        (("Max", 60, 72.5), False),
        (("Total", 31, 72.5), False),
        (("Max", 60, 448.5), True),
        (("Total", "", 1.5 * sum(range(300))), True),
        (("Mean", round(np.mean([p["age"] for p in PEOPLE]), 1), 224.25), True),
    ],
)
def test_a_row_is_a_total_only_if_it_sums_up_the_others(tmp_path, monkeypatch, last, is_total):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1000)
    path = write_csv(tmp_path / "people.csv", [*PEOPLE, dict(zip(PEOPLE[0], last, strict=True))])
    assert replay(path).learned == 301 - is_total


@pytest.mark.parametrize("every", [2, 7, 150, 399])
@pytest.mark.parametrize("whole", [0, 1], ids=["few are short", "most are short"])
def test_rows_may_leave_out_an_empty_last_cell(tmp_path, caplog, every, whole):
    notes = ["late" if (n % every == every - 1) == whole else "" for n in range(400)]
    path = write_csv(tmp_path / "a", [r | {"note": n} for r, n in zip(ROWS, notes, strict=True)])
    (tmp_path / "b").write_text(path.read_text().replace(",\n", "\n"))
    caplog.set_level(logging.INFO)
    assert replay(tmp_path / "b").predictions.tolist() == replay(path).predictions.tolist()
    assert caplog.text.count("end early") == 1


def test_none_is_an_options_default(tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    nothing = dict.fromkeys(["features", "ignore", "types", "missing", "columns", "max_keys"])
    assert replay(path, **nothing).summary == replay(path).summary


def test_a_file_name_need_not_be_utf_8(tmp_path):
    name = str(tmp_path / os.fsdecode(b"caf\xe9"))
    run = replay(
        write_csv(tmp_path / (name + ".csv"), ROWS), predictions=name, save=name + ".model"
    )
    write_report(name + ".html", run)
    assert run.source == "caf\ufffd.csv"
    assert len(read_csv(tmp_path / name)) == stream_lms.load(name + ".model").learned == 400
