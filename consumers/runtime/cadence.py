"""When to checkpoint: soon when a reader is waiting, seldom when there is a backlog to clear."""

from dataclasses import dataclass

UNSENT_BYTES = 64 << 20
FIRST_UNSENT_BYTES, LEAST_UNSENT_BYTES = 8 << 20, 64 << 10
SENDING_SECONDS = 5
QUIET_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Pace:
    """Spaces checkpoints so that state is written at about this rate, within bounds."""

    bytes_per_second: float
    shortest: float
    longest: float


PROMPT = Pace(100e6, shortest=0.04, longest=5)
THRIFTY = Pace(5e6, shortest=1, longest=30)


class Allowance:
    """How many bytes of outputs may wait: what the broker has lately taken in a few seconds.

    Under a quota, a larger transaction would time out however often it was tried.
    """

    def __init__(self) -> None:
        self.bytes = FIRST_UNSENT_BYTES

    def sent(self, outputs: int, state: int, seconds: float) -> None:
        if seconds > SENDING_SECONDS or 2 * outputs > self.bytes:
            fitting = int((outputs + state) * SENDING_SECONDS / seconds)
            # No less than the state, which every checkpoint pays for anyway.
            self.bytes = min(max(fitting, state, LEAST_UNSENT_BYTES), 2 * self.bytes, UNSENT_BYTES)

    def failed(self) -> None:
        self.bytes = max(self.bytes // 4, LEAST_UNSENT_BYTES)


def pause(
    state_bytes: int, unsent_bytes: int, caught_up: bool, quiet: float, allowed: int = UNSENT_BYTES
) -> float:
    """Seconds from a checkpoint of `state_bytes` to the next, `quiet` seconds after a message."""
    if unsent_bytes >= allowed:
        return 0
    pace = PROMPT if caught_up and (unsent_bytes or quiet >= QUIET_SECONDS) else THRIFTY
    return min(max(state_bytes / pace.bytes_per_second, pace.shortest), pace.longest)
