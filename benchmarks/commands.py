"""Whole processes: `replay` beside Vowpal Wabbit and River, and the time to start."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from .flights import CATEGORIES, NUMBERS, flights
from .results import Comparison, Timing
from .timing import race, stream

ROWS, FLIGHT_ROWS, RIVER_ROWS = 5_000_000, 2_600_000, 200_000
STREAM_LMS = str(Path(sys.executable).with_name("stream-lms"))
MODELS = {"--model lms": ("--model", "lms"), "default model": ()}

RIVER = """
import csv, json, sys
from benchmarks.flights import RiverByHand
path, model = sys.argv[1], RiverByHand()
if path.endswith("parquet"):
    from pyarrow.parquet import ParquetFile
    rows = (row for batch in ParquetFile(path).iter_batches() for row in batch.to_pylist())
else:
    rows = csv.DictReader(open(path)) if path.endswith("csv") else map(json.loads, open(path))
for x in rows:
    y = float(x.pop("y"))
    model.predict_one(x)
    model.learn_one(x, y)
"""


def _process(*command: object, **environment: str) -> Callable[[], str]:
    def run() -> str:
        words, variables = list(map(str, command)), os.environ | environment
        return subprocess.run(
            words, env=variables, capture_output=True, text=True, check=True
        ).stdout

    return run


def _replay(path: Path, *options: str, **environment: str) -> Callable[[], str]:
    return _process(STREAM_LMS, "replay", path, "--target", "y", "--json", *options, **environment)


def _table(rows: int) -> pl.DataFrame:
    X, y = stream(rows, 10)
    return pl.DataFrame(X.round(5), schema=[f"x{i}" for i in range(10)]).with_columns(y=y.round(5))


def _beside_wabbit(
    folder: Path, what: str, table: pl.DataFrame, fields: list[pl.Expr], targets: tuple[float, ...]
) -> Iterator[Comparison]:
    """Vowpal Wabbit reads the same rows in its own format, whose writing is not timed."""
    csv, text = folder / "large.csv", folder / "large.vw"
    table.write_csv(csv)
    line = pl.concat_str("y", pl.lit("|"), *fields, separator=" ")
    table.select(line).write_csv(text, include_header=False)
    wabbit = _process(sys.executable, "-m", "vowpalwabbit", "--data", text, "--quiet")
    ours = (_replay(csv, *options) for options in MODELS.values())
    (*seconds, peer), answers = race(*ours, wabbit, rows=len(table), rounds=2)
    assert all(json.loads(answer)["learned"] == len(table) for answer in answers[:-1])
    for model, own, target in zip(MODELS, seconds, targets, strict=True):
        yield Comparison(f"replay, {what}", model, "Vowpal Wabbit", own, peer, target)


def _valued(names: tuple[str, ...]) -> list[pl.Expr]:
    return [pl.format(f"{name}:{{}}", name) for name in names]


def numeric_rows(folder: Path) -> Iterator[Comparison]:
    table = _table(ROWS)
    fields = _valued(tuple(table.columns[:-1]))
    return _beside_wabbit(folder, "five million numeric rows", table, fields, (2.5, 1.5))


def flight_records(folder: Path) -> Iterator[Comparison]:
    """Vowpal Wabbit gets the hour and the weekday ready made."""
    clock = pl.col("departed").str.to_datetime().dt.strftime("hour%H day%u")
    fields = [*_valued(NUMBERS), *map(pl.col, CATEGORIES), clock]
    table = flights(FLIGHT_ROWS)
    return _beside_wabbit(folder, "2.6 million flight records", table, fields, (2, 1))


def file_formats(folder: Path) -> Iterator[Comparison]:
    table = flights(RIVER_ROWS)
    for name, suffix, write in (
        ("CSV", "csv", table.write_csv),
        ("Parquet", "parquet", table.write_parquet),
        ("JSON Lines", "jsonl", table.write_ndjson),
    ):
        write(path := folder / f"flights.{suffix}")
        river = _process(sys.executable, "-c", RIVER, path)
        seconds, _ = race(_replay(path), river, rows=len(table), rounds=2)
        interface = f"replay, 200,000 flight records, {name}"
        yield Comparison(interface, "default model", "River, encoded by hand", *seconds, 2)


def starting(folder: Path) -> Iterator[Timing]:
    path = folder / "small.csv"
    _table(1000).write_csv(path)
    (asking, warm), _ = race(_process(STREAM_LMS, "--help"), _replay(path), rows=1)
    (cold,), _ = race(_replay(path, NUMBA_CACHE_DIR=str(folder / "cache")), rows=1, rounds=1)
    yield Timing("stream-lms --help", asking, 0.3)
    yield Timing("replay of 1,000 rows, kernels cached", warm, 1.5)
    yield Timing("the same on a first run, which compiles them", cold, 20)


def run() -> Iterator[Comparison | Timing]:
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in (starting, numeric_rows, flight_records, file_formats):
            yield from benchmark(Path(folder))
