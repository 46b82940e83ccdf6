"""A learner as a model file, and a model file as the start of another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ...estimators.base import LinearModel
from ...estimators.keys import restore_bank
from ...snapshots import Snapshot
from ..job import Job
from ..learner import Learner
from ..predictor import Predictor
from .models import KINDS
from .stored import description, refuse_differences, resume_columns, stored_job

SHARDS = "shards"  # the kind of a file that holds several engines' models side by side
# A saved model gives these to a job that leaves them out, and the first few must not differ.
_BINDING = ("target", "model", "key", "types", "basis")
_INHERITED = (*_BINDING, "features", "ignore", "missing", "time_format", "weight", "id")


def export(predictor: Predictor, keys: Iterable[str] | None = None) -> Snapshot:
    """The models, or these keys', and how fields become features. Equal models give equal bytes."""
    job, models, meta = predictor.job, predictor.models, description(predictor)
    meta["values"] = {field: list(names) for field, names in meta["values"].items()}
    keys = sorted(models.keys.slots if keys is None else keys)
    slots = np.array([0, *map(models.keys.slots.__getitem__, keys)], np.int64)
    models.heal(slots)
    if job.key:
        limits = {"max_keys": job.max_keys, "max_memory": job.max_memory}
        meta["keyed"] = {"key": job.key, "keys": [None, *keys], **limits}
    return Snapshot(meta, models.arrays(slots))


def with_waiting(model: Snapshot, waiting: Snapshot) -> Snapshot:
    arrays = model.arrays | {"waiting": waiting.arrays["rows"]}
    return Snapshot(model.meta | {"waiting": waiting.meta}, arrays)


def waiting_of(snapshot: Snapshot) -> Snapshot | None:
    if "waiting" not in snapshot.meta:
        return None
    return Snapshot(snapshot.meta["waiting"], {"rows": snapshot.arrays["waiting"]})


def saved_job(meta: Mapping[str, Any], target: str) -> Job:
    """The job of a run's model file, or one that fits a model saved from Python."""
    if "job" in meta:
        return stored_job(meta)
    kind = "LMSRegressor" if meta["kind"] == "LMSClassifier" else meta["kind"]
    model: Any = next(model for model, name in KINDS.items() if name == kind)
    return Job(
        target=target, model=model, key=str(meta["keyed"]["key"]) if "keyed" in meta else None
    )


def opened(job: Job, snapshot: Snapshot, estimator: LinearModel | None = None) -> Predictor:
    """A model file under a job that suits it. `estimator` stands in for the file's own."""
    predictor = Predictor(job, estimator or restore_bank(snapshot))
    models = predictor.models
    models.put_extras(np.arange(models.bank.slots), snapshot.arrays)
    models.touch_all()
    if job.key:
        models.keys.fill(snapshot.meta["keyed"]["keys"])
    resume_columns(predictor, snapshot.meta)
    return predictor


def started(asked: Job, snapshot: Snapshot, waiting: Sequence[Snapshot]) -> Learner:
    """A learner that goes on from a model file, with the events that were waiting."""
    meta, estimator = snapshot.meta, restore_bank(snapshot)
    saved, job = inherit(asked, meta)
    refuse_differences("the saved model's", {name: getattr(saved, name) for name in _BINDING}, job)
    for name, value in job.parameters().items():
        if name in estimator._mutable_attributes:
            setattr(estimator, name, value)
        else:
            refuse_differences("the saved model's", {name: estimator._get_params().get(name)}, job)
    learner = Learner(opened(job, snapshot, estimator))
    learner.featurizer.conform()
    for part in waiting if job.id else ():
        learner.join.absorb(part, learner.featurizer.layout, same_model=True)
    learner.join.disown()
    if not job.key:
        learner.tally.learned = estimator.learned
    return learner


def inherit(asked: Job, meta: Mapping[str, Any]) -> tuple[Job, Job]:
    """The saved job, and the one asked for with what it takes from that."""
    saved, default = saved_job(meta, asked.target), Job(target="")
    if "job" not in meta:
        saved = msgspec.structs.replace(saved, types=asked.types)
    left_out = [name for name in _INHERITED if getattr(asked, name) == getattr(default, name)]
    return saved, msgspec.structs.replace(asked, **{n: getattr(saved, n) for n in left_out})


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
