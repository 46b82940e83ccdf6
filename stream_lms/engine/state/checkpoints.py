"""A learner as checkpoint pages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

import msgspec
import numpy as np

from ... import snapshots
from ...errors import SnapshotError
from ...estimators.keys import restore_bank
from ...snapshots import Snapshot
from ..job import LIMITS, Job
from ..learner import Learner
from ..predictor import Predictor
from . import format1
from .pages import Pages
from .stored import description, refuse_differences, resume_columns, stored_as, stored_job
from .tally import Tally

LONG_LISTS = ("names", "free")  # in an estimator's description


def _values_list(field: str) -> str:
    return "values/" + sha256(field.encode()).hexdigest()[:16]


class Stored:
    """A checkpoint's pages, with all read but the journals."""

    def __init__(self, stored: Mapping[str, bytes]) -> None:
        self.stored, self.pages = stored, Pages(stored)
        self.settings, totals = (self.pages.read(n, stored).meta for n in ("settings", "totals"))
        self.is_format_1 = "schema" not in totals
        self.totals = format1.totals_of(totals) if self.is_format_1 else totals
        self.meta = dict(self.settings)
        if not self.is_format_1:
            lists = {
                n: self.pages.read_list(n, stored, size) for n, size in totals["lists"].items()
            }
            self.meta |= {name: lists[name] for name in LONG_LISTS}
            self.meta["values"] = {field: lists[_values_list(field)] for field in totals["large"]}
            self.meta["schema"] = totals["schema"]

    def predictor(self, job: Job) -> Predictor:
        estimator = restore_bank(
            Snapshot(self.meta, {"state": np.zeros((1, self.meta["slot_size"]))})
        )
        estimator.max_features = job.max_features or estimator.max_features
        predictor = Predictor(job, estimator)
        journal = predictor.models.journal
        self.put_models(predictor, journal.replay(self.pages, self.stored, self.totals["seals"][0]))
        return predictor

    def put_models(self, predictor: Predictor, pages: Iterable[Snapshot]) -> None:
        models, totals = predictor.models, self.totals
        try:
            models.restore(pages, totals["slots"])
        except IndexError:
            raise SnapshotError("the stored state's pages are of different checkpoints") from None
        models.clock[:], models.swept = totals["clock"], totals["swept"]
        models.evicted = totals["evicted"]
        if self.is_format_1:
            models.touch_all()
        resume_columns(predictor, self.meta)


class Checkpoints:
    """`settings` changes when a layout does, `totals` at every batch; the rest as they must."""

    def __init__(self, asked: Job, learner: Learner, pages: Pages | None = None) -> None:
        self.asked, self.learner, self._pages = asked, learner, pages or Pages({})
        self._written: dict[str, bytes] = {}

    def changed_pages(self) -> dict[str, bytes | None]:
        learner, models, join = self.learner, self.learner.models, self.learner.join
        models.flush(self._pages)
        join.flush(self._pages)
        settings = description(learner.predictor) | {
            "asked": msgspec.to_builtins(self.asked),
            "slot_size": models.bank.state.shape[1],
        }
        values = settings.pop("values")
        lists = {name: settings.pop(name) for name in LONG_LISTS}
        lists |= {_values_list(field): names for field, names in values.items()}
        totals = {
            "schema": settings.pop("schema"),
            "lists": self._pages.write_lists(lists),
            "large": list(values),
            "tally": learner.tally,
            "said": list(learner.notices.said),
            "join": join.outcomes,
            "has_waited": join.has_waited,
            "inherited": join.inherited,
            "slots": models.bank.slots,
            "clock": models.clock.tolist(),
            "swept": models.swept,
            "evicted": models.evicted,
            "seals": [models.journal.seal, join.journal.seal],
        }
        for name, meta in (("settings", settings), ("totals", totals)):
            data = snapshots.encode(Snapshot(meta))
            if data != self._written.get(name):
                self._pages.write(name, data)
                self._written[name] = data
        return self._pages.changes()

    @classmethod
    def restore(cls, asked: Job | None, pages: Mapping[str, bytes]) -> Checkpoints:
        stored = Stored(pages)
        settings, totals = stored.settings, stored.totals
        before = stored_as(Job, settings["asked"])
        asked = asked or before
        options: dict[str, Any] = msgspec.structs.asdict(before)
        fixed = {name: value for name, value in options.items() if name not in LIMITS}
        refuse_differences("the stored model's", fixed, asked)
        limits = {name: getattr(asked, name) for name in LIMITS}
        job = stored_job(settings)
        job = msgspec.structs.replace(job, types=job.types | asked.types, **limits)

        learner = Learner(stored.predictor(job))
        learner.tally, join = stored_as(Tally, totals["tally"]), learner.join
        learner.notices.said = dict.fromkeys(totals["said"])
        join.outcomes |= totals["join"]
        join.has_waited, join.inherited = totals["has_waited"], totals["inherited"]
        waiting = join.journal.replay(stored.pages, pages, totals["seals"][1])
        if stored.is_format_1:
            format1.restore_waiting(join, waiting, settings)
            join.follow(learner.featurizer.layout, {}, [])
        else:
            join.restore(waiting)
        learner.featurizer.conform()
        return cls(asked, learner, stored.pages)
