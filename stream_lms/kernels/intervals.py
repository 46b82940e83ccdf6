"""How far predictions miss: adaptive conformal intervals, and the variance of the noise.

An interval is the recent size of the errors times a multiplier for each side. A miss widens
multipliers and a hit narrows them, in the ratio that makes the share of hits the confidence,
whatever the errors' distribution (Gibbs and Candès, 2021). Errors often grow with the prediction
and run in streaks, so each level of prediction and sign of the last error has its own multipliers.
"""

from __future__ import annotations

from math import exp, pi, sqrt
from statistics import NormalDist
from typing import Annotated

from ..arrays import Floats, Ints
from .core import LARGEST, core_of
from .jit import entry, inlined, kernel
from .jit.lanes import Vector, blocks, larger, smaller, where
from .jit.state import Model, section

LEVELS = 8
BLOCK = 32.0  # rows; whatever needs a division is done once a block
RECENT = 0.15  # a row
CELL_RATE, COMMON_RATE = 0.04, 0.012  # a miss, at 95%
LASTING = 0.05  # a block
ODD = 5.0  # a block's errors over the usual ones, or under them
NOISE_MEMORY = 4096.0  # rows
TINY = 1e-140

Cells = Annotated[Vector, lambda plan: (4 * LEVELS,)]


class IntervalSettings:
    common_growth: float
    common_decay: float
    cell_rate: float
    cell_decay: float
    first_multiplier: float


class Interval:
    rows: float
    usual_error: float
    recent_error: float
    last_error: float
    multiplier: float
    odd_blocks: float  # in a row; negative for blocks of small errors
    centre: float  # of the predictions
    spread: float
    levels_per_unit: float
    noise_variance: float
    noise_rows: float
    late_labels: float
    late_widening: float  # its logarithm
    cells: Cells  # by level, sign and side


class BlockSums:
    """Sums over the rows since `_settle`."""

    left: float
    rows: float
    errors: float
    squares: float
    offsets: float
    distances: float


interval_settings_of = section(IntervalSettings, shared=True)
interval_of = section(Interval)
block_of = section(BlockSums)


def interval_settings(confidence: float) -> dict[str, float]:
    miss_rate = 1 - confidence
    # Until misses say otherwise, errors are Gaussian. `_scale` adds up four mean errors.
    multiplier = NormalDist().inv_cdf(1 - miss_rate / 2) * sqrt(pi / 2) / 4
    pace = sqrt(0.05 / miss_rate)  # the rarer a miss, the more it has to teach
    return {
        "first_multiplier": multiplier,
        "common_growth": 1 + pace * COMMON_RATE,
        "common_decay": (1 + pace * COMMON_RATE) ** -miss_rate,
        "cell_rate": pace * CELL_RATE,
        "cell_decay": (1 + 2 * pace * CELL_RATE) ** (-miss_rate / 2),
    }


@inlined
def _cell(model: Model, prediction: float) -> Vector:
    interval = interval_of(model)
    level = (prediction - interval.centre) * interval.levels_per_unit + 0.5 * LEVELS
    at = int(smaller(larger(level, 0.0), LEVELS - 1.0))
    return interval.cells + (4 * at + 2 * (interval.last_error > 0.0))


@inlined
def _scale(model: Model) -> float:
    interval = interval_of(model)
    recent = interval.recent_error
    return interval.multiplier * (recent + larger(3.0 * interval.usual_error, recent))


@inlined
def bounds(model: Model, prediction: float) -> tuple[float, float]:
    cell, scale = _cell(model, prediction), _scale(model)
    return prediction - scale * cell[0], prediction + scale * cell[1]


@inlined
def calibrate(model: Model, prediction: float, error: float, noise_share: float) -> None:
    """Score the row's interval. `noise_share` of the error's variance is not the weights' doing."""
    interval, block, settings = interval_of(model), block_of(model), interval_settings_of(model)
    size = abs(error)
    cell, side, offset = _cell(model, prediction), int(error > 0.0), prediction - interval.centre
    if size > _scale(model) * cell[side]:
        # Each side then misses in proportion to its length, which keeps a skewed interval short.
        cell[side] += settings.cell_rate * (cell[0] + cell[1])
        interval.multiplier *= settings.common_growth
        # A lone spike says little about the next error. Two in a row are believed.
        believed = larger(interval.usual_error, abs(interval.last_error))
        size = smaller(size, 30.0 * smaller(believed, LARGEST))
    interval.multiplier *= settings.common_decay
    cell[0], cell[1] = settings.cell_decay * cell[0], settings.cell_decay * cell[1]
    interval.recent_error += RECENT * (size - interval.recent_error)
    interval.last_error = error
    block.errors += size
    block.squares += noise_share * size * size
    block.offsets += offset
    block.distances += abs(offset)
    block.left -= 1.0
    if block.left <= 0.0:
        _settle(model)


