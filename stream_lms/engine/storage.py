"""A learner as checkpoint pages, and as a model file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from .. import snapshots
from ..errors import SnapshotError, UserError
from ..estimators.base import restore
from ..snapshots import Snapshot
from .fields import Field
from .job import LIMITS, Job, SettingsDiffer, flag
from .learner import Learner
from .models import KINDS, Note
from .pages import Pages
from .tally import Tally

SHARDS = "shards"  # the kind of a file that holds several engines' models side by side
# A saved model gives these to a job that leaves them out, and the first few must not differ.
_BINDING = ("target", "model", "key", "types", "basis")
_INHERITED = (*_BINDING, "features", "ignore", "missing", "time_format", "weight", "id")


def _stored(value: Any, kind: type) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise SnapshotError(f"the stored state is from a newer release: {error}") from None


def stored_job(meta: Mapping[str, Any]) -> Job:
    return _stored(meta["job"], Job)  # type: ignore[no-any-return]


def stored_fields(meta: Mapping[str, Any]) -> dict[str, Field]:
    """A model saved from Python has none: each of its features is a plain number."""
    if "fields" not in meta:
        return {str(name): Field("number", value=name) for name in meta["names"]}
    return _stored(meta["fields"], dict[str, Field])  # type: ignore[no-any-return]


def _refuse_differences(whose: str, stored: Mapping[str, Any], job: Job) -> None:
    def shown(value: Any) -> str:
        return "not set" if value in (None, (), {}) else repr(value)

    def agrees(name: str, before: Any, now: Any) -> bool:
        if name == "types":  # a field that was misjudged can be made a category
            return bool(now == dict.fromkeys(now, "category") | before)
        return bool(set(before) == set(now) if isinstance(before, tuple) else before == now)

    differences = [
        f"{flag(name)} was {shown(value)} and is now {shown(getattr(job, name))}"
        for name, value in stored.items()
        if not agrees(name, value, getattr(job, name))
    ]
    if differences:
        raise SettingsDiffer(f"The settings differ from {whose}: {'; '.join(differences)}.")


class Checkpoints:
    """`settings` changes when a field does, `totals` at every batch; the rest are journals."""

    def __init__(self, asked: Job, learner: Learner, pages: Pages) -> None:
        self.asked, self.learner, self._pages = asked, learner, pages
        self._written: dict[str, bytes] = {}

    def changed_pages(self) -> dict[str, bytes | None]:
        learner, models, join = self.learner, self.learner.models, self.learner.join
        models.flush(self._pages)
        join.flush(self._pages)
        settings = _description(learner) | {
            "asked": msgspec.to_builtins(self.asked),
            "slot_size": models.bank.state.shape[1],
            "blanks": join.blanks,
        }
        totals = {
            "tally": learner.tally,
            "said": learner.said,
            "join": join.outcomes,
            "models": [models.bank.slots, models.clock, models.serial, models.evicted],
            "has_waited": join.has_waited,
            "previous": models.previous,
            "seals": [models.journal.seal, join.journal.seal],
        }
        for name, meta in (("settings", settings), ("totals", totals)):
            data = snapshots.encode(Snapshot(meta))
            if data != self._written.get(name):
                self._pages.write(name, data)
                self._written[name] = data
        return self._pages.changes()

    @classmethod
    def restore(cls, asked: Job | None, stored: Mapping[str, bytes]) -> Checkpoints:
        pages = Pages(stored)
        settings, totals = (pages.read(name, stored).meta for name in ("settings", "totals"))
        before = _stored(settings["asked"], Job)
        asked = asked or before
        fixed = {
            name: getattr(before, name) for name in Job.__struct_fields__ if name not in LIMITS
        }
        _refuse_differences("the stored model's", fixed, asked)
        limits = {name: getattr(asked, name) for name in LIMITS}
        job = stored_job(settings)
        job = msgspec.structs.replace(job, types=job.types | asked.types, **limits)

        blank = {"state": np.zeros((1, settings["slot_size"]))}
        estimator = restore(Snapshot(settings, blank))
        estimator.max_features = job.max_features or estimator.max_features
        learner = Learner(job, estimator)
        models, join = learner.models, learner.join
        learner.fields.resume(stored_fields(settings))
        learner.tally, learner.said = _stored(totals["tally"], Tally), totals["said"]
        join.outcomes, join.blanks = totals["join"], settings["blanks"]
        join.has_waited = totals.get("has_waited", True)
        slots, clock, models.serial, models.evicted = totals["models"]
        models.previous = tuple(totals.get("previous", models.previous))
        models.clock = clock if job.key_idle else 0
        try:
            models.restore(models.journal.replay(pages, stored, totals["seals"][0]), slots)
        except IndexError:
            raise SnapshotError("the stored state's pages are of different checkpoints") from None
        join.restore(join.journal.replay(pages, stored, totals["seals"][1]))
        return cls(asked, learner, pages)


def _description(learner: Learner) -> dict[str, Any]:
    described = {"job": learner.job, "fields": learner.fields.known}
    return learner.models.estimator.snapshot().meta | msgspec.to_builtins(described)  # type: ignore[no-any-return]


def export(learner: Learner) -> Snapshot:
    """The models and how fields become their features. Equal models give equal bytes."""
    job, models, meta = learner.job, learner.models, _description(learner)
    keys = sorted(models.keys.slots)
    arrays = models.arrays(np.array([0, *map(models.keys.slots.__getitem__, keys)], np.int64))
    arrays["notes"][:, [Note.SERIAL, Note.LAST_EVENT]] = 0
    if job.key:
        limits = {"max_keys": job.max_keys, "max_memory": job.max_memory}
        meta["keyed"] = {"key": job.key, "keys": [None, *keys], **limits}
    return Snapshot(meta, arrays)


def started(asked: Job, snapshot: Snapshot) -> Learner:
    """A learner that goes on from a model file."""
    meta = snapshot.meta
    if meta.get("kind") == SHARDS:
        raise UserError(
            "This model was exported from partitions that had different features, so it can "
            "predict and learn in Python but cannot start a run."
        )
    estimator = restore(snapshot)
    job = _inherit(asked, meta)
    for name, value in job.parameters().items():
        if name not in meta["parameters"] or name not in estimator._mutable_attributes:
            _refuse_differences("the saved model's", {name: meta["parameters"].get(name)}, job)
        else:
            setattr(estimator, name, value)
    learner = Learner(job, estimator)
    models, slots = learner.models, np.arange(estimator.bank.slots)
    learner.fields.resume(stored_fields(meta))
    if "notes" in snapshot.arrays:
        models.put_extras(slots, snapshot.arrays)
    models.journal.touch(slots)
    if job.key:
        models.keys.fill(meta["keyed"]["keys"])
        models.notes[slots, Note.LEARNED] = estimator.bank.field("Core.learned")
    else:
        learner.tally.learned = estimator.learned
    return learner


def _inherit(asked: Job, meta: Mapping[str, Any]) -> Job:
    if "job" in meta:
        saved = stored_job(meta)
    else:
        model: Any = next(model for model, kind in KINDS.items() if kind == meta["kind"])
        key = str(meta["keyed"]["key"]) if "keyed" in meta else None
        saved = Job(target=asked.target, model=model, key=key, types=asked.types)
    default = Job(target="")
    left_out = [name for name in _INHERITED if getattr(asked, name) == getattr(default, name)]
    job = msgspec.structs.replace(asked, **{name: getattr(saved, name) for name in left_out})
    _refuse_differences("the saved model's", {name: getattr(saved, name) for name in _BINDING}, job)
    return job


def joined_shards(shards: Sequence[Snapshot]) -> Snapshot:
    if len(shards) == 1:
        return shards[0]
    arrays = {f"{at}/{name}": a for at, s in enumerate(shards) for name, a in s.arrays.items()}
    return Snapshot({"kind": SHARDS, "shards": [shard.meta for shard in shards]}, arrays)


def shards_of(snapshot: Snapshot) -> list[Snapshot]:
    if snapshot.meta.get("kind") != SHARDS:
        return [snapshot]
    shards = [Snapshot(meta) for meta in snapshot.meta["shards"]]
    for path, array in snapshot.arrays.items():
        at, name = path.split("/")
        shards[int(at)].arrays[name] = array
    return shards
