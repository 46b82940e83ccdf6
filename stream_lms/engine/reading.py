"""Which fields a job reads, and Python objects and Arrow tables as `Cells`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, time
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Floats, Ints
from ..errors import LimitError, UserError
from .batches import Texts
from .cells import NESTED, Cells, Markers, Words, as_texts
from .job import Job
from .times import DAY

if TYPE_CHECKING:
    import pyarrow as pa

DEEPEST, LONGEST_NAME = 16, 1024
# Rows times fields in one `Cells`, so that rows with no field in common stay small.
MOST_CELLS = 2**19


def parents(path: str) -> Iterator[str]:
    """`a.b.c` gives `a.b`, then `a`."""
    while path := path.rpartition(".")[0]:
        yield path


class Reader:
    """`kind` gives a field's type so far, or None; it only spares work that would be wasted."""

    def __init__(self, job: Job, kind: Callable[[str], str | None]) -> None:
        self.job, self.kind = job, kind
        self.markers = Markers(job.missing)
        self.text_fields = {job.key, job.id} - {None}
        self._roles = {job.target, job.weight, *self.text_fields}
        self._named = {name for name in (*self._roles, *job.features) if name}
        self._above_named = {parent for name in self._named for parent in parents(name)}
        self._features, self._ignore = set(job.features), set(job.ignore)
        self.met: dict[str, bool] = {}  # the first fields met, and whether each is wanted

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
        return wanted

    def entered(self, path: str) -> bool:
        """Whether anything at or below this path is wanted."""
        return self.wanted(path) or path in self._above_named

    def flatten(self, value: Mapping[Any, Any]) -> dict[str, Any]:
        """The wanted scalars by path. A list's items are `a.0`, `a.1` and so on."""
        flat: dict[str, Any] = {}

        def walk(items: Any, prefix: str, depth: int) -> None:
            for name, item in items:
                path = f"{prefix}{name}"
                if not isinstance(item, dict | list | tuple):
                    if self.wanted(path):
                        flat[path] = _scalar(item)
                elif depth < DEEPEST and self.entered(path):
                    if self.wanted(path):
                        flat.setdefault(path, NESTED)
                    inner = item.items() if isinstance(item, dict) else enumerate(item)
                    walk(inner, path + ".", depth + 1)
                if len(flat) > self.job.max_columns:
                    raise too_many_columns(self.job)

        walk(value.items(), "", 0)
        return flat

    def from_columns(
        self,
        columns: Mapping[str, Any],
        source: Ints,
        plain: tuple[Sequence[str], Floats] | None = None,
    ) -> Cells:
        """Each column is a list of scalars or an Arrow array; `plain` are read already."""
        names = list(plain[0]) if plain else []
        read = [n for n in columns if n not in self.text_fields and self.kind(n) != "left out"]
        numbers = np.empty((len(names) + len(read), len(source)))
        if plain:
            numbers[: len(names)] = plain[1]
        words: dict[str, Words] = {}
        for place, name in enumerate(read, len(names)):
            column = columns[name]
            numbers[place], found = (
                self.markers.read(column) if isinstance(column, list) else self._read(name, column)
            )
            if found is not None:
                words[name] = found
        self.markers.erase(numbers)
        with np.errstate(invalid="ignore"):
            numbers += 0.0  # -0.0 becomes 0.0: not every format keeps the sign
        texts = {name: _texts(columns[name]) for name in columns if name in self.text_fields}
        return Cells((*names, *read), numbers, words, texts, source)

    def from_dicts(self, rows: Sequence[dict[str, Any]], source: Ints) -> Iterator[Cells]:
        """Rows that `flatten` made."""
        start = 0
        while start < len(rows):
            names: dict[str, Any] = {}
            stop = start
            while stop < len(rows) and len(names) * (stop - start) < MOST_CELLS:
                names |= rows[stop]
                stop += 1
            some = rows[start:stop]
            columns = {name: [row.get(name) for row in some] for name in names}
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
        nested = any(map(pa.types.is_nested, table.schema.types))
        step = max(MOST_CELLS // 4 // max(table.num_columns, 1), 1024)
        for start in range(0, len(source), step):
            part, rows = table.slice(start, step), source[start : start + step]
            if nested:
                yield from self.from_dicts(list(map(self.flatten, part.to_pylist())), rows)
                continue
            columns = {
                name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                for name, column in zip(part.column_names, part.columns, strict=True)
                if self.wanted(name)
            }
            yield self.from_columns(columns, rows)

    def _read(self, name: str, array: pa.Array) -> tuple[Floats | float, Words | None]:
        import pyarrow as pa

        kind, types = array.type, pa.types
        if types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind):
            if kind != pa.float64():
                array = array.cast(pa.float64(), safe=False)
            return _values(array, np.float64, nan), None
        if self.kind(name) != "category" and not self.job.missing:
            if types.is_timestamp(kind):
                return nan, _times(array)
            if self.kind(name) == "time" and (stamps := _as_timestamps(array)) is not None:
                return nan, _times(stamps)
        return self.markers.read_coded(*_coded(array))


