"""Penalties for the gradient rules, as a proximal step after each gradient step.

The penalty is `l1·Σ|w| + ½·l2·Σw² + lp·Σ|w|ᵖ`, or `lp·max|w|` for infinite p. With scaling it acts
on the standardised weights, so it does not depend on the features' units.
"""

from __future__ import annotations

import math
from typing import Annotated

from ..core import core_of, row_of
from ..inputs.moments import means_of
from ..inputs.scaling import LONGEST, scales_of, standardised_of, turn, unstandardise, whitening_of
from ..jit import inlined, kernel
from ..jit.lanes import Vector, blocks, larger, smaller, where
from ..jit.state import Model, Optional, section
from ..monitoring.stages import progress_of
from ..tuning.ridge import ridge_of
from ..tuning.sensitivity import sensitivity_of
from ..vectors import add, dot, within

# How many steps' worth of unused L1 penalty a weight at zero may save up against noise.
CREDIT = 2000.0


class Penalties:
    penalised: float
    l1: float
    l2: float
    lp: float
    p: float
    pull: Vector


class Credit(Optional):
    """What each weight has saved up, downwards and upwards."""

    block: Annotated[Vector, lambda plan: (2 * plan.capacity,)]
    rest: Annotated[Vector, lambda plan: (2 * plan.places,)]


penalties_of = section(Penalties, shared=True)
credit_of = section(Credit, when=lambda plan: plan.l1 or (plan.lp and plan.p <= 1))


@inlined
def _ridge(model: Model) -> float:
    return ridge_of(model).strength if ridge_of(model).active else penalties_of(model).l2


@kernel
def proximal(model: Model, weight: float, step: float, rows: float, credit: Vector) -> float:
    """What `rows` steps of the penalty leave of one standardised weight."""
    penalties, pull = penalties_of(model), _ridge(model)
    push, p = penalties.l1, penalties.p
    if penalties.lp and p != math.inf:
        # Below p = 1 the slope is infinite at 0; the offset lets a weight leave it.
        slope = penalties.lp * p * (abs(weight) + (step if p < 1.0 else 0.0)) ** (p - 1.0)
        if p <= 1.0:
            push += slope
        elif weight:
            pull += slope / abs(weight)
    if credit_of(model).active:  # Tsuruoka, Tsujii and Ananiadou's cumulative penalty, bounded
        earned, limit = rows * step * push, larger(CREDIT, rows) * step * push
        down, up = smaller(credit[0] + earned, limit), smaller(credit[1] + earned, limit)
        cut = larger(-up, smaller(weight, down))
        weight, credit[0], credit[1] = weight - cut, down - cut, up + cut
    return weight / (1.0 + rows * step * pull)


@inlined
def shrink(model: Model, step: float) -> None:
    progress_of(model).variance /= 1.0 + 2.0 * step * _ridge(model)
    if whitening_of(model).active:
        _shrink_together(model, step, _ridge(model))
    else:
        _shrink_each(model, step, _ridge(model))


@kernel
def _shrink_each(model: Model, step: float, strength: float) -> None:
    penalties, weights, ceiling = penalties_of(model), core_of(model).weights, math.inf
    ridge, sensitivity = ridge_of(model), sensitivity_of(model)
    if penalties.lp and penalties.p == math.inf:
        ceiling = _ceiling(model, step * penalties.lp)
    for i in range(1, model.width):
        unit = _unit(model, i)
        if not unit:
            continue
        weight = proximal(model, weights[i] / unit, step, 1.0, credit_of(model).block + 2 * i)
        weight = within(weight, ceiling) * unit
        if ridge.active:
            shrunk = (ridge.sensitivity[i] - step * weight) / (1.0 + step * strength)
            _move(model, ridge.sensitivity, i, shrunk)
        if sensitivity.active:
            _move(model, sensitivity.to_step, i, sensitivity.to_step[i] + (weight - weights[i]))
        _move(model, weights, i, weight)


@inlined
def _unit(model: Model, i: int) -> float:
    return standardised_of(model).unit[i] if scales_of(model).active else 1.0


@inlined
def _move(model: Model, weights: Vector, i: int, value: float) -> None:
    """Set one weight, and keep the prediction at the mean."""
    if scales_of(model).active:
        weights[0] += row_of(model).fit_intercept * means_of(model).mean[i] * (weights[i] - value)
    weights[i] = value


@kernel
def _ceiling(model: Model, budget: float) -> float:
    """The level at which clipping the weights removes `budget` in all."""
    weights, level, above = core_of(model).weights, -1.0, -1
    while True:
        size, count = 0.0, 0
        for i in range(1, model.width):
            if _unit(model, i) and abs(weights[i]) > level * _unit(model, i):
                size += abs(weights[i]) / _unit(model, i)
                count += 1
        if count == above or count == 0:
            return larger(level, 0.0)
        level, above = larger(level, (size - budget) / count), count


@kernel
def _shrink_together(model: Model, step: float, strength: float) -> None:
    """The ridge must be turned as the step was, or they would balance at the wrong weights."""
    pull, ridge, width = penalties_of(model).pull, ridge_of(model), model.width
    damped = _turned_pull(model, core_of(model).weights, step, strength)
    add(-damped * strength, pull, core_of(model).weights, width)
    add(-damped * strength, pull, sensitivity_of(model).to_step, width)
    if ridge.active:
        add(-damped, pull, ridge.sensitivity, width)
        damped = _turned_pull(model, ridge.sensitivity, step, strength)
        add(-damped * strength, pull, ridge.sensitivity, width)


@kernel
def _turned_pull(model: Model, weights: Vector, step: float, strength: float) -> float:
    """Set `pull` to the ridge's direction. Returns the step, damped by how stiff that pull is."""
    work, pull = standardised_of(model), penalties_of(model).pull
    for j in blocks(model.width):
        work.z[j] = where(work.unit[j] > 0.0, weights[j] / work.unit[j], 0.0)
    size = larger(turn(model, work.z, pull), 1e-300)
    stiffness = smaller(dot(pull, pull, model.width) / size, LONGEST * model.width)
    unstandardise(model, pull)
    return step / (1.0 + step * strength * stiffness)
