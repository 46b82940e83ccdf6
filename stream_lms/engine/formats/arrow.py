"""Arrow IPC streams, each of any number of rows."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...arrays import Ints
from ...errors import UserError
from ..values import Cells, Reader
from .arrow_size import expanded_size, unpacked_size
from .protocol import ROW_BYTES, Listener, Refusal, refusal_of, too_large

TABLE_BYTES = 2**22  # messages with one schema are read as one table, up to this size


class Arrow:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def decode(self, payloads: list[bytes], source: Ints, listener: Listener) -> Iterator[Cells]:
        tables: dict[int, pa.Table] = {}
        schema, total = None, 0
        for payload, index in zip(payloads, source.tolist(), strict=True):
            try:
                table, size = self._checked_table(payload)
            except Refusal as refusal:
                listener.refuse(index, *refusal.args)
                continue
            if tables and (total > TABLE_BYTES or table.schema != schema):
                yield from self._cells(tables, listener)
                tables, total = {}, 0
            tables[index], schema, total = table, table.schema, total + size
        if tables:
            yield from self._cells(tables, listener)

    def _cells(self, tables: dict[int, pa.Table], listener: Listener) -> Iterator[Cells]:
        source, lengths = list(tables), np.array([len(table) for table in tables.values()])
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        try:
            # All read before any is learned, so that a message is refused whole or not at all.
            whole = pa.concat_tables(tables.values())
            parts = list(self._reader.from_table(whole, np.repeat(source, lengths)))
        except UserError as error:
            if len(tables) > 1:
                for index, table in tables.items():
                    yield from self._cells({index: table}, listener)
            else:
                listener.refuse(source[0], *refusal_of(error).args)
            return
        for cells in parts:
            yield replace(cells, place=places[: len(cells)])
            places = places[len(cells) :]

    def _checked_table(self, payload: bytes) -> tuple[pa.Table, int]:
        """The message's table, and the bytes that its cells will take."""
        job = self._reader.job
        stream, batches, size = pa.BufferReader(payload), [], 0
        try:
            if unpacked_size(payload) > job.max_message_bytes:
                raise too_large(job)
            reader = pa.ipc.open_stream(stream)
            for batch in reader:
                batch.validate()
                size += max(expanded_size(batch), ROW_BYTES * len(batch))
                if size > job.max_message_bytes:
                    raise too_large(job)
                batch.validate(full=True)  # takes as long as the expanded cells are large
                batches.append(batch)
            if stream.tell() < len(payload):
                raise ValueError("bytes follow its end")
            names = reader.schema.names
            if not names or len(set(names)) < len(names):
                raise ValueError("its columns need names of their own")
            return pa.Table.from_batches(batches, reader.schema), size
        except (pa.ArrowException, OSError, ValueError, LookupError, struct.error) as error:
            raise Refusal("malformed", f"the message is not an Arrow stream: {error}") from None
