"""State in a compacted topic, a partition for each shard, written in one transaction with the
offsets and the outputs."""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence

import msgspec
from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec
from kafka.protocol.consumer import IsolationLevel

from stream_lms.engine.batches import Spans
from stream_lms.errors import UserError

from ..broker import clients
from ..broker.connection import Connection
from ..broker.groups import Grant
from ..broker.internals.coordinators import forget_coordinators
from ..broker.internals.fetching import poll_messages
from ..broker.internals.sending import Sender
from ..broker.topics import Layout, offsets
from ..broker.watchdog import within
from ..options import ConsumeOptions
from ..runtime.shards import Checkpoint
from .checkpoints import MANIFEST, Changes, Records
from .outputs import open_sender, send_outputs

COMMIT_SECONDS = 20
PAGES_AT_ONCE = 16
STALL_SECONDS = 150  # longer than a transaction may stay open

# A restore reads whatever is not yet compacted, transaction markers included: keep that short.
CONFIGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(64 << 20),
    "segment.ms": "600000",
    "delete.retention.ms": "600000",
    "max.message.bytes": str(2 << 20),
}


class Mark(msgspec.Struct, omit_defaults=True):
    """Kept with the group's offsets, where it outlives the state topic and all members see it."""

    checkpoint: int
    keys: list[str] = []


def prepare(admin: KafkaAdminClient, options: ConsumeOptions, shards: int) -> None:
    """Create the state topic, or check that the one there will keep the state."""
    name = options.state_topic_name
    try:
        partitions = clients.ensure_topic(admin, name, shards, CONFIGS)
    except UserError as error:
        raise UserError(f"{error} (--state-dir needs no state topic)") from error
    if partitions != shards:
        raise UserError(
            f"State topic {name!r} has {partitions} partitions and this run needs {shards}: one, "
            f"or with --scale-out as many as {options.topic!r} has. {options.afresh}"
        )
    with contextlib.suppress(errors.TopicAuthorizationFailedError):
        asked = [ConfigResource("TOPIC", name, {"cleanup.policy": None})]
        found = admin.describe_configs(asked, config_filter="all")["topic"].get(name, {})
        if "cleanup.policy" in found and found["cleanup.policy"]["value"] != "compact":
            raise UserError(
                f"State topic {name!r} would let the model age out: set cleanup.policy=compact."
            )


def read_topic(
    connection: Connection, ends: Mapping[TopicPartition, int], pulse: Callable[[], None]
) -> dict[int, Records]:
    """Each partition's records as of its last whole checkpoint, reading at least to `ends`."""
    states: dict[int, Records] = {partition.partition: {} for partition in ends}
    staged: dict[int, Changes] = {partition.partition: {} for partition in ends}
    with contextlib.closing(clients.consumer(connection, fetch_max_wait_ms=50)) as consumer:
        consumer.assign(list(ends))
        for partition, oldest in consumer.beginning_offsets(list(ends)).items():
            consumer.seek(partition, oldest)
        remaining, moved = None, time.monotonic()
        while left := sum(max(end - consumer.position(p), 0) for p, end in ends.items()):
            pulse()
            if left != remaining:
                remaining, moved = left, time.monotonic()
            elif time.monotonic() - moved > STALL_SECONDS:
                raise errors.KafkaTimeoutError("reading the state topic stalled")
            for (_, shard), messages in poll_messages(consumer, 0.1).items():
                for key, value in zip(messages.keys, messages.values, strict=True):
                    name = (key or b"").decode(errors="replace")
                    staged[shard][name] = value
                    if name == MANIFEST:
                        _apply(staged[shard], states[shard])
    for shard, state in states.items():
        if not state:  # pages with no manifest at all are damage, not a checkpoint in progress
            _apply(staged[shard], state)
    return states


def _apply(changes: Changes, state: Records) -> None:
    while changes:
        name, value = changes.popitem()
        if value is None:
            state.pop(name, None)
        else:
            state[name] = value


