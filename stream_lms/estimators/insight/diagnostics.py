"""What a model knows about its own progress."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from math import nan
from typing import Literal

from .display import diagnostics_text


@dataclass(frozen=True, slots=True)
class Diagnostics:
    """The step-size stage, the evidence for it, and why the loss is what it is.

    A figure that is not known yet is NaN.
    """

    stage: Literal["I", "II", "III"] = "I"
    case: Literal[1, 2] | None = None
    step: float = nan
    suggested_step: float = nan
    advice: str = "Too few samples to judge yet."
    rho: float = nan
    alignment: float = nan
    drifts: int = 0
    last_drift: int | None = None  # samples learned when it was noticed
    loss: float = nan  # recent mean squared error: bias_squared + variance + noise
    bias_squared: float = nan
    variance: float = nan
    noise: float = nan
    mean_baseline_loss: float = nan
    previous_baseline_loss: float = nan
    residual_mean_is_zero: bool = True
    needs_basis: tuple[Hashable, ...] = ()
    l2: float = nan  # the ridge strength in use

    def __repr__(self) -> str:
        return diagnostics_text(self)
