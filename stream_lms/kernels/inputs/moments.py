"""Reads a row, and keeps each feature's running mean and variance. The mean fills its gaps."""

from __future__ import annotations

from ..core import LARGEST, TINY, TINY_SQUARE, core_of, row_of
from ..jit import inlined, kernel
from ..jit.lanes import (
    LANES,
    Vector,
    block_at,
    blocks,
    indices,
    larger,
    load_where,
    prefetch,
    smaller,
    total,
    where,
)
from ..jit.state import Model, Optional, section

MEMORY = 10_000.0  # rows
CONSTANT = 1e-200  # a variance below this is a constant's
ROUNDING = 1e-14  # of a value
READ_AHEAD = 512  # floats


class Moments(Optional):
    """Active for a model that scales or guards; the scalars are always there."""

    target_mean: float  # of what the block learns
    target_variance: float
    variance: Vector


class Means:
    mean: Vector


class Gaps:
    missing_values: float
    awaited: float  # whether some feature has only ever been missing
    count: Vector  # how often each feature was missing


class Holes:
    is_missing: Vector  # filled in only for a row that has any


moments_of = section(Moments, served=True, when=lambda plan: plan.scale or plan.guarded)
means_of = section(Means, served=True)
gaps_of = section(Gaps)
holes_of = section(Holes, shared=True)


@inlined
def read_row(model: Model, values: Vector) -> int:
    """Make `x` from the caller's unpadded values. Returns the gaps, or -1 for a value too large."""
    row, origin, before = row_of(model), core_of(model).origin, values + -1
    first, last = block_at(0), (model.width - 1) // LANES * LANES
    is_feature = indices(first) > 0.0
    prefetch(before + READ_AHEAD, first)
    value = load_where(before, first, is_feature & (indices(first) < model.width))
    row.x[first], square = (
        where(is_feature, value - origin[first], row.fit_intercept),
        value * value,
    )
    for j in blocks(last, LANES):
        prefetch(before + READ_AHEAD, j)
        row.x[j], square = before[j] - origin[j], square + before[j] * before[j]
    if last:
        j = block_at(last)
        value = load_where(before, j, indices(j) < model.width)
        row.x[j], square = value - origin[j], square + value * value
    return 0 if total(square) <= LARGEST * LARGEST else _fill_holes(model, values)


@kernel
def _fill_holes(model: Model, values: Vector) -> int:
    holes = 0
    for i in range(1, model.width):
        value = values[i - 1]
        if abs(value) > LARGEST:
            return -1
        holes_of(model).is_missing[i] = value != value
        if value != value:
            row_of(model).x[i] = means_of(model).mean[i]
            holes += 1
    return holes


@kernel
def note_gaps(model: Model, holes: int, is_guarded: bool, prior: Vector) -> None:
    """Count the row's gaps, and measure a feature from its first real value.

    The model saw 0 for it so far. Were it now to see 1013, those rows would pin its weight to 0.
    A guarded model does the same with its first row, which may itself be a fault.
    """
    row, core, gaps = row_of(model), core_of(model), gaps_of(model)
    gaps.missing_values, gaps.awaited = gaps.missing_values + holes, 0.0
    can_move = row.fit_intercept and (core.age or is_guarded)
    for i in range(1, model.width):
        is_first = gaps.count[i] >= core.age
        if holes and holes_of(model).is_missing[i]:
            gaps.count[i] += 1.0
            gaps.awaited = larger(gaps.awaited, 1.0 * is_first)
        elif is_first and can_move and not (core.weights[i] or prior[i]):
            core.origin[i] += row.x[i]
            row.x[i] = 0.0


@inlined
def track_moments(model: Model, target: float) -> None:
    """Welford's update, which becomes an exponential one after `MEMORY` rows."""
    moments, x, mean = moments_of(model), row_of(model).x, means_of(model).mean
    rows, gaps = core_of(model).age + 1.0, gaps_of(model)
    rate = 1.0 / smaller(rows, MEMORY)
    for j in blocks(model.width):
        deviation = where(indices(j) > 0.0, x[j] - mean[j], 0.0)
        if gaps.missing_values:
            mean[j] += deviation / smaller(larger(rows - gaps.count[j], 1.0), MEMORY)
        else:
            mean[j] += rate * deviation
        if moments.active:
            is_rounding = abs(deviation) < ROUNDING * abs(x[j] + core_of(model).origin[j])
            deviation = where(is_rounding, 0.0, deviation)
            variance = (1.0 - rate) * (moments.variance[j] + rate * deviation * deviation)
            moments.variance[j] = larger(variance, TINY_SQUARE)
            mean[j] = where(abs(mean[j]) > TINY, mean[j], 0.0)
    if moments.active:
        off = target - moments.target_mean + TINY
        moments.target_mean += rate * off
        moments.target_variance = (1.0 - rate) * (moments.target_variance + rate * off * off)
