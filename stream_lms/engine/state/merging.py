"""The models of several partitions: side by side in one file, or in one bank to start a run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ...errors import UserError
from ...estimators.keys import restore_bank
from ...snapshots import Snapshot
from ..labels.matching import EVENT, JOINED
from ..learner import Learner
from ..predictor import Predictor
from ..schema import Column
from ..schema.categories import Category
from ..schema.times import Time
from .exports import export, joined_shards, opened, shards_of, waiting_of, with_waiting
from .models import Note
from .stored import stored_job


def side_by_side(learners: Sequence[Learner]) -> Snapshot:
    """Each key and each waiting id comes from one learner, though all may have started with it."""
    if not learners or not (len(learners) == 1 or all(one.job.key for one in learners)):
        raise UserError("Only keyed models can be joined.")
    best: dict[str, tuple[float, bool, int]] = {}
    for at, learner in enumerate(learners):
        learned, notes = learner.models.learned, learner.models.notes
        for key, slot in learner.models.keys.slots.items():
            claim = learned[slot], bool(notes[slot, Note.MET]), -at
            best[key] = max(best.get(key, claim), claim)
    owners = {key: -claim[2] for key, claim in best.items()}
    parts = [learner.join.export() for learner in learners]
    # Events first: in some partition an id may have got further than in the others.
    taken = {
        i for p in parts for i, h in zip(p.meta["ids"], p.meta["holds"], strict=True) if h == JOINED
    }
    remembered: set[str] = set()
    shards = []
    for at, (learner, part) in enumerate(zip(learners, parts, strict=True)):
        keys = [key for key in learner.models.keys.slots if owners[key] == at]
        of_events, kept = iter(part.meta["keys"]), []
        for name, held in zip(part.meta["ids"], part.meta["holds"], strict=True):
            seen = remembered if held == JOINED else taken
            mine = held != EVENT or owners.get(next(of_events), at) == at
            kept.append(mine and name not in seen)
            if mine:
                seen.add(name)
        if keys or any(kept) or not (at or owners):
            model = export(learner.predictor, keys)
            shards.append(with_waiting(model, _only(part, kept)) if learner.job.id else model)
    return joined_shards(shards)


def _only(waiting: Snapshot, kept: list[bool]) -> Snapshot:
    meta = waiting.meta
    events = [keep for keep, held in zip(kept, meta["holds"], strict=True) if held == EVENT]
    chosen: dict[str, Any] = {name: list(compress(meta[name], kept)) for name in ("ids", "holds")}
    chosen["keys"] = list(compress(meta["keys"], events))
    chosen["values"] = {f: list(compress(names, events)) for f, names in meta["values"].items()}
    return Snapshot(meta | chosen, {"rows": waiting.arrays["rows"][np.array(events, bool)]})


def in_one_bank(snapshot: Snapshot) -> tuple[Snapshot, list[Snapshot]]:
    """A file's models over all their features together, and its waiting events."""
    shards = shards_of(snapshot)
    if len(shards) == 1:
        return snapshot, list(filter(None, [waiting_of(snapshot)]))
    shards.sort(key=lambda shard: -len(shard.meta["keyed"]["keys"]))
    job, waiting = stored_job(shards[0].meta), [waiting_of(shards[0])]
    whole = opened(job, shards[0])
    models = whole.models
    for shard in shards[1:]:
        names = _widen(whole, opened(job, shard))
        shard = _renamed(shard, names)
        other = restore_bank(shard).bank
        other.remove_features([name for name in other.names if name not in models.bank.positions])
        slots = np.array(
            [models.slot_for(key) for key in shard.meta["keyed"]["keys"][1:]], np.int64
        )
        models.bank.take(other, np.arange(1, other.slots), slots)
        models.put_extras(slots, {name: a[1:] for name, a in shard.arrays.items()})
        models.keys.rehome(slots)
        waiting.append(waiting_of(shard))
    return export(whole), list(filter(None, waiting))


def _widen(whole: Predictor, other: Predictor) -> dict[Hashable, Hashable]:
    """Give `whole` the other's columns. Gives the other's features' names in `whole`."""
    featurizer, names = whole.featurizer, dict[Hashable, Hashable]()
    featurizer.features.now = featurizer.schema.rows
    for theirs in other.featurizer.schema.columns:
        siblings = featurizer.evidence.by_field.get(theirs.field, [])
        mine = next((column for column in siblings if column.kind == theirs.kind), None)
        mine = mine or featurizer.evidence.adopt(
            theirs.field, theirs.kind, featurizer.schema.rows + 4
        )
        if mine is not None:
            names |= _widen_column(mine, theirs)
    featurizer.commit()
    return names


def _widen_column(mine: Column, theirs: Column) -> dict[Hashable, Hashable]:
    features = mine.model
    if theirs.absent and not mine.absent:
        (mine.absent,), mine.next_gaps = features.add([theirs.absent], 0.0), 0
    names: dict[Hashable, Hashable] = {theirs.absent: mine.absent}
    if isinstance(mine, Category) and isinstance(theirs, Category):
        return names | mine.absorb(theirs)
    if isinstance(mine, Time) and isinstance(theirs, Time):
        mine.day = mine.day or features.add(theirs.day, 0.0)
        mine.week = mine.week or features.add(theirs.week, 0.0)
        mine.unix |= theirs.unix
        mine.first = theirs.first if mine.first in (None, "unknown") else mine.first
        names |= zip(theirs.week, mine.week, strict=False)
        return names | dict(zip(theirs.day, mine.day, strict=False))
    return names | dict(zip(theirs.features(), mine.features(), strict=True))


def _renamed(shard: Snapshot, names: dict[Hashable, Hashable]) -> Snapshot:
    def rename(some: list[Any]) -> list[Any]:
        return [names.get(name, name) if isinstance(name, str) else name for name in some]

    meta: dict[str, Any] = shard.meta | {"names": rename(shard.meta["names"])}
    if waiting := meta.get("waiting"):
        values = {field: rename(lit) for field, lit in waiting["values"].items()}
        meta["waiting"] = waiting | {"names": rename(waiting["names"]), "values": values}
    return Snapshot(meta, shard.arrays)
