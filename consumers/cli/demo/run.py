"""`stream-lms demo`: a simulated plant, through an embedded broker, into the real consumer.

The command line imports this module for its options, so the rest is imported late.
"""

import itertools
import logging
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_lms.engine.job import Job
from stream_lms.engine.reporting.status import Status
from stream_lms.errors import UserError

from ...broker.connection import Connection
from ...monitoring.health import Health
from ...options import ConsumeOptions
from ...signals import stop_on_signals

log = logging.getLogger("stream_lms.demo")

# Slow enough that a scrape every five seconds sees each stage.
FEED_SPEED = 0.1
PATIENCE_SECONDS = 300  # the first wait includes compilation
OUTPUT_TOPIC = "predictions"


class DemoOptions(Struct, frozen=True, kw_only=True):
    """Where the demo shows itself."""

    metrics_port: Annotated[
        int, Meta(description="Serve /metrics on this port; 0 takes a free one.")
    ] = 0
    feed: Annotated[
        str | None,
        Meta(
            description="Only send the simulated readings, until stopped, "
            "to the topic 'sensors' of the broker at this HOST:PORT."
        ),
    ] = None


def demo(options: DemoOptions) -> dict[str, Any] | None:
    """Run to the end and return the consumer's summary. With `feed`, run until stopped."""
    from kafka.errors import KafkaError

    with stop_on_signals() as stop:
        try:
            if options.feed is None:
                return _show(options.metrics_port, stop)
            _feed(Connection(bootstrap=options.feed), stop)
        except KafkaError as error:
            raise UserError(f"The broker stopped taking readings: {error}") from None
    return None


def _feed(connection: Connection, stop: threading.Event) -> None:
    from ...broker import clients
    from . import feed

    with closing(clients.admin(connection)) as admin:
        clients.ensure_topic(admin, feed.TOPIC)
    log.info("Sending readings to %r. The target is %r.", feed.TOPIC, feed.TARGET)
    for _ in _send(connection, itertools.count(), FEED_SPEED):
        if stop.is_set():
            return


def _show(metrics_port: int, stop: threading.Event) -> dict[str, Any]:
    from rich.console import Console

    from ...monitoring import endpoint
    from ...runtime.consume import consume
    from . import feed, view

    console, health = Console(stderr=True, highlight=False, soft_wrap=True), Health()
    history: list[Status] = []
    with (
        _embedded_broker() as connection,
        endpoint.serve(health, port=metrics_port) as port,
        tempfile.TemporaryDirectory(prefix="stream-lms-demo-") as state_dir,
        ThreadPoolExecutor(1) as background,
    ):
        console.print(
            f"Learning a cooling plant's power from {len(feed.SENSORS)} simulated sensors.\n"
            f"The plant changes after {feed.ROWS_BETWEEN_DRIFTS:,} readings.\n"
            f"Metrics: http://127.0.0.1:{port}/metrics"
        )
        job = Job(target=feed.TARGET)
        where = ConsumeOptions(topic=feed.TOPIC, output_topic=OUTPUT_TOPIC, state_dir=state_dir)
        consumer = background.submit(consume, job, connection, where, health=health, stop=stop)
        consumer.add_done_callback(lambda _: stop.set())
        try:
            with view.watching(console) as show:
                for sent in _send(connection, range(2), speed=1):
                    if (status := _caught_up(health, sent, stop)) is None:
                        break
                    history.append(status)
                    show(history)
        finally:
            stop.set()
        summary = consumer.result()
    console.print(f"Stages: {view.journey(history)}")
    return summary


def _caught_up(health: Health, sent: int, stop: threading.Event) -> Status | None:
    """Waiting keeps the feed from running ahead while the kernels compile. None once stopped."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not stop.wait(0.01):
        for status in health.statuses:
            if status.predicted >= sent:
                return status
        if time.monotonic() > deadline:
            raise UserError(f"The demo's consumer is stuck while {health.phase}.")
    return None


def _send(connection: Connection, regimes: Iterable[int], speed: float) -> Iterator[int]:
    """Yields the number of readings that the broker has, at each tick."""
    from stream_lms.engine.encoding import json_messages

    from ...broker import clients
    from ...broker.internals import sending
    from . import feed

    sent = 0
    with closing(sending.Sender(clients.producer(connection))) as sender:
        for readings in feed.paced(regimes, speed):
            sender.send(feed.TOPIC, json_messages(readings))
            sender.flush()
            sent += len(readings)
            yield sent


@contextmanager
def _embedded_broker() -> Iterator[Connection]:
    """librdkafka's in-process cluster, which speaks Kafka's protocol on loopback."""
    from .feed import TOPIC

    try:
        from confluent_kafka import Producer
    except ImportError:
        raise UserError(
            "The demo's broker needs the demo extra: pip install confluent-kafka"
        ) from None
    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})  # lives as long as this name
    for topic in (TOPIC, OUTPUT_TOPIC):  # asking about a topic makes it
        (broker,) = cluster.list_topics(topic, timeout=10).brokers.values()
    # This broker sits out a fetch's whole wait even when a message arrives.
    settings = {"api_version": "2.3", "fetch_max_wait_ms": "15"}
    yield Connection(bootstrap=f"{broker.host}:{broker.port}", client_setting=settings)
