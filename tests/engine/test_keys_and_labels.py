"""A model for each key, and labels that come late."""

import numpy as np
import pytest

from stream_lms import RLSRegressor
from stream_lms.engine.batches import LABELS
from stream_lms.engine.engine import Engine
from stream_lms.engine.labels.matching import OUTCOMES
from tests.engine.streams import engine, job, line, messages, model_bytes, rows, store, weights


def keyed(count, keys=3):
    return [e | {"k": i % keys, "y": e["y"] * (1 + i % keys)} for i, e in enumerate(line(count))]


def test_each_key_gets_the_model_that_it_would_have_alone():
    events, learner = keyed(90), engine(key="k")
    assert learner.feed(messages(events)).new_keys == learner.keys() == ["0", "1", "2"]
    for key in range(3):
        alone = engine(ignore=("k",))
        alone.feed(messages(events[key::3]))
        assert learner.model[key].weights == weights(alone)
    status = learner.status()
    assert (status.keys, sum(status.stages.values()), status.features) == (3, 3, 2)


def test_the_message_key_can_be_the_key():
    learner = engine(key="@key")
    outcome = learner.feed(messages(line(5), keys=[b"x", None, b"\xff", b"\xfe", b""]))
    assert outcome.predictions.key.tolist() == ["x", "\\xff", "\\xfe"]
    assert [(reject.offset, reject.reason) for reject in outcome.rejects] == [
        (1, "no_key"),
        (4, "no_key"),
    ]


def test_the_status_shows_the_busiest_keys():
    learner = engine(key="k")
    learner.feed(messages([e | {"k": key} for key in range(9) for e in line(key + 1)]))
    assert [(m.key, m.learned) for m in learner.status().models] == [
        (str(k), k + 1) for k in (8, 7, 6, 5, 4)
    ]


@pytest.mark.parametrize("limit", [{"max_keys": 50}, {"max_memory": 1}])
def test_keys_past_a_limit_are_rejected_and_the_rest_go_on(limit):
    learner = engine(key="k", **limit)
    outcome = learner.feed(messages([*keyed(5000, 5000), *keyed(1)]))
    option = "--" + next(iter(limit)).replace("_", "-")
    assert learner.status().learned == learner.status().keys + 1 == 5001 - len(outcome.rejects)
    assert {(r.reason, option in r.detail) for r in outcome.rejects} == {("limit", True)}
    assert sum(option in notice for notice in outcome.notices) == 1
    assert learner.learner.models.bank.state[1:].nbytes <= 2**20


def test_only_idle_keys_are_evicted_and_only_if_asked():
    events = [e | {"k": key} for e, key in zip(line(6), "abaaab", strict=True)]
    stream = messages(events, timestamp=10**12 + np.array([0, 1, 50, 100, 150, 151]) * 1000)
    kept, evicting = engine(key="k"), engine(key="k", key_idle=60)
    kept.feed(stream)
    evicting.feed(stream)
    assert (evicting.model["a"].learned, evicting.model["b"].learned) == (4, 1)
    assert (kept.status().keys_evicted, evicting.status().keys_evicted) == (0, 1)


@pytest.mark.parametrize("wrong", [slice(0, 1), slice(4, 5), slice(4, 8)])
def test_one_senders_wrong_clock_evicts_no_key_and_stops_no_eviction(wrong):
    keys, times = np.array([*"abcabcabcabc", *"ab" * 50]), 10**12 + 1000 * np.arange(112)
    keys[wrong], times[wrong] = "z", 10**15
    stream = messages([e | {"k": k} for e, k in zip(line(112), keys, strict=True)], timestamp=times)
    learner = engine(key="k", key_idle=60)
    learner.feed(stream)
    assert {"a", "b"} <= set(learner.keys()) - {"c"} == set(learner.keys())
    assert learner.model["a"].learned == np.sum(keys == "a")


@pytest.mark.parametrize("ahead", [45, 3600, 10**7])
@pytest.mark.parametrize("burst", [1, 20])
def test_a_gateway_whose_clock_is_ahead_evicts_no_key_and_stops_no_eviction(ahead, burst):
    keys, times = [], []
    for second in range(400):
        senders = [f"k{second % 25}", *["gone"] * (second < 200)]
        gateway = [f"g{i}" for i in range(5)] * burst * (second >= 100 and second % burst == 0)
        keys += senders + gateway
        times += [second] * len(senders) + [second + ahead] * len(gateway)
    events = [{"k": key, "a": 1, "y": 1} for key in keys]
    learner = engine(key="k", key_idle=60)
    learner.feed(messages(events, timestamp=10**12 + 1000 * np.array(times)))
    assert set(keys) - set(learner.keys()) == {"gone"}
    assert learner.status().keys_evicted == 1


