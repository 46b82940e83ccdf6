"""A model for each key, all in one bank."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from math import isnan, nan
from typing import Any

import numpy as np
from river import base

from .. import snapshots
from ..arrays import Floats
from ..errors import UserError
from ..kernels.loop import DENSE
from ..snapshots import Snapshot, StrPath
from .adaptive import AdaptiveRegressor
from .bank import hashable
from .base import Features, LinearModel
from .frames import Table, check_weights, number, numbers
from .insight.display import Explorable
from .insight.worst_keys import KeyScore, worst_keys
from .keys import SHARED, Keys, key_text, restore_bank
from .uncertainty import Uncertainty

__all__ = ["KeyedRegressor", "Routing", "key_text", "restore_keyed"]

_NOT_PLAIN = (KeyError, TypeError, OverflowError, struct.error)


class Routing(Explorable, base.Regressor):
    """A regressor that hands each row on to a linear model."""

    @abstractmethod
    def _serving(self, x: Features) -> tuple[LinearModel, Features]:
        """The model for this row, and the row as that model takes it. Nothing changes."""

    @abstractmethod
    def _outputs_many(self, table: Table, y: Any, w: Any, outputs: int) -> Floats:
        """The first `outputs` for each row, which is then learned unless `y` is None."""

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    def predict_one(self, x: Features) -> float:
        model, features = self._serving(x)
        return model.predict_one(features)

    def predict_dist_one(self, x: Features) -> Any:
        model, features = self._serving(x)
        return model.predict_dist_one(features)

    def predict_interval_one(self, x: Features) -> Any:
        model, features = self._serving(x)
        return model.predict_interval_one(features)

    def debug_one(self, x: Features, decimals: int = 5) -> str:
        model, features = self._serving(x)
        return model.debug_one(features, decimals)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        self._outputs_many(Table(X), y, w, 0)

    def predict_many(self, X: Any) -> Any:
        return self.predict_learn_many(X, None)

    def predict_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Learn the rows in order, and return each one's prediction from before it was learned."""
        table = Table(X)
        return table.series(self._outputs_many(table, y, w, 1)[:, 0])

    predict_interval_many: Any = Uncertainty.predict_interval_many
    predict_interval_learn_many: Any = Uncertainty.predict_interval_learn_many

    def save(self, path: StrPath) -> None:
        """Write a file that `stream_lms.load` opens. A crash leaves the old file."""
        snapshots.write(path, self.snapshot())


