"""What the bases' River transformers share: choosing columns, and putting results in place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from itertools import repeat
from math import hypot
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..errors import LimitError, UserError
from ..estimators.bank import Bank
from ..estimators.frames import Table, canonical, checked, numbers
from ..kernels.core import LARGEST
from .columns import ColumnBasis
from .pipeline import Composable

Features = Mapping[Any, Any]
MAX_FEATURES = 100_000


class Basis(Composable):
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
    if table.frame is None:
        return np.hstack([table.array[:, np.array(kept)], new]) if kept else new
    import narwhals

    replaced, native = set(names), table.frame.to_native()
    kept = [name for name in kept if name not in replaced]
    if table.frame.implementation.is_pandas_like():
        pandas = narwhals.get_native_namespace(table.frame)
        added = pandas.DataFrame(new, index=native.index, columns=names, copy=False)
        return pandas.concat([native[kept], added], axis=1) if kept else added
    added = table.like(dict(zip(names, np.ascontiguousarray(new.T), strict=True)))
    parts = [table.frame.select(kept)] * bool(kept) + [narwhals.from_native(added)] * bool(names)
    return narwhals.concat(parts, how="horizontal").to_native() if parts else added


class Expansion(NamedTuple):
    """How to transform rows that have these keys."""

    keys: tuple[Hashable, ...]
    chosen: list[Hashable]
    kept: list[Hashable]
    names: Sequence[Hashable]
    expand: Callable[[Floats, bool], Floats]
    blank: dict[Hashable, Any]  # the result's keys: filling in a copy spares growing a dict


class NumericBasis(Basis):
    """One row is a table of one row, so both give the same bits."""

    _keeps_columns = False

    def __init__(self, on: Any) -> None:
        self.on = on
        self._last_expansion: Expansion | None = None

    def _prepare(
        self, chosen: list[Hashable]
    ) -> tuple[Sequence[Hashable], Callable[[Floats, bool], Floats]]:
        """The new features' names, and the function that makes them, or only learns the values."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_expansion": None}

    def clone(self, new_params: Any = None, include_attributes: bool = False) -> Any:
        self._last_expansion = None  # River would copy it, still bound to this object's state
        return super().clone(new_params, include_attributes)

    def _expansion(self, keys: tuple[Hashable, ...]) -> Expansion:
        expansion = self._last_expansion
        if expansion is None or expansion.keys != keys:
            chosen = self._chosen(keys)
            replaced = set() if self._keeps_columns else set(chosen)
            kept = [key for key in keys if key not in replaced]
            names, expand = self._prepare(chosen)
            blank = dict.fromkeys([*kept, *names])
            expansion = self._last_expansion = Expansion(keys, chosen, kept, names, expand, blank)
        return expansion

    def _read_one(self, x: Features) -> tuple[Expansion, Floats]:
        expansion = self._expansion(tuple(x))
        values = [*map(x.get, expansion.chosen, repeat(0.0))]
        try:
            if hypot(*values) <= LARGEST:  # all plain numbers, which is quick to tell
                return expansion, np.array(values, np.float64, ndmin=2)
        except (TypeError, OverflowError):
            pass
        row = checked(dict(zip(expansion.chosen, values, strict=True)))
        return expansion, np.array([[*row.values()]])

    def _read_many(self, table: Table) -> tuple[Expansion, Floats]:
        chosen = self._chosen_in(table)
        values = np.empty((table.rows, len(chosen)))
        if chosen == list(table.names):
            values[:] = table.floats()
        else:
            for at, name in enumerate(chosen):
                values[:, at] = numbers(table.column(name), "feature", name)
        Bank.check(values, None, 1.0, chosen)
        return self._expansion(tuple(table.names)), values

    def transform_one(self, x: Features) -> dict[Any, Any]:
        expansion, values = self._read_one(x)
        features = expansion.blank.copy()
        for key in expansion.kept:
            features[key] = x[key]
        (expanded,) = expansion.expand(values, False).tolist()
        features.update(zip(expansion.names, expanded, strict=True))
        return features

    def transform_many(self, X: Any) -> Any:
        table = Table(X)
        expansion, values = self._read_many(table)
        return joined(table, expansion.kept, expansion.names, expansion.expand(values, False))

    def transform_learn_many(self, X: Any, y: Any = None) -> Any:
        return self.transform_many(X)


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
            rows, out = len(values), np.empty((values.size, 0 if learn else basis.width))
            basis.fill(values.ravel(), slots if rows == 1 else np.tile(slots, rows), learn, out)
            return out if learn else out.reshape(rows, len(names))

        names = [name for column in chosen for name in basis.names(column)]
        return names, expand


class Learning(PerColumn):
    """A basis that keeps something from the rows it has learned."""

    def learn_one(self, x: Features, y: Any = None) -> None:
        expansion, values = self._read_one(x)
        expansion.expand(values, True)

    def learn_many(self, X: Any, y: Any = None) -> None:
        expansion, values = self._read_many(Table(X))
        expansion.expand(values, True)

    def transform_learn_many(self, X: Any, y: Any = None) -> Any:
        table = Table(X)
        expansion, values = self._read_many(table)
        for column in expansion.chosen:
            self._slots.setdefault(column, len(self._slots))
        self._last_expansion = None  # it may have lent slots that are now taken
        slots = np.tile([self._slots[column] for column in expansion.chosen], table.rows)
        features = self._basis.expand(values.ravel(), slots)
        features = features.reshape(table.rows, len(expansion.names))
        return joined(table, expansion.kept, expansion.names, features)
