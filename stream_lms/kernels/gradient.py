"""LMS, and its relatives for the Huber, absolute and quantile losses."""

from __future__ import annotations

from enum import IntEnum

from .control import choose_steps, control_of, credit_trends
from .core import core_of, row_of
from .jit import inlined, kernel
from .jit.lanes import Vector, blocks, indices, larger, smaller, where
from .jit.state import Model, Optional, section
from .penalties import shrink
from .restraint import restrain
from .ridge import ridge_of, tune_shrinkage
from .scaling import precondition, track_scales
from .stages import is_resting, stage_settings_of
from .surprises import absorb_surprise, is_surprising
from .whitening import whiten, whitening_of

HUBER = 2.0  # median absolute errors: the usual 1.345 standard deviations


class Loss(IntEnum):
    SQUARED = 0
    HUBER = 1
    QUANTILE = 2


class GradientSettings:
    textbook: float  # no option applies, and nothing watches
    step: float  # 0 for "auto"
    momentum: float
    scale: float
    loss: float
    quantile: float


class Descent(Optional):
    """Active with momentum; the scalars are always there."""

    typical_error: float
    streak: float
    largest_target: float
    velocity: Vector


gradient_settings_of = section(GradientSettings, shared=True)
descent_of = section(Descent, when=lambda plan: plan.momentum)


@inlined
def learn_gradient(
    model: Model, target: float, error: float, weight: float, square: float
) -> float:
    """`w += η·e·x`, stopping short where that would pass the row's own solution.

    Returns the error's influence: in the end the row moves the weights by `row.gain` times that.
    """
    settings, x, weights = gradient_settings_of(model), row_of(model).x, core_of(model).weights
    if not settings.textbook:
        return _learn_with_options(model, target, error, weight, square)
    move = smaller(settings.step * weight, 1.0 / larger(square, 1e-300)) * error
    for j in blocks(model.width):
        weights[j] += move * x[j]
    return error


@kernel
def _learn_with_options(
    model: Model, target: float, error: float, weight: float, square: float
) -> float:
    settings, row, weights = gradient_settings_of(model), row_of(model), core_of(model).weights
    direction, leverage, gain = row.x, square, row.gain
    if control_of(model).active and is_surprising(model) and not is_resting(model):
        error = absorb_surprise(model, target)
        if settings.momentum:  # it was gathered at a scale that no longer holds
            for j in blocks(model.width):
                descent_of(model).velocity[j] = 0.0
    if settings.scale:
        track_scales(model)
        if not is_resting(model):
            error = restrain(model, target, error)
        direction = gain
        leverage = whiten(model, gain) if whitening_of(model).active else precondition(model, gain)
    influence, unit = error, 1.0
    if settings.loss != Loss.SQUARED.value:
        influence, unit = _robust_influence(model, error)
    if settings.step:
        step, level = settings.step * weight / (1.0 - settings.momentum), 0.0
        if not settings.scale:  # the textbook step has the error's units itself
            step /= unit
    else:
        step, level = choose_steps(model, leverage, weight, settings.momentum)
    reach = step * leverage + level
    if reach > 1.0 or reach * abs(influence) > abs(error):
        move = larger(-abs(error), smaller(reach * influence, abs(error)))
        step, influence = step / larger(reach, 1.0), move / smaller(reach, 1.0)
    for j in blocks(model.width):
        gain[j] = step * direction[j] + where(indices(j) > 0.0, 0.0, level)
    if control_of(model).active:
        credit_trends(model)
    if is_resting(model):
        return influence
    if settings.momentum:
        _coast(model, (1.0 - settings.momentum) * influence, target, error)
    else:
        for j in blocks(model.width):
            weights[j] += influence * gain[j]
    if stage_settings_of(model).penalised:
        if ridge_of(model).active:
            tune_shrinkage(model, influence, 1.0 if settings.scale else square / model.width)
        shrink(model, step * unit)
    return influence


@kernel
def _robust_influence(model: Model, error: float) -> tuple[float, float]:
    """The loss's gradient in the error's units, and the size of that unit."""
    settings, typical = gradient_settings_of(model), descent_of(model).typical_error
    # The row's own size must not set its pull, or skewed errors would shift the quantile.
    typical = larger(typical or abs(error), 1e-140)
    _track_median(model, abs(error))
    if settings.loss == Loss.HUBER.value:
        return larger(-HUBER * typical, smaller(error, HUBER * typical)), 1.0
    slope = 2.0 * where(error > 0.0, settings.quantile, settings.quantile - 1.0)
    return 2.0 * typical * slope, 2.0 * typical


@kernel
def _track_median(model: Model, size: float) -> float:
    """Follow the median of `size`, faster the longer it stays on one side."""
    descent = descent_of(model)
    if not descent.typical_error:
        descent.typical_error = size
    elif size:
        side = where(size > descent.typical_error, 1.0, -1.0)
        descent.streak = where(side * descent.streak > 0.0, descent.streak + side, side)
        nudge = 1.0 + larger(0.03, 2.0 / (core_of(model).age + 8.0))
        factor = where(abs(descent.streak) > 18.0, 4.0, nudge)
        if side > 0.0:
            descent.typical_error = smaller(descent.typical_error * factor, size * nudge)
        else:
            descent.typical_error = larger(descent.typical_error / factor, size / nudge)
    return descent.typical_error


@kernel
def _coast(model: Model, move: float, target: float, error: float) -> None:
    """Heavy-ball momentum: `v = βv + η·e·x`, then `w += v`."""
    descent, weights = descent_of(model), core_of(model).weights
    descent.largest_target = larger(descent.largest_target, abs(target))
    # Periodic inputs can pump the velocity like a swing. Dropping it bounds the error.
    kept = where(
        abs(error) > 2.0 * descent.largest_target, 0.0, gradient_settings_of(model).momentum
    )
    for j in blocks(model.width):
        descent.velocity[j] = kept * descent.velocity[j] + move * row_of(model).gain[j]
        weights[j] += descent.velocity[j]
