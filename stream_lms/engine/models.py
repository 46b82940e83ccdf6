"""The engine's models, one or one for each key, with everything else that is kept for each."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

import stream_lms

from ..arrays import Floats, Ints
from ..basis import ColumnBasis
from ..errors import LimitError, UserError
from ..estimators.bank import Output
from ..estimators.base import LinearModel
from ..estimators.keyed import Keys
from ..snapshots import Snapshot
from .batches import Texts
from .features import Faults
from .job import Job, flag
from .pages import Journal, Pages, grown
from .status import ModelStatus

KINDS = {
    "adaptive": "AdaptiveRegressor",
    "lms": "LMSRegressor",
    "rls": "RLSRegressor",
    "l1": "L1Regressor",
}
STAGES = ("I", "II", "III")
BUSIEST = 5  # keys that a status shows
SWEEPS = 8  # looks for idle keys in each idle time


class Note(IntEnum):
    """The columns of `Models.notes`."""

    SERIAL = 0  # tells a key from an earlier one in its slot; 0 until its first event here
    LAST_EVENT = 1
    LEARNED = 2
    STAGE = 3


def build(job: Job) -> LinearModel:
    kind = getattr(stream_lms, KINDS[job.model])
    accepted = inspect.signature(kind).parameters
    for name in job.parameters():
        if name not in accepted:
            takers = [
                model
                for model, other in KINDS.items()
                if name in inspect.signature(getattr(stream_lms, other)).parameters
            ]
            raise UserError(
                f"--model {job.model} has no {flag(name)}; use --model {' or '.join(takers)}."
            )
    return kind(**job.parameters())  # type: ignore[no-any-return]


class Models:
    def __init__(self, job: Job, estimator: LinearModel, bases: Iterable[ColumnBasis]) -> None:
        self.job, self.estimator, self.bank = job, estimator, estimator.bank
        self.keys = Keys(self.bank, job)
        self.notes = np.zeros((self.bank.slots, len(Note)), np.int64)
        self.journal = Journal("models")
        self.clock = 0  # message time of the last look for idle keys
        self.previous: tuple[int, str | None] = 0, None  # the last row's time and key
        self.serial = self.evicted = 0
        self._bases = list(bases)

    def add_features(self, missing: list[str], zero: list[str], new_key: Sequence[str]) -> None:
        """Add all of these features, which were missing or 0 so far, or raise and add none."""
        if self.job.key:
            self.keys.check_room(new_key)
        if not missing and not zero:
            return
        if self.job.key or len(self.bank.names) + len(missing + zero) > self.bank.max_features:
            trial = self.estimator.clone().bank
            trial.add_features([*self.bank.names, *missing, *zero])
            self.keys.check_room(new_key, trial.state.shape[1])
        self.bank.add_features(missing, missing=True)
        self.bank.add_features(zero)
        self.journal.touch(np.arange(self.bank.slots))

    def admit(self, keys: Texts, timestamps: Ints, faults: Faults) -> tuple[Ints, Ints]:
        """Each row's slot, and the slots that are new here. A key past a limit is a fault."""
        slots = self.keys.find(keys.tolist())
        for row in np.flatnonzero(slots == 0).tolist():
            try:
                slots[row] = self.keys.slots.get(keys[row]) or self.keys.add(keys[row])
            except LimitError as error:
                faults[row] = "limit", str(error)
        self.notes = grown(self.notes, self.bank.slots)
        unseen = slots[(self.notes[slots, Note.SERIAL] == 0) & (slots > 0)]
        new = np.array(list(dict.fromkeys(unseen.tolist())), np.int64)
        self.notes[new, Note.SERIAL] = self.serial + 1 + np.arange(len(new))
        self.serial += len(new)
        if self.job.key_idle:
            times = np.maximum(self._rounded(timestamps[slots > 0]), self.clock)
            self.notes[slots[slots > 0], Note.LAST_EVENT] = times
        self.journal.touch(slots)
        return slots, new

    def run(self, X: Floats, y: Floats, w: Floats | None, slots: Ints | None) -> Floats:
        outputs = self.bank.run(X, y, w, slots, len(Output))
        self.journal.touch(np.zeros(1, np.int64) if slots is None else slots)
        if slots is not None:
            learned = y == y if w is None else (y == y) & (w > 0)
            np.add.at(self.notes[:, Note.LEARNED], slots[learned], 1)
            self.notes[slots[learned], Note.STAGE] = outputs[learned, Output.STAGE]
        return outputs

    def sweep_times(self, timestamps: Ints, keys: Texts) -> Ints:
        """The time that each row moves the clock to.

        One sender's wrong clock must not evict every key, so a leap past the idle time counts only
        as far as the row before, of another key, bears it out.
        """
        times = self._rounded(timestamps)
        before = self._rounded(np.append(self.previous[0], timestamps)[:-1])
        other_key = keys != np.append(np.array([self.previous[1]], object), keys)[:-1]
        leaps = times - self.clock > 1000 * (self.job.key_idle or 0)
        return np.where(leaps, np.minimum(times, before) * (other_key & (before > 1)), times)

    def _rounded(self, timestamps: Ints) -> Ints:
        """Times rounded down to when idle keys are looked for, so that batching plays no part."""
        period = max(int(min(1000 * (self.job.key_idle or 0), 2**60)) // SWEEPS, 1)
        return np.maximum(timestamps // period * period, 1)

    def sweep(self, now: int) -> None:
        slots = np.array(list(self.keys.slots.values()), np.int64)
        if not self.clock:  # idleness starts now for keys from before it was asked for
            self.notes[slots, Note.LAST_EVENT] = np.maximum(self.notes[slots, Note.LAST_EVENT], now)
            self.journal.touch(slots)
        self.clock = now
        idle = slots[now - self.notes[slots, Note.LAST_EVENT] > 1000 * (self.job.key_idle or 0)]
        self.keys.remove(idle.tolist())
        self.clear(idle)
        self.evicted += len(idle)

    def clear(self, slots: Ints) -> None:
        for state in (self.bank.state, self.notes, *self._basis_states()):
            state[slots] = 0
        self.journal.touch(slots)

    def _basis_states(self) -> list[Floats]:
        for basis in self._bases:
            basis.reserve(self.bank.slots)
        return [basis.state for basis in self._bases]

    def arrays(self, slots: Ints) -> dict[str, Any]:
        bases = {f"basis{i}": state[slots] for i, state in enumerate(self._basis_states())}
        return {"state": self.bank.state[slots], "notes": self.notes[slots], **bases}

    def put_extras(self, slots: Ints, arrays: dict[str, Any]) -> None:
        """The inverse of `arrays`, but for the bank's state."""
        self.notes = grown(self.notes, self.bank.slots)
        self.notes[slots] = arrays["notes"]
        for i, state in enumerate(self._basis_states()):
            state[slots] = arrays[f"basis{i}"]

    def flush(self, pages: Pages) -> None:
        def pack(slots: Ints) -> Snapshot:
            keys = [self.keys.names[slot] for slot in slots.tolist()]
            return Snapshot({"keys": keys, "layout": self.bank.layout}, self.arrays(slots))

        size = sum(array.nbytes for array in self.arrays(np.zeros(1, np.int64)).values())
        self.journal.flush(pages, pack, size + 32)

    def restore(self, stored: Iterable[Snapshot], slots: int) -> None:
        self.bank.add_slots(slots - self.bank.slots)
        names = np.full(slots, None, object)
        for page in stored:
            records = page.arrays["records"]
            self.bank.put(records, page.arrays["state"], page.meta["layout"])
            self.put_extras(records, page.arrays)
            names[records] = page.meta["keys"]
        self.keys.fill(names.tolist())

    def statuses(self, hidden: set[Hashable]) -> tuple[tuple[ModelStatus, ...], dict[str, int]]:
        """The single model or the busiest keys' ones, and how many models are in each stage."""
        if not self.job.key:
            status = self._status(0, hidden)
            return (status,), {stage: int(stage == status.diagnostics.stage) for stage in STAGES}
        learned = self.notes[: self.bank.slots, Note.LEARNED]
        least = np.partition(learned, -BUSIEST)[-BUSIEST] if len(learned) > BUSIEST else 0
        ahead, level = np.flatnonzero(learned > least), np.flatnonzero(learned == max(least, 1))
        slots = list(dict.fromkeys([*ahead.tolist(), *level[:BUSIEST].tolist()]))[:BUSIEST]
        slots.sort(key=lambda slot: -learned[slot])
        counts = np.bincount(self.notes[: self.bank.slots, Note.STAGE], minlength=len(STAGES))
        counts[0] = len(self.keys.slots) - counts[1:].sum()
        stages = dict(zip(STAGES, counts.tolist(), strict=True))
        return tuple(self._status(slot, hidden) for slot in slots), stages

    def _status(self, slot: int, hidden: set[Hashable]) -> ModelStatus:
        model = self.estimator.at(slot)
        weights = {str(name): w for name, w in model.weights.items() if name not in hidden}
        key = self.keys.names[slot]
        return ModelStatus(key, model.learned, weights, model.intercept, model.diagnostics)
