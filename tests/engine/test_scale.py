"""The stated scale of keyed models."""

import dbm.dumb
import resource

import numpy as np
import pytest

from stream_lms.engine.engine import Engine
from tests.engine.streams import engine, rows, store

KEYS = 100_000


@pytest.mark.soak
def test_a_hundred_thousand_keys_fit_in_a_gigabyte_and_restore(tmp_path):
    rng, learner = np.random.default_rng(0), engine(model="lms", key="k")
    # As with a broker, the pages are elsewhere until a restore reads them all.
    pages = dbm.dumb.open(str(tmp_path / "pages"))  # noqa: SIM115
    for start in range(0, 3 * KEYS, 10_000):
        columns = {name: rng.normal(size=10_000) for name in "abcdefghijy"}
        learner.feed_rows(rows(columns | {"k": rng.permutation(10_000) + start % KEYS}))
        store(pages, learner)
    before = repr(learner.status())
    del learner
    restored = Engine.restore(None, {name.decode(): page for name, page in pages.items()})
    assert (restored.status().keys, repr(restored.status())) == (KEYS, before)
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2**20
