"""Bias replay: the exact bias of a fixed step, for a block narrow enough to keep matrices.

A learner `w += k·e` is linear in its targets, so without noise its error would be `Φ(w₀ - w*)`,
where `Φ = Π(I - kxᵀ)`. A least-squares fit of what `w₀` leaves of the targets gives `w* - w₀`.
"""

from __future__ import annotations

from ..core import core_of, row_of, unknowns
from ..inputs.moments import CONSTANT, means_of, moments_of
from ..inputs.scaling import scales_of
from ..jit import inlined, kernel
from ..jit.lanes import Matrix, Vector, blocks, larger, root, smaller
from ..jit.state import Model, Optional, section
from ..rules.givens import (
    ROUNDING,
    back_substitute,
    clear,
    factors_of,
    has_bias_replay,
    project,
    take_in,
)
from ..tuning.sensitivity import evidence_of
from ..vectors import add, copy, dot, fill, multiply

NOISE_MEMORY = 1000.0  # rows
MEMORY = 60.0  # times the rows in which the step divides bias² by e


class Replay(Optional):
    unsolved: float  # rows since `refit`
    rank: float
    freedom: float  # behind `noise`
    noise: float
    wander: float
    start: Vector  # w₀
    progress: Matrix  # I - Φ


class ReplayWork:
    fit: Vector
    bias: Vector
    product: Vector


replay_of = section(Replay, when=has_bias_replay)
work_of = section(ReplayWork, shared=True)


@kernel
def replay_row(model: Model, target: float) -> None:
    """Take in a row that the model has just learned. The first one only marks the start."""
    replay, row, left, width = replay_of(model), row_of(model), work_of(model).product, model.width
    if not factors_of(model).started:
        clear(model)
        copy(core_of(model).weights, replay.start, width)
        for i in range(width):
            fill(replay.progress[i], 0.0, width)
        replay.unsolved = replay.rank = replay.noise = replay.freedom = 0.0
        factors_of(model).started = 1.0
        return
    project(model, row.x, ROUNDING)
    take_in(model, row.x, target - dot(replay.start, row.x, width), 1.0, 1.0)
    replay.unsolved += 1.0
    multiply(row.x, replay.progress, left, width)
    for j in blocks(width):
        left[j] = row.x[j] - left[j]
    for i in range(width):
        add(row.gain[i], left, replay.progress[i], width)


@kernel
def refit(model: Model) -> None:
    """Bring the fit and the noise up to date, and let old rows fade."""
    replay, factors, rank = replay_of(model), factors_of(model), 0.0
    back_substitute(model, factors.solution, work_of(model).fit)
    rows = smaller(factors.rows, larger(MEMORY * time_constant(model), NOISE_MEMORY))
    for i in range(model.width):
        rank += factors.diagonal[i] > 0.0
        factors.diagonal[i] *= rows / factors.rows
    freedom = replay.unsolved - larger(rank - replay.rank, 0.0)
    replay.freedom = smaller(replay.freedom + freedom, NOISE_MEMORY)
    replay.noise += (factors.objective - freedom * replay.noise) / larger(replay.freedom, 1.0)
    replay.rank, replay.unsolved, factors.rows, factors.objective = rank, 0.0, rows, 0.0


@inlined
def time_constant(model: Model) -> float:
    """Rows in which the step divides bias² by e, in an average direction."""
    return 0.5 * unknowns(model) / evidence_of(model).reach


@kernel
def _energy(model: Model, vector: Vector) -> float:
    """`vᵀRv`, leaving `Rv` in the work area."""
    factors, product, energy = factors_of(model), work_of(model).product, 1e-300
    fill(product, 0.0, model.width)
    for i in range(model.width):
        turned = vector[i] + dot(factors.upper[i], vector, model.width)
        pull = factors.diagonal[i] * turned / factors.rows
        add(pull, factors.upper[i], product, model.width)
        product[i], energy = product[i] + pull, energy + pull * turned
    return energy


@kernel
def replayed_bias(model: Model, noise: float) -> tuple[float, float]:
    """Bias² left from the start, and how fast its direction shrinks beside an average one."""
    replay, work, width = replay_of(model), work_of(model), model.width
    unlearned = replay.rank  # trace(Φ²): the directions in which the fit's error looks like bias
    for i in range(width):
        progress = replay.progress[i]
        work.bias[i] = dot(progress, work.fit, width) - work.fit[i]
        unlearned -= 2.0 * progress[i]
        for other in range(width):
            unlearned += progress[other] * replay.progress[other][i]
    energy, unlearned = _energy(model, work.bias), larger(unlearned, 0.0)
    error = noise / factors_of(model).rows
    bias = larger(energy - error * unlearned, 0.5 * error * root(unlearned))
    return bias, _alignment(model, energy)


@kernel
def _alignment(model: Model, energy: float) -> float:
    """`(bᵀRRb / bᵀRb) / (trace(R) / d)`, in the coordinates in which the model steps."""
    factors, gradient, speed, trace = factors_of(model), work_of(model).product, 0.0, 0.0
    for i in range(model.width):
        slope, spread, upper = gradient[i], 1.0, factors.upper[i]
        if scales_of(model).active and i:
            mean, centred = means_of(model).mean[i], row_of(model).fit_intercept
            slope -= centred * mean * gradient[0]
            spread = moments_of(model).variance[i] + (1.0 - centred) * mean * mean
        if spread > CONSTANT:
            speed += slope / spread * (slope / energy)
        trace += factors.diagonal[i] * (1.0 + dot(upper, upper, model.width)) / factors.rows
    return speed if scales_of(model).active or not trace else speed * unknowns(model) / trace


@kernel
def distances(model: Model) -> tuple[float, float]:
    """The loss between the model and the fit, with and without what `replayed_bias` just found."""
    work = work_of(model)
    for j in blocks(model.width):
        work.fit[j] = core_of(model).weights[j] - replay_of(model).start[j] - work.fit[j]
        work.bias[j] -= work.fit[j]
    return _energy(model, work.fit), _energy(model, work.bias)
