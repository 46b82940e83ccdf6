"""Whole-batch fetching against kafka-python's own unpacker, with no broker."""

import random
import struct
from types import SimpleNamespace

import pytest
from crc32c import crc32c
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from stream_lms.consumers.broker.internals import fetching
from stream_lms.errors import LimitError

APPEND_TIME, CONTROL = 0x08, 0x20
CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def sealed(batch):
    struct.pack_into(">I", batch, 17, crc32c(batch[21:]))
    return batch


def build(base, records, *, codec=0, producer=-1, flags=0, last=None):
    """A batch of (offset delta, timestamp, key, value, headers), by the stock builder."""
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 30)
    for record in records:
        builder.append(*record)
    batch = builder.build()
    struct.pack_into(">q", batch, 0, base)
    batch[22] |= flags
    if last is not None:
        struct.pack_into(">i", batch, 23, last)
    return sealed(batch)


def random_log(rng, codecs=(0, 0, 1, 2, 3, 4)):
    """Batches with compaction gaps and interleaved transactions; the aborted ones; a start."""

    def blob():
        size = rng.choice([0, 1, 5, 63, 64, 300])
        return rng.choice([None, rng.randbytes(size), b"a" * size])

    offset = first = rng.choice([0, 2**40])
    batches, aborted, open_since = [], [], {}
    for _ in range(rng.randint(1, 8)):
        producer = rng.choice([-1, 7, 8])
        if producer in open_since and rng.random() < 0.5:
            commit, since = rng.random() < 0.5, open_since.pop(producer)
            if not commit:
                aborted.append(SimpleNamespace(producer_id=producer, first_offset=since))
            marker = (0, 0, struct.pack(">hh", 0, commit), bytes(6), [])
            batches.append(build(offset, [marker], producer=producer, flags=CONTROL))
            offset += 1
            continue
        if producer >= 0:
            open_since.setdefault(producer, offset)
        span = rng.choice([1, 3, 12, 80])
        records = [
            (delta, rng.randrange(2**41), blob(), blob(), [("h", blob())] * rng.choice([0, 0, 2]))
            for delta in range(span)
            if rng.random() < 0.7
        ]
        options = {"codec": rng.choice(codecs), "flags": rng.choice([0, 0, APPEND_TIME])}
        batches.append(build(offset, records, producer=producer, last=span - 1, **options))
        offset += span + rng.choice([0, 0, 9])
    return batches, aborted, first + rng.randint(0, struct.unpack_from(">i", batches[0], 23)[0])


def unpacker(kind, data, aborted, start, *ours):
    return kind(
        *ours,
        start,
        TopicPartition("events", 3),
        MemoryRecords(bytes(data)),
        isolation_level=IsolationLevel.READ_COMMITTED,
        aborted_transactions=aborted,
    )


def stock(data, aborted=(), start=0):
    part = unpacker(Fetcher.PartitionRecords, data, aborted, start)
    records = [(r.offset, r.timestamp, r.key, r.value) for r in part.record_iterator]
    return [record for record in records if record[0] >= start], part.next_fetch_offset


def ours(data, aborted=(), start=0, limit=1 << 20):
    part = unpacker(fetching.WholeBatches, data, aborted, start, limit, None)
    records = []
    for _, found in part.take(500):
        assert set(found.partition) == {3}
        records += zip(found.offset, found.timestamp, found.keys, found.values, strict=True)
    assert not part, "an undrained fetch stalls its partition"
    return records, part.next_fetch_offset


def test_random_fetches_match_the_stock_unpacker():
    for seed in range(400):
        rng = random.Random(seed)
        batches, aborted, start = random_log(rng)
        cut_off = batches[0][: rng.randrange(len(batches[0]))]
        data = b"".join(batches) + cut_off
        assert ours(data, aborted, start) == stock(data, aborted, start), seed


def test_a_flipped_bit_delivers_the_batches_before_it_and_then_raises():
    for seed in range(300):
        rng = random.Random(seed)
        batches, aborted, start = random_log(rng)
        hit = rng.randrange(len(batches))
        batches[hit][rng.randrange(16, len(batches[hit]))] ^= 1 << rng.randrange(8)
        if hit:
            before = stock(b"".join(batches[:hit]), aborted, start)
            assert ours(b"".join(batches), aborted, start) == before, seed
        with pytest.raises(fetching.DamagedBatch, match="partition 3"):
            ours(b"".join(batches[hit:]), aborted, start)


@pytest.mark.parametrize("codec", [0, *CODECS.values()])
def test_damage_under_a_valid_checksum_is_refused_or_read_as_the_stock_unpacker_does(codec):
    refused = 0
    for seed in range(400):
        rng = random.Random(seed)
        records = [(i, 5, b"key", b"value" * rng.randrange(30), [("h", None)]) for i in range(4)]
        batch = build(0, records, codec=codec)
        for _ in range(rng.choice([1, 1, 4])):
            batch[rng.randrange(57, len(batch))] = rng.choice(
                [0, 1, 0x7F, 0xFF, rng.getrandbits(8)]
            )
        try:
            expected = stock(sealed(batch))
        except Exception as error:
            if "UnicodeDecodeError" in str(error):  # in a header's name, which we do not read
                continue
            refused += 1
            with pytest.raises(fetching.DamagedBatch):
                ours(batch)
        else:
            try:
                assert ours(batch) == expected, seed
            except fetching.DamagedBatch:
                refused += 1
    assert 0 < refused < 400, "both outcomes must be tried"


def test_sound_batches_before_overrunning_records_are_delivered():
    good, bad = (build(base, [(0, 5, None, b"value", [])]) for base in (0, 1))
    bad[61] = 0x7E  # the record's length
    assert ours(good + sealed(bad) + build(2, [])) == ([(0, 5, None, b"value")], 1)


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
def test_a_batch_that_decompresses_past_the_limit_is_refused(codec):
    batch = build(0, [(0, 5, None, bytes(3 << 20), [])], codec=codec)
    assert ours(batch, limit=4 << 20) == stock(batch)
    with pytest.raises(LimitError, match="receive_message_max_bytes"):
        ours(batch, limit=1 << 20)


def test_one_poll_holds_a_bounded_amount_and_leaves_the_rest(monkeypatch):
    monkeypatch.setattr(fetching, "POLL_BYTES", 2500)
    data = b"".join(build(i, [(0, 5, None, bytes(1000), [])], codec=4) for i in range(10))
    records, position = ours(data)
    assert ([record[0] for record in records], position) == ([0, 1, 2], 3)


def test_a_marker_emptied_by_compaction_is_passed():
    assert ours(build(4, [], producer=7, flags=CONTROL), start=4) == ([], 5)


def test_the_format_before_kafka_0_11_is_refused_by_name():
    builder = LegacyRecordBatchBuilder(1, 0, 1000)
    builder.append(0, 5, None, b"value")
    with pytest.raises(fetching.DamagedBatch, match=r"0\.11"):
        ours(builder.build())
