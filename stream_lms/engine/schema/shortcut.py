"""The quick way through a row that has one ordinary value in each field."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from datetime import date
from math import hypot
from operator import itemgetter
from typing import Any

from ...kernels.core import LARGEST
from ..values import Reader
from ..values.times import read_iso
from .categories import UNKNOWN, Category
from .column import Cell, Column
from .featurizer import Meeting
from .layout import Layout
from .times import WIDTH, Time

Found = tuple[bytes, list[Meeting]]  # what `Bank.run_pairs` takes, and the cells that are news
Memory = dict[Any, Any]
MOST_REMEMBERED = 2**17  # for each field
DATE = len("2024-01-31")
_UNUSUAL = (KeyError, TypeError, ValueError, OverflowError)
_POSITION, _ONE = struct.Struct("q").pack, struct.pack("d", 1.0)


def _bytes(numbers: Sequence[float], kind: str) -> bytes:
    return struct.pack(f"{len(numbers)}{kind}", *numbers)


def _remember(memory: Memory, value: Any, found: Any) -> None:
    if len(memory) >= MOST_REMEMBERED:
        memory.clear()
    memory[value] = found


class Shortcut:
    """Remembers the bytes that the columns gave for each value. It holds as long as its layout."""

    def __init__(self, layout: Layout, reader: Reader) -> None:
        self.layout, self._reader = layout, reader
        fields = list(layout.plain)
        positions = [layout.positions_of(at)[0] for at in layout.plain.values()]
        self._numbers, self._pack = slice(len(fields)), struct.Struct(f"{len(fields)}d").pack
        self._times: list[tuple[int, Memory, Memory, Time]] = []
        self._words: list[tuple[int, Memory, Category, list[int]]] = []
        for at, column in enumerate(layout.columns):
            if isinstance(column, Time):
                self._times.append((len(fields), {}, {}, column))
                positions += layout.positions_of(at)
            elif isinstance(column, Category):
                self._words.append((len(fields), {}, column, layout.positions_of(at)))
            else:
                continue
            fields.append(column.field)
        self._positions = _bytes(positions, "q")
        # Bases change with each row, and a field of two kinds always has a gap.
        is_open = fields and len(layout.by_field) == len(layout.columns) and not reader.job.basis
        # Two names or more give a tuple, and no row has the other name.
        self._read = itemgetter(*fields, fields[0]) if is_open else itemgetter(object())
        self._markers = reader.scalars.missing_numbers
        self._harmless, self.fields = {*fields, reader.job.key, reader.job.target}, len(fields)
        self._last: tuple[Any, Found | None] = None, None

    def pairs(self, x: Mapping[Any, Any], stale_news: bool = False) -> Found | None:
        """None for a row that must take the long way. News may since have become a feature."""
        try:
            raw = self._read(x)
            last, found = self._last
            if raw == last and found and (stale_news or not found[1]):  # predicted, now learned
                return found
            numbers = raw[self._numbers]
            if not hypot(*numbers) <= LARGEST or not self._markers.isdisjoint(numbers):
                return None
            if 0 in numbers:
                numbers = [number + 0 for number in map(float, numbers)]  # the reader has no -0.0
            positions, values, last = self._positions, self._pack(*numbers), raw
            news: list[Meeting] = []
            for at, clocks, dates, time in self._times:
                try:
                    values += clocks[raw[at][DATE:]] + dates[raw[at][:DATE]]
                except (KeyError, TypeError):
                    values += self._cycles(clocks, dates, time, raw[at], news)
                    last = last if type(raw[at]) is str else None  # equal, on another clock?
            for at, memory, column, places in self._words:
                pair = memory.get(raw[at]) or self._indicators(
                    memory, column, places, raw[at], news
                )
                positions += pair[0]
                values += pair[1]
        except _UNUSUAL:
            return None
        found = positions + values, news
        self._last = last, found
        return found

    def _cell(self, column: Column, value: Any) -> Cell:
        if not isinstance(value, (str, int, float, date)):
            raise TypeError
        cell = self._reader.cell(column.field, value)
        if (type(cell) is float and not abs(cell) <= LARGEST) or not column.reads(cell):
            raise ValueError
        return cell

    def _cycles(
        self, clocks: Memory, dates: Memory, column: Time, value: Any, news: list[Meeting]
    ) -> bytes:
        """In ISO 8601 the date alone gives the weekly cycle, and the rest the daily one."""
        cell = self._cell(column, value)
        cycles = _bytes(column.values_of(cell, 0, False), "d")
        if column.meet(cell):
            news.append((column.field, column, cell))
        elif self._is_iso(value):
            daily = 8 * WIDTH * bool(column.day)
            _remember(clocks, value[DATE:], cycles[:daily])
            _remember(dates, value[:DATE], cycles[daily:])
        return cycles

    def _is_iso(self, value: Any) -> bool:
        """In whole seconds, whose rounding does not depend on the date."""
        plain = type(value) is str and self._reader.scalars.iso_is_plain
        return plain and read_iso(value).is_integer() and value[7] == "-" and value[11:13] != "24"

    def _indicators(
        self, memory: Memory, column: Category, dense: list[int], value: Any, news: list[Meeting]
    ) -> tuple[bytes, bytes]:
        cell = self._cell(column, value)
        place = column.place_of(cell)
        pair = (_POSITION(place), _ONE) if place >= 0 else (b"", b"")
        if dense:
            values = column.values_of(cell, 0, False)
            places = [position for position, value in zip(dense, values, strict=True) if value]
            pair = _bytes(places, "q") + pair[0], _bytes([*filter(None, values)], "d") + pair[1]
        if place == UNKNOWN:
            news.append((column.field, column, cell))
        elif not isinstance(value, date):
            _remember(memory, value, pair)
        return pair

    def covers(self, x: Mapping[Any, Any]) -> bool:
        """Whether a row has no field that is wanted besides those that `pairs` reads."""
        if self._harmless.issuperset(x):
            return True
        others = x.keys() - self._harmless
        if any(self._reader.entered(str(field)) for field in others):
            return False
        if len(self._harmless) < MOST_REMEMBERED:
            self._harmless |= others
        return True
