"""`step="auto"`: feedback that raises the step while bias dominates and lowers it once noise does.

At the best step the errors are uncorrelated with the predictions' sensitivity to it, as a Kalman
filter's are. So the log of the step climbs that correlation (Benveniste, Métivier and Priouret,
1990), in units of the loss. On a fixed optimum this anneals as 1/n; on a wandering one it levels
off. The intercept is a local level with a step of its own, tuned in the same way, because real
errors often share a part that moves far faster than the slopes do.
"""

from __future__ import annotations

from ..core import Memo, bounded, core_of, recency, row_of, unknowns
from ..inputs.scaling import scales_of
from ..jit import inlined
from ..jit.lanes import Vector, larger, root, smaller
from ..jit.state import Model, Optional, section
from ..monitoring.scores import scores_of
from ..vectors import add, add_to_first, dot
from .sensitivity import evidence_of, sensitivity_of

FASTEST, FASTEST_LEVEL = 1.2, 20.0  # a row's step then removes 55% and 95% of its error
# Strong feedback finds the step quickly, and weak feedback holds it steady.
FIRST_FEEDBACK, LASTING_FEEDBACK = 6.0, 0.6
YOUTH = 100.0  # rows for each weight, by which the feedback is halfway between the two
SHARED_PACE = 0.1
GENTLEST, BRISK = 0.2, 0.03  # of the level's feedback, and the step that gets all of it
SHORTEST_MEMORY = 333.0  # rows, for a model that leans on no past target
COOLING = 0.6  # the share of a 1/n schedule that applies without any feedback
TO_STEP, TO_LEVEL = Memo.RULE.value, Memo.RULE.value + 1


class StepSettings:
    step: float  # a gradient rule's, if it is fixed
    auto_step: float
    momentum: float
    prior_rows: float  # that the starting weights count for


class Control:
    step: float
    pace: float  # the step times the number of features
    usual_leverage: float


class Level(Optional):
    step: float
    taken: float  # the share of its error that the last row added to the level
    sensitivity: Vector  # the part of the step's that this step made


step_settings_of = section(StepSettings, shared=True)
control_of = section(Control)
level_of = section(
    Level,
    served=True,
    when=lambda plan: plan.auto_step and plan.scale and plan.fit_intercept and plan.horizon,
)


@inlined
def automatic_steps(model: Model, leverage: float, weight: float) -> tuple[float, float]:
    """The step for this row, and how much larger the intercept's is."""
    control, level, age = control_of(model), level_of(model), core_of(model).age
    if not control.pace:
        level.step = 1.0 / (1.0 + step_settings_of(model).prior_rows)
        control.pace = smaller(FASTEST * model.width * level.step, FASTEST)
    if scales_of(model).active:
        step = control.pace / larger(model.width - 1.0, 1.0)
        if age < 100.0:  # the first few rows say little about the features' scales
            step *= (age / (age + 1.5)) ** 2
    else:
        control.usual_leverage += recency(age + 1.0, 32.0) * (leverage - control.usual_leverage)
        step = control.pace / larger(control.usual_leverage, 1e-200)
    extra = level.step - step if level.active else 0.0
    # An implicit step: it uses the error that will be left, so it cannot overshoot.
    # Momentum delivers it late, so it must stay smaller still, or the weights would swing.
    momentum = step_settings_of(model).momentum
    room = smaller(1.0, 0.5 * (1.0 - momentum) / momentum) if momentum else 1.0
    damped = weight / (1.0 + weight * (step * leverage + extra) / room)
    control.step, level.taken = step, level.active * level.step * damped
    return step * damped, extra * damped


@inlined
def note_sensitivities(model: Model, memo: Vector) -> None:
    x, level = row_of(model).x, level_of(model)
    memo[TO_STEP] = bounded(dot(sensitivity_of(model).to_step, x, model.width))
    memo[TO_LEVEL] = bounded(dot(level.sensitivity, x, model.width)) if level.active else 0.0


@inlined
def grown(value: float, exponent: float) -> float:
    """Near enough `value·exp(exponent)`, and bounded."""
    exponent = larger(-0.5, smaller(exponent, 0.3))
    return value * (1.0 + exponent * (1.0 + 0.5 * exponent))


@inlined
def steer(model: Model, influence: float, served: float, memo: Vector) -> None:
    """`served` is the influence of the prediction that was served, and `memo` that one's."""
    control, level, evidence, row = (
        control_of(model),
        level_of(model),
        evidence_of(model),
        row_of(model),
    )
    features, age, youth = larger(model.width - 1.0, 1.0), evidence.age, YOUTH * model.width
    loss = larger(evidence.brief_loss, evidence.loss) if age > 2.0 * youth else evidence.brief_loss
    if scores_of(model).delay:  # such errors overlap, so each tells less
        loss = larger(loss, scores_of(model).loss) * root(1.0 + scores_of(model).delay)
    push = served / loss
    strength = (LASTING_FEEDBACK * age + FIRST_FEEDBACK * youth) / ((age + youth) * features)
    cooling = COOLING * smaller(control.pace / unknowns(model), 2.0 / age)
    pace = grown(control.pace, strength * push * (memo[TO_STEP] - memo[TO_LEVEL]) - cooling)
    # No step needs to be smaller than that of a plain average over the rows since the last drift,
    # which is also what reopens it.
    # A fast level hides wrong slopes from their own feedback, so they keep some of its pace.
    pace = larger(
        pace,
        larger(features / (age + step_settings_of(model).prior_rows), SHARED_PACE * level.taken),
    )
    if not row.horizon:  # a shorter memory would be a level by another name
        pace = smaller(pace, features * larger(4.0 / age, 1.0 / SHORTEST_MEMORY))
    control.pace = smaller(pace, FASTEST)
    if level.active:
        add(-row.memo[TO_LEVEL], row.gain, level.sensitivity, model.width)
        add_to_first(level.taken * influence, level.sensitivity)
        # A small step must move slowly, or it would follow rare events and bias their mean.
        gentleness = smaller(GENTLEST + level.taken / BRISK, 1.0)
        step = grown(
            level.step, gentleness * push * memo[TO_LEVEL] - 1.5 * smaller(level.taken, 2.0 / age)
        )
        level.step = smaller(
            larger(step, 1.5 / larger(age + step_settings_of(model).prior_rows, 2.0)), FASTEST_LEVEL
        )
