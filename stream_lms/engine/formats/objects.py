"""Decoded messages as rows. A message is one object, or holds a list of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..values import Cells, Reader
from ..values.cells import MOST_CELLS
from ..values.reader import DEEPEST, too_many_columns
from .envelopes import hint_at_envelope
from .protocol import CELL_BYTES, ROW_BYTES, Listener, Refusal, too_large

Row = dict[str, Any]


class Objects:
    """Gathers the rows of some messages."""

    def __init__(self, reader: Reader, listener: Listener) -> None:
        self._reader, self._listener = reader, listener
        self._route = reader.job.target.split(".")
        self._rows: list[Row] = []
        self._source: list[int] = []
        self._places: list[int] = []
        self._listed = False
        self._size = 0
        self.widest = 0

    @property
    def full(self) -> bool:
        return self._size > MOST_CELLS

    def add(self, message: Any, index: int) -> bool:
        """Take all of a message's rows, or raise and take none. True if they were a list."""
        found = self._list_of_rows(message)
        if found is not None:
            rows, self._listed = self._flattened(*found), True
        elif isinstance(message, dict):
            rows = [self._reader.flatten(message)]
            self._look_for_rows(message, rows[0])
            hint_at_envelope(message, self._reader.job, self._listener)
        else:
            raise Refusal("malformed", "the message is JSON, but not an object")
        self._rows += rows
        self._source += [index] * len(rows)
        self._places += range(len(rows))
        self._size += sum(map(len, rows))
        self.widest = max(self.widest, *map(len, rows))
        return found is not None

    def cells(self) -> Iterator[Cells]:
        places = np.array(self._places, np.int64)
        for cells in self._reader.from_dicts(self._rows, np.array(self._source, np.int64)):
            yield replace(cells, place=places[: len(cells)]) if self._listed else cells
            places = places[len(cells) :]

    def _list_of_rows(self, message: Any) -> tuple[list[Any], list[str], Row] | None:
        """The list that the target's path leads through, its path, and the fields around it."""
        value = message
        for depth, name in enumerate(self._route):
            if isinstance(value, list) and not (depth and name.isdigit()):
                route = self._route[:depth]
                return value, route, self._reader.flatten(_without(message, route))
            if not isinstance(value, dict):
                break
            value = value.get(name)
        return None

    def _flattened(self, items: list[Any], route: list[str], shared: Row) -> list[Row]:
        job, rows, names = self._reader.job, [], set(shared)
        if not items or not all(isinstance(item, dict) for item in items):
            raise Refusal("malformed", "a list of rows needs one or more objects, and nothing else")
        for item in items:
            row = self._reader.flatten(item, ".".join([*route, ""]))
            names.update(row)
            if len(names) > job.max_columns:
                raise too_many_columns(job)
            if len(items) * max(CELL_BYTES * len(names), ROW_BYTES) > job.max_message_bytes:
                raise too_large(job)
            rows.append(shared | row)
        return rows

    def _look_for_rows(self, message: Row, row: Row) -> None:
        """Say how to learn a list of objects that each hold what the target is called."""
        target, name = self._reader.job.target, self._route[-1]
        for path, items in _lists(message, "", 0):
            inside = target.startswith(path + ".")
            holders = sum(isinstance(item, dict) and name in item for item in items[:2])
            if holders > inside and (inside or target not in row):
                self._listener.warn(
                    "list of rows",
                    f"{path!r} seems to hold a list of rows, but each message is taken as one "
                    f"row. To learn them all, give --target {path}.{name}.",
                )


def _without(message: Any, route: list[str]) -> Row:
    """A copy of the message that lacks what the route leads to."""
    if not route:
        return {}
    return {**message, route[0]: _without(message[route[0]], route[1:])}


def _lists(value: Row, prefix: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    for name, item in value.items():
        if isinstance(item, list):
            yield prefix + name[:100], item
        elif isinstance(item, dict) and depth < DEEPEST:
            yield from _lists(item, f"{prefix}{name[:100]}.", depth + 1)
