"""A pipeline of bases as data: each step's parameters and what it has learned."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import SnapshotError, UserError
from ..estimators.bank import hashable
from ..snapshots import Snapshot
from .base import PerColumn
from .indicator import Indicator
from .lags import Lags, TargetLags
from .pipeline import Pipeline, TransformerUnion
from .polynomial import Polynomial
from .shapes import Fourier, Gaussian, Sigmoid

PIPELINE = "Pipeline"
_GROUPS: dict[str, Any] = {PIPELINE: Pipeline, "TransformerUnion": TransformerUnion}
_BASES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Fourier, Gaussian, Indicator, Lags, Polynomial, Sigmoid, TargetLags)
}


def pipeline_snapshot(pipeline: Pipeline) -> Snapshot:
    *steps, (name, last) = pipeline.steps.items()
    if not hasattr(last, "snapshot"):
        raise UserError(f"only a pipeline that ends in a stream_lms model is saved, not {last}")
    model = last.snapshot()  # type: ignore[union-attr]
    stored = [[name, _described(step)] for name, step in steps]
    meta = {"kind": PIPELINE, "steps": stored, "model_name": name, "model": model.meta}
    return Snapshot(meta, model.arrays)


def _described(step: Any) -> dict[str, Any]:
    kind = type(step).__name__
    if type(step) in _GROUPS.values():
        parts = step.steps if kind == PIPELINE else step.transformers
        return {"kind": kind, "steps": [[name, _described(part)] for name, part in parts.items()]}
    if type(step) not in _BASES.values():
        raise UserError(
            f"{kind} is not one of stream_lms's bases, so a model file cannot hold it: "
            "save pipeline[-1], and store the other steps your own way"
        )
    described = {"kind": kind, "parameters": step._get_params()}
    if isinstance(step, Indicator):
        described["columns"] = step._columns
    elif isinstance(step, PerColumn):
        described["columns"] = list(step._slots)
    if isinstance(step, PerColumn | TargetLags):
        described["state"] = step._basis.state.astype("<f8").tobytes()
    return described


def restore_pipeline(snapshot: Snapshot, open_model: Callable[[Snapshot], Any]) -> Pipeline:
    meta = snapshot.meta
    try:
        steps = [(name, _restored(step)) for name, step in meta["steps"]]
        name, model = meta["model_name"], Snapshot(meta["model"], snapshot.arrays)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise SnapshotError(
            f"the stored pipeline is damaged or from a newer release: {error}"
        ) from None
    return Pipeline(*steps, (name, open_model(model)))


def _restored(stored: Mapping[str, Any]) -> Any:
    if stored["kind"] in _GROUPS:
        return _GROUPS[stored["kind"]](*((name, _restored(step)) for name, step in stored["steps"]))
    parameters = dict(stored["parameters"])
    if isinstance(parameters.get("on"), list):
        parameters["on"] = list(map(hashable, parameters["on"]))
    if parameters.get("span"):
        parameters["span"] = tuple(parameters["span"])
    step = _BASES[stored["kind"]](**parameters)
    if isinstance(step, Indicator):
        step._columns = {name: hashable(column) for name, column in stored["columns"].items()}
    elif isinstance(step, PerColumn):
        step._slots = {hashable(column): slot for slot, column in enumerate(stored["columns"])}
    if stored.get("state"):
        width = step._basis.state.shape[1]
        step._basis.state = np.frombuffer(stored["state"], "<f8").reshape(-1, width).copy()
    return step
