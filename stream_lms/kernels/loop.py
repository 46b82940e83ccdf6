"""The one compiled entry point: it finds each row and its model, and hands them to the driver."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, cast

from numba import types
from numba.core import event

from .core import LARGEST, extent_of, row_of, start_over
from .driver import drive_row
from .guard import Verdict
from .jit import entry, inlined, kernel
from .jit.calls import acquire_gil, integer, release_gil, vector_at
from .jit.lanes import VECTOR_T, Vector, block_at, blocks, prefetch, smaller
from .jit.state import Model, model_at, section, slot_floats
from .sparse import gather, list_dense, list_pairs, present_of, scatter

# What a call's data is. A number from 0 up means that many pairs: the place of each pair's
# feature (-1 for an unknown one), and then each pair's value.
DENSE, BATCH = -1, -2


class Request(IntEnum):
    """The int64 words of a BATCH. An address of 0 means the call's one value for every row."""

    ROWS = 0
    FORM = 1  # DENSE, or the number of pairs in the only row
    VALUES = 2
    ROW_STRIDE = 3
    COLUMNS = 4  # each feature's offset within a row, unless they are simply in order
    TARGETS = 5
    WEIGHTS = 6
    SLOTS = 7
    RESULTS = 8
    OUTPUTS = 9


WARMED = 1280.0  # floats
ABSENT = 1 << 62  # in place of a column's offset: the feature is 0


class Staging:
    values: Vector


staging_of = section(Staging, shared=True)


def _loop(shared: int, slot: int, form: int, data: Vector, target: float, weight: float) -> float:
    """Returns the last prediction, or NaN at the first bad value."""
    if form != BATCH:
        return _one_row(_model(shared, slot), form, data, target, weight, data, 0)
    lets_threads_run = integer(data, Request.ROWS.value) > 64
    thread = release_gil() if lets_threads_run else data
    prediction = _rows(shared, slot, data, weight)
    if lets_threads_run:
        acquire_gil(thread)
    return prediction


@inlined
def _model(shared: int, slot: int) -> Model:
    extent = extent_of(model_at(vector_at(shared), vector_at(0), 0))
    state = vector_at(int(extent.state_address)) + slot * int(extent.slot_size)
    return model_at(vector_at(shared), state, int(extent.features) + 1)


@inlined
def _rows(shared: int, slot: int, request: Vector, weight: float) -> float:
    rows, form = integer(request, Request.ROWS.value), integer(request, Request.FORM.value)
    values = vector_at(integer(request, Request.VALUES.value))
    stride = integer(request, Request.ROW_STRIDE.value)
    columns = integer(request, Request.COLUMNS.value)
    targets = integer(request, Request.TARGETS.value)
    weights = integer(request, Request.WEIGHTS.value)
    slots = integer(request, Request.SLOTS.value)
    results = vector_at(integer(request, Request.RESULTS.value))
    outputs = integer(request, Request.OUTPUTS.value)
    model, prediction = _model(shared, slot), 0.0
    for i in range(rows):
        if slots:
            model = _model(shared, integer(vector_at(slots), i))
            _warm(_model(shared, integer(vector_at(slots), min(i + 1, rows - 1))))
        if weights:
            weight = vector_at(weights)[i]
        target = vector_at(targets)[i] if targets else math.nan
        row, result = values + i * stride, results + i * outputs
        if columns:
            row = _pick(model, row, vector_at(columns), i % 8 == 0)
        prediction = _one_row(model, form, row, target, weight, result, outputs)
        if prediction != prediction:
            break
    return prediction


@kernel
def _one_row(
    whole: Model, form: int, row: Vector, target: float, weight: float, result: Vector, outputs: int
) -> float:
    model, wide = whole, row_of(whole).wide
    if form != DENSE and not _in_range(row + form, form):
        return math.nan
    if wide:
        model = gather(whole, list_dense(whole, row) if form < 0 else list_pairs(whole, row, form))
        row = present_of(whole).values
    elif form != DENSE:
        row = _spread(whole, row, form)
    prediction, verdict = drive_row(model, row, target, weight, result, outputs)
    if wide and verdict != Verdict.UNSEEN:
        scatter(whole, model)
    if verdict == Verdict.POISONED:
        start_over(whole)
    return prediction


@inlined
def _warm(model: Model) -> None:
    """Among many keys, the next row's model is rarely in the cache."""
    for line in range(int(smaller(extent_of(model).slot_size, WARMED)) // 8):
        prefetch(slot_floats(model), block_at(8 * line))


@kernel
def _in_range(values: Vector, count: int) -> bool:
    """Checked apart from the driver, which never sees the values of unknown features."""
    fine = True
    for i in range(count):
        fine &= not abs(values[i]) > LARGEST
    return fine


@inlined
def _pick(model: Model, row: Vector, columns: Vector, reads_ahead: bool) -> Vector:
    """A row whose features are out of order or far apart, as they are in a data frame."""
    values = staging_of(model).values
    for i in range(model.width - 1):
        offset = integer(columns, i)
        values[i] = 0.0 if offset == ABSENT else row[offset]
        if reads_ahead:  # the processor follows only so many columns by itself
            prefetch(row + offset, block_at(32))
    return values


@kernel
def _spread(model: Model, pairs: Vector, count: int) -> Vector:
    values = staging_of(model).values
    for j in blocks(model.width):
        values[j] = 0.0
    for i in range(count):
        if pairs[i] >= 0.0:
            values[int(pairs[i])] = pairs[count + i]
    return values


class _Announcer(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            logging.getLogger("stream_lms").info("Compiling the kernels; later runs reuse them.")
        self.said = True

    def on_end(self, _: Any) -> None:
        pass


@cache
def compiled_loop() -> Callable[[int, int, int, bytes, float, float], float]:
    """The compiled loop, without numba's dispatcher, which would cost more than a row does."""
    arguments = (types.int64, types.int64, types.int64, VECTOR_T, types.float64, types.float64)
    with event.install_listener("numba:compile", _Announcer()):
        return cast(Any, _compiled).compile(arguments)  # type: ignore[no-any-return]


_compiled = entry(_loop, nogil=False)
