"""Exports that carry waiting events, migrations and rollbacks."""

import numpy as np
import pytest

from stream_lms import snapshots
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import SettingsDiffer
from stream_lms.engine.loaded.replica import Replica
from stream_lms.engine.loaded.saved import merged
from stream_lms.errors import UserError
from tests.engine.streams import engine, job, line, messages, model_bytes, store, weights

JOINED = {"key": "k", "id": "id"}
LEVELS = {"red": 1, "blue": -2, "green": 4}


def orders(count, keys=4):
    """Events, and their labels. Each key meets the colours in another order."""
    rng, events, labels = np.random.default_rng(0), [], []
    for i, row in enumerate(line(count)):
        colour, k = [*LEVELS][(i // keys + i) % 3], i % keys
        more = {"id": i, "k": k, "c": colour.title() if k % 2 else colour}
        events.append({"a": row["a"], "b": row["b"], "car": f"N{rng.integers(150)}"} | more)
        labels.append({"id": i, "y": row["y"] * (1 + k) + LEVELS[colour]})
    return events, labels


def late(events, labels, delay=20):
    """Both in one stream, and the labels that are still to come after it."""
    items = [
        [event, *labels[max(i - delay, 0) : max(i - delay + 1, 0)]]
        for i, event in enumerate(events)
    ]
    return [item for pair in items for item in pair], labels[-delay:]


def fed(items, **options):
    learner = engine(**options)
    learner.feed(messages(items))
    return learner


def stored(learner):
    pages = {}
    store(pages, learner)
    return pages


def through_a_file(snapshot):
    return snapshots.decode(snapshots.encode(snapshot))


@pytest.mark.parametrize(
    "options", [{"id": "id", "ignore": ("k",)}, JOINED | {"model": "adaptive"}]
)
def test_an_export_goes_on_exactly_with_its_waiting_events(options):
    items, _ = late(*orders(800))
    first = fed([*items[:1000], {"id": 790, "y": 1}], **options)
    second = Engine(job(**options), through_a_file(merged([first])))
    second = Engine.restore(None, stored(second))
    assert second.status().join_waiting == first.status().join_waiting != {"events": 0, "labels": 0}
    one, other = (e.feed(messages([{"id": 0, "y": 9}, *items[1000:]])) for e in (first, second))
    assert one.predictions.upper.tolist() == other.predictions.upper.tolist()
    assert model_bytes(second) == model_bytes(first)


@pytest.mark.parametrize("model", ["rls", "adaptive"])
def test_partitions_with_different_text_restore_under_any_partitioning(model):
    (events, labels), options = orders(4000), JOINED | {"model": model}
    streams = [late(events[at::2], labels[at::2]) for at in range(2)]
    parts = [fed(items, **options) for items, _ in streams]
    start = through_a_file(merged(parts))
    whole = Engine(job(**options), start)
    assert (whole.status().keys, whole.status().join_waiting["events"]) == (4, 40)
    for event in events[:12]:
        expected = Replica.from_snapshot(start).predict(event)[0]
        assert expected == parts[event["k"] % 2].model.predict_one(event)
        assert whole.model.predict_one(event) == pytest.approx(expected, abs=1e-6)
    # Every new partition starts with everything, and learns its share.
    again = [Engine(job(**options), start) for _ in range(4)]
    for label in streams[0][1]:
        again[label["id"] % 4].feed(messages([label]))
    shares = [Engine.restore(None, stored(one)).status(met_only=True) for one in again]
    assert [(s.keys, s.join_waiting["events"]) for s in shares] == [(1, 0), (0, 0)] * 2
    again[1].feed(messages(streams[1][1][:1]))
    assert again[1].status(met_only=True).join_waiting["events"] == 9
    last = Engine(job(**options), merged(again))
    assert (last.status().keys, last.status().join_waiting["events"]) == (4, 19)
    last.feed(messages([*streams[0][1], *streams[1][1]]))
    assert (last.model.learned, last.status().join_waiting) == (4000, {"events": 0, "labels": 0})


def test_a_migration_adds_and_drops_fields_and_keeps_the_rest():
    items, due = late(*orders(600, keys=1))
    old = fed(items, id="id", features=("a", "b", "car"))
    asked, pages = job(id="id", features=("a", "c"), confidence=0.8), stored(old)
    with pytest.raises(SettingsDiffer):
        Engine.restore(asked, pages)
    new, said = Engine.migrate(asked, pages)
    assert weights(new) == pytest.approx({"a": weights(old)["a"]}, abs=0.1)
    assert [s for s in said if "'b', 'car'" in s]
    assert [s for s in said if "Kept the 20 events" in s]
    new = Engine.restore(asked, stored(new))
    new.feed(messages([*due, {"id": "x", "a": 0, "c": "red", "y": 1}]))
    assert (new.status().learned, new.model.learned, new.model.confidence) == (601, 601, 0.8)
    assert "c=red" in weights(new)


@pytest.mark.parametrize("keyed", [{}, {"key": "k"}])
@pytest.mark.parametrize(
    "change",
    [{"forgetting": 0.99}, {"model": "lms"}, {"model": "adaptive"}, {"basis": {"b": "poly:2"}}],
)
def test_a_migration_keeps_the_predictions(keyed, change):
    events = [e | {"k": i % 2} for i, e in enumerate(line(400))]
    options = keyed | {"basis": {"a": "lags", "y": "lags"}}
    old = fed(events[:300], **options)
    new, _ = Engine.migrate(job(**options | change), stored(old))
    served = Engine.restore(job(**options | change), stored(new)).feed(messages(events[300:]))
    assert served.predictions.prediction[0] == pytest.approx(events[300]["y"], abs=0.05)
    assert np.median(np.abs(served.predictions.prediction - served.predictions.target)) < 0.1


@pytest.mark.parametrize("change", [{"target": "a"}, {"key": "b"}])
def test_a_migration_cannot_make_another_model(change):
    with pytest.raises(UserError, match="another model"):
        Engine.migrate(job(**change), stored(fed(line(5))))


def test_a_rollback_forgets_bad_labels_and_keeps_what_waits():
    events, labels = orders(900)
    labels[600:860] = [label | {"y": 0} for label in labels[600:860]]
    events[-1]["k"] = "new"
    items, due = late(events, labels)
    learner = fed(items[:1100], **JOINED)
    snapshot, good = through_a_file(learner.export()), learner.model
    learner, _ = Engine.migrate(job(**JOINED, ignore=("b",)), stored(learner))
    learner.feed(messages(items[1100:]))
    back = Engine.restore(job(**JOINED), stored(learner.rolled_back(snapshot)))
    assert [back.model[k].weights for k in good] == [good[k].weights for k in good]
    assert (back.keys(), back.status().learned) == (learner.keys(), 880)
    back.feed(messages(due))
    assert (back.status().learned, back.model["new"].learned) == (900, 1)


def test_a_run_can_start_from_a_file_and_migrate_at_once():
    items, due = late(*orders(300, keys=1))
    start = fed(items, id="id", forgetting=0.999).export(waiting=True)
    asked = job(basis={"a": "poly:2"}, ignore=("b",))
    learner = Engine(asked, start, migrate=True)
    assert [n for n in learner.feed(messages(due)).notices if "Kept the 20 events" in n]
    learner = Engine.restore(asked, stored(learner))
    assert (learner.status().learned, learner.model.forgetting) == (300, 0.999)
    assert ("a^2" in weights(learner), "b" in weights(learner)) == (True, False)
