from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import checks

from stream_lms import LMSRegressor, RLSRegressor
from stream_lms.errors import UserError
from stream_lms.estimators.base import restore

TRUE = np.array([3, 1, -2, 0.5, 1])
OPTIONS = [{"window": 50}, {"process_noise": 1e-4}, {"robust": True}, {"forgetting": 0.99, "l2": 1}]


def stream(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, design(X) @ TRUE + rng.normal(0, 0.1, rows)


def design(X):
    return np.column_stack([np.ones(len(X)), X])


def coefficients(model):
    return np.array([model.intercept, *model.weights.values()])


def errors(model):
    fit = model.statistics
    return np.array([fit.intercept_standard_error, *fit.standard_errors.values()])


def fitted(X, y, w=1.0, **parameters):
    model = RLSRegressor(**parameters)
    model.learn_many(X, y, w)
    return model


def ridge(X, y, l2=0.0, w=1.0):
    root = np.sqrt(w * np.ones(len(X)))
    rows = np.vstack([design(X) * root[:, None], np.sqrt(l2) * np.eye(X.shape[1] + 1)[1:]])
    return np.linalg.lstsq(rows, np.r_[y * root, np.zeros(X.shape[1])])[0]


def in_fractions(X, y):
    """The least-squares weights and their standard errors, with no rounding on the way."""
    exact = np.vectorize(Fraction, otypes=[object])
    rows, targets, width = exact(design(X)), exact(y), X.shape[1] + 1
    table = np.hstack([rows.T @ rows, exact(np.eye(width))])
    for i in range(width):
        table[i] /= table[i, i]
        for k in set(range(width)) - {i}:
            table[k] -= table[k, i] * table[i]
    inverse = table[:, width:]
    weights = inverse @ (rows.T @ targets)
    variance = sum((targets - rows @ weights) ** 2) / (len(y) - width)
    return weights.astype(float), np.sqrt((variance * np.diag(inverse)).astype(float))


def high_powers(rng):
    return rng.uniform(-9, -3, (80, 1)) ** np.arange(1, 11)


def trending_together(rng):
    years = np.arange(1950.0, 1970.0)[:, None]
    return np.hstack([years, years * [3, 2e4, 1500] + rng.normal(size=(20, 3)) * [1, 5e3, 300]])


def unix_time(rng):
    return np.column_stack([1.7e9 + np.arange(60.0), rng.normal(size=60) * 1e-6])


@pytest.mark.parametrize(
    ("features", "digits"), [(high_powers, 6), (trending_together, 10), (unix_time, 7)]
)
def test_ill_conditioned_problems_keep_their_digits(features, digits):
    rng = np.random.default_rng(0)
    X = features(rng)
    y = np.sin(X[:, 0]) + rng.normal(0, 0.01, len(X))
    weights, standard_errors = in_fractions(X, y)
    halves = fitted(X[::2], y[::2]).merge(fitted(X[1::2], y[1::2]))
    for model in (fitted(X, y), halves):
        np.testing.assert_allclose(coefficients(model), weights, rtol=10.0**-digits)
        np.testing.assert_allclose(errors(model), standard_errors, rtol=10.0**-digits)


@pytest.mark.parametrize("l2", [0.0, 30.0])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_statistics_are_the_closed_forms(l2, fit_intercept):
    X, y = stream(60)
    w = np.random.default_rng(1).uniform(0.5, 2, 60)
    model = fitted(X, y, w, l2=l2, fit_intercept=fit_intercept)
    used = slice(0 if fit_intercept else 1, None)
    rows = design(X)[:, used]
    gram = rows.T * w @ rows
    inverse = np.linalg.inv(gram + l2 * np.diag([0, 1, 1, 1, 1][used]))
    squares = w @ (y - rows @ inverse @ (rows.T * w) @ y) ** 2
    variance = squares / (60 - np.trace(inverse @ gram))
    centre = np.average(y, weights=w) * fit_intercept
    np.testing.assert_allclose(errors(model)[used], np.sqrt(variance * np.diag(inverse)))
    assert model.noise_precision == pytest.approx(60 / squares)
    assert model.statistics.r2 == pytest.approx(1 - squares / (w @ (y - centre) ** 2))


def test_the_intercepts_error_is_at_zero_for_a_feature_that_was_missing_at_first():
    X, y = stream(50)
    X[:, 0] += 1000
    gapped = X.copy()
    gapped[0, 0], X[0, 0] = np.nan, X[1, 0]
    np.testing.assert_allclose(errors(fitted(gapped, y)), in_fractions(X, y)[1])


def test_the_summary_marks_what_the_data_leave_open():
    X = pd.DataFrame({"x": [0.0, 1, 2, 3], "y\x1b[2J": [0.0, 2, 4, 6]})
    lines = [line.split() for line in fitted(X, [1, 3, 2, 5]).summary().splitlines()]
    assert lines[1:4] == [
        ["Intercept", "1.1", "0.972", "1.13"],
        ["x", "1.1", "0.52", "2.12"],
        [r"'y\x1b[2J'", "0", "-", "-"],
    ]
    assert " ".join(lines[4]) == "4 rows, R² 0.6914, residual standard deviation 1.162"
    assert "0 rows, R² -" in RLSRegressor().summary()
    assert "0 rows, R² -" in RLSRegressor(fit_intercept=False).summary()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 30), st.permutations(range(4)), st.integers(1, 4)), max_size=4
    ),
    st.sampled_from([0.0, 1e-3, 50.0]),
)
def test_merged_shards_equal_the_joined_data(shards, l2):
    X, y = stream(150)
    X *= [1, 100, 0.01, 1]
    merged, start = RLSRegressor(l2=l2), 0
    for rows, order, kept in [*shards, (30, range(4), 4)]:
        part, shard = slice(start, start + rows), RLSRegressor(l2=l2)
        X[part, order[kept:]] = 0
        shard.bank.add_features(order[:kept])
        shard.learn_many(pd.DataFrame(X[part])[list(order[:kept])], y[part])
        before = shard.bank.state.copy()
        merged.merge(shard)
        np.testing.assert_array_equal(shard.bank.state, before)
        start += rows
    joined = fitted(X[:start], y[:start], l2=l2)
    for model in (merged, joined):
        model.learn_one({0: None, 1: 2.0, 2: np.nan}, 1.0)
    assert merged.weights == pytest.approx(joined.weights, rel=1e-10)
    assert merged.intercept == pytest.approx(joined.intercept, rel=1e-10)
    assert merged.statistics.r2 == pytest.approx(joined.statistics.r2, rel=1e-10)
    assert merged.statistics.standard_errors == pytest.approx(joined.statistics.standard_errors)
    assert merged.learned == start + 1


