"""Columns as the kernel reads them, and their names."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...arrays import Floats
from ...errors import SnapshotError
from ...kernels.layout import Layout, field_view
from ...kernels.rules.terms import FORECAST, Entry, Header
from .term import Factor, Shape, Term
from .window import Span

REACH = 4.0  # ranges beyond its own, for which a straight line is followed
_COUNTS = "Core.learned", "History.rows", "Terms.edition", "TermFit.edition"


class TermTable:
    """A view of one of a model's two tables."""

    def __init__(self, floats: Floats) -> None:
        self.header, self._entries = floats[: Header.SIZE], floats[Header.SIZE :]

    @property
    def entries(self) -> Floats:
        """A line for each factor."""
        return self._entries.reshape(-1, Entry.SIZE)[: int(self.header[Header.FACTORS])]

    @property
    def first_term(self) -> int:
        """The columns before it are linear."""
        return int(self.header[Header.LINEAR])

    def write(self, linear: Sequence[Term], terms: Sequence[Term], spans: dict[int, Span]) -> None:
        """Bends and products are held to the range seen. Without terms there are no columns."""
        columns = [*linear, *terms] if terms else []
        entries = [
            (column, *_entry(factor, spans[factor.source], len(term) == 1 and not factor.shape))
            for column, term in enumerate(columns)
            for factor in term
        ]
        self.header[:] = len(columns), len(entries), len(linear) if terms else 0, 0
        self._entries[:] = 0.0
        self.entries[:] = np.reshape(entries, (-1, Entry.SIZE))

    def terms(self) -> list[Term]:
        columns: list[list[Factor]] = [[] for _ in range(int(self.header[Header.COLUMNS]))]
        for column, source, lag, shape, origin, *_ in self.entries.tolist():
            knot = origin if shape else 0.0
            columns[int(column)].append(Factor(int(source), int(lag), Shape(int(shape)), knot))
        return [tuple(factors) for factors in columns[self.first_term :]]

    def units(self) -> Floats:
        """What each column is multiplied by, against the same product in the caller's units."""
        units, entries = np.ones(int(self.header[Header.COLUMNS])), self.entries
        columns, scales = entries[:, Entry.COLUMN].astype(int), np.abs(entries[:, Entry.SCALE])
        with np.errstate(over="ignore"):
            np.multiply.at(units, columns, scales)
        return np.clip(units, 1e-200, 1e200)

    def names(self, sources: Sequence[str], origins: Floats, horizon: int) -> list[str]:
        """Each term's name. The kernel measures each source from its entry of `origins`."""
        factors: list[list[str]] = [[] for _ in range(int(self.header[Header.COLUMNS]))]
        for column, source, lag, shape, knot, scale, *_ in self.entries.tolist():
            if column >= self.first_term:
                name = sources[int(source)] + (f"[t-{int(lag) + horizon - 1}]" if lag else "")
                if shape:
                    name = _hinge(name, Shape(int(shape)), knot + origins[int(source)], scale)
                factors[int(column)].append(name)
        return [" * ".join(names) for names in factors[self.first_term :]]


def _entry(factor: Factor, span: Span, is_straight: bool) -> tuple[float, ...]:
    source, lag, shape, knot = factor
    origin, scale = (knot, shape * span.scale) if shape else (span.mean, span.scale)
    low, high = sorted((end - origin) * scale for end in (span.low, span.high))
    if shape:
        low, high = max(low, 0.0), max(high, 0.0)
    return source, lag, shape, origin, scale, low - REACH * is_straight, high + REACH * is_straight


def _hinge(name: str, shape: Shape, knot: float, scale: float) -> str:
    """The knot is given to about a thousandth of the source's range."""
    knot = round(float(knot), round(math.log10(abs(scale))) + 3) + 0.0
    if shape == Shape.BELOW:
        return f"max(0, {knot:.15g} - {name})"
    return f"max(0, {name} {'-' if knot >= 0 else '+'} {abs(knot):.15g})"


def check_tables(rows: Floats, layout: Layout) -> None:
    """Refuse stored slots whose tables or counts would send the kernel astray."""
    if "TermFit.tables" not in layout:
        return
    tables = field_view(rows, layout, "TermFit.tables")
    entries = tables[..., Header.SIZE :].reshape(len(rows), 2, -1, Entry.SIZE)
    columns, sources = layout["Terms.weights"][1][0], layout["History.values"][1][1]
    limits: list[tuple[Floats, int, Floats | int]] = [
        (tables[..., Header.COLUMNS], 0, columns - 1),
        (tables[..., Header.FACTORS], 0, entries.shape[2]),
        (entries[..., Entry.COLUMN], 0, np.maximum(tables[..., [Header.COLUMNS]] - 1, 0)),
        (entries[..., Entry.SOURCE], FORECAST, sources - 1),
        (entries[..., Entry.SHAPE], Shape.BELOW, Shape.ABOVE),
        *((field_view(rows, layout, key), 0, 2**52) for key in _COUNTS),
    ]
    if not all(np.all((low <= values) & (values <= high)) for values, low, high in limits):
        raise SnapshotError("the stored model's terms are damaged")
