"""Bad messages in, and predictions and summaries out."""

import json
import uuid

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.engine.batches import REASONS
from stream_lms.engine.encoding import arrow_messages, json_messages
from stream_lms.engine.reporting.summary import summarise
from stream_lms.errors import UserError
from tests.engine.streams import engine, line, messages, model_bytes, rows, weights

TABLE = pa.Table.from_pylist(line(20))
ARROW = arrow_messages(TABLE)[0]


def compressed(table):
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


BAD = {
    "null": (None, "malformed"),
    "empty": (b"", "malformed"),
    "binary": (b"\x00\xfe\x01", "malformed"),
    "cut short": (b'{"a": 1, "y"', "malformed"),
    "two objects": (b'{"a": 1, "y": 1}\n{"a": 2, "y": 2}', "malformed"),
    "a list of numbers": (b"[1, 1]", "malformed"),
    "bad UTF-8": (b'{"a": 1, "c": "\xff", "y": 1}', "malformed"),
    "a lone surrogate": (b'{"a": NaN, "c": "\\ud800", "y": 1}', "malformed"),
    "endless nesting": (b'{"c":' + b"[" * 4000 + b"]" * 4000 + b"}", "malformed"),
    "oversized": (b'{"a": 1, "y": 1}' + b" " * 10_000, "too_large"),
    "text for a target": (b'{"a": 1, "new": 1, "y": "high"}', "not_a_number"),
    "a list for a target": (b'{"a": 1, "y": [1]}', "not_a_number"),
    "an object for the target": (b'{"a": 1, "y": {"value": 1}}', "not_a_number"),
    "infinity": (b'{"a": Infinity, "y": 1}', "out_of_range"),
    "infinity as text": (b'{"a": 1, "y": "-inf"}', "out_of_range"),
    "a vast integer": (b'{"new": 1' + b"0" * 400 + b', "y": 1}', "out_of_range"),
    "Arrow cut short": (ARROW[:-40], "malformed"),
    "two Arrow streams": (ARROW + ARROW, "malformed"),
    "Arrow that unpacks large": (compressed(pa.table({"y": np.zeros(10_000)})), "too_large"),
    "Arrow of endless nulls": (compressed(pa.table({"y": pa.nulls(10**7)})), "too_large"),
}


@pytest.mark.parametrize("at", [5, 150], ids=["before the shape is known", "after"])
@pytest.mark.parametrize("name", BAD)
def test_a_bad_message_is_rejected_alone(name, at):
    (value, reason), events = BAD[name], line(200)
    clean, learner = (engine(max_message_bytes=10_000) for _ in range(2))
    clean.feed(messages(events))
    outcome = learner.feed(messages([*events[:at], value, *events[at:]]))
    assert [(r.offset, r.reason, r.value) for r in outcome.rejects] == [(at, reason, value)]
    assert outcome.predictions.offset.tolist() == [n for n in range(201) if n != at]
    assert model_bytes(learner) == model_bytes(clean)
    assert learner.status().rejected == dict.fromkeys(REASONS, 0) | {reason: 1}


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=3))
def test_a_damaged_message_never_costs_its_neighbours(arrow, damage):
    table = TABLE.append_column("c", pa.array(["red", "blue"] * 10))
    value = bytearray(arrow_messages(table)[0] if arrow else json_messages(table)[0])
    for place, byte in damage:
        value[place % len(value)] = byte
    outcome = engine().feed(messages([*line(3), bytes(value), *line(3)]))
    assert {0, 1, 2, 4, 5, 6} <= set(outcome.predictions.offset.tolist())


def test_an_arrow_message_loses_only_its_bad_rows():
    value = arrow_messages(pa.table({"a": [1, np.inf, 2, -np.inf], "y": [1.0] * 4}))[0]
    outcome = engine().feed(messages([{"a": 0, "y": 0}, value]))
    assert [(r.offset, r.detail[:5], r.value) for r in outcome.rejects] == [
        (1, "row 1", value),
        (1, "row 3", None),
    ]
    served = [json.loads(message) for message in json_messages(outcome.predictions)]
    assert [(p["offset"], p["row"]) for p in served] == [(0, 0), (1, 0), (1, 2)]


def test_nested_arrow_columns_are_read_as_json_is():
    events = [{"in": {"a": e["a"]}, "v": [e["b"], 1.0], "y": e["y"]} for e in line(50)]
    from_json, from_arrow = engine(), engine()
    from_json.feed(messages(events))
    from_arrow.feed(messages(arrow_messages(pa.Table.from_pylist(events))))
    assert weights(from_arrow) == weights(from_json)


def test_uuids_can_be_keys_and_a_column_that_cannot_be_read_is_a_clear_error():
    learner, key = engine(key="k"), uuid.UUID(int=7)
    learner.feed_rows(rows({"k": pa.array([key.bytes], pa.uuid()), "y": [1.0]}))
    assert learner.keys() == [str(key)]
    with pytest.raises(UserError, match="cannot be read"):
        learner.feed_rows(rows({"t": pa.array([1], pa.timestamp("s", "Mars/Base")), "y": [1.0]}))


def test_predictions_are_written_exactly_in_both_formats():
    events = [e | {"k": 'a"\n\\b', "id": 2**60 + i} for i, e in enumerate(line(30))]
    served = engine(key="k", id="id").feed(messages(events)).predictions
    as_json = [json.loads(message) for message in json_messages(served)]
    assert [p["prediction"] for p in as_json] == served.prediction.tolist()
    assert as_json[-1] == {
        **{"partition": 0, "offset": 29, "key": 'a"\n\\b', "id": str(2**60 + 29)},
        **{name: getattr(served, name)[-1] for name in ("prediction", "lower", "upper")},
    }
    tables = [pa.ipc.open_stream(message).read_all() for message in arrow_messages(served, 8)]
    assert pa.concat_tables(tables).to_pylist()[-1] == as_json[-1]


def test_arrow_messages_stay_small_enough_for_a_broker():
    table = pa.table({f"x{i}": np.zeros(2000) for i in range(100)})
    assert arrow_messages(table).length.max() < 600_000


def test_the_summary_is_strict_json_even_with_nothing_learned():
    learner = engine()
    assert len(learner.feed(messages([])).predictions) == 0
    for statuses in ([], [learner.status()]):
        assert json.loads(json.dumps(summarise(statuses), allow_nan=False))["rmse"] is None
    served = learner.feed_rows(rows(TABLE)).predictions
    summary, errors = summarise([learner.status()]), (served.prediction - served.target)[1:]
    assert (summary["learned"], summary["rejected"], summary["weights"]) == (
        20,
        0,
        weights(learner),
    )
    assert summary["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert summary["mae"] == pytest.approx(np.mean(np.abs(errors)))
    previous = np.diff(served.target)
    assert summary["baseline_rmse"]["previous"] == pytest.approx(np.sqrt(np.mean(previous**2)))
