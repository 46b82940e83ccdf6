"""From a reader's blocks to numbered rows of values, without empty rows and closing totals."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import Flags
from ...engine.batches import EVENTS, Reject, Rows
from ...engine.values.arrays import flags
from ...errors import UserError
from .columns import Columns
from .totals import Totals

log = logging.getLogger("stream_lms.files")

LOOK_AHEAD_BYTES = 2**26
# Spaces of every kind, and the control characters that loggers and exports leave behind.
_PADDING = "".join(map(chr, range(33))) + "\x7f\xa0\u2009\u200b\u202f\u3000\ufeff"


@dataclass(frozen=True, slots=True)
class Block:
    """Part of a table as its reader found it. Text columns are still to be converted."""

    columns: dict[str, pa.Array]
    ragged: dict[int, str] = field(default_factory=dict)  # faults, by position in the block
    last: bool | None = None  # whether it ends a file that may close with totals
    short_row: str | None = None  # one that ended early, and was filled up with empty cells

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def texts(self) -> dict[str, pa.Array]:
        return {name: cells for name, cells in self.columns.items() if cells.type == pa.string()}


def typed_rows(blocks: Iterable[Block], columns: Columns) -> Iterator[Rows]:
    """Convert each block. While a spelling is in doubt, blocks wait for rows that settle it."""
    waiting: list[Block] = []
    row, totals, short_row = 0, Totals(), None
    for block in blocks:
        if not short_row and (short_row := block.short_row):
            log.info("Rows such as %r end early. Their last cells are taken as empty.", short_row)
        columns.check_width(block.columns)
        trimmed = {name: pc.utf8_trim(cells, _PADDING) for name, cells in block.texts().items()}
        for name, cells in trimmed.items():
            columns.observe(name, cells)
        waiting.append(replace(block, columns=block.columns | trimmed))
        if not columns.doubt():
            while waiting:
                rows, row = _converted(waiting.pop(0), columns, totals, row)
                yield replace(rows, kinds=dict(columns.kinds), first=columns.first_in_dates())
        elif sum(a.nbytes for b in waiting for a in b.columns.values()) > LOOK_AHEAD_BYTES:
            break
    if doubt := columns.doubt():
        raise UserError(doubt)


def _converted(block: Block, columns: Columns, totals: Totals, first_row: int) -> tuple[Rows, int]:
    """The block's rows, and the number of the row after them."""
    values, strays = dict(block.columns), dict[str, Flags]()
    for name, cells in block.texts().items():
        values[name], stray = columns.convert(name, cells)
        if stray is not None:
            strays[name] = flags(stray)
    kept = np.ones(len(block), bool)
    if all(column.null_count for column in values.values()):
        filled = [flags(column.is_valid()) for column in values.values()]
        kept &= np.logical_or.reduce([*filled, *strays.values()])
    if block.last and values:
        kept[totals.end_of_data(block.columns, values) :] = False
    elif block.last is not None:
        totals.add(values)
    for name, stray in strays.items():
        if (stray & kept).any():
            values[name] = _with_words(values[name], block.columns[name], stray)
    table = pa.table(values)
    if kept.all() and not block.ragged:
        return Rows(table, np.arange(first_row, first_row + len(block))), first_row + len(block)

    position = np.delete(np.arange(len(block) + len(block.ragged)), list(block.ragged))[kept]
    faults = {at: fault for at, fault in sorted(block.ragged.items()) if fault}
    counted = np.zeros(len(block) + len(block.ragged), dtype=np.int64)
    counted[position] = counted[list(faults)] = 1
    number = first_row + np.cumsum(counted) - 1
    rejects = [Reject(EVENTS, 0, int(number[at]), "malformed", why) for at, why in faults.items()]
    return Rows(table.filter(kept), number[position], rejects), first_row + int(counted.sum())


def _with_words(numbers: pa.Array, cells: pa.Array, stray: Flags) -> pa.Array:
    """A column of numbers with some text among them, as messages would have it."""
    return pa.UnionArray.from_sparse(pa.array(stray.astype(np.int8)), [numbers, cells])
