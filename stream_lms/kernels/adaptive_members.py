"""The adaptive model's four members: linear learners with different memories, one to a lane.

Member 0, the base, remembers longest; 1 and 3 forget sooner; 2 has an intercept that wanders. They
learn in adaptive_factors.py while the model is narrow, and in adaptive_steps.py once it is wide.
"""

from __future__ import annotations

from typing import Annotated, Any

from llvmlite import ir
from numba import types

from .core import LARGEST, Rule
from .jit import inlined, kernel
from .jit.lanes import (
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
from .jit.state import Model, Plan, section

OUTDATED, PATIENCE = 1.2, 600.0  # the base's loss over member 1's, and for how many rows
RECENT, LASTING = 0.01, 0.002  # rates of running means
YOUTH = 2.0  # a young model's running means weigh its nth row by n to the power YOUTH - 1
NEGLIGIBLE = 1e-6  # a loss below this much of the target's variance decides nothing
HUBER = 3.0  # root-mean-square errors, past which an error pulls no harder
TINY, TINY_SQUARE = 1e-150, 1e-300  # keep what decays out of the slow subnormal range

OneBlock = Annotated[Vector, lambda plan: (LANES,)]
PerMember = Annotated[Matrix, lambda plan: (LANES, plan.capacity)]


def is_adaptive(plan: Plan) -> bool:
    return plan.rule == Rule.ADAPTIVE


class Members:
    rows: float
    mean_weight: float
    centre: float  # the target's mean
    spread: float  # and its variance
    outdated: float  # rows for which the base has been clearly worse than member 1
    loss: OneBlock
    weights: PerMember


members_of = section(Members, when=is_adaptive)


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
    rate = weight * larger(YOUTH / (rows + YOUTH - 2.0), least)
    return where(rows > 1.0, smaller(rate, 1.0), 0.0)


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


@inlined
def score_members(model: Model, target: float, errors: Lanes, weight: float) -> Lanes:
    """Track the target's spread and each member's loss. Returns the row's weight for each."""
    members = members_of(model)
    deviation, rate = target - members.centre, weight / members.rows
    members.centre += rate * deviation
    members.spread = (1.0 - rate) * (members.spread + rate * deviation * deviation)
    loss = members.loss[nth(0)]
    loss += rate_of(model, RECENT, weight) * (errors * errors + TINY_SQUARE - loss)
    members.loss[nth(0)] = loss
    # Member 1 also wins while the level wanders, but then 2 does too; and by its weak ridge, but
    # then 3 does not.
    rival = OUTDATED * lane(loss, 1) + NEGLIGIBLE * members.spread
    is_outdated = (larger(rival, lane(loss, 3)) < lane(loss, 0)) & (rival < lane(loss, 2))
    members.outdated = where(is_outdated, members.outdated + 1.0, 0.0)
    return weight * huber_weight(errors, loss)
