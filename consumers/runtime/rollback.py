"""`stream-lms snapshots` and `stream-lms rollback`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError

from stream_lms.engine.engine import Engine
from stream_lms.errors import UserError

from ..broker import clients, groups, topics
from ..broker.connection import Connection
from ..broker.groups import Alone, Assignor, Grant, Member
from ..monitoring.health import Health
from ..options import ConsumeOptions, StateOptions, parse_time, spell_time
from ..stores import history
from ..stores.export import stored_copies
from ..stores.history import Entry
from ..stores.outputs import Outputs
from ..stores.shards import Checkpoint, Shard
from ..stores.state_dir import StateDir, locked
from ..stores.state_topic import StateTopic

LEAVING_SECONDS = groups.SESSION_MS / 1000 + 2  # for a killed member to drop out of the group
JOINING_SECONDS = 60


def list_snapshots(connection: Connection | None, options: StateOptions) -> dict[str, Any]:
    listed = [
        _described(entry, shard if copy.ledger.manifest.origin.partitions else None)
        for shard, copy in stored_copies(connection, options).items()
        if copy.ledger.manifest
        for entry in copy.ledger.history
    ]
    return {"snapshots": sorted(listed, key=lambda snapshot: snapshot["time"])}


def _described(entry: Entry, partition: int | None) -> dict[str, Any]:
    return {
        "time": spell_time(entry.time),
        **({} if partition is None else {"partition": partition}),
        "reason": entry.reason,
        "version": entry.version,
        "learned": entry.learned,
        "bytes": entry.size,
    }


def roll_back(connection: Connection | None, where: StateOptions, to: str) -> dict[str, Any]:
    """Put back each shard's model as it was at a time, in one checkpoint at the same offsets."""
    moment = parse_time(to, "--to takes")
    # Looking first refuses a wrong group or time before anything is made or joined.
    seen = {n: copy.ledger for n, copy in stored_copies(connection, where).items()}
    choose({n: ledger.history for n, ledger in seen.items()}, moment)
    (origin,) = {ledger.manifest.origin for ledger in seen.values() if ledger.manifest}
    if where.state_dir is None and origin.group != where.group_id:
        raise UserError(f"The state in {where.state_place} belongs to group {origin.group!r}.")
    options = ConsumeOptions(
        topic=origin.topic,
        group=where.group_id,
        state_topic=where.state_topic,
        state_dir=where.state_dir,
        scale_out=origin.partitions is not None,
    )
    with _owning(connection, options) as (store, grant):
        copies = store.read(seen)
        chosen = choose({n: copy.ledger.history for n, copy in copies.items()}, moment)
        checkpoints: list[Checkpoint] = []
        for number, entry in chosen.items():
            copy = copies.pop(number)
            engine = Engine.restore(None, copy.pages)
            earlier = engine.rolled_back(history.unpack(entry, store.read_snapshot(number, entry)))
            shard = Shard(number, engine, copy.ledger, origin, [], options.snapshot_every)
            shard.revise(earlier, "before rollback")
            assert copy.ledger.manifest is not None
            saved = copy.ledger.manifest.offsets[origin.topic]
            offsets = {TopicPartition(origin.topic, n): at for n, at in saved.items()}
            checkpoints.append(shard.checkpoint(offsets, {}))
        store.commit(checkpoints, grant)
    return {
        "snapshots": [_described(e, n if origin.partitions else None) for n, e in chosen.items()],
        "undo": spell_time(shard.ledger.history[-1].time),
    }


def choose(histories: Mapping[int, Sequence[Entry]], moment: int) -> dict[int, Entry]:
    """Each shard's newest snapshot up to a time. One that had not begun by then gets its first."""
    chosen = {
        shard: entry
        for shard, entries in histories.items()
        for entry in entries
        if entry.time <= moment or (entry.reason == "start" and entry.version == 0)
    }
    if chosen.keys() == histories.keys() and any(
        (entry.learned or entry.keys) and entry.time <= moment for entry in chosen.values()
    ):
        return chosen
    raise UserError(
        f"There is no snapshot of a trained model from {spell_time(moment)} or before. "
        "`stream-lms snapshots` lists those that there are."
    )


@contextmanager
def _owning(
    connection: Connection | None, options: ConsumeOptions
) -> Iterator[tuple[StateDir | StateTopic, Grant]]:
    """Own every shard as a consumer would, so that the same lock or fence keeps others out."""
    with ExitStack() as resources:
        if options.state_dir is not None:
            resources.enter_context(locked(options.state_dir))
            folder = StateDir(None, options, options.state_dir, Outputs(options))
            assert Alone.grant is not None
            yield resources.enter_context(closing(folder)), Alone.grant
            return
        assert connection is not None
        try:
            admin = resources.enter_context(closing(clients.admin(connection)))
            _refuse_members(admin, options.group_id)
            layout = topics.lay_out(topics.inputs(admin, options), options.scale_out)
            health = Health(heartbeat=time.time())
            assignor = Assignor(layout, options.scale_out)
            member = Member(connection, options.group_id, assignor, health)
            grant = _granted(resources.enter_context(closing(member)))
            if grant.tenures.keys() != layout.keys():
                raise _running(options.group_id)
            store = StateTopic(connection, options, admin, layout, health.beat, Outputs(options))
            resources.callback(store.close)
            store.take_over(layout, layout)
            yield store, grant
        except KafkaError as error:
            raise UserError(
                f"Kafka failed during the rollback ({error}), which was done whole or not at all. "
                "`stream-lms snapshots` shows one from before it if it was done."
            ) from error


def _refuse_members(admin: KafkaAdminClient, group: str) -> None:
    deadline = time.monotonic() + LEAVING_SECONDS
    while groups.members(admin, group):
        if time.monotonic() > deadline:
            raise _running(group)
        time.sleep(0.25)


def _granted(member: Member) -> Grant:
    deadline = time.monotonic() + JOINING_SECONDS
    while (grant := member.grant) is None:
        if time.monotonic() > deadline:
            raise KafkaError("the group has not settled")
        time.sleep(0.05)
    return grant


def _running(group: str) -> UserError:
    return UserError(f"A member of group {group!r} is running. Stop them all, then roll back.")
