"""How the engine's cost grows with fields, values and keys: `python -m benchmarks.growth`."""

import json
import multiprocessing
import resource
import time

import numpy as np

from stream_lms.engine.batches import Messages, Spans
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job

TARGET = "y"


def messages(rows):
    values = Spans.of([json.dumps(row).encode() for row in rows])
    return Messages.numbered(np.arange(len(values)), values)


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


if __name__ == "__main__":
    growth()
