"""What must hold for any input at all. Each target takes bytes, whose first chooses the options."""

import gzip
import io
import json
import math
import tempfile
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import stream_lms
from stream_lms.engine.batches import Messages, Predictions, Spans
from stream_lms.engine.encoding import arrow_messages
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job
from stream_lms.errors import SnapshotError, UserError
from stream_lms.files.recording import Recorder
from tests.formats import writers
from tests.formats.registry import MockRegistry

BETWEEN_MESSAGES = b"\x1e\x1e"
MOST_MESSAGES = 12
JOBS = (
    {},
    {"model": "rls"},
    {"model": "lms", "key": "town"},
    {"model": "l1", "id": "id", "weight": "w"},
    {"types": {"at": "time", "town": "category", "a": "number"}, "missing": ("-200", "void")},
    {"model": "rls", "basis": {"a": "poly:2", "y": "lags:2"}, "time_format": "%d%m%Y"},
    {"model": "lms", "loss": "huber", "target_range": (0.0, 10.0)},
    {"horizon": 3},
    {"key": "@key", "features": ("a", "in", "town")},
)
ROWS = [
    {
        "id": f"r{n}",
        "at": (datetime(2024, 1, 12) + timedelta(hours=7 * n)).isoformat(),
        "town": ("Bath", "St Ives", "Ely")[n % 3],
        "a": math.sin(n),
        "w": 1,
        "y": 3 + 2 * math.sin(n) + n % 3,
    }
    for n in range(8)
]
ORDINARY = [json.dumps(row).encode() for row in ROWS]
# For the fuzzer to splice in.
TOKENS = (
    *("null", "true", "NaN", "-Infinity", "1e100", "-1e99", "1e-320", "1e308", "9" * 30, "-200"),
    *("1706695200", "2024013110", '"2024-01-31T10:00:00+05:30"', "01/02/2024", "13.02.24 9:05"),
    *("31 Jan 2024", "12:30", "1964-01", "(2.5)", "60.58K", "1.234,5", "5 kg", "NaT", "\\N"),
    *("Total", "Max", "[]", "{}", '"y":', '"a":', '"at":', '"town":', '"id":', '"w":', '"in":'),
    *("\\ud800", "\\u0000", '""', "\r\n", ";", "\t", BETWEEN_MESSAGES.decode()),
)


def _batch(values, start=0):
    count = np.arange(start, start + len(values))
    keys = Spans.of([b"k"] * len(values))
    return Messages(keys, Spans.of(values), 0 * count, 0 * count, count, 1000 * count + 1)


def _check_model(engine, predictions):
    assert np.isfinite(predictions.prediction).all()
    assert not np.isnan([predictions.lower, predictions.upper]).any()
    for model in engine.status().models:
        assert np.isfinite([model.intercept, *model.weights.values()]).all()


