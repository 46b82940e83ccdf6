"""Sets aside rows that hold a sensor fault.

A fault is a jump from the last value far beyond any that feature, or the target, has made. Jumps
do not care about units, offsets or trends. Each ordinary jump earns the known reach some trust
and each fault spends some, so a level that persists is accepted. A reach that was taken on no
trust and that later jumps come nowhere near is withdrawn, with whatever was learned from it.
"""

from __future__ import annotations

from enum import IntEnum

from .core import row_of
from .jit import kernel
from .jit.lanes import Vector, any_of, blocks, indices, lanes, larger, smaller, where
from .jit.state import Model, Optional, section

UNUSUAL, FAULT, CORROBORATED_FAULT = 3.0, 100.0, 1e6  # times the reach
FADING = 0.9999  # of the reach, at each move
FULL_TRUST = 16.0
TRUST_PER_FAULT = 0.75  # so a new level is accepted after 22 rows
PROBATION = 4.0  # a reach with no more trust than this can be withdrawn
CALM, CALM_ROWS = 1e-3, 8.0


class Verdict(IntEnum):
    ORDINARY = 0
    FAULT = 1
    RESCALED = 2  # `withdrawn` marks features whose scale and weight cannot be trusted
    POISONED = 3  # nor can the target's, or the model is young enough to start over
    UNSEEN = 4  # the row was only predicted


class Guard(Optional):
    """Entry 0 is the target's."""

    rows: float
    previous: Vector
    reach: Vector  # the largest jump so far
    trust: Vector
    calm: Vector  # moves in a row that were tiny beside the reach
    shifts: Vector  # how often a new level has lasted


class Suspects:
    guarded: float
    withdrawn: Vector


guard_of = section(Guard, when=lambda plan: plan.guarded)
suspects_of = section(Suspects, shared=True)


@kernel
def vet(model: Model, target: float) -> Verdict:
    """Judge a row that is about to be learned, and keep its jumps if it is no fault."""
    guard, x = guard_of(model), row_of(model).x
    if not guard.rows:
        for j in blocks(model.width):
            guard.previous[j] = where(indices(j) > 0.0, x[j], target)
    suspect = lanes(0.0) > 0.0
    for j in blocks(model.width):
        jump = abs(where(indices(j) > 0.0, x[j], target) - guard.previous[j])
        suspect |= jump > FAULT * guard.reach[j]
    if any_of(suspect) and _is_fault(model, target):
        return Verdict.FAULT
    guard.rows += 1.0
    stale = lanes(0.0) > 0.0
    for j in blocks(model.width):
        value = where(indices(j) > 0.0, x[j], target)
        jump, reach, trust = abs(value - guard.previous[j]), guard.reach[j], guard.trust[j]
        sizeable = jump > CALM * reach
        calm = where(sizeable, 0.0, guard.calm[j] + where(jump > 0.0, 1.0, 0.0))
        # Once trusted, the reach at most doubles, so one near-fault does not blind the guard.
        proven = where(trust > PROBATION, smaller(jump, 2.0 * reach), jump)
        guard.reach[j] = larger(where(jump > 0.0, FADING * reach, reach), proven)
        guard.trust[j] = where(sizeable, smaller(trust + 1.0, FULL_TRUST), trust)
        guard.previous[j], guard.calm[j] = value, calm
        stale |= (calm >= CALM_ROWS) & (trust <= PROBATION)
    return _withdraw(model) if any_of(stale) else Verdict.ORDINARY


@kernel
def excess(model: Model, i: int, value: float) -> float:
    """How many times its reach an entry would jump; 0 while the reach has no trust."""
    guard = guard_of(model)
    trust = guard.trust[i]
    if trust <= 0.0 or not guard.reach[i]:
        return 0.0
    # A reach made of a few jumps may be small by chance.
    return abs(value - guard.previous[i]) / guard.reach[i] / larger(1.0, 16.0 / (trust * trust + 1))


@kernel
def _is_fault(model: Model, target: float) -> bool:
    guard, x = guard_of(model), row_of(model).x
    of_target, largest, jumping = excess(model, 0, target), 0.0, 0
    for i in range(1, model.width):
        largest = larger(largest, excess(model, i, x[i]))
        jumping += excess(model, i, x[i]) > UNUSUAL
    # A target that follows a few features is an event; a whole row that jumps is a dropout.
    corroborated = of_target > UNUSUAL and 0 < 2 * jumping <= larger(2.0, model.width - 1.0)
    is_fault = larger(of_target, largest) > where(corroborated, CORROBORATED_FAULT, FAULT)
    for i in range(model.width):
        value = x[i] if i else target
        if excess(model, i, value) <= FAULT:
            continue
        if is_fault:
            guard.trust[i] = larger(guard.trust[i] - TRUST_PER_FAULT, 0.0)
        else:
            guard.reach[i], guard.trust[i] = abs(value - guard.previous[i]), FULL_TRUST
    return is_fault


@kernel
def _withdraw(model: Model) -> Verdict:
    guard, withdrawn = guard_of(model), suspects_of(model).withdrawn
    any_withdrawn = False
    for i in range(model.width):
        withdrawn[i] = 0.0
        if guard.calm[i] < CALM_ROWS or guard.trust[i] > PROBATION:
            continue
        # One jump out and none back, with the entry alive since: a second time, it is a switch.
        has_lasted = guard.trust[i] <= 1.0
        guard.shifts[i] += has_lasted
        if has_lasted and guard.shifts[i] > 1.0:
            guard.trust[i] = FULL_TRUST
        else:
            guard.reach[i] = guard.trust[i] = guard.calm[i] = 0.0
            withdrawn[i], any_withdrawn = 1.0, True
    if not any_withdrawn:
        return Verdict.ORDINARY
    return Verdict.POISONED if withdrawn[0] or guard.rows <= 64.0 else Verdict.RESCALED
