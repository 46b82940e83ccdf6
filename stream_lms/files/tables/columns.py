"""Deciding what each column of text cells holds, and converting it."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import isnan
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.job import Job
from ...engine.values import Word, too_many_columns
from ...engine.values.arrays import of_texts
from ...engine.values.numbers import DecimalMark
from ...engine.values.scalars import BLANKS, NESTED, shared_scalars
from ...engine.values.times import DateOrder
from ..options import FileOptions
from . import dates, numbers

log = logging.getLogger("stream_lms.files")

SAMPLE_CELLS = 1000
# The usual spellings of what `BLANKS` holds. A rarer one is left for the engine to read.
MISSING_WORDS = frozenset(
    spelling
    for word in {*BLANKS, "", ".", "NaN", "NaT"} - {NESTED}
    for spelling in (word, word.upper(), word.title())
)
Kind = Literal["unknown", "number", "flag", "date", "text", "unused"]


def comparable(name: str) -> str:
    """A column name without the differences that a person would not count."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def spelt_as(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """`names`, with each that differs from a wanted name only in case spelt as that name."""
    counts = Counter(map(comparable, names))
    spellings = {comparable(name): name for name in wanted if name not in names}
    return [spellings.get(comparable(n), n) if counts[comparable(n)] == 1 else n for n in names]


@dataclass(slots=True)
class Spelling:
    name: str
    kind: Kind = "unknown"
    unit: str = ""  # what follows every number, such as " kg"
    plain: bool = False  # its numbers are written as programs write them
    mark: DecimalMark | None = None
    order: DateOrder | None = None
    doubtful: list[str] = field(default_factory=list)  # cells that could be read two ways


class Columns:
    """A file's columns. Each takes its kind from its first values, whenever those come."""

    def __init__(self, options: FileOptions, job: Job | None, verbatim: Collection[str]) -> None:
        self.options = options
        self.job = job
        self.verbatim = set(verbatim)
        if job is not None:
            categories = (name for name, kind in job.types.items() if kind == "category")
            self.verbatim.update(filter(None, (job.key, job.id)), categories)
        self.missing_words = [*MISSING_WORDS, *options.missing]
        self._scalars = shared_scalars(options.missing, job.time_format if job else None)
        # What 1.234 means when no cell says; None where decimal commas are usual.
        self.usual_mark: DecimalMark | None = "point"
        self.kinds: dict[str, str] = {}  # for `Rows.kinds`
        self._columns: dict[str, Spelling] = {}

    @property
    def named(self) -> list[str]:
        """The columns that the options mention, the target first."""
        job = self.job
        if job is None:
            return sorted(self.verbatim)
        roles = filter(None, (job.target, job.key, job.id, job.weight))
        return [*roles, *job.features, *job.ignore, *job.types, *job.basis]

    def __getitem__(self, name: str) -> Spelling:
        if name not in self._columns:
            self._columns[name] = Spelling(
                name,
                self._given_kind(name),
                mark=self.options.decimal,
                order=self.options.date_order,
            )
        return self._columns[name]

    @property
    def mark(self) -> DecimalMark | None:
        """The decimal mark on which the columns that have shown one agree."""
        marks = {column.mark for column in self._columns.values() if column.mark}
        return marks.pop() if len(marks) == 1 else None

    def first_in_dates(self) -> dict[str, str]:
        """For `Rows.first`."""
        first = {"dmy": "day", "mdy": "month"}
        dated = (column for column in self._columns.values() if column.kind == "date")
        return {column.name: first[column.order] for column in dated if column.order in first}

    def plain_numbers(self) -> tuple[list[str], DecimalMark]:
        """The columns that the CSV reader may parse by itself, and their decimal mark."""
        mark = self.mark or self.usual_mark
        plain = [
            column.name
            for column in self._columns.values()
            if column.plain and column.mark in (mark, None)
        ]
        return (plain, mark) if mark and not self.doubt() else ([], "point")

    def check_width(self, names: Collection[str]) -> None:
        """Refuse a table that the engine would refuse, before working through its columns."""
        if (
            self.job
            and len(names) > self.job.max_columns + len(self.named)
            and not self.job.features
        ):
            raise too_many_columns(self.job)

    def observe(self, name: str, cells: pa.Array) -> None:
        """Settle whatever is still open about a column."""
        column = self[name]
        if column.kind == "unknown":
            self._classify(column, self._present(cells).drop_null()[:SAMPLE_CELLS])
        if column.kind == "number" and column.mark is None:
            column.mark, doubtful = numbers.mark_evidence(cells[:SAMPLE_CELLS], column.unit)
            if column.mark is None:
                column.mark, doubtful = numbers.mark_evidence(cells, column.unit)
            if self.usual_mark == "point":
                doubtful = [cell for cell in doubtful if "," in cell]
            column.doubtful = [] if column.mark else column.doubtful or doubtful[:1]
        elif column.kind == "date" and column.order is None and len(column.doubtful) < 2:
            column.order, doubtful = dates.order_evidence(cells)
            column.doubtful = [] if column.order else max(column.doubtful, doubtful, key=len)

    def doubt(self) -> str | None:
        """Why the rows seen so far cannot be converted yet."""
        for column in self._columns.values():
            if not column.doubtful:
                continue
            cells = " and ".join(map(repr, column.doubtful))
            if column.kind == "date":
                return (
                    f"The dates in column {column.name!r}, such as {cells}, do not show whether "
                    "the day or the month comes first. Give --date-order dmy, mdy or ymd."
                )
            if self.mark is None:
                return (
                    f"The numbers in column {column.name!r}, such as {cells}, do not show whether "
                    "that is a decimal or a thousands mark. Give --decimal point or comma."
                )
        return None

    def convert(self, name: str, cells: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """The column's values, and a mask of the cells that should be numbers and are not."""
        column = self[name]
        match column.kind:
            case "unknown":
                return pa.nulls(len(cells), pa.float64()), None
            case "number":
                cells = self._present(cells)
                values = numbers.parse(cells, column.mark or self.mark or "point", column.unit)
            case "flag":
                cells = self._present(cells)
                values = pc.index_in(pc.ascii_lower(cells), of_texts(["false", "true"]))
                values = values.cast(pa.bool_())
            case "date":
                return dates.respell(self._present(cells), column.order or "dmy"), None
            case _:
                return _without(cells, ["", *self.options.missing]), None
        if values.null_count == cells.null_count:
            return values, None
        if column.kind == "number":
            self.kinds.setdefault(name, "number")
        return values, pc.and_(cells.is_valid(), values.is_null())

    def _present(self, cells: pa.Array) -> pa.Array:
        return _without(cells, self.missing_words)

    def _given_kind(self, name: str) -> Kind:
        job = self.job
        if name in self.verbatim:
            return "text"
        if job and (name in job.ignore or (job.features and name not in self.named)):
            return "unused"
        return "unknown"

    def _classify(self, column: Spelling, sample: pa.Array) -> None:
        if not len(sample):
            return
        cells: list[str] = sample.to_pylist()
        unit, pattern = numbers.unit_of(cells), self._scalars.pattern
        if self.job and self.job.types.get(column.name) == "number":
            column.kind, column.unit = "number", unit or ""
        elif 2 * pc.match_substring_regex(sample, r"^\d{16,}$").true_count > len(sample):
            column.kind = "text"  # identifiers, which a float would round into one another
        elif unit is not None:
            column.kind, column.unit = "number", unit
        elif not pc.match_substring_regex(sample, "(?i)^(true|false)$").false_count:
            column.kind = "flag"
        else:
            patterned = pattern and 2 * sum(not isnan(pattern.read(c)) for c in cells) > len(cells)
            column.kind = "date" if not patterned and dates.needs_respelling(sample) else "text"
            if kind := "time" if column.kind == "date" else self._text_kind(cells):
                self.kinds[column.name] = kind
        if column.kind == "number":
            column.plain = not pc.match_substring_regex(sample, r"[^-+.,\deE]").true_count
        if column.unit:
            unit = column.unit.strip()
            log.info("Reading column %r as numbers, without the unit %r.", column.name, unit)

    def _text_kind(self, sample: list[str]) -> str | None:
        """What most of these cells are, so that an odd first one does not decide for them all."""
        words = [word for word in map(self._scalars.read, sample) if isinstance(word, Word)]
        if 2 * sum(word.is_time() for word in words) > len(sample):
            return "time"
        flags = sum(cell.lower() in ("true", "false") for cell in sample)
        return "category" if 2 * flags <= len(sample) else None


def _without(cells: pa.Array, words: list[str]) -> pa.Array:
    absent = pc.is_in(cells, of_texts(words))
    return pc.if_else(absent, pa.nulls(1)[0], cells) if absent.true_count else cells
