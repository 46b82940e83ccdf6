"""Every estimator's intervals and predictive distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..arrays import Floats
from ..kernels.monitoring.intervals import Interval as Calibration
from ..kernels.prediction import Output
from .bank import Bank
from .frames import Table

if TYPE_CHECKING:
    from river import conf, proba


class Uncertainty:
    """The part of `LinearModel` that says how far a prediction may be off."""

    confidence: float
    bank: Bank
    slot: int

    def _outputs_one(self, x: Mapping[Any, Any], outputs: int) -> Sequence[float]:
        raise NotImplementedError

    def _outputs_many(self, table: Table, y: Any, w: Any, outputs: int) -> Floats:
        raise NotImplementedError

    @property
    def noise_precision(self) -> float:
        """The maximum-likelihood β: 1 over the mean squared error since the noise last changed."""
        calibration = self.bank.section(Calibration, self.slot)
        variance: float = calibration.noise_variance
        return 1 / variance if variance else math.inf if calibration.rows else math.nan

    def predict_dist_one(self, x: Mapping[Any, Any]) -> proba.Gaussian:
        """The target's distribution, if the noise is Gaussian. With no error seen, σ is 1."""
        import river.proba  # here, because it brings in SciPy

        outputs = self._outputs_one(x, len(Output))
        mean, variance = outputs[Output.PREDICTION], outputs[Output.VARIANCE]
        return river.proba.Gaussian._from_state(1, mean, variance or 1.0, ddof=0)

    def predict_interval_one(self, x: Mapping[Any, Any]) -> conf.Interval:
        """Where the target will be, `confidence` of the time, whatever the noise's shape."""
        import river.conf

        _, lower, upper = self._outputs_one(x, 3)
        return river.conf.Interval(lower, upper)

    def predict_interval_many(self, X: Any) -> Any:
        """A table of `prediction`, `lower` and `upper`."""
        return self.predict_interval_learn_many(X, None)

    def predict_interval_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Learn the rows in order, and return each one's interval from before it was learned."""
        table = Table(X)
        outputs = self._outputs_many(table, y, w, Output.UPPER + 1)
        return table.like(dict(zip(("prediction", "lower", "upper"), outputs.T, strict=True)))
