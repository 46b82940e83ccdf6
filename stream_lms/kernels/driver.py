"""What happens to a row, whoever calls and however many rows: it is predicted, then learned."""

from __future__ import annotations

import math
from enum import IntEnum

from .adaptive import learn_adaptive, predict_adaptive, withdraw_adaptive
from .control import control_of
from .core import (
    LARGEST,
    Rule,
    adopt_first_values,
    core_of,
    fill_holes,
    read_row,
    remember,
    row_of,
)
from .drift import drift_of
from .evidence import evidence_of
from .givens import leverage
from .gradient import learn_gradient
from .guard import Verdict, guard_of, suspects_of, vet
from .intervals import bounds, calibrate, error_variance
from .jit import inlined, kernel
from .jit.lanes import Vector, dot, root, smaller
from .jit.state import Model
from .ridge import ridge_of, tune_ridge
from .rls import learn_rls, predict_rls, release_suspects
from .scaling import rescale, scales_of
from .stages import observe, progress_of, restart_stages
from .surprises import hedge, is_surprising
from .whitening import whitening_of


class Output(IntEnum):
    """Columns of a batch's result. A caller asks for the first few."""

    PREDICTION = 0
    LOWER = 1
    UPPER = 2
    MEAN_BASELINE = 3
    PREVIOUS_BASELINE = 4
    STAGE = 5
    DRIFT = 6
    SPIKE = 7
    VARIANCE = 8  # of the error


@kernel
def _products(model: Model) -> tuple[float, float]:
    x = row_of(model).x
    return dot(core_of(model).weights, x, model.width), dot(x, x, model.width)


@inlined
def _predict(model: Model, linear: float) -> float:
    row = row_of(model)
    if row.rule == Rule.RLS.value:
        return predict_rls(model)
    if row.rule == Rule.ADAPTIVE.value:
        return predict_adaptive(model)
    return hedge(model) if control_of(model).active and is_surprising(model) else linear


@inlined
def _learn(model: Model, target: float, error: float, weight: float, square: float) -> float:
    """Returns the share of the error's variance that is noise, where the rule knows it."""
    influence, noise_share = error, 1.0
    if row_of(model).rule == Rule.RLS.value:
        noise_share = learn_rls(model, target, error, weight)
        # A row that the fit absorbs whole, as the first ones are, can have any error at all.
        influence *= smaller(root(2.0 * noise_share), 1.0)
        if ridge_of(model).active:
            tune_ridge(model)
    elif row_of(model).rule == Rule.ADAPTIVE.value:
        learn_adaptive(model, target, weight)
    else:
        influence = learn_gradient(model, target, error, weight, square)
    if evidence_of(model).active:
        observe(model, target, error, influence)
    return noise_share


@kernel
def _describe(model: Model, prediction: float, results: Vector, outputs: int) -> None:
    """What was known before the row's target."""
    results[Output.LOWER.value], results[Output.UPPER.value] = bounds(model, prediction)
    if outputs > Output.MEAN_BASELINE.value:
        core = core_of(model)
        results[Output.MEAN_BASELINE.value] = core.target_mean
        results[Output.PREVIOUS_BASELINE.value] = core.last_target
        results[Output.STAGE.value] = progress_of(model).stage
        results[Output.DRIFT.value] = 0.0
        results[Output.SPIKE.value] = 0.0
        is_rls = row_of(model).rule == Rule.RLS.value
        results[Output.VARIANCE.value] = error_variance(model, leverage(model) if is_rls else 0.0)


@inlined
def drive_row(
    model: Model, values: Vector, target: float, weight: float, results: Vector, outputs: int
) -> tuple[float, Verdict]:
    """Predict a row and then learn it. A bad value gives NaN, and changes nothing."""
    (linear, square), holes, core = read_row(model, values), 0, core_of(model)
    if not square <= LARGEST * LARGEST:
        holes = fill_holes(model, values)
        linear, square = _products(model)
    if holes < 0 or abs(target) > LARGEST or not 0.0 <= weight <= LARGEST:
        return math.nan, Verdict.UNSEEN
    prediction = _predict(model, linear)
    if outputs:
        results[Output.PREDICTION.value] = prediction
        if outputs > 1:
            _describe(model, prediction, results, outputs)
    if target != target or not weight or core.frozen:
        return prediction, Verdict.UNSEEN
    if holes or core.awaited:
        adopt_first_values(model, holes)
        linear, square = _products(model)
        _predict(model, linear)  # rules keep work from predicting, and `x` may have moved
    verdict = vet(model, target) if guard_of(model).active else Verdict.ORDINARY
    if verdict == Verdict.ORDINARY:
        noise_share = _learn(model, target, target - prediction, weight, square)
        calibrate(model, prediction, target - prediction, noise_share)
        remember(model, target, holes)
        if outputs > Output.DRIFT.value:
            results[Output.DRIFT.value] = drift_of(model).last == core.learned
    else:
        _set_aside(model, verdict)
        if outputs > Output.SPIKE.value:
            results[Output.SPIKE.value] = 1.0
    return prediction, verdict


@kernel
def _set_aside(model: Model, verdict: Verdict) -> None:
    core = core_of(model)
    core.learned += 1.0
    core.spikes += 1.0
    if verdict == Verdict.RESCALED:
        for i in range(1, model.width):
            if suspects_of(model).withdrawn[i]:
                core.mean[i] = row_of(model).x[i]
                if whitening_of(model).active:
                    whitening_of(model).pivot[i] = row_of(model).fit_intercept * core.mean[i]
        if scales_of(model).active:
            rescale(model)
        elif row_of(model).rule == Rule.RLS.value:
            release_suspects(model)
        if row_of(model).rule == Rule.ADAPTIVE.value:
            withdraw_adaptive(model)
        if evidence_of(model).active:
            restart_stages(model, 1.0)
