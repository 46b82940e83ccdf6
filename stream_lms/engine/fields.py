"""How each field is taken. A decision depends on the rows before it, never on their batching."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

import msgspec
import numpy as np

from ..arrays import Flags, Floats
from ..basis import ColumnBasis, parse
from ..basis.columns import History
from ..errors import UserError
from ..kernels.core import LARGEST
from .cells import NESTED, Cells, Words, fold
from .job import Job
from .times import DAY

HARMONICS = 3
# A12 or 3f9c, but neither a word nor a number with its unit.
_CODE = re.compile(r"\d*[A-Za-z][A-Za-z_-]*\d[\w-]*")


class Field(msgspec.Struct, omit_defaults=True):
    """One field's type, and the names of the features made from it."""

    kind: Literal["number", "category", "time", "left out"]
    value: Any = None  # the number itself, which a category has too once it has held a number
    expanded: list[str] = []
    day: list[str] = []
    week: list[str] = []
    categories: dict[str, str] = {}  # by folded spelling
    seen_once: list[str] = []  # values that get an indicator if they come again
    count: int = 0  # words seen, up to as many as a decision needs
    numbers: int = 0  # the same for the numbers in a category
    overflowed: bool = False
    began_whole: bool = False  # a number that may yet turn out to be a code
    first: Literal["day", "month", "unknown"] | None = None  # in dates such as 01/02/2024

    def copy(self) -> Field:
        return msgspec.structs.replace(
            self, categories=dict(self.categories), seen_once=list(self.seen_once)
        )

    def features(self) -> list[Hashable]:
        value = [] if self.value is None else [self.value]
        return [*value, *self.expanded, *self.day, *self.week, *self.categories.values()]

    def describe(self) -> str:
        if self.kind == "number":
            return "a number" + (
                f", with {len(self.expanded)} basis features" * bool(self.expanded)
            )
        if self.kind == "time":
            cycles = ["daily"] * bool(self.day) + ["weekly"] * bool(self.week)
            return f"a time, as {' and '.join(cycles) or 'no'} cycles"
        if self.kind == "category":
            return f"a category, as {len(self.categories)} indicators"
        return "left out: nearly every value is new, like an id"


