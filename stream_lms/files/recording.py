"""The recording format: a topic's messages in one file.

A header (magic, version) is followed by blocks, and an empty block marks a clean end. A block is
its message count, payload size and payload CRC-32, a CRC-32 of those three, and the payload: a
zstd frame of six int64 columns, then the keys, then the values. All numbers are little-endian.
"""

import logging
import os
import struct
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
import zstandard

from ..engine.batches import Messages, Spans
from ..errors import SnapshotError, UserError
from .streams import Input, Source, open_input

log = logging.getLogger("stream_lms.files")

MAGIC = b"\x89SLMSREC"
VERSION = 1
BLOCK_BYTES = 2**21
LARGEST_BLOCK = 2**30

_HEADER = struct.Struct("<8sI")
_BLOCK = struct.Struct("<III")
_CHECKSUM = struct.Struct("<I")
_COLUMNS = 6  # key length, value length, topic, partition, offset, timestamp


class Recorder:
    """Writes a recording. Whatever `write` has returned from survives the process's death."""

    def __init__(self, path: Source) -> None:
        self.path = Path(path)
        self.count = 0
        if self.path.is_file() and self.path.stat().st_size:
            raise UserError(f"{path} already exists. Remove it, or record to another file.")
        try:
            self._file = self.path.open("wb")
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
        self._file.write(_HEADER.pack(MAGIC, VERSION))
        self._file.flush()

    def write(self, messages: Messages) -> None:
        sizes = messages.keys.length.clip(0) + messages.values.length.clip(0) + 8 * _COLUMNS
        starts = np.unique(np.cumsum(sizes) // BLOCK_BYTES, return_index=True)[1]
        for start, end in pairwise([*starts.tolist(), len(messages)]):
            self._write_block(end - start, _encode(messages.take(slice(start, end))))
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


def read_messages(path: Source) -> Iterator[Messages]:
    """A recording's messages, a block at a time."""
    with open_input(path) as source:
        yield from read_recording(source)


def read_recording(source: Input) -> Iterator[Messages]:
    header = source.stream.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(MAGIC):
        raise SnapshotError(f"{source.name} is not a stream-lms recording.")
    if (version := _HEADER.unpack(header)[1]) != VERSION:
        raise SnapshotError(
            f"{source.name} is a recording of format {version}, and this release reads "
            f"format {VERSION}. Upgrade stream-lms."
        )
    total, head_size = 0, _BLOCK.size + _CHECKSUM.size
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
        if zlib.crc32(payload) != checksum or (messages := _decode(count, payload)) is None:
            raise damaged
        total += count
        yield messages
    log.warning("%s was cut short. Read its %d whole messages.", source.name, total)


def _encode(messages: Messages) -> bytes:
    m = messages
    columns = (m.keys.length, m.values.length, m.topic, m.partition, m.offset, m.timestamp)
    numbers = np.stack(columns).astype("<i8").tobytes()
    return zstandard.compress(b"".join(filter(None, (numbers, *m.keys, *m.values))), level=1)


def _decode(count: int, payload: bytes) -> Messages | None:
    try:
        if not 0 <= zstandard.frame_content_size(payload) <= LARGEST_BLOCK:
            return None
        data = zstandard.decompress(payload)
        numbers = np.frombuffer(data, "<i8", _COLUMNS * count).astype(np.int64)
    except (zstandard.ZstdError, ValueError):
        return None
    length = numbers[: 2 * count]
    size = length.clip(0, LARGEST_BLOCK)
    end = numbers.nbytes + np.cumsum(size)
    if end[-1] != len(data):
        return None
    spans = Spans(data, end - size, length)
    keys, values = spans.take(slice(count)), spans.take(slice(count, None))
    return Messages(keys, values, *numbers[2 * count :].reshape(-1, count))
