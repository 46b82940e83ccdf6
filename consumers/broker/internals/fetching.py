"""Poll whole record batches as arrays, with no Python object for a record.

kafka-python has no public way to do this, so we replace the unpacker of one consumer, relying on
the version pin. The layout is at https://kafka.apache.org/documentation/#recordbatch.
"""

import functools
import gzip
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import lz4.frame
import numpy as np
import zstandard
from crc32c import crc32c
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.codec import snappy_decode
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecordBase as Layout
from numpy.typing import NDArray

from stream_lms.arrays import Ints
from stream_lms.engine.batches import EVENTS, LABELS, Messages, Spans
from stream_lms.errors import LimitError, UserError
from stream_lms.kernels.jit import entry, kernel

HEADER = Layout.HEADER_STRUCT
MAGIC_AT = 16
SMALLEST_RECORD = 7
POLL_BYTES = 32 << 20  # of decompressed records; the rest of a fetch is fetched again
STREAM_CODECS: dict[int, Any] = {
    Layout.CODEC_GZIP: gzip.open,
    Layout.CODEC_LZ4: lz4.frame.open,
    Layout.CODEC_ZSTD: zstandard.open,
}


class DamagedBatch(UserError):
    """The broker served bytes that are not a valid record batch."""


def poll_messages(
    consumer: KafkaConsumer, timeout: float, label_topic: str | None = None
) -> dict[TopicPartition, Messages]:
    """What has arrived, or else the first to arrive within `timeout` seconds.

    The consumer's position moves past transaction markers, aborted records and compaction gaps,
    even when nothing is returned. It never moves past a batch that could not be read.
    """
    limit = consumer.config["receive_message_max_bytes"]
    consumer._fetcher.PartitionRecords = functools.partial(WholeBatches, limit, label_topic)
    polled = consumer.poll(timeout_ms=timeout * 1000)
    if polled:  # after a wait, `poll` leaves the next fetch for the next poll, which waits again
        consumer._fetcher.send_fetches()
    return {partition: fetch.messages for partition, (fetch,) in polled.items()}


def position_of(consumer: KafkaConsumer, partition: TopicPartition) -> tuple[int, int]:
    """The next offset to fetch, and the leader epoch of the record before it, or -1."""
    position = consumer._subscription.assignment[partition].position
    return position.offset, position.leader_epoch


def seek(consumer: KafkaConsumer, partition: TopicPartition, offset: int, epoch: int) -> None:
    """With an epoch, the client checks that the log was not cut before this offset."""
    consumer._subscription.seek(partition, OffsetAndMetadata(offset, "", epoch))


class Fetch(NamedTuple):
    offset: int  # the fetcher drops whatever lies before the offset it asked for
    messages: Messages


