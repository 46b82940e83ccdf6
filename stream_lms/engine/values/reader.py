"""Which fields a job reads, and Python objects and Arrow tables as `Cells`."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Floats, Ints
from ...errors import LimitError, UserError
from ...estimators.keyed import key_text
from ..batches import Texts
from ..job import Job
from . import arrays, times
from .cells import MOST_CELLS, Cells, Column, Words, as_texts, column_of
from .scalars import LONGEST_WORD, NESTED, TIMESTAMP, Cell, Word, as_json, fold, shared_scalars

if TYPE_CHECKING:
    import pyarrow as pa

DEEPEST, LONGEST_NAME = 16, 1024
_CONTAINERS = (dict, list, tuple)


def parents(path: str) -> Iterator[str]:
    """`a.b.c` gives `a.b`, then `a`."""
    while path := path.rpartition(".")[0]:
        yield path


def too_many_columns(job: Job) -> LimitError:
    return LimitError(
        f"there are more than {job.max_columns:,} fields; "
        "choose some with --features, or raise --max-columns"
    )


class Reader:
    """`kind` gives a field's type so far, or None; it only spares work that would be wasted."""

    def __init__(self, job: Job, kind: Callable[[str], str | None]) -> None:
        self.job, self.kind = job, kind
        self.scalars = shared_scalars(job.missing, job.time_format)
        self.text_fields = {job.key, job.id} - {None}
        self._roles = {job.target, job.weight, *self.text_fields}
        self._named = {name for name in (*self._roles, *job.features) if name}
        self._above_named = {parent for name in self._named for parent in parents(name)}
        self._features, self._ignore = set(job.features), set(job.ignore)
        self._categories = {name for name, kind in job.types.items() if kind == "category"}
        self.met: dict[str, bool] = {}  # the first fields met, and whether each is wanted
        # Those of them that `row` reads at once. In the timed ones a number may be a time.
        self._ordinary: set[str] = set()
        self._timed: set[str] = set()
        self._only_text: set[str] = set()

    def with_texts(self, paths: Iterable[str]) -> Reader:
        """A reader for messages whose schema says that these fields are text, as a postcode is."""
        job, reader = self.job, copy.copy(self)
        reader._only_text = {*paths} - {*self._roles, *job.types, *job.basis}
        return reader

    def wanted(self, path: str) -> bool:
        if (wanted := self.met.get(path)) is not None:
            return wanted
        if len(path) > LONGEST_NAME:
            return False
        line = {path, *parents(path)}
        chosen = not self._features or bool(line & self._features)
        wanted = path in self._roles or (chosen and not line & self._ignore)
        if len(self.met) < 2**14 or path in self._named:
            self.met[path] = wanted
            if wanted and path not in self.text_fields and path not in self._categories:
                (self._timed if self._may_hold_times(path) else self._ordinary).add(path)
        return wanted

    def entered(self, path: str) -> bool:
        """Whether anything at or below this path is wanted."""
        return self.wanted(path) or path in self._above_named

    def flatten(self, value: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
        """The wanted scalars by path. A list's items are `a.0`, `a.1` and so on."""
        flat: dict[str, Any] = {}

        def walk(items: Any, prefix: str, depth: int) -> None:
            for name, item in items:
                path = f"{prefix}{name}"
                if not isinstance(item, _CONTAINERS):
                    if self.wanted(path):
                        flat[path] = as_json(item)
                elif depth < DEEPEST and self.entered(path):
                    if self.wanted(path):
                        flat.setdefault(path, NESTED)
                    inner = item.items() if isinstance(item, dict) else enumerate(item)
                    walk(inner, path + ".", depth + 1)
                if len(flat) > self.job.max_columns:
                    raise too_many_columns(self.job)

        walk(value.items(), prefix, 0)
        return flat

    def _may_hold_times(self, path: str) -> bool:
        """Whether a number in this field may stand for a time."""
        if path in self.job.types or path in self._roles or path in self.job.basis:
            return self.job.types.get(path) == "time"
        return times.named_like_a_time(path)

    def cell(self, path: str, value: Any) -> Cell:
        """One scalar of a field that is neither the key nor the id."""
        if type(value) is str and path not in self._categories:
            cell = self.scalars[value]
        else:
            cell = self._untimed_cell(path, as_json(value))
        number = cell.number if isinstance(cell, Word) else cell
        if number != number or not self._may_hold_times(path):
            return cell
        time = self.scalars.time_of(number, path, path in self.job.types)
        if time != time:
            return cell
        word = cell if isinstance(cell, Word) else Word("", "", False)
        return Word(word.text, word.folded, word.solid, number, time, time)

    def _untimed_cell(self, path: str, value: Any) -> Cell:
        cell = self.scalars.read(value)
        if path in self._categories and isinstance(cell, Word) and cell.text is TIMESTAMP:
            text = value.strip()[:LONGEST_WORD]
            return Word(text, fold(text), True, nan, cell.time, cell.time)
        return cell

    def row(self, x: Mapping[Any, Any]) -> dict[str, Any]:
        """One row's cells by path, without the missing ones. The key and the id are text."""
        cells: dict[str, Any] = {}
        ordinary, scalars = self._ordinary, self.scalars
        cell: Cell | str | None
        for name, value in x.items():
            kind = type(value)
            if kind is str and name in ordinary:
                cell = scalars[value]
            elif (kind is float or kind is int) and name in ordinary:
                cell = scalars.number(value)
            elif kind is str and name in self._timed and type(cell := scalars[value]) is Word:
                cell = cell if cell.number != cell.number else self.cell(name, value)
            elif type(name) is not str or isinstance(value, _CONTAINERS):
                every = ((path, self._any_cell(path, v)) for path, v in self.flatten(x).items())
                return {path: cell for path, cell in every if cell is not None}
            elif not self.wanted(name) or (cell := self._any_cell(name, value)) is None:
                continue
            if type(cell) is not float or cell == cell:
                cells[name] = cell
        if len(x) > self.job.max_columns:
            self.flatten(x)  # raises if that many are wanted
        return cells

    def _any_cell(self, path: str, value: Any) -> Cell | str | None:
        if path in self.text_fields:
            return None if value is NESTED else key_text(as_json(value))
        cell = self.cell(path, value)
        return None if isinstance(cell, float) and cell != cell else cell

    def from_columns(
        self,
        columns: Mapping[str, Any],
        source: Ints,
        plain: tuple[Sequence[str], Floats] | None = None,
    ) -> Cells:
        """Each column is a list of scalars or an Arrow array; `plain` are numbers already."""
        names = list(plain[0]) if plain else []
        read = [n for n in columns if n not in self.text_fields]
        numbers = np.empty((len(names) + len(read), len(source)))
        if plain:
            numbers[: len(names)] = plain[1]
        words: dict[str, Words] = {}
        for place, name in enumerate(read, len(names)):
            column = columns[name]
            numbers[place], found = (
                self._list(name, column) if isinstance(column, list) else self._array(name, column)
            )
            if found is not None:
                words[name] = found
        for marker in self.scalars.missing_numbers:
            numbers[numbers == marker] = nan
        with np.errstate(invalid="ignore"):
            numbers += 0.0  # as `Scalars.number` does
        names += read
        for place, name in enumerate(names):
            if name not in self._ordinary and self._may_hold_times(name):
                self._add_times(name, numbers[place], words)
        texts = {name: _texts(columns[name]) for name in columns if name in self.text_fields}
        return Cells(tuple(names), numbers, words, texts, source)

    def _list(self, name: str, values: list[Any]) -> Column:
        if self._plain_times(name) and (time := times.read_all_iso(values)) is not None:
            return nan, Words.of_timestamps(time)
        index: dict[Any, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(index.__getitem__, values), np.int64, len(values))
        return self._coded(name, list(index), codes)

    def _array(self, name: str, array: pa.Array) -> Column:
        if (numbers := arrays.numbers(array)) is not None:
            return numbers, None
        if self._plain_times(name) and (time := arrays.times(array)) is not None:
            return nan, Words.of_timestamps(time)
        return self._coded(name, *arrays.coded(array))

    def _plain_times(self, name: str) -> bool:
        return self.scalars.iso_is_plain and name not in self._categories

    def _coded(self, name: str, distinct: list[Any], codes: Ints) -> Column:
        if name in self._categories:
            return column_of([self._untimed_cell(name, value) for value in distinct], codes)
        all_text = set(map(type, distinct)) == {str}
        read = self.scalars.__getitem__ if all_text else self.scalars.read
        cells = list(map(read, distinct))
        return column_of(list(map(_as_word, cells)) if name in self._only_text else cells, codes)

    def _add_times(self, name: str, numbers: Floats, words: dict[str, Words]) -> None:
        """Give a field's numbers their readings as times."""
        time = self.scalars.times_of(numbers, name, name in self.job.types)
        if (found := time == time).any():
            known = words.get(name) or Words.none(len(time))
            words[name] = replace(
                known,
                time=np.where(found, time, known.time),
                time_month_first=np.where(found, time, known.time_month_first),
            )

    def from_dicts(
        self,
        rows: Sequence[dict[str, Any]],
        source: Ints,
        beside: Mapping[str, pa.Array] | None = None,
    ) -> Iterator[Cells]:
        """Rows that `flatten` made, and any more of their fields that are columns already."""
        start = 0
        while start < len(rows):
            names: dict[str, Any] = {}
            stop = start
            while stop < len(rows) and len(names) * (stop - start) < MOST_CELLS:
                names |= rows[stop]
                stop += 1
            some = rows[start:stop]
            columns = {name: column[start:stop] for name, column in (beside or {}).items()}
            columns |= {name: [row.get(name) for row in some] for name in names}
            yield self.from_columns(columns, source[start:stop])
            start = stop

    def from_table(self, table: pa.Table, source: Ints) -> Iterator[Cells]:
        import pyarrow as pa

        try:
            yield from self._from_table(table, source)
        except LimitError:
            raise
        except (pa.ArrowException, ValueError, ArithmeticError, KeyError) as error:
            raise UserError(f"a column cannot be read: {error}") from None

    def _from_table(self, table: pa.Table, source: Ints) -> Iterator[Cells]:
        import pyarrow as pa

        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        table = table.select([i for i, name in enumerate(table.column_names) if self.entered(name)])
        if table.num_columns > self.job.max_columns:
            raise too_many_columns(self.job)
        step = max(MOST_CELLS // max(table.num_columns, 1), 1024)
        for start in range(0, len(source), step):
            part, rows = table.slice(start, step), source[start : start + step]
            columns, nested = self._split(part)
            members = list(map(self.flatten, arrays.objects(part.select(nested)))) if nested else []
            if len(columns) + max(map(len, members), default=0) > self.job.max_columns:
                raise too_many_columns(self.job)
            if nested:
                yield from self.from_dicts(members, rows, columns)
            else:
                yield self.from_columns(columns, rows)

    def _split(self, table: pa.Table) -> tuple[dict[str, pa.Array], list[str]]:
        """The wanted columns of scalars, and the names of those to take apart a row at a time."""
        columns: dict[str, pa.Array] = {}
        nested = []
        for name, chunks in zip(table.column_names, table.columns, strict=True):
            column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            room = 0 if name in self._roles else self.job.max_columns - len(columns)
            if not arrays.holds_containers(column.type):
                columns[name] = column
            elif items := arrays.vector_items(column, room):
                columns |= {f"{name}.{place}": item for place, item in enumerate(items)}
            else:
                nested.append(name)
        return {name: column for name, column in columns.items() if self.wanted(name)}, nested


def _as_word(cell: Cell) -> Cell:
    """Without its reading as a number. It is spelled as in a declared category."""
    if isinstance(cell, Word):
        return cell if cell.number != cell.number else Word(cell.text, cell.folded, True)
    text = repr(cell).removesuffix(".0")
    return cell if cell != cell else Word(text, text, True, only_text=True)


def _texts(column: Any) -> Texts:
    if isinstance(column, list):
        return as_texts(column)
    distinct, codes = arrays.coded(column)
    texts = np.full(len(distinct) + 1, None, object)
    texts[:-1] = as_texts(distinct)
    return texts[codes]
