"""Events that wait for their labels, and labels that came first."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...estimators.bank import hashable
from ...snapshots import Snapshot
from ..batches import Texts
from ..state.models import Models, Note
from ..state.pages import Journal, Pages, grown
from .matching import EVENT, HOLDS, LONGEST_ID, TURN, Holds, Matcher, Matches

if TYPE_CHECKING:
    from ..schema import Layout

REMEMBERED = 100_000  # joined ids, kept to tell a repeated label from one that came first
SERVED = 5  # outputs that are kept for scoring: the prediction, its interval and the baselines


class Held(IntEnum):
    """The columns of a waiting event's row. After the memo comes the row as it was encoded."""

    SLOT = 0  # -1 once its key is evicted
    WEIGHT = 1
    OUTPUTS = 2
    MEMO = OUTPUTS + SERVED


class Join:
    def __init__(self, models: Models, layout: Layout) -> None:
        self.job, self.models, self.journal = models.job, models, Journal("waiting")
        self._matcher = Matcher()
        self.outcomes = self._matcher.outcomes
        self.encoded = Held.MEMO + models.memo_size  # the column where the encoded row starts
        self.names, self.fields = _columns(layout)
        self.rows = np.zeros((0, self.encoded + layout.width))
        self.inherited = 0  # records up to this turn came with a saved model
        self.has_waited = False  # some event has come without its target

    def waiting(self, met_only: bool = False) -> dict[str, int]:
        """`met_only` leaves out what came with a saved model, but for the events of keys met."""
        matcher = self._matcher
        events, labels = matcher.count(Holds.EVENT), matcher.count(Holds.LABEL)
        if met_only and self.inherited:
            came = matcher.records[:, TURN] <= self.inherited
            holds = np.where(came, matcher.records[:, HOLDS], Holds.NOTHING)
            slots = self.rows[np.flatnonzero(holds == Holds.EVENT), Held.SLOT].astype(np.int64)
            events -= int(np.count_nonzero((slots < 0) | (self.models.notes[slots, Note.MET] == 0)))
            labels -= int(np.count_nonzero(holds == Holds.LABEL))
        return {"events": events, "labels": labels}

    def follow(self, layout: Layout, added: dict[str, float], freed: list[int]) -> None:
        """Bring the waiting rows to a new layout."""
        names, fields = _columns(layout)
        if (names, fields) == (self.names, self.fields) and not freed:
            return
        rows, had = self.rows[: self._matcher.size], (self.names, self.fields)
        self.names, self.fields = names, fields
        self.rows = self._rearranged(rows, self.encoded, *had, added)
        lit = self.rows[:, self.encoded + len(names) :]
        lit[np.isin(lit, freed)] = -1
        self.touch_all()

    def touch_all(self) -> None:
        self.journal.touch(np.arange(self._matcher.size))

    def _rearranged(
        self, rows: Floats, start: int, names: list[Any], fields: list[str], added: dict[str, float]
    ) -> Floats:
        """Rows that hold these features and fields from `start` on, in the present layout."""
        dense = {name: at for at, name in enumerate(names, start) if name not in added}
        lit = {field: at for at, field in enumerate(fields, start + len(names))}
        head = range(self.encoded if start == self.encoded else Held.MEMO)
        sources = [*head, *[-1] * (self.encoded - len(head))]
        sources += [*(dense.get(n, -1) for n in self.names), *(lit.get(f, -1) for f in self.fields)]
        blanks = [0.0] * self.encoded + [added.get(name, nan) for name in self.names]
        blanks += [-1.0] * len(self.fields)
        moved, new = rows.take(sources, axis=1), np.array(sources) < 0
        moved[:, new] = np.array(blanks)[new]
        return moved

    def orphan(self, slots: Ints) -> None:
        """The labels of events whose key was evicted are dropped."""
        records = np.flatnonzero(np.isin(self.rows[: self._matcher.size, Held.SLOT], slots))
        self.rows[records, Held.SLOT] = -1
        self.journal.touch(records)

    def match(self, ids: Texts, targets: Floats, bare: Flags) -> Matches:
        """Take rows in order. A `bare` row has a target but no features to learn from."""
        most = min(self.job.max_waiting, self.job.max_memory * 2**20 // (8 * self.rows.shape[1]))
        # A snapshot or an update may bring a table's row again, so its id is remembered too.
        changes = self.job.envelope == "debezium"
        remembered = max(REMEMBERED, most) if changes else REMEMBERED
        found = self._matcher.match(ids, targets, bare, (max(most, 1), remembered, changes))
        self.has_waited = self.has_waited or any(ids[np.isnan(targets)])
        self.journal.touch(found.changed)
        return found

    def hold(self, records: Ints, rows: Floats) -> None:
        self.rows = grown(self.rows, self._matcher.size)
        self.rows[records] = rows

    def flush(self, pages: Pages) -> None:
        def pack(records: Ints) -> Snapshot:
            meta = self._matcher.describe(records)
            return Snapshot(meta, {"rows": self.rows[_events_among(records, meta["holds"])]})

        self.journal.flush(pages, pack, 8 * self.rows.shape[1] + LONGEST_ID)

    def restore(self, stored: Iterable[Snapshot]) -> None:
        for page in stored:
            records, meta = page.arrays["records"], page.meta
            self._matcher.put(records, meta)
            self.hold(_events_among(records, meta["holds"]), page.arrays["rows"])
        self._matcher.reindex()

    def export(self) -> Snapshot:
        """All that waits or is remembered, oldest first, with names for slots and positions."""
        matcher = self._matcher
        records = np.append(
            matcher.holding(Holds.JOINED), matcher.holding(Holds.EVENT, Holds.LABEL)
        )
        ids, holds, _ = matcher.describe(records).values()
        rows = self.rows[_events_among(records, holds)]
        keys = [*self.models.keys.names, None]
        width = self.encoded + len(self.names)
        lit = rows[:, width:].astype(np.int64)
        named = {at: name for name, at in self.models.bank.positions.items()} if lit.size else {}
        meta = {
            "ids": ids,
            "holds": holds,
            "keys": [keys[slot] for slot in rows[:, Held.SLOT].astype(np.int64).tolist()],
            "names": self.names,
            "values": {
                f: list(map(named.get, lit[:, i].tolist())) for i, f in enumerate(self.fields)
            },
            "has_waited": self.has_waited,
        }
        rows[:, Held.SLOT] = 0
        return Snapshot(meta, {"rows": rows[:, :width]})

    def absorb(self, exported: Snapshot, layout: Layout, same_model: bool) -> None:
        """Take up what `export` gave. Memos are of use only to the model that wrote them."""
        meta, rows, models = exported.meta, exported.arrays["rows"], self.models
        names, positions = list(map(hashable, meta["names"])), models.bank.positions
        lit = [[positions.get(name, -1) for name in lit] for lit in meta["values"].values()]
        start = rows.shape[1] - len(names)
        lacking = dict.fromkeys(set(layout.indicators()).difference(names), 0.0)
        rows = self._rearranged(
            np.column_stack([rows, *lit]), start, names, list(meta["values"]), lacking
        )
        if not same_model:
            rows[:, Held.MEMO : self.encoded] = 0.0
        if self.job.key:
            rows[:, Held.SLOT] = [-1 if k is None else models.slot_for(k) for k in meta["keys"]]
            models.notes = grown(models.notes, models.bank.slots)
            models.touch_all()
        records = self._matcher.size + np.arange(len(meta["ids"]))
        self.has_waited |= meta["has_waited"]
        if len(records):
            order = (self._matcher.turn + 1 + np.arange(len(records))).tolist()
            self.restore([Snapshot(meta | {"order": order}, {"records": records, "rows": rows})])
            self.journal.touch(records)

    def disown(self) -> None:
        """All that waits so far came with a saved model, which other engines may start from too."""
        self.inherited = self._matcher.turn


def _columns(layout: Layout) -> tuple[list[Any], list[str]]:
    return layout.names, [column.field for column in layout.large.values()]


def _events_among(records: Ints, holds: list[Any]) -> Ints:
    return records.compress(np.array([held == EVENT for held in holds], bool))
