"""How far the adaptive model extrapolates: in each feature, and past the targets it has seen."""

from __future__ import annotations

from typing import Annotated

from .adaptive_members import TINY_SQUARE, is_adaptive, members_of
from .adaptive_mix import LATE, PROMPT, mix_of
from .core import core_of, row_of
from .jit import inlined, kernel
from .jit.lanes import Vector, any_of, blocks, larger, smaller, where
from .jit.state import Model, section
from .scaling import MEMORY, scales_of
from .scaling import TINY as CONSTANT

# In squared standard deviations of a feature.
ORDINARY, CREDIBLE = 6.0**2, 100.0**2
CONVINCING_ROWS = 300.0  # a weight that needs more to show is too weak to follow far
DOUBT = 0.2  # the variance of an extrapolation that is tolerated, over the target's
PROVEN, FADING = 0.2, 0.9998  # five votes in a row; what is left of them after a row


class Bounds:
    """Entry 0 is about the lowest target, and entry 1 about the negative of the highest."""

    extreme: Annotated[Vector, lambda plan: (2,)]
    votes: Annotated[Vector, lambda plan: (2,)]


bounds_of = section(Bounds, when=is_adaptive)


@kernel
def tame(model: Model, tamed: Vector) -> None:
    """Copy the row, drawing back to its mean any value too far out for what is known of its weight.

    At `z` standard deviations, a weight's own error adds `z²·noise/rows` of variance.
    """
    scales, x, loss = scales_of(model), row_of(model).x, mix_of(model).lasting_loss
    members = members_of(model)
    for j in blocks(model.width):
        tamed[j] = x[j]
        deviation, variance = x[j] - scales.centre[j], scales.variance[j]
        score = where(variance > CONSTANT, deviation * deviation / variance, 0.0)
        if any_of(score > ORDINARY):
            noise = members.loss[0] + 1e-12 * members.spread + TINY_SQUARE
            # Correlated errors, which show as a gap between the losses, overstate significance.
            independence = smaller(loss[PROMPT] / (loss[LATE] + TINY_SQUARE), 1.0)
            weight = members.weights[0][j] + core_of(model).weights[j]
            significance = weight * variance * weight / noise * independence * independence
            significance *= smaller(members.rows, CONVINCING_ROWS)
            limit = larger(smaller(significance * significance, CREDIBLE), ORDINARY)
            limit = larger(DOUBT * smaller(members.rows, MEMORY) * members.spread / noise, limit)
            tamed[j] = where(score > limit, scales.centre[j] + deviation * (limit / score), x[j])


@inlined
def bounded(model: Model, prediction: float) -> float:
    """Stop at a bound, such as 0 for a count, that targets keep to when predictions cross it."""
    bounds = bounds_of(model)
    if bounds.votes[0] > PROVEN:
        prediction = larger(prediction, bounds.extreme[0])
    if bounds.votes[1] > PROVEN:
        prediction = smaller(prediction, -bounds.extreme[1])
    return prediction


@kernel
def vote_on_bounds(model: Model, prediction: float, target: float) -> None:
    """Each prediction that clearly crosses an extreme votes on whether to have stopped there."""
    bounds, members = bounds_of(model), members_of(model)
    for side in range(2):
        extreme = bounds.extreme[side] if members.rows > 1.0 else target
        crossing = extreme - prediction
        if members.spread and crossing > 0.0 and crossing * crossing > 1e-3 * members.spread:
            vote = where(extreme - target < 0.5 * crossing, 1.0, -3.0)
            bounds.votes[side] += 0.05 * (vote - bounds.votes[side])
        bounds.votes[side] = FADING * bounds.votes[side] + TINY_SQUARE
        bounds.extreme[side] = smaller(extreme, target)
        prediction, target = -prediction, -target
