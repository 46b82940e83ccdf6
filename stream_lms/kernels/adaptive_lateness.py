"""Judges from its features alone whether a row comes straight after the last one learned.

Predicting changes nothing, so the model is never told how far its labels lag. But where features
move slowly, a row much further from the last one than successive rows usually are is a later one.
"""

from __future__ import annotations

from .adaptive_members import TINY, PerMember, is_adaptive, members_of
from .adaptive_mix import LASTING, RECALLED, mix_of
from .compiling import inlined, kernel
from .core import row_of
from .lanes import LANES, Vector, blocks, lanes, larger, root, smaller, total
from .state import Model, section

LATEST = 48.0  # rows between copies
SATURATION = 6.0  # usual steps, past which one feature's move says little more
NEAR, FAR = 1.0, 3.0  # standard deviations above the usual distance
WORTHWHILE = 1.05  # the late loss over the prompt one


class Lateness:
    copy_age: float
    usual_distance: float
    distance_variance: float
    last_row: Vector
    copied_row: Vector
    copied_weights: PerMember
    short_move: Vector  # each feature's mean move from the last row
    long_move: Vector  # and from the copied one


lateness_of = section(Lateness, when=is_adaptive)


@kernel
def distance(model: Model, rows: float) -> float:
    """How far the row is from the last one, in the features that move less in one row than many."""
    late, x, far = lateness_of(model), row_of(model).x, lanes(0.0)
    clearly = 0.9 - 1.0 / root(rows + 1.0)
    for j in blocks(model.width):
        move, usual = abs(x[j] - late.last_row[j]), late.short_move[j] + TINY
        slowness = larger(clearly - usual / (late.long_move[j] + TINY), 0.0)
        far += slowness * move / (move + SATURATION * usual)
    return total(far)


@inlined
def lateness(model: Model, far: float) -> float:
    """From 0, for a row that looks like the next one, to 1."""
    late, loss = lateness_of(model), mix_of(model).lasting_loss
    if row_of(model).wide or loss[2] <= WORTHWHILE * loss[0]:
        return 0.0
    surprise = (far - late.usual_distance) / (root(late.distance_variance) + 1e-9)
    return smaller(larger((surprise - NEAR) / (FAR - NEAR), 0.0), 1.0)


@kernel
def track_moves(model: Model, far: float, rows: float) -> None:
    """Learn how far rows move, and copy the model when its copy is old enough."""
    late, mix, x = lateness_of(model), mix_of(model), row_of(model).x
    rate = larger(1.0 / (rows - 1.0), LASTING) if rows > 1.0 else 0.0
    deviation = far - late.usual_distance + TINY
    late.usual_distance += rate * deviation
    late.distance_variance += rate * ((1.0 - rate) * deviation * deviation - late.distance_variance)
    for j in blocks(model.width):
        late.short_move[j] += rate * (abs(x[j] - late.last_row[j]) + TINY - late.short_move[j])
        late.long_move[j] += rate * (abs(x[j] - late.copied_row[j]) + TINY - late.long_move[j])
        late.last_row[j] = x[j]
    late.copy_age += 1.0
    # A young model is copied more often, so that the copy has seen at least half of its rows.
    if late.copy_age >= smaller(LATEST, 0.5 * rows):
        late.copy_age = 0.0
        for k in range(RECALLED):
            mix.late_recalled[k] = mix.recalled[k]
        for j in blocks(model.width):
            late.copied_row[j] = x[j]
            for member in range(LANES):
                late.copied_weights[member][j] = members_of(model).weights[member][j]
