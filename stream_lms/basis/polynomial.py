"""Powers and products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import LimitError
from ..kernels.bases import products
from .base import MAX_FEATURES, NumericBasis
from .columns import MAX_DEGREE, checked_count


class Polynomial(NumericBasis):
    """The columns, and their products of up to `degree` factors.

    Parameters
    ----------
    degree
        The most factors in a product.
    interactions
        Multiply different columns too, and not only each by itself.
    on
        A column's name, or a list of them. By default, every column.

    Examples
    --------
    >>> Polynomial(2).transform_one({"a": 2, "b": 3})
    {'a': 2.0, 'b': 3.0, 'a^2': 4.0, 'a*b': 6.0, 'b^2': 9.0}
    """

    def __init__(self, degree: int = 2, interactions: bool = True, on: Any = None) -> None:
        super().__init__(on)
        self.degree = checked_count("degree", degree, most=MAX_DEGREE)
        self.interactions = interactions

    def _terms(self, columns: int) -> list[tuple[int, ...]]:
        """Each product as the numbers of its factors, after the product that it extends."""
        degrees = range(1, self.degree + 1)
        count = comb(columns + self.degree, columns) - 1
        if (count if self.interactions else columns * self.degree) > MAX_FEATURES:
            raise LimitError(
                f"degree {self.degree} on {columns:,} columns makes more than {MAX_FEATURES:,} "
                "features: lower the degree, name fewer columns with on=, or set interactions=False"
            )
        if self.interactions:
            return [t for k in degrees for t in combinations_with_replacement(range(columns), k)]
        return [(column,) * k for k in degrees for column in range(columns)]

    def _prepare(
        self, chosen: list[Hashable]
    ) -> tuple[Sequence[Hashable], Callable[[Floats, bool], Floats]]:
        terms = self._terms(len(chosen))
        position = {term: at for at, term in enumerate(terms)}
        parents = np.array([position.get(term[:-1], -1) for term in terms], np.int64)
        factors = np.array([term[-1] for term in terms], np.int64)

        def name(term: tuple[int, ...]) -> str:
            powers = Counter(term).items()
            return "*".join(f"{chosen[i]}^{k}" if k > 1 else f"{chosen[i]}" for i, k in powers)

        def expand(values: Floats, learn: bool) -> Floats:
            out = np.empty((len(values), len(terms)))
            products(values, parents, factors, out)
            return out

        return [*chosen, *map(name, terms[len(chosen) :])], expand
