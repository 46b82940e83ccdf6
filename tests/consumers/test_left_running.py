"""What happens to a consumer that is left running, on Apache Kafka."""

import gc
import logging
import threading
import time
import tracemalloc

import pytest
from confluent_kafka import Producer
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from msgspec.structs import replace

from stream_lms.consumers.stores.state_topic import StateTopic
from stream_lms.engine.engine import Engine
from stream_lms.errors import UserError
from tests.broker.reading import read_topic
from tests.consumers.running import (
    LMS,
    PATIENCE,
    Running,
    encoded,
    events,
    fed,
    predictions,
    run_to_end,
    send,
    wait_for,
    weights,
)


def state_topic(topic):
    return f"stream-lms-{topic}-state"


def end_offset(broker, topic):
    with KafkaConsumer(bootstrap_servers=broker.bootstrap) as consumer:
        return sum(consumer.end_offsets([TopicPartition(topic, 0)]).values())


def delete_topic(broker, topic):
    with broker.admin() as admin:
        admin.delete_topics([topic])
        wait_for(lambda: topic not in admin.list_topics())


def age_out(broker, topic, before):
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): before})


def test_a_bad_message_is_rejected_once_and_its_neighbours_are_learned(broker, caplog):
    topic, good = broker.create_topic(configs={"max.message.bytes": str(4 << 20)}), events(7)
    oversized = encoded({"x0": 1, "y": 1, "note": "n" * 2_000_000})
    bad = [b"\xff{", b"", None, b"null", encoded(good[0]) * 2, oversized]
    send(broker, topic, [row for pair in zip(good, bad, strict=False) for row in pair] + good[6:])
    job = replace(LMS, max_message_bytes=1 << 20)
    for _ in range(2):
        summary = run_to_end(broker, topic, job, dead_letter_topic=f"{topic}-dead")

    assert (summary["learned"], summary["rejected"]) == (7, 6)
    assert (summary["weights"], summary["intercept"]) == weights(fed(LMS, good)[0].model)
    letters = read_topic(broker, f"{topic}-dead")
    headers = [{name: value.decode() for name, value in letter.headers} for letter in letters]
    assert [letter.value for letter in letters] == [*bad[:5], oversized[:1_000_000]]
    assert [(h["topic"], h["partition"], h["offset"]) for h in headers] == [
        (topic, "0", str(offset)) for offset in range(1, 12, 2)
    ]
    assert [h["reason"] for h in headers] == ["malformed"] * 5 + ["too_large"]
    assert ["truncated" in h for h in headers] == [False] * 5 + [True]
    logged = [(r.offset, r.reason) for r in caplog.records if hasattr(r, "offset")]
    assert logged == [(int(h["offset"]), h["reason"]) for h in headers]


def test_a_flood_of_bad_messages_is_counted_but_not_logged_line_by_line(broker, caplog):
    topic = broker.create_topic()
    send(broker, topic, [b"{"] * 20_000 + events(5))
    summary = run_to_end(broker, topic)
    assert (summary["learned"], summary["rejected"]) == (5, 20_000)
    assert 0 < sum(record.name.startswith("stream_lms") for record in caplog.records) < 200


def test_it_waits_for_a_broker_that_is_absent_at_the_start_or_restarts(broker, caplog):
    topic, rows = broker.create_topic(), events(200)
    send(broker, topic, rows[:100])
    impatient = {"bootstrap_timeout_ms": "1000"}
    broker.stop()
    with Running(broker, topic, settings=impatient, output_topic=f"{topic}-out") as running:
        try:
            running.wait_for(lambda: caplog.text.count("Waiting for the broker") >= 2)
            assert running.health.phase == "connecting"
            first, second, *_ = (r.retry_seconds for r in caplog.records if "Waiting" in r.message)
            assert second > first
        finally:
            broker.start()
        running.wait_to_learn(100)

        broker.stop(kill=True)
        try:
            running.wait_for_phase("connecting")
        finally:
            broker.start()
        send(broker, topic, rows[100:])
        running.wait_to_learn(200)
        running.wait_for_phase("learning")
    assert "Kafka does not answer" in caplog.text or "after a Kafka failure" in caplog.text
    assert [p["offset"] for p in predictions(broker, f"{topic}-out")] == list(range(200))


def test_a_compacted_topic_ends(broker):
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = broker.create_topic(configs=eager)

    def compacted():
        send(broker, topic, events(50, keys=5), key=lambda row: row["sensor"])
        return read_topic(broker, topic)[0].offset > 0

    wait_for(compacted)
    wait_for(lambda: len(read_topic(broker, topic)) <= 55)
    summary = run_to_end(broker, topic, replace(LMS, ignore=("sensor",)))
    assert len(read_topic(broker, topic)) <= summary["learned"] <= 55


