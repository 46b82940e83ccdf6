"""LMS, `w += η·e·x`, and its relatives: one recipe of named steps for every loss."""

from __future__ import annotations

from ..core import LARGEST, TINY, core_of, row_of
from ..inputs.moments import moments_of
from ..inputs.scaling import (
    RANGE,
    accept_scales,
    follow_level,
    has_grown,
    rescale,
    scales_of,
    standardise,
    track_correlation,
    turn,
    unstandardise,
    whitening_of,
)
from ..inputs.sparse import rest_leverage, rest_of, step_rest
from ..jit import inlined, kernel
from ..jit.lanes import Vector, blocks, larger, root, smaller, where
from ..jit.state import Model, Optional, section
from ..monitoring.intervals import interval_of
from ..monitoring.stages import is_resting, restart_stages
from ..tuning.ridge import ridge_of, tune_shrinkage
from ..tuning.rivals import rivals_of, step_rivals
from ..tuning.sensitivity import sensitivity_of
from ..tuning.step_size import automatic_steps, level_of, step_settings_of
from ..vectors import add, add_to_first, dot, within
from .losses import curvature, distance, expected, has_link, loss_settings_of, slope, track_median
from .penalties import penalties_of, shrink

YOUTH = 32.0  # rows
DOUBTFUL = 10.0  # usual errors: the part of a weight's effect that may be the step's own noise


class Momentum(Optional):
    largest_target: float
    velocity: Vector


momentum_of = section(Momentum, when=lambda plan: plan.momentum)


@inlined
def learn_gradient(model: Model, target: float, linear: float, weight: float) -> float:
    """Returns the error as the loss feels it. The weights moved by `row.gain` times that."""
    if scales_of(model).active and has_grown(model):
        linear -= _follow_scales(model)
    error = target - expected(model, linear)
    farthest = distance(model, target, linear) if has_link(model) else error
    unit = 1.0 / curvature(model, error)
    influence = unit * slope(model, error)
    direction, leverage = _direction(model)
    step, level = _steps(model, leverage, weight, unit)
    reach = step * leverage + level
    step, influence = _cap(step, level, leverage, influence, farthest)
    _set_gain(model, direction, step, level / larger(reach, 1.0))
    if rivals_of(model).active:
        step_rivals(model, error, 0.0 if is_resting(model) else influence, reach)
    if not is_resting(model):
        _update(model, influence, target, farthest)
        if penalties_of(model).penalised:
            _penalise(model, influence, step * unit, leverage)
        if rest_of(model).active and step_settings_of(model).step:
            step_rest(model, step, influence, unit)
    if loss_settings_of(model).loss:
        track_median(model, abs(error))
    return influence


@kernel
def _follow_scales(model: Model) -> float:
    """Returns what that takes off the row's prediction."""
    weights, x = core_of(model).weights, row_of(model).x
    before = dot(weights, x, model.width)
    usual = larger(interval_of(model).usual_error, TINY)
    # A sure effect may pass the target's own range only as far as the fit is good.
    surest = 0.0 if has_link(model) else root(RANGE) * moments_of(model).target_variance / usual
    if not is_resting(model):
        rescale(model, weights, DOUBTFUL * usual, surest if interval_of(model).rows else LARGEST)
    for is_active, vector in (  # these are in the weights' units too
        (sensitivity_of(model).active, sensitivity_of(model).to_step),
        (sensitivity_of(model).active, sensitivity_of(model).probe),
        (rivals_of(model).active, rivals_of(model).offsets[0]),
        (rivals_of(model).active, rivals_of(model).offsets[1]),
        (level_of(model).active, level_of(model).sensitivity),
        (momentum_of(model).active, momentum_of(model).velocity),
        (ridge_of(model).active, ridge_of(model).sensitivity),
    ):
        if is_active:
            rescale(model, vector, 0.0, 0.0)
    accept_scales(model)
    if core_of(model).age < YOUTH:  # bias replay knows only of steps, and these first cuts are deep
        restart_stages(model)
    return before - dot(weights, x, model.width)


@inlined
def _direction(model: Model) -> tuple[Vector, float]:
    """Which way to step, and how much a step of 1 would add to this row's prediction."""
    row = row_of(model)
    if scales_of(model).active:
        direction, leverage = row.gain, _scaled_direction(model, row.gain)
    else:
        direction, leverage = row.x, dot(row.x, row.x, model.width)
    if rest_of(model).active and step_settings_of(model).step:
        leverage += rest_leverage(model)
    return direction, leverage


@kernel
def _scaled_direction(model: Model, direction: Vector) -> float:
    leverage = turn(model, standardise(model), direction)
    if whitening_of(model).active:
        track_correlation(model, direction, leverage)
    unstandardise(model, direction)
    add_to_first(row_of(model).fit_intercept, direction)
    return leverage + row_of(model).fit_intercept


@inlined
def _steps(model: Model, leverage: float, weight: float, unit: float) -> tuple[float, float]:
    """The step, with all the distance that momentum will add, and the intercept's extra one."""
    settings = step_settings_of(model)
    if not settings.step:
        return automatic_steps(model, leverage, weight)
    step = settings.step * weight / (1.0 - settings.momentum)
    if not scales_of(model).active:
        return step / unit, 0.0
    # A start at the first target is noisy, so the intercept averages until the step takes over.
    averaging = 1.0 / (core_of(model).age + 1.0) if core_of(model).target_origin else 0.0
    return step, larger(averaging - step, 0.0)


@inlined
def _cap(
    step: float, level: float, leverage: float, influence: float, error: float
) -> tuple[float, float]:
    """Stop short where the step would pass the row's own solution."""
    reach = step * leverage + level
    if reach <= 1.0 and (influence == error or reach * abs(influence) <= abs(error)):
        return step, influence
    move = within(reach * influence, abs(error))
    return step / larger(reach, 1.0), move / smaller(reach, 1.0)


@inlined
def _set_gain(model: Model, direction: Vector, step: float, level: float) -> None:
    gain = row_of(model).gain
    for j in blocks(model.width):
        gain[j] = step * direction[j]
    if level:
        add_to_first(level, gain)
    if level_of(model).active:
        follow_level(model, level_of(model).taken)


@inlined
def _update(model: Model, influence: float, target: float, error: float) -> None:
    if momentum_of(model).active:
        _coast(model, influence, target, error)
    else:
        add(influence, row_of(model).gain, core_of(model).weights, model.width)


@kernel
def _coast(model: Model, influence: float, target: float, error: float) -> None:
    """The heavy ball: `v = βv + η·e·x`, then `w += v`."""
    momentum, beta = momentum_of(model), step_settings_of(model).momentum
    momentum.largest_target = larger(momentum.largest_target, abs(target))
    # Periodic inputs can pump the velocity like a swing. Dropping it bounds the error.
    kept = where(abs(error) > 2.0 * momentum.largest_target, 0.0, beta)
    for j in blocks(model.width):
        push = (1.0 - beta) * influence * row_of(model).gain[j]
        momentum.velocity[j] = kept * momentum.velocity[j] + push
        core_of(model).weights[j] += momentum.velocity[j]


@kernel
def _penalise(model: Model, influence: float, step: float, leverage: float) -> None:
    if ridge_of(model).active:
        tune_shrinkage(model, influence, 1.0 if scales_of(model).active else leverage / model.width)
    shrink(model, step)
