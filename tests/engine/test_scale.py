"""The stated scale of keyed models."""

import dbm.dumb
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from stream_lms.engine.engine import Engine
from tests.engine.streams import engine, rows, store

KEYS = 100_000


def peak_kibibytes_to_learn_and_restore(folder):
    rng, learner = np.random.default_rng(0), engine(model="lms", key="k")
    # As with a broker, the pages are elsewhere until a restore reads them all.
    pages = dbm.dumb.open(str(folder / "pages"))  # noqa: SIM115
    for start in range(0, 3 * KEYS, 10_000):
        columns = {name: rng.normal(size=10_000) for name in "abcdefghijy"}
        learner.feed_rows(rows(columns | {"k": rng.permutation(10_000) + start % KEYS}))
        store(pages, learner)
    before = repr(learner.status())
    del learner
    restored = Engine.restore(None, {name.decode(): page for name, page in pages.items()})
    assert (restored.status().keys, repr(restored.status())) == (KEYS, before)
    # `getrusage` would count the parent's peak too.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.soak
def test_a_hundred_thousand_keys_fit_in_a_gigabyte_and_restore(tmp_path):
    # In a new process, because this one holds the memory of the tests before.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peak = process.submit(peak_kibibytes_to_learn_and_restore, tmp_path).result()
    print(f"peak {peak >> 10} MiB")
    assert peak < 2**20