@kernel
def _settle(model: Model) -> None:
    interval, block, settings = interval_of(model), block_of(model), interval_settings_of(model)
    rows, first = larger(block.rows, 1.0), settings.first_multiplier
    size, square, usual = block.errors / rows, block.squares / rows, interval.usual_error
    if not usual:  # the first error had nothing to be measured against
        size = interval.recent_error = smaller(abs(interval.last_error), LARGEST)
        square = size * size
    interval.rows += rows
    rate = larger(LASTING, smaller(1.0, 2.0 * rows / interval.rows))

    # The usual error moves slowly, unless the errors have been of another size for some blocks.
    odd = where(size * ODD < usual, smaller(interval.odd_blocks, 0.0) - 1.0, 0.0)
    odd = where(size >= ODD * usual, larger(interval.odd_blocks, 0.0) + 1.0, odd)
    young = interval.rows <= 4.0 * BLOCK
    moved = (odd >= 3.0) | (odd <= -8.0) | (young & ((odd > 0.0) | (usual > 2.0 * size)))
    afresh = (moved & (size >= 1000.0 * usual)) | (not usual)
    usual = where(moved | afresh, size, usual)
    interval.usual_error = usual + rate * (smaller(size, ODD * usual) - usual)
    interval.odd_blocks = where(moved, 0.0, odd)
    interval.recent_error = smaller(interval.recent_error, 4.0 * size)

    # Only their product is calibrated, so the common multiplier needs an anchor.
    interval.multiplier = where(afresh, first, 0.998 * interval.multiplier + 0.002 * first)
    for j in blocks(4 * LEVELS):
        held = smaller(larger(interval.cells[j], 1.0 / 64.0), 64.0)
        interval.cells[j] = held + where(afresh, 1.0, 0.0) * (1.0 - held)

    interval.centre += rate * block.offsets / rows
    interval.spread += rate * (block.distances / rows - interval.spread)
    interval.levels_per_unit = 1.2 / (interval.spread + TINY)

    # The noise has a long memory while it is steady, and a short one when it has changed.
    variance, known = interval.noise_variance, interval.noise_rows
    known = where(square > 2.5 * variance, smaller(known, rows), known)
    known = where(3.5 * square < variance, smaller(known, 4.0 * rows), known)
    known = where(where(young, 2.5, 100.0) * square < variance, 0.0, known)
    interval.noise_rows = smaller(known + rows, NOISE_MEMORY)
    interval.noise_variance += rows / interval.noise_rows * (square - variance)

    block.rows = block.left = smaller(BLOCK, int(interval.rows / 3.0) + 1.0)
    block.errors = block.squares = block.offsets = block.distances = 0.0


@inlined
def error_variance(model: Model, leverage: float) -> float:
    """The next error's: the noise's times `1 + leverage`, for the weights' own uncertainty."""
    interval, core = interval_of(model), core_of(model)
    # The floors act within a block, and through a short calm.
    floor = larger(0.8 * interval.recent_error, 0.5 * interval.usual_error)
    variance = larger(interval.noise_variance, floor * floor)
    if leverage > LARGEST:  # nothing is known but the size of the targets
        return variance + core.target_mean * core.target_mean
    return variance * (1.0 + leverage)


@entry
def widen(
    served: Floats, targets: Floats, slots: Ints, miss_rate: float, labels: Floats, widening: Floats
) -> None:
    """Widen, in place, the rows of (prediction, lower, upper) that have no target yet.

    A row with a target is a late label, and holds its event's interval from before widening.
    Scoring that against today's factor, not the one served, is stable however long the delay.
    """
    for row in range(len(served)):
        slot, prediction = slots[row], served[row, 0]
        half = 0.5 * (served[row, 2] - served[row, 1]) * exp(widening[slot])
        if targets[row] != targets[row]:
            served[row, 1], served[row, 2] = prediction - half, prediction + half
        elif half:
            labels[slot] += 1.0
            missed = abs(targets[row] - prediction) > half
            step = larger(0.004, 0.5 / sqrt(labels[slot] + 10.0)) * (missed - miss_rate)
            widening[slot] = smaller(larger(widening[slot] + step, 0.0), 7.0)