def test_a_model_merged_from_nothing_has_intervals():
    shard = fitted(*stream(500))
    merged, x = RLSRegressor().merge(shard), {0: 1.0}
    assert merged.predict_interval_one(x).width == pytest.approx(
        shard.predict_interval_one(x).width
    )
    assert merged.predict_dist_one(x).sigma == pytest.approx(0.1, rel=0.1)


def test_merging_sees_through_collinear_and_late_features():
    X, y = stream(200)
    X = np.column_stack([X + np.eye(4)[0] * 1000, 3 * X[:, 1], np.arange(200) < 100])
    gapped = X.copy()
    gapped[100, 0], X[100, 0] = np.nan, X[101, 0]
    merged = fitted(X[:100], y[:100]).merge(fitted(gapped[100:], y[100:]))
    np.testing.assert_allclose(coefficients(merged), coefficients(fitted(X, y)), rtol=1e-9)
    twice = fitted(X, y)
    np.testing.assert_allclose(coefficients(twice.merge(twice)), coefficients(merged), rtol=1e-9)


@pytest.mark.parametrize(
    "other", [LMSRegressor(), *(RLSRegressor(**o) for o in [*OPTIONS, {"l2": 1}])]
)
def test_a_merge_that_would_not_be_exact_is_refused(other):
    with pytest.raises(UserError, match="merge"):
        RLSRegressor().merge(other)


