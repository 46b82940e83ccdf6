"""Four least-squares fits of the same rows with different memories, one to a lane.

It is the rotation of givens.py, with `U` packed by columns so that a new feature only appends.
Each entry has a variance, which is the unit of its ridge and of what an idle stretch leaves of it.
"""

from __future__ import annotations

import math
from typing import Annotated

from ..core import TINY, TINY_SQUARE
from ..inputs.moments import CONSTANT
from ..jit import inlined, kernel
from ..jit.lanes import LANES, Lanes, Vector, blocks, lanes, larger, nth, smaller, where
from ..jit.state import Model, section
from .givens import rotated, rotation

PRIOR = 2.0  # rows that a feature starts with, saying that its weight is 0
IDLE = 0.01  # what a row tells about a feature, over what it would forget
SMALLEST_WORK = 12  # entries, for fits that are wider than the block

Work = Annotated[Vector, lambda plan: (LANES * max(plan.capacity, SMALLEST_WORK),)]


class Rotations:
    pivot: Work
    keep: Work
    take: Work


rotations_of = section(Rotations, shared=True)


def triangle(width: int) -> tuple[int]:
    return (LANES * width * (width - 1) // 2,)


@kernel
def rotate_in(
    model: Model,
    fit: tuple[Vector, Vector, Vector],
    x: Vector,
    variance: Vector,
    width: int,
    target: float,
    weight: float,
    forgetting: Lanes,
    prior: Lanes,
    retained: Lanes,
) -> None:
    """Forget a little, and rotate the row into the diagonal, upper triangle and solution.

    `prior` is the rows that an entry starts with, and `retained` those that outlast idleness.
    """
    (diagonal, column, solution), turns, row_variance = (
        fit,
        rotations_of(model),
        lanes(1.0 / weight),
    )
    for k in range(width):
        known, pivot = diagonal[nth(k)], _rotate_column(model, column, k, x[k])
        # What is left of a constant or collinear feature is rounding error.
        is_varied = variance[k] > CONSTANT or not k
        noise = where(is_varied, 1e-20 * variance[k] + 1e-26 * x[k] * x[k], math.inf)
        pivot = where(pivot * pivot > noise, pivot, 0.0)
        is_idle = pivot * pivot < IDLE * (1.0 - forgetting) * known
        floor = where(is_idle, smaller(known, retained * variance[k]), 0.0)
        known = where(known > TINY_SQUARE, larger(forgetting * known, floor), prior * variance[k])
        diagonal[nth(k)], turns.keep[nth(k)], turns.take[nth(k)], row_variance = rotation(
            larger(known, TINY_SQUARE), pivot, row_variance
        )
        turns.pivot[nth(k)], column = pivot, column + LANES * k
    _rotate_column(model, solution, width, target)


@inlined
def _rotate_column(model: Model, column: Vector, height: int, value: float) -> Lanes:
    """Apply the first `height` rotations to a column; return what is left of the row's value."""
    turns, left = rotations_of(model), lanes(value)
    for j in blocks(LANES * height):
        entry, left = rotated(column[j], left, turns.pivot[j], turns.keep[j], turns.take[j], False)
        column[j] = entry + TINY * 1e-10
    return left


@kernel
def solve(
    model: Model, fit: tuple[Vector, Vector, Vector], variance: Vector, width: int, ridge: Lanes
) -> tuple[Vector, Vector]:
    """Back-substitute for the weights, and for the gain of the row just rotated in.

    Each weight is shrunk as if `ridge` more rows, in units of its entry's variance, had said 0.
    That happens here rather than in the factors, so it follows today's noise and scales.
    """
    diagonal, upper, solution = fit
    weights, gains = rotations_of(model).keep, rotations_of(model).take
    for k in range(width - 1, -1, -1):
        weight, gain = solution[nth(k)], gains[nth(k)]
        column = upper + LANES // 2 * (width - 1) * (width - 2)
        for later in range(width - 1, k, -1):
            weight -= column[nth(k)] * weights[nth(later)]
            gain -= column[nth(k)] * gains[nth(later)]
            column = column + -LANES * (later - 1)
        known = diagonal[nth(k)]
        is_known = known > where(
            variance[k] > CONSTANT or not k, 1e-14 * variance[k] + TINY_SQUARE, math.inf
        )
        trust = where(is_known, known / (known + ridge * variance[k]), 0.0)
        weights[nth(k)], gains[nth(k)] = trust * weight, trust * gain
    return weights, gains
