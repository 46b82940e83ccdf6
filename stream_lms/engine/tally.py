"""Counts and prequential sums over a model's whole life."""

from __future__ import annotations

from math import nan

import msgspec
import numpy as np

from ..arrays import Floats
from ..estimators.bank import Output
from .batches import REASONS

RECENT = 256  # rows in the recent loss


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
        terms = np.empty((4, len(y) + 1))
        terms[:, 0] = self.sums
        guesses = Output.PREDICTION, Output.MEAN_BASELINE, Output.PREVIOUS_BASELINE
        for row, output in enumerate(guesses):
            np.subtract(served[:, output], y, out=terms[row, 1:])
        errors = terms[:3, 1:]
        np.abs(errors[0], out=terms[3, 1:])
        with np.errstate(over="ignore"):
            errors *= errors
            self.recent = (self.recent + errors[0, -RECENT:].tobytes())[-8 * RECENT :]
            # `sum` adds in pairs, so its last bits would depend on the batch.
            self.sums = np.cumsum(terms, axis=1, out=terms)[:, -1].tolist()
        self.scored += len(y)
        inside = (served[:, Output.LOWER] <= y) & (y <= served[:, Output.UPPER])
        self.covered += int(np.count_nonzero(inside))

    @property
    def loss(self) -> float:
        return float(np.frombuffer(self.recent).mean()) if self.recent else nan
