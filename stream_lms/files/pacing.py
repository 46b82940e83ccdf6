"""Cutting batches, and holding them back to a rate or to their own timestamps."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..engine.batches import Messages, Rows
from ..errors import UserError

Batch = Rows | Messages
TICK_SECONDS = 0.05


def part(batch: Batch, start: int, end: int) -> Batch:
    """Rows `start` to `end`, with the rejects that lie before each of them."""
    size = len(batch.offset)
    if start == 0 and end >= size:
        return batch
    if isinstance(batch, Messages):
        return batch.take(slice(start, end))
    after = batch.offset[start - 1] if start else -1
    before = batch.offset[end - 1] if end < size else np.inf
    rejects = [reject for reject in batch.rejects if after < reject.offset < before]
    table = batch.table.slice(start, end - start)
    return replace(batch, table=table, offset=batch.offset[start:end], rejects=rejects)


def is_recorded(batch: Batch) -> bool:
    """Whether the batch was once in a topic, and so has real offsets and timestamps."""
    return isinstance(batch, Messages) and bool(batch.timestamp.any())


def paced(
    batches: Iterable[Batch],
    rate: float | None = None,
    speed: float | None = None,
    waiting: Callable[[], None] = lambda: None,
) -> Iterator[Batch]:
    """At most `rate` rows a second, and `speed` times as fast as the messages were recorded."""
    if rate is None and speed is None:
        yield from batches
        return
    began = first_timestamp = None
    rows = 0
    for batch in batches:
        size = len(batch.offset)
        due = (rows + np.arange(size)) / rate if rate else np.zeros(size)
        if speed:
            if not (isinstance(batch, Messages) and is_recorded(batch)):
                raise UserError("--speed needs a recording's timestamps. Use --rate for a file.")
            first_timestamp = first_timestamp or int(batch.timestamp[0])
            due = np.maximum(due, (batch.timestamp - first_timestamp) / (1000 * speed))
        due = np.maximum.accumulate(due)
        began, start = began or time.monotonic(), 0
        if not size:
            yield batch
        while start < size:
            end = int(np.searchsorted(due, time.monotonic() - began, side="right"))
            if end > start:
                yield part(batch, start, end)
            else:
                waiting()
                time.sleep(TICK_SECONDS)
            start = max(start, end)
        rows += size
