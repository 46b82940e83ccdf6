"""The boundary where callers' values and tables become floats, and results go back."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import UserError
from ..kernels.core import LARGEST

_TEXT = (str, bytes)


def canonical(names: Iterable[Hashable]) -> list[Hashable]:
    """An order that does not depend on the one given: numbers, then strings, then the rest."""

    def rank(name: Any) -> tuple[int, Any]:
        if isinstance(name, str):
            return 1, name
        return (0, name) if isinstance(name, Real) else (2, repr(name))

    listed: list[Any] = list(names)
    return sorted(listed, key=None if {*map(type, listed)} == {str} else rank)


def number(value: Any, role: str, name: Hashable = None) -> float:
    """A finite float, or NaN for a missing value. `role` and `name` go into the error."""
    try:
        if not isinstance(value, _TEXT) and not abs(result := float(value)) > LARGEST:
            return result
    except (TypeError, ValueError, OverflowError):
        if value is None or type(value).__name__ == "NAType":
            return math.nan
    subject = role if name is None else f"{role} {name!r}"
    problem = f"{subject} must be a finite number within ±{LARGEST:g}, not {value!r:.60}"
    is_category = isinstance(value, str) and name is not None
    raise UserError(problem + "; basis.Indicator turns text into numbers" * is_category)


def checked(x: Mapping[Any, Any]) -> dict[Hashable, float]:
    return {name: number(value, "feature", name) for name, value in x.items()}


def numbers(values: Any, role: str, name: Hashable = None) -> Floats:
    """A column as contiguous floats. Text is refused; the size of the values is not checked."""
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise UserError(f"{role} must be one column of values, not of shape {array.shape}")
    if array.dtype.kind in "fiub":
        return np.ascontiguousarray(array, dtype=np.float64)
    items = values if isinstance(values, list | tuple) else array.astype(object)
    if array.dtype.kind in "mM":  # nanoseconds would pass for integers
        items = array.astype(str)
    return np.array([number(value, role, name) for value in items], dtype=np.float64)


def largest(values: Floats) -> float:
    """The largest size, NaN aside, without the copy that `abs` would make."""
    return float(
        max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))
    )


def check_weights(w: Floats | float) -> None:
    if not np.all((w >= 0.0) & (w <= LARGEST)):
        raise UserError("the sample weight w must be a finite number, 0 or more")


class Table:
    """A pandas, polars or pyarrow table; or a 2-D or SciPy sparse array, with columns 0, 1, ..."""

    def __init__(self, table: Any) -> None:
        self.frame: Any = None
        self.sparse: Any = None
        self.names: Sequence[Hashable]
        if hasattr(table, "tocsr"):
            self.sparse = table.tocsr(copy=True)
            self.sparse.sum_duplicates()
            self.rows, self.names = table.shape[0], range(table.shape[1])
        elif isinstance(table, np.ndarray | list | tuple):
            self.array = np.asarray(table)
            if self.array.shape == (0,):
                self.array = self.array.reshape(0, 0)
            if self.array.ndim != 2:
                raise UserError(f"X must have rows and columns, not shape {self.array.shape}")
            self.rows, self.names = len(self.array), range(self.array.shape[1])
        else:
            import narwhals

            self.frame = narwhals.from_native(table, eager_only=True)
            self.rows, self.names = len(self.frame), self.frame.columns

    def floats(self) -> Floats:
        """Every column, in the table's order, with NaN for what is missing."""
        if not self.names or self.sparse is not None:
            return np.empty((self.rows, 0))
        if self.frame is None:
            array = self.array
        elif self.frame.implementation.is_pandas_like():
            array = self.frame.to_native().to_numpy()
        elif all(kind.is_numeric() for kind in self.frame.schema.values()):
            array = self.frame.to_numpy()
        else:  # converted together, a date would pass for a number
            array = np.empty(0, dtype=object)
        if array.dtype.kind in "fiub":
            return array.astype(np.float64, copy=False)
        return np.column_stack([numbers(self.column(name), "feature", name) for name in self.names])

    def pairs(self) -> tuple[Ints, Ints, Floats] | None:
        """A sparse matrix's row starts, columns and values. Its `floats` have no columns."""
        if self.sparse is None:
            return None
        return self.sparse.indptr, self.sparse.indices, numbers(self.sparse.data, "a feature")

    def column(self, name: Any) -> Any:
        """One column as a NumPy array of its own type."""
        return self.array[:, name] if self.frame is None else self.frame.get_column(name).to_numpy()

    def like(self, columns: Mapping[Any, Any]) -> Any:
        """A table of the caller's type and index."""
        if self.frame is None:
            return np.column_stack([np.empty((self.rows, 0)), *columns.values()])
        import narwhals

        if (index := narwhals.maybe_get_index(self.frame)) is not None:
            return narwhals.get_native_namespace(self.frame).DataFrame(columns, index=index)
        named = {str(name): values for name, values in columns.items()}
        return narwhals.from_dict(named, backend=self.frame.implementation).to_native()

    def series(self, values: Floats | Flags) -> Any:
        """A column of the caller's type and index."""
        if self.frame is None:
            return values
        import narwhals

        if (index := narwhals.maybe_get_index(self.frame)) is not None:
            return narwhals.get_native_namespace(self.frame).Series(values, index=index, copy=False)
        return narwhals.new_series("", values, backend=self.frame.implementation).to_native()
