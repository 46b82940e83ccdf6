"""Kill, freeze and reshuffle the members of a group, and compare with a group left in peace."""

import itertools
import os
import random
import signal
import statistics
import threading
import time
from collections import Counter, deque
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer
from kafka import TopicPartition, errors
from kafka.admin import OffsetSpec

from stream_lms.engine.job import Job
from tests.broker.cluster import Cluster
from tests.broker.reading import compacted_keys, read_topic
from tests.consumers.running import (
    PATIENCE,
    Process,
    encoded,
    events,
    exported,
    fed,
    predictions,
    run_to_end,
    wait_for,
    weights,
)

PARTITIONS, KEYS, LATE = 4, 40, 100  # a label comes LATE events after its own
EAGER = {"cleanup.policy": "compact", "segment.ms": "5000", "delete.retention.ms": "5000"}


class Feed:
    """A few hundred events a second, their late labels and a few bad messages, come what may."""

    def __init__(self, broker, topic):
        self._producer = Producer(
            {
                "bootstrap.servers": broker.bootstrap,
                "enable.idempotence": True,
                "log_level": 0,
                "message.timeout.ms": 0,
            }
        )
        self._topic, self._done = topic, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        labels = deque()
        for seed in itertools.count():
            for number, row in enumerate(events(KEYS, keys=KEYS, seed=seed)):
                name, partition = seed * KEYS + number, number % PARTITIONS
                labels.append((encoded({"id": name, "y": row.pop("y")}), partition))
                due = [(encoded(row | {"id": name}), partition)]
                due += [labels.popleft()] if len(labels) > LATE else []
                due += [(b"{", partition)] * (name % 97 == 0)
                for value, partition in due:
                    self._producer.produce(self._topic, value, partition=partition)
                if number % 4 == 3 and self._done.wait(0.015):
                    return
            self._producer.poll(0)

    def close(self):
        self._done.set()
        self._thread.join()
        assert self._producer.flush(PATIENCE) == 0


class Group:
    def __init__(self, broker, topic, folder, arguments, resources, seed):
        self._broker, self._topic = broker, topic
        started = (
            Process(broker, topic, folder / f"{n}.log", *arguments) for n in itertools.count()
        )
        self._start = lambda: resources.enter_context(next(started))
        self._random = random.Random(seed)
        self.members = [self._start(), self._start()]
        self.recoveries, self.kills = [], 0

    def catch_up(self, *, beyond=1):
        """Wait for every partition's commits to pass a message that is yet to be produced."""
        group = f"stream-lms-{self._topic}"
        partitions = [TopicPartition(self._topic, n) for n in range(PARTITIONS)]
        ends = {}

        def passed():
            time.sleep(0.2)
            for member in self.members:
                assert member.popen.poll() is None, member.log.read_text()[-3000:]
            try:
                with self._broker.admin() as admin:  # a new one, as any broker may have gone
                    asked = dict.fromkeys(partitions, OffsetSpec.LATEST)
                    ends.update(ends or admin.list_partition_offsets(asked))
                    at = admin.list_group_offsets(group)[group]
            except errors.KafkaError:
                return False
            return all(p in at and at[p].offset >= ends[p].offset + beyond for p in partitions)

        wait_for(passed)

    def _a_learner(self):
        learners = wait_for(lambda: [m for m in self.members if "learning" in m.get("/readyz")[1]])
        time.sleep(self._random.uniform(0, 0.7))
        return self._random.choice(learners)

    def _replace(self, member):
        member.kill()
        self.kills += 1
        self.members.remove(member)
        self.members.append(self._start())

    def kill(self):
        self._replace(self._a_learner())
        self._time_recovery()

    def kill_twice(self):
        """The second falls on a start-up, a rebalance or a restore."""
        self._replace(self._a_learner())
        time.sleep(self._random.uniform(1, 8))
        self._replace(self._random.choice(self.members))
        self._time_recovery()

    def _time_recovery(self):
        killed = time.monotonic()
        self.catch_up()
        self.recoveries.append(time.monotonic() - killed)

    def join_and_leave(self):
        self.members.append(self._start())
        wait_for(lambda: self.members[-1].get("/readyz")[0] == 200)
        leaver = self._a_learner()
        self.members.remove(leaver)
        leaver.popen.terminate()
        leaver.summary()
        self.catch_up()

    def freeze(self):
        frozen = self._a_learner()
        frozen.popen.send_signal(signal.SIGSTOP)
        self.catch_up(beyond=20)  # so the group has dropped it
        rebalances = "stream_lms_rebalances_total"
        other = next(member for member in self.members if member is not frozen)
        before = other.metric(rebalances)
        frozen.popen.send_signal(signal.SIGCONT)
        wait_for(lambda: other.metric(rebalances) > before)
        self.catch_up()

    def restart_broker(self):
        self._broker.restart(kill=self._random.random() < 0.5)
        wait_for(lambda: any("learning" in m.get("/readyz")[1] for m in self.members))
        self.catch_up()

    def kill_input_leader(self):
        self._kill_leader_of(self._topic)

    def kill_state_leader(self):
        self._kill_leader_of(f"stream-lms-{self._topic}-state")

    def kill_group_coordinator(self):
        self._kill_leader_of("__consumer_offsets")

    def kill_transaction_coordinator(self):
        self._kill_leader_of("__transaction_state")

    def _kill_leader_of(self, topic):
        """The group must go on with two brokers, before the third comes back."""
        cluster = self._broker
        node = cluster.nodes[self._random.choice(cluster.partitions(topic))["leader_id"]]
        node.stop(kill=True)
        self.catch_up(beyond=20)
        node.start()
        wait_for(cluster.in_sync)

    def throttle(self):
        """For a while, allow less than the group writes."""
        node = self._broker.nodes[1]
        node.set_quota("stream-lms", 300_000)
        time.sleep(15)
        self.catch_up()
        node.set_quota("stream-lms", 10**9)


