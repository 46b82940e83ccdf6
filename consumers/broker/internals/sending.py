"""Send many records at once, with no Python object for a record.

Compiled code lays out whole record batches, which join kafka-python's queue (this relies on the
version pin). Sequence numbers, compression, retries and transactions stay the client's work.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from kafka import KafkaProducer, TopicPartition, errors
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder
from kafka.record.util import encode_varint
from numpy.typing import NDArray

from stream_lms.arrays import Ints
from stream_lms.engine.batches import Spans
from stream_lms.kernels.jit import entry, kernel

BATCH_BYTES = 900_000  # under the megabyte that a broker takes by default
BATCH_HEADER = 61
BUFFER_BYTES = 4 << 20  # under a quota, what waits here must leave within the delivery timeout
RECORD_OVERHEAD = 23  # four varints of at most five bytes, and three single bytes

Bytes = NDArray[np.uint8]
Column = tuple[Bytes, Ints, Ints]
Headers = Sequence[tuple[str, bytes]]


class Sender:
    """Bulk sends through one producer, from one thread.

    The first failure is raised by every later `send` and `flush`: close it then. Flush
    before committing a transaction, because kafka-python may commit one whose sends failed.
    """

    def __init__(self, producer: KafkaProducer) -> None:
        self.producer = producer
        self.limits: Mapping[str, int] = {}  # each topic's max.message.bytes, where it is known
        self._progress = threading.Condition()
        self._unacknowledged = 0  # bytes
        self._failure: Exception | None = None

    def send(
        self,
        topic: str,
        values: Spans,
        keys: Spans | None = None,
        partition: int | Ints | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        """Queue the records in order. Blocks while too much is waiting for the broker.

        `partition`, one for all or one each, is taken modulo the topic's count. Without it a key
        goes where Kafka's Java client sends it, and records with no key stay in order on the first.
        """
        if not len(values):
            return
        nothing = Spans(b"", np.zeros_like(values.start), np.full_like(values.start, -1))
        tails = Spans.of([_encode_headers(row) for row in headers]) if headers else nothing
        columns = _column(nothing if keys is None else keys), _column(values), _column(tails)
        if any(len(start) != len(values) for _, start, _ in columns):
            raise ValueError("keys, values and headers differ in number")
        if partition is None:
            partition = 0 if keys is None else _murmur2(*columns[0])
        room = min(BATCH_BYTES, self.limits.get(topic, 2 * BATCH_BYTES) - BATCH_HEADER)
        count = len(self.producer.partitions_for(topic))
        partitions = np.broadcast_to(partition % count, len(values))
        sizes = RECORD_OVERHEAD + np.maximum([length for _, _, length in columns], 0).sum(axis=0)
        for number in np.flatnonzero(np.bincount(partitions)).tolist():
            rows = np.flatnonzero(partitions == number)
            before = np.concatenate([[0], np.cumsum(sizes[rows])])
            first = 0
            while first < len(rows):
                fitting = int(np.searchsorted(before, before[first] + room, "right")) - 1
                stop = max(fitting, first + 1)
                out = np.empty(before[stop] - before[first], np.uint8)
                size = _write_records(*columns, rows[first:stop], out)
                self._enqueue(TopicPartition(topic, number), out[:size].data, stop - first)
                first = stop

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the broker has everything, or raise why it does not."""
        self._wait_for_room(0, timeout)

    def close(self) -> None:
        """Close the producer at once, dropping whatever was not flushed."""
        self.producer._sender.force_close()  # else `close` raises, and leaves it retrying
        with contextlib.suppress(errors.KafkaError):
            self.producer.close(timeout=0)

    def _wait_for_room(self, allowed: int, timeout: float | None = None) -> None:
        if timeout is None:
            timeout = self.producer.config["delivery_timeout_ms"] / 1000
        with self._progress:
            if not self._progress.wait_for(
                lambda: self._failure or self._unacknowledged <= allowed, timeout
            ):
                self._failure = errors.KafkaTimeoutError(f"no acknowledgement in {timeout:g} s")
            if self._failure:
                raise self._failure

    def _enqueue(self, partition: TopicPartition, records: memoryview, count: int) -> None:
        self._wait_for_room(BUFFER_BYTES)
        producer, queue = self.producer, self.producer._accumulator
        if queue._closed:
            raise errors.IllegalStateError("the producer is closed")
        if producer.config["transactional_id"]:
            producer._transaction_manager.maybe_add_partition_to_transaction(partition)

        # A size limit of zero marks the batch as full: it leaves at once, and nothing joins it.
        builder = MemoryRecordsBuilder(2, producer.config["compression_attrs"], batch_size=0)
        layout = builder._builder
        layout._buffer += records
        layout._first_timestamp = layout._max_timestamp = time.time_ns() // 1_000_000
        layout._num_records = builder._next_offset = count
        layout._last_offset = count - 1
        batch = ProducerBatch(partition, builder)

        record_bytes = len(records) // count
        with self._progress:
            self._unacknowledged += record_bytes * count
        batch.produce_future.add_callback(self._settle, record_bytes * count)
        batch._record_futures = [_Stub(functools.partial(self._settle, record_bytes))] * count
        with queue._tp_lock(partition):
            queue._batches[partition].append(batch)
            queue._incomplete.add(batch)
        producer._sender.wakeup()

    def _settle(self, size: int, result: tuple[int, int, Any]) -> None:
        """Called on the client's thread. A batch's future succeeds even when the batch failed."""
        _offset, _timestamp, failure_of_record = result
        with self._progress:
            self._unacknowledged -= size
            if failure_of_record and not self._failure:
                self._failure = failure_of_record(0)
            self._progress.notify()


