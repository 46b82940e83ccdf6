"""Cells in, predictions out: everything that changes as rows are learned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import nan

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import LimitError
from ..estimators.bank import Output
from ..estimators.base import LinearModel
from ..estimators.keyed import LONGEST_KEY
from .batches import LABELS, Caution, Messages, Predictions, Reject, Texts
from .cells import Cells
from .features import Faults, Plan
from .fields import Fields
from .growth import Growth
from .hints import LEAK_CHECKS, LeakCheck
from .job import Job
from .joining import SERVED, Held, Join
from .models import Models, Note
from .tally import Tally

WINDOW_AFTER_CHANGE = 32  # changes come in bursts, and each wastes the rest of a window


@dataclass(slots=True)
class Batch:
    """The messages being learned, and what has come of them so far."""

    messages: Messages
    predictions: list[Predictions] = field(default_factory=list)
    faults: list[tuple[int, str, str]] = field(default_factory=list)  # index, reason, detail
    notices: list[str] = field(default_factory=list)
    new_keys: list[str] = field(default_factory=list)
    # A file that is too wide stops the run; one message that is cannot be allowed to.
    stop_at_width: bool = False

    def refuse(self, index: int, reason: str, detail: str) -> None:
        self.faults.append((index, reason, detail))

    def rejects(self) -> Iterator[Reject]:
        messages, previous = self.messages, -1
        for index, reason, detail in sorted(self.faults, key=lambda fault: fault[0]):
            topic, partition, offset = (
                int(column[index])
                for column in (messages.topic, messages.partition, messages.offset)
            )
            # Many rows of one Arrow message must not mean as many copies of it.
            value = messages.values[index] if index != previous else None
            yield Reject(topic, partition, offset, reason, detail, messages.keys[index], value)
            previous = index


def _without(faults: Faults, cells: Cells) -> Ints:
    return np.delete(np.arange(len(cells)), list(faults))


class Learner:
    """Works as if on one row at a time: a batch is cut wherever a row changes the rules."""

    def __init__(self, job: Job, estimator: LinearModel) -> None:
        self.job, self.fields, self.tally = job, Fields(job), Tally()
        self.models = Models(job, estimator, (b for bs in self.fields.bases.values() for b in bs))
        self.join = Join(job)
        self.join.widen([nan] * len(estimator.bank.names))
        self.said: list[str] = []  # the subjects of notices that are not to be repeated
        self._leak_check = LeakCheck()
        self._plan: Plan | None = None
        self._lags = self.fields.bases.get(job.target, [])
        names = [name for lags in self._lags for name in lags.names(job.target)]
        self._add_features([name for name in names if name not in estimator.bank.positions], [])
        self._lag_columns = [estimator.bank.positions[name] for name in names]

    def warn_once(self, subject: str, notice: str, batch: Batch) -> None:
        if subject not in self.said:
            self.said.append(subject)
            batch.notices.append(Caution(notice))

    def plan(self, cells: Cells) -> Plan:
        plan = self._plan
        if plan is None or plan.version != self.fields.version or plan.names != cells.names:
            plan = self._plan = Plan(self.fields, cells.names, self.models.bank.positions)
        return plan

    def learn(self, cells: Cells, batch: Batch) -> None:
        start, span, grown = 0, len(cells), False
        while start < len(cells):
            window = cells.take(slice(start, start + span))
            faults, bare, teaching = self._screen(window, batch)
            news = self.plan(window).news(window) & teaching
            news[0] &= not grown
            sweeps = self._sweeps(window, faults, batch)
            if sweeps is not None and sweeps[0] > self.models.clock:
                self.models.sweep(int(sweeps[0]))
                continue
            if news[0]:
                grown = self._grow(window.take(slice(1)), batch)
                if not grown:
                    self._remember_last(window.take(slice(1)), {}, batch)
                start, span = start + (not grown), WINDOW_AFTER_CHANGE
                continue
            if sweeps is not None:
                news |= sweeps > self.models.clock
            if self.job.id and not self.join.has_waited:
                news[1:] |= self._will_wait(window, faults)[:-1]
            if news.any():
                stop = int(news.argmax())
                window, bare, teaching = window.take(slice(stop)), bare[:stop], teaching[:stop]
                faults = {row: fault for row, fault in faults.items() if row < stop}
            self._remember_last(window, faults, batch)
            self._run(window, faults, bare, teaching, batch)
            start, grown = start + len(window), False
            span = max(4 * len(window), WINDOW_AFTER_CHANGE)

    def features(self, cells: Cells) -> tuple[Floats, Ints]:
        """The features and slots of rows that have no faults. Nothing changes."""
        slots = self.models.keys.find(self.texts(cells, self.job.key).tolist())
        X = self.plan(cells).matrix(cells, slots, learn=False)
        self._fill_lags(X, np.full(len(cells), nan), slots, slice(None))
        return X, slots

    def texts(self, cells: Cells, name: str | None) -> Texts:
        return cells.texts[name] if name in cells.texts else np.full(len(cells), None, object)

    def _has(self, cells: Cells, name: str | None) -> Flags:
        return self.texts(cells, name) != None  # type: ignore[no-any-return]  # noqa: E711

    def _screen(self, cells: Cells, batch: Batch) -> tuple[Faults, Flags, Flags]:
        """The rows to reject, those that are only a label, and those that may shape the fields."""
        job, plan = self.job, self.plan(cells)
        teaching = ~np.isnan(cells.column(job.target))
        bare = np.zeros(len(cells), bool)
        keyless = ~self._has(cells, job.key) if job.key else bare
        if job.id:
            ids, named = self.texts(cells, job.id), self._has(cells, job.id)
            sent_as_label = batch.messages.topic[cells.source] == LABELS
            bare = sent_as_label | (
                teaching & named & (keyless | plan.bare(cells, self.join.has_waited))
            )
            faults = plan.faults(cells, bare)
            for row in np.flatnonzero(bare & ~(teaching & named)).tolist():
                detail = f"a label needs both {job.id!r} and {job.target!r}"
                faults.setdefault(row, ("malformed", detail))
            # An id goes out again with its prediction, which has to fit in a message.
            lengths = np.fromiter(map(len, ids[named]), np.int64)
            for row in np.flatnonzero(named)[lengths > LONGEST_KEY].tolist():
                faults.setdefault(row, ("limit", f"an id has over {LONGEST_KEY:,} characters"))
            teaching = (teaching | named) & ~bare
        else:
            faults = plan.faults(cells)
        for row in np.flatnonzero(keyless & ~bare).tolist():
            faults.setdefault(row, ("no_key", f"there is no key in {job.key!r}"))
        if job.weight:
            teaching &= cells.column(job.weight) != 0
        teaching[list(faults)] = False
        return faults, bare, teaching

    def _will_wait(self, cells: Cells, faults: Faults) -> Flags:
        """Events without a target. The first changes which of the later rows are labels."""
        waits: Flags = np.isnan(cells.column(self.job.target)) & self._has(cells, self.job.id)
        waits[list(faults)] = False
        return waits

    def _sweeps(self, cells: Cells, faults: Faults, batch: Batch) -> Ints | None:
        if not self.job.key_idle:
            return None
        rows, times = _without(faults, cells), np.zeros(len(cells), np.int64)
        timestamps = batch.messages.timestamp[cells.source[rows]]
        times[rows] = self.models.sweep_times(timestamps, self.texts(cells, self.job.key)[rows])
        return times

    def _remember_last(self, cells: Cells, faults: Faults, batch: Batch) -> None:
        if self.job.key_idle and len(faults) < len(cells):
            row = _without(faults, cells)[-1]
            time = int(batch.messages.timestamp[cells.source[row]])
            self.models.previous = time, self.texts(cells, self.job.key)[row]

    def _grow(self, row: Cells, batch: Batch) -> bool:
        """Change the fields as one row asks, or reject it and change nothing."""
        keys = self.texts(row, self.job.key).tolist() if self.job.key else []
        new_key = [key for key in keys if key not in self.models.keys.slots]
        try:
            growth = Growth(self.fields, row, self.models.bank.positions)
            self._add_features(growth.missing_so_far, growth.zero_so_far, new_key)
        except LimitError as error:
            if batch.stop_at_width and not self.tally.predicted:
                raise
            self._reject(row, {0: ("limit", str(error))}, batch)
            return False
        self.fields.accept(growth.changed)
        batch.notices += growth.notices
        return True

    def _add_features(self, missing: list[str], zero: list[str], key: Sequence[str] = ()) -> None:
        self.models.add_features(missing, zero, key)
        self.join.widen([nan] * len(missing) + [0.0] * len(zero))

    def _reject(self, cells: Cells, faults: Faults, batch: Batch) -> None:
        for row, (reason, detail) in sorted(faults.items()):
            where = "" if cells.place is None else f"row {cells.place[row]}: "
            batch.refuse(int(cells.source[row]), reason, where + detail)
            if reason == "limit":
                self.warn_once(detail[-20:], f"Rows are being rejected: {detail}.", batch)

    def _run(
        self, cells: Cells, faults: Faults, bare: Flags, teaching: Flags, batch: Batch
    ) -> None:
        """Predict and learn rows that change no field's type."""
        job, slots = self.job, None
        if job.key:
            slots = self._admit(cells, faults, bare, batch)
        if faults:
            self._reject(cells, faults, batch)
            kept = _without(faults, cells)
            cells, bare, teaching = cells.take(kept), bare[kept], teaching[kept]
            slots = None if slots is None else slots[kept]
        if not len(cells):
            return
        self.fields.count(cells, teaching)
        y = cells.column(job.target)
        w = np.nan_to_num(cells.column(job.weight), nan=1.0) if job.weight else None
        if job.id:
            cells, y, outputs = self._run_joined(cells, y, w, slots, bare, batch)
        else:
            X = self.plan(cells).matrix(cells, slots)
            self._fill_lags(X, y, slots, slice(None))
            outputs = self.models.run(X, y, w, slots)
            self._score(X, y, w, outputs, outputs, batch)
        self.tally.predicted += len(cells)
        self.tally.unlabelled += int(np.count_nonzero(np.isnan(y)))
        self.tally.missing_values += self.plan(cells).missing_values(cells)
        served = np.ascontiguousarray(outputs[:, : Output.UPPER + 1].T)
        batch.predictions.append(
            Predictions(
                batch.messages.partition[cells.source],
                batch.messages.offset[cells.source],
                served[Output.PREDICTION],
                served[Output.LOWER],
                served[Output.UPPER],
                y.copy(),
                self.texts(cells, job.key) if job.key else None,
                self.texts(cells, job.id) if job.id else None,
                cells.place,
            )
        )

    def _admit(self, cells: Cells, faults: Faults, bare: Flags, batch: Batch) -> Ints:
        keyed = ~bare
        keyed[list(faults)] = False
        rows, slots, refused = np.flatnonzero(keyed), np.zeros(len(cells), np.int64), Faults()
        keys, times = self.texts(cells, self.job.key), batch.messages.timestamp[cells.source]
        slots[rows], new = self.models.admit(keys[rows], times[rows], refused)
        faults |= {int(rows[at]): fault for at, fault in refused.items()}
        batch.new_keys += [str(self.models.keys.names[slot]) for slot in new.tolist()]
        # A key that came with a saved model counts once it is met, so in one engine only.
        self.tally.learned += int(self.models.notes[new, Note.LEARNED].sum())
        return slots

    def _run_joined(
        self,
        cells: Cells,
        y: Floats,
        w: Floats | None,
        slots: Ints | None,
        bare: Flags,
        batch: Batch,
    ) -> tuple[Cells, Floats, Floats]:
        """Learn each label with its event's features. Gives the events, targets and outputs."""
        join, notes = self.join, self.models.notes
        found = join.match(self.texts(cells, self.job.id), y, bare)
        events, earlier = cells.take(found.events), found.origins < 0
        here, origins = found.labels[~earlier], found.origins[~earlier]

        rows = np.zeros((len(cells), join.rows.shape[1]))
        rows[:, Held.WEIGHT] = 1.0 if w is None else w
        if slots is not None:
            rows[:, Held.SLOT], rows[:, Held.SERIAL] = slots, notes[slots, Note.SERIAL]
        X, served = rows[:, Held.FEATURES :], rows[:, Held.OUTPUTS : Held.FEATURES]
        X[found.events] = self.plan(events).matrix(
            events, None if slots is None else slots[found.events]
        )
        rows[found.labels[earlier]] = join.rows[-1 - found.origins[earlier]]
        rows[here] = rows[origins]
        every_slot = rows[:, Held.SLOT].astype(np.int64)

        used = np.zeros(len(cells), bool)
        used[found.events] = True
        used[found.labels] = (
            notes[every_slot[found.labels], Note.SERIAL] == rows[found.labels, Held.SERIAL]
        )
        orphans = len(found.labels) - int(np.count_nonzero(used[found.labels]))  # key evicted since
        join.outcomes["joined"] -= orphans
        join.outcomes["expired_events"] += orphans

        y = np.where(used, found.targets, nan)
        self._fill_lags(X, y, every_slot, found.events)
        X[here] = X[origins]
        X_used, w = X[used], rows[used, Held.WEIGHT]
        outputs = self.models.run(X_used, y[used], w, None if slots is None else every_slot[used])
        served[found.events] = outputs[np.cumsum(used)[found.events] - 1, :SERVED]
        served[here] = served[origins]
        join.hold(found.records, rows[found.waiting])
        self._score(X_used, y[used], w, served[used], outputs, batch)
        return events, y[found.events], served[found.events]

    def _fill_lags(self, X: Floats, y: Floats, slots: Ints | None, rows: Ints | slice) -> None:
        """Give these rows the targets known before each, and remember every target in `y`."""
        if self._lags:
            past = np.hstack([lags.expand(y, slots) for lags in self._lags])
            X[np.arange(len(X))[rows, None], self._lag_columns] = past[rows]

    def _score(
        self, X: Floats, y: Floats, w: Floats | None, served: Floats, outputs: Floats, batch: Batch
    ) -> None:
        tally, labelled = self.tally, ~np.isnan(y)
        tally.learned += int(np.count_nonzero(labelled if w is None else labelled & (w > 0)))
        tally.drifts += int(outputs[:, Output.DRIFT].sum())
        tally.spikes += int(outputs[:, Output.SPIKE].sum())
        # A prediction made before anything was learned has no baselines, and is not scored.
        scored = labelled & ~np.isnan(served[:, Output.MEAN_BASELINE])
        rows = slice(None) if scored.all() else scored
        if tally.scored < LEAK_CHECKS[-1] and "leak" not in self.said:
            names = self.models.bank.names
            if notice := self._leak_check.watch(X[rows], y[rows], tally.scored, names):
                self.warn_once("leak", notice, batch)
        tally.score(served[rows], y[rows])
