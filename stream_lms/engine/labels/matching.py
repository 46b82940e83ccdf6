"""Pairs each label with its event by id, and remembers joined ids to tell a repeat."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from enum import IntEnum
from hashlib import sha256
from math import nan
from typing import Any

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...kernels.jit import entry, kernel
from ..batches import Texts
from ..state.pages import grown

OUTCOMES = ("joined", "expired_events", "expired_labels", "repeated_events", "repeated_labels")
JOINS, EXPIRED_EVENTS, EXPIRED_LABELS, REPEATED_EVENTS, REPEATED_LABELS = range(len(OUTCOMES))
LONGEST_ID = 64


class Holds(IntEnum):
    """What a record holds."""

    NOTHING = 0
    EVENT = 1
    LABEL = 2
    JOINED = 3


# As it is stored. A label is stored as its value.
EVENT, JOINED = "event", "joined"
_SPELLINGS = np.array([None, EVENT, None, JOINED], object)
# The columns of `Matcher.records`. ROW is one more than an event's row in this call, or 0.
HOLDS, TURN, ROW = range(3)
# The waiting and the joined each form a ring, oldest first. Node `HEADS + r` is record r.
WAITING_HEAD, JOINED_HEAD, HEADS = range(3)
OLDER, NEWER = range(2)
NO_ORIGIN = 2**62


@dataclass(frozen=True, slots=True)
class Matches:
    """What some rows turned out to be. Rows that are in no list have nothing more to do."""

    events: Ints  # rows to predict
    targets: Floats  # for every row; an event's comes from an early label if there was one
    labels: Ints  # rows whose event was waiting
    origins: Ints  # that event's row, or -1 - its record if it came in an earlier call
    waiting: Ints  # events that still wait
    records: Ints  # and their records
    changed: Ints  # records


@kernel
def _refile(records: Ints, links: Ints, counts: Ints, record: int, holds: int) -> None:
    """Take a record out of its ring, and make it the newest in the ring for what it now holds."""
    node = HEADS + record
    if records[record, HOLDS]:
        older, newer = links[node, OLDER], links[node, NEWER]
        links[older, NEWER], links[newer, OLDER] = newer, older
        counts[records[record, HOLDS]] -= 1
    records[record, HOLDS], records[record, ROW] = holds, 0
    if holds:
        head = JOINED_HEAD if holds == Holds.JOINED.value else WAITING_HEAD
        older = links[node, OLDER] = links[head, OLDER]
        links[node, NEWER], links[older, NEWER], links[head, OLDER] = head, node, node
        counts[holds] += 1
        counts[0] += 1
        records[record, TURN] = counts[0]


@entry
def _match(
    state: tuple[Ints, Ints, Ints, Floats],
    rows: tuple[Ints, Floats, Flags],
    limits: tuple[int, int, bool],
    found: tuple[Flags, Ints, Ints, Ints],
) -> int:
    """Take rows in order. Returns how many records expired."""
    (records, links, counts, labels), (places, targets, bare) = state, rows
    (most, remembered, keeps_every_id), (is_event, origins, expired, outcomes) = limits, found
    gone = 0
    for row in range(len(places)):
        record, labelled = places[row], targets[row] == targets[row]
        is_event[row] = record < 0 or not labelled
        if record < 0:
            continue
        held, own = records[record, HOLDS], Holds.LABEL.value if labelled else Holds.EVENT.value
        if held == own or (labelled and held == Holds.JOINED.value):
            outcomes[REPEATED_LABELS if labelled else REPEATED_EVENTS] += 1
            continue
        holds = Holds.JOINED.value
        if held == Holds.EVENT.value:
            origins[row] = records[record, ROW] - 1 if records[record, ROW] else -1 - record
            outcomes[JOINS] += 1
        elif held == Holds.LABEL.value:
            targets[row] = labels[record]
            outcomes[JOINS] += 1
        elif labelled and not bare[row]:
            is_event[row] = True
            if not keeps_every_id:
                continue
        else:
            holds, labels[record] = own, targets[row]
        _refile(records, links, counts, record, holds)
        records[record, ROW] = row + 1 if holds == Holds.EVENT.value else 0
        while counts[Holds.JOINED.value] > remembered:
            expired[gone] = links[JOINED_HEAD, NEWER] - HEADS
            _refile(records, links, counts, expired[gone], Holds.NOTHING.value)
            gone += 1
        while holds == own and counts[Holds.EVENT.value] + counts[Holds.LABEL.value] > most:
            expired[gone] = links[WAITING_HEAD, NEWER] - HEADS
            was_event = records[expired[gone], HOLDS] == Holds.EVENT.value
            outcomes[EXPIRED_EVENTS if was_event else EXPIRED_LABELS] += 1
            _refile(records, links, counts, expired[gone], Holds.NOTHING.value)
            gone += 1
    return gone


class Matcher:
    """A numbered record for each id that waits or is remembered."""

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.size = 0  # records ever used
        self.records: Ints = np.zeros((0, 3), np.int64)
        self._ids: Texts = np.zeros(0, object)
        self._labels: Floats = np.zeros(0)
        self._links: Ints = np.zeros((HEADS, 2), np.int64)
        self._counts = np.zeros(len(Holds), np.int64)  # by what is held; entry 0 is the last turn
        self.reindex()

    @property
    def turn(self) -> int:
        return int(self._counts[0])

    def count(self, holds: Holds) -> int:
        return int(self._counts[holds])

    def holding(self, *holds: Holds) -> Ints:
        """These records, oldest first."""
        records = np.flatnonzero(np.isin(self.records[:, HOLDS], holds))
        return records[np.argsort(self.records[records, TURN], kind="stable")]

    def match(
        self, ids: Texts, targets: Floats, bare: Flags, limits: tuple[int, int, bool]
    ) -> Matches:
        """A `bare` row has a target but no features to learn from.

        `limits` are how many may wait, how many joined ids are remembered, and whether the id of a
        row that brings its own target is remembered too.
        """
        named, places = np.flatnonzero(np.not_equal(ids, None)), np.full(len(ids), -1)  # type: ignore[call-overload]
        places[named] = met = self._records_of(ids[named])
        turn, targets, outcomes = self.turn, targets.copy(), np.zeros(len(OUTCOMES), np.int64)
        is_event, origins = np.empty(len(ids), bool), np.full(len(ids), NO_ORIGIN)
        expired = np.empty(len(ids) + len(self._records), np.int64)
        state = self.records, self._links, self._counts, self._labels
        found = is_event, origins, expired, outcomes
        expired = expired[: _match(state, (places, targets, bare.copy()), limits, found)]
        for name, count in zip(OUTCOMES, outcomes.tolist(), strict=True):
            self.outcomes[name] += count
        _, turns, rows = self.records[met].T
        waiting, labels = named[rows == named + 1], np.flatnonzero(origins != NO_ORIGIN)
        self.records[places[waiting], ROW] = 0
        self._release(np.append(met, expired))
        events, changed = np.flatnonzero(is_event), np.append(met[turns > turn], expired)
        return Matches(events, targets, labels, origins[labels], waiting, places[waiting], changed)

    def _records_of(self, ids: Texts) -> Ints:
        """A new id gets a record that holds nothing yet."""
        names = ids.tolist()
        if max(map(len, names), default=0) > LONGEST_ID:
            names = [n if len(n) <= LONGEST_ID else sha256(n.encode()).hexdigest() for n in names]
            ids = np.array(names, object)
        self._reserve(self.size + len(names) - len(self._free))
        kept = len(self._free) - len(names)
        offered, self._free[kept:] = self._free[kept:], []
        records = np.fromiter(map(self._records.setdefault, names, offered), np.int64, len(names))
        spare = np.array(offered, np.int64)
        is_new = records == spare
        self._ids[spare[is_new]] = ids[is_new]
        self._free += spare[~is_new].tolist()
        return records

    def _reserve(self, size: int) -> None:
        self._free += reversed(range(self.size, size))
        self.size = max(self.size, size)
        self.records, self._labels = grown(self.records, size), grown(self._labels, size)
        self._ids, self._links = grown(self._ids, size, ""), grown(self._links, HEADS + size)

    def _release(self, records: Ints) -> None:
        """Free those of these that hold nothing."""
        records = np.sort(records[self.records[records, HOLDS] == Holds.NOTHING])
        records = records[np.diff(records, prepend=-1) > 0]
        deque(map(self._records.pop, self._ids[records].tolist()), maxlen=0)
        self._ids[records] = ""
        self._free += records.tolist()

    def describe(self, records: Ints) -> dict[str, list[Any]]:
        """As `put` takes them."""
        holds, turns, _ = self.records[records].T
        spelled, is_label = _SPELLINGS[holds], holds == Holds.LABEL
        spelled[is_label] = self._labels[records[is_label]]
        ids = self._ids[records].tolist()
        return {"ids": ids, "holds": spelled.tolist(), "order": turns.tolist()}

    def put(self, records: Ints, described: dict[str, Any]) -> None:
        """Overwrite records. Call `reindex` after the last."""
        self._reserve(int(records.max()) + 1)
        kinds, held = (
            {None: Holds.NOTHING, EVENT: Holds.EVENT, JOINED: Holds.JOINED},
            described["holds"],
        )
        self._ids[records] = described["ids"]
        self._labels[records] = [nan if value in kinds else value for value in held]
        self.records[records, HOLDS] = [kinds.get(value, Holds.LABEL) for value in held]
        self.records[records, TURN] = described["order"]

    def reindex(self) -> None:
        holds, turns, _ = self.records[: self.size].T
        rings = self.holding(Holds.EVENT, Holds.LABEL), self.holding(Holds.JOINED)
        for head, ring in zip((WAITING_HEAD, JOINED_HEAD), rings, strict=True):
            nodes = np.append(head, HEADS + ring)
            self._links[nodes] = np.column_stack([np.roll(nodes, 1), np.roll(nodes, -1)])
        used = np.concatenate(rings)
        self._records = dict(zip(self._ids[used].tolist(), used.tolist(), strict=True))
        self._free: list[int] = np.flatnonzero(holds == Holds.NOTHING).tolist()
        self._counts[:] = np.bincount(holds, minlength=len(Holds))
        self._counts[0] = turns.max(initial=0)
