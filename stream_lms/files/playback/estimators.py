"""An estimator as the start of a replay."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from ...engine.job import MODEL_PARAMETERS
from ...engine.loaded.raw import RawRegressor
from ...engine.state.models import KINDS
from ...errors import UserError
from ...estimators.base import LinearModel
from ...estimators.keyed import KeyedRegressor
from ...snapshots import Snapshot, decode, encode


def options_of(
    model: Any, given: Mapping[str, Any]
) -> tuple[dict[str, Any], Snapshot | LinearModel]:
    """The options of a run like this estimator, and what the run starts from: never itself."""
    if given.get("start_from"):
        raise UserError("Give an estimator or start_from, not both.")
    if isinstance(model, RawRegressor):
        return {**given, "model": None}, decode(encode(model.snapshot()))
    options, one = {}, model
    if isinstance(model, KeyedRegressor):
        options = {name: getattr(model, name) for name in ("key", "max_keys", "max_memory")}
        one = model.shared
    kinds = {name: kind for kind, name in KINDS.items()} | {"LMSClassifier": "lms"}
    if type(one).__name__ not in kinds or not isinstance(one, LinearModel):
        raise UserError(
            f"model must be a name or one of stream_lms's estimators, not {type(model).__name__}. "
            'For a basis, give the run an option such as basis={"x": "poly:2"}.'
        )
    blank = one.clone({n: given[n] for n in MODEL_PARAMETERS if n in given and hasattr(one, n)})
    for name, parameter in inspect.signature(type(blank)).parameters.items():
        if name in MODEL_PARAMETERS and getattr(blank, name) != parameter.default:
            options[name] = getattr(blank, name)
    options |= {**given, "model": kinds[type(one).__name__]}
    return options, decode(encode(model.snapshot())) if model.learned else blank
