"""The one owner of keys: their slots, their limits, and which model answers for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from heapq import heappop, heappush
from itertools import repeat
from math import isnan, log, nan
from typing import Any, Protocol

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import LimitError
from ..kernels.jit import entry
from ..snapshots import Snapshot
from .bank import Output
from .base import LinearModel, restore

LONGEST_KEY = 1024
SHARED = 0  # the slot of the model that learns every key's rows
LONGEST_MEMORY = 200.0  # rows, of the losses that are compared
EVIDENCE = 4.0  # twice the log-likelihood ratio at which a key changes sides
Run = Callable[[Ints, Floats | None], Floats]  # the same rows through these slots, with these memos


def key_text(value: Any) -> str | None:
    """A key or an id as text, so that 7, 7.0 and "7" are the same one. None if it is missing."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if whole else value)


def restore_bank(snapshot: Snapshot) -> LinearModel:
    """`restore`, where the keyed models of format 1 stay without terms, as keyed models start."""
    meta = snapshot.meta
    if meta.get("kind") == "AdaptiveRegressor" and (
        "keyed" in meta or meta.get("job", {}).get("key")
    ):
        meta = meta | {"parameters": {"max_terms": 0} | meta["parameters"]}
    return restore(Snapshot(meta, snapshot.arrays))


class Limits(Protocol):
    @property
    def max_keys(self) -> int: ...
    @property
    def max_memory(self) -> int: ...


class Contest(IntEnum):
    """The columns of `Keys.contests`: a key's own model against the shared one, on its rows."""

    OWN_SERVES = 0
    ROWS = 1
    OWN_LOSS = 2
    SHARED_LOSS = 3


@entry
def _compare(contests: Floats, slot: int, own_error: float, shared_error: float) -> None:
    """Change sides when n·ln(loss / other loss) > EVIDENCE, over a memory n that grows."""
    contest = contests[slot]
    rows = contest[Contest.ROWS.value]
    contest[Contest.ROWS.value] += 1.0
    if not rows or isnan(own_error + shared_error):  # a blank model's error says nothing
        return
    memory = min(1.0 + rows / 4.0, LONGEST_MEMORY)
    kept = 1.0 - 1.0 / memory
    own = kept * contest[Contest.OWN_LOSS.value] + own_error * own_error
    shared = kept * contest[Contest.SHARED_LOSS.value] + shared_error * shared_error
    contest[Contest.OWN_LOSS.value], contest[Contest.SHARED_LOSS.value] = own, shared
    # The floor keeps one exact hit, which whole numbers make common, from counting as proof.
    floor = 0.1 * (own + shared) / memory
    if floor and memory * abs(log((own + floor) / (shared + floor))) > EVIDENCE:
        contest[Contest.OWN_SERVES.value] = own < shared


@entry
def _borrowers(
    contests: Floats, slots: Ints, y: Floats, guesses: Floats, lines: Ints, borrows: Flags
) -> None:
    """Mark the rows that the shared model answers. `guesses[lines[row]]` are a row's two."""
    for row in range(len(slots)):
        slot, guess = slots[row], guesses[lines[row]]
        borrows[row] = not contests[slot, Contest.OWN_SERVES.value]
        if not isnan(y[row]):
            _compare(contests, slot, guess[0] - y[row], guess[1] - y[row])
        elif not contests[slot, Contest.ROWS.value]:
            guess[0] = nan


