"""`step="auto"`: feedback that raises the step while bias dominates and lowers it once noise does.

At the best step the errors are uncorrelated with the echo, as a Kalman filter's are. So the log of
the step climbs that correlation (Benveniste, Métivier and Priouret, 1990), in units of the loss.
On a fixed optimum this anneals as 1/n by itself; on a wandering one it levels off.

The intercept has a step of its own, because real errors often share a level that moves far faster
than the slopes do.
"""

from __future__ import annotations

from .compiling import inlined
from .core import core_of, row_of
from .drift import SURGE, drift_of
from .evidence import evidence_of, recency, unknowns
from .lanes import larger, smaller
from .scaling import scales_of
from .state import Model, section

FASTEST, FASTEST_LEVEL = 1.2, 4.0  # a row's step then removes 55% and 80% of its error
YOUTH = 200.0  # rows for each weight, during which the feedback is up to three times as strong
COOLING = 0.15  # the share of a 1/n schedule that applies without any feedback


class Control:
    step: float
    pace: float  # the step times the number of features
    level: float  # the intercept's step
    level_taken: float  # and what the last row made of it
    level_echo: float
    usual_weight: float
    usual_leverage: float


control_of = section(Control)


@inlined
def choose_steps(model: Model, leverage: float, weight: float) -> tuple[float, float]:
    """The step for this row, and how much larger the intercept's is."""
    control, age = control_of(model), core_of(model).age
    if not control.pace:
        control.pace, control.level = FASTEST, 1.0
    if weight != control.usual_weight:
        control.usual_weight += (weight - control.usual_weight) / smaller(age + 1.0, 1000.0)
        weight /= larger(control.usual_weight, 1e-3 * weight)
    else:
        weight = 1.0
    intercept = row_of(model).fit_intercept if scales_of(model).active else 0.0
    if scales_of(model).active:
        step, level = control.pace / larger(model.width - 1.0, 1.0), control.level
        if age < 100.0:  # the first few rows say little about the features' scales
            step *= (age / (age + 2.0)) ** 2
            level = level if age else 1e9
        level *= intercept
    else:
        control.usual_leverage += recency(age + 1.0, 32.0) * (leverage - control.usual_leverage)
        step, level = control.pace / larger(control.usual_leverage, 1e-200), 0.0
    # An implicit step: it uses the error that will be left, so it cannot overshoot.
    damped = weight / (1.0 + weight * (step * (leverage - intercept) + level))
    control.step, control.level_taken = step, level * damped
    return step * damped, (level - step * intercept) * damped


@inlined
def _grown(value: float, exponent: float) -> float:
    exponent = larger(-0.5, smaller(exponent, 0.3))
    return value * (1.0 + exponent * (1.0 + 0.5 * exponent))


@inlined
def steer(model: Model, influence: float, heard: float) -> None:
    control, evidence = control_of(model), evidence_of(model)
    features, age = larger(model.width - 1.0, 1.0), evidence.age
    youth = YOUTH * model.width
    loss = larger(evidence.brief_loss, evidence.loss) if age > youth else evidence.brief_loss
    push = influence / loss
    strength = (2.0 * age + 6.0 * youth) / ((age + youth) * features)
    cooling = COOLING * control.pace / unknowns(model)
    pace = _grown(control.pace, strength * push * (heard - control.level_echo) - cooling)
    level = _grown(control.level, push * control.level_echo - control.level_taken)
    control.level_echo += control.level_taken * (influence - control.level_echo)
    if drift_of(model).surge > SURGE:  # a needless reopening costs less than a late one
        pace, level = FASTEST, larger(level, 1.0 / model.width)
    # No step needs to be smaller than that of a plain average over the rows since the last drift.
    average = 1.0 / age
    control.pace = smaller(larger(pace, features * average), FASTEST)
    control.level = smaller(larger(level, 1.5 * smaller(average, 0.5)), FASTEST_LEVEL)
