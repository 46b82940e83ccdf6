"""Model files: opening one, and making one from several engines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import snapshots
from ..errors import UserError
from ..estimators.base import restore
from ..estimators.keyed import restore_keyed
from ..snapshots import Snapshot, StrPath
from .models import Note
from .raw import KeyedRawRegressor, RawRegressor
from .storage import joined_shards, shards_of, stored_fields, stored_job

if TYPE_CHECKING:
    from .engine import Engine


def load(path: StrPath) -> Any:
    """Open a model file.

    The result is the estimator that was saved. From the command line it is the plain estimator or
    a `KeyedRegressor` when every field was a plain number, and otherwise a model that takes rows
    as they were in the file or the messages.
    """
    return opened(snapshots.read(path))


def opened(snapshot: Snapshot) -> Any:
    shards = shards_of(snapshot)
    meta = shards[0].meta
    if len(shards) == 1 and _is_plain(meta):
        return restore_keyed(snapshot) if "keyed" in meta else restore(snapshot)
    return (KeyedRawRegressor if "keyed" in meta else RawRegressor)(snapshot)


def _is_plain(meta: dict[str, Any]) -> bool:
    if "job" not in meta:
        return True
    job, fields = stored_job(meta), stored_fields(meta)
    return not (job.basis or job.missing) and all(f.kind == "number" for f in fields.values())


def describe_columns(path: StrPath) -> dict[str, str]:
    """How each field was taken; empty for a model saved from Python."""
    metas = [shard.meta for shard in shards_of(snapshots.read(path)) if "fields" in shard.meta]
    return {name: field.describe() for meta in metas for name, field in stored_fields(meta).items()}


def merged(engines: Sequence[Engine]) -> Snapshot:
    """One model file for the keys of several engines.

    A key that several hold, as those of a starting model are, comes from the one that learned most.
    """
    exports = [engine.export() for engine in engines]
    if len(exports) == 1:
        return exports[0]
    if not exports or any("keyed" not in export.meta for export in exports):
        raise UserError("Only keyed models can be joined.")
    best: dict[str, tuple[int, int, int]] = {}  # rows learned, export and slot
    for at, export in enumerate(exports):
        learned = export.arrays["notes"][:, Note.LEARNED].tolist()
        for slot, key in enumerate(export.meta["keyed"]["keys"]):
            if slot and (key not in best or learned[slot] > best[key][0]):
                best[key] = learned[slot], at, slot
    # Models can share a bank only if they met the same features in the same order.
    groups: dict[str, list[str]] = {}
    shapes = [repr(_shape(export.meta)) for export in exports]
    for key in sorted(best):
        groups.setdefault(shapes[best[key][1]], []).append(key)
    shards = []
    for keys in groups.values():
        first = exports[best[keys[0]][1]]
        places = [(best[keys[0]][1], 0), *(best[key][1:] for key in keys)]
        arrays = {
            name: np.array([exports[at].arrays[name][slot] for at, slot in places])
            for name in first.arrays
        }
        keyed = first.meta["keyed"] | {
            "keys": [None, *keys],
            "max_keys": max(len(keys), first.meta["keyed"]["max_keys"]),
        }
        shards.append(Snapshot(first.meta | {"keyed": keyed}, arrays))
    return joined_shards(shards or exports[:1])


def _shape(meta: dict[str, Any]) -> Any:
    fields = stored_fields(meta)
    return meta["names"], [
        (name, fields[name].kind, fields[name].features()) for name in sorted(fields)
    ]