def too_many_columns(job: Job) -> LimitError:
    return LimitError(
        f"there are more than {job.max_columns:,} fields; "
        "choose some with --features, or raise --max-columns"
    )


def _values(array: pa.Array, dtype: type[np.generic], null: float) -> Any:
    """An array's values. `to_numpy` would import pandas, which takes longer than a small job."""
    validity, data = array.buffers()
    stop = array.offset + len(array)
    values = np.frombuffer(data, dtype, stop)[array.offset :]
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=stop, bitorder="little")
    return np.where(valid[array.offset :], values, null)


def _coded(array: pa.Array) -> tuple[list[Any], Ints]:
    """The distinct values, and each row's index among them or -1."""
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count == len(array):
        return [], np.full(len(array), -1)
    if isinstance(array.type, pa.BaseExtensionType):  # such as a UUID; it cannot be hashed
        return list(map(_scalar, array.to_pylist())), np.arange(len(array))
    coded = array.dictionary_encode()
    distinct = coded.dictionary.to_pylist()
    if not isinstance(distinct[0], str):
        distinct = list(map(_scalar, distinct))
    return distinct, _values(coded.indices, np.int32, -1).astype(np.int64)


def _scalar(value: Any) -> Any:
    """What JSON would have made of it."""
    if isinstance(value, str | float | int | None):
        return value
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _texts(column: Any) -> Texts:
    if isinstance(column, list):
        return as_texts(column)
    distinct, codes = _coded(column)
    texts = np.full(len(distinct) + 1, None, object)
    texts[:-1] = as_texts(distinct)
    return texts[codes]


def _as_timestamps(array: pa.Array) -> pa.Array | None:
    """A quick way through a column of nothing but ISO times, in UTC or in no zone."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if array.type != pa.string() or pc.starts_with(array, "0000").true_count:  # no such year
        return None
    zone = None if pc.ends_with(array, "Z").false_count else "UTC"
    try:
        return array.cast(pa.timestamp("us", zone)).view(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None


def _times(array: pa.Array) -> Words:
    """Timestamps, read as their ISO text would be."""
    import pyarrow.compute as pc

    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[array.type.unit]
    if array.type.tz:
        array = pc.local_timestamp(array)
    never = np.iinfo(np.int64).min
    ticks = _values(array, np.int64, never)
    week = 7 * DAY * per_second
    ticks_of_week = (ticks % week + 3 * DAY * per_second) % week  # 1970 began on a Thursday
    micros = ticks_of_week // 1000 if per_second > 10**6 else ticks_of_week * (10**6 // per_second)
    known = ticks != never
    clock = np.where(known, micros / 10**6, nan)
    return Words(known - 1, ["a timestamp"], known, clock, clock)