def test_markers_and_aborted_records_at_the_end_do_not_stall(broker):
    topic, rows = broker.create_topic(), events(30)
    producer = Producer({"bootstrap.servers": broker.bootstrap, "transactional.id": topic})
    producer.init_transactions(PATIENCE)
    for part, finish in (rows[:20], "commit_transaction"), (rows[20:], "abort_transaction"):
        producer.begin_transaction()
        for row in part:
            producer.produce(topic, encoded(row))
        producer.flush(PATIENCE)
        getattr(producer, finish)(PATIENCE)
    wait_for(lambda: end_offset(broker, topic) == 32)
    assert run_to_end(broker, topic)["learned"] == 20

    age_out(broker, topic, 32)  # nothing was lost: the saved offset is past the markers
    assert run_to_end(broker, topic)["learned"] == 20


def test_records_that_aged_out_unread_stop_it_until_told_to_go_on(broker):
    topic = broker.create_topic()
    send(broker, topic, events(100))
    run_to_end(broker, topic)
    send(broker, topic, events(100))
    age_out(broker, topic, 170)
    with pytest.raises(UserError, match=r"^70 records were lost.*--skip-lost"):
        run_to_end(broker, topic)
    assert run_to_end(broker, topic, skip_lost=True)["learned"] == 130
    assert run_to_end(broker, topic)["learned"] == 130


def test_a_topic_made_again_is_not_read_from_the_old_offset(broker):
    topic = broker.create_topic()
    send(broker, topic, events(10))
    run_to_end(broker, topic)
    delete_topic(broker, topic)
    send(broker, broker.create_topic(topic), events(25))
    with pytest.raises(UserError, match="deleted and made again"):
        run_to_end(broker, topic)
    assert run_to_end(broker, topic, skip_lost=True)["learned"] == 35


def test_learning_slower_than_the_poll_interval_causes_no_rebalance(broker, monkeypatch):
    topic, feed = broker.create_topic(), Engine.feed
    hasty = {"max_poll_interval_ms": "2000", "session_timeout_ms": "2000"}
    with Running(broker, topic, settings=hasty) as running:
        running.wait_for_phase("learning")
        monkeypatch.setattr(Engine, "feed", lambda *batch: time.sleep(3) or feed(*batch))
        send(broker, topic, events(1))
        running.wait_to_learn(1)
    assert (running.health.restores, running.health.checkpoint_failures) == (1, 0)


def test_a_rebalance_during_a_restore_does_not_start_it_again(broker, monkeypatch):
    topic, read, rebalanced = broker.create_topic(), StateTopic.read, threading.Event()
    send(broker, topic, events(10))
    run_to_end(broker, topic)
    send(broker, topic, events(10))
    monkeypatch.setattr(StateTopic, "read", lambda *both: rebalanced.wait(PATIENCE) and read(*both))
    with Running(broker, topic) as owner:
        owner.wait_for_phase("restoring")
        with Running(broker, topic) as standby:
            standby.wait_for_phase("standby")
            rebalanced.set()
            owner.wait_to_learn(20)
    assert (owner.health.restores, owner.health.checkpoint_failures) == (1, 0)
    assert standby.health.restores == 0


def test_an_emptied_or_truncated_state_topic_is_refused(broker):
    topic = broker.create_topic()
    for _ in range(2):
        send(broker, topic, events(50))
        run_to_end(broker, topic)
    records = read_topic(broker, state_topic(topic))
    first_checkpoint = records[: [record.key for record in records].index(b"manifest") + 1]

    for kept, refusal in [
        ([], "is empty"),
        (records[-1:], "has 0 pages"),
        (first_checkpoint[:-1], "no manifest"),
        (first_checkpoint, "ends at checkpoint 1 of"),
    ]:
        delete_topic(broker, state_topic(topic))
        broker.create_topic(state_topic(topic), configs={"cleanup.policy": "compact"})
        with KafkaProducer(bootstrap_servers=broker.bootstrap) as producer:
            for record in kept:
                producer.send(state_topic(topic), record.value, record.key).get(PATIENCE)
        with pytest.raises(UserError, match=f"{refusal}.*To start afresh"):
            run_to_end(broker, topic)


def test_an_idle_consumer_writes_nothing_keeps_its_memory_and_stays_in_the_group(broker, caplog):
    caplog.set_level(logging.CRITICAL, "kafka")
    topic = broker.create_topic()
    send(broker, topic, events(10))
    hasty = {"max_poll_interval_ms": "2000", "session_timeout_ms": "2000"}
    with Running(broker, topic, settings=hasty, output_topic=f"{topic}-out") as running:
        running.wait_to_learn(10)
        health, turns = running.health, set()

        def idle(count):
            goal = len(turns) + count
            running.wait_for(lambda: turns.add(health.heartbeat) or len(turns) >= goal)
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        before = health.checkpoints, health.rebalances, len(read_topic(broker, state_topic(topic)))
        tracemalloc.start()
        try:
            settled, later = idle(6), idle(16)  # a turn takes a quarter of a second
        finally:
            tracemalloc.stop()
        assert later - settled < 200_000
        after = health.checkpoints, health.rebalances, len(read_topic(broker, state_topic(topic)))
        assert after == before
        send(broker, topic, events(1))
        running.wait_to_learn(11)
    assert (health.restores, health.checkpoint_failures) == (1, 0)
