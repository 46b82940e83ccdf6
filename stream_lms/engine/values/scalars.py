"""What one value means. Every path for whole columns gives what this gives for each cell."""

from __future__ import annotations

import re
import unicodedata
from datetime import date, time, timedelta
from functools import lru_cache
from math import inf, nan
from typing import Any

import msgspec
import numpy as np

from ...arrays import Floats
from . import times
from .numbers import plain_number, written_number

LONGEST_WORD = 200
MOST_REMEMBERED = 2**17
# Stands in a field's cell when the field holds an object or a list.
NESTED = "\0an object or a list"
# The word of every ISO time. Only a field that is declared a category keeps their spellings.
TIMESTAMP = "a timestamp"
# Missing among numbers and times; among categories, one like any other.
BLANKS = frozenset(
    {"-", "--", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", r"\n", NESTED}
)
# Text that can be neither a number nor a time: it starts with a letter, though not as "true",
# "inf" or "Jan 1964" do, or is a long hexadecimal id.
_ONLY_TEXT = re.compile(
    r"(?!true$|false$|inf|[a-z]{3,9}[-., ]+(?:\d|[a-z]{3,9}[-., ]+\d))[a-z]|\d*[acdf][-\da-f]{8}",
    re.IGNORECASE | re.ASCII,
)


class Word(msgspec.Struct, gc=False):
    """A cell that is more than a plain number, with each way to read it. NaN where it has none.

    `4K` is a word and a number, and 1706695200 in a field called `ts` is a number and a time.
    The field's type chooses among them.
    """

    text: str
    folded: str
    solid: bool  # there is text, and it is not like "n/a"
    number: float = nan
    time: float = nan  # seconds since 1970 on the clock as written; 01/02/2024 is in February
    time_month_first: float = nan
    only_text: bool = False  # if so, it is solid and has no other reading

    def is_time(self) -> bool:
        return self.time == self.time or self.time_month_first == self.time_month_first


Cell = float | Word  # NaN is missing


def fold(word: str) -> str:
    """The form in which two spellings of one category are equal."""
    if not word.isascii():
        word = unicodedata.normalize("NFKC", word)
    return " ".join(word.casefold().split()).removesuffix(".")


def as_json(value: Any) -> Any:
    """The text, number, boolean or None that JSON would hold for a scalar."""
    if isinstance(value, str | float | int | None):
        return value
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


class Scalars(dict[str, Cell]):
    """Reads values under `--missing` and `--time-format`. Indexed by text, it remembers words."""

    def __init__(self, markers: tuple[str, ...], time_format: str | None) -> None:
        self.missing_numbers = {n for n in map(plain_number, markers) if n == n}
        self._missing_words = {"", *map(fold, markers)}
        self.all_unix = time_format == times.UNIX
        self.pattern = times.Pattern(time_format) if time_format and not self.all_unix else None
        # Whether a column of ISO times can be parsed as a whole.
        self.iso_is_plain = not self.pattern and all(m[4:5] != "-" for m in markers)

    def __missing__(self, text: str) -> Cell:
        word = text.strip()
        if not self.iso_is_plain and fold(word) in self._missing_words:
            return nan
        only_text = not self.pattern and _ONLY_TEXT.match(word) is not None
        if not only_text and (cell := self._number_or_time(word)) is not None:
            return cell
        cell = self._word(word[:LONGEST_WORD], only_text)
        if len(text) <= LONGEST_WORD:
            if len(self) >= MOST_REMEMBERED:
                self.clear()
            self[text] = cell
        return cell

    def _number_or_time(self, text: str) -> Cell | None:
        """As programs write them. They seldom repeat, so they are not remembered."""
        time = nan if self.pattern else times.read_iso(text)
        if time != time:
            if (number := plain_number(text)) == number:
                return self.number(number)
            if self.pattern and (time := self.pattern.read(text)) != time:
                time = times.read_iso(text)
        return Word(TIMESTAMP, TIMESTAMP, True, nan, time, time) if time == time else None

    def _word(self, text: str, only_text: bool) -> Cell:
        folded = fold(text)
        if folded in self._missing_words:
            return nan
        folded = text if folded == text else folded  # so that the two share their memory
        solid = folded not in BLANKS
        if only_text:
            return Word(text, folded, solid, nan, nan, nan, solid)
        number = written_number(text)
        if number in self.missing_numbers:
            return nan
        return Word(text, folded, solid, number + 0.0, *times.read_written(text))

    def number(self, value: float) -> float:
        try:
            number = value + 0.0  # -0.0 becomes 0.0: not every format keeps the sign
        except OverflowError:
            return inf
        return nan if number in self.missing_numbers else number

    def read(self, value: Any) -> Cell:
        """A JSON scalar."""
        if isinstance(value, str):
            return self[value]
        return nan if value is None else float(self.number(value))

    def time_of(self, number: float, name: str, declared: bool) -> float:
        """The time that a number stands for in a field that may hold times, or NaN."""
        time = self.pattern.read_number(number) if self.pattern and self.pattern.digits else nan
        if time != time and not self.all_unix and times.may_be_compact(number):
            time = times.read_compact(number, name)
        if time != time and times.is_unix(
            unix := times.unix_seconds(number), declared or self.all_unix
        ):
            return float(unix)
        return time

    def times_of(self, numbers: Floats, name: str, declared: bool) -> Floats:
        """The same for a column. Only what may be more than Unix time is read singly."""
        unix = times.unix_seconds(numbers)
        time = np.where(times.is_unix(unix, declared or self.all_unix), unix, nan)
        singly = numbers == numbers if self.pattern else times.may_be_compact(numbers)
        distinct, codes = np.unique(numbers[singly], return_inverse=True)
        time[singly] = np.array([self.time_of(n, name, declared) for n in distinct.tolist()])[codes]
        return time


@lru_cache(maxsize=4)
def shared_scalars(markers: tuple[str, ...], time_format: str | None) -> Scalars:
    """One memory of words for all the engines of a run."""
    return Scalars(markers, time_format)
