"""A picture of the engine at one moment, for metrics, summaries and reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...estimators.insight.diagnostics import Diagnostics
    from ...estimators.insight.worst_keys import KeyScore


@dataclass(frozen=True, slots=True)
class ModelStatus:
    """One model: the only one, or one key's."""

    key: str | None
    learned: int
    weights: dict[str, float]
    intercept: float
    diagnostics: Diagnostics
    terms: dict[str, float] = field(default_factory=dict)  # those that the model chose itself
    effects: dict[str, float] = field(default_factory=dict)  # by field and term, largest first
    score: KeyScore | None = None  # a key's, against its baselines


@dataclass(frozen=True, slots=True)
class Status:
    """Counts and sums cover the model's whole life, restarts included."""

    learned: int = 0
    predicted: int = 0
    unlabelled: int = 0  # events without a target
    missing_values: int = 0
    spikes: int = 0  # rows of which a value was held back as a fault
    rejected: dict[str, int] = field(default_factory=dict)  # every reason, from 0
    skipped: dict[str, int] = field(default_factory=dict)  # messages without a row, by `SKIPS`
    scored: int = 0  # served predictions whose target is known
    squared_error: float = 0.0
    absolute_error: float = 0.0
    covered: int = 0  # scored targets inside their interval
    baseline_squared_error: dict[str, float] = field(default_factory=dict)  # "mean", "previous"
    # Rows whose errors would swamp the four sums above, and which those leave out.
    far_errors: int = 0
    far_sums: dict[str, float] = field(default_factory=dict)  # squared, mean, previous, absolute
    largest_errors: tuple[float, ...] = ()  # the few largest squared errors, far or not
    other_errors: float = 0.0  # and the sum of all the others
    deviance: str | None = None  # "log_loss" or "poisson_deviance", where that fits the loss
    deviance_sums: dict[str, float] = field(default_factory=dict)  # "model", "mean"; over `scored`
    loss: float = float("nan")  # recent mean squared error
    drifts: int = 0
    features: int = 0
    absent_fields: tuple[str, ...] = ()  # nearly every row had them, and the latest rows do not
    keys: int = 0
    keys_evicted: int = 0
    stages: dict[str, int] = field(default_factory=dict)  # how many models are in I, II and III
    join_waiting: dict[str, int] = field(default_factory=dict)  # "events", "labels"
    join_outcomes: dict[str, int] = field(default_factory=dict)  # "joined", "expired", ...
    models: tuple[ModelStatus, ...] = ()  # the single model, or the few busiest keys
    worst: tuple[ModelStatus, ...] = ()  # the few keys that compare worst with their baselines
    shared: ModelStatus | None = None  # the model of all keys together
    partition: int | None = None  # set by the consumer under --scale-out

    @property
    def stage(self) -> str:
        """The commonest stage among the models."""
        return max(self.stages, key=self.stages.__getitem__, default="I")
