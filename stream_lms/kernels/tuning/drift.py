"""Notices an abrupt change, by a cumulative sum (Page, 1954).

It adds up how much better than usual the probe predicts the errors. Divided by the root of its
own squares, that sum needs no assumption about the noise, so rare events and louder noise do not
move it. It only reports: whatever tunes itself starts its schedule again.
"""

from __future__ import annotations

from ..core import core_of, unknowns
from ..inputs.scaling import whitening_of
from ..jit import inlined, kernel
from ..jit.lanes import larger, smaller, where
from ..jit.state import Model, section
from ..monitoring.stages import restart_stages
from ..vectors import fill, within
from .sensitivity import BRIEF_MEMORY, evidence_of, sensitivity_of
from .step_size import step_settings_of

SETTLING = 50.0  # rows after a start or a drift in which nothing is usual yet
SMALLEST_DRIFT = 0.04  # of the loss
SURE, PLAUSIBLE = 4.0, 1.5  # standard errors
LOUD, LOUDEST = (
    2.5,
    8.0,
)  # usual losses: the recent mean that is loud, and the most that a row counts


class Drift:
    count: float
    last: float  # rows learned when it was noticed
    usual_lead: float
    usual_loss: float  # when the sum last left 0
    lead: float
    lead_squares: float
    loudness: float  # of the last few errors, in usual losses


drift_of = section(Drift)


@inlined
def has_drifted(model: Model, influence: float, guess: float) -> bool:
    drift, evidence = drift_of(model), evidence_of(model)
    if evidence.age < SETTLING + 4.0 * unknowns(model):  # the probe is still catching up
        drift.lead = drift.loudness = 0.0
        drift.usual_lead = larger(evidence.lead, 0.25 * evidence.loss)
        return False
    # What is usual must not rise with the drift that is to be found.
    gap = larger(evidence.lead - 0.5 * SMALLEST_DRIFT * evidence.loss, 0.0) - drift.usual_lead
    drift.usual_lead += gap * where(gap > 0.0, 0.0005, 0.005) + 1e-290
    if not drift.lead:
        drift.usual_loss, drift.lead_squares = evidence.loss, 0.0
    size = smaller(influence * influence / drift.usual_loss, LOUDEST)
    drift.loudness += (size - drift.loudness) / BRIEF_MEMORY
    # A tuned step leaves a lag of about its own size, which comes and goes.
    allowance = SMALLEST_DRIFT + evidence.reach * step_settings_of(model).auto_step
    excess = within((influence * guess - 3.0 * drift.usual_lead) / drift.usual_loss, 1e100)
    drift.lead = larger(drift.lead + excess - allowance, 0.0)
    drift.lead_squares += excess * excess
    # A model that adapts quickly hides a drift before the sum is sure, but not its loud errors.
    adapts_quickly = not step_settings_of(model).step or evidence.reach > 0.005 * model.width
    bar = where(adapts_quickly and drift.loudness > LOUD, PLAUSIBLE, SURE)
    return drift.lead * drift.lead > bar * bar * drift.lead_squares


@kernel
def note_drift(model: Model) -> None:
    """Count it, and let every mean over "the rows so far" start again. The weights stay."""
    drift_of(model).count += 1.0
    drift_of(model).last = core_of(model).learned + 1.0
    evidence_of(model).age = whitening_of(model).updates = 0.0
    if sensitivity_of(model).active:
        fill(sensitivity_of(model).probe, 0.0, model.width)
    restart_stages(model)
