"""The floats that the driver works on, and their addresses."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...arrays import Floats
from ...kernels.jit.state import scalar_offsets, table_keys
from ...kernels.layout import Arrangement

_SHARED = scalar_offsets(shared=True)


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no block straddles two."""
    spare = np.zeros(size + 8)
    start = -address_of(spare) % 64 // 8
    return spare[start : start + size]


def address_of(floats: Any) -> int:
    return 0 if floats is None else int(floats.ctypes.data)


class Memory:
    """The state, and the shared floats that tell the driver its shape.

    A bank that grows makes a new one. A call holds on to the one that it began with, so another
    thread cannot free or reshape what the driver is reading.
    """

    def __init__(self, rows: Floats, arrangement: Arrangement, block: list[Hashable]) -> None:
        self.rows, self.arrangement, self.block = rows, arrangement, block
        self.places = int(arrangement.head[_SHARED["Extent.places"]])
        self._head = arrangement.head.copy()
        extent = {"state_address": address_of(rows), "slots": len(rows), "features": len(block)}
        for name, value in extent.items():
            self._head[_SHARED[f"Extent.{name}"]] = value
        self.shared = self.new_shared()
        self.address = address_of(self.shared)

    def new_shared(self) -> Floats:
        shared = aligned_zeros(self.arrangement.shared_size)
        shared[: len(self._head)] = self._head
        return shared

    @staticmethod
    def scratch(shared: Floats, key: str) -> Floats:
        """What the driver left in a shared array, and all that follows it."""
        return shared[shared.view(np.int64)[table_keys().index(key)] :]
