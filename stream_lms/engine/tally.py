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


@entry
def _add_errors(served: Floats, y: Floats, sums: Floats) -> int:
    """Adds one row at a time, so that no bit depends on the batch. Counts the covered targets."""
    squared, of_mean, of_previous, absolute = sums
    covered = 0
    for i in range(len(y)):
        error = served[i, Output.PREDICTION.value] - y[i]
        off_mean = served[i, Output.MEAN_BASELINE.value] - y[i]
        off_previous = served[i, Output.PREVIOUS_BASELINE.value] - y[i]
        squared, absolute = squared + error * error, absolute + abs(error)
        of_mean, of_previous = (
            of_mean + off_mean * off_mean,
            of_previous + off_previous * off_previous,
        )
        covered += (served[i, Output.LOWER.value] <= y[i]) & (y[i] <= served[i, Output.UPPER.value])
    sums[0], sums[1], sums[2], sums[3] = squared, of_mean, of_previous, absolute
    return covered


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
    # Squared error of the model, the mean and the previous target; then absolute error.
    sums: list[float] = msgspec.field(default_factory=lambda: [0.0] * 4)
    recent: bytes = b""  # the latest squared errors, as float64

    def score(self, served: Floats, y: Floats) -> None:
        """Add rows of outputs, and the targets that they turned out to have."""
        served, y = (np.require(array, None, ("C", "W")) for array in (served, y))  # one signature
        sums = np.array(self.sums)
        self.covered += _add_errors(served, y, sums)
        self.sums, self.scored = sums.tolist(), self.scored + len(y)
        with np.errstate(over="ignore"):
            squares = (served[-RECENT:, Output.PREDICTION] - y[-RECENT:]) ** 2
        self.recent = (self.recent + squares.tobytes())[-8 * RECENT :]

    @property
    def loss(self) -> float:
        return float(np.frombuffer(self.recent).mean()) if self.recent else nan
