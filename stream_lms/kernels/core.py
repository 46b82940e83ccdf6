"""What every rule shares: the row being learned, the weights, and what stands in for a gap."""

from __future__ import annotations

from enum import IntEnum

from .jit import inlined, kernel
from .jit.lanes import (
    LANES,
    Vector,
    block_at,
    blocks,
    indices,
    larger,
    load_where,
    prefetch,
    total,
    where,
)
from .jit.state import Model, section, slot_floats

# Squares and products of values up to this stay finite.
LARGEST = 1e100
READ_AHEAD = 512  # floats


class Rule(IntEnum):
    GRADIENT = 0
    RLS = 1
    ADAPTIVE = 2


class Row:
    rule: float
    fit_intercept: float
    diagnose: float
    wide: float  # the model holds only this row's features: see sparse.py
    x: Vector  # 1 for the intercept (0 without one), then the features
    gain: Vector  # how the rule moved the weights: weights += gain · error
    holes: Vector  # 1 where a value was missing; filled in only for a row that has any
    absence: Vector  # in a wide model, rows since each feature was last present


class Core:
    learned: float
    unlabelled: float
    frozen: float
    age: float  # rows since the model last started from nothing
    target_mean: float
    last_target: float
    missing_values: float
    spikes: float
    has_gaps: float
    awaited: float  # whether some feature has only ever been missing
    weights: Vector  # in the caller's units, the intercept first
    mean: Vector
    gaps: Vector  # how often each feature was missing
    origin: Vector  # subtracted from each feature: see `adopt_first_values`


class Extent:
    """Where things are in a slot, in floats."""

    state_address: float
    features: float
    slot_size: float
    vectors_start: float  # from here to the end, every field has an entry for each feature
    capacity: float


row_of = section(Row, shared=True)
extent_of = section(Extent, shared=True)
core_of = section(Core)


@inlined
def read_row(model: Model, values: Vector) -> tuple[float, float]:
    """Make `x` from the caller's unpadded values, and `wᵀx` and `‖x‖²` on the way.

    Unless `‖x‖²` is at most `LARGEST²`, the row needs `fill_holes`.
    """
    row, core, before = row_of(model), core_of(model), values + -1
    first, last = block_at(0), (model.width - 1) // LANES * LANES
    is_feature = indices(first) > 0.0
    prefetch(before + READ_AHEAD, first)
    value = load_where(before, first, is_feature & (indices(first) < model.width))
    x = row.x[first] = where(is_feature, value - core.origin[first], row.fit_intercept)
    linear, square = core.weights[first] * x, x * x
    for j in blocks(last, LANES):
        prefetch(before + READ_AHEAD, j)
        x = row.x[j] = before[j] - core.origin[j]
        linear, square = linear + core.weights[j] * x, square + x * x
    if last:
        j = block_at(last)
        x = row.x[j] = load_where(before, j, indices(j) < model.width) - core.origin[j]
        linear, square = linear + core.weights[j] * x, square + x * x
    return total(linear), total(square)


@kernel
def fill_holes(model: Model, values: Vector) -> int:
    """Put means in place of missing values. Returns how many, or -1 for a value out of range."""
    row, core, holes = row_of(model), core_of(model), 0
    for i in range(1, model.width):
        value = values[i - 1]
        if abs(value) > LARGEST:
            return -1
        row.holes[i] = value != value
        if value != value:
            row.x[i] = core.mean[i]
            holes += 1
    return holes


@kernel
def adopt_first_values(model: Model, holes: int) -> None:
    """Measure a feature that has only been missing from its first real value.

    The model saw 0 for it so far. Were it now to see 1013, those rows would pin its weight to 0.
    """
    row, core = row_of(model), core_of(model)
    core.awaited = 0.0
    for i in range(1, model.width):
        if core.gaps[i] < core.age:
            continue
        if holes and row.holes[i]:
            core.awaited = 1.0
        elif core.age and row.fit_intercept and not row.wide and not core.weights[i]:
            core.origin[i] += row.x[i]
            row.x[i] = 0.0


@inlined
def remember(model: Model, target: float, holes: int) -> None:
    """Count the row, and move the running means of the features and the target."""
    row, core = row_of(model), core_of(model)
    core.learned += 1.0
    core.age += 1.0
    age, x, mean = core.age, row.x, core.mean
    rate = 1.0 / age
    core.target_mean += rate * (target - core.target_mean)
    core.last_target = target
    if holes:
        core.missing_values += holes
        core.has_gaps = 1.0
        for i in range(1, model.width):
            core.gaps[i] += row.holes[i]
    if core.has_gaps:
        for j in blocks(model.width):
            mean[j] += (x[j] - mean[j]) / larger(age - core.gaps[j], 1.0)
    else:
        for j in blocks(model.width):
            mean[j] += rate * (x[j] - mean[j])


@kernel
def start_over(model: Model) -> None:
    """Forget everything but the counts."""
    core, slot = core_of(model), slot_floats(model)
    counts = core.learned, core.unlabelled, core.missing_values, core.spikes
    for i in range(int(extent_of(model).slot_size)):
        slot[i] = 0.0
    core.learned, core.unlabelled, core.missing_values, core.spikes = counts
