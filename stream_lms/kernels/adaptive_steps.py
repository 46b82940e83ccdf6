"""The members of a wide adaptive model: four normalised LMS learners, at O(d) a row."""

from __future__ import annotations

from .adaptive_members import forecast, four, members_of
from .core import extent_of, row_of
from .jit import kernel
from .jit.lanes import (
    LANES,
    Lanes,
    any_of,
    blocks,
    lane,
    larger,
    root,
    smaller,
    total,
    where,
)
from .jit.state import Model
from .scaling import TINY as CONSTANT
from .scaling import precondition, scales_of, track_scales

STEPS = (0.005, 0.1, 0.05, 0.5)  # of the way to the row's own solution
WANDER = 0.7  # the share of its error that member 2 adds to its intercept


@kernel
def step_members(model: Model, target: float, weight: Lanes, shares: Lanes) -> None:
    """A normalised LMS step for each member, on the standardised features."""
    _shrink_outgrown(model)
    track_scales(model)
    gain, weights, rows = row_of(model).gain, members_of(model).weights, members_of(model).rows
    errors = target - forecast(weights, row_of(model).x, model.width)
    leverage = precondition(model, gain)
    settling = 1.0 / (1.5 + rows / (extent_of(model).features + 1.0))
    steps = smaller(weight * larger(four(*STEPS), settling), 1.0)
    rates = steps / larger(leverage, 1.0)
    level = smaller(weight * larger(four(0.0, 0.0, WANDER, 0.0), 1.0 / rows), 1.0) * (1.0 - steps)
    for member in range(LANES):
        move = lane(rates * errors, member)
        for j in blocks(model.width):
            weights[member][j] += move * gain[j]
        weights[member][0] += lane(level * errors, member)
    for j in blocks(model.width):
        gain[j] *= total(shares * rates)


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
