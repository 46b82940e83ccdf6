"""Recursive least squares."""

from __future__ import annotations

from math import isnan, nan
from typing import Literal, Self

from river import base

from ..arrays import Floats
from ..errors import UserError
from ..kernels.core import Rule
from ..kernels.inputs.sparse import FIRST_PLACE
from .base import LinearModel
from .fit import Fit, Statistics
from .frames import canonical
from .parameters import whole, within

MAX_WINDOW = 100_000


class RLSRegressor(LinearModel, base.Regressor):
    """The exact least-squares fit after every row: `w = (ΦᵀΦ + λI)⁻¹ΦᵀT`.

    Parameters
    ----------
    forgetting
        Each row discounts all earlier ones by this factor; 1 remembers everything.
    l2
        The ridge λ, in the caller's units. The intercept has none, and it is never forgotten.
        "auto" chooses λ as it goes.
    fit_intercept
        Learn a constant term.
    diagnose
        Keep the evidence for `diagnostics`.
    window
        Fit only the last so many rows, which the model then keeps.
    process_noise
        Let each weight take a random step after every row, as in a Kalman filter. This is the
        step's variance over the noise's.
    robust
        Hold sensor faults back, and give outlying targets little weight.
    horizon
        How many rows before it is learned a row is predicted, as with River's `delay`.
    confidence
        The share of targets that prediction intervals should hold.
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
    l2: float | Literal["auto"]
    diagnose: bool
    window: int | None
    process_noise: float
    robust: bool
    _past_max_features = " or use LMSRegressor, whose cost grows only with the features present"

    def __init__(
        self,
        forgetting: float = 1.0,
        l2: float | Literal["auto"] = 0.0,
        fit_intercept: bool = True,
        diagnose: bool = True,
        *,
        window: int | None = None,
        process_noise: float = 0.0,
        robust: bool = False,
        horizon: int | None = 1,
        confidence: float = 0.95,
        max_features: int = 1000,
    ) -> None:
        self._keep(locals())

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"forgetting", "process_noise", "max_features"}

    def _settings(self) -> dict[str, float]:
        if self.max_features >= FIRST_PLACE:
            raise UserError(
                f"RLS holds at most {FIRST_PLACE - 1:,} features, as its cost grows with their "
                "square: use LMSRegressor"
            )
        window = 0 if self.window is None else whole("window", self.window, MAX_WINDOW)
        if window and (self.forgetting != 1 or self.process_noise):
            raise UserError("a window cannot be combined with forgetting or process_noise")
        auto_l2 = self.l2 == "auto"
        if auto_l2 and (window or self.process_noise):
            raise UserError('l2="auto" cannot be combined with a window or process_noise')
        return {
            "rule": Rule.RLS,
            "widest": self.max_features,
            "forgetting": within("forgetting", self.forgetting, high=1, ends="(]"),
            "ridge": 0.0 if auto_l2 else within("l2", self.l2),
            "auto_l2": auto_l2,
            "penalised": bool(self.l2),
            "fit_intercept": bool(self.fit_intercept),
            "diagnose": bool(self.diagnose),
            "window": window,
            "process_noise": within("process_noise", self.process_noise, high=1e100),
            "robust": bool(self.robust),
            "guarded": bool(self.robust),
        }

    def _fitted(self) -> Floats:
        fit = Fit(self.bank, self.slot)
        return fit.solve(fit.solution)

    @property
    def statistics(self) -> Statistics:
        """Standard errors, R² and the noise, over the rows that the model remembers."""
        return Fit(self.bank, self.slot).statistics()

    @property
    def noise_precision(self) -> float:
        """The maximum-likelihood β: the rows remembered over their sum of squared residuals."""
        return self.statistics.noise_precision

    def summary(self) -> str:
        """A table of the coefficients with their standard errors, and how well they fit."""
        from river.utils.pretty import print_table

        fit = self.statistics
        errors = fit.standard_errors
        terms = list(zip(map(str, errors), self.weights_of(errors), errors.values(), strict=True))
        if self.fit_intercept:
            terms.insert(0, ("Intercept", self.intercept, fit.intercept_standard_error))
        columns = [
            [name if name.isprintable() else ascii(name) for name, _, _ in terms],
            [_figure(weight, 6) for _, weight, _ in terms],
            [_figure(error, 3) for _, _, error in terms],
            [_figure(weight / error if error else nan, 3) for _, weight, error in terms],
        ]
        table = print_table(["Feature", "Weight", "Std. error", "t"], columns) if terms else ""
        return (
            f"{table}\n{fit.rows:,.0f} rows, R² {_figure(fit.r2, 4)}, "
            f"residual standard deviation {_figure(fit.residual_deviation, 4)}"
        )

    def merge(self, other: RLSRegressor) -> Self:
        """Become the model of this one's rows and the other's. The other does not change.

        A feature that one of them never met was 0 in its rows. The ridge counts once.
        """
        for model in (self, other):
            if not isinstance(model, RLSRegressor):
                raise UserError(f"only an RLSRegressor can be merged, not {type(model).__name__}")
            if model.forgetting != 1 or model.window or model.process_noise or model.robust:
                raise UserError(
                    "forgetting, window, process_noise and robust make a fit depend on the order "
                    "of its rows, so such models cannot be merged"
                )
        if (self.l2, self.fit_intercept) != (other.l2, other.fit_intercept) or self.l2 == "auto":
            raise UserError('models to merge need the same l2 and fit_intercept, and not l2="auto"')
        if self.bank.rest or other.bank.rest:
            raise UserError("models with sparse categories are not exact fits, so cannot be merged")
        if other.learned:
            self.bank.add_features(canonical(other.bank.names))
            Fit(self.bank, self.slot).merge(Fit(other.bank, other.slot))
            self.bank.forget_past(self.slot)
        return self


def _figure(value: float, digits: int) -> str:
    return "-" if isnan(value) else f"{value:.{digits}g}"
