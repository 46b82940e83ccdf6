"""Notices an abrupt change, by two cumulative sums (Page, 1954).

One adds up how much better than usual the scout predicts the errors; divided by the root of its
own squares, it needs no assumption about the noise. The other adds up errors far above the usual
loss. It is quicker, but louder noise moves it too, so it only lowers the bar for the first.
"""

from __future__ import annotations

from .evidence import evidence_of, unknowns
from .jit import inlined
from .jit.lanes import larger, smaller, where
from .jit.state import Model, section

SETTLING = 50.0  # rows after a start or a drift in which nothing is usual yet
SMALLEST_DRIFT = 0.04  # of the loss
SURE, PLAUSIBLE = 4.0, 1.5  # standard errors
# In usual losses: the most that one row adds to the surge, and what each row takes off it.
SURGE_LIMIT, SURGE_ALLOWANCE = 8.0, 2.5
SURGE, LASTING_SURGE = 20.0, 300.0


class DriftSettings:
    auto_step: float
    lopsided: float  # above 0 for a quantile loss, whose rare side always pulls hard


class Drift:
    count: float
    last: float  # rows learned when it was noticed
    usual_loss: float
    usual_lead: float
    lead_unit: float
    lead: float
    lead_squares: float
    surge: float


drift_settings_of = section(DriftSettings, shared=True)
drift_of = section(Drift)


@inlined
def has_drifted(model: Model, influence: float, guess: float, adapts_quickly: bool) -> bool:
    """A model that adapts quickly hides a drift before the evidence is sure."""
    surged = _add_to_surge(model, influence) > SURGE
    if surged and drift_settings_of(model).auto_step:
        return True  # reopening a step needlessly costs less than reopening it late
    drift, bar = drift_of(model), where(surged and adapts_quickly, PLAUSIBLE, SURE)
    _add_to_lead(model, influence * guess)
    return drift.lead * drift.lead > bar * bar * drift.lead_squares


@inlined
def _add_to_surge(model: Model, influence: float) -> float:
    drift, evidence = drift_of(model), evidence_of(model)
    if evidence.age < SETTLING or not 0.0 < drift.surge < LASTING_SURGE:
        drift.surge, drift.usual_loss = 0.0, evidence.loss
    square = influence * influence * (1.0 - drift_settings_of(model).lopsided)
    size = smaller(square / drift.usual_loss, SURGE_LIMIT)
    drift.surge = larger(drift.surge + size - SURGE_ALLOWANCE, 0.0)
    return drift.surge


@inlined
def _add_to_lead(model: Model, lead: float) -> None:
    drift, evidence = drift_of(model), evidence_of(model)
    if evidence.age < SETTLING + 4.0 * unknowns(model):  # the scout is still catching up
        drift.lead, drift.usual_lead = 0.0, larger(evidence.lead, 0.25 * evidence.loss)
        return
    # What is usual must not rise with the drift that is to be found.
    gap = larger(evidence.lead - 0.5 * SMALLEST_DRIFT * evidence.loss, 0.0) - drift.usual_lead
    drift.usual_lead += gap * where(gap > 0.0, 0.0005, 0.005) + 1e-290
    if not drift.lead:
        drift.lead_unit, drift.lead_squares = 1.0 / drift.usual_loss, 0.0
    # A tuned step leaves a lag of about its own size, which comes and goes.
    allowance = SMALLEST_DRIFT + evidence.reach * drift_settings_of(model).auto_step
    excess = larger(-1e100, smaller((lead - 3.0 * drift.usual_lead) * drift.lead_unit, 1e100))
    drift.lead = larger(drift.lead + excess - allowance, 0.0)
    drift.lead_squares += excess * excess
