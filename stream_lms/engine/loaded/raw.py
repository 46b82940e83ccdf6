"""What `load` gives for a run: a River regressor that takes rows as the run had them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from math import inf, nan
from typing import Any

import msgspec
import numpy as np

from ...arrays import Floats
from ...errors import UserError
from ...estimators.base import Features, LinearModel
from ...estimators.frames import Table, check_weights, number, numbers
from ...estimators.insight.worst_keys import KeyScore, worst_keys
from ...estimators.keyed import KeyedRegressor, Routing
from ...estimators.keys import SHARED, key_text
from ...kernels.core import LARGEST
from ...snapshots import Snapshot
from ..batches import Messages
from ..job import Job
from ..learner import Batch, Learner
from ..predictor import Predictor, holder_of
from ..reporting.ranking import field_effects
from ..state.exports import export, joined_shards, opened, shards_of
from ..state.stored import stored_job
from ..values import Cells

_OUTPUTS = 3  # a prediction and its interval
_WEIGHT = "\0weight"


def _for_python(job: Job) -> Job:
    """Each row brings its own target and weight, so the fields that did are no more than noise."""
    unused = tuple(name for name in (job.id, job.weight) if name and name != job.key)
    return msgspec.structs.replace(
        job,
        id=None,
        key_idle=None,
        weight=_WEIGHT,
        ignore=job.ignore + unused,
        types={name: kind for name, kind in job.types.items() if name not in unused},
        features=tuple(name for name in job.features if name not in unused),
    )


class RawRegressor(Routing):
    """It predicts what the consumer would, so an absent field is missing, not 0.

    `weights` are keyed by feature, such as `"season=winter"`. What it lacks itself, such as
    `summary` or a parameter, is that of the `estimator` inside.
    """

    def __init__(self, saved: Snapshot) -> None:
        shards = shards_of(saved)
        self._saved_job = stored_job(shards[0].meta)
        self._job = _for_python(self._saved_job)
        self._shards = [opened(self._job, shard) for shard in shards]
        for shard in self._shards:
            shard.featurizer.conform()
        self._only = self._shards[0] if len(shards) == 1 else None
        ranges = self._job.target_range or (-inf, inf), self._shards[0].models.possible_targets
        lows, highs = zip(*ranges, (-LARGEST, LARGEST), strict=True)
        self._targets = max(lows), min(highs)
        self._markers = self._shards[0].reader.scalars.missing_numbers

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.estimator!r})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "start_from":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.estimator, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_markers" in vars(self) and name in self.estimator._get_params():
            for shard in self._shards:
                setattr(shard.models.estimator, name, value)
        else:
            super().__setattr__(name, value)

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        for name, value in new_attrs.items():
            if name not in self._mutable_attributes | self.estimator._mutable_attributes:
                raise ValueError(f"{name!r} is not a mutable attribute of {self!r}")
            setattr(self, name, value)

    def _get_params(self) -> dict[str, Any]:
        return {}

    def clone(self, new_params: Any = None, include_attributes: bool = False) -> Any:
        """A blank model that takes its fields as this one does."""
        other = copy.deepcopy(self)
        other.mutate(new_params or {})
        if not include_attributes:
            other.reset()
        return other

    def reset(self) -> None:
        """Forget all that was learned, but for how the fields are taken."""
        for shard in self._shards:
            shard.models.clear(np.arange(shard.models.bank.slots))

    def __reduce__(self) -> Any:
        return type(self), (self.snapshot(),)

    @property
    def estimator(self) -> LinearModel:
        """The estimator inside, which takes features rather than fields."""
        return self._shards[0].models.estimator

    @property
    def terms(self) -> dict[str, float]:
        """Those that the model chose itself, with the target under its own name."""
        return self._shards[0].models.terms_of(self.estimator)

    @property
    def effects(self) -> dict[Any, float]:
        """How much each field and term moves the prediction, largest first."""
        return field_effects(self._shards[0], SHARED)

    def _shard_of(self, x: Features) -> Predictor:
        return self._only or holder_of(self._shards, self._shards[0].key_of(x))

    def predict_one(self, x: Features) -> float:
        return (self._only or self._shard_of(x)).predict_one(x)

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        low, high = self._targets
        if type(y) is not float or not low <= y <= high or self._markers:
            y = self._target(y)
        if type(w) is not float or not 0.0 <= w <= LARGEST:
            check_weights(w := number(w, "the weight w"))
        (self._only or self._shard_of(x)).learn_one(x, y + 0.0, w)

    def _target(self, y: Any) -> float:
        target, (low, high) = number(y, "the target"), self._targets
        if target in self._markers:
            return nan
        if target < low or target > high:
            raise UserError(f"the target {target:g} is not between {low:g} and {high:g}")
        return target

    def _serving(self, x: Features) -> tuple[LinearModel, Features]:
        return self._shard_of(x).features_of(x)

    def forecast(self, horizon: int, xs: Iterable[Features] | None = None) -> Any:
        """The next rows in order, which must be of one key."""
        served = [self._serving(x) for x in xs or [{}] * horizon]
        return served[0][0].forecast(horizon, [features for _, features in served])

    def _outputs_many(self, table: Table, y: Any, w: Any, outputs: int) -> Floats:
        given = {_WEIGHT: numbers(np.atleast_1d(w), "the weight w")}
        given[self._job.target] = np.array([nan]) if y is None else numbers(y, "the target")
        if any(np.ndim(column) and len(column) != table.rows for column in (y, w)):
            raise UserError(f"y and w need a value for each of the {table.rows} rows of X")
        columns = {str(name): table.column(name) for name in table.names}
        known = self._shards[0].featurizer.layout.by_field
        if table.frame is None and known and known.keys().isdisjoint(columns):
            raise UserError("this model needs a table with named columns")
        columns |= {name: np.broadcast_to(values, table.rows) for name, values in given.items()}
        shares = {self._shards[0]: np.arange(table.rows)} if self._only else self._shares(columns)
        parts = [(s, cells) for s, rows in shares.items() for cells in _cells(s, columns, rows)]
        results = np.empty((table.rows, _OUTPUTS))
        for shard, cells in parts:
            for _, detail in shard.featurizer.faults(cells).values():
                raise UserError(detail)
        for shard, cells in parts:
            served = shard.predict(cells, _OUTPUTS) if y is None else _learned(shard, cells)
            results[cells.source] = served
        return results

    def _shares(self, columns: dict[str, Any]) -> dict[Predictor, Any]:
        shares: dict[Predictor, list[int]] = {}
        for at, values in enumerate(zip(*columns.values(), strict=True)):
            shares.setdefault(self._shard_of(dict(zip(columns, values, strict=True))), []).append(
                at
            )
        return {shard: np.array(rows) for shard, rows in shares.items()}

    def snapshot(self) -> Snapshot:
        job = {"job": msgspec.to_builtins(self._saved_job)}
        return joined_shards([Snapshot(s.meta | job, s.arrays) for s in map(export, self._shards)])


def _cells(shard: Predictor, columns: dict[str, Any], rows: Any) -> Iterator[Cells]:
    reader = shard.reader
    columns = {name: column[rows] for name, column in columns.items() if reader.entered(name)}
    plain = [
        n for n, c in columns.items() if c.dtype.kind in "fiub" and n not in reader.text_fields
    ]
    kinds = {kind for n in columns.keys() - plain for kind in set(map(type, columns[n]))}
    if all(issubclass(kind, str | float | int | None) for kind in kinds):
        others = {name: column.tolist() for name, column in columns.items() if name not in plain}
        yield reader.from_columns(
            others, rows, (plain, np.array([columns[n] for n in plain], float))
        )
    else:
        dicts = (
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )
        yield from reader.from_dicts(list(map(reader.flatten, dicts)), rows)


def _learned(shard: Predictor, cells: Cells) -> Floats:
    batch = Batch(Messages.numbered(np.arange(cells.source.max(initial=0) + 1)))
    Learner(shard).learn(cells, batch)
    if batch.faults:
        raise UserError(batch.faults[0][2])
    served = [np.column_stack([p.prediction, p.lower, p.upper]) for p in batch.predictions]
    return np.vstack([np.empty((0, _OUTPUTS)), *served])


class KeyedRawRegressor(RawRegressor, KeyedRegressor):
    """The same for a keyed run. A key's own model takes features rather than fields."""

    def __init__(self, saved: Snapshot) -> None:
        super().__init__(saved)
        self.key, self.model = self._job.key, self.estimator.clone()
        self.max_keys, self.max_memory = self._job.max_keys, self._job.max_memory
        for shard in self._shards:
            shard.models.keys.limits = self

    def __getattr__(self, name: str) -> Any:
        if name != "diagnostics":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.shared.diagnostics

    @property
    def keys(self) -> list[str]:
        return [key for shard in self._shards for key in shard.models.keys.slots]

    @property
    def shared(self) -> LinearModel:
        return self.estimator.at(SHARED)

    @property
    def worst_keys(self) -> list[KeyScore]:
        return worst_keys(shard.models.keys for shard in self._shards)

    def __contains__(self, key: Any) -> bool:
        return any(key_text(key) in shard.models.keys.slots for shard in self._shards)

    def __getitem__(self, key: Any) -> LinearModel:
        if key not in self:
            raise KeyError(key)
        models = holder_of(self._shards, key_text(key)).models
        return models.estimator.at(models.keys.slots[str(key_text(key))])
