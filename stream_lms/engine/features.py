"""Checks cells against the fields' types, and turns them into a matrix of features."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from math import nan, tau

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..basis.columns import Powers
from ..estimators.frames import largest
from ..kernels.core import LARGEST
from .cells import NESTED, Cells, fold
from .fields import HARMONICS, Field, Fields
from .times import DAY

Faults = dict[int, tuple[str, str]]  # a row's reason and detail


def _waves(turns: Floats) -> Floats:
    """sin and cos - 1 of each harmonic, which are all 0 at the start of the cycle."""
    angles = np.outer(np.arange(1, HARMONICS + 1), tau * turns)
    return np.stack([np.sin(angles), np.cos(angles) - 1.0], axis=1).reshape(2 * HARMONICS, -1)


# Three harmonics of seven whole days can give each day its own level.
_WEEKDAYS = _waves(np.append(np.arange(7.0), nan) / 7)


class Plan:
    """Where each of some fields goes. It holds until the fields or their types change."""

    def __init__(
        self, fields: Fields, names: tuple[str, ...], positions: Mapping[Hashable, int]
    ) -> None:
        self.fields, self.names, self.version = fields, names, fields.version
        self._positions = positions
        job, known = fields.job, fields.known
        self._place = place = {name: at for at, name in enumerate(names)}
        inputs = [name for name in names if name not in (job.target, job.weight)]
        self._undecided = [place[name] for name in inputs if name not in known]
        self._decided = [place[n] for n in inputs if n in known and known[n].kind != "left out"]
        self._changeable = [n for n in inputs if fields.kind(n) == "category"]
        self._changeable += [n for n in inputs if n in known and known[n].kind == "time"]
        self._times = [name for name in inputs if fields.kind(name) == "time"]
        plain = [n for n in inputs if n in known and known[n].kind == "number"]
        plain = [name for name in plain if known[name].value is not None]
        self._sources = np.array([place[name] for name in plain], np.int64)
        self._targets = np.array([positions[known[name].value] for name in plain], np.int64)
        self._made = {
            name: made for name, made in known.items() if made.kind != "number" or made.expanded
        }
        self._bounds = np.array([self._bound(name) for name in names]).reshape(-1, 1)

    def _bound(self, name: str) -> float:
        kind, known = self.fields.kind(name), self.fields.known.get(name)
        if kind == "left out" or (kind == "category" and (known is None or known.value is None)):
            return np.inf
        powers = [b.width + 1 for b in self.fields.bases.get(name, ()) if isinstance(b, Powers)]
        return float(LARGEST ** (1 / max(powers)) / 2) if powers else LARGEST

    def faults(self, cells: Cells, exempt: Flags | None = None) -> Faults:
        """The rows to reject. Of an `exempt` row, a late label, only the target is looked at."""
        found: list[tuple[str, Flags, str, str]] = []
        job, numbers = self.fields.job, cells.numbers
        if largest(numbers) > self._bounds.min(initial=np.inf):
            beyond = np.abs(numbers) > self._bounds
            for at in np.flatnonzero(beyond.any(axis=1)).tolist():
                rule = f"is not within ±{self._bounds[at, 0]:.3g}"
                found.append((self.names[at], beyond[at], "out_of_range", rule))
        if job.weight in self._place:
            found.append((job.weight, cells.column(job.weight) < 0, "out_of_range", "is negative"))
        if job.target_range:
            (low, high), y = job.target_range, cells.column(job.target)
            rule = f"is outside --target-range {low:g},{high:g}"
            found.append((job.target, (y < low) | (y > high), "target_out_of_range", rule))
        for name, words in cells.words.items():
            kind = self.fields.kind(name)
            if kind not in ("number", "time"):
                continue
            if kind == "time":
                wrong = words.solid & np.isnan(self.fields.clock(cells, name))
            else:
                wrong = words.solid & ~self.fields.codes(cells, name)
            if NESTED in words.spelled:
                wrong |= words.codes == words.spelled.index(NESTED)
            hint = (
                ""
                if self.fields.declared(name)
                else ", as its first value was (--types can make it a category)"
            )
            found.append((name, wrong, f"not_a_{kind}", f"is not a {kind}{hint}"))
        for name in self._times:
            if name not in job.types:
                found.append((name, ~np.isnan(cells.column(name)), "not_a_time", "is not a time"))
        faults: Faults = {}
        for name, wrong, reason, rule in sorted(found, key=lambda item: item[0]):
            if exempt is not None and name != job.target:
                wrong = wrong & ~exempt
            for row in np.flatnonzero(wrong).tolist():
                faults.setdefault(row, (reason, f"{name!r}: {self._show(cells, name, row)} {rule}"))
        return faults

    def _show(self, cells: Cells, name: str, row: int) -> str:
        words = cells.words.get(name)
        if words is None or words.codes[row] < 0:
            return f"{cells.numbers[self._place[name], row]:g}"
        word = words.spelled[words.codes[row]]
        return word[1:] if word == NESTED else f"{word!r:.60}"

    def bare(self, cells: Cells, labels_are_late: bool) -> Flags:
        """The rows with too few features to be events.

        Once labels are known to come late, one may bring a field, such as a time.
        """
        in_use = self.fields.in_use
        counts = cells.filled()[self._decided if in_use else self._undecided].sum(axis=0)
        bare: Flags = counts <= (1 if labels_are_late and in_use > 2 else 0)
        return bare

    def news(self, cells: Cells) -> Flags:
        """The rows that would change how some field is taken."""
        news = np.zeros(len(cells), bool)
        if self._undecided:
            news |= cells.filled()[self._undecided].any(axis=0)
        for name in self._changeable:
            news |= self.fields.news(cells, name)
        for name in cells.words:
            news |= self.fields.codes(cells, name)
        return news

    def missing_values(self, cells: Cells) -> int:
        filled = cells.filled()
        for name, words in cells.words.items():
            if self.fields.kind(name) == "category":
                filled[self._place[name]] |= words.codes >= 0
        return self.fields.in_use * len(cells) - int(np.count_nonzero(filled[self._decided]))

    def matrix(self, cells: Cells, slots: Ints | None, learn: bool = True) -> Floats:
        """(rows, features), with NaN for what is missing. `learn` lets lags and spans move."""
        block = np.empty((len(self._positions), len(cells)))
        block[np.delete(np.arange(len(block)), self._targets)] = nan
        # A row at a time: indexing with both lists would copy twice.
        for source, target in zip(self._sources, self._targets, strict=True):
            block[target] = cells.numbers[source]
        for name, made in self._made.items():
            if made.kind == "number":
                bases, values = self.fields.bases[name], cells.column(name)
                expanded = np.hstack([basis.expand(values, slots, learn) for basis in bases])
                block[self._rows(made.expanded)] = expanded.T
            elif made.kind == "time":
                self._fill_cycles(block, made, self.fields.clock(cells, name))
            elif made.kind == "category":
                self._fill_indicators(block, made, cells, name)
            else:
                block[self._rows(made.features())] = 0.0
        return block.T

    def _rows(self, features: list[str] | list[Hashable]) -> list[int]:
        return [self._positions[name] for name in features]

    def _fill_cycles(self, block: Floats, time: Field, clock: Floats) -> None:
        if time.day:
            distinct, inverse = np.unique(clock % DAY, return_inverse=True)
            block[self._rows(time.day)] = _waves(distinct / DAY)[:, inverse]
        if time.week:
            weekday = np.where(clock >= 0, np.floor(clock / DAY) % 7, 7).astype(np.int64)
            block[self._rows(time.week)] = _WEEKDAYS[:, weekday]

    def _fill_indicators(self, block: Floats, text: Field, cells: Cells, name: str) -> None:
        spelled, codes = self.fields.labels(cells, name)
        numbers = self.fields.stray_numbers(cells, name)
        if text.value is not None:
            block[self._positions[text.value]] = numbers
        absent = (codes < 0) & np.isnan(numbers)
        block[self._rows(list(text.categories.values()))] = np.where(absent, nan, 0.0)
        features = (text.categories.get(fold(word)) for word in spelled)
        lit = np.array([*(self._positions.get(feature, -1) for feature in features), -1])[codes]
        rows = np.flatnonzero(lit >= 0)
        block[lit[rows], rows] = 1.0
