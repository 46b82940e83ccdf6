"""The direction of a gradient step: standardised, and whitened where the step is automatic.

The weights stay in the caller's units and only the direction is scaled. Whitening multiplies it by
the inverse of the features' correlation matrix (LMS-Newton), kept by Sherman-Morrison updates. The
matrix only sets a direction, so a sample of the rows is enough.
"""

from __future__ import annotations

from ..core import Rule, core_of, row_of
from ..jit import inlined, kernel
from ..jit.lanes import (
    Block,
    Lanes,
    Matrix,
    Vector,
    any_of,
    blocks,
    indices,
    lanes,
    larger,
    root,
    smaller,
    total,
    where,
)
from ..jit.state import Model, Optional, section
from ..vectors import add_to_first, copy, dot, multiply
from .moments import CONSTANT, means_of, moments_of
from .outliers import jumps_of

WHITENED = 127  # features
WARM_UP, MEMORY = 20.0, 50.0  # updates for each feature
PRIOR = 0.5  # rows for each feature that the matrix is worth at a start or a drift
STRIDE = 11  # rows between updates after the warm-up; a prime, to miss the data's own cycles
LONGEST = 100.0  # the most that a direction is stretched, however collinear
RANGE = 25.0  # variances
GROWTH = 1.1  # of a squared range, before it counts as a new scale


class Scales(Optional):
    extent: Vector  # each feature's largest so far
    lead: Vector  # how far its local level is from its mean


class Whitening(Optional):
    updates: float
    inverse: Matrix


class Standardised:
    z: Vector
    unit: Vector  # one over the standard deviation


scales_of = section(Scales, when=lambda plan: plan.scale and plan.rule == Rule.GRADIENT)
whitening_of = section(Whitening, when=lambda plan: plan.whitened and plan.capacity <= WHITENED + 1)
standardised_of = section(Standardised, shared=True)


@inlined
def spread(model: Model, j: Block) -> Lanes:
    """The features' mean squares about their centres, which without an intercept are 0."""
    variance, mean = moments_of(model).variance[j], means_of(model).mean[j]
    return variance if row_of(model).fit_intercept else variance + mean * mean


@inlined
def _centre(model: Model, j: Block) -> Lanes:
    centre = row_of(model).fit_intercept * means_of(model).mean[j]
    return centre + scales_of(model).lead[j] if scales_of(model).active else centre


@inlined
def standardise(model: Model) -> Vector:
    """`z = (x - centre)/σ`, and 0 for the intercept and for a constant."""
    work = standardised_of(model)
    for j in blocks(model.width):
        square = spread(model, j)
        work.unit[j] = where(square > CONSTANT, 1.0 / root(square), 0.0)
        work.z[j] = (row_of(model).x[j] - _centre(model, j)) * work.unit[j]
    return work.z


@inlined
def unstandardise(model: Model, direction: Vector) -> None:
    """Into the caller's units. The intercept takes back what the step adds at the centre."""
    shift = lanes(0.0)
    for j in blocks(model.width):
        direction[j] *= standardised_of(model).unit[j]
        shift += direction[j] * _centre(model, j)
    add_to_first(-total(shift), direction)


@inlined
def turn(model: Model, z: Vector, into: Vector) -> float:
    """Set `into` to `R⁻¹z`, or without whitening to `z`. Returns its product with `z`."""
    if whitening_of(model).active:
        inverse = whitening_of(model).inverse
        if not inverse[model.width - 1][model.width - 1]:  # new features start as uncorrelated
            for i in range(model.width):
                inverse[i][i] = inverse[i][i] or 1.0
        multiply(z, inverse, into, model.width)
    else:
        copy(z, into, model.width)
    return dot(z, into, model.width)


