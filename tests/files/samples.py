"""A small stream with a known answer, in each format that replay reads."""

import csv
import json

import numpy as np

from stream_lms.engine.batches import Messages, Spans
from stream_lms.files.recording import Recorder, read_recording
from stream_lms.files.streams import open_input

WEIGHTS, INTERCEPT, NOISE = {"a": 2.0, "b": -1.0}, 3.0, 0.1


def line_rows(count=400):
    a, b, noise = np.random.default_rng(0).normal(size=(3, count))
    y = WEIGHTS["a"] * a + WEIGHTS["b"] * b + INTERCEPT + NOISE * noise
    return [dict(zip("aby", row, strict=True)) for row in np.column_stack([a, b, y]).tolist()]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_recording(path, rows, milliseconds_apart=10):
    """A row that is bytes is recorded as it is. Offsets start at 100, in partition 2."""
    values = [row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows]
    count, keys = np.arange(len(rows)), Spans.of([None] * len(rows))
    times = 1_700_000_000_000 + milliseconds_apart * count
    with Recorder(path) as recorder:
        recorder.write(
            Messages(keys, Spans.of(values), 0 * count, 0 * count + 2, 100 + count, times)
        )
    return path


def read_messages(path):
    with open_input(path) as source:
        yield from read_recording(source)
