"""The kernels check no bounds, so no call may hand them anything out of range."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms import AdaptiveRegressor, KeyedRegressor, LMSRegressor, RLSRegressor
from stream_lms.errors import SnapshotError
from stream_lms.estimators.bank import packed
from stream_lms.estimators.base import restore
from stream_lms.snapshots import Snapshot
from tests.estimators.streams import base_stream, dicts, every_kind, make, state_of

ONES = np.ones((3, 4))


def trained(kind, **parameters):
    X, clean, noise = base_stream(300)
    model = make(kind, **parameters)
    model.learn_many(X, clean + noise)
    return model


@pytest.mark.parametrize(
    "arguments",
    [
        {"slots": np.arange(3)},
        {"slots": -1},
        {"slots": 5},
        {"y": np.ones(2)},
        {"w": np.ones(4)},
        {"names": [0, 1]},
        {"sparse": (np.array([0, 1, 2, 9]), np.zeros(3, int), np.ones(3))},
        {"sparse": (np.arange(4), np.zeros(2, int), np.ones(3))},
        {"memos": np.zeros((2, AdaptiveRegressor().bank.memo_size)), "tickets": np.arange(3)},
        {"memos": np.zeros((3, 2)), "tickets": np.arange(3)},
    ],
    ids=lambda arguments: "+".join(arguments),
)
def test_an_index_or_shape_out_of_range_is_refused(arguments):
    model = trained("AdaptiveRegressor")
    before = state_of(model)
    with pytest.raises((IndexError, ValueError)):
        model.bank.run(ONES, **{"y": np.ones(3)} | arguments)
    assert state_of(model) == before


def test_a_position_or_slot_that_does_not_exist_touches_nothing():
    model = trained("LMSRegressor")
    expected = model.predict_one({})
    assert (
        model.bank.run_pairs(0, packed([4, 1024, 10**12, -7], [1.0] * 4), np.nan, 0.0) == expected
    )
    with pytest.raises(FloatingPointError):
        model.bank.run_pairs(10**6, packed([0], [1.0]), 1.0, 1.0)


@every_kind
def test_threads_predict_while_one_learns_new_features(kind):
    model, X = trained(kind), base_stream(2000)[0]
    rows, learning = dicts(X[:50]), [True]

    def predict():
        results = []
        while learning:
            with suppress(ValueError, ArithmeticError, RuntimeError):
                results += [model.predict_many(X)[0], *map(model.predict_one, rows)]
        return results

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            predicting = [pool.submit(predict) for _ in range(2)]
            try:
                for i in range(300):
                    model.learn_one(rows[i % 50] | {f"new{i}": 1.0}, 3.0)
            finally:
                learning.clear()
    finally:
        sys.setswitchinterval(interval)
    assert all(future.result() for future in predicting)
    assert len(model.weights) == 304


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(
        [
            AdaptiveRegressor(horizon=3),
            LMSRegressor(),
            LMSRegressor(step=0.01, l1=0.1),
            RLSRegressor(window=5),
        ]
    ),
    st.integers(0, 2**32),
)
def test_stored_state_of_any_content_gives_a_result_or_an_exception(template, seed):
    (X, y, _), rng, model = base_stream(50), np.random.default_rng(seed), template.clone()
    model.learn_many(X, y)
    stored = model.snapshot()
    state = stored.arrays["state"].copy()
    spoiled = rng.random(state.shape) < 0.2
    state[spoiled] = rng.choice([-1e18, -3, 1e9, 1e300, np.nan], np.count_nonzero(spoiled))
    with suppress(FloatingPointError, SnapshotError):
        model = restore(Snapshot(stored.meta, {"state": state}))
        assert len(model.predict_interval_learn_many(X, y)) == len(X)


@every_kind
def test_an_array_is_refused_by_a_model_that_learned_a_frame(kind):
    X, y, _ = base_stream(100)
    frame, model = pd.DataFrame(X, columns=list("abcd")), make(kind)
    model.learn_many(frame, y)
    for call in (model.predict_many, model.predict_interval_many, lambda X: model.learn_many(X, y)):
        with pytest.raises(ValueError, match="none of X's columns"):
            call(frame.to_numpy())


@pytest.mark.parametrize("model", [RLSRegressor(), AdaptiveRegressor()])
def test_a_parameter_that_the_model_lacks_is_refused(model):
    with pytest.raises(AttributeError, match="step"):
        model.step = 0.1


def test_one_keys_model_cannot_change_every_keys_parameters():
    keyed = KeyedRegressor(LMSRegressor(step=0.1))
    keyed.learn_one({"key": "a", "x": 1.0}, 1.0)
    with pytest.raises(AttributeError, match="every key"):
        keyed["a"].mutate({"step": 0.5})
    assert keyed["a"].step == 0.1
