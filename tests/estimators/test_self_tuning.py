"""`step="auto"` and `l2="auto"` against the best constant in hindsight."""

import numpy as np
import pytest

from stream_lms import L1Regressor, LMSRegressor, RLSRegressor
from stream_lms.errors import UserError
from tests.estimators import staged
from tests.estimators.streams import TRUE_WEIGHTS, base_stream, rms

gradient_kinds = pytest.mark.parametrize("build", [LMSRegressor, L1Regressor])


@pytest.mark.parametrize(
    ("kind", "overall", "last_quarter"),
    [("plain", 0.4, 1), ("correlated", 0.4, 1), ("abrupt", 0.6, 1), ("gradual", 0.65, 1.15)],
)
def test_the_automatic_step_beats_every_constant_one(kind, overall, last_quarter):
    streams = [staged.simulate(kind, seed) for seed in range(11)]
    ratios = np.median([staged.excess_ratios(LMSRegressor(), s) for s in streams], axis=0)
    assert ratios[0] <= overall
    assert ratios[1] <= last_quarter


@gradient_kinds
@pytest.mark.parametrize(
    "options", [{}, {"momentum": 0.9}, {"scale": False}, {"fit_intercept": False}, {"l2": 1e-6}]
)
def test_the_step_anneals_to_near_least_squares(build, options):
    X, clean, noise = base_stream(10_000)
    model = build(**options)
    model.learn_many(X, clean - 3 + noise)
    assert rms(model.predict_many(X) - (clean - 3)) < 3 * 0.1 * np.sqrt(5 / len(X))


@gradient_kinds
@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_only_the_ratios_of_sample_weights_matter(build, size):
    X, clean, noise = base_stream(1000)
    w = np.random.default_rng(0).uniform(0.5, 2, len(X))
    plain, sized = (build().predict_learn_many(X, clean + noise, w * unit) for unit in (1, size))
    np.testing.assert_allclose(sized, plain, atol=1e-6)


def test_a_wandering_level_is_followed_without_shaking_the_slopes():
    X, clean, noise = base_stream(10_000)
    level = np.random.default_rng(1).normal(0, 0.1, len(X)).cumsum()
    model = LMSRegressor()
    errors = model.predict_learn_many(X, clean + level + noise) - (clean + level + noise)
    kalman = 0.1 * (1 + np.sqrt(5)) / 2
    assert rms(errors[2000:]) < 1.05 * kalman
    np.testing.assert_allclose(list(model.weights.values()), TRUE_WEIGHTS, atol=0.03)


@pytest.mark.parametrize("seed", range(10))
def test_an_idle_clock_costs_little(seed):
    X, clean, noise = base_stream(seed=seed)
    X = np.column_stack([X, 1.7e9 + np.arange(len(X))])
    errors = LMSRegressor().predict_learn_many(X, clean + 10 * noise) - clean
    assert rms(errors[2000:]) < 0.15


@gradient_kinds
def test_no_young_model_makes_a_wild_prediction(build):
    X, clean, noise = base_stream(20 * 2000)
    model = build()
    model.bank.add_features(range(4))
    model.bank.add_slots(1999)
    predictions = model.bank.run(X, clean + noise, slots=np.arange(len(X)) % 2000)[:, 0]
    assert np.abs(predictions - clean).max() < 10 * clean.std()


@gradient_kinds
def test_a_wild_value_of_a_useless_feature_does_not_wreck_its_prediction(build):
    X, clean, noise = base_stream()
    model = build()
    model.learn_many(np.column_stack([X, np.roll(noise, 7)]), clean + noise)
    assert model.predict_one({4: 1e6}) == pytest.approx(3, abs=0.2)
    assert model.predict_one({0: 100.0}) == pytest.approx(103, rel=0.01)


def test_a_whitened_ridge_is_the_closed_form():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 5)) + 3 * rng.standard_normal((30_000, 1))
    y = X @ [1, -1, 2, 0, 1] + rng.standard_normal(len(X))
    model, Z = LMSRegressor(l2=0.1), (X - X.mean(0)) / X.std(0)
    model.learn_many(X, y)
    expected = np.linalg.solve(Z.T @ Z / len(Z) + 0.1 * np.eye(5), Z.T @ y / len(Z)) / X.std(0)
    np.testing.assert_allclose(list(model.weights.values()), expected, atol=0.02)


def test_a_model_goes_on_learning_through_changes_of_its_settings():
    X, clean, noise = base_stream()
    model = LMSRegressor()
    changes = [("l1", 0.1), ("l1", 0.0), ("l2", "auto"), ("l2", 0.0)]
    for name, value in [
        *changes,
        ("step", 0.01),
        ("step", "auto"),
        ("step", 0.01),
        ("step", "auto"),
    ]:
        model.learn_many(X, noise)
        setattr(model, name, value)
    model.learn_many(X, clean + noise)
    assert model.diagnostics.l2 == 0
    np.testing.assert_allclose(list(model.weights.values()), TRUE_WEIGHTS, atol=0.02)


@pytest.mark.parametrize(
    ("build", "strengths"),
    [
        (RLSRegressor, np.geomspace(0.1, 1e4, 11)),
        (LMSRegressor, [0, *np.geomspace(0.003, 10, 8)]),
        (L1Regressor, [0, *np.geomspace(0.003, 10, 8)]),
        (lambda l2: LMSRegressor(step=0.01, l2=l2), [0, *np.geomspace(0.003, 10, 8)]),
    ],
)
@pytest.mark.parametrize(("width", "signal"), [(40, 0.1), (40, 1), (10, 10)])
def test_the_automatic_ridge_is_as_good_as_the_best(build, strengths, width, signal):
    def ratio(rng):
        X = rng.standard_normal((1000, width))
        y = X @ rng.normal(0, np.sqrt(signal / width), width) + rng.standard_normal(len(X))
        auto, *fixed = (
            rms(build(l2=l2).predict_learn_many(X, y) - y) for l2 in ("auto", *strengths)
        )
        return (auto / min(fixed)) ** 2

    assert np.mean([ratio(np.random.default_rng(seed)) for seed in range(5)]) <= 1.03


def test_rls_with_an_automatic_ridge_is_ridge_at_the_strength_it_reports():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 50))
    y = X @ rng.normal(0, 0.2, 50) + rng.standard_normal(len(X))
    model = RLSRegressor(l2="auto", fit_intercept=False)
    model.learn_many(X, y)
    ridge = model.diagnostics.l2
    assert ridge == pytest.approx(1 / 0.2**2, rel=0.5)  # the noise's variance over the weights'
    expected = np.linalg.solve(X.T @ X + ridge * np.eye(50), X.T @ y)
    np.testing.assert_allclose(list(model.weights.values()), expected, atol=1e-9)


@pytest.mark.parametrize("option", [{"window": 50}, {"process_noise": 0.1}])
def test_an_automatic_ridge_refuses_what_it_cannot_keep_exact(option):
    with pytest.raises(UserError, match="auto"):
        RLSRegressor(l2="auto", **option)
