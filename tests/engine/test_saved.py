"""Checkpoints, model files, and going on from them."""

import pickle

import numpy as np
import pandas as pd
import pytest

from stream_lms import KeyedRegressor, RLSRegressor, load, snapshots
from stream_lms.engine.engine import Engine
from stream_lms.engine.loaded.saved import describe_columns, merged, opened
from stream_lms.errors import SnapshotError, UserError
from tests.engine.streams import engine, job, line, messages, model_bytes, store, weights

RAW = [
    e
    | {"c": ["red", "blue", "green"][i % 3], "t": f"2024-01-{1 + i % 9:02}T0{i % 7}:00", "k": i % 2}
    for i, e in enumerate(line(120))
]


def fed(events, **options):
    learner = engine(**options)
    learner.feed(messages(events))
    return learner


def reopened(snapshot, folder):
    snapshots.write(folder / "model", snapshot)
    return load(folder / "model")


def test_a_run_of_plain_numbers_loads_with_all_that_its_estimator_has(tmp_path):
    learner = fed(line(50), forgetting=0.99)
    model = reopened(learner.export(), tmp_path)
    assert (type(model.estimator), model.forgetting) == (RLSRegressor, 0.99)
    assert (model.weights, model.summary()) == (weights(learner), model.estimator.summary())
    model.forgetting = 0.9
    assert model.estimator.forgetting == 0.9
    assert describe_columns(tmp_path / "model") == {"a": "a number", "b": "a number"}


def test_a_loaded_model_takes_absent_and_nested_fields_as_the_consumer_does():
    learner = fed([{"in": {"a": e["a"] + 50}, "b": e["b"], "y": e["y"]} for e in line(50)])
    for x in ({"b": 1}, {"in": {"a": 51}, "b": 1}):
        assert learner.model.predict_one(x) == learner.feed(messages([x])).predictions.prediction
    assert learner.model.predict_one({"b": 1}) == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"basis": {"a": "lags:2", "y": "lags"}}])
def test_a_loaded_model_takes_raw_rows_and_goes_on_as_the_engine_does(options, tmp_path):
    learner = fed(RAW[:60], **options)
    model, batched = (reopened(learner.export(), tmp_path) for _ in range(2))
    assert isinstance(model, KeyedRegressor) == ("key" in options)
    served = learner.feed(messages(RAW[60:])).predictions.prediction.tolist()
    for event, expected in zip(RAW[60:], served, strict=True):
        x = {name: value for name, value in event.items() if name != "y"}
        model.predict_one(x | {"c": "pink", "k": 9, "a": 1e8})
        assert model.predict_one(x) == model.predict_dist_one(x).mu == expected
        model.learn_one(x, event["y"])
    frame = pd.DataFrame(RAW[60:])
    assert batched.predict_learn_many(frame.drop(columns="y"), frame["y"]).tolist() == served
    assert (
        batched.predict_interval_many(frame)["lower"][0]
        == model.predict_interval_one(RAW[60]).lower
    )
    for same in (model, batched, pickle.loads(pickle.dumps(model))):
        same.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == model_bytes(learner)


def test_a_raw_model_refuses_a_bad_row_and_keeps_its_state():
    model = fed(RAW).model
    before = model.weights
    with pytest.raises(ValueError, match="'a': inf is not within"):
        model.learn_one(RAW[0] | {"a": np.inf, "c": "pink"}, 1.0)
    assert model.clone().predict_one(RAW[0]) == 0
    assert model.weights == before
    assert "c=red" in model.debug_one(RAW[0])


@pytest.mark.parametrize("options", [{"ignore": ("b",)}, {"key": "k", "basis": {"a": "lags"}}])
def test_a_run_started_from_a_saved_model_goes_on_with_its_settings(options):
    first, pages = fed(RAW[:60], **options), {}
    asked = job(model="adaptive")
    second = Engine(asked, first.export())
    store(pages, second)
    second = Engine.restore(asked, pages)
    assert second.keys() == []
    for learner in (first, second):
        learner.feed(messages(RAW[60:]))
    assert model_bytes(second) == model_bytes(first)
    assert second.status().learned == 120


