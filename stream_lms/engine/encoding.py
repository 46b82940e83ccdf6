"""Predictions, or the rows of a table, as JSON or Arrow messages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from .batches import Predictions, Spans

if TYPE_CHECKING:
    import pyarrow as pa

# Well under the megabyte that a broker accepts by default.
ARROW_MESSAGE_BYTES = 512 * 1024


class _Prediction(msgspec.Struct, omit_defaults=True, gc=False):
    partition: int
    offset: int
    prediction: float
    lower: float
    upper: float
    key: str | None = None
    id: str | None = None
    row: int | None = None


def _columns(predictions: Predictions) -> dict[str, Any]:
    return {name: getattr(predictions, name) for name in _Prediction.__struct_fields__}


def _json_values(column: pa.ChunkedArray) -> list[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_timestamp(column.type):  # a datetime cannot hold nanoseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    values: list[Any] = column.to_pylist()
    if pa.types.is_floating(column.type) and pc.any(pc.is_inf(column)).as_py():
        # JSON would write null, which turns a bad value into a missing one.
        return [str(value) if value in (np.inf, -np.inf) else value for value in values]
    return values


def json_messages(source: Predictions | pa.Table) -> Spans:
    """One JSON object for each row. Times are ISO text; NaN is null."""
    objects: list[Any]
    if isinstance(source, Predictions):
        absent = [None] * len(source)
        columns = [absent if c is None else c.tolist() for c in _columns(source).values()]
        objects = list(map(_Prediction, *columns))
    else:
        names, columns = source.column_names, [_json_values(c) for c in source.columns]
        objects = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    data = msgspec.json.Encoder(enc_hook=str).encode_lines(objects)
    end = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    length = np.diff(end, prepend=-1) - 1
    return Spans(data, end - length, length)


def arrow_messages(source: Predictions | pa.Table, rows: int = 8192) -> Spans:
    """Arrow IPC streams of at most `rows` rows, and fewer where that would be too large."""
    import pyarrow as pa

    if isinstance(source, Predictions):
        source = pa.table(
            {
                name: pa.array(column, pa.string() if column.dtype == object else None)
                for name, column in _columns(source).items()
                if column is not None
            }
        )

    def streams(table: pa.Table) -> list[bytes]:
        if len(table) > 1 and table.nbytes > ARROW_MESSAGE_BYTES:
            half = len(table) // 2
            return streams(table[:half]) + streams(table[half:])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        return [sink.getvalue().to_pybytes()]

    starts = range(0, len(source), rows)
    return Spans.of([data for start in starts for data in streams(source[start : start + rows])])
