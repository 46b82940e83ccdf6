"""Predictions, losses and intervals for the distance that is served."""

import numpy as np
import pytest
from scipy.signal import lfilter

from stream_lms import AdaptiveRegressor, RLSRegressor, load
from stream_lms.errors import UserError
from tests.estimators.streams import base_stream, dicts, every_kind, make, rms, state_of


def streaky(rows=6000, seed=0, feedback=0.9):
    """Slow features, and noise of which the last value says much about the next."""
    rng = np.random.default_rng(seed)
    X = lfilter([1], [1, -0.98], rng.standard_normal((rows, 6)), axis=0)
    return X, X.sum(axis=1), lfilter([1], [1, -feedback], rng.standard_normal(rows))


def delayed(model, X, y, delay):
    """Each row's prediction and interval, `delay` rows before it is learned."""
    rows, served = dicts(X), []
    for i, x in enumerate(rows):
        if i >= delay:
            model.learn_one(rows[i - delay], y[i - delay])
        interval = model.predict_interval_one(x)
        served.append((model.predict_one(x), interval.lower, interval.upper))
    return np.array(served)


@every_kind
@pytest.mark.parametrize("horizon", [1, 2, 24])
def test_a_batch_gives_what_a_loop_with_late_labels_is_served(kind, horizon):
    X, clean, noise = streaky(700)
    X[300, 2], X[400, 1], clean[500:] = np.nan, 1e9, clean[500:] + 1e4
    expected = delayed(make(kind, horizon=horizon), X, clean + noise, horizon)
    served = make(kind, horizon=horizon).predict_interval_learn_many(X, clean + noise)
    np.testing.assert_array_equal(served, expected)


@every_kind
def test_a_prediction_depends_on_no_target_newer_than_the_horizon(kind):
    X, clean, noise = streaky(600)
    labels = np.random.default_rng(0).integers(5, size=len(X))

    def served(y):
        model = make(kind, horizon=10)
        model.bank.add_features(range(6))
        model.bank.add_features("abcde", sparse=True)
        positions = np.array([model.bank.positions[name] for name in "abcde"])[labels]
        pairs = np.arange(len(X) + 1), positions, np.ones(len(X))
        return model.bank.run(X, y, names=range(6), sparse=pairs, outputs=3)

    y = clean + noise + labels
    first, second = served(y), served(y + 3 * (np.arange(len(y)) >= 400))
    assert first[:410].tolist() == second[:410].tolist()
    assert first[410:415, 0].tolist() != second[410:415, 0].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_default_model_leans_on_a_target_only_as_far_as_it_lasts(seed):
    X, clean, noise = streaky(seed=seed)
    y = clean + noise
    late, prompt = (AdaptiveRegressor(horizon=h).predict_learn_many(X, y) - y for h in (25, 1))
    # Nothing of the noise is left after 25 rows: carrying it forward would cost 1.3 times this.
    assert rms(late[2000:]) < 1.08 * rms(noise)
    assert rms(prompt[2000:]) < 1.08


@every_kind
@pytest.mark.parametrize("feedback", [0.9, 0.98])
def test_intervals_and_loss_are_for_the_horizon(kind, feedback):
    X, clean, noise = streaky(10_000, feedback=feedback)
    y, model, said, squares = clean + noise, make(kind, horizon=24), [], []
    held = []
    for rows in np.split(np.arange(len(y)), 50):
        prediction, lower, upper = model.predict_interval_learn_many(X[rows], y[rows]).T
        held.append((lower <= y[rows]) & (y[rows] <= upper))
        said.append(model.diagnostics.loss), squares.append((prediction - y[rows]) ** 2)
    assert 0.92 <= np.mean(held) <= 0.98
    assert np.mean(said[5:]) == pytest.approx(np.mean(squares[5:]), rel=0.25)


def test_intervals_hold_a_random_walk_at_a_distance():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((6000, 1)), rng.standard_normal(6000).cumsum()
    _, lower, upper = RLSRegressor(0.9, horizon=26).predict_interval_learn_many(X, y).T
    assert 0.92 <= np.mean(((lower <= y) & (y <= upper))[2000:]) <= 0.98


@every_kind
def test_a_memo_tells_the_model_what_a_horizon_would(kind):
    X, clean, noise = streaky(500)
    y, delay, joined = clean + noise, 7, make(kind)
    turns = [(i - delay, True) for i in range(delay, 500)] + [(i, False) for i in range(500)]
    turns.sort(key=lambda turn: (turn[0] + delay * turn[1], not turn[1]))
    rows, is_label = np.array(turns).T
    joined.bank.add_features(range(6))
    memos = np.zeros((500, joined.bank.memo_size))
    targets = np.where(is_label, y[rows], np.nan)
    served = joined.bank.run(X[rows], targets, outputs=3, memos=memos, tickets=rows)
    expected = make(kind, horizon=delay).predict_interval_learn_many(X, y)
    np.testing.assert_allclose(served[is_label == 0], expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ["LMSRegressor", "AdaptiveRegressor"])
def test_without_a_horizon_the_weights_are_effects(kind):
    X, clean, noise = base_stream(8000)
    y = clean + lfilter([1], [1, -0.9], noise)
    model, x = make(kind, horizon=None), {0: 1.0}
    model.learn_many(X, y)
    before = model.predict_one(x)
    assert before == pytest.approx(4, abs=0.3)
    model.learn_one({}, 4.0)
    assert abs(model.predict_one(x) - before) < 0.2


@every_kind
def test_a_model_with_a_horizon_grows_and_is_saved(kind, tmp_path):
    X, clean, noise = streaky(400)
    X[:200, 3:] = 0
    y, first = clean + noise, make(kind, horizon=9)
    first.learn_many(X[:200, :3], y[:200])
    first.save(tmp_path / "model")
    expected = make(kind, horizon=9).predict_learn_many(X[:200, :3], y[:200])
    served = [m.predict_learn_many(X[200:], y[200:]) for m in (first, load(tmp_path / "model"))]
    assert served[0].tolist() == served[1].tolist()
    assert rms(served[0][:9] - y[200:209]) < 5 * rms((expected - y[:200])[100:])


def test_a_forecast_follows_the_series_and_changes_nothing():
    wave = 10 + np.sin(0.3 * np.arange(3012))
    model = AdaptiveRegressor()
    model.learn_many(np.empty((3000, 0)), wave[:3000])
    before = state_of(model)
    np.testing.assert_allclose(model.forecast(12), wave[3000:], atol=0.1)
    assert state_of(model) == before


@every_kind
@pytest.mark.parametrize("horizon", [1, 12])
def test_a_forecast_reads_the_rows_to_come(kind, horizon):
    X, clean, noise = base_stream(2012)
    model, xs = make(kind, horizon=horizon), dicts(X[2000:])
    model.learn_many(X[:2000], (clean + noise)[:2000])
    forecast = model.forecast(12, xs)
    np.testing.assert_allclose(forecast, clean[2000:], atol=0.1)
    assert forecast[horizon - 1] == model.predict_one(xs[horizon - 1])
    with pytest.raises(UserError, match="12 rows"):
        model.forecast(3, xs)


@pytest.mark.parametrize("horizon", [0, -1, 2.5, "day", 10**9])
def test_a_bad_horizon_is_explained(horizon):
    with pytest.raises(UserError, match="horizon"):
        AdaptiveRegressor(horizon=horizon)
