"""River's pipeline and union, keeping all that the model at the end can do."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import narwhals
import numpy as np
from river import base, compose

from .. import snapshots
from ..errors import UserError
from ..estimators.frames import Table, check_weights, numbers
from ..estimators.insight.display import Explorable
from ..snapshots import Snapshot, StrPath

Features = dict[Any, Any]
# These take no row, so the model's own answer is the pipeline's.
_OF_THE_MODEL = {
    *("diagnostics", "weights", "intercept", "effects", "terms", "learned", "unlabelled"),
    *("missing_values", "spikes", "confidence", "noise_precision", "statistics", "summary"),
    *("keys", "worst_keys"),
}


class Composable(base.Transformer):
    """A transformer whose `|` and `+` give the classes below."""

    def __or__(self, other: Any) -> Pipeline:
        following = other.steps.items() if isinstance(other, compose.Pipeline) else [other]
        return Pipeline(self, *following)

    def __add__(self, other: Any) -> TransformerUnion:
        return TransformerUnion(self, other)

    def transform_learn_many(self, X: Any, y: Any = None) -> Any:
        """Learn the rows in order, and give each the features that `learn_one` would pass on."""
        raise NotImplementedError


class TransformerUnion(Composable, compose.TransformerUnion):
    """Several transformers side by side."""

    def __add__(self, other: Any) -> TransformerUnion:
        compose.TransformerUnion.__add__(self, other)
        return self

    def _build_plan(self) -> None:
        """River's union does not look for the hook that its pipeline does."""
        super()._build_plan()
        steps: Any = self.transformers.values()
        late = [step.learn_one for step in steps if hasattr(step, "centres")]
        self._one_after += [entry for entry in self._one_before if entry[0] in late]
        self._one_before = [entry for entry in self._one_before if entry[0] not in late]

    def transform_many(self, X: Any) -> Any:
        steps: Any = self.transformers.values()
        return _side_by_side([step.transform_many(X) for step in steps])

    def transform_learn_many(self, X: Any, y: Any = None) -> Any:
        steps: Any = self.transformers.values()
        return _side_by_side([step.transform_learn_many(X, y) for step in steps])


def _side_by_side(tables: list[Any]) -> Any:
    """Of columns with one name, the first stays, as it does for one row."""
    if isinstance(tables[0], np.ndarray):
        return np.hstack(tables)
    frames, seen = [], set[Any]()
    for frame in (narwhals.from_native(table, eager_only=True) for table in tables):
        if new := [name for name in frame.columns if name not in seen]:
            frames.append(frame.select(new))
            seen.update(new)
    return narwhals.concat(frames, how="horizontal").to_native() if frames else tables[0]


def leaves(step: Any) -> list[Any]:
    """The transformers in a step, which may be a union or a pipeline of ours."""
    if isinstance(step, Pipeline | TransformerUnion):
        inner = step.steps if isinstance(step, Pipeline) else step.transformers
        return [leaf for part in inner.values() for leaf in leaves(part)]
    return [step]


