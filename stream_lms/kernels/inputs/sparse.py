"""The rest: features outside the dense block, which cost nothing in a row where they are 0.

Under a fixed step they take that step. Otherwise each learns what the block's step left of the
error, with the gain `pace/(n + PRIOR·m)`, where it has been present `n` times lately and the row
has `m` of them. So a rare value stays near 0, and the pace is tuned as the block's step is.
"""

from __future__ import annotations

from typing import Annotated

from ..core import LARGEST, bounded, core_of, extent_of, recency, row_of
from ..jit import inlined, kernel
from ..jit.lanes import (
    LANES,
    Vector,
    add,
    copy,
    dot,
    larger,
    nth,
    root,
    smaller,
    total,
    where,
    within,
)
from ..jit.state import Model, Optional, Plan, section
from ..rules.penalties import credit_of, penalties_of, proximal
from ..tuning.step_size import grown, step_settings_of
from .moments import CONSTANT, MEMORY, gaps_of, moments_of
from .outliers import jumps_of
from .scaling import standardise, unstandardise

FIRST_PLACE = 1024  # the position of the rest's first feature
PRIOR, LONGEST = 15.0, 50.0  # rows
SLOWEST, FASTEST = 0.1, 100.0  # paces
STEADY = 16.0  # rows in a row, after which a feature is measured from its mean
FEEDBACK = 0.02
OVERLAP = 16.0  # the block's part of a step, over that of the steady features
BEYOND = 50.0  # standard deviations, past which a value's mean stands in for it

OneBlock = Annotated[Vector, lambda plan: (LANES,)]
PerPlace = Annotated[Vector, lambda plan: (plan.places,)]


class Rest(Optional):
    """The mean and variance are of the values that were present."""

    loss: float
    paces: OneBlock
    weights: PerPlace
    mean: PerPlace
    variance: PerPlace
    count: PerPlace
    last_row: PerPlace
    streak: PerPlace
    sensitivity: PerPlace


class Earlier(Optional):
    """Two copies of each weight, of which at least one is `horizon` rows old."""

    copied_at: PerPlace
    newer: PerPlace
    older: PerPlace


class Overlap(Optional):
    """Weights on the block's features that the block's own rule never moves."""

    weights: Vector
    sensitivity: Vector


class Present:
    size: Annotated[Vector, lambda plan: (1,)]
    places: PerPlace
    values: PerPlace
    directions: PerPlace
    overlap: Vector
    shifts: OneBlock  # each band's share of the prediction's sensitivity


def _has_rest(plan: Plan) -> int:
    return plan.places


rest_of = section(Rest, when=_has_rest)
earlier_of = section(Earlier, when=lambda plan: plan.places and plan.horizon > 1)
overlap_of = section(Overlap, served=True, when=lambda plan: plan.places or plan.has_prior)
present_of = section(Present, shared=True)


@inlined
def list_present(model: Model, place: int, value: float) -> None:
    present, places = present_of(model), extent_of(model).places
    size = int(present.size[0])
    if value != 0.0 and place < places and size < places:
        present.places[size], present.values[size], present.size[0] = place, value, size + 1.0


@kernel
def sort_present(model: Model) -> None:
    """So that the order of a dict cannot change a sum. Shell sort needs no array to work on."""
    places, values = present_of(model).places, present_of(model).values
    gap = size = int(present_of(model).size[0])
    while gap > 1:
        gap = 1 if gap < 5 else (5 * gap - 1) // 11
        for i in range(gap, size):
            place, value, at = places[i], values[i], i
            while at >= gap and places[at - gap] > place:
                places[at], values[at] = places[at - gap], values[at - gap]
                at -= gap
            places[at], values[at] = place, value


@inlined
def _limit(model: Model, k: int) -> float:
    """How far from its mean a value is believed. A few values may lie close by chance."""
    rest = rest_of(model)
    if not (jumps_of(model).active and rest.count[k]):
        return LARGEST
    return BEYOND * root(rest.variance[k] + (rest.mean[k] / rest.count[k]) ** 2)


@inlined
def _believed(model: Model, k: int, value: float) -> float:
    mean = rest_of(model).mean[k]
    return value if abs(value - mean) <= _limit(model, k) else mean


@kernel
def predict_rest(model: Model) -> float:
    """For the model as it was some rows ago, no weight is any newer than that."""
    rest, present, earlier, age = (
        rest_of(model),
        present_of(model),
        earlier_of(model),
        core_of(model).age,
    )
    prediction = 0.0
    for i in range(int(present.size[0])):
        k = int(present.places[i])
        weight = rest.weights[k]
        if earlier.active and rest.last_row[k] > age:
            weight = earlier.newer[k] if earlier.copied_at[k] <= age else earlier.older[k]
        prediction += weight * _believed(model, k, present.values[i])
    return prediction


@inlined
def _is_steady(model: Model, k: int) -> bool:
    """Centring a feature that comes and goes would make it dense."""
    streak = rest_of(model).streak[k]
    return row_of(model).fit_intercept > 0.0 and streak >= smaller(STEADY, core_of(model).age + 1.0)


@inlined
def _centre_and_spread(model: Model, k: int) -> tuple[float, float]:
    mean, variance = rest_of(model).mean[k], rest_of(model).variance[k]
    if not (moments_of(model).active or _learns_by_itself(model)):
        return 0.0, 1.0
    return (mean, variance) if _is_steady(model, k) else (0.0, variance + mean * mean)


