"""Counts and prequential sums over a model's whole life."""

from __future__ import annotations

from math import log, nan

import msgspec
import numpy as np

from ...arrays import Floats
from ...estimators.bank import Output
from ...kernels.jit import entry
from ..batches import REASONS

RECENT = 256  # rows in the recent loss
WORST = 16  # largest errors kept
SUMS = ("squared", "mean", "previous", "absolute")  # the model's error, then the baselines'
SWAMPS = 2.0**20  # times a sum, which would then lose the digits of later errors
LONGEST_RUN = 24  # rows in a row that can be out of scale before theirs is the scale
SUREST = 1e-15  # a probability or a rate counts as no less
COVERED, FAR_ERRORS, OTHERS, RUNS = range(4)  # places in `counts`


@entry
def _add_errors(
    served: Floats, y: Floats, sums: Floats, far_sums: Floats, largest: Floats, counts: Floats
) -> None:
    """Adds one row at a time, so that no bit depends on the batch."""
    for i in range(len(y)):
        error = served[i, Output.PREDICTION.value] - y[i]
        squared = error * error
        of_mean = (served[i, Output.MEAN_BASELINE.value] - y[i]) ** 2
        of_previous = (served[i, Output.PREVIOUS_BASELINE.value] - y[i]) ** 2
        # The target's own steps give an exact fit its scale. The mean is judged by itself, as it
        # stays far for long after a far target.
        errors, own = (squared, of_mean, of_previous, abs(error)), squared + of_previous
        sizes, scale = (own, of_mean, own, own), sums[0] + sums[2]
        scales = scale, sums[1], scale, scale
        for at in range(len(errors)):
            above = sizes[at] > SWAMPS * scales[at] > 0.0
            below = 0.0 < sizes[at] * SWAMPS**2 < scales[at]
            run = counts[RUNS + at] = counts[RUNS + at] + 1.0 if above or below else 0.0
            if below and run > LONGEST_RUN:  # the far rows came first, and are in the sum
                far_sums[at], sums[at] = far_sums[at] + sums[at], 0.0
            if above and run <= LONGEST_RUN:
                far_sums[at] += errors[at]
                counts[FAR_ERRORS] += at == 0
            else:
                sums[at] += errors[at]
        counts[COVERED] += served[i, Output.LOWER.value] <= y[i] <= served[i, Output.UPPER.value]
        if squared > largest[0]:
            squared, largest[0] = largest[0], squared
            for at in range(1, len(largest)):
                if largest[at - 1] > largest[at]:
                    largest[at - 1], largest[at] = largest[at], largest[at - 1]
        counts[OTHERS] += squared


@entry
def _add_deviances(served: Floats, y: Floats, is_poisson: bool, sums: Floats) -> None:
    """The log loss or the Poisson deviance, of the model and of the running mean."""
    for i in range(len(y)):
        for at, column in enumerate((Output.PREDICTION.value, Output.MEAN_BASELINE.value)):
            mean = max(served[i, column], SUREST)
            if is_poisson:
                sums[at] += 2.0 * (y[i] * log(max(y[i], SUREST) / mean) - y[i] + mean)
            else:
                sums[at] -= y[i] * log(mean) + (1.0 - y[i]) * log(max(1.0 - mean, SUREST))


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
    skipped: dict[str, int] = {}
    sums: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(SUMS))
    far_sums: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(SUMS))
    far_errors: int = 0
    deviances: list[float] = msgspec.field(default_factory=lambda: [0.0, 0.0])  # model, mean
    out_of_scale: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(SUMS))  # in a row
    largest: list[float] = msgspec.field(default_factory=lambda: [0.0] * WORST)  # rising
    others: float = -1.0  # the sum of the other squared errors; format 1 has it in `sums`
    lacking: dict[str, int] = {}  # how many of the latest rows lacked each field, if any did
    far_values: list[tuple[str, float]] = []  # the latest few, each with its field
    recent: bytes = b""  # the latest squared errors, as float64

    def __post_init__(self) -> None:
        self.rejected = dict.fromkeys(REASONS, 0) | self.rejected
        if self.others < 0.0:
            self.others = self.sums[0]

    def score(self, served: Floats, y: Floats, deviance: str | None) -> None:
        """Add rows of outputs, and the targets that they turned out to have."""
        served, y = (np.require(array, None, ("C", "W")) for array in (served, y))  # one signature
        if deviance:
            _add_deviances(served, y, deviance != "log_loss", sums := np.array(self.deviances))
            self.deviances = sums.tolist()
        lists = [np.array(values) for values in (self.sums, self.far_sums, self.largest)]
        counts = np.array([self.covered, self.far_errors, self.others, *self.out_of_scale])
        _add_errors(served, y, lists[0], lists[1], lists[2], counts)
        self.sums, self.far_sums, self.largest = (values.tolist() for values in lists)
        covered, far_errors, self.others, *self.out_of_scale = counts.tolist()
        self.covered, self.far_errors = int(covered), int(far_errors)
        self.scored += len(y)
        with np.errstate(over="ignore"):
            squares = (served[-RECENT:, Output.PREDICTION] - y[-RECENT:]) ** 2
        self.recent = (self.recent + squares.tobytes())[-8 * RECENT :]

    @property
    def loss(self) -> float:
        return float(np.frombuffer(self.recent).mean()) if self.recent else nan
