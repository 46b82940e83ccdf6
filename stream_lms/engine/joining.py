"""Events that wait for their labels, and labels that came first."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from hashlib import sha256

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..snapshots import Snapshot
from .batches import Texts
from .job import Job
from .pages import Journal, Pages, grown

OUTCOMES = ("joined", "expired_events", "expired_labels", "repeated_events", "repeated_labels")
REMEMBERED = 100_000  # joined ids, kept to tell a repeated label from one that came first
LONGEST_ID = 64
SERVED = 5  # outputs that are kept for scoring: the prediction, its interval and the baselines


class Held(IntEnum):
    """The columns of a waiting event's row."""

    SLOT = 0
    SERIAL = 1
    WEIGHT = 2
    UNWIDENED = 3  # the prediction and its interval, before allowing for the label's delay
    OUTPUTS = UNWIDENED + 3
    FEATURES = OUTPUTS + SERVED


# What a record holds: a label (its value), an event, a joined id, or nothing.
_EVENT, _JOINED, _FREE = "event", "joined", None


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
    def __init__(self, job: Job) -> None:
        self.job, self.journal = job, Journal("waiting")
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.rows = np.zeros((0, Held.FEATURES))
        self.blanks: list[float] = []  # each feature's value in rows from before it existed
        self._waiting: OrderedDict[str, int] = OrderedDict()  # id to record, oldest first
        self._joined: OrderedDict[str, int] = OrderedDict()
        self._ids: list[str] = []  # by record, as are the next two
        self._holds: list[float | str | None] = []
        self._order: list[int] = []
        self._free: list[int] = []
        self._turn = self._early_labels = 0
        self.has_waited = False  # some event has come without its target

    def waiting(self) -> dict[str, int]:
        return {"events": len(self._waiting) - self._early_labels, "labels": self._early_labels}

    def widen(self, blanks: list[float]) -> None:
        if blanks:
            self.blanks += blanks
            self.rows = self._widened(self.rows)

    def _widened(self, rows: Floats) -> Floats:
        added = self.blanks[rows.shape[1] - Held.FEATURES :]
        return np.hstack([rows, np.broadcast_to(added, (len(rows), len(added)))])

    def match(self, ids: Texts, targets: Floats, bare: Flags) -> Matches:
        """Take rows in order. A `bare` row has a target but no features to learn from."""
        waiting, joined, holds, outcomes = self._waiting, self._joined, self._holds, self.outcomes
        most = min(self.job.max_waiting, self.job.max_memory * 2**20 // (8 * self.rows.shape[1]))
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
                if labelled != (holds[record] == _EVENT):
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
                holds[record] = _JOINED
                if len(joined) > REMEMBERED:
                    self._release(joined.popitem(last=False)[1], touched)
            elif labelled and name in joined:
                outcomes["repeated_labels"] += 1
                continue
            elif labelled and not is_bare:
                events.append(row)
                continue
            else:
                while len(waiting) >= max(most, 1):
                    oldest = waiting.popitem(last=False)[1]
                    self._early_labels -= holds[oldest] != _EVENT
                    outcomes["expired_events" if holds[oldest] == _EVENT else "expired_labels"] += 1
                    fresh.pop(oldest, None)
                    self._release(oldest, touched)
                record = waiting[name] = joined.pop(name) if name in joined else self._claim()
                self._ids[record] = name
                if labelled:
                    holds[record] = target
                    self._early_labels += 1
                else:
                    holds[record], fresh[record] = _EVENT, row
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
            self.hold(_events_among(records, meta["holds"]), self._widened(page.arrays["rows"]))
        for record in np.argsort(self._order, kind="stable").tolist():
            held = self._holds[record]
            if held is _FREE:
                self._free.append(record)
            else:
                (self._joined if held == _JOINED else self._waiting)[self._ids[record]] = record
                self._early_labels += isinstance(held, float)
        self._turn = max(self._order, default=0)


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _events_among(records: Ints, holds: list[object]) -> Ints:
    return records.compress([held == _EVENT for held in holds])
