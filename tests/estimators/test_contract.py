"""What every estimator promises, whichever rule is inside."""

import collections
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import checks, datasets, evaluate, metrics, preprocessing, time_series

from stream_lms import LMSRegressor, load
from tests.estimators.streams import base_stream, dicts, every_kind, make, one_by_one, state_of

pytestmark = every_kind


def trained(kind, rows=300):
    X, clean, noise = base_stream(rows)
    model = make(kind)
    model.learn_many(X, clean + noise)
    return model


def test_rivers_checks(kind):
    assert not make(kind)._unit_test_skips()
    checks.check_estimator(make(kind))


def test_in_a_pipeline_with_delayed_labels(kind):
    pipeline = preprocessing.StandardScaler() | make(kind)
    rows = list(datasets.TrumpApproval())
    score = evaluate.progressive_val_score(rows, pipeline, metrics.MAE(), delay=5)
    assert score.get() < 1.5
    assert "Contribution" in pipeline.debug_one(rows[0][0])


def test_inside_snarimax(kind):
    forecaster = time_series.SNARIMAX(p=2, d=0, q=0, regressor=make(kind))
    wave = np.sin(0.9 * np.arange(3003))
    for y in wave[:-3]:
        forecaster.learn_one(y)
    np.testing.assert_allclose(forecaster.forecast(3), wave[-3:], atol=0.05)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 99), st.integers(1, 14), st.lists(st.integers(0, 400), max_size=5))
def test_any_chunking_gives_the_same_bits(kind, seed, width, cuts):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((400, width)) * 10.0 ** rng.integers(-3, 4, width)
    y, w = X.sum(axis=1) + rng.standard_normal(400), rng.choice([0, 0.5, 1, 3], 400)
    X[rng.random(X.shape) < 0.02] = np.nan
    X[rng.random(X.shape) < 0.002] = 1e12
    y[rng.random(400) < 0.02] = np.nan
    single, chunked, expected = make(kind), make(kind), []
    for x, target, weight in zip(dicts(X), y, w, strict=True):
        expected.append(single.predict_one(x))
        single.learn_one(x, target, weight)
    parts = np.split(np.arange(400), sorted(cuts))
    got = np.concatenate([chunked.predict_learn_many(X[at], y[at], w[at]) for at in parts])
    assert got.tolist() == expected
    assert state_of(chunked) == state_of(single)


def test_key_order_changes_nothing(kind):
    X, clean, _ = base_stream(200)
    forwards, backwards = make(kind), make(kind)
    one_by_one(forwards, dicts(X), clean)
    one_by_one(backwards, [dict(reversed(x.items())) for x in dicts(X)], clean)
    assert state_of(forwards) == state_of(backwards)


def test_an_absent_key_is_zero(kind):
    X, clean, _ = base_stream(300)
    X[1:][X[1:] < 0] = 0
    sparse, dense = make(kind), make(kind)
    one_by_one(sparse, [{k: v for k, v in x.items() if v} for x in dicts(X)], clean)
    dense.learn_many(X, clean)
    assert state_of(sparse) == state_of(dense)


def test_a_defaultdict_is_left_alone(kind):
    model, x = trained(kind), collections.defaultdict(float, {0: 1, 1: 1, 2: 1, "other": 1})
    assert model.predict_one(x) == model.predict_one({0: 1, 1: 1, 2: 1})
    assert 3 not in x


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_missing_feature_takes_its_mean_and_is_counted(kind, gap):
    model, (X, _, _) = trained(kind), base_stream(300)
    x = {0: 1.0, 1: gap, 2: 0.0, 3: 2.0}
    assert model.predict_one(x) == pytest.approx(model.predict_one(x | {1: X[:, 1].mean()}))
    model.learn_one(x, 6.0)
    weights = model.weights
    model.learn_one(x, gap)
    assert (model.learned, model.missing_values, model.unlabelled) == (301, 1, 1)
    assert model.weights == weights


@pytest.mark.parametrize("bad", [np.inf, -np.inf, 1e200, 10**400, "high", "1.5", b"1", [1.0], 1j])
def test_a_bad_value_is_named_and_changes_nothing(kind, bad):
    model = trained(kind)
    before, good = state_of(model), {0: 0.0, 1: 0.0, 2: 0.0, 3: 0.0}
    for x, y, w, named in [
        (good | {2: bad}, 1.0, 1.0, "feature 2"),
        (good | {"fine": 1.0, "new": bad}, 1.0, 1.0, "feature 'new'"),
        (good, bad, 1.0, "target"),
        (good, 1.0, bad, "weight"),
        (good, 1.0, -1.0, "weight"),
    ]:
        with pytest.raises(ValueError, match=named):
            model.learn_one(x, y, w)
    with pytest.raises(ValueError, match="feature 2"):
        model.predict_one(good | {2: bad})
    assert state_of(model) == before