def shops(count, keys, spread, seed=0):
    """y = 3 + 2a - b with noise of 1, and for each key a slope of its own."""
    rng = np.random.default_rng(seed)
    slopes, chosen = spread * rng.normal(size=keys), rng.integers(keys, size=count).tolist()
    pairs = zip(line(count, seed + 1), chosen, strict=True)
    return [e | {"k": k, "y": e["y"] + slopes[k] * e["a"] + rng.normal()} for e, k in pairs]


def rmse(events, **options):
    served = engine(**options).feed(messages(events)).predictions
    return np.sqrt(np.mean((served.prediction - served.target)[200:] ** 2))


@pytest.mark.parametrize("model", ["adaptive", "lms", "rls"])
def test_keys_that_are_alike_cost_next_to_nothing_and_keys_that_differ_gain(model):
    alike, different = shops(6000, 400, 0), shops(6000, 10, 5)
    assert rmse(alike, key="k", model=model) < 1.03 * rmse(alike, ignore=("k",), model=model)
    assert rmse(different, key="k", model=model) < 1.3


def test_a_new_key_is_predicted_by_all_the_rows_so_far():
    learner, pooled, events = engine(key="k"), engine(ignore=("k",)), shops(100, 3, 5)
    stream = messages([*events, {"k": "new", "a": 1, "b": 1}])
    served, expected = (one.feed(stream).predictions for one in (learner, pooled))
    assert (served.prediction[-1], served.upper[-1]) == (
        expected.prediction[-1],
        expected.upper[-1],
    )
    assert learner.model.weights == weights(pooled)


def test_late_labels_decide_whom_a_key_believes():
    events, items = shops(3000, 10, 5), []
    for i, one in enumerate(events):
        items.append({"id": i, "k": one["k"], "a": one["a"], "b": one["b"]})
        items += [{"id": i - 50, "y": events[i - 50]["y"]}] * (i >= 50)
    served = engine(key="k", id="id").feed(messages(items)).predictions.prediction
    assert np.std((served - [one["y"] for one in events])[1000:]) < 1.1


def test_asking_for_eviction_later_does_not_evict_everything():
    learner, pages = engine(key="k"), {}
    learner.feed(messages(keyed(9), timestamp=10**12))
    store(pages, learner)
    learner = Engine.restore(job(key="k", key_idle=60), pages)
    learner.feed(messages(keyed(1), timestamp=10**12 + 1000))
    assert learner.status().keys == 3


def test_checkpoints_cost_what_changed_and_stored_state_stays_bounded():
    rng, learner, pages, keys = np.random.default_rng(0), engine(key="k", model="lms"), {}, 3000

    def feed(some):
        learner.feed_rows(
            rows({"k": some, "a": rng.normal(size=len(some)), "y": rng.normal(size=len(some))})
        )
        return store(pages, learner)

    whole = feed(np.arange(5 * keys) % keys)
    assert store(pages, learner) == 0
    written = [feed(rng.integers(keys, size=5)) for _ in range(200)]
    assert np.mean(written) < 30 * whole / keys
    for _ in range(30):
        feed(rng.integers(keys, size=500))
        assert sum(map(len, pages.values())) < 1.4 * whole
    assert len(pages) < 100 + 5 * whole / 500_000
    assert model_bytes(Engine.restore(None, pages)) == model_bytes(learner)


def event(i, **more):
    return {"id": i, "a": float(i), "b": float(i % 3), **more}


def outcomes(**counts):
    return dict.fromkeys(OUTCOMES, 0) | counts


@pytest.mark.parametrize("other_topic", [False, True])
def test_late_labels_learn_and_score_as_rivers_delayed_validation_does(other_topic):
    events, model, items, served, errors = line(100), RLSRegressor(), [], [], []
    for i in range(107):
        if i < 100:
            x = {"a": events[i]["a"], "b": events[i]["b"]}
            items.append(x | {"id": i})
            served.append(model.predict_one(x))
        if i >= 7:
            past = events[i - 7]
            items.append({"id": str(i - 7), "y": past["y"], "checked_by": "ops"})
            model.learn_one({"a": past["a"], "b": past["b"]}, past["y"])
            errors += [served[i - 7] - past["y"]] * (i >= 15)  # the first eight knew nothing
    learner = engine(id="id")
    topic = np.array([LABELS * (other_topic and "y" in item) for item in items])
    assert learner.feed(messages(items, topic=topic)).predictions.prediction.tolist() == served
    status = learner.status()
    assert weights(learner) == model.weights
    assert status.squared_error == pytest.approx(np.sum(np.square(errors)))
    assert (status.learned, status.predicted, status.join_outcomes) == (
        100,
        100,
        outcomes(joined=100),
    )


