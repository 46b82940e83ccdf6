"""A file whose newest row comes first would be learned backwards, so it is turned round."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from ..arrays import Floats
from ..engine.batches import Messages, Rows
from ..engine.formats import Decoder
from ..engine.job import Job
from ..engine.values import DAY, Cells, Reader
from ..engine.values.arrays import holds_containers, of_integers
from ..engine.values.times import MONDAY, named_like_a_time
from ..errors import LimitError, UserError
from .pacing import Batch

log = logging.getLogger("stream_lms.files")

SAMPLE_ROWS = 256
FEWEST_STEPS = 4  # fewer times than this may fall by chance
MOST_BYTES = 2**29


def oldest_first(batches: Iterator[Batch], name: str, job: Job | None) -> Iterator[Batch]:
    """The batches, in reverse if the first shows times that fall. Rows keep their numbers."""
    first = next(batches, None)
    if first is None:
        return
    if (field := _falling_field(first, job)) is None:
        yield from chain([first], batches)
        return
    held, size = [], 0
    for batch in chain([first], batches):
        held.append(batch)
        size += batch.table.nbytes if isinstance(batch, Rows) else len(batch.values.data)
        if size > MOST_BYTES:
            raise LimitError(
                f"{name} has its newest row first, going by {field!r}, and is too large to turn "
                "round in memory. Sort it from the oldest row, or give --keep-order."
            )
    log.warning(
        "%s has its newest row first, going by %r, so it is read from its last row to its first. "
        "--keep-order reads it as it stands.",
        *(name, field),
    )
    while held:
        batch = held.pop()
        backwards = np.arange(len(batch.offset))[::-1]
        if isinstance(batch, Messages):
            yield batch.take(backwards)
            continue
        if batch.rejects:  # apart, since cutting a batch takes its rows to be in order
            yield replace(batch, table=batch.table[:0], offset=batch.offset[:0])
        table = batch.table.take(backwards)
        yield replace(batch, table=table, offset=batch.offset[backwards], rejects=())


def _falling_field(batch: Batch, job: Job | None) -> str | None:
    """A field whose times nearly always fall, unless another's rise."""
    times: dict[tuple[str, int], list[Floats]] = {}
    with suppress(UserError):  # the engine will say what is wrong
        for cells in _sample(batch, job):
            for name, words in cells.words.items():
                for order, reading in enumerate((words.time, words.time_month_first)):
                    dated = (reading < MONDAY) | (reading >= MONDAY + DAY)
                    times.setdefault((name, order), []).append(reading[dated])
            for name in filter(_is_year, cells.names):
                times.setdefault((name, 0), []).append(cells.column(name).clip(0, 9999))
    falling = None
    for (name, _), parts in times.items():
        steps = np.diff(np.concatenate(parts))
        up, down = int((steps > 0).sum()), int((steps < 0).sum())
        if up >= max(FEWEST_STEPS, 9 * down):
            return None
        if down >= max(FEWEST_STEPS, 9 * up):
            falling = falling or name
    return falling


def _is_year(name: str) -> bool:
    return name.casefold() == "year"


def _sample(batch: Batch, job: Job | None) -> Iterator[Cells]:
    """Rows from all over the batch, with every field that may be a time, even an ignored one."""
    types = job.types if job else {}
    declared = {name: types[name] for name in types if types[name] == "time"}
    time_format = job.time_format if job else None
    reader = Reader(Job(target="", types=declared, time_format=time_format), lambda _: None)
    rows = np.arange(0, len(batch.offset), len(batch.offset) // SAMPLE_ROWS + 1)
    if isinstance(batch, Messages):
        return Decoder(reader).decode(batch.take(rows), lambda *_: None, lambda *_: None)
    names = [
        field.name
        for field in batch.table.schema
        if not (field.type == pa.float64() or holds_containers(field.type))
        or field.name in declared
        or named_like_a_time(field.name)
        or _is_year(field.name)
    ]
    if not names:
        return iter(())
    return reader.from_table(batch.table.select(names).take(of_integers(rows)), rows)
