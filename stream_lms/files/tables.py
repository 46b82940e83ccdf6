"""From a reader's cells to numbered rows of values, without empty rows and closing totals."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Flags
from ..engine.batches import EVENTS, Reject, Rows
from ..errors import UserError
from .columns import Columns
from .numbers import looks_numeric

log = logging.getLogger("stream_lms.files")

LOOK_AHEAD_BYTES = 2**26
LONGEST_TRAILER = 5
# Spaces of every kind, and the control characters that loggers and exports leave behind.
_PADDING = "".join(map(chr, range(33))) + "\x7f\xa0\u2009\u200b\u202f\u3000\ufeff"
_SUMMARY = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|average|mean|min|max):?", re.I)


@dataclass(frozen=True, slots=True)
class Cells:
    """A block of a table as its reader found it. Text columns are still to be converted."""

    columns: dict[str, pa.Array]
    ragged: dict[int, str] = field(default_factory=dict)  # faults, by position in the block
    last: bool = False  # the end of a file that may close with totals

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def typed_rows(blocks: Iterable[Cells], columns: Columns) -> Iterator[Rows]:
    """Convert each block. While a spelling is in doubt, blocks wait for rows that settle it."""
    waiting: list[Cells] = []
    row = 0
    for block in blocks:
        columns.check_width(block.columns)
        trimmed = {
            name: pc.utf8_trim(cells, _PADDING) if _is_text(cells) else cells
            for name, cells in block.columns.items()
        }
        block = replace(block, columns=trimmed)
        if block.last:
            block = _without_trailer(block)
        for name, cells in block.columns.items():
            if _is_text(cells):
                columns.observe(name, cells)
        waiting.append(block)
        if not columns.doubt():
            while waiting:
                rows, row = _converted(waiting.pop(0), columns, row)
                yield replace(rows, kinds=dict(columns.text_kinds))
        elif sum(a.nbytes for b in waiting for a in b.columns.values()) > LOOK_AHEAD_BYTES:
            break
    if doubt := columns.doubt():
        raise UserError(doubt)


def _is_text(cells: pa.Array) -> bool:
    return bool(cells.type == pa.string())


def _flags(mask: pa.Array) -> Flags:
    return np.asarray(mask.to_numpy(zero_copy_only=False), dtype=np.bool_)


def _converted(block: Cells, columns: Columns, first_row: int) -> tuple[Rows, int]:
    """The block's rows, and the number of the row after them."""
    values, faults = dict(block.columns), dict[int, str]()
    for name, cells in block.columns.items():
        if _is_text(cells):
            values[name], bad = columns.convert(name, cells)
            for index in () if bad is None else np.flatnonzero(_flags(bad)).tolist():
                faults.setdefault(index, f"{name!r} is {cells[index].as_py()[:80]!r}, not a number")
    table = pa.table(values)
    may_have_empty_rows = all(column.null_count for column in values.values())
    if not (faults or block.ragged or may_have_empty_rows):
        end = first_row + len(block)
        return Rows(table, np.arange(first_row, end)), end

    good = np.logical_or.reduce([_flags(column.is_valid()) for column in values.values()])
    good[list(faults)] = False
    position = np.delete(np.arange(len(block) + len(block.ragged)), list(block.ragged))
    problems = {at: ("malformed", fault) for at, fault in block.ragged.items() if fault}
    problems |= {int(position[index]): ("not_a_number", fault) for index, fault in faults.items()}
    counted = np.zeros(len(block) + len(block.ragged), dtype=np.int64)
    counted[position[good]] = counted[list(problems)] = 1
    number = first_row + np.cumsum(counted) - 1
    rejects = [Reject(EVENTS, 0, int(number[at]), *problems[at]) for at in sorted(problems)]
    return Rows(table.filter(good), number[position[good]], rejects), first_row + int(counted.sum())


def _without_trailer(block: Cells) -> Cells:
    """Blank out the last rows if they sum up the others."""
    filled = [
        _flags(pc.not_equal(cells, "").fill_null(False) if _is_text(cells) else cells.is_valid())
        for cells in block.columns.values()
    ]
    rows = np.flatnonzero(np.logical_or.reduce(filled))
    arrays = list(block.columns.values())

    def labelled_total(row: int) -> bool:
        cells = next(cells for cells, has in zip(arrays, filled, strict=True) if has[row])
        label = cells[row].as_py()
        is_summary = isinstance(label, str) and _SUMMARY.fullmatch(label)
        return bool(is_summary) and pc.equal(cells, label).true_count == 1

    def unlabelled(row: int) -> bool:
        """It lacks the station and date, say, with which every row of the table starts."""
        body = rows[:-LONGEST_TRAILER]
        if len(body) < 4 * LONGEST_TRAILER or len(arrays) < 3:
            return False
        lacks = all(has[body].all() and not has[row] for has in filled[:2])
        first_cells = [str(cells[int(body[0])].as_py()) for cells in arrays[:2]]
        return lacks and not all(map(looks_numeric, first_cells))

    end, count = len(block), 0
    for row in rows[: -LONGEST_TRAILER - 1 : -1].tolist():
        if not (labelled_total(row) or unlabelled(row)):
            break
        end, count = row, count + 1
    if not count:
        return block
    log.info("Left out the last %d row(s) of the file: they sum up the others.", count)
    keep = pa.array(np.arange(len(block)) < end)
    return replace(block, columns={n: pc.if_else(keep, c, None) for n, c in block.columns.items()})
