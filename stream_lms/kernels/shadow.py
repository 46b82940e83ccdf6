"""Bias replay: the exact bias of a fixed step, for a model narrow enough to keep matrices.

A learner `w += k·e` is linear in its targets, so without noise its error would be `Φ(w₀ - w*)`,
where `Φ = Π(I - kxᵀ)`. A least-squares fit of the same rows stands in for `w*`. Rows are measured
from the first one, so that a feature far from zero costs no digits.
"""

from __future__ import annotations

from typing import Annotated

from .core import core_of, row_of
from .evidence import evidence_of, unknowns
from .jit import kernel
from .jit.lanes import Matrix, Vector, blocks, dot, indices, larger, multiply, root, smaller, where
from .jit.state import MATRIX_WIDTH, Model, Optional, Plan, section
from .scaling import TINY, scales_of

COLLINEAR = 1e-10  # what is left of a feature's energy once the others are taken out
NOISE_MEMORY = 1000.0  # rows
MEMORY = 60.0  # times the rows in which the step divides bias² by e


class Shadow(Optional):
    rows: float  # in `moments`, after forgetting
    unsolved: float
    squares: float  # of the residuals of the unsolved rows
    rank: float
    freedom: float  # behind `noise`
    noise: float
    wander: float
    started: Annotated[Vector, lambda plan: (1,)]  # an array, so that it goes when the others do
    origin: Vector
    start: Vector
    fit: Vector
    pull: Vector  # Σx·residual over the unsolved rows
    moments: Matrix  # Σxxᵀ
    progress: Matrix  # I - Φ


class ShadowWork:
    shifted: Vector
    bias: Vector
    product: Vector
    factor: Matrix


def _is_shadowed(plan: Plan) -> object:
    return plan.diagnose and plan.step and plan.width <= MATRIX_WIDTH


shadow_of = section(Shadow, when=_is_shadowed)
work_of = section(ShadowWork, shared=True, when=_is_shadowed)


@kernel
def _shifted_weights(model: Model, into: Vector) -> None:
    weights = core_of(model).weights
    for j in blocks(model.width):
        into[j] = weights[j]
    into[0] += dot(weights, shadow_of(model).origin, model.width)


@kernel
def replay(model: Model, target: float) -> None:
    """Take in a row that the model has just learned. The first one only marks the start."""
    shadow, row, work, width = shadow_of(model), row_of(model), work_of(model), model.width
    x, left = work.shifted, work.product
    if not shadow.started[0]:
        for j in blocks(width):
            shadow.origin[j] = where(indices(j) > 0.0, row.fit_intercept * row.x[j], 0.0)
        _shifted_weights(model, shadow.start)
        for j in blocks(width):
            shadow.fit[j], shadow.pull[j] = shadow.start[j], 0.0
            for i in range(width):
                shadow.moments[i][j] = shadow.progress[i][j] = 0.0
        shadow.rows = shadow.unsolved = shadow.squares = shadow.rank = shadow.noise = 0.0
        shadow.started[0], shadow.freedom = 1.0, 0.0
        return
    for j in blocks(width):
        x[j] = row.x[j] - shadow.origin[j]
    residual = target - dot(shadow.fit, x, width)
    shadow.unsolved += 1.0
    shadow.squares += residual * residual
    multiply(x, shadow.progress, left, width)
    for j in blocks(width):
        shadow.pull[j] += residual * x[j]
        left[j] = x[j] - left[j]
    shift = dot(row.gain, shadow.origin, width)
    for i in range(width):
        moments, progress = shadow.moments[i], shadow.progress[i]
        value, gain = x[i], row.gain[i] + where(i == 0, shift, 0.0)
        for j in blocks(width):
            moments[j] += value * x[j]
            progress[j] += gain * left[j]


