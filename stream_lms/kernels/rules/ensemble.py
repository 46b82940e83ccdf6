"""The rule with nothing to tune: four least-squares members, and a learned mix of them.

Member 0, the base, remembers longest; 1 and 3 forget sooner; 2 has a local level for an intercept.
The prediction is the base's plus `Σ aₖuₖ`. The terms `u` are how far the other members and the last
target lie from the base, the target's last change, and the base's last two residuals.

The coefficients `a` are four more fits, with different memories and ridges, of what the base missed
in the predictions that were served. So they find what is still worth using at that distance. They
are blended by their recent losses, and everything is folded into `Core.weights`.
"""

from __future__ import annotations

from typing import Annotated

from ..core import LARGEST, TINY_SQUARE, Memo, Rule, core_of, row_of
from ..inputs.moments import moments_of
from ..jit import inlined, kernel
from ..jit.lanes import LANES, Lanes, Vector, blocks, four, lane, lanes, larger, nth, smaller, total
from ..jit.state import Model, Plan, section
from ..monitoring.scores import scores_of
from ..tuning.drift import drift_of
from ..tuning.sensitivity import evidence_of
from ..vectors import copy, fill, within
from .members import PRIOR, rotate_in, solve, triangle

WIDEST = 255  # features in the block
FORGETTING = (0.9999, 0.997, 0.999, 0.95)
CAUTION = (1.0, 0.002, 1.0, 1.0)  # of the ridge: member 1 is for fits that need all their digits
RETAINED = (100.0, 3.0, 3.0, 3.0)  # rows' worth of a feature that outlast an idle stretch
RIDGE_PER_FEATURE = 0.3  # rows, when the features explain nothing; less as they explain more
WANDER = 2.0  # the variance of a step of the local level, over that of the noise
LAGGING, AFTER_DRIFT = 3.0, 256.0  # times member 3's loss, so many rows after a drift
MIX_FORGETTING, MIX_RIDGE = (0.9999, 0.9999, 0.998, 0.998), (8.0, 80.0, 8.0, 80.0)
OVERLAP = 0.1  # of a row, for each row of delay
RECENT = 100.0  # rows in a recent loss
NEGLIGIBLE = 1e-6  # a loss below this much of the target's variance decides nothing

# What is recalled of earlier rows. The other members come before these among the terms.
LAST, CHANGE, RESIDUAL, EARLIER_RESIDUAL = range(4)
OTHERS, RECALLED = LANES - 1, 4
TERMS, FROM_BASE = OTHERS + RECALLED, OTHERS + 1
# In a memo: what each of the mix's fits adds to the base, what their blend adds, and the terms.
ADDED, BLENDED, NOTED_TERMS = Memo.RULE.value, Memo.RULE.value + LANES, Memo.RULE.value + LANES + 1

OneBlock = Annotated[Vector, lambda plan: (LANES,)]
PerFeature = Annotated[Vector, lambda plan: (LANES * plan.capacity,)]
PerTerm = Annotated[Vector, lambda plan: (LANES * TERMS,)]


class Ensemble:
    weights: PerFeature
    recalled: Annotated[Vector, lambda plan: (RECALLED,)]
    coefficients: PerTerm
    blend: OneBlock


class MemberFactors:
    loss: OneBlock
    diagonal: PerFeature
    solution: PerFeature
    upper: Annotated[Vector, lambda plan: triangle(plan.capacity)]


class MixFactors:
    loss: OneBlock
    diagonal: PerTerm
    solution: PerTerm
    upper: Annotated[Vector, lambda plan: triangle(TERMS)]


class MixWork:
    units: Annotated[Vector, lambda plan: (TERMS,)]
    shares: OneBlock


def _is_ensemble(plan: Plan) -> bool:
    return plan.rule == Rule.ENSEMBLE


ensemble_of = section(Ensemble, served=True, when=_is_ensemble)
members_of = section(MemberFactors, when=_is_ensemble)
mix_of = section(MixFactors, when=_is_ensemble)
mix_work_of = section(MixWork, shared=True)


@inlined
def _forecasts(model: Model) -> Lanes:
    weights, x, sums = ensemble_of(model).weights, row_of(model).x, lanes(0.0)
    for k in range(model.width):
        sums += weights[nth(k)] * x[k]
    return within(sums, LARGEST)


@kernel
def note_mix(model: Model, memo: Vector) -> None:
    ensemble, forecasts, added = ensemble_of(model), _forecasts(model), lanes(0.0)
    for k in range(TERMS):
        term = lane(forecasts, k + 1) if k < OTHERS else ensemble.recalled[k - OTHERS]
        term = memo[NOTED_TERMS + k] = term - (k < FROM_BASE) * lane(forecasts, 0)
        added += ensemble.coefficients[nth(k)] * term
    (memo + ADDED)[nth(0)], memo[BLENDED] = added, total(ensemble.blend[nth(0)] * added)


@kernel
def learn_ensemble(model: Model, target: float, weight: float, missed: float, memo: Vector) -> None:
    """`missed` is the error of the prediction that was served, and `memo` that one's."""
    if drift_of(model).count and evidence_of(model).age == AFTER_DRIFT:
        _let_go(model)
    if row_of(model).horizon and memo[Memo.ROWS.value] > 1.0:
        _learn_mix(model, within(missed + memo[BLENDED], LARGEST), weight, memo)
    gains = _learn_members(model, within(target, LARGEST), weight)
    _recall(model, target, smaller(weight, 1.0))
    shares = larger(_fold(model), 1e-9)
    for k in range(model.width):  # for the diagnostics
        row_of(model).gain[k] = total(shares * gains[nth(k)]) / total(shares)


