"""A loss is a function that gives its slope: how hard, and which way, an error pulls.

With the logistic and Poisson losses the weights give log odds or a log rate, and the slope is the
error of the probability or the rate, as in any generalised linear model.
"""

from __future__ import annotations

import math
from enum import IntEnum

from ..core import TINY, core_of
from ..jit import inlined, kernel
from ..jit.lanes import larger, smaller, where
from ..jit.state import Model, section
from ..monitoring.scores import scores_of
from ..vectors import within

HUBER = 2.0  # median absolute errors: the usual 1.345 standard deviations
SUREST, LARGEST_LOG = 30.0, 230.0  # log odds and a log rate that stay clear of 1 and infinity


class Loss(IntEnum):
    SQUARED = 0
    HUBER = 1
    QUANTILE = 2
    LOGISTIC = 3
    POISSON = 4


class LossSettings:
    loss: float
    quantile: float
    lowest_target: float
    highest_target: float


class Typical:
    error: float  # the median absolute one
    streak: float  # rows on one side of it


loss_settings_of = section(LossSettings, shared=True)
typical_of = section(Typical)


@inlined
def is_possible(model: Model, target: float) -> bool:
    """NaN, for no target, is."""
    settings = loss_settings_of(model)
    return not (target < settings.lowest_target or target > settings.highest_target)


@inlined
def has_link(model: Model) -> bool:
    return loss_settings_of(model).loss >= Loss.LOGISTIC.value


@inlined
def expected(model: Model, linear: float) -> float:
    """The prediction for this `wᵀx`."""
    if not has_link(model):
        return linear
    if loss_settings_of(model).loss == Loss.LOGISTIC.value:
        return 1.0 / (1.0 + math.exp(-within(linear, SUREST)))
    return math.exp(within(linear, LARGEST_LOG))


@inlined
def slope(model: Model, error: float) -> float:
    """Minus the loss's derivative by `wᵀx`."""
    settings = loss_settings_of(model)
    if settings.loss == Loss.HUBER.value:
        return within(error, HUBER * _typical(model, error))
    if settings.loss == Loss.QUANTILE.value:
        return 2.0 * where(error > 0.0, settings.quantile, settings.quantile - 1.0)
    return error


@inlined
def curvature(model: Model, error: float) -> float:
    """The loss's mean second derivative. The slope over it is in the units of `wᵀx`."""
    if loss_settings_of(model).loss == Loss.QUANTILE.value:
        return 0.5 / _typical(model, error)
    if not has_link(model):
        return 1.0
    # That of a model with only an intercept. Its own would vanish where the classes separate.
    rows = core_of(model).learned + 1.0
    mean = scores_of(model).target_mean + (0.5 - scores_of(model).target_mean) / rows
    return mean * (1.0 - mean) if loss_settings_of(model).loss == Loss.LOGISTIC.value else mean


@kernel
def distance(model: Model, target: float, linear: float) -> float:
    """How far `wᵀx` is from the row's own solution, for a loss with a link.

    A target of 0 or 1 has none that is finite, so it is a Newton step from halfway to the target.
    """
    halfway = 0.5 * (target + expected(model, linear))
    other = 1.0 - halfway if loss_settings_of(model).loss == Loss.LOGISTIC.value else 1.0
    return math.log(halfway / other) + (target - halfway) / (halfway * other) - linear


@inlined
def _typical(model: Model, error: float) -> float:
    return larger(typical_of(model).error or abs(error), TINY)


@kernel
def track_median(model: Model, size: float) -> float:
    """Follow the median of `size`, faster the longer it stays on one side."""
    median = typical_of(model)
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
