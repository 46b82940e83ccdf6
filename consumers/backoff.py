"""How long to wait before trying again something that is away."""

from collections.abc import Iterator

FIRST, LONGEST = 0.25, 8.0  # seconds


def backoffs() -> Iterator[float]:
    seconds = FIRST
    while True:
        yield seconds
        seconds = min(2 * seconds, LONGEST)
