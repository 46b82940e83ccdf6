"""`to_sklearn()` under scikit-learn's own checks and tools."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from stream_lms import (
    AdaptiveRegressor,
    KeyedRegressor,
    L1Regressor,
    LMSClassifier,
    LMSRegressor,
    RLSRegressor,
    basis,
)

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(600, 2)), columns=["b", "a"])
Y = 2 * X.a - X.b + RANDOM.normal(5, 0.1, 600)
POISSON = partial(LMSRegressor, loss="poisson")
# These shuffle the rows, and want a weight of 2 to be the same row twice.
ORDERLESS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", [AdaptiveRegressor, LMSRegressor, L1Regressor, RLSRegressor, LMSClassifier, POISSON]
)
def test_scikit_learns_checks(kind):
    results = check_estimator(kind().to_sklearn(), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 50
    assert failed.keys() <= (set() if kind is RLSRegressor else ORDERLESS), failed


def test_in_a_pipeline_it_is_ridge():
    ours = make_pipeline(StandardScaler(), RLSRegressor().to_sklearn().set_params(l2=30.0))
    theirs = make_pipeline(StandardScaler(), Ridge(30.0)).fit(X, Y)
    np.testing.assert_allclose(ours.fit(X, Y).predict(X), theirs.predict(X))
    np.testing.assert_allclose(ours[-1].coef_, theirs[-1].coef_)


def test_a_grid_search_reaches_the_parameters_of_the_model_and_its_bases():
    model = (basis.Polynomial(on="a") | RLSRegressor()).to_sklearn()
    grid = {"Polynomial__degree": [1, 3], "RLSRegressor__l2": [1e4, 0.0]}
    search = GridSearchCV(model, grid, cv=TimeSeriesSplit(3), error_score="raise")
    best = search.fit(X, Y + X.a**3).best_params_
    assert best == {"Polynomial__degree": 3, "RLSRegressor__l2": 0.0}


def test_partial_fit_in_pieces_is_fit():
    whole, pieces = AdaptiveRegressor().to_sklearn().fit(X, Y), AdaptiveRegressor().to_sklearn()
    for start in range(0, 600, 70):
        pieces.partial_fit(X[start : start + 70], Y[start : start + 70])
    assert whole.horizon is None
    np.testing.assert_array_equal(pieces.predict(X), whole.predict(X))
    np.testing.assert_allclose(whole.coef_, [-1, 2], atol=0.05)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(whole.predict(X.to_numpy()), whole.predict(X))


def test_a_model_that_has_learned_comes_fitted_and_stays_as_it_is():
    model, table = KeyedRegressor(key="shop"), X.assign(shop=np.resize(["p", "q"], 600))
    model.learn_many(table, Y)
    wrapped = model.to_sklearn()
    np.testing.assert_array_equal(wrapped.predict(table), model.predict_many(table))
    assert (wrapped.partial_fit(table, Y).model_.learned, model.learned) == (1200, 600)
    assert wrapped.fit(table, Y).score(table, Y) > 0.99


def test_a_classifier_takes_any_two_labels():
    labels = np.where(Y > 5, "high", "low")
    model = LMSClassifier().to_sklearn()
    model.partial_fit(X[:1], labels[:1], classes=["low", "high"]).partial_fit(X[1:], labels[1:])
    assert list(model.classes_) == ["high", "low"]
    assert model.score(X, labels) > 0.95
    assert model.predict_proba(pd.DataFrame({"b": [0], "a": [3]}))[0, 0] > 0.99
