"""The one way from fields to features, for many rows or for one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import LimitError
from ..reporting.hints import Notices
from ..values import Cells, Reader
from .categories import Category
from .column import Cell, Change, Column, ColumnCells
from .evidence import PATIENCE, Evidence, Schema
from .features import Features
from .layout import Layout, View
from .numbers import Number
from .screening import Faults, bound_of, faults_in

if TYPE_CHECKING:
    from ..state.models import Models

SHOWN_VALUES = 64  # of a large category, in a status
LACKING = 20  # rows in a row without a field, before a status names it
Meeting = tuple[str, Column | None, Cell]  # a field, the column if one reads the cell, the cell


class Featurizer:
    """Rows that teach change the columns. Only `apply` and `review` change what a row means."""

    def __init__(self, models: Models, notices: Notices) -> None:
        self.job, self.models = models.job, models
        self.features = Features(models, notices)
        self.roles = {self.job.target, self.job.weight}
        self.lags = models.bases.get(self.job.target, [])
        self._lag_names = [name for lags in self.lags for name in lags.names(self.job.target)]
        self._bounds = {field: bound_of(bases) for field, bases in models.bases.items()}
        self.least_bound = min([bound_of(()), *self._bounds.values()])
        # Told the new layout, the past of its new features, and the positions that were freed.
        self.on_change: Callable[[Layout, dict[str, float], list[int]], None] = lambda *_: None
        self.resume(Schema(), {})

    def resume(self, schema: Schema, values: Mapping[str, list[str]]) -> None:
        """Take stored columns, whose features the bank has."""
        self.schema, self.evidence = schema, Evidence(schema, self.features)
        self.features.now = schema.rows
        for column in schema.columns:
            column.attach(self.features)
            if isinstance(column, Category):
                column.resume(values.get(column.field, []))
        self.features.add(n for n in self._lag_names if n not in self.models.bank.positions)
        self.commit()

    def conform(self) -> list[Column]:
        """Retire the columns that the job rules out, which it gives, and features without one."""
        wanted, declared = Reader(self.job, self.kind).wanted, self.evidence.declared
        roles = {*self.roles, self.job.key, self.job.id}
        unfit: list[Column] = [
            column
            for column in self.schema.columns
            if column.field in roles
            or not wanted(column.field)
            or declared(column.field) not in (None, column.kind)
        ]
        owned = {*self._lag_names, *(n for column in self.schema.columns for n in column.owned())}
        orphans = [name for name in self.models.bank.positions if name not in owned]
        if unfit or orphans:
            self.features.remove(orphans)
            self.evidence.retire(unfit)
            self.commit()
        return unfit

    def values(self) -> dict[str, list[str]]:
        return {column.field: column.values for column in self.layout.large.values()}

    def shown(self) -> list[Hashable]:
        """The features whose weights are worth a place in every status."""
        firsts = (name for names in self.values().values() for name in names[:SHOWN_VALUES])
        return [*self.layout.names, *firsts]

    def kind(self, field: str) -> str | None:
        """The field's type, if it has just one."""
        columns = self.evidence.by_field.get(field, ())
        return self.evidence.declared(field) or (columns[0].kind if len(columns) == 1 else None)

    def _bound(self, field: str) -> float:
        """Among words, 1e999 is more likely a code than a number."""
        worded = any(isinstance(c, Category) for c in self.evidence.by_field.get(field, ()))
        if worded or self.job.types.get(field) == "category":
            return np.inf
        return self._bounds.get(field, bound_of(()))

    def faults(self, cells: Cells, labels: Flags | None = None) -> Faults:
        possible = self.models.possible_targets
        return faults_in(cells, self.job, self._bound, self.least_bound, possible, labels)

    def view(self, cells: Cells) -> View:
        return self.layout.view(cells)

    def fill_lags(self, X: Floats, y: Floats, slots: Ints | None, rows: Ints | slice) -> None:
        """Give these rows the targets known before each, and remember every target in `y`."""
        if self.lags:
            past = np.hstack([lags.expand(y, slots) for lags in self.lags])
            X[rows, : past.shape[1]] = past[rows]

    def scan(self, view: View, teaching: Flags) -> tuple[int, list[Change]]:
        """Meet rows in order. Gives how many can be learned now, and the next row's changes."""
        schema, stop = self.schema, self._first_gap_review(view, teaching)
        sources: list[tuple[str, Column | None, ColumnCells, Flags]] = []
        for at, cells in view.parts.items():
            column = self.layout.columns[at]
            if not column.full and (news := column.news(cells)) is not None:
                sources.append((column.field, column, cells, news & cells.own & teaching))
        sources += [(field, None, c, c.own & teaching) for field, c in view.strays.items()]
        sources = sorted((source for source in sources if source[3].any()), key=itemgetter(0))
        if not sources and schema.rows + stop < schema.due:
            return stop, []
        taught, changes = schema.rows + np.cumsum(teaching), list[Change]()
        if sources:
            rows, which = np.nonzero(np.column_stack([source[3][:stop] for source in sources]))
            events = zip(rows.tolist(), which.tolist(), strict=True)
            for row, group in groupby(events, itemgetter(0)):
                self.features.now = taught.item(row) - 1
                if self.features.now >= schema.due:
                    break
                found = [sources[at] for _, at in group]
                if changes := self.meet([(f, c, cells.cell(row)) for f, c, cells, _ in found]):
                    stop = row
                    break
            if self.features.pending:
                self.features.commit()
                for _, _, cells, _ in sources:
                    cells.places = None
        return (stop, changes) if changes else (min(stop, _reaching(taught, schema.due)), [])

    def _first_gap_review(self, view: View, teaching: Flags) -> int:
        stop = len(teaching)
        for at, count in self._gaps(view, teaching):
            column = self.layout.columns[at]
            if 0 < (room := column.next_gaps - column.gaps) <= count:
                stop = min(stop, _reaching(np.cumsum(teaching & ~view.present[at]), room))
        return stop

    def _gaps(self, view: View, teaching: Flags) -> list[tuple[int, int]]:
        """The columns that some teaching rows lack, and how many do."""
        if view.present.all():
            return []
        counts = np.count_nonzero(teaching & ~view.present, axis=1)
        gapped = np.flatnonzero(counts)
        return list(zip(gapped.tolist(), counts[gapped].tolist(), strict=True))

    def meet(self, meetings: list[Meeting]) -> list[Change]:
        """One teaching row's cells, in the order of their fields. `commit` or `apply` is next."""
        changes: list[Change] = []
        strays = []
        for field, column, cell in meetings:
            if column is None:
                strays.append((field, cell))
            elif not column.full and (change := column.meet(cell)):
                changes.append(partial(self._within_limits, column, change))
        if strays and (believed := self.evidence.sift(strays)):
            changes.append(partial(self._adopt, believed))
        return changes

    def _within_limits(self, column: Column, change: Change) -> None:
        try:
            change()
        except LimitError as error:
            column.full = True
            column.due = min(column.due, self.features.now + max(PATIENCE, column.size()))
            notice = f"New values of {column.field!r} are taken as average ones, because {error}."
            self.features.notices.warn("full " + column.field, notice)

    def _adopt(self, believed: list[tuple[str, str, Cell]]) -> None:
        adopted = [(self.evidence.adopt(field, kind), cell) for field, kind, cell in believed]
        self.evidence.announce([column for column, _ in adopted if column])
        for column, cell in adopted:
            if column and column.reads(cell) and (change := column.meet(cell)):
                self._within_limits(column, change)

    def apply(self, changes: Iterable[Change]) -> None:
        """Raises `LimitError`, and changes nothing, if the very first row is too wide."""
        self.features.now = self.schema.rows
        try:
            for change in changes:
                change()
        except LimitError:
            self.features.discard()
            self.resume(Schema(), {})
            raise
        self.commit()

    def commit(self) -> None:
        added, freed = self.features.commit()
        columns = self.schema.columns
        self.schema.due = min([self.schema.due, *(column.due for column in columns)])
        self.layout = Layout(columns, self._lag_names, self.models.bank.positions, self.roles)
        self.on_change(self.layout, added, freed)

    def count(self, rows: int, gaps: Iterable[tuple[Column, int]] = ()) -> None:
        """After teaching rows have been learned."""
        schema = self.schema
        schema.rows += rows
        for column, count in gaps:
            column.gaps += count
            if 0 < column.next_gaps <= column.gaps:
                self.evidence.review_soon(schema.rows)
        if schema.rows >= schema.due:
            changed = self.evidence.review()
            if changed or self.features.pending:
                self.commit()

    def count_rows(self, view: View, teaching: Flags, lacking: dict[str, int]) -> None:
        """`lacking` is how many of the latest rows have lacked each field."""
        if not (rows := int(np.count_nonzero(teaching))):
            return
        gaps, columns, before = self._gaps(view, teaching), self.layout.columns, lacking.copy()
        lacking.clear()
        for at, count in gaps:
            if (column := columns[at]).next_gaps or column.absent:
                name, present = f"{column.kind} {column.field}", view.present[at][teaching]
                if run := before.get(name, 0) + rows if count == rows else present[::-1].argmax():
                    lacking[name] = int(run)
        self.count(rows, [(columns[at], count) for at, count in gaps])

    def absent_fields(self, lacking: Mapping[str, int]) -> tuple[str, ...]:
        """Those that nearly every row had, and that the latest rows all lack."""
        found = []
        for column in self.schema.columns:
            run = lacking.get(f"{column.kind} {column.field}", 0)
            earlier = self.schema.rows - column.born - run
            if min(run, earlier) >= LACKING and 20 * (column.gaps - run) <= earlier:
                found.append(column.field)
        return tuple(found)

    def describe(self) -> dict[str, str]:
        fields: dict[str, Any] = self.evidence.by_field
        return {field: "; ".join(c.describe() for c in fields[field]) for field in fields}

    def rebase(self, fields: Iterable[str]) -> None:
        """Give these fields the bases that the job now has."""
        for field in fields:
            for column in self.evidence.by_field.get(field, ()):
                if isinstance(column, Number):
                    self.features.remove(column.expanded)
                    self.features.commit()
                    column.begin()
        self.commit()


def _reaching(counts: Ints, count: int) -> int:
    """How many rows it takes for a running count to get there; more than all, if it does not."""
    return int(np.searchsorted(counts, count)) + 1
