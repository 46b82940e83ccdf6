"""`stream-lms export`: the last checkpoint as a model file. It disturbs no running consumer."""

from contextlib import closing
from os import PathLike

from kafka.admin import OffsetSpec
from kafka.errors import KafkaError

from stream_lms import snapshots
from stream_lms.engine.engine import Engine
from stream_lms.engine.saved import merged
from stream_lms.errors import SnapshotError, UserError

from ..broker import clients, topics
from ..broker.connection import Connection
from ..options import StateOptions
from ..runtime.shards import open_state
from .checkpoints import Records
from .state_dir import read_folder
from .state_topic import read_topic


def export_model(
    path: str | PathLike[str], connection: Connection | None, options: StateOptions
) -> None:
    try:
        engines = _engines(connection, options)
    except SnapshotError:
        # Compaction can remove a page that a running consumer replaced while we were reading.
        engines = _engines(connection, options)
    if not engines:
        raise UserError(f"There is no checkpoint in {options.state_place} yet.")
    snapshots.write(path, merged(engines))


def _engines(connection: Connection | None, options: StateOptions) -> list[Engine]:
    states = filter(None, _stored(connection, options))
    return [Engine.restore(None, open_state(records, options)[1]) for records in states]


def _stored(connection: Connection | None, options: StateOptions) -> list[Records]:
    if options.state_dir is not None:
        return [read_folder(options.state_dir)]
    if connection is None:
        raise UserError("Say where the state is, with --bootstrap or --state-dir.")
    try:
        with closing(clients.admin(connection)) as admin:
            partitions = topics.describe(admin, options.state_topic_name).members()
            ends = topics.offsets(admin, partitions, OffsetSpec.LATEST)
        states = read_topic(connection, ends, lambda: None)
    except topics.MissingTopic as error:
        raise UserError(f"{error} Give the --topic and --group that the consumer has.") from error
    except KafkaError as error:
        raise UserError(f"Cannot read {options.state_place}: {error}.") from error
    return [states[shard] for shard in sorted(states)]
