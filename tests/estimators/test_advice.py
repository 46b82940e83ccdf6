"""Advice is followed as it is written, and must then help."""

import shlex
from copy import deepcopy

import numpy as np
import pytest

from stream_lms import L1Regressor, LMSRegressor
from stream_lms.basis import Polynomial
from stream_lms.estimators.insight.diagnosis import diagnose
from tests.estimators.staged import watch


def stream(rows=6000, seed=0, level=0.0, width=5):
    """Steady weights under noise of variance 1, and a level that takes steps of this size."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    return X, X.sum(axis=1) + rng.normal(size=rows) + rng.normal(0, level, rows).cumsum()


def loss(model, X, y):
    return np.mean((np.asarray(model.predict_learn_many(X, y)) - y) ** 2)


def pasted(model):
    """The settings at the end of the advice."""
    return eval(f"dict({model.diagnostics.advice.rpartition(' set ')[2]})")


def effect_of_advice(model, X, y):
    model.learn_many(X[:-2000], y[:-2000])
    advised = deepcopy(model)
    advised.mutate(pasted(model))
    return advised.step / model.step, loss(advised, X[-2000:], y[-2000:]) / loss(
        model, X[-2000:], y[-2000:]
    )


@pytest.mark.parametrize("build", [LMSRegressor, L1Regressor])
@pytest.mark.parametrize("seed", range(3))
def test_a_step_that_lags_behind_a_moving_level_is_raised(build, seed):
    model = build(step=0.01)
    change, effect = effect_of_advice(model, *stream(seed=seed, level=0.3))
    assert change > 1 and effect < 0.9 and model.diagnostics.stage != "III"


@pytest.mark.parametrize("step", [0.1, 1.0, 100.0])
def test_a_step_that_adds_noise_is_lowered_even_from_where_it_is_capped(step):
    change, effect = effect_of_advice(LMSRegressor(step=step), *stream())
    assert change < 1 and effect < 0.95


def test_the_best_step_on_a_moving_level_is_not_lowered():
    X, y = stream(12_000, level=0.1)
    best = min(np.geomspace(0.003, 0.3, 9), key=lambda step: loss(LMSRegressor(step=step), X, y))
    seen = watch(LMSRegressor(step=best), X, y, every=500)[3:]
    assert np.mean([found.stage == "III" for found in seen]) < 0.2
    assert np.mean([found.suggested_step < best for found in seen]) < 0.2


def test_advice_for_a_horizon_is_about_the_errors_at_that_distance():
    rng = np.random.default_rng(0)
    X, y = stream()
    y += np.convolve(rng.normal(size=len(y)), np.ones(20), "same")  # forgotten after 20 rows
    assert effect_of_advice(LMSRegressor(step=0.03), X, y)[0] > 1
    change, effect = effect_of_advice(LMSRegressor(step=0.03, horizon=25), X, y)
    assert change < 1 and effect < 0.98


@pytest.mark.parametrize(("step", "sign"), [(1e-4, 1), (3.0, -1)])
def test_advice_helps_a_poisson_model(step, sign):
    X = stream()[0]
    y = np.random.default_rng(1).poisson(np.exp(3 + 0.2 * X.sum(axis=1)))
    change, effect = effect_of_advice(LMSRegressor(step=step, loss="poisson"), X, y)
    assert np.sign(change - 1) == sign and effect < 0.98


def test_advice_about_one_step_is_not_given_for_the_next():
    model = LMSRegressor(step=0.01)
    model.learn_many(*stream(level=0.3))
    model.step = model.diagnostics.suggested_step
    assert model.diagnostics.suggested_step == model.step


@pytest.mark.parametrize("step", [0.01, 0.05, "auto"])
def test_early_stop_wakes_when_the_level_starts_to_creep(step):
    X, y = stream(12_000)
    y[6000:] += np.random.default_rng(1).normal(0, 0.03, 6000).cumsum()
    resting, awake = LMSRegressor(step=step, early_stop=True), LMSRegressor(step=step)
    for model in (resting, awake):
        model.learn_many(X[:6000], y[:6000])
    assert loss(resting, X[6000:], y[6000:]) < 1.05 * loss(awake, X[6000:], y[6000:])


def test_the_cure_for_bad_scaling_can_be_pasted():
    X, y = stream()
    X, model = X * [1, 1, 1, 1, 0.02], LMSRegressor(step=0.01, scale=False)
    before = loss(model, X, y)
    assert loss(model.clone(pasted(model)), X, y) < 0.7 * before


def test_a_basis_can_be_pasted_and_is_asked_for_once():
    X, y = stream(3000)
    y += np.abs(X[:, 1]) * 3
    model, rows = LMSRegressor(), [{f"x {j}": v for j, v in enumerate(x)} for x in X.tolist()]
    for x, target in zip(rows, y, strict=True):
        model.learn_one(x, target)
    before, cure = model.diagnostics, model.diagnostics.advice.partition("basis: ")[2]
    flags = diagnose(model.bank, 0, fields={"x 1"}).advice.partition("basis: ")[2]
    assert shlex.split(flags) == ["--basis", "x 1=poly:3"]
    assert diagnose(model.bank, 0, fields={"x 2"}).needs_basis == ()
    model.reset()
    pipeline = eval(cure, {"Polynomial": Polynomial, "model": model})
    for x, target in zip(rows, y, strict=True):
        pipeline.learn_one(x, target)
    assert model.diagnostics.loss < 0.5 * before.loss and model.diagnostics.needs_basis == ()


def test_the_command_line_gets_flags():
    model = LMSRegressor(step=0.002)
    model.learn_many(*stream())
    assert diagnose(model.bank, 0, fields=()).advice.endswith("set --step 0.001")
