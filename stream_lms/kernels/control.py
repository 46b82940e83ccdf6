"""`step="auto"`: feedback that raises the step while bias dominates and lowers it once noise does.

At the best step the errors are uncorrelated with the echo, as a Kalman filter's are. So the log of
the step climbs that correlation (Benveniste, Métivier and Priouret, 1990), in units of the loss.
On a fixed optimum this anneals as 1/n by itself; on a wandering one it levels off.

The intercept has a step of its own, because real errors often share a level that moves far faster
than the slopes do.
"""

from __future__ import annotations

from .core import core_of, row_of
from .evidence import bounded, evidence_of, recency, unknowns
from .guard import guard_of
from .jit import inlined
from .jit.lanes import Vector, any_of, blocks, dot, indices, lanes, larger, smaller, total, where
from .jit.state import Model, Optional, section
from .scaling import TINY, centre_step, scales_of

FASTEST, FASTEST_LEVEL = 1.2, 20.0  # a row's step then removes 55% and 95% of its error
# Strong feedback finds the step quickly, and weak feedback holds it steady.
FIRST_FEEDBACK, LASTING_FEEDBACK = 6.0, 0.6
YOUTH = 100.0  # rows for each weight, by which the feedback is halfway between the two
SHARED_PACE = 0.1
COOLING = 0.6  # the share of a 1/n schedule that applies without any feedback


class Control(Optional):
    """Active with scaling; the scalars are always there."""

    step: float
    pace: float  # the step times the number of features
    level: float  # the intercept's step
    level_taken: float  # and what the last row made of it
    usual_weight: float
    usual_leverage: float
    level_echo: Vector  # the part of the echo that the intercept's step made
    side: Vector  # of its centre, that each feature has kept to: 1 or -1, and 4 once it crosses


control_of = section(Control, when=lambda plan: plan.auto_step and plan.scale)


@inlined
def choose_steps(
    model: Model, leverage: float, weight: float, momentum: float
) -> tuple[float, float]:
    """The step for this row, and how much larger the intercept's is."""
    control, age = control_of(model), core_of(model).age
    if not control.pace:
        control.pace, control.level = FASTEST, 1.0
    if weight != control.usual_weight:  # only the ratios of sample weights count
        control.usual_weight += (weight - control.usual_weight) / smaller(age + 1.0, 1000.0)
        weight /= larger(control.usual_weight, 1e-3 * weight)
    else:
        weight = 1.0
    intercept = row_of(model).fit_intercept if control.active else 0.0
    if control.active:
        step, level = control.pace / larger(model.width - 1.0, 1.0), control.level
        if age < 100.0:  # the first few rows say little about the features' scales
            step *= (age / (age + 1.5)) ** 2
            level = level if age else 1e9
        level *= intercept
    else:
        control.usual_leverage += recency(age + 1.0, 32.0) * (leverage - control.usual_leverage)
        step, level = control.pace / larger(control.usual_leverage, 1e-200), 0.0
    # An implicit step: it uses the error that will be left, so it cannot overshoot.
    # Momentum delivers it late, so it must stay smaller still, or the weights would swing.
    room = smaller(1.0, 0.5 * (1.0 - momentum) / momentum) if momentum else 1.0
    damped = weight / (1.0 + weight * (step * (leverage - intercept) + level) / room)
    control.step, control.level_taken = step, level * damped
    return step * damped, (level - step * intercept) * damped


@inlined
def credit_trends(model: Model) -> None:
    """Hand a share of the intercept's move to each feature that only ever goes one way.

    A fast intercept would otherwise keep making up for a wrong weight on a clock. The weight turns
    about the present value, so this row's own prediction does not change.
    """
    scales, row, age = scales_of(model), row_of(model), core_of(model).age
    share, shift = 0.5 * control_of(model).level_taken, lanes(0.0)
    if age < 20.0 or row.wide:
        return
    any_clock = False
    for j in blocks(model.width):
        jump, kept = guard_of(model).reach[j], control_of(model).side[j]
        side = where(row.x[j] > scales.centre[j], 1.0, -1.0)
        side = control_of(model).side[j] = where(abs(kept - side) > 1.5, 4.0, side)
        is_clock = (indices(j) > 0.0) & (jump > 0.0) & (side < 4.0)  # a slow cycle is none
        if any_of(is_clock):
            spread = larger(scales.variance[j], age * jump * jump)  # far beyond a random walk's
            turn = where(is_clock, (row.x[j] - scales.centre[j]) / larger(spread, TINY), 0.0)
            row.gain[j] += share * turn
            shift += turn * row.x[j]
            any_clock = True
    if any_clock:
        centre_step(row.gain, share * total(shift))


@inlined
def _grown(value: float, exponent: float) -> float:
    exponent = larger(-0.5, smaller(exponent, 0.3))
    return value * (1.0 + exponent * (1.0 + 0.5 * exponent))


@inlined
def steer(model: Model, influence: float, heard: float) -> None:
    control, evidence = control_of(model), evidence_of(model)
    features, age = larger(model.width - 1.0, 1.0), evidence.age
    youth = YOUTH * model.width
    loss = larger(evidence.brief_loss, evidence.loss) if age > 2.0 * youth else evidence.brief_loss
    push = influence / loss
    strength = (LASTING_FEEDBACK * age + FIRST_FEEDBACK * youth) / ((age + youth) * features)
    cooling = COOLING * smaller(control.pace / unknowns(model), 2.0 / age)
    of_level, row = 0.0, row_of(model)
    if control.active:
        echo, taken = control.level_echo, control.level_taken * influence
        of_level = bounded(dot(echo, row.x, model.width))
        for j in blocks(model.width):
            echo[j] += where(indices(j) > 0.0, 0.0, taken) - of_level * row.gain[j]
    pace = _grown(control.pace, strength * push * (heard - of_level) - cooling)
    level = _grown(control.level, push * of_level - 1.5 * smaller(control.level_taken, 2.0 / age))
    # No step needs to be smaller than that of a plain average over the rows since the last drift,
    # which is also what reopens it.
    # A fast intercept hides wrong slopes from their own feedback, so they keep some of its pace.
    least = larger(features / age, SHARED_PACE * control.level_taken)
    control.pace = smaller(larger(pace, least), FASTEST)
    control.level = smaller(larger(level, 1.5 / larger(age, 2.0)), FASTEST_LEVEL)