class _Stub:
    """Stands for a record's future when the client splits a batch that the topic found too big."""

    def __init__(self, settle: Callable[[Any], None]) -> None:
        self._settle = settle

    def rebind(self, produce_future: Any, _index: int) -> None:
        produce_future.add_callback(self._settle)


def _column(spans: Spans) -> Column:
    """The same array types whatever the source, so that the kernels compile once."""
    data = np.frombuffer(memoryview(spans.data).toreadonly(), np.uint8)
    start, length = np.array(spans.start, np.int64), np.array(spans.length, np.int64)
    if np.any((length > 0) & ((start < 0) | (start + length > len(data)))):
        raise ValueError("a span lies outside its buffer")
    return data, start, length


def _encode_headers(headers: Headers) -> bytes:
    encoded = bytearray()
    encode_varint(len(headers), encoded.append)
    for name, value in headers:
        for field in (name.encode(), value):
            encode_varint(len(field), encoded.append)
            encoded += field
    return bytes(encoded)


@kernel
def _varint_size(value: int) -> int:
    size = 1
    while value >= 64:
        value >>= 7
        size += 1
    return size


@kernel
def _put_varint(out: Bytes, at: int, value: int) -> int:
    bits = (value << 1) ^ (value >> 63)
    while bits >= 0x80:
        out[at] = bits & 0x7F | 0x80
        bits >>= 7
        at += 1
    out[at] = bits
    return at + 1


@kernel
def _put_bytes(out: Bytes, at: int, column: Column, row: int) -> int:
    data, start, length = column[0], column[1][row], max(column[2][row], 0)
    for i in range(length):  # unsigned indices cannot wrap around, so this vectorises
        out[np.uint64(at + i)] = data[np.uint64(start + i)]
    return at + length


@entry
def _write_records(keys: Column, values: Column, headers: Column, rows: Ints, out: Bytes) -> int:
    at = 0
    for delta in range(len(rows)):
        row = rows[delta]
        key, value, tail = keys[2][row], values[2][row], headers[2][row]
        varints = _varint_size(delta) + _varint_size(key) + _varint_size(value)
        at = _put_varint(out, at, 2 + varints + max(key, 0) + max(value, 0) + max(tail, 1))
        out[at] = out[at + 1] = 0  # no attributes, and the batch's own timestamp
        at = _put_varint(out, at + 2, delta)
        at = _put_bytes(out, _put_varint(out, at, key), keys, row)
        at = _put_bytes(out, _put_varint(out, at, value), values, row)
        if tail < 0:
            out[at] = 0
            at += 1
        at = _put_bytes(out, at, headers, row)
    return at


@entry
def _murmur2(data: Bytes, start: Ints, length: Ints) -> Ints:
    """The Java client's non-negative hash of each key; 0 for a null."""
    hashes = length.copy()
    mix, low = 0x5BD1E995, 0xFFFFFFFF
    for row in range(len(start)):
        state = 0x9747B28C ^ length[row]
        for at in range(0, length[row], 4):
            word, width = 0, min(4, length[row] - at)
            for i in range(width):
                word |= (data[start[row] + at + i] & low) << 8 * i
            if width == 4:
                word = word * mix & low
                state = (state * mix ^ (word ^ word >> 24) * mix) & low
            else:
                state = (state ^ word) * mix & low
        state = (state ^ state >> 13) * mix & low
        hashes[row] = (state ^ state >> 15) & 0x7FFFFFFF if length[row] >= 0 else 0
    return hashes
