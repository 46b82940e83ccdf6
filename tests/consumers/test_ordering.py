import heapq
from operator import itemgetter
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.consumers.broker.ordering import WITNESSES, Merger
from stream_lms.engine.batches import Messages, Spans

WEEK = 7 * 86_400_000
LANES = [(0, 0), (0, 1), (0, 2), (1, 0)]


def messages(lane, timestamps):
    count = len(timestamps)
    values = [f"{lane}{offset}".encode() for offset in range(count)]
    keys = [(None, b"", value[::-1])[offset % 3] for offset, value in enumerate(values)]
    topic, partition = (np.full(count, number) for number in lane)
    times = np.array(timestamps, np.int64)
    return Messages(Spans.of(keys), Spans.of(values), topic, partition, np.arange(count), times)


def records(batch):
    columns = batch.timestamp, batch.topic, batch.partition, batch.offset
    return list(zip(*(c.tolist() for c in columns), batch.keys, batch.values, strict=True))


def merged(logs, random):
    merger, fetched, order = Merger(), dict.fromkeys(logs, 0), []

    def behind():
        return [lane for lane in logs if fetched[lane] < len(logs[lane])]

    restarts = 3
    while behind():
        lane = random.choice(behind())
        fetch = logs[lane].take(slice(fetched[lane], fetched[lane] + random.randint(1, 25)))
        fetched[lane] += len(fetch)
        merger.add(lane, fetch)
        if (released := merger.release(behind(), random.choice([None, 1, 9]))) is not None:
            order += records(released)
        if restarts and random.random() < 0.2:
            fetched |= {lane: int(held.offset[0]) for lane, held in merger.waiting.items()}
            merger, restarts = Merger(), restarts - 1
    return order + (records(merger.release([])) if merger.waiting else [])


def believed(log):
    """Each record, after its timestamp or, if most of the next few are older, after none."""
    for at, record in enumerate(log):
        later = log[at + 1 : at + 1 + WITNESSES]
        yield -1 if sum(r[0] < record[0] for r in later) > len(later) / 2 else record[0], record


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.randoms(use_true_random=False), st.integers(0, 9))
def test_the_order_is_a_heap_merge_whatever_the_fetches_and_restarts(random, jitter):
    rng = np.random.default_rng(random.randrange(2**32))
    counts = rng.integers(0, 80, len(LANES))
    times = [np.arange(n) // 3 + rng.integers(0, jitter + 1, n) for n in counts]
    logs = dict(zip(LANES, map(messages, LANES, times), strict=True))
    expected = heapq.merge(*(believed(records(log)) for log in logs.values()), key=itemgetter(0))
    assert merged(logs, random) == [record for _, record in expected]


@pytest.mark.parametrize("wrong", [[0], [40], [40, 41, 42], range(5, 200, 10)])
@pytest.mark.parametrize("shift", [WEEK, -WEEK])
def test_a_wrong_clock_changes_the_order_of_no_other_message(wrong, shift):
    true = {lane: WEEK + 4 * np.arange(200) + number for number, lane in enumerate(LANES)}
    stamped = true | {(0, 1): true[0, 1] + shift * np.isin(np.arange(200), wrong)}
    order = merged({lane: messages(lane, times) for lane, times in stamped.items()}, Random(0))
    others = [t for t, *lane, at, _, _ in order if t == true[tuple(lane)][at]]
    assert len(order) == 800
    assert others == sorted(others)
