"""Whole processes: `replay` beside Vowpal Wabbit and River, and the time to start."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from .results import Comparison, Timing
from .timing import race, stream

ROWS, MIXED_ROWS, FLIGHT_ROWS = 5_000_000, 200_000, 2_000_000
STREAM_LMS = str(Path(sys.executable).with_name("stream-lms"))

RIVER_ON_MIXED_COLUMNS = """
import math, sys
from datetime import datetime
from river import linear_model, preprocessing, stream
model = preprocessing.StandardScaler() | linear_model.LinearRegression()
converters = dict.fromkeys(["y", *(f"x{i}" for i in range(10))], float)
converters["time"] = datetime.fromisoformat
for x, y in stream.iter_csv(sys.argv[1], "y", converters=converters):
    time = x.pop("time")
    day = (time.hour + time.minute / 60) / 24
    for name, turn in (("day", day), ("week", (time.weekday() + day) / 7)):
        x[name + "_sin"], x[name + "_cos"] = math.sin(math.tau * turn), math.cos(math.tau * turn)
    x[x.pop("site")] = 1.0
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


def large_file(folder: Path) -> Iterator[Comparison]:
    table, csv, text = _table(ROWS), folder / "large.csv", folder / "large.vw"
    table.write_csv(csv)
    fields = [pl.format(f"x{i}:{{}}", f"x{i}") for i in range(10)]
    line = pl.concat_str("y", pl.lit("|"), *fields, separator=" ")
    table.select(line).write_csv(text, include_header=False)
    wabbit = _process(sys.executable, "-m", "vowpalwabbit", "--data", text, "--quiet")
    (lms, default, peer), answers = race(
        _replay(csv, "--model", "lms"), _replay(csv), wabbit, rows=ROWS, rounds=2
    )
    assert all(json.loads(answer)["learned"] == ROWS for answer in answers[:2])
    interface = "replay, 5M-row CSV, whole process, d=10"
    yield Comparison(interface, "--model lms", "Vowpal Wabbit", lms, peer, 3)
    yield Comparison(interface, "default model", "Vowpal Wabbit", default, peer)


def mixed_columns(folder: Path) -> Iterator[Comparison]:
    sites = np.random.default_rng(0).choice(["north", "south", "east", "west"], MIXED_ROWS)
    times = np.datetime64("2024-01-01T00:00:00") + 600 * np.arange(MIXED_ROWS)
    path = folder / "mixed.csv"
    _table(MIXED_ROWS).with_columns(site=sites, time=times.astype(str)).write_csv(path)
    river = _process(sys.executable, "-c", RIVER_ON_MIXED_COLUMNS, path)
    seconds, _ = race(_replay(path, "--model", "lms"), river, rows=MIXED_ROWS, rounds=2)
    interface = "replay, 200,000 rows with text and time columns, whole process"
    yield Comparison(interface, "--model lms", "River scaler + regression", *seconds)


def flight_records(folder: Path) -> Iterator[Comparison]:
    """Two numbers, a time and four categories. Vowpal Wabbit gets the hour and weekday made."""
    random, rows = np.random.default_rng(0), FLIGHT_ROWS
    sizes = {"carrier": 16, "origin": 3, "dest": 96, "tailnum": 3600}
    codes = {name: random.integers(size, size=rows) for name, size in sizes.items()}
    X, y = stream(rows, 2)
    y = y + sum(random.normal(size=sizes[name])[code] for name, code in codes.items())
    table = pl.DataFrame(
        {
            "departed": np.datetime64("2013-01-01", "ms") + 30_000 * np.arange(rows),
            **{
                name: np.char.add(name[0].upper(), code.astype(str)) for name, code in codes.items()
            },
            **{"distance": X[:, 0].round(2), "delay": X[:, 1].round(2), "y": y.round(2)},
        }
    )
    csv, text = folder / "flights.csv", folder / "flights.vw"
    table.write_csv(csv, datetime_format="%Y-%m-%d %H:%M:%S")
    numbers = [pl.format(f"{name}:{{}}", name) for name in ("distance", "delay")]
    clock = pl.col("departed").dt.strftime("hour%H day%u")
    line = pl.concat_str("y", pl.lit("|"), *numbers, *sizes, clock, separator=" ")
    table.select(line).write_csv(text, include_header=False)
    wabbit = _process(sys.executable, "-m", "vowpalwabbit", "--data", text, "--quiet")
    (lms, default, peer), _ = race(
        _replay(csv, "--model", "lms"), _replay(csv), wabbit, rows=rows, rounds=2
    )
    interface = "replay, 2M flight-like records, whole process"
    yield Comparison(interface, "--model lms", "Vowpal Wabbit", lms, peer)
    yield Comparison(interface, "default model", "Vowpal Wabbit", default, peer)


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
        for benchmark in (starting, large_file, mixed_columns, flight_records):
            yield from benchmark(Path(folder))