@kernel
def _let_go(model: Model) -> None:
    """If even a local level lags after a drift, the members all go on from the shortest memory."""
    members, mix = members_of(model), mix_of(model)
    if smaller(members.loss[0], members.loss[2]) > LAGGING * members.loss[3]:
        for vector, size in (
            (members.loss, 1),
            (members.diagonal, model.width),
            (members.solution, model.width),
            (members.upper, model.width * (model.width - 1) // 2),
        ):
            for j in blocks(LANES * size):
                vector[j] = lane(vector[j], 3)
        fill(mix.diagonal, 0.0, LANES * TERMS)
        fill(mix.solution, 0.0, LANES * TERMS)


@inlined
def _track_loss(model: Model, loss: Vector, errors: Lanes, weight: float) -> Lanes:
    rate = smaller(weight * larger(2.0 / (core_of(model).age + 1.0), 1.0 / RECENT), 1.0)
    loss[nth(0)] += rate * (errors * errors + TINY_SQUARE - loss[nth(0)])
    return loss[nth(0)]


@inlined
def _overlap(model: Model) -> float:
    """Errors at a distance share most of their causes: this many tell as much as one."""
    return 1.0 + OVERLAP * scores_of(model).delay


@inlined
def _blend(loss: Lanes) -> Lanes:
    """Each lane counts by its loss to the power of -8."""
    best = smaller(smaller(lane(loss, 0), lane(loss, 1)), smaller(lane(loss, 2), lane(loss, 3)))
    odds = larger(best / loss, 1e-3)
    for _ in range(3):
        odds *= odds
    return odds / total(odds)


@kernel
def _learn_members(model: Model, target: float, weight: float) -> Vector:
    """Returns each member's gain."""
    members, moments, width = members_of(model), moments_of(model), model.width
    loss = _track_loss(model, members.loss, target - _forecasts(model), weight)
    fit, forgetting = (members.diagonal, members.upper, members.solution), four(*FORGETTING)
    forgetting = larger(forgetting, 1.0 - (1.0 - FORGETTING[3]) / _overlap(model))
    if row_of(model).horizon:
        level = members.diagonal[nth(0)]
        members.diagonal[nth(0)] = level / (1.0 + four(0.0, 0.0, WANDER, 0.0) * level)
    caution, x = four(*CAUTION), row_of(model).x
    rotate_in(
        model,
        fit,
        x,
        moments.variance,
        width,
        target,
        weight,
        forgetting,
        PRIOR * caution,
        four(*RETAINED),
    )
    unexplained = larger(smaller(loss / (moments.target_variance + TINY_SQUARE), 1.0), 1e-12)
    ridge = caution * (1.0 + RIDGE_PER_FEATURE * width) * unexplained
    weights, gains = solve(model, fit, moments.variance, width, ridge)
    copy(weights, ensemble_of(model).weights, LANES * width)
    return gains


@kernel
def _learn_mix(model: Model, wanted: float, weight: float, memo: Vector) -> None:
    mix, ensemble, units = mix_of(model), ensemble_of(model), mix_work_of(model).units
    loss = _track_loss(model, mix.loss, wanted - (memo + ADDED)[nth(0)], weight)
    ensemble.blend[nth(0)] = _blend(loss)
    noise = total(ensemble.blend[nth(0)] * loss) + NEGLIGIBLE * moments_of(model).target_variance
    fill(units, noise, TERMS)
    fit, rows = (mix.diagonal, mix.upper, mix.solution), core_of(model).age
    forgetting = smaller(four(*MIX_FORGETTING), 1.0 - 1.0 / (rows + 3.0))
    ridges = four(*MIX_RIDGE) * _overlap(model)
    terms = memo + NOTED_TERMS
    rotate_in(model, fit, terms, units, TERMS, wanted, weight, forgetting, ridges, lanes(1.0))
    coefficients = solve(model, fit, units, TERMS, ridges)[0]
    for j in blocks(LANES * TERMS):
        ensemble.coefficients[j] = within(coefficients[j], 10.0)


@inlined
def _recall(model: Model, target: float, attention: float) -> None:
    """Note a row's target and residuals. A row of little weight gets less attention."""
    recalled, residuals = ensemble_of(model).recalled, target - _forecasts(model)
    recalled[CHANGE] = attention * (target - recalled[LAST])
    recalled[LAST] += recalled[CHANGE]
    recalled[EARLIER_RESIDUAL] = recalled[RESIDUAL]
    recalled[RESIDUAL] += attention * (lane(residuals, 0) - recalled[RESIDUAL])


@inlined
def _fold(model: Model) -> Lanes:
    """Set the weights from the members and the mix. Returns each member's share."""
    ensemble, shares, offset = ensemble_of(model), mix_work_of(model).shares, 0.0
    shares[0] = 1.0
    for k in range(TERMS):
        coefficient = total(ensemble.blend[nth(0)] * ensemble.coefficients[nth(k)])
        shares[0] -= (k < FROM_BASE) * coefficient
        if k < OTHERS:
            shares[k + 1] = coefficient
        else:
            offset += coefficient * ensemble.recalled[k - OTHERS]
    if not row_of(model).horizon:  # the shortest memory would be a level by another name
        shares[nth(0)] = _blend(members_of(model).loss[nth(0)] + four(0.0, 0.0, 0.0, 1e300))
    for k in range(model.width):
        core_of(model).weights[k] = total(shares[nth(0)] * ensemble.weights[nth(k)])
    core_of(model).weights[0] += offset
    return shares[nth(0)]
