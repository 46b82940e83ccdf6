"""Events that wait for their labels, and labels that came first."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from hashlib import sha256
from itertools import takewhile
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...estimators.bank import hashable
from ...snapshots import Snapshot
from ..batches import Texts
from .models import Models, Note
from .pages import Journal, Pages, grown

if TYPE_CHECKING:
    from ..schema import Layout

OUTCOMES = ("joined", "expired_events", "expired_labels", "repeated_events", "repeated_labels")
REMEMBERED = 100_000  # joined ids, kept to tell a repeated label from one that came first
LONGEST_ID = 64
SERVED = 5  # outputs that are kept for scoring: the prediction, its interval and the baselines


class Held(IntEnum):
    """The columns of a waiting event's row. After the memo comes the row as it was encoded."""

    SLOT = 0  # -1 once its key is evicted
    WEIGHT = 1
    OUTPUTS = 2
    MEMO = OUTPUTS + SERVED


# What a record holds: a label (its value), an event, a joined id, or nothing.
EVENT, JOINED, _FREE = "event", "joined", None


@dataclass(frozen=True, slots=True)
class Matches:
    """What some rows turned out to be. Rows that are in no list have nothing more to do."""

    events: Ints  # rows to predict
    targets: Floats  # for every row; an event's comes from an early label if there was one
    labels: Ints  # rows whose event was waiting
    origins: Ints  # that event's row, or -1 - its record if it came in an earlier call
    waiting: Ints  # events that still wait, to be given to `hold`
    records: Ints  # and their records


