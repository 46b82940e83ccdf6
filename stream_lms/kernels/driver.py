"""What happens to a row, whoever calls and however many rows: it is predicted, then learned."""

from __future__ import annotations

import math

from .core import LARGEST, Memo, Rule, bounded, core_of, row_of
from .horizon import as_it_was, keep_copy, past_of
from .inputs.moments import track_moments
from .inputs.outliers import jumps_of, track_jumps
from .inputs.sparse import learn_rest, rest_of
from .inputs.vetting import is_unusual, vet
from .jit import inlined, kernel
from .jit.lanes import Vector, larger, root, smaller
from .jit.state import Model
from .monitoring.intervals import calibrate
from .monitoring.scores import score, scores_of
from .monitoring.stages import is_resting, observe, race
from .prediction import (
    Output,
    describe,
    linear_parts,
    linear_parts_again,
    predict,
    read,
    recollect,
    take_notes,
)
from .rules.ensemble import learn_ensemble
from .rules.lms import learn_gradient
from .rules.losses import curvature, is_possible, slope
from .rules.rls import learn_rls
from .rules.terms import asks_for_search, learn_terms, terms_of
from .tuning.drift import drift_of, has_drifted, note_drift
from .tuning.ridge import ridge_of, tune_ridge
from .tuning.rivals import rivals_of
from .tuning.sensitivity import follow, sensitivity_of
from .tuning.step_size import steer, step_settings_of


@inlined
def drive_row(
    model: Model,
    values: Vector,
    target: float,
    weight: float,
    memo: Vector,
    results: Vector,
    outputs: int,
) -> float:
    """Predict a row and then learn it. A bad value gives NaN, and changes nothing.

    So does a row that must wait for a search for terms, but for asking for it.
    The target is judged by the prediction that was served: that of `memo` unless it is blank.
    """
    row, core, is_labelled, shown = row_of(model), core_of(model), target == target, outputs
    served = row.memo
    if is_labelled and memo[Memo.ROWS.value] > 0.0:
        served = memo
    elif is_labelled and past_of(model).active:
        served, shown = row.earlier_memo, 0
        recollect(as_it_was(model), values, served, results, outputs)
    holes, is_far = read(model, values)
    if holes < 0 or not (is_possible(model, target) and 0.0 <= weight <= LARGEST):
        return math.nan
    learns = is_labelled and weight > 0.0 and not core.frozen
    if learns and asks_for_search(model):
        return math.nan
    fitted, rest = linear_parts(model)
    prediction = predict(model, fitted + rest, row.memo)
    if is_labelled or outputs:
        take_notes(model, row.memo)
        describe(model, prediction, row.memo, results, shown)
    if learns:
        drifts, far, is_admitted = drift_of(model).count, 0, True
        if past_of(model).active:
            keep_copy(model)
        scores_of(model).delay = larger(core.learned + 1.0 - served[Memo.ROWS.value], 0.0)
        if is_unusual(model, holes, is_far, target, row.memo[Memo.FORECAST.value]):
            far, is_admitted = vet(model, values, target)
            fitted, rest = linear_parts_again(model)
        if is_admitted:
            _learn(model, target - core.target_origin, fitted, rest, weight, served)
        elif terms_of(model).active:
            learn_terms(model, 0.0, 0.0, served)
        score(model, target, served, is_admitted)
        if outputs > Output.DRIFT.value:
            results[Output.DRIFT.value] = drift_of(model).count - drifts
            results[Output.SPIKE.value] = jumps_of(model).holding if far else 0.0
            results[Output.FAR.value] = far
    return served[Memo.ORIGIN.value] + served[Memo.PREDICTION.value]


@inlined
def _relative(model: Model, weight: float) -> float:
    """Where a model chooses its own step or ridge, only the ratios of sample weights count."""
    core = core_of(model)
    if weight == core.usual_weight:
        return 1.0
    core.usual_weight += (weight - core.usual_weight) / smaller(core.age + 1.0, 1000.0)
    return weight / larger(core.usual_weight, 1e-3 * weight)


@inlined
def _learn(
    model: Model, target: float, fitted: float, rest: float, weight: float, served: Vector
) -> None:
    row, settings, noise_share = row_of(model), step_settings_of(model), 1.0
    error, missed = target - (fitted + rest), target - served[Memo.PREDICTION.value]
    relative = weight if settings.step else _relative(model, weight)
    track_moments(model, target - rest)
    if row.rule == Rule.GRADIENT.value:
        influence = learn_gradient(model, target, fitted + rest, relative)
    elif row.rule == Rule.ENSEMBLE.value:
        influence = error
        learn_ensemble(model, target - rest, relative, target - served[Memo.FORECAST.value], served)
        if terms_of(model).active:
            learn_terms(model, target, relative, served)
    else:
        noise_share = learn_rls(model, target - rest, error, weight)
        # A row that the fit absorbs whole, as the first ones are, can have any error at all.
        influence = error * smaller(root(2.0 * noise_share), 1.0)
        missed *= root(noise_share)
        if ridge_of(model).active:
            tune_ridge(model)
    if rest_of(model).active and not (settings.step or is_resting(model)):
        learn_rest(model, influence, relative, 1.0 / curvature(model, error))
    if sensitivity_of(model).active:
        _watch(model, fitted, rest, bounded(influence), missed, served)
    if jumps_of(model).active:
        track_jumps(model, target)
    if served[Memo.ROWS.value] > 1.0 and noise_share:
        calibrate(model, served, missed)
    core_of(model).age += 1.0


@kernel
def _watch(
    model: Model, fitted: float, rest: float, influence: float, missed: float, served: Vector
) -> None:
    shift, guess = follow(
        model, core_of(model).target_origin + fitted + rest + influence, influence
    )
    if step_settings_of(model).auto_step and not is_resting(model):
        felt = influence
        if scores_of(model).delay:
            felt = bounded(slope(model, missed) / curvature(model, missed))
        steer(model, influence, felt, served)
    if rivals_of(model).active:
        race(model, missed, served)
    if row_of(model).diagnose:
        observe(model, fitted + influence, influence, shift)
    if has_drifted(model, influence, guess):
        note_drift(model)
