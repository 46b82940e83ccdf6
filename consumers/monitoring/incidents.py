"""Log the troubles that reject no message, and so would otherwise pass in silence."""

import logging
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from stream_lms.engine.reporting.status import Status

log = logging.getLogger("stream_lms.consumer")

EVIDENCE = 20  # labels or scores that a verdict needs, however slowly they come
WORSE = 1.5  # in RMSE, which chance seldom gives in that many
UNLABELLED_SECONDS = 3600
REPEAT_SECONDS = 900


class Counts(NamedTuple):
    predicted: float
    joined: float
    strays: float  # labels that have found no event
    scored: float
    error: float
    mean_error: float
    previous_error: float

    @classmethod
    def of(cls, statuses: Sequence[Status]) -> "Counts":
        rows = [
            (
                status.predicted,
                status.join_outcomes.get("joined", 0),
                status.join_waiting.get("labels", 0)
                + status.join_outcomes.get("expired_labels", 0),
                status.scored,
                status.squared_error,
                *(status.baseline_squared_error.get(name, 0) for name in ("mean", "previous")),
            )
            for status in statuses
        ]
        return cls(*map(sum, zip((0,) * len(cls._fields), *rows, strict=True)))

    def since(self, earlier: "Counts") -> "Counts":
        return Counts(*(now - then for now, then in zip(self, earlier, strict=True)))


class Incidents:
    """Judges each stretch of a stream when it holds enough evidence."""

    def __init__(self, scale_out: bool) -> None:
        self._scale_out = scale_out
        self._said: dict[str, float] = {}
        self.begin(())

    def begin(self, statuses: Sequence[Status]) -> None:
        """Count from here, as when this member's shards have changed."""
        self._labels = self._scores = self._labelled = Counts.of(statuses)
        self._labelled_at = time.monotonic()

    def look(self, statuses: Sequence[Status]) -> None:
        now = Counts.of(statuses)
        self._look_at_labels(now)
        self._look_at_scores(now)
        self._look_at_silence(now)
        for field in sorted({field for status in statuses for field in status.absent_fields}):
            self._say(
                f"field {field}",
                f"Events no longer have the field {field!r}, so it is taken as missing. "
                "Was it renamed upstream?",
            )

    def _look_at_labels(self, now: Counts) -> None:
        new = now.since(self._labels)
        if new.joined + new.strays >= EVIDENCE:
            self._labels = now
            if new.strays > new.joined:
                also = ", and the same message key so that they share a partition" * self._scale_out
                self._say(
                    "labels",
                    f"Many labels find no event: {new.strays:,} of the last "
                    f"{new.strays + new.joined:,}. Check that both have the same --id{also}.",
                )

    def _look_at_scores(self, now: Counts) -> None:
        earlier, new = self._scores, now.since(self._scores)
        if new.scored >= EVIDENCE:
            self._scores = now
            baseline = min(new.mean_error, new.previous_error)
            if earlier.scored and new.error > WORSE**2 * baseline > 0:
                self._say(
                    "scores",
                    f"The model predicts worse than a baseline: RMSE "
                    f"{math.sqrt(new.error / new.scored):.4g} against "
                    f"{math.sqrt(baseline / new.scored):.4g} over the last {new.scored:,} labels.",
                )

    def _look_at_silence(self, now: Counts) -> None:
        new = now.since(self._labelled)
        if new.scored or not new.predicted:
            self._labelled, self._labelled_at = now, time.monotonic()
        elif time.monotonic() - self._labelled_at > UNLABELLED_SECONDS:
            self._say(
                "silence",
                f"No label has come for over an hour, and {new.predicted:,} events have. "
                "Nothing is being learned.",
            )

    def _say(self, subject: str, text: str) -> None:
        if time.monotonic() - self._said.get(subject, -math.inf) > REPEAT_SECONDS:
            self._said[subject] = time.monotonic()
            log.warning("%s", text)
