"""Recursive least squares."""

from __future__ import annotations

from ..arrays import Floats
from ..kernels.core import Rule
from ..kernels.rls import Factors
from ..kernels.state import DENSE_WIDTH
from .base import LinearModel
from .parameters import within


class RLSRegressor(LinearModel):
    """The exact least-squares fit after every row: `w = (ΦᵀΦ + λI)⁻¹ΦᵀT`.

    Parameters
    ----------
    forgetting
        Each row discounts all earlier ones by this factor; 1 remembers everything.
    l2
        The ridge λ, in the caller's units. The intercept has none.
    fit_intercept
        Learn a constant term.
    diagnose
        Keep the evidence for `diagnostics`.
    max_features
        A row that would take the model past this many features is refused.

    Examples
    --------
    >>> model = RLSRegressor()
    >>> for x in (1.0, 2.0, 4.0):
    ...     model.learn_one({"x": x}, 3 * x - 1)
    >>> round(model.predict_one({"x": 10.0}), 9)
    29.0
    """

    forgetting: float
    l2: float
    diagnose: bool
    _past_max_features = " or use LMSRegressor, whose cost grows only with the features present"

    def __init__(
        self,
        forgetting: float = 1.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
        diagnose: bool = True,
        *,
        max_features: int = 1000,
    ) -> None:
        self._keep(locals())

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"forgetting", "max_features"}

    def _settings(self) -> dict[str, float]:
        within("max_features", self.max_features, high=DENSE_WIDTH)
        return {
            "rule": Rule.RLS,
            "forgetting": within("forgetting", self.forgetting, high=1, ends="(]"),
            "ridge": within("l2", self.l2),
            "fit_intercept": bool(self.fit_intercept),
            "diagnose": bool(self.diagnose),
        }

    def _coefficients(self) -> Floats:
        factors, coefficients = (
            self.bank.section(Factors, self.slot),
            super()._coefficients().copy(),
        )
        solution, upper, width = factors.solution, factors.upper, int(factors.started)
        for i in reversed(range(width)):
            coefficients[i] = solution[i] - upper[i, i + 1 : width] @ coefficients[i + 1 : width]
        return coefficients
