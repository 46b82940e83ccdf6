"""What a speed benchmark reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    """The same work done by us and by a peer, in seconds a row."""

    interface: str
    ours: str
    peer: str
    our_seconds: float
    peer_seconds: float
    target: float | None = None  # of the peer's time over ours

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds


@dataclass(frozen=True)
class Timing:
    """A duration that has no peer."""

    what: str
    seconds: float
    limit: float | None = None
