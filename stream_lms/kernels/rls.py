"""Recursive least squares by square-root-free Givens rotations (Gentleman, 1973).

The state is `ΦᵀΦ + λI = UᵀDU`, with `U` unit upper triangular, and `z = Uw`. No covariance is
ever formed, so bad scaling and collinearity cost half the digits that they would.
"""

from __future__ import annotations

from .compiling import kernel
from .core import Rule, core_of, row_of
from .lanes import Matrix, Vector, blocks, dot, indices, larger, smaller, where
from .state import Model, section

FLOOR = 0.01  # of the most that was ever known about a direction
TINY = 1e-140


class RLSSettings:
    forgetting: float
    ridge: float
    projected: Vector  # U⁻ᵀx
    remainder: Vector


class Factors:
    started: float  # entries whose prior is set
    diagonal: Vector
    upper: Matrix  # without its unit diagonal
    solution: Vector
    magnitude: Vector
    peak: Vector
    excitation: Vector
    correlation: Vector
    error_energy: float


rls_settings_of = section(RLSSettings, shared=True)
factors_of = section(Factors, when=lambda plan: plan.rule == Rule.RLS)


@kernel
def predict_rls(model: Model) -> float:
    """`xᵀw = (U⁻ᵀx)ᵀz`. Leaves `U⁻ᵀx` for `learn_rls`."""
    factors, settings, x = factors_of(model), rls_settings_of(model), row_of(model).x
    if not factors.started:
        for j in blocks(model.width):
            settings.projected[j] = x[j]
        return dot(core_of(model).weights, x, model.width)
    projected, forgetting = settings.projected, settings.forgetting
    tolerance = 1e-12 if forgetting == 1.0 else larger(1e-12, 1e-15 / (1.0 - forgetting))
    for j in blocks(model.width):
        projected[j] = x[j]
    for i in range(model.width):
        # What is left of a collinear feature is rounding error.
        if abs(projected[i]) <= tolerance * larger(factors.magnitude[i], abs(x[i])):
            projected[i] = 0.0
            continue
        pivot, upper = projected[i], factors.upper[i]
        for j in blocks(model.width, i + 1):
            projected[j] -= pivot * upper[j]
    return dot(projected, factors.solution, model.width)


@kernel
def learn_rls(model: Model, target: float, error: float, weight: float) -> None:
    """Rotate the row into the factors. `predict_rls` must have seen the same row."""
    factors, settings, x = factors_of(model), rls_settings_of(model), row_of(model).x
    for i in range(int(factors.started), model.width):
        factors.diagonal[i] = settings.ridge if i else 0.0
        factors.solution[i] = core_of(model).weights[i]
    factors.started = model.width
    projected, remainder = settings.projected, settings.remainder
    for j in blocks(model.width):
        factors.magnitude[j] = larger(settings.forgetting * factors.magnitude[j], abs(x[j]))
        remainder[j] = x[j]
    if settings.forgetting < 1.0:
        _forget(model, error)
    for i in range(model.width):
        pivot, before = projected[i], factors.diagonal[i]
        after = before + weight * pivot * pivot
        if not pivot or not after:
            continue
        keep, take = before / after, weight * pivot / after
        factors.diagonal[i] = after
        weight *= keep
        upper = factors.upper[i]
        for j in blocks(model.width, i + 1):
            entry, left = upper[j], where(indices(j) > i, remainder[j], 0.0)
            remainder[j] = left - pivot * entry
            upper[j] = keep * entry + take * left
        solution = factors.solution[i]
        factors.solution[i] = keep * solution + take * target
        target -= pivot * solution


@kernel
def _forget(model: Model, error: float) -> None:
    """Discount `D` down to a floor, so that an idle stretch does not erase what was learned.

    The floor is released for a direction that is still excited and correlates with the error.
    """
    factors, settings = factors_of(model), rls_settings_of(model)
    forgetting, energy = settings.forgetting, factors.error_energy
    for j in blocks(model.width):
        diagonal, peak, pivot = factors.diagonal[j], factors.peak[j], settings.projected[j]
        excitation, correlation = factors.excitation[j], factors.correlation[j]
        significant = correlation * correlation > 18.0 * (1.0 - forgetting) * excitation * energy
        release = (forgetting * diagonal < FLOOR * peak) & significant
        diagonal = where(release, smaller(diagonal, excitation), diagonal)
        peak = where(release, diagonal, larger(peak, diagonal))
        floor = smaller(diagonal, larger(FLOOR * peak, TINY))
        factors.diagonal[j], factors.peak[j] = larger(forgetting * diagonal, floor), peak
        factors.excitation[j] = larger(forgetting * excitation + pivot * pivot, TINY)
        correlation = forgetting * correlation + pivot * error
        factors.correlation[j] = where(abs(correlation) > TINY, correlation, 0.0)
    factors.error_energy = larger(forgetting * energy + error * error, TINY)