def fault_run(broker, folder, faults, scale_out, *arguments):
    topic = broker.create_topic(partitions=PARTITIONS)
    state = f"stream-lms-{topic}-state"
    broker.create_topic(state, PARTITIONS if scale_out else 1, EAGER)
    arguments = [*arguments, "--target", "y", "--key", "sensor", "--id", "id"]
    arguments += ["--snapshot-every", "30", *["--scale-out"] * scale_out]
    arguments += ["--output-topic", f"{topic}-out", "--dead-letter-topic", f"{topic}-dead"]
    job = Job(target="y", key="sensor", id="id")
    fed(job, events(KEYS, keys=KEYS))  # compile once here, rather than in every member
    with ExitStack() as resources:
        feed = Feed(broker, topic)
        resources.callback(feed.close)
        group = Group(broker, topic, folder, arguments, resources, seed=scale_out)
        group.catch_up()
        for fault in faults:
            fault(group)
        feed.close()
        group.catch_up(beyond=0)

    calm = f"{topic}-calm"
    summary = run_to_end(broker, topic, job, group=calm, output_topic=calm, scale_out=scale_out)
    models = weights(exported(broker, folder, topic))
    assert len(models) == KEYS
    assert models == weights(exported(broker, folder, topic, group=calm))

    def in_order(served):
        """Without the group's name, and the number of checkpoints that it happened to make."""
        served = [p | {"model": None, "version": None} for p in served]
        return sorted(served, key=lambda p: (p["partition"], p["offset"]))

    source, served = read_topic(broker, topic), in_order(predictions(broker, f"{topic}-out"))
    good = [(record.partition, record.offset) for record in source if b"sensor" in record.value]
    assert [(p["partition"], p["offset"]) for p in served] == good
    assert summary["learned"] == len(good) - LATE
    # Otherwise a key borrows from those of other partitions, which live messages interleave freely.
    if scale_out:
        assert served == in_order(predictions(broker, calm))
    manifests = sum(key == b"manifest" for _, key in compacted_keys(broker, state))
    checkpoints = {
        (p["partition"] * scale_out, p["version"]) for p in predictions(broker, f"{topic}-out")
    }
    assert manifests < len(checkpoints) or len(faults) < 8, "the state was never compacted"
    letters = [dict(letter.headers) for letter in read_topic(broker, f"{topic}-dead")]
    assert sorted((int(h["partition"]), int(h["offset"])) for h in letters) == [
        (record.partition, record.offset) for record in source if record.value == b"{"
    ]
    assert not any("Traceback" in log.read_text() for log in folder.glob("*.log"))
    print(
        f"\n{'scale-out' if scale_out else 'standby'}: {group.kills} SIGKILLs, {len(faults)} faults"
        f", {len(served):,} predictions and {len(letters)} dead letters once each, "
        f"{KEYS} models identical; from SIGKILL to caught up: median "
        f"{statistics.median(group.recoveries):.1f} s, worst {max(group.recoveries):.1f} s"
    )


def test_a_short_fault_run(broker, tmp_path):
    faults = [Group.kill, Group.freeze, Group.join_and_leave, Group.restart_broker, Group.kill]
    fault_run(broker, tmp_path, faults, True, "--client-setting", "session_timeout_ms=3000")


@pytest.mark.soak
@pytest.mark.parametrize("scale_out", [False, True], ids=["standby", "scale_out"])
def test_faults_on_three_brokers(tmp_path, scale_out):
    """The variable FAULTS says how many there are in both modes together."""
    kinds = [Group.kill_input_leader, Group.kill_group_coordinator, Group.kill, Group.throttle]
    kinds += [Group.kill_state_leader, Group.kill_transaction_coordinator, Group.kill_twice]
    kinds += [Group.freeze, Group.join_and_leave, *[Group.kill] * 5, Group.kill_twice]
    faults = list(itertools.islice(itertools.cycle(kinds), int(os.environ.get("FAULTS", 200)) // 2))
    random.Random(scale_out).shuffle(faults)
    with Cluster() as cluster:
        fault_run(cluster, tmp_path, faults, scale_out)
    print(dict(Counter(fault.__name__ for fault in faults)))
