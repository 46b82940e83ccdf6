"""A read-only copy of a model, which answers as the consumer would for its next event."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import isnan
from typing import Self

from ...errors import UserError
from ...estimators.bank import Output
from ...snapshots import Snapshot
from ..job import MESSAGE_KEY
from ..predictor import Predictor, Row, holder_of
from ..state.checkpoints import Stored
from ..state.exports import opened, saved_job, shards_of
from ..state.models import Note
from ..state.stored import stored_job

NO_TARGET = "(target)"  # a model saved from Python does not know its target's name


class Replica:
    """Not for several threads at once."""

    def __init__(self, predictors: list[Predictor], stored: Stored | None = None) -> None:
        self._predictors, self._stored, self.job = predictors, stored, predictors[0].job

    @classmethod
    def from_pages(cls, pages: Mapping[str, bytes]) -> Self:
        stored = Stored(pages)
        return cls([stored.predictor(stored_job(stored.settings))], stored)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        return cls([opened(saved_job(s.meta, NO_TARGET), s) for s in shards_of(snapshot)])

    def update(self, pages: Mapping[str, bytes], changed: Collection[str]) -> None:
        """Follow to a later checkpoint. `changed` are the pages written or deleted since."""
        stored, (predictor,) = Stored(pages), self._predictors
        if self._extend(predictor, stored):
            fresh = {name.rpartition("/")[0] for name in changed}
            names = (f"models/{number}" for number in stored.totals["seals"][0][0])
            stored.put_models(predictor, (stored.pages.read(n, pages) for n in names if n in fresh))
        else:
            predictor = stored.predictor(stored_job(stored.settings))
        self._predictors, self._stored, self.job = [predictor], stored, predictor.job

    def _extend(self, predictor: Predictor, stored: Stored) -> bool:
        """Give the bank the new values of categories. False if more than that has changed."""
        before, bank = self._stored, predictor.models.bank
        if before is None or before.settings != stored.settings or stored.is_format_1:
            return False
        had, names = before.meta["names"], stored.meta["names"]
        if stored.totals["slots"] < bank.slots or names[: len(had)] != had or stored.meta["free"]:
            return False
        bank.add_features(names[len(had) :], sparse=True)
        return True

    def _keyed(self, row: Row, message_key: str | None) -> Row:
        return {**row, MESSAGE_KEY: message_key} if self.job.key == MESSAGE_KEY else row

    def key_of(self, row: Row, message_key: str | None = None) -> str | None:
        return self._predictors[0].key_of(self._keyed(row, message_key))

    def has_met(self, key: str) -> bool:
        """Whether the engine has had an event for this key. A file has met all its keys."""
        models = holder_of(self._predictors, key).models
        slot = models.keys.slots.get(key)
        return slot is not None and (self._stored is None or bool(models.notes[slot, Note.MET]))

    def _serving(self, row: Row, message_key: str | None) -> tuple[Predictor, Row]:
        if not self.job.key:
            return self._predictors[0], row
        if (key := self.key_of(row, message_key)) is None:
            raise UserError(f"there is no key in {self.job.key!r}")
        return holder_of(self._predictors, key), self._keyed(row, message_key)

    def predict(self, row: Row, message_key: str | None = None) -> tuple[float, float, float]:
        """The prediction and its bounds. Raises `UserError` for a row that cannot be predicted."""
        predictor, row = self._serving(row, message_key)
        outputs = predictor.describe_one(row, Output.UPPER + 1)
        prediction, lower, upper = outputs
        return prediction, lower, upper

    def shares(self, row: Row, message_key: str | None = None) -> dict[str, float]:
        """What each feature adds. `intercept` is all the rest, such as missing values' means.

        Under a logistic or Poisson loss they add up to the log odds, or to the rate's logarithm.
        """
        predictor, row = self._serving(row, message_key)
        model, features = predictor.features_of(row)
        known = {name: value for name, value in features.items() if value and not isnan(value)}
        weights = model.weights_of(list(known))
        shares = {str(n): v * w for (n, v), w in zip(known.items(), weights, strict=True)}
        shares |= {name: v * w for name, v, w in model.terms_of(features, self.job.target) if v}
        own = shares.pop("intercept", None)
        shares |= {} if own is None else {"'intercept": own}  # a field of that name
        return shares | {"intercept": model._linear_one(features) - sum(shares.values())}
