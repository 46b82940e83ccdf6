"""A saved model together with the way its fields become features."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from ..arrays import Floats
from ..errors import UserError
from ..estimators.base import Features, LinearModel
from ..estimators.diagnostics import Diagnostics
from ..estimators.frames import Table, number
from ..estimators.keyed import KeyedRegressor, Routing, key_text
from ..snapshots import Snapshot
from . import storage
from .batches import Messages
from .cells import Cells
from .learner import Batch, Learner
from .reading import Reader

_OUTPUTS = 3  # a prediction and its interval
_WEIGHT = "\0weight"


class _Shard:
    """One learner, fed from Python: each row brings its own target, and a bad row raises."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.saved_job = job = storage.stored_job(snapshot.meta)
        unused = tuple(name for name in (job.id, job.weight) if name and name != job.key)
        direct = {"id": None, "key_idle": None, "weight": _WEIGHT, "ignore": job.ignore + unused}
        types = {name: kind for name, kind in job.types.items() if name not in unused}
        features = tuple(name for name in job.features if name not in unused)
        job = msgspec.structs.replace(job, **direct, types=types, features=features)
        meta = snapshot.meta | {"job": msgspec.to_builtins(job)}
        self.learner: Learner = storage.started(job, Snapshot(meta, snapshot.arrays))
        self.reader = Reader(job, self.learner.fields.kind)

    def cells(self, rows: Iterable[Mapping[Any, Any]]) -> list[Cells]:
        flat = list(map(self.reader.flatten, rows))
        parts = list(self.reader.from_dicts(flat, np.arange(len(flat))))
        for cells in parts:
            for _, detail in self.learner.plan(cells).faults(cells).values():
                raise UserError(detail)
        return parts

    def learn(self, parts: list[Cells]) -> Floats:
        batch = Batch(Messages.numbered(np.arange(sum(map(len, parts)))))
        for cells in parts:
            self.learner.learn(cells, batch)
        if batch.faults:
            raise UserError(batch.faults[0][2])
        return np.vstack(
            [np.column_stack([p.prediction, p.lower, p.upper]) for p in batch.predictions]
        )

    def predict(self, parts: list[Cells]) -> Floats:
        bank, features = self.learner.models.bank, map(self.learner.features, parts)
        return np.vstack([bank.run(X, slots=slots, outputs=_OUTPUTS) for X, slots in features])

    def export(self) -> Snapshot:
        snapshot = storage.export(self.learner)
        return Snapshot(
            snapshot.meta | {"job": msgspec.to_builtins(self.saved_job)}, snapshot.arrays
        )


class RawRegressor(Routing):
    """What `load` gives for a run with text, times, bases or missing-value markers.

    It takes rows as the file or the messages had them, so an absent field is missing, not 0.
    `weights` are keyed by feature, such as `"season=winter"`.
    """

    def __init__(self, saved: Snapshot) -> None:
        self._shards = [_Shard(shard) for shard in storage.shards_of(saved)]
        self._job = self._shards[0].learner.job

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.estimator!r})"

    def _get_params(self) -> dict[str, Any]:
        return {}

    def clone(self, new_params: Any = None, include_attributes: bool = False) -> Any:
        """A blank model that takes its fields as this one does."""
        other = copy.deepcopy(self)
        for shard in () if include_attributes else other._shards:
            shard.learner.models.clear(np.arange(shard.learner.models.bank.slots))
        return other

    def __reduce__(self) -> Any:
        return type(self), (self.snapshot(),)

    @property
    def estimator(self) -> LinearModel:
        """The estimator inside, which takes features rather than fields."""
        return self._shards[0].learner.models.estimator

    @property
    def weights(self) -> dict[Any, float]:
        retired = self._shards[0].learner.fields.retired()
        return {name: w for name, w in self.estimator.weights.items() if name not in retired}

    @property
    def intercept(self) -> float:
        return self.estimator.intercept

    @property
    def learned(self) -> int:
        return self.estimator.learned

    @property
    def diagnostics(self) -> Diagnostics:
        return self.estimator.diagnostics

    def _shard_of(self, x: Features) -> _Shard:
        return self._shards[0]

    def _row(self, x: Features, y: Any, w: Any) -> dict[Any, Any]:
        return {**x, self._job.target: number(y, "the target"), _WEIGHT: number(w, "the weight w")}

    def _run(self, rows: list[dict[Any, Any]], learn: bool) -> Floats:
        shares: dict[_Shard, list[int]] = {}
        for at, row in enumerate(rows):
            shares.setdefault(self._shard_of(row), []).append(at)
        checked = {shard: shard.cells(rows[at] for at in shares[shard]) for shard in shares}
        predictions = np.empty((len(rows), _OUTPUTS))
        for shard, parts in checked.items():
            predictions[shares[shard]] = shard.learn(parts) if learn else shard.predict(parts)
        return predictions

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        self._run([self._row(x, y, w)], learn=True)

    def _outputs_many(self, table: Table, y: Any, w: Any, outputs: int) -> Floats:
        if table.frame is None:
            raise UserError("this model needs a table with named columns")
        if any(np.ndim(column) and len(column) != table.rows for column in (y, w)):
            raise UserError(f"y and w need a value for each of the {table.rows} rows of X")
        columns = [np.broadcast_to(np.asarray(c, object), table.rows) for c in (y, w)]
        rows = map(self._row, table.frame.iter_rows(named=True), *columns)
        return self._run(list(rows), learn=y is not None)

    def _serving(self, x: Features) -> tuple[LinearModel, dict[Any, float]]:
        shard = self._shard_of(x)
        learner, (cells,) = shard.learner, shard.cells([self._row(x, None, 1.0)])
        X, slots = learner.features(cells)
        estimator = learner.models.estimator.at(int(slots[0]))
        return estimator, dict(zip(estimator.bank.names, X[0].tolist(), strict=True))

    def snapshot(self) -> Snapshot:
        return storage.joined_shards([shard.export() for shard in self._shards])


class KeyedRawRegressor(RawRegressor, KeyedRegressor):
    """The same for a keyed run. A key's own model takes features rather than fields."""

    def __init__(self, saved: Snapshot) -> None:
        super().__init__(saved)
        self.key, self.model = self._job.key, self.estimator.clone()
        self.max_keys, self.max_memory = self._job.max_keys, self._job.max_memory
        for shard in self._shards:
            shard.learner.models.keys.limits = self

    def _holder(self, key: Any) -> _Shard | None:
        text = key_text(key)
        return next((s for s in self._shards if text in s.learner.models.keys.slots), None)

    def _shard_of(self, x: Features) -> _Shard:
        first = self._shards[0]
        if len(self._shards) == 1:
            return first
        return self._holder(first.reader.flatten(x).get(str(self.key))) or first

    @property
    def keys(self) -> list[str]:
        return [key for shard in self._shards for key in shard.learner.models.keys.slots]

    def __contains__(self, key: Any) -> bool:
        return self._holder(key) is not None

    def __getitem__(self, key: Any) -> LinearModel:
        if (shard := self._holder(key)) is None:
            raise KeyError(key)
        models = shard.learner.models
        return models.estimator.at(models.keys.slots[str(key_text(key))])
