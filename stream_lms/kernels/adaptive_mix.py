"""Combines the members and the last few targets, by a small ridge regression of its own.

The prediction is the base member's plus `Σ aₖuₖ`. The terms `u` are how far each other member,
the last target and the mean target lie from the base; the target's last change; the base's last
two residuals; and member 2's last.

Four such regressions share the lanes. Lanes 0 and 1 learn from the model as it was one row ago,
with a long and a short memory. Lanes 2 and 3 learn from a copy that is some dozens of rows old,
so they find out what is still worth using when labels come late.
"""

from __future__ import annotations

from typing import Annotated

from .adaptive_members import (
    LASTING,
    NEGLIGIBLE,
    RECENT,
    TINY_SQUARE,
    YOUTH,
    OneBlock,
    four,
    huber_weight,
    is_adaptive,
    members_of,
    nth,
    rate_of,
    within,
)
from .jit import inlined, kernel
from .jit.lanes import LANES, Lanes, Vector, blocks, lane, lanes, larger, smaller, total, where
from .jit.state import Model, section

# What is recalled of earlier rows.
LAST, MEAN, CHANGE, RESIDUAL, EARLIER_RESIDUAL, LEVEL_RESIDUAL = range(6)
OTHERS, RECALLED = LANES - 1, 6
TERMS, FROM_BASE = OTHERS + RECALLED, OTHERS + 2
PROMPT, LATE = 0, 2  # the lanes with long memories
FORGETTING = (0.9999, 0.995, 0.9999, 0.998)
RIDGE = (12.0, 12.0, 100.0, 100.0)  # in rows; late errors overlap, so each row tells less

