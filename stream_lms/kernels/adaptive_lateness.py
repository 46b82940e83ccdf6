"""Judges from its features alone whether a row comes straight after the last one learned.

Predicting changes nothing, so the model is never told how far its labels lag. But where features
move slowly, a row much further from the last one than successive rows usually are is a later one.
"""

from __future__ import annotations

from .adaptive_members import (
    LASTING,
    TINY,
    TINY_SQUARE,
    PerMember,
    forecast,
    is_adaptive,
    members_of,
    rate_of,
)
from .adaptive_mix import EARLIER_RESIDUAL, LATE, PROMPT, RECALLED, RESIDUAL, mix_of
from .core import row_of
from .jit import inlined, kernel
from .jit.lanes import LANES, Lanes, Vector, blocks, lanes, larger, root, smaller, total, where
from .jit.state import Model, section

LATEST = 48.0  # rows between copies
SATURATION = 6.0  # usual steps, past which one feature's move says little more
NEAR, FAR = 1.0, 3.0  # standard deviations above the usual distance
CHANCE = 0.02  # a distance that features which only seem slow can give
PERSISTENT = 3.0  # standard errors
LATE_ODDS = 3.0  # how much a gain on late rows counts beside a loss on prompt ones


class Lateness:
    copy_age: float
    usual_distance: float
    distance_variance: float
    persistence: float  # the mean product of successive residuals' signs
    shift_power: float  # the mean square of the late prediction minus the prompt one
    alarm_power: float  # and of the part of it that prompt rows called for
    alarm_merit: float  # the mean of that part times the error
    heed: float  # how far to act on `lateness`
    last_row: Vector
    copied_row: Vector
    copied_weights: PerMember
    short_move: Vector  # each feature's mean move from the last row
    long_move: Vector  # and from the copied one


lateness_of = section(Lateness, when=is_adaptive)


@kernel
def distance(model: Model) -> float:
    """How far the row is from the last one, in the features that move less in one row than many."""
    late, x, far = lateness_of(model), row_of(model).x, lanes(0.0)
    clearly = 0.9 - 1.0 / root(members_of(model).rows + 1.0)
    for j in blocks(model.width):
        move, usual = abs(x[j] - late.last_row[j]), late.short_move[j] + TINY
        slowness = larger(clearly - usual / (late.long_move[j] + TINY), 0.0)
        far += slowness * move / (move + SATURATION * usual)
    return total(far)


@inlined
def lateness(model: Model, far: float) -> float:
    """From 0, for a row that looks like the next one, to 1."""
    late, rows = lateness_of(model), smaller(members_of(model).rows, 1.0 / LASTING)
    # With no sign that errors persist, being late costs nothing.
    if row_of(model).wide or late.persistence * root(rows) <= PERSISTENT:
        return 0.0
    surprise = (far - late.usual_distance) / root(late.distance_variance + CHANCE * CHANCE)
    return smaller(larger((surprise - NEAR) / (FAR - NEAR), 0.0), 1.0)


@inlined
def weigh_up(model: Model, looks_late: float, shift: float, error: float) -> None:
    """Set `heed` to balance false alarms against late rows, each relative to its own loss.

    Every row learned is a prompt one, so the cost of the false alarms is known.
    """
    late, loss, rate = lateness_of(model), mix_of(model).lasting_loss, rate_of(model, 0.001, 1.0)
    alarm = looks_late * shift
    late.shift_power += rate * (shift * shift + TINY_SQUARE - late.shift_power)
    late.alarm_power += rate * (alarm * alarm + TINY_SQUARE - late.alarm_power)
    late.alarm_merit += rate * (alarm * error + TINY_SQUARE - late.alarm_merit)
    benefit = LATE_ODDS * late.shift_power * (loss[PROMPT] / loss[LATE])
    best = (benefit + late.alarm_merit) / (benefit + late.alarm_power)
    late.heed = smaller(larger(best, 0.0), 1.0)


@inlined
def forecast_late(model: Model, x: Vector, now: Lanes) -> Lanes:
    """The old copy's forecasts. A model that sees only the features present keeps no whole copy."""
    if row_of(model).wide:
        return now
    return forecast(lateness_of(model).copied_weights, x, model.width)


@kernel
def track_moves(model: Model, far: float) -> None:
    """Learn how far rows move, and copy the model when its copy is old enough."""
    late, mix, x = lateness_of(model), mix_of(model), row_of(model).x
    rate = rate_of(model, LASTING, 1.0)
    deviation = far - late.usual_distance + TINY
    agree = (mix.recalled[RESIDUAL] > 0.0) == (mix.recalled[EARLIER_RESIDUAL] > 0.0)
    late.persistence += rate * (where(agree, 1.0, -1.0) - late.persistence)
    late.usual_distance += rate * deviation
    late.distance_variance += rate * ((1.0 - rate) * deviation * deviation - late.distance_variance)
    for j in blocks(model.width):
        late.short_move[j] += rate * (abs(x[j] - late.last_row[j]) + TINY - late.short_move[j])
        late.long_move[j] += rate * (abs(x[j] - late.copied_row[j]) + TINY - late.long_move[j])
        late.last_row[j] = x[j]
    late.copy_age += 1.0
    # A young model is copied more often, so that the copy has seen at least half of its rows.
    if late.copy_age >= smaller(LATEST, 0.5 * members_of(model).rows):
        late.copy_age = 0.0
        for k in range(RECALLED):
            mix.late_recalled[k] = mix.recalled[k]
        for j in blocks(model.width):
            late.copied_row[j] = x[j]
            for member in range(LANES):
                late.copied_weights[member][j] = members_of(model).weights[member][j]
