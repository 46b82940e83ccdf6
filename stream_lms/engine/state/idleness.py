"""The time by which keys grow idle: how much of it the messages have shown to pass."""

from __future__ import annotations

import numpy as np

from ...arrays import Ints
from ...kernels.jit import entry

SWEEPS = 8  # looks for idle keys in each idle time
ELAPSED, ANCHOR, STRAY_TIME, STRAY_ELAPSED = range(4)


def new_clock() -> Ints:
    return np.zeros(4, np.int64)


@entry
def advance(clock: Ints, timestamps: Ints, idle: int, elapsed: Ints, stamps: Ints) -> None:
    """Give each row the time elapsed once it has come, and the time to note for its key.

    A timestamp far from the last one may be a wrong clock's. It moves nothing until such
    timestamps have themselves gone on for the idle time, with no ordinary one among them.
    """
    period = max(idle // SWEEPS, 1)
    for row in range(len(timestamps)):
        time = max(timestamps[row] // period * period, 1)
        step = time - clock[ANCHOR]
        if not clock[ANCHOR]:
            clock[ANCHOR] = time
        elif abs(step) <= 2 * period:
            clock[ELAPSED] += max(step, 0)
            clock[ANCHOR] += max(step, 0)
            clock[STRAY_TIME] = clock[STRAY_ELAPSED] = 0
        else:
            step = time - clock[STRAY_TIME]
            if not clock[STRAY_TIME] or step < -idle:
                clock[STRAY_TIME], clock[STRAY_ELAPSED] = time, 0
            elif step > 0:
                clock[STRAY_TIME] = time
                clock[STRAY_ELAPSED] += min(step, 6 * period)
            if clock[STRAY_ELAPSED] > idle:
                clock[ELAPSED] += clock[STRAY_ELAPSED]
                clock[ANCHOR] = time
                clock[STRAY_TIME] = clock[STRAY_ELAPSED] = 0
        elapsed[row], stamps[row] = clock[ELAPSED], clock[ELAPSED] + clock[STRAY_ELAPSED]
