"""Why the loss is what it is: its parts, the baselines, and checks on the residuals."""

import numpy as np
import pytest

from stream_lms import L1Regressor, LMSRegressor, RLSRegressor
from tests.estimators.staged import textbook, watch
from tests.estimators.streams import base_stream, every_kind, make


@pytest.mark.parametrize(
    ("template", "first_row"),
    [
        (textbook(0.02), 50),
        (textbook(0.004), 50),
        (textbook(0.004, momentum=0.8), 50),
        (textbook(0.02, l2=0.3), 100),
        (LMSRegressor(step=0.015), 100),
        (LMSRegressor(), 100),
        (L1Regressor(step=0.01), 400),
        (RLSRegressor(), 50),
        (RLSRegressor(forgetting=0.97), 50),
        (RLSRegressor(l2=100), 50),
    ],
)
def test_the_parts_agree_with_many_simulated_runs(template, first_row):
    rng, optimum, runs = np.random.default_rng(0), np.ones(8), 100
    errors, said = np.zeros((runs, 4, 9)), np.zeros((runs, 4, 3))
    for run in range(runs):
        model = template.clone()
        if getattr(model, "scale", False):  # runs must share the target that it may start from
            model.learn_many(np.zeros((1, 8)), np.zeros(1))
        for check, rows in enumerate(first_row * np.array([1, 1, 2, 4])):
            X = rng.standard_normal((rows, 8))
            model.learn_many(X, X @ optimum + rng.standard_normal(rows))
            errors[run, check] = model.intercept, *(list(model.weights.values()) - optimum)
            found = model.diagnostics
            said[run, check] = found.bias_squared, found.variance, found.noise
    assert found.loss == pytest.approx(said[-1, -1].sum())
    truth = np.column_stack([(errors.mean(0) ** 2).sum(1), errors.var(0).sum(1), np.ones(4)])
    matters = truth > 0.05 * truth.sum(axis=1, keepdims=True)
    assert np.abs(np.log((said.mean(0) / truth)[matters])).max() < np.log(1.5)


@every_kind
def test_the_baselines_are_the_targets_variance_and_twice_that(kind):
    X, clean, noise = base_stream()
    found = watch(make(kind), X, clean + noise, every=4000)[-1]
    assert found.mean_baseline_loss == pytest.approx(6.26, rel=0.25)
    assert found.previous_baseline_loss == pytest.approx(12.52, rel=0.25)
    assert found.loss == pytest.approx(0.01, rel=0.25)


def mixed_features(rows, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.standard_normal((rows, 3)),
            rng.random(rows) < 0.1,
            100 + rng.exponential(size=rows),
            rng.integers(3, size=rows),
            np.ones(rows),
            1.7e9 + np.arange(rows),
        ]
    )
    return X, X[:, :6] @ [1, -2, 0.5, 1, 1, 1], rng.standard_normal(rows)


@every_kind
@pytest.mark.parametrize("seed", range(3))
class TestResiduals:
    @pytest.mark.parametrize("uneven", [False, True])
    def test_a_right_model_is_left_in_peace(self, kind, seed, uneven):
        X, clean, noise = mixed_features(5000, seed)
        seen = watch(make(kind), X, clean + noise * (abs(X[:, 0]) if uneven else 1), every=1000)
        assert {(found.residual_mean_is_zero, found.needs_basis) for found in seen} == {(True, ())}

    @pytest.mark.parametrize(
        "curve", [lambda x: 0.4 * x**2, lambda x: 5 * x**2, lambda x: 0.3 * x**3]
    )
    def test_a_missing_power_is_named(self, kind, seed, curve):
        X, clean, noise = mixed_features(5000, seed)
        model = make(kind)
        found = watch(model, X, clean + noise + curve(X[:, 1]), every=5000)[-1]
        if kind == "AdaptiveRegressor":  # it adds the curve itself
            assert found.needs_basis == () and any("x[1]" in name for name in model.terms)
        else:
            assert found.needs_basis == (1,)
            assert found.advice.endswith("Polynomial(3, on=[1]) | model")


@pytest.mark.parametrize("build", [LMSRegressor, RLSRegressor])
def test_a_missing_intercept_leaves_a_mean(build):
    X, clean, noise = base_stream()
    found = watch(build(fit_intercept=False), X, clean + noise, every=4000)[-1]
    assert not found.residual_mean_is_zero
    assert found.needs_basis == ()
    assert "fit_intercept=True" in found.advice
