"""`basis | model` can do what the model can."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import compose, preprocessing

import stream_lms
from stream_lms import AdaptiveRegressor, KeyedRegressor, LMSRegressor, RLSRegressor, basis
from stream_lms.errors import UserError

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.uniform(-3, 3, (400, 2)), columns=["a", "b"], index=range(7, 407))
Y = X.a**2 + np.sin(X.b) + RANDOM.normal(0, 0.1, 400)
WORDS = X.assign(c=np.resize(["p", "q", "r"], 400))
PIPELINES = {
    "polynomial": (basis.Polynomial(2) | AdaptiveRegressor(), X),
    "union": ((basis.Polynomial(2) + basis.Fourier() + basis.Lags(1)) | RLSRegressor(l2=1.0), X),
    "chain": (basis.Lags(2, "a") | basis.Gaussian(4, (-3, 3), "b") | LMSRegressor(), X),
    "centres": (basis.Sigmoid(5) | RLSRegressor(l2=1.0), X),
    "centres in a union": ((basis.Gaussian(4) + basis.Fourier()) | RLSRegressor(l2=1.0), X),
    "target": (basis.TargetLags(2) | RLSRegressor(l2=1.0), X),
    "words": (basis.Indicator() | RLSRegressor(l2=1.0), WORDS),
    "keyed": (basis.Polynomial(on="a") | KeyedRegressor(RLSRegressor(l2=1.0), "c"), WORDS),
}
every_pipeline = pytest.mark.parametrize("name", PIPELINES)


def blank(name):
    return PIPELINES[name][0].clone(), PIPELINES[name][1]


@every_pipeline
def test_a_table_gives_what_its_rows_give(name):
    (by_row, table), (by_table, _) = blank(name), blank(name)
    expected = []
    for x, y in zip(table.to_dict("records"), Y, strict=True):
        expected.append(by_row.predict_one(x))
        by_row.learn_one(x, y)
    served = by_table.predict_learn_many(table, Y)
    assert served.index.equals(X.index)
    np.testing.assert_allclose(served, expected, atol=1e-8)
    assert by_table.weights == pytest.approx(by_row.weights)


@every_pipeline
def test_a_saved_pipeline_goes_on_as_it_would_have(name, tmp_path):
    model, table = blank(name)
    model.learn_many(table[:40], Y[:40])
    model.save(tmp_path / "model")
    loaded = stream_lms.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    ours, theirs = (m.predict_interval_learn_many(table[40:], Y[40:]) for m in (model, loaded))
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, np.array])
def test_intervals_and_diagnostics_are_the_models(convert):
    model = (basis.Polynomial(2) + basis.Fourier()) | RLSRegressor()
    served = model.predict_interval_learn_many(convert(X), Y)
    _, lower, upper = np.array(served)[50:].T
    assert 0.9 < np.mean((lower < Y[50:]) & (Y[50:] < upper)) < 0.99
    assert model.diagnostics.noise == pytest.approx(0.01, rel=0.3)
    names = range(2) if convert is np.array else "ab"
    if convert is not np.array:
        interval = model.predict_interval_one(dict(zip(names, (2, 0), strict=True)))
        assert 3.5 < interval.lower < 4 < interval.upper < 4.5


def test_any_river_transformer_is_taught_row_by_row(tmp_path):
    rivers = preprocessing.StandardScaler() | LMSRegressor()
    for x, y in zip(X.to_dict("records"), Y, strict=True):
        rivers.learn_one(x, y)
    ours = basis.Pipeline(preprocessing.StandardScaler(), LMSRegressor())
    assert ours.predict_interval_learn_many(X, Y).index.equals(X.index)
    assert ours.weights == pytest.approx(rivers[-1].weights)
    assert isinstance(ours, compose.Pipeline)
    with pytest.raises(UserError, match="StandardScaler is not one of"):
        ours.save(tmp_path / "model")


def test_a_key_passes_through_rivers_transformers():
    model = basis.Pipeline(compose.Discard("b"), KeyedRegressor(key="c"))
    expected = KeyedRegressor(key="c").predict_learn_many(WORDS[["a", "c"]], Y)
    pd.testing.assert_series_equal(model.predict_learn_many(WORDS, Y), expected)


def test_a_forecast_feeds_the_lags_and_changes_nothing():
    wave = np.sin(0.3 * np.arange(310))
    model = basis.TargetLags(2) | RLSRegressor(window=100)
    model.learn_many(pd.DataFrame(index=range(300)), wave[:300])
    assert model.forecast(10) == model.forecast(10) == pytest.approx(wave[300:], abs=1e-6)
    model = basis.Lags(1, "a") | RLSRegressor(window=100)
    model.learn_many(X[["a"]], X.a.shift(fill_value=0.0))
    assert model.forecast(3, [{"a": 1}, {"a": 2}, {"a": 3}]) == pytest.approx([X.a.iloc[-1], 1, 2])


def test_lags_may_not_see_past_the_horizon():
    with pytest.raises(UserError, match="nearer than its horizon"):
        (basis.TargetLags(1) | RLSRegressor(horizon=24)).predict_learn_many(X, Y)


def test_bad_targets_teach_no_step():
    model = basis.Lags(1) | RLSRegressor()
    model.learn_many(X, Y)
    before = copy.deepcopy(model)
    for y in (Y[:5], ["high"] * 9):
        with pytest.raises(UserError):
            model.learn_many(X[:9], y)
    assert model.predict_one({"a": 1, "b": 1}) == before.predict_one({"a": 1, "b": 1})
