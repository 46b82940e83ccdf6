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
    Lanes,
    Vector,
    four,
    lane,
    lanes,
    larger,
    nth,
    root,
    smaller,
    total,
    where,
)
from ..jit.state import Model, Optional, Plan, section
from ..rules.penalties import credit_of, penalties_of, proximal
from ..tuning.step_size import grown, step_settings_of
from ..vectors import add, copy, dot, within
from .moments import CONSTANT, MEMORY, gaps_of, moments_of
from .outliers import jumps_of
from .scaling import standardise, unstandardise

FIRST_PLACE = 1024  # the position of the rest's first feature
PRIOR, LONGEST = 15.0, 50.0  # rows
SLOWEST, FASTEST = 0.1, 100.0  # paces
# Features share a pace with those that come about as often: a band of mean gaps, in rows.
SHORTEST_GAPS, LONGEST_GAPS = (0.0, 16.0, 256.0, 2048.0), (16.0, 256.0, 2048.0, LARGEST)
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
    centres: PerPlace
    spreads: PerPlace
    directions: PerPlace
    gains: PerPlace
    overlap: Vector


def _has_rest(plan: Plan) -> int:
    return plan.places


rest_of = section(Rest, when=_has_rest)
earlier_of = section(Earlier, when=lambda plan: plan.places and plan.horizon > 1)
overlap_of = section(Overlap, served=True, when=lambda plan: plan.places or plan.has_prior)
present_of = section(Present, shared=True)


@inlined
def list_present(model: Model, size: int, place: int, value: float) -> int:
    """Append to a list of this size, and return its new one."""
    present, places = present_of(model), int(extent_of(model).places)
    if value == 0.0 or place >= places or size >= places:
        return size
    present.places[size], present.values[size] = place, value
    return size + 1


@kernel
def sort_present(model: Model) -> None:
    """So that the order of a dict cannot change a sum. Shell sort needs no array to work on."""
    places, values = present_of(model).places, present_of(model).values
    gap, size = 0, int(present_of(model).size[0])
    for i in range(1, size):
        gap = size if places[i - 1] > places[i] else gap
    while gap > 1:
        gap = 1 if gap < 5 else (5 * gap - 1) // 11
        for i in range(gap, size):
            place, value, at = places[i], values[i], i
            while at >= gap and places[at - gap] > place:
                places[at], values[at] = places[at - gap], values[at - gap]
                at -= gap
            places[at], values[at] = place, value


@inlined
def _is_far(model: Model, k: int, value: float) -> bool:
    """A gap is too. A few values may lie close by chance, so at first their size is a spread."""
    rest = rest_of(model)
    count, mean = rest.count[k], rest.mean[k]
    limit = BEYOND * BEYOND * (rest.variance[k] * count * count + mean * mean)
    return value != value or (jumps_of(model).active and ((value - mean) * count) ** 2 > limit)


@kernel
def predict_rest(model: Model) -> float:
    """For the model as it was some rows ago, no weight is any newer than that."""
    rest, present, earlier, prediction = rest_of(model), present_of(model), earlier_of(model), 0.0
    age = core_of(model).age
    for i in range(int(present.size[0])):
        k, value = int(present.places[i]), present.values[i]
        weight = rest.weights[k]
        if earlier.active and rest.last_row[k] > age:
            weight = earlier.newer[k] if earlier.copied_at[k] <= age else earlier.older[k]
        prediction += weight * (rest.mean[k] if _is_far(model, k, value) else value)
    return prediction


@inlined
def _track(model: Model, k: int, value: float) -> float:
    """Take a value into its feature's moments. Returns it, or the mean that stood in for it."""
    rest, deviation = rest_of(model), value - rest_of(model).mean[k]
    rest.streak[k] = where(rest.last_row[k] == core_of(model).age, rest.streak[k], 0.0) + 1.0
    if value != value:
        gaps_of(model).missing_values += 1.0
        return rest.mean[k]
    if _is_far(model, k, value):  # it still widens the spread, so that a new scale gets in
        value, size = rest.mean[k], abs(rest.mean[k]) / rest.count[k]
        deviation = within(deviation, BEYOND * larger(root(rest.variance[k]), size))
    rest.count[k] += 1.0
    rate = 1.0 / smaller(rest.count[k], MEMORY)
    rest.mean[k] += rate * deviation
    rest.variance[k] = (1.0 - rate) * (rest.variance[k] + rate * deviation * deviation)
    return value