class KeyedRegressor(Routing):
    """A separate linear model for each value of one field.

    A key's own model learns that key's rows and no others. One more model, `shared`, learns every
    row, and answers for a key until the key's own has proved better. Keys are compared as text,
    and rows without a key have the key "".

    Args:
        model: The estimator whose parameters each key's model has; `AdaptiveRegressor()` if None.
            Terms take much memory, so a `max_terms` left at its default counts as 0.
        key: The field that chooses the model. It is not a feature.
        max_keys: A key past this many raises `LimitError`.
        max_memory: The same for the models' megabytes.

    >>> from stream_lms import KeyedRegressor, RLSRegressor
    >>> model = KeyedRegressor(RLSRegressor(), key="shop")
    >>> for price in (1.0, 2.0, 3.0):
    ...     model.learn_one({"shop": "north", "price": price}, 10 - 2 * price)
    ...     model.learn_one({"shop": "south", "price": price}, 20 - 5 * price)
    >>> [round(model[shop].weights["price"], 6) for shop in model.keys]
    [-2.0, -5.0]
    """

    def __init__(
        self,
        model: LinearModel | None = None,
        key: Hashable = "key",
        max_keys: int = 1_000_000,
        max_memory: int = 4096,
    ) -> None:
        self.model, self.key, self.max_keys, self.max_memory = model, key, max_keys, max_memory
        model = AdaptiveRegressor() if model is None else model
        if not isinstance(model, LinearModel):
            raise UserError(f"model must be one of stream_lms's regressors, not {model!r:.60}")
        is_default = getattr(model, "max_terms", None) == AdaptiveRegressor().max_terms
        self._shared = model.clone({"max_terms": 0} if is_default else {})
        self._keys = Keys(self._shared, self)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from .gradient import LMSRegressor

        yield {"model": LMSRegressor()}

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"max_keys", "max_memory"}

    @property
    def keys(self) -> list[str]:
        return list(self._keys.slots)

    @property
    def shared(self) -> LinearModel:
        """The model of all the keys' rows together, live."""
        return self._shared.at(SHARED)

    @property
    def learned(self) -> int:
        return sum(self[key].learned for key in self.keys)

    def _learned_shared(self) -> LinearModel:
        if self.keys and not self.shared.learned:
            raise UserError("these keys have no model in common: ask model[key] instead")
        return self.shared

    @property
    def weights(self) -> dict[Any, float]:
        """Those of `shared`."""
        return self._learned_shared().weights

    @property
    def intercept(self) -> float:
        return self._learned_shared().intercept

    @property
    def effects(self) -> dict[Any, float]:
        """Those of `shared`."""
        return self.shared.effects

    @property
    def worst_keys(self) -> list[KeyScore]:
        """The few keys that compare worst with their own baselines, worst first."""
        return worst_keys([self._keys])

    def __getitem__(self, key: Any) -> LinearModel:
        """A key's model, live: its `weights`, `intercept`, `diagnostics` and the rest."""
        return self._shared.at(self._slot_of(key))

    def _slot_of(self, key: Any) -> int:
        return self._keys.slots[key_text(key) or ""]

    def __contains__(self, key: Any) -> bool:
        return (key_text(key) or "") in self._keys.slots

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys)

    def _split(self, x: Features) -> tuple[str, dict[Any, Any]]:
        features = dict(x)
        return key_text(features.pop(self.key, None)) or "", features

    def _serving(self, x: Features) -> tuple[LinearModel, Features]:
        key, features = self._split(x)
        return self._shared.at(self._keys.serving(self._keys.slots.get(key, SHARED))), features

    def predict_one(self, x: Features) -> float:
        keys = self._keys
        count, read, pack, drive, shared, _memory = keys.bank.shortcut
        if len(x) == count + 1 and type(x) is dict:
            try:
                slot = keys.serving(keys.slots.get(key := x[self.key]) or self._slot_of(key))
                prediction: float = drive(shared, slot, DENSE, pack(*read(x)), nan, 0.0)
                if prediction == prediction:
                    return prediction
            except _NOT_PLAIN:
                pass
        key, features = self._split(x)
        return keys.bank.run_row(keys.serving(keys.slots.get(key, SHARED)), features, nan, 0.0)

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        keys = self._keys
        count, read, pack, drive, shared, _memory = keys.bank.shortcut
        if len(x) == count + 1 and type(x) is dict:
            try:
                slot, row = keys.slots.get(key := x[self.key]) or self._slot_of(key), pack(*read(x))
                if y - y == 0.0 < w and (own := drive(shared, slot, DENSE, row, y, +w)) == own:
                    if keys.borrowing:
                        keys.compare(slot, own, drive(shared, SHARED, DENSE, row, y, +w), float(y))
                    return
            except _NOT_PLAIN:
                pass
        self._learn_any(*self._split(x), number(y, "the target"), number(w, "the weight w"))

    def _learn_any(self, key: str, x: dict[Any, Any], y: float, w: float) -> None:
        keys, bank = self._keys, self._keys.bank
        check_weights(w)
        if isnan(y) or not w:
            if key in keys.slots:
                self[key].learn_one(x, y, w)
            return
        if key not in keys.slots or not x.keys() <= bank.positions.keys():
            bank.run_row(SHARED, x, nan, 0.0)  # a bad row must not grow the model
            self._make_room([key], x)
            self._shared._meet(x)
        slot = keys.slots.get(key) or keys.add(key)
        own = bank.run_row(slot, x, y, w)
        if keys.borrowing:
            keys.compare(slot, own, bank.run_row(SHARED, x, y, w), y)

    def _make_room(self, keys: list[str], features: Any) -> list[str]:
        """Raise unless these keys and features fit together. Gives the new keys."""
        known = self._keys
        new = [key for key in dict.fromkeys(keys) if key not in known.slots]
        for waiting, key in enumerate(new):
            known.check_new(key, waiting)
        if more := sum(name not in known.bank.positions for name in features):
            known.check_room(len(new), more)
        return new

    def _outputs_many(self, table: Table, y: Any, w: Any, outputs: int) -> Floats:
        keys, features, added = [""] * table.rows, table, []
        if self.key in table.names:
            keys = [key_text(key) or "" for key in table.column(self.key).tolist()]
            features = _Without(table, self.key)
        known = slots = self._keys.find(keys)
        if y is not None:
            y = numbers(y, "the target")
            w = numbers(w, "the weight w") if np.ndim(w) else number(w, "the weight w")
            if len(y) != table.rows or (np.ndim(w) and len(w) != table.rows):
                raise UserError(f"y and w need a value for each of the {table.rows} rows of X")
            if (teaching := ~np.isnan(y) & (w > 0.0)).any():
                rows = np.flatnonzero(teaching & (slots == SHARED)).tolist()
                new = self._make_room([keys[row] for row in rows], features.names)
                added = [self._keys.add(key) for key in new]
                slots = self._keys.find(keys) if added else slots

        def run(slots: Any, _: Any) -> Floats:
            return self._shared._outputs_many(features, y, w, max(outputs, 1), slots)

        try:
            results = self._keys.run(run, y, w, slots)
        except ValueError:
            self._keys.remove(added)
            raise
        if y is not None and (unlabelled := np.isnan(y)).any():
            # A key's rows count from its first one with a target, as they do one at a time.
            began = np.full(self._keys.bank.slots, table.rows)
            np.minimum.at(began, slots[teaching], np.flatnonzero(teaching))
            unlabelled &= (known != SHARED) | (began[slots] < np.arange(table.rows))
            np.add.at(self._keys.bank.field("Core.unlabelled"), slots[unlabelled], 1.0)
        return results

    def snapshot(self) -> Snapshot:
        snapshot = self._shared.snapshot(every_slot=True)
        limits = {"max_keys": self.max_keys, "max_memory": self.max_memory}
        keyed = {"key": self.key, "keys": self._keys.names, **limits}
        contests = {"contests": self._keys.contests[: len(self._keys.names)]}
        return Snapshot(snapshot.meta | {"keyed": keyed}, snapshot.arrays | contests)


def restore_keyed(snapshot: Snapshot) -> KeyedRegressor:
    shared, stored = restore_bank(snapshot), snapshot.meta["keyed"]
    limits = stored["max_keys"], stored["max_memory"]
    model = KeyedRegressor(shared.clone(), hashable(stored["key"]), *limits)
    model._shared, model._keys = shared, Keys(shared, model)
    model._keys.fill(stored["keys"])
    if "contests" in snapshot.arrays:
        model._keys.contests[:] = snapshot.arrays["contests"]
    else:
        model._keys.trust(np.arange(shared.bank.slots))
    return model


class _Without(Table):
    """A table less its key column, which may be text."""

    def __init__(self, table: Table, key: Hashable) -> None:
        vars(self).update(vars(table))
        self.names = [name for name in self.names if name != key]

    def floats(self) -> Any:
        columns = [numbers(self.column(name), "feature", name) for name in self.names]
        return np.column_stack([np.empty((self.rows, 0)), *columns])
