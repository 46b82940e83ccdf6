"""The stored form of a model: versioned, checksummed, and never executable.

    magic (8 bytes) | version (u32) | header size (u32) | header | arrays | CRC-32C (u32)

Integers are little-endian. The header is MessagePack: the metadata, and the name, type and shape
of each array. The checksum covers everything before it.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec
import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from .errors import SnapshotError, UserError

MAGIC, VERSION = b"STRMLMS\0", 2
_PREFIX, _CHECKSUM = struct.Struct("<8sII"), struct.Struct("<I")

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Snapshot:
    meta: dict[str, Any]
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


class _Header(msgspec.Struct):
    meta: dict[str, Any]
    arrays: list[tuple[str, Literal["<f8", "<i8", "<i4", "|u1", "|b1"], list[int]]]


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise UserError(f"cannot store {value!r}: use strings, numbers and tuples of them")


def _parts(snapshot: Snapshot) -> Iterator[Any]:
    arrays = snapshot.arrays
    described: Any = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = msgspec.msgpack.encode(_Header(snapshot.meta, described), enc_hook=_plain)
    checksum = 0
    raw = (np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays.values())
    parts: list[Any] = [_PREFIX.pack(MAGIC, VERSION, len(header)), header, *raw]
    for part in parts:
        checksum = crc32c(part, checksum)
        yield part
    yield _CHECKSUM.pack(checksum)


def encode(snapshot: Snapshot) -> bytes:
    return b"".join(_parts(snapshot))


def decode(data: bytes, source: str = "the stored state") -> Snapshot:
    """The arrays are read-only views of `data`."""
    if not data.startswith(MAGIC) or len(data) < _PREFIX.size + _CHECKSUM.size:
        raise SnapshotError(f"{source} is not a stream-lms model")
    _, version, header_size = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise SnapshotError(
            f"{source} has format {version} and this release reads up to {VERSION}: "
            "upgrade stream-lms"
        )
    body = memoryview(data)[: -_CHECKSUM.size]
    if _CHECKSUM.pack(crc32c(body)) != data[-_CHECKSUM.size :]:
        raise SnapshotError(f"{source} is damaged: its checksum does not match")
    at, arrays = _PREFIX.size + header_size, {}
    try:
        header = msgspec.msgpack.decode(body[_PREFIX.size : at], type=_Header)
        for name, kind, shape in header.arrays:
            arrays[name] = np.frombuffer(body, kind, prod(shape), at).reshape(shape)
            at += arrays[name].nbytes
    except ValueError as error:
        raise SnapshotError(f"{source} is damaged: {error}") from None
    return Snapshot(header.meta, arrays)


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk, or not at all."""
    path = Path(path).resolve()
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the rename itself is durable only once its folder is
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def write(path: StrPath, snapshot: Snapshot) -> None:
    with replacing(path) as file:
        file.writelines(_parts(snapshot))


def read(path: StrPath) -> Snapshot:
    return decode(Path(path).read_bytes(), str(path))
