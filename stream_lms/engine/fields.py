"""How each field is taken. A decision depends on the rows before it, never on their batching."""

from __future__ import annotations

import copy
import re
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np

from ..arrays import Flags, Floats
from ..basis import ColumnBasis, parse
from ..basis.columns import History
from ..errors import UserError
from ..kernels.core import LARGEST
from .batches import Caution
from .cells import DAY, NESTED, Cells, Words, fold
from .job import Job
from .reading import too_many_columns

HARMONICS = 3
# A text field gets this many indicators on trust, and one more for each value that repeats.
TRUSTED_CATEGORIES = 12
_LOOKS_LIKE_AN_ID = re.compile(r"\d{4}|^(?=.*\d)\S{16}")
_LOOKS_LIKE_A_DATE = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{4})\b"
)


class Field(msgspec.Struct, omit_defaults=True):
    """One field's type, and the names of the features made from it."""

    kind: Literal["number", "category", "time", "left out"]
    value: Any = None  # the number itself, which a category has too once it has held a number
    expanded: list[str] = []
    day: list[str] = []
    week: list[str] = []
    categories: dict[str, str] = {}  # by folded spelling
    seen_once: list[str] = []  # values that get an indicator if they come again
    count: int = 0  # values seen, up to as many as a decision needs
    overflowed: bool = False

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


@dataclass(slots=True)
class Growth:
    """What one row would change. Nothing has changed until `Fields.accept`."""

    taken: Container[Hashable]
    fields: dict[str, Field] = field(default_factory=dict)
    missing_so_far: list[str] = field(default_factory=list)  # new features, by their past
    zero_so_far: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    _new: set[str] = field(default_factory=set)

    def add(self, names: Iterable[str], missing: bool) -> list[str]:
        added = []
        for name in names:
            while name in self.taken or name in self._new:  # a field called "a=b", say
                name += "'"
            self._new.add(name)
            added.append(name)
        (self.missing_so_far if missing else self.zero_so_far).extend(added)
        return added


