"""Recursive least squares, and its ways of letting go: forgetting, process noise, a window."""

from __future__ import annotations

from typing import Annotated

from ..core import TINY, core_of, extent_of, row_of
from ..jit import inlined, kernel
from ..jit.lanes import Matrix, Vector, any_of, blocks, lanes, larger, root, smaller, where
from ..jit.state import Model, Optional, section
from ..vectors import dot, fill
from .givens import (
    ROUNDING,
    add_ridge,
    back_substitute,
    clear,
    factors_of,
    leverage,
    loosen,
    project,
    rotation_of,
    start,
    take_in,
)
from .losses import track_median

FLOOR = 0.01  # of the most that was ever known about a direction
EXACT_WIDTH = 16  # past it, work that costs O(d³) is saved up for every few rows
YOUNG = 512  # rows
OUTLIER = 5.0  # median absolute errors


class RLSSettings:
    forgetting: float
    ridge: float
    process_noise: float
    window: float
    robust: float


class Memory(Optional):
    """Active with forgetting; the scalars are always there."""

    error_scale: float  # of a robust model's youth, halved each time its past is marked down
    peak: Vector
    excitation: Vector
    correlation: Vector


class Window(Optional):
    next: float
    peak_squares: float
    peak: Vector  # of the diagonal, since the last rebuild
    rows: Annotated[Matrix, lambda plan: (int(plan.window), plan.capacity)]
    targets: Annotated[Vector, lambda plan: (int(plan.window),)]
    weights: Annotated[Vector, lambda plan: (int(plan.window),)]


rls_settings_of = section(RLSSettings, shared=True)
memory_of = section(Memory, when=lambda plan: 0 < plan.forgetting < 1)
window_of = section(Window, when=lambda plan: plan.window)


@inlined
def predict_rls(model: Model) -> float:
    """`xᵀw = (U⁻ᵀx)ᵀz`. Leaves the row projected for `learn_rls`."""
    factors, forgetting = factors_of(model), rls_settings_of(model).forgetting
    tolerance = ROUNDING if forgetting == 1.0 else larger(ROUNDING, 1e-15 / (1.0 - forgetting))
    project(model, row_of(model).x, tolerance)
    solution = factors.solution if factors.started else core_of(model).weights
    return dot(rotation_of(model).projected, solution, model.width)


@kernel
def learn_rls(model: Model, target: float, error: float, weight: float) -> float:
    """Learn the row that `predict_rls` saw. Returns the noise's share of its error's variance."""
    factors, settings, row = factors_of(model), rls_settings_of(model), row_of(model)
    if factors.started < model.width:
        if not factors.started:
            factors.ridge = settings.ridge
        start(model, factors.ridge)
    if settings.robust:
        weight *= _robust_weight(model, error)
    if memory_of(model).active:
        _forget(model, error)
    share = take_in(model, row.x, target, weight, settings.forgetting)
    if row.diagnose or extent_of(model).places:
        back_substitute(model, rotation_of(model).taken, row.gain)
    if window_of(model).active:
        _slide(model, target, weight)
    elif settings.process_noise or factors.ridge < settings.ridge:
        _keep_up(model)
    return share


@inlined
def _discount_sums(model: Model, factor: float) -> None:
    factors = factors_of(model)
    factors.ridge *= factor
    factors.total_weight *= factor
    factors.objective = where(factors.objective > TINY, factor * factors.objective, 0.0)
    squares = factors.target_squares
    factors.target_squares = where(squares > TINY, factor * squares, 0.0)


