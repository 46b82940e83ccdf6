"""Regressors that take one gradient step for each row."""

from __future__ import annotations

from typing import Literal

from river import base

from ..errors import UserError
from ..kernels.core import Rule
from ..kernels.inputs.scaling import WHITENED
from ..kernels.inputs.sparse import FIRST_PLACE
from ..kernels.rules.losses import Loss
from .base import LinearModel
from .parameters import within

_LOSSES = ("squared", "huber", "logistic", "poisson")
_LOSS_SETTINGS = {
    # A yes or no says so little that the first few must not be fitted.
    Loss.LOGISTIC: {"lowest_target": 0.0, "highest_target": 1.0, "prior_rows": 150.0},
    Loss.POISSON: {"lowest_target": 0.0},
}


class GradientModel(LinearModel):
    step: float | Literal["auto"]
    momentum: float
    l1: float
    l2: float | Literal["auto"]
    lp: float
    p: float
    scale: bool
    diagnose: bool
    early_stop: bool

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"step", "momentum", "l1", "l2", "lp", "p", "early_stop", "max_features"}

    def _gradient_settings(self, loss: Loss) -> dict[str, float]:
        auto_step, auto_l2 = self.step == "auto", self.l2 == "auto"
        if self.early_stop and not self.diagnose:
            raise UserError("early_stop needs diagnose=True, which is what finds stage III")
        penalties = {
            "l1": within("l1", self.l1),
            "l2": 0.0 if auto_l2 else within("l2", self.l2),
            "lp": within("lp", self.lp),
            "auto_l2": auto_l2,
        }
        # Penalties with corners act weight by weight, which a whitened step would not match.
        is_whitened = auto_step and self.scale and not (self.l1 or self.lp)
        return {
            **penalties,
            **_LOSS_SETTINGS.get(loss, {}),
            "rule": Rule.GRADIENT,
            "widest": WHITENED if is_whitened else FIRST_PLACE - 1,
            "whitened": is_whitened,
            "loss": loss,
            "auto_step": auto_step,
            "momentum": within("momentum", self.momentum, high=1),
            "penalised": any(penalties.values()),
            "scale": bool(self.scale),
            "diagnose": bool(self.diagnose),
            "step": 0.0 if auto_step else within("step", self.step, ends="()"),
            "p": within("p", self.p, ends="(]"),
            "guarded": bool(self.scale),
            "fit_intercept": bool(self.fit_intercept),
            "early_stop": bool(self.early_stop),
        }


class LMSRegressor(GradientModel, base.Regressor):
    """Least mean squares: `w += η·e·x` for each row, where `e` is the row's error.

    A step never passes the row's own solution, so no setting diverges.

    Parameters
    ----------
    step
        The step η. With `scale`, it applies to the standardised features. "auto" raises it while
        that is faster, lowers it near the optimum, undoes correlation between the features, and
        reopens it on drift.
    momentum
        Heavy-ball momentum, from 0 up to but not including 1.
    l1, l2
        The objective is the mean of `½e²`, plus `l1·Σ|w| + ½·l2·Σw²`. `l1` gives exact zeros.
        With `scale`, penalties act on the standardised weights. The intercept has none.
        `l2="auto"` chooses the strength as it goes.
    scale
        Standardise the features online and hold sensor faults back. Weights are reported in the
        caller's units either way.
    fit_intercept
        Learn a constant term.
    diagnose
        Keep the evidence for `diagnostics`.
    loss
        "squared"; "huber", which is linear past twice the median absolute error; "poisson" for
        counts, where the weights give the log of the prediction; or "logistic" for a share from 0
        to 1, where they give its log odds.
    lp, p
        A further penalty `lp·Σ|w|ᵖ` for any p above 0, or `lp·max|w|` for infinite p.
    early_stop
        Leave the weights alone in stage III, and wake on drift.
    horizon
        How many rows before it is learned a row is predicted, as with River's `delay`. None gives a
        plain function of the features that leans on no past target.
    confidence
        The share of targets that prediction intervals should hold.
    max_features
        A row that would take the model past this many features is refused.

    Examples
    --------
    >>> model = LMSRegressor()
    >>> for i in range(2000):
    ...     size = 50 + i * 7 % 31
    ...     model.learn_one({"size": size}, 4 * size + 10)
    >>> round(model.weights["size"], 3), round(model.intercept, 1)
    (4.0, 10.0)
    """

    loss: Literal["squared", "huber", "logistic", "poisson"]

    def __init__(
        self,
        step: float | Literal["auto"] = "auto",
        momentum: float = 0.0,
        l1: float = 0.0,
        l2: float | Literal["auto"] = 0.0,
        scale: bool = True,
        fit_intercept: bool = True,
        diagnose: bool = True,
        *,
        loss: Literal["squared", "huber", "logistic", "poisson"] = "squared",
        lp: float = 0.0,
        p: float = 2.0,
        early_stop: bool = False,
        horizon: int | None = 1,
        confidence: float = 0.95,
        max_features: int = 1_000_000,
    ) -> None:
        self._keep(locals())

    def _settings(self) -> dict[str, float]:
        if self.loss not in _LOSSES:
            raise UserError(f"loss must be one of {', '.join(_LOSSES)}, not {self.loss!r}")
        return self._gradient_settings(Loss[self.loss.upper()])


class L1Regressor(GradientModel, base.Regressor):
    """Subgradient steps on the absolute or quantile loss: `w += η·sign(e)·x` at the median.

    Outliers in the target pull no harder than any other row. With `scale` or an automatic step,
    the step is in units of the typical error, so the target's units do not matter.

    Parameters
    ----------
    quantile
        The quantile of the target to predict. The other parameters are `LMSRegressor`'s.

    Examples
    --------
    >>> model = L1Regressor()
    >>> for i in range(5000):
    ...     x = i * 7 % 31
    ...     model.learn_one({"x": x}, 2 * x + (500 if i % 10 == 9 else 0))
    >>> round(model.weights["x"], 1)
    2.0
    """

    quantile: float

    def __init__(
        self,
        quantile: float = 0.5,
        step: float | Literal["auto"] = "auto",
        momentum: float = 0.0,
        l1: float = 0.0,
        l2: float | Literal["auto"] = 0.0,
        scale: bool = True,
        fit_intercept: bool = True,
        diagnose: bool = True,
        *,
        lp: float = 0.0,
        p: float = 2.0,
        early_stop: bool = False,
        horizon: int | None = 1,
        confidence: float = 0.95,
        max_features: int = 1_000_000,
    ) -> None:
        self._keep(locals())

    def _settings(self) -> dict[str, float]:
        quantile = within("quantile", self.quantile, high=1, ends="()")
        return self._gradient_settings(Loss.QUANTILE) | {"quantile": quantile}
