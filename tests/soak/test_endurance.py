"""Memory, restore time, latency and idle cost. SOAK_SECONDS shortens the ten-minute run."""

import json
import os
import re
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from stream_lms.consumers.broker.internals.sending import Sender
from stream_lms.engine.encoding import json_messages
from tests.broker import Broker
from tests.consumers.running import Process, encoded, events, wait_for

pytestmark = pytest.mark.soak

PARTITIONS, LOT = 4, 100_000
KEYED = ["--target", "y", "--model", "lms", "--key", "sensor"]
MEGABYTE = 1e6


@pytest.fixture(scope="module")
def fast_broker():
    """Deletes promptly, because a full-rate stream would fill the disk."""
    prompt = {"log.retention.check.interval.ms": 1000, "log.segment.delete.delay.ms": 1000}
    with Broker(optimise=True, settings=prompt) as broker:
        yield broker


def pour(broker, topic, keys):
    """A function that sends one more lot of rows with ten features."""
    rows = events(LOT, keys=keys, width=10)
    values = json_messages(pa.Table.from_pylist(rows))
    partitions = np.arange(LOT) % keys % PARTITIONS

    def send_lot():
        with closing(Sender(KafkaProducer(bootstrap_servers=broker.bootstrap))) as sender:
            sender.send(topic, values, partition=partitions)
            sender.flush()

    return send_lot


def resident(consumer):
    return consumer.metric("process_resident_memory_bytes") / MEGABYTE


def peak_resident(consumer):
    status = Path(f"/proc/{consumer.popen.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 / MEGABYTE


def test_memory_is_flat_at_full_rate(fast_broker, tmp_path):
    seconds = float(os.environ.get("SOAK_SECONDS", 600))
    bounded = {"retention.bytes": str(300 << 20), "segment.bytes": str(32 << 20)}
    topic, output = (fast_broker.create_topic(None, PARTITIONS, bounded) for _ in range(2))
    send_lot, sent, memory = pour(fast_broker, topic, keys=1000), LOT, []
    with Process(
        fast_broker, topic, tmp_path / "log", *KEYED, "--output-topic", output
    ) as consumer:
        wait_for(lambda: consumer.get("/readyz")[0] == 200)
        send_lot()
        wait_for(lambda: consumer.learned == LOT)  # the kernels are compiled
        began = time.monotonic()
        while time.monotonic() - began < seconds:
            while sent - consumer.learned < 30 * LOT:
                send_lot()
                sent += LOT
            memory.append(resident(consumer))
            time.sleep(0.2)
        rate = (consumer.learned - LOT) / (time.monotonic() - began)
        wait_for(lambda: consumer.learned == sent)
        assert consumer.metric("stream_lms_restores_total") == 1

    quarters = [np.percentile(quarter, 90) for quarter in np.array_split(memory, 4)]
    print(f"\n{sent:,} messages in {seconds:g} s at {rate:,.0f} a second, with predictions")
    print("resident MB by quarter:", *(f"{megabytes:.0f}" for megabytes in quarters))
    assert quarters[3] < 1.1 * quarters[1]


def test_a_hundred_thousand_keys(fast_broker, tmp_path):
    topic, lots = fast_broker.create_topic(partitions=PARTITIONS), 20
    send_lot, peaks = pour(fast_broker, topic, keys=100_000), []
    for run in 1, 2:
        for _ in range(lots):
            send_lot()
        began = time.monotonic()
        with Process(fast_broker, topic, tmp_path / "log", *KEYED) as consumer:
            wait_for(lambda c=consumer: c.get("/readyz")[0] == 200)
            ready = time.monotonic() - began
            wait_for(lambda c=consumer, run=run: c.learned == run * lots * LOT, 600)
            assert consumer.metric("stream_lms_keys") == 100_000
            restore = consumer.metric("stream_lms_restore_seconds_total")
            checkpoints = consumer.metric("stream_lms_checkpoint_seconds_total")
            written = consumer.metric("stream_lms_checkpoint_bytes_total") / MEGABYTE
            peaks.append(peak_resident(consumer))
            consumer.popen.terminate()
            assert consumer.summary()["keys"] == 100_000
    print(
        f"\n100,000 keys: peak {max(peaks):.0f} MB; restored in {restore:.1f} s, ready "
        f"{ready:.1f} s after the start; {written:.0f} MB of checkpoints took {checkpoints:.1f} s"
    )
    assert max(peaks) < 1000


def test_latency_at_a_gentle_rate_and_the_cost_of_idling(fast_broker, tmp_path):
    topic, output = fast_broker.create_topic(), fast_broker.create_topic()
    address = {"bootstrap_servers": fast_broker.bootstrap}
    arguments = ["--target", "y", "--output-topic", output]
    with (
        Process(fast_broker, topic, tmp_path / "log", *arguments) as consumer,
        KafkaProducer(**address) as producer,
        KafkaConsumer(**address, isolation_level="read_committed") as reader,
    ):
        reader.assign([TopicPartition(output, 0)])
        reader.seek(TopicPartition(output, 0), 0)
        rows, sent, delays = events(2001, width=10), [], []
        producer.send(topic, encoded(rows.pop()))
        wait_for(lambda: reader.poll(100))
        began = time.monotonic()
        while len(delays) < len(rows):
            while len(sent) < min(len(rows), 100 * (time.monotonic() - began)):
                sent.append(time.monotonic())
                producer.send(topic, encoded(rows[len(sent) - 1]))
            for records in reader.poll(5).values():
                now = time.monotonic()
                delays += [now - sent[json.loads(r.value)["offset"] - 1] for r in records]

        counters = "process_cpu_seconds_total", "stream_lms_checkpoints_total"
        wait_for(lambda: consumer.learned == 2001)
        busy, checkpoints = map(consumer.metric, counters)
        time.sleep(20)
        assert consumer.metric(counters[1]) == checkpoints
        idle = (consumer.metric(counters[0]) - busy) / 20
    median, tail = np.percentile(delays, [50, 99]) * 1000
    print(f"\nproduce to committed prediction at 100 a second: {median:.0f} ms, p99 {tail:.0f} ms")
    print(f"idle: {idle:.1%} of a core")