@kernel
def rest_leverage(model: Model) -> float:
    """Set the row's centres, spreads and directions, and return its `‖z‖²`."""
    rest, present, leverage = rest_of(model), present_of(model), 0.0
    is_scaled = moments_of(model).active or not step_settings_of(model).step
    # Centring a feature that comes and goes would make it dense.
    steady = smaller(STEADY, core_of(model).age + 1.0) if row_of(model).fit_intercept else LARGEST
    for i in range(int(present.size[0])):
        k = int(present.places[i])
        value, mean = _track(model, k, present.values[i]), rest.mean[k]
        centre = where(is_scaled and rest.streak[k] >= steady, mean, 0.0)
        spread = where(is_scaled, rest.variance[k] + (mean - centre) ** 2, 1.0)
        present.values[i], present.centres[i], present.spreads[i] = value - centre, centre, spread
        present.directions[i] = where(spread > CONSTANT, (value - centre) / spread, 0.0)
        present.gains[i] = 1.0
        leverage += present.directions[i] * (value - centre)
    return leverage


@kernel
def step_rest(model: Model, step: float, influence: float, unit: float) -> None:
    """`w += step·influence·direction`, and the penalty for the rows since each was last present."""
    rest, present, earlier, shift = rest_of(model), present_of(model), earlier_of(model), 0.0
    age = core_of(model).age
    for i in range(int(present.size[0])):
        k, own = int(present.places[i]), step * present.gains[i]
        weight = rest.weights[k] + own * influence * present.directions[i]
        if penalties_of(model).penalised and present.spreads[i] > CONSTANT:
            rows, scale = age + 1.0 - rest.last_row[k], root(present.spreads[i])
            credit = credit_of(model).rest + 2 * k
            weight = proximal(model, weight * scale, own * unit, rows, credit) / scale
        if earlier.active and age >= earlier.copied_at[k] + row_of(model).horizon:
            earlier.older[k], earlier.newer[k] = earlier.newer[k], rest.weights[k]
            earlier.copied_at[k] = age
        shift += present.centres[i] * (weight - rest.weights[k])
        rest.weights[k], rest.last_row[k] = weight, age + 1.0
    overlap_of(model).weights[0] -= shift


@inlined
def _set_gains(model: Model) -> tuple[float, float, Lanes]:
    """Returns `kᵀx`, the steady features' total gain, and each band's part of the sensitivity."""
    rest, present, age = rest_of(model), present_of(model), core_of(model).age
    size, reach, steady, shifts = present.size[0], 0.0, 0.0, lanes(0.0)
    paces = where(rest.paces[nth(0)] > 0.0, rest.paces[nth(0)], 1.0)
    for i in range(int(size)):
        k = int(present.places[i])
        count = rest.count[k]
        is_band = (four(*SHORTEST_GAPS) * count <= age) & (four(*LONGEST_GAPS) * count > age)
        gain = total(where(is_band, paces, 0.0)) / (smaller(count, LONGEST) + PRIOR * size)
        present.gains[i] = gain
        reach += gain * present.directions[i] * present.values[i]
        steady += where(present.centres[i] != 0.0 and present.spreads[i] > CONSTANT, gain, 0.0)
        shifts += where(is_band, rest.sensitivity[k] * present.values[i], 0.0)
    return reach, steady, shifts


@kernel
def learn_rest(model: Model, influence: float, weight: float, unit: float) -> None:
    """The rest's own step, after the block's.

    A steady feature may move with those of the block, and its weight could then be learned only as
    fast as theirs make room. So the block's features take a share of the same step, in `Overlap`.
    """
    rest, present, overlap = rest_of(model), present_of(model), overlap_of(model)
    row, width = row_of(model), model.width
    rest_leverage(model)
    reach, steady, shifts = _set_gains(model)
    can_share = moments_of(model).active and not credit_of(model).active
    share = OVERLAP * steady / width if can_share else 0.0
    if share:
        copy(standardise(model), present.overlap, width)
        reach += share * dot(present.overlap, present.overlap, width)
        unstandardise(model, present.overlap)
        shifts += four(dot(overlap.sensitivity, row.x, width), 0.0, 0.0, 0.0)
    left = larger(1.0 - dot(row.gain, row.x, width), 0.0)
    step, influence = weight * left / (1.0 + weight * reach), bounded(influence)
    shift = bounded(total(shifts))
    step_rest(model, step, influence, unit)
    for i in range(int(present.size[0])):
        moved = step * present.gains[i] * present.directions[i]
        rest.sensitivity[int(present.places[i])] += moved * (influence - shift)
    if share:
        add(step * share * influence, present.overlap, overlap.weights, width)
        add(step * share * (influence - shift), present.overlap, overlap.sensitivity, width)
    rest.loss += recency(core_of(model).age + 1.0, 200.0) * (influence * influence - rest.loss)
    push = FEEDBACK * influence / larger(rest.loss, shift * shift)
    for band in range(LANES):
        pace = grown(rest.paces[band] or 1.0, push * lane(shifts, band))
        rest.paces[band] = smaller(larger(pace, SLOWEST), FASTEST)
