"""The stated scale of keyed models."""

import resource

import numpy as np
import pytest

from stream_lms.engine.engine import Engine
from tests.engine.streams import engine, rows, store

KEYS = 100_000


@pytest.mark.soak
def test_a_hundred_thousand_keys_fit_in_a_gigabyte_and_restore():
    rng, learner, pages = np.random.default_rng(0), engine(model="lms", key="k"), {}
    for start in range(0, 3 * KEYS, 10_000):
        columns = {name: rng.normal(size=10_000) for name in "abcdefghijy"}
        learner.feed_rows(rows(columns | {"k": rng.permutation(10_000) + start % KEYS}))
        store(pages, learner)
    before = repr(learner.status())
    del learner
    restored = Engine.restore(None, pages)
    assert (restored.status().keys, repr(restored.status())) == (KEYS, before)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2**20
