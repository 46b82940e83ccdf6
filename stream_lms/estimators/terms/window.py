"""The recent rows, and the value of any term on each of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.rules.terms import FORECAST, TARGET
from .term import Factor, Shape, Term

TAIL, FENCE = 0.01, 10.0  # a value is far past FENCE times the range without its tails


class Span(NamedTuple):
    """Where a source's ordinary values lie."""

    low: float
    high: float
    mean: float
    scale: float  # keeps a factor within [-1, 1], so that no product overflows; 0 for a constant


class Window:
    """`sources` gives the values of each source on the rows that were learned, oldest first.

    `known[i]` counts the rows of the window that had been learned when row i was predicted, which
    is where its lags start. Without it there are no lags.
    """

    def __init__(self, sources: Mapping[int, Floats], weights: Floats, known: Ints | None) -> None:
        self.known, self.rows = known, len(weights)
        self.root_weights = np.sqrt(weights / (weights.max() or 1.0))
        values = np.array(list(sources.values()))
        forecast, target = map(list(sources).index, (FORECAST, TARGET))
        ordered = np.sort(values, axis=1)
        low, high = _ordinary_range(ordered)
        # A young model's forecasts can be anything.
        reach = low[target] - (high[target] - low[target]), 2.0 * high[target] - low[target]
        low[forecast], high[forecast] = np.clip([low[forecast], high[forecast]], *reach)
        np.clip(values, low[:, None], high[:, None], out=values)
        mean = values.mean(axis=1)
        varies = high - low > 1e-12 * np.abs(mean) + 1e-150
        scale = varies / np.where(varies, high - low, 1.0)
        spans = map(Span._make, np.column_stack([low, high, mean, scale]).tolist())
        self.spans = dict(zip(sources, spans, strict=True))
        self.errors: Floats = (values[target] - values[forecast]) * self.root_weights
        values -= mean[:, None]
        values *= scale[:, None]
        self._values: dict[Factor, Floats] = dict(zip(map(Factor, sources), values, strict=True))
        self._ordered = dict(zip(sources, ordered, strict=True))

    @property
    def features(self) -> list[int]:
        """Those that vary."""
        return [source for source, span in self.spans.items() if source > TARGET and span.scale]

    def quantiles(self, source: int, shares: Sequence[float]) -> list[float]:
        """The distinct quantiles that lie inside a source's range."""
        values = {float(self._ordered[source][int(share * self.rows)]) for share in shares}
        return sorted(v for v in values if self.spans[source].low < v < self.spans[source].high)

    def hinge(self, factor: Factor) -> tuple[float, float, float]:
        """`sign, bend, floor`: the factor is `max(sign·v - bend, floor)` of the plain one, `v`."""
        if factor.shape == Shape.PLAIN:
            return 1.0, 0.0, -np.inf
        sign, span = float(factor.shape), self.spans[factor.source]
        return sign, sign * (factor.knot - span.mean) * span.scale, 0.0

    def values(self, factor: Factor) -> Floats:
        """A lag that reaches back before the window reads the mean."""
        if factor not in self._values:
            source, lag, shape, _ = factor
            if shape != Shape.PLAIN:
                sign, bend, floor = self.hinge(factor)
                values = np.maximum(sign * self.values(Factor(source, lag)) - bend, floor)
            else:
                assert self.known is not None
                earlier = np.concatenate(([0.0], self.values(Factor(source))))
                values = earlier.take(self.known - (lag - 1), mode="clip")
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