@inlined
def _learns_by_itself(model: Model) -> bool:
    return not step_settings_of(model).step


@kernel
def rest_leverage(model: Model) -> float:
    """Take the row into the moments, and set its direction. Returns its `‖z‖²`."""
    rest, present, age, leverage = rest_of(model), present_of(model), core_of(model).age, 0.0
    for i in range(int(present.size[0])):
        k, value = int(present.places[i]), present.values[i]
        present.values[i] = _believed(model, k, value)
        if value == value:
            deviation = within(value - rest.mean[k], _limit(model, k))
            rest.count[k] += 1.0
            rate = 1.0 / smaller(rest.count[k], MEMORY)
            rest.mean[k] += rate * deviation
            rest.variance[k] = (1.0 - rate) * (rest.variance[k] + rate * deviation * deviation)
        else:
            gaps_of(model).missing_values += 1.0
        rest.streak[k] = where(rest.last_row[k] == age, rest.streak[k], 0.0) + 1.0
        centre, spread = _centre_and_spread(model, k)
        deviation = present.values[i] - centre
        present.directions[i] = deviation / spread if spread > CONSTANT else 0.0
        leverage += present.directions[i] * deviation
    return leverage


@kernel
def step_rest(model: Model, step: float, influence: float, unit: float) -> None:
    """`w += step·influence·direction`, and the penalty for the rows since each was last present."""
    rest, present, earlier, age = (
        rest_of(model),
        present_of(model),
        earlier_of(model),
        core_of(model).age,
    )
    for i in range(int(present.size[0])):
        k, direction = int(present.places[i]), present.directions[i]
        weight = rest.weights[k] + step * influence * direction
        centre, spread = _centre_and_spread(model, k)
        if penalties_of(model).penalised and spread > CONSTANT:
            rows, credit = age + 1.0 - rest.last_row[k], credit_of(model).rest + 2 * k
            own = step * unit * (_gain(model, k) if _learns_by_itself(model) else 1.0)
            weight = proximal(model, weight * root(spread), own, rows, credit) / root(spread)
        if earlier.active and age >= earlier.copied_at[k] + row_of(model).horizon:
            earlier.older[k], earlier.newer[k] = earlier.newer[k], rest.weights[k]
            earlier.copied_at[k] = age
        overlap_of(model).weights[0] -= centre * (weight - rest.weights[k])
        rest.weights[k], rest.last_row[k] = weight, age + 1.0


@inlined
def _band(model: Model, k: int) -> int:
    """Features share a pace with those that come about as often."""
    gap = core_of(model).age / rest_of(model).count[k]
    return int(gap >= 16.0) + int(gap >= 256.0) + int(gap >= 2048.0)


@inlined
def _gain(model: Model, k: int) -> float:
    count, size = smaller(rest_of(model).count[k], LONGEST), present_of(model).size[0]
    return (rest_of(model).paces[_band(model, k)] or 1.0) / (count + PRIOR * size)


@kernel
def learn_rest(model: Model, influence: float, weight: float, unit: float) -> None:
    """The rest's own step, after the block's.

    A steady feature may move with those of the block, and its weight could then be learned only as
    fast as theirs make room. So the block's features take a share of the same step, in `Overlap`.
    """
    rest, present, row, overlap = (
        rest_of(model),
        present_of(model),
        row_of(model),
        overlap_of(model),
    )
    rest_leverage(model)
    size, reach, share, shifts = int(present.size[0]), 0.0, 0.0, present.shifts
    shifts[nth(0)] = 0.0
    for i in range(size):
        k = int(present.places[i])
        centre, gain = _centre_and_spread(model, k)[0], _gain(model, k)
        present.directions[i] *= gain
        reach += present.directions[i] * (present.values[i] - centre)
        shifts[_band(model, k)] += rest.sensitivity[k] * (present.values[i] - centre)
        if (
            centre
            and rest.variance[k] > CONSTANT
            and moments_of(model).active
            and not credit_of(model).active
        ):
            share += OVERLAP * gain / model.width
    if share:
        copy(standardise(model), present.overlap, model.width)
        reach += share * dot(present.overlap, present.overlap, model.width)
        unstandardise(model, present.overlap)
        shifts[0] += dot(overlap.sensitivity, row.x, model.width)
    left = larger(1.0 - dot(row.gain, row.x, model.width), 0.0)
    step, influence = weight * left / (1.0 + weight * reach), bounded(influence)
    shift = bounded(total(shifts[nth(0)]))
    step_rest(model, step, influence, unit)
    for i in range(size):
        rest.sensitivity[int(present.places[i])] += (
            step * (influence - shift) * present.directions[i]
        )
    if share:
        add(step * share * influence, present.overlap, overlap.weights, model.width)
        add(step * share * (influence - shift), present.overlap, overlap.sensitivity, model.width)
    rest.loss += recency(core_of(model).age + 1.0, 200.0) * (influence * influence - rest.loss)
    push = FEEDBACK * influence / larger(rest.loss, shift * shift)
    for band in range(LANES):
        pace = grown(rest.paces[band] or 1.0, push * shifts[band])
        rest.paces[band] = smaller(larger(pace, SLOWEST), FASTEST)
