"""The members of a narrow adaptive model: four least-squares fits, rotated side by side."""

from __future__ import annotations

from typing import Annotated

from .adaptive_members import TINY, TINY_SQUARE, four, is_adaptive, members_of, nth
from .core import row_of
from .jit import inlined, kernel
from .jit.lanes import (
    LANES,
    Lanes,
    Vector,
    blocks,
    lane,
    lanes,
    larger,
    smaller,
    total,
    where,
)
from .jit.state import Model, Optional, Plan, section
from .scaling import TINY as CONSTANT
from .scaling import scales_of, track_scales

NARROW = 255  # features
FORGETTING = (0.9999, 0.997, 0.999, 0.95)
CAUTION = (1.0, 0.002, 1.0, 1.0)  # of the ridge: member 1 is for fits that need all their digits
RIDGE_PER_FEATURE = 0.3  # rows, when the features explain nothing; less as they explain more
PRIOR = 2.0  # rows that a feature starts with, saying that its weight is 0
WANDER = 2.0  # the variance of a step of member 2's intercept, over that of the noise
LAGGING = 3.0  # member 1's loss over member 3's, past which it forgets as quickly
RETAINED = (100.0, 3.0, 3.0, 3.0)  # rows' worth of a feature that outlast an idle stretch
IDLE = 0.01  # what a row tells about a feature, over what it would forget

LanesPerFeature = Annotated[Vector, lambda plan: (LANES * plan.capacity,)]
Triangle = Annotated[Vector, lambda plan: (LANES * plan.capacity * (plan.capacity - 1) // 2,)]


class MemberFactors(Optional):
    """`ΦᵀΦ = UᵀDU` as in givens.py. `U` is packed by columns, so a new feature only appends."""

    diagonal: LanesPerFeature
    solution: LanesPerFeature
    upper: Triangle


class Rotations:
    pivot: LanesPerFeature
    keep: LanesPerFeature
    take: LanesPerFeature


def _is_narrow(plan: Plan) -> bool:
    return is_adaptive(plan) and plan.width <= NARROW + 1


member_factors_of = section(MemberFactors, when=_is_narrow)
rotations_of = section(Rotations, shared=True, when=_is_narrow)


@inlined
def fit_members(model: Model, target: float, weight: Lanes, shares: Lanes) -> None:
    members = members_of(model)
    track_scales(model)
    _rotate(model, target, weight)
    unexplained = members.loss[nth(0)] / (members.spread + TINY_SQUARE)
    rows = (1.0 + RIDGE_PER_FEATURE * model.width) * larger(smaller(unexplained, 1.0), 1e-12)
    _solve(model, four(*CAUTION) * rows, shares)


@kernel
def _rotate(model: Model, target: float, weight: Lanes) -> None:
    """Forget a little, and rotate the row into each member's factors, a column at a time."""
    factors, turns, x = member_factors_of(model), rotations_of(model), row_of(model).x
    forgetting, column, loss = four(*FORGETTING), factors.upper, members_of(model).loss
    if loss[1] > LAGGING * loss[3]:
        forgetting = four(FORGETTING[0], FORGETTING[3], FORGETTING[2], FORGETTING[3])
    level = factors.diagonal[nth(0)]
    factors.diagonal[nth(0)] = level / (1.0 + four(0.0, 0.0, WANDER, 0.0) * level)
    for k in range(model.width):
        variance, known = scales_of(model).variance[k], factors.diagonal[nth(k)]
        pivot = _rotate_column(model, column, k, x[k])
        # What is left of a constant or collinear feature is rounding error.
        is_real = pivot * pivot > 1e-20 * variance + 1e-26 * x[k] * x[k]
        pivot = where(is_real, pivot * where(variance > CONSTANT, 1.0, 0.0), 0.0)
        is_idle = pivot * pivot < IDLE * (1.0 - forgetting) * known
        floor = where(is_idle, smaller(known, four(*RETAINED) * variance), 0.0)
        prior = four(*CAUTION) * where(k > 0, PRIOR * variance, 0.0)
        known = where(known > TINY_SQUARE, larger(forgetting * known, floor), prior)
        known = larger(known, TINY_SQUARE)
        after = known + weight * pivot * pivot
        factors.diagonal[nth(k)], turns.pivot[nth(k)] = after, pivot
        turns.keep[nth(k)], turns.take[nth(k)] = known / after, weight * pivot / after
        weight *= turns.keep[nth(k)]
        column = column + LANES * k
    _rotate_column(model, factors.solution, model.width, target)


@inlined
def _rotate_column(model: Model, column: Vector, height: int, value: float) -> Lanes:
    """Apply the first `height` rotations to a column; return what is left of the row's value."""
    turns, left = rotations_of(model), lanes(value)
    for j in blocks(LANES * height):
        entry = column[j]
        column[j] = turns.keep[j] * entry + turns.take[j] * left + TINY
        left -= turns.pivot[j] * entry
    return left


@kernel
def _solve(model: Model, ridge: Lanes, shares: Lanes) -> None:
    """Back-substitute for the weights, and for the gain of the members mixed by `shares`.

    Each weight is shrunk as if `ridge` more rows, in units of its feature's spread, had said 0.
    That happens here rather than in the factors, so it follows today's noise and scales.
    """
    factors, weights = member_factors_of(model), members_of(model).weights
    rest, gains = rotations_of(model).keep, rotations_of(model).take
    for j in blocks(LANES * model.width):
        rest[j] = factors.solution[j]
    for k in range(model.width - 1, -1, -1):
        known, variance = factors.diagonal[nth(k)], where(k > 0, scales_of(model).variance[k], 0.0)
        is_known = known > 1e-14 * variance + TINY_SQUARE
        trust = where(is_known, known / (known + ridge * variance), 0.0)
        weight, gain = trust * rest[nth(k)], trust * gains[nth(k)]
        column = factors.upper + _column_start(k)
        for j in blocks(LANES * k):
            entry = column[j]
            rest[j] -= entry * weight
            gains[j] -= entry * gain
        for member in range(LANES):
            weights[member][k] = lane(weight, member)
        row_of(model).gain[k] = total(shares * gain)


@kernel
def copy_factors(model: Model, source: int, destination: int) -> None:
    """Give one member another's factors."""
    factors = member_factors_of(model)
    for at in range(0, LANES * model.width, LANES):
        factors.diagonal[at + destination] = factors.diagonal[at + source]
        factors.solution[at + destination] = factors.solution[at + source]
    for at in range(0, _column_start(model.width), LANES):
        factors.upper[at + destination] = factors.upper[at + source]


@inlined
def drop_from_factors(model: Model, feature: int) -> None:
    factors = member_factors_of(model)
    factors.diagonal[nth(feature)] = 0.0
    for j in blocks(_column_start(feature + 1), _column_start(feature)):
        factors.upper[j] = 0.0


@inlined
def _column_start(column: int) -> int:
    return LANES // 2 * column * (column - 1)
