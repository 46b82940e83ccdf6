"""How far predictions miss: adaptive conformal intervals, and the variance of the noise.

An interval is the recent size of the errors times a multiplier for each side. A miss widens
multipliers and a hit narrows them, in the ratio that makes the share of hits the confidence,
whatever the errors' distribution (Gibbs and Candès, 2021). Errors often grow with the prediction
and run in streaks, so each level of prediction and sign of the last error has its own multipliers.
"""

from __future__ import annotations

from math import pi, sqrt
from statistics import NormalDist
from typing import Annotated

from ..core import LARGEST, TINY, Memo, recency
from ..jit import inlined
from ..jit.lanes import Vector, larger, smaller, where
from ..jit.state import Model, section
from .scores import scores_of

LEVELS = 8
RECENT, MEMORY = 0.15, 1000.0  # a rate, and rows
NOISE_MEMORY = 4096.0  # rows
CELL_RATE, COMMON_RATE = 0.04, 0.012  # a miss, at 95%
LATE = 50.0  # rows of delay that halve those rates
ODD = 8.0  # times the usual error, or parts of it
LOUD, QUIET = 8.0, 256.0  # rows of odd errors, after which they are the usual ones


class IntervalSettings:
    common_rate: float
    common_decay: float
    cell_rate: float
    cell_decay: float
    first_multiplier: float


class Interval:
    rows: float  # since the errors last changed size
    usual_error: float
    recent_error: float
    last_error: float
    noise_variance: float
    odd_rows: float  # in a row; negative for small errors
    multiplier: float
    centre: float  # of the predictions
    spread: float
    cells: Annotated[Vector, lambda plan: (4 * LEVELS,)]  # by level, sign and side


interval_settings_of = section(IntervalSettings, shared=True)
interval_of = section(Interval, served=True)


def interval_settings(confidence: float) -> dict[str, float]:
    miss_rate = 1 - confidence
    pace = sqrt(0.05 / miss_rate)  # the rarer a miss, the more it has to teach
    return {
        # Until misses say otherwise, errors are Gaussian. The scale adds up four mean errors.
        "first_multiplier": NormalDist().inv_cdf(1 - miss_rate / 2) * sqrt(pi / 2) / 4,
        "common_rate": pace * COMMON_RATE,
        "common_decay": 1 - (1 + pace * COMMON_RATE) ** -miss_rate,
        "cell_rate": pace * CELL_RATE,
        "cell_decay": 1 - (1 + 2 * pace * CELL_RATE) ** (-miss_rate / 2),
    }


@inlined
def note_interval(model: Model, memo: Vector) -> None:
    interval, recent = interval_of(model), interval_of(model).recent_error
    level = 1.2 * (memo[Memo.PREDICTION.value] - interval.centre) / (interval.spread + TINY)
    at = int(smaller(larger(level + 0.5 * LEVELS, 0.0), LEVELS - 1.0))
    memo[Memo.CELL.value] = 4 * at + 2 * (interval.last_error > 0.0)
    scale = interval.multiplier * (recent + larger(3.0 * interval.usual_error, recent))
    cell = _cell(model, memo)
    memo[Memo.BELOW.value], memo[Memo.ABOVE.value] = scale * cell[0], scale * cell[1]


@inlined
def _cell(model: Model, memo: Vector) -> Vector:
    return interval_of(model).cells + (int(memo[Memo.CELL.value]) & (4 * LEVELS - 2))


@inlined
def calibrate(model: Model, memo: Vector, error: float) -> None:
    """Score the interval that was served. Late feedback must be weaker, or it would overshoot."""
    interval, settings, cell = interval_of(model), interval_settings_of(model), _cell(model, memo)
    size, side = smaller(abs(error), LARGEST) + TINY, int(error > 0.0)
    delay = scores_of(model).delay
    pace = LATE / (LATE + delay) if delay else 1.0
    if not interval.multiplier:
        interval.multiplier = settings.first_multiplier
        for at in range(4 * LEVELS):
            interval.cells[at] = 1.0
    elif size > memo[Memo.BELOW.value + side] > 0.0:
        # Each side then misses in proportion to its length, which keeps a skewed interval short.
        cell[side] = smaller(cell[side] + pace * settings.cell_rate * (cell[0] + cell[1]), 64.0)
        interval.multiplier *= 1.0 + pace * settings.common_rate
    decay = 1.0 - pace * settings.cell_decay
    cell[0], cell[1] = larger(decay * cell[0], 1.0 / 64.0), larger(decay * cell[1], 1.0 / 64.0)
    # Only the product of the multipliers is calibrated, so the common one needs an anchor.
    anchor = 6e-5 * (settings.first_multiplier - interval.multiplier)
    interval.multiplier += pace * (anchor - settings.common_decay * interval.multiplier)
    rate = _track_size(model, size)
    offset = smaller(abs(memo[Memo.PREDICTION.value] - interval.centre), LARGEST)
    interval.centre += rate * where(memo[Memo.PREDICTION.value] > interval.centre, offset, -offset)
    interval.spread += rate * (offset + TINY - interval.spread)
    interval.last_error = error


@inlined
def _track_size(model: Model, size: float) -> float:
    """The usual error moves slowly, unless errors have been of another size for some rows."""
    interval = interval_of(model)
    usual, last = interval.usual_error, smaller(abs(interval.last_error), LARGEST)
    odd = where(size > ODD * usual, larger(interval.odd_rows, 0.0) + 1.0, 0.0)
    odd = where(
        smaller(size, interval.recent_error) * ODD < usual,
        smaller(interval.odd_rows, 0.0) - 1.0,
        odd,
    )
    patience = smaller(2.0 + 0.25 * interval.rows, where(odd > 0.0, LOUD, QUIET))
    if abs(odd) >= patience or not interval.rows:
        usual = interval.recent_error = larger(size, last)
        interval.rows = odd = 0.0
    interval.rows, interval.odd_rows = interval.rows + 1.0, odd
    rate = recency(interval.rows, MEMORY)
    # A lone spike says little about the next error. Two in a row are believed.
    size, limit = smaller(size, 30.0 * larger(usual, last)), 30.0 * larger(usual, size)
    interval.recent_error = smaller(
        interval.recent_error + RECENT * (size - interval.recent_error), limit
    )
    interval.usual_error = usual + rate * (smaller(size, ODD * usual) - usual)
    lasting = larger(2.0 / (interval.rows + 1.0), 1.0 / NOISE_MEMORY)
    interval.noise_variance += lasting * (
        smaller(size, 30.0 * usual) ** 2 - interval.noise_variance
    )
    return rate


@inlined
def error_variance(model: Model) -> float:
    """The floors act while the errors grow, and through a short calm."""
    interval = interval_of(model)
    floor = larger(0.8 * interval.recent_error, 0.5 * interval.usual_error)
    return larger(interval.noise_variance, floor * floor)
