"""The engine: batches in; predictions, rejects and state out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..errors import UserError
from ..snapshots import Snapshot
from . import hints, storage
from .batches import Messages, Outcome, Predictions, Reject, Rows
from .cells import Cells, as_texts
from .decoding import Decoder
from .fields import listing
from .job import MESSAGE_KEY, Job
from .learner import Batch, Learner
from .models import Note, build
from .pages import Pages
from .reading import Reader, parents
from .status import Status
from .tally import SUMS

PATIENCE = 1000  # events without the target before that is worth a notice


class Engine:
    """Learns a job's stream. Nothing that it computes depends on how the stream is batched."""

    _optional: Collection[str | None] = ()  # fields that new rows for a saved model may lack

    def __init__(self, job: Job, start: Snapshot | None = None) -> None:
        learner = Learner(job, build(job)) if start is None else storage.started(job, start)
        self._open(storage.Checkpoints(job, learner, Pages({})))
        if start is not None and "job" in start.meta:
            saved = storage.stored_job(start.meta)
            self._optional = {saved.target, saved.weight, *saved.ignore}

    @classmethod
    def restore(cls, job: Job | None, pages: Mapping[str, bytes]) -> Self:
        """The engine whose `changed_pages` add up to these. None takes the job that they hold."""
        engine = cls.__new__(cls)
        engine._open(storage.Checkpoints.restore(job, pages))
        return engine

    def _open(self, checkpoints: storage.Checkpoints) -> None:
        self._checkpoints, self.learner = checkpoints, checkpoints.learner
        self.job = self.learner.job  # with what a saved model added to the one asked for
        self.reader = Reader(self.job, self.learner.fields.kind)
        self._decoder = Decoder(self.reader)
        self._first_fault: str | None = None
        self._spelling_checked = self.learner.tally.scored > 0

    def feed(self, messages: Messages) -> Outcome:
        batch = Batch(messages)
        parts: Iterable[Cells] = self._decoder.decode(messages.values, batch.refuse)
        if MESSAGE_KEY in self.reader.text_fields:
            keys = as_texts([(k or b"").decode(errors="backslashreplace") for k in messages.keys])
            parts = (replace(c, texts=c.texts | {MESSAGE_KEY: keys[c.source]}) for c in parts)
        return self._learn(parts, batch)

    def feed_rows(self, rows: Rows) -> Outcome:
        if self.job.key_idle:
            raise UserError("--key-idle needs message times, which a file of rows does not have.")
        self.learner.fields.expect(rows.kinds)
        batch = Batch(Messages.numbered(rows.offset), stop_at_width=True)
        self._warn_of_lost_columns(rows.table.column_names, batch)
        parts = self.reader.from_table(rows.table, np.arange(len(rows.offset)))
        return self._learn(parts, batch, rows.rejects)

    def _warn_of_lost_columns(self, columns: Sequence[str], batch: Batch) -> None:
        """A saved model may know fields that this file does not have."""
        if self._optional and not self.learner.tally.predicted:
            present = set(columns)
            lost = [
                name
                for name, known in self.learner.fields.known.items()
                if known.kind != "left out" and {name, *parents(name)}.isdisjoint(present)
            ]
            if lost:
                notice = f"The file lacks {listing(lost)}, which the model will take as missing."
                self.learner.warn_once("lost columns", notice, batch)

    def _learn(
        self, parts: Iterable[Cells], batch: Batch, unread: Sequence[Reject] = ()
    ) -> Outcome:
        for cells in parts:
            self.learner.learn(cells, batch)
        self._look_for_misspellings(batch)
        rejects = list(batch.rejects())
        if unread:
            rejects = sorted([*unread, *rejects], key=lambda reject: reject.offset)
        counts = self.learner.tally.rejected
        for reject in rejects:
            counts[reject.reason] = counts.get(reject.reason, 0) + 1
            if reject.reason != "malformed":
                self._first_fault = self._first_fault or reject.detail
        predictions = Predictions.joined(batch.predictions or [self._no_predictions()])
        return Outcome(predictions, rejects, batch.notices, batch.new_keys)

    def _no_predictions(self) -> Predictions:
        ints, floats, texts = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, object)
        key, id_ = (texts if name else None for name in (self.job.key, self.job.id))
        return Predictions(ints, ints, floats, floats, floats, floats, key, id_)

    def _absent(self, fields: Collection[str]) -> list[tuple[str, str]]:
        """The fields that options name and that are neither among these nor hold any."""
        above = {parent for name in fields for parent in parents(name)}
        return [
            (name, option)
            for name, option in hints.named_fields(self.job)
            if name not in fields and name not in above
            if name not in self._optional or hints.respelling(name, fields)
        ]

    def check_fields(self, fields: Collection[str]) -> None:
        """Given every field that there will be, refuse an option that names another."""
        if MESSAGE_KEY in self.reader.text_fields and MESSAGE_KEY not in fields:
            raise UserError(
                f"{MESSAGE_KEY} is the message key, which a file of rows does not have."
            )
        for name, option in self._absent(fields):
            if not any(parent in fields for parent in parents(name)):
                raise UserError(hints.not_found(name, option, fields))

    def _look_for_misspellings(self, batch: Batch) -> None:
        """Later messages may yet bring a field, so only a sure mistake stops the run."""
        learner, met, target = self.learner, self.reader.met, self.job.target
        if not met or self._spelling_checked:
            return
        self._spelling_checked = learner.tally.scored > 0
        for name, option in self._absent(met):
            if hints.respelling(name, met):
                raise UserError(hints.not_found(name, option, met))
            # Events often come long before any target does.
            awaited = self.job.id or learner.tally.learned or learner.tally.predicted < PATIENCE
            if option + name in learner.said or (
                name == target and awaited and not hints.closest(name, met)
            ):
                continue
            learner.warn_once(option + name, "So far, " + hints.not_found(name, option, met), batch)

    def finish(self) -> None:
        """Raise if the stream has ended and a mistake kept all of it from being learned."""
        job, tally, met = self.job, self.learner.tally, self.reader.met
        if tally.learned or tally.scored or not met:
            return
        for name, option in self._absent(met):
            if option == "--key" or (option == "--target" and not job.id):
                raise UserError(hints.not_found(name, option, met))
        if self._first_fault and not tally.predicted:
            raise UserError(f"Every row was rejected; the first because {self._first_fault}.")
        if tally.predicted and not job.id and job.target not in self._optional:
            why = f" The first was rejected because {self._first_fault}." * bool(self._first_fault)
            raise UserError(f"No row had a number in {job.target!r}, so nothing was learned.{why}")

    def status(self) -> Status:
        learner, tally, models = self.learner, self.learner.tally, self.learner.models
        retired = learner.fields.retired()
        statuses, stages = models.statuses(retired)
        squared, mean, previous, absolute = tally.sums
        return Status(
            learned=tally.learned,
            predicted=tally.predicted,
            unlabelled=tally.unlabelled,
            missing_values=tally.missing_values,
            spikes=tally.spikes,
            rejected=dict(tally.rejected),
            scored=tally.scored,
            squared_error=squared,
            absolute_error=absolute,
            far_errors=tally.far_errors,
            far_sums=dict(zip(SUMS, tally.far_sums, strict=True)),
            largest_errors=tuple(error for error in tally.largest if error),
            other_errors=tally.others,
            covered=tally.covered,
            baseline_squared_error={"mean": mean, "previous": previous},
            loss=tally.loss,
            drifts=tally.drifts,
            features=len(models.bank.names) - len(retired),
            keys=len(models.keys.slots),
            keys_evicted=models.evicted,
            stages=stages,
            join_waiting=learner.join.waiting() if self.job.id else {},
            join_outcomes=dict(learner.join.outcomes) if self.job.id else {},
            models=statuses,
        )

    def keys(self) -> list[str]:
        """The live keys that this engine has had an event for."""
        models = self.learner.models
        met = np.flatnonzero(models.notes[:, Note.SERIAL])
        return [str(models.keys.names[slot]) for slot in met.tolist()]

    def changed_pages(self) -> dict[str, bytes | None]:
        """What to write, or with None to delete, for stored pages to hold all that was fed."""
        return self._checkpoints.changed_pages()

    def export(self) -> Snapshot:
        return storage.export(self.learner)

    @property
    def model(self) -> Any:
        """A copy of the model, as `load` would give it."""
        from .saved import opened

        return opened(self.export())