@kernel
def refit(model: Model) -> None:
    """Bring the fit and the noise up to date, by elimination that skips collinear features."""
    shadow, factor, width = shadow_of(model), work_of(model).factor, model.width
    pull, change = shadow.pull, work_of(model).product
    for i in range(width):
        change[i] = 0.0
        for j in blocks(width):
            factor[i][j] = shadow.moments[i][j]
    rank, unexplained = 0.0, shadow.squares
    for i in range(width):
        line = factor[i]
        if line[i] <= COLLINEAR * shadow.moments[i][i] + TINY:
            line[i] = 0.0
            continue
        rank += 1.0
        unexplained -= pull[i] / line[i] * pull[i]
        for below in range(i + 1, width):
            share = line[below] / line[i]
            pull[below] -= share * pull[i]
            for j in blocks(width, below):
                factor[below][j] -= share * line[j]
    for i in range(width - 1, -1, -1):
        rest = pull[i]
        for after in range(i + 1, width):
            rest -= factor[i][after] * change[after]
        change[i] = rest / factor[i][i] if factor[i][i] else 0.0
        shadow.fit[i] += change[i]
        pull[i] = 0.0
    freedom = shadow.unsolved - larger(rank - shadow.rank, 0.0)
    shadow.freedom = smaller(shadow.freedom + freedom, NOISE_MEMORY)
    shadow.noise += (larger(unexplained, 0.0) - freedom * shadow.noise) / larger(
        shadow.freedom, 1.0
    )
    rows = shadow.rows + shadow.unsolved
    shadow.rows = smaller(rows, larger(MEMORY * time_constant(model), NOISE_MEMORY))
    shadow.rank, shadow.unsolved, shadow.squares = rank, 0.0, 0.0
    for i in range(width):
        for j in blocks(width):
            shadow.moments[i][j] *= shadow.rows / rows


@kernel
def time_constant(model: Model) -> float:
    """Rows in which the step divides bias² by e, in an average direction."""
    return 0.5 * unknowns(model) / evidence_of(model).reach


@kernel
def _energy(model: Model, vector: Vector) -> float:
    """`vᵀRv`, leaving `Rv` times the rows in the work area."""
    shadow, product = shadow_of(model), work_of(model).product
    multiply(vector, shadow.moments, product, model.width)
    return larger(dot(vector, product, model.width) / shadow.rows, 1e-300)


@kernel
def replayed_bias(model: Model, noise: float) -> tuple[float, float]:
    """Bias² left from the start, and how fast its direction shrinks beside an average one."""
    shadow, work, width = shadow_of(model), work_of(model), model.width
    for j in blocks(width):
        work.shifted[j] = shadow.start[j] - shadow.fit[j]
        work.bias[j] = work.shifted[j]
    unlearned = (
        shadow.rank
    )  # trace(Φ²): the directions in which the fit's own error looks like bias
    for i in range(width):
        progress = shadow.progress[i]
        work.bias[i] -= dot(progress, work.shifted, width)
        unlearned -= 2.0 * progress[i]
        for other in range(width):
            unlearned += progress[other] * shadow.progress[other][i]
    energy, unlearned = _energy(model, work.bias), larger(unlearned, 0.0)
    error = noise / shadow.rows
    bias = larger(energy - error * unlearned, 0.5 * error * root(unlearned))
    return bias, _alignment(model, energy)


@kernel
def _alignment(model: Model, energy: float) -> float:
    """`(bᵀRRb / bᵀRb) / (trace(R) / d)`, in the coordinates in which the model steps."""
    shadow, scales, gradient = shadow_of(model), scales_of(model), work_of(model).product
    moments, speed, trace, count = shadow.moments, 0.0, 0.0, 0.0
    for i in range(model.width):
        shift, variance = shadow.origin[i], 1.0
        if scales.active:
            shift, variance = shift - scales.centre[i], scales.variance[i]
        power = moments[i][i] + shift * (2.0 * moments[0][i] + shift * moments[0][0])
        if variance > TINY and power > 0.0:
            slope = (gradient[i] + shift * gradient[0]) / shadow.rows
            speed += slope / variance * (slope / energy)
            trace += power / variance / shadow.rows
            count += 1.0
    return speed * count / trace if trace else 1.0


@kernel
def distances(model: Model) -> tuple[float, float]:
    """The loss between the model and the fit, with and without what `replayed_bias` just found."""
    work = work_of(model)
    _shifted_weights(model, work.shifted)
    for j in blocks(model.width):
        work.shifted[j] -= shadow_of(model).fit[j]
        work.bias[j] -= work.shifted[j]
    return _energy(model, work.shifted), _energy(model, work.bias)
