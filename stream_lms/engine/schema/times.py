"""A field's times, as daily and weekly cycles."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache, lru_cache, partial
from math import isnan, nan
from typing import Any

import msgspec
import numpy as np

from ...arrays import Flags, Floats, Ints
from ...basis.columns import Harmonics
from ..values import DAY, Word, Words
from .column import Cell, Change, Column, ColumnCells, number_in

HARMONICS = 3  # of seven whole days, three can give each day its own level
WIDTH = 2 * HARMONICS
NO_WEEKDAY = 7
_COARSE = 2.0**18  # adding it leaves 34 binary places
_AT_THE_START, _NO_SLOTS = np.tile([0.0, 1.0], HARMONICS), np.zeros(0, np.int64)


def _waves(values: Floats, period: float) -> Floats:
    """sin and cos - 1 of each harmonic, which are all 0 at the start of the cycle."""
    waves = np.empty((len(values), WIDTH))
    Harmonics(period, HARMONICS).fill(values, _NO_SLOTS, False, waves)
    # Rounded, or a model with few rows would take sin(π) and sin(2π) for two values.
    waves += _COARSE - _AT_THE_START
    waves -= _COARSE
    return waves


def _has_ten_digits(number: Any) -> Any:
    return (number >= 1e9) & (number < 1e10)


@cache
def _weekdays() -> Floats:
    return _waves(np.append(np.arange(7.0), nan), 7)


@cache
def _week_waves(weekday: int) -> list[float]:
    return _weekdays()[weekday].tolist()  # type: ignore[no-any-return]


@lru_cache(maxsize=2**12)
def _day_waves(second: float) -> list[float]:
    return _waves(np.array([second]), DAY).tolist()[0]  # type: ignore[no-any-return]


class Time(Column, tag="time"):
    """A cycle's features are all 0 at its start, so they wait until a time leaves it."""

    kind = "time"

    day: list[str] = msgspec.field(default_factory=list)
    week: list[str] = msgspec.field(default_factory=list)
    first: str | None = None  # "day", "month" or "unknown", in dates such as 01/02/2024
    unix: bool = False  # it began in Unix seconds, so 2024013110 is no date and hour

    def begin(self) -> None:
        self.first = self.model.date_orders.get(self.field)
        notice = f"{self.field!r} is taken as a time: the daily and weekly cycles it has."
        self.model.notices.say("time " + self.field, notice)

    def features(self) -> list[Hashable]:
        return [*self.day, *self.week]

    def describe(self) -> str:
        cycles = ["daily"] * bool(self.day) + ["weekly"] * bool(self.week)
        return f"a time, as {' and '.join(cycles) or 'no'} cycles"

    def _readings(self, cell: Any) -> tuple[Any, Any]:
        """The two readings of a `Word` or of `Words`; the same once the order is known."""
        by_day, by_month = cell.time, cell.time_month_first
        return (
            by_month if self.first == "month" else by_day,
            by_day if self.first == "day" else by_month,
        )

    def reads(self, cell: Cell) -> bool:
        return isinstance(cell, Word) and not all(map(isnan, self._readings(cell)))

    def reads_rows(self, numbers: Floats, words: Words | None) -> Flags:
        if words is None:
            return np.zeros(len(numbers), bool)
        return ~np.isnan(np.fmax(*self._readings(words)))  # type: ignore[no-any-return]

    def _clock(self, cell: Cell) -> tuple[float, int]:
        """The second of the day, and the day of the week."""
        one, other = self._readings(cell)
        time, number = other if isnan(one) else one, number_in(cell)
        days, second = divmod(number if self.unix and _has_ten_digits(number) else time, DAY)
        # 1970 began on a Thursday.
        return second, NO_WEEKDAY if abs(one - other) > 0 else int((days + 3) % 7)

    def _clocks(self, cells: ColumnCells) -> tuple[Floats, Ints]:
        if cells.words is None:
            return np.full(len(cells.own), nan), np.full(len(cells.own), NO_WEEKDAY)
        one, other = self._readings(cells.words)
        time = np.fmax(one, other)
        if self.unix:
            time = np.where(_has_ten_digits(cells.numbers), cells.numbers, time)
        time = np.where(cells.own, time, nan)
        days = np.floor(np.floor(time) / DAY)  # as exact as `divmod`, and several times as fast
        weekdays = days + 3 - 7 * np.floor((days + 3) / 7)
        sure = cells.own & ~(np.abs(one - other) > 0)
        return time - DAY * days, np.where(sure, weekdays, NO_WEEKDAY).astype(np.int64)

    def values_of(self, cell: Cell | None, slot: int, learn: bool) -> list[float]:
        if cell is None:
            return [nan] * (len(self.day) + len(self.week))
        second, weekday = self._clock(cell)
        return _day_waves(second) * bool(self.day) + _week_waves(weekday) * bool(self.week)

    def fill(self, cells: ColumnCells, slots: Ints | None, learn: bool, out: Floats) -> None:
        seconds, weekdays = self._clocks(cells)
        if self.day:
            out[:WIDTH] = _waves(seconds, DAY).T
        if self.week:
            _weekdays().T.take(weekdays, 1, out[-WIDTH:], "clip")

    def _is_news(self, second: Any, weekday: Any, one: Any, other: Any) -> Any:
        """For one row or for many."""
        return (
            ((second > 0) & (not self.day))
            | ((weekday > 0) & (weekday < NO_WEEKDAY) & (not self.week))
            | ((weekday == NO_WEEKDAY) & (self.first is None))
            | ((one != one) != (other != other))
        )

    def news(self, cells: ColumnCells) -> Flags | None:
        if cells.words is None:
            return None
        one, other = self._readings(cells.words)
        if self.day and self.week and not (cells.own & (one != other)).any():
            return None
        return self._is_news(*self._clocks(cells), one, other)  # type: ignore[no-any-return]

    def meet(self, cell: Cell) -> Change | None:
        one, other = self._readings(cell)
        if self.day and self.week and one == other:
            return None
        return (
            partial(self._change, cell) if self._is_news(*self._clock(cell), one, other) else None
        )

    def _change(self, cell: Cell) -> None:
        by_day, by_month = self._readings(cell)
        notices, name = self.model.notices, self.field
        if isnan(by_day) != isnan(by_month):
            self.first = "day" if isnan(by_month) else "month"
            notices.say("order " + name, f"The dates in {name!r} have the {self.first} first.")
        elif by_day != by_month and self.first is None:
            self.first = "unknown"
            notices.warn(
                "doubt " + name,
                f"The dates in {name!r} do not yet show whether the day or the month comes first. "
                "Their weekday is missing until one does, such as 13/01/2024.",
            )
        if not (self.day or self.week):
            self.unix = by_day == number_in(cell)
        second, weekday = self._clock(cell)
        if second > 0 and not self.day:
            self.day = self._add("day", 0.0)
        if 0 < weekday < NO_WEEKDAY and not self.week:
            doubted = self.first is not None and name not in self.model.date_orders
            self.week = self._add("week", nan if doubted else 0.0)

    def _add(self, period: str, so_far: float) -> list[str]:
        waves = (f"{wave}{k}" for k in range(1, HARMONICS + 1) for wave in ("sin", "cos"))
        return self.model.add((f"{self.field}:{period}_{wave}" for wave in waves), so_far)
