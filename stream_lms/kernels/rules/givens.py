"""Least squares by square-root-free Givens rotations (Gentleman, 1973).

The state is `ΦᵀΦ + λI = UᵀDU`, with `U` unit upper triangular, and `z = Uw`. No covariance is
ever formed, so bad scaling and collinearity cost half the digits that they would.
"""

from __future__ import annotations

from typing import Any

from ...arrays import Floats
from ..core import Rule, core_of
from ..jit import entry, inlined, kernel
from ..jit.calls import vector_at
from ..jit.lanes import (
    Matrix,
    Number,
    Vector,
    block_at,
    blocks,
    indices,
    lanes,
    larger,
    total,
    where,
)
from ..jit.state import Model, Plan, model_at, section
from ..vectors import fill

ROUNDING = 1e-12  # of a feature's magnitude: what is left of it when it is collinear
REPLAYED = 71  # features, up to which a fixed step's diagnostics keep a least-squares fit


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


def has_bias_replay(plan: Plan) -> object:
    return plan.diagnose and plan.step and plan.capacity <= REPLAYED + 1


rotation_of = section(Rotation, shared=True)
factors_of = section(
    Factors, served=True, when=lambda plan: plan.rule == Rule.RLS or has_bias_replay(plan)
)


@inlined
def rotation(
    known: Number, pivot: Number, variance: Number
) -> tuple[Number, Number, Number, Number]:
    """The rotation that takes `pivot` out of a row whose weight is `1/variance`.

    Returns the diagonal's new entry, the cosine and sine, and the variance that the row is left
    with. That is a sum, so no column waits for the divisions of the one before.
    """
    weighted = pivot / variance
    after = known + weighted * pivot
    return after, known / after, weighted / after, variance + pivot / known * pivot


@inlined
def rotated(
    entry: Any, value: Any, pivot: Number, keep: Number, take: Number, is_slight: bool
) -> tuple[Any, Any]:
    """An entry of `U` or `z` after that rotation, and what is left of the row's value there.

    The first form rounds less, but would cancel unless the row is slight beside what is known.
    """
    left = value - pivot * entry
    return entry + take * left if is_slight else keep * entry + take * value, left


@kernel
def start(model: Model, ridge: float) -> None:
    """Give new entries their prior."""
    factors = factors_of(model)
    for i in range(int(larger(factors.started, 0.0)), model.width):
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
def project_unit(model: Model, i: int) -> None:
    """Project the row that is 1 in entry `i` and 0 elsewhere."""
    unit = rotation_of(model).pseudo_row
    fill(unit, 0.0, model.width)
    unit[i] = 1.0
    project(model, unit, 0.0)


@kernel
def rotate(model: Model, target: float, weight: float) -> float:
    """Add the projected row, or with a negative weight remove it.

    Returns `1 / (1 + weight·xᵀ(ΦᵀΦ)⁻¹x)`: the share of its error that the fit does not absorb.
    """
    factors, work = factors_of(model), rotation_of(model)
    remainder, variance = work.remainder, 1.0 / weight
    for i in range(model.width):
        pivot, known, upper = work.projected[i], factors.diagonal[i], factors.upper[i]
        work.taken[i] = 0.0
        if not pivot or not (known or 1.0 / variance):
            continue
        factors.diagonal[i], keep, take, variance = rotation(known, pivot, variance)
        is_slight = abs(pivot * take) < 1.0 / 3.0
        for j in blocks(model.width, i + 1):
            value = where(indices(j) > i, remainder[j], 0.0)
            upper[j], remainder[j] = rotated(upper[j], value, pivot, keep, take, is_slight)
        factors.solution[i], target = rotated(
            factors.solution[i], target, pivot, keep, take, is_slight
        )
        work.taken[i] = take
    factors.objective += target * target / variance
    return 1.0 / (variance * weight)


