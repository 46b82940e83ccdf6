"""Run consumers, in a thread or as a process, and feed them."""

import json
import re
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import Future

import numpy as np
from confluent_kafka import Producer

from stream_lms import load
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.monitoring.health import Health
from stream_lms.consumers.options import ConsumeOptions, StateOptions
from stream_lms.consumers.runtime.consume import consume
from stream_lms.consumers.stores.export import export_model
from stream_lms.engine.batches import Messages, Spans
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job
from tests.broker.reading import read_topic
from tests.broker.server import free_ports

LMS = Job(target="y", model="lms")
KEYED = Job(target="y", model="lms", key="sensor")
EARLIER = 1_700_000_000_000  # a timestamp, for topics that keep their records for ever
FOR_EVER = {"retention.ms": "-1"}
PATIENCE = 180  # a first run compiles the kernels, perhaps on a busy machine


def wait_for(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def events(count, keys=0, seed=0, width=3):
    """Rows of y = (1 + sensor % 5) * x0 - 2 * x1 + noise."""
    rng = np.random.default_rng(seed)
    rows = []
    for number, (*xs, noise) in enumerate(rng.normal(size=(count, width + 1)).tolist()):
        sensor = number % keys if keys else 0
        row = {f"x{i}": x for i, x in enumerate(xs)}
        row["y"] = (1 + sensor % 5) * xs[0] - 2 * xs[1] + 0.1 * noise
        rows.append(row | {"sensor": f"s{sensor}"} if keys else row)
    return rows


def encoded(row):
    return json.dumps(row).encode() if isinstance(row, dict) else row


def by_sensor(partitions):
    return lambda _number, row: int(row["sensor"][1:]) % partitions


def send(broker, topic, rows, partition=lambda _number, _row: 0, timestamps=None, key=None):
    settings = {"enable.idempotence": True, "message.max.bytes": 8 << 20, "retry.backoff.ms": 10}
    producer = Producer({"bootstrap.servers": broker.bootstrap, **settings})
    producer.list_topics(topic, PATIENCE)  # unconnected, it waits half a second for its id
    failures = []
    for number, row in enumerate(rows):
        producer.produce(
            topic,
            encoded(row),
            key=key and key(row),
            partition=partition(number, row),
            timestamp=0 if timestamps is None else int(timestamps[number]),
            on_delivery=lambda error, _: error and failures.append(error),
        )
        if number % 50_000 == 49_999:
            producer.flush(PATIENCE)
    assert producer.flush(PATIENCE) == 0
    assert not failures


def fed(job, rows, topics=None):
    """An engine that learned `rows` in this order, with no Kafka anywhere near."""
    zeros = np.zeros(len(rows), np.int64)
    keys, values = Spans.of([None] * len(rows)), Spans.of([encoded(row) for row in rows])
    topics = zeros if topics is None else np.array(topics)
    engine = Engine(job)
    outcome = engine.feed(Messages(keys, values, topics, zeros, np.arange(len(rows)), zeros))
    return engine, outcome


def weights(model):
    """A model's exact weights and intercept, by key if it has keys."""
    if hasattr(model, "keys"):
        return {key: weights(model[key]) for key in model.keys}
    return model.weights, model.intercept


def exported(broker, folder, topic, **options):
    connection = Connection(bootstrap=broker.bootstrap)
    export_model(folder / "exported.model", connection, StateOptions(topic=topic, **options))
    return load(folder / "exported.model")


def predictions(broker, topic):
    return [json.loads(record.value) for record in read_topic(broker, topic)]


def run_to_end(broker, topic, job=LMS, **options):
    with Running(broker, topic, job, until_end=True, **options) as running:
        return running.result()


class Running:
    """A consumer in a thread of this process, stopped on leaving the block."""

    def __init__(self, broker, topic, job=LMS, settings=None, **options):
        self.health, self._stop, self._result = Health(), threading.Event(), Future()
        connection = Connection(bootstrap=broker.bootstrap, client_setting=settings or {})
        arguments = job, connection, ConsumeOptions(topic=topic, **options)
        self._thread = threading.Thread(target=self._run, args=arguments, daemon=True)
        self._thread.start()

    def _run(self, *arguments):
        try:
            self._result.set_result(consume(*arguments, health=self.health, stop=self._stop))
        except BaseException as error:
            self._result.set_exception(error)

    @property
    def learned(self):
        return sum(status.learned for status in self.health.statuses)

    def wait_for(self, condition):
        def met():
            assert not self._result.done() or condition(), self.result()
            return condition()

        wait_for(met)

    def wait_to_learn(self, count):
        self.wait_for(lambda: self.learned >= count)
        assert self.learned == count

    def wait_for_phase(self, phase):
        self.wait_for(lambda: self.health.phase == phase)

    def result(self):
        return self._result.result(PATIENCE)

    def stop(self):
        self._stop.set()
        return self.result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join(PATIENCE)


class Process:
    """`stream-lms consume` as a user starts it, killed on leaving the block."""

    def __init__(self, broker, topic, log, *arguments):
        (self.port,) = free_ports(1)
        self.log = log
        where = ["--bootstrap", broker.bootstrap, "--topic", topic, "--metrics-port", self.port]
        command = [
            sys.executable,
            "-m",
            "stream_lms.consumers",
            "consume",
            *where,
            "--json",
            *arguments,
        ]
        with log.open("a") as errors:
            self.popen = subprocess.Popen(map(str, command), stdout=subprocess.PIPE, stderr=errors)

    def get(self, path):
        """The status and text, or (None, "") while nothing listens."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=10) as page:
                return page.status, page.read().decode()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code, refusal.read().decode()
        except OSError:
            return None, ""

    def metric(self, name):
        assert self.popen.poll() is None, self.log.read_text()[-3000:]
        samples = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        return sum(map(float, samples))

    @property
    def learned(self):
        return self.metric("stream_lms_samples_learned_total")

    def summary(self, patience=PATIENCE):
        output, _ = self.popen.communicate(timeout=patience)
        assert self.popen.returncode == 0, self.log.read_text()[-3000:]
        return json.loads(output)

    def kill(self):
        self.popen.kill()
        self.popen.wait()
        self.popen.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
