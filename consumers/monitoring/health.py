"""What the consumer loop tells the metrics endpoint about itself."""

import time
from dataclasses import dataclass, field
from typing import Literal

from stream_lms.engine.reporting.status import Status

Phase = Literal["connecting", "standby", "restoring", "learning", "stopping"]


@dataclass(slots=True)
class Health:
    """Written by the loop, read by scrapes. Containers are replaced, never edited in place."""

    phase: Phase = "connecting"
    heartbeat: float = 0.0  # Unix time of the loop's last turn
    statuses: tuple[Status, ...] = ()  # one for each engine this member runs
    versions: tuple[int, ...] = ()  # of those engines' last checkpoints
    lag: dict[tuple[str, int], int] = field(default_factory=dict)  # by topic and partition
    last_message: float = 0.0  # Unix time
    checkpoints: int = 0
    checkpoint_failures: int = 0
    checkpoint_seconds: float = 0.0
    checkpoint_bytes: int = 0
    last_checkpoint: float = 0.0  # Unix time
    last_snapshot: float = 0.0  # Unix time
    restores: int = 0
    restore_seconds: float = 0.0
    rebalances: int = 0
    # Message timestamp to commit: counts for each of LATENCY_BOUNDS and one more for the rest.
    latency_counts: tuple[int, ...] = (0,) * 11
    latency_seconds: float = 0.0

    def beat(self) -> None:
        self.heartbeat = time.time()


LATENCY_BOUNDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0)