class Keys:
    """A slot of one bank for each key. A key's own model sees that key's rows and no others."""

    def __init__(self, estimator: LinearModel, limits: Limits) -> None:
        self.bank, self.limits = estimator.bank, limits
        # A horizon counts one key's rows, so the shared model would know targets too soon.
        self.borrowing = (estimator.horizon or 1) == 1
        self.slots: dict[str, int] = {}
        self.names: list[str | None] = [None]  # by slot
        self.contests: Floats = np.zeros((self.bank.slots, len(Contest)))
        self._free: list[int] = []  # a heap, so that a restore cannot change which is next

    def fill(self, names: Sequence[str | None]) -> None:
        """Name the slots that the bank already has."""
        self.names = list(names)
        self.slots = {name: slot for slot, name in enumerate(names) if name is not None}
        self._free = [slot for slot, name in enumerate(names) if slot and name is None]

    def trust(self, slots: Ints) -> None:
        """Let these keys' own models answer, as format 1 had no shared one."""
        learned = self.bank.field("Core.learned")[slots]
        self.contests[slots, Contest.ROWS] = learned
        self.contests[slots, Contest.OWN_SERVES] = learned > 0

    def rehome(self, slots: Ints) -> None:
        """These keys have lost the model that they borrowed from, so being as good is enough."""
        _, rows, own, shared = self.contests[slots].T
        self.contests[slots[(rows > 1) & (own <= shared)], Contest.OWN_SERVES] = 1.0

    def find(self, keys: Any) -> Ints:
        return np.fromiter(map(self.slots.get, keys, repeat(SHARED)), np.int64, len(keys))

    def check_room(self, keys: int = 0, dense: int = 0, sparse: int = 0, share: float = 1) -> None:
        """Raise unless this many more keys and features fit, in that share of the memory."""
        count, limits = len(self.slots) + keys, self.limits
        if keys and count > limits.max_keys:
            raise LimitError(f"there are more keys than max_keys={limits.max_keys:,} (--max-keys)")
        if 8 * count * self.bank.size_after(dense, sparse) > share * limits.max_memory * 2**20:
            raise LimitError(
                f"{count:,} keyed models need more than max_memory={limits.max_memory:,} MB "
                "allows (--max-memory); --no-diagnose makes each smaller"
            )

    def check_new(self, key: str, waiting: int = 0) -> None:
        """Raise unless this key could be added after `waiting` others."""
        if len(key) > LONGEST_KEY:
            raise LimitError(f"a key is longer than {LONGEST_KEY:,} characters")
        self.check_room(waiting + 1)

    def add(self, key: str) -> int:
        """The caller has checked that there is room."""
        if not self._free:
            self._free.append(len(self.names))
            self.names.append(None)
            self.bank.add_slots(1)
            if len(self.names) > len(self.contests):
                self.contests = np.vstack([self.contests, np.zeros_like(self.contests)])
        slot = self.slots[key] = heappop(self._free)
        self.names[slot] = key
        return slot

    def remove(self, slots: Sequence[int]) -> None:
        self.bank.clear(slots)
        self.contests[slots] = 0.0
        for slot in slots:
            del self.slots[str(self.names[slot])]
            self.names[slot] = None
            heappush(self._free, slot)

    def serving(self, slot: int) -> int:
        """The slot that answers for a key's."""
        return slot if self.contests.item(slot, 0) or not self.borrowing else SHARED

    def compare(self, slot: int, own: float, shared: float, y: float) -> None:
        """Take note of the two predictions for a row that both models have now learned."""
        _compare(self.contests, slot, own - y, shared - y)

    @property
    def memo_size(self) -> int:
        """An event's memo holds both models' memos, and then their two predictions."""
        return 2 * self.bank.memo_size + 2

    def run(
        self,
        run: Run,
        y: Floats | None,
        w: Floats | float | None,
        slots: Ints,
        memos: Floats | None = None,
        tickets: Ints | None = None,
    ) -> Floats:
        """Give each row the outputs of the model that answers for it, and teach both models."""
        if y is None:
            answers = self.contests[slots, Contest.OWN_SERVES] if self.borrowing else True
            return run(np.where(answers, slots, SHARED), None)

        def learn(side: int, slots: Ints) -> Floats:
            if memos is None:
                return run(slots, None)
            part = slice(side * self.bank.memo_size, (side + 1) * self.bank.memo_size)
            results = run(slots, lines := memos[:, part].copy())
            memos[:, part] = lines
            return results

        own = learn(0, slots)
        if not self.borrowing:
            return own
        shared = learn(1, np.full_like(slots, SHARED))
        lines = np.arange(len(slots))
        guesses = np.column_stack([own[:, Output.PREDICTION], shared[:, Output.PREDICTION]])
        if memos is not None and tickets is not None:
            events = (tickets >= 0) & np.isnan(y)
            memos[tickets[events], -2:] = guesses[events]
            lines = np.where(tickets < 0, len(memos) + lines, tickets)
            guesses = np.vstack([memos[:, -2:], guesses])
        targets = np.where(w is not None and np.equal(w, 0.0), nan, y)
        borrows = np.empty(len(slots), bool)
        _borrowers(self.contests, np.array(slots), targets, guesses, lines, borrows)
        if memos is not None:
            memos[:, -2:] = guesses[: len(memos)]
        return _mixed(own, shared, borrows)


def _mixed(own: Floats, shared: Floats, borrows: Flags) -> Floats:
    """Stages, drifts and baselines stay the key's own, if it has any baselines yet."""
    served = slice(Output.UPPER + 1)
    np.copyto(own[:, served], shared[:, served], where=borrows[:, None])
    baselines = slice(Output.MEAN_BASELINE, Output.PREVIOUS_BASELINE + 1)
    np.copyto(own[:, baselines], shared[:, baselines], where=np.isnan(own[:, baselines]))
    return own
