"""A field's words, from three to a million, at the cost of the one that a row has."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import partial
from itertools import repeat
from math import isnan, nan

import msgspec
import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import LimitError
from ..values import NESTED, Word, Words, fold
from ..values.numbers import plain_number
from .column import Cell, Change, Column, ColumnCells, number_in
from .features import Features

DENSE_VALUES, EXACT_VALUES = 32, 64  # indicators in the dense block; the second is for RLS
YOUTH = 256  # rows in which a field shows whether it is small
WATCHED = 256  # values that are remembered in case they come again
PROOF = 16  # of those that must come again before new values are believed at first sight
UNKNOWN = -1  # in `places`, as in the bank; the dense indicators are -2, -3 and so on
_LOOKS_LIKE_AN_ID = re.compile(r"\d{4}|^(?=.*\d)\S{16}")


class Category(Column, tag="category"):
    """A small field has a dense indicator for each value. A large one has shrunk effects.

    The founders' indicators add up to 1, so a row with any other value has them missing. It then
    stands at their average, and its own effect is a difference from that.
    """

    kind = "category"

    dense: dict[str, str] = msgspec.field(default_factory=dict)  # features by folded spelling
    founders: int = 0  # the first so many of them
    watched: dict[str, None] = msgspec.field(default_factory=dict)
    returned: int = 0  # watched values that came again
    large: bool = False
    takes_numbers: bool = True  # words such as 4K, which are numbers too
    numerals: bool = False  # a schema has called some numbers text, as it does a postcode

    def attach(self, features: Features) -> None:
        super().attach(features)
        self.declared = features.job.types.get(self.field) == "category"
        self.exact = features.job.model == "rls"
        self.values: list[str] = []  # the features in the bank's rest, which are stored apart
        self.places = {folded: -2 - at for at, folded in enumerate(self.dense)}

    def resume(self, values: list[str]) -> None:
        self.values, prefix, positions = list(values), self.field + "=", self.model.bank.positions
        self.places |= {fold(name.partition(prefix)[2]): positions[name] for name in values}

    def begin(self) -> None:
        self.takes_numbers = self.model.sampled.get(self.field) != "number"

    @property
    def left_out(self) -> bool:
        return not self.places and len(self.watched) >= WATCHED

    def features(self) -> list[Hashable]:
        return list(self.dense.values())

    def owned(self) -> list[Hashable]:
        return [*super().owned(), *self.values]

    def size(self) -> int:
        return len(self.places)

    def describe(self) -> str:
        if self.left_out:
            return "left out: nearly every value is new, like an id"
        return f"a category, as {len(self.places):,} indicators"

    def _word(self, cell: Cell) -> tuple[str, str]:
        """As spelled, and folded. In a declared category, 2, 2.0 and "2" are one word."""
        if isinstance(cell, Word):
            if cell.text:
                return cell.text, cell.folded
            cell = cell.number
        text = repr(cell).removesuffix(".0")
        return text, text

    def reads(self, cell: Cell) -> bool:
        if self.numerals and not isnan(number_in(cell)):
            return True
        if not isinstance(cell, Word):
            return self.declared
        if cell.text == NESTED or self.declared:
            return cell.text != NESTED
        timeless = not cell.is_time()
        return bool(cell.text) and timeless and (self.takes_numbers or cell.number != cell.number)

    def reads_rows(self, numbers: Floats, words: Words | None) -> Flags:
        read: Flags = (numbers == numbers) & (self.declared or self.numerals)
        if words is None:
            return read
        worded = words.codes >= 0
        for row in np.flatnonzero(worded & ~words.solid).tolist():
            worded[row] = words.spelled[words.codes[row]] != NESTED
        if not self.declared:
            worded &= ~words.is_time() & (self.takes_numbers | np.isnan(numbers))
        return read | worded

    def place_of(self, cell: Cell | None) -> int:
        return UNKNOWN if cell is None else self.places.get(self._word(cell)[1], UNKNOWN)

    def places_of(self, cells: ColumnCells) -> Ints:
        if cells.places is not None:
            return cells.places
        places, words, own = np.full(len(cells.own), UNKNOWN), cells.words, cells.own
        if words is not None and self.places:
            if len(words.folded) <= len(own):
                places = self._look_up(words.folded)[words.codes]
            else:
                places = self._look_up([*map(words.folded.__getitem__, words.codes.tolist())])[:-1]
            places[~own | (words.codes < 0)] = UNKNOWN
        if self.declared or self.numerals:
            rows = own if words is None else own & (words.codes < 0)
            distinct, codes = np.unique(cells.numbers[rows], return_inverse=True)
            places[rows] = self._look_up([self._word(n)[1] for n in distinct.tolist()])[codes]
        cells.places = places
        return places

    def _look_up(self, folded: list[str]) -> Ints:
        return np.array([*map(self.places.get, folded, repeat(UNKNOWN)), UNKNOWN])

    def values_of(self, cell: Cell | None, slot: int, learn: bool) -> list[float]:
        values, at = [0.0] * len(self.dense), -2 - self.place_of(cell)
        if not 0 <= at < self.founders:
            values[: self.founders] = [nan] * self.founders
        if at >= 0:
            values[at] = 1.0
        return values

    def fill(self, cells: ColumnCells, slots: Ints | None, learn: bool, out: Floats) -> None:
        if not self.dense:
            return
        at = -2 - self.places_of(cells)
        np.equal(np.arange(len(out))[:, None], at, out=out)
        if (others := (at < 0) | (at >= self.founders)).any():
            out[: self.founders, others] = nan

    def news(self, cells: ColumnCells) -> Flags | None:
        news: Flags = self.places_of(cells) == UNKNOWN
        words = cells.words
        if self.left_out and words is not None and self.watched.keys().isdisjoint(words.folded):
            return None
        return news

    def meet(self, cell: Cell) -> Change | None:
        text, folded = self._word(cell)
        if folded in self.places:
            return None
        if self.large and (self.declared or self.returned >= PROOF):
            if len(self.places) < self.model.job.max_categories and self.model.value_is_free():
                self.model.add_value(self, folded, f"{self.field}={text}")
                return None
        elif self.large and folded not in self.watched:
            if len(self.watched) < WATCHED - 1:
                self.watched[folded] = None
            elif len(self.watched) < WATCHED:
                return partial(self._give_up, folded)
            return None
        return partial(self._admit, text, folded)

    def _give_up(self, folded: str) -> None:
        self.watched[folded] = None
        if self.dense:  # the strays of a small field
            self.watched.clear()
        elif not self.places:
            self.due = self.model.now + 1
            self.model.notices.say(
                "id " + self.field,
                f"{self.field!r} is left out for as long as nearly every value is new, like an "
                "id. To use it at once, make it a category with --types.",
            )

    def _admit(self, text: str, folded: str) -> None:
        young = self.model.now - self.born < YOUTH
        returning = folded in self.watched
        if not self.large and len(self.dense) + len(self.watched) - returning >= self._most_dense():
            self.large = True
            if young:
                self._leave_the_block()
        if not (self.declared or returning) and (self.large or _LOOKS_LIKE_AN_ID.search(text)):
            self.watched[folded] = None
            if self.returned < PROOF:
                return
        self._add(f"{self.field}={text}", folded, young)
        self.numerals |= not (self.declared or isnan(plain_number(text)))
        self.watched.pop(folded, None)
        self.returned += returning
        notice = f"{self.field!r} is taken as a category: an indicator for each value."
        self.model.notices.say("category " + self.field, notice)

    def _most_dense(self) -> int:
        return EXACT_VALUES if self.exact else DENSE_VALUES

    def _add(self, name: str, folded: str, young: bool) -> None:
        if len(self.places) >= (most := self.model.job.max_categories):
            raise LimitError(f"it has as many as --max-categories {most} allows")
        if self.large:
            self.model.check_value()
            self.model.add_value(self, folded, name)
        else:
            (self.dense[folded],) = self.model.add([name], 0.0)
            self.places[folded] = -1 - len(self.dense)
            self.founders += young or self.exact

    def _leave_the_block(self) -> None:
        """The first values of a large field are as rare as any, and start again with the rest."""
        self.model.remove(self.dense.values())
        self.watched |= dict.fromkeys(self.dense)
        self.dense, self.places, self.founders = {}, {}, 0

    def named(self) -> dict[str, str]:
        """Each value's feature, by folded spelling."""
        sparse = (folded for folded in self.places if folded not in self.dense)
        return self.dense | dict(zip(sparse, self.values, strict=True))

    def absorb(self, other: Category) -> dict[Hashable, Hashable]:
        """Take the values that another partition met. Gives its features' names here."""
        theirs, founders = other.named(), list(self.dense)[: self.founders]
        founders += [f for f in list(other.dense)[: other.founders] if f not in self.places]
        for folded, name in theirs.items():
            if folded in other.dense and folded not in self.places:
                (self.dense[folded],) = self.model.add([name], 0.0)
            elif folded not in self.places:
                self.model.add_value(self, folded, name)
        self.dense = {folded: self.dense[folded] for folded in founders} | self.dense
        self.places |= {folded: -2 - at for at, folded in enumerate(self.dense)}
        self.founders, self.large = len(founders), self.large or other.large
        self.returned, mine = max(self.returned, other.returned), self.named()
        return {name: mine[folded] for folded, name in theirs.items()}

    def look(self) -> None:
        """A full field makes room by dropping the quarter of its values that matter least."""
        if not self.full or len(self.values) < 4:
            return
        effects = np.abs(self.model.models.estimator.weights_of(self.values))
        weakest = np.argsort(effects, kind="stable")[: len(effects) // 4].tolist()
        dropped = [self.values[at] for at in weakest]
        self.model.remove(dropped)
        gone = set(dropped)
        kept = [name for name in self.values if name not in gone]
        self.attach(self.model)
        self.resume(kept)
