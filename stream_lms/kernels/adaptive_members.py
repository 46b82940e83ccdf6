"""The adaptive model's four members: linear learners with different memories, one to a lane.

Member 0, the base, remembers longest; 1 and 3 forget sooner; 2 has an intercept that wanders. Up
to `NARROW` features they are least-squares fits, and past that normalised LMS learners.
"""

from __future__ import annotations

from typing import Annotated, Any

from llvmlite import ir
from numba import types

from .compiling import inlined, kernel
from .core import LARGEST, Rule, extent_of, row_of
from .lanes import (
    BLOCK_T,
    I32,
    I64,
    LANES,
    LANES_T,
    Block,
    Lanes,
    Matrix,
    Number,
    Vector,
    any_of,
    blocks,
    lane,
    lanes,
    larger,
    native,
    root,
    smaller,
    total,
    where,
)
from .scaling import TINY as CONSTANT
from .scaling import precondition, scales_of, track_scales
from .state import Model, Optional, Plan, section

NARROW = 255  # features
FORGETTING = (0.9999, 0.997, 0.999, 0.95)
CAUTION = (1.0, 0.005, 1.0, 1.0)  # of the ridge: member 1 is for fits that need all their digits
RIDGE_PER_FEATURE = 0.3  # rows, when the features explain nothing; less as they explain more
PRIOR = 2.0  # rows that a feature starts with, saying that its weight is 0
WANDER = 2.0  # the variance of a step of member 2's intercept, over that of the noise
LAGGING = 3.0  # member 1's loss over member 3's, past which it forgets as quickly
OUTDATED, PATIENCE = 3.0, 1000.0  # the base's loss over member 1's, and for how many rows
RETAINED = 100.0  # rows' worth of each feature that the base never forgets
STEPS = (0.005, 0.1, 0.05, 0.5)  # of the way to the row's own solution, past `NARROW`
RECENT, LASTING = 0.01, 0.002  # rates of running means
YOUTH = 2.0  # a young model's running means weigh its nth row by n to the power YOUTH - 1
HUBER = 3.0  # root-mean-square errors, past which an error pulls no harder
TINY, TINY_SQUARE = 1e-150, 1e-300  # keep what decays out of the slow subnormal range

