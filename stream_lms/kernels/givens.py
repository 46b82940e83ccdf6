"""Least squares by square-root-free Givens rotations (Gentleman, 1973).

The state is `ΦᵀΦ + λI = UᵀDU`, with `U` unit upper triangular, and `z = Uw`. No covariance is
ever formed, so bad scaling and collinearity cost half the digits that they would.
"""

from __future__ import annotations

from ..arrays import Floats
from .core import Rule, core_of
from .jit import entry, inlined, kernel
from .jit.calls import vector_at
from .jit.lanes import Matrix, Vector, block_at, blocks, indices, lanes, larger, total, where
from .jit.state import Model, model_at, section

ROUNDING = 1e-12  # of a feature's magnitude: what is left of it when it is collinear


class Rotation:
    projected: Vector  # U⁻ᵀx
    remainder: Vector
    taken: Vector  # how far the last rotation moved z, for each unit of error
    pseudo_row: Vector


class Factors:
    started: float  # entries whose prior is set
    ridge: float  # how much of it is in the factors now; it pulls towards `Core.weights`
    objective: float  # the least weighted sum of squares, ridge included
    rows: float
    total_weight: float
    target_mean: float
    target_squares: float  # about that mean
    diagonal: Vector
    upper: Matrix  # without its unit diagonal
    solution: Vector
    magnitude: Vector


rotation_of = section(Rotation, shared=True)
factors_of = section(Factors, when=lambda plan: plan.rule == Rule.RLS)


@kernel
def start(model: Model, ridge: float) -> None:
    """Give new entries their prior."""
    factors = factors_of(model)
    for i in range(int(factors.started), model.width):
        factors.diagonal[i] = ridge if i else 0.0
        factors.solution[i] = core_of(model).weights[i]
    factors.started = model.width


@kernel
def project(model: Model, x: Vector, tolerance: float) -> None:
    """Work out `U⁻ᵀx`, which gives the prediction and which `rotate` needs."""
    factors, rotation = factors_of(model), rotation_of(model)
    projected = rotation.projected
    for j in blocks(model.width):
        projected[j] = rotation.remainder[j] = x[j]
    for i in range(model.width):
        pivot, upper = projected[i], factors.upper[i]
        if abs(pivot) <= tolerance * larger(factors.magnitude[i], abs(x[i])):
            projected[i] = 0.0
            continue
        for j in blocks(model.width, i + 1):
            projected[j] -= pivot * upper[j]


@kernel
def rotate(model: Model, target: float, weight: float) -> float:
    """Add the projected row, or with a negative weight remove it.

    Returns `weight / (1 + weight·xᵀ(ΦᵀΦ)⁻¹x)`: the part of the weight that the fit cannot absorb.
    """
    factors, rotation = factors_of(model), rotation_of(model)
    remainder, variance = rotation.remainder, 1.0 / weight
    for i in range(model.width):
        pivot, before = rotation.projected[i], factors.diagonal[i]
        after = factors.diagonal[i] = before + weight * pivot * pivot
        rotation.taken[i] = 0.0
        if not pivot or not after:
            continue
        upper, solution, ratio = factors.upper[i], factors.solution[i], pivot / before
        left_over = target - pivot * solution
        # Two forms of one update. The first rounds less, and no row waits for a division by the
        # one before. It would cancel when the new row outweighs what is known.
        if abs(ratio * pivot) < 0.5 * abs(variance):
            variance += ratio * pivot
            weight = 1.0 / variance
            take = ratio * weight
            for j in blocks(model.width, i + 1):
                left = remainder[j] = where(indices(j) > i, remainder[j], 0.0) - pivot * upper[j]
                upper[j] += take * left
            factors.solution[i] = solution + take * left_over
        else:
            keep, take = before / after, weight * pivot / after
            weight *= keep
            variance = 1.0 / weight
            for j in blocks(model.width, i + 1):
                entry, left = upper[j], where(indices(j) > i, remainder[j], 0.0)
                remainder[j], upper[j] = left - pivot * entry, keep * entry + take * left
            factors.solution[i] = keep * solution + take * target
        rotation.taken[i], target = take, left_over
    factors.objective += weight * target * target
    return weight


