"""Predictions, or the rows of a table, as JSON or Arrow messages."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ..arrays import Ints
from .batches import Predictions, Spans
from .values import arrays

if TYPE_CHECKING:
    import pyarrow as pa

# Well under the megabyte that a broker accepts by default.
ARROW_MESSAGE_BYTES = 512 * 1024


@dataclass(frozen=True, slots=True)
class Provenance:
    """The model that made some predictions, and the message of each one's event."""

    model: str
    version: int
    times: Ints  # milliseconds, or -1 for a message without a timestamp
    keys: list[str | None] | None  # None when no message had one


class _Prediction(msgspec.Struct, omit_defaults=True, gc=False):
    partition: int
    offset: int
    prediction: float
    lower: float  # an infinite bound is written as null
    upper: float
    key: str | None = None
    id: str | None = None
    row: int | None = None
    model: str | None = None
    version: int | None = None
    time: str | None = None
    event_key: str | None = None


_OWN_FIELDS = _Prediction.__struct_fields__[:8]
_YEAR_10000 = 253_402_300_800_000  # in milliseconds; ISO 8601 has four digits for a year


def _unknown(times: Ints) -> Any:
    return (times < 0) | (times >= _YEAR_10000)


def _iso_times(times: Ints) -> list[str | None]:
    """Neighbours mostly share their millisecond, so each run of equal times is spelt once."""
    first = np.flatnonzero(np.diff(times, prepend=-2))
    texts = np.datetime_as_string(times[first].astype("M8[ms]"), timezone="UTC").astype(object)
    texts[_unknown(times[first])] = None
    return np.repeat(texts, np.diff(first, append=len(times))).tolist()  # type: ignore[no-any-return]


def _prediction_objects(made: Predictions, origin: Provenance | None) -> list[_Prediction]:
    own = (getattr(made, name) for name in _OWN_FIELDS)
    columns: list[Any] = [repeat(None) if column is None else column.tolist() for column in own]
    if origin is not None:
        columns += repeat(origin.model), repeat(origin.version), _iso_times(origin.times)
        columns.append(origin.keys or repeat(None))
    return list(map(_Prediction, *columns))


def _prediction_table(made: Predictions, origin: Provenance | None) -> pa.Table:
    import pyarrow as pa

    def array(column: Any) -> pa.Array:
        if column.dtype == object:
            return pa.array(column, pa.string())
        return pa.array(column, mask=~np.isfinite(column))

    own = {name: getattr(made, name) for name in _OWN_FIELDS}
    columns = {name: array(column) for name, column in own.items() if column is not None}
    if origin is not None:
        columns["model"] = pa.repeat(origin.model, len(made))
        columns["version"] = pa.repeat(origin.version, len(made))
        columns["time"] = pa.array(origin.times, pa.timestamp("ms", "UTC"), _unknown(origin.times))
        columns["event_key"] = pa.array(origin.keys or [None] * len(made), pa.string())
    return pa.table(columns)


def _json_values(column: pa.ChunkedArray) -> list[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_timestamp(column.type):  # a datetime cannot hold nanoseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    # Looking for maps makes each cell several times as slow.
    values = arrays.objects(column) if arrays.holds_containers(column.type) else column.to_pylist()
    if pa.types.is_floating(column.type) and pc.any(pc.is_inf(column)).as_py():
        # JSON would write null, which turns a bad value into a missing one.
        return [str(value) if value in (np.inf, -np.inf) else value for value in values]
    return values


def json_messages(source: Predictions | pa.Table, origin: Provenance | None = None) -> Spans:
    """One JSON object for each row. Times are ISO text; NaN is null."""
    objects: list[Any]
    if isinstance(source, Predictions):
        objects = _prediction_objects(source, origin)
    else:
        names, columns = source.column_names, [_json_values(c) for c in source.columns]
        objects = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    data = msgspec.json.Encoder(enc_hook=str).encode_lines(objects)
    end = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    length = np.diff(end, prepend=-1) - 1
    return Spans(data, end - length, length)


def arrow_messages(
    source: Predictions | pa.Table,
    rows: int = 8192,
    origin: Provenance | None = None,
    most_bytes: int = ARROW_MESSAGE_BYTES,
) -> Spans:
    """Arrow IPC streams of at most `rows` rows, and fewer where that would be too large."""
    import pyarrow as pa

    if isinstance(source, Predictions):
        source = _prediction_table(source, origin)

    def streams(table: pa.Table) -> list[bytes]:
        if len(table) == 1 or table.nbytes <= most_bytes:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table.combine_chunks())
            if len(table) == 1 or sink.tell() <= most_bytes:
                return [sink.getvalue().to_pybytes()]
        half = len(table) // 2
        return streams(table[:half]) + streams(table[half:])

    starts = range(0, len(source), rows)
    return Spans.of([data for start in starts for data in streams(source[start : start + rows])])
