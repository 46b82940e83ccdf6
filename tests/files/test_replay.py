import gzip
import json
import os
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import stream_lms
from stream_lms.engine.job import Job
from stream_lms.errors import UserError
from stream_lms.files import pacing, streams
from stream_lms.files.options import FileOptions, ReplayOptions
from stream_lms.files.playback import history
from stream_lms.files.playback.outputs import when_whole
from stream_lms.files.playback.replay import Watcher, play
from stream_lms.files.sources import read_batches
from tests.files.samples import NOISE, WEIGHTS, line_rows, read_csv, write_csv, write_recording

ROWS = line_rows()


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "line.csv", ROWS)


def replay(path, **options):
    return stream_lms.replay(path, target="y", **{"model": "rls"} | options)


def test_a_replay_is_the_estimator_fed_row_by_row(table):
    model, predictions = stream_lms.RLSRegressor(), []
    for row in ROWS:
        x = {name: row[name] for name in WEIGHTS}
        predictions.append(model.predict_one(x))
        model.learn_one(x, row["y"])
    errors = np.array([row["y"] for row in ROWS]) - predictions

    result = replay(table)
    assert result.predictions.tolist() == predictions
    assert result.model.weights == model.weights == pytest.approx(WEIGHTS, abs=0.02)
    assert (result.learned, result.rejected) == (len(ROWS), 0)
    errors[0] = np.nan  # the first row had nothing to learn from, and is not scored
    assert result.rmse == pytest.approx(np.sqrt(np.nanmean(errors**2)))
    assert result.mae == pytest.approx(np.nanmean(np.abs(errors)))
    rows, losses = zip(*result.loss_curve, strict=True)
    assert rows == tuple(range(8, len(ROWS) + 1, 8))
    assert losses == pytest.approx(np.nanmean(errors.reshape(-1, 8) ** 2, axis=1))
    assert result.stage_history[0] == (8, "I")
    assert result.stage_history[-1][1] == result.stage == model.diagnostics.stage


def test_every_format_gives_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2000)
    rows = [
        row
        | {
            "town": "AB"[i % 2],
            "open": i % 3 == 0,
            "at": f"2024-01-{i // 24 + 1:02}T{i % 24:02}:00",
        }
        for i, row in enumerate(ROWS)
    ]
    rows[7]["a"] = rows[9]["y"] = None
    lines = "".join(json.dumps(row) + "\r\n\n" for row in rows).encode()
    (tmp_path / "rows.jsonl").write_bytes(lines)
    (tmp_path / "unnamed").write_bytes(gzip.compress(lines))
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    write_recording(tmp_path / "rows.rec", rows)
    expected = replay(write_csv(tmp_path / "rows.csv", rows))
    assert expected.learned == len(rows) - 1
    for name in ("rows.jsonl", "unnamed", "rows.parquet", "rows.rec"):
        result = replay(tmp_path / name)
        assert result.predictions.tolist() == expected.predictions.tolist(), name
        assert result.model.weights == expected.model.weights, name


def test_a_recording_keeps_its_bad_messages_and_their_places(tmp_path, table):
    path = write_recording(tmp_path / "topic", [*ROWS[:5], b"{", *ROWS[5:]])
    result = replay(path, predictions=tmp_path / "out.csv")
    assert [(r.partition, r.offset, r.reason) for r in result.rejects] == [(2, 105, "malformed")]
    assert result.model.weights == replay(table).model.weights
    written = read_csv(tmp_path / "out.csv")
    assert [(row["partition"], row["offset"]) for row in written[4:6]] == [
        ("2", "104"),
        ("2", "106"),
    ]


def test_rejected_rows_are_counted_once_wherever_the_history_cuts(tmp_path):
    bad = [0, 8, 9, 17, len(ROWS) - 1]
    rows = [row | {"y": "oops"} if at in bad else row for at, row in enumerate(ROWS)]
    result = replay(write_csv(tmp_path / "bad.csv", rows))
    assert [reject.offset for reject in result.rejects] == bad
    assert (result.learned, result.rejected) == (len(ROWS) - len(bad), len(bad))


def test_the_history_is_bounded_and_evenly_spaced(table, monkeypatch):
    monkeypatch.setattr(history, "MOST_POINTS", 8)
    assert [status.learned for status in replay(table).history] == [*range(64, 400, 64), 400]


def test_the_predictions_file_holds_exact_values(tmp_path, table):
    result = replay(table, predictions=tmp_path / "out.csv")
    written = read_csv(tmp_path / "out.csv")
    assert [float(row["prediction"]) for row in written] == result.predictions.tolist()
    assert [(int(row["row"]), float(row["target"])) for row in written] == [
        (at + 1, row["y"]) for at, row in enumerate(ROWS)
    ]
    assert float(written[-1]["upper"]) - float(written[-1]["lower"]) == pytest.approx(
        4 * NOISE, rel=0.4
    )


def test_keys_stay_text_in_a_spreadsheet(tmp_path):
    keys = {"=1+1": "'=1+1", "@A1": "'@A1", "-2+3": "'-2+3", "-5": "-5", 'a"b\\c,d': 'a"b\\c,d'}
    rows = [row | {"=k": key} for row, key in zip(ROWS, keys, strict=False)]
    replay(write_csv(tmp_path / "keyed.csv", rows), key="=k", predictions=tmp_path / "out.csv")
    assert [row["key"] for row in read_csv(tmp_path / "out.csv")] == list(keys.values())


