"""`stream-lms record`: save a topic to a file, in the order that `consume` learns it."""

import logging
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, errors

from stream_lms.errors import UserError
from stream_lms.files.recording import Recorder

from ..broker import clients, topics
from ..broker.connection import Connection, RecordOptions
from ..broker.source import Source, Starts
from ..options import ConsumeOptions
from ..registry.client import Registry
from ..registry.options import RegistryOptions
from ..signals import stop_on_signals

log = logging.getLogger("stream_lms.record")

POLL_SECONDS = 0.2
SURVEY_SECONDS = 5.0


def record(
    path: str,
    connection: Connection,
    options: RecordOptions,
    stop: threading.Event | None = None,
    *,
    registry: RegistryOptions | None = None,
) -> dict[str, Any]:
    """Record until the end, or until `stop` is set (without one, until SIGTERM or SIGINT)."""
    if options.label_topic == options.topic:
        raise UserError("--topic and --label-topic must differ.")
    reading = ConsumeOptions(
        topic=options.topic, label_topic=options.label_topic, until_end=options.until_end
    )
    schemas = Registry(registry or RegistryOptions())
    with ExitStack() as resources:
        stop = stop or resources.enter_context(stop_on_signals())
        recorder = resources.enter_context(Recorder(path))
        admin = resources.enter_context(clients.admin(connection))
        source = resources.enter_context(closing(Source(connection, reading, admin)))
        try:
            _survey(admin, source, reading)
            log.info("Recording %r to %s.", options.topic, path)
            surveyed = time.monotonic()
            while not stop.is_set() and (not options.until_end or any(source.lag().values())):
                if messages := source.read(POLL_SECONDS):
                    recorder.write(schemas.attach(messages, partial(_give_up_on, stop)))
                if not options.until_end and time.monotonic() - surveyed > SURVEY_SECONDS:
                    try:
                        _survey(admin, source, reading)
                    except errors.RetriableError as error:
                        log.warning("Waiting for the broker: %s", error)
                    surveyed = time.monotonic()
        except InterruptedError:
            log.warning("Stopped while waiting for the schema registry.")
        except errors.OffsetOutOfRangeError:
            raise UserError(
                f"Records left the topic before they were read. {path} holds the "
                f"{recorder.count:,} that came before them."
            ) from None
        except errors.KafkaError as error:
            raise UserError(f"Stopped after {recorder.count:,} messages: {error}") from None
    return {"recorded": recorder.count}


def _give_up_on(stop: threading.Event) -> None:
    if stop.is_set():
        raise InterruptedError


def _survey(admin: KafkaAdminClient, source: Source, reading: ConsumeOptions) -> None:
    """Take on the partitions that are new, and see how far each one goes."""
    (partitions,) = topics.lay_out(topics.inputs(admin, reading), scale_out=False).values()
    known = source.lag()
    new: Starts = {p: None for p in partitions if p not in known}
    if new:
        source.add(new, recreated=())
    source.look_for_ends()
