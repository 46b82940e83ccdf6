"""`stream-lms consume` beside the usual loops, on Apache Kafka: `python -m benchmarks.consume`.

Ours runs as its command, with exactly-once state, diagnostics and metrics on. Its clock starts at
the first scrape that shows learning and stops at its summary, so it pays for its last commit.
"""

import json
import re
import select
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import confluent_kafka
import numpy as np
import pyarrow as pa

from stream_lms.consumers.broker import clients
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.broker.internals.sending import Sender
from stream_lms.engine.batches import Spans
from stream_lms.engine.encoding import arrow_messages, json_messages
from tests.broker import Broker
from tests.broker.server import free_ports

from . import flights
from .results import Comparison, Timing

WIDTH, KEYS, NOISE = 10, 10_000, 0.1
BLOCK = 100_000  # distinct rows, which a backlog repeats
JSON_ROWS, ARROW_ROWS, PEER_ROWS = 3_000_000, 15_000_000, 200_000
LATE_ROWS, LATE = 1_000_000, 1000  # a label comes LATE events after its own
SCRAPE_SECONDS = 0.25
GENTLE_RATE, GENTLE_EVENTS = 50, 1000
PEERS = {"kafka-python": "kafka-python + json + River", "quixstreams": "Quix Streams + River"}


def table(keyed: bool = False) -> pa.Table:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((WIDTH, BLOCK))
    y = np.linspace(-1, 1, WIDTH) @ x + 3 + NOISE * rng.standard_normal(BLOCK)
    columns = {f"x{i}": column for i, column in enumerate(x.round(10))} | {"y": y.round(10)}
    if keyed:
        columns["sensor"] = [f"s{key}" for key in rng.integers(KEYS, size=BLOCK)]
    return pa.table(columns)


def late_labels(rows: int) -> Spans:
    """Events with ids, and among them their labels."""
    named = table().take(np.arange(rows) % BLOCK)
    named = named.append_column("id", pa.array(f"order-{n}" for n in range(rows)))
    events, labels = (
        json_messages(named.drop_columns("y")),
        json_messages(named.select(["id", "y"])),
    )
    order = np.argsort(np.append(np.arange(rows), np.arange(rows) + LATE), kind="stable")
    return Spans.of([*events, *labels]).take(order)


@dataclass(frozen=True)
class Backlog:
    topic: str
    rows: int
    kind: str  # as `kafka_peers` names it

    @property
    def worst_rmse(self) -> float:
        return 2 * (flights.NOISE if self.kind == "flights" else NOISE)


def backlog(broker: Broker, block: Spans, rows: float, kind: str = "numbers") -> Backlog:
    each = len(block) // 2 if kind == "late" else BLOCK
    topic, repeats = broker.create_topic(), max(round(rows / each), 1)
    with closing(Sender(clients.producer(Connection(bootstrap=broker.bootstrap)))) as sender:
        for _ in range(repeats):
            sender.send(topic, block)
        sender.flush()
    return Backlog(topic, repeats * each, kind)


