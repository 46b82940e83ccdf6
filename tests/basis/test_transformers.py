import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, compose
from sklearn.preprocessing import PolynomialFeatures

from stream_lms import RLSRegressor
from stream_lms.basis import Fourier, Gaussian, Indicator, Lags, Polynomial, Sigmoid, TargetLags
from stream_lms.errors import LimitError, UserError

NUMERIC = [Polynomial(3), Gaussian(4), Sigmoid(3, span=(-1, 1)), Fourier(7, 2), Lags(2)]


def name(basis):
    return type(basis).__name__


def frame(rows=300, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, 2))
    return pd.DataFrame(values, columns=["b", "a"], index=range(50, 50 + rows))


def fit(pipeline, X, y, batch):
    if batch:
        pipeline.learn_many(X, y)
    else:
        for x, target in zip(X.to_dict("records"), y, strict=True):
            pipeline.learn_one(x, target)
    return pipeline[-1].weights | {"intercept": pipeline[-1].intercept}


@pytest.mark.parametrize("basis", [Polynomial(), *NUMERIC[1:], Indicator(), TargetLags()], ids=name)
def test_rivers_checks(basis):
    checks.check_estimator(basis)


@pytest.mark.parametrize("basis", NUMERIC, ids=name)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_table_gives_the_bits_of_its_rows_in_its_own_type(basis, convert):
    X = frame(40).reset_index(drop=True)
    X.loc[5, "a"] = np.nan
    one, many, rows = basis.clone(), basis.clone(), []
    if isinstance(basis, Gaussian):
        one.learn_many(X)
        many.learn_many(convert(X))
    for x in X.to_dict("records"):
        rows.append(one.transform_one(x))
        if isinstance(basis, Lags):
            one.learn_one(x)
    result = many.transform_many(convert(X))
    assert type(result) is type(convert(X))
    result = result if isinstance(result, pd.DataFrame) else result.to_pandas()
    pd.testing.assert_frame_equal(result, pd.DataFrame(rows), check_exact=True)


@pytest.mark.parametrize("basis", NUMERIC, ids=name)
def test_bad_values_are_named_and_nothing_but_learning_changes_state(basis):
    basis = basis.clone()
    learn_one = getattr(basis, "learn_one", basis.transform_one)
    learn_many = getattr(basis, "learn_many", basis.transform_many)
    learn_many(frame())
    before = pickle.dumps(basis)
    basis.transform_one({"a": 1e8, "b": None})
    assert len(basis.transform_many(frame(0))) == 0
    assert list(basis.transform_many(frame(9) * 1e8).index) == list(range(50, 59))
    for bad in (np.inf, "text"):
        with pytest.raises(ValueError, match="feature 'b'"):
            learn_one({"a": 1.0, "b": bad})
        with pytest.raises(ValueError, match="feature 'b'"):
            learn_many(pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, bad]}))
    assert pickle.dumps(basis) == before


def test_polynomial_agrees_with_scikit_learn():
    X = np.random.default_rng(0).normal(size=(20, 4))
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    np.testing.assert_allclose(Polynomial(3).transform_many(X), expected, rtol=1e-14)
    plain = Polynomial(3, interactions=False, on=["b", "a"]).transform_one({"a": 2, "c": "text"})
    assert plain == {"c": "text", "a": 2, "b": 0, "a^2": 4, "b^2": 0, "a^3": 8, "b^3": 0}


def test_too_many_features_are_refused_before_they_are_made():
    with pytest.raises(LimitError, match="100,000 features"):
        Polynomial(10).transform_one(dict.fromkeys(range(1000), 1.0))
    lags = Lags(1000)
    with pytest.raises(LimitError, match="100,000 features"):
        for key in range(101):
            lags.learn_one({key: 1.0})


def test_a_misspelt_column_is_named():
    with pytest.raises(UserError, match="no column 'c'"):
        Fourier(on="c").transform_many(frame())


@pytest.mark.parametrize("batch", [False, True])
def test_curves_give_back_their_coefficients(batch):
    x = np.random.default_rng(0).uniform(-10, 10, 200)
    curves = [
        {"x": 1, "x^2": 0, "sin(x)": 2, "cos(x)": 4, "intercept": 2},
        {"x": -2, "x^2": 0.1, "sin(x)": -10, "cos(x)": 0, "intercept": 0.1},
    ]
    for curve in curves:
        y = np.dot(list(curve.values()), [x, x**2, np.sin(x), np.cos(x), x**0])
        pipeline = (Polynomial(2) + Fourier()) | RLSRegressor()
        assert fit(pipeline, pd.DataFrame({"x": x}), y, batch) == pytest.approx(curve, abs=1e-10)


