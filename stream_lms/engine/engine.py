"""The engine: batches in; predictions, rejects and state out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..basis.stored import PIPELINE
from ..errors import UserError
from ..estimators.base import LinearModel
from ..snapshots import Snapshot
from .batches import SKIPS, Messages, Outcome, Predictions, Reject, Rows
from .formats import Decoder
from .job import MESSAGE_KEY, Job
from .learner import Batch, Learner
from .overlap import Decoded
from .predictor import Predictor
from .reporting import hints
from .reporting.ranking import ranked
from .reporting.status import Status
from .state import exports, merging, migration
from .state.checkpoints import Checkpoints
from .state.models import Note, build
from .state.stored import stored_job
from .state.tally import SUMS
from .values import Cells, parents

PATIENCE = 1000  # events without the target before that is worth a notice


class Engine:
    """Learns a job's stream. Nothing that it computes depends on how the stream is batched."""

    _optional: Collection[str | None] = ()  # fields that new rows for a saved model may lack

    def __init__(
        self, job: Job, start: Snapshot | LinearModel | None = None, migrate: bool = False
    ) -> None:
        """`start` is a saved model, or an estimator that has learned nothing.

        With `migrate`, options that differ from a saved model's are applied, not refused.
        """
        if not isinstance(start, Snapshot):
            learner = Learner(Predictor(job, start or build(job)))
        elif start.meta.get("kind") == PIPELINE:
            raise UserError("A run cannot go on from a saved pipeline: give the run --basis.")
        else:
            start, waiting = merging.in_one_bank(start)
            learner = (migration.started if migrate else exports.started)(job, start, waiting)
            if "job" in start.meta:
                saved = stored_job(start.meta)
                self._optional = {saved.target, saved.weight, *saved.ignore}
        self._open(Checkpoints(job, learner))

    @classmethod
    def _of(cls, checkpoints: Checkpoints) -> Self:
        engine = cls.__new__(cls)
        engine._open(checkpoints)
        return engine

    @classmethod
    def restore(cls, job: Job | None, pages: Mapping[str, bytes]) -> Self:
        """The engine whose `changed_pages` add up to these. None takes the job that they hold."""
        return cls._of(Checkpoints.restore(job, pages))

    @classmethod
    def migrate(cls, job: Job, pages: Mapping[str, bytes]) -> tuple[Self, list[str]]:
        """The stored engine under other options, and what was kept. All its pages are new."""
        old = Checkpoints.restore(None, pages)
        learner, said = migration.migrated(old.learner, old.asked, job)
        return cls._of(Checkpoints(job, learner)), said

    def rolled_back(self, snapshot: Snapshot) -> Self:
        """An earlier `export`'s models with the present counts and waiting events, in new pages."""
        learner, asked = migration.rolled_back(self.learner, self.asked, snapshot)
        return self._of(Checkpoints(asked, learner))

    def _open(self, checkpoints: Checkpoints) -> None:
        self._checkpoints, self.learner = checkpoints, checkpoints.learner
        self.asked, self.job = checkpoints.asked, self.learner.job  # a saved model may add to it
        self.reader, self._notices = self.learner.predictor.reader, self.learner.notices
        self._decoder = Decoder(self.reader)
        self._first_fault: str | None = None
        self._spelling_checked = self.learner.tally.scored > 0

    def feed(self, messages: Messages) -> Outcome:
        batch = Batch(messages)
        parts = self._decoder.decode(messages, batch.refuse, self._notices.warn, self._skip)
        return self._learn(parts, batch)

    def _skip(self, kind: str) -> None:
        skipped = self.learner.tally.skipped
        skipped[kind] = skipped.get(kind, 0) + 1

    def feed_rows(self, rows: Rows) -> Outcome:
        if self.job.key_idle:
            raise UserError("--key-idle needs message times, which a file of rows does not have.")
        features = self.learner.featurizer.features
        features.sampled, features.date_orders = rows.kinds, rows.first
        batch = Batch(Messages.numbered(rows.offset), stop_at_width=True)
        self._warn_of_lost_columns(rows.table.column_names)
        parts = self.reader.from_table(rows.table, np.arange(len(rows.offset)))
        return self._learn(parts, batch, rows.rejects)

    def _warn_of_lost_columns(self, columns: Sequence[str]) -> None:
        """A saved model may know fields that this file does not have."""
        if self._optional and not self.learner.tally.predicted:
            present, known = set(columns), self.learner.featurizer.layout.in_use
            if lost := [name for name in known if present.isdisjoint([name, *parents(name)])]:
                self._notices.warn(
                    "lost columns",
                    f"The file lacks {hints.listing(lost)}, which the model will take as missing.",
                )

    def _learn(
        self, parts: Iterable[Cells], batch: Batch, unread: Sequence[Reject] = ()
    ) -> Outcome:
        batch.parts = Decoded(parts)
        for cells in batch.parts:
            self.learner.learn(cells, batch)
        self._look_for_misspellings()
        rejects = list(batch.rejects())
        if unread:
            rejects = sorted([*unread, *rejects], key=lambda reject: reject.offset)
        counts = self.learner.tally.rejected
        for reject in rejects:
            counts[reject.reason] = counts.get(reject.reason, 0) + 1
            if reject.reason != "malformed":
                self._first_fault = self._first_fault or reject.detail
        predictions = Predictions.joined(batch.predictions or [self._no_predictions()])
        return Outcome(predictions, rejects, self._notices.take(), batch.new_keys)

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

    def _look_for_misspellings(self) -> None:
        """Later messages may yet bring a field, so only a sure mistake stops the run."""
        met, target = self.reader.met, self.job.target
        if not met or self._spelling_checked:
            return
        self._spelling_checked = self.learner.tally.scored > 0
        for name, option in self._absent(met):
            if hints.respelling(name, met):
                raise UserError(hints.not_found(name, option, met))
            if name == target and self._awaits_targets(met):
                continue
            self._notices.warn(option + name, "So far, " + hints.not_found(name, option, met))

    def _awaits_targets(self, fields: Collection[str]) -> bool:
        """Events often come long before any target does."""
        tally = self.learner.tally
        early = tally.predicted < PATIENCE and not hints.is_slip(self.job.target, fields)
        return bool(self.job.id or tally.learned or early)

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

    def status(self, met_only: bool = False) -> Status:
        """`met_only` counts a saved model's keys, and their waiting events, once they are met."""
        return ranked(self.brief_status(met_only), self.learner.predictor)

    def brief_status(self, met_only: bool = False) -> Status:
        """Without effects and the worst keys."""
        learner, tally, models = self.learner, self.learner.tally, self.learner.models
        featurizer = learner.featurizer
        statuses, stages = models.statuses(featurizer.shown(), featurizer.layout.plain, met_only)
        squared, mean, previous, absolute = tally.sums
        return Status(
            learned=tally.learned,
            predicted=tally.predicted,
            unlabelled=tally.unlabelled,
            missing_values=tally.missing_values,
            spikes=tally.spikes,
            rejected=dict(tally.rejected),
            skipped=dict.fromkeys(SKIPS if self.job.envelope else (), 0) | tally.skipped,
            scored=tally.scored,
            squared_error=squared,
            absolute_error=absolute,
            far_errors=tally.far_errors,
            far_sums=dict(zip(SUMS, tally.far_sums, strict=True)),
            largest_errors=tuple(error for error in tally.largest if error),
            other_errors=tally.others,
            deviance=models.deviance,
            deviance_sums=dict(zip(("model", "mean"), tally.deviances, strict=True)),
            covered=tally.covered,
            baseline_squared_error={"mean": mean, "previous": previous},
            loss=tally.loss,
            drifts=tally.drifts,
            features=len(models.bank.positions),
            absent_fields=learner.featurizer.absent_fields(tally.lacking),
            keys=sum(stages.values()) if self.job.key else 0,
            keys_evicted=models.evicted,
            stages=stages,
            join_waiting=learner.join.waiting(met_only) if self.job.id else {},
            join_outcomes=dict(learner.join.outcomes) if self.job.id else {},
            models=statuses,
        )

    def keys(self) -> list[str]:
        """The live keys that this engine has had an event for."""
        models = self.learner.models
        met = np.flatnonzero(models.notes[:, Note.MET])
        return [str(models.keys.names[slot]) for slot in met.tolist()]

    def changed_pages(self) -> dict[str, bytes | None]:
        """What to write, or with None to delete, for stored pages to hold all that was fed."""
        return self._checkpoints.changed_pages()

    def export(self, waiting: bool = False) -> Snapshot:
        """A model file, with the events and labels that wait for each other if asked."""
        model = exports.export(self.learner.predictor)
        waits = waiting and self.job.id
        return exports.with_waiting(model, self.learner.join.export()) if waits else model

    @property
    def model(self) -> Any:
        """A copy of the model, as `load` would give it."""
        from .loaded.saved import opened

        return opened(self.export())