class Join:
    def __init__(self, models: Models, layout: Layout) -> None:
        self.job, self.models, self.journal = models.job, models, Journal("waiting")
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.encoded = Held.MEMO + models.memo_size  # the column where the encoded row starts
        self.names, self.fields = _columns(layout)
        self.rows = np.zeros((0, self.encoded + layout.width))
        self._waiting: OrderedDict[str, int] = OrderedDict()  # id to record, oldest first
        self._joined: OrderedDict[str, int] = OrderedDict()
        self._ids: list[str] = []  # by record, as are the next two
        self._holds: list[float | str | None] = []
        self._order: list[int] = []
        self._free: list[int] = []
        self._turn = self._early_labels = 0
        self.inherited = 0  # records up to this turn came with a saved model
        self.has_waited = False  # some event has come without its target

    def waiting(self, met_only: bool = False) -> dict[str, int]:
        """`met_only` leaves out what came with a saved model, but for the events of keys met."""
        events, labels = len(self._waiting) - self._early_labels, self._early_labels
        if met_only:
            oldest = takewhile(lambda r: self._order[r] <= self.inherited, self._waiting.values())
            records = _ints(oldest)
            came = _events_among(records, [self._holds[record] for record in records.tolist()])
            slots = self.rows[came, Held.SLOT].astype(np.int64)
            events -= int(np.count_nonzero((slots < 0) | (self.models.notes[slots, Note.MET] == 0)))
            labels -= len(records) - len(came)
        return {"events": events, "labels": labels}

    def follow(self, layout: Layout, added: dict[str, float], freed: list[int]) -> None:
        """Bring the waiting rows to a new layout."""
        names, fields = _columns(layout)
        if (names, fields) == (self.names, self.fields) and not freed:
            return
        rows, had = self.rows[: len(self._ids)], (self.names, self.fields)
        self.names, self.fields = names, fields
        self.rows = self._rearranged(rows, self.encoded, *had, added)
        lit = self.rows[:, self.encoded + len(names) :]
        lit[np.isin(lit, freed)] = -1
        self.touch_all()

    def touch_all(self) -> None:
        self.journal.touch(np.arange(len(self._ids)))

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
        records = np.flatnonzero(np.isin(self.rows[: len(self._ids), Held.SLOT], slots))
        self.rows[records, Held.SLOT] = -1
        self.journal.touch(records)

    def match(self, ids: Texts, targets: Floats, bare: Flags) -> Matches:
        """Take rows in order. A `bare` row has a target but no features to learn from."""
        waiting, joined, holds, outcomes = self._waiting, self._joined, self._holds, self.outcomes
        most = min(self.job.max_waiting, self.job.max_memory * 2**20 // (8 * self.rows.shape[1]))
        # A snapshot or an update may bring a table's row again, so its id is remembered too.
        changes = self.job.envelope == "debezium"
        remembered = max(REMEMBERED, most) if changes else REMEMBERED
        targets = targets.copy()
        events, labels, origins, touched = [], [], [], list[int]()
        fresh: dict[int, int] = {}  # record to row, for events of this call
        rows = zip(ids.tolist(), targets.tolist(), bare.tolist(), strict=True)
        for row, (name, target, is_bare) in enumerate(rows):
            if name is None:
                events.append(row)
                continue
            if len(name) > LONGEST_ID:
                name = sha256(name.encode()).hexdigest()
            record = waiting.get(name)
            labelled = target == target
            if not labelled:
                events.append(row)
                self.has_waited = True
            if record is not None:
                if labelled != (holds[record] == EVENT):
                    outcomes["repeated_labels" if labelled else "repeated_events"] += 1
                    continue
                if labelled:
                    labels.append(row)
                    origins.append(fresh.pop(record, -1 - record))
                else:
                    targets[row] = holds[record]
                    self._early_labels -= 1
                outcomes["joined"] += 1
                joined[name] = waiting.pop(name)
                holds[record] = JOINED
                if len(joined) > remembered:
                    self._release(joined.popitem(last=False)[1], touched)
            elif labelled and name in joined:
                outcomes["repeated_labels"] += 1
                continue
            elif labelled and not is_bare:
                events.append(row)
                if not changes:
                    continue
                if len(joined) >= remembered:
                    self._release(joined.popitem(last=False)[1], touched)
                record = joined[name] = self._claim()
                self._ids[record], holds[record] = name, JOINED
            else:
                while len(waiting) >= max(most, 1):
                    oldest = waiting.popitem(last=False)[1]
                    self._early_labels -= holds[oldest] != EVENT
                    outcomes["expired_events" if holds[oldest] == EVENT else "expired_labels"] += 1
                    fresh.pop(oldest, None)
                    self._release(oldest, touched)
                record = waiting[name] = joined.pop(name) if name in joined else self._claim()
                self._ids[record] = name
                if labelled:
                    holds[record] = target
                    self._early_labels += 1
                else:
                    holds[record], fresh[record] = EVENT, row
            self._turn = self._order[record] = self._turn + 1
            touched.append(record)
        self.journal.touch(_ints(touched))
        found = events, labels, origins, fresh.values(), fresh.keys()
        event_rows, *rest = map(_ints, found)
        return Matches(event_rows, targets, *rest)

    def _claim(self) -> int:
        if self._free:
            return self._free.pop()
        self._ids.append("")
        self._holds.append(_FREE)
        self._order.append(0)
        return len(self._ids) - 1

    def _release(self, record: int, touched: list[int]) -> None:
        self._ids[record], self._holds[record] = "", _FREE
        self._free.append(record)
        touched.append(record)

    def hold(self, records: Ints, rows: Floats) -> None:
        self.rows = grown(self.rows, len(self._ids))
        self.rows[records] = rows

    def flush(self, pages: Pages) -> None:
        def pack(records: Ints) -> Snapshot:
            columns = {"ids": self._ids, "holds": self._holds, "order": self._order}
            listed = records.tolist()
            meta = {name: [column[r] for r in listed] for name, column in columns.items()}  # type: ignore[index]
            return Snapshot(meta, {"rows": self.rows[_events_among(records, meta["holds"])]})

        self.journal.flush(pages, pack, 8 * self.rows.shape[1] + LONGEST_ID)

    def restore(self, stored: Iterable[Snapshot]) -> None:
        for page in stored:
            records, meta = page.arrays["records"], page.meta
            more = int(records.max()) + 1 - len(self._ids)
            self._ids += [""] * more
            self._holds += [_FREE] * more
            self._order += [0] * more
            for record, *entry in zip(
                records.tolist(), meta["ids"], meta["holds"], meta["order"], strict=True
            ):
                self._ids[record], self._holds[record], self._order[record] = entry
            self.hold(_events_among(records, meta["holds"]), page.arrays["rows"])
        self._waiting, self._joined = OrderedDict(), OrderedDict()
        self._free, self._early_labels = [], 0
        for record in np.argsort(self._order, kind="stable").tolist():
            held = self._holds[record]
            if held is _FREE:
                self._free.append(record)
            else:
                (self._joined if held == JOINED else self._waiting)[self._ids[record]] = record
                self._early_labels += isinstance(held, float)
        self._turn = max(self._order, default=0)

    def export(self) -> Snapshot:
        """All that waits or is remembered, oldest first, with names for slots and positions."""
        records = _ints([*self._joined.values(), *self._waiting.values()])
        holds = [self._holds[record] for record in records.tolist()]
        rows = self.rows[_events_among(records, holds)]
        keys = [*self.models.keys.names, None]
        width = self.encoded + len(self.names)
        lit = rows[:, width:].astype(np.int64)
        named = {at: name for name, at in self.models.bank.positions.items()} if lit.size else {}
        meta = {
            "ids": [self._ids[record] for record in records.tolist()],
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
        records = len(self._ids) + np.arange(len(meta["ids"]))
        self.has_waited |= meta["has_waited"]
        if len(records):
            order = (self._turn + 1 + np.arange(len(records))).tolist()
            self.restore([Snapshot(meta | {"order": order}, {"records": records, "rows": rows})])
            self.journal.touch(records)

    def disown(self) -> None:
        """All that waits so far came with a saved model, which other engines may start from too."""
        self.inherited = self._turn


def _columns(layout: Layout) -> tuple[list[Any], list[str]]:
    return layout.names, [column.field for column in layout.large.values()]


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _events_among(records: Ints, holds: list[Any]) -> Ints:
    return records.compress(np.array([held == EVENT for held in holds], bool))
