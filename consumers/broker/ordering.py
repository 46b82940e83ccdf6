"""Merge partitions by timestamp, so that a backlog is learned in the order it happened."""

from collections.abc import Collection, Sequence

import numpy as np

from stream_lms.engine.batches import Messages, Spans

Lane = tuple[int, int]  # EVENTS or LABELS, and the partition; equal timestamps go in this order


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

    def release(self, behind: Collection[Lane]) -> Messages | None:
        """The messages that nothing still to be fetched from the lanes `behind` can precede."""
        if not self.waiting or any(lane not in self.waiting for lane in behind):
            return None
        if len(self.waiting) == 1:
            return self.waiting.popitem()[1]
        # A message that is older than its predecessor goes straight after it.
        due = {lane: np.maximum.accumulate(held.timestamp) for lane, held in self.waiting.items()}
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
        return joined(parts).take(np.argsort(np.concatenate(times), kind="stable"))


def joined(parts: Sequence[Messages]) -> Messages:
    if len(parts) == 1:
        return parts[0]
    columns = zip(*((p.topic, p.partition, p.offset, p.timestamp) for p in parts), strict=True)
    return Messages(
        _joined_spans([part.keys for part in parts]),
        _joined_spans([part.values for part in parts]),
        *map(np.concatenate, columns),
    )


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
