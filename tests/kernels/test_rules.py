"""Each rule, row by row, against its equation in NumPy."""

import numpy as np
import pytest

from stream_lms import AdaptiveRegressor, L1Regressor, LMSRegressor, RLSRegressor
from stream_lms.kernels.rules.ensemble import FORGETTING, MemberFactors
from tests.estimators.streams import base_stream, dicts

PLAIN = {"scale": False, "fit_intercept": False}


def assert_follows(model, update, rows=200, width=4):
    X, clean, noise = base_stream(rows)
    w = np.zeros(width)
    for x, row, y in zip(X, dicts(X), clean + noise, strict=True):
        w = update(w, x, y - w @ x)
        model.learn_one(row, y)
        np.testing.assert_allclose(list(model.weights.values()), w, atol=1e-10)


@pytest.mark.parametrize("step", [0.01, 0.3])
def test_lms(step):
    assert_follows(LMSRegressor(step, **PLAIN), lambda w, x, e: w + min(step, 1 / (x @ x)) * e * x)


@pytest.mark.parametrize("quantile", [0.5, 0.8])
def test_the_l1_step(quantile):
    def update(w, x, e):
        slope = 2 * (quantile - (e <= 0))
        return w + np.clip(0.01 * slope, -abs(e) / (x @ x), abs(e) / (x @ x)) * x

    assert_follows(L1Regressor(quantile, 0.01, **PLAIN), update)


def test_the_ridge_is_a_proximal_step():
    model = LMSRegressor(0.01, l2=2.0, **PLAIN)
    assert_follows(model, lambda w, x, e: (w + 0.01 * e * x) / (1 + 0.01 * 2.0))


def test_rls():
    inverse = [np.eye(4) / 0.5]

    def update(w, x, e):
        gain = inverse[0] @ x / (1 + x @ inverse[0] @ x)
        inverse[0] = inverse[0] - np.outer(gain, x @ inverse[0])
        return w + gain * e

    assert_follows(RLSRegressor(l2=0.5, fit_intercept=False), update)


def test_scaled_lms_is_lms_on_standardised_features():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1100, 3)) * [1, 100, 0.01] + [5, -300, 0]
    y, model = X @ [1, 0.02, 50] + rng.normal(0, 0.1, len(X)), LMSRegressor(0.01)
    model.learn_many(X[:1000], y[:1000])
    w, intercept = np.array(list(model.weights.values())), model.intercept
    for n in range(1000, 1100):
        mean, variance, e = X[: n + 1].mean(0), X[: n + 1].var(0), y[n] - intercept - w @ X[n]
        change = 0.01 * e * (X[n] - mean) / variance
        w, intercept = w + change, intercept + 0.01 * e - mean @ change
        model.learn_one(dict(enumerate(X[n])), y[n])
        np.testing.assert_allclose([*model.weights.values(), model.intercept], [*w, intercept])


@pytest.mark.parametrize("member", [1, 3])
def test_a_members_factors_are_those_of_the_discounted_rows(member):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, 5)) @ (np.eye(5) + 0.1) + 10
    y = X.sum(axis=1) + rng.standard_normal(len(X))
    model = AdaptiveRegressor()
    model.learn_many(X, y)
    factors, upper = model.bank.section(MemberFactors, 0), np.eye(6)
    upper.T[np.tril_indices(6, -1)] = factors.upper[member::4][:15]
    diagonal, solution = factors.diagonal[member::4][:6], factors.solution[member::4][:6]

    design = np.column_stack([np.ones(len(X)), X - X[0]])  # measured from the first row
    weighted = design.T * FORGETTING[member] ** np.arange(len(X))[::-1]
    np.testing.assert_allclose(upper.T * diagonal @ upper, weighted @ design, rtol=1e-8)
    np.testing.assert_allclose(upper.T * diagonal @ solution, weighted @ (y - y[0]), rtol=1e-8)
