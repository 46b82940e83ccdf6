"""A run with every kind of field and state, and what the release that stored it made of it.

It uses only calls that every release has, so that each can write its own files.
"""

import json
from datetime import datetime, timedelta

import numpy as np

from stream_lms import KeyedRegressor, LMSRegressor, load, snapshots
from stream_lms.engine.batches import Messages, Spans
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job
from stream_lms.engine.loaded.saved import merged

EVENTS, DELAY = 600, 10
JOB = {"target": "minutes", "key": "depot", "id": "order", "model": "rls", "key_idle": 200.0}
JOB |= {"basis": {"km": "poly:2", "load": "lags"}}


def messages(bodies, first=0):
    values = [json.dumps(body).encode() for body in bodies]
    offsets, zeros = first + np.arange(len(values)), np.zeros(len(values), np.int64)
    keys = Spans.of([None] * len(values))
    return Messages(keys, Spans.of(values), zeros, zeros, offsets, 10**12 + 1000 * offsets)


def event(order):
    van = ["small", "large", "bike"][order % 3] if order < EVENTS - 5 else "truck"
    return {
        "order": order,
        "depot": ["north", "south"][order % 2] if order else "closed",
        "km": order * 7 % 11,
        "load": order * 5 % 13,
        "van": van,
        "sent": str(datetime(2024, 1, 1) + timedelta(hours=5 * order)),
        "ticket": f"ticket-{order:06}",
    }


def label(order):
    x = event(order)
    minutes = 3 * x["km"] + 4 * (x["van"] == "bike") + 10 * (x["depot"] == "north")
    return {"order": order, "minutes": minutes + 20 * (x["van"] == "truck")}


def stream(depots=("north", "south", "closed")):
    """The first event's key is evicted while it waits, and the last label has no event yet."""
    for order in range(EVENTS):
        if event(order)["depot"] in depots:
            yield event(order)
            yield from [label(order - DELAY)] * (order > DELAY)
    yield label(EVENTS)


def rest():
    return [*map(label, [0, *range(EVENTS - DELAY, EVENTS)]), event(EVENTS)]


def figures(model):
    return {"weights": list(model.weights.items()), "intercept": model.intercept}


def write(folder):
    """After the models of each kind."""
    engine = Engine(Job(**JOB))
    engine.feed(messages(stream()))
    pages = {name: np.frombuffer(page, np.uint8) for name, page in engine.changed_pages().items()}
    snapshots.write(folder / "deliveries.pages", snapshots.Snapshot({}, pages))
    parts = [Engine(Job(**JOB)) for _ in range(2)]
    for part, depot in zip(parts, ("north", "south"), strict=True):
        part.feed(messages(stream([depot])))
    snapshots.write(folder / "partitions.model", merged(parts))
    keyed = KeyedRegressor(LMSRegressor(), "depot")
    for order in range(1, EVENTS):
        x = event(order)
        keyed.learn_one({"depot": x["depot"], "km": x["km"]}, label(order)["minutes"])
    keyed.save(folder / "keyed.model")

    status, split = engine.status(), load(folder / "partitions.model")
    counts = ("learned", "predicted", "scored", "keys", "keys_evicted", "join_waiting")
    expected = {
        "status": {name: getattr(status, name) for name in counts},
        "deliveries": [engine.model.predict_one(event(order)) for order in range(1, 7)],
        "partitions": [split.predict_one(event(order)) for order in range(1, 7)],
        "keyed": {key: figures(keyed[key]) for key in keyed},
    }
    expected |= {path.stem: figures(load(path)) for path in sorted(folder.glob("*Regressor.model"))}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
