"""Structs made to fit a stream's JSON messages, which decode several times faster than dicts."""

from __future__ import annotations

import struct
from contextlib import suppress
from itertools import chain, starmap
from math import nan
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from ..values import Reader
from ..values.reader import DEEPEST

SCALAR = float | int | bool | str | None
# A field holds `float`, `SCALAR`, `Any` when unread, an object (a dict of shapes) or a list.
Shape = Any


class Mould:
    """A Struct for messages of one shape."""

    def __init__(self, shape: dict[str, Shape]) -> None:
        self._routes: dict[str, str] = {}  # a field's path, and its attribute in the Struct
        self.scalars: list[str] = []  # the fields that have held more than numbers
        self.containers: list[str] = []
        self.struct = self._define(shape, "", "")
        self.decode = msgspec.json.Decoder(self.struct).decode
        worded = set(self.scalars)
        self.numbers = [path for path in self._routes if path not in worded]
        self._pack = struct.Struct(f"{len(self.numbers)}d").pack
        routes = tuple(self._routes.values())
        self._leaves: Any = msgspec.structs.astuple
        if routes != self.struct.__struct_fields__:
            # Given one name, attrgetter gives no tuple.
            getters = list(map(attrgetter, routes))
            self._leaves = (
                attrgetter(*routes) if routes[1:] else lambda row: [g(row) for g in getters]
            )

    def _define(self, shape: Shape, prefix: str, route: str) -> type[msgspec.Struct]:
        listed = isinstance(shape, list)
        fields: list[tuple[str, Any, Any]] = []
        rename = {}
        for name, inner in enumerate(shape) if listed else shape.items():
            path, attribute = f"{prefix}{name}", f"f{len(fields)}"
            rename[attribute] = str(name)
            if path in self._routes:
                raise ValueError("two fields have one path")
            if isinstance(inner, dict | list):
                self.containers.append(path)
                nested = self._define(inner, path + ".", f"{route}{attribute}.")
                fields.append((attribute, nested, nested()))
            elif inner is float:
                self._routes[path] = route + attribute
                fields.append((attribute, float | None, nan))
            else:
                if inner is SCALAR:
                    self._routes[path] = route + attribute
                    self.scalars.append(path)
                fields.append((attribute, inner, None))
        return msgspec.defstruct(
            "Message",
            fields,
            rename=rename,
            array_like=listed,
            forbid_unknown_fields=True,
            frozen=True,
            gc=False,
        )

    def spread(self, rows: list[Any], columns: dict[str, list[Any]]) -> bytes:
        """Gives the rows' `numbers` as doubles, and adds their other values to `columns`."""
        if not self.scalars:
            with suppress(struct.error):  # at a null
                return b"".join(starmap(self._pack, map(self._leaves, rows)))
        values, paths = list(chain.from_iterable(map(self._leaves, rows))), list(self._routes)
        for path in self.scalars:
            every = slice(paths.index(path), None, len(paths))
            columns[path] += values[every]
            del values[every]
            paths.remove(path)
        return np.fromiter(values, np.float64, len(values)).tobytes()


class Moulder:
    """Learns the shape of the messages, and keeps a mould that fits all that it has seen."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._shape: dict[str, Shape] = {}
        self.mould: Mould | None = None

    def learn(self, objects: list[dict[str, Any]], widest: int) -> None:
        shape = self._shape
        for value in objects:
            shape = self._widened(shape, value, "", 0)
        if shape == self._shape and self.mould is not None:
            return
        self._shape, self.mould = shape, None
        most = self._reader.job.max_columns
        size = _size(shape)
        if size > min(most, 256 + 8 * widest):  # stray fields must not pile up
            self._shape = {}
            return
        try:
            self.mould = Mould(shape)
        except ValueError:  # a Struct cannot have quotes, backslashes or controls in a name
            self._shape = {}

    def _widened(self, shape: Shape, value: Any, path: str, depth: int) -> Shape:
        """The shape that also fits this value."""
        reader = self._reader
        if depth and not reader.entered(path):
            return Any
        prefix = path + "." if depth else ""
        if isinstance(value, dict | list):
            if depth > DEEPEST:
                return Any
            if depth and (path in (reader.job.target, reader.job.weight) or reader.kind(path)):
                return shape or SCALAR  # these rows are rejected, which the slow path does
            if isinstance(value, dict):
                known = shape if isinstance(shape, dict) else {}
                return known | {
                    name: self._widened(known.get(name), item, prefix + name, depth + 1)
                    for name, item in value.items()
                }
            items = shape if isinstance(shape, list) else []
            return [
                self._widened(items[i] if i < len(items) else None, item, f"{prefix}{i}", depth + 1)
                for i, item in enumerate(value)
            ] + items[len(value) :]
        if not reader.wanted(path) or (value is None and shape is not None):
            return shape or type(None)
        if isinstance(value, str | bool) or path in reader.text_fields or shape is SCALAR:
            return SCALAR
        return float


def _size(shape: Shape) -> int:
    if isinstance(shape, dict | list):
        return 1 + sum(map(_size, shape.values() if isinstance(shape, dict) else shape))
    return 1
