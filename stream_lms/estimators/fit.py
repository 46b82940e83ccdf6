"""Reading and joining RLS's factors: weights, their standard errors, and merging."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats
from ..kernels.core import Core
from ..kernels.rules.givens import Factors, absorb
from .bank import Bank


@dataclass(frozen=True)
class Statistics:
    """A least-squares fit's statistics. A figure that the data do not determine is NaN."""

    rows: float  # remembered; with forgetting, the sum of their discounts
    r2: float
    noise_precision: float  # maximum likelihood: rows over the sum of squared residuals
    residual_deviation: float  # with the degrees of freedom in place of the rows
    standard_errors: dict[Hashable, float]
    intercept_standard_error: float


class Fit:
    """One slot's `ΦᵀΦ + λI = UᵀDU` and `z = Uw`, copied, with the intercept's entry first."""

    def __init__(self, bank: Bank, slot: int) -> None:
        self.bank, self.slot, self.memory = bank, slot, bank.memory
        self.factors, self.core = bank.section(Factors, slot), bank.section(Core, slot)
        width, started = len(self.memory.block) + 1, int(self.factors.started)
        self.ridge: float = self.factors.ridge if started else bank.settings["ridge"]
        self.prior: Floats = self.core.weights[:width].copy()
        self.origin: Floats = self.core.origin[:width].copy()
        self.upper: Floats = self.factors.upper[:width, :width] + np.eye(width)
        fresh = np.arange(width) >= started  # the kernel gives these their prior with the next row
        ridges = np.r_[0.0, np.full(width - 1, self.ridge)]
        self.diagonal: Floats = np.where(fresh, ridges, self.factors.diagonal[:width])
        self.solution: Floats = np.where(fresh, self.prior, self.factors.solution[:width])

    def solve(self, right: Floats) -> Floats:
        """`U⁻¹·right`."""
        result = right.copy()
        for i in reversed(range(len(result))):
            result[i] -= self.upper[i, i + 1 :] @ result[i + 1 :]
        return result

    def statistics(self) -> Statistics:
        factors, known = self.factors, self.diagonal > 0.0
        root = self.solve(np.eye(len(known)))[:, known] / np.sqrt(self.diagonal[known])
        root[0] -= self.origin @ root  # the intercept in the caller's units
        variances = np.einsum("ij,ij->i", root, root)  # the diagonal of (ΦᵀΦ + λI)⁻¹
        squares, freedom = factors.objective, factors.rows - known.sum()
        if self.bank.settings["process_noise"]:
            freedom = factors.rows - known[: 1 if self.ridge else None].sum()
        elif self.ridge:
            squares -= self.ridge * np.sum((self.solve(self.solution) - self.prior)[1:] ** 2)
            freedom += self.ridge * variances[1:].sum()
        squares = max(squares, 0.0)
        deviation = math.sqrt(squares / freedom) if freedom > 1e-9 else math.nan
        errors = np.where(known, deviation * np.sqrt(variances), math.nan).tolist()
        spread = factors.target_squares
        if not self.bank.settings["fit_intercept"]:
            spread += factors.total_weight * factors.target_mean**2
        precision = factors.rows / squares if squares else math.inf
        return Statistics(
            rows=factors.rows,
            r2=float(1.0 - squares / spread) if spread > 0.0 else math.nan,
            noise_precision=math.nan if math.isnan(deviation) else float(precision),
            residual_deviation=deviation,
            standard_errors=dict(zip(self.bank.block, errors[1:], strict=True)),
            intercept_standard_error=errors[0],
        )

    def merge(self, other: Fit) -> None:
        """Learn the other's rows. All of its features must be in this bank already."""
        width = len(self.diagonal)
        columns = [0, *(self.bank.positions[name] + 1 for name in other.bank.block)]

        def aligned(values: Any) -> Floats:
            wide = np.zeros((*values.shape[:-1], width))
            wide[..., columns] = values[..., : len(columns)]
            return wide

        # The other's factors are weighted rows with the same sums as its data. Scaled to the
        # data's size, they show rounding as its data would. The ridge they hold is taken off.
        total = other.factors.total_weight
        sizes = np.sqrt(other.diagonal / total)
        rows = aligned(np.vstack([other.upper * sizes[:, None], np.eye(len(columns))[1:]]))
        targets = np.r_[other.solution * sizes, other.prior[1:]]
        weights = np.r_[np.full(len(columns), total), np.full(len(columns) - 1, -other.ridge)]
        magnitude = aligned(other.factors.magnitude)
        shift = self._merge_means(other, aligned)
        rows += rows[:, :1] * shift
        ours, theirs = self.factors, other.factors
        ours.magnitude[:width] = np.maximum(ours.magnitude[:width], magnitude + np.abs(shift))
        share = total / (ours.total_weight + total)
        gap = theirs.target_mean - ours.target_mean
        ours.target_squares += theirs.target_squares + ours.total_weight * share * gap * gap
        ours.target_mean += share * gap
        ours.total_weight += total
        ours.rows += theirs.rows
        ours.objective += theirs.objective
        ours.ridge = self.ridge
        self._take_better_calibration(other)
        memory = self.memory  # the one that `rows` were made to fit
        absorb(memory.address, memory.rows[self.slot].ctypes.data, rows, targets, weights)

    def _take_better_calibration(self, other: Fit) -> None:
        """Intervals cannot be joined: keep those that have seen more errors."""
        ours, theirs = (fit.bank.field("Interval.rows")[fit.slot] for fit in (self, other))
        for key in self.bank.layout:
            if theirs > ours and key.startswith("Interval."):
                self.bank.field(key)[self.slot] = other.bank.field(key)[other.slot]

    def _merge_means(self, other: Fit, aligned: Any) -> Floats:
        """Join the counts and means. Returns what turns the other's `x` into ours."""
        ours, theirs, width = self.core, other.core, len(self.origin)
        mean, gaps = self._field("Means.mean")[0, :width], self._field("Gaps.count")[0, :width]
        their_mean, their_gaps = (aligned(other._field(k)[0]) for k in ("Means.mean", "Gaps.count"))
        seen, their_seen = ours.age - gaps, theirs.age - their_gaps
        origin, their_origin = ours.origin[:width], aligned(other.origin)
        if self.bank.settings["fit_intercept"] and ours.age:
            # A feature that one side never had a value for takes the other side's mean.
            origin[:] = np.where((seen == 0) & (self.prior == 0), their_origin + their_mean, origin)
            their_origin = np.where(their_seen == 0, origin + mean, their_origin)
        shift: Floats = their_origin - origin
        mean += (their_mean + shift - mean) * their_seen / np.maximum(seen + their_seen, 1.0)
        gaps += their_gaps
        share = theirs.age / (ours.age + theirs.age)
        for key, part in (("Scores.target_mean", share), ("Scores.last_target", 1.0)):
            self._field(key)[:] += part * (other._field(key) - self._field(key))
        for key in ("Core.learned", "Core.unlabelled", "Core.age", "Gaps.missing_values"):
            self._field(key)[:] += other._field(key)
        self._field("Scores.has_been_negative")[:] += other._field("Scores.has_been_negative")
        self._field("Gaps.awaited")[:] = gaps.any()
        return shift

    def _field(self, key: str) -> Floats:
        return self.bank.field(key)[self.slot : self.slot + 1]
