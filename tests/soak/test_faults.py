"""Kill, freeze and reshuffle the members of a group, and compare with a group left in peace."""

import itertools
import random
import signal
import statistics
import threading
import time
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer
from kafka import TopicPartition, errors
from kafka.admin import OffsetSpec

from stream_lms.engine.job import Job
from tests.broker.reading import read_topic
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

PARTITIONS, KEYS = 4, 40


class Feed:
    """A few hundred messages a second, now and then a bad one, whatever the broker does."""

    def __init__(self, broker, topic):
        self._producer = Producer(
            {"bootstrap.servers": broker.bootstrap, "enable.idempotence": True, "log_level": 0}
        )
        self._topic, self._done = topic, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        for seed in itertools.count():
            for number, row in enumerate(events(KEYS, keys=KEYS, seed=seed)):
                value = b"{" if (seed + number) % 97 == 0 else encoded(row)
                self._producer.produce(self._topic, value, partition=number % PARTITIONS)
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
        with self._broker.admin() as admin:
            ends = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))

            def passed():
                time.sleep(0.1)
                for member in self.members:
                    assert member.popen.poll() is None, member.log.read_text()[-3000:]
                try:
                    at = admin.list_group_offsets(group)[group]
                except errors.RetriableError:  # the coordinator is starting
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


def fault_run(broker, folder, faults, scale_out, *arguments):
    topic = broker.create_topic(partitions=PARTITIONS)
    arguments = [*arguments, "--target", "y", "--key", "sensor", *["--scale-out"] * scale_out]
    arguments += ["--output-topic", f"{topic}-out", "--dead-letter-topic", f"{topic}-dead"]
    job = Job(target="y", key="sensor")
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
    summary = run_to_end(broker, topic, job, group=calm, output_topic=calm)
    models = weights(exported(broker, folder, topic))
    assert len(models) == KEYS
    assert models == weights(exported(broker, folder, topic, group=calm))

    def in_order(served):
        return sorted(served, key=lambda p: (p["partition"], p["offset"]))

    source, served = read_topic(broker, topic), in_order(predictions(broker, f"{topic}-out"))
    good = [(record.partition, record.offset) for record in source if record.value != b"{"]
    assert [(p["partition"], p["offset"]) for p in served] == good
    assert served == in_order(predictions(broker, calm))
    letters = [dict(letter.headers) for letter in read_topic(broker, f"{topic}-dead")]
    assert sorted((int(h["partition"]), int(h["offset"])) for h in letters) == [
        (record.partition, record.offset) for record in source if record.value == b"{"
    ]
    assert not any("Traceback" in log.read_text() for log in folder.glob("*.log"))
    print(
        f"\n{'scale-out' if scale_out else 'standby'}: {group.kills} SIGKILLs, {len(faults)} faults"
        f", {summary['learned']:,} predictions and {len(letters)} dead letters once each, "
        f"{KEYS} models identical; from SIGKILL to caught up: median "
        f"{statistics.median(group.recoveries):.1f} s, worst {max(group.recoveries):.1f} s"
    )


def test_a_short_fault_run(broker, tmp_path):
    faults = [Group.kill, Group.freeze, Group.join_and_leave, Group.restart_broker, Group.kill]
    fault_run(broker, tmp_path, faults, True, "--client-setting", "session_timeout_ms=3000")


@pytest.mark.soak
@pytest.mark.parametrize("scale_out", [False, True], ids=["standby", "scale_out"])
def test_fifty_kills(broker, tmp_path, scale_out):
    faults = [Group.kill] * 26 + [Group.kill_twice] * 12
    faults += [Group.join_and_leave, Group.freeze] * 3 + [Group.restart_broker] * 2
    random.Random(scale_out).shuffle(faults)
    fault_run(broker, tmp_path, faults, scale_out)
