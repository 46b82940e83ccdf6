"""Standbys, scale-out and failures inside a checkpoint, on Apache Kafka."""

import threading

import pytest
from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError
from msgspec.structs import replace

from stream_lms.consumers.broker import groups
from stream_lms.consumers.stores.state_topic import StateTopic
from stream_lms.errors import UserError
from tests.consumers.running import (
    KEYED,
    LMS,
    PATIENCE,
    Running,
    by_sensor,
    events,
    exported,
    fed,
    predictions,
    run_to_end,
    send,
    weights,
)


def served_offsets(broker, topic):
    return sorted((p["partition"], p["offset"]) for p in predictions(broker, topic))


def test_a_standby_disturbs_nothing_and_takes_over(broker, tmp_path):
    topic, rows = broker.create_topic(partitions=3), events(300, keys=6)
    with Running(broker, topic, KEYED) as owner:
        send(broker, topic, rows[:100], by_sensor(3))
        owner.wait_to_learn(100)
        with Running(broker, topic, KEYED) as standby:
            standby.wait_for_phase("standby")
            send(broker, topic, rows[100:200], by_sensor(3))
            owner.wait_to_learn(200)
            assert (owner.health.restores, standby.health.statuses) == (1, ())
            assert weights(exported(broker, tmp_path, topic)) == weights(
                fed(KEYED, rows[:200])[0].model
            )
            owner.stop()
            send(broker, topic, rows[200:], by_sensor(3))
            standby.wait_to_learn(300)
    assert weights(exported(broker, tmp_path, topic)) == weights(fed(KEYED, rows)[0].model)


def test_with_scale_out_state_follows_its_partition(broker, tmp_path):
    topic, rows = broker.create_topic(partitions=4), events(1200, keys=8)
    options = {"scale_out": True, "output_topic": f"{topic}-out"}
    with Running(broker, topic, KEYED, **options) as first:
        send(broker, topic, rows[:400], by_sensor(4))
        first.wait_to_learn(400)
        with Running(broker, topic, KEYED, **options) as second:
            second.wait_to_learn(200)
            send(broker, topic, rows[400:800], by_sensor(4))
            second.wait_to_learn(400)
            first.wait_for(lambda: (len(first.health.statuses), first.learned) == (2, 400))
            first.stop()
            send(broker, topic, rows[800:], by_sensor(4))
            second.wait_to_learn(1200)
    assert weights(exported(broker, tmp_path, topic)) == weights(fed(KEYED, rows)[0].model)
    assert served_offsets(broker, f"{topic}-out") == [(p, n) for p in range(4) for n in range(300)]
    with pytest.raises(UserError, match="has 4 partitions and this run needs 1"):
        run_to_end(broker, topic, KEYED)


def test_one_member_notices_a_single_key_in_two_partitions(broker):
    topic, rows = broker.create_topic(partitions=2), events(2000, keys=1000)
    send(broker, topic, rows, by_sensor(2))
    send(broker, topic, rows[:1], lambda *_: 1)
    with pytest.raises(UserError, match="key 's0' is in partitions 0 and 1"):
        run_to_end(broker, topic, KEYED, scale_out=True)


def test_members_with_a_partition_each_notice_keys_that_they_share(broker):
    topic = broker.create_topic(partitions=2)
    with (
        Running(broker, topic, KEYED, scale_out=True) as first,
        Running(broker, topic, KEYED, scale_out=True) as second,
    ):
        first.wait_for(lambda: len(first.health.statuses) == len(second.health.statuses) == 1)
        send(broker, topic, events(2002, keys=1001), lambda number, _: number % 2)
        for member in first, second:
            with pytest.raises(UserError, match="partitioned by the model's key"):
                member.result()


def test_scale_out_refuses_labels_that_are_partitioned_differently(broker):
    topic, labels = broker.create_topic(partitions=2), broker.create_topic(partitions=3)
    with pytest.raises(UserError, match="each label in its event's partition"):
        run_to_end(broker, topic, replace(KEYED, id="id"), scale_out=True, label_topic=labels)


def test_scale_out_joins_labels_within_a_partition_and_warns_of_strays(broker, caplog):
    job, rows = replace(KEYED, id="id"), events(1500, keys=2)
    labels = [{"id": number, "y": row.pop("y")} for number, row in enumerate(rows)]
    for shift, learned in (0, 1500), (1, 0):
        topic, label_topic = (broker.create_topic(partitions=2) for _ in range(2))
        send(broker, topic, [row | {"id": n} for n, row in enumerate(rows)], by_sensor(2))
        send(broker, label_topic, labels, lambda number, _, shift=shift: (number + shift) % 2)
        summary = run_to_end(broker, topic, job, scale_out=True, label_topic=label_topic)
        assert summary["learned"] == learned
        assert caplog.text.count("labels find no event") == shift


def test_a_member_of_the_other_mode_is_turned_away(broker):
    topic = broker.create_topic()
    with Running(broker, topic, KEYED) as owner:
        owner.wait_for_phase("learning")
        with pytest.raises(UserError, match="members of another kind"):
            run_to_end(broker, topic, KEYED, scale_out=True)


@pytest.mark.parametrize(
    ("step", "happens"),
    [
        ("send_offsets_to_transaction", False),
        ("commit_transaction", False),
        ("commit_transaction", True),
    ],
)
def test_a_failure_at_any_step_of_a_commit_repeats_nothing(broker, monkeypatch, step, happens):
    topic, rows, real = broker.create_topic(), events(100), getattr(KafkaProducer, step)
    send(broker, topic, rows)

    def fail_once(*arguments):
        monkeypatch.undo()
        if happens:
            real(*arguments)
        raise KafkaTimeoutError

    monkeypatch.setattr(KafkaProducer, step, fail_once)
    with Running(broker, topic, output_topic=f"{topic}-out", until_end=True) as running:
        summary = running.result()
    assert (running.health.checkpoint_failures, running.health.restores) == (1, 2)
    assert (summary["weights"], summary["intercept"]) == weights(fed(LMS, rows)[0].model)
    assert served_offsets(broker, f"{topic}-out") == [(0, offset) for offset in range(100)]


def test_a_stuck_owner_is_replaced_and_cannot_commit_when_it_wakes(broker, monkeypatch):
    topic, commit = broker.create_topic(), StateTopic.commit
    stuck, woken = threading.Event(), threading.Event()

    def stick_once(store, *arguments):
        monkeypatch.setattr(StateTopic, "commit", commit)
        stuck.set()
        woken.wait(PATIENCE)
        store.take_over([0], [0])  # even with a fresh producer, which nobody has fenced
        commit(store, *arguments)

    monkeypatch.setattr(StateTopic, "commit", stick_once)
    monkeypatch.setattr(groups, "COMMIT_GRACE_SECONDS", 0)
    send(broker, topic, events(10))
    with Running(broker, topic, output_topic=f"{topic}-out") as old:
        old.wait_for(stuck.is_set)
        old.health.heartbeat -= groups.STUCK_SECONDS
        with Running(broker, topic, output_topic=f"{topic}-out") as new:
            new.wait_to_learn(10)
            woken.set()
            old.wait_for(lambda: old.health.checkpoint_failures == 1)
            send(broker, topic, events(5))
            new.wait_for(lambda: 15 in (old.learned, new.learned))
    assert served_offsets(broker, f"{topic}-out") == [(0, offset) for offset in range(15)]
