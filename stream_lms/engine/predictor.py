"""A featurizer and its models: what the consumer, `replay`, `load` and the server all run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import isnan, nan
from operator import itemgetter
from typing import Any

import numpy as np

from ..arrays import Floats, Ints
from ..errors import UserError
from ..estimators.bank import packed
from ..estimators.base import LinearModel
from ..estimators.keys import SHARED, key_text
from ..kernels.inputs.sparse import FIRST_PLACE
from .job import Job
from .reporting.hints import Notices
from .schema import Featurizer
from .schema.column import Cell, number_in
from .schema.featurizer import Meeting
from .schema.shortcut import Shortcut
from .state.models import Models
from .values import Cells, Reader

Row = Mapping[Any, Any]


class Predictor:
    """Predicting changes nothing. Many rows are learned through a `Learner`."""

    def __init__(self, job: Job, estimator: LinearModel) -> None:
        self.job, self.notices = job, Notices()
        self.models = Models(job, estimator, self.notices)
        self.featurizer = Featurizer(self.models, self.notices)
        self.reader = Reader(job, self.featurizer.kind)
        self._shortcut = Shortcut(self.featurizer.layout, self.reader)
        self._keyed = job.key is not None
        self._no_features = {job.target, job.weight, job.key, job.id}

    def slots_of(self, cells: Cells) -> Ints | None:
        if not self.job.key:
            return None
        return self.models.keys.find(cells.texts.get(self.job.key, [None] * len(cells)))

    def predict(self, cells: Cells, outputs: int) -> Floats:
        """The first `outputs` for rows that have no faults."""
        featurizer, slots = self.featurizer, self.slots_of(cells)
        X = featurizer.layout.encode(featurizer.view(cells), slots, learn=False)
        featurizer.fill_lags(X, np.full(len(cells), nan), slots, slice(None))
        return self.models.run(featurizer.layout, X, None, None, slots, outputs)

    def key_of(self, x: Row) -> str | None:
        key = self.job.key
        if key is None:
            return None
        value = x.get(key)
        if type(value) is str:
            return key_text(value)
        return self.reader.row({key: value} if key in x else x).get(key)

    def _fresh_shortcut(self) -> Shortcut:
        self._shortcut = Shortcut(self.featurizer.layout, self.reader)
        return self._shortcut

    def _pairs(self, x: Row) -> tuple[int, bytes]:
        """The slot that answers for a row, and the row as the bank takes it."""
        shortcut = self._shortcut
        if shortcut.layout is not self.featurizer.layout:
            shortcut = self._fresh_shortcut()
        if found := shortcut.pairs(x):
            return self.models.keys.serving(self._slot_of(x)) if self._keyed else SHARED, found[0]
        slot, positions, values = self._locate(x)
        return slot, packed(positions, values)

    def predict_one(self, x: Row) -> float:
        slot, pairs = self._pairs(x)
        return self.models.bank.run_pairs(slot, pairs, nan, 0.0)

    def describe_one(self, x: Row, outputs: int) -> Sequence[float]:
        """At least the first `outputs` for one row."""
        return self.models.bank.describe_pairs(*self._pairs(x), outputs)

    def _slot_of(self, x: Row) -> int:
        return self.models.keys.slots.get(self.key_of(x) or "", SHARED)

    def _locate(self, x: Row) -> tuple[int, list[int], list[float]]:
        """The slot that answers for a row, and the row's positions and values."""
        layout, slot = self.featurizer.layout, self._slot_of(x)
        owned, _ = layout.sort(self._cells_of(x))
        pairs = layout.pairs(owned, self._lags(nan, slot), slot, learn=False)
        return self.models.keys.serving(slot), *pairs

    def features_of(self, x: Row) -> tuple[LinearModel, dict[Any, float]]:
        """The model that answers for a row, and the row as that model takes it."""
        slot, positions, values = self._locate(x)
        dense, rest = self.featurizer.layout.names, self.models.bank.rest
        names = [*dense, *(rest[at - FIRST_PLACE] for at in positions[len(dense) :])]
        return self.models.estimator.at(slot), dict(zip(names, values, strict=True))

    def _cells_of(self, x: Row) -> dict[str, Cell]:
        """A row's features. Raises for a row that the consumer would reject for one of them."""
        cells = {f: cell for f, cell in self.reader.row(x).items() if f not in self._no_features}
        least = self.featurizer.least_bound
        if any(abs(number_in(cell)) > least for cell in cells.values()):
            flat = {f: v for f, v in self.reader.flatten(x).items() if f in cells}
            (whole,) = self.reader.from_dicts([flat], np.zeros(1, np.int64))
            for _, detail in self.featurizer.faults(whole).values():
                raise UserError(detail)
        return cells

    def _lags(self, y: float, slot: int) -> list[float]:
        past = (lags.expand(np.array([y]), np.array([slot])) for lags in self.featurizer.lags)
        return [value for values in past for value in values[0].tolist()]

    def learn_one(self, x: Row, y: float, w: float) -> None:
        """What a `Learner` does with one row. `y` and `w` are checked already."""
        featurizer, models, shortcut = self.featurizer, self.models, self._shortcut
        if shortcut.layout is not featurizer.layout:
            shortcut = self._fresh_shortcut()
        key = self._usable_key(x) if self._keyed else None
        found = shortcut.pairs(x, True) if w and y == y else None
        if not found or not (len(x) == shortcut.fields or shortcut.covers(x)):
            return self._learn_any(x, key, y, w, met=False)
        if found[1]:
            self._meet(found[1])
            if shortcut.layout is not featurizer.layout or not (found := shortcut.pairs(x)):
                return self._learn_any(x, key, y, w, met=True)
        if key is None:
            models.bank.run_pairs(SHARED, found[0], y, w)
        else:
            models.learn_pairs(models.slot_for(key), found[0], y, w)
        return featurizer.count(1)

    def _learn_any(self, x: Row, key: str | None, y: float, w: float, met: bool) -> None:
        featurizer, cells, teaches = self.featurizer, self._cells_of(x), w and not isnan(y)
        layout = featurizer.layout
        owned, strays = layout.sort(cells)
        if teaches and not met:
            columns = zip(layout.columns, owned, strict=True)
            known: list[Meeting] = [(c.field, c, cell) for c, cell in columns if cell is not None]
            self._meet(known + [(field, None, cell) for field, cell in strays.items()])
            if featurizer.layout is not layout:
                layout = featurizer.layout
                owned, _ = layout.sort(cells)
        slot = self.models.slot_for(key)
        positions, values = layout.pairs(owned, self._lags(y, slot), slot, learn=True)
        self.models.learn_pairs(slot, packed(positions, values), y, w)
        if teaches:
            columns = zip(layout.columns, owned, strict=True)
            featurizer.count(1, [(column, 1) for column, cell in columns if cell is None])

    def _usable_key(self, x: Row) -> str:
        if (key := self.key_of(x)) is None:
            raise UserError(f"there is no key in {self.job.key!r}")
        if key not in self.models.keys.slots:
            self.models.keys.check_new(key)
        return key

    def _meet(self, meetings: list[Meeting]) -> None:
        featurizer = self.featurizer
        featurizer.features.now = featurizer.schema.rows
        changes = featurizer.meet(sorted(meetings, key=itemgetter(0)))
        featurizer.features.commit()
        if changes:
            featurizer.apply(changes)


def holder_of(shards: Sequence[Predictor], key: str | None) -> Predictor:
    """The one that has this key, or else the first."""
    return next((shard for shard in shards if key in shard.models.keys.slots), shards[0])