@inlined
def tally(model: Model, target: float, weight: float) -> None:
    """Add a target to the sums behind R², or with a negative weight remove it."""
    factors = factors_of(model)
    before, shift = factors.total_weight, target - factors.target_mean
    factors.rows += where(weight > 0.0, 1.0, -1.0)
    factors.total_weight += weight
    step = shift * (weight / factors.total_weight)
    factors.target_mean += step
    factors.target_squares += before * step * shift


@kernel
def back_substitute(model: Model, source: Vector, out: Vector) -> None:
    """`out = U⁻¹·source`: the weights from `solution`, or the last row's gain from `taken`."""
    for j in blocks(model.width):
        out[j] = 0.0
    for i in range(model.width - 1, -1, -1):
        upper, known, own = factors_of(model).upper[i], lanes(0.0), block_at(i & -4)
        for j in blocks(model.width, i + 1):
            known += upper[j] * out[j]
        # Stored as a block: reading a block straight after writing one float of it stalls.
        out[own] += where(abs(indices(own) - i) < 0.5, source[i] - total(known), 0.0)


@kernel
def leverage(model: Model) -> float:
    """`xᵀ(ΦᵀΦ + λI)⁻¹x` for the projected row; infinite if the data leave its prediction open."""
    projected, diagonal, sums = rotation_of(model).projected, factors_of(model).diagonal, lanes(0.0)
    for j in blocks(model.width):
        square = projected[j] * projected[j]
        sums += where(square > 0.0, square / diagonal[j], 0.0)
    return total(sums)


@kernel
def add_ridge(model: Model, amount: float) -> None:
    """Add to λ, as a pseudo-row for each weight."""
    unit = rotation_of(model).pseudo_row
    for i in range(1, model.width):
        for j in blocks(model.width):
            unit[j] = where(abs(indices(j) - i) < 0.5, 1.0, 0.0)
        project(model, unit, 0.0)
        rotate(model, core_of(model).weights[i], amount)
    factors_of(model).ridge += amount


@kernel
def loosen(model: Model, k: int, variance: float) -> None:
    """Let weight k take a random step: `(ΦᵀΦ)⁻¹` gains `variance` there, and `w` stays.

    The step is one more unknown, with a row of its own. Rotating rows k to 0 against that row
    eliminates it and keeps `U` triangular, as in a square-root information filter.
    """
    factors, row = factors_of(model), rotation_of(model).pseudo_row
    for j in blocks(model.width):
        row[j] = 0.0
    known, target = 1.0 / variance, 0.0
    for i in range(k, -1, -1):
        upper, weight = factors.upper[i], factors.diagonal[i]
        pivot = 1.0 if i == k else upper[k]
        after = known + weight * pivot * pivot
        keep, take = known / after, weight * pivot / after
        factors.diagonal[i], known = keep * weight, after
        for j in blocks(model.width, i + 1):
            entry, other = upper[j], row[j]
            upper[j], row[j] = entry - pivot * other, keep * other + take * entry
        row[i] = take
        solution = factors.solution[i]
        factors.solution[i], target = solution - pivot * target, keep * target + take * solution


@entry
def absorb(shared: int, slot: int, rows: Floats, targets: Floats, weights: Floats) -> None:
    """Rotate plain rows, each with the intercept's entry first, into the slot at an address."""
    model = model_at(vector_at(shared), vector_at(slot), rows.shape[1])
    start(model, factors_of(model).ridge)
    x = rotation_of(model).pseudo_row
    for row in range(len(rows)):
        for i in range(model.width):
            x[i] = rows[row, i]
        project(model, x, 0.0 if factors_of(model).ridge else ROUNDING)
        rotate(model, targets[row], weights[row])
