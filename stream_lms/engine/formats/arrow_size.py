"""How much an Arrow IPC stream will unpack to, read before pyarrow would allocate it."""

from __future__ import annotations

from struct import unpack_from
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..values.arrays import values
from .protocol import CELL_BYTES

# Field numbers in Arrow's Message.fbs
MESSAGE_HEADER, DICTIONARY_DATA, BATCH_BUFFERS, BATCH_COMPRESSION = 2, 1, 2, 3


def _child(metadata: bytes, table: int, field: int) -> int:
    """Where a FlatBuffers table's field points to, or 0 if it is absent."""
    fields = table - unpack_from("<i", metadata, table)[0]
    entry = 4 + 2 * field
    if entry >= unpack_from("<H", metadata, fields)[0]:
        return 0
    (offset,) = unpack_from("<H", metadata, fields + entry)
    return int(offset and table + offset + unpack_from("<I", metadata, table + offset)[0])


def unpacked_size(payload: bytes) -> int:
    """The sizes that the compressed buffers declare. Raises `struct.error` on some damage."""
    size = 0
    for message in pa.ipc.MessageReader.open_stream(payload):
        if message.type == "schema":
            continue
        metadata = message.metadata.to_pybytes()
        batch = _child(metadata, unpack_from("<I", metadata)[0], MESSAGE_HEADER)
        if message.type == "dictionary":
            batch = _child(metadata, batch, DICTIONARY_DATA)
        if _child(metadata, batch, BATCH_COMPRESSION):
            buffers = _child(metadata, batch, BATCH_BUFFERS)
            for number in range(unpack_from("<I", metadata, buffers)[0]):
                start, length = unpack_from("<qq", metadata, buffers + 4 + 16 * number)
                if length:  # a size of -1 marks a buffer that was left uncompressed
                    size += max(unpack_from("<q", message.body, start)[0], 0)
    return size


def expanded_size(batch: pa.RecordBatch) -> int:
    """About how many bytes the cells take once nothing is shared among them or left implied.

    A null takes no bytes in Arrow, and a dictionary, a view or a run lets many cells share theirs.
    The batch need only have passed the quick validation.
    """
    plain = [_is_small(kind) for kind in batch.schema.types]
    others = (_size(batch.column(place)) for place, small in enumerate(plain) if not small)
    return CELL_BYTES * len(batch) * sum(plain) + int(sum(others))


def _is_small(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or pa.types.is_null(kind))


def _size(array: pa.Array) -> float:
    kind, types, cells = array.type, pa.types, float(CELL_BYTES * len(array))
    if _is_small(kind):
        return cells
    if isinstance(kind, pa.BaseExtensionType):
        return _size(array.storage)
    if types.is_string_view(kind) or types.is_binary_view(kind):
        views = np.frombuffer(array.buffers()[1] or b"", "<u4", 4 * len(array))
        return cells + float(views[::4].sum())
    if types.is_dictionary(kind):
        sizes = _item_sizes(array.dictionary)
        if np.ndim(sizes):
            used = values(array.indices.drop_null().cast(pa.int64()), np.int64, 0)
            return max(cells, float(sizes[used].sum())) + _size(array.dictionary)
        return float(len(array) * sizes) + _size(array.dictionary)
    if types.is_struct(kind):
        return cells + sum(_size(array.field(place)) for place in range(kind.num_fields))
    if types.is_union(kind):
        members = map(array.field, range(kind.num_fields))
        return cells + sum(_shared(member, len(array)) for member in members)
    if types.is_run_end_encoded(kind):
        return _shared(array.values, len(array))
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        return cells + _shared(array.values, pc.sum(array.sizes.cast(pa.float64())).as_py() or 0)
    if types.is_nested(kind):
        return cells + _size(array.values)
    return max(cells, float(array.get_total_buffer_size()))


def _item_sizes(array: pa.Array) -> Any:
    """The size of each item, or one size that none passes."""
    if array.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return np.abs(values(pc.binary_length(array).cast(pa.int64()), np.int64, 0).astype(float))
    return CELL_BYTES if _is_small(array.type) else _size(array)


def _shared(items: pa.Array, uses: float) -> float:
    """The most that so many cells take, each of which may be any of these items."""
    return _size(items) + abs(uses) * float(np.max(_item_sizes(items), initial=CELL_BYTES))
