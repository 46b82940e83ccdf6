"""Write predictions and dead letters."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from kafka import KafkaAdminClient
from kafka.errors import KafkaConnectionError

from stream_lms.arrays import Ints
from stream_lms.engine.batches import EVENTS, LABELS, Messages, Predictions, Reject, Spans
from stream_lms.engine.encoding import (
    ARROW_MESSAGE_BYTES,
    Provenance,
    arrow_messages,
    json_messages,
)
from stream_lms.engine.formats.framed.frames import named_headers

from ..broker import clients, topics
from ..broker.connection import Connection
from ..broker.internals.sending import Sender
from ..options import ConsumeOptions

log = logging.getLogger("stream_lms.consumer")

DEFAULT_LIMIT = 1_048_588  # Kafka's max.message.bytes
FRAMING_BYTES = 600  # a batch's header, and a letter's headers but for its detail
LETTER_BYTES = 1_000_000
LETTER_KEY_BYTES = 32_000
DETAIL_CHARACTERS = 1_000
ROWS_AT_ONCE = 1 << 15  # the broker takes one lot while the next is encoded
EVENT_KEY_BYTES = 1_000
PREDICTION_BYTES = 200  # about its size as JSON
REJECT_BYTES = 512  # besides the message itself


@dataclass(frozen=True, slots=True)
class Made:
    """Predictions, with the timestamp and key of each one's message."""

    predictions: Predictions
    times: Ints
    keys: list[bytes | None]


@dataclass(slots=True)
class Unsent:
    """Outputs wait here, so that no transaction is open while the loop reads and learns."""

    made: list[Made] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    size: int = 0

    def add_predictions(self, predictions: Predictions, messages: Messages) -> None:
        if not len(predictions):
            return
        rows = _rows_of(predictions, messages)
        start, length = messages.keys.start[rows], messages.keys.length[rows]
        keys: list[bytes | None] = [None] * len(rows)
        if (length >= 0).any():
            length = np.minimum(length, EVENT_KEY_BYTES)
            keys = list(Spans(messages.keys.data, start, length))
        self.made.append(Made(predictions, messages.timestamp[rows], keys))
        self.size += len(rows) * PREDICTION_BYTES + int(np.maximum(length, 0).sum())

    def add_rejects(self, rejects: Sequence[Reject]) -> None:
        self.rejects += rejects
        self.size += sum(
            REJECT_BYTES + len(r.value or b"") + len(r.headers or b"") for r in rejects
        )


def _rows_of(predictions: Predictions, messages: Messages) -> Ints:
    """Which of the messages each prediction is for. Offsets rise within a partition."""
    rows = np.empty(len(predictions), np.int64)
    for partition in np.flatnonzero(np.bincount(predictions.partition)):
        events = np.flatnonzero((messages.partition == partition) & (messages.topic == EVENTS))
        made = predictions.partition == partition
        rows[made] = events[messages.offset[events].searchsorted(predictions.offset[made])]
    return rows


def open_sender(connection: Connection, transactional_id: str | None = None) -> Sender:
    producer = clients.producer(
        connection,
        transactional_id=transactional_id,
        transaction_timeout_ms=120_000,
        max_block_ms=20_000,
        request_timeout_ms=10_000,
        delivery_timeout_ms=20_000,
        retry_backoff_ms=5,  # slept whenever a transaction follows hard on the last
    )
    return Sender(producer)


