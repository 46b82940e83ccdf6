"""When a field gets a column, a feature for its gaps, or is retired.

Every decision depends on the teaching rows before it, and never on how they were batched.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import isnan

import msgspec

from ...errors import LimitError
from ..reporting.hints import listing
from ..values import Word, time_hint, too_many_columns
from .categories import Category
from .column import Cell, Column, number_in
from .features import Features
from .numbers import Number
from .times import Time

KINDS: dict[str, type[Column]] = {kind.kind: kind for kind in (Number, Time, Category)}
EARLY, FEW = 16, 8  # in the first rows, up to a few new fields are believed at first sight
RECURS = 3  # sightings that make any other field real
FIRST_LOOK, PATIENCE = 32, 1024  # rows
GAPPED_COLUMNS = 128  # that may have a feature for their gaps
RARE_GAPS = 0.01  # of the rows; fewer are not worth a feature


class Candidate(msgspec.Struct, array_like=True):
    field: str
    kind: str
    since: int
    sightings: int = 0
    word: str = ""  # the latest


class Schema(msgspec.Struct):
    """All that is stored about the fields, but for the values of large categories."""

    columns: list[Number | Time | Category] = []
    candidates: dict[str, Candidate] = {}
    rows: int = 0  # that could teach
    due: int = FIRST_LOOK  # the next review


class Evidence:
    def __init__(self, schema: Schema, features: Features) -> None:
        self.schema, self.features, self.job = schema, features, features.job
        self._notices = features.notices
        self._named = {*self.job.types, *self.job.basis, *self.job.features}
        self.by_field: dict[str, list[Column]] = {}
        for column in schema.columns:
            self.by_field.setdefault(column.field, []).append(column)

    def declared(self, field: str) -> str | None:
        numeric = field in self.job.basis or field in (self.job.target, self.job.weight)
        return "number" if numeric else self.job.types.get(field)

    def review_soon(self, now: int) -> None:
        """A review costs as much as the columns are many, so a wide stream gathers its changes."""
        self.schema.due = min(self.schema.due, now + len(self.schema.columns) // 16)

    def _kind_of(self, field: str, cell: Cell) -> str:
        if not isinstance(cell, Word):
            return "number"
        if cell.is_time():
            return "time"
        worded = cell.text and self.features.sampled.get(field) == "category"
        return "category" if isnan(cell.number) or worded else "number"

    def sift(self, strays: list[tuple[str, Cell]]) -> list[tuple[str, str, Cell]]:
        """Note one row's strays. Gives those that get a column at once, with its kind."""
        believed = []
        for field, cell in strays:
            columns, declared = self.by_field.get(field, ()), self.declared(field)
            kind = self._kind_of(field, cell)
            if declared and not columns:
                believed.append((field, declared, cell, True))
            elif declared or any(column.kind == kind for column in columns):
                self._name_stray(field, cell)
            elif not self._is_id(field):
                among_numbers = bool(columns) or self.features.sampled.get(field) == "number"
                if kind == "category" and among_numbers:
                    self._name_stray(field, cell)
                    self._note(field, kind, cell, must_vary=True)
                else:
                    believed.append((field, kind, cell, field in self._named and not columns))
        early = not self.schema.columns or (self.features.now < EARLY and len(believed) <= FEW)
        for field, kind, cell, named in believed:
            if kind != "time" and not self.declared(field) and field not in self.by_field:
                value = cell.text if isinstance(cell, Word) and cell.text else number_in(cell)
                if hint := time_hint(field, value):
                    self._notices.warn("dates " + field, hint)
            if not (early or named):
                self._note(field, kind, cell)
        return [(field, kind, cell) for field, kind, cell, named in believed if early or named]

    def _name_stray(self, field: str, cell: Cell) -> None:
        if "stray " + field not in self._notices.said:
            value = cell.text if isinstance(cell, Word) and cell.text else number_in(cell)
            self._notices.warn(
                "stray " + field,
                f"{field!r} holds {value!r:.60}, unlike its other values: it is taken as missing. "
                "--missing can say that this is right, and --types can set the field's type.",
            )

    def _note(self, field: str, kind: str, cell: Cell, must_vary: bool = False) -> None:
        """One word that recurs among numbers is a way to say missing, and no category."""
        candidates, now = self.schema.candidates, self.features.now
        if (candidate := candidates.get(f"{kind} {field}")) is None:
            if len(candidates) >= self.job.max_columns:
                candidates.clear()
                self._notices.warn(
                    "field names",
                    f"Over {self.job.max_columns:,} fields have come only once or twice, such as "
                    f"{field!r:.60}, and are left out. Is there an id in their names?",
                )
            candidate = candidates[f"{kind} {field}"] = Candidate(field, kind, now)
        word = cell.folded if must_vary and isinstance(cell, Word) else ""
        candidate.sightings += not must_vary or word != candidate.word
        candidate.word = word
        if candidate.sightings >= RECURS:
            self.review_soon(now + 1)

    def _is_id(self, field: str) -> bool:
        """Some ids happen to spell numbers."""
        return any(
            isinstance(column, Category) and column.left_out and column.seen > column.gaps
            for column in self.by_field.get(field, ())
        )

    def adopt(self, field: str, kind: str, patience: int = FIRST_LOOK) -> Column | None:
        """None past a limit, which raises instead while there is no model yet to protect."""
        now, columns = self.features.now, self.schema.columns
        column = KINDS[kind](field=field, born=now, due=_rounded_up(now, patience))
        if len(columns) >= GAPPED_COLUMNS:
            column.next_gaps = 0
        column.attach(self.features)
        try:
            if field not in self.by_field and len(self.by_field) >= self.job.max_columns:
                raise too_many_columns(self.job)
            column.begin()
        except LimitError as error:
            if not now:
                raise
            self._notices.warn(str(error)[-20:], f"New fields are left out, because {error}.")
            return None
        columns.append(column)  # type: ignore[arg-type]
        self.by_field.setdefault(field, []).append(column)
        self.schema.candidates.pop(f"{kind} {field}", None)
        return column

    def announce(self, adopted: list[Column]) -> None:
        if numeric := [column.field for column in adopted if isinstance(column, Number)]:
            self._notices.say("numbers " + numeric[0], f"Taken as numbers: {listing(numeric)}.")

    def retire(self, columns: list[Column]) -> None:
        gone = set(map(id, columns))
        self.schema.columns[:] = [c for c in self.schema.columns if id(c) not in gone]
        for column in columns:
            self.features.remove(column.owned())
            self.by_field[column.field] = [
                c for c in self.by_field[column.field] if c is not column
            ]
            if not self.by_field[column.field]:
                del self.by_field[column.field]

    def review(self) -> bool:
        """Whether the columns changed in more than their features."""
        schema, now = self.schema, self.schema.rows
        self.features.now = now
        if idle := list({id(column): column for column in self._idle()}.values()):
            self.retire(idle)
            fields = [column.field for column in idle if column.field not in self.by_field]
            if fields:
                notice = f"No longer in use, for want of values: {listing(fields)}."
                self._notices.say("retired " + fields[0], notice)
        for column in schema.columns:
            if 0 < column.next_gaps <= column.gaps:
                self._consider_gaps(column)
        # With no feature for its gaps, a number that is mostly absent is one that leaves out 0.
        numbers = (c for c in schema.columns if isinstance(c, Number) and not c.zero_in_gaps)
        sparse = [c for c in numbers if not (c.next_gaps or c.absent) and 2 * c.gaps > now - c.born]
        for column in sparse:
            column.zero_in_gaps = True
        adopted = []
        for candidate in list(schema.candidates.values()):
            if candidate.sightings >= RECURS:
                candidate.sightings = (
                    -PATIENCE
                )  # should a limit refuse it, so as not to ask at once
                patience = max(PATIENCE, 2 * (now - candidate.since))
                adopted.append(self.adopt(candidate.field, candidate.kind, patience))
        self.announce(new := [column for column in adopted if column])
        schema.due = min((column.due for column in schema.columns), default=now + PATIENCE)
        return bool(idle or sparse or new)

    def _idle(self) -> Iterator[Column]:
        """A column goes if it had no value since the last look; the wait doubles with its age."""
        now = self.schema.rows
        looked = [column for column in self.schema.columns if column.due <= now]
        for column in looked:
            age = now - column.born
            before, column.seen = column.seen, age - column.gaps
            column.due = _rounded_up(now, max(PATIENCE, age))
            unused = column.seen == before or column.seen < RECURS <= age
            if (column.field not in self._named and unused) or self._is_lone_word(column):
                yield column
                continue
            column.look()
            column.full = False
        for field in {column.field: None for column in looked if self._is_id(column.field)}:
            yield from (c for c in self.by_field[field] if not isinstance(c, Category))

    def _is_lone_word(self, column: Column) -> bool:
        lone = isinstance(column, Category) and column.size() + len(column.watched) < 2
        return lone and any(isinstance(other, Number) for other in self.by_field[column.field])

    def _consider_gaps(self, column: Column) -> None:
        age = self.schema.rows - column.born
        column.next_gaps = 2 * column.gaps
        if column.gaps >= RARE_GAPS * age and age - column.gaps >= RECURS and column.size():
            try:
                (column.absent,) = self.features.add([f"{column.field}:missing"], 0.0)
            except LimitError:
                return
            column.next_gaps = 0


def _rounded_up(now: int, wait: int) -> int:
    """A round number of rows, so that columns of like age share their reviews."""
    step = 1 << (wait.bit_length() - 2)
    return -(-(now + wait) // step) * step
