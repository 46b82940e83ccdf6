import numpy as np
import pandas as pd
import pytest
from river import conf

from stream_lms import LMSRegressor, RLSRegressor
from stream_lms.errors import UserError
from stream_lms.estimators.bank import Output
from tests.estimators.streams import base_stream, dicts, every_kind, make, state_of


def intervals(model, X, y):
    """Whether each row's interval held its target, and its width."""
    _, lower, upper = model.predict_interval_learn_many(X, y).T
    return (lower <= y) & (y <= upper), upper - lower


def sigmas(model, X, y):
    model.bank.add_features(range(X.shape[1]))
    outputs = model.bank.run(X, y, outputs=len(Output))
    return y - outputs[:, Output.PREDICTION], np.sqrt(outputs[:, Output.VARIANCE])


def awkward(rows=10_000):
    """Skewed noise that grows with the target and with a slow swell, on drifting weights."""
    X, clean, _ = base_stream(rows)
    t, rng = np.arange(rows), np.random.default_rng(1)
    clean += X[:, 0] * np.sin(t / 1500)
    size = np.exp(0.3 * clean + np.sin(t / 300))
    return X, clean + 0.2 * size * (rng.exponential(size=rows) - 1)


@every_kind
def test_gaussian_noise_gets_its_own_deviation_and_interval(kind):
    X, clean, noise = base_stream(20_000)
    y, model = 1e6 + clean + 90 * noise, make(kind)
    held, widths = intervals(model, X, y)
    assert held.mean() == pytest.approx(0.95, abs=0.005)
    assert widths[1000:].mean() == pytest.approx(2 * 1.96 * 9, rel=0.08)
    assert model.noise_precision == pytest.approx(1 / 81, rel=0.08)
    gaussian = model.predict_dist_one(dicts(X)[0])
    assert gaussian.mu == model.predict_one(dicts(X)[0])
    assert gaussian.sigma == pytest.approx(9, rel=0.05)
    errors, sigma = sigmas(make(kind), X, y)
    assert np.mean(np.abs(errors) <= 1.96 * sigma) == pytest.approx(0.95, abs=0.005)


@every_kind
def test_awkward_noise_is_covered_more_narrowly_than_by_the_jackknife(kind):
    X, y = awkward()
    held, widths = intervals(make(kind), X, y)
    assert held.mean() == pytest.approx(0.95, abs=0.005)
    # A fifth's share has a standard error of 0.005.
    assert np.abs(held.reshape(5, -1).mean(axis=1) - 0.95).max() < 0.015
    jackknife, theirs = conf.RegressionJackknife(make(kind)), []
    for x, target in zip(dicts(X), y.tolist(), strict=True):
        theirs.append(jackknife.predict_one(x, with_interval=True).width)
        jackknife.learn_one(x, target)
    assert widths[10:].mean() < 0.9 * np.mean(theirs[10:])
    errors, sigma = sigmas(make(kind), X, y)
    assert np.mean(np.abs(errors) <= 1.96 * sigma) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.99])
def test_other_confidences(confidence):
    held, _ = intervals(RLSRegressor(confidence=confidence), *awkward(30_000))
    standard_error = np.sqrt(confidence * (1 - confidence) / 15_000)
    assert held[15_000:].mean() == pytest.approx(confidence, abs=2 * standard_error)


def test_a_confidence_in_percent_is_refused():
    with pytest.raises(UserError, match="confidence"):
        RLSRegressor(confidence=95)


def test_calibration_does_not_wander_in_a_long_run():
    X, clean, noise = base_stream(2_000_000)
    held, widths = intervals(LMSRegressor(0.001, scale=False, diagnose=False), X, clean + noise)
    assert held[-100_000:].mean() == pytest.approx(0.95, abs=0.002)
    assert widths[-100_000:].mean() == pytest.approx(2 * 1.96 * 0.1, rel=0.07)


