"""How much an Arrow IPC stream will unpack to, read before pyarrow would allocate it."""

from __future__ import annotations

from struct import unpack_from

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
    import pyarrow as pa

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
