"""LMS, and its relatives for the Huber, absolute and quantile losses."""

from __future__ import annotations

from enum import IntEnum

from .compiling import inlined, kernel
from .core import core_of, row_of
from .lanes import Vector, blocks, larger, smaller, where
from .penalties import penalties_of, shrink
from .scaling import precondition, scales_of, track_scales
from .state import Model, Optional, section

HUBER = 2.0  # median absolute errors: the usual 1.345 standard deviations


class Loss(IntEnum):
    SQUARED = 0
    HUBER = 1
    QUANTILE = 2


class GradientSettings:
    step: float  # 0 for "auto"
    momentum: float
    scale: float
    loss: float
    quantile: float


class Descent(Optional):
    """Active with momentum; the scalars are always there."""

    step: float
    typical_error: float
    streak: float
    largest_target: float
    velocity: Vector


gradient_settings_of = section(GradientSettings, shared=True)
descent_of = section(Descent, when=lambda plan: plan.momentum)


@inlined
def learn_gradient(model: Model, target: float, error: float, weight: float, square: float) -> None:
    """`w += η·e·x`, stopping short where that would pass the row's own solution."""
    settings, row, weights = gradient_settings_of(model), row_of(model), core_of(model).weights
    if settings.scale:
        track_scales(model)
        direction = row.gain
        leverage = precondition(model, direction)
    else:
        direction, leverage = row.x, square
    step = settings.step if settings.step else _choose_step(model, leverage)
    descent_of(model).step = step
    step *= weight
    limit = (1.0 - settings.momentum) / larger(leverage, 1e-300)
    if settings.loss == Loss.SQUARED.value:
        step = rate = smaller(step, limit)
    else:
        step, slope = _robust_step(model, error, step)
        rate = smaller(step * slope, limit)
    if settings.momentum:
        _coast(model, direction, rate * error, target, error)
    else:
        move = rate * error
        for j in blocks(model.width):
            weights[j] += move * direction[j]
    if row.diagnose:
        for j in blocks(model.width):
            row.gain[j] = rate * direction[j]
    penalties = penalties_of(model)
    if penalties.l1 or penalties.l2 or penalties.lp:
        shrink(model, step / (1.0 - settings.momentum))


@kernel
def _choose_step(model: Model, leverage: float) -> float:
    age = core_of(model).age
    size = model.width if scales_of(model).active else leverage
    return larger(1.0 / (1.0 + age), 0.25) / larger(size, 1e-300)


@kernel
def _robust_step(model: Model, error: float, step: float) -> tuple[float, float]:
    """The step along the loss's own gradient, and that gradient over the error."""
    settings, size = gradient_settings_of(model), larger(abs(error), 1e-300)
    typical = _track_median(model, abs(error))
    if settings.loss == Loss.HUBER.value:
        return step, smaller(1.0, HUBER * typical / size)
    if settings.scale or not settings.step:  # a sign has no units: give it the error's
        step *= 2.0 * typical
    return step, 2.0 * where(error > 0.0, settings.quantile, 1.0 - settings.quantile) / size


@kernel
def _track_median(model: Model, size: float) -> float:
    """Follow the median of `size`, faster the longer it stays on one side."""
    descent = descent_of(model)
    if not descent.typical_error:
        descent.typical_error = size
    elif size:
        side = where(size > descent.typical_error, 1.0, -1.0)
        descent.streak = where(side * descent.streak > 0.0, descent.streak + side, side)
        factor = where(abs(descent.streak) > 12.0, 4.0, 1.05)
        if side > 0.0:
            descent.typical_error = smaller(descent.typical_error * factor, size * 1.05)
        else:
            descent.typical_error = larger(descent.typical_error / factor, size / 1.05)
    return descent.typical_error


@kernel
def _coast(model: Model, direction: Vector, move: float, target: float, error: float) -> None:
    """Heavy-ball momentum: `v = βv + η·e·x`, then `w += v`."""
    descent, weights = descent_of(model), core_of(model).weights
    descent.largest_target = larger(descent.largest_target, abs(target))
    # Periodic inputs can pump the velocity like a swing. Dropping it bounds the error.
    kept = where(
        abs(error) > 2.0 * descent.largest_target, 0.0, gradient_settings_of(model).momentum
    )
    for j in blocks(model.width):
        descent.velocity[j] = kept * descent.velocity[j] + move * direction[j]
        weights[j] += descent.velocity[j]