def test_forgetting_discounts_the_rows_and_keeps_the_ridge():
    X, y = stream(600)
    model, w = fitted(X, y, forgetting=0.95, l2=5.0), 0.95 ** np.arange(600)[::-1]
    expected = ridge(X, y, 5.0, w)
    np.testing.assert_allclose(coefficients(model), expected, rtol=1e-10)
    assert model.noise_precision == pytest.approx(w.sum() / (w @ (y - design(X) @ expected) ** 2))


def test_process_noise_is_the_kalman_filter():
    X, y = stream(300)
    model, weights = RLSRegressor(l2=0.1, fit_intercept=False, process_noise=0.01), np.zeros(4)
    covariance = np.eye(4) / 0.1
    for x, target, prediction in zip(X, y, model.predict_learn_many(X, y), strict=True):
        assert prediction == pytest.approx(x @ weights, abs=1e-10)
        gain = covariance @ x / (1 + x @ covariance @ x)
        weights = weights + gain * (target - x @ weights)
        covariance += 0.01 * np.eye(4) - np.outer(gain, x @ covariance)


def test_process_noise_tracks_a_random_walk_in_a_wide_collinear_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 30))
    truth = (X * np.cumsum(rng.normal(0, 0.001, X.shape), axis=0)).sum(axis=1)
    X = np.column_stack([X, X[:, 0] + X[:, 1], np.full(len(X), 7.0)])
    model = RLSRegressor(process_noise=1e-4)
    predictions = model.predict_learn_many(X, truth + rng.normal(0, 0.1, len(X)))
    # The steady Kalman filter's excess variance is about 30 · 0.001 · 0.1.
    assert np.sqrt(np.mean((predictions - truth)[1000:] ** 2)) < 1.2 * np.sqrt(0.003)
    assert max(map(abs, model.weights.values())) < 2


@pytest.mark.parametrize(("window", "l2"), [(1, 1.0), (3, 0.5), (5, 0.0), (40, 0.0), (40, 2.0)])
def test_a_window_is_the_fit_of_its_rows_after_every_row(window, l2):
    X, y = stream(200)
    w = np.random.default_rng(1).uniform(0.5, 2, 200)
    model = RLSRegressor(l2=l2, window=window)
    for row in range(200):
        model.learn_one(dict(enumerate(X[row])), y[row], w[row])
        kept = slice(max(row + 1 - window, 0), row + 1)
        if row >= 4:
            expected = ridge(X[kept], y[kept], l2, w[kept])
            np.testing.assert_allclose(coefficients(model), expected, rtol=1e-9, atol=1e-11)


