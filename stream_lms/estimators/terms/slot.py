"""The terms of one model: renewed from its window when the driver asks, and read for people."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...arrays import Floats
from ...kernels.jit.lanes import LANES
from ...kernels.layout import Fields, Layout, field_view
from ...kernels.rules.terms import (
    FEATURES,
    FORECAST,
    FORGETTING,
    MAX_FEATURES,
    TARGET,
    WINDOW,
    Note,
)
from .algebra import inner_products, load_kernels
from .candidates import LONGEST_LAG, likely_features
from .search import search
from .table import TermTable
from .term import Term
from .window import Window

FIRST_SEARCH = 128  # rows
# The wait for the next search, as a share of the rows so far and at most. A young model may have
# missed a term, and an old one has little to gain while its terms pay.
WHILE_PAYING, OTHERWISE = (0.5, 65_536), (1.0, 32_768)
SCREENED = 2**18  # values that decide which features a wide model looks at
DOUBT = 3.0  # first terms are taken to raise the loss this much, until rows show otherwise
RIDGE = 0.1  # rows that say that a column's weight is 0

# Entry k is the square root of FORGETTING**k. Products give the same bits everywhere; pow may not.
_ROOT_FADING = np.sqrt(np.cumprod(np.full(WINDOW, FORGETTING)))


class SlotTerms:
    """A view of one slot, whose block has `width` features."""

    def __init__(self, slot: Floats, layout: Layout, settings: Mapping[str, float], width: int):
        self.horizon, self.max_terms = int(settings["horizon"]), int(settings["max_terms"])
        self.width = width
        self.core, self.served, self.fit, self.history = (
            Fields(slot, layout, title) for title in ("Core", "Terms", "TermFit", "History")
        )

    @property
    def table(self) -> TermTable:
        """The one that predictions use."""
        return TermTable(self.fit.tables[int(self.served.edition) & 1])

    def renew(self) -> None:
        """Choose the terms anew. They serve from the next row on, once the kernel has solved."""
        load_kernels()
        rows, fit = int(self.history.rows), self.fit
        if rows < FIRST_SEARCH:
            self.history.next_search = FIRST_SEARCH
            return
        # Terms that did worse than none on rows that they were not chosen on are retired.
        has_failed = fit.advantage < 0.0
        held = [] if has_failed else self.table.terms()
        window = self._window(self._features(held), min(rows, WINDOW))
        linear, terms = search(window, held, self.max_terms)
        if terms:
            self._refit(window, [*linear, *terms], is_first=not held)
        fit.edition, fit.advantage = self.served.edition + 1.0, 0.0
        TermTable(fit.tables[int(fit.edition) & 1]).write(linear, terms, window.spans)
        share, longest = WHILE_PAYING if terms and not has_failed else OTHERWISE
        self.history.next_search = rows + max(min(int(share * rows), longest), self.horizon)

    def _features(self, held: Sequence[Term]) -> Iterable[int]:
        features = range(FEATURES, FEATURES + self.width)
        if self.width <= MAX_FEATURES:
            return features
        rows = min(int(self.history.rows), WINDOW, SCREENED // self.width)
        return likely_features(self._window(features, rows), held)

    def _window(self, features: Iterable[int], rows: int) -> Window:
        rows -= rows % LANES
        places = (int(self.core.learned) - rows + np.arange(rows)) % WINDOW
        notes, wanted = self.history.notes[places], [TARGET, *features]
        sources = dict(zip(wanted, self.history.values.take(places, 0).T[wanted], strict=True))
        sources[FORECAST] = notes[:, Note.FORECAST]
        known = np.arange(rows) - notes[:, Note.DELAY].astype(np.int64).clip(0)
        has_lags = 0 < self.horizon <= WINDOW - LONGEST_LAG
        return Window(sources, notes[:, Note.WEIGHT], known if has_lags else None)

    def _refit(self, window: Window, terms: Sequence[Term], is_first: bool) -> None:
        """Set the sums to what the kernel would have, had it used these columns all along."""
        fit, size = self.fit, len(terms) + 1
        columns = window.columns([*terms, ()])
        columns[-1] = window.errors
        columns /= np.sqrt((window.root_weights**2).mean())  # the kernel's weights average 1
        squares = (columns * columns).mean(axis=1)
        columns *= _ROOT_FADING[: window.rows][::-1]
        fit.gram, fit.ridge = 0.0, 0.0
        fit.gram[:size, :size] = inner_products(columns, columns)
        fit.ridge[:size] = RIDGE * squares + 1e-12
        fit.lowest, fit.highest = window.spans[TARGET][:2]
        if is_first:
            fit.loss, fit.forecast_loss = DOUBT * squares[-1], squares[-1]

    def weights(self) -> Floats:
        """What each column adds to the prediction, for each of its units in the caller's."""
        units = self.table.units()
        weights: Floats = self.served.share * self.served.weights[: len(units)] * units
        return weights

    def linear_part(self) -> tuple[float, Floats]:
        """What the linear columns add: a multiple of the forecast, and weights for `Row.x`."""
        multiple, added, table = 0.0, np.zeros(FEATURES + self.width), self.table
        if count := max(table.first_term - 1, 0):  # each has one factor, but for the constant
            served, last = self.served, int(self.core.learned)
            constant, *weights = (served.share * served.weights[: count + 1]).tolist()
            for weight, entry in zip(weights, table.entries[:count].tolist(), strict=True):
                _, source, lag, _, origin, scale, *_ = entry
                weight *= scale
                constant -= weight * origin
                if source == FORECAST:
                    multiple = weight
                elif lag:
                    constant += weight * self.history.values[int(last - lag) % WINDOW, int(source)]
                else:
                    added[int(source)] = weight
            added[0] = constant
        return multiple, added

    def names(self, block: Sequence[Any], target: str) -> list[str]:
        origins = np.append(self.core.target_origin, self.core.origin[1:])
        sources = [target, *(name if isinstance(name, str) else f"x[{name!r}]" for name in block)]
        return self.table.names(sources, origins, self.horizon)


def drop_terms(rows: Floats, layout: Layout) -> None:
    """Make some slots start from no terms at their next row."""
    for key in layout:
        if key.startswith(("Terms.", "TermFit.", "History.next_search")):
            field_view(rows, layout, key)[:] = 0.0
