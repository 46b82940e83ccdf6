"""The rule with nothing to tune: four members, and a mix of them that is learned as well.

It learns what the starting weights, `Core.weights`, leave of the target, and never moves those.
"""

from __future__ import annotations

from .adaptive_factors import copy_factors, drop_from_factors, fit_members, member_factors_of
from .adaptive_lateness import distance, forecast_late, lateness, lateness_of, track_moves, weigh_up
from .adaptive_limits import bounded, tame, vote_on_bounds
from .adaptive_members import (
    PATIENCE,
    OneBlock,
    forecast,
    is_adaptive,
    members_of,
    nth,
    score_members,
    within,
)
from .adaptive_mix import fold, learn_mix, mix_of, recall, restart_mix
from .adaptive_steps import step_members
from .core import LARGEST, core_of, row_of, start_over
from .guard import suspects_of
from .jit import kernel
from .jit.lanes import LANES, Vector, blocks, dot, larger, smaller, total
from .jit.state import Model, section

PROMPT, SHIFT, DISTANCE, LATENESS = range(4)  # entries of `notes`


class Forecast:
    """What `predict_adaptive` leaves for `learn_adaptive`."""

    tamed: Vector
    members: OneBlock
    notes: OneBlock


forecast_of = section(Forecast, shared=True, when=is_adaptive)


@kernel
def predict_adaptive(model: Model) -> float:
    """The prompt mix's prediction, moved towards the late mix's as far as the row looks late."""
    mix, left = mix_of(model), forecast_of(model)
    tame(model, left.tamed)
    members = left.members[nth(0)] = forecast(members_of(model).weights, left.tamed, model.width)
    learned = total(mix.shares[nth(0)] * members) + mix.offset
    prompt = left.notes[PROMPT] = dot(core_of(model).weights, left.tamed, model.width) + learned
    shift = left.notes[SHIFT] = total(mix.late_shares[nth(0)] * members) + mix.late_offset - learned
    left.notes[DISTANCE] = distance(model)
    left.notes[LATENESS] = lateness(model, left.notes[DISTANCE])
    return bounded(model, prompt + lateness_of(model).heed * left.notes[LATENESS] * shift)


@kernel
def learn_adaptive(model: Model, target: float, weight: float) -> None:
    """`predict_adaptive` must have seen the same row."""
    members, left, x = members_of(model), forecast_of(model), row_of(model).x
    rest = within(target - dot(core_of(model).weights, x, model.width), LARGEST)
    forecasts = left.members[nth(0)]
    # Only relative weights count, so the ridges and rates below are in rows.
    members.rows += 1.0
    members.mean_weight += (weight - members.mean_weight) / members.rows
    weight /= larger(members.mean_weight, weight / members.rows)
    vote_on_bounds(model, left.notes[PROMPT], target)
    if members.rows > 1.0:
        learn_mix(model, forecasts, forecast_late(model, left.tamed, forecasts), rest, weight)
        weigh_up(model, left.notes[LATENESS], left.notes[SHIFT], target - left.notes[PROMPT])
    pull = score_members(model, rest, rest - forecasts, weight)
    shares = larger(mix_of(model).shares[nth(0)], 1e-9)  # of `Row.gain`, for the diagnostics
    if member_factors_of(model).active:
        fit_members(model, rest, pull, shares / total(shares))
    else:
        step_members(model, rest, pull, shares / total(shares))
    if members.outdated >= PATIENCE:
        _replace_base(model)
    recall(model, rest, rest - forecast(members.weights, x, model.width), smaller(weight, 1.0))
    fold(model)
    track_moves(model, left.notes[DISTANCE])
    # Scales that lurch by a hundred orders of magnitude can overflow the factors.
    for member in range(LANES):
        if not abs(members.weights[member][0]) < 1e300:
            start_over(model)


@kernel
def _replace_base(model: Model) -> None:
    """After a lasting change, start the base again from member 1."""
    members = members_of(model)
    members.loss[0] = members.loss[1]
    for j in blocks(model.width):
        members.weights[0][j] = members.weights[1][j]
    if member_factors_of(model).active:
        copy_factors(model, 1, 0)
    restart_mix(model)


@kernel
def withdraw_adaptive(model: Model) -> None:
    """Start afresh on the features whose scale the guard withdrew."""
    late = lateness_of(model)
    for i in range(1, model.width):
        if suspects_of(model).withdrawn[i]:
            for member in range(LANES):
                members_of(model).weights[member][i] = 0.0
            if member_factors_of(model).active:
                drop_from_factors(model, i)
            late.short_move[i] = late.long_move[i] = 0.0
