"""Merge partitions by timestamp, so that a backlog is learned in the order it happened."""

from collections.abc import Collection, Sequence

import numpy as np

from stream_lms.arrays import Ints
from stream_lms.engine.batches import Messages, Spans

Lane = tuple[int, int]  # EVENTS or LABELS, and the partition; equal timestamps go in this order

WITNESSES = 15  # the messages after one, which judge whether its clock is ahead


class Merger:
    """Always takes the partition whose next message is oldest, and never reorders a partition.

    The order is the same however the messages were fetched, and wherever a restart fell.
    """

    def __init__(self) -> None:
        self.waiting: dict[Lane, Messages] = {}

    def add(self, lane: Lane, messages: Messages) -> None:
        if len(messages):
            held = self.waiting.get(lane)
            self.waiting[lane] = messages if held is None else joined([held, messages])

    def needs_more(self, lane: Lane) -> bool:
        return len(self.waiting.get(lane, ())) <= WITNESSES

    def release(self, behind: Collection[Lane], most: int | None = None) -> Messages | None:
        """The messages that nothing still to be fetched from the lanes `behind` can precede."""
        if not self.waiting:
            return None
        if len({*self.waiting, *behind}) == 1:
            return self._first(self.waiting.popitem()[1], most)
        if any(map(self.needs_more, behind)):
            return None
        due = {lane: _due(held.timestamp) for lane, held in self.waiting.items()}
        due |= {lane: due[lane][:-WITNESSES] for lane in behind}  # the rest are yet to be judged
        horizon = min(((due[lane][-1], lane) for lane in behind), default=None)
        parts, times = [], []
        for lane in sorted(due):
            held = self.waiting.pop(lane)
            count = len(held)
            if horizon is not None:
                time, last = horizon
                count = int(np.searchsorted(due[lane], time, "right" if lane <= last else "left"))
            if count < len(held):
                self.waiting[lane] = held.take(slice(count, None))
            if count:
                parts.append(held.take(slice(count)))
                times.append(due[lane][:count])
        order = np.argsort(np.concatenate(times), kind="stable")
        return self._first(joined(parts).take(order), most)

    def _first(self, released: Messages, most: int | None) -> Messages:
        """The rest go back to the front of their lanes."""
        if most is None or len(released) <= most:
            return released
        rest = released.take(slice(most, None))
        for topic in np.unique(rest.topic).tolist():
            for partition in np.unique(rest.partition[rest.topic == topic]).tolist():
                later = self.waiting.pop((topic, partition), None)
                rows = np.flatnonzero((rest.topic == topic) & (rest.partition == partition))
                self.add((topic, partition), rest.take(rows))
                if later is not None:
                    self.add((topic, partition), later)
        return released.take(slice(most))


def _due(times: Ints) -> Ints:
    """When each message of a partition goes.

    One that is older than its predecessor goes straight after it. So does one that is newer than
    most of the next few, whose clock must not hold the partition back.
    """
    if (times[1:] >= times[:-1]).all():
        return times
    votes = np.zeros(len(times), np.int8)
    for ahead in range(1, WITNESSES + 1):
        votes[:-ahead] += np.where(times[ahead:] < times[:-ahead], np.int8(1), np.int8(-1))
    return np.maximum.accumulate(np.where(votes > 0, -1, times))


def joined(parts: Sequence[Messages]) -> Messages:
    if len(parts) == 1:
        return parts[0]
    columns = zip(*((p.topic, p.partition, p.offset, p.timestamp) for p in parts), strict=True)
    topic, partition, offset, timestamp = map(np.concatenate, columns)
    keys, values = _joined_spans([p.keys for p in parts]), _joined_spans([p.values for p in parts])
    headers = None
    if any(part.headers for part in parts):
        headers = _joined_spans([part.headers or Spans.nulls(len(part)) for part in parts])
    return Messages(keys, values, topic, partition, offset, timestamp, headers)


def _joined_spans(parts: Sequence[Spans]) -> Spans:
    """Copies only the stretch of each buffer that is in use."""
    stretches, starts, size = [], [], 0
    for part in parts:
        used = part.length > 0
        low = int(part.start.min(where=used, initial=len(part.data)))
        high = int((part.start + part.length).max(where=used, initial=low))
        stretches.append(memoryview(part.data)[low:high])
        starts.append(np.where(used, part.start + (size - low), 0))
        size += high - low
    lengths = np.concatenate([part.length for part in parts])
    return Spans(b"".join(stretches), np.concatenate(starts), lengths)
