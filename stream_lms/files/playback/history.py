"""The engine's status at evenly spaced rows, in bounded memory."""

from collections.abc import Callable, Iterator

from ...engine.reporting.status import Status
from ..pacing import Batch, part

MOST_POINTS = 128
FIRST_STRIDE = 8


class History:
    """When it is full, every other point goes and the stride doubles."""

    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status
        self._points: list[Status] = []
        self._stride = FIRST_STRIDE
        self._rows = 0

    def pieces(self, batch: Batch) -> Iterator[Batch]:
        """The batch, cut where a point is due. Feed each piece before asking for the next."""
        start, size = 0, len(batch.offset)
        if not size:
            yield batch
        while (self._rows + size) // self._stride >= MOST_POINTS:  # before taking what would go
            self._points, self._stride = self._points[1::2], 2 * self._stride
        while start < size:
            end = min(size, start + self._stride - self._rows % self._stride)
            yield part(batch, start, end)
            self._rows += end - start
            start = end
            if self._rows % self._stride == 0:
                self._points.append(self._status())

    def points(self, last: Status) -> list[Status]:
        """Those taken so far, ending with the present status."""
        taken = self._points if self._rows % self._stride else self._points[:-1]
        return [*taken, last]
