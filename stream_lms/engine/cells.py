"""Decoded values in one form, whether they came from a file, JSON or Arrow."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from math import inf, nan
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..estimators.keyed import key_text
from . import times
from .batches import Texts

LONGEST_WORD = 200
# Stands in a field's cell when the field holds an object or a list.
NESTED = "\0an object or a list"

_BLANKS = frozenset(
    {"-", "--", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", NESTED}
)
_BOOLEANS = {"true": 1.0, "false": 0.0}


def fold(word: str) -> str:
    """The form in which two spellings of one category are equal."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".")


def as_texts(values: Sequence[Any]) -> Texts:
    """A column of keys or ids."""
    texts = np.empty(len(values), object)
    kinds = set(map(type, values))
    if kinds == {int}:
        texts[:] = list(map(str, values))
    elif kinds == {str} and NESTED not in values:
        texts[:] = [value.strip() or None for value in values]
    else:
        texts[:] = [None if value == NESTED else key_text(value) for value in values]
    return texts


def _number(value: Any) -> float:
    """NaN for text that is no number."""
    try:
        return nan if value is None or (isinstance(value, str) and "_" in value) else float(value)
    except ValueError:
        return _BOOLEANS.get(value.lower(), nan)
    except OverflowError:
        return inf


@dataclass(frozen=True, slots=True)
class Words:
    """The cells of one field that hold something other than a number."""

    codes: Ints  # an index into `spelled` for each row; -1 where there is no word
    spelled: list[str]
    solid: Flags  # the row has a word, and not one like "n/a"
    clock: Floats  # see `times.clocks`; 01/02/2024 is read with the day first
    month_first: Floats  # the same, but with the month first

    def is_time(self) -> Flags:
        return ~(np.isnan(self.clock) & np.isnan(self.month_first))

    def take(self, rows: Ints | slice) -> Words:
        return Words(
            self.codes[rows],
            self.spelled,
            self.solid[rows],
            self.clock[rows],
            self.month_first[rows],
        )


class Markers:
    """Reads cells, given the values that the user says mean missing."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._numbers = [number for number in map(_number, markers) if number == number]
        self._words = {"", *map(fold, markers)}

    def erase(self, numbers: Floats) -> None:
        for marker in self._numbers:
            numbers[numbers == marker] = nan

    def read(self, values: Sequence[Any]) -> tuple[Floats, Words | None]:
        """A column of Python scalars."""
        index = {value: code for code, value in enumerate(dict.fromkeys(values))}
        codes = np.fromiter(map(index.__getitem__, values), np.int64, len(values))
        return self.read_coded(list(index), codes)

    def read_coded(self, distinct: Sequence[Any], codes: Ints) -> tuple[Floats, Words | None]:
        """A column given as indices into its distinct values, with -1 for null."""
        size = len(distinct) + 1
        numbers, spelled, solid = [nan] * size, [""] * size, [False] * size
        day_first: dict[int, datetime] = {}
        month_first: dict[int, datetime] = {}
        for place, value in enumerate(distinct):
            if not isinstance(value, str):
                numbers[place] = _number(value)
            elif (word := value.strip()).lower() in self._words:
                continue
            elif any(both := times.readings(word)):
                spelled[place], solid[place] = word, True
                if both[0]:
                    day_first[place] = both[0]
                if both[1]:
                    month_first[place] = both[1]
            elif (number := _number(word)) == number:
                numbers[place] = number
            elif (folded := fold(word := word[:LONGEST_WORD])) not in self._words:
                spelled[place], solid[place] = word, folded not in _BLANKS
        if not any(spelled):
            return np.array(numbers)[codes], None
        clock = times.clocks(day_first, size)[codes]
        other = clock if month_first == day_first else times.clocks(month_first, size)[codes]
        worded = np.where(np.fromiter(map(bool, spelled), bool, size)[codes], codes, -1)
        return np.array(numbers)[codes], Words(
            worded, spelled, np.array(solid)[codes], clock, other
        )


@dataclass(frozen=True, slots=True)
class Cells:
    """Some rows of some fields. A cell holds a number, a word, or nothing."""

    names: tuple[str, ...]
    numbers: Floats  # (fields, rows); NaN where the cell holds no number
    words: dict[str, Words]
    texts: dict[str, Texts]  # the key and id fields, which are never read as numbers
    source: Ints  # each row's message, or its place in a file's batch
    place: Ints | None = None  # each row's place within an Arrow message

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: Ints | slice) -> Cells:
        return Cells(
            self.names,
            self.numbers[:, rows],
            {name: words.take(rows) for name, words in self.words.items()},
            {name: texts[rows] for name, texts in self.texts.items()},
            self.source[rows],
            None if self.place is None else self.place[rows],
        )

    def column(self, name: str | None) -> Floats:
        """A field's numbers; all NaN if these rows lack it."""
        if name not in self.names:
            return np.full(len(self), nan)
        column: Floats = self.numbers[self.names.index(name)]
        return column

    def filled(self) -> Flags:
        """(fields, rows): which cells hold a number or a solid word."""
        filled: Flags = self.numbers == self.numbers
        for name, words in self.words.items():
            filled[self.names.index(name)] |= words.solid
        return filled