@inlined
def track_correlation(model: Model, turned: Vector, leverage: float) -> None:
    is_early = whitening_of(model).updates < WARM_UP * model.width
    is_rare = leverage > 4.0 * model.width + 10.0  # must not be missed, nor count for STRIDE rows
    if is_early or is_rare or int(core_of(model).age) % STRIDE == 0:
        _update_inverse(model, turned, leverage, 1.0 / STRIDE if is_rare and not is_early else 1.0)


@kernel
def _update_inverse(model: Model, turned: Vector, leverage: float, weight: float) -> None:
    whitening, width = whitening_of(model), model.width
    whitening.updates += 1.0
    rate = weight / smaller(whitening.updates + PRIOR * width, MEMORY * width)
    _subtract(model, turned, rate / (1.0 - rate + rate * leverage), 1.0 / (1.0 - rate))
    # A direction that no row excites would grow for ever: in turn, each gets a row of its own.
    i = int(whitening.updates) % width
    stretch = whitening.inverse[i][i]
    if stretch > LONGEST:
        _subtract(model, whitening.inverse[i], (1.0 - 0.8 * LONGEST / stretch) / stretch, 1.0)


@kernel
def _subtract(model: Model, vector: Vector, share: float, growth: float) -> None:
    """`P = growth·(P - share·vvᵀ)`, exactly symmetric, since forgetting amplifies any skew."""
    inverse, scaled = whitening_of(model).inverse, standardised_of(model).z
    for j in blocks(model.width):
        scaled[j] = root(share) * vector[j]
    for i in range(model.width):
        entry, line = scaled[i], inverse[i]
        for j in blocks(model.width):
            line[j] = growth * (line[j] - entry * scaled[j])


@inlined
def follow_level(model: Model, pace: float) -> None:
    """Move the centres at the intercept's pace.

    A fast intercept takes the slow part out of the errors, and a slope can only be judged against
    a feature that has lost the same part.
    """
    lead, work = scales_of(model).lead, standardised_of(model)
    for j in blocks(model.width):
        moved = lead[j] + pace * (row_of(model).x[j] - _centre(model, j))
        lead[j] = where(abs(moved) * work.unit[j] > 1e-12, moved, 0.0)


@inlined
def _extent(model: Model, j: Block) -> Lanes:
    """The square of the features' range, which a steady feature's values seldom widen."""
    deviation = row_of(model).x[j] - row_of(model).fit_intercept * means_of(model).mean[j]
    return where(indices(j) > 0.0, larger(RANGE * spread(model, j), deviation * deviation), 0.0)


@inlined
def has_grown(model: Model) -> bool:
    grown = lanes(0.0) > 0.0
    for j in blocks(model.width):
        grown |= _extent(model, j) > GROWTH * scales_of(model).extent[j]
    return any_of(grown)


@kernel
def rescale(model: Model, weights: Vector, doubtful: float, surest: float) -> None:
    """Shrink each weight's effect as its feature's range has grown, but for the part that is sure.

    A smooth feature barely moves at first, so every step on its weight is huge. When its range
    opens up that weight would swamp the prediction, and steps at the new scale would be too small
    to undo it (Ross, Mineiro and Langford, 2013). The weights turn about the last row.
    """
    lost = lanes(0.0)
    for j in blocks(model.width):
        now, before = _extent(model, j), scales_of(model).extent[j]
        effect, ratio = abs(weights[j]) * root(before), root(before / now)
        unsure = larger(smaller(effect, doubtful), effect - surest * ratio) / effect
        is_grown = (now > GROWTH * before) & (before > CONSTANT) & (effect > 0.0)
        cut = where(is_grown, weights[j] * unsure * (1.0 - ratio), 0.0)
        weights[j] -= cut
        lost += cut * jumps_of(model).previous[j]
    add_to_first(row_of(model).fit_intercept * total(lost), weights)


@kernel
def accept_scales(model: Model) -> None:
    extent = scales_of(model).extent
    for j in blocks(model.width):
        now = _extent(model, j)
        extent[j] = where(now > GROWTH * extent[j], now, extent[j])