@kernel
def _forget(model: Model, error: float) -> None:
    """Discount `D` down to a floor, so that an idle stretch does not erase what was learned.

    The floor is released for a direction that is still excited and correlates with the error.
    Only the error's sign counts, or one wild error would release every idle direction.
    """
    factors, memory, projected = factors_of(model), memory_of(model), rotation_of(model).projected
    forgetting = rls_settings_of(model).forgetting
    side = where(error > 0.0, 1.0, where(error < 0.0, -1.0, 0.0))
    kept = larger(forgetting, 0.99)  # the test needs rows, however short the model's memory
    for j in blocks(model.width):
        diagonal, peak, pivot = factors.diagonal[j], memory.peak[j], projected[j]
        excitation, correlation = memory.excitation[j], memory.correlation[j]
        significant = correlation * correlation > 12.0 * excitation  # five standard deviations
        release = (forgetting * diagonal < FLOOR * peak) & significant
        diagonal = where(release, smaller(diagonal, excitation), diagonal)
        peak = where(release, diagonal, larger(peak, diagonal))
        floor = smaller(diagonal, larger(FLOOR * peak, TINY))
        factors.diagonal[j], memory.peak[j] = larger(forgetting * diagonal, floor), peak
        memory.excitation[j] = larger(kept * excitation + pivot * pivot, TINY)
        correlation = kept * correlation + pivot * side
        memory.correlation[j] = where(abs(correlation) > TINY, correlation, 0.0)
    factors.rows *= forgetting
    _discount_sums(model, forgetting)


@kernel
def _keep_up(model: Model) -> None:
    """Add the process noise, and the ridge that was forgotten."""
    settings, rows = rls_settings_of(model), (model.width - 1) // EXACT_WIDTH + 1
    if int(core_of(model).age) % rows:
        return
    if settings.process_noise:
        for k in range(model.width):
            loosen(model, k, rows * settings.process_noise)
    if factors_of(model).ridge < settings.ridge:
        add_ridge(model, settings.ridge - factors_of(model).ridge)
        factors_of(model).ridge = settings.ridge


@kernel
def _robust_weight(model: Model, error: float) -> float:
    """A row's weight: Huber's past the median error, and falling faster for an outlier."""
    factors, memory = factors_of(model), memory_of(model)
    size = abs(error) / root(1.0 + leverage(model))
    if not size:
        return 1.0
    typical = track_median(model, size)
    # Rows judged by a young model, or when errors were far larger, may have been outliers.
    age = int(core_of(model).age)
    doubtful = (age <= YOUNG and not age & (age - 1)) or 8.0 * typical < memory.error_scale
    if doubtful and not window_of(model).active:
        for j in blocks(model.width):
            factors.diagonal[j] = where(factors.diagonal[j] > TINY, factors.diagonal[j] / 4.0, 0.0)
        _discount_sums(model, 0.25)
        memory.error_scale /= 2.0
    if age <= YOUNG:
        memory.error_scale = larger(memory.error_scale, typical)
    ratio = larger(typical / size, 1e-30)
    return smaller(1.0, ratio) * smaller(1.0, OUTLIER * ratio)


@kernel
def _slide(model: Model, target: float, weight: float) -> None:
    """Swap the row for the oldest one.

    Removing a row subtracts, so it loses digits if that row held most of what was known. Then,
    and once a lap so that rounding cannot pile up, the factors are rebuilt from the rows kept.
    """
    factors, window, x = factors_of(model), window_of(model), row_of(model).x
    size = rls_settings_of(model).window
    at = int(smaller(larger(window.next, 0.0), size - 1.0))
    oldest, has_cancelled = window.rows[at], lanes(0.0) > 0.0
    for j in blocks(model.width):
        window.peak[j] = larger(window.peak[j], factors.diagonal[j])
    window.peak_squares = larger(window.peak_squares, factors.target_squares)
    if window.weights[at]:
        project(model, oldest, ROUNDING)
        take_in(model, oldest, window.targets[at], -window.weights[at], 1.0)
    for j in blocks(model.width):
        has_cancelled |= factors.diagonal[j] < FLOOR * window.peak[j]
        oldest[j] = x[j]
    window.targets[at], window.weights[at] = target, weight
    window.next = where(at + 1.0 < size, at + 1.0, 0.0)
    is_sound = factors.target_squares >= 1e-4 * window.peak_squares and factors.objective < 1e300
    if any_of(has_cancelled) or not (window.next and is_sound):
        _rebuild(model)


@kernel
def _rebuild(model: Model) -> None:
    factors, window = factors_of(model), window_of(model)
    clear(model)
    fill(window.peak, 0.0, model.width)
    window.peak_squares = 0.0
    start(model, factors.ridge)
    for at in range(int(rls_settings_of(model).window)):
        if window.weights[at]:
            project(model, window.rows[at], ROUNDING)
            take_in(model, window.rows[at], window.targets[at], window.weights[at], 1.0)
