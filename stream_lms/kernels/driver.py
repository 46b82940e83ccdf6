"""What happens to a row, whoever calls and however many rows: it is predicted, then learned."""

from __future__ import annotations

import math
from enum import IntEnum

from .core import LARGEST, Memo, Rule, bounded, core_of, row_of
from .horizon import as_it_was, keep_copy, past_of
from .inputs.moments import gaps_of, note_gaps, read_row, track_moments
from .inputs.outliers import (
    FAR,
    admit_features,
    admit_target,
    has_far_features,
    hold_back,
    is_far_target,
    jumps_of,
    suspects_of,
    track_jumps,
)
from .inputs.scaling import whitening_of
from .inputs.sparse import learn_rest, overlap_of, predict_rest, rest_of
from .jit import inlined, kernel
from .jit.lanes import Vector, copy, dot, fill, larger, root, smaller
from .jit.state import Model
from .monitoring.intervals import calibrate, error_variance, margins, note_interval
from .monitoring.scores import note_baselines, score, scores_of
from .monitoring.stages import is_resting, observe, progress_of, race, restart_stages
from .rules.ensemble import learn_ensemble, note_terms
from .rules.givens import leverage
from .rules.lms import learn_gradient
from .rules.losses import curvature, slope
from .rules.rls import learn_rls, predict_rls
from .rules.terms import asks_for_search, correction, learn_terms, terms_of
from .tuning.drift import drift_of, has_drifted
from .tuning.ridge import ridge_of, tune_ridge
from .tuning.rivals import note_rivals, rivals_of
from .tuning.sensitivity import evidence_of, follow, sensitivity_of
from .tuning.step_size import note_sensitivities, steer, step_settings_of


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
    has_memo = is_labelled and memo[Memo.ROWS.value] > 0.0
    served = memo if has_memo else row.memo
    if is_labelled and past_of(model).active and not has_memo:
        _recollect(as_it_was(model), values, results, outputs)
        served, shown = row.earlier_memo, 0
    holes, is_far = _read(model, values)
    if holes < 0 or abs(target) > LARGEST or not 0.0 <= weight <= LARGEST:
        return math.nan
    if is_labelled and weight and not core.frozen and asks_for_search(model):
        return math.nan
    fitted, rest = _predict(model)
    added = correction(model, fitted + rest)
    if is_labelled or outputs:
        _note(model, fitted + rest, added, row.memo)
        if shown:
            _describe(model, row.memo, results, shown)
    if not is_labelled:
        return core.target_origin + (fitted + rest + terms_of(model).share * added)
    prediction = served[Memo.ORIGIN.value] + served[Memo.PREDICTION.value]
    if not weight or core.frozen:
        return prediction
    if past_of(model).active:
        keep_copy(model)
    scores_of(model).delay = core.learned + 1.0 - served[Memo.ROWS.value]
    far, is_learned, drifts = 0, True, drift_of(model).count
    if (
        holes
        or gaps_of(model).awaited
        or not core.age
        or (
            jumps_of(model).active
            and _is_suspect(model, is_far, target - core.target_origin, fitted + rest)
        )
    ):
        far, is_learned = _vet(model, values, target)
        fitted, rest = _predict_again(model)
    if is_learned:
        _learn(model, target - core.target_origin, fitted, rest, weight, served)
    elif terms_of(model).active:
        learn_terms(model, 0.0, 0.0, served)
    score(model, target, served, is_learned)
    if outputs > Output.DRIFT.value:
        results[Output.DRIFT.value] = drift_of(model).count - drifts
        results[Output.SPIKE.value] = jumps_of(model).holding if far else 0.0
        results[Output.FAR.value] = far
    return prediction


@inlined
def _read(model: Model, values: Vector) -> tuple[int, bool]:
    holes = read_row(model, values)
    is_far = jumps_of(model).active and has_far_features(model)
    if is_far:
        hold_back(model, False)
    return holes, is_far


@inlined
def _predict(model: Model) -> tuple[float, float]:
    """What the block's rule and the rest each add to the target's origin."""
    x, rest = row_of(model).x, 0.0
    if overlap_of(model).active:
        rest = dot(overlap_of(model).weights, x, model.width)
        if rest_of(model).active:
            rest += predict_rest(model)
    if row_of(model).rule == Rule.RLS.value:
        return predict_rls(model), rest
    return dot(core_of(model).weights, x, model.width), rest


@inlined
def _note(model: Model, forecast: float, added: float, memo: Vector) -> None:
    prediction = forecast + terms_of(model).share * added
    memo[Memo.FORECAST.value], memo[Memo.CORRECTION.value] = forecast, added
    memo[Memo.ROWS.value] = core_of(model).learned + 1.0
    memo[Memo.PREDICTION.value], memo[Memo.ORIGIN.value] = prediction, core_of(model).target_origin
    note_baselines(model, memo)
    note_interval(model, memo)
    if rivals_of(model).active:
        note_rivals(model, memo)
    if row_of(model).rule == Rule.ENSEMBLE.value:
        note_terms(model, memo)
    elif step_settings_of(model).auto_step:
        note_sensitivities(model, memo)


