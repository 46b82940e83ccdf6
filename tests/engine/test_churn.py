"""Long streams whose fields come, go and change give one result, however they are cut."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from stream_lms.engine.engine import Engine
from stream_lms.engine.loaded.replica import Replica
from tests.engine.streams import engine, messages, results, store

ROWS = 3500
JOBS = [
    {"model": "lms", "max_categories": 60},
    {"model": "adaptive", "key": "k", "id": "id", "max_categories": 60, "key_idle": 300.0},
    {"id": "id", "max_features": 40, "types": {"f0": "category"}},
    {"model": "l1", "key": "k", "max_memory": 1, "horizon": 3},
]


def changing_events(seed):
    rng = np.random.default_rng(seed)
    makers = [
        lambda row: rng.normal(),
        lambda row: int(rng.integers(40)),
        lambda row: f"c{rng.integers(4)}",
        lambda row: f"v{rng.zipf(1.1) % 300}",
        lambda row: f"ref{row}",
        lambda row: str(datetime(2024, 1, 1) + timedelta(hours=7 * row)),
        lambda row: [1.0, rng.normal()],
        lambda row: None,
    ]
    kinds = rng.integers(len(makers), size=7)
    for row in range(ROWS):
        kinds = np.where(rng.random(7) < 0.001, rng.integers(len(makers), size=7), kinds)
        now = np.where(rng.random(7) < 0.003, rng.integers(len(makers), size=7), kinds)
        event = {f"f{at}": makers[kind](row) for at, kind in enumerate(now)}
        yield event | {"k": int(rng.zipf(1.5) % 50 + row // 1000), "id": row, "y": rng.normal()}


def check(seed, options):
    items = list(changing_events(seed))
    if "id" in options:
        pairs = ((e | {"y": None}, {"id": e["id"] - 30, "y": e["y"]}) for e in items)
        items = [item for pair in pairs for item in pair]
    else:
        options = options | {"ignore": ("id",)}
    stream, whole = messages(items, timestamp=1000 * np.arange(len(items))), engine(**options)
    expected = results(whole, [whole.feed(stream)])
    assert "failed" not in expected["reasons"]
    cut, pages, outcomes = engine(**options), {}, []
    store(pages, cut)
    replica = Replica.from_pages(pages)
    for start in range(0, len(items), 314):
        outcomes.append(cut.feed(stream.take(slice(start, start + 314))))
        before = dict(pages)
        store(pages, cut)
        cut = Engine.restore(None, pages)
        replica.update(pages, [name for name, _ in before.items() ^ pages.items()])
        assert replica.predict(items[start])[0] == cut.model.predict_one(items[start])
    assert results(cut, outcomes) == expected


@pytest.mark.parametrize(("seed", "options"), [*enumerate(JOBS)])
def test_batching_and_restoring_change_nothing(seed, options):
    check(seed, options)


@pytest.mark.soak
@pytest.mark.parametrize("options", JOBS)
@pytest.mark.parametrize("seed", range(10, 16))
def test_many_more_streams(seed, options):
    check(seed, options)
