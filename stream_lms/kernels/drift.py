"""Notices an abrupt change, by two cumulative sums (Page, 1954).

One adds up how much better than usual the scout predicts the errors; divided by the root of its
own squares, it needs no assumption about the noise. The other adds up errors far above the usual
loss. It is quicker, but louder noise moves it too, so it only lowers the bar for the first.
"""

from __future__ import annotations

from .compiling import inlined
from .evidence import evidence_of
from .lanes import larger, smaller, where
from .state import Model, section

SETTLING = 50.0  # rows after a start or a drift in which nothing is usual yet
SMALLEST_DRIFT = 0.04  # of the loss
SURE, PLAUSIBLE = 4.0, 1.5  # standard errors
# In usual losses: the most that one row adds to the surge, and what each row takes off it.
SURGE_LIMIT, SURGE_ALLOWANCE = 8.0, 2.5
SURGE, LASTING_SURGE = 20.0, 300.0


class DriftSettings:
    lopsided: float  # above 0 for a quantile loss, whose rare side always pulls hard


class Drift:
    count: float
    last: float  # rows learned when it was noticed
    usual_loss: float
    usual_lead: float
    usual_reach: float  # a large step makes errors of its own that the scout can predict
    lead: float
    lead_squares: float
    surge: float


drift_settings_of = section(DriftSettings, shared=True)
drift_of = section(Drift)


@inlined
def has_drifted(model: Model, influence: float, guess: float, adapts_quickly: bool) -> bool:
    """A model that adapts quickly hides a drift before the evidence is sure."""
    drift, evidence = drift_of(model), evidence_of(model)
    if evidence.age < SETTLING or drift.surge > LASTING_SURGE:
        drift.lead = drift.surge = 0.0
    if not drift.surge:
        drift.usual_loss = evidence.loss
    if not drift.lead:
        drift.usual_lead = larger(evidence.lead - SMALLEST_DRIFT * evidence.loss, 0.0)
        drift.usual_reach, drift.lead_squares = evidence.reach, 0.0
    unit = 1.0 / larger(drift.usual_loss, 1e-30 * evidence.loss + 1e-300)
    size = smaller(
        influence * influence * unit * (1.0 - drift_settings_of(model).lopsided), SURGE_LIMIT
    )
    drift.surge = larger(drift.surge + size - SURGE_ALLOWANCE, 0.0)
    lead = influence * guess * unit
    allowance = SMALLEST_DRIFT + 4.0 * drift.usual_lead * unit + drift.usual_reach
    drift.lead = larger(drift.lead + lead - allowance, 0.0)
    drift.lead_squares += lead * lead
    bar = where(adapts_quickly and drift.surge > SURGE, PLAUSIBLE, SURE)
    return drift.lead * drift.lead > bar * bar * drift.lead_squares
