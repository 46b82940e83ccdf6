"""What any rule's errors say about its progress, at O(d) a row.

Two small learners ride along with the model and share its gain `k`:

- The sensitivity `ψ += k(e - xᵀψ)` is the derivative of the weights by the log of the step. Errors
  that agree with `xᵀψ` call for a larger step.
- The probe learns the model's error at a large step. What it can predict is bias, not noise.
"""

from __future__ import annotations

from ..core import TINY, Rule, bounded, recency, row_of
from ..jit import inlined
from ..jit.lanes import Vector, blocks, lanes, larger, smaller, total
from ..jit.state import Model, Optional, section
from ..monitoring.scores import scores_of

PROBE_STEP = 0.3  # the share of each error that the probe takes up
MEMORY, BRIEF_MEMORY = 200.0, 16.0  # rows
# A loss below these shares of the target's square, or of its variance, is rounding error.
RESOLUTION, EXACT_FIT = 1e-20, 1e-13


class Sensitivity(Optional):
    to_step: Vector
    probe: Vector


class Evidence:
    """Recent means, restarted by a drift. The influence is the error as the loss feels it."""

    age: float  # rows since the start or the last drift
    reach: float  # kᵀx: the share of its error that a row's step removes
    brief_reach: float
    loss: float  # of the influence
    brief_loss: float
    probe_loss: float
    lead: float  # the influence times the probe's guess at it


sensitivity_of = section(
    Sensitivity,
    served=True,
    when=lambda plan: (
        plan.diagnose
        or plan.auto_step
        or plan.rule == Rule.ENSEMBLE
        or (plan.auto_l2 and plan.rule == Rule.GRADIENT)
    ),
)
evidence_of = section(Evidence)


@inlined
def follow(model: Model, target: float, influence: float) -> tuple[float, float]:
    """Teach the row to the sensitivity and the probe. Returns what each made of it beforehand."""
    evidence, x, gain = evidence_of(model), row_of(model).x, row_of(model).gain
    sensitivity, probe = sensitivity_of(model).to_step, sensitivity_of(model).probe
    reaches, shifts, guesses = lanes(0.0), lanes(0.0), lanes(0.0)
    for j in blocks(model.width):
        reaches += gain[j] * x[j]
        shifts += sensitivity[j] * x[j]
        guesses += probe[j] * x[j]
    reach = larger(TINY, smaller(total(reaches), 1.0))
    shift, guess = bounded(total(shifts)), bounded(total(guesses))
    evidence.age += 1.0
    rate = recency(evidence.age, MEMORY)
    brief = larger(rate, 1.0 / BRIEF_MEMORY)
    evidence.reach += rate * (reach - evidence.reach)
    evidence.brief_reach += brief * (reach - evidence.brief_reach)
    missed = influence - guess
    stride = missed / larger(evidence.brief_reach * (1.0 / PROBE_STEP), reach)
    for j in blocks(model.width):
        sensitivity[j] += (influence - shift) * gain[j]
        probe[j] += stride * gain[j]
    square = influence * influence + RESOLUTION * target * target
    evidence.brief_loss += brief * (square - evidence.brief_loss)
    deviation = target - scores_of(model).target_mean
    rounding = RESOLUTION * target * target + EXACT_FIT * deviation * deviation
    loss = evidence.loss + rate * (square + rounding - evidence.loss)
    # The bound lets go of a huge loss as soon as the errors have.
    evidence.loss = smaller(loss, 1e3 * larger(evidence.brief_loss, rounding))
    evidence.probe_loss += rate * (missed * missed + rounding - evidence.probe_loss)
    evidence.lead = smaller(
        evidence.lead + rate * (influence * guess - evidence.lead), evidence.loss
    )
    return shift, guess
