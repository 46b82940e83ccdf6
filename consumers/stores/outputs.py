"""Write predictions and dead letters."""

from collections.abc import Sequence

import numpy as np

from stream_lms.engine.batches import LABELS, Predictions, Reject, Spans
from stream_lms.engine.encoding import arrow_messages, json_messages

from ..broker import clients
from ..broker.connection import Connection
from ..broker.internals.sending import Sender
from ..options import ConsumeOptions
from ..runtime.shards import Checkpoint

# A dead letter that the broker refused would stop the stream, so it must fit the default limit.
LETTER_BYTES = 1_000_000
LETTER_KEY_BYTES = 32_000
DETAIL_CHARACTERS = 1_000
ROWS_AT_ONCE = 1 << 15  # the broker takes one lot while the next is encoded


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


def send_outputs(sender: Sender, options: ConsumeOptions, checkpoint: Checkpoint) -> None:
    unsent = checkpoint.unsent
    if topic := options.output_topic:
        for lot in _lots(unsent.predictions):
            if options.output_format == "arrow":
                sender.send(topic, arrow_messages(lot), partition=checkpoint.shard)
            elif lot.key is None:
                sender.send(topic, json_messages(lot), partition=lot.partition)
            else:
                sender.send(topic, json_messages(lot), Spans.of([key.encode() for key in lot.key]))
    if options.dead_letter_topic and unsent.rejects:
        rejects = unsent.rejects
        keys = Spans.of([r.key and r.key[:LETTER_KEY_BYTES] for r in rejects])
        values = Spans.of([r.value and r.value[:LETTER_BYTES] for r in rejects])
        partitions = np.array([reject.partition for reject in rejects])
        headers = [_headers(reject, options) for reject in rejects]
        sender.send(options.dead_letter_topic, values, keys, partitions, headers)


def _lots(parts: Sequence[Predictions]) -> list[Predictions]:
    lots: list[list[Predictions]] = []
    rows = ROWS_AT_ONCE
    for part in parts:
        if rows >= ROWS_AT_ONCE:
            lots.append([])
            rows = 0
        lots[-1].append(part)
        rows += len(part)
    return [Predictions.joined(lot) for lot in lots]


def _headers(reject: Reject, options: ConsumeOptions) -> list[tuple[str, bytes]]:
    fields = {
        "topic": options.label_topic if reject.topic == LABELS else options.topic,
        "partition": reject.partition,
        "offset": reject.offset,
        "reason": reject.reason,
        "detail": reject.detail[:DETAIL_CHARACTERS],
    }
    if len(reject.value or b"") > LETTER_BYTES or len(reject.key or b"") > LETTER_KEY_BYTES:
        fields["truncated"] = "true"
    return [(name, str(value).encode(errors="replace")) for name, value in fields.items()]
