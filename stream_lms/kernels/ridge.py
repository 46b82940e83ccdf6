"""`l2="auto"`: the ridge strength that would have predicted the recent rows best."""

from __future__ import annotations

from .compiling import kernel
from .core import core_of, row_of
from .evidence import bounded, evidence_of
from .lanes import Vector, blocks, dot, larger, smaller
from .state import Model, Optional, section

MEMORY = 5000.0  # rows
STRONGEST = 100.0  # times a feature's mean square: the weights are then a hundredth of their size


class Ridge(Optional):
    strength: float
    wanted: float
    information: float
    sensitivity: Vector  # the derivative of the weights by the strength


ridge_of = section(Ridge, when=lambda plan: plan.auto_l2)


@kernel
def tune_shrinkage(model: Model, influence: float, mean_square: float) -> None:
    """For the gradient rules: regress the errors on the predictions' derivative by the strength."""
    ridge, row, evidence = ridge_of(model), row_of(model), evidence_of(model)
    slope = bounded(dot(ridge.sensitivity, row.x, model.width))
    for j in blocks(model.width):
        ridge.sensitivity[j] -= slope * row.gain[j]
    if not core_of(model).age:
        return
    rate = 1.0 / smaller(0.5 * evidence.age + 10.0, MEMORY)
    weight = slope / larger(evidence.brief_loss, influence * influence / 9.0)
    ridge.information += rate * (weight * slope - ridge.information)
    ridge.wanted += rate * (weight * (influence + ridge.strength * slope) - ridge.wanted)
    best = ridge.wanted / (ridge.information + rate * 4.0 / (mean_square * mean_square + 1e-300))
    ridge.strength = larger(smaller(best, STRONGEST * mean_square), 0.0)
