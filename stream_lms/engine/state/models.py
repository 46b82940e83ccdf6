"""The engine's models, one or one for each key, with everything else that is kept for each."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Hashable, Iterable
from enum import IntEnum
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

import stream_lms

from ...arrays import Floats, Ints
from ...basis import ColumnBasis, parse
from ...basis.columns import PastValues
from ...errors import LimitError, UserError
from ...estimators.adaptive import AdaptiveRegressor
from ...estimators.base import LinearModel
from ...estimators.classifier import LMSClassifier
from ...estimators.insight.diagnosis import diagnose
from ...estimators.keys import SHARED, Keys
from ...snapshots import Snapshot
from ..batches import Texts
from ..job import Job, flag
from ..reporting.hints import Notices
from ..reporting.status import ModelStatus
from . import idleness
from .pages import Journal, Pages, grown

if TYPE_CHECKING:
    from ..schema import Faults, Layout

KINDS = {
    "adaptive": "AdaptiveRegressor",
    "lms": "LMSRegressor",
    "rls": "RLSRegressor",
    "l1": "L1Regressor",
}
DEVIANCES = {"logistic": "log_loss", "poisson": "poisson_deviance"}
STAGES = ("I", "II", "III")
BUSIEST = 5  # keys that a status shows


class Note(IntEnum):
    """The columns of `Models.notes`."""

    MET = 0  # this engine has had an event for the key
    LAST_EVENT = 1  # by the idle clock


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
    defaults = {"max_terms": 0} if job.key and "max_terms" in accepted else {}
    return kind(**defaults | job.parameters())  # type: ignore[no-any-return]


def bases_of(job: Job) -> dict[str, list[ColumnBasis]]:
    bases = {name: list(map(parse, job.basis[name].split("+"))) for name in sorted(job.basis)}
    if not all(isinstance(basis, PastValues) for basis in bases.get(job.target, ())):
        raise UserError("The only basis for the target is lags: any other would leak it.")
    if job.target in bases and (job.horizon or 1) > 1:
        raise UserError(
            "The target's lags are newer than --horizon allows, and would leak it. "
            "The default model finds lags that are old enough by itself."
        )
    for name in bases:
        if job.types.get(name, "number") != "number":
            raise UserError(f"A basis needs numbers, and --types makes {name!r} something else.")
    return bases


class Models:
    def __init__(self, job: Job, estimator: LinearModel, notices: Notices) -> None:
        self.job, self.estimator, self.bank = job, estimator, estimator.bank
        self.keys, self.bases = Keys(estimator, job), bases_of(job)
        self.notes = np.zeros((self.bank.slots, len(Note)), np.int64)
        self.journal = Journal("models")
        self.clock, self.swept, self.evicted = idleness.new_clock(), 0, 0
        self._idle = int(min(1000 * (job.key_idle or 0), 2**56))  # milliseconds
        self._notices, self._stored_layout = notices, self.bank.layout

    @property
    def memo_size(self) -> int:
        return self.keys.memo_size if self.job.key else self.bank.memo_size

    @property
    def possible_targets(self) -> tuple[float, float]:
        """For the model's loss."""
        settings = self.bank.settings
        return settings.get("lowest_target", -inf), settings.get("highest_target", inf)

    @property
    def deviance(self) -> str | None:
        """The name of the score that fits the model's loss, if that is not the squared error."""
        classifies = isinstance(self.estimator, LMSClassifier)
        return DEVIANCES.get("logistic" if classifies else getattr(self.estimator, "loss", ""))

    @property
    def learned(self) -> Floats:
        """By slot."""
        return self.bank.field("Core.learned")

    def touch_all(self) -> None:
        self.journal.touch(np.arange(self.bank.slots))

    def refusals(self, keys: Texts, rows: Ints) -> Faults:
        """Of these rows, those whose key would pass a limit. Nothing changes."""
        faults: Faults = {}
        new: set[str] = set()
        for row in rows[self.keys.find(keys[rows].tolist()) == SHARED].tolist():
            if keys[row] not in new:
                try:
                    self.keys.check_new(keys[row], len(new))
                    new.add(keys[row])
                except LimitError as error:
                    faults[row] = "limit", str(error)
        return faults

    def slot_for(self, key: str | None) -> int:
        return SHARED if key is None else self.keys.slots.get(key) or self.keys.add(key)

    def admit(self, keys: Texts, stamps: Ints | None) -> Ints:
        """Each event's slot. The keys have been checked against the limits."""
        slots = self.keys.find(keys.tolist())
        for row in np.flatnonzero(slots == SHARED).tolist():
            slots[row] = self.slot_for(keys[row])
        self.notes = grown(self.notes, self.bank.slots)
        self.notes[slots, Note.LAST_EVENT] = self.swept if stamps is None else stamps
        self.journal.touch(slots)
        return slots

    def meet(self, slots: Ints) -> Ints:
        """Gives those that this engine has a row for, for the first time."""
        unmet = slots[self.notes[slots, Note.MET] == 0]
        new = np.array(list(dict.fromkeys(unmet.tolist())), np.int64)
        self.notes[new, Note.MET] = 1
        return new

    def run(
        self,
        layout: Layout,
        rows: Floats,
        y: Floats | None,
        w: Floats | None,
        slots: Ints | None,
        outputs: int,
        memos: Floats | None = None,
        tickets: Ints | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> Floats:
        """Predict encoded rows, and learn them unless `y` is None."""
        X, lit = rows[:, : len(layout.names)], rows[:, len(layout.names) :]
        sparse = None
        if layout.large:
            starts = np.arange(len(rows) + 1) * len(layout.large)
            sparse = starts, lit.astype(np.int64, order="C").ravel(), np.ones(lit.size)

        def run(slots: Ints | None, memos: Floats | None) -> Floats:
            names = layout.names
            return self.bank.run(X, y, w, slots, outputs, names, sparse, memos, tickets, on_start)

        if y is not None:
            self.journal.touch(np.array([SHARED]) if slots is None else np.append(slots, SHARED))
        return (
            run(None, memos) if slots is None else self.keys.run(run, y, w, slots, memos, tickets)
        )

    def learn_pairs(self, slot: int, pairs: bytes, y: float, w: float) -> None:
        own = self.bank.run_pairs(slot, pairs, y, w)
        if slot and self.keys.borrowing and w and y == y:
            self.keys.compare(slot, own, self.bank.run_pairs(SHARED, pairs, y, w), y)

    def times(self, timestamps: Ints, commit: bool) -> tuple[Ints, Ints]:
        """See `idleness.advance`."""
        elapsed, stamps = np.empty((2, len(timestamps)), np.int64)
        clock = self.clock if commit else self.clock.copy()
        idleness.advance(clock, np.array(timestamps), self._idle, elapsed, stamps)
        return elapsed, stamps

    def sweep(self, now: int) -> Ints:
        """Forget the idle keys, and give their slots."""
        self.swept = now
        slots = np.array(list(self.keys.slots.values()), np.int64)
        idle: Ints = slots[now - self.notes[slots, Note.LAST_EVENT] > self._idle]
        self.keys.remove(idle.tolist())
        self.clear(idle)
        self.notes[idle] = 0
        self.evicted += len(idle)
        return idle

    def clear(self, slots: Ints) -> None:
        self.bank.clear(slots)
        for state in self.extras().values():
            state[slots] = 0
        self.journal.touch(slots)

    def heal(self, slots: Ints) -> None:
        """The last resort for a model whose state is no longer numbers: it starts again."""
        state = self.bank.state
        parts = np.array_split(slots, 1 + len(slots) * state.shape[1] // 2**20)
        finite = np.concatenate([np.isfinite(state[part]).all(axis=1) for part in parts])
        if not finite.all():
            self.clear(slots[~finite])
            self._notices.warn("broken", "A model's state was not finite, so it starts again.")

    def extras(self) -> dict[str, Floats]:
        """What a model has besides its slot of the bank, with the slots on the first axis."""
        bases = [basis for bases in self.bases.values() for basis in bases]
        for basis in bases:
            basis.reserve(self.bank.slots)
        extras = {f"basis{at}": basis.state for at, basis in enumerate(bases)}
        if self.job.key:
            self.keys.contests = extras["contests"] = grown(self.keys.contests, self.bank.slots)
        return extras

    def arrays(self, slots: Ints) -> dict[str, Any]:
        extras = {name: state[slots] for name, state in self.extras().items()}
        return {"state": self.bank.state[slots], **extras}

    def put_extras(self, slots: Ints, arrays: dict[str, Any]) -> None:
        """After the bank's state is in place."""
        self.notes = grown(self.notes, self.bank.slots)
        for name, state in self.extras().items():
            if name in arrays:
                state[slots] = arrays[name]
        if self.job.key and "contests" not in arrays:
            self.keys.trust(slots)

    def flush(self, pages: Pages) -> None:
        def pack(slots: Ints) -> Snapshot:
            self.heal(slots)
            meta = {
                "keys": [self.keys.names[s] for s in slots.tolist()],
                "layout": self.bank.layout,
            }
            return Snapshot(meta, self.arrays(slots) | {"notes": self.notes[slots]})

        if self.bank.layout != self._stored_layout:
            self._stored_layout = self.bank.layout
            self.touch_all()
        size = sum(8 * state.shape[1] for state in (self.bank.state, *self.extras().values()))
        self.journal.flush(pages, pack, size + 64)

    def restore(self, stored: Iterable[Snapshot], slots: int) -> None:
        """Overwrite the slots that these pages have, oldest page first."""
        self.bank.add_slots(slots - self.bank.slots)
        names = np.full(slots, None, object)
        names[: len(self.keys.names)] = self.keys.names
        for page in stored:
            records = page.arrays["records"]
            self.bank.put(records, page.arrays["state"], page.meta["layout"])
            self.put_extras(records, page.arrays)
            self.notes[records] = page.arrays["notes"][:, : len(Note)]
            names[records] = page.meta["keys"]
        self.keys.fill(names.tolist())

    def statuses(
        self, shown: list[Hashable], plain: Container[Hashable], met_only: bool
    ) -> tuple[tuple[ModelStatus, ...], dict[str, int]]:
        """The single model or the busiest keys' ones, and how many models are in each stage."""
        if not self.job.key:
            status = self.status_of(SHARED, shown, plain)
            return (status,), {stage: int(stage == status.diagnostics.stage) for stage in STAGES}
        live = np.fromiter(self.keys.slots.values(), np.int64)
        if met_only:
            live = live[self.notes[live, Note.MET] > 0]
        learned = self.learned[live]
        least = np.partition(learned, -BUSIEST)[-BUSIEST] if len(live) > BUSIEST else 0
        ahead = learned >= max(least, 1)
        busiest = live[ahead][np.lexsort((live[ahead], -learned[ahead]))[:BUSIEST]]
        diagnosed = "Progress.stage" in self.bank.layout
        levels = self.bank.field("Progress.stage")[live] if diagnosed else 0 * live
        counts = np.bincount(levels.astype(np.int64), minlength=len(STAGES))
        stages = dict(zip(STAGES, counts.tolist(), strict=True))
        return tuple(self.status_of(slot, shown, plain) for slot in busiest.tolist()), stages

    def terms_of(self, model: LinearModel) -> dict[str, float]:
        return model.named_terms(self.job.target) if isinstance(model, AdaptiveRegressor) else {}

    def status_of(
        self, slot: int, shown: list[Hashable], plain: Container[Hashable]
    ) -> ModelStatus:
        """`plain` holds the fields that could be given a basis."""
        model, key = self.estimator.at(slot), self.keys.names[slot]
        weights = dict(zip(map(str, shown), model.weights_of(shown), strict=True))
        diagnostics, terms = diagnose(self.bank, slot, plain), self.terms_of(model)
        return ModelStatus(key, model.learned, weights, model.intercept, diagnostics, terms)
