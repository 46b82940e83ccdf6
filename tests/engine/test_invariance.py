"""The result depends on the rows and their order, and on nothing else."""

import json
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms import RLSRegressor, snapshots
from stream_lms.engine.encoding import arrow_messages, json_messages
from stream_lms.engine.engine import Engine
from stream_lms.engine.loaded.replica import Replica
from tests.engine.streams import engine, job, line, messages, model_bytes, results, rows, store

ROWS = 120
JOBS = [
    {},
    {"model": "adaptive", "key": "k", "id": "id"},
    {"model": "lms", "weight": "w", "missing": ("-200", "gone"), "max_categories": 3},
    {"key": "k", "basis": {"a": "poly:2+lags:2", "y": "lags", "b": "gaussian:3"}},
    {"model": "l1", "key": "k", "max_keys": 3, "types": {"b": "category"}, "max_columns": 11},
    {"id": "id", "max_waiting": 6, "basis": {"y": "lags:2"}},
    {"model": "lms", "id": "id", "key": "k", "key_idle": 4.0, "weight": "w"},
]
seeds, jobs = st.integers(0, 2**32), st.sampled_from(JOBS)
cuts = st.lists(st.integers(0, ROWS), max_size=6).map(lambda c: [0, *sorted(c), ROWS])
quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def untidy_messages(seed):
    rng = np.random.default_rng(seed)
    odd = [
        None,
        "oops",
        "A12",
        "13/01/2024",
        "02/03/2024",
        "n/a",
        True,
        "2.5",
        -200,
        "gone",
        [1, 2],
        {"z": 1},
        np.nan,
        np.inf,
        -0.0,
    ]
    items, topics = [], []
    for row, event in enumerate(line(ROWS, seed)):
        event |= {
            "c": str(rng.choice(["red", "Red ", "blue", "green", "7", f"new{row}"])),
            "t": str(datetime(2024, 1, 1) + timedelta(hours=5 * (row // 3))),
            "k": int(rng.integers(6)),
            "id": f"e{rng.integers(row // 2, row // 2 + 8)}",
            "w": int(rng.integers(3)),
            "deep": {"v": [rng.normal(), 1]},
        }
        if row > ROWS // 2:
            event["late"] = rng.normal()
        for name in list(event):
            if (luck := rng.random()) < 0.02:
                event[name] = odd[rng.integers(len(odd))]
            elif luck < (0.5 if name == "y" else 0.05):
                del event[name]
        luck = rng.random()
        if luck < 0.25:
            event = {"id": event.get("id"), "y": rng.normal()}
        items.append([b"", None, b"{}{}", b"[1]"][rng.integers(4)] if luck > 0.96 else event)
        topics.append(luck < 0.1)
    return messages(
        items, topic=np.array(topics), timestamp=np.cumsum(rng.integers(-200, 900, ROWS))
    )


@quick
@given(seeds, jobs, cuts, st.booleans())
def test_batching_and_restoring_change_nothing(seed, options, cuts, restoring):
    stream = untidy_messages(seed)
    whole = engine(**options)
    expected = results(whole, [whole.feed(stream)])
    cut, pages, outcomes = engine(**options), {}, []
    for start, stop in pairwise(cuts):
        outcomes.append(cut.feed(stream.take(slice(start, stop))))
        store(pages, cut)
        if restoring:
            cut = Engine.restore(job(**options), pages)
    assert results(cut, outcomes) == expected
    assert results(Engine.restore(None, pages), outcomes) == expected
    assert whole.status().predicted > 0 == whole.status().rejected["failed"]


@pytest.mark.parametrize("options", JOBS)
def test_one_message_at_a_time_is_the_same(options):
    stream, whole, single = untidy_messages(1), engine(**options), engine(**options)
    outcomes = [single.feed(stream.take(slice(row, row + 1))) for row in range(ROWS)]
    assert results(single, outcomes) == results(whole, [whole.feed(stream)])


@quick
@given(seeds, jobs)
def test_rejected_messages_change_nothing(seed, options):
    options = options | {"key_idle": None}
    stream, dirty, clean = untidy_messages(seed), engine(**options), engine(**options)
    outcome = dirty.feed(stream)
    cleaned = clean.feed(
        stream.take(np.delete(np.arange(ROWS), [r.offset for r in outcome.rejects]))
    )
    for part in ("model", "served"):
        assert results(dirty, [outcome])[part] == results(clean, [cleaned])[part]


@pytest.mark.parametrize(
    ("seed", "options"), [*enumerate([*JOBS, {"model": "adaptive"}, {"model": "lms", "key": "k"}])]
)
def test_a_loaded_model_and_a_replica_predict_what_the_consumer_does(seed, options):
    stream, learner, pages = untidy_messages(seed), engine(**options | {"key_idle": None}), {}
    store(pages, learner)
    replica, compared = Replica.from_pages(pages), 0
    for row in range(ROWS):
        model = learner.model if row < 20 or row % 4 == 0 else None
        served = learner.feed(stream.take(slice(row, row + 1))).predictions
        if len(served):
            x = json.loads(stream.values[row])
            assert replica.predict(x) == (served.prediction[0], served.lower[0], served.upper[0])
            assert model is None or model.predict_one(x) == served.prediction[0]
            shares = np.array([*replica.shares(x).values()])
            assert abs(shares.sum() - served.prediction[0]) <= 1e-12 * np.abs(shares).sum()
            compared += 1
        before = dict(pages)
        store(pages, learner)
        replica.update(pages, [name for name, _ in before.items() ^ pages.items()])
    assert compared


def trips(count, seed):
    """Tidy rows, so that the quick path takes most, with a large category and a few gaps."""
    rng = np.random.default_rng(seed)
    for row, event in enumerate(line(count, seed)):
        event |= {
            "c": f"c{rng.integers(3 + row // 200)}",
            "car": f"N{rng.zipf(1.2) % 500}",
            "ref": f"order-{row:06}",
            "t": str(datetime(2024, 1, 1) + timedelta(hours=5 * row)),
            "k": int(rng.integers(4)),
        }
        yield {name: value for name, value in event.items() if rng.random() > 0.01 or name == "k"}


@pytest.mark.parametrize(
    "options", [{"model": "adaptive"}, {"model": "lms", "key": "k"}, {"max_categories": 40}]
)
def test_one_row_at_a_time_in_python_is_the_same_as_a_batch(options):
    events, learner = list(trips(2500, 0)), engine(**options)
    model, cut, pages = learner.model, engine(**options), {}
    served = learner.feed(messages(events)).predictions.prediction.tolist()
    for event, expected in zip(events, served, strict=True):
        assert model.predict_one(event) == expected
        model.learn_one(event, event.get("y"))
    for start in range(0, len(events), 170):
        cut.feed(messages(events[start : start + 170]))
        store(pages, cut)
        cut = Engine.restore(None, pages)
    assert snapshots.encode(model.snapshot()) == model_bytes(learner) == model_bytes(cut)


def untidy_table(seed):
    rng = np.random.default_rng(seed)

    def column(values, kind=None, blank=0.1):
        return pa.array(values, kind, mask=rng.random(ROWS) < blank)

    a = rng.choice([np.inf, -200, -0.0, np.nan, *rng.normal(size=60)], ROWS)
    micros = 1_700_000_000 * 10**6 + rng.integers(0, 10**12, ROWS)
    return pa.table(
        {
            "a": column(a),
            "b": column(rng.integers(0, 5, ROWS)),
            'odd "name"' if seed % 2 else "small": column(rng.normal(size=ROWS).astype(np.float32)),
            "flag": column(rng.random(ROWS) < 0.5),
            "c": column(
                rng.choice(["red", "RED", "blue", "None", "3", ""], ROWS)
            ).dictionary_encode(),
            "t": column(micros, pa.timestamp("us", [None, "Asia/Kolkata", "UTC"][seed % 3])),
            "day": column(rng.integers(19000, 19100, ROWS).astype(np.int32), pa.date32()),
            "empty": pa.nulls(ROWS),
            "k": column(rng.integers(0, 5, ROWS) + 2**60, blank=0.02),
            "id": column([f"e{n}" for n in rng.integers(0, 80, ROWS)]),
            "w": column(rng.random(ROWS)),
            "y": column(rng.normal(size=ROWS), blank=0.3),
        }
    )


@quick
@given(seeds, jobs, st.integers(1, ROWS))
def test_rows_json_and_arrow_give_the_same_bits(seed, options, size):
    table, options = untidy_table(seed), options | {"key_idle": None, "max_columns": 99}
    from_rows, from_json, from_arrow = (engine(**options) for _ in range(3))
    expected = results(from_rows, [from_rows.feed_rows(rows(table))])
    assert results(from_json, [from_json.feed(messages(json_messages(table)))]) == expected
    assert results(from_arrow, [from_arrow.feed(messages(arrow_messages(table, size)))]) == expected
    assert from_rows.status().learned > 0


def test_the_engine_is_the_estimator():
    events, learner, model = line(200), engine(), RLSRegressor()
    served = learner.feed(messages(events)).predictions.prediction
    expected = []
    for event in events:
        x = {"b": event["b"], "a": event["a"]}
        expected.append(model.predict_one(x))
        model.learn_one(x, event["y"])
    assert served.tolist() == expected
    assert learner.model.weights == model.weights
    errors, status = (served - [event["y"] for event in events])[1:], learner.status()
    assert status.squared_error == pytest.approx(errors @ errors, rel=1e-12)
    assert status.absolute_error == pytest.approx(np.abs(errors).sum(), rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"key": "shop"}, {"id": "n"}], ids=str)
def test_decoding_beside_the_kernel_changes_nothing(options):
    events = [e | {"shop": f"s{n % 7}", "n": n} for n, e in enumerate(line(13_000))]
    events[9000:] = [e | {"late": n % 3} for n, e in enumerate(events[9000:])]
    events[5000], events[12_500] = b"{", None
    stream, overlapped, apart = messages(events), engine(**options), engine(**options)
    pieces = (stream.take(slice(at, at + 512)) for at in range(0, len(stream), 512))
    expected = results(apart, list(map(apart.feed, pieces)))
    assert results(overlapped, [overlapped.feed(stream)]) == expected
