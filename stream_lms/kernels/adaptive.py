"""The rule with nothing to tune: four members, and a mix of them that is learned as well.

It learns what the starting weights, `Core.weights`, leave of the target, and never moves those.
"""

from __future__ import annotations

from .adaptive_lateness import distance, lateness, lateness_of, track_moves
from .adaptive_limits import bounded, tame, vote_on_bounds
from .adaptive_members import (
    TINY,
    drop_from_members,
    forecast,
    is_adaptive,
    member_factors_of,
    members_of,
    nth,
    rotate_members,
    shrink_outgrown,
    solve_members,
    step_members,
)
from .adaptive_mix import CHANGE, RECENT, OneBlock, fold, huber_weight, learn_mix, mix_of, recall
from .compiling import kernel
from .core import LARGEST, core_of, row_of
from .guard import suspects_of
from .lanes import Vector, dot, larger, smaller, total
from .scaling import track_scales
from .state import Model, section

RIDGE_PER_FEATURE = 0.3  # rows, when the features explain nothing; less as they explain more


class Adaptive:
    rows: float
    mean_weight: float
    target_centre: float
    spread: float  # the target's variance
    member_loss: OneBlock


class Forecast:
    """What `predict_adaptive` leaves for `learn_adaptive`."""

    tamed: Vector
    members: OneBlock
    notes: OneBlock


GIVEN, PROMPT, DISTANCE = range(3)  # entries of `notes`

adaptive_of = section(Adaptive, when=is_adaptive)
forecast_of = section(Forecast, shared=True, when=is_adaptive)


@kernel
def predict_adaptive(model: Model) -> float:
    state, mix, left = adaptive_of(model), mix_of(model), forecast_of(model)
    tame(model, left.tamed, state.rows, state.member_loss[0], state.spread)
    given = dot(core_of(model).weights, left.tamed, model.width)
    members = forecast(members_of(model).weights, left.tamed, model.width)
    prompt = total(mix.shares[nth(0)] * members) + mix.offset
    late = total(mix.late_shares[nth(0)] * members) + mix.late_offset
    far = distance(model, state.rows)
    left.members[nth(0)] = members
    left.notes[GIVEN], left.notes[PROMPT], left.notes[DISTANCE] = given, given + prompt, far
    return bounded(model, given + prompt + lateness(model, far) * (late - prompt))


@kernel
def learn_adaptive(model: Model, whole_target: float, weight: float) -> None:
    """`predict_adaptive` must have seen the same row."""
    state, left, x, first = adaptive_of(model), forecast_of(model), row_of(model).x, nth(0)
    state.rows = rows = state.rows + 1.0
    state.mean_weight += (weight - state.mean_weight) / rows
    weight /= larger(state.mean_weight, weight / rows)
    given = dot(core_of(model).weights, x, model.width)
    target = larger(smaller(whole_target - given, LARGEST), -LARGEST)
    members = left.members[first]
    errors = target - members
    vote_on_bounds(model, left.notes[PROMPT], whole_target, rows, state.spread)
    if rows > 1.0:
        late = members
        if not row_of(model).wide:
            late = forecast(lateness_of(model).copied_weights, left.tamed, model.width)
        learn_mix(model, members, late, target, weight, rows - 1.0, state.spread)
        rate = smaller(weight * larger(1.0 / (rows - 1.0), RECENT), 1.0)
        state.member_loss[first] += rate * (
            errors * errors + TINY * TINY - state.member_loss[first]
        )
    deviation, rate = target - state.target_centre, weight / rows
    state.target_centre += rate * deviation
    state.spread = (1.0 - rate) * (state.spread + rate * deviation * deviation)

    if rows > 1.0 and not member_factors_of(model).active:
        shrink_outgrown(model, rows)
    track_scales(model)
    loss, shares = state.member_loss[first], larger(mix_of(model).shares[first], 1e-9)
    pull, shares = (
        weight * huber_weight(errors, loss if rows > 1.0 else errors * errors),
        shares / total(shares),
    )
    if member_factors_of(model).active:
        rotate_members(model, target, pull)
        unexplained = larger(smaller(loss / (state.spread + TINY * TINY), 1.0), 1e-12)
        solve_members(model, (1.0 + RIDGE_PER_FEATURE * model.width) * unexplained, shares)
    else:
        step_members(model, target, pull, shares, rows)

    residual = target - dot(members_of(model).weights[0], x, model.width)
    recall(model, target, residual, smaller(weight, 1.0))
    if rows == 1.0:
        mix_of(model).recalled[CHANGE] = 0.0
    fold(model)
    track_moves(model, left.notes[DISTANCE], rows)


@kernel
def withdraw_adaptive(model: Model) -> None:
    """Start afresh on the features whose scale the guard withdrew."""
    late = lateness_of(model)
    for i in range(1, model.width):
        if suspects_of(model).withdrawn[i]:
            drop_from_members(model, i)
            late.short_move[i] = late.long_move[i] = 0.0