OneBlock = Annotated[Vector, lambda plan: (LANES,)]
LanesPerFeature = Annotated[Vector, lambda plan: (LANES * plan.capacity,)]
Triangle = Annotated[Vector, lambda plan: (LANES * plan.capacity * (plan.capacity - 1) // 2,)]
PerMember = Annotated[Matrix, lambda plan: (LANES, plan.capacity)]


def is_adaptive(plan: Plan) -> bool:
    return plan.rule == Rule.ADAPTIVE


class Members:
    rows: float
    mean_weight: float
    centre: float  # the target's mean
    spread: float  # and its variance
    outdated: float  # rows for which the base has been far worse than member 1
    loss: OneBlock
    weights: PerMember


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


members_of = section(Members, when=is_adaptive)
member_factors_of = section(MemberFactors, when=_is_narrow)
rotations_of = section(Rotations, shared=True, when=_is_narrow)


def _four(builder: Any, *values: Any) -> Any:
    result = ir.VectorType(values[0].type, LANES)(None)
    for number, value in enumerate(values):
        result = builder.insert_element(result, value, I32(number))
    return result


@native(LANES_T, *[types.float64] * LANES, emit=_four)
def four(first: float, second: float, third: float, fourth: float) -> Lanes:
    raise NotImplementedError


@native(BLOCK_T, types.int64, emit=lambda b, i: b.mul(i, I64(LANES)))
def nth(number: int) -> Block:
    """A block by its number, in a vector that holds lanes for each entry."""
    raise NotImplementedError


@inlined
def within(value: Number, limit: float) -> Number:
    return larger(smaller(value, limit), -limit)


@inlined
def rate_of(model: Model, least: float, weight: float) -> float:
    """The rate of a running mean of errors, which falls to `least`. The first row has no error."""
    rows = members_of(model).rows
    return where(
        rows > 1.0, smaller(weight * larger(YOUTH / (rows + YOUTH - 2.0), least), 1.0), 0.0
    )


@inlined
def huber_weight(errors: Lanes, loss: Lanes) -> Lanes:
    limit = HUBER * root(loss)
    return where((abs(errors) > limit) & (loss > 0.0), limit / abs(errors), 1.0)


@kernel
def forecast(weights: Matrix, x: Vector, width: int) -> Lanes:
    """Each member's prediction."""
    first = second = third = fourth = lanes(0.0)
    for j in blocks(width):
        first += weights[0][j] * x[j]
        second += weights[1][j] * x[j]
        third += weights[2][j] * x[j]
        fourth += weights[3][j] * x[j]
    sums = four(total(first), total(second), total(third), total(fourth))
    return within(sums, LARGEST)


@kernel
def learn_members(model: Model, target: float, errors: Lanes, weight: float, shares: Lanes) -> None:
    """Teach every member the row, and leave their gains, mixed by `shares`, in `Row.gain`."""
    members = members_of(model)
    deviation, rate = target - members.centre, weight / members.rows
    members.centre += rate * deviation
    members.spread = (1.0 - rate) * (members.spread + rate * deviation * deviation)
    loss = members.loss[nth(0)]
    loss += rate_of(model, RECENT, weight) * (errors * errors + TINY_SQUARE - loss)
    members.loss[nth(0)] = loss
    pull, shares = weight * huber_weight(errors, loss), larger(shares, 1e-9)
    shares /= total(shares)
    if member_factors_of(model).active:
        track_scales(model)
        _rotate(model, target, pull)
        unexplained = larger(smaller(loss / (members.spread + TINY_SQUARE), 1.0), 1e-12)
        ridge = four(*CAUTION) * (1.0 + RIDGE_PER_FEATURE * model.width) * unexplained
        _solve(model, ridge, shares)
    else:
        _shrink_outgrown(model)
        track_scales(model)
        _step(model, target, pull, shares)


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
        floor = smaller(known, four(RETAINED * variance, 0.0, 0.0, 0.0))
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
    factors, turns, weights = (
        member_factors_of(model),
        rotations_of(model),
        members_of(model).weights,
    )
    rest, gains = turns.keep, turns.take
    for j in blocks(LANES * model.width):
        rest[j] = factors.solution[j]
    for k in range(model.width - 1, -1, -1):
        known, variance = factors.diagonal[nth(k)], where(k > 0, scales_of(model).variance[k], 0.0)
        trust = where(
            known > 1e-14 * variance + TINY_SQUARE, known / (known + ridge * variance), 0.0
        )
        weight, gain = trust * rest[nth(k)], trust * gains[nth(k)]
        column = factors.upper + LANES // 2 * k * (k - 1)
        for j in blocks(LANES * k):
            entry = column[j]
            rest[j] -= entry * weight
            gains[j] -= entry * gain
        for member in range(LANES):
            weights[member][k] = lane(weight, member)
        row_of(model).gain[k] = total(shares * gain)


@kernel
def _shrink_outgrown(model: Model) -> None:
    """Shrink the weights of features that this row shows to vary far more than was thought.

    A gradient step is sized by the spread known then, and later ones are too small to undo it.
    """
    scales, x, weights = scales_of(model), row_of(model).x, members_of(model).weights
    for j in blocks(model.width):
        deviation, variance = x[j] - scales.centre[j], scales.variance[j]
        added = where(variance > CONSTANT, deviation * deviation / members_of(model).rows, 0.0)
        if any_of(added > variance):
            lost = where(added > variance, 1.0 - root(variance / added), 0.0)
            for member in range(LANES):
                cut = lost * weights[member][j]
                weights[member][j] -= cut
                weights[member][0] += total(cut * scales.centre[j])


@kernel
def _step(model: Model, target: float, weight: Lanes, shares: Lanes) -> None:
    """A normalised LMS step for each member, on the standardised features."""
    gain, weights, rows = row_of(model).gain, members_of(model).weights, members_of(model).rows
    errors = target - forecast(weights, row_of(model).x, model.width)
    leverage = precondition(model, gain)
    settling = 1.0 / (1.5 + rows / (extent_of(model).features + 1.0))
    steps = smaller(weight * larger(four(*STEPS), settling), 1.0)
    rates = steps / larger(leverage, 1.0)
    level = smaller(weight * larger(four(0.0, 0.0, 0.7, 0.0), 1.0 / rows), 1.0) * (1.0 - steps)
    for member in range(LANES):
        move = lane(rates * errors, member)
        for j in blocks(model.width):
            weights[member][j] += move * gain[j]
        weights[member][0] += lane(level * errors, member)
    for j in blocks(model.width):
        gain[j] *= total(shares * rates)


@kernel
def replace_outdated_base(model: Model) -> bool:
    """After a lasting change, start the base again from member 1. Says whether it did."""
    members, factors = members_of(model), member_factors_of(model)
    is_worse = members.loss[0] > OUTDATED * members.loss[1]
    members.outdated = where(is_worse, members.outdated + 1.0, 0.0)
    if members.outdated < PATIENCE:
        return False
    members.loss[0] = members.loss[1]
    for k in range(model.width):
        members.weights[0][k] = members.weights[1][k]
    if factors.active:
        for k in range(model.width):
            factors.diagonal[LANES * k] = factors.diagonal[LANES * k + 1]
            factors.solution[LANES * k] = factors.solution[LANES * k + 1]
        for k in range(model.width * (model.width - 1) // 2):
            factors.upper[LANES * k] = factors.upper[LANES * k + 1]
    return True


@kernel
def drop_from_members(model: Model, feature: int) -> None:
    """Forget what was learned about one feature."""
    for member in range(LANES):
        members_of(model).weights[member][feature] = 0.0
    factors = member_factors_of(model)
    if factors.active:
        factors.diagonal[nth(feature)] = 0.0
        column = factors.upper + LANES // 2 * feature * (feature - 1)
        for j in blocks(LANES * feature):
            column[j] = 0.0
