"""Turns a step towards the optimum when features are correlated (LMS-Newton).

It keeps the inverse of the standardised features' correlation matrix by Sherman-Morrison updates.
The matrix only sets a direction, so a sample of the rows is enough.

Features are measured from a pivot that follows them as quickly as the intercept follows the target.
A fast intercept takes the slow part out of the errors, and a slope can only be judged against a
feature that has lost the same part.
"""

from __future__ import annotations

from .control import control_of
from .core import core_of, row_of
from .jit import inlined, kernel
from .jit.lanes import (
    Matrix,
    Vector,
    blocks,
    dot,
    indices,
    lanes,
    larger,
    multiply,
    root,
    smaller,
    total,
    where,
)
from .jit.state import MATRIX_WIDTH, Model, Optional, section
from .scaling import TINY, centre_step, scales_of, trusted_variance

WARM_UP, MEMORY = 20.0, 50.0  # updates for each feature
PRIOR = 0.5  # rows for each feature that the matrix is worth at a start or a drift
STRIDE = 11  # rows between updates after the warm-up; a prime, to miss the data's own cycles
YOUTH, SLOWEST_PIVOT = 100.0, 1e-4  # rows in which the pivot is the plain centre; its least pace
LONGEST = 100.0  # the most that a direction is stretched, however collinear


class Whitening(Optional):
    updates: float
    inverse: Matrix
    pivot: Vector


whitening_of = section(
    Whitening,
    # Penalties with corners are applied weight by weight, which a turned step would not match.
    when=lambda plan: (
        plan.auto_step and plan.scale and not (plan.l1 or plan.lp) and plan.width <= MATRIX_WIDTH
    ),
)


class WhiteningWork:
    standard: Vector
    unit: Vector


work_of = section(WhiteningWork, shared=True)


@kernel
def whiten(model: Model, direction: Vector) -> float:
    """`scaling.precondition`, with the standardised row `z` turned into `R⁻¹z`."""
    whitening, row, width = whitening_of(model), row_of(model), model.width
    inverse, pivot = whitening.inverse, whitening.pivot
    if core_of(model).age < YOUTH:
        for j in blocks(width):
            pivot[j] = scales_of(model).centre[j]
    standard, unit = work_of(model).standard, work_of(model).unit
    if not inverse[width - 1][width - 1]:  # new features start as uncorrelated
        for i in range(width):
            inverse[i][i] = inverse[i][i] or 1.0
    for j in blocks(width):
        variance = trusted_variance(model, j)
        unit[j] = where((variance > TINY) & (indices(j) > 0.0), 1.0 / root(variance), 0.0)
        standard[j] = (row.x[j] - pivot[j]) * unit[j]
    multiply(standard, inverse, direction, width)
    leverage = dot(standard, direction, width)
    is_early = whitening.updates < WARM_UP * width
    is_rare = leverage > 4.0 * width + 10.0  # must not be missed, nor count for STRIDE rows
    if is_early or is_rare or int(core_of(model).age) % STRIDE == 0:
        _update(
            model, direction, leverage, 1.0 / STRIDE if is_rare and not is_early else 1.0, standard
        )
    _unstandardise(model, direction, row.fit_intercept)
    pace = row.fit_intercept * larger(control_of(model).level_taken, SLOWEST_PIVOT)
    for j in blocks(width):
        pivot[j] += pace * where(indices(j) > 0.0, row.x[j] - pivot[j], 0.0)
        pivot[j] = where(abs(pivot[j]) > TINY, pivot[j], 0.0)
    return leverage + row.fit_intercept


@kernel
def whiten_shrinkage(model: Model, weights: Vector, direction: Vector) -> float:
    """After `whiten`: the direction of a ridge's pull on `weights`, and how stiff that pull is."""
    standard, unit = work_of(model).standard, work_of(model).unit
    for j in blocks(model.width):
        standard[j] = where(unit[j] > 0.0, weights[j] / unit[j], 0.0)
    multiply(standard, whitening_of(model).inverse, direction, model.width)
    size = larger(dot(standard, direction, model.width), 1e-300)
    stiffness = smaller(dot(direction, direction, model.width) / size, LONGEST * model.width)
    _unstandardise(model, direction, 0.0)
    return stiffness


@inlined
def _unstandardise(model: Model, direction: Vector, intercept: float) -> None:
    shift = lanes(0.0)
    for j in blocks(model.width):
        direction[j] *= work_of(model).unit[j]
        shift += direction[j] * whitening_of(model).pivot[j]
    centre_step(direction, total(shift) - intercept)


@kernel
def _update(model: Model, turned: Vector, leverage: float, weight: float, spare: Vector) -> None:
    whitening, width = whitening_of(model), model.width
    whitening.updates += 1.0
    rate = weight / smaller(whitening.updates + PRIOR * width, MEMORY * width)
    _subtract(model, turned, rate / (1.0 - rate + rate * leverage), 1.0 / (1.0 - rate), spare)
    # A direction that no row excites would grow for ever: in turn, each gets a row of its own.
    i = int(whitening.updates) % width
    stretch = whitening.inverse[i][i]
    if stretch > LONGEST:
        share = (1.0 - 0.8 * LONGEST / stretch) / stretch
        _subtract(model, whitening.inverse[i], share, 1.0, spare)


@kernel
def _subtract(model: Model, vector: Vector, share: float, growth: float, spare: Vector) -> None:
    """`P = growth·(P - share·vvᵀ)`, exactly symmetric, since forgetting amplifies any skew."""
    inverse, factor = whitening_of(model).inverse, root(share)
    for j in blocks(model.width):
        spare[j] = factor * vector[j]
    for i in range(model.width):
        entry, line = spare[i], inverse[i]
        for j in blocks(model.width):
            line[j] = growth * (line[j] - entry * spare[j])