@contextmanager
def consuming(
    broker: Broker, topic: str, *options: str
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """A running consumer in a new group, and the address of its metrics."""
    (port,) = free_ports(1)
    command = [
        sys.executable,
        "-m",
        "stream_lms.consumers",
        "consume",
        "--json",
        "--target",
        "y",
        *options,
    ]
    command += ["--bootstrap", broker.bootstrap, "--topic", topic, "--group", uuid.uuid4().hex]
    command += ["--metrics-port", str(port), "--log-level", "warning"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, f"http://127.0.0.1:{port}/metrics"
        finally:
            process.kill()


def learned_so_far(metrics: str) -> float | None:
    """None while the endpoint is not up."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(metrics) as page:
            found = re.search(rb"^stream_lms_samples_learned_total (\S+)", page.read(), re.M)
    except OSError:
        return None
    return float(found[1]) if found else 0


def time_ours(
    broker: Broker, work: Backlog, scrapes: list[float], *options: str, rmse: float | None = None
) -> float:
    """Seconds a row. Appends the duration of each scrape under load to `scrapes`."""
    with consuming(broker, work.topic, "--until-end", *options) as (process, metrics):
        while not (early := learned_so_far(metrics)):
            if process.poll() is not None:
                raise RuntimeError("the consumer ended before its rate could be measured")
            time.sleep(0.02)
        started = time.perf_counter()
        while not select.select([process.stdout], [], [], SCRAPE_SECONDS)[0]:
            asked = time.perf_counter()
            if learned_so_far(metrics):
                scrapes.append(time.perf_counter() - asked)
        seconds = time.perf_counter() - started
        summary = json.loads(process.communicate()[0])
    is_right = summary["learned"] == work.rows and summary["rmse"] <= (rmse or work.worst_rmse)
    if not is_right or early == work.rows:
        raise RuntimeError(f"the consumer's answer is wrong, or the backlog too short: {summary}")
    return seconds / (work.rows - early)


def time_peers(broker: Broker, work: Backlog, rows: int, writing: bool = False) -> dict[str, float]:
    seconds = {}
    for peer, title in PEERS.items():
        arguments = [peer, work.kind, broker.bootstrap, work.topic, str(rows)]
        arguments += [broker.create_topic()] if writing else []
        command = [sys.executable, "-m", "benchmarks.kafka_peers", *arguments]
        result = json.loads(subprocess.check_output(command))
        if result["rmse"] > work.worst_rmse:
            raise RuntimeError(f"{title} did not learn: {result}")
        seconds[title] = result["seconds"]
    return seconds


def latencies(broker: Broker, events: int) -> list[float]:
    """Seconds from handing an event to a producer to reading its committed prediction."""
    topic, output = broker.create_topic(), broker.create_topic()
    address = {"bootstrap.servers": broker.bootstrap}
    producer = confluent_kafka.Producer({**address, "linger.ms": 0})
    reader = confluent_kafka.Consumer(
        {**address, "group.id": output, "isolation.level": "read_committed"}
    )
    reader.assign([confluent_kafka.TopicPartition(output, 0, 0)])
    values = json_messages(table()[: events + 1])
    sent, waits = [], []
    with closing(reader), consuming(broker, topic, "--output-topic", output):
        producer.produce(topic, values[0])
        if reader.poll(120) is None:  # the consumer is up once this is answered
            raise RuntimeError("no prediction came")
        started = time.perf_counter()
        while len(waits) < events:
            due = started + len(sent) / GENTLE_RATE if len(sent) < events else sent[-1] + 60
            if (message := reader.poll(max(due - time.perf_counter(), 0))) is not None:
                waits.append(time.perf_counter() - sent[json.loads(message.value())["offset"] - 1])
            elif time.perf_counter() >= due:
                if len(sent) == events:
                    raise RuntimeError("a prediction never came")
                sent.append(time.perf_counter())
                producer.produce(topic, values[len(sent)])
    producer.flush()
    return waits


def run(size: float = 1.0) -> Iterator[Comparison | Timing]:
    """`size` scales every backlog."""
    with Broker(optimise=True) as broker:
        plain = backlog(broker, json_messages(table()), size * JSON_ROWS)
        peer_rows, scrapes = round(size * PEER_ROWS), list[float]()
        time_ours(broker, plain, [])  # warms the broker, the page cache and the compiled kernels
        peers = time_peers(broker, plain, peer_rows)

        def compare(
            interface: str, ours: str, seconds: float, others: dict[str, float], target: float
        ) -> Iterator[Comparison]:
            for peer, theirs in others.items():
                wanted = target if peer == PEERS["kafka-python"] else 2
                yield Comparison(f"consume, {interface}", ours, peer, seconds, theirs, wanted)

        seconds = time_ours(broker, plain, scrapes, "--model", "lms")
        yield from compare("ten numbers", "--model lms", seconds, peers, 15)
        seconds = time_ours(broker, plain, scrapes)
        yield from compare("ten numbers", "default model", seconds, peers, 12)

        records = json_messages(flights.flights(BLOCK).to_arrow())
        work = backlog(broker, records, size * JSON_ROWS / 2, "flights")
        seconds, others = time_ours(broker, work, scrapes), time_peers(broker, work, peer_rows)
        yield from compare("flight records", "default model", seconds, others, 15)

        work = backlog(broker, late_labels(round(size * LATE_ROWS)), 0, "late")
        seconds = time_ours(broker, work, scrapes, "--id", "id")
        others = time_peers(broker, work, peer_rows)
        yield from compare("late labels", "default model", seconds, others, 8)

        keyed = backlog(broker, json_messages(table(keyed=True)), size * JSON_ROWS)
        # Each key sees few rows, so the error is mostly that of starting 10,000 times.
        seconds = time_ours(broker, keyed, scrapes, "--model", "lms", "--key", "sensor", rmse=3)
        yield from compare("ten numbers", "--model lms, 10,000 keys", seconds, peers, 5)

        seconds = time_ours(broker, plain, scrapes, "--output-topic", broker.create_topic())
        writers = time_peers(broker, plain, peer_rows, writing=True)
        yield from compare("writing predictions", "default model", seconds, writers, 2)

        packed = backlog(broker, arrow_messages(table()), size * ARROW_ROWS)
        seconds = time_ours(broker, packed, scrapes, "--model", "lms")
        yield from compare(
            "Arrow messages (the peer reads JSON)", "--model lms", seconds, peers, 50
        )

        yield Timing("a scrape under load, p95", float(np.quantile(scrapes, 0.95)), 0.05)
        waits = latencies(broker, round(size * GENTLE_EVENTS))
        yield Timing("produce to committed prediction, p99", float(np.quantile(waits, 0.99)), 0.25)


if __name__ == "__main__":
    for result in run(*map(float, sys.argv[1:])):
        print(result, flush=True)
