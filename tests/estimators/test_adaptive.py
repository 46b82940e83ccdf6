"""What the default model must choose for itself, on streams whose best error is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from stream_lms import AdaptiveRegressor, RLSRegressor
from stream_lms.kernels.rules.ensemble import WIDEST
from tests.estimators.streams import TRUE_WEIGHTS, base_stream, rms

seeds = pytest.mark.parametrize("seed", range(3))


def errors_of(X, y, model=None):
    return (model or AdaptiveRegressor()).predict_learn_many(X, y) - y


def trained(X, y, w=1.0):
    model = AdaptiveRegressor()
    model.learn_many(X, y, w)
    return model


def autoregressive(rng, shape, *coefficients):
    """Noise of variance 1, fed back through the coefficients."""
    return lfilter([1], [1, *(-c for c in coefficients)], rng.standard_normal(shape), axis=0)


def linear_part(model, X):
    return model.intercept + X @ list(model.weights.values())


@seeds
def test_a_steady_stream_costs_little_more_than_least_squares(seed):
    X, clean, noise = base_stream(seed=seed)
    y = clean + 10 * noise
    assert rms(errors_of(X, y)[50:]) < 1.01 * rms(errors_of(X, y, RLSRegressor())[50:])


@pytest.mark.parametrize("signal", [0.05, 1.0, 100.0])
def test_the_ridge_is_near_the_one_that_the_prior_calls_for(signal):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 30))
    y = X @ rng.normal(0, np.sqrt(signal / 30), 30) + rng.standard_normal(600)
    bayes = errors_of(X, y, RLSRegressor(l2=30 / signal))
    assert rms(errors_of(X, y)[100:]) < 1.05 * rms(bayes[100:])


def test_a_signal_in_the_difference_of_two_near_copies_is_found():
    rng = np.random.default_rng(0)
    common, difference, noise = rng.standard_normal((3, 2000))
    X = np.column_stack([common, common + 0.003 * difference])
    assert rms(errors_of(X, difference + 0.1 * noise)[-1000:]) < 0.12


@pytest.mark.parametrize("feedback", [(0.5,), (0.95,), (1.0,), (1.5, -0.7)])
def test_correlated_noise_is_predicted_down_to_its_innovations(feedback):
    X, clean, _ = base_stream(6000)
    y = 10 * clean + autoregressive(np.random.default_rng(1), 6000, *feedback)
    assert rms(errors_of(X, y)[2000:]) < 1.05


def test_wandering_weights_are_tracked_like_the_best_forgetting():
    X, _, noise = base_stream(8000)
    weights = 0.01 * autoregressive(np.random.default_rng(1), X.shape, 1.0)
    y = (X * weights).sum(axis=1) + 3 * noise
    peers = [RLSRegressor(forgetting=f) for f in (0.9, 0.95, 0.97, 0.98, 0.99)]
    assert rms(errors_of(X, y)[500:]) < 1.03 * min(rms(errors_of(X, y, p)[500:]) for p in peers)


@seeds
def test_the_long_memory_returns_after_a_drift(seed):
    X, clean, noise = base_stream(9000, seed)
    clean[4000:] = 6 - clean[4000:]
    excess = AdaptiveRegressor().predict_learn_many(X, clean + noise) - clean
    assert rms(excess[4300:4500]) < 0.1
    assert rms(excess[7000:]) < 0.012


def test_stages_run_in_order_and_start_again_on_a_drift():
    X, clean, noise = base_stream(8000)
    clean[4000:] = 6 - clean[4000:]
    model, stages = AdaptiveRegressor(), []
    for start in range(0, 8000, 20):
        model.learn_many(X[start : start + 20], (clean + noise)[start : start + 20])
        stages.append(model.diagnostics.stage)
    for half in (stages[:200], stages[201:]):
        assert list(dict.fromkeys(half)) == ["I", "II", "III"]
    assert model.diagnostics.drifts == 1


def test_the_weights_give_the_prediction_for_rows_from_elsewhere_in_a_slow_stream():
    rng = np.random.default_rng(0)
    X = autoregressive(rng, (6000, 6), 0.999)
    model = trained(X, X.sum(axis=1) + autoregressive(rng, 6000, 0.9))
    np.testing.assert_allclose(model.predict_many(X), linear_part(model, X), atol=1e-9)


@seeds
@pytest.mark.parametrize("rows", [100, 3000])
def test_the_weights_give_the_prediction_beside_a_clock(seed, rows):
    X, clean, noise = base_stream(rows + 20, seed)
    X = np.column_stack([X, np.arange(len(X))])
    model = trained(X[:rows], (clean + noise)[:rows])
    np.testing.assert_allclose(model.predict_many(X), linear_part(model, X), atol=1e-9)


def test_the_level_is_in_the_intercept():
    X, clean, _ = base_stream(2000)
    level = autoregressive(np.random.default_rng(1), 2000, 1.0)
    model = trained(X, 10 * clean + level)
    np.testing.assert_allclose(model.predict_many(X), linear_part(model, X), atol=1e-9)
    assert model.intercept == pytest.approx(30 + level[-1], abs=0.5)


@pytest.mark.parametrize(("rows", "noise", "tolerance"), [(100, 0, 0.3), (1000, 0.1, 0.6)])
def test_a_well_determined_line_extrapolates(rows, noise, tolerance):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.random((rows, 1))
        model = trained(x, -3 * x[:, 0] + noise * rng.standard_normal(rows))
        assert model.predict_one({0: 10.0}) == pytest.approx(-30, abs=tolerance)


@pytest.mark.parametrize("fault", [1e4, -99999, 1e12])
@pytest.mark.parametrize("feature", [0, 4])
def test_a_faulty_value_does_not_make_a_wild_prediction(fault, feature):
    X, clean, noise = base_stream()
    model = trained(np.column_stack([X, X[::-1, 0]]), clean + 10 * noise)
    assert model.predict_one({feature: fault}) == pytest.approx(3, abs=2)


def test_a_prediction_depends_on_no_later_target():
    X, clean, noise = base_stream(600)
    y = clean + noise.cumsum()
    other = np.concatenate([y[:400], -y[400:]])
    first, second = (AdaptiveRegressor().predict_learn_many(X, t) for t in (y, other))
    assert first[:401].tolist() == second[:401].tolist()
    assert first[401] != second[401]


def test_sample_weights_set_the_balance_between_rows():
    X, clean, noise = base_stream(20_000)
    raised = np.random.default_rng(1).random(len(X)) < 0.5
    y, w = clean + noise + raised, np.where(raised, 3.0, 1.0)
    excess = AdaptiveRegressor().predict_learn_many(X, y, w) - clean
    assert excess[1000:].mean() == pytest.approx(0.75, abs=0.02)


def test_starting_weights_help_at_once_and_are_corrected():
    X, clean, noise = base_stream()
    model = AdaptiveRegressor().start_from(dict(enumerate(TRUE_WEIGHTS + 0.1)), intercept=3)
    assert rms(errors_of(X, clean + noise, model)[:10]) < 0.5
    np.testing.assert_allclose(list(model.weights.values()), TRUE_WEIGHTS, atol=0.02)


def test_a_wide_model_learns_unscaled_features_and_a_level():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, WIDEST + 45))
    y = X[:, :20].sum(axis=1) + autoregressive(rng, 8000, 0.9)
    errors = errors_of((X + 5) * 10.0 ** rng.integers(-6, 7, X.shape[1]), y)
    assert np.abs(errors).max() < 6 * y.std()
    assert rms(errors[-2000:]) < 1.25  # the true weights, without the level, would give 2.3


def test_a_model_that_grows_wide_keeps_what_it_learned():
    X, clean, noise = base_stream(3000)
    model = trained(X[:2000], (clean + noise)[:2000])
    rare = np.random.default_rng(1).random((1000, WIDEST)) < 0.01
    grown, y = np.column_stack([X[2000:], rare]), (clean + noise)[2000:]
    exact = RLSRegressor()
    exact.learn_many(X[:2000], (clean + noise)[:2000])
    assert rms(errors_of(grown, y, model)) < 1.1 * rms(errors_of(grown, y, exact))
    assert len(model.bank.rest) == 4


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(-40, 40), min_size=6, max_size=6))
def test_no_unit_matters(exponents):
    X, clean, noise = base_stream(500)
    y = clean + noise.cumsum()
    *units, target_unit, weight = 10.0 ** np.array(exponents)
    scaled = AdaptiveRegressor().predict_learn_many(X * units, y * target_unit, weight)
    np.testing.assert_allclose(scaled / target_unit, errors_of(X, y) + y, atol=1e-7)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 2**32), st.sampled_from([1, 30, 300]))
def test_predictions_stay_finite_whatever_the_scales_do(seed, stretch):
    rng = np.random.default_rng(seed)
    exponents = rng.choice([-320, -150, -100, -50, 0, 12, 50, 99], (300 // stretch, 5))
    table = rng.standard_normal((300, 5)) * np.repeat(10.0**exponents, stretch, axis=0)
    table[rng.random(table.shape) < 0.3] = 0
    assert np.isfinite(errors_of(table[:, 1:], table[:, 0])).all()
