"""Troubles that reject no message are logged, however slow the stream."""

import numpy as np
import pytest
from msgspec.structs import replace

from stream_lms.consumers.monitoring import incidents
from stream_lms.consumers.monitoring.health import Health
from stream_lms.consumers.monitoring.incidents import Incidents
from stream_lms.engine.batches import Messages, Spans
from tests.consumers.running import LMS, encoded, events, fed
from tests.consumers.test_metrics import series

JOINED = replace(LMS, id="id")


@pytest.fixture
def trickle(caplog):
    """Feeds a row at a time, with a checkpoint after each. Gives the log lines and the status."""

    def trickle(job, rows):
        engine, watcher = fed(job, rows[:1])[0], Incidents(scale_out=False)
        for number, row in enumerate(rows[1:], 1):
            engine.feed(Messages.numbered(np.array([number]), Spans.of([encoded(row)])))
            watcher.look([engine.status()])
        return caplog.messages, engine.status()

    return trickle


def with_late_labels(rows, spell=str):
    for number, row in enumerate(rows):
        yield {name: value for name, value in row.items() if name != "y"} | {"id": str(number)}
        yield {"id": spell(number), "y": row["y"]}


def test_a_healthy_stream_logs_nothing(trickle):
    assert trickle(JOINED, list(with_late_labels(events(300))))[0] == []


def test_thirty_labels_that_never_match(trickle):
    (line,), status = trickle(JOINED, list(with_late_labels(events(30), "flight-{}".format)))
    assert "Many labels find no event: 20 of the last 20" in line
    assert series(Health(statuses=(status,)), "join_waiting")[("labels",)] == 30


def test_a_field_renamed_upstream(trickle):
    rows = events(300)
    for row in rows[200:]:
        row["X2"] = row.pop("x2")
    (line,), status = trickle(LMS, rows)
    assert "no longer have the field 'x2'" in line
    assert series(Health(statuses=(status,)), "field_absent") == {("x2",): 1}


def test_thirty_labels_that_the_model_misses_by_more_than_a_baseline(trickle):
    rows = events(330)
    for row in rows[300:]:
        row["y"] = -row["y"]
    (line,), _ = trickle(replace(LMS, step=0.01), rows)
    assert "worse than a baseline" in line


def test_labels_that_stop(trickle, monkeypatch):
    monkeypatch.setattr(incidents, "UNLABELLED_SECONDS", 0)
    (line,), _ = trickle(LMS, [*events(30), *({"x0": 1, "x1": 1, "x2": 1} for _ in range(5))])
    assert "No label has come" in line
