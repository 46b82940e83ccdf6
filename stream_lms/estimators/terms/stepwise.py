"""Stepwise least squares: add the term that helps most, and drop any that no longer does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...arrays import Floats
from ...kernels.rules.terms import TARGET
from .algebra import inner_products, subtract_rows, sweep
from .term import Factor, Term
from .window import Window

LEAST_GAIN = 0.003  # of the squared error, for a term to be worth its cost
RIDGE = 1.0  # rows that say that a term's weight is 0
FURTHER_EVIDENCE = 8.0  # a squared t statistic, for a term at lags that others read already
PATIENCE = 8  # candidates that may fail the test before a round ends
ROUNDING = 1e-10  # of a column's sum of squares


class Stepwise:
    """A regression of the target on the `fixed` columns and the `terms`, with others on offer.

    In the swept Gram matrix `G`, with the target last, adding or dropping column k changes the
    squared error by `G[k, -1]² / |G[k, k]|`.
    """

    def __init__(
        self, window: Window, fixed: Sequence[Term], terms: Sequence[Term], offered: Sequence[Term]
    ) -> None:
        self.all = [*fixed, *terms, *offered, (Factor(TARGET),)]
        self.columns = window.columns(self.all)
        self.gram = inner_products(self.columns, self.columns)
        self.squares = self.gram.diagonal().copy()
        places, kept = np.arange(len(self.all)), len(fixed) + len(terms)
        self.is_term = (places >= len(fixed)) & (places < places[-1])
        self.gram[places, places] *= 1.0 + self.is_term * (RIDGE / window.rows)
        self.on_offer = self.is_term & (places >= kept)
        self.inside = np.zeros(len(places), dtype=bool)
        for k in range(kept):
            if self.gram[k, k] > ROUNDING * self.squares[k]:
                self._toggle(k)

    @property
    def terms(self) -> list[Term]:
        return [self.all[k] for k in np.flatnonzero(self.inside & self.is_term)]

    def residual(self, k: int = -1) -> Floats:
        """What the regression leaves of a column: by default, of the target."""
        left: Floats = self.columns[k].copy()
        subtract_rows(self.gram[k] * self.inside, self.columns, left)
        return left

    def improve(self, room: int, first_evidence: float) -> bool:
        """Step until no offer is good enough. True if a term was added."""
        added, failures, residual = False, 0, None
        while failures < PATIENCE:
            gains, mine = self._gains(), self.inside & self.is_term
            held, offers = np.where(mine, gains, np.inf), np.where(self.on_offer, gains, 0.0)
            worst, best, count = int(held.argmin()), int(offers.argmax()), np.count_nonzero(mine)
            if count > room or held[worst] < LEAST_GAIN:
                self._toggle(worst)
                residual = None
                continue
            if offers[best] <= (held[worst] if count == room else LEAST_GAIN):
                break
            self.on_offer[best] = False
            residual = self.residual() if residual is None else residual
            is_familiar = _lags([self.all[best]]) <= _lags(self.terms)
            needed = FURTHER_EVIDENCE if is_familiar else first_evidence
            if _evidence(self.residual(best) * residual) > needed:
                self._toggle(best)
                added, residual = True, None
            else:
                failures += 1
        return added

    def _gains(self) -> Floats:
        """The share of the squared error that each column removes, or would."""
        error = abs(self.gram[-1, -1]) + ROUNDING * self.squares[-1]
        change = self.gram[-1] ** 2 / (np.abs(self.gram.diagonal()) + 1e-300)
        gains: Floats = change / (error + 1e-300)
        return gains

    def _toggle(self, k: int) -> None:
        sweep(self.gram, k, -1.0 if self.inside[k] else 1.0)
        self.inside[k] = not self.inside[k]


def _lags(terms: Sequence[Term]) -> set[int]:
    return {factor.lag for term in terms for factor in term}


def _evidence(products: Floats) -> float:
    """`(Σu)² / Σu²`, a squared t statistic that neither uneven noise nor a few rows can inflate."""
    return float(products.sum() ** 2 / ((products * products).sum() + 1e-300))
