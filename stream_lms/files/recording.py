"""The recording format: a topic's messages in one file.

A header (magic, version) is followed by blocks, and an empty block marks a clean end. A block is
its message count, payload size and payload CRC-32, a CRC-32 of those three, and the payload: a
zstd frame of seven int64 columns, the keys, the values, the headers, and as JSON the schemas that
no earlier block holds. Format 1 has no headers or schemas. All numbers are little-endian.
"""

import logging
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import TracebackType
from typing import Self

import msgspec
import numpy as np
import zstandard

from ..engine.batches import Messages, Schema, Spans
from ..errors import SnapshotError, UserError
from .streams import Input, Source

log = logging.getLogger("stream_lms.files")

MAGIC = b"\x89SLMSREC"
VERSION = 2
BLOCK_BYTES = 2**21
LARGEST_BLOCK = 2**30

_HEADER = struct.Struct("<8sI")
_BLOCK = struct.Struct("<III")
_CHECKSUM = struct.Struct("<I")
_SPANS = {1: 2, 2: 3}  # by version: the lengths of keys, values and headers
_NUMBERS = 4  # the columns after those: topic, partition, offset, timestamp
_Schemas = dict[bytes, Schema] | None


class Recorder:
    """Writes a recording. Whatever `write` has returned from survives the process's death."""

    def __init__(self, path: Source) -> None:
        self.path = Path(path)
        self.count = 0
        self._schema_ids: set[bytes] = set()
        if self.path.is_file() and self.path.stat().st_size:
            raise UserError(f"{path} already exists. Remove it, or record to another file.")
        try:
            self._file = self.path.open("wb")
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
        self._file.write(_HEADER.pack(MAGIC, VERSION))
        self._file.flush()

    def write(self, messages: Messages) -> None:
        lengths = np.stack([spans.length for spans in _spans(messages)])
        sizes = lengths.clip(0).sum(axis=0) + 8 * (len(lengths) + _NUMBERS)
        starts = np.unique(np.cumsum(sizes) // BLOCK_BYTES, return_index=True)[1]
        for start, end in pairwise([*starts.tolist(), len(messages)]):
            block = messages.take(slice(start, end))
            if block.schemas is not None:
                new = {i: s for i, s in block.schemas.items() if i not in self._schema_ids}
                block = replace(block, schemas=new)
                self._schema_ids.update(new)
            self._write_block(end - start, _encode(block))
        self.count += len(messages)

    def _write_block(self, count: int, payload: bytes) -> None:
        head = _BLOCK.pack(count, len(payload), zlib.crc32(payload))
        self._file.write(head + _CHECKSUM.pack(zlib.crc32(head)) + payload)
        self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        with self._file:
            if kind is None:
                self._write_block(0, b"")
            if self.path.is_file():
                os.fsync(self._file.fileno())
                if kind is not None and not self.count:
                    self.path.unlink()


def read_recording(source: Input) -> Iterator[Messages]:
    header = source.stream.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(MAGIC):
        raise SnapshotError(f"{source.name} is not a stream-lms recording.")
    if (version := _HEADER.unpack(header)[1]) not in _SPANS:
        raise SnapshotError(
            f"{source.name} is a recording of format {version}, and this release reads "
            f"formats up to {VERSION}. Upgrade stream-lms."
        )
    total, head_size = 0, _BLOCK.size + _CHECKSUM.size
    schemas: dict[bytes, Schema] = {}
    while len(head := source.stream.read(head_size)) == head_size:
        damaged = SnapshotError(f"{source.name} is damaged after its first {total} messages.")
        count, size, checksum = _BLOCK.unpack_from(head)
        head_is_sound = head[_BLOCK.size :] == _CHECKSUM.pack(zlib.crc32(head[: _BLOCK.size]))
        if not head_is_sound or size > LARGEST_BLOCK:
            raise damaged
        if count == 0:
            if source.stream.read(1):
                raise damaged
            return
        payload = source.stream.read(size)
        if len(payload) < size:
            break
        messages = _decode(count, payload, version) if zlib.crc32(payload) == checksum else None
        if messages is None:
            raise damaged
        total += count
        if messages.schemas is not None:
            schemas = {**schemas, **messages.schemas}
            messages = replace(messages, schemas=schemas)
        yield messages
    log.warning("%s was cut short. Read its %d whole messages.", source.name, total)


def _spans(messages: Messages) -> tuple[Spans, Spans, Spans]:
    return messages.keys, messages.values, messages.headers or Spans.nulls(len(messages))


def _encode(messages: Messages) -> bytes:
    m, spans = messages, _spans(messages)
    columns = (*(part.length for part in spans), m.topic, m.partition, m.offset, m.timestamp)
    numbers = np.stack(columns).astype("<i8").tobytes()
    items = (item for part in spans for item in part.take(np.flatnonzero(part.length > 0)).items())
    return zstandard.compress(b"".join((numbers, *items, msgspec.json.encode(m.schemas))), level=1)


def _decode(count: int, payload: bytes, version: int) -> Messages | None:
    parts = _SPANS[version]
    try:
        if not 0 <= zstandard.frame_content_size(payload) <= LARGEST_BLOCK:
            return None
        data = zstandard.decompress(payload)
        numbers = np.frombuffer(data, "<i8", (parts + _NUMBERS) * count).astype(np.int64)
        length = numbers[: parts * count]
        size = length.clip(0, LARGEST_BLOCK)
        end = numbers.nbytes + np.cumsum(size)
        if version == 1 and end[-1] != len(data):
            return None
        schemas = None if version == 1 else msgspec.json.decode(data[end[-1] :], type=_Schemas)
    except (zstandard.ZstdError, ValueError):
        return None
    spans = Spans(data, end - size, length)
    keys, values, *headers = (spans.take(slice(n * count, (n + 1) * count)) for n in range(parts))
    topic, partition, offset, timestamp = numbers[parts * count :].reshape(-1, count)
    found = headers[0] if headers else None
    return Messages(keys, values, topic, partition, offset, timestamp, found, schemas)
