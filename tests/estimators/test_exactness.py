"""The rules against peers and closed forms."""

import numpy as np
import padasip
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import Lasso, QuantileRegressor

from stream_lms import L1Regressor, LMSRegressor, RLSRegressor
from tests.estimators.streams import TRUE_WEIGHTS, base_stream, dicts, one_by_one, rms, state_of


def vector(model):
    return np.array(list(model.weights.values()))


def textbook(step, **parameters):
    return LMSRegressor(step=step, scale=False, fit_intercept=False, **parameters)


@pytest.mark.parametrize("width", [1, 4, 11])
def test_textbook_lms_is_padasips(width):
    rng = np.random.default_rng(width)
    X, y = rng.standard_normal((2000, width)), rng.standard_normal(2000)
    peer, model = padasip.filters.FilterLMS(width, mu=0.01, w="zeros"), textbook(0.01)
    np.testing.assert_allclose(model.predict_learn_many(X, y), peer.run(y, X)[0], atol=1e-9, rtol=0)
    np.testing.assert_allclose(vector(model), peer.w, atol=1e-9, rtol=0)


def test_a_step_stops_at_the_rows_own_solution():
    model = textbook(5.0)
    model.learn_one({"a": 3.0, "b": 4.0}, 50.0)
    assert model.weights == pytest.approx({"a": 6.0, "b": 8.0})


def test_momentum_is_the_heavy_ball():
    X, clean, _ = base_stream(200)
    w, velocity = np.zeros(4), np.zeros(4)
    for x, y in zip(X, clean, strict=True):
        velocity = 0.8 * velocity + 0.002 * (y - w @ x) * x
        w += velocity
    model = textbook(0.002, momentum=0.8)
    model.learn_many(X, clean)
    np.testing.assert_allclose(vector(model), w, atol=1e-12)


def test_a_sample_weight_multiplies_the_step():
    X, clean, _ = base_stream(200)
    weighted, doubled = textbook(0.01), textbook(0.02)
    weighted.learn_many(X, clean, w=2.0)
    doubled.learn_many(X, clean)
    assert weighted.weights == pytest.approx(doubled.weights)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("ridge", [0.01, 5.0])
def test_rls_is_ridge_after_every_row(ridge, fit_intercept):
    rng = np.random.default_rng(0)
    X, y, w = rng.standard_normal((60, 9)) + 1, rng.standard_normal(60), rng.uniform(0.2, 3, 60)
    design = np.column_stack([np.full(60, float(fit_intercept)), X])
    penalty = np.diag([float(not fit_intercept), *[ridge] * 9])
    model = RLSRegressor(l2=ridge, fit_intercept=fit_intercept)
    for n, x in enumerate(dicts(X), 1):
        model.learn_one(x, y[n - 1], w[n - 1])
        weighted = design[:n].T * w[:n]
        expected = np.linalg.solve(weighted @ design[:n] + penalty, weighted @ y[:n])
        np.testing.assert_allclose([model.intercept, *vector(model)], expected, atol=1e-9, rtol=0)


def test_l1_reaches_the_least_absolute_deviation():
    X, clean, noise = base_stream(5000)
    rng = np.random.default_rng(1)
    y = clean + 5 * noise + (rng.random(5000) < 0.1) * rng.normal(0, 10, 5000)
    model, exact = L1Regressor(), QuantileRegressor(alpha=0, solver="highs-ipm").fit(X, y)
    model.learn_many(X, y)
    assert np.abs(y - model.predict_many(X)).mean() <= 1.02 * np.abs(y - exact.predict(X)).mean()


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_a_quantile_has_its_share_of_targets_below(quantile):
    X, clean, noise = base_stream(20_000)
    below = clean + noise < L1Regressor(quantile).predict_learn_many(X, clean + noise)
    assert below[5000:].mean() == pytest.approx(quantile, abs=0.01)


def test_huber_resists_outliers():
    X, clean, noise = base_stream()
    y = clean + noise + 40 * (np.arange(len(X)) % 20 == 19)
    errors = [
        LMSRegressor(loss=loss).predict_learn_many(X, y) - clean for loss in ("huber", "squared")
    ]
    assert rms(errors[0][-500:]) < 0.1 < 1 < rms(errors[1][-500:])


def sparse_problem():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 20))
    return X, X[:, :3] @ [3, -2, 1.5] + 1 + 0.5 * rng.standard_normal(len(X))


def test_lasso_reaches_the_batch_optimum_and_its_support():
    X, y = sparse_problem()
    model, exact = LMSRegressor(l1=0.1), Lasso(alpha=0.1).fit(X, y)
    model.learn_many(X, y)

    def objective(w, intercept):
        return 0.5 * np.mean((y - X @ w - intercept) ** 2) + 0.1 * np.abs(w).sum()

    assert objective(vector(model), model.intercept) <= 1.01 * objective(
        exact.coef_, exact.intercept_
    )
    assert (vector(model) != 0).tolist() == (exact.coef_ != 0).tolist()


@pytest.mark.parametrize("build", [LMSRegressor, L1Regressor])
@pytest.mark.parametrize("penalty", [{"l1": 0.1, "l2": 0.05}, {"lp": 0.1, "p": 0.5}])
def test_noise_features_get_exact_zeros(build, penalty):
    model = build(**penalty)
    model.learn_many(*sparse_problem())
    assert np.flatnonzero(vector(model)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("p", [0.5, 1.5, 4, np.inf])
def test_a_p_norm_penalty_finds_its_optimum(p):
    X, clean, noise = base_stream(20_000)
    model = LMSRegressor(lp=0.1, p=p)
    model.learn_many(X, clean + noise)

    def objective(w):
        penalty = np.abs(w).max() if p == np.inf else np.sum(np.abs(w) ** p)
        return 0.5 * np.sum((w - TRUE_WEIGHTS) ** 2) + 0.1 * penalty

    expected = minimize(objective, TRUE_WEIGHTS, method="Nelder-Mead").x
    np.testing.assert_allclose(vector(model), expected, atol=0.05)


@pytest.mark.parametrize(
    "model", [LMSRegressor(l2=1.0), LMSRegressor(l1=0.3), L1Regressor(l2=1.0), RLSRegressor(l2=1e3)]
)
def test_a_penalty_shrinks_through_every_entry_point(model):
    X, clean, noise = base_stream(1000)
    single, many, prequential = model.clone(), model.clone(), model.clone()
    one_by_one(single, dicts(X), clean + noise)
    many.learn_many(X, clean + noise)
    prequential.predict_learn_many(X, clean + noise)
    assert state_of(single) == state_of(many) == state_of(prequential)
    assert np.linalg.norm(vector(many)) < 0.85 * np.linalg.norm(TRUE_WEIGHTS)