@pytest.mark.parametrize("batch", [False, True])
def test_a_salary_model_gives_back_its_coefficients(batch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({c: rng.choice(["yes", "no"], 100) for c in ("phd", "manager")})
    X["years"] = rng.integers(0, 30, 100)
    y = 40_000 + 9000 * (X.phd == "yes") + 15_000 * (X.manager == "yes") + 1200 * X.years
    expected = {"intercept": 40_000, "phd=yes": 9000, "manager=yes": 15_000, "years": 1200}
    found = fit(Indicator(baseline="no") | RLSRegressor(), X, y, batch)
    assert found == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("basis", [Gaussian(12), Sigmoid(12)], ids=name)
@pytest.mark.parametrize("batch", [False, True])
def test_default_centres_fit_a_curve_on_unscaled_data(basis, batch):
    x = np.random.default_rng(0).uniform(950, 1050, 3000)
    pipeline = basis.clone() | RLSRegressor()
    fit(pipeline, pd.DataFrame({"x": x}), np.sin(x / 10), batch)
    errors = pipeline.predict_many(pd.DataFrame({"x": x})) - np.sin(x / 10)
    assert np.sqrt(np.mean(errors**2)) < 0.05


def test_lags_identify_a_filter_in_any_chunks():
    x = np.r_[0, 0, 0, np.random.default_rng(0).normal(size=297)]
    X, y = pd.DataFrame({"x": x}), np.convolve(x, [0.5, -0.3, 0.2])[:300]
    by_row = fit(Lags(2) | RLSRegressor(), X, y, batch=False)
    assert by_row == pytest.approx({"x": 0.5, "x[t-1]": -0.3, "x[t-2]": 0.2, "intercept": 0})
    pipeline = Lags(2) | RLSRegressor()
    chunked = [fit(pipeline, X[i : i + 7], y[i : i + 7], batch=True) for i in range(0, 300, 7)]
    assert chunked[-1] == by_row


def test_target_lags_cannot_predict_noise_and_are_the_same_for_a_table():
    X, y = frame(2000)[["a"]], frame(2000)["b"].to_numpy()
    by_row = fit(TargetLags(2) | RLSRegressor(), X, y, batch=False)
    assert max(map(abs, by_row.values())) < 0.1
    model = RLSRegressor()
    model.learn_many(TargetLags(2).transform_learn_many(X, y), y)
    assert model.weights | {"intercept": model.intercept} == by_row
    pipeline = TargetLags(2) | RLSRegressor()
    assert fit(pipeline, X, y, batch=True) == by_row
    rivers = compose.Pipeline(TargetLags(2), RLSRegressor())
    with pytest.raises(UserError, match="transform_learn_many"):
        rivers.learn_many(X, y)
    assert rivers[-1].learned == 0


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_indicators_of_rows_and_tables_agree_on_gaps(convert):
    columns = {"c": ["b", None, "a", "b"], "day": [1, 2, None, 1], "x": [0.5, 1.0, 2.0, 3.0]}
    indicator = Indicator(on=["c", "day"])
    indicator.learn_many(convert(columns))
    result = indicator.transform_many(convert(columns))
    result = result if isinstance(result, pd.DataFrame) else result.to_pandas()
    expected = {
        "x": columns["x"],
        "c=b": [1, np.nan, 0, 1],
        "c=a": [0, np.nan, 1, 0],
        "day=1": [1, 0, np.nan, 1],
        "day=2": [0, 1, np.nan, 0],
    }
    np.testing.assert_equal(result.to_dict("list"), expected)
    for row in range(4):
        features = indicator.transform_one({c: values[row] for c, values in columns.items()})
        np.testing.assert_equal(features, {c: v[row] for c, v in expected.items() if v[row]})


def test_a_new_category_in_every_row_meets_the_limit():
    indicator = Indicator(max_categories=50)
    with pytest.raises(LimitError, match=r"column 'id' .* max_categories=50"):
        indicator.learn_many(pd.DataFrame({"id": [f"u{i}" for i in range(51)]}))
    for i in range(50):
        indicator.learn_one({"id": f"v{i}"})
    with pytest.raises(LimitError, match="max_categories=50"):
        indicator.learn_one({"id": "one more"})
    indicator.learn_one({"id": "v7"})
