"""The wrappers that Kafka Connect and Debezium put around a row."""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from ...arrays import Ints
from ..job import Job
from .protocol import Listener, Refusal

as_json = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode

# Connect's names for the numbers that are times, and Avro's for the same.
CONNECT_TIMES = {
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time-millis",
    "org.apache.kafka.connect.data.Timestamp": "timestamp-millis",
    "io.debezium.time.Date": "date",
    "io.debezium.time.Time": "time-millis",
    "io.debezium.time.MicroTime": "time-micros",
    "io.debezium.time.Timestamp": "timestamp-millis",
    "io.debezium.time.MicroTimestamp": "timestamp-micros",
    "io.debezium.time.NanoTimestamp": "timestamp-nanos",
}
_MICROSECONDS = {"date": 86_400 * 10**6, "millis": 1000, "micros": 1, "nanos": 1e-3}
_NO_ROW = {"d": "deletes", "t": "deletes", "m": "others"}  # t is a truncation; m is a message
_ABSENT = Raw()


class _Envelope(msgspec.Struct, gc=False):
    schema: Raw = _ABSENT
    payload: Raw = _ABSENT
    op: Any = None
    after: Raw = _ABSENT
    before: Raw = _ABSENT


_open = msgspec.json.Decoder(_Envelope | None).decode


def hint_at_envelope(fields: Collection[str], job: Job, listener: Listener) -> None:
    if "op" in fields and "after" in fields:
        option, inner = "debezium", "after."
    elif "payload" in fields and "schema" in fields:
        option, inner = "connect (or debezium, for changes)", "payload."
    else:
        return
    if not job.target.startswith(inner) and job.envelope != "debezium":
        notice = f"The rows seem to be inside an envelope. To learn them, give --envelope {option}."
        listener.warn("envelope", notice)


def unwrapped(
    payloads: list[bytes], source: Ints, job: Job, listener: Listener
) -> tuple[list[bytes], Ints]:
    """The rows inside JSON messages, and the messages that had one."""
    rows, kept = [], []
    for payload, index in zip(payloads, source.tolist(), strict=True):
        try:
            row = row_in(payload, job.envelope == "debezium")
        except Refusal as refusal:
            listener.refuse(index, *refusal.args)
            continue
        if isinstance(row, str):
            listener.skip(row)
        else:
            rows.append(row)
            kept.append(index)
    return rows, np.array(kept, np.int64)


def row_in(message: bytes, changes: bool) -> bytes | str:
    """The row, or what to count the message as. A message with no envelope is the row itself."""
    try:
        envelope, schema, row = _open(message), b"", message
        if envelope and len(envelope.schema) and len(envelope.payload):
            schema, row = bytes(envelope.schema), bytes(envelope.payload)
            envelope = _open(row)
        if envelope is None:
            return "tombstones"
        is_change = changes and isinstance(envelope.op, str)
        if is_change and envelope.op in _NO_ROW:
            return _NO_ROW[envelope.op]
        if is_change := is_change and len(envelope.after) > 0:
            row = bytes(envelope.after)
        converters = _converters(schema, is_change) if 0 < len(schema) < 2**20 else {}
        if not converters and b'"scale"' not in row:
            return row
        return as_json(_converted(msgspec.json.decode(row), converters))
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as e:
        raise Refusal("malformed", f"the message's envelope cannot be read: {e}") from None


def _converted(row: dict[str, Any], converters: dict[str, Callable[[Any], Any]]) -> dict[str, Any]:
    for name, value in row.items():
        if isinstance(value, dict) and value.keys() == {"scale", "value"}:
            if isinstance(value["value"], str):  # Debezium's VariableScaleDecimal
                row[name] = _decimal(value["scale"], value["value"])
        elif value is not None and name in converters:
            row[name] = converters[name](value)
    return row


@lru_cache(maxsize=32)
def _converters(schema: bytes, is_change: bool) -> dict[str, Callable[[Any], Any]]:
    """For the fields that Connect's JSON does not spell as what they are."""
    fields = (msgspec.json.decode(schema) or {}).get("fields", ())
    if is_change:
        fields = next((f["fields"] for f in fields if f.get("field") == "after"), ())
    converters: dict[str, Callable[[Any], Any]] = {}
    for field in fields:
        if field.get("name") == "org.apache.kafka.connect.data.Decimal":
            converters[field["field"]] = partial(_decimal, int(field["parameters"]["scale"]))
        elif field.get("name") in CONNECT_TIMES:
            converters[field["field"]] = partial(_time, CONNECT_TIMES[field["name"]])
    return converters


def _decimal(scale: int, value: Any) -> Any:
    if not isinstance(value, str):  # with decimal.format=numeric
        return value
    return Decimal(int.from_bytes(base64.b64decode(value[:256]), signed=True)).scaleb(-scale)


def _time(kind: str, count: int) -> Any:
    unit = _MICROSECONDS[kind.rpartition("-")[2]]
    time = datetime(1970, 1, 1) + timedelta(microseconds=int(count) * unit)
    return time.time() if kind.startswith("time-") else time
