"""A model for each key, all in one bank."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import repeat
from math import isnan
from typing import Any, Protocol

import numpy as np
from river import base

from .. import snapshots
from ..arrays import Floats, Ints
from ..errors import LimitError, UserError
from ..snapshots import Snapshot, StrPath
from .bank import Bank
from .base import Features, LinearModel, hashable, restore
from .frames import Table, number, numbers
from .uncertainty import Uncertainty

LONGEST_KEY = 1024


def key_text(value: Any) -> str | None:
    """A key or an id as text, so that 7, 7.0 and "7" are the same one. None if it is missing."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if whole else value)


class Limits(Protocol):
    @property
    def max_keys(self) -> int: ...
    @property
    def max_memory(self) -> int: ...


class Keys:
    """Which slot of a bank each key has. Slot 0 stays blank, and stands for any unknown key."""

    def __init__(self, bank: Bank, limits: Limits) -> None:
        self.bank, self.limits = bank, limits
        self.slots: dict[str, int] = {}
        self.names: list[str | None] = [None]  # by slot
        self._free: list[int] = []  # a heap, so that a restore cannot change which is next

    def fill(self, names: Sequence[str | None]) -> None:
        """Name the slots that the bank already has."""
        self.names = list(names)
        self.slots = {name: slot for slot, name in enumerate(names) if name is not None}
        self._free = [slot for slot, name in enumerate(names) if slot and name is None]

    def find(self, keys: Sequence[Any]) -> Ints:
        return np.fromiter(map(self.slots.get, keys, repeat(0)), np.int64, len(keys))

    def check_room(self, new: Sequence[str], slot_size: int | None = None) -> None:
        """Raise unless these keys fit too, with slots of this many floats."""
        count, most, megabytes = (
            len(self.slots) + len(new),
            self.limits.max_keys,
            self.limits.max_memory,
        )
        if any(len(key) > LONGEST_KEY for key in new):
            raise LimitError(f"a key is longer than {LONGEST_KEY:,} characters")
        if new and count > most:
            raise LimitError(f"there are more keys than max_keys={most:,} (--max-keys)")
        if 8 * count * (slot_size or self.bank.state.shape[1]) > megabytes * 2**20:
            raise LimitError(
                f"{count:,} keyed models need more than max_memory={megabytes:,} MB "
                "(--max-memory); --no-diagnose makes each smaller"
            )

    def add(self, key: str) -> int:
        self.check_room([key])
        if not self._free:
            self._free.append(len(self.names))
            self.names.append(None)
            self.bank.add_slots(1)
        slot = self.slots[key] = heappop(self._free)
        self.names[slot] = key
        return slot

    def remove(self, slots: Sequence[int]) -> None:
        self.bank.clear(slots)
        for slot in slots:
            del self.slots[str(self.names[slot])]
            self.names[slot] = None
            heappush(self._free, slot)


class Routing(base.Regressor):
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

    The models share their list of features and nothing else. Keys are compared as text, and rows
    without a key share the model of the key "". An unknown key is predicted by a blank model.

    Args:
        model: The estimator whose parameters each key's model has; `AdaptiveRegressor()` if None.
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
        if model is None:
            from .adaptive import AdaptiveRegressor

            model = AdaptiveRegressor()
        if not isinstance(model, LinearModel):
            raise UserError(f"model must be one of stream_lms's regressors, not {model!r:.60}")
        self._shared = model.clone()
        self._keys = Keys(self._shared.bank, self)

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

    def __getitem__(self, key: Any) -> LinearModel:
        """A key's model, live: its `weights`, `intercept`, `diagnostics` and the rest."""
        return self._shared.at(self._keys.slots[key_text(key) or ""])

    def __contains__(self, key: Any) -> bool:
        return (key_text(key) or "") in self._keys.slots

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys)

    def _split(self, x: Features) -> tuple[str, dict[Any, Any]]:
        features = dict(x)
        return key_text(features.pop(self.key, None)) or "", features

    def _serving(self, x: Features) -> tuple[LinearModel, Features]:
        key, features = self._split(x)
        return self._shared.at(self._keys.slots.get(key, 0)), features

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        key, features = self._split(x)
        if key in self._keys.slots:
            self._shared.at(self._keys.slots[key]).learn_one(features, y, w)
        elif not isnan(number(y, "the target")) and number(w, "the weight w"):
            slot = self._keys.add(key)
            try:
                self._shared.at(slot).learn_one(features, y, w)
            except ValueError:
                self._keys.remove([slot])
                raise

    def _outputs_many(self, table: Table, y: Any, w: Any, outputs: int) -> Floats:
        keys = [""] * table.rows
        features = table
        if self.key in table.names:
            keys = [key_text(key) or "" for key in table.column(self.key).tolist()]
            features = _Without(table, self.key)
        slots, added = self._keys.find(keys), []
        if y is not None:
            y = numbers(y, "the target")
            w = numbers(w, "the weight w") if np.ndim(w) else number(w, "the weight w")
            if len(y) != table.rows or (np.ndim(w) and len(w) != table.rows):
                raise UserError(f"y and w need a value for each of the {table.rows} rows of X")
            rows = np.flatnonzero((slots == 0) & ~np.isnan(y) & (w > 0.0))
            if new := list(dict.fromkeys(keys[row] for row in rows.tolist())):
                self._keys.check_room(new)
                added = [self._keys.add(key) for key in new]
                slots = self._keys.find(keys)
        try:
            return self._shared._outputs_many(features, y, w, outputs, slots)
        except ValueError:
            self._keys.remove(added)
            raise

    def snapshot(self) -> Snapshot:
        snapshot = self._shared.snapshot(every_slot=True)
        limits = {"max_keys": self.max_keys, "max_memory": self.max_memory}
        keyed = {"key": self.key, "keys": self._keys.names, **limits}
        return Snapshot(snapshot.meta | {"keyed": keyed}, snapshot.arrays)


def restore_keyed(snapshot: Snapshot) -> KeyedRegressor:
    shared, stored = restore(snapshot), snapshot.meta["keyed"]
    limits = stored["max_keys"], stored["max_memory"]
    model = KeyedRegressor(shared.clone(), hashable(stored["key"]), *limits)
    model._shared, model._keys = shared, Keys(shared.bank, model)
    model._keys.fill(stored["keys"])
    return model


class _Without(Table):
    """A table less its key column, which may be text."""

    def __init__(self, table: Table, key: Hashable) -> None:
        vars(self).update(vars(table))
        self.names = [name for name in self.names if name != key]

    def floats(self) -> Any:
        columns = [numbers(self.column(name), "feature", name) for name in self.names]
        return np.column_stack([np.empty((self.rows, 0)), *columns])
