"""Messages as `Cells`. Each message is decoded alone, so a bad one cannot shift its neighbours."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from itertools import chain
from math import nan
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ..arrays import Ints
from ..errors import LimitError, UserError
from .arrow_size import unpacked_size
from .batches import Spans
from .cells import Cells
from .reading import DEEPEST, Reader

if TYPE_CHECKING:
    import pyarrow as pa

ARROW_START = b"\xff\xff\xff\xff"
FAST_RUN, SLOW_RUN = 4096, 64  # messages decoded together
SCALAR = float | int | bool | str | None

Refuse = Callable[[int, str, str], None]  # a message's index, the reason, the detail
# A field holds `float`, `SCALAR`, `Any` when unread, an object (a dict of shapes) or a list.
Shape = Any


class _Refusal(Exception):
    """Its arguments are the reason and the detail."""


def _parse(data: bytes) -> dict[str, Any]:
    if not data.strip():
        raise _Refusal("malformed", "the message is empty")
    try:
        try:
            value = msgspec.json.decode(data)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
            # Python's own encoder writes these two words, so real topics hold them.
            value = json.loads(data.decode())
            msgspec.json.encode(value)  # refuses lone surrogates, as the first decoder does
    except (ValueError, RecursionError) as error:
        raise _Refusal("malformed", f"the message is not one JSON object: {error}") from None
    if not isinstance(value, dict):
        raise _Refusal("malformed", "the message is JSON, but not an object")
    return value


class _Mould:
    """A Struct for messages of one shape: several times quicker to decode than a dict."""

    def __init__(self, shape: dict[str, Shape]) -> None:
        self._routes: dict[str, str] = {}  # a field's path, and its attribute in the Struct
        self._scalars: list[str] = []  # the fields that have held more than numbers
        self.containers: list[str] = []
        self.struct = self._define(shape, "", "")
        self.decode = msgspec.json.Decoder(self.struct).decode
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
                    self._scalars.append(path)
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

    def cells(self, rows: list[Any], source: Ints, reader: Reader) -> Cells:
        values: Any = chain.from_iterable(map(self._leaves, rows))
        paths, columns = list(self._routes), {}
        if self._scalars:
            values = list(values)
            for path in self._scalars:
                every = slice(paths.index(path), None, len(paths))
                columns[path] = values[every]
                del values[every]
                paths.remove(path)
        numbers = np.fromiter(values, np.float64, len(paths) * len(rows))
        numbers = numbers.reshape(len(rows), len(paths))
        return reader.from_columns(columns, source, (paths, numbers.T))


class Decoder:
    """Learns the shape of the messages to go faster. What it yields never depends on that."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._shape: dict[str, Shape] = {}
        self._mould: _Mould | None = None

    def decode(self, values: Spans, refuse: Refuse) -> Iterator[Cells]:
        limit = self._reader.job.max_message_bytes
        usable = (values.length >= 0) & (values.length <= limit)
        for index in np.flatnonzero(~usable).tolist():
            if (size := values.length[index]) < 0:
                refuse(index, "malformed", "the message is null")
            else:
                refuse(index, "too_large", f"{size:,} bytes is over --max-message-bytes {limit}")
        source = np.flatnonzero(usable)
        for start in range(0, len(source), FAST_RUN):
            some = source[start : start + FAST_RUN]
            data, starts = values.data, values.start[some]
            bounds = zip(starts.tolist(), (starts + values.length[some]).tolist(), strict=True)
            payloads = [data[first:last] for first, last in bounds]
            done = 0
            while done < len(some):
                rest = payloads[done:], some[done:], refuse
                if payloads[done].startswith(ARROW_START):
                    done += yield from self._arrow(*rest)
                else:
                    done += (yield from self._moulded(*rest)) or (yield from self._any_json(*rest))

    def _moulded(
        self, payloads: list[bytes], source: Ints, refuse: Refuse
    ) -> Generator[Cells, None, int]:
        """Decode up to the first good message of another shape; return how many that was."""
        mould = self._mould
        if mould is None or any(map(self._reader.kind, mould.containers)):
            return 0
        rows: list[Any] = []
        refused: list[int] = []
        pending = map(mould.decode, payloads)
        while (done := len(rows) + len(refused)) < len(payloads):
            try:
                rows.extend(pending)  # keeps what it had decoded when one fails
            except (ValueError, RecursionError):
                done = len(rows) + len(refused)
                if payloads[done].startswith(ARROW_START):
                    break
                try:
                    rows.append(msgspec.convert(_parse(payloads[done]), mould.struct))
                except _Refusal as refusal:
                    refuse(int(source[done]), *refusal.args)
                    refused.append(done)
                except msgspec.ValidationError:
                    break
        if rows:
            kept = np.delete(source[:done], refused) if refused else source[:done]
            yield mould.cells(rows, kept, self._reader)
        return done

    def _any_json(
        self, payloads: list[bytes], source: Ints, refuse: Refuse
    ) -> Generator[Cells, None, int]:
        objects, rows, kept, done = [], [], [], 0
        for payload, index in zip(payloads[:SLOW_RUN], source.tolist(), strict=False):
            if payload.startswith(ARROW_START):
                break
            done += 1
            try:
                value = _parse(payload)
                rows.append(self._reader.flatten(value))
            except _Refusal as refusal:
                refuse(index, *refusal.args)
            except LimitError as error:
                refuse(index, "limit", str(error))
            else:
                objects.append(value)
                kept.append(index)
        yield from self._reader.from_dicts(rows, np.array(kept, np.int64))
        if rows:
            self._learn_shape(objects, max(map(len, rows)))
        return done

    def _learn_shape(self, objects: list[dict[str, Any]], widest: int) -> None:
        shape = self._shape
        for value in objects:
            shape = self._widened(shape, value, "", 0)
        if shape == self._shape and self._mould is not None:
            return
        self._shape, self._mould = shape, None
        most = self._reader.job.max_columns
        size = _size(shape)
        if size > min(most, 256 + 8 * widest):  # stray fields must not pile up
            self._shape = {}
            return
        try:
            self._mould = _Mould(shape)
        except ValueError:  # a Struct cannot have quotes, backslashes or controls in a name
            self._shape = {}

    def _widened(self, shape: Shape, value: Any, path: str, depth: int) -> Shape:
        """The shape that also fits this value."""
        reader = self._reader
        if depth and (not reader.entered(path) or reader.kind(path) == "left out"):
            return Any
        prefix = path + "." if depth else ""
        if isinstance(value, dict | list):
            if depth > DEEPEST:
                return Any
            if path in (reader.job.target, reader.job.weight) or (depth and reader.kind(path)):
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

    def _arrow(
        self, payloads: list[bytes], source: Ints, refuse: Refuse
    ) -> Generator[Cells, None, int]:
        """Read a run of Arrow messages with one schema as one table."""

        tables: list[pa.Table] = []
        kept, done, size = [], 0, 0
        for payload, index in zip(payloads, source.tolist(), strict=True):
            if not payload.startswith(ARROW_START) or size > 2**22:
                break
            try:
                table = self._checked_table(payload)
                if tables and table.schema != tables[0].schema:
                    break
                tables.append(table)
                kept.append(index)
                size += table.get_total_buffer_size()
            except _Refusal as refusal:
                refuse(index, *refusal.args)
            done += 1
        yield from self._table_cells(tables, kept, refuse)
        return done

    def _table_cells(
        self, tables: list[pa.Table], source: list[int], refuse: Refuse
    ) -> Iterator[Cells]:
        import pyarrow as pa

        if not tables:
            return
        lengths = np.array([len(table) for table in tables])
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        try:
            # All read before any is learned, so that a message is refused whole or not at all.
            parts = list(
                self._reader.from_table(pa.concat_tables(tables), np.repeat(source, lengths))
            )
        except UserError as error:
            if len(tables) > 1:
                for table, index in zip(tables, source, strict=True):
                    yield from self._table_cells([table], [index], refuse)
            else:
                reason = "limit" if isinstance(error, LimitError) else "malformed"
                refuse(source[0], reason, str(error))
            return
        for cells in parts:
            yield replace(cells, place=places[: len(cells)])
            places = places[len(cells) :]

    def _checked_table(self, payload: bytes) -> pa.Table:
        import pyarrow as pa

        limit = self._reader.job.max_message_bytes
        stream, batches, size = pa.BufferReader(payload), [], 0
        too_large = _Refusal("too_large", f"its rows unpack to over --max-message-bytes {limit}")
        try:
            if unpacked_size(payload) > limit:
                raise too_large
            reader = pa.ipc.open_stream(stream)
            for batch in reader:
                size += max(batch.get_total_buffer_size(), len(batch) * max(batch.num_columns, 1))
                if size > limit:
                    raise too_large
                batch.validate(full=True)
                batches.append(batch)
            if stream.tell() < len(payload):
                raise ValueError("bytes follow its end")
            names = reader.schema.names
            if not names or len(set(names)) < len(names):
                raise ValueError("its columns need names of their own")
            return pa.Table.from_batches(batches, reader.schema)
        except (pa.ArrowException, OSError, ValueError, MemoryError, struct.error) as error:
            raise _Refusal("malformed", f"the message is not an Arrow stream: {error}") from None


def _size(shape: Shape) -> int:
    if isinstance(shape, dict | list):
        return 1 + sum(map(_size, shape.values() if isinstance(shape, dict) else shape))
    return 1