PerTerm = Annotated[Vector, lambda plan: (LANES * TERMS,)]
PerPair = Annotated[Vector, lambda plan: (LANES * TERMS * (TERMS + 1) // 2,)]
Recalled = Annotated[Vector, lambda plan: (RECALLED,)]


class Mix:
    recalled: Recalled
    late_recalled: Recalled
    gram: PerPair  # lower triangle
    moments: PerTerm
    coefficients: PerTerm
    worst: OneBlock  # the largest squared error of the last few rows
    recent_loss: OneBlock
    lasting_loss: OneBlock
    # The outcome: a prediction is `Σ shares·members + offset`.
    shares: OneBlock
    offset: float
    late_shares: OneBlock
    late_offset: float


class MixTerms:
    terms: PerTerm


mix_of = section(Mix, when=is_adaptive)
mix_terms_of = section(MixTerms, shared=True, when=is_adaptive)


@kernel
def learn_mix(model: Model, now: Lanes, late: Lanes, target: float, weight: float) -> None:
    """Learn from the members' forecasts, made one row ago (`now`) and by their old copies."""
    mix, terms, first = mix_of(model), mix_terms_of(model).terms, nth(0)
    base = four(lane(now, 0), lane(now, 0), lane(late, 0), lane(late, 0))
    wanted = errors = target - base
    for k in range(TERMS):
        if k < OTHERS:
            fresh, stale = lane(now, k + 1), lane(late, k + 1)
        else:
            fresh, stale = mix.recalled[k - OTHERS], mix.late_recalled[k - OTHERS]
        terms[nth(k)] = four(fresh, fresh, stale, stale) - where(k < FROM_BASE, 1.0, 0.0) * base
        errors = errors - mix.coefficients[nth(k)] * terms[nth(k)]
    squares = errors * errors + TINY_SQUARE
    mix.recent_loss[first] += rate_of(model, RECENT, weight) * (squares - mix.recent_loss[first])
    mix.lasting_loss[first] += rate_of(model, LASTING, weight) * (squares - mix.lasting_loss[first])
    loss = mix.recent_loss[first]
    forgetting = smaller(four(*FORGETTING), 1.0 - (YOUTH - 1.0) / (members_of(model).rows + YOUTH))
    pull = weight * huber_weight(errors, loss)
    row = mix.gram
    for k in range(TERMS):
        term = pull * terms[nth(k)]
        mix.moments[nth(k)] = forgetting * mix.moments[nth(k)] + term * wanted + TINY_SQUARE
        for j in blocks(LANES * (k + 1)):
            row[j] = forgetting * row[j] + term * terms[j] + TINY_SQUARE
        row = row + LANES * (k + 1)
    mix.worst[first] = larger(squares, 0.9 * mix.worst[first])
    _sweep(model, loss + NEGLIGIBLE * members_of(model).spread)


@inlined
def _sweep(model: Model, noise: Lanes) -> None:
    """One Gauss-Seidel pass towards the ridge solution, which moves little from row to row."""
    mix, ridge = mix_of(model), four(*RIDGE)
    # When a quiet stretch ends, `noise` lags and would let a few rows be fitted exactly.
    inertia = ridge * mix.worst[nth(0)]
    for k in range(TERMS):
        row, rest = k * (k + 1) // 2, mix.moments[nth(k)] + inertia * mix.coefficients[nth(k)]
        for i in range(k + 1, TERMS):
            rest -= mix.gram[nth(i * (i + 1) // 2 + k)] * mix.coefficients[nth(i)]
        for i in range(k):
            rest -= mix.gram[nth(row + i)] * mix.coefficients[nth(i)]
        coefficient = rest / (mix.gram[nth(row + k)] + ridge * noise + inertia)
        mix.coefficients[nth(k)] = where(abs(coefficient) > 1e-50, within(coefficient, 10.0), 0.0)


@kernel
def restart_mix(model: Model) -> None:
    """Trust the base alone, and learn the coefficients anew."""
    mix = mix_of(model)
    for j in blocks(LANES * TERMS):
        mix.moments[j] = mix.coefficients[j] = 0.0
    for j in blocks(LANES * TERMS * (TERMS + 1) // 2):
        mix.gram[j] = 0.0


@inlined
def recall(model: Model, target: float, residuals: Lanes, attention: float) -> None:
    """Note a row's target and residuals. A row of little weight gets less attention."""
    recalled, members = mix_of(model).recalled, members_of(model)
    if members.rows == 1.0:
        recalled[LAST] = target
    recalled[MEAN] = members.centre
    recalled[CHANGE] = attention * (target - recalled[LAST])
    recalled[LAST] += recalled[CHANGE]
    recalled[EARLIER_RESIDUAL] = recalled[RESIDUAL]
    recalled[RESIDUAL] += attention * (lane(residuals, 0) - recalled[RESIDUAL])
    recalled[LEVEL_RESIDUAL] += attention * (lane(residuals, 2) - recalled[LEVEL_RESIDUAL])


@kernel
def fold(model: Model) -> None:
    """Blend the long and short memories by their recent losses, into shares and an offset."""
    mix = mix_of(model)
    loss = mix.recent_loss[nth(0)] + TINY_SQUARE
    rival = four(lane(loss, 1), lane(loss, 0), lane(loss, 3), lane(loss, 2))
    odds = smaller(larger(loss / rival, 1e-3), 1e3)
    odds *= odds
    odds *= odds
    blend = 1.0 / (1.0 + odds * odds)  # each counts by its loss to the power of -8
    fresh, stale = blend * four(1.0, 1.0, 0.0, 0.0), blend * four(0.0, 0.0, 1.0, 1.0)
    base, offset = lanes(1.0), lanes(0.0)
    for k in range(TERMS):
        coefficient = mix.coefficients[nth(k)]
        if k < FROM_BASE:
            base -= coefficient
        if k < OTHERS:
            mix.shares[k + 1] = total(fresh * coefficient)
            mix.late_shares[k + 1] = total(stale * coefficient)
        else:
            offset += coefficient * mix.recalled[k - OTHERS]
    mix.shares[0], mix.late_shares[0] = total(fresh * base), total(stale * base)
    mix.offset, mix.late_offset = total(fresh * offset), total(stale * offset)