@pytest.mark.parametrize("burst", [1, 10])
@pytest.mark.parametrize("start", [2, 2000])
def test_intervals_and_sigma_recover_from_a_spike_that_the_model_let_in(start, burst):
    X, clean, noise = base_stream()
    y = clean + noise
    y[start : start + burst] = 1e12
    # The spike is in the model for 20 rows. Errors are ordinary again after that.
    after = slice(start + burst + 150, start + burst + 450)
    held, widths = intervals(RLSRegressor(window=20), X, y)
    assert held[after].mean() > 0.9
    assert widths[after].mean() < 1
    assert sigmas(RLSRegressor(window=20), X, y)[1][after].mean() < 0.25


@pytest.mark.parametrize("factor", [0, 1e-3, 30])
def test_intervals_follow_the_noise_out_of_a_long_stretch(factor):
    X, clean, noise = base_stream(101_000)
    noise[:100_000] *= factor
    held, widths = intervals(RLSRegressor(), X * bool(factor), bool(factor) * clean + noise)
    assert held[-600:].mean() > 0.92
    assert widths[-600:].mean() < 1


@every_kind
def test_intervals_scale_with_the_target(kind):
    X, y = awkward(1000)
    plain = make(kind).predict_interval_learn_many(X, y)
    for factor in (2.0**20, 2.0**-40):
        scaled = make(kind).predict_interval_learn_many(X, y * factor)
        np.testing.assert_allclose(scaled / factor, plain, rtol=1e-6, atol=1e-9)


@every_kind
def test_rows_and_tables_give_the_same_intervals_and_asking_changes_nothing(kind):
    X, y = awkward(200)
    table, model = pd.DataFrame(X, index=range(7, 207)), make(kind)
    together = make(kind).predict_interval_learn_many(table, y)
    for x, target, row in zip(dicts(X), y, together.itertuples(), strict=True):
        assert model.predict_interval_one(x) == conf.Interval(row.lower, row.upper)
        assert 0 < model.predict_dist_one(x).sigma < np.inf
        model.learn_one(x, target)
    before, later = state_of(model), model.predict_interval_many(table)
    assert later.loc[7, "upper"] == model.predict_interval_one(dicts(X)[0]).upper
    assert state_of(model) == before


def test_rls_is_less_sure_far_from_its_data():
    X, clean, noise = base_stream(2000)
    model = RLSRegressor()
    model.learn_many(X, clean + noise)
    rows = np.column_stack([np.ones(len(X)), X])
    for far in (0.0, 100.0):
        x = np.array([1, far, 0, 0, -far])
        expected = 0.1 * np.sqrt(1 + x @ np.linalg.solve(rows.T @ rows, x))
        sigma = model.predict_dist_one(dict(enumerate(x[1:]))).sigma
        assert sigma == pytest.approx(expected, rel=0.04)


@every_kind
def test_a_model_that_has_seen_no_error_has_no_bounds(kind):
    assert make(kind).predict_interval_one({"x": 1.0}) == conf.Interval(-np.inf, np.inf)


@pytest.mark.parametrize("rows", range(4, 20))
def test_a_young_rls_shows_its_doubt(rows):
    rng = np.random.default_rng(rows)
    X = rng.standard_normal((60, 5)).cumsum(axis=0).cumsum(axis=0)
    y, model = 80 + 10 * rng.standard_normal(60), RLSRegressor()
    model.learn_many(X[:rows], y[:rows])
    prediction, _, upper = model.predict_interval_many(X[59:])[0]
    assert abs(prediction - y[59]) < 5 * (upper - prediction)


def test_errors_too_large_to_square_pass():
    X, clean, noise = base_stream(3000)
    y = clean + noise
    y[:100] *= 1e90
    X[[100, 101], [0, 1]] = 1e90
    errors, sigma = sigmas(RLSRegressor(window=50), X, y)
    assert np.abs(errors[[100, 101]]).min() > 1e160
    assert sigma[-500:].mean() == pytest.approx(0.1, rel=0.2)