def test_a_run_can_start_from_a_model_made_in_python():
    model = RLSRegressor().start_from({"a": 2.0, "b": -1.0}, 3.0)
    learner = Engine(job(forgetting=0.9), model.snapshot())
    assert learner.feed(messages([{"a": 1, "b": 1}])).predictions.prediction.tolist() == [4.0]
    assert learner.model.forgetting == 0.9
    for change in ({"model": "lms"}, {"key": "k"}, {"fit_intercept": False}):
        with pytest.raises(UserError, match="differ from the saved model"):
            Engine(job(**change), model.snapshot())


def test_a_restore_refuses_other_settings_but_takes_new_limits():
    pages = {}
    store(pages, fed(RAW, ignore=("b", "t")))
    assert Engine.restore(job(ignore=("t", "b"), max_keys=7), pages).job.max_keys == 7
    with pytest.raises(UserError, match="--model was 'rls' and is now 'lms'; --ignore was"):
        Engine.restore(job(model="lms"), pages)


def test_a_misjudged_field_can_be_made_a_category_without_starting_afresh():
    learner, pages = fed([RAW[0] | {"c": 5}]), {}
    assert "--types" in learner.feed(messages(RAW[1:2])).notices[0]
    store(pages, learner)
    learner = Engine.restore(job(types={"c": "category"}), pages)
    assert not learner.feed(messages(RAW[1:])).rejects
    assert {"c=red", "c=blue", "c=green"} < weights(learner).keys()
    store(pages, learner)
    for types in ({}, {"c": "number"}, {"c": "category", "a": "time"}):
        with pytest.raises(UserError, match="--types was"):
            Engine.restore(job(types=types), pages)


def test_a_missing_damaged_or_outdated_page_is_refused():
    learner, pages = fed(RAW[:60], key="k", id="t"), {}
    learner.feed(messages([{"t": "waits", "a": 1, "k": 0}]))
    store(pages, learner)
    old = dict(pages)
    learner.feed(messages(RAW[60:]))
    store(pages, learner)
    broken = [pages | {"totals/0": old["totals/0"]}]
    for name, page in pages.items():
        broken += [pages | {name: page[:-1]}, {n: p for n, p in pages.items() if n != name}]
    for stored in broken:
        with pytest.raises(SnapshotError):
            Engine.restore(None, stored)


def test_a_model_larger_than_a_page_is_split():
    noise = np.random.default_rng(0).normal(size=(400, 400)).tolist()
    learner, pages = fed([{f"x{i}": x for i, x in enumerate(row)} | {"y": 1} for row in noise]), {}
    assert store(pages, learner) > 512 * 1024
    assert model_bytes(Engine.restore(None, pages)) == model_bytes(learner)


def test_each_key_of_merged_engines_is_what_one_engine_would_have_learned():
    options = {"key": "k", "features": ("a", "b")}
    start = fed(RAW[:20], **options).export()
    parts = [Engine(job(**options), start) for _ in range(3)]
    for key in range(2):
        parts[key].feed(messages(RAW[20 + key :: 2]))
    whole, alone = Engine(job(), merged(parts)).model, fed(RAW, **options).model
    assert whole.keys == alone.keys
    assert [whole[key].weights for key in "01"] == [alone[key].weights for key in "01"]


def test_engines_that_met_features_in_different_orders_merge_side_by_side(tmp_path):
    parts = [fed(RAW[key::2], key="k") for key in range(2)]
    model = reopened(merged([*parts, engine(key="k")]), tmp_path)
    assert isinstance(model, KeyedRegressor)
    assert model.keys == ["0", "1"]
    for key, part in enumerate(parts):
        assert model.predict_one(RAW[key]) == part.model.predict_one(RAW[key])
        assert opened(model.snapshot())[key].weights == part.model[key].weights
