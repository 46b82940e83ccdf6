"""A field's numbers, and their bases."""

from __future__ import annotations

from collections.abc import Hashable
from math import nan
from typing import Any

import msgspec
import numpy as np

from ...arrays import Flags, Floats, Ints
from ..values import Words
from .column import Cell, Column, ColumnCells, number_in
from .features import Features
from .screening import bound_of


class Number(Column, tag="number"):
    kind = "number"

    value: Any = None  # the feature that is the number itself, unless bases replace it
    expanded: list[str] = msgspec.field(default_factory=list)
    zero_in_gaps: bool = False  # else a gap takes the mean

    def attach(self, features: Features) -> None:
        super().attach(features)
        self.bases = features.models.bases.get(self.field, [])
        self.bound = bound_of(self.bases)

    def begin(self) -> None:
        kept = not self.bases or any(basis.keeps_column for basis in self.bases)
        wanted = [name for basis in self.bases for name in basis.names(self.field)]
        added = self.model.add([self.field] * (kept and self.value is None) + wanted)
        if len(added) > len(wanted):
            self.value = added.pop(0)
        elif not kept and self.value is not None:
            self.model.remove([self.value])
            self.value = None
        self.expanded = added

    def features(self) -> list[Hashable]:
        return [*[self.value] * (self.value is not None), *self.expanded]

    def describe(self) -> str:
        return "a number" + f", with {len(self.expanded)} basis features" * bool(self.expanded)

    def reads(self, cell: Cell) -> bool:
        return abs(number_in(cell)) <= self.bound

    def reads_rows(self, numbers: Floats, words: Words | None) -> Flags:
        return np.abs(numbers) <= self.bound

    def values_of(self, cell: Cell | None, slot: int, learn: bool) -> list[float]:
        number = (0.0 if self.zero_in_gaps else nan) if cell is None else number_in(cell)
        values = [number] * (self.value is not None)
        for basis in self.bases:
            values += basis.expand(np.array([number]), np.array([slot]), learn)[0].tolist()
        return values

    def fill(self, cells: ColumnCells, slots: Ints | None, learn: bool, out: Floats) -> None:
        numbers = np.where(cells.own, cells.numbers, 0.0 if self.zero_in_gaps else nan)
        at = int(self.value is not None)
        out[:at] = numbers
        for basis in self.bases:
            out[at : at + basis.width] = basis.expand(numbers, slots, learn).T
            at += basis.width
