"""A loss is a function that gives its slope: how hard, and which way, an error pulls."""

from __future__ import annotations

from enum import IntEnum

from ..core import TINY, core_of
from ..jit import inlined, kernel
from ..jit.lanes import larger, smaller, where, within
from ..jit.state import Model, section

HUBER = 2.0  # median absolute errors: the usual 1.345 standard deviations


class Loss(IntEnum):
    SQUARED = 0
    HUBER = 1
    QUANTILE = 2


class LossSettings:
    loss: float
    quantile: float


class Median:
    error: float  # the median absolute error
    streak: float  # rows on one side of it


loss_settings_of = section(LossSettings, shared=True)
median_of = section(Median)


@inlined
def slope(model: Model, error: float) -> float:
    """Minus the loss's derivative by the prediction."""
    settings = loss_settings_of(model)
    if settings.loss == Loss.SQUARED.value:
        return error
    if settings.loss == Loss.HUBER.value:
        return within(error, HUBER * _typical(model, error))
    return 2.0 * where(error > 0.0, settings.quantile, settings.quantile - 1.0)


@inlined
def curvature(model: Model, error: float) -> float:
    """The loss's mean second derivative. The slope over it is in the target's units."""
    is_quantile = loss_settings_of(model).loss == Loss.QUANTILE.value
    return 0.5 / _typical(model, error) if is_quantile else 1.0


@inlined
def _typical(model: Model, error: float) -> float:
    return larger(median_of(model).error or abs(error), TINY)


@kernel
def track_median(model: Model, size: float) -> float:
    """Follow the median of `size`, faster the longer it stays on one side."""
    median = median_of(model)
    if not median.error:
        median.error = size
    elif size:
        side = where(size > median.error, 1.0, -1.0)
        median.streak = where(side * median.streak > 0.0, median.streak + side, side)
        nudge = 1.0 + larger(0.03, 2.0 / (core_of(model).age + 8.0))
        factor = where(abs(median.streak) > 18.0, 4.0, nudge)
        if side > 0.0:
            median.error = smaller(median.error * factor, size * nudge)
        else:
            median.error = larger(median.error / factor, size / nudge)
    return median.error