def messages(data):
    """A message is learned or rejected, its neighbours go on, and batching changes nothing."""
    job = Job(target="y", **JOBS[data[0] % len(JOBS)])
    given = data[1:].split(BETWEEN_MESSAGES)[:MOST_MESSAGES]
    lead = 3 * (data[0] // len(JOBS) % 2)  # with none, the given messages decide the fields' types
    values = [*ORDINARY[:lead], *given, *ORDINARY[lead:]]
    whole, cut, pages = Engine(job), Engine(job), {}
    try:
        outcome = whole.feed(_batch(values))
        before = cut.feed(_batch(values[: lead + 1]))
        pages = {name: page for name, page in cut.changed_pages().items() if page is not None}
        after = Engine.restore(job, pages).feed(_batch(values[lead + 1 :], lead + 1))
    except UserError as error:
        assert "no such field" in str(error)  # a first message that spells an option's field "Y"
        return
    predicted = set(outcome.predictions.offset.tolist())
    rejected = {reject.offset for reject in outcome.rejects}
    ordinary = set(range(len(values))) - set(range(lead, lead + len(given)))
    assert not ordinary & rejected, outcome.rejects
    if not job.id:  # a label is neither
        assert predicted | rejected == set(range(len(values)))
    _check_model(whole, outcome.predictions)
    resumed = Predictions.joined([before.predictions, after.predictions])
    assert resumed.prediction.tolist() == outcome.predictions.prediction.tolist()


@cache
def _framed_samples():
    with MockRegistry() as registry:
        rows, samples = list(writers.sales(4)), []
        rich = [{"v": [1.0], "m": {"k": 2.0}, "price": {"value": "AQ==", "scale": 2}, "y": 1.0}] * 4
        ways = [
            *((write(registry, rows), envelope) for write, envelope in writers.WAYS.values()),
            (writers.protobuf(registry, rich, text=writers.RICH, name="rich.Outer.Row"), None),
        ]
        for sent, envelope in ways:
            samples.append(
                (sent, registry.our_client().attach(writers.batch(sent)).schemas, envelope)
            )
    return samples


def framed(data):
    """The same among messages that have a schema or an envelope."""
    sent, schemas, envelope = _framed_samples()[data[0] % len(_framed_samples())]
    engine = Engine(Job(target="y", envelope=envelope))
    messages = writers.batch([*sent[:2], (data[1:], sent[0][1]), *sent[2:]])
    outcome = engine.feed(replace(messages, schemas=schemas))
    assert {0, 1, 3, 4} <= set(outcome.predictions.offset.tolist()), outcome.rejects
    _check_model(engine, outcome.predictions)


def files(data):
    """A file is replayed, or refused with a reason."""
    options = JOBS[data[0] % (len(JOBS) - 1)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "data")).write_bytes(data[1:])
        try:
            run = stream_lms.replay(path, "y", **options)
        except (UserError, SnapshotError):
            return
    _check_model(run.engine, run.served)


def _arrow(columns):
    return arrow_messages(pa.table(columns | {"y": [1.0, 2.0]}))[0]


def _message_seeds():
    nested = {"in": {"b": 1, "list": [1, "two", None]}, "at": 1706695200, "y": "2.5"}
    yield BETWEEN_MESSAGES.join(ORDINARY[:3])
    yield json.dumps(nested).encode() + BETWEEN_MESSAGES + b'{"id": "r9", "a": true}'
    yield json.dumps(ROWS[:2]).encode()
    yield arrow_messages(pa.Table.from_pylist(ROWS[:2]))[0]
    yield _arrow({"town": pa.array(["Ely", None]).dictionary_encode(), "in": [[1, 2], []]})
    yield _arrow({"at": pa.array([1, 2], pa.timestamp("ms", "UTC")), "in": [{"b": "x"}, None]})
    yield _arrow({"town": pa.array(["a long name of a town", ""], pa.string_view())})


def _file_seeds():
    lines = [",".join(ROWS[0]), *(",".join(map(str, row.values())) for row in ROWS)]
    text = "\n".join(lines)
    yield text.encode()
    yield "\r\n".join(["Title", "", lines[0], *lines[:0:-1], "Total,,,0,8,30"]).encode()
    yield text.replace(",", ";").replace(".", ",").replace("2024-01-", "1/1/20").encode()
    yield gzip.compress(text.encode(), mtime=0)
    yield b"\n".join(ORDINARY)
    parquet.write_table(pa.Table.from_pylist(ROWS), file := io.BytesIO(), compression="none")
    yield file.getvalue()
    with tempfile.TemporaryDirectory() as folder:
        with Recorder(path := Path(folder, "recording")) as recorder:
            recorder.write(_batch(ORDINARY))
        yield path.read_bytes()


def cases(rounds):
    """Sound inputs to start from: each target, and the bytes to give it."""
    for target, seeds in ((messages, _message_seeds), (files, _file_seeds)):
        yield from ((target, bytes([n]) + seed) for seed in seeds() for n in range(rounds))
    for n, (sent, _, _) in enumerate(_framed_samples()):
        yield from [(framed, bytes([n]) + sent[0][0])] * (rounds // 2)


TARGETS = (messages, files, framed)
