"""The default model."""

from __future__ import annotations

from ..kernels.core import Rule
from ..kernels.rules.ensemble import WIDEST
from .base import LinearModel


class AdaptiveRegressor(LinearModel):
    """A linear model that chooses its own memory, level tracking and regularisation.

    It mixes four learners of different memories with the last few targets, and learns the mix
    from its own errors. The units of the features and of the target do not matter, and sensor
    faults are held back. `weights` and `intercept` give the prediction for any ordinary row.

    Parameters
    ----------
    diagnose
        Keep the evidence for `diagnostics`.
    horizon
        How many rows before it is learned a row is predicted, as with River's `delay`. None gives a
        plain function of the features that leans on no past target.
    confidence
        The share of targets that prediction intervals should hold.
    max_features
        A row that would take the model past this many features is refused.

    Examples
    --------
    >>> import random
    >>> model, rng = AdaptiveRegressor(), random.Random(0)
    >>> for i in range(2000):
    ...     size = rng.gauss(0, 10)
    ...     slope = 4 if i < 1000 else -2
    ...     model.learn_one({"size": size}, slope * size)
    >>> round(model.weights["size"], 1)
    -2.0
    """

    fit_intercept = True
    diagnose: bool
    _starting_weights = "Overlap.weights"

    def __init__(
        self,
        diagnose: bool = True,
        *,
        horizon: int | None = 1,
        confidence: float = 0.95,
        max_features: int = 1_000_000,
    ) -> None:
        self._keep(locals())

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"max_features"}

    def _settings(self) -> dict[str, float]:
        return {
            "rule": Rule.ENSEMBLE,
            "widest": WIDEST,
            "has_prior": True,
            "scale": True,
            "guarded": True,
            "fit_intercept": True,
            "diagnose": bool(self.diagnose),
        }