class WholeBatches(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition's share of a fetch, which the fetcher takes for a single record."""

    next_fetch_offset: int

    def __init__(self, limit: int, label_topic: str | None, *args: Any, **kwargs: Any) -> None:
        self._limit, self._label_topic = limit, label_topic
        super().__init__(*args, **kwargs)

    def _unpack_records(self, tp: TopicPartition, records: Any, *_: None) -> Iterator[Fetch]:
        try:
            messages = self._read(memoryview(records._buffer))
        finally:
            self.drain()  # an undrained fetch makes the next poll spin
        if len(messages):
            yield Fetch(self.fetch_offset, messages)

    def _read(self, fetched: memoryview) -> Messages:
        bodies, batches = [], []
        try:
            for body, batch in self._visible_batches(fetched):
                bodies.append(body)
                batches.append(batch)
        except UserError:
            # Deliver what came before. The next fetch starts at the bad batch, and raises.
            if self.next_fetch_offset == self.fetch_offset:
                raise
        data = b"".join(bodies)
        table = np.array(batches, dtype=np.int64).reshape(-1, 5)
        columns = np.empty((8, table[:, 1].sum()), dtype=np.int64)
        count, good = _walk(np.frombuffer(data, np.uint8), table, self.fetch_offset, columns)
        if good < len(batches):
            self.next_fetch_offset = max(batches[good][2], self.fetch_offset)
            if self.next_fetch_offset == self.fetch_offset:
                raise self._damaged("its records overrun their lengths")
        offset, timestamp, key_start, key_length, start, length, *headers = columns[:, :count]
        topic = LABELS if self.topic_partition.topic == self._label_topic else EVENTS
        return Messages(
            Spans(data, key_start, key_length),
            Spans(data, start, length),
            np.full(count, topic),
            np.full(count, self.topic_partition.partition),
            offset,
            timestamp,
            Spans(data, *headers) if (headers[1] > 0).any() else None,
        )

    def _visible_batches(
        self, fetched: memoryview
    ) -> Iterator[tuple[bytes | memoryview, tuple[int, int, int, int, bool]]]:
        """Each committed batch's records, with their size, count, base offset and time."""
        while len(fetched) > MAGIC_AT and self.bytes_read < POLL_BYTES:
            if fetched[MAGIC_AT] != 2:
                raise self._damaged("it is not in the format of Kafka 0.11 and later")
            size = Layout.AFTER_LEN_OFFSET + int.from_bytes(fetched[8:12], signed=True)
            if size > len(fetched):
                return  # the broker cuts a fetch off at its byte limit
            if size < HEADER.size:
                raise self._damaged("it is shorter than its header")
            base, _, epoch, _, crc, flags, last, first_time, max_time, producer, _, _, count = (
                HEADER.unpack_from(fetched)
            )
            if crc32c(fetched[Layout.ATTRIBUTES_OFFSET : size]) != crc:
                raise self._damaged("its checksum is wrong")
            if self.aborted_transactions:
                self._consume_aborted_transactions_up_to(base + last)
            aborted = flags & Layout.TRANSACTIONAL_MASK and producer in self.aborted_producer_ids
            if flags & Layout.CONTROL_MASK:
                self.aborted_producer_ids.discard(producer)  # its transaction ends here
            elif (count or size > HEADER.size) and not aborted:  # compaction leaves empty ones
                body: bytes | memoryview = fetched[HEADER.size : size]
                if codec := flags & Layout.CODEC_MASK:
                    body = self._decompress(codec, body)
                if not 0 < count * SMALLEST_RECORD <= len(body):
                    raise self._damaged("its count of records is impossible")
                self.bytes_read += len(body)
                appended = bool(flags & Layout.TIMESTAMP_TYPE_MASK)
                yield body, (len(body), count, base, max_time if appended else first_time, appended)
            self.leader_epoch = epoch
            self.next_fetch_offset = max(base + last + 1, self.fetch_offset)
            fetched = fetched[size:]

    def _decompress(self, codec: int, packed: bytes | memoryview) -> bytes:
        try:
            if codec == Layout.CODEC_SNAPPY:  # cannot expand more than 22 times
                body: bytes = snappy_decode(packed)
            else:
                with STREAM_CODECS[codec](io.BytesIO(packed)) as stream:
                    pieces = io.BytesIO()
                    while pieces.tell() <= self._limit and pieces.write(stream.read(1 << 16)):
                        pass
                    body = pieces.getvalue()
        except Exception as error:  # each codec has errors of its own
            raise self._damaged("it does not decompress") from error
        if len(body) > self._limit:
            raise LimitError(
                f"{self._place()} decompresses to over {self._limit:,} bytes: "
                "raise --client-setting receive_message_max_bytes"
            )
        return body

    def _damaged(self, reason: str) -> DamagedBatch:
        return DamagedBatch(f"{self._place()} cannot be read: {reason}")

    def _place(self) -> str:
        topic, partition = self.topic_partition
        return f"the batch at offset {self.next_fetch_offset} of {topic!r}, partition {partition},"


@kernel
def _varint(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int]:
    """A zigzag varint and the position after it, which is past `end` if it is malformed."""
    bits = np.uint64(0)
    shift = 0
    while at < end and shift < 64:
        byte = np.uint64(data[np.uint64(at)])
        at += 1
        bits |= (byte & np.uint64(0x7F)) << np.uint64(shift)
        if byte < np.uint64(0x80):
            return int(np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1))), at
        shift += 7
    return 0, end + 1


@kernel
def _field(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int, int]:
    """A length-prefixed field's start, its length (-1 for null) and the position after it."""
    length, at = _varint(data, at, end)
    if length < 0:
        return at, -1, at
    return at, length, at + length if length <= end - at else end + 1


@entry
def _walk(data: NDArray[np.uint8], batches: Ints, wanted: int, out: Ints) -> tuple[int, int]:
    """Fill `out` from offset `wanted` on. Returns how many records, and how many sound batches."""
    count = batch_end = 0
    for batch in range(len(batches)):
        at, row = batch_end, count
        batch_end += batches[batch, 0]
        for _ in range(batches[batch, 1]):
            at, _length, end = _field(data, at, batch_end)
            if end > batch_end:
                return count, batch
            _attributes, at = _varint(data, at, end)
            time_delta, at = _varint(data, at, end)
            offset_delta, at = _varint(data, at, end)
            out[0, row] = batches[batch, 2] + offset_delta
            out[1, row] = batches[batch, 3] + (0 if batches[batch, 4] else time_delta)
            out[2, row], out[3, row], at = _field(data, at, end)
            out[4, row], out[5, row], at = _field(data, at, end)
            out[6, row], out[7, row] = at, end - at
            headers, at = _varint(data, at, end)
            if headers == 0:
                out[7, row] = -1
            while headers > 0 and at < end:
                _start, name_length, at = _field(data, at, end)
                at = _field(data, at, end)[2] if name_length >= 0 else end + 1
                headers -= 1
            if headers != 0 or at != end:
                return count, batch
            row += out[0, row] >= wanted
        if at != batch_end:
            return count, batch
        count = row
    return count, len(batches)