def test_going_on_from_a_saved_model_equals_never_stopping(tmp_path, table):
    saved = tmp_path / "model"
    replay(write_csv(tmp_path / "first.csv", ROWS[:137]), save=saved)
    replay(write_csv(tmp_path / "rest.csv", ROWS[137:]), start_from=saved, save=saved)
    assert stream_lms.load(saved).weights == replay(table).model.weights


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("option", ["save", "predictions"])
def test_the_input_is_never_overwritten(tmp_path, table, option, link):
    before = table.read_bytes()
    link(table, tmp_path / "alias")
    with pytest.raises(UserError, match="would overwrite the input"):
        replay(table, **{option: tmp_path / "alias"})
    assert table.read_bytes() == before


def test_a_failed_replay_leaves_earlier_outputs_alone(tmp_path, table):
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(UserError, match="no such field"):
        replay(table, features=["nothing"], predictions=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"line.csv", "out.csv"}


def test_unfinished_predictions_have_no_name_for_a_kill_to_leave_behind(tmp_path):
    with when_whole(tmp_path / "out.csv") as file:
        file.write(b"row")
        assert not list(tmp_path.iterdir())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"row"]


@pytest.mark.parametrize("first", ["10", "true", "2024-01-01", "10:30"])
def test_an_odd_first_cell_does_not_decide_a_column_of_words(tmp_path, first):
    level = {first: 1, "S": 2, "M": 5, "L": 7}
    rows = [{"size": size, "y": level[size]} for size in [*level] * 200]
    run = stream_lms.replay(write_csv(tmp_path / "sizes.csv", rows), "y", model="rls")
    assert run.rejected == 0
    # The odd value is missing until it has recurred, so the first rows leave a trace.
    assert {s: run.model.predict_one({"size": s}) for s in level} == pytest.approx(level, abs=0.1)


def test_an_odd_first_cell_does_not_decide_a_column_of_times(tmp_path):
    times = ["unknown", *(f"2024-01-{1 + i // 24:02}T{i % 24:02}:00" for i in range(200))]
    path = write_csv(tmp_path / "times.csv", [{"t": t, "y": i % 24} for i, t in enumerate(times)])
    run = stream_lms.replay(path, "y", model="rls")
    assert (run.learned, run.rejected) == (201, 0)
    assert "t:day_sin1" in run.model.weights


@pytest.mark.parametrize("key", [None, "k"])
def test_a_saved_model_forecasts_rows_that_have_no_target(tmp_path, key):
    past = [row | {"k": 1, "note": 2} for row in line_rows()]
    saved, options = str(tmp_path / "m.model"), {"model": "rls", "key": key, "ignore": ["note"]}
    model = stream_lms.replay(write_csv(tmp_path / "a.csv", past), "y", save=saved, **options).model
    new = [{"a": 1.0, "b": 2.0, "k": 1}, {"a": 0.5, "b": 0.0, "k": 1}]
    run = stream_lms.replay(write_csv(tmp_path / "b.csv", new), "y", start_from=saved)
    assert run.predictions.tolist() == [model.predict_one(row) for row in new]
    assert not run.notices
    narrow = write_csv(tmp_path / "c.csv", [{"a": 1.0, "k": 1}])
    (notice,) = stream_lms.replay(narrow, "y", start_from=saved).notices
    assert "lacks 'b'" in notice
    with pytest.raises(UserError, match="is a saved model"):
        stream_lms.replay(saved, "y")


def test_a_misspelt_keyword_gets_a_suggestion(table):
    with pytest.raises(UserError, match="Did you mean 'forgetting'"):
        replay(table, forgeting=0.9)


@pytest.mark.parametrize(("pace", "seconds_apart"), [({"rate": 2}, 0.5), ({"speed": 10}, 0.3)])
def test_no_row_comes_before_its_time(tmp_path, monkeypatch, pace, seconds_apart):
    sleeps = []
    clock = SimpleNamespace(monotonic=lambda: 1000 + sum(sleeps), sleep=sleeps.append)
    monkeypatch.setattr(pacing, "time", clock)
    batches = read_batches(write_recording(tmp_path / "topic", ROWS[:10], 3000), FileOptions())
    times = [sum(sleeps) for batch in pacing.paced(batches, **pace) for _ in batch.offset]
    lateness = np.array(times) - seconds_apart * np.arange(10)
    assert -1e-9 < lateness.min() <= lateness.max() < pacing.TICK_SECONDS + 1e-9


def test_memory_does_not_grow_with_the_rows(tmp_path, table, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2**15)
    header, body = table.read_text().split("\n", 1)

    def peak(copies):
        table.write_text(f"{header}\n{body * copies}")
        arrow = []
        watcher = Watcher(read=lambda *_: arrow.append(pa.total_allocated_bytes()))
        job, options = Job(target="y", model="rls"), ReplayOptions(predictions=str(tmp_path / "p"))
        tracemalloc.start()
        play(
            table, job, FileOptions(), options, watcher, keep_history=False, keep_predictions=False
        )
        python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return python + max(arrow)

    peak(1)
    assert peak(200) < 1.5 * peak(20)
