"""The default model."""

from __future__ import annotations

from river import base

from ..arrays import Floats
from ..errors import UserError
from ..kernels.core import Rule
from ..kernels.rules.ensemble import WIDEST
from ..kernels.rules.terms import Terms
from .base import Features, LinearModel
from .parameters import within

MOST_TERMS = 128


class AdaptiveRegressor(LinearModel, base.Regressor):
    """A linear model that chooses its own memory, level tracking and regularisation.

    It mixes four learners of different memories with the last few targets, and learns the mix
    from its own errors. The units of the features and of the target do not matter, and sensor
    faults are held back. It adds bends, products and seasonal lags where its errors show that
    they are missing: see `terms`.

    Parameters
    ----------
    diagnose
        Keep the evidence for `diagnostics`.
    horizon
        How many rows before it is learned a row is predicted, as with River's `delay`. None gives a
        plain function of the features that leans on no past target.
    max_terms
        How many terms it may choose for itself. With 0, `weights` and `intercept` give the
        prediction for any ordinary row.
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
    max_terms: int
    _starting_weights = "Overlap.weights"

    def __init__(
        self,
        diagnose: bool = True,
        *,
        horizon: int | None = 1,
        max_terms: int = 32,
        confidence: float = 0.95,
        max_features: int = 1_000_000,
    ) -> None:
        self._keep(locals())

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"max_features"}

    def _settings(self) -> dict[str, float]:
        if within("max_terms", self.max_terms, 0, MOST_TERMS, "[]") % 1:
            raise UserError(f"max_terms must be a whole number, not {self.max_terms!r}")
        return {
            "max_terms": int(self.max_terms),
            "rule": Rule.ENSEMBLE,
            "widest": WIDEST,
            "has_prior": True,
            "scale": True,
            "guarded": True,
            "fit_intercept": True,
            "diagnose": bool(self.diagnose),
        }

    @property
    def terms(self) -> dict[str, float]:
        """The terms that it chose itself, by name, with their weights in the caller's units.

        In a name, a factor without `max` is measured from its mean.
        """
        return self.named_terms("y")

    def named_terms(self, target: str) -> dict[str, float]:
        """`terms`, with this name for the target."""
        found: dict[str, float] = {}
        for name, weight in self._weighted_terms(target):  # close knots may share a name
            found[name] = found.get(name, 0.0) + weight
        return found

    def terms_of(self, x: Features, target: str = "y") -> list[tuple[str, float, float]]:
        if not (terms := self._weighted_terms(target)):
            return []
        units = self.bank.terms_in(self.slot).table.units()
        values = (self.bank.term_columns(self.slot, x)[: len(units)] / units)[-len(terms) :]
        return [(name, v, w) for (name, w), v in zip(terms, values.tolist(), strict=True)]

    @property
    def _has_terms(self) -> bool:
        return bool(self.bank.section(Terms, self.slot).share)

    def _weighted_terms(self, target: str) -> list[tuple[str, float]]:
        if not self._has_terms:
            return []
        slot = self.bank.terms_in(self.slot)
        weights = slot.weights()[slot.table.first_term :].tolist()
        return list(zip(slot.names(self.bank.block, target), weights, strict=True))

    def _coefficients(self) -> Floats:
        coefficients = super()._coefficients()
        if not self._has_terms:
            return coefficients
        multiple, added = self.bank.terms_in(self.slot).linear_part()
        return (1.0 + multiple) * coefficients + added

    def _rest_multiple(self) -> float:
        return 1.0 + self.bank.terms_in(self.slot).linear_part()[0] if self._has_terms else 1.0
