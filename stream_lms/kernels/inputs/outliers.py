"""One policy for far values: a fault and a real event look alike, so other values decide.

A value is far when it lies `FAR` times its largest earlier jump from the last ordinary one. Jumps
do not care about units, offsets or trends.

- A far feature is a fault if the target contradicts it. Its last ordinary value then stands in,
  and the row is learned.
- A far target waits for the next row, unless one of its size has come before.
- A far level that lasts moves the origin, so the weights go on as if nothing had happened.
"""

from __future__ import annotations

from ..core import TINY_SQUARE, core_of, row_of
from ..jit import inlined, kernel
from ..jit.lanes import Vector, any_of, blocks, copy, indices, lanes, larger, root, smaller, where
from ..jit.state import Model, Optional, section
from ..monitoring.intervals import interval_of
from .moments import CONSTANT, means_of, moments_of

FAR = 8.0
WILD = 1e6  # times the largest jump: nothing but lasting makes such a value real
PATIENCE = 24.0  # rows
TRUSTED = 4.0  # standard deviations of the target that an extrapolation may be off
FADING = 0.9999  # of the largest jump, at each move
SMALLEST_SPREAD = 0.1  # of the largest jump: a long idle stretch must not erase a feature's scale


class Jumps(Optional):
    """Entry 0 is the target's."""

    spikes: float  # rows of which a value was held back
    holding: float  # whether the last row was one
    target_moves: float
    excursion: float  # the size of the target's last one
    home: float  # the target's origin before it last moved
    previous: Vector
    largest: Vector
    away: Vector  # rows for which the entry has been held back
    held: Vector  # its last far value; for the target, its error


class Suspects:
    face: Vector  # the row as it came


jumps_of = section(Jumps, served=True, when=lambda plan: plan.guarded)
suspects_of = section(Suspects, shared=True)


@inlined
def has_far_features(model: Model) -> bool:
    jumps, x, far = jumps_of(model), row_of(model).x, lanes(0.0) > 0.0
    for j in blocks(model.width):
        far |= (abs(x[j] - jumps.previous[j]) > FAR * jumps.largest[j]) & (indices(j) > 0.0)
    return any_of(far)


@kernel
def hold_back(model: Model, every: bool) -> None:
    """Put last ordinary values in place of `every` far one, or of those too far to predict from.

    A weight may be off by about the usual error for each standard deviation of its feature.
    """
    jumps, x, face = jumps_of(model), row_of(model).x, suspects_of(model).face
    moments = moments_of(model)
    copy(x, face, model.width)
    for i in range(1, model.width):
        if _is_far(model, i):
            doubt = (x[i] - means_of(model).mean[i]) * interval_of(model).usual_error
            trusted = TRUSTED * root(moments.variance[i]) * root(moments.target_variance)
            is_wild = abs(x[i] - jumps.previous[i]) > WILD * jumps.largest[i]
            is_doubtful = moments.variance[i] > CONSTANT and (is_wild or abs(doubt) > trusted)
            if every or jumps.away[i] or is_doubtful:
                x[i] = _stand_in(model, i)


@inlined
def _stand_in(model: Model, i: int) -> float:
    """A smooth feature's last ordinary value, and a restless one's mean."""
    jumps, variance = jumps_of(model), moments_of(model).variance[i]
    restlessness = jumps.largest[i] ** 2 / (jumps.largest[i] ** 2 + variance + TINY_SQUARE)
    return jumps.previous[i] + restlessness * (means_of(model).mean[i] - jumps.previous[i])


@inlined
def _is_far(model: Model, i: int) -> bool:
    jumps = jumps_of(model)
    value = suspects_of(model).face[i]
    is_gap = value == means_of(model).mean[i]
    return abs(value - jumps.previous[i]) > FAR * jumps.largest[i] and not is_gap


@kernel
def _is_wild(model: Model, i: int, value: float, origin: float) -> bool:
    """An entry that has never moved has only its own size to be measured by."""
    jumps = jumps_of(model)
    size = smaller(abs(origin + value), abs(origin + jumps.previous[i])) / 1000.0 or 1.0
    return abs(value - jumps.previous[i]) > WILD * (jumps.largest[i] or size)


@inlined
def _is_like(size: float, other: float) -> bool:
    return abs(size) < FAR * abs(other) and abs(other) < FAR * abs(size)


@inlined
def is_far_target(model: Model, target: float, error: float) -> bool:
    """A jump that the features explain is not far. A few jumps may all be small by chance."""
    jumps = jumps_of(model)
    jump, limit = smaller(abs(target - jumps.previous[0]), abs(error)), FAR * jumps.largest[0]
    if jump <= limit:
        return False
    if not limit:
        return _is_wild(model, 0, target, core_of(model).target_origin)
    return jump > limit * (1.0 + 1000.0 / jumps.target_moves**3)


@kernel
def admit_target(model: Model, target: float, error: float, can_move: bool) -> bool:
    """Whether to learn a far target, given in the caller's units. The origin may move for it."""
    jumps, core = jumps_of(model), core_of(model)
    away, origin = jumps.away[0], core.target_origin
    is_wild = jumps.largest[0] > 0.0 and _is_wild(model, 0, target - origin, origin)
    if FAR * abs(error + origin - jumps.home) < abs(error):  # back from a level that had lasted
        core.target_origin = jumps.home
    elif away and can_move and FAR * abs(error - jumps.held[0]) < abs(error):
        jumps.home, core.target_origin = origin, origin + error
    elif away < PATIENCE and (is_wild or not (away or _is_like(error, jumps.excursion))):
        jumps.away[0], jumps.held[0], jumps.excursion = away + 1.0, error, error
        return False
    return True


@kernel
def admit_features(model: Model, is_contradicted: bool) -> int:
    """After `hold_back`: put back the far values that are real. Returns a far entry, or 0."""
    jumps, core, row, face = jumps_of(model), core_of(model), row_of(model), suspects_of(model).face
    jumps.holding, far = 0.0, 0
    for i in range(1, model.width):
        away, jumps.away[i] = jumps.away[i], 0.0
        if not _is_far(model, i):
            continue
        value, previous, move = face[i], jumps.previous[i], abs(face[i] - jumps.held[i])
        is_repeat = not away and _is_like(value - previous, jumps.held[i] - previous)
        is_wild = not is_repeat and _is_wild(model, i, value, core.origin[i])
        if jumps.largest[i] or is_wild:
            far, jumps.held[i] = i, value
        if not (is_contradicted or is_wild):
            row.x[i] = value
        elif away < PATIENCE:  # a reading that is stuck says nothing of a new level
            jumps.away[i], jumps.holding = larger(away + (move > 0.0), 1.0), 1.0
        elif is_wild and row.fit_intercept:
            core.origin[i] += value - previous
            jumps.largest[i] = move
        else:
            row.x[i] = value
    return far


@inlined
def track_jumps(model: Model, target: float) -> None:
    jumps, x, age = jumps_of(model), row_of(model).x, core_of(model).age
    variance, jumps.away[0] = moments_of(model).variance, 0.0
    jumps.target_moves += age > 0.0 and target != jumps.previous[0]
    for j in blocks(model.width):
        value = where(indices(j) > 0.0, x[j], target)
        jump, largest = abs(value - jumps.previous[j]) * smaller(age, 1.0), jumps.largest[j]
        jumps.largest[j] = larger(where(jump > 0.0, FADING * largest, largest), jump)
        jumps.previous[j] = value
        least = where(indices(j) > 0.0, SMALLEST_SPREAD * jumps.largest[j], 0.0)
        variance[j] = larger(variance[j], least * least)
