"""The default model with the terms that it chooses, on streams whose generator is known."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_lms
from stream_lms import AdaptiveRegressor
from stream_lms.errors import SnapshotError, UserError
from stream_lms.estimators.base import restore
from stream_lms.kernels.rules.terms import WINDOW, Entry, Header

NOISE = 0.5


def interacting(rows=2000, seed=0):
    """y = 3ab + c + noise, where the features have means far from 0."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    X = pd.DataFrame({"a": 20 + a, "b": 1000 + 10 * b, "c": c})
    return X, 50 + 3 * a * b + c + rng.normal(0, NOISE, rows)


def seasonal(rows, period, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=rows)})
    return X, np.resize(rng.normal(0, 5, period), rows) + rng.normal(0, NOISE, rows)


def late_rmse(model, X, y):
    return np.sqrt(np.mean((np.asarray(model.predict_learn_many(X, y)) - y)[len(y) // 2 :] ** 2))


def trained(X, y, **parameters):
    model = AdaptiveRegressor(**parameters)
    model.learn_many(X, y)
    return model


@pytest.mark.parametrize("horizon", [1, 24, None])
def test_a_product_is_named_with_its_weight_in_the_callers_units(horizon):
    model = AdaptiveRegressor(horizon=horizon)
    assert late_rmse(model, *interacting(4000)) < 1.1 * NOISE
    assert model.terms["a * b"] == pytest.approx(0.3, rel=0.03)
    assert list(model.weights) == ["a", "b", "c"]
    assert model.weights["c"] == pytest.approx(1, abs=0.1)


def test_a_bend_is_named_at_its_knot():
    rng = np.random.default_rng(0)
    temperature = rng.integers(10, 21, 2000)
    y = 2 * np.maximum(temperature - 15, 0) + rng.normal(0, NOISE, 2000)
    ((name, weight),) = trained(pd.DataFrame({"t": temperature}), y, max_terms=1).terms.items()
    assert name in ("max(0, t - 15)", "max(0, 15 - t)") and weight == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("horizon", [1, 24])
def test_a_weekly_season_is_named_by_its_distance_from_the_row_predicted(horizon):
    model = AdaptiveRegressor(horizon=horizon)
    assert (
        late_rmse(model, *seasonal(4000, 168)) < 1.1 * np.sqrt(2) * NOISE
    )  # last week's noise too
    assert "y[t-168]" in model.terms


def test_a_curve_is_fitted_from_raw_x():
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, 3000)
    y = x + 4 * np.cos(x) + 2 * np.sin(x) + 2 + rng.normal(0, NOISE, 3000)
    assert late_rmse(AdaptiveRegressor(), x[:, None], y) < 1.2 * NOISE


def test_linear_streams_end_without_terms():
    clean = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1500, 1 + seed % 10))
        clean += not trained(X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=1500)).terms
    assert clean >= 95


def test_until_it_has_a_term_it_is_the_model_without_terms():
    X, y = interacting(128)
    with_terms, without = (AdaptiveRegressor(max_terms=n).predict_learn_many(X, y) for n in (32, 0))
    assert list(with_terms) == list(without)
    assert trained(*interacting(), max_terms=0).terms == {}


def test_a_term_is_retired_when_its_cause_ends():
    X, y = interacting(1000)
    model = trained(X, y)
    assert model.terms
    X = interacting(4000, seed=1)[0]
    model.learn_many(X, 50 + X.c + np.random.default_rng(2).normal(0, NOISE, 4000))
    assert abs(model.terms.get("a * b", 0.0)) < 0.01


def test_without_a_horizon_the_order_of_targets_is_not_used():
    assert trained(*seasonal(2000, 24), horizon=None).terms == {}


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 700), max_size=5), st.sampled_from([1, 5, None]))
def test_batches_and_restores_do_not_change_a_bit(cuts, horizon):
    X, y = interacting(700)
    y += seasonal(700, 12)[1]
    whole, model, parts = AdaptiveRegressor(horizon=horizon), AdaptiveRegressor(horizon=horizon), []
    expected = whole.predict_learn_many(X, y)
    edges = [0, *sorted({1, 128, 129, *cuts} - {0, 700}), 700]
    for start, stop in pairwise(edges):
        parts += list(model.predict_learn_many(X[start:stop], y[start:stop]))
        model = restore(model.snapshot())
    assert whole.terms and parts == list(expected)
    assert model.bank.state.tobytes() == whole.bank.state.tobytes()


@pytest.mark.parametrize("horizon", [1, 7, 300])
def test_a_batch_gives_what_was_predicted_a_horizon_before_each_row_was_learned(horizon):
    X, y = interacting(1500)
    y += seasonal(1500, 12)[1]
    model, rows, served = AdaptiveRegressor(horizon=horizon), X.to_dict("records"), []
    for i in range(horizon, len(y)):
        model.learn_one(rows[i - horizon], y[i - horizon])
        served.append(model.predict_one(rows[i]))
    batch = AdaptiveRegressor(horizon=horizon).predict_learn_many(X, y)
    assert model.terms and served == list(batch)[horizon:]


def test_labels_that_come_late_by_varying_delays_are_learned_with_what_was_known():
    X, y = interacting(3000)
    X, model, rng = X.to_numpy(), AdaptiveRegressor(), np.random.default_rng(0)
    model.bank.add_features(range(3))
    events = np.argsort(np.r_[np.arange(3000), np.arange(3000) + rng.uniform(1, 60, 3000)])
    rows, is_label = events % 3000, events >= 3000
    memos = np.zeros((3000, model.bank.memo_size))
    results = model.bank.run(
        X[rows], np.where(is_label, y[rows], np.nan), memos=memos, tickets=rows
    )
    errors = (results[:, 0] - y[rows])[~is_label]
    assert np.sqrt(np.mean(errors[1500:] ** 2)) < 1.1 * NOISE and "x[0] * x[1]" in model.terms


