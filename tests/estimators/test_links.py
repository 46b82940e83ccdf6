"""Counts and yes-or-no targets."""

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, linear_model, metrics, preprocessing
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from stream_lms import AdaptiveRegressor, LMSClassifier, LMSRegressor, load
from tests.estimators.streams import base_stream, dicts, state_of

UNITS = np.array([1e-3, 1, 50, 1e4])
EFFECTS = np.array([0.4, -0.6, 0.3, 0.5])


def counts(level, rows=60_000, seed=0):
    Z = base_stream(rows, seed)[0]
    return Z, np.random.default_rng(seed + 1).poisson(level * np.exp(Z @ EFFECTS))


def answers(offset=0.0, rows=60_000):
    Z = base_stream(rows)[0]
    return Z, np.random.default_rng(1).logistic(size=rows) < 2 * Z @ EFFECTS + offset


def standardised(model):
    return np.array(list(model.weights.values())) * UNITS


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("level", [0.3, 5, 2000])
def test_poisson_weights_are_the_maximum_likelihood_ones(level, seed):
    Z, y = counts(level, seed=seed)
    model, exact = LMSRegressor(loss="poisson"), PoissonRegressor(alpha=0).fit(Z, y)
    prediction, lower, upper = model.predict_interval_learn_many((Z + 7) * UNITS, y).T
    np.testing.assert_allclose(standardised(model), exact.coef_, rtol=0.05)
    assert 0 < prediction.min() < prediction.max() < 10 * y.max()
    assert lower[2:].min() >= 0
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.95, abs=0.02)
    assert model.diagnostics.stage == "III"


@pytest.mark.parametrize("offset", [0, -3])
def test_logistic_weights_are_the_maximum_likelihood_ones(offset):
    Z, y = answers(offset)
    model, exact = LMSClassifier(), LogisticRegression(C=1e9).fit(Z, y)
    model.learn_many((Z + 7) * UNITS, y)
    np.testing.assert_allclose(standardised(model), exact.coef_[0], rtol=0.1)


@pytest.mark.parametrize(
    ("loss", "link"), [("poisson", np.exp), ("logistic", lambda a: 1 / (1 + np.exp(-a)))]
)
def test_a_fixed_step_is_the_textbook_gradient(loss, link):
    Z, y = answers(rows=300)
    model, w = LMSRegressor(0.005, scale=False, fit_intercept=False, loss=loss), np.zeros(4)
    for x, row, target in zip(Z, dicts(Z), y, strict=True):
        assert model.predict_one(row) == pytest.approx(link(w @ x))
        model.learn_one(row, target)
        w += 0.005 * (target - link(w @ x)) * x


def test_a_classifier_follows_a_drift():
    Z, y = answers(rows=12_000)
    y[6000:] = ~y[6000:]
    model = LMSClassifier()
    model.learn_many(Z * UNITS, y)
    assert model.diagnostics.drifts == 1
    np.testing.assert_allclose(standardised(model), -2 * EFFECTS, atol=0.15)


def test_the_classifier_passes_rivers_checks():
    assert not LMSClassifier()._unit_test_skips()
    checks.check_estimator(LMSClassifier())


def test_the_classifier_beats_rivers_scaler_and_logistic_regression():
    peer = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    ours, theirs = (
        evaluate.progressive_val_score(datasets.Phishing(), model, metrics.LogLoss()).get()
        for model in (LMSClassifier(), peer)
    )
    assert ours < 0.95 * theirs


def test_the_classifiers_tables_rows_and_file_agree(tmp_path):
    Z, y = answers(rows=500)
    frame, model = pd.DataFrame(Z), LMSClassifier()
    model.learn_many(frame, pd.Series(y))
    model.save(tmp_path / "model")
    rows = [load(tmp_path / "model").predict_proba_one(x) for x in dicts(Z[:5])]
    assert model.predict_proba_many(frame[:5]).to_dict("records") == rows
    assert model.predict_many(frame[:5]).tolist() == [row[True] > 0.5 for row in rows]
    parts = [float(line.split()[-1]) for line in model.debug_one(dicts(Z)[0]).splitlines()[1:]]
    assert sum(parts) == pytest.approx(np.log(rows[0][True] / rows[0][False]), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "bad"), [(LMSClassifier(), 2), (LMSRegressor(loss="poisson"), -1)]
)
def test_an_impossible_target_is_named_and_changes_nothing(model, bad):
    model.learn_one({0: 1.0}, 1)
    before = state_of(model)
    for learn in (
        lambda: model.learn_one({0: 1.0}, bad),
        lambda: model.learn_one({"new": 1.0}, bad),
        lambda: model.learn_many(np.ones((900, 1)), [1] * 899 + [bad]),
    ):
        with pytest.raises(ValueError, match="target must be"):
            learn()
    assert state_of(model) == before


def test_an_interval_for_a_target_that_is_never_negative_is_not_negative():
    Z, y = counts(1, 3000)
    _, lower, upper = AdaptiveRegressor().predict_interval_learn_many(Z, y).T
    assert lower[2:].min() == 0 <= upper.min()
