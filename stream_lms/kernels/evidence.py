"""What any rule's errors say about its progress, at O(d) a row.

Two small learners ride along with the model and share its gain `k`:

- The echo `ψ += k(e - xᵀψ)` is the derivative of the weights by the log of the step. Errors that
  agree with it call for a larger step, and its power is half the loss that the weights still add.
- The scout learns the model's error at a large step. What it can predict is bias, not noise.
"""

from __future__ import annotations

from .core import Rule, core_of, extent_of, row_of
from .jit import inlined, kernel
from .jit.lanes import Vector, blocks, lanes, larger, smaller, total
from .jit.state import Model, Optional, section

SCOUT_STEP = 0.3  # the share of each error that the scout takes up
MEMORY, BRIEF_MEMORY = 200.0, 16.0  # rows
SMALLEST, LARGEST_ERROR = 1e-140, 1e120  # keep squares of errors normal and finite
# A loss below these shares of the target's square, or of its variance, is rounding error.
RESOLUTION, EXACT_FIT = 1e-20, 1e-13


class Evidence(Optional):
    """Recent means, restarted by a drift. The influence is the error as the loss feels it."""

    age: float  # rows since the start or the last drift
    reach: float  # kᵀx: the share of its error that a row's step removes
    brief_reach: float
    loss: float  # of the influence
    brief_loss: float
    scout_loss: float
    lead: float  # influence times the scout's guess at it
    echo: Vector
    scout: Vector


evidence_of = section(
    Evidence,
    when=lambda plan: (
        plan.diagnose or plan.auto_step or (plan.auto_l2 and plan.rule == Rule.GRADIENT)
    ),
)


@inlined
def bounded(error: float) -> float:
    return larger(-LARGEST_ERROR, smaller(error, LARGEST_ERROR)) + SMALLEST


@inlined
def unknowns(model: Model) -> float:
    """How many weights the whole model learns."""
    return larger(extent_of(model).features + row_of(model).fit_intercept, 1.0)


@inlined
def recency(age: float, memory: float) -> float:
    """The rate of a mean over the last quarter of `age` rows, or the last `memory` if fewer."""
    return 1.0 / smaller(0.25 * age + 0.75, memory)


@inlined
def follow(model: Model, target: float, influence: float) -> tuple[float, float]:
    """Teach the row to the echo and the scout, and return what each made of it beforehand."""
    evidence, row = evidence_of(model), row_of(model)
    x, gain, echo, scout = row.x, row.gain, evidence.echo, evidence.scout
    reaches, echoes, guesses = lanes(0.0), lanes(0.0), lanes(0.0)
    for j in blocks(model.width):
        reaches += gain[j] * x[j]
        echoes += echo[j] * x[j]
        guesses += scout[j] * x[j]
    reach = larger(SMALLEST, smaller(total(reaches), 1.0))
    heard, guess = bounded(total(echoes)), bounded(total(guesses))
    evidence.age += 1.0
    rate = recency(evidence.age, MEMORY)
    brief = larger(rate, 1.0 / BRIEF_MEMORY)
    evidence.reach += rate * (reach - evidence.reach)
    evidence.brief_reach += brief * (reach - evidence.brief_reach)
    missed = influence - guess
    stride = missed / larger(evidence.brief_reach * (1.0 / SCOUT_STEP), reach)
    for j in blocks(model.width):
        echo[j] += (influence - heard) * gain[j]
        scout[j] += stride * gain[j]
    square = influence * influence + RESOLUTION * target * target
    evidence.brief_loss += brief * (square - evidence.brief_loss)
    deviation = target - core_of(model).target_mean
    rounding = RESOLUTION * target * target + EXACT_FIT * deviation * deviation
    loss = evidence.loss + rate * (square + rounding - evidence.loss)
    # The bound lets go of a huge loss as soon as the errors have.
    evidence.loss = smaller(loss, 1e3 * larger(evidence.brief_loss, rounding))
    evidence.scout_loss += rate * (missed * missed + rounding - evidence.scout_loss)
    evidence.lead = smaller(
        evidence.lead + rate * (influence * guess - evidence.lead), evidence.loss
    )
    return heard, guess


@kernel
def restart_evidence(model: Model, forget_echo: float) -> None:
    evidence = evidence_of(model)
    evidence.age = 0.0
    for j in blocks(model.width):
        evidence.scout[j] = 0.0
        if forget_echo:
            evidence.echo[j] = 0.0