def test_each_slot_has_its_own_terms():
    X, y = interacting(2000)
    bank = (model := AdaptiveRegressor()).bank
    bank.add_features(X.columns)
    bank.add_slots(1)
    slots = np.arange(2000) % 2
    bank.run(X.to_numpy(), np.where(slots, y, X.c), slots=slots)
    assert model.at(0).terms == {} and model.at(1).terms == trained(X[1::2], y[1::2]).terms != {}


def test_debug_one_adds_up_without_an_adjustment():
    X, y = interacting()
    model, x = trained(X, y + seasonal(2000, 12)[1]), {"a": 20.5, "b": 995.0, "c": 0.3}
    linear = model.intercept + sum(model.weights[name] * value for name, value in x.items())
    parts = {name: (value, weight) for name, value, weight in model.terms_of(x)}
    total = linear + sum(value * weight for value, weight in parts.values())
    assert total == pytest.approx(model.predict_one(x), rel=1e-9)
    assert parts["a * b"][0] == pytest.approx(0.5 * -5, rel=0.2)
    assert "a * b" in model.debug_one(x) and "Adjustment" not in model.debug_one(x)


@pytest.mark.parametrize("size", [10, 40, 1e6, 1e99])
def test_no_product_takes_a_prediction_past_the_targets_seen(size):
    X, y = interacting()
    x = {"a": 20 + size, "b": 1000 + 10 * size, "c": 0.0}
    linear = trained(X, y, max_terms=0).predict_one(x)
    assert (
        min(linear, y.min()) - 1e-9 <= trained(X, y).predict_one(x) <= max(linear, y.max()) + 1e-9
    )


@pytest.mark.parametrize("column", ["a", "y"])
def test_a_fault_costs_no_later_row_and_keeps_a_season_in_step(column):
    X, y = interacting(3000)
    y += seasonal(3000, 24)[1]
    clean = late_rmse(AdaptiveRegressor(), X, y)
    faulty = X.assign(y=y)
    faulty.loc[[400, 1440], column] = 1e12
    predictions = AdaptiveRegressor().predict_learn_many(faulty[X.columns], faulty.y)
    assert np.sqrt(np.mean((predictions - y)[1500:] ** 2)) < 1.1 * clean


def test_units_do_not_matter():
    X, y = interacting()
    expected = AdaptiveRegressor().predict_learn_many(X, y)
    scaled = AdaptiveRegressor().predict_learn_many(X * [1e-60, 1e80, 3] + [0, 0, 273], y * 1e70)
    np.testing.assert_allclose(scaled / 1e70, expected, rtol=1e-6)


def test_a_wide_model_finds_a_product_of_its_last_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 100))
    model = trained(X, X[:, :5].sum(axis=1) + 2 * X[:, 98] * X[:, 99] + rng.normal(size=2500))
    assert model.terms["x[98] * x[99]"] == pytest.approx(2, rel=0.1)


def test_terms_follow_their_features_when_others_come_and_go():
    X, y = interacting(3000)
    model = trained(X[:1000].assign(A=1.0), y[:1000])
    model.learn_many(X[1000:1500].assign(**dict.fromkeys("ABCDEF", 1.0)), y[1000:1500])
    assert "a * b" in model.terms
    model.bank.remove_features("ABCDEF")
    assert late_rmse(model, X[1500:], y[1500:]) < 1.1 * NOISE and "a * b" in model.terms


def test_the_state_does_not_grow_and_the_window_wraps():
    X, y = interacting(3 * WINDOW)
    model = trained(X[:10], y[:10])
    size = len(pickle.dumps(model))
    assert late_rmse(model, X[10:], y[10:]) < 1.05 * NOISE
    assert len(pickle.dumps(model)) < size + 100


def test_a_bad_batch_changes_nothing_even_across_a_search():
    X, y = interacting(100_000)
    model = trained(X[:128], y[:128])
    before, y[-1] = model.bank.state.tobytes(), np.inf
    for rows in (300, 100_000):
        with pytest.raises(UserError):
            model.learn_many(X[-rows:], y[-rows:])
    with pytest.raises(UserError):
        model.learn_one({"a": np.inf, "b": 0.0, "c": 0.0}, 1.0)
    assert model.bank.state.tobytes() == before


def test_a_forecast_follows_the_season():
    X, y = seasonal(2048, 24)
    forecast = trained(X[:2000], y[:2000]).forecast(48)
    assert np.sqrt(np.mean((forecast - y[2000:]) ** 2)) < 2 * NOISE


@pytest.mark.parametrize("word", [Header.COLUMNS, Header.FACTORS, Header.SIZE + Entry.SOURCE])
def test_a_stored_table_that_points_outside_the_state_is_refused(word, tmp_path):
    model = trained(*interacting(500))
    model.bank.field("TermFit.tables")[0, :, word] = 1e9
    model.save(tmp_path / "model")
    with pytest.raises(SnapshotError, match="terms are damaged"):
        stream_lms.load(tmp_path / "model")


def test_a_stored_count_too_large_to_advance_is_refused():
    model = trained(*interacting(500))
    model.bank.field("History.rows")[:] = 1e300
    with pytest.raises(SnapshotError, match="terms are damaged"):
        restore(model.snapshot())


@pytest.mark.parametrize("max_terms", [-1, 2.5, 129, "many", None])
def test_max_terms_is_checked(max_terms):
    with pytest.raises(UserError, match="max_terms"):
        AdaptiveRegressor(max_terms=max_terms)
