"""Decoded values in one form, whether they came from a file or from messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import nan
from operator import attrgetter
from typing import Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...estimators.keyed import key_text
from ..batches import Texts
from .scalars import NESTED, TIMESTAMP, Cell, Word

# Rows times fields in one `Cells`, so that rows with no field in common stay small.
MOST_CELLS = 2**19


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


@dataclass(frozen=True, slots=True)
class Words:
    """The words and times of one field."""

    codes: Ints  # an index into `spelled` and `folded` for each row; -1 where there is no word
    spelled: list[str]
    folded: list[str]
    solid: Flags  # the row has a word, and not one like "n/a"
    time: Floats
    time_month_first: Floats

    @classmethod
    def of_timestamps(cls, time: Floats) -> Words:
        known = time == time
        return cls(known - 1, [TIMESTAMP], [TIMESTAMP], known, time, time)

    @classmethod
    def none(cls, rows: int) -> Words:
        return cls.of_timestamps(np.full(rows, nan))

    def is_time(self) -> Flags:
        return ~(np.isnan(self.time) & np.isnan(self.time_month_first))

    def take(self, rows: Ints | slice) -> Words:
        return Words(
            self.codes[rows],
            self.spelled,
            self.folded,
            self.solid[rows],
            self.time[rows],
            self.time_month_first[rows],
        )


Column = tuple[Floats | float, Words | None]  # a field's numbers, and its words if it has any


def column_of(distinct: list[Cell], codes: Ints) -> Column:
    """A column given as indices into its distinct cells, with -1 for null."""
    kinds = set(map(type, distinct))
    if Word not in kinds:
        return np.array([*distinct, nan])[codes], None
    words: Any = distinct
    if float in kinds:
        words = [cell if type(cell) is Word else Word("", "", False, cell) for cell in words]

    spelled, folded = (list(map(attrgetter(form), words)) for form in ("text", "folded"))
    if all(map(attrgetter("only_text"), words)):
        never = np.full(len(codes), nan)
        return nan, Words(codes, spelled, folded, codes >= 0, never, never)

    def spread(reading: str, null: float | bool) -> Any:
        return np.array([*map(attrgetter(reading), words), null])[codes]

    worded = codes
    if "" in spelled:
        worded = np.where(np.array([*map(bool, spelled), False])[codes], codes, -1)
    times = spread("time", nan), spread("time_month_first", nan)
    return spread("number", nan), Words(worded, spelled, folded, spread("solid", False), *times)


@dataclass(frozen=True, slots=True)
class Cells:
    """Some rows of some fields. A cell has the readings that a `Word` has."""

    names: tuple[str, ...]
    numbers: Floats  # (fields, rows); NaN where the cell holds no number
    words: dict[str, Words]
    texts: dict[str, Texts]  # the key and id fields, which are never read as numbers
    source: Ints  # each row's message, or its place in a file's batch
    place: Ints | None = None  # each row's place within a message of many rows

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


def in_order(parts: Sequence[Cells]) -> Iterator[Cells]:
    """The rows of all the parts in the order of their messages, as one if that is not too large."""
    if len(parts) < 2:
        yield from parts
        return
    starts = np.cumsum([0, *map(len, parts)])
    order = np.argsort(np.concatenate([part.source for part in parts]), kind="stable")
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    if len(names) * len(order) <= 8 * MOST_CELLS:
        yield _joined(parts, names).take(order)
        return
    owners = np.searchsorted(starts, order, side="right") - 1
    for run in np.split(np.arange(len(order)), np.flatnonzero(np.diff(owners)) + 1):
        yield parts[owners[run[0]]].take(order[run] - starts[owners[run[0]]])


def _joined(parts: Sequence[Cells], names: tuple[str, ...]) -> Cells:
    """One after another."""
    source = np.concatenate([part.source for part in parts])
    numbers, start = np.full((len(names), len(source)), nan), 0
    places = {name: place for place, name in enumerate(names)}
    for part in parts:
        numbers[[places[name] for name in part.names], start : start + len(part)] = part.numbers
        start += len(part)
    words = {
        name: _joined_words([p.words.get(name) or Words.none(len(p)) for p in parts])
        for name in names
        if any(name in part.words for part in parts)
    }
    texts = {
        name: np.concatenate([p.texts.get(name, np.full(len(p), None, object)) for p in parts])
        for name in {name for part in parts for name in part.texts}
    }
    place = None
    if any(part.place is not None for part in parts):
        place = np.concatenate([0 * p.source if p.place is None else p.place for p in parts])
    return Cells(names, numbers, words, texts, source, place)


def _joined_words(parts: Sequence[Words]) -> Words:
    folded = {s: f for part in parts for s, f in zip(part.spelled, part.folded, strict=True)}
    index = {text: code for code, text in enumerate(folded)}
    codes = [np.array([*map(index.__getitem__, part.spelled), -1])[part.codes] for part in parts]
    readings = zip(*((part.solid, part.time, part.time_month_first) for part in parts), strict=True)
    return Words(
        np.concatenate(codes), list(folded), list(folded.values()), *map(np.concatenate, readings)
    )
