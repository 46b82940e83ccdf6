"""Settles what a rule sees of an unusual row: the first, one with gaps, or one with far values."""

from __future__ import annotations

from ..core import core_of, row_of
from ..jit import inlined, kernel
from ..jit.lanes import Vector
from ..jit.state import Model
from ..prediction import linear_parts_again
from ..rules.losses import expected, has_link, typical_of
from ..tuning.drift import note_drift
from ..vectors import copy
from .moments import gaps_of, note_gaps, read_row
from .outliers import (
    FAR,
    admit_features,
    admit_target,
    hold_back,
    is_far_target,
    jumps_of,
    suspects_of,
)
from .sparse import overlap_of


@inlined
def is_unusual(model: Model, holes: int, is_far: bool, target: float, forecast: float) -> bool:
    core, jumps = core_of(model), jumps_of(model)
    if holes or gaps_of(model).awaited or not core.age:
        return True
    target -= core.target_origin
    return jumps.active and (
        is_far or jumps.holding > 0.0 or is_far_target(model, target, target - forecast)
    )


@kernel
def _error(model: Model, target: float) -> float:
    fitted, rest = linear_parts_again(model)
    return target - core_of(model).target_origin - expected(model, fitted + rest)


@kernel
def vet(model: Model, values: Vector, target: float) -> tuple[int, bool]:
    """Leaves `x` as the rule is to see it. Returns `Output.FAR`, and whether to learn the row."""
    core, jumps, far, holes = core_of(model), jumps_of(model), 0, read_row(model, values)
    prior = overlap_of(model).weights if overlap_of(model).active else core.weights
    can_move = row_of(model).fit_intercept > 0.0 and not has_link(model)
    if not (jumps.active and core.age):
        note_gaps(model, holes, jumps.active, prior)
        # It starts at its first target, unless it was given a start.
        if jumps.active and can_move and not _error(model, 0.0):
            jumps.home = core.target_origin = target
        return 0, True
    as_given, origin = _error(model, target), core.target_origin
    hold_back(model, True)
    as_held = _error(model, target)
    error = as_given if abs(as_given) < abs(as_held) else as_held
    if is_far_target(model, target - origin, error):
        far = -1
        if not admit_target(model, target, error, can_move):
            jumps.spikes, jumps.holding = jumps.spikes + 1.0, 1.0
            return far, False
        has_moved = core.target_origin != origin
        if jumps.away[0] and not (has_moved and core.target_origin == jumps.home):
            note_drift(model)  # it has lasted, as a new level or a new scale
            if not has_moved:
                typical_of(model).error = abs(error)
    copy(suspects_of(model).face, row_of(model).x, model.width)
    note_gaps(model, holes, True, prior)
    hold_back(model, True)
    feature = admit_features(model, target - core.target_origin, abs(as_given) > FAR * abs(as_held))
    jumps.spikes += jumps.holding
    return far or feature, True