@pytest.mark.parametrize("bad", [np.inf, "high", pd.Timestamp("2024-01-01")])
@pytest.mark.parametrize("column", [2, 7])
def test_a_bad_batch_is_named_and_changes_nothing(kind, bad, column):
    model, (X, clean, _) = trained(kind), base_stream(100)
    before, frame = state_of(model), pd.DataFrame(X)
    frame[column] = [1.0] * 99 + [bad]
    with pytest.raises(ValueError, match=f"feature {column}"):
        model.learn_many(frame, clean)
    with pytest.raises(ValueError, match="target"):
        model.learn_many(X, [*clean[1:], bad])
    with pytest.raises(ValueError, match="100 rows"):
        model.learn_many(X, clean[1:])
    assert state_of(model) == before


def test_a_bad_first_batch_leaves_the_model_new(kind):
    model = make(kind)
    with pytest.raises(ValueError, match="row 1, feature 0"):
        model.learn_many(np.array([[1.0] * 9, [np.inf] * 9]), [1.0, 2.0])
    assert state_of(model) == state_of(make(kind))


def test_any_memory_layout_gives_the_same_bits(kind):
    X, clean, _ = base_stream(200)
    expected = make(kind).predict_learn_many(X, clean)
    backwards, spaced = X[::-1, ::-1].copy()[::-1, ::-1], np.repeat(X, 2, axis=1)[:, ::2]
    for same in (np.asfortranarray(X), backwards, spaced, pd.DataFrame(X)[[2, 0, 3, 1]]):
        assert make(kind).predict_learn_many(same, clean).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("build", "series"),
    [(pd.DataFrame, pd.Series), (pl.DataFrame, pl.Series), (pa.table, pa.ChunkedArray)],
)
def test_frames_come_back_as_they_came(kind, build, series):
    columns = {"b": [1.0, None, 3.0, 0.5], "a": [1, 2, None, 4], "c": [True, False, True, None]}
    y = [1.0, 2.0, 3.0, 4.0]
    model, single = make(kind), make(kind)
    got = model.predict_learn_many(build(columns), y)
    assert isinstance(got, series)
    expected = one_by_one(single, pa.table(columns).to_pylist(), y)
    assert np.asarray(got).tolist() == expected.tolist()
    assert state_of(model) == state_of(single)


def test_pandas_keeps_its_index(kind):
    frame = pd.DataFrame({0: [1.0, 2.0]}, index=["p", "q"])
    assert list(trained(kind).predict_many(frame).index) == ["p", "q"]


def test_weights_give_the_prediction(kind):
    model, x = trained(kind), {0: 0.3, 1: -1.0, 2: 0.2, 3: 1.1}
    expected = model.intercept + sum(model.weights[k] * x[k] for k in x)
    assert model.predict_one(x) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("size", [1.0, 1e5])
def test_debug_one_adds_up_to_the_prediction(kind, size):
    model, x = trained(kind), {0: 0.3, 1: None, 2: size, 3: 1.1}
    parts = [
        float(line.split()[-1].replace(",", "")) for line in model.debug_one(x).splitlines()[1:]
    ]
    assert sum(parts) == pytest.approx(model.predict_one(x), abs=1e-4)


def test_stopping_and_going_on_is_never_stopping(kind, tmp_path):
    X, clean, noise = base_stream(400)
    names = ["a", 7, ("lag", 1), None]
    rows = [dict(zip(names, x, strict=True)) for x in X.tolist()]
    y, straight, first = clean + noise, make(kind), make(kind)
    one_by_one(straight, rows, y)
    one_by_one(first, rows[:137], y[:137])
    first.save(tmp_path / "model")
    copies = [load(tmp_path / "model"), pickle.loads(pickle.dumps(first)), copy.deepcopy(first)]
    for model in [*copies, first.clone(include_attributes=True), first]:
        one_by_one(model, rows[137:], y[137:])
        assert state_of(model) == state_of(straight)
        assert repr(model) == repr(straight)


def test_freeze_reset_and_starting_weights(kind):
    model, (X, clean, _) = trained(kind), base_stream(50)
    weights = model.weights
    model.freeze()
    model.learn_many(np.column_stack([X, X]), -clean)
    model.learn_one({"new": 1.0}, 3.0)
    assert model.weights == weights
    model.unfreeze()
    model.learn_many(X, -clean)
    assert model.weights != weights
    model.reset()
    assert state_of(model) == state_of(make(kind))
    model.start_from(dict(enumerate([1, -2, 0.5, 1])), intercept=3)
    np.testing.assert_allclose(model.predict_learn_many(X, clean), clean, atol=1e-6)


def test_threads_may_predict_together(kind):
    model, (X, _, _) = trained(kind), base_stream(20_000)
    batches = [X * factor for factor in (1, 2, 3, 4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.predict_many, batches))
    np.testing.assert_array_equal(together, [model.predict_many(batch) for batch in batches])


def test_parameters_are_checked_and_never_stale(kind):
    with pytest.raises(AttributeError, match="fixed"):
        make(kind).diagnose = False
    with pytest.raises(ValueError, match="max_features"):
        make(kind, max_features=-1)
    model = LMSRegressor(step=0.1, scale=False, fit_intercept=False)
    model.mutate({"step": 0.25})
    model.learn_one({"x": 1.0}, 1.0)
    assert model.weights == {"x": 0.25}
