"""The protocol that numbers, times and categories follow."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import ClassVar

import msgspec

from ...arrays import Flags, Floats, Ints
from ..values import Word, Words
from .features import Features

Cell = float | Word
Change = Callable[[], None]


class Column(msgspec.Struct, kw_only=True, omit_defaults=True, dict=True, tag_field="kind"):
    """The values of one kind in one field, and the features made from them.

    A field has a column for each kind of value that recurs in it, and a cell belongs to the oldest
    column that reads it. A method for many rows gives what its twin for one row gives for each.
    The Struct's fields are what is stored; its counts are of rows that could teach.
    """

    kind: ClassVar[str]

    field: str
    born: int = 0
    gaps: int = 0  # rows without a value since then
    due: int = 0  # when to look whether it is still in use
    seen: int = 0  # rows with a value, at the last look
    absent: str | None = None  # the feature that is 1 in a gap
    next_gaps: int = 8  # when to think again about having that feature; 0 for never
    full: bool = False  # a limit has refused it a feature since the last look

    def attach(self, features: Features) -> None:
        """Take up what is not stored."""
        self.model = features

    def begin(self) -> None:
        """Ask for the features of a new column."""

    def features(self) -> list[Hashable]:
        """The dense features, in the order of `values_of` and `fill`."""
        raise NotImplementedError

    def owned(self) -> list[Hashable]:
        """Every feature, to remove with the column."""
        return [*self.features(), *[self.absent] * (self.absent is not None)]

    def size(self) -> int:
        return len(self.features())

    def describe(self) -> str:
        raise NotImplementedError

    def reads(self, cell: Cell) -> bool:
        raise NotImplementedError

    def reads_rows(self, numbers: Floats, words: Words | None) -> Flags:
        raise NotImplementedError

    def values_of(self, cell: Cell | None, slot: int, learn: bool) -> list[float]:
        """None is a gap. `learn` lets a basis move."""
        raise NotImplementedError

    def fill(self, cells: ColumnCells, slots: Ints | None, learn: bool, out: Floats) -> None:
        """`out` is (features, rows)."""
        raise NotImplementedError

    def meet(self, cell: Cell) -> Change | None:
        """Take note of a cell that teaches. Whatever could alter an earlier row is given back."""
        return None

    def news(self, cells: ColumnCells) -> Flags | None:
        """The rows that `meet` must see."""
        return None

    def look(self) -> None:
        """Called now and then, ever more rarely."""


class ColumnCells(msgspec.Struct):
    """Some rows of a field, and which of them belong to the column."""

    numbers: Floats
    words: Words | None
    own: Flags
    places: Ints | None = None  # a category's look-up, kept for its second use

    def cell(self, row: int) -> Cell:
        number, words = self.numbers.item(row), self.words
        if words is None:
            return number
        code = words.codes.item(row)
        text, folded = ("", "") if code < 0 else (words.spelled[code], words.folded[code])
        times = words.time.item(row), words.time_month_first.item(row)
        return Word(text, folded, words.solid.item(row), number, *times)


def number_in(cell: Cell) -> float:
    return cell.number if isinstance(cell, Word) else cell
