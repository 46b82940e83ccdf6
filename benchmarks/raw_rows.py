"""A loaded model on raw rows beside River, and how the engine's cost grows.

    python -m benchmarks.raw_rows [FLIGHTS.csv.gz]

With the file of flights it also gives their RMSE, with and without keys.
"""

import csv
import gzip
import json
import multiprocessing
import resource
import sys
import time
from datetime import datetime, timedelta

import numpy as np
from river import compose, linear_model, preprocessing

import stream_lms
from stream_lms.engine.batches import Messages, Spans
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job

NUMBERS, WORDS = ("distance", "dep_delay"), ("carrier", "origin", "dest", "tailnum")
TARGET, WARM_UP = "arr_delay", 2000


def made_up_flights(count=40_000, planes=4000):
    rng = np.random.default_rng(0)
    for row in range(count):
        delay = float(rng.exponential(20))
        yield {
            "departed": str(datetime(2024, 1, 1) + timedelta(minutes=row)),
            "carrier": f"C{rng.integers(16)}",
            "origin": f"O{rng.integers(3)}",
            "dest": f"D{rng.integers(100)}",
            "tailnum": f"N{rng.integers(planes)}",
            "distance": float(rng.integers(100, 3000)),
            "dep_delay": delay,
            TARGET: delay + rng.normal(0, 14),
        }


def real_flights(path):
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            yield row | {name: float(row[name]) for name in (*NUMBERS, TARGET)}


def messages(rows):
    values = Spans.of([json.dumps(row).encode() for row in rows])
    return Messages.numbered(np.arange(len(values)), values)


def loaded(rows, **options):
    engine = Engine(Job(target=TARGET, **options))
    engine.feed(messages(rows[:WARM_UP]))
    return engine.model


def river_pipeline():
    """It leaves out the time, which River would have to parse as well."""
    numbers = compose.Select(*NUMBERS) | preprocessing.StandardScaler()
    words = compose.Select(*WORDS) | preprocessing.OneHotEncoder(drop_zeros=True)
    return (numbers + words) | linear_model.LinearRegression()


def microseconds_a_row(models, rows):
    """Predict and learn. The models take turns, so that a busy machine slows them alike."""
    pairs = [({k: v for k, v in row.items() if k != TARGET}, row[TARGET]) for row in rows[WARM_UP:]]
    spent = dict.fromkeys(models, 0.0)
    for start in range(0, len(pairs), 2000):
        for name, model in models.items():
            began = time.process_time()
            for x, y in pairs[start : start + 2000]:
                model.predict_one(x)
                model.learn_one(x, y)
            spent[name] += time.process_time() - began
    return {name: round(1e6 * seconds / len(pairs), 2) for name, seconds in spent.items()}


def seconds_for(stream, engine):
    """To learn JSON messages, with a checkpoint every 20,000."""
    began = time.process_time()
    for start in range(0, len(stream), 20_000):
        engine.feed(stream.take(slice(start, start + 20_000)))
        engine.changed_pages()
    return time.process_time() - began


def _measure(stream, options, results):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = seconds_for(stream, Engine(Job(target=TARGET, **options)))
    results.put((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))


def cost(rows, **options):
    """Seconds and peak memory, in a process of its own."""
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    process = context.Process(target=_measure, args=(messages(rows), options, results))
    process.start()
    process.join()
    return results.get_nowait()


def growth():
    rng = np.random.default_rng(0)

    def fields(count):
        names = [TARGET, *(f"x{i}" for i in range(count))]
        return [dict(zip(names, x, strict=True)) for x in rng.random((1000, count + 1)).tolist()]

    def words(count):
        return [{"c": f"c{i % count}", "x": i % 7, TARGET: i % 5} for i in range(5 * count)]

    for key in (None, "c"):  # loads the compiled code
        seconds_for(messages(words(400)), Engine(Job(target=TARGET, key=key)))
    for what, make, size, options in (
        ("fields", fields, 400, {}),
        ("values", words, 20_000, {}),
        ("keys", words, 5000, {"key": "c"}),
    ):
        small, large = (np.array(cost(make(count), **options)) for count in (size, 10 * size))
        times, memory = large / small
        print(
            f"{10 * size:,} {what} over {size:,}: {times:.1f} x the time, {memory:.1f} x the memory"
        )


def main(path=None):
    growth()
    rows = list(real_flights(path) if path else made_up_flights())
    models = {"loaded model": loaded(rows), "without terms": loaded(rows, max_terms=0)}
    models["River"] = river_pipeline()
    print("predict_one and learn_one, µs a row:", microseconds_a_row(models, rows))
    for planes in (100, 100_000):
        rows = list(made_up_flights(400_000, planes))
        model, engine, stream = loaded(rows), Engine(Job(target=TARGET)), messages(rows)
        for which in ("first", "second"):
            one = microseconds_a_row({"one": model}, rows)["one"]
            many = 1e6 * seconds_for(stream, engine) / len(rows)
            print(
                f"{planes:,} values, {which} pass, µs a row: {one} singly, {many:.2f} as messages"
            )
    for key in (None, "dest", "tailnum") if path else ():
        for features in (), NUMBERS:
            keyed = stream_lms.replay(path, TARGET, key=key, features=features)
            ignored = [key] if key and not features else []
            plain = stream_lms.replay(path, TARGET, features=features, ignore=ignored)
            chosen = "the numbers" if features else "all fields"
            print(f"RMSE with {chosen}, key {key}: {keyed.rmse:.3f}; without it {plain.rmse:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
