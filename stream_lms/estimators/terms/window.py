"""The recent rows, and the value of any term on each of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...arrays import Floats, Ints
from .term import FORECAST, TARGET, Factor, Shape, Term

TAIL, FENCE = 0.01, 10.0  # a value is far past FENCE times the range without its tails


class Window:
    """`sources` has a row for each source and a column for each learned row, oldest first.

    `known[i]` counts the rows of the window that had been learned when row i was predicted, which
    is where its lags start. Without it there are no lags.
    """

    def __init__(self, sources: Floats, weights: Floats, known: Ints | None) -> None:
        self.known, self.rows = known, sources.shape[1]
        self.sorted = np.sort(sources, axis=1)
        self.low, self.high = _ordinary_range(self.sorted)
        self.low[FORECAST], self.high[FORECAST] = self.low[TARGET], self.high[TARGET]
        self.sources = np.clip(sources, self.low[:, None], self.high[:, None])
        self.mean = self.sources.mean(axis=1)
        self.varies = self.high - self.low > 1e-12 * np.abs(self.mean) + 1e-150
        # Each factor is scaled into [-1, 1], so that no product overflows.
        self.scale = self.varies / np.where(self.varies, self.high - self.low, 1.0)
        self.root_weights = np.sqrt(weights / weights.max())
        self._values: dict[Factor, Floats] = {}

    def quantiles(self, source: int, shares: Sequence[float]) -> list[float]:
        """The distinct quantiles that lie inside a source's range."""
        values = {float(self.sorted[source, int(share * self.rows)]) for share in shares}
        return sorted(v for v in values if self.low[source] < v < self.high[source])

    def values(self, factor: Factor) -> Floats:
        """A lag that reaches back before the window reads the mean."""
        if factor not in self._values:
            source, lag, shape, knot = factor
            mean, scale = self.mean[source], self.scale[source]
            if shape != Shape.PLAIN:
                plain = self.values(Factor(source, lag))
                bend = (knot - mean) * scale
                values = np.maximum(plain - bend if shape == Shape.ABOVE else bend - plain, 0.0)
            elif lag and self.known is not None:
                earlier = np.concatenate(([0.0], self.values(Factor(source))))
                values = earlier.take(self.known - (lag - 1), mode="clip")
            else:
                values = (self.sources[source] - mean) * scale
            self._values[factor] = values
        return self._values[factor]

    def columns(self, terms: Sequence[Term]) -> Floats:
        """Each term's values, weighted for least squares."""
        columns = np.empty((len(terms), self.rows))
        for column, term in zip(columns, terms, strict=True):
            column[:] = self.root_weights
            for factor in term:
                column *= self.values(factor)
        return columns


def _ordinary_range(ordered: Floats) -> tuple[Floats, Floats]:
    """Each sorted row's least and greatest value, leaving out the few that are far."""
    tail = int(TAIL * ordered.shape[1])
    low, high = ordered[:, [tail]], ordered[:, [-1 - tail]]
    margin = np.where(low < high, FENCE * (high - low), np.inf)
    below, above = (ordered[:, :tail] < low - margin), (ordered[:, -1 - tail :] > high + margin)
    rows = np.arange(len(ordered))
    return ordered[rows, below.sum(axis=1)], ordered[rows, -1 - above.sum(axis=1)]
