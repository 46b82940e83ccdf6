"""`l2="auto"`: the ridge strength that would have predicted the recent rows best."""

from __future__ import annotations

import math

from ..core import bounded, core_of, row_of
from ..inputs.moments import means_of
from ..jit import kernel
from ..jit.lanes import Vector, blocks, larger, smaller, where
from ..jit.state import Model, Optional, section
from ..rules.givens import add_ridge, factors_of, leverage, project_unit, rotation_of
from ..vectors import dot
from .sensitivity import evidence_of

MEMORY = 5000.0  # rows
STRONGEST = 30.0  # times a feature's mean square
FIRST_STRENGTH, DOUBT = 0.2, 3.0  # a prior, and its precision
DAMPING = 0.5  # weights' worth of belief in the present λ
WEAKEST = 1e-10  # of the largest λ so far: lowering it subtracts, which loses digits


class Ridge(Optional):
    strength: float
    wanted: float
    information: float
    wait: float
    peak: float
    sensitivity: Vector  # the derivative of the weights by the strength


ridge_of = section(Ridge, when=lambda plan: plan.auto_l2)


@kernel
def tune_shrinkage(model: Model, influence: float, mean_square: float) -> None:
    """For the gradient rules: regress the errors on the predictions' derivative by the strength."""
    ridge, row, evidence = ridge_of(model), row_of(model), evidence_of(model)
    slope = bounded(dot(ridge.sensitivity, row.x, model.width))
    for j in blocks(model.width):
        moved = ridge.sensitivity[j] - slope * row.gain[j]
        ridge.sensitivity[j] = where(abs(moved) < 1e200, moved, 0.0)
    if not core_of(model).age or mean_square < 1e-200:
        return
    # In the features' units, and scaled up where a strong ridge flattens the derivative.
    slope, strength = bounded(slope * mean_square), ridge.strength / mean_square
    strength = smaller(strength, STRONGEST)
    rate = 1.0 / smaller(0.5 * evidence.age + 10.0, MEMORY)
    surprise = larger(influence * influence, 1e-6 * slope * slope) / 9.0
    weight = slope * (1.0 + strength) ** 2 / larger(evidence.brief_loss, surprise)
    ridge.information += rate * (weight * slope - ridge.information)
    ridge.wanted += rate * (weight * (influence + strength * slope) - ridge.wanted)
    doubt = DOUBT * rate
    best = (ridge.wanted + FIRST_STRENGTH * doubt) / (ridge.information + doubt)
    ridge.strength = mean_square * larger(smaller(best, STRONGEST), 0.0)


@kernel
def tune_ridge(model: Model) -> None:
    """For RLS: move λ towards the value under which the rows are likeliest (MacKay, 1992).

    There the penalty `λ‖w‖²` is one noise variance for each weight that the data determine. This
    costs O(d³), so it waits until the rows have grown by a sixteenth.
    """
    ridge, factors = ridge_of(model), factors_of(model)
    ridge.wait -= 1.0
    if ridge.wait > 0.0:
        return
    ridge.wait = larger(factors.rows, float(model.width)) / 16.0
    if not ridge.strength:
        ridge.wait, wanted = 0.0, _first_guess(model)
    else:
        determined = penalty = 0.0
        for i in range(1, model.width):
            project_unit(model, i)
            weight = dot(rotation_of(model).projected, factors.solution, model.width)
            weight -= core_of(model).weights[i]
            penalty += factors.ridge * weight * weight
            determined += larger(1.0 - factors.ridge * leverage(model), 0.0)
        freedom = larger(factors.rows - row_of(model).fit_intercept, 1.0)
        noise = larger(factors.objective, 1e-300) / freedom
        change = (determined + DAMPING) / (penalty / noise + DAMPING)
        # With few rows to spare, the noise moves with λ and hides most of the imbalance.
        change **= 1.0 / larger(1.0 - determined / factors.rows, 0.25)
        wanted = larger(ridge.strength * larger(smaller(change, 4.0), 0.25), WEAKEST * ridge.peak)
    ridge.strength, ridge.peak = wanted, larger(ridge.peak, wanted)
    if wanted != factors.ridge:
        add_ridge(model, wanted - factors.ridge)


@kernel
def _first_guess(model: Model) -> float:
    """The λ at which the features, at their typical size, would explain much of the target."""
    row, core, logs, count = row_of(model), core_of(model), 0.0, 0.0
    for i in range(1, model.width):
        deviation = abs(row.x[i] - row.fit_intercept * means_of(model).mean[i])
        if deviation > 1e-50 and (core.age or not row.fit_intercept):
            logs += 2.0 * math.log(deviation)
            count += 1.0
    return 0.7 * count * math.exp(logs / count) if count else 0.0
