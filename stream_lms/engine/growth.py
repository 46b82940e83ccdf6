"""How one row would change the way that fields are taken."""

from __future__ import annotations

import re
from collections.abc import Container, Hashable, Iterable
from typing import Any

import numpy as np

from .batches import Caution
from .cells import Cells, fold
from .fields import HARMONICS, Field, Fields, listing, readings
from .reading import too_many_columns
from .times import DATE_AND_TIME, DAY

# A text field gets this many indicators on trust, and one more for each value that repeats.
TRUSTED_CATEGORIES = 12
_LOOKS_LIKE_AN_ID = re.compile(r"\d{4}|^(?=.*\d)\S{16}")


class Growth:
    """Nothing has changed until `changed` is given to `Fields.accept`."""

    def __init__(self, fields: Fields, row: Cells, taken: Container[Hashable]) -> None:
        self.changed: dict[str, Field] = {}
        self.missing_so_far: list[str] = []  # new features, by their past
        self.zero_so_far: list[str] = []
        self.notices: list[str] = []
        self._fields, self._job, self._taken = fields, fields.job, taken
        self._new: set[str] = set()
        self._consider(row)

    def _consider(self, row: Cells) -> None:
        """Take the fields in alphabetical order."""
        job, numeric = self._fields.job, []
        for name, filled in sorted(zip(row.names, row.filled()[:, 0].tolist(), strict=True)):
            kind = self._fields.kind(name)
            if name in (job.target, job.weight) or kind == "left out":
                continue
            if kind == "number" and name in self._fields.known:
                if not self._fields.codes(row, name)[0]:
                    continue
                changed = self._fields.known[name].copy()
                changed.kind = "category"
                self.notices.append(_mixed(name))
            elif name in self._fields.known:
                if not self._fields.news(row, name)[0]:
                    continue
                changed = self._fields.known[name].copy()
            elif filled or (kind == "category" and self._fields.news(row, name)[0]):
                changed = self._first_sight(row, name)
                numeric += [name] * (changed.kind == "number")
            else:
                continue
            if changed.kind == "time":
                self._settle_date_order(changed, name, row)
                self._add_cycles(changed, name, self._fields.clock(row, name)[0])
            elif changed.kind == "category":
                self._add_category(changed, name, row)
            self.changed[name] = changed
        if len(self._fields.known.keys() | self.changed.keys()) > job.max_columns:
            raise too_many_columns(job)
        if numeric:
            self.notices.insert(0, f"Taken as numbers: {listing(numeric)}.")

    def _first_sight(self, row: Cells, name: str) -> Field:
        kind: Any = self._fields.kind(name) or self._fields.sampled.get(name)
        if kind is None:
            kind = "number"
            if np.isnan(row.column(name)[0]):
                kind = "time" if row.words[name].is_time()[0] else "category"
        new = Field(kind)
        if kind == "number":
            bases = self._fields.bases.get(name, [])
            new.began_whole = not self._fields.declared(name) and row.column(name)[0].is_integer()
            if not bases or any(basis.keeps_column for basis in bases):
                (new.value,) = self._add([name], missing=True)
            new.expanded = self._add((n for b in bases for n in b.names(name)), missing=True)
        elif kind == "time":
            self.notices.append(f"{name!r} is taken as a time: the daily and weekly cycles it has.")
        elif spelled := self._fields.labels(row, name)[0]:
            (word,), declared = spelled, name in self._job.types
            if declared or not _LOOKS_LIKE_AN_ID.search(word):
                self.notices.append(
                    f"{name!r} is taken as a category: an indicator for each value."
                )
            if not declared and DATE_AND_TIME.match(word):
                notice = (
                    f"{name!r} looks like dates ({word!r:.40}) but is taken as text: a time "
                    "needs a year of four digits. ISO 8601, such as 2024-01-31T10:00, always works."
                )
                self.notices.append(Caution(notice))
        return new

    def _settle_date_order(self, time: Field, name: str, row: Cells) -> None:
        (by_day,), (by_month,) = readings(row, name)
        if time.first in (None, "unknown") and np.isnan(by_day) != np.isnan(by_month):
            time.first = "day" if np.isnan(by_month) else "month"
            self.notices.append(f"The dates in {name!r} have the {time.first} first.")
        elif time.first is None and abs(by_day - by_month) > 0:
            time.first = "unknown"
            notice = (
                f"The dates in {name!r} do not yet show whether the day or the month comes first. "
                "Their weekday is missing until one does, such as 13/01/2024."
            )
            self.notices.append(Caution(notice))

    def _add_cycles(self, time: Field, name: str, clock: float) -> None:
        """A cycle's features are all 0 at its start, so it can wait until a time leaves that."""

        def waves(period: str, missing: bool = False) -> list[str]:
            harmonics = range(1, HARMONICS + 1)
            names = (f"{name}:{period}_{wave}{k}" for k in harmonics for wave in ("sin", "cos"))
            return self._add(names, missing)

        if not time.day and clock % DAY > 0:
            time.day = waves("day")
        if not time.week and clock >= DAY:
            time.week = waves("week", missing=time.first is not None)

    def _add_category(self, text: Field, name: str, row: Cells) -> None:
        limit, declared = self._job.max_categories, name in self._job.types
        if not np.isnan(self._fields.stray_numbers(row, name)[0]):
            (text.value,) = self._add([name], missing=True)
            self.notices.append(_mixed(name))
            return
        (word,) = self._fields.labels(row, name)[0]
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
            self.notices.append(Caution(notice))
        elif declared or folded in text.seen_once or distinct < trusted + repeats:
            if not (declared or text.categories) and text.seen_once:
                self.notices.append(f"{name!r} is taken as a category: its values repeat.")
            text.seen_once = [other for other in text.seen_once if other != folded]
            (text.categories[folded],) = self._add([f"{name}={word}"], missing=False)
        elif len(text.seen_once) < max(limit, 64):
            text.seen_once.append(folded)
        elif text.numbers >= len(text.seen_once):  # mostly numbers, so no id
            text.seen_once = []
        else:
            text.kind, text.seen_once = "left out", []
            self.notices.append(
                f"{name!r} is left out: nearly every value is new, like an id. To keep it, use "
                f"--types and a --max-categories above {limit}."
            )

    def _add(self, names: Iterable[str], missing: bool) -> list[str]:
        added = []
        for name in names:
            while name in self._taken or name in self._new:  # a field called "a=b", say
                name += "'"
            self._new.add(name)
            added.append(name)
        (self.missing_so_far if missing else self.zero_so_far).extend(added)
        return added


def _mixed(name: str) -> str:
    return (
        f"{name!r} holds both text and numbers: its numbers are a feature of their own. "
        "--types can make it all one or the other."
    )
