"""Sums from which to tell whether the errors still depend on a feature's square or cube."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from ..core import TINY, row_of
from ..inputs.moments import means_of
from ..jit import kernel
from ..jit.lanes import Matrix, Vector, blocks, lanes, smaller, where
from ..jit.state import Model, Optional, Plan, section
from ..vectors import within

DEGREE = 3
STRIDE, WARM_UP = 11, 1000.0  # after the warm-up, one row in STRIDE is enough
MEMORY = 1000.0  # of the rows that are sampled
FARTHEST = 5.0  # mean absolute deviations


def _rows(count: int) -> Callable[[Plan], tuple[int, int]]:
    return lambda plan: (count, plan.capacity)


class Residuals(Optional):
    """Recent means. `e` is the error over its usual size; `u` is a standardised feature."""

    samples: float
    mean: float
    recent_mean: float  # of the unscaled error, over every row
    power: float
    previous: float
    persistence: float  # e times the row before's
    spread: Vector
    moments: Annotated[Matrix, _rows(2 * DEGREE)]  # u, u², ...
    products: Annotated[Matrix, _rows(DEGREE)]  # eu, eu², ...
    tails: Vector  # e²u⁴


residuals_of = section(Residuals, when=lambda plan: plan.diagnose)


@kernel
def sample_residual(model: Model, error: float, before: float) -> None:
    residuals, x, mean = residuals_of(model), row_of(model).x, means_of(model).mean
    residuals.samples += 1.0
    rate = 1.0 / smaller(residuals.samples, MEMORY)
    residuals.mean += rate * (error - residuals.mean)
    residuals.power += rate * (error * error - residuals.power)
    residuals.persistence += rate * (error * before - residuals.persistence)
    for j in blocks(model.width):
        deviation = x[j] - mean[j]
        spread = residuals.spread[j] + rate * (abs(deviation) + TINY - residuals.spread[j])
        residuals.spread[j] = spread
        u = within(deviation / spread, FARTHEST)
        u = where(abs(u) > 1e-6, u, 1e-6)  # no mean may decay to a denormal
        power = lanes(1.0)
        for degree in range(2 * DEGREE):
            power *= u
            residuals.moments[degree][j] += rate * (power - residuals.moments[degree][j])
            if degree < DEGREE:
                products = residuals.products[degree]
                products[j] += rate * (error * power - products[j])
        square = error * u * u
        residuals.tails[j] += rate * (square * square - residuals.tails[j])