class Pipeline(Explorable, compose.Pipeline):
    """A River pipeline that also has its model's intervals, batch methods and diagnostics.

    `basis | model` makes one. `Pipeline(step, ..., model)` takes any River transformers.

    >>> from stream_lms import RLSRegressor, basis
    >>> model = basis.Polynomial(2) | RLSRegressor()
    >>> model.predict_learn_many([[0], [1], [2], [3]], [0, 1, 4, 9]).round(6)[-1].item()
    9.0
    >>> model.learned
    4
    """

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_MODEL:
            raise AttributeError(f"Pipeline has no attribute {name!r}")
        return getattr(self._last_step, name)

    def __add__(self, other: Any) -> TransformerUnion:
        is_union = isinstance(other, compose.TransformerUnion)
        return (
            TransformerUnion(*other.transformers.items(), self)
            if is_union
            else (TransformerUnion(self, other))
        )

    @property
    def _leaves(self) -> list[Any]:
        return leaves(self)[:-1]

    @property
    def _is_all_ours(self) -> bool:
        ends_well = isinstance(self._last_step, Explorable)
        return ends_well and all(isinstance(step, Composable) for step in self._leaves)

    def _facts(self) -> tuple[str, dict[str, str]]:
        return super()._facts() if isinstance(self._last_step, Explorable) else (str(self), {})

    def _for_one(self, method: str, x: Features) -> Any:
        features, model = self._transform_one(x)
        return getattr(model, method)(features)

    def predict_interval_one(self, x: Features) -> Any:
        return self._for_one("predict_interval_one", x)

    def predict_dist_one(self, x: Features) -> Any:
        return self._for_one("predict_dist_one", x)

    def predict_interval_many(self, X: Any) -> Any:
        return self.predict_interval_learn_many(X, None)

    def transform_learn_many(self, X: Any, y: Any = None) -> Any:
        """For a pipeline of bases alone."""
        for name in self.steps:
            X = self[name].transform_learn_many(X, y)
        return X

    def learn_many(self, X: Any, y: Any = None, w: Any = 1.0, **params: Any) -> None:
        if self._is_all_ours and y is not None:
            return self[-1].learn_many(self._features(X, y, w), y, w)  # type: ignore[no-any-return]
        weights = {"w": w} if np.ndim(w) or w != 1.0 else {}
        return super().learn_many(X, y, **weights, **params)

    def predict_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Learn the rows in order, and return each one's prediction from before it was learned."""
        return self._for_many("predict_learn_many", X, y, w, lambda t, out: t.series(out))

    def predict_interval_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """The same, as a table of `prediction`, `lower` and `upper`."""

        def as_given(table: Table, out: Any) -> Any:
            return table.like(dict(zip(("prediction", "lower", "upper"), out.T, strict=True)))

        return self._for_many("predict_interval_learn_many", X, y, w, as_given)

    def _for_many(
        self, method: str, X: Any, y: Any, w: Any, as_given: Callable[[Table, Any], Any]
    ) -> Any:
        model = self[-1]
        if not isinstance(model, Explorable):
            raise AttributeError(f"{type(model).__name__} has no {method}")
        if y is not None and self._lags_the_target and (getattr(model, "horizon", 1) or 1) > 1:
            raise UserError(
                "TargetLags would show the model targets that are nearer than its horizon: "
                "leave it out, as AdaptiveRegressor finds the lags that it may use"
            )
        if self._is_all_ours:
            return getattr(model, method)(self._features(X, y, w), y, w)
        table = Table(X)
        outputs = self[-1]._outputs_many(_table_of(self._row_by_row(table, y, w)), y, w, 3)
        return as_given(table, outputs if "interval" in method else outputs[:, 0])

    @property
    def _lags_the_target(self) -> bool:
        return any(getattr(step, "_reads_the_target", False) for step in self._leaves)

    def _features(self, X: Any, y: Any, w: Any) -> Any:
        if y is not None:
            _check_targets(Table(X), y, w)
        for step in map(self.__getitem__, range(len(self) - 1)):
            X = step.transform_many(X) if y is None else step.transform_learn_many(X, y)
        return X

    def _row_by_row(self, table: Table, y: Any, w: Any) -> list[Features]:
        """River's transformers would learn a whole table before they transformed its first row."""
        columns = [table.column(name).tolist() for name in table.names]
        rows = [dict(zip(table.names, row, strict=True)) for row in zip(*columns, strict=True)]
        if y is None:
            return [self._transform_one(x)[0] for x in rows]
        _check_targets(table, y, w)
        return _passed_on(self, rows, np.asarray(y).tolist())

    def forecast(self, horizon: int, xs: Sequence[Features] | None = None) -> list[float]:
        """Predict the next `horizon` rows in order. Nothing changes."""
        if not self._lags_the_target:
            rows = xs and _passed_on(copy.deepcopy(self), xs, [None] * len(xs))
            return self[-1].forecast(horizon, rows)  # type: ignore[no-any-return]
        if xs is not None and len(xs) != horizon:
            raise UserError(f"xs has {len(xs)} rows for a horizon of {horizon}")
        other, predictions = copy.deepcopy(self), list[Any]()
        for x in xs or [{}] * horizon:
            predictions.append(other.predict_one(x))
            other.learn_one(x, predictions[-1])
        return predictions

    def snapshot(self) -> Snapshot:
        from .stored import pipeline_snapshot

        return pipeline_snapshot(self)

    def save(self, path: StrPath) -> None:
        """Write the bases and the model to a file that `stream_lms.load` opens."""
        snapshots.write(path, self.snapshot())


def _check_targets(table: Table, y: Any, w: Any) -> None:
    """Before any step learns."""
    if any(np.ndim(column) and len(column) != table.rows for column in (y, w)):
        raise UserError(f"y and w need a value for each of the {table.rows} rows of X")
    numbers(y, "the target")
    check_weights(numbers(np.atleast_1d(w), "the weight w"))


class _Columns:
    """Dicts as an array of objects whose columns go by name. An absent key is 0."""

    dtype = np.dtype(object)

    def __init__(self, rows: list[Features]) -> None:
        self._rows = rows

    def __getitem__(self, place: tuple[slice, Any]) -> Any:
        return np.array([row.get(place[1], 0.0) for row in self._rows[place[0]]], object)


def _table_of(rows: list[Features]) -> Table:
    table: Any = Table(np.empty((len(rows), 0)))
    table.names, table.array = list({name: 0 for row in rows for name in row}), _Columns(rows)
    return table  # type: ignore[no-any-return]


class _Recorder(base.Regressor):
    def __init__(self) -> None:
        self.rows: list[Features] = []

    def learn_one(self, x: Features, y: Any) -> None:
        self.rows.append(x)

    def predict_one(self, x: Features) -> float:
        raise NotImplementedError


def _passed_on(pipeline: Pipeline, rows: Sequence[Features], targets: list[Any]) -> list[Features]:
    """Teach the transformers these rows, and give what the model would have been handed."""
    recorder = _Recorder()
    front = compose.Pipeline(*list(pipeline.steps.items())[:-1], recorder)
    for x, y in zip(rows, targets, strict=True):
        front.learn_one(x, y)
    return recorder.rows
