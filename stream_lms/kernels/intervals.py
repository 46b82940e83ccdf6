"""Prediction intervals from a running quantile of the absolute error."""

from __future__ import annotations

from .compiling import inlined
from .lanes import where
from .state import Model, section

COVERAGE, RATE = 0.95, 0.2


class Interval:
    half_width: float


interval_of = section(Interval)


@inlined
def bounds(model: Model, prediction: float) -> tuple[float, float]:
    half_width = interval_of(model).half_width
    return prediction - half_width, prediction + half_width


@inlined
def calibrate(model: Model, error: float) -> None:
    interval, size = interval_of(model), abs(error)
    half_width = where(interval.half_width > 0.0, interval.half_width, size)
    missed = size > half_width
    interval.half_width = half_width * where(missed, 1 + RATE * COVERAGE, 1 - RATE * (1 - COVERAGE))
