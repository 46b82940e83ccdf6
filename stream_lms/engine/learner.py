"""Cells in, predictions out: everything that changes as many rows are learned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import nan

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import LimitError
from ..estimators.bank import Output
from ..estimators.keys import LONGEST_KEY
from .batches import LABELS, Messages, Predictions, Reject, Texts
from .labels.joining import SERVED, Held, Join
from .overlap import Decoded
from .predictor import Predictor
from .reporting.hints import LEAK_CHECKS, LeakCheck
from .schema import Faults, View
from .schema.column import Change
from .state.tally import Tally
from .values import Cells

WINDOW_AFTER_CHANGE = 32  # changes come in bursts, and each wastes the rest of a window
MOST_ENCODED = 2**22  # rows times features in a window, however far bases expand a field
FAR_VALUES = 8  # remembered, to notice one that repeats
INTERVAL = slice(Output.UPPER + 1)  # a prediction and its bounds


@dataclass(slots=True)
class Batch:
    """The messages being learned, and what has come of them so far."""

    messages: Messages
    predictions: list[Predictions] = field(default_factory=list)
    faults: list[tuple[int, str, str]] = field(default_factory=list)  # index, reason, detail
    new_keys: list[str] = field(default_factory=list)
    # A file that is too wide stops the run; one message that is cannot be allowed to.
    stop_at_width: bool = False
    parts: Decoded = field(default_factory=Decoded)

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
            key, headers = (
                messages.keys[index],
                messages.headers[index] if messages.headers else None,
            )
            yield Reject(topic, partition, offset, reason, detail, key, value, headers)
            previous = index


@dataclass(slots=True)
class Screened:
    """Rows that have been screened."""

    cells: Cells
    faults: Faults
    bare: Flags  # only a label
    teaching: Flags  # may shape the columns
    timed: Flags  # moves the idle clock

    def take(self, start: int, stop: int) -> Screened:
        if stop - start == len(self.cells):
            return self
        rows = slice(start, stop)
        faults = {row - start: fault for row, fault in self.faults.items() if start <= row < stop}
        flags = self.bare[rows], self.teaching[rows], self.timed[rows]
        return Screened(self.cells.take(rows), faults, *flags)


def _texts(cells: Cells, name: str | None) -> Texts:
    return cells.texts[name] if name in cells.texts else np.full(len(cells), None, object)


def _has(cells: Cells, name: str | None) -> Flags:
    return _texts(cells, name) != None  # type: ignore[no-any-return]  # noqa: E711


class Learner:
    """Works as if on one row at a time: a batch is cut wherever a row changes the rules."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.job, self.notices = predictor, predictor.job, predictor.notices
        self.featurizer, self.models = predictor.featurizer, predictor.models
        self.tally, self.join = Tally(), Join(self.models, self.featurizer.layout)
        self.featurizer.on_change = self.join.follow
        self._leak_check = LeakCheck()
        self._done = 0  # rows of the window in hand that have been learned or rejected

    def learn(self, cells: Cells, batch: Batch) -> None:
        start, span, singly = 0, len(cells), 0
        while start < len(cells):
            span = min(span, MOST_ENCODED // (self.featurizer.layout.width + 1) + 1)
            window = cells.take(slice(start, start + (1 if start < singly else span)))
            self._done = 0
            try:
                self._step(window, batch)
            except Exception as error:  # or the same message would end every restart too
                too_wide = batch.stop_at_width and isinstance(error, LimitError)
                if too_wide or isinstance(error, MemoryError):
                    raise
                if len(window) > 1:
                    singly = start + len(window)
                elif not self._done:
                    self._reject(window, {0: ("failed", f"learning it raised {error!r}")}, batch)
                    self._done = 1
                self._recover()
            start += self._done
            span = max(4 * self._done, WINDOW_AFTER_CHANGE)

    def _recover(self) -> None:
        self.featurizer.commit()
        self.models.heal(np.arange(self.models.bank.slots))

    def _step(self, cells: Cells, batch: Batch) -> None:
        """Learn the first rows, at least one."""
        window = self._screen(cells, batch)
        view = self.featurizer.view(window.cells)
        stop, changes = self.featurizer.scan(view, window.teaching)
        if stop:
            self._run(window.take(0, stop), view, batch)
        if changes:
            self._change(window.take(stop, stop + 1), changes, batch)

    def _screen(self, cells: Cells, batch: Batch) -> Screened:
        """The first rows, up to one that changes how later ones are screened."""
        job, y = self.job, cells.column(self.job.target)
        teaching, bare, stop = y == y, np.zeros(len(cells), bool), len(cells)
        keyless = ~_has(cells, job.key) if job.key else bare
        if job.id:
            ids, named = _texts(cells, job.id), _has(cells, job.id)
            sent_as_label = batch.messages.topic[cells.source] == LABELS
            bare = sent_as_label | (teaching & named & (keyless | self._featureless(cells)))
            faults = self.featurizer.faults(cells, bare)
            for row in np.flatnonzero(bare & ~(teaching & named)).tolist():
                detail = f"a label needs both {job.id!r} and {job.target!r}"
                faults.setdefault(row, ("malformed", detail))
            # An id goes out again with its prediction, which has to fit in a message.
            lengths = np.fromiter(map(len, ids[named]), np.int64)
            for row in np.flatnonzero(named)[lengths > LONGEST_KEY].tolist():
                faults.setdefault(row, ("limit", f"an id has over {LONGEST_KEY:,} characters"))
            if not self.join.has_waited and (waits := named & ~teaching).any():
                stop = int(waits.argmax()) + 1
            teaching = (teaching | named) & ~bare
        else:
            faults = self.featurizer.faults(cells)
        for row in np.flatnonzero(keyless & ~bare).tolist():
            faults.setdefault(row, ("no_key", f"there is no key in {job.key!r}"))
        timed = np.ones(len(cells), bool)
        timed[list(faults)] = False
        if job.key_idle:
            stop = min(stop, self._sweep(cells, np.flatnonzero(timed), batch))
        if job.key:
            events = np.flatnonzero((timed & ~bare)[:stop])
            faults |= self.models.refusals(_texts(cells, job.key), events)
        if job.weight:
            teaching &= cells.column(job.weight) != 0
        teaching[list(faults)] = False
        return Screened(cells, faults, bare, teaching, timed).take(0, stop)

    def _featureless(self, cells: Cells) -> Flags:
        """The rows with too few features to be events.

        Once labels are known to come late, one may bring fields of its own, and one of the events'.
        """
        in_use, late = self.featurizer.layout.in_use, self.join.has_waited
        inputs = [name not in self.featurizer.roles for name in cells.names]
        if late and in_use:
            inputs = [name in in_use for name in cells.names]
        counts = cells.filled()[np.array(inputs, bool)].sum(axis=0)
        return counts <= (late and len(in_use) > 2)  # type: ignore[no-any-return]

    def _sweep(self, cells: Cells, rows: Ints, batch: Batch) -> int:
        """Evict what is idle at the first row, and give the next row at which time moves on."""
        models = self.models
        elapsed, _ = models.times(batch.messages.timestamp[cells.source[rows]], commit=False)
        if len(rows) and rows[0] == 0 and elapsed[0] > models.swept:
            self.join.orphan(models.sweep(int(elapsed[0])))
        later = rows[elapsed > models.swept]
        return int(later[0]) if len(later) else len(cells)

    def _change(self, row: Screened, changes: list[Change], batch: Batch) -> None:
        """A row that changes the columns is predicted as any copy of the model would predict it."""
        # With a horizon, a labelled row is predicted by an earlier model, which only `run` has.
        served = None if (self.job.horizon or 1) > 1 else self.predictor.predict(row.cells, SERVED)
        try:
            self.featurizer.apply(changes)
        except LimitError as error:
            if batch.stop_at_width:
                raise
            row.faults[0], row.teaching[0] = ("limit", str(error)), False
        self._run(row, None, batch, served)

    def _reject(self, cells: Cells, faults: Faults, batch: Batch) -> None:
        for row, (reason, detail) in sorted(faults.items()):
            where = "" if cells.place is None else f"row {cells.place[row]}: "
            batch.refuse(int(cells.source[row]), reason, where + detail)
            if reason in ("limit", "failed"):
                self.notices.warn(detail[-20:], f"Rows are being rejected: {detail}.")

    def _run(
        self, window: Screened, view: View | None, batch: Batch, served: Floats | None = None
    ) -> None:
        """Predict and learn rows under the columns as they are. `view` may be of more rows."""
        job, cells, bare, teaching = self.job, window.cells, window.bare, window.teaching
        stamps = np.zeros(len(cells), np.int64) if job.key_idle else None
        if stamps is not None:
            timestamps = batch.messages.timestamp[cells.source[window.timed]]
            stamps[window.timed] = self.models.times(timestamps, commit=True)[1]
        if window.faults:
            kept = np.delete(np.arange(len(cells)), list(window.faults))
            cells, bare, teaching = cells.take(kept), bare[kept], teaching[kept]
            stamps = None if stamps is None else stamps[kept]
        if len(cells):
            if view is None or view.cells is not cells:
                view = self.featurizer.view(cells)
            slots = self._admit(cells, bare, stamps) if job.key else None
            w = np.nan_to_num(cells.column(job.weight), nan=1.0) if job.weight else None
            if job.id:
                self._run_joined(view, w, slots, bare, batch, served)
            else:
                self._run_labelled(view, w, slots, batch, served)
        self._reject(window.cells, window.faults, batch)
        self._done += len(window.cells)
        if view is not None and len(cells):
            self.featurizer.count_rows(view, teaching, self.tally.lacking)

    def _admit(self, cells: Cells, bare: Flags, stamps: Ints | None) -> Ints:
        slots, events = np.zeros(len(cells), np.int64), ~bare
        keys = _texts(cells, self.job.key)[events]
        slots[events] = self.models.admit(keys, None if stamps is None else stamps[events])
        return slots

    def _meet(self, slots: Ints | None, batch: Batch) -> None:
        """A key that came with a saved model counts once it is met, so in one engine only."""
        if slots is not None:
            new = self.models.meet(slots)
            batch.new_keys += [str(self.models.keys.names[slot]) for slot in new.tolist()]
            self.tally.learned += int(self.models.learned[new].sum())

    def _run_labelled(
        self, view: View, w: Floats | None, slots: Ints | None, batch: Batch, first: Floats | None
    ) -> None:
        layout, y = self.featurizer.layout, view.cells.column(self.job.target)
        X = layout.encode(view, slots, learn=True)
        self.featurizer.fill_lags(X, y, slots, slice(None))
        self._meet(slots, batch)
        with batch.parts.meanwhile(len(y)) as start:
            outputs = self.models.run(layout, X, y, w, slots, len(Output), on_start=start)
        if first is not None:
            outputs[:, INTERVAL] = first[:, INTERVAL]
        self._score(X, y, w, outputs, outputs)
        self._publish(view, y, outputs, batch)

    def _run_joined(
        self,
        view: View,
        w: Floats | None,
        slots: Ints | None,
        bare: Flags,
        batch: Batch,
        first: Floats | None,
    ) -> None:
        """Learn each label with its event's features, and with what the model remembered then."""
        join, layout, cells = self.join, self.featurizer.layout, view.cells
        found = join.match(_texts(cells, self.job.id), cells.column(self.job.target), bare)
        if len(found.events) < len(cells):
            view = self.featurizer.view(cells.take(found.events))
        earlier = found.origins < 0
        here, origins = found.labels[~earlier], found.origins[~earlier]

        rows = np.zeros((len(cells), join.rows.shape[1]))
        rows[:, Held.WEIGHT] = 1.0 if w is None else w
        rows[:, Held.SLOT] = 0 if slots is None else slots
        X, served = rows[:, join.encoded :], rows[:, Held.OUTPUTS : Held.MEMO]
        X[found.events] = layout.encode(view, None if slots is None else slots[found.events], True)
        rows[found.labels[earlier]] = join.rows[-1 - found.origins[earlier]]
        rows[here] = rows[origins]
        every_slot = rows[:, Held.SLOT].astype(np.int64)

        used = np.zeros(len(cells), bool)
        used[found.events] = used[found.labels] = True
        orphans = int(np.count_nonzero(every_slot < 0))  # their keys were evicted since
        used &= every_slot >= 0
        join.outcomes["joined"] -= orphans
        join.outcomes["expired_events"] += orphans

        y = np.where(used, found.targets, nan)
        self.featurizer.fill_lags(X, y, np.maximum(every_slot, 0), found.events)
        X[here] = X[origins]
        tickets = np.arange(len(cells))
        tickets[found.events[~np.isnan(y[found.events])]] = -1
        tickets[here] = origins
        memos = rows[:, Held.MEMO : join.encoded].copy()
        X_used, y_used, w = X[used], y[used], rows[used, Held.WEIGHT]
        if slots is not None:
            named = np.column_stack([slots, every_slot * used])  # a label may name another key
            self._meet(named[named > 0], batch)
            slots = every_slot[used]
        with batch.parts.meanwhile(len(y_used)) as start:
            outputs = self.models.run(
                layout, X_used, y_used, w, slots, len(Output), memos, tickets[used], start
            )
        rows[:, Held.MEMO : join.encoded] = memos
        served[found.events] = outputs[np.cumsum(used)[found.events] - 1, :SERVED]
        if first is not None:
            served[found.events, INTERVAL] = first[:, INTERVAL]
        served[here] = served[origins]
        join.hold(found.records, rows[found.waiting])
        self._score(X_used, y_used, w, served[used], outputs)
        self._publish(view, y[found.events], served[found.events], batch)

    def _publish(self, view: View, y: Floats, outputs: Floats, batch: Batch) -> None:
        job, cells = self.job, view.cells
        self.tally.predicted += len(cells)
        self.tally.unlabelled += int(np.count_nonzero(np.isnan(y)))
        self.tally.missing_values += self.featurizer.layout.missing_values(view)
        served = np.ascontiguousarray(outputs[:, INTERVAL].T)
        batch.predictions.append(
            Predictions(
                batch.messages.partition[cells.source],
                batch.messages.offset[cells.source],
                served[Output.PREDICTION],
                served[Output.LOWER],
                served[Output.UPPER],
                y.copy(),
                _texts(cells, job.key) if job.key else None,
                _texts(cells, job.id) if job.id else None,
                cells.place,
            )
        )

    def _score(
        self, X: Floats, y: Floats, w: Floats | None, served: Floats, outputs: Floats
    ) -> None:
        tally, labelled, names = self.tally, ~np.isnan(y), self.featurizer.layout.names
        tally.learned += int(np.count_nonzero(labelled if w is None else labelled & (w > 0)))
        tally.drifts += int(outputs[:, Output.DRIFT].sum())
        tally.spikes += int(outputs[:, Output.SPIKE].sum())
        for row in np.flatnonzero(outputs[:, Output.FAR]).tolist():
            self._note_far_value(int(outputs[row, Output.FAR]), X[row], y[row])
        # A prediction made before anything was learned has no baselines, and is not scored.
        scored = labelled & ~np.isnan(served[:, Output.MEAN_BASELINE])
        rows = slice(None) if scored.all() else scored
        if tally.scored < LEAK_CHECKS[-1] and "leak" not in self.notices.said:
            X = X[rows, : len(names)]
            if notice := self._leak_check.watch(X, y[rows], tally.scored, names):
                self.notices.warn("leak", notice)
        tally.score(served[rows], y[rows], self.models.deviance)

    def _note_far_value(self, far: int, x: Floats, y: float) -> None:
        """A sensor's code for "no reading" is far from its values, and always the same."""
        layout, name, value = self.featurizer.layout, self.job.target, float(y)
        if far > 0:
            at = layout.positions.index(far - 1) if far - 1 in layout.positions else None
            if at is None or layout.names[at] not in layout.plain:
                return
            name, value = str(layout.names[at]), float(x[at])
        # A flag or a rare event repeats too, and so does a small reading from a coarse sensor.
        if value in (0.0, 1.0) or not (value.is_integer() or abs(value) >= 99):
            return
        if (name, value) in self.tally.far_values:
            self.notices.warn(
                "marker " + name,
                f"{name!r} has been exactly {value:.15g} more than once, far from its other "
                f"values. If that means missing, say so with --missing={value:.15g}.",
            )
        else:
            self.tally.far_values = [*self.tally.far_values, (name, value)][-FAR_VALUES:]
