"""The search alone, on windows whose generator is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.estimators.terms.algebra import inner_products, sweep
from stream_lms.estimators.terms.search import search
from stream_lms.estimators.terms.stepwise import Stepwise
from stream_lms.estimators.terms.term import Factor, Shape
from stream_lms.estimators.terms.window import Window
from stream_lms.kernels.rules.terms import FEATURES, FORECAST, TARGET


def window_of(X, y, horizon=1, weights=None):
    known = None if horizon is None else np.arange(len(y)) - horizon + 1
    weights = np.ones(len(y)) if weights is None else weights
    sources = {TARGET: y, FORECAST: 0 * y} | dict(enumerate(X.T, FEATURES))
    return Window(sources, weights, known)


def found(X, y, horizon=1, max_terms=32, weights=None):
    return search(window_of(X, y, horizon, weights), [], max_terms)[1]


def product(*features):
    return tuple(Factor(FEATURES + j) for j in features)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5))
def test_inner_products_are_a_matrix_product(left, right, blocks):
    rng = np.random.default_rng(left)
    A, B = rng.normal(size=(left, 4 * blocks)), rng.normal(size=(right, 4 * blocks))
    np.testing.assert_allclose(inner_products(A, B), A @ B.T, atol=1e-12)
    np.testing.assert_allclose(inner_products(A, A), A @ A.T, atol=1e-12)


def test_sweeping_solves_least_squares_and_can_be_undone():
    A = np.random.default_rng(0).normal(size=(4, 40))
    gram = A @ A.T
    for k in range(3):
        sweep(gram, k, 1.0)
    sweep(gram, 1, -1.0)
    weights, (error,), *_ = np.linalg.lstsq(A[[0, 2]].T, A[3])
    np.testing.assert_allclose([*gram[3, [0, 2]], gram[3, 3]], [*weights, error])


def test_the_residual_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), rng.normal(size=200)
    window = window_of(X, y)
    residual = Stepwise(window, [(), product(0), product(1)], [], []).residual()
    design = np.column_stack([np.ones(200), X])
    expected = y - design @ np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(residual / window.spans[TARGET].scale, expected, atol=1e-12)


@pytest.mark.parametrize("width", [3, 24])
def test_a_product_is_found(width):
    rng = np.random.default_rng(width)
    X = rng.normal(5, 2, size=(2048, width))
    y = X[:, 1] + (X[:, 0] - 5) * (X[:, -1] - 5) + rng.normal(size=2048)
    assert product(0, width - 1) in found(X, y)


def test_a_bend_is_found_where_it_is():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(2048, 2))
    (bend,), *_ = found(X, np.abs(X[:, 1]) + rng.normal(0, 0.05, 2048), max_terms=1)
    assert bend.source == FEATURES + 1 and bend.shape != Shape.PLAIN and abs(bend.knot) < 0.05


@pytest.mark.parametrize("horizon", [1, 24])
def test_a_season_is_found_at_its_distance_from_the_last_row_learned(horizon):
    rng = np.random.default_rng(0)
    y = rng.normal(size=4096)
    for i in range(168, 4096):
        y[i] += 0.8 * y[i - 168]
    assert (Factor(TARGET, 169 - horizon),) in found(np.empty((4096, 0)), y, horizon)


def test_without_a_horizon_no_term_looks_back():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1024, 2))
    terms = found(X, np.tile(rng.normal(size=16), 64) + X[:, 0] ** 2, horizon=None)
    assert terms and all(factor.lag == 0 for term in terms for factor in term)


def test_uneven_and_heavy_tailed_noise_is_no_evidence():
    false = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(512, 4))
        false += bool(found(X, X.sum(axis=1) + np.exp(X[:, 0]) * rng.standard_t(3, 512)))
    assert false <= 2


def test_rows_of_little_weight_choose_nothing():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(1024, 2)), np.tile([1.0, 1e-9], 512)
    y = (weights < 1) * X[:, 0] * X[:, 1] + rng.normal(0, 0.1, 1024)
    assert found(X, y, None) and not found(X, y, None, weights=weights)


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_units_and_a_far_value_do_not_matter(unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1024, 3))
    y = X[:, 0] * X[:, 2] + rng.normal(0, 0.5, 1024)
    X[500, 0] = y[700] = 1e9
    assert product(0, 2) in found(X * unit, y / unit)


def test_constant_and_exactly_linear_targets_have_no_terms():
    X = np.random.default_rng(0).normal(size=(256, 3))
    assert found(X, np.full(256, 0.1)) == found(X, X @ [1, 2, 3]) == found(0 * X, 0 * X[:, 0]) == []


def test_a_term_that_no_longer_helps_is_dropped():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4096, 2))
    assert search(window_of(X, X[:, 0] + rng.normal(size=4096)), [product(0, 1)], 32)[1] == []
