"""Where each column's features go, for as long as the columns stay as they are."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from ..values import NESTED, Cells, Word
from .categories import Category
from .column import Cell, Column, ColumnCells
from .numbers import Number


@dataclass(frozen=True, slots=True)
class View:
    """Some rows, with each cell given to its column."""

    cells: Cells
    present: Flags  # (columns, rows)
    parts: dict[int, ColumnCells]  # by column, but for the plain numbers
    strays: dict[str, ColumnCells]  # by field: the values that no column reads


class Layout:
    """An encoded row holds the features in `names`, and then a position for each of `large`."""

    def __init__(
        self,
        columns: Sequence[Column],
        lags: list[str],
        positions: Mapping[Hashable, int],
        roles: set[str | None],
    ) -> None:
        """`roles` are the fields that are no features."""
        self.columns, self._roles = list(columns), roles
        self.by_field: dict[str, list[int]] = {}
        self.names: list[Hashable] = list(lags)
        self._spans: list[slice] = []
        for at, column in enumerate(columns):
            self.by_field.setdefault(column.field, []).append(at)
            start = len(self.names)
            self.names += column.features()
            self._spans.append(slice(start, len(self.names)))
        self._gapped = [at for at, column in enumerate(columns) if column.absent is not None]
        self.names += [columns[at].absent for at in self._gapped]
        self.positions = [positions[name] for name in self.names]
        self.large = {at: c for at, c in enumerate(columns) if isinstance(c, Category) and c.large}
        self.width = len(self.names) + len(self.large)
        self.in_use = {
            field: places
            for field, places in self.by_field.items()
            if not all(getattr(columns[at], "left_out", False) for at in places)
        }
        # Fields of nothing but plain numbers are handled together, however many they are.
        self.plain = {
            column.field: at
            for at, column in enumerate(columns)
            if isinstance(column, Number) and not column.expanded
            if len(self.by_field[column.field]) == 1
        }
        self._others = {f: places for f, places in self.by_field.items() if f not in self.plain}
        self._plain_columns = np.array(list(self.plain.values()), np.int64)
        self._plain_rows = np.array([self._spans[at].start for at in self.plain.values()], np.int64)
        zeroed = [getattr(columns[at], "zero_in_gaps", False) for at in self.plain.values()]
        self._zeroed_rows = self._plain_rows[np.array(zeroed, bool)]
        self._fields: tuple[str, ...] | None = None

    def _place(self, fields: tuple[str, ...]) -> None:
        if fields != self._fields:
            self._fields, self._places = fields, {name: at for at, name in enumerate(fields)}
            self._sources = np.array([self._places.get(f, -1) for f in self.plain], np.int64)
            self._unknown = np.flatnonzero(
                [f not in self.by_field and f not in self._roles for f in fields]
            )

    def view(self, cells: Cells) -> View:
        self._place(cells.names)
        numbered = np.zeros((len(cells.names) + 1, len(cells)), bool)  # the last is for the absent
        np.equal(cells.numbers, cells.numbers, out=numbered[:-1])
        present = np.empty((len(self.columns), len(cells)), bool)
        present[self._plain_columns] = numbered[self._sources]
        unsure = []
        if len(unknown := self._unknown):
            unsure = [cells.names[at] for at in unknown[numbered[unknown].any(axis=1)].tolist()]
        parts, strays = {}, {}
        for field in {*self._others, *cells.words, *unsure} - self._roles:
            source, words = self._places.get(field, -1), cells.words.get(field)
            numbers = cells.numbers[source] if source >= 0 else np.full(len(cells), nan)
            free = ~numbered[source] if field in self.plain else np.ones(len(cells), bool)
            for at in self._others.get(field, ()):
                present[at] = own = free & self.columns[at].reads_rows(numbers, words)
                parts[at] = ColumnCells(numbers, words, own)
                free = free & ~own
            free &= numbered[source] if words is None else numbered[source] | words.solid
            if free.any():
                strays[field] = ColumnCells(numbers, words, free)
        return View(cells, present, parts, strays)

    def encode(self, view: View, slots: Ints | None, learn: bool) -> Floats:
        """(rows, width), with NaN for what is missing. The target's lags are left to fill."""
        self._place(view.cells.names)
        numbers, block = view.cells.numbers, np.empty((self.width, len(view.cells)))
        # A row at a time: indexing with both lists would copy twice.
        for source, row in zip(self._sources.tolist(), self._plain_rows.tolist(), strict=True):
            block[row] = numbers[source] if source >= 0 else nan
        if len(self._zeroed_rows):
            block[self._zeroed_rows] = np.nan_to_num(block[self._zeroed_rows])
        for at, cells in view.parts.items():
            self.columns[at].fill(cells, slots, learn, block[self._spans[at]])
        if gapped := self._gapped:
            block[len(self.names) - len(gapped) : len(self.names)] = ~view.present[gapped]
        for row, (at, column) in enumerate(self.large.items(), len(self.names)):
            block[row] = np.maximum(column.places_of(view.parts[at]), -1)
        return block.T

    def missing_values(self, view: View) -> int:
        if view.present.all():
            return 0
        found = np.count_nonzero(view.present[self._plain_columns])
        for field in self._others.keys() & self.in_use.keys():
            found += np.count_nonzero(view.present[self._others[field]].any(axis=0))
        return len(self.in_use) * len(view.cells) - int(found)

    def sort(self, row: Mapping[str, Cell]) -> tuple[list[Cell | None], dict[str, Cell]]:
        """`view` for one row: each column's cell, and the strays."""
        owned: list[Cell | None] = [None] * len(self.columns)
        strays = {}
        for field, cell in row.items():
            for at in self.by_field.get(field, ()):
                if self.columns[at].reads(cell):
                    owned[at] = cell
                    break
            else:
                if (
                    not isinstance(cell, Word)
                    or cell.number == cell.number
                    or (cell.solid and cell.text != NESTED)
                ):
                    strays[field] = cell
        return owned, strays

    def pairs(
        self, owned: list[Cell | None], lags: list[float], slot: int, learn: bool
    ) -> tuple[list[int], list[float]]:
        """`encode` for one row, as the bank's positions and their values."""
        values = list(lags)
        for column, cell in zip(self.columns, owned, strict=True):
            values += column.values_of(cell, slot, learn)
        values += [float(owned[at] is None) for at in self._gapped]
        places = [column.place_of(owned[at]) for at, column in self.large.items()]
        lit = [place for place in places if place >= 0]
        return self.positions + lit, values + [1.0] * len(lit)

    def indicators(self) -> list[Any]:
        """The features that are 0 in a row from before they existed. Others are missing."""
        categories = (column for column in self.columns if isinstance(column, Category))
        gaps = (self.columns[at].absent for at in self._gapped)
        return [*(name for column in categories for name in column.features()), *gaps]

    def positions_of(self, at: int) -> list[int]:
        return self.positions[self._spans[at]]
