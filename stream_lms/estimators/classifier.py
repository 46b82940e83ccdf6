"""Yes or no, by the gradient rule with the logistic loss."""

from __future__ import annotations

from typing import Any, Literal

from river import base

from ..kernels.rules.losses import Loss
from .base import Features, LinearModel
from .frames import Table
from .gradient import GradientModel

_probability = LinearModel.predict_one


class LMSClassifier(GradientModel, base.Classifier):
    """Logistic regression: `w += η·(y - p)·x` for each row, where `p` is its probability of True.

    Labels are True and False, or 1 and 0. `weights` and `intercept` give the log odds. The
    parameters are `LMSRegressor`'s, and so are the methods that are not listed here: they give the
    probability of True.

    Examples
    --------
    >>> model = LMSClassifier()
    >>> for i in range(1000):
    ...     size = i * 7 % 31
    ...     model.learn_one({"size": size}, size > 15)
    >>> model.predict_one({"size": 25}), round(model.predict_proba_one({"size": 3})[True], 2)
    (True, 0.0)
    """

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
        lp: float = 0.0,
        p: float = 2.0,
        early_stop: bool = False,
        horizon: int | None = 1,
        confidence: float = 0.95,
        max_features: int = 1_000_000,
    ) -> None:
        self._keep(locals())

    def _settings(self) -> dict[str, float]:
        return self._gradient_settings(Loss.LOGISTIC)

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        probability = _probability(self, x)
        return {False: 1.0 - probability, True: probability}

    def predict_one(self, x: Features, **kwargs: Any) -> bool:
        return _probability(self, x) > 0.5

    def predict_proba_many(self, X: Any) -> Any:
        """A table with the columns False and True."""
        table = Table(X)
        probabilities = self._outputs_many(table, None, 1.0, 1)[:, 0]
        return table.like({False: 1.0 - probabilities, True: probabilities})

    def predict_many(self, X: Any) -> Any:
        table = Table(X)
        return table.series(self._outputs_many(table, None, 1.0, 1)[:, 0] > 0.5)
