"""The one compiled entry point: it finds each row and its model, and hands them to the driver."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Annotated

from .core import LARGEST, Memo, OneMemo, extent_of, row_of
from .driver import drive_row
from .inputs.sparse import FIRST_PLACE, list_present, present_of, sort_present
from .jit import inlined, kernel
from .jit.calls import acquire_gil, integer, release_gil, vector_at, without_dispatcher
from .jit.lanes import Vector, block_at, prefetch, smaller
from .jit.state import Model, model_at, section, slot_floats
from .vectors import fill

# What a call's data is: the block's values in order, or a `Request`. A number from 0 up means that
# many positions (int64, -1 for an unknown feature) and then their values.
DENSE, BATCH = -1, -2
WARMED = 1280.0  # floats


class Request(IntEnum):
    """The int64 words of a BATCH. An address of 0 means that the rows have no such thing."""

    ROWS = 0
    VALUES = 1
    ROW_STRIDE = 2
    COLUMN_STRIDE = 3
    COLUMNS = 4
    POSITIONS = 5  # of the columns, unless they are the block's in order
    PAIR_STARTS = 6  # compressed sparse rows
    PAIR_POSITIONS = 7
    PAIR_VALUES = 8
    TARGETS = 9
    WEIGHTS = 10
    SLOTS = 11
    TICKETS = 12  # each row's memo, or -1
    MEMOS = 13
    RESULTS = 14
    OUTPUTS = 15


class Staging:
    values: Vector
    blank: OneMemo
    stopped_at: Annotated[Vector, lambda plan: (1,)]  # the row from which a batch resumes


staging_of = section(Staging, shared=True)


def _loop(shared: int, slot: int, form: int, data: Vector, target: float, weight: float) -> float:
    """Returns the last prediction, or NaN at the first bad value."""
    model = _model(shared, slot)
    if not 0 <= slot < extent_of(model).slots:
        return math.nan
    if form != BATCH:
        present_of(model).size[0] = 0.0
        row = data if form == DENSE else _clear(model)
        if form != DENSE and not _stage(model, data, data + form, 1, form):
            return math.nan
        return _one_row(model, row, target, weight, staging_of(model).blank, data, 0)
    lets_threads_run = integer(data, Request.ROWS.value) > 64
    thread = release_gil() if lets_threads_run else data
    prediction = _rows(shared, model, data, weight)
    if lets_threads_run:
        acquire_gil(thread)
    return prediction


@inlined
def _model(shared: int, slot: int) -> Model:
    extent = extent_of(model_at(vector_at(shared), vector_at(0), vector_at(0), 0))
    state = vector_at(int(extent.state_address)) + slot * int(extent.slot_size)
    return model_at(vector_at(shared), state, state, int(extent.features) + 1)


@inlined
def _part(request: Vector, word: Request) -> Vector:
    return vector_at(integer(request, word.value))


@inlined
def _has(request: Vector, word: Request) -> bool:
    return integer(request, word.value) != 0


@inlined
def _rows(shared: int, model: Model, request: Vector, weight: float) -> float:
    rows, outputs = integer(request, Request.ROWS.value), integer(request, Request.OUTPUTS.value)
    values, stride = _part(request, Request.VALUES), integer(request, Request.ROW_STRIDE.value)
    targets, results = _part(request, Request.TARGETS), _part(request, Request.RESULTS)
    prediction, slots = 0.0, _part(request, Request.SLOTS)
    for i in range(int(staging_of(model).stopped_at[0]), rows):
        if _has(request, Request.SLOTS):
            model = _model(shared, integer(slots, i))
            _warm(_model(shared, integer(slots, min(i + 1, rows - 1))))
        if _has(request, Request.WEIGHTS):
            weight = _part(request, Request.WEIGHTS)[i]
        target = targets[i] if _has(request, Request.TARGETS) else math.nan
        row, memo = values + i * stride, staging_of(model).blank
        if _has(request, Request.POSITIONS):
            if not _stage_row(model, request, row, i):
                return math.nan
            row = staging_of(model).values
        ticket = (
            integer(_part(request, Request.TICKETS), i) if _has(request, Request.TICKETS) else -1
        )
        if ticket >= 0:
            memo = _part(request, Request.MEMOS) + ticket * Memo.SIZE.value
        prediction = _one_row(model, row, target, weight, memo, results + i * outputs, outputs)
        if prediction != prediction:
            staging_of(model).stopped_at[0] = i
            break
        if ticket >= 0 and target != target:
            for at in range(Memo.SIZE.value):
                memo[at] = row_of(model).memo[at]
    return prediction


@kernel
def _one_row(
    model: Model,
    row: Vector,
    target: float,
    weight: float,
    memo: Vector,
    results: Vector,
    outputs: int,
) -> float:
    if present_of(model).size[0] > 1.0:
        sort_present(model)
    return drive_row(model, row, target, weight, memo, results, outputs)


@inlined
def _warm(model: Model) -> None:
    """Among many keys, the next row's model is rarely in the cache."""
    for line in range(int(smaller(extent_of(model).slot_size, WARMED)) // 8):
        prefetch(slot_floats(model), block_at(8 * line))


@inlined
def _clear(model: Model) -> Vector:
    """Start a row in which every feature is 0."""
    fill(staging_of(model).values, 0.0, model.width)
    present_of(model).size[0] = 0.0
    return staging_of(model).values


@kernel
def _stage_row(model: Model, request: Vector, row: Vector, i: int) -> bool:
    _clear(model)
    columns, stride = (
        integer(request, Request.COLUMNS.value),
        integer(request, Request.COLUMN_STRIDE.value),
    )
    if stride != 1 and i % 8 == 0:  # the processor follows only so many columns by itself
        for column in range(columns):
            prefetch(row + column * stride, block_at(32))
    if not _stage(model, _part(request, Request.POSITIONS), row, stride, columns):
        return False
    if not _has(request, Request.PAIR_STARTS):
        return True
    start = integer(_part(request, Request.PAIR_STARTS), i)
    count = integer(_part(request, Request.PAIR_STARTS), i + 1) - start
    positions, values = _part(request, Request.PAIR_POSITIONS), _part(request, Request.PAIR_VALUES)
    return _stage(model, positions + start, values + start, 1, count)


@kernel
def _stage(model: Model, positions: Vector, values: Vector, stride: int, count: int) -> bool:
    """Put each value in its place. False for one that is too large, even of an unknown feature."""
    staged, size, is_fine = staging_of(model).values, int(present_of(model).size[0]), True
    for i in range(count):
        position, value = integer(positions, i), values[i * stride]
        is_fine &= not abs(value) > LARGEST
        if 0 <= position < model.width - 1:
            staged[position] = value
        elif position >= FIRST_PLACE:
            size = list_present(model, size, position - FIRST_PLACE, value)
    present_of(model).size[0] = size
    return is_fine


@cache
def compiled_loop() -> Callable[[int, int, int, bytes, float, float], float]:
    return without_dispatcher(_loop, int, int, int, bytes, float, float)
