"""What librdkafka and Kafka's Java client write is learned, unless they abort it."""

import json
from pathlib import Path

import confluent_kafka
import numpy as np
import pytest
from kafka.record import MemoryRecords

import tests.broker
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.options import ConsumeOptions
from stream_lms.consumers.runtime.consume import consume
from stream_lms.engine.job import Job

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
ROWS = 1500  # more than one of snappy's 32 KB blocks


def transactions():
    """Each codec commits noisy rows and aborts wild ones, so the log ends in an abort marker."""
    rng = np.random.default_rng(0)
    for codec in CODECS:
        for outcome, level in [("commit", 3), ("abort", 1000)]:
            x = rng.standard_normal(ROWS)
            y = 2 * x + level + rng.standard_normal(ROWS)
            rows = [{"x": a, "y": b} for a, b in zip(x, y, strict=True)]
            yield codec, outcome, [json.dumps(row, separators=(",", ":")) for row in rows]


def librdkafka(broker, topic, _folder):
    for codec, outcome, values in transactions():
        settings = {"transactional.id": topic, "compression.type": codec, "retry.backoff.ms": 10}
        producer = confluent_kafka.Producer({"bootstrap.servers": broker.bootstrap, **settings})
        producer.init_transactions(60)
        producer.list_topics(topic)
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value)
        producer.flush()
        (producer.commit_transaction if outcome == "commit" else producer.abort_transaction)(60)


def java(broker, topic, folder):
    lines = [" ".join([codec, outcome, *values]) for codec, outcome, values in transactions()]
    (folder / "script").write_text("\n".join(lines))
    source = Path(tests.broker.__file__).with_name("Produce.java")
    broker.java(source, broker.bootstrap, topic, folder / "script")


def codecs_on_disk(broker, topic):
    (segment,) = (broker.folder / "data" / f"{topic}-0").glob("*.log")
    return {CODECS[batch.compression_type] for batch in MemoryRecords(segment.read_bytes())}


@pytest.mark.parametrize("write", [librdkafka, java])
def test_every_codec_is_learned_and_aborted_records_are_not(broker, write, tmp_path):
    topic = broker.create_topic()
    write(broker, topic, tmp_path)
    assert codecs_on_disk(broker, topic) == set(CODECS)

    job = Job(target="y", model="rls")
    options = ConsumeOptions(topic=topic, until_end=True)
    summary = consume(job, Connection(bootstrap=broker.bootstrap), options)

    committed = [values for _, outcome, values in transactions() if outcome == "commit"]
    rows = [json.loads(value) for values in committed for value in values]
    slope, intercept = np.polyfit([row["x"] for row in rows], [row["y"] for row in rows], 1)
    assert (summary["learned"], summary["rejected"]) == (len(CODECS) * ROWS, 0)
    assert summary["weights"] == {"x": pytest.approx(slope, rel=1e-9)}
    assert summary["intercept"] == pytest.approx(intercept, rel=1e-9)
