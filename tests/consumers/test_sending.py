"""Bulk sends to Apache Kafka, which validates each batch, read back by the stock consumer."""

import contextlib
import random
import time

import numpy as np
import pytest
from kafka import errors
from kafka.partitioner import murmur2

from stream_lms.consumers.broker import clients
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.broker.internals import sending
from stream_lms.engine.batches import Spans
from tests.broker.reading import read_topic


def open_sender(broker, compression="none", **tuning):
    connection = Connection(bootstrap=broker.bootstrap, compression=compression)
    return contextlib.closing(sending.Sender(clients.producer(connection, **tuning)))


def numbered(count, width=0):
    return [b"%*d" % (width, i) for i in range(count)]


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_records_of_every_shape_arrive_in_order_on_their_keys_partition(broker, compression):
    rng = random.Random(0)
    sizes = [0, 1, 2, 3, 4, 7, 63, 64, 200, 8191, 8192]
    keys, values = (
        [rng.choice([None, rng.randbytes(n), b"x" * n]) for n in rng.choices(sizes, k=900)]
        for _ in range(2)
    )
    headers = [[("räson", b"%d" % i), ("", b"")][: i % 3] for i in range(900)]
    topic = broker.create_topic(partitions=3)
    with open_sender(broker, compression) as sender:
        sender.send(topic, Spans.of(values), Spans.of(keys), headers=headers)
        sender.flush()
    places = [0 if key is None else (murmur2(key) & 0x7FFFFFFF) % 3 for key in keys]
    expected = sorted(zip(places, keys, values, headers, strict=True), key=lambda row: row[0])
    records = read_topic(broker, topic)
    assert [(r.partition, r.key, r.value, r.headers) for r in records] == expected


def test_partitions_can_be_named_for_all_or_for_each(broker):
    topic = broker.create_topic(partitions=2)
    with open_sender(broker) as sender:
        sender.send(topic, Spans.of([]))
        sender.send(topic, Spans.of([b"a"]), partition=1)
        sender.send(topic, Spans.of([b"b", b"c", b"d"]), partition=np.array([0, 1, 2]))
        sender.flush()
    found = [(r.partition, r.value) for r in read_topic(broker, topic)]
    assert found == [(0, b"b"), (0, b"d"), (1, b"a"), (1, b"c")]


def test_only_committed_transactions_are_seen(broker):
    topic = broker.create_topic()
    with open_sender(broker, transactional_id=topic) as sender:
        producer = sender.producer
        producer.init_transactions()
        for word in (b"first", b"aborted", b"last"):
            producer.begin_transaction()
            sender.send(topic, Spans.of([word] * 9000))
            sender.flush()
            (producer.abort_transaction if word == b"aborted" else producer.commit_transaction)()
        producer.begin_transaction()  # waits until the last marker is written
        sender.send(topic, Spans.of([b"open"]))
        sender.flush()
        assert [r.value for r in read_topic(broker, topic)] == [b"first"] * 9000 + [b"last"] * 9000
        producer.abort_transaction()


def test_a_fenced_producer_fails_its_flush(broker):
    topic = broker.create_topic()
    with open_sender(broker, transactional_id=topic) as sender:
        sender.producer.init_transactions()
        with open_sender(broker, transactional_id=topic) as successor:
            successor.producer.init_transactions()
        sender.producer.begin_transaction()
        sender.send(topic, Spans.of([b"late"]))
        with pytest.raises(errors.ProducerFencedError):
            sender.flush()


def test_batches_too_big_for_the_topic_are_split_and_still_awaited(broker):
    topic = broker.create_topic(configs={"max.message.bytes": "9000"})
    values = numbered(12_000, width=100)
    with open_sender(broker) as sender:
        sender.send(topic, Spans.of(values))
        sender.flush()
        assert [r.value for r in read_topic(broker, topic)] == values


def test_a_refused_record_fails_the_flush_and_every_later_send(broker):
    topic = broker.create_topic(configs={"max.message.bytes": "9000"})
    with open_sender(broker) as sender:
        sender.send(topic, Spans.of([b"fine", bytes(10_000), b"fine"]))
        with pytest.raises(errors.MessageSizeTooLargeError):
            sender.flush()
        with pytest.raises(errors.MessageSizeTooLargeError):
            sender.send(topic, Spans.of([b"fine"]))


def test_sending_waits_for_the_broker(broker, monkeypatch):
    monkeypatch.setattr(sending, "BATCH_BYTES", 1000)
    monkeypatch.setattr(sending, "BUFFER_BYTES", 3000)
    topic = broker.create_topic()
    with open_sender(broker) as sender:
        sender.send(topic, Spans.of(numbered(2000, width=100)))
        assert len(read_topic(broker, topic)) >= 2000 - 4000 // 100


def test_an_outage_times_a_flush_out_and_a_patient_sender_loses_and_repeats_nothing(broker):
    topic, given_up, values = broker.create_topic(), broker.create_topic(), numbered(200_000, 100)
    with open_sender(broker) as patient, open_sender(broker) as hasty:
        hasty.producer.partitions_for(given_up)
        patient.send(topic, Spans.of(values))
        broker.stop(kill=True)  # with batches in flight
        try:
            hasty.send(given_up, Spans.of([b"lost"]))
            with pytest.raises(errors.KafkaTimeoutError):
                hasty.flush(timeout=0.2)
            hasty.close()
        finally:
            broker.start()
        patient.flush()
    assert [r.value for r in read_topic(broker, topic)] == values


def test_records_carry_the_time_they_were_sent(broker):
    topic, before = broker.create_topic(), time.time()
    with open_sender(broker) as sender:
        sender.send(topic, Spans.of([b"now"]))
        sender.flush()
    assert before - 0.001 <= read_topic(broker, topic)[0].timestamp / 1000 <= time.time()


def test_spans_that_do_not_fit_are_refused_before_compiled_code_reads_them():
    sender = sending.Sender(producer=None)
    with pytest.raises(ValueError, match="outside its buffer"):
        sender.send("topic", Spans(b"abc", np.array([2]), np.array([2])))
    with pytest.raises(ValueError, match="differ in number"):
        sender.send("topic", Spans.of([b"a", b"b"]), Spans.of([b"key"]))