def test_a_label_may_come_first_twice_or_never():
    label = [{"id": i, "y": 2.0 * i} for i in range(5)]
    learner = engine(id="id")
    learner.feed(
        messages(
            [
                *(label[0], label[0], event(0)),
                *(event(1), event(1), label[1], label[1]),
                *(event(2), event(2, y=4.0), event(2, y=4.0)),
                *(event(3), label[4]),
                event(5, y=10.0),
            ]
        )
    )
    status = learner.status()
    assert (status.learned, status.join_waiting) == (4, {"events": 1, "labels": 1})
    assert status.join_outcomes == outcomes(joined=3, repeated_labels=3, repeated_events=1)
    assert weights(learner)["a"] == pytest.approx(2)


def test_sparse_events_with_their_own_targets_are_not_labels():
    learner = engine(id="id")
    learner.feed(messages([event(0, c=1, y=1), *({"id": i, "a": i, "y": i} for i in range(1, 9))]))
    assert (learner.status().learned, learner.status().join_waiting["labels"]) == (9, 0)


def test_an_early_label_may_bring_a_field_once_labels_come_late():
    learner = engine(id="id")
    learner.feed(messages([event(0, c=1), {"id": 1, "c": 2, "y": 5}, event(1, c=1)]))
    assert learner.status().join_outcomes == outcomes(joined=1)


def test_the_oldest_waiting_events_expire():
    learner = engine(id="id", max_waiting=10)
    learner.feed(messages([*map(event, range(25)), {"id": 24, "y": 1}, {"id": 14, "y": 1}]))
    assert learner.status().join_outcomes == outcomes(joined=1, expired_events=15)
    assert learner.status().join_waiting == {"events": 9, "labels": 1}


def test_a_label_finds_its_key_and_never_another_in_the_same_slot():
    learner = engine(id="id", key="k", key_idle=1)
    items = [event(0, k="old"), event(2, k="other"), event(3, k="other"), event(1, k="new")]
    items += [{"id": 0, "y": 5}, {"id": 1, "y": 7}]
    learner.feed(messages(items, timestamp=np.array([1, 7, 8, 9, 9, 9]) * 1000))
    assert learner.status().join_outcomes == outcomes(joined=1, expired_events=1)
    assert learner.model["new"].predict_one({"a": 1, "b": 1}) == pytest.approx(7)


def test_a_key_first_met_on_a_repeated_label_survives_a_restore():
    learner, pages = engine(id="id", key="k"), {}
    for item in (event(0, k="a"), {"id": 0, "y": 1}, event(0, k="b", y=1)):
        learner.feed(messages([item]))
        store(pages, learner)
    assert Engine.restore(None, pages).keys() == learner.keys()


def test_intervals_come_to_allow_for_the_labels_delay():
    level, items = np.cumsum(np.random.default_rng(0).normal(size=6000)).tolist(), []
    for i in range(len(level)):
        items += [event(i), {"id": i - 25, "y": level[i - 25]}] if i >= 25 else [event(i)]
    learner = engine(id="id", forgetting=0.9, features=("b",))
    served = learner.feed(messages(items)).predictions
    covered = (served.lower <= level) & (level <= served.upper)
    assert learner.status().covered == covered[26:-25].sum()  # the first 26 knew nothing
    assert 0.92 < covered[2000:].mean() < 0.97  # the widening has to be learned first


@pytest.mark.parametrize("name", ["id", "k"])
def test_an_endless_key_or_id_is_rejected(name):
    outcome = engine(id="id", key="k").feed(messages([event(0, k="a") | {name: "x" * 1025}]))
    assert ([reject.reason for reject in outcome.rejects], len(outcome.predictions)) == (
        ["limit"],
        0,
    )


def test_a_label_without_its_id_is_rejected():
    (reject,) = engine(id="id").feed(messages([{"y": 1}], topic=LABELS)).rejects
    assert (reject.topic, reject.reason) == (LABELS, "malformed")


def test_waiting_events_are_checkpointed_incrementally():
    learner, pages = engine(id="id"), {}
    learner.feed(messages([event(i) for i in range(10_000)]))
    whole = store(pages, learner)
    learner.feed(messages([{"id": i, "y": 1} for i in range(0, 10_000, 500)]))
    assert store(pages, learner) < whole / 20
    assert Engine.restore(None, pages).status().join_waiting["events"] == 9980
