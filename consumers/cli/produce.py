"""`stream-lms produce`: send a file or a recording to a topic."""

import itertools
import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import errors

from stream_lms.engine.batches import Messages, Rows, Spans
from stream_lms.engine.encoding import arrow_messages, json_messages
from stream_lms.engine.formats.framed.frames import named_headers
from stream_lms.engine.job import MESSAGE_KEY
from stream_lms.engine.values import as_texts
from stream_lms.errors import UserError
from stream_lms.files.options import FileOptions
from stream_lms.files.pacing import paced
from stream_lms.files.sources import read_batches

from ..broker import clients
from ..broker.connection import Connection, ProduceOptions
from ..broker.internals.sending import Sender
from ..monitoring.rejects import RejectLog
from .terminal import progress_bar

log = logging.getLogger("stream_lms.produce")


def produce(
    path: str, connection: Connection, options: ProduceOptions, file_options: FileOptions
) -> dict[str, Any]:
    """Returns once the broker has every message.

    Rows without a key all go to the first partition, so that they are consumed in file order.
    """
    key = None if options.key == MESSAGE_KEY else options.key
    if key is not None and options.message_format == "arrow":
        raise UserError("An Arrow message holds many rows, so it cannot be keyed by --key.")
    counts = {"sent": 0, "rejected": 0}
    with progress_bar("Sending") as progress, closing(RejectLog()) as rejects:
        batches = read_batches(path, file_options, progress, verbatim=[key] if key else [])
        encoded = ((b, _encoded(b, options, key)) for b in paced(batches, options.rate))
        first = list(itertools.islice(encoded, 1))  # an unusable file must not create a topic
        with _sending(connection, options) as sender:
            try:
                for batch, (values, keys) in itertools.chain(first, encoded):
                    sender.send(options.topic, values, keys, headers=_headers(batch))
                    counts["sent"] += len(batch.offset)
                    if isinstance(batch, Rows):
                        rejects.add(batch.rejects)
                        counts["rejected"] += len(batch.rejects)
                    if key is not None and keys is not None:
                        counts["unkeyed"] = counts.get("unkeyed", 0) + int((keys.length < 0).sum())
            except UserError as error:
                raise UserError(f"{error} {counts['sent']:,} rows were sent first.") from None
    if counts.get("unkeyed"):
        log.warning("%d rows have no %r, and were sent without a key.", counts["unkeyed"], key)
    return counts


@contextmanager
def _sending(connection: Connection, options: ProduceOptions) -> Iterator[Sender]:
    try:
        with clients.admin(connection) as admin:
            clients.ensure_topic(admin, options.topic, options.partitions)
        with closing(Sender(clients.producer(connection))) as sender:
            try:
                yield sender
            finally:
                sender.flush()
    except errors.KafkaError as error:
        reason = getattr(error, "description", "") or str(error)
        raise UserError(
            f"Topic {options.topic!r} may hold only part of the file: {reason}"
        ) from None


def _encoded(
    batch: Rows | Messages, options: ProduceOptions, key: str | None
) -> tuple[Spans, Spans | None]:
    """The values and the keys."""
    arrow = options.message_format == "arrow"
    if isinstance(batch, Rows):
        values = (arrow_messages if arrow else json_messages)(batch.table)
        return values, None if key is None else _spelled(_column(batch, key))
    if arrow:
        raise UserError("JSON Lines and recordings are sent as they are, not as Arrow.")
    if key is None:
        return batch.values, batch.keys
    return batch.values, _spelled([_field(value, key) for value in batch.values])


def _headers(batch: Rows | Messages) -> list[list[tuple[str, bytes]]] | None:
    """A recording's, one of which may name the message's schema."""
    if isinstance(batch, Rows) or batch.headers is None or (batch.headers.length < 0).all():
        return None
    return list(map(named_headers, batch.headers))


def _column(rows: Rows, name: str) -> list[Any]:
    if name not in rows.table.column_names:
        raise UserError(f"--key {name!r} is not one of the columns {rows.table.column_names}.")
    return list(rows.table[name].to_pylist())


def _field(message: bytes | None, path: str) -> Any:
    """None where the message lacks the field, or is one that a consumer will reject."""
    try:
        value = json.loads(message or b"")
        for name in [path] if path in value else path.split("."):
            value = value[name]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return value


def _spelled(keys: list[Any]) -> Spans:
    """Keys as the engine spells them, so that one model's rows share a partition."""
    texts = as_texts(keys)
    return Spans.of([None if text is None else text.encode(errors="replace") for text in texts])
