"""Which terms are worth an exact trial: those that correlate most with the residual."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...arrays import Floats, Ints
from .algebra import inner_products
from .term import FEATURES, FORECAST, MAX_FACTORS, TARGET, Factor, Shape, Term
from .window import Window

MAX_SOURCES = 24  # features that one search looks at
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles
LONGEST_LAG = 1024
SEASONS = 2  # lags offered for the target's level, and as many for its change
SHORTLIST = 48


def likely_features(window: Window, terms: Sequence[Term]) -> list[int]:
    """The features to look at. Among too many: those in use, and those that errors follow most.

    A bend shows in the error against a feature's square, and an interaction in the error's square.
    """
    sources = np.flatnonzero(window.varies[FEATURES:]) + FEATURES
    if len(sources) > MAX_SOURCES:
        error = window.columns([(Factor(TARGET),), (Factor(FORECAST),)])
        error = error[:1] - error[1]
        plain = window.columns([(Factor(source),) for source in sources.tolist()])
        errors, squares = _standardised(np.vstack([error, np.abs(error)])), _standardised(plain**2)
        scores = (inner_products(squares, errors) ** 2).sum(axis=1)
        scores += (inner_products(_standardised(plain), errors) ** 2).sum(axis=1)
        scores[np.isin(sources, [factor.source for term in terms for factor in term])] = np.inf
        sources = np.sort(sources[_best(scores, MAX_SOURCES)])
    return [int(source) for source in sources]


class Candidates:
    """Every product of a parent and one more factor.

    A parent is the constant, a feature, the last target, a term, or a term less one factor.
    """

    def __init__(self, window: Window, features: Sequence[int]) -> None:
        self.window = window
        self.plain = [Factor(source) for source in features]
        self.factors: list[Factor] = []
        self.longest_lag = 0
        if window.known is not None:
            self.plain.append(Factor(TARGET, 1))
            self.factors += [Factor(source, 1) for source in features]
            self.longest_lag = min(LONGEST_LAG, window.rows // 2)
        for source, lag, *_ in self.plain:
            self.factors.append(Factor(source, lag))
            for knot in window.quantiles(source, KNOTS):
                self.factors += [Factor(source, lag, s, knot) for s in (Shape.ABOVE, Shape.BELOW)]

    @property
    def count(self) -> int:
        """How many there are before any term is chosen."""
        return (len(self.plain) + 1) * len(self.factors) + self.longest_lag

    def shortlist(self, terms: Sequence[Term], residual: Floats) -> list[Term]:
        seasons = [Factor(TARGET, lag) for lag in self._seasons(residual)]
        factors, parents = self.factors + seasons, self._parents(terms)
        if not factors:
            return []
        left = self.window.columns(parents)
        right = np.array([self.window.values(factor) for factor in factors])
        covariances = inner_products(left * residual, right)
        squares = inner_products(np.square(left, out=left), np.square(right, out=right))
        scores = covariances**2 / (squares + 1e-300)
        offered: list[Term] = [(factor,) for factor in seasons]
        for at in _best(scores.ravel(), SHORTLIST):
            parent, factor = divmod(at, len(factors))
            offered.append(tuple(sorted((*parents[parent], factors[factor]))))
        return [term for term in dict.fromkeys(offered) if term not in terms]

    def _parents(self, terms: Sequence[Term]) -> list[Term]:
        parents: list[Term] = [(), *((factor,) for factor in self.plain)]
        parents += [term for term in terms if len(term) < MAX_FACTORS]
        parents += [term[:at] + term[at + 1 :] for term in terms for at in range(len(term))]
        return list(dict.fromkeys(parents))

    def _seasons(self, residual: Floats) -> list[int]:
        """The lags at which the target, or its change, best follows the residual."""
        window, known = self.window, self.window.known
        if known is None:
            return []
        # Entry k of the correlation is Σ residual[i]·target[known[i] - k].
        size = 1 << (window.rows + self.longest_lag).bit_length()
        by_start = np.bincount(np.maximum(known, 0), residual * window.root_weights)
        spectrum = np.fft.rfft(by_start, size)
        spectrum *= np.fft.rfft(window.values(Factor(TARGET)), size).conj()
        level = np.fft.irfft(spectrum, size)[2 : self.longest_lag + 1]
        peaks = _best(np.abs(level[1:]), SEASONS) + _best(np.abs(np.diff(level)), SEASONS)
        return sorted({3} | {3 + peak + step for peak in peaks for step in (-1, 0, 1)} - {2})


def _best(scores: Floats, count: int) -> list[int]:
    """The places of the highest scores, with ties settled the same way on every processor."""
    bar = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    places: Ints = np.flatnonzero(scores >= bar)
    return [int(at) for at in places[np.argsort(-scores[places], kind="stable")[:count]]]


def _standardised(rows: Floats) -> Floats:
    centred: Floats = rows - rows.mean(axis=1, keepdims=True)
    centred /= np.sqrt((centred * centred).sum(axis=1, keepdims=True)) + 1e-300
    return centred
