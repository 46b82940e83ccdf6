"""Stages, drift and advice, against streams whose truth is known."""

import math
from dataclasses import astuple
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms import L1Regressor, LMSRegressor, RLSRegressor
from stream_lms.errors import UserError
from tests.estimators import staged
from tests.estimators.staged import balanced_accuracy, stage_names, textbook, watch, without_cases
from tests.estimators.streams import base_stream, every_kind, make, rms


def judged(kinds, seeds, widths):
    streams = [staged.simulate(kind, seed, widths, 20_000) for kind in kinds for seed in seeds]
    said = [stage_names(watch(textbook(s.step), s.X, s.y)) for s in streams]
    return np.concatenate([staged.true_stages(s) for s in streams]), np.concatenate(said)


def flipping(rows=8000, width=10, seed=0):
    """Halfway, every weight changes sign."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, width))
    clean = X @ rng.standard_normal(width) * np.where(np.arange(rows) < rows // 2, 1, -1) + 3
    return X, clean, 0.5 * rng.standard_normal(rows)


def history(seen):
    return [stage for stage, _ in groupby(found.stage for found in seen)]


def test_a_fixed_steps_stage_and_case_are_the_true_ones():
    truth, said = judged(staged.KINDS[:-1], range(4), (2, 40))
    near = without_cases(truth) == "II"
    assert set(truth) == {"", *staged.NAMES}
    assert balanced_accuracy(without_cases(truth), without_cases(said)) >= 0.97
    assert balanced_accuracy(truth[near], said[near]) >= 0.95


def test_the_stage_follows_a_wandering_optimum():
    truth, said = judged(["gradual"], range(10), (4, 40))
    assert balanced_accuracy(without_cases(truth), without_cases(said)) >= 0.8


def test_a_wide_model_finds_its_stage_without_a_matrix():
    truth, said = judged(["plain", "abrupt"], range(2), (80, 120))
    assert balanced_accuracy(without_cases(truth), without_cases(said)) >= 0.85
    model = textbook(0.001)
    model.learn_many(np.ones((1, 500)), np.ones(1))
    assert model.bank.state.size < 30 * 512


@pytest.mark.parametrize(
    "model",
    [
        *(make(kind) for kind in ("LMSRegressor", "L1Regressor", "AdaptiveRegressor")),
        LMSRegressor(step=0.005),
        LMSRegressor(step=0.001, momentum=0.8),
        LMSRegressor(step=0.005, l2=0.01),
        LMSRegressor(l1=0.01),
        L1Regressor(step=0.005),
        RLSRegressor(forgetting=0.99),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_rule_goes_through_the_stages_and_back_on_drift(model):
    X, clean, noise = flipping(12_000)
    seen = watch(model, X * np.geomspace(1e-3, 1e3, 10) + 1e4, clean + noise, every=40)
    assert history(seen) == ["I", "II", "III"] * 2
    assert seen[-1].drifts == 1
    assert 6000 < seen[-1].last_drift <= 6100


def test_rls_that_never_forgets_is_told_so_after_a_drift():
    X, clean, noise = flipping()
    found = watch(RLSRegressor(), X, clean + noise, every=1000)[4]
    assert found.stage == "I"
    assert "AdaptiveRegressor()" in found.advice


@every_kind
def test_rounding_error_is_no_drift(kind):
    X, clean, _ = base_stream(20_000)
    model = make(kind)
    model.learn_many(X * np.linspace(1, 30, len(X))[:, None] ** [1, 0, 0, 0], clean - X[:, 0])
    assert (model.diagnostics.drifts, model.diagnostics.stage) == (0, "III")


@every_kind
def test_a_steady_stream_with_heavy_tails_has_no_drift(kind):
    X, clean, _ = base_stream(50_000)
    model = make(kind)
    model.learn_many(X, clean + np.random.default_rng(0).standard_t(4, len(X)))
    assert (model.diagnostics.drifts, model.diagnostics.stage) == (0, "III")


def test_louder_noise_is_no_drift_for_a_fixed_step():
    X, clean, noise = base_stream(12_000)
    noise[6000:] *= 3
    seen = watch(LMSRegressor(step=0.002), X, clean + noise)
    assert history(seen) == ["I", "II", "III"]
    assert seen[-1].drifts == 0
    assert seen[-1].noise == pytest.approx(0.09, rel=0.15)


def test_following_the_advice_beats_keeping_the_step():
    X, clean, noise = flipping(20_000)
    X, clean, y = X[:10_000], clean[:10_000], (clean + noise)[:10_000]
    advised, errors, advice = LMSRegressor(step=0.0005), [], []
    for start in range(0, len(y), 200):
        rows = slice(start, start + 200)
        errors.append(advised.predict_learn_many(X[rows], y[rows]) - clean[rows])
        advice.append(advised.diagnostics.advice)
        if start < 2000:
            advised.step = advised.diagnostics.suggested_step
    kept = LMSRegressor(step=0.0005).predict_learn_many(X, y) - clean
    assert rms(errors) < 0.6 * rms(kept)
    assert "larger step" in advice[0]
    assert "lower the step" in advice[-1]


def test_bad_scaling_is_case_2_and_the_advice_names_the_cure():
    X, clean, noise = base_stream()
    model = LMSRegressor(step=0.01, scale=False)
    model.learn_many(X * [1, 1, 1, 0.05], clean + noise)
    found = model.diagnostics
    assert (found.stage, found.case) == ("II", 2)
    assert "scale=True" in found.advice


@pytest.mark.parametrize("build", [LMSRegressor, L1Regressor])
@pytest.mark.parametrize("step", ["auto", 0.005])
def test_early_stop_freezes_in_stage_three_and_wakes_on_drift(build, step):
    X, clean, noise = flipping(12_000)
    model, y, weights = build(step=step, early_stop=True), clean + noise, []
    for rows in np.split(np.arange(len(y)), [4000, 6000, 11_000]):
        model.learn_many(X[rows], y[rows])
        weights.append(model.weights)
    assert weights[0] == weights[1] != weights[2] == weights[3]
    assert "stopped" in model.diagnostics.advice
    assert rms(model.predict_many(X[6000:]) - clean[6000:]) < 0.2


def test_early_stop_needs_diagnostics():
    with pytest.raises(UserError, match="diagnose=True"):
        LMSRegressor(early_stop=True, diagnose=False)


@every_kind
def test_diagnostics_change_no_prediction(kind):
    X, clean, noise = flipping()
    on, off = make(kind), make(kind, diagnose=False)
    assert np.array_equal(*(model.predict_learn_many(X, clean + noise) for model in (on, off)))
    assert "diagnose=True" in off.diagnostics.advice


@every_kind
def test_a_new_model_claims_nothing(kind):
    found = make(kind).diagnostics
    assert (found.stage, found.drifts, found.last_drift) == ("I", 0, None)
    assert math.isnan(found.rho)
    assert math.isnan(found.loss)


@pytest.mark.parametrize("model", [LMSRegressor(), LMSRegressor(step=0.01), RLSRegressor()])
def test_a_new_feature_is_judged_with_the_rest(model):
    X, clean, noise = base_stream(8000)
    model.learn_many(X[:100, :2], (clean + noise - X[:, 2:] @ [0.5, 1])[:100])
    model.learn_many(X[100:], (clean + noise)[100:])
    assert model.diagnostics.stage == "III"
    assert model.diagnostics.noise == pytest.approx(0.01, rel=0.3)


sizes = st.sampled_from([0.0, 1e-200, 1e-90, 1e-8, 1.0, 1e8, 1e90])
extreme_models = st.sampled_from(
    [
        LMSRegressor(),
        LMSRegressor(scale=False),
        LMSRegressor(l2="auto", momentum=0.5),
        LMSRegressor(step=0.01),
        LMSRegressor(step=0.01, scale=False, l2="auto"),
        L1Regressor(0.9),
        L1Regressor(step=0.01, scale=False),
        RLSRegressor(l2="auto"),
    ]
)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, max_examples=200)
@given(extreme_models, st.lists(st.tuples(sizes, sizes), min_size=1, max_size=3), st.booleans())
def test_no_size_of_data_leaves_a_figure_that_is_not_a_number(template, stretches, noisy):
    model, (X, clean, noise) = template.clone(), base_stream(300)
    for features, target in stretches:
        predictions = model.predict_learn_many(X * features, (clean + noisy * noise) * target)
        assert np.isfinite(predictions).all()
        found = model.diagnostics
        if not math.isnan(found.rho):
            assert np.isfinite([v for v in astuple(found) if isinstance(v, float)]).all()
