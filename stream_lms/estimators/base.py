"""What every estimator shares: River's interface over one slot of a bank."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib import import_module
from itertools import filterfalse, repeat
from math import isnan, log, log1p, nan
from typing import Any, Self

import numpy as np
from river import base

from .. import snapshots
from ..arrays import Floats
from ..errors import SnapshotError, UserError
from ..kernels.core import LARGEST, Core
from ..kernels.inputs.sparse import FIRST_PLACE, Overlap
from ..kernels.loop import DENSE
from ..kernels.monitoring.intervals import interval_settings
from ..kernels.rules.losses import Loss
from ..snapshots import Snapshot, StrPath
from .bank import Bank
from .frames import Table, canonical, check_weights, checked, number, numbers
from .insight.diagnosis import diagnose
from .insight.diagnostics import Diagnostics
from .insight.display import Explorable
from .insight.effects import effects
from .parameters import whole, within
from .uncertainty import Uncertainty

Features = Mapping[Any, Any]
_STORED_KINDS = (
    "AdaptiveRegressor",
    "L1Regressor",
    "LMSClassifier",
    "LMSRegressor",
    "RLSRegressor",
)
MAX_HORIZON = 100_000
_NOT_PLAIN = (KeyError, TypeError, OverflowError, struct.error)


class LinearModel(Explorable, Uncertainty, base.Estimator):
    """A linear model that learns one row at a time, however the rows are handed over.

    A subclass's constructor calls `_keep(locals())`, and its `_settings` describes the parameters.
    """

    fit_intercept: bool
    horizon: int | None
    max_features: int
    _past_max_features = ""  # the alternative that the refusal names
    _starting_weights = "Core.weights"  # the field that `start_from` writes
    _is_one_of_many = False

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Make each constructor argument an attribute, as River expects, and start empty."""
        vars(self).update({name: value for name, value in arguments.items() if name != "self"})
        within("max_features", self.max_features)
        self.slot = 0
        confidence = within("confidence", self.confidence, 0.5, 0.999, "[]")
        horizon = 0 if self.horizon is None else whole("horizon", self.horizon, MAX_HORIZON)
        settings = {"horizon": horizon, "lowest_target": -LARGEST, "highest_target": LARGEST}
        settings |= self._settings() | interval_settings(confidence)
        self.bank = Bank(settings, self.max_features, self._past_max_features)

    def _settings(self) -> dict[str, float]:
        """Check the parameters, and give the kernels' settings by name."""
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if (
            name.startswith("_")
            or name in ("bank", "slot")
            or (hasattr(type(self), name) and name != "fit_intercept")
        ):
            return super().__setattr__(name, value)
        if name not in self._get_params():
            raise AttributeError(f"{type(self).__name__} has no parameter {name!r}")
        if self._is_one_of_many:
            raise AttributeError(f"every key's model shares {name}: it cannot be set for one")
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
        other = object.__new__(type(self))
        vars(other).update(vars(self), slot=slot, _is_one_of_many=True)
        return other

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Learn a row. An absent key is 0; `None` or NaN is missing, as a feature or a target."""
        count, read, pack, drive, shared, _memory = self.bank.shortcut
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
        bank = self.bank
        pairs, are_known = bank.pairs_of(x)
        if not are_known and weight and not isnan(target):
            bank.check_targets(target)  # a bad row must not grow the model
            self._meet(x)
            pairs, _ = bank.pairs_of(x)
        bank.run_pairs(self.slot, pairs, target, weight)
        if isnan(target):
            self._core.unlabelled += 1

    def predict_one(self, x: Features) -> float:
        """Predict a row. Nothing changes, and features the model has not met are ignored."""
        count, read, pack, drive, shared, _memory = self.bank.shortcut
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

    def forecast(self, horizon: int, xs: Sequence[Features] | None = None) -> list[float]:
        """Predict the next `horizon` rows in order. Without `xs`, every feature is missing.

        Nothing changes. A copy of the model learns each prediction as if it had come true.
        """
        rows = whole("horizon", horizon, MAX_HORIZON)
        xs = [dict.fromkeys(self.bank.block)] * rows if xs is None else xs
        if len(xs) != rows:
            raise UserError(f"xs has {len(xs)} rows for a horizon of {rows}")
        copy, predictions = restore(self.snapshot()), []
        copy.unfreeze()
        copy.bank.field("History.next_search")[:] = np.inf  # made-up rows choose no terms
        for x in xs:
            predictions.append(copy.bank.run_row(0, x, 0.0, 0.0))  # as if its target were due
            copy.bank.run_row(0, x, predictions[-1], copy._core.usual_weight or 1.0)
        return predictions

    def predict_many(self, X: Any) -> Any:
        table = Table(X)
        return table.series(self._outputs_many(table, None, 1.0, 1)[:, 0])

    def predict_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Learn the rows in order, and return each one's prediction from before it was learned.

        With a `horizon`, that is the prediction of the model as it was so many rows earlier.
        """
        table = Table(X)
        return table.series(self._outputs_many(table, y, w, 1)[:, 0])

    def _outputs_one(self, x: Features, outputs: int) -> Sequence[float]:
        return self.bank.describe_pairs(self.slot, self.bank.pairs_of(x)[0], outputs)

    def _outputs_many(
        self, table: Table, y: Any, w: Any, outputs: int, slots: Any = None
    ) -> Floats:
        bank, X, names = self.bank, table.floats(), list(table.names)
        w = numbers(w, "the weight w") if np.ndim(w) else number(w, "the weight w")
        y = None if y is None else numbers(y, "the target")
        if any(np.ndim(column) and len(column) != len(X) for column in (y, w)):
            raise UserError(f"y and w need a value for each of the {len(X)} rows of X")
        pairs, known = table.pairs(), len(bank.positions)
        if names != bank.block and not bank.positions.keys() >= set(names):
            if (
                known
                and (y is None or table.frame is None)
                and bank.positions.keys().isdisjoint(names)
            ):
                raise UserError(
                    f"the model knows none of X's columns, such as {names[0]!r}: its features "
                    f"have names such as {next(iter(bank.positions))!r}"
                )
            if y is not None and np.any(~np.isnan(y) & (w > 0.0)):
                if known or pairs:  # a model without features is simply made anew, below
                    bank.check_rows(X, y, w, names, pairs and pairs[2])
                self._meet(names)
        if pairs:
            positions = np.array([bank.positions.get(name, -1) for name in names], np.int64)
            names, pairs = [], (pairs[0], positions[pairs[1]], pairs[2])
        try:
            slot = self.slot if slots is None else slots
            results = bank.run(X, y, w, slot, outputs, names, pairs)
        except UserError:
            if not known:
                bank.remove_features(bank.names)
            raise
        if y is not None and slots is None and (unlabelled := np.count_nonzero(np.isnan(y))):
            self._core.unlabelled += unlabelled
        return results

    def _meet(self, names: Iterable[Hashable]) -> None:
        if not self.frozen:
            self.bank.add_features(canonical(filterfalse(self.bank.positions.__contains__, names)))

    @property
    def _core(self) -> Any:
        return self.bank.section(Core, self.slot)

    def _fitted(self) -> Floats:
        """The intercept and the block's weights, as its rule has them."""
        return self._core.weights[: len(self.bank.block) + 1]  # type: ignore[no-any-return]

    def _coefficients(self) -> Floats:
        fitted = self._fitted()
        if "Overlap.weights" not in self.bank.layout:
            return fitted
        overlap: Floats = self.bank.section(Overlap, self.slot).weights
        return fitted + overlap[: len(fitted)]

    def _rest_multiple(self) -> float:
        """How much of the rest's weights reaches the prediction."""
        return 1.0

    def _by_name(
        self, names: Iterable[Hashable], block: Floats, rest: str, multiple: float = 1.0
    ) -> list[float]:
        """Each feature's entry in a vector over the block or in a field of the rest, or 0."""
        positions = np.fromiter(map(self.bank.positions.get, names, repeat(-1)), np.int64)
        found, is_sparse = np.zeros(len(positions)), positions >= FIRST_PLACE
        is_dense = (positions >= 0) & ~is_sparse
        found[is_dense] = block[positions[is_dense] + 1]
        if is_sparse.any():
            found[is_sparse] = (
                multiple * self.bank.field(rest)[self.slot, positions[is_sparse] - FIRST_PLACE]
            )
        return found.tolist()

    def weights_of(self, names: Iterable[Hashable]) -> list[float]:
        """The weights of these features alone, which is quicker than `weights` among very many."""
        return self._by_name(names, self._coefficients(), "Rest.weights", self._rest_multiple())

    @property
    def weights(self) -> dict[Any, float]:
        """Each feature's weight, in the caller's units."""
        weights = dict(zip(self.bank.block, self._coefficients().tolist()[1:], strict=True))
        if rest := self.bank.names[len(weights) :]:
            weights.update(zip(rest, self.weights_of(rest), strict=True))
        return weights

    @property
    def effects(self) -> dict[Any, float]:
        """How much each feature and term moves the prediction, `|weight|·σ`, largest first."""
        return effects(self)

    @property
    def intercept(self) -> float:
        coefficients, core = self._coefficients(), self._core
        moved = core.target_origin - coefficients @ core.origin[: len(coefficients)]
        return float(coefficients[0] + moved)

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
        return int(self.bank.field("Gaps.missing_values")[self.slot])

    @property
    def spikes(self) -> int:
        """Rows of which a value was held back as a fault."""
        return int(self.bank.field("Jumps.spikes")[self.slot])

    @property
    def frozen(self) -> bool:
        return bool(self.bank.memory.rows.item(self.slot, self.bank.layout["Core.frozen"][0]))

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
        row = [intercept, *(values.get(name, 0.0) for name in self.bank.block)]
        self.bank.field(self._starting_weights)[self.slot, : len(row)] = row
        if self.bank.rest:
            rest = [values.get(name, 0.0) for name in self.bank.rest]
            self.bank.field("Rest.weights")[self.slot, : len(rest)] = rest
        self.bank.forget_past(self.slot)
        return self

    def terms_of(self, x: Features, target: str = "y") -> list[tuple[str, float, float]]:
        """The name, value for this row and weight of each term that the model chose itself."""
        return []

    def _linear_one(self, x: Features) -> float:
        """The prediction, or for a loss with a link its log or log odds."""
        prediction, loss = LinearModel.predict_one(self, x), self.bank.settings.get("loss")
        if loss == Loss.LOGISTIC:
            return log(prediction) - log1p(-prediction)
        return log(prediction) if loss == Loss.POISSON else prediction

    def debug_one(self, x: Features, decimals: int = 5) -> str:
        """A table of what each feature adds to the prediction, largest first."""
        from river.utils.pretty import print_table

        values = checked(x)
        means = self.bank.field("Means.mean")[self.slot] + self._core.origin
        known = self._by_name(values, means, "Rest.mean"), self.weights_of(values)
        terms = [
            (str(name), mean if isnan(value) else value, weight)
            for (name, value), mean, weight in zip(values.items(), *known, strict=True)
        ]
        terms += self.terms_of(x)
        terms.append(("Intercept", 1.0, self.intercept))
        parts = [value * weight for _, value, weight in terms]
        adjustment = self._linear_one(x) - sum(parts)
        if abs(adjustment) > 1e-9 * sum(map(abs, parts)):
            terms.append(("Adjustment for a far value", 1.0, adjustment))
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
            "layout": bank.layout,
            **bank.describe(),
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
        model.bank.fill(meta, snapshot.arrays["state"])
    except (KeyError, TypeError) as error:
        raise SnapshotError(
            f"the stored model is damaged or from a newer release: {error}"
        ) from None
    return model
