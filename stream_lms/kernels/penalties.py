"""Penalties for the gradient rules, as shrinkage after each step.

With scaling they act on the standardised weights, so they do not depend on the features' units.
"""

from __future__ import annotations

import math

from .core import core_of, row_of
from .evidence import evidence_of
from .jit import inlined, kernel
from .jit.lanes import Vector, blocks, larger, root, smaller
from .jit.state import Model, Optional, section
from .ridge import ridge_of
from .scaling import TINY, scales_of
from .stages import progress_of
from .whitening import whiten_shrinkage, whitening_of

# How many steps' worth of unused L1 penalty a weight at zero may save up against noise.
CREDIT = 2000.0


class Penalties:
    l1: float
    l2: float
    lp: float
    p: float
    pull: Vector


class Credit(Optional):
    down: Vector
    up: Vector


penalties_of = section(Penalties, shared=True)
credit_of = section(Credit, when=lambda plan: plan.l1 or (plan.lp and plan.p <= 1))


@inlined
def shrink(model: Model, step: float) -> None:
    """Take a proximal step on `l1·Σ|w| + ½·l2·Σw² + lp·Σ|w|ᵖ` (`lp·max|w|` for infinite p)."""
    strength = ridge_of(model).strength if ridge_of(model).active else penalties_of(model).l2
    progress_of(model).variance /= 1.0 + 2.0 * step * strength
    if whitening_of(model).active:
        _shrink_together(model, step, strength)
    else:
        _shrink_each(model, step, strength)


@kernel
def _shrink_together(model: Model, step: float, strength: float) -> None:
    """The ridge must be turned as the step was, or they would balance at the wrong weights."""
    weights, pull, ridge = core_of(model).weights, penalties_of(model).pull, ridge_of(model)
    damped = step / (1.0 + step * strength * whiten_shrinkage(model, weights, pull))
    for j in blocks(model.width):
        weights[j] -= damped * strength * pull[j]
        evidence_of(model).echo[j] -= damped * strength * pull[j]
        if ridge.active:
            ridge.sensitivity[j] -= damped * pull[j]
    if ridge.active:
        damped = step / (1.0 + step * strength * whiten_shrinkage(model, ridge.sensitivity, pull))
        for j in blocks(model.width):
            ridge.sensitivity[j] -= damped * strength * pull[j]


@kernel
def _shrink_each(model: Model, step: float, strength: float) -> None:
    penalties, weights = penalties_of(model), core_of(model).weights
    ridge, evidence, p, ceiling = ridge_of(model), evidence_of(model), penalties.p, math.inf
    if penalties.lp and p == math.inf:
        ceiling = _ceiling(model, step * penalties.lp)
    for i in range(1, model.width):
        spread = _spread(model, i)
        if not spread:
            continue
        weight, pull, push = weights[i] * spread, strength, penalties.l1
        if penalties.lp and p != math.inf:
            # Below p = 1 the slope is infinite at 0; the offset lets a weight leave it.
            slope = penalties.lp * p * (abs(weight) + (step if p < 1.0 else 0.0)) ** (p - 1.0)
            if p <= 1.0:
                push += slope
            elif weight:
                pull += slope / abs(weight)
        steps = step * (1.0 + row_of(model).absence[i])
        if credit_of(model).active:
            weight = _truncate(model, i, weight, steps * push, step * push)
        weight = larger(-ceiling, smaller(weight / (1.0 + steps * pull), ceiling)) / spread
        if ridge.active:
            sensitivity = (ridge.sensitivity[i] - steps * weight) / (1.0 + steps * pull)
            _move(model, ridge.sensitivity, i, sensitivity)
        if evidence.active:
            _move(model, evidence.echo, i, evidence.echo[i] + (weight - weights[i]))
        _move(model, weights, i, weight)


@inlined
def _move(model: Model, weights: Vector, i: int, value: float) -> None:
    """Set one weight, and keep the prediction at the centre."""
    if scales_of(model).active:
        weights[0] += scales_of(model).centre[i] * (weights[i] - value)
    weights[i] = value


@kernel
def _spread(model: Model, i: int) -> float:
    if not scales_of(model).active:
        return 1.0
    variance = scales_of(model).variance[i]
    return root(variance) if variance > TINY else 0.0


@kernel
def _truncate(model: Model, i: int, weight: float, earned: float, unit: float) -> float:
    """Cumulative-penalty truncation (Tsuruoka, Tsujii and Ananiadou, 2009), with bounded credit."""
    credit = credit_of(model)
    limit = larger(CREDIT * unit, earned)
    down, up = smaller(credit.down[i] + earned, limit), smaller(credit.up[i] + earned, limit)
    cut = larger(-up, smaller(weight, down))
    credit.down[i], credit.up[i] = down - cut, up + cut
    return weight - cut


@kernel
def _ceiling(model: Model, budget: float) -> float:
    """The level at which clipping the weights removes `budget` in all."""
    weights, level, above = core_of(model).weights, -1.0, -1
    while True:
        size, count = 0.0, 0
        for i in range(1, model.width):
            magnitude = abs(weights[i]) * _spread(model, i)
            if magnitude > level:
                size += magnitude
                count += 1
        if count == above or count == 0:
            return larger(level, 0.0)
        level, above = larger(level, (size - budget) / count), count
