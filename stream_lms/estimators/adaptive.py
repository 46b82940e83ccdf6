"""The default model."""

from __future__ import annotations

from ..arrays import Floats
from ..kernels.adaptive_members import Members
from ..kernels.adaptive_mix import Mix
from ..kernels.core import Rule
from .base import LinearModel


class AdaptiveRegressor(LinearModel):
    """A linear model that chooses its own memory, level tracking and regularisation.

    It mixes four learners of different memories with the last few targets, and learns the mix
    from its own errors. The units of the features and of the target do not matter, and sensor
    faults are set aside.

    `weights` and `intercept` give the prediction for an ordinary next row. It differs for a value
    far outside what was seen, for a row that looks much later than the last one learned, and
    past a bound that the target has proved to keep, such as 0 for a count.

    Parameters
    ----------
    diagnose
        Keep the evidence for `diagnostics`.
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

    def __init__(
        self, diagnose: bool = True, *, confidence: float = 0.95, max_features: int = 1_000_000
    ) -> None:
        self._keep(locals())

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"max_features"}

    def _settings(self) -> dict[str, float]:
        return {
            "rule": Rule.ADAPTIVE,
            "scale": True,
            "guarded": True,
            "fit_intercept": True,
            "diagnose": bool(self.diagnose),
        }

    def _coefficients(self) -> Floats:
        given, mix = super()._coefficients(), self.bank.section(Mix, self.slot)
        members: Floats = self.bank.section(Members, self.slot).weights[:, : len(given)]
        coefficients: Floats = given + mix.shares @ members
        coefficients[0] += mix.offset
        return coefficients
