"""What a model makes of a row before its target is known. Nothing here changes the model."""

from __future__ import annotations

import math
from enum import IntEnum

from .core import Memo, Rule, core_of, row_of
from .inputs.moments import read_row
from .inputs.outliers import has_far_features, hold_back, jumps_of
from .inputs.sparse import overlap_of, predict_rest, rest_of
from .jit import inlined, kernel
from .jit.lanes import Vector, larger, root, smaller
from .jit.state import Model
from .monitoring.intervals import error_variance, note_interval
from .monitoring.scores import note_baselines, scores_of
from .monitoring.stages import progress_of
from .rules.ensemble import note_mix
from .rules.givens import leverage
from .rules.losses import expected, loss_settings_of
from .rules.rls import predict_rls
from .rules.terms import correction, terms_of
from .tuning.rivals import note_rivals, rivals_of
from .tuning.step_size import note_sensitivities, step_settings_of
from .vectors import dot


class Output(IntEnum):
    """Columns of a batch's result. A caller asks for the first few."""

    PREDICTION = 0
    LOWER = 1  # infinite until an error has been seen
    UPPER = 2
    MEAN_BASELINE = 3  # NaN for a model that had learned nothing
    PREVIOUS_BASELINE = 4
    STAGE = 5
    VARIANCE = 6  # of the error
    DRIFT = 7
    SPIKE = 8  # whether a value was held back
    FAR = 9  # 1 + the position of a far feature, or -1 for a far target


@inlined
def read(model: Model, values: Vector) -> tuple[int, bool]:
    """Make `x`. Returns its gaps (-1 for a value too large), and whether any value is far."""
    holes = read_row(model, values)
    is_far = jumps_of(model).active and has_far_features(model)
    if is_far:
        hold_back(model, False)
    return holes, is_far


@inlined
def linear_parts(model: Model) -> tuple[float, float]:
    """What the block's rule and the rest each add to the target's origin."""
    x, rest = row_of(model).x, 0.0
    if overlap_of(model).active:
        rest = dot(overlap_of(model).weights, x, model.width)
        if rest_of(model).active:
            rest += predict_rest(model)
    if row_of(model).rule == Rule.RLS.value:
        return predict_rls(model), rest
    return dot(core_of(model).weights, x, model.width), rest


@kernel
def linear_parts_again(model: Model) -> tuple[float, float]:
    """For the rare row whose `x` has changed: a call, so that its code is compiled only once."""
    if step_settings_of(model).auto_step:
        note_sensitivities(model, row_of(model).memo)
    return linear_parts(model)


@inlined
def predict(model: Model, linear: float, memo: Vector) -> float:
    forecast = memo[Memo.FORECAST.value] = expected(model, linear)
    added = memo[Memo.CORRECTION.value] = correction(model, forecast)
    prediction = memo[Memo.PREDICTION.value] = forecast + terms_of(model).share * added
    origin = memo[Memo.ORIGIN.value] = core_of(model).target_origin
    return origin + prediction


@inlined
def take_notes(model: Model, memo: Vector) -> None:
    """After `predict`: fill in the rest of its memo."""
    memo[Memo.ROWS.value] = core_of(model).learned + 1.0
    note_baselines(model, memo)
    note_interval(model, memo)
    if rivals_of(model).active:
        note_rivals(model, memo)
    if row_of(model).rule == Rule.ENSEMBLE.value:
        note_mix(model, memo)
    elif step_settings_of(model).auto_step:
        note_sensitivities(model, memo)


@inlined
def describe(model: Model, prediction: float, memo: Vector, results: Vector, outputs: int) -> None:
    if outputs:
        results[Output.PREDICTION.value] = prediction
    if outputs > 1:
        _describe_doubt(model, prediction, memo, results, outputs)


@kernel
def _describe_doubt(
    model: Model, prediction: float, memo: Vector, results: Vector, outputs: int
) -> None:
    """Least squares also knows how far off its weights may be for this row."""
    doubt = 1.0 + (leverage(model) if row_of(model).rule == Rule.RLS.value else 0.0)
    lower, upper = -math.inf, math.inf
    if memo[Memo.ABOVE.value]:
        lower = prediction - memo[Memo.BELOW.value] * root(doubt)
        upper = prediction + memo[Memo.ABOVE.value] * root(doubt)
        if not scores_of(model).has_been_negative:
            lower, upper = larger(lower, 0.0), larger(upper, 0.0)
        upper = smaller(upper, larger(loss_settings_of(model).highest_target, prediction))
    results[Output.LOWER.value], results[Output.UPPER.value] = lower, upper
    if outputs > Output.MEAN_BASELINE.value:
        known = 0.0 if core_of(model).learned else math.nan
        results[Output.MEAN_BASELINE.value] = known + memo[Memo.MEAN_BASELINE.value]
        results[Output.PREVIOUS_BASELINE.value] = known + memo[Memo.PREVIOUS_BASELINE.value]
        results[Output.STAGE.value] = progress_of(model).stage
        results[Output.VARIANCE.value] = error_variance(model) * doubt
        results[Output.DRIFT.value] = results[Output.SPIKE.value] = results[Output.FAR.value] = 0.0


@kernel
def recollect(then: Model, values: Vector, memo: Vector, results: Vector, outputs: int) -> None:
    """All of the above, for the model as it was."""
    if read(then, values)[0] >= 0:
        fitted, rest = linear_parts_again(then)
        prediction = predict(then, fitted + rest, memo)
        take_notes(then, memo)
        describe(then, prediction, memo, results, outputs)