class Fields:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.known: dict[str, Field] = {}
        self.sampled: Mapping[str, str] = {}  # see `Rows.kinds`
        self.in_use = 0  # fields that are not left out
        self.version = 0
        self.bases: dict[str, list[ColumnBasis]] = {
            name: [parse(spec) for spec in job.basis[name].split("+")] for name in sorted(job.basis)
        }
        if not all(isinstance(basis, History) for basis in self.bases.get(job.target, ())):
            raise UserError("The only basis for the target is lags: any other would leak it.")
        for name in self.bases:
            if job.types.get(name, "number") != "number":
                raise UserError(
                    f"A basis needs numbers, and --types makes {name!r} something else."
                )

    def declared(self, name: str) -> str | None:
        numeric = name in self.bases or name in (self.job.target, self.job.weight)
        return "number" if numeric else self.job.types.get(name)

    def kind(self, name: str) -> str | None:
        """None while the field has had no value."""
        if name in self.known:
            return self.known[name].kind
        return self.declared(name) or ("time" if self.sampled.get(name) == "time" else None)

    def expect(self, sampled: Mapping[str, str]) -> None:
        if sampled != self.sampled:
            self.sampled = sampled
            self.version += 1

    def accept(self, fields: dict[str, Field]) -> None:
        self.known |= fields
        self.in_use = sum(known.kind != "left out" for known in self.known.values())
        self.version += 1

    def resume(self, stored: dict[str, Field]) -> None:
        """Take stored fields, of which some may have been declared categories since."""
        for name, known in stored.items():
            known.began_whole &= not self.declared(name)
            if self.declared(name) == "category":
                known.kind = "category"
        self.accept(stored)

    def clock(self, cells: Cells, name: str) -> Floats:
        """Seconds since Monday 00:00, or up to a day before it where the weekday is in doubt.

        A declared time may be Unix seconds or milliseconds.
        """
        by_day, by_month = readings(cells, name)
        first = self.known[name].first if name in self.known else None
        if first in ("day", "month"):
            clock = by_day if first == "day" else by_month
        else:
            clock = np.fmax(by_day, by_month)
            doubtful = np.abs(by_day - by_month) > 0
            clock[doubtful] = clock[doubtful] % DAY - DAY
        if name not in self.job.types:
            return clock
        unix = np.clip(cells.column(name), -LARGEST, LARGEST)
        seconds = np.where(np.abs(unix) < 1e11, unix, unix / 1000)
        return np.where(np.isnan(unix), clock, (seconds + 3 * DAY) % (7 * DAY))

    def labels(self, cells: Cells, name: str) -> tuple[list[str], Any]:
        """A category field's distinct spellings in these rows, and each row's index or -1."""
        words = cells.words.get(name)
        spelled, codes = ([], np.full(len(cells), -1)) if words is None else _in_use(words)
        if name in self.job.types:
            numbers = cells.column(name)
            rows = np.flatnonzero(numbers == numbers)
            distinct, inverse = np.unique(numbers[rows], return_inverse=True)
            codes[rows] = inverse + len(spelled)
            spelled += [repr(number).removesuffix(".0") for number in distinct.tolist()]
        return spelled, codes

    def codes(self, cells: Cells, name: str) -> Flags:
        """The rows that show a field of whole numbers to hold codes: 101, then A12."""
        known, words = self.known.get(name), cells.words.get(name)
        if not (known and known.kind == "number" and known.began_whole and words):
            return np.zeros(len(cells), bool)
        spelled, index = _in_use(words)
        found: Flags = np.array([*map(_CODE.fullmatch, spelled), None], bool)[index]
        return found

    def stray_numbers(self, cells: Cells, name: str) -> Floats:
        """The numbers in a field that was found, not declared, to be a category."""
        numbers = cells.column(name)
        return np.where(
            (np.abs(numbers) <= LARGEST) & (name not in self.job.types), numbers, np.nan
        )

    def news(self, cells: Cells, name: str) -> Flags:
        """The rows that would change how a category or a time is taken."""
        known = self.known.get(name) or Field("category")
        news = np.zeros(len(cells), bool)
        if known.kind == "time":
            clock = self.clock(cells, name)
            if not known.day:
                news |= clock % DAY > 0
            if not known.week:
                news |= clock >= DAY
            if known.first in (None, "unknown"):
                by_day, by_month = readings(cells, name)
                news |= np.isnan(by_day) != np.isnan(by_month)
                news |= (clock < 0) & (known.first is None)
            return news
        if not known.overflowed or len(known.categories) < self.job.max_categories:
            spelled, codes = self.labels(cells, name)
            new = [fold(word) not in known.categories for word in spelled]
            news |= np.array([*new, False])[codes]
        if known.value is None:
            news |= ~np.isnan(self.stray_numbers(cells, name))
        return news

    def count(self, cells: Cells, teaching: Flags) -> None:
        enough = 4 * max(self.job.max_categories, 64)
        for name in cells.names:
            known = self.known.get(name)
            if known is None or known.kind != "category":
                continue
            if known.count < enough and name in cells.words:
                words = np.count_nonzero(teaching & (cells.words[name].codes >= 0))
                known.count = min(known.count + int(words), enough)
            if known.numbers < enough and known.value is not None:
                numbers = np.count_nonzero(teaching & ~np.isnan(cells.column(name)))
                known.numbers = min(known.numbers + int(numbers), enough)

    def retired(self) -> set[Hashable]:
        """Features of fields that were left out later. They are always 0, and are not shown."""
        left_out = (known for known in self.known.values() if known.kind == "left out")
        return {name for known in left_out for name in known.features()}


def readings(cells: Cells, name: str) -> tuple[Floats, Floats]:
    """A field's times if days come before months, and if they come after."""
    if words := cells.words.get(name):
        return words.clock, words.month_first
    nothing = np.full(len(cells), np.nan)
    return nothing, nothing


def _in_use(words: Words) -> tuple[list[str], Any]:
    used = np.zeros(len(words.spelled) + 1, bool)
    used[words.codes] = True
    kept = [code for code in np.flatnonzero(used[:-1]).tolist() if words.spelled[code] != NESTED]
    renumbered = np.full(len(used), -1)
    renumbered[kept] = np.arange(len(kept))
    return [words.spelled[code] for code in kept], renumbered[words.codes]


def listing(names: Iterable[Any], most: int = 30) -> str:
    shown = list(names)
    more = f" and {len(shown) - most:,} more" * (len(shown) > most)
    return ", ".join(map(repr, shown[:most])) + more