@kernel
def _predict_again(model: Model) -> tuple[float, float]:
    fitted, rest = _predict(model)
    if step_settings_of(model).auto_step:
        note_sensitivities(model, row_of(model).memo)
    return fitted, rest


@kernel
def _recollect(then: Model, values: Vector, results: Vector, outputs: int) -> None:
    if _read(then, values)[0] >= 0:
        fitted, rest = _predict_again(then)
        _note(then, fitted + rest, correction(then, fitted + rest), row_of(then).earlier_memo)
        if outputs:
            _describe(then, row_of(then).earlier_memo, results, outputs)


@inlined
def _describe(model: Model, memo: Vector, results: Vector, outputs: int) -> None:
    prediction = memo[Memo.ORIGIN.value] + memo[Memo.PREDICTION.value]
    results[Output.PREDICTION.value] = prediction
    if outputs > 1:
        _describe_doubt(model, prediction, memo, results, outputs)


@kernel
def _describe_doubt(
    model: Model, prediction: float, memo: Vector, results: Vector, outputs: int
) -> None:
    """Least squares also knows how far off its weights may be for this row."""
    doubt = 1.0 + (leverage(model) if row_of(model).rule == Rule.RLS.value else 0.0)
    below, above = margins(model, memo)
    results[Output.LOWER.value] = prediction - below * root(doubt)
    results[Output.UPPER.value] = prediction + above * root(doubt)
    if outputs > Output.MEAN_BASELINE.value:
        known = 0.0 if core_of(model).learned else math.nan
        results[Output.MEAN_BASELINE.value] = known + memo[Memo.MEAN_BASELINE.value]
        results[Output.PREVIOUS_BASELINE.value] = known + memo[Memo.PREVIOUS_BASELINE.value]
        results[Output.STAGE.value] = progress_of(model).stage
        results[Output.VARIANCE.value] = error_variance(model) * doubt
        results[Output.DRIFT.value] = results[Output.SPIKE.value] = results[Output.FAR.value] = 0.0


@inlined
def _is_suspect(model: Model, is_far: bool, target: float, prediction: float) -> bool:
    return (
        is_far or jumps_of(model).holding > 0.0 or is_far_target(model, target, target - prediction)
    )


@kernel
def _error(model: Model, target: float) -> float:
    fitted, rest = _predict_again(model)
    return target - core_of(model).target_origin - (fitted + rest)


@kernel
def _vet(model: Model, values: Vector, target: float) -> tuple[int, bool]:
    """Settle what the rule sees of an unusual row. Returns `Output.FAR`, and whether it does."""
    core, jumps, far = core_of(model), jumps_of(model), 0
    holes = read_row(model, values)
    prior = overlap_of(model).weights if overlap_of(model).active else core.weights
    if not (jumps.active and core.age):
        note_gaps(model, holes, jumps.active, prior)
        if jumps.active and row_of(model).fit_intercept and not _error(model, 0.0):
            jumps.home = core.target_origin = target
        return 0, True
    as_given, origin = _error(model, target), core.target_origin
    hold_back(model, True)
    as_held = _error(model, target)
    error = as_given if abs(as_given) < abs(as_held) else as_held
    if is_far_target(model, target - origin, error):
        far = -1
        if not admit_target(model, target, error):
            jumps.spikes, jumps.holding = jumps.spikes + 1.0, 1.0
            return far, False
        if core.target_origin != origin and core.target_origin != jumps.home:
            _note_drift(model)
    copy(suspects_of(model).face, row_of(model).x, model.width)
    note_gaps(model, holes, True, prior)
    hold_back(model, True)
    feature = admit_features(model, abs(as_given) > FAR * abs(as_held))
    jumps.spikes += jumps.holding
    return far or feature, True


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
        influence = learn_gradient(model, target, error, relative)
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
        _watch(model, target, fitted, bounded(influence), missed, served)
    if jumps_of(model).active:
        track_jumps(model, target)
    if served[Memo.ROWS.value] > 1.0 and noise_share:
        calibrate(model, served, missed)
    core_of(model).age += 1.0


@kernel
def _watch(
    model: Model, target: float, fitted: float, influence: float, missed: float, served: Vector
) -> None:
    shift, guess = follow(model, core_of(model).target_origin + target, influence)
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
        _note_drift(model)


@kernel
def _note_drift(model: Model) -> None:
    """Count it, and let every mean over "the rows so far" start again. The weights stay."""
    drift_of(model).count += 1.0
    drift_of(model).last = core_of(model).learned + 1.0
    evidence_of(model).age = whitening_of(model).updates = 0.0
    if sensitivity_of(model).active:
        fill(sensitivity_of(model).probe, 0.0, model.width)
    restart_stages(model)
