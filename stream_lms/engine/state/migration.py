"""A running model under other options, or as it was earlier. What waits for a label goes along."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ...errors import UserError
from ...estimators.base import LinearModel, restore
from ...snapshots import Snapshot
from ..job import LIMITS, MODEL_PARAMETERS, Job, flag
from ..learner import Learner
from ..reporting.hints import listing
from . import exports
from .exports import export, opened
from .models import Note, build
from .pages import grown
from .stored import same, shown, stored_job


def _changes(before: Job, now: Job) -> dict[str, Any]:
    options: dict[str, Any] = msgspec.structs.asdict(now)
    return {name: new for name, new in options.items() if not same(getattr(before, name), new)}


def migrated(old: Learner, before: Job, asked: Job) -> tuple[Learner, list[str]]:
    """Apply the options that differ from those asked `before`. Says what was kept."""
    changes = _changes(before, asked)
    job = msgspec.structs.replace(old.job, **changes)
    changes = _changes(old.job, job)
    for name in changes.keys() & {"target", "key"}:
        raise UserError(f"A model cannot change its {flag(name)}: that is another model.")
    said = [
        f"{flag(name)} was {shown(getattr(old.job, name))} and is now {shown(value)}."
        for name, value in changes.items()
    ]
    snapshot = export(old.predictor)
    estimator = None
    if changes.keys() & {"model", *MODEL_PARAMETERS}:
        estimator = _refitted(restore(snapshot), job, changes)
    if "model" in changes:
        said.append(
            "The new rule starts from the old weights, and learns its own steps and bounds."
        )
    new = Learner(opened(job, _for_bases(snapshot, old.job, job), estimator))
    had = dict.fromkeys(old.models.bank.positions)
    dropped = new.featurizer.conform()
    rebased = [
        f for f in {**old.job.basis, **job.basis} if old.job.basis.get(f) != job.basis.get(f)
    ]
    new.featurizer.rebase(rebased)
    if dropped:
        said.append(f"Dropped what was learned from {listing(c.field for c in dropped)}.")
    if rebased:
        said.append(f"The bases of {listing(rebased)} start afresh.")
    kept = sum(name in new.models.bank.positions for name in had)
    keys = f" for each of {len(new.models.keys.slots):,} keys" * bool(job.key)
    said.append(f"Kept {kept:,} of {len(had):,} weights{keys}, and the counts.")
    waiting = sum(old.join.waiting().values())
    _carry_over(old, new, same_model=estimator is None, waiting="id" not in changes)
    if waiting:
        verb = "Dropped" if "id" in changes else "Kept"
        said.append(f"{verb} the {waiting:,} events and labels that wait for each other.")
    return new, said


def started(asked: Job, snapshot: Snapshot, waiting: Sequence[Snapshot]) -> Learner:
    """`exports.started`, and then the options that were asked for. Notices say what was kept."""
    saved, job = exports.inherit(asked, snapshot.meta)
    if job.model == saved.model:
        job = msgspec.structs.replace(job, **saved.parameters() | job.parameters())
    learner, said = migrated(exports.started(saved, snapshot, waiting), saved, job)
    learner.join.disown()
    for sentence in said:
        learner.notices.say("migrated " + sentence, sentence)
    return learner


def _refitted(old: LinearModel, job: Job, changes: dict[str, Any]) -> LinearModel:
    """An estimator with the job's parameters, and all that it can use of the old one."""
    new = build(job)
    if type(new) is type(old):  # it may have come from a file, with parameters of its own
        changed = {name: value for name, value in new._get_params().items() if name in changes}
        new = old.clone(changed)
    bank, slots = new.bank, np.arange(old.bank.slots)
    bank.add_features(old.bank.block)
    bank.add_features(old.bank.names[len(old.bank.block) :], sparse=True)
    bank.add_slots(len(slots))  # with one slot only, `start_from` would forget the features
    if type(new) is type(old):
        bank.take(old.bank, slots, slots)
    else:
        for slot in slots.tolist():
            model = old.at(slot)
            new.at(slot).start_from(model.weights, model.intercept * new.fit_intercept)
    return restore(Snapshot(new.snapshot().meta, {"state": bank.state[:-1]}))


def _for_bases(snapshot: Snapshot, before: Job, job: Job) -> Snapshot:
    """The export with the state of only those bases that stay, under their new numbers."""

    def specs(job: Job) -> list[tuple[str, str, int]]:
        fields = sorted(job.basis.items())
        return [(field, spec, at) for field, spec in fields for at in range(spec.count("+") + 1)]

    arrays = {name: a for name, a in snapshot.arrays.items() if not name.startswith("basis")}
    had = {spec: snapshot.arrays[f"basis{at}"] for at, spec in enumerate(specs(before))}
    arrays |= {f"basis{at}": had[spec] for at, spec in enumerate(specs(job)) if spec in had}
    return Snapshot(snapshot.meta, arrays)


def rolled_back(current: Learner, asked: Job, snapshot: Snapshot) -> tuple[Learner, Job]:
    """The snapshot's models with the present counts. Also gives the job as it was asked then."""
    then = stored_job(snapshot.meta)
    changes = {name: v for name, v in _changes(current.job, then).items() if name not in LIMITS}
    new = Learner(opened(msgspec.structs.replace(current.job, **changes), snapshot))
    new.featurizer.conform()
    _carry_over(current, new, same_model=False, waiting="id" not in changes)
    return new, msgspec.structs.replace(asked, **changes)


def _carry_over(old: Learner, new: Learner, same_model: bool, waiting: bool) -> None:
    new.tally, new.notices.said = copy.deepcopy(old.tally), old.notices.said | new.notices.said
    if new.models.deviance != old.models.deviance:
        raise UserError("A model cannot change what its --loss predicts: that is another model.")
    new.join.outcomes |= old.join.outcomes
    if waiting:
        new.join.absorb(old.join.export(), new.featurizer.layout, same_model)
    before, models = old.models, new.models
    models.clock, models.swept, models.evicted = before.clock.copy(), before.swept, before.evicted
    theirs = np.fromiter(before.keys.slots.values(), np.int64)
    mine = np.fromiter(map(models.slot_for, before.keys.slots), np.int64)
    models.notes = grown(models.notes, models.bank.slots)
    models.notes[:, Note.LAST_EVENT] = models.swept
    models.notes[mine] = before.notes[theirs]
    models.touch_all()
