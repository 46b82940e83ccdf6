"""What every estimator shares: River's interface over one slot of a bank."""

from __future__ import annotations

import copy
import struct
from collections.abc import Hashable, Mapping
from importlib import import_module
from math import isnan, nan
from typing import Any, Self

import numpy as np
from river import base

from .. import snapshots
from ..arrays import Floats
from ..errors import SnapshotError, UserError
from ..kernels.core import Core
from ..kernels.intervals import interval_settings
from ..kernels.loop import DENSE
from ..snapshots import Snapshot, StrPath
from .bank import Bank
from .diagnosis import diagnose
from .diagnostics import Diagnostics
from .frames import Table, canonical, check_weights, checked, number, numbers
from .parameters import within
from .uncertainty import Uncertainty

Features = Mapping[Any, Any]
_STORED_KINDS = ("AdaptiveRegressor", "L1Regressor", "LMSRegressor", "RLSRegressor")
_NOT_PLAIN = (KeyError, TypeError, OverflowError, struct.error)


class LinearModel(Uncertainty, base.Regressor):
    """A linear model that learns one row at a time, however the rows are handed over.

    A subclass's constructor calls `_keep(locals())`, and its `_settings` describes the parameters.
    """

    fit_intercept: bool
    max_features: int
    _past_max_features = ""  # the alternative that the refusal names

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Make each constructor argument an attribute, as River expects, and start empty."""
        vars(self).update({name: value for name, value in arguments.items() if name != "self"})
        within("max_features", self.max_features)
        self.slot = 0
        confidence = within("confidence", self.confidence, 0.5, 0.999, "[]")
        settings = self._settings() | interval_settings(confidence)
        self.bank = Bank(settings, self.max_features, self._past_max_features)

    def _settings(self) -> dict[str, float]:
        """Check the parameters, and give the kernels' settings by name."""
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if "bank" not in vars(self) or name not in self._get_params():
            return super().__setattr__(name, value)
        if name not in self._mutable_attributes:
            raise AttributeError(
                f"{name} is fixed for a model's life: use clone({{{name!r}: ...}})"
            )
        changed = self.clone({name: value})  # checks the value
        super().__setattr__(name, value)
        self.bank.max_features = self.max_features
        return self.bank.configure(changed.bank.settings)

    def at(self, slot: int) -> Self:
        """The model in another slot of the same bank."""
        if not 0 <= slot < self.bank.slots:
            raise IndexError(f"no slot {slot}")
        other = copy.copy(self)
        vars(other)["slot"] = slot
        return other

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Learn a row. An absent key is 0; `None` or NaN is missing, as a feature or a target."""
        count, read, pack, drive, shared = self.bank.shortcut
        if len(x) == count and type(x) is dict:
            try:
                # The arithmetic sends text and missing targets the long way.
                if y - y == 0.0:
                    prediction = drive(shared, self.slot, DENSE, pack(*read(x)), y, +w)
                    if prediction == prediction:
                        return
            except _NOT_PLAIN:
                pass
        target, weight = number(y, "the target"), number(w, "the weight w")
        if not weight >= 0.0:  # spares an ordinary row the NumPy call
            check_weights(weight)
        if weight and not isnan(target) and not x.keys() <= self.bank.positions.keys():
            self.bank.run_row(self.slot, x, nan, 0.0)  # a bad row must not grow the model
            self._meet(x)
        self.bank.run_row(self.slot, x, target, weight)
        if isnan(target):
            self._core.unlabelled += 1

    def predict_one(self, x: Features) -> float:
        """Predict a row. Nothing changes, and features the model has not met are ignored."""
        count, read, pack, drive, shared = self.bank.shortcut
        if len(x) == count and type(x) is dict:
            try:
                prediction: float = drive(shared, self.slot, DENSE, pack(*read(x)), nan, 0.0)
                if prediction == prediction:
                    return prediction
            except _NOT_PLAIN:
                pass
        return self.bank.run_row(self.slot, x, nan, 0.0)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn the rows in order, exactly as `learn_one` would."""
        self._outputs_many(Table(X), y, w, 0)

    def predict_many(self, X: Any) -> Any:
        table = Table(X)
        return table.series(self._outputs_many(table, None, 1.0, 1)[:, 0])

    def predict_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Learn the rows in order, and return each one's prediction from before it was learned."""
        table = Table(X)
        return table.series(self._outputs_many(table, y, w, 1)[:, 0])

    def _outputs_one(self, x: Features, outputs: int) -> Floats:
        return self.bank.describe_row(self.slot, x, outputs)

    def _outputs_many(
        self, table: Table, y: Any, w: Any, outputs: int, slots: Any = None
    ) -> Floats:
        bank, X, names = self.bank, table.floats(), list(table.names)
        w = numbers(w, "the weight w") if np.ndim(w) else number(w, "the weight w")
        y = None if y is None else numbers(y, "the target")
        if any(np.ndim(column) and len(column) != len(X) for column in (y, w)):
            raise UserError(f"y and w need a value for each of the {len(X)} rows of X")
        known = len(bank.names)
        if names != bank.names and not bank.positions.keys() >= set(names):
            learns = y is not None and np.any(~np.isnan(y) & (w > 0.0)) and not self.frozen
            if known or not learns:  # without features, there is nothing that growing could harm
                bank.check(X, y, w, names)
            if learns:
                self._meet(dict.fromkeys(names))
        try:
            results = bank.run(X, y, w, self.slot if slots is None else slots, outputs, names)
        except UserError:
            if not known:
                bank.drop_features()
            raise
        if y is not None and slots is None and (unlabelled := np.count_nonzero(np.isnan(y))):
            self._core.unlabelled += unlabelled
        return results

    def _meet(self, names: Mapping[Hashable, Any]) -> None:
        if not self.frozen:
            self.bank.add_features(canonical(k for k in names if k not in self.bank.positions))

    @property
    def _core(self) -> Any:
        return self.bank.section(Core, self.slot)

    def _coefficients(self) -> Floats:
        """The intercept and the weights, as the kernel has them."""
        return self._core.weights[: len(self.bank.names) + 1]  # type: ignore[no-any-return]

    @property
    def weights(self) -> dict[Any, float]:
        """Each feature's weight, in the caller's units."""
        return dict(zip(self.bank.names, self._coefficients()[1:].tolist(), strict=True))

    @property
    def intercept(self) -> float:
        coefficients = self._coefficients()
        return float(coefficients[0] - coefficients @ self._core.origin[: len(coefficients)])

    @property
    def diagnostics(self) -> Diagnostics:
        """The step-size stage, what to do about it, and why the loss is what it is."""
        return diagnose(self.bank, self.slot)

    @property
    def learned(self) -> int:
        """Rows given with a target, `spikes` included."""
        return int(self._core.learned)

    @property
    def unlabelled(self) -> int:
        """Rows given without a target."""
        return int(self._core.unlabelled)

    @property
    def missing_values(self) -> int:
        """Feature values that the running mean stood in for."""
        return int(self._core.missing_values)

    @property
    def spikes(self) -> int:
        """Rows set aside as sensor faults."""
        return int(self._core.spikes)

    @property
    def frozen(self) -> bool:
        return bool(self._core.frozen)

    def freeze(self) -> None:
        """Ignore rows to learn until `unfreeze`."""
        self._core.frozen = 1.0

    def unfreeze(self) -> None:
        self._core.frozen = 0.0

    def reset(self) -> None:
        """Forget everything that was learned."""
        if self.bank.slots == 1:
            self._keep({})
        else:
            self.bank.clear(self.slot)

    def start_from(self, weights: Features, intercept: float = 0.0) -> Self:
        """Forget everything, and go on from these weights."""
        values, intercept = checked(weights), number(intercept, "the intercept")
        if isnan(intercept + sum(values.values())):
            raise UserError("starting weights cannot be missing")
        if intercept and not self.fit_intercept:
            raise UserError("a model with fit_intercept=False cannot start from an intercept")
        self.reset()
        self._meet(values)
        row = [intercept, *(values.get(name, 0.0) for name in self.bank.names)]
        self._core.weights[: len(row)] = row
        return self

    def debug_one(self, x: Features, decimals: int = 5) -> str:
        """A table of what each feature adds to the prediction, largest first."""
        from river.utils.pretty import print_table

        core, weights = self._core, self.weights
        means = dict(zip(self.bank.names, (core.mean + core.origin)[1:].tolist(), strict=False))
        terms = [
            (str(name), means.get(name, 0.0) if isnan(value) else value, weights.get(name, 0.0))
            for name, value in checked(x).items()
        ]
        terms.append(("Intercept", 1.0, self.intercept))
        parts = [value * weight for _, value, weight in terms]
        adjustment = self.predict_one(x) - sum(parts)
        if abs(adjustment) > 1e-9 * sum(map(abs, parts)):
            terms.append(("Adjustment for an unusual row", 1.0, adjustment))
        terms.sort(key=lambda term: -term[1] * term[2])
        rows = [(name, *(f"{n:,.{decimals}f}" for n in (v, w, v * w))) for name, v, w in terms]
        columns = [list(column) for column in zip(*rows, strict=True)]
        return print_table(["Name", "Value", "Weight", "Contribution"], columns)

    def snapshot(self, every_slot: bool = False) -> Snapshot:
        """The model as data. The state is a view: encode it before learning more."""
        bank = self.bank
        meta = {
            "kind": type(self).__name__,
            "parameters": self._get_params(),
            "names": list(bank.names),
            "layout": bank.layout,
        }
        state = bank.state if every_slot else bank.state[self.slot : self.slot + 1]
        return Snapshot(meta, {"state": state})

    def save(self, path: StrPath) -> None:
        """Write the model to a file that `stream_lms.load` opens. A crash leaves the old file."""
        snapshots.write(path, self.snapshot())


def restore(snapshot: Snapshot) -> LinearModel:
    """The model that `snapshot` was taken of."""
    meta = snapshot.meta
    if meta.get("kind") not in _STORED_KINDS:
        raise SnapshotError(f"this release has no model of kind {meta.get('kind')!r}")
    try:
        model: LinearModel = getattr(import_module("stream_lms"), meta["kind"])(
            **meta["parameters"]
        )
        names = [hashable(name) for name in meta["names"]]
        model.bank.fill(names, snapshot.arrays["state"], meta["layout"])
    except (KeyError, TypeError) as error:
        raise SnapshotError(
            f"the stored model is damaged or from a newer release: {error}"
        ) from None
    return model


def hashable(stored: Any) -> Hashable:
    """A name as it was before it was stored, where tuples become lists."""
    return tuple(map(hashable, stored)) if isinstance(stored, list) else stored
