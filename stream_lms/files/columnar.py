"""Tables whose columns have types already: Parquet files and data frames."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet, types

from ..engine.values.arrays import holds_containers
from ..errors import UserError
from .streams import Input
from .tables import Block, Columns
from .tables.columns import spelt_as

log = logging.getLogger("stream_lms.files")

BATCH_CELLS = 2**18


def read_parquet(source: Input, columns: Columns) -> Iterator[Block]:
    with ExitStack() as stack:
        stream = source.stream
        if source.size is None or stream is not source.stored:
            # Parquet is read from its end, which a pipe or a gzip stream cannot do.
            stream = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source.stream, stream)
        try:
            file = parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            batches = file.iter_batches(_batch_rows(_cells_in_a_row(file)), use_threads=False)
            yield from _blocks(file.schema_arrow, batches, source.name, columns)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise UserError(f"{source.name} is not a readable Parquet file: {error}") from None


def read_frame(frame: Any, name: str, columns: Columns) -> Iterator[Block]:
    """Any frame that gives an Arrow stream, as those of pandas, Polars and Arrow do."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise UserError(f"Cannot read {name}: {error}") from None
    cells = max(table.num_columns, table.nbytes / 8 / max(len(table), 1))
    return _blocks(table.schema, table.to_batches(_batch_rows(cells)), name, columns)


def _cells_in_a_row(file: parquet.ParquetFile) -> float:
    """Counting the items of lists, in the first rows."""
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        if group.num_rows:
            cells = sum(group.column(at).num_values for at in range(group.num_columns))
            return float(cells / group.num_rows)
    return 1


def _batch_rows(cells_in_a_row: float) -> int:
    return int(BATCH_CELLS / max(cells_in_a_row, 1)) + 1


def _blocks(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], origin: str, columns: Columns
) -> Iterator[Block]:
    fields = _usable_fields(schema)
    if not fields:
        raise UserError(f"{origin} has no column of numbers, text or times.")
    names = spelt_as(fields, columns.named)
    if "index" not in names:
        names = ["index" if name == "__index_level_0__" else name for name in names]
    for batch in batches:
        batch.validate(full=True)  # a Parquet reader does not check that text is UTF-8
        table = _flattened(pa.Table.from_batches([batch]))
        yield Block(
            {
                name: _plain(table[field].combine_chunks(), name in columns.verbatim)
                for field, name in zip(fields, names, strict=True)
            }
        )


def _flattened(table: pa.Table) -> pa.Table:
    """Nested fields as columns named a.b, as in messages."""
    while any(map(types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _usable_fields(schema: pa.Schema) -> list[str]:
    usable = []
    for field in _flattened(pa.Table.from_batches([], schema)).schema:
        if "binary" in str(field.type) and not holds_containers(field.type):
            log.info("Left out column %r: it holds %s.", field.name, field.type)
        elif types.is_temporal(field.type) or not field.name.startswith("__index_level_"):
            usable.append(field.name)  # pandas' unnamed index counts only if it holds times
    return usable


def _plain(column: pa.Array, verbatim: bool) -> pa.Array:
    """The column as float64, bool, timestamp or string. The engine takes lists and maps apart."""
    if holds_containers(column.type):
        return column
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if types.is_duration(column.type):
        return pc.divide(column, pa.scalar(1, pa.duration("s")))
    if types.is_boolean(column.type) or types.is_timestamp(column.type):
        return column
    if types.is_floating(column.type) or (types.is_integer(column.type) and not verbatim):
        with suppress(pa.ArrowInvalid):  # an integer that a float would round stays text
            return column.cast(pa.float64())
    return column.cast(pa.string())
