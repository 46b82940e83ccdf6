"""Model files: opening one, and making one from several engines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ... import snapshots
from ...basis.stored import PIPELINE, restore_pipeline
from ...estimators.base import restore
from ...estimators.keyed import restore_keyed
from ...snapshots import Snapshot, StrPath
from ..state import exports
from ..state.merging import side_by_side
from ..state.stored import stored_job
from .raw import KeyedRawRegressor, RawRegressor

if TYPE_CHECKING:
    from ..engine import Engine


def load(path: StrPath) -> Any:
    """Open a model file.

    A model saved from Python comes back as it was. That of a `replay` or a consumer takes rows as
    they were in the file or the messages, and predicts what the run would have.
    """
    return opened(snapshots.read(path))


def opened(snapshot: Snapshot) -> Any:
    if snapshot.meta.get("kind") == PIPELINE:
        return restore_pipeline(snapshot, opened)
    meta = exports.shards_of(snapshot)[0].meta
    if "job" not in meta:
        return restore_keyed(snapshot) if "keyed" in meta else restore(snapshot)
    return (KeyedRawRegressor if "keyed" in meta else RawRegressor)(snapshot)


def describe_columns(path: StrPath) -> dict[str, str]:
    """How each field was taken; empty for a model saved from Python."""
    described: dict[str, str] = {}
    for shard in exports.shards_of(snapshots.read(path)):
        if "job" in shard.meta:
            described = (
                exports.opened(stored_job(shard.meta), shard).featurizer.describe() | described
            )
    return described


def merged(engines: Sequence[Engine]) -> Snapshot:
    """One model file for the keys and the waiting events of several engines."""
    return side_by_side([engine.learner for engine in engines])
