"""Log rejected messages, without letting a flood of them fill the disk."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from stream_lms.engine.batches import Reject

log = logging.getLogger("stream_lms.consumer")

LINES = 20  # for each reason in each window, so that a rare reason is not drowned out
WINDOW_SECONDS = 60


class RejectLog:
    """`topics` names the topic of events and that of labels. Without it, rejects are a file's."""

    def __init__(self, topics: Sequence[str] = ()) -> None:
        self._topics = topics
        self._counts: Counter[str] = Counter()
        self._since = time.monotonic()

    def add(self, rejects: Sequence[Reject] = ()) -> None:
        if time.monotonic() - self._since > WINDOW_SECONDS:
            self.close()
        for reject in rejects:
            self._counts[reject.reason] += 1
            if self._counts[reject.reason] <= LINES:
                self._say(reject)

    def _say(self, reject: Reject) -> None:
        place: dict[str, object] = {"row": reject.offset + 1}
        if self._topics:
            topic = self._topics[reject.topic]
            place = {"topic": topic, "partition": reject.partition, "offset": reject.offset}
        log.warning("Rejected: %s", reject.detail, extra=place | {"reason": reject.reason})

    def close(self) -> None:
        """End the window, and say how many were left out of it."""
        for reason, count in self._counts.items():
            if count > LINES:
                log.warning("Rejected %d more.", count - LINES, extra={"reason": reason})
        self._counts.clear()
        self._since = time.monotonic()
