"""One feature for each category."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from itertools import filterfalse
from typing import Any

import numpy as np

from ..errors import LimitError
from ..estimators.frames import Table
from .base import Basis, Features, joined
from .columns import checked_count


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True


class Indicator(Basis):
    """One-hot features named `column=value`. A missing value makes them all missing.

    Parameters
    ----------
    on
        A column's name, or a list of them. By default, the columns that hold text.
    baseline
        A value that gets no feature, such as "no". The other weights are then differences from it.
    max_categories
        A row that would take all columns together past this many categories is refused.

    Examples
    --------
    >>> Indicator(baseline="no").transform_one({"city": "Oslo", "phd": "no", "years": 3})
    {'city=Oslo': 1.0, 'years': 3}
    """

    def __init__(self, on: Any = None, baseline: Any = None, max_categories: int = 1000) -> None:
        self.on, self.baseline = on, baseline
        self.max_categories = checked_count("max_categories", max_categories, most=10**7)
        self._columns: dict[str, Hashable] = {}  # of each feature, in the order they were met
        self._texts: dict[tuple[Hashable, str], str | None] = {}  # names, for a quick look-up

    def _name(self, column: Hashable, value: Any) -> str | None:
        if _is_missing(value) or value == self.baseline:
            return None
        # A column of whole numbers turns to floats as soon as it has a gap.
        whole = isinstance(value, float) and value.is_integer()
        return f"{column}={int(value) if whole else value}"

    def _categorical(self, column: Hashable, values: Iterable[Any]) -> bool:
        if self.on is not None or any(isinstance(value, str) for value in values):
            return True
        return all(map(_is_missing, values)) and column in self._columns.values()

    def _unmet(self, values: Mapping[Hashable, Iterable[Any]]) -> dict[str, Hashable]:
        named = ((self._name(column, v), column) for column in values for v in values[column])
        new = {name: column for name, column in named if name and name not in self._columns}
        if len(self._columns) + len(new) > self.max_categories:
            raise LimitError(
                f"column {[*new.values()][-1]!r} takes Indicator past max_categories="
                f"{self.max_categories:,}: raise it, or leave out a column that holds ids"
            )
        return new

    def _encodes(self, column: Hashable, value: Any) -> bool:
        if self.on is None:
            return isinstance(value, str) or (_is_missing(value) and self._categorical(column, ()))
        return column in self.on if isinstance(self.on, list | tuple | set) else column == self.on

    def _read_many(self, table: Table) -> dict[Hashable, list[Any]]:
        arrays = {column: table.column(column) for column in self._chosen_in(table)}
        if self.on is None:
            arrays = {c: a for c, a in arrays.items() if a.dtype.kind != "f" or np.isnan(a).all()}
        lists = {column: array.tolist() for column, array in arrays.items()}
        return {c: values for c, values in lists.items() if self._categorical(c, values)}

    def _learn(self, values: Mapping[Hashable, Iterable[Any]]) -> None:
        self._columns |= self._unmet(values)
        for column, own in values.items():
            self._texts |= {(column, v): self._name(column, v) for v in own if isinstance(v, str)}

    def learn_one(self, x: Features) -> None:
        for item in filterfalse(self._texts.__contains__, x.items()):
            if self._encodes(*item):
                return self._learn({c: (v,) for c, v in x.items() if self._encodes(c, v)})
        return None

    def learn_many(self, X: Any) -> None:
        self._learn({c: dict.fromkeys(values) for c, values in self._read_many(Table(X)).items()})

    def transform_learn_many(self, X: Any, y: Any = None) -> Any:
        self.learn_many(X)
        return self.transform_many(X)

    def transform_one(self, x: Features) -> dict[Any, Any]:
        features: dict[Any, Any] = {}
        for item in x.items():
            if name := self._texts.get(item):
                features[name] = 1.0
            elif not self._encodes(*item):
                features[item[0]] = item[1]
            elif name := self._name(*item):
                features[name] = 1.0
            elif _is_missing(item[1]):
                features |= {name: math.nan for name, c in self._columns.items() if c == item[0]}
        return features

    def transform_many(self, X: Any) -> Any:
        table = Table(X)
        columns = self._read_many(table)
        distinct = {column: dict.fromkeys(values) for column, values in columns.items()}
        owners = self._columns | self._unmet(distinct)
        position: dict[str | None, int] = {name: at for at, name in enumerate(owners)}
        baseline, missing = -1, -2
        flags = np.zeros((len(owners), table.rows))
        for column, values in columns.items():
            code_of = {
                v: position.get(self._name(column, v), missing if _is_missing(v) else baseline)
                for v in distinct[column]
            }
            codes = np.fromiter(map(code_of.__getitem__, values), np.int64, table.rows)
            rows = np.flatnonzero(codes >= 0)
            flags[codes[rows], rows] = 1.0
            own = np.flatnonzero([owner == column for owner in owners.values()])
            flags[np.ix_(own, np.flatnonzero(codes == missing))] = math.nan
        kept = [name for name in table.names if name not in columns]
        return joined(table, kept, list(owners), flags.T)