class Outputs:
    """The topics of predictions and dead letters, and the largest message that each takes."""

    def __init__(self, options: ConsumeOptions) -> None:
        self._options = options
        self._limits: dict[str, int] = {}

    def prepare(self, admin: KafkaAdminClient, events: topics.Topic) -> None:
        options = self._options
        for name in filter(None, (options.output_topic, options.dead_letter_topic)):
            clients.ensure_topic(admin, name, events.partitions, replicas=events.replicas)
            if name == options.dead_letter_topic or options.output_format == "arrow":
                self._limits[name] = _largest_message(admin, name)

    def send(self, sender: Sender, shard: int, version: int, unsent: Unsent) -> None:
        """`version` is that of the checkpoint which the model had last made when it predicted."""
        sender.limits = self._limits
        if topic := self._options.output_topic:
            for made in _lots(unsent.made):
                self._send_predictions(sender, topic, shard, version, made)
        if (topic := self._options.dead_letter_topic) and unsent.rejects:
            self._send_letters(sender, topic, unsent.rejects)

    def _send_predictions(
        self, sender: Sender, topic: str, shard: int, version: int, made: Made
    ) -> None:
        lot, keyed = made.predictions, made.keys.count(None) < len(made.keys)
        texts = _texts(made.keys) if keyed else None
        origin = Provenance(self._options.group_id, version, made.times, texts)
        if self._options.output_format == "arrow":
            room = min(self._limits[topic] - FRAMING_BYTES, ARROW_MESSAGE_BYTES)
            sender.send(topic, arrow_messages(lot, origin=origin, most_bytes=room), partition=shard)
        elif lot.key is None:
            keys = Spans.of(made.keys) if keyed else None
            sender.send(topic, json_messages(lot, origin), keys, lot.partition)
        else:
            keys = Spans.of([key.encode() for key in lot.key])
            sender.send(topic, json_messages(lot, origin), keys)

    def _send_letters(self, sender: Sender, topic: str, rejects: Sequence[Reject]) -> None:
        """A letter that the broker refused would stop the stream, so each is cut to fit."""
        limit, options = self._limits[topic], self._options
        key_room, detail_room = (
            min(LETTER_KEY_BYTES, limit // 8),
            min(DETAIL_CHARACTERS, limit // 32),
        )
        room = max(min(LETTER_BYTES, limit - key_room - 4 * detail_room - FRAMING_BYTES), 0)
        keys = Spans.of([r.key and r.key[:key_room] for r in rejects])
        values = Spans.of([r.value and r.value[:room] for r in rejects])
        headers = []
        for reject in rejects:
            fields = {
                "topic": options.label_topic if reject.topic == LABELS else options.topic,
                "partition": reject.partition,
                "offset": reject.offset,
                "reason": reject.reason,
                "detail": reject.detail[:detail_room],
            }
            # The message's own headers may name its schema. A byte of a name may become three.
            fit = len(reject.key or b"") + 3 * len(reject.headers or b"") <= key_room
            if not fit or len(reject.value or b"") > room:
                fields["truncated"] = "true"
            ours = [(name, str(v).encode(errors="replace")) for name, v in fields.items()]
            headers.append(named_headers(reject.headers if fit else None) + ours)
        sender.send(topic, values, keys, np.array([r.partition for r in rejects]), headers)


def _largest_message(admin: KafkaAdminClient, topic: str) -> int:
    risk = "Taking it to be the default."
    try:
        return int(topics.setting(admin, topic, "max.message.bytes", risk) or DEFAULT_LIMIT)
    except KafkaConnectionError:  # how librdkafka's embedded cluster refuses the question
        log.warning("Cannot check max.message.bytes of topic %r. %s", topic, risk)
        return DEFAULT_LIMIT


def _texts(keys: list[bytes | None]) -> list[str | None]:
    return [None if key is None else key.decode(errors="backslashreplace") for key in keys]


def _lots(parts: Sequence[Made]) -> Iterator[Made]:
    lots: list[list[Made]] = []
    rows = ROWS_AT_ONCE
    for part in parts:
        if rows >= ROWS_AT_ONCE:
            lots.append([])
            rows = 0
        lots[-1].append(part)
        rows += len(part.times)
    for lot in lots:
        yield Made(
            Predictions.joined([part.predictions for part in lot]),
            np.concatenate([part.times for part in lot]),
            list(chain.from_iterable(part.keys for part in lot)),
        )
