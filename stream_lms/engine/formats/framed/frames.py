"""Where a message names its schema: in five bytes before it, or in a header.

A schema's id is 0x00 and four bytes, or 0x01 and a GUID. In a header, Protobuf's message indexes
follow it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ....arrays import Ints
from ...batches import Messages, Spans

PREFIX, GUID = 5, 17
KEY_HEADER, VALUE_HEADER = b"__key_schema_id", b"__value_schema_id"


class Frame(NamedTuple):
    id: bytes
    rest: bytes | None  # what follows the id in a header; None for a prefix


class Frames(NamedTuple):
    distinct: list[Frame]
    codes: Ints  # each message's index among those, or -1 if it names no schema
    bodies: Spans


def varint(data: bytes, at: int) -> tuple[int, int]:
    """A zigzag varint and the position after it. Raises `IndexError` if it is cut short."""
    bits = 0
    for place in range(10):
        bits |= (data[at + place] & 0x7F) << 7 * place
        if data[at + place] < 0x80:
            return (bits >> 1) ^ -(bits & 1), at + place + 1
    raise IndexError("a number has over ten bytes")


def header_pairs(headers: bytes | None) -> Iterator[tuple[bytes, bytes | None]]:
    """The names and values in a record's headers, as Kafka lays them out."""
    with suppress(IndexError):
        count, at = varint(headers := headers or b"", 0)
        for _ in range(count):
            size, start = varint(headers, at)
            name = headers[start : (at := start + max(size, 0))]
            size, start = varint(headers, at)
            at = start + max(size, 0)
            yield name, None if size < 0 else headers[start:at]


def named_headers(headers: bytes | None) -> list[tuple[str, bytes]]:
    """The same, as a producer takes them."""
    return [(name.decode(errors="replace"), value or b"") for name, value in header_pairs(headers)]


def frames_of(spans: Spans, headers: Spans | None, header: bytes) -> Frames:
    codes, distinct = np.full(len(spans), -1), dict[Frame, int]()
    if headers is not None and (headers.length > len(header)).any() and header in headers.data:
        found: dict[bytes | None, int] = {}
        for block in dict.fromkeys(blocks := list(headers)):
            frame = _frame_in(dict(header_pairs(block)).get(header) or b"")
            found[block] = -1 if frame is None else distinct.setdefault(frame, len(distinct))
        codes = np.where(spans.length < 0, -1, np.array([*map(found.__getitem__, blocks)]))
    data = np.frombuffer(spans.data, np.uint8)
    rows = np.flatnonzero((codes < 0) & (spans.length >= PREFIX))
    rows = rows[data[spans.start[rows]] == 0]
    if not len(rows):
        return Frames(list(distinct), codes, spans)
    digits = data[spans.start[rows, None] + np.arange(1, PREFIX)]
    numbers, which = np.unique(digits.view(">u4")[:, 0], return_inverse=True)
    codes[rows] = len(distinct) + which
    prefixes = [Frame(number.to_bytes(PREFIX), None) for number in numbers.tolist()]
    skipped = np.zeros(len(spans), np.int64)
    skipped[rows] = PREFIX
    bodies = Spans(spans.data, spans.start + skipped, spans.length - skipped)
    return Frames([*distinct, *prefixes], codes, bodies)


def _frame_in(value: bytes) -> Frame | None:
    size = {b"\0": PREFIX, b"\1": GUID}.get(value[:1])
    return Frame(value[:size], value[size:]) if size and len(value) >= size else None


def schema_ids(messages: Messages, keys: bool) -> set[bytes]:
    """The schemas that the values name, and the keys too if they are to be read."""
    parts = [(messages.values, VALUE_HEADER), *[(messages.keys, KEY_HEADER)] * keys]
    found = (frames_of(spans, messages.headers, header).distinct for spans, header in parts)
    return {frame.id for frames in found for frame in frames}


def shown(schema_id: bytes) -> str:
    """As a registry writes it."""
    from uuid import UUID

    return str(UUID(bytes=schema_id[1:]) if schema_id[0] else int.from_bytes(schema_id))