@kernel
def take_in(model: Model, x: Vector, target: float, weight: float, forgetting: float) -> float:
    """`rotate` for a row of data, which also counts towards the magnitudes and R²."""
    factors = factors_of(model)
    for j in blocks(model.width):
        # A zero does not fade it: the rounding that an idle feature left in `U` does not fade.
        size = abs(x[j])
        factors.magnitude[j] = larger(
            where(size > 0.0, forgetting, 1.0) * factors.magnitude[j], size
        )
    before, shift = factors.total_weight, target - factors.target_mean
    factors.rows += where(weight > 0.0, 1.0, -1.0)
    factors.total_weight += weight
    step = shift * (weight / factors.total_weight)
    factors.target_mean += step
    factors.target_squares += before * step * shift
    return rotate(model, target, weight)


@kernel
def clear(model: Model) -> None:
    """Take out every row."""
    factors = factors_of(model)
    for i in range(model.width):
        fill(factors.upper[i], 0.0, model.width)
        factors.diagonal[i] = factors.solution[i] = factors.magnitude[i] = 0.0
    factors.started = factors.rows = factors.total_weight = factors.objective = 0.0
    factors.target_mean = factors.target_squares = 0.0


@kernel
def back_substitute(model: Model, source: Vector, out: Vector) -> None:
    """`out = U⁻¹·source`: the weights from `solution`, or the last row's gain from `taken`."""
    fill(out, 0.0, model.width)
    for i in range(model.width - 1, -1, -1):
        upper, known, own = factors_of(model).upper[i], lanes(0.0), block_at(i & -4)
        for j in blocks(model.width, i + 1):
            known += upper[j] * out[j]
        # Stored as a block: reading a block straight after writing one float of it stalls.
        out[own] += where(abs(indices(own) - i) < 0.5, source[i] - total(known), 0.0)


@kernel
def leverage(model: Model) -> float:
    """`xᵀ(ΦᵀΦ + λI)⁻¹x` for the projected row, over the directions that some row has shown."""
    projected, diagonal, sums = rotation_of(model).projected, factors_of(model).diagonal, lanes(0.0)
    for j in blocks(model.width):
        sums += where(diagonal[j] > 0.0, projected[j] / diagonal[j] * projected[j], 0.0)
    return total(sums)


@kernel
def add_ridge(model: Model, amount: float) -> None:
    """Add to λ, as a pseudo-row for each weight."""
    for i in range(1, model.width):
        project_unit(model, i)
        rotate(model, core_of(model).weights[i], amount)
    factors_of(model).ridge += amount


@kernel
def loosen(model: Model, k: int, variance: float) -> None:
    """Let weight k take a random step: `(ΦᵀΦ)⁻¹` gains `variance` there, and `w` stays.

    The step is one more unknown, with a row of its own. Rotating rows k to 0 against that row
    eliminates it and keeps `U` triangular, as in a square-root information filter.
    """
    factors, row = factors_of(model), rotation_of(model).pseudo_row
    fill(row, 0.0, model.width)
    known, target = 1.0 / variance, 0.0
    for i in range(k, -1, -1):
        upper, weight = factors.upper[i], factors.diagonal[i]
        pivot = 1.0 if i == k else upper[k]
        known, keep, take, _ = rotation(known, pivot, 1.0 / weight)
        factors.diagonal[i] = keep * weight
        for j in blocks(model.width, i + 1):
            row[j], upper[j] = rotated(row[j], upper[j], pivot, keep, take, False)
        row[i] = take
        target, factors.solution[i] = rotated(target, factors.solution[i], pivot, keep, take, False)


@entry
def absorb(shared: int, slot: int, rows: Floats, targets: Floats, weights: Floats) -> None:
    """Rotate plain rows, each with the intercept's entry first, into the slot at an address."""
    model = model_at(vector_at(shared), vector_at(slot), vector_at(slot), rows.shape[1])
    start(model, factors_of(model).ridge)
    x = rotation_of(model).pseudo_row
    for row in range(len(rows)):
        for i in range(model.width):
            x[i] = rows[row, i]
        project(model, x, 0.0 if factors_of(model).ridge else ROUNDING)
        rotate(model, targets[row], weights[row])
