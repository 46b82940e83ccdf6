"""Reads what format 1 stored about fields and waiting events. The bank reads its own state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...estimators.bank import hashable
from ...snapshots import Snapshot
from ..labels.joining import Held, Join
from ..schema.categories import YOUTH, Category
from ..schema.evidence import PATIENCE, Schema
from ..schema.numbers import Number
from ..schema.times import Time
from .models import Note

# The columns of a waiting event's row. Those between were for widening its interval.
SLOT, SERIAL, WEIGHT, OUTPUTS, FEATURES = 0, 1, 2, 6, 11


def schema_of(meta: Mapping[str, Any], learned: int) -> Schema:
    """A model saved from Python has no fields either: each of its features is a plain number."""
    fields = meta.get("fields")
    if fields is None:
        names = [hashable(name) for name in meta["names"] if name is not None]
        fields = {str(name): {"kind": "number", "value": name} for name in names}
    rows = max(learned, YOUTH) if fields else 0
    columns = [column for name in fields for column in _columns(name, fields[name])]
    for column in columns:
        column.seen, column.due = rows, rows + max(rows, PATIENCE)
    return Schema(columns, rows=rows)


def _columns(name: str, field: Mapping[str, Any]) -> Iterator[Number | Time | Category]:
    """A field that was left out has none, and is judged afresh."""
    kind, value, expanded = field["kind"], hashable(field.get("value")), field.get("expanded", [])
    if kind == "time":
        day, week = field.get("day", []), field.get("week", [])
        yield Time(field=name, day=day, week=week, first=field.get("first"))
    if kind == "category":
        dense, watched = field.get("categories", {}), dict.fromkeys(field.get("seen_once", ()))
        yield Category(field=name, dense=dense, founders=len(dense), watched=watched)
    if kind != "left out" and (value is not None or expanded):
        yield Number(field=name, value=value, expanded=expanded)


def totals_of(totals: Mapping[str, Any]) -> dict[str, Any]:
    slots, time, _, evicted = totals["models"]
    models = {"slots": slots, "clock": [time, time, 0, 0], "swept": time, "evicted": evicted}
    return {"has_waited": True, "inherited": 0, **totals, **models}


def restore_waiting(join: Join, pages: Iterable[Snapshot], settings: Mapping[str, Any]) -> None:
    """The join is left with the features that the rows had."""

    def upgraded(page: Snapshot) -> Snapshot:
        old = page.arrays["rows"]
        rows = np.zeros((len(old), join.rows.shape[1]))
        slots = old[:, SLOT].astype(np.int64)
        # A key's serial number told it from an earlier key in its slot.
        same_key = join.models.notes[slots, Note.MET] == old[:, SERIAL]
        rows[:, Held.SLOT], rows[:, Held.WEIGHT] = np.where(same_key, slots, -1), old[:, WEIGHT]
        rows[:, Held.OUTPUTS : Held.MEMO] = old[:, OUTPUTS:FEATURES]
        rows[:, join.encoded :] = settings["blanks"]
        rows[:, join.encoded : join.encoded + old.shape[1] - FEATURES] = old[:, FEATURES:]
        return Snapshot(page.meta, page.arrays | {"rows": rows})

    join.names, join.fields = list(map(hashable, settings["names"])), []
    join.rows = np.zeros((0, join.encoded + len(join.names)))
    join.restore(map(upgraded, pages))
    join.touch_all()
