"""`stream-lms export`: the last checkpoint as a model file. It disturbs no running consumer."""

from collections.abc import Iterable
from contextlib import closing
from os import PathLike

import msgspec
from kafka.errors import KafkaError

from stream_lms import snapshots
from stream_lms.engine.engine import Engine
from stream_lms.engine.loaded.saved import merged
from stream_lms.errors import UserError

from ..broker import clients
from ..broker.connection import Connection
from ..options import StateOptions
from .checkpoints import Manifest, Offsets, Position, now
from .reading import Copy, describe_state, explaining_damage, read_copies
from .state_dir import copy_folder

POSITION = "position"  # in the file's metadata


def export_model(
    path: str | PathLike[str], connection: Connection | None, options: StateOptions
) -> None:
    copies = stored_copies(connection, options).values()
    model = merged([Engine.restore(None, copy.pages) for copy in copies])
    position = _position([copy.ledger.manifest for copy in copies if copy.ledger.manifest])
    meta = model.meta | {POSITION: msgspec.to_builtins(position)}
    snapshots.write(path, snapshots.Snapshot(meta, model.arrays))


def _position(manifests: list[Manifest]) -> Position:
    newest = max(manifests, key=lambda manifest: manifest.time)
    return Position(
        offsets=_joined(manifest.offsets for manifest in manifests),
        epochs=_joined(manifest.epochs for manifest in manifests),
        topic_ids=newest.topic_ids,
        time=newest.time or now(),
    )


def _joined(shards: Iterable[Offsets]) -> Offsets:
    joined: Offsets = {}
    for shard in shards:
        for topic, by_partition in shard.items():
            joined.setdefault(topic, {}).update(by_partition)
    return joined


def stored_copies(connection: Connection | None, options: StateOptions) -> dict[int, Copy]:
    """The last checkpoint of each shard that has one. Raises if none has."""
    with explaining_damage(options):
        copies = _read(connection, options)
    if not (stored := {n: copy for n, copy in copies.items() if copy.ledger.manifest}):
        raise UserError(f"There is no checkpoint in {options.state_place} yet.")
    return stored


def _read(connection: Connection | None, options: StateOptions) -> dict[int, Copy]:
    if options.state_dir is not None:
        return {0: copy_folder(options.state_dir)}
    if connection is None:
        raise UserError("Say where the state is, with --bootstrap or --state-dir.")
    try:
        with closing(clients.admin(connection)) as admin:
            return read_copies(connection, admin, describe_state(admin, options).members())
    except KafkaError as error:
        raise UserError(f"Cannot read {options.state_place}: {error}.") from error