class StateTopic:
    def __init__(
        self,
        connection: Connection,
        options: ConsumeOptions,
        admin: KafkaAdminClient,
        layout: Layout,
        pulse: Callable[[], None],
    ) -> None:
        self._connection, self._options, self._admin = connection, options, admin
        self._layout, self._pulse = layout, pulse
        self._sender: Sender | None = None
        prepare(admin, options, len(layout))

    def take_over(self, owned: Collection[int], gained: Collection[int]) -> None:
        """Abort whatever the gained shards' last owners left open, rather than wait it out.

        A member writes under the transactional id of its lowest shard, so that the next owner of
        that shard knows which id to fence.
        """
        for shard in sorted({*gained, min(owned)}, reverse=True):
            self.close()
            self._pulse()
            self._sender = open_sender(self._connection, f"{self._options.group_id}-{shard}")
            try:
                self._sender.producer.init_transactions()
            except errors.TransactionalIdAuthorizationFailedError as error:
                raise UserError(
                    f"Kafka refuses transactional ids that start with '{self._options.group_id}-'. "
                    "Allow them, or use --state-dir."
                ) from error
            except errors.KafkaTimeoutError as error:
                raise errors.KafkaTimeoutError(
                    "no transaction coordinator answered (on fewer than three brokers, lower "
                    "transaction.state.log.replication.factor and .min.isr, or use --state-dir)"
                ) from error

    def marks(self) -> dict[int, Mark]:
        """By shard, for those that the group has offsets of."""
        group = self._options.group_id
        try:
            committed = within(COMMIT_SECONDS, self._admin.list_group_offsets, group)[group]
        except errors.KafkaError:
            forget_coordinators(self._admin)
            raise
        marks = {}
        for shard, partitions in self._layout.items():
            if (offset := committed.get(partitions[0])) and offset.offset >= 0:
                try:
                    marks[shard] = msgspec.json.decode(offset.metadata or "", type=Mark)
                except msgspec.DecodeError:  # reset by hand, or another program's
                    marks[shard] = Mark(checkpoint=1)
        return marks

    def read(self, shards: Collection[int]) -> dict[int, tuple[Records, int]]:
        """Each shard's records, and the checkpoint that the group is known to have reached."""
        marks = self.marks()  # first, so that they cannot be newer than what is read
        partitions = [TopicPartition(self._options.state_topic_name, shard) for shard in shards]
        # Past any transaction that is still open, because it may yet commit.
        ends = offsets(self._admin, partitions, OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED)
        states = read_topic(self._connection, ends, self._pulse)
        return {s: (states[s], marks[s].checkpoint if s in marks else 0) for s in shards}

    def commit(self, checkpoints: Sequence[Checkpoint], grant: Grant) -> None:
        """The commit order. After any exception the caller discards this store and its shards."""
        assert self._sender is not None
        sender, producer, options = self._sender, self._sender.producer, self._options
        producer.begin_transaction()
        for checkpoint in checkpoints:
            send_outputs(sender, options, checkpoint)
            self._send_state(sender, checkpoint)
        sender.flush()  # raises if any record failed, which commit_transaction might not
        # The broker refuses these offsets, and so all the rest, from a member it has dropped.
        marked = _marked_offsets(checkpoints)
        within(COMMIT_SECONDS, producer.send_offsets_to_transaction, marked, grant.fence)
        within(COMMIT_SECONDS, producer.commit_transaction)

    def _send_state(self, sender: Sender, checkpoint: Checkpoint) -> None:
        """Lets go of each page as it is sent, since all of them can be most of the memory."""
        names, topic = list(checkpoint.changes), self._options.state_topic_name
        for first in range(0, len(names), PAGES_AT_ONCE):
            lot = names[first : first + PAGES_AT_ONCE]
            values = Spans.of([checkpoint.changes.pop(name) for name in lot])
            sender.send(topic, values, Spans.of([name.encode() for name in lot]), checkpoint.shard)

    def close(self) -> None:
        if self._sender is not None:
            self._sender.close()
            self._sender = None


def _marked_offsets(checkpoints: Sequence[Checkpoint]) -> dict[TopicPartition, OffsetAndMetadata]:
    marked: dict[TopicPartition, OffsetAndMetadata] = {}
    for checkpoint in checkpoints:
        mark = msgspec.json.encode(Mark(checkpoint.sequence, checkpoint.key_hashes)).decode()
        marked |= {p: OffsetAndMetadata(at, mark, -1) for p, at in checkpoint.offsets.items()}
    return marked
