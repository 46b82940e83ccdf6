"""`stream-lms consume`: run the loop, and start it again after whatever Kafka does."""

import gc
import logging
import threading
import time
from contextlib import ExitStack
from typing import Any

from kafka import errors

from stream_lms.engine.job import MESSAGE_KEY, Job
from stream_lms.engine.reporting.summary import summarise
from stream_lms.errors import UserError

from ..backoff import backoffs
from ..broker.clients import Unreachable
from ..broker.connection import Connection
from ..broker.topics import MissingTopic
from ..monitoring.health import Health
from ..options import ConsumeOptions
from ..registry.client import Registry
from ..registry.options import RegistryOptions
from ..signals import stop_on_signals
from ..stores.state_dir import locked
from .cadence import Allowance
from .loop import Loop, Stopped, TopicsChanged

log = logging.getLogger("stream_lms.consumer")

TOPIC_TRIES = 5  # about eight seconds, for a producer started alongside to create the topic

# Trying again would only repeat these.
REFUSALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.InvalidGroupIdError,
    errors.InvalidRecordError,
    errors.MessageSizeTooLargeError,
    errors.FencedInstanceIdError,
)


def consume(
    job: Job,
    connection: Connection,
    options: ConsumeOptions,
    *,
    registry: RegistryOptions | None = None,
    health: Health | None = None,
    stop: threading.Event | None = None,
) -> dict[str, Any]:
    """Learn until `stop` is set (without one, until SIGTERM or SIGINT), and return the summary."""
    _check(job, options)
    health = health or Health()
    schemas = Registry(registry or RegistryOptions(), keys=MESSAGE_KEY in (job.key, job.id))
    with ExitStack() as resources:
        stop = stop or resources.enter_context(stop_on_signals())
        if options.state_dir is not None:
            resources.enter_context(locked(options.state_dir))
        if options.metrics_port is not None:
            from ..monitoring.endpoint import serve

            port = resources.enter_context(
                serve(health, options.metrics_host, options.metrics_port)
            )
            log.info("Serving metrics at http://%s:%d/metrics", options.metrics_host, port)
        _persist(job, connection, options, health, stop, schemas)
        health.phase = "stopping"
    return summarise(health.statuses)


def _persist(
    job: Job,
    connection: Connection,
    options: ConsumeOptions,
    health: Health,
    stop: threading.Event,
    registry: Registry,
) -> None:
    waits, checkpoints, absences = backoffs(), 0, 0
    allowance = Allowance()
    while not stop.is_set():
        gc.collect()  # a failed loop's models, before they are restored a second time
        health.heartbeat = time.time()
        try:
            with ExitStack() as resources:
                try:
                    Loop(
                        job, connection, options, health, stop, allowance, resources, registry
                    ).run()
                    return
                except Exception:
                    health.phase = "connecting"  # before the clients close, which can take a while
                    raise
        except Stopped:
            return
        except TopicsChanged:
            log.info("An input topic has changed. Starting again from the last checkpoint.")
            continue
        except REFUSALS as error:
            raise UserError(f"Kafka refused: {error}. {error.description}") from error
        except MissingTopic as error:
            absences += 1
            if options.until_end or absences > TOPIC_TRIES:
                raise
            trouble = f"{error} Waiting a little for it."
        except Unreachable as error:
            trouble = f"Waiting for the broker: {error}."
        except errors.KafkaError as error:
            trouble = f"Going back to the last checkpoint after a Kafka failure: {error}."
        if health.checkpoints > checkpoints:
            waits, checkpoints, absences = backoffs(), health.checkpoints, 0
        backoff = next(waits)
        log.warning("%s", trouble, extra={"retry_seconds": backoff})
        stop.wait(backoff)


def _check(job: Job, options: ConsumeOptions) -> None:
    options.start()
    if options.label_topic and job.id is None:
        raise UserError("--label-topic needs --id, the field that joins a label to its event.")
    if options.scale_out and job.key is None:
        raise UserError("--scale-out needs --key: a single model cannot be spread over members.")
    if options.state_dir is not None and (options.scale_out or options.state_topic):
        raise UserError("--state-dir is for one process: leave out --scale-out and --state-topic.")
    roles = {
        "--topic": options.topic,
        "--label-topic": options.label_topic,
        "--output-topic": options.output_topic,
        "--dead-letter-topic": options.dead_letter_topic,
        "--state-topic": options.state_topic_name,
        "the topic of snapshots": options.snapshot_topic_name,
    }
    taken: dict[str, str] = {}
    for option, topic in roles.items():
        if topic and taken.setdefault(topic, option) != option:
            raise UserError(f"{taken[topic]} and {option} must differ, and both are {topic!r}.")
