"""Counts and prequential sums over a model's whole life."""

from __future__ import annotations

from math import nan

import msgspec
import numpy as np

from ..arrays import Floats
from ..estimators.bank import Output
from ..kernels.jit import entry
from .batches import REASONS

RECENT = 256  # rows in the recent loss
WORST = 16  # largest errors kept
SUMS = ("squared", "mean", "previous", "absolute")  # the model's error, then the baselines'
SWAMPS = 2.0**20  # times a sum, which would then lose the digits of later errors
LONGEST_RUN = 24  # rows in a row that can be out of scale before theirs is the scale


@entry
def _add_errors(
    served: Floats, y: Floats, sums: Floats, far_sums: Floats, largest: Floats, counts: Floats
) -> None:
    """Adds one row at a time, so that no bit depends on the batch."""
    covered, far_errors, run, others = counts
    for i in range(len(y)):
        error = served[i, Output.PREDICTION.value] - y[i]
        squared = error * error
        of_mean = (served[i, Output.MEAN_BASELINE.value] - y[i]) ** 2
        of_previous = (served[i, Output.PREVIOUS_BASELINE.value] - y[i]) ** 2
        size, scale = squared + of_mean + of_previous, sums[0] + sums[1] + sums[2]
        above, below = size > SWAMPS * scale > 0.0, 0.0 < size * SWAMPS**2 < scale
        run = run + 1.0 if above or below else 0.0
        if below and run > LONGEST_RUN:  # the far rows came first, and are in the sums
            for at in range(len(sums)):
                far_sums[at], sums[at] = far_sums[at] + sums[at], 0.0
        far = above and run <= LONGEST_RUN
        into = far_sums if far else sums
        into[0] += squared
        into[1] += of_mean
        into[2] += of_previous
        into[3] += abs(error)
        far_errors += far
        covered += (served[i, Output.LOWER.value] <= y[i]) & (y[i] <= served[i, Output.UPPER.value])
        if squared > largest[0]:
            squared, largest[0] = largest[0], squared
            for at in range(1, len(largest)):
                if largest[at - 1] > largest[at]:
                    largest[at - 1], largest[at] = largest[at], largest[at - 1]
        others += squared
    counts[0], counts[1], counts[2], counts[3] = covered, far_errors, run, others


class Tally(msgspec.Struct):
    learned: int = 0
    predicted: int = 0
    unlabelled: int = 0
    missing_values: int = 0
    spikes: int = 0
    drifts: int = 0
    scored: int = 0
    covered: int = 0
    rejected: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(REASONS, 0))
    sums: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(SUMS))
    far_sums: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(SUMS))
    far_errors: int = 0
    out_of_scale: int = 0  # rows in a row
    largest: list[float] = msgspec.field(default_factory=lambda: [0.0] * WORST)  # rising
    others: float = -1.0  # the sum of the other squared errors; format 1 has it in `sums`
    recent: bytes = b""  # the latest squared errors, as float64

    def __post_init__(self) -> None:
        self.rejected = dict.fromkeys(REASONS, 0) | self.rejected
        if self.others < 0.0:
            self.others = self.sums[0]

    def score(self, served: Floats, y: Floats) -> None:
        """Add rows of outputs, and the targets that they turned out to have."""
        served, y = (np.require(array, None, ("C", "W")) for array in (served, y))  # one signature
        lists = [np.array(values) for values in (self.sums, self.far_sums, self.largest)]
        counts = np.array([self.covered, self.far_errors, self.out_of_scale, self.others])
        _add_errors(served, y, lists[0], lists[1], lists[2], counts)
        self.sums, self.far_sums, self.largest = (values.tolist() for values in lists)
        self.covered, self.far_errors, self.out_of_scale = map(int, counts[:3])
        self.others, self.scored = float(counts[3]), self.scored + len(y)
        with np.errstate(over="ignore"):
            squares = (served[-RECENT:, Output.PREDICTION] - y[-RECENT:]) ** 2
        self.recent = (self.recent + squares.tobytes())[-8 * RECENT :]

    @property
    def loss(self) -> float:
        return float(np.frombuffer(self.recent).mean()) if self.recent else nan