class Fields:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.known: dict[str, Field] = {}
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
        return self.known[name].kind if name in self.known else self.declared(name)

    def accept(self, fields: dict[str, Field]) -> None:
        self.known |= fields
        self.in_use = sum(known.kind != "left out" for known in self.known.values())
        self.version += 1

    def resume(self, stored: dict[str, Field]) -> None:
        """Take stored fields, of which some may have been declared categories since."""
        for name, known in stored.items():
            if self.declared(name) == "category":
                known.kind = "category"
        self.accept(stored)

    def clock(self, cells: Cells, name: str) -> Floats:
        """Seconds since Monday 00:00. A declared time may be Unix seconds or milliseconds."""
        clock = cells.words[name].clock if name in cells.words else np.full(len(cells), np.nan)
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
        for name, words in cells.words.items():
            if (
                (known := self.known.get(name))
                and known.kind == "category"
                and known.count < enough
            ):
                seen = np.count_nonzero(teaching & (words.codes >= 0))
                known.count = min(known.count + int(seen), enough)

    def propose(self, row: Cells, taken: Container[Hashable]) -> Growth:
        """The changes that one row asks for, with the fields in alphabetical order."""
        growth, job, numeric = Growth(taken), self.job, []
        for name, filled in sorted(zip(row.names, row.filled()[:, 0].tolist(), strict=True)):
            kind = self.kind(name)
            if name in (job.target, job.weight) or kind == "left out":
                continue
            if name in self.known:
                if kind == "number" or not self.news(row, name)[0]:
                    continue
                changed = copy.deepcopy(self.known[name])
            elif filled or (kind == "category" and self.news(row, name)[0]):
                changed = self._first_sight(row, name, growth)
                numeric += [name] * (changed.kind == "number")
            else:
                continue
            if changed.kind == "time":
                self._add_cycles(changed, name, self.clock(row, name)[0], growth)
            elif changed.kind == "category":
                self._add_category(changed, name, row, growth)
            growth.fields[name] = changed
        if len(self.known.keys() | growth.fields.keys()) > job.max_columns:
            raise too_many_columns(job)
        if numeric:
            growth.notices.insert(0, f"Taken as numbers: {listing(numeric)}.")
        return growth

    def _first_sight(self, row: Cells, name: str, growth: Growth) -> Field:
        kind: Any = self.declared(name)
        if kind is None:
            kind = "number"
            if np.isnan(row.column(name)[0]):
                kind = "category" if np.isnan(row.words[name].clock[0]) else "time"
        new = Field(kind)
        if kind == "number":
            bases = self.bases.get(name, [])
            if not bases or any(basis.keeps_column for basis in bases):
                (new.value,) = growth.add([name], missing=True)
            new.expanded = growth.add((n for b in bases for n in b.names(name)), missing=True)
        elif kind == "time":
            growth.notices.append(
                f"{name!r} is taken as a time: the daily and weekly cycles it has."
            )
        else:
            (word,), declared = self.labels(row, name)[0], name in self.job.types
            if declared or not _LOOKS_LIKE_AN_ID.search(word):
                growth.notices.append(
                    f"{name!r} is taken as a category: an indicator for each value."
                )
            if not declared and _LOOKS_LIKE_A_DATE.match(word):
                notice = (
                    f"{name!r} looks like dates ({word!r:.40}) but is text: only ISO 8601, "
                    "such as 2024-01-31T10:00, is read as a time."
                )
                growth.notices.append(Caution(notice))
        return new

    def _add_cycles(self, time: Field, name: str, clock: float, growth: Growth) -> None:
        """A cycle's features are all 0 at its start, so it can wait until a time leaves that."""

        def waves(period: str) -> list[str]:
            harmonics = range(1, HARMONICS + 1)
            names = (f"{name}:{period}_{wave}{k}" for k in harmonics for wave in ("sin", "cos"))
            return growth.add(names, missing=False)

        if not time.day and clock % DAY > 0:
            time.day = waves("day")
        if not time.week and clock >= DAY:
            time.week = waves("week")

    def _add_category(self, text: Field, name: str, row: Cells, growth: Growth) -> None:
        limit, declared = self.job.max_categories, name in self.job.types
        if not np.isnan(self.stray_numbers(row, name)[0]):
            (text.value,) = growth.add([name], missing=True)
            growth.notices.append(
                f"{name!r} holds both text and numbers: its numbers are a feature of their own. "
                "--types can make it all one or the other."
            )
            return
        (word,) = self.labels(row, name)[0]
        folded = fold(word)
        distinct = len(text.categories) + len(text.seen_once)
        trusted = 0 if _LOOKS_LIKE_AN_ID.search(word) else TRUSTED_CATEGORIES
        repeats = text.count - distinct
        if len(text.categories) >= limit:
            text.overflowed = True
            notice = (
                f"{name!r} has more values than --max-categories {limit}: rows with further ones "
                "are learned without an indicator."
            )
            growth.notices.append(Caution(notice))
        elif declared or folded in text.seen_once or distinct < trusted + repeats:
            if not (declared or text.categories) and text.seen_once:
                growth.notices.append(f"{name!r} is taken as a category: its values repeat.")
            text.seen_once = [other for other in text.seen_once if other != folded]
            (text.categories[folded],) = growth.add([f"{name}={word}"], missing=False)
        elif len(text.seen_once) < max(limit, 64):
            text.seen_once.append(folded)
        else:
            text.kind, text.seen_once = "left out", []
            growth.notices.append(
                f"{name!r} is left out: nearly every value is new, like an id. To keep it, use "
                f"--types and a --max-categories above {limit}."
            )

    def retired(self) -> set[Hashable]:
        """Features of fields that were left out later. They are always 0, and are not shown."""
        left_out = (known for known in self.known.values() if known.kind == "left out")
        return {name for known in left_out for name in known.features()}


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
