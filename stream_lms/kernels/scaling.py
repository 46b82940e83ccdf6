"""Online standardisation, as a preconditioner.

The weights stay in the caller's units and only the direction of a step is scaled, so a change of
scale never changes a prediction.
"""

from __future__ import annotations

from .core import core_of, row_of
from .guard import guard_of, suspects_of
from .jit import inlined, kernel
from .jit.lanes import (
    Block,
    Lanes,
    Vector,
    any_of,
    block_at,
    blocks,
    indices,
    lanes,
    larger,
    root,
    smaller,
    total,
    where,
)
from .jit.state import Model, Optional, section

MEMORY = 10_000.0  # rows
FIRST_ROWS = 5.0
TINY = 1e-200  # a variance below this is a constant's


class Scales(Optional):
    centre: Vector
    variance: Vector


scales_of = section(Scales, when=lambda plan: plan.scale)


@kernel
def track_scales(model: Model) -> None:
    """Move each feature's centre and variance towards the row."""
    scales, row, reach = scales_of(model), row_of(model), guard_of(model).reach
    age = core_of(model).age
    rate = 1.0 / smaller(age + 1.0, MEMORY)
    centring = rate * row.fit_intercept
    for j in blocks(model.width):
        centre, variance = scales.centre[j], scales.variance[j]
        deviation = row.x[j] - centre
        square = deviation * deviation
        if age and row.fit_intercept:
            limit = 16.0 * (variance + reach[j] * reach[j])
            if any_of(square > limit):  # a near-fault must not drown the feature's real spread
                deviation = where(square > limit, deviation * root(limit / square), deviation)
                square = smaller(square, limit)
        centre += centring * deviation
        variance += rate * ((1.0 - centring) * square - variance)
        if row.wide:  # centring a sparse feature would make it dense
            is_sparse = row.absence[j] > 0.0
            centre = where(is_sparse, 0.0, centre)
            variance = where(is_sparse, larger(variance, row.x[j] * row.x[j]), variance)
        is_feature = indices(j) > 0.0
        scales.centre[j] = where(is_feature & (abs(centre) > TINY), centre, 0.0)
        # The floor keeps a rare or long-frozen feature from taking the whole step.
        scales.variance[j] = where(is_feature, larger(variance, 0.01 * reach[j] * reach[j]), 1.0)


@inlined
def trusted_variance(model: Model, j: Block) -> Lanes:
    """A few values can lie close together by chance, so the first rows are scaled by their size."""
    centre, variance = scales_of(model).centre[j], scales_of(model).variance[j]
    return variance + centre * centre if core_of(model).age < FIRST_ROWS else variance


@inlined
def centre_step(direction: Vector, shift: float) -> None:
    """The intercept takes back what a step adds at the centre."""
    first = block_at(0)
    direction[first] -= where(indices(first) > 0.0, 0.0, shift)


@kernel
def precondition(model: Model, direction: Vector) -> float:
    """Set the direction in which standardised LMS would step, and return its `‖x‖²`."""
    scales, x = scales_of(model), row_of(model).x
    leverage, shift = lanes(0.0), lanes(0.0)
    for j in blocks(model.width):
        deviation, variance = x[j] - scales.centre[j], trusted_variance(model, j)
        scaled = where(variance > TINY, deviation / variance, 0.0)
        direction[j] = scaled
        leverage += scaled * deviation
        shift += scaled * scales.centre[j]
    centre_step(direction, total(shift))
    return total(leverage)


@kernel
def rescale(model: Model) -> None:
    """Start afresh on the features whose scale the guard withdrew."""
    scales, row, weights = scales_of(model), row_of(model), core_of(model).weights
    for i in range(1, model.width):
        if suspects_of(model).withdrawn[i]:
            weights[0] += row.fit_intercept * weights[i] * row.x[i]
            weights[i] = 0.0
            scales.centre[i] = row.fit_intercept * row.x[i]
            scales.variance[i] = 0.0
