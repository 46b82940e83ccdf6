"""What the bases' River transformers share: choosing columns, and putting results in place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from river import base

from ..arrays import Floats, Ints
from ..errors import LimitError, UserError
from ..estimators.frames import Table, canonical, number, numbers
from ..kernels.core import LARGEST
from .columns import ColumnBasis

Features = Mapping[Any, Any]
MAX_FEATURES = 100_000


class Basis(base.Transformer):
    """Replaces the columns named by `on` with new features; the others pass through."""

    on: Any

    def _chosen(self, present: Collection[Hashable]) -> list[Hashable]:
        if self.on is None:
            return canonical(present)
        return canonical(set(self.on)) if isinstance(self.on, list | tuple | set) else [self.on]

    def _chosen_in(self, table: Table) -> list[Hashable]:
        chosen = self._chosen(table.names)
        if absent := set(chosen).difference(table.names):
            raise UserError(f"the table has no column {canonical(absent)[0]!r}")
        return chosen


def joined(table: Table, kept: Sequence[Hashable], names: Sequence[Hashable], new: Floats) -> Any:
    """The kept columns and then the new ones, in the caller's type of table."""
    if table.frame is not None:
        columns = {name: table.column(name) for name in kept}
        return table.like(columns | dict(zip(names, new.T, strict=True)))
    return np.hstack([table.array[:, np.array(kept)], new]) if kept else new


class Plan(NamedTuple):
    """How to transform rows that have these keys."""

    keys: tuple[Hashable, ...]
    chosen: list[Hashable]
    kept: list[Hashable]
    names: Sequence[Hashable]
    expand: Callable[[Floats, bool], Floats]


class NumericBasis(Basis):
    """One row is a table of one row, so both give the same bits."""

    _keeps_columns = False

    def __init__(self, on: Any) -> None:
        self.on = on
        self._last_plan: Plan | None = None

    def _prepare(
        self, chosen: list[Hashable]
    ) -> tuple[Sequence[Hashable], Callable[[Floats, bool], Floats]]:
        """The new features' names, and the function from values (and whether to learn) to them."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_plan": None}

    def clone(self, new_params: Any = None, include_attributes: bool = False) -> Any:
        self._last_plan = None  # River would copy it, still bound to this object's state
        return super().clone(new_params, include_attributes)

    def _plan(self, keys: tuple[Hashable, ...]) -> Plan:
        plan = self._last_plan
        if plan is None or plan.keys != keys:
            chosen = self._chosen(keys)
            replaced = set() if self._keeps_columns else set(chosen)
            kept = [key for key in keys if key not in replaced]
            plan = self._last_plan = Plan(keys, chosen, kept, *self._prepare(chosen))
        return plan

    def _read_one(self, x: Features) -> tuple[Plan, Floats]:
        plan = self._plan(tuple(x))
        return plan, np.array([[number(x.get(k, 0.0), "feature", k) for k in plan.chosen]])

    def _read_many(self, table: Table) -> tuple[Plan, Floats]:
        chosen = self._chosen_in(table)
        values = np.empty((table.rows, len(chosen)))
        for at, name in enumerate(chosen):
            values[:, at] = numbers(table.column(name), "feature", name)
        if (beyond := np.abs(values) > LARGEST).any():
            row, at = np.argwhere(beyond)[0]
            number(float(values[row, at]), f"in row {row}, feature", chosen[at])
        return self._plan(tuple(table.names)), values

    def transform_one(self, x: Features) -> dict[Any, Any]:
        plan, values = self._read_one(x)
        features = {key: x[key] for key in plan.kept}
        features.update(zip(plan.names, plan.expand(values, False).tolist()[0], strict=True))
        return features

    def transform_many(self, X: Any) -> Any:
        table = Table(X)
        plan, values = self._read_many(table)
        return joined(table, plan.kept, plan.names, plan.expand(values, False))


class PerColumn(NumericBasis):
    """Expands each chosen column by itself. Each column is a slot of one `ColumnBasis`."""

    def __init__(self, basis: ColumnBasis, on: Any) -> None:
        super().__init__(on)
        self._basis, self._keeps_columns = basis, basis.keeps_column
        self._slots: dict[Hashable, int] = {}

    def _prepare(
        self, chosen: list[Hashable]
    ) -> tuple[Sequence[Hashable], Callable[[Floats, bool], Floats]]:
        basis, known = self._basis, self._slots
        new = [column for column in chosen if column not in known]
        if (len(known) + len(new)) * basis.width > MAX_FEATURES:
            raise LimitError(
                f"{type(self).__name__} would make more than {MAX_FEATURES:,} features: "
                "name fewer columns with on="
            )
        # A new column borrows an empty slot, and keeps it once it is learned.
        lent = {column: slot for slot, column in enumerate(new, len(known))}
        slots: Ints = np.array([known.get(c, lent.get(c)) for c in chosen], np.int64)
        basis.reserve(len(known) + len(new))

        def expand(values: Floats, learn: bool) -> Floats:
            if learn and lent:
                known.update(lent)
            rows, out = len(values), np.empty((values.size, basis.width))
            basis.fill(values.ravel(), slots if rows == 1 else np.tile(slots, rows), learn, out)
            return out.reshape(rows, len(names))

        names = [name for column in chosen for name in basis.names(column)]
        return names, expand


class Learning(PerColumn):
    """A basis that keeps something from the rows it has learned."""

    def learn_one(self, x: Features, y: Any = None) -> None:
        plan, values = self._read_one(x)
        plan.expand(values, True)

    def learn_many(self, X: Any, y: Any = None) -> None:
        plan, values = self._read_many(Table(X))
        plan.expand(values, True)
