"""Models too wide to touch every feature for every row."""

import json

import numpy as np
import pytest
from scipy import sparse
from scipy.signal import lfilter

from stream_lms import AdaptiveRegressor, LMSRegressor, RLSRegressor, load, replay
from tests.estimators.streams import base_stream, dicts, every_kind, make, one_by_one, rms, state_of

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


def test_a_row_touches_only_its_own_features_in_the_rest():
    model = LMSRegressor(l2=0.01)
    model.learn_one(dict.fromkeys(range(100_000), 1.0), 1.0)
    before = model.bank.state.copy()
    model.learn_one(dict.fromkeys(range(0, 100_000, 5000), 2.0), 3.0)
    rest = slice(model.bank.layout["Rest.weights"][0], None)
    assert np.count_nonzero((model.bank.state != before)[0, rest][:99_000]) == 19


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
    model.bank.field("Means.mean")[0, 5] = np.nan
    model.save(tmp_path / "model")
    assert np.isfinite(load(tmp_path / "model").predict_one({4: None}))


def correlated(width, form, rows=6000):
    rng = np.random.default_rng(0)
    own, weights = rng.standard_normal((rows, 300)), rng.standard_normal(300)
    X = {
        "common factor": lambda: 0.3 * own + rng.standard_normal((rows, 1)),
        "neighbours": lambda: lfilter([0.44], [1, -0.9], own, axis=1),
    }[form]()[:, :width]
    return X + 10, X @ weights[:width] + 0.3 * rng.standard_normal(rows)


@pytest.mark.parametrize("form", ["common factor", "neighbours"])
@pytest.mark.parametrize(
    ("build", "widths"),
    [
        (LMSRegressor, (71, 72)),
        (LMSRegressor, range(127, 131)),
        (AdaptiveRegressor, range(255, 258)),
    ],
)
def test_one_more_feature_costs_little(build, widths, form):
    errors = []
    for width in widths:
        model, (X, y) = build(), correlated(width, form)
        errors.append(rms((model.predict_learn_many(X, y) - y)[3000:]))
        assert model.diagnostics.drifts == 0
    assert max(np.divide(errors[1:], errors[:-1])) < 1.3


@wide_kinds
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_matrix_gives_the_same_bits_as_its_array(kind, layout):
    X, y = sparse_matrix(200, 1500)
    expected = make(kind).predict_learn_many(X, y)
    assert make(kind).predict_learn_many(layout(X), y).tolist() == expected.tolist()


@every_kind
def test_a_rare_value_is_shrunk_and_a_common_one_is_learned(kind):
    (X, clean, noise), rng, model = base_stream(6000), np.random.default_rng(1), make(kind)
    model.bank.add_features(["common", "rare"], sparse=True)
    for row, (x, y) in enumerate(zip(dicts(X), clean + noise, strict=True)):
        common, rare = rng.random() < 0.2, row == 3000
        model.learn_one(x | {"common": common, "rare": rare}, y + 2 * (common + rare))
    assert model.weights["common"] == pytest.approx(2, abs=0.1)
    assert 0 < model.weights["rare"] < 0.2


@every_kind
@pytest.mark.parametrize("horizon", [1, 5])
def test_removing_features_keeps_the_others_learning(kind, horizon):
    X, clean, noise = base_stream()
    X = np.column_stack([X[::-1, 0] + 50, X])
    model = make(kind, horizon=horizon)
    model.learn_many(X[:3000], (clean + noise)[:3000])
    model.bank.add_features(["a", "b"], sparse=True)
    model.learn_one(dict(enumerate(X[0])) | {"a": 1.0}, clean[0] + 0.3)
    model.bank.remove_features([0, "a"])
    model.bank.add_features(["c"], sparse=True)
    assert (list(model.weights), model.weights["c"]) == ([1, 2, 3, 4, "c", "b"], 0)
    served = model.bank.run(X[3000:, 1:], (clean + noise)[3000:], names=[1, 2, 3, 4])[:, 0]
    assert np.abs(served - clean[3000:]).max() < 0.3


def test_rls_without_a_feature_or_in_another_order_is_still_least_squares():
    X, clean, noise = base_stream(200)
    model, exact, other = RLSRegressor(), RLSRegressor(), RLSRegressor()
    model.learn_many(X, clean + noise)
    other.bank.add_features([3, 0, 2])
    other.bank.take(model.bank, slice(None), slice(None))
    exact.learn_many(X * [1, 0, 1, 1], clean + noise)
    assert other.weights == pytest.approx({k: exact.weights[k] for k in (0, 2, 3)})
    assert other.intercept == pytest.approx(exact.intercept)


def test_removing_a_feature_from_a_young_model_leaves_its_constants_harmless():
    X, clean, _ = base_stream(8)
    X[:5, 1:3], model = 1.0, AdaptiveRegressor()
    model.learn_many(X[:3], clean[:3])
    model.bank.remove_features([0])
    assert np.abs(model.bank.run(X[3:, 1:], clean[3:])).max() < 100
