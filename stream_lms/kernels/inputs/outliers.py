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
from ..jit.lanes import Vector, any_of, blocks, indices, lanes, larger, root, smaller, where
from ..jit.state import Model, Optional, section
from ..monitoring.intervals import interval_of
from ..vectors import copy
from .moments import CONSTANT, means_of, moments_of

FAR = 8.0
WILD = 1e6  # times the largest jump: nothing but lasting makes such a value real
FOLLOWING = 2.0  # times its largest jump: a target that moves so far bears out a far feature
PATIENCE = 24.0  # rows
TRUSTED = 4.0  # standard deviations of the target that an extrapolation may be off
FORGIVEN = 0.25  # of a held row, by each ordinary one: what is far more often than that is real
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
    away: Vector  # rows for which the entry has lately been held back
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
def hold_back(model: Model, is_forced: bool) -> None:
    """Put stand-ins in place of the far values, if any is too far to predict from.

    It is all of them or none, because the weights of related features cancel each other.
    """
    copy(row_of(model).x, suspects_of(model).face, model.width)
    for i in range(1, model.width):
        is_forced |= _is_far(model, i) and (jumps_of(model).away[i] > 0.0 or _is_doubtful(model, i))
    for i in range(1, model.width):
        if is_forced and _is_far(model, i):
            row_of(model).x[i] = _stand_in(model, i)


@inlined
def _is_doubtful(model: Model, i: int) -> bool:
    """For each standard deviation of its feature, a weight may be off by about the usual error.

    So may whatever effect it has beyond the target's own spread, which another weight must cancel.
    """
    jumps, moments, value = jumps_of(model), moments_of(model), suspects_of(model).face[i]
    spread, target_spread = root(moments.variance[i]), root(moments.target_variance)
    excess = larger(abs(core_of(model).weights[i]) * spread - target_spread, 0.0)
    doubt = abs(value - means_of(model).mean[i]) * (interval_of(model).usual_error + excess)
    is_wild = abs(value - jumps.previous[i]) > WILD * jumps.largest[i]
    return moments.variance[i] > CONSTANT and (is_wild or doubt > TRUSTED * spread * target_spread)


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
def _reach(model: Model, i: int) -> float:
    """An entry's largest jump, and more while its few jumps may all be small by chance."""
    moves = core_of(model).age - 1.0 if i else jumps_of(model).target_moves
    return jumps_of(model).largest[i] * (1.0 + 1000.0 / larger(moves, 1.0) ** 3)


@inlined
def is_far_target(model: Model, target: float, error: float) -> bool:
    """A jump that the features explain is not far."""
    jumps = jumps_of(model)
    jump = smaller(abs(target - jumps.previous[0]), abs(error))
    if jump <= FAR * jumps.largest[0]:
        return False
    if not jumps.largest[0]:
        return _is_wild(model, 0, target, core_of(model).target_origin)
    return jump > FAR * _reach(model, 0)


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
def admit_features(model: Model, target: float, is_contradicted: bool) -> int:
    """After `hold_back`: put back the far values that are real. Returns a far entry, or 0."""
    jumps, core, row, face = jumps_of(model), core_of(model), row_of(model), suspects_of(model).face
    jumps.holding, far = 0.0, 0
    is_contradicted &= core.age > 2.0  # one jump can be any size by chance
    is_followed = abs(target - jumps.previous[0]) > FOLLOWING * _reach(model, 0) > 0.0
    for i in range(1, model.width):
        if not _is_far(model, i):
            continue
        away, jumps.away[i] = jumps.away[i], 0.0
        value, previous, move = face[i], jumps.previous[i], abs(face[i] - jumps.held[i])
        is_repeat = not away and _is_like(value - previous, jumps.held[i] - previous)
        is_wild = not is_repeat and _is_wild(model, i, value, core.origin[i])
        if jumps.largest[i] or is_wild:
            far, jumps.held[i] = i, value
        is_fault = is_contradicted and abs(value - previous) > FAR / 2.0 * _reach(model, i)
        if is_followed or not (is_fault or is_wild):
            row.x[i] = value
        elif away < PATIENCE:  # a reading that is stuck says nothing of a new level
            jumps.away[i], jumps.holding = larger(away + (move > 0.0), 1.0) + FORGIVEN, 1.0
        elif is_wild and row.fit_intercept and move <= FAR * (jumps.largest[i] or move):
            core.origin[i] += value - previous  # a new level, with the same scale as before
            jumps.largest[i] = larger(jumps.largest[i], move)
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
        jumps.previous[j], jumps.away[j] = value, larger(jumps.away[j] - FORGIVEN, 0.0)
        least = where(indices(j) > 0.0, SMALLEST_SPREAD * jumps.largest[j], 0.0)
        variance[j] = larger(variance[j], least * least)
