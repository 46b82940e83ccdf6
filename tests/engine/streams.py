"""Small streams, and ways to hand them to an engine."""

import json

import numpy as np
import pyarrow as pa

from stream_lms import snapshots
from stream_lms.engine.batches import Messages, Predictions, Rows, Spans
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job


def job(**options):
    return Job(**{"target": "y", "model": "rls"} | options)


def engine(**options):
    return Engine(job(**options))


def messages(items, keys=None, topic=0, timestamp=0):
    """Dicts become JSON; bytes and None are sent as they are; `Spans` are taken whole."""
    if not isinstance(items, Spans):
        items = Spans.of([json.dumps(i).encode() if isinstance(i, dict) else i for i in items])
    zeros = np.zeros(len(items), np.int64)
    keys = Spans.of(keys or [None] * len(items))
    return Messages(keys, items, zeros + topic, zeros, np.arange(len(items)), zeros + timestamp)


def rows(table):
    table = table if isinstance(table, pa.Table) else pa.table(table)
    return Rows(table, np.arange(len(table)))


def line(count, seed=0):
    """y = 3 + 2a - b, with a little noise."""
    values = np.random.default_rng(seed).normal(size=(count, 3)).tolist()
    return [{"a": a, "b": b, "y": 3 + 2 * a - b + 0.01 * noise} for a, b, noise in values]


def weights(learner):
    return learner.status().models[0].weights


def model_bytes(learner):
    return snapshots.encode(learner.export())


def store(pages, learner):
    """Bring stored pages up to date, and give the bytes written."""
    changes = learner.changed_pages()
    for name, page in changes.items():
        if page is None:
            del pages[name]
        else:
            assert len(page) <= 512 * 1024
            pages[name] = page
    return sum(len(page or b"") for page in changes.values())


def results(learner, outcomes):
    """All that a run gave, in a form to compare exactly."""
    served = Predictions.joined([outcome.predictions for outcome in outcomes])
    return {
        "model": model_bytes(learner),
        "status": repr(learner.status()),
        "served": [
            c.tobytes() for c in (served.prediction, served.lower, served.upper, served.target)
        ],
        "names": [c is not None and c.tolist() for c in (served.key, served.id)],
        "reasons": [reject.reason for outcome in outcomes for reject in outcome.rejects],
    }
