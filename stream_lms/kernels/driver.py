"""The one loop that predicts and then learns each row, whoever calls and however many rows."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, cast

from numba import types
from numba.core import event

from .calls import acquire_gil, integer, release_gil, vector_at
from .compiling import entry, inlined, kernel
from .core import (
    LARGEST,
    Rule,
    adopt_first_values,
    core_of,
    extent_of,
    fill_holes,
    read_row,
    remember,
    row_of,
    start_over,
)
from .gradient import learn_gradient
from .guard import Verdict, guard_of, suspects_of, vet
from .intervals import bounds, calibrate
from .lanes import VECTOR_T, Vector, dot
from .rls import learn_rls, predict_rls
from .scaling import rescale, scales_of
from .sparse import gather, present_of, scatter
from .state import Model, model_at

BATCH = -1  # in place of a slot: the data is a `Request`, not one row's values


class Output(IntEnum):
    """Columns of a batch's result. A caller asks for the first few."""

    PREDICTION = 0
    LOWER = 1
    UPPER = 2
    MEAN_BASELINE = 3
    PREVIOUS_BASELINE = 4
    STAGE = 5
    DRIFT = 6
    SPIKE = 7


class Request(IntEnum):
    """The int64 words that describe a batch. An address of 0 means the argument's one value."""

    ROWS = 0
    VALUES = 1
    TARGETS = 2
    WEIGHTS = 3
    SLOTS = 4
    SLOT = 5
    RESULTS = 6
    OUTPUTS = 7
    FEATURES = 8  # for one sparse row, the number of each value's feature
    PRESENT = 9  # and how many there are; otherwise -1


@kernel
def _products(model: Model) -> tuple[float, float]:
    x = row_of(model).x
    return dot(core_of(model).weights, x, model.width), dot(x, x, model.width)


@inlined
def _predict(model: Model, linear: float) -> float:
    row = row_of(model)
    if row.rule == Rule.RLS.value:
        return predict_rls(model)
    return linear


@inlined
def _learn(model: Model, target: float, error: float, weight: float, square: float) -> None:
    if row_of(model).rule == Rule.RLS.value:
        learn_rls(model, target, error, weight)
    else:
        learn_gradient(model, target, error, weight, square)
    calibrate(model, error)


@kernel
def _describe(model: Model, prediction: float, results: Vector, outputs: int) -> None:
    """What was known before the row's target."""
    results[Output.LOWER.value], results[Output.UPPER.value] = bounds(model, prediction)
    if outputs > Output.MEAN_BASELINE.value:
        core = core_of(model)
        results[Output.MEAN_BASELINE.value] = core.target_mean
        results[Output.PREVIOUS_BASELINE.value] = core.last_target
        results[Output.STAGE.value] = 0.0
        results[Output.DRIFT.value] = 0.0
        results[Output.SPIKE.value] = 0.0


def _drive(shared: int, slot: int, data: Vector, target: float, weight: float) -> float:
    """Returns the last prediction, or NaN at the first bad value."""
    bank = model_at(vector_at(shared), data, 0)
    extent, wide = extent_of(bank), row_of(bank).wide
    state, slot_size = vector_at(int(extent.state_address)), int(extent.slot_size)
    width = int(extent.features) + 1
    rows, values, results, features, present = 1, data, data, data, -1
    targets = weights = slots = outputs = 0
    if slot == BATCH:
        rows, values = (
            integer(data, Request.ROWS.value),
            vector_at(integer(data, Request.VALUES.value)),
        )
        targets, weights = (
            integer(data, Request.TARGETS.value),
            integer(data, Request.WEIGHTS.value),
        )
        slots, slot = integer(data, Request.SLOTS.value), integer(data, Request.SLOT.value)
        results = vector_at(integer(data, Request.RESULTS.value))
        outputs = integer(data, Request.OUTPUTS.value)
        features = vector_at(integer(data, Request.FEATURES.value))
        present = integer(data, Request.PRESENT.value)
    lets_threads_run = rows > 64
    thread = release_gil() if lets_threads_run else data
    prediction = 0.0
    for i in range(rows):
        if slots:
            slot = integer(vector_at(slots), i)
        if targets:
            target = vector_at(targets)[i]
        if weights:
            weight = vector_at(weights)[i]
        model = whole = model_at(vector_at(shared), state + slot * slot_size, width)
        row = values + i * (width - 1)
        if wide:
            model = gather(whole, row, features, present)
            row = present_of(whole).values
        (linear, square), holes, core = read_row(model, row), 0, core_of(model)
        if not square <= LARGEST * LARGEST:
            holes = fill_holes(model, row)
            linear, square = _products(model)
        if holes < 0 or abs(target) > LARGEST or not 0.0 <= weight <= LARGEST:
            prediction = math.nan
            break
        prediction, result = _predict(model, linear), results + i * outputs
        if outputs:
            result[Output.PREDICTION.value] = prediction
            if outputs > 1:
                _describe(model, prediction, result, outputs)
        if target != target or not weight or core.frozen:
            continue
        if holes or core.awaited:
            adopt_first_values(model, holes)
            linear, square = _products(model)
            _predict(model, linear)  # rules keep work from predicting, and `x` may have moved
        verdict = vet(model, target) if guard_of(model).active else Verdict.ORDINARY
        if verdict == Verdict.ORDINARY:
            _learn(model, target, target - prediction, weight, square)
            remember(model, target, holes)
        else:
            _set_aside(model, verdict)
            if outputs > Output.SPIKE.value:
                result[Output.SPIKE.value] = 1.0
        if wide:
            scatter(whole, model)
        if verdict == Verdict.POISONED:
            start_over(whole)
    if lets_threads_run:
        acquire_gil(thread)
    return prediction


@kernel
def _set_aside(model: Model, verdict: Verdict) -> None:
    core = core_of(model)
    core.learned += 1.0
    core.spikes += 1.0
    if verdict == Verdict.RESCALED:
        for i in range(1, model.width):
            if suspects_of(model).withdrawn[i]:
                core.mean[i] = row_of(model).x[i]
        if scales_of(model).active:
            rescale(model)


class _Announcer(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            logging.getLogger("stream_lms").info("Compiling the kernels; later runs reuse them.")
        self.said = True

    def on_end(self, _: Any) -> None:
        pass


@cache
def driver() -> Callable[[int, int, bytes, float, float], float]:
    """The compiled loop, without numba's dispatcher, which would cost more than a row does."""
    arguments = (types.int64, types.int64, VECTOR_T, types.float64, types.float64)
    with event.install_listener("numba:compile", _Announcer()):
        return cast(Any, _compiled).compile(arguments)  # type: ignore[no-any-return]


_compiled = entry(_drive, nogil=False)
