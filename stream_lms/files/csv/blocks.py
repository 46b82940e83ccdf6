"""CSV and TSV: pyarrow parses the coming blocks on other threads while the model learns."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ...engine.values.numbers import DecimalMark
from ...errors import UserError
from ..streams import Input, line_blocks
from ..tables import Block, Columns
from .layout import Dialect, find_layout

MARKS: dict[DecimalMark, str] = {"point": ".", "comma": ","}
PARSERS = 2
BLOCKS_AHEAD = 4


def read_delimited(source: Input, columns: Columns) -> Iterator[Block]:
    blocks = line_blocks(source, columns.options.encoding, table=True)
    first = next(blocks, b"")
    layout = find_layout(first, source.name, columns.options, columns.named)
    if layout.separator == ";":
        columns.usual_mark = None
    second = next(blocks, None)
    # The first block is read as text. It shows which columns the rest can parse as numbers.
    yield replace(_parse(first[layout.data_start :], layout, [], "point", []), last=not second)
    with ThreadPoolExecutor(PARSERS, thread_name_prefix="csv") as pool:
        coming: deque[Future[Block]] = deque()
        block = second
        while block or coming:
            while block and len(coming) < BLOCKS_AHEAD:
                numeric, mark = columns.plain_numbers()
                coming.append(
                    pool.submit(_parse, block, layout, numeric, mark, columns.missing_words)
                )
                block = next(blocks, None)
            yield replace(coming.popleft().result(), last=not (block or coming))


def _parse(
    block: bytes, layout: Dialect, numeric: list[str], mark: DecimalMark, missing: list[str]
) -> Block:
    """Parse the numeric columns at once if every cell allows it; otherwise leave all as text."""
    if layout.spaced_quotes:
        separator = layout.separator.encode()
        block = re.sub(re.escape(separator) + b' +"', lambda _: separator + b'"', block)
    if numeric:
        with suppress(pa.ArrowInvalid):
            types = dict.fromkeys(numeric, pa.float64())
            return Block(_read(block, layout, types, None, MARKS[mark], missing))
    block.decode()  # raises the error that names the encoding
    _refuse_open_quote(block, layout.separator)
    ragged: dict[int, csv.InvalidRow] = {}

    def set_aside(row: csv.InvalidRow) -> str:
        ragged[row.number - 1] = row
        return "skip"

    cells = _read(block or b"\n", layout, {}, set_aside, ".", [])
    faults = {at: _fault(row, layout.separator) for at, row in ragged.items()}
    short = {at: row for at, row in ragged.items() if faults[at] and _may_omit_cells(row)}
    # One short row among numbers may as well have lost a cell in its middle, or been cut off.
    if not (len(short) > 1 or (short and layout.ends_in_text and block.endswith((b"\n", b"\r")))):
        return Block(cells, faults)
    return _with_short_rows(Block(cells, faults), short, layout)


def _fault(row: csv.InvalidRow, separator: str) -> str:
    """Nothing for a row that is empty."""
    fault = f"{row.actual_columns} fields instead of {row.expected_columns}: {row.text[:80]!r}"
    return fault if row.text.strip(f'{separator}" \t') else ""


def _may_omit_cells(row: csv.InvalidRow) -> bool:
    """A footnote, with its one cell, is no such row."""
    return bool(row.expected_columns / 2 <= row.actual_columns < row.expected_columns)


def _with_short_rows(block: Block, short: dict[int, csv.InvalidRow], layout: Dialect) -> Block:
    """Put back, in their places, the rows that leave out empty cells at their end."""
    lines = (
        f"{row.text}{layout.separator * (row.expected_columns - row.actual_columns)}\n"
        for row in short.values()
    )
    try:
        padded = _read("".join(lines).encode(), layout, {}, None, ".", [])
    except pa.ArrowInvalid:
        return block
    whole = np.delete(np.arange(len(block) + len(block.ragged)), list(block.ragged))
    order = np.argsort(np.append(whole, list(short)))
    return Block(
        {
            name: pa.concat_arrays([c, padded[name]]).take(order)
            for name, c in block.columns.items()
        },
        {at: fault for at, fault in block.ragged.items() if at not in short},
        short_row=next(iter(short.values())).text[:60],
    )


def _read(
    block: bytes,
    layout: Dialect,
    types: dict[str, pa.DataType],
    on_ragged_row: object,
    decimal_mark: str,
    missing: list[str],
) -> dict[str, pa.Array]:
    kept = {str(field): name for field, name in enumerate(layout.names) if name}
    table = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(
            column_names=[str(field) for field in range(len(layout.names))],
            use_threads=False,
            block_size=len(block) + 1,
        ),
        csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
        ),
        csv.ConvertOptions(
            column_types={field: types.get(name, pa.string()) for field, name in kept.items()},
            include_columns=list(kept),
            null_values=missing,
            decimal_point=decimal_mark,
        ),
    )
    return {name: _whole(table[field]) for field, name in kept.items()}


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _refuse_open_quote(block: bytes, separator: str) -> None:
    """A quote that never closes would swallow every row after it without a word."""
    if b'"' not in block:
        return
    edge = b"[%s\r\n]" % re.escape(separator.encode())
    for quoted in re.finditer(rb'"(?:(?<=^")|(?<=%s"))(?:[^"]++|"")*+("?)' % edge, block):
        after = block[quoted.end() : quoted.end() + 1]
        spans_lines = b"\n" in quoted[0] or b"\r" in quoted[0]
        if spans_lines and not (quoted[1] and after in (b"", b"\r", b"\n", separator.encode())):
            text = quoted[0].splitlines()[0][:60].decode(errors="replace")
            raise UserError(f"The quote that opens at {text!r} never closes. Mend that line.")
