"""Keeps the weights of a scaled gradient rule in proportion to the target.

A smooth feature barely moves at first, so its scale is tiny and every step on its weight is huge.
When its range opens up, that weight would swamp the prediction, and steps at the new scale would
be too small to undo it. So a growing scale may not inflate a weight beyond the target's own
spread, as in normalised online learning (Ross, Mineiro and Langford, 2013).
"""

from __future__ import annotations

from .control import control_of
from .core import Rule, core_of, row_of
from .drift import drift_settings_of
from .evidence import bounded, evidence_of
from .jit import inlined, kernel
from .jit.lanes import Vector, any_of, blocks, indices, lanes, larger, root, smaller, total, where
from .jit.state import Model, Optional, section
from .scaling import MEMORY, TINY, centre_step, scales_of
from .stages import restart_stages

GROWTH = 1.1  # of a variance, before it counts as a new scale
# In losses of the running mean: the most that one row counts for, and the recent mean that is lost.
WORST_ROW, LOST, PATIENCE = 16.0, 4.0, 32.0
PROVEN = 1e-5  # weights with less regret than this are right, whatever their size


class Restraint(Optional):
    target_variance: float
    regret: float
    widest: Vector  # the largest variance of each feature so far


restraint_of = section(Restraint, when=lambda plan: plan.scale and plan.rule == Rule.GRADIENT)


@inlined
def restrain(model: Model, target: float, error: float) -> float:
    """Call once the scales have seen the row. Returns the row's error under the weights left."""
    restraint, core, variance = restraint_of(model), core_of(model), scales_of(model).variance
    deviation = target - row_of(model).fit_intercept * core.target_mean
    if core.age:
        rate = 1.0 / smaller(core.age, MEMORY)
        restraint.target_variance += rate * (deviation * deviation - restraint.target_variance)
    baseline = larger(restraint.target_variance, deviation * deviation) + TINY
    loss = bounded(error) ** 2 * (1.0 - drift_settings_of(model).lopsided)
    restraint.regret += (smaller(loss / baseline + TINY, WORST_ROW) - restraint.regret) / PATIENCE
    if restraint.regret > LOST:
        _fall_back(model, target - deviation)
        return deviation
    grown = lanes(0.0) > 0.0
    for j in blocks(model.width):
        grown |= variance[j] > GROWTH * restraint.widest[j] + TINY
    return error + _follow_scales(model) if any_of(grown) else error


@kernel
def _follow_scales(model: Model) -> float:
    """Returns what that takes off the row's prediction."""
    restraint, variance, evidence = (
        restraint_of(model),
        scales_of(model).variance,
        evidence_of(model),
    )
    if evidence.active:  # these are in the weights' units, and any size of theirs is suspect
        _deflate(model, evidence.echo, 0.0)
        _deflate(model, evidence.scout, 0.0)
    if control_of(model).active:
        _deflate(model, control_of(model).level_echo, 0.0)
    lost = 0.0
    if restraint.regret > PROVEN:
        lost = _deflate(model, core_of(model).weights, root(restraint.target_variance))
    for j in blocks(model.width):
        widest = restraint.widest[j]
        restraint.widest[j] = where(variance[j] > GROWTH * widest, variance[j], widest)
    return lost


@kernel
def _deflate(model: Model, weights: Vector, allowed: float) -> float:
    """Undo the scales' growth, down to a standardised size of `allowed`, about the row itself."""
    row, lost = row_of(model), lanes(0.0)
    for j in blocks(model.width):
        variance, widest = scales_of(model).variance[j], restraint_of(model).widest[j]
        size = larger(abs(weights[j]) * root(widest), allowed) / root(variance)
        grown = (variance > GROWTH * widest + TINY) & (widest > TINY) & (indices(j) > 0.0)
        kept = where(grown, larger(-size, smaller(weights[j], size)), weights[j])
        lost += (weights[j] - kept) * row.x[j]
        weights[j] = kept
    centre_step(weights, -row.fit_intercept * total(lost))
    return (1.0 - row.fit_intercept) * total(lost)


@kernel
def _fall_back(model: Model, mean: float) -> None:
    """A model far worse than the running mean has nothing worth keeping: go on from that mean."""
    restraint_of(model).regret = 0.0
    for j in blocks(model.width):
        core_of(model).weights[j] = where(indices(j) > 0.0, 0.0, mean)
        if control_of(model).active:
            control_of(model).level_echo[j] = 0.0
    if evidence_of(model).active:
        restart_stages(model, 1.0)
