"""When to checkpoint: soon when a reader is waiting, seldom when there is a backlog to clear."""

from dataclasses import dataclass

UNSENT_BYTES = 64 << 20
QUIET_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Pace:
    """Spaces checkpoints so that state is written at about this rate, within bounds."""

    bytes_per_second: float
    shortest: float
    longest: float


PROMPT = Pace(100e6, shortest=0.04, longest=5)
THRIFTY = Pace(5e6, shortest=1, longest=30)


def pause(state_bytes: int, unsent_bytes: int, caught_up: bool, quiet: float) -> float:
    """Seconds from a checkpoint of `state_bytes` to the next, `quiet` seconds after a message."""
    if unsent_bytes >= UNSENT_BYTES:
        return 0
    pace = PROMPT if caught_up and (unsent_bytes or quiet >= QUIET_SECONDS) else THRIFTY
    return min(max(state_bytes / pace.bytes_per_second, pace.shortest), pace.longest)
