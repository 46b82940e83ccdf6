"""The stored description of a predictor, and the options that must agree with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from ...errors import SnapshotError
from ..job import Job, SettingsDiffer, flag
from ..predictor import Predictor
from ..schema.evidence import Schema
from . import format1

T = TypeVar("T")


def stored_as(kind: type[T], value: Any) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise SnapshotError(f"the stored state is from a newer release: {error}") from None


def stored_job(meta: Mapping[str, Any]) -> Job:
    return stored_as(Job, meta["job"])


def description(predictor: Predictor) -> dict[str, Any]:
    featurizer = predictor.featurizer
    described = msgspec.to_builtins({"job": predictor.job, "schema": featurizer.schema})
    return predictor.models.estimator.snapshot().meta | described | {"values": featurizer.values()}  # type: ignore[no-any-return]


def resume_columns(predictor: Predictor, meta: Mapping[str, Any]) -> None:
    """The inverse of `description`, once the models are in place."""
    if "schema" in meta:
        schema = stored_as(Schema, meta["schema"])
    else:
        schema = format1.schema_of(meta, int(predictor.models.learned.sum()))
    predictor.featurizer.resume(schema, meta.get("values", {}))


def shown(value: Any) -> str:
    return "not set" if value in (None, (), {}) else repr(value)


def same(before: Any, now: Any) -> bool:
    """Lists of fields and of markers have no order."""
    return bool(set(before) == set(now or ()) if isinstance(before, tuple) else before == now)


def refuse_differences(whose: str, stored: Mapping[str, Any], job: Job) -> None:
    def agrees(name: str, before: Any, now: Any) -> bool:
        if name == "types":  # a field that was misjudged can be made a category
            return bool(now == dict.fromkeys(now, "category") | before)
        return same(before, now)

    differences = [
        f"{flag(name)} was {shown(value)} and is now {shown(getattr(job, name))}"
        for name, value in stored.items()
        if not agrees(name, value, getattr(job, name))
    ]
    if differences:
        raise SettingsDiffer(f"The settings differ from {whose}: {'; '.join(differences)}.")
