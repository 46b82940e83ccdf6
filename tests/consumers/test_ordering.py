import heapq

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.consumers.broker.ordering import Merger
from stream_lms.engine.batches import Messages, Spans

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


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.lists(st.integers(-1, 8), max_size=12), min_size=4, max_size=4),
    st.randoms(use_true_random=False),
)
def test_the_order_is_a_heap_merge_whatever_the_fetches_and_restarts(timestamps, random):
    logs = {lane: messages(lane, times) for lane, times in zip(LANES, timestamps, strict=True)}
    merger, fetched, order = Merger(), dict.fromkeys(LANES, 0), []

    def behind():
        return [lane for lane in LANES if fetched[lane] < len(logs[lane])]

    restarts = 3
    while behind():
        lane = random.choice(behind())
        fetch = logs[lane].take(slice(fetched[lane], fetched[lane] + random.randint(1, 5)))
        fetched[lane] += len(fetch)
        merger.add(lane, fetch)
        if (released := merger.release(behind())) is not None:
            order += records(released)
        if restarts and random.random() < 0.2:
            fetched |= {lane: int(held.offset[0]) for lane, held in merger.waiting.items()}
            merger, restarts = Merger(), restarts - 1

    assert order == list(heapq.merge(*map(records, logs.values())))
