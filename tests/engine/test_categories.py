"""Categories of any size, and messages that must not bloat or stop a run."""

import numpy as np
import pytest

from stream_lms.engine.engine import Engine
from stream_lms.engine.schema import Layout
from tests.engine.streams import engine, line, messages, model_bytes, rows, store, weights


def fleet(count, values, seed=0):
    """A table in which each of many cars has an effect of about 3, under a noise of 1."""
    rng = np.random.default_rng(seed)
    effects, cars = 3 * rng.normal(size=values), rng.integers(values, size=count)
    a = rng.normal(size=count)
    y = 100 + 2 * a + effects[cars] + rng.normal(size=count)
    return {"a": a, "car": [f"N{car}" for car in cars.tolist()], "y": y}, effects


@pytest.mark.parametrize("model", ["adaptive", "lms", "rls", "l1"])
def test_a_category_of_a_thousand_values_is_used(model):
    learner, (table, _) = engine(model=model), fleet(100_000, 1000)
    served = learner.feed_rows(rows(table)).predictions
    assert np.std((served.prediction - served.target)[-10_000:]) < 1.5  # 3.2 without it
    assert learner.status().features == 1001


@pytest.mark.parametrize("model", ["adaptive", "lms", "rls", "l1"])
@pytest.mark.parametrize("values", [4, 16, 300])
def test_a_value_never_seen_is_predicted_as_an_average_one(model, values):
    learner, (table, effects) = engine(model=model), fleet(20_000, values)
    learner.feed_rows(rows(table))
    served = learner.feed(messages([{"a": 0, "car": "new", "y": 0}])).predictions
    assert served.prediction[0] == pytest.approx(100 + effects.mean(), abs=1)


def test_values_that_seldom_repeat_do_no_harm():
    table, _ = fleet(30_000, 50_000)
    used, ignored = engine(model="adaptive"), engine(model="adaptive", ignore=("car",))
    for learner in (used, ignored):
        learner.feed_rows(rows(table))
    assert used.status().features > 1000
    assert used.status().squared_error < 1.01 * ignored.status().squared_error


def test_a_full_category_makes_room_for_the_values_in_use():
    learner, (old, _), (new, _) = engine(max_categories=100), fleet(3000, 100), fleet(30_000, 20)
    learner.feed_rows(rows(old))
    served = learner.feed_rows(rows(new | {"car": ["new " + car for car in new["car"]]}))
    assert learner.status().features <= 101
    assert np.std((served.predictions.prediction - new["y"])[-3000:]) < 1.3
    assert sum("--max-categories 100" in notice for notice in served.notices) == 1


def test_a_checkpoint_writes_only_the_new_names():
    learner, pages = engine(types={"car": "category"}), {}
    learner.feed_rows(rows(fleet(30_000, 10**6)[0]))
    store(pages, learner)
    learner.feed_rows(rows(fleet(10, 10**6, seed=1)[0]))
    lists = {name for name in pages if name.startswith(("names", "values"))}
    before = dict(pages)
    store(pages, learner)
    assert len(lists) > 12
    assert sum(pages[name] != before[name] for name in lists) == 2
    assert model_bytes(Engine.restore(None, pages)) == model_bytes(learner)


def test_values_leave_memory_for_keys():
    learner, (table, _) = (
        engine(key="k", max_memory=4, types={"car": "category"}),
        fleet(9000, 9000),
    )
    outcome = learner.feed_rows(rows(table | {"k": np.arange(9000) % 20}))
    assert not outcome.rejects
    assert learner.learner.models.bank.state[1:].nbytes <= 2**20
    assert sum("--max-memory" in notice for notice in outcome.notices) == 1


@pytest.mark.parametrize(("at", "copies"), [(0, 1), (5, 1), (500, 2), (500, 5)])
def test_a_stray_list_does_not_grow_the_state_for_good(at, copies):
    events = [e | {"k": i % 10} for i, e in enumerate(line(3000))]
    strays = [events[0] | {"list": list(range(250))}] * copies
    clean, dirty = engine(key="k", model="lms"), engine(key="k", model="lms")
    clean.feed(messages(events))
    assert not dirty.feed(messages(events[:at] + strays + events[at:])).rejects
    assert dirty.status().features == 2
    assert store({}, dirty) < 1.2 * store({}, clean)


def test_an_id_in_each_field_name_is_bounded_with_a_notice():
    learner = engine(model="adaptive", max_columns=500)
    outcome = learner.feed(messages([e | {f"x{i}": 1} for i, e in enumerate(line(3000))]))
    assert not outcome.rejects
    assert weights(learner) == pytest.approx({"a": 2, "b": -1}, abs=0.02)
    assert sum("an id in their names" in notice for notice in outcome.notices) == 1
    assert len(learner.learner.featurizer.schema.candidates) <= 500


@pytest.mark.parametrize("model", ["adaptive", "lms", "l1"])
def test_a_very_wide_message_is_survived_across_a_restart(model):
    learner, pages = engine(model=model), {}
    for event in ({"x": 1, "y": 1}, {"v": list(range(1100)), "y": 2}, {"x": 2, "y": 3}) * 4:
        assert np.isfinite(learner.feed(messages([event])).predictions.prediction).all()
        store(pages, learner)
        learner = Engine.restore(None, pages)
    assert learner.status().learned == 12


def test_an_unexpected_failure_costs_only_its_own_row(monkeypatch):
    encode = Layout.encode

    def failing(self, view, *arguments, **options):
        if (view.cells.column("a") == 666).any():
            raise ZeroDivisionError
        return encode(self, view, *arguments, **options)

    monkeypatch.setattr(Layout, "encode", failing)
    events, clean, dirty = line(100), engine(), engine()
    clean.feed(messages(events))
    outcome = dirty.feed(messages([*events[:50], {"a": 666, "y": 1}, *events[50:]]))
    assert [(reject.offset, reject.reason) for reject in outcome.rejects] == [(50, "failed")]
    assert model_bytes(dirty) == model_bytes(clean)


def test_state_that_is_not_finite_is_never_checkpointed():
    learner, pages = engine(key="k"), {}
    learner.feed(messages([e | {"k": i % 2} for i, e in enumerate(line(20))]))
    learner.learner.models.bank.field("Core.weights")[1] = np.nan
    store(pages, learner)
    assert [n for n in learner.feed(messages([])).notices if "not finite" in n]
    model = Engine.restore(None, pages).model
    assert (model["0"].learned, model["1"].learned) == (0, 10)
