"""Which terms are worth an exact trial: those that correlate most with the residual."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...arrays import Floats, Ints
from ...kernels.rules.terms import MAX_FACTORS, MAX_FEATURES, TARGET
from .algebra import inner_products, product_scores
from .term import Factor, Shape, Term
from .window import Window

KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles
LONGEST_LAG = 1024
SHORTLIST = 48


def likely_features(window: Window, terms: Sequence[Term]) -> list[int]:
    """The features to look at among too many: those in use, and those that errors follow most.

    A bend shows in the error against a feature's square, and an interaction in the error's size.
    """
    used = {factor.source for term in terms for factor in term} - {TARGET}
    others = [source for source in window.features if source not in used]
    plain = window.columns([(Factor(source),) for source in others])
    errors = _standardised(np.array([window.errors, np.abs(window.errors)]))
    scores = sum((inner_products(_standardised(f), errors) ** 2).sum(1) for f in (plain, plain**2))
    room = MAX_FEATURES - len(used)
    return sorted(used | {others[at] for at in _best(np.asarray(scores), room)})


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
        window, rows = self.window, dict.fromkeys(factor[:2] for factor in factors)
        values = np.array([window.values(Factor(*read)) for read in rows])
        place = {read: at for at, read in enumerate(rows)}
        hinges = np.array([(place[factor[:2]], *window.hinge(factor)) for factor in factors])
        scores = product_scores(window.columns(parents), residual, values, hinges)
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
        """Lag 3, and those round the lags where the target and its change follow the residual."""
        window, known = self.window, self.window.known
        if known is None:
            return []
        # Entry k of the correlation is Σ residual[i]·target[known[i] - k].
        size = 1 << (window.rows + self.longest_lag).bit_length()
        by_start = np.bincount(np.maximum(known, 0), residual * window.root_weights)
        spectrum = np.fft.rfft(by_start, size)
        spectrum *= np.fft.rfft(window.values(Factor(TARGET)), size).conj()
        level = np.fft.irfft(spectrum, size)[2 : self.longest_lag + 1]
        peaks = int(np.abs(level[1:]).argmax()), int(np.abs(np.diff(level)).argmax())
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
