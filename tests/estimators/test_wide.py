"""Models too wide to touch every feature for every row."""

import json

import numpy as np
import pytest

from stream_lms import LMSRegressor, load, replay
from tests.estimators.streams import dicts, make, one_by_one, rms, state_of

wide_kinds = pytest.mark.parametrize("kind", ["LMSRegressor", "L1Regressor", "AdaptiveRegressor"])


def sparse_matrix(rows, width, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.random((rows, width)) < 10 / width) * rng.uniform(0.5, 1.5, (rows, width))
    return X, X @ rng.standard_normal(width) + 2


def test_wide_textbook_lms_is_still_the_textbook():
    X, y = sparse_matrix(500, 1500)
    model, w = LMSRegressor(step=0.01, scale=False, fit_intercept=False), np.zeros(1500)
    for x, target in zip(X, y, strict=True):
        model.learn_one({k: x[k] for k in np.flatnonzero(x).tolist()}, target)
        w += 0.01 * (target - w @ x) * x
    assert model.weights == pytest.approx({k: w[k] for k in np.flatnonzero(w)}, abs=1e-12)


@wide_kinds
def test_dicts_and_batches_give_the_same_bits(kind, tmp_path):
    X, y = sparse_matrix(300, 1500)
    single, many = make(kind), make(kind)
    rows = dicts(X[:1]) + [{k: v for k, v in reversed(x.items()) if v} for x in dicts(X[1:])]
    assert one_by_one(single, rows, y).tolist() == many.predict_learn_many(X, y).tolist()
    single.save(tmp_path / "wide")
    assert state_of(single) == state_of(many) == state_of(load(tmp_path / "wide"))


@wide_kinds
def test_sparse_words_beside_an_unscaled_sensor_are_learned(kind):
    rng = np.random.default_rng(0)
    effects, pressure = rng.standard_normal(1500), rng.normal(1013, 5, 30_000)
    words = rng.integers(1500, size=(30_000, 8))
    rows = [dict.fromkeys(present, 1.0) for present in words.tolist()]
    y = np.array([effects[list(x)].sum() for x in rows]) + 0.3 * pressure
    for x, value in zip(rows, pressure, strict=True):
        x["pressure"] = value
    rows[0]["pressure"] = None
    model = make(kind)
    assert rms((one_by_one(model, rows, y) - y)[-1000:]) < 0.1 * y.std()
    weights = model.weights
    expected = model.intercept + sum(weights[k] * value for k, value in rows[-1].items())
    assert model.predict_one(rows[-1]) == pytest.approx(expected)


def test_a_row_touches_only_its_own_features():
    model = LMSRegressor(l2=0.01)
    model.learn_one(dict.fromkeys(range(100_000), 1.0), 1.0)
    before = model.bank.state.copy()
    model.learn_one(dict.fromkeys(range(0, 100_000, 5000), 2.0), 3.0)
    assert 20 < np.count_nonzero(model.bank.state != before) < 1000


@pytest.mark.parametrize("model", ["adaptive", "lms", "l1"])
def test_one_very_wide_message_does_not_stop_the_rows_after_it(model, tmp_path):
    rows = [{"x": 1, "y": 1}, {"x": 2, "y": 2, "v": list(range(1100))}, *[{"x": 3, "y": 3}] * 3]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert replay(tmp_path / "rows.jsonl", "y", model=model).model.learned == 5


@wide_kinds
def test_a_model_that_was_stored_with_a_nan_recovers(kind, tmp_path):
    X, y = sparse_matrix(50, 1500)
    model = make(kind)
    model.learn_many(X, y)
    model.bank.field("Core.mean")[0, 5] = np.nan
    model.save(tmp_path / "model")
    assert np.isfinite(load(tmp_path / "model").predict_one({4: None}))
