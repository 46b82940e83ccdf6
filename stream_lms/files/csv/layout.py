"""Finding the table in a text file: its separator, its header and its first data row."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, takewhile

from ...engine.values import Word
from ...engine.values.scalars import shared_scalars
from ...engine.values.times import DATE_AND_TIME
from ...errors import UserError
from ..options import FileOptions
from ..tables.columns import MISSING_WORDS, comparable, spelt_as
from ..tables.numbers import looks_numeric

log = logging.getLogger("stream_lms.files")

SAMPLE_LINES = 200
SAMPLE_LINES_IF_WIDE = 20
WIDE_BYTES = 2000
# On a tie the earlier wins: commas also turn up inside the fields of the others.
SEPARATORS = "\t;|,"


@dataclass(frozen=True, slots=True)
class Dialect:
    separator: str
    names: list[str | None]  # one for each field of a row; None for a field to drop
    data_start: int  # in bytes
    spaced_quotes: bool  # as in `1, "a, b"`
    ends_in_text: bool  # the last column is one of words, after one of numbers


@dataclass(frozen=True, slots=True)
class _Record:
    cells: list[str]
    start: int  # in bytes
    end: int


def find_layout(block: bytes, file: str, options: FileOptions, wanted: Sequence[str]) -> Dialect:
    """The layout that the first lines show. `wanted` are the names that the options mention."""
    lines = block.splitlines(keepends=True)[:SAMPLE_LINES]
    if min(map(len, lines[-3:]), default=0) > WIDE_BYTES:
        lines = lines[:SAMPLE_LINES_IF_WIDE]
    separator = options.delimiter or _separator(lines)
    records = _records(lines, separator)
    if not records:
        raise UserError(f"{file} has no rows.")
    width = _usual_width(records)
    body = [record.cells for record in records if len(record.cells) == width]
    body = body[len(body) // 2 :]
    header, first = _header_and_first_row(records, body, [] if options.columns else wanted[:1])
    if options.columns:
        names = _names(list(options.columns), body, "--columns")
    elif header is None:
        raise UserError(
            f"{file} has no header: its first row is {_shown(first.cells)}. "
            f"Name its {width} columns with --columns A,B,C."
        )
    else:
        last = next(record for record in reversed(records) if record.cells is body[-1])
        row_names = [""] * _has_row_names(header.cells, body, block[last.start : last.end])
        body = _with_omitted_cells(body, header.cells, records, wanted[:1])
        names = _names(row_names + spelt_as(header.cells, wanted), body, f"The header of {file}")
    if first is not records[0]:
        log.info("Skipped what stands above the table, from %s.", _shown(records[0].cells))
    spaced = any(re.search(rb'%s +"[^"\r\n]+"' % re.escape(separator.encode()), x) for x in lines)
    *_, before, final = [
        False,
        *(any(map(looks_numeric, cells)) for cells in zip(*body, strict=True)),
    ]
    start = header.end if header else first.start
    return Dialect(separator, names, start, spaced, ends_in_text=bool(before and not final))


def _shown(cells: list[str]) -> str:
    text = ", ".join(filter(None, cells))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _records(lines: list[bytes], separator: str) -> list[_Record]:
    """The rows that hold anything."""
    ends = [0, *accumulate(map(len, lines))]
    reader = csv.reader(map(bytes.decode, lines), delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                records.append(_Record(cells, start, ends[reader.line_num]))
            start = ends[reader.line_num]
    except csv.Error:
        pass  # a very long field ends the sample
    return records


def _usual_width(records: list[_Record]) -> int:
    """The commonest width; on a tie, that of the later rows."""
    return Counter(len(record.cells) for record in reversed(records)).most_common(1)[0][0]


def _separator(lines: list[bytes]) -> str:
    """The candidate that cuts the most rows into equally many fields."""

    def regular_rows(separator: str) -> int:
        records = _records(lines, separator)
        width = _usual_width(records) if records else 1
        return sum(len(record.cells) == width for record in records) if width > 1 else 0

    best = max(SEPARATORS, key=regular_rows)
    return best if regular_rows(best) or regular_rows(" ") < len(lines) - 1 else " "


def _header_and_first_row(
    records: list[_Record], body: list[list[str]], target: Sequence[str]
) -> tuple[_Record | None, _Record]:
    """The header, if there is one, and the first record that belongs to the table."""
    width = len(body[0])
    used = sum(any(row[column] for row in body) for column in range(width))
    wide = [r for r in records if len(r.cells) >= max(used - 1, min(width, 2))]
    numeric = [
        column
        for column, cells in enumerate(zip(*body, strict=True))
        if 2 * sum(map(looks_numeric, cells)) > len(list(filter(_is_present, cells)))
    ]

    def is_data(record: _Record) -> bool:
        cells = record.cells
        numbered = width > 2 and cells[:-1] == [str(column) for column in range(width - 1)]
        if len(cells) != width or (numbered and record is wide[0]):
            return False
        return 2 * sum(looks_numeric(cells[column]) for column in numeric) > len(numeric)

    def has_target(record: _Record) -> bool:
        return any(comparable(name) in map(comparable, record.cells) for name in target)

    def is_heading(record: _Record) -> bool:
        """Words stand where the table has numbers."""
        cells = [record.cells[column] for column in numeric if column < len(record.cells)]
        return not numeric or 2 * sum(map(_is_present, cells)) > len(numeric)

    def merit(record: _Record) -> tuple[bool, int]:
        """Titles, export details and group names all have fewer distinct words than the header."""
        words = {cell for cell in record.cells if cell and not looks_numeric(cell)}
        return has_target(record), len(words)

    above = list(takewhile(lambda record: not is_data(record), wide)) if numeric else wide[:1]
    candidates = [record for record in above if is_heading(record) or has_target(record)]
    if not any(map(has_target, candidates)):
        named = (r for r in wide if has_target(r) and (r is wide[0] or not is_data(r)))
        candidates += islice(named, 1)
    header = max(candidates, key=merit, default=None)
    return header, header or next((r for r in wide if len(r.cells) == width), wide[0])


def _is_present(cell: str) -> bool:
    return cell not in MISSING_WORDS


def _has_row_names(header: list[str], body: list[list[str]], last_line: bytes) -> bool:
    """R gives its row names no heading. Rows that end in a separator are one field long too."""
    if len(header) != len(body[0]) - 1 or not _starts_with_labels(body):
        return False
    quoted_as_r_does = re.match(rb'"\d+"(?:.*[^\w".])?[\d.]+[^\w".]', last_line)
    return not header[-1] or any(row[-1] for row in body) or bool(quoted_as_r_does)


def _with_omitted_cells(
    body: list[list[str]], header: list[str], records: list[_Record], target: Sequence[str]
) -> list[list[str]]:
    """The rows as wide as the header, if most of them leave out last cells that are empty."""
    omitted = header[len(body[0]) :]
    some_are_whole = sum(len(record.cells) == len(header) for record in records) > 1
    one_spare = len(omitted) == 1 and comparable(omitted[0]) not in map(comparable, target)
    return [row + [""] * len(omitted) for row in body] if some_are_whole or one_spare else body


def _is_time(cell: str) -> bool:
    word = shared_scalars((), None).read(cell)
    timed = isinstance(word, Word) and word.is_time()
    return timed or DATE_AND_TIME.match(cell) is not None


def _starts_with_labels(body: list[list[str]]) -> bool:
    return len({row[0] for row in body} - {""}) == len(body)


def _names(header: list[str], body: list[list[str]], origin: str) -> list[str | None]:
    """A name for each field of the data rows."""
    width = len(body[0])
    filled = [any(row[column] for row in body) for column in range(width)]
    while len(header) > width and not header[-1]:
        header = header[:-1]
    if len(header) < width and not any(filled[len(header) :]):
        header = header + [""] * (width - len(header))
    if len(header) != width:
        raise UserError(
            f"{origin} has {len(header)} names, but most rows have {width} fields. "
            "Check the separator (--separator), or name every field with --columns."
        )
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise UserError(
            f"{origin} has the name {repeated[0]!r} more than once. "
            "Give each column its own name, in the file or with --columns."
        )
    names = [name or (f"column {i + 1}" if filled[i] else None) for i, name in enumerate(header)]
    if not header[0] and _is_time(body[0][0]):
        names[0] = names[0] if "index" in names else "index"
    elif not header[0] and _starts_with_labels(body):
        log.info("Left out the first column: it has no name, so it holds row names.")
        names[0] = None
    return names