def test_a_window_keeps_no_trace_of_what_has_left_it():
    X, y = stream(100_037)
    rng = np.random.default_rng(1)
    X = np.column_stack([X, rng.random(len(X)) < 0.005, X[:, 0] - X[:, 1], np.ones(len(X))])
    X[::1000, 2], y[500::1000] = 1e12, 1e12
    model = RLSRegressor(window=100)
    predictions = model.predict_learn_many(X, y)
    for row in rng.choice(np.flatnonzero(np.arange(len(X)) % 500 > 100), 300):
        kept = slice(row - 100, row)
        expected = design(X[[row]]) @ ridge(X[kept], y[kept])
        assert predictions[row] == pytest.approx(expected[0], abs=1e-9)
    model.learn_many(X[1:151], y[1:151])
    fresh = fitted(X[51:151], y[51:151])
    np.testing.assert_allclose(errors(model), errors(fresh), rtol=1e-9)
    assert model.statistics.r2 == pytest.approx(fresh.statistics.r2, rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("options", [{}, {"forgetting": 0.99}, {"window": 500}, {"l2": 0.1}])
def test_robust_rls_ignores_outliers_that_are_there_from_the_start(seed, options):
    X, y = stream(4000, seed)
    rng = np.random.default_rng(seed)
    y += (rng.random(4000) < 0.3) * rng.uniform(20, 80, 4000)
    np.testing.assert_allclose(coefficients(fitted(X, y, robust=True, **options)), TRUE, atol=0.05)


@pytest.mark.parametrize("rows", [[2], [1000], range(1000, 1010)])
@pytest.mark.parametrize("in_target", [False, True])
def test_robust_rls_recovers_from_spikes_within_100_rows(rows, in_target):
    X, y = stream(2000)
    truth = design(X) @ TRUE
    (y if in_target else X[:, 1])[list(rows)] = 1e12
    predictions = RLSRegressor(robust=True).predict_learn_many(X, y)
    assert np.abs(predictions - truth)[rows[-1] + 100 :].max() < 1


def test_robust_rls_unlearns_a_flag_whose_first_value_was_a_spike():
    X, y = stream(3000)
    flag = np.r_[np.zeros(1000), np.random.default_rng(1).integers(0, 2, 2000)]
    y += 5 * flag
    flag[1000] = 1e12
    model = fitted(np.column_stack([X, flag]), y, robust=True)
    np.testing.assert_allclose(coefficients(model), [*TRUE, 5], atol=0.05)


def test_robust_rls_follows_a_real_change_and_loses_little_on_clean_data():
    X, y = stream(2000)
    robust, plain = coefficients(fitted(X, y, robust=True)), fitted(X, y)
    assert np.all(np.abs(robust - coefficients(plain)) < 2 * errors(plain))
    y[1000:] *= -1
    changed = fitted(X, y, robust=True, forgetting=0.99)
    np.testing.assert_allclose(coefficients(changed), -TRUE, atol=0.05)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_options_survive_chunking_saving_and_rivers_checks(options):
    X, y = stream(400)
    model = restore(fitted(X[:137], y[:137], **options).snapshot())
    for x, target in zip(X[137:], y[137:], strict=True):
        model.learn_one(dict(enumerate(x)), target)
    np.testing.assert_array_equal(model.bank.state, fitted(X, y, **options).bank.state)
    checks.check_estimator(RLSRegressor(**options))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"window": 0}, "window must be"),
        ({"window": 2.5}, "whole number"),
        ({"window": 10**9}, "100000"),
        ({"window": 10, "forgetting": 0.9}, "cannot be combined"),
        ({"process_noise": -1}, "process_noise must be"),
        ({"max_features": 100_000}, "use LMSRegressor"),
    ],
)
def test_bad_parameters_are_explained(parameters, message):
    with pytest.raises(UserError, match=message):
        RLSRegressor(**parameters)


@pytest.mark.parametrize("forgetting", [0.8, 0.95, 0.99])
def test_seasons_that_lie_idle_come_back_without_a_burst(forgetting):
    X, y = stream(15_000)
    season = np.arange(len(X)) // 2500 % 3
    y += season + 0.5 * np.sin(np.arange(len(X)) / 20)  # errors that run in streaks
    X = np.column_stack([X, np.eye(3)[season]])
    predictions = RLSRegressor(forgetting).predict_learn_many(X, y)
    assert np.abs(predictions - y)[100:].max() < 10


def test_one_wild_error_does_not_wipe_out_what_is_known_of_an_idle_flag():
    X, y = stream(8000)
    flag = (np.arange(len(X)) < 1000) & (X[:, 0] > 0)
    y += 2 * flag
    y[1700] = 1e6
    model = fitted(np.column_stack([X, flag]), y, forgetting=0.99)
    assert model.statistics.standard_errors[4] < 1
