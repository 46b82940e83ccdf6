"""Decoding the next rows on a second core while the kernel learns these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from .values import Cells

FEWEST_ROWS = 1024  # fewer are learned before another thread has woken


class Decoded:
    """The parts of a batch, in order.

    Decoding holds the GIL and a kernel does not, so the other thread runs only beside a kernel.
    Nothing that decoding reads changes meanwhile, and no result depends on timing.
    """

    def __init__(self, parts: Iterable[Cells] = ()) -> None:
        self._parts, self._pool = iter(parts), ThreadPoolExecutor(1, "decode")
        self._next: Future[Cells | None] | None = None

    def __iter__(self) -> Iterator[Cells]:
        with self._pool:
            while (cells := self._take()) is not None:
                yield cells

    def _take(self) -> Cells | None:
        started, self._next = self._next, None
        return started.result() if started else next(self._parts, None)

    @contextmanager
    def meanwhile(self, rows: int) -> Iterator[Callable[[], None]]:
        """Gives the function to call just before a kernel starts on so many rows."""

        def start() -> None:
            if self._next is None and rows >= FEWEST_ROWS:
                self._next = self._pool.submit(next, self._parts, None)

        try:
            yield start
        finally:
            if self._next:
                wait([self._next])
