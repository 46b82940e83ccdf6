"""Earlier values as features, which makes a learner an adaptive filter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..errors import UserError
from ..estimators.bank import Bank
from ..estimators.frames import Table, number, numbers
from .base import Features, Learning, joined
from .columns import PastValues
from .pipeline import Composable


class Lags(Learning):
    """The columns, and the last `count` known values of each. Until there is one, it is missing.

    The rows of a table are consecutive, so each one's lags are the rows above it.

    Parameters
    ----------
    count
        How far back to go.
    on
        A column's name, or a list of them. By default, every column.

    Examples
    --------
    >>> lags = Lags(2)
    >>> lags.learn_one({"x": 1.0})
    >>> lags.transform_one({"x": 2.0})
    {'x': 2.0, 'x[t-1]': 1.0, 'x[t-2]': nan}
    """

    def __init__(self, count: int = 1, on: Any = None) -> None:
        super().__init__(PastValues(count), on)
        self.count = count

    @property
    def _supervised(self) -> bool:
        return True  # so that a pipeline transforms a row before it joins the history

    def _unit_test_skips(self) -> set[str]:
        # That check wants every row of a table to be the next one.
        return {"check_transform_many_matches_transform_one"}


class TargetLags(Composable):
    """Adds the last `count` known targets to a row. The row's own is never among them.

    Parameters
    ----------
    count
        How far back to go.
    name
        What the features' names call the target.

    Examples
    --------
    >>> lags = TargetLags(1)
    >>> lags.learn_one({}, 7.0)
    >>> lags.transform_one({"x": 2.0})
    {'x': 2.0, 'y[t-1]': 7.0}
    """

    _reads_the_target = True

    def __init__(self, count: int = 1, name: str = "y") -> None:
        self.count, self.name = count, name
        self._basis = PastValues(count)

    @property
    def _supervised(self) -> bool:
        return True

    def learn_one(self, x: Features, y: Any) -> None:
        self._basis.expand(np.array([number(y, "the target")]))

    def transform_one(self, x: Features) -> dict[Any, Any]:
        lags = self._basis.expand(np.array([math.nan])).tolist()[0]
        return {**x, **dict(zip(self._basis.names(self.name), lags, strict=True))}

    def transform_many(self, X: Any) -> Any:
        """No target of the table is known, so every row gets the same lags."""
        return self.transform_learn_many(X, np.full(len(X), math.nan))

    def transform_learn_many(self, X: Any, y: Any = None) -> Any:
        """Give each row the targets before it, and learn them all."""
        table, targets = Table(X), numbers(y, "the target")
        if len(targets) != table.rows:
            raise UserError(f"y needs a value for each of the {table.rows} rows of X")
        Bank.check(np.empty((0, 0)), targets, 1.0, ())
        lags = self._basis.expand(targets)
        return joined(table, list(table.names), self._basis.names(self.name), lags)

    def learn_many(self, X: Any, y: Any) -> None:
        """Refused: River's own pipeline would have trained its model on lags that stood still."""
        raise UserError(
            "River's learn_many hides the targets from TargetLags: "
            "use the pipeline's predict_learn_many, or the lags' transform_learn_many"
        )

    def _unit_test_skips(self) -> set[str]:
        return {"check_learn_many_matches_learn_one"}  # see `learn_many`
