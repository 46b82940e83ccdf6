import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks

from stream_lms import KeyedRegressor, LMSRegressor, RLSRegressor, load
from stream_lms.errors import LimitError

RNG = np.random.default_rng(0)
COLUMNS = {"shop": RNG.choice(["a", "b", "c"], 90).tolist(), "x": RNG.normal(size=90).tolist()}
ROWS = [{"shop": shop, "x": x} for shop, x in zip(*COLUMNS.values(), strict=True)]
TARGETS = [{"a": 1, "b": -2, "c": 5}[row["shop"]] * row["x"] + 1 for row in ROWS]


@pytest.mark.parametrize(
    "model", [KeyedRegressor(), KeyedRegressor(LMSRegressor(), "gallup")], ids=["default", "keyed"]
)
def test_rivers_checks(model):
    checks.check_estimator(model)


def test_each_key_has_the_model_that_it_would_have_alone(tmp_path):
    model, alone = KeyedRegressor(LMSRegressor(), "shop"), {shop: LMSRegressor() for shop in "abc"}
    pooled = LMSRegressor()
    for at, (row, y) in enumerate(zip(ROWS, TARGETS, strict=True)):
        x = {"x": row["x"]}
        assert model.predict_one(row) in (alone[row["shop"]].predict_one(x), pooled.predict_one(x))
        pooled.learn_one(x, y)
        model.learn_one(row, y)
        alone[row["shop"]].learn_one({"x": row["x"]}, y)
        if at == 40:
            model.save(tmp_path / "model")
            model = load(tmp_path / "model")
    assert {shop: model[shop].weights for shop in model} == {s: m.weights for s, m in alone.items()}
    assert model.predict_one(ROWS[0]) == alone[ROWS[0]["shop"]].predict_one({"x": ROWS[0]["x"]})
    assert model.predict_one({"shop": "new", "x": 1.0}) == pooled.predict_one({"x": 1.0})
    assert model.weights == pooled.weights


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_batches_equal_rows(frame):
    batched, single, expected = (*(KeyedRegressor(RLSRegressor(), "shop") for _ in range(2)), [])
    for row, y in zip(ROWS, TARGETS, strict=True):
        expected.append(single.predict_one(row))
        single.learn_one(row, y)
    assert np.asarray(batched.predict_learn_many(frame(COLUMNS), TARGETS)).tolist() == expected
    interval = single.predict_interval_one(ROWS[0])
    assert np.asarray(batched.predict_interval_many(frame(COLUMNS))["upper"])[0] == interval.upper
    assert np.asarray(batched.predict_many(frame(COLUMNS))) == pytest.approx(TARGETS)


def test_an_arrays_column_can_be_the_key():
    model = KeyedRegressor(RLSRegressor(fit_intercept=False), key=0)
    model.learn_many(np.array([[7, 1.0], [8, 1.0]]), [2.0, 3.0])
    assert (model[7].weights, model["8"].weights) == ({1: 2.0}, {1: 3.0})


def test_predicting_and_refused_rows_add_no_key():
    model = KeyedRegressor(RLSRegressor(), "shop", max_keys=2)
    model.predict_one(ROWS[0])
    model.learn_one(ROWS[0], None)
    with pytest.raises(ValueError, match="'x'"):
        model.learn_one({"shop": "a", "x": np.inf}, 1.0)
    with pytest.raises(ValueError, match="'x'"):
        model.learn_many(pd.DataFrame({"shop": ["a", "b"], "x": [1, np.inf]}), [1, 2])
    with pytest.raises(LimitError, match="max_keys=2"):
        model.learn_many(pd.DataFrame(COLUMNS), TARGETS)
    assert model.keys == []
    model.max_keys = 3
    model.learn_many(pd.DataFrame(COLUMNS), TARGETS)
    assert sorted(model) == ["a", "b", "c"]


def test_counts_are_the_same_for_one_row_and_for_many():
    targets = [None if at % 3 == 0 else y for at, y in enumerate(TARGETS)]
    batched, single = (KeyedRegressor(LMSRegressor(), "shop") for _ in range(2))
    batched.learn_many(pd.DataFrame(COLUMNS), targets)
    for row, y in zip(ROWS, targets, strict=True):
        single.learn_one(row, y)
    one, many = ({k: (m[k].learned, m[k].unlabelled) for k in m} for m in (single, batched))
    assert one == many
    assert single.learned == 60


def test_new_features_cannot_pass_max_memory():
    model = KeyedRegressor(RLSRegressor(), "shop", max_memory=1)
    model.learn_many(pd.DataFrame(COLUMNS), TARGETS)
    wide = {f"x{i}": 1.0 for i in range(500)} | {"shop": "a"}
    with pytest.raises(LimitError, match="max_memory=1"):
        model.learn_one(wide, 1.0)
    with pytest.raises(LimitError, match="max_memory=1"):
        model.learn_many(pd.DataFrame([wide]), [1.0])
    assert list(model["a"].weights) == ["x"]
