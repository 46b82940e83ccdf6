"""State in a compacted topic, a partition for each shard, written in one transaction with the
offsets and the outputs."""

import contextlib
import logging
from collections.abc import Collection, Sequence

import msgspec
from kafka import IsolationLevel, KafkaAdminClient, OffsetAndMetadata, TopicPartition, errors

from stream_lms.engine.batches import Spans
from stream_lms.errors import SnapshotError, UserError

from ..broker import clients, topics
from ..broker.connection import Connection
from ..broker.groups import Grant
from ..broker.internals.coordinators import forget_coordinators
from ..broker.internals.sending import Sender
from ..broker.topics import Layout
from ..broker.watchdog import within
from ..options import ConsumeOptions
from .checkpoints import Changes, Records
from .history import Entry
from .outputs import Outputs, open_sender
from .reading import CLAIM, Copy, Pulse, TopicReader, explaining_damage, read_copies
from .shards import Checkpoint

log = logging.getLogger("stream_lms.consumer")

COMMIT_SECONDS = 20
PAGES_AT_ONCE = 16

# A restore reads whatever is not yet compacted, transaction markers included: keep that short.
# Some managed clusters allow none of these, and the state is safe without them.
PREFERRED = {
    "segment.bytes": str(64 << 20),
    "segment.ms": "600000",
    "delete.retention.ms": "600000",
    "max.message.bytes": str(2 << 20),
}


class Mark(msgspec.Struct, omit_defaults=True):
    """Kept with the group's offsets, where it outlives the state topic and all members see it."""

    checkpoint: int  # 0 for offsets that something else committed
    keys: list[str] = []
    revision: int = 0


def _prepare(
    admin: KafkaAdminClient, name: str, options: ConsumeOptions, shards: int, replicas: int
) -> None:
    """Create a topic for state, or check that the one there will keep it."""
    try:
        compact = {"cleanup.policy": "compact"}
        partitions = clients.ensure_topic(admin, name, shards, compact, PREFERRED, replicas)
    except UserError as error:
        raise UserError(f"{error} (--state-dir needs no state topic)") from error
    if partitions != shards:
        raise UserError(
            f"State topic {name!r} has {partitions} partitions and this run needs {shards}: one, "
            f"or with --scale-out as many as {options.topic!r} has. {options.afresh}"
        )
    risk = "Unless it is compact, the model will age out."
    if topics.setting(admin, name, "cleanup.policy", risk) not in (None, "compact"):
        raise UserError(
            f"State topic {name!r} would let the model age out: set cleanup.policy=compact."
        )
    if (has := topics.describe(admin, name).replicas) < replicas:
        log.warning("State topic %r has %d replica(s), and its input has %d.", name, has, replicas)


class StateTopic:
    def __init__(
        self,
        connection: Connection,
        options: ConsumeOptions,
        admin: KafkaAdminClient,
        layout: Layout,
        pulse: Pulse,
        outputs: Outputs,
    ) -> None:
        self._connection, self._options, self._admin = connection, options, admin
        self._layout, self._pulse, self._outputs = layout, pulse, outputs
        self._sender: Sender | None = None
        replicas = topics.describe(admin, options.topic).replicas
        _prepare(admin, options.state_topic_name, options, len(layout), replicas)
        self.keeps_snapshots = options.snapshot_every > 0
        try:
            if self.keeps_snapshots:
                _prepare(admin, options.snapshot_topic_name, options, len(layout), replicas)
        except UserError as error:  # learning matters more than being able to undo it
            self.keeps_snapshots = False
            log.warning("No snapshots will be kept, so there can be no rollback. %s", error)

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
                    marks[shard] = Mark(checkpoint=0)
        return marks

    def look(self, shards: Collection[int]) -> dict[int, Copy]:
        """The last committed state, which another member may own."""
        with explaining_damage(self._options):
            return read_copies(self._connection, self._admin, self._partitions(shards), self._pulse)

    def read(self, shards: Collection[int]) -> dict[int, Copy]:
        """The state of shards that have been taken over."""
        options, marks = self._options, self.marks()  # first, so that they are not the newer
        copies = self._read_to_the_end(shards)
        for shard, copy in copies.items():
            sequence, reached = copy.ledger.sequence, marks.get(shard, Mark(0)).checkpoint
            if sequence < reached:
                found = f"ends at checkpoint {sequence} of {reached}" if sequence else "is empty"
                raise SnapshotError(
                    f"Group {options.group_id!r} has already read from {options.topic!r}, but the "
                    f"state in {options.state_place} {found}: it was deleted or cut short. "
                    f"{options.afresh}"
                )
        if empty := [shard for shard, copy in copies.items() if copy.ledger.manifest is None]:
            if options.start_at is None and not options.start_from and marks.keys() & empty:
                raise UserError(
                    f"Group {options.group_id!r} has no stored model, but has offsets that another "
                    "program or tool committed, which stream-lms does not follow. Say where to "
                    "start with --start-at, or use another --group."
                )
            copies |= self._claim({shard: copies[shard] for shard in empty})
        return copies

    def _partitions(self, shards: Collection[int]) -> list[TopicPartition]:
        return [TopicPartition(self._options.state_topic_name, shard) for shard in shards]

    def _read_to_the_end(self, shards: Collection[int]) -> dict[int, Copy]:
        """Past any transaction that is still open, because it may yet commit."""
        partitions, isolation = self._partitions(shards), IsolationLevel.READ_UNCOMMITTED
        with explaining_damage(self._options):
            return read_copies(self._connection, self._admin, partitions, self._pulse, isolation)

    def _claim(self, empty: dict[int, Copy]) -> dict[int, Copy]:
        """Of groups that find the same state topic empty, the first to say so in it keeps it."""
        group = self._options.group_id
        if unclaimed := [shard for shard, copy in empty.items() if not copy.claims]:
            self._write_claims(unclaimed, b"1")
            empty = empty | self._read_to_the_end(unclaimed)
        if others := {copy.claims[0] for copy in empty.values() if copy.claims} - {group}:
            self._write_claims([n for n, copy in empty.items() if group in copy.claims], None)
            raise UserError(
                f"The state in {self._options.state_place} belongs to group {min(others)!r}, not "
                f"{group!r}. Each group needs a --state-topic of its own."
            )
        return empty

    def _write_claims(self, shards: Collection[int], value: bytes | None) -> None:
        with contextlib.closing(open_sender(self._connection)) as sender:
            for shard in shards:
                claim = {CLAIM + self._options.group_id: value}
                _send(sender, self._options.state_topic_name, shard, claim)
            sender.flush()

    def read_snapshot(self, shard: int, entry: Entry) -> Records:
        partitions = [TopicPartition(self._options.snapshot_topic_name, shard)]
        names = set(entry.part_names())
        reader = TopicReader(self._connection, self._admin, partitions, self._pulse)
        with contextlib.closing(reader):
            records = reader.records(reader.ends(IsolationLevel.READ_UNCOMMITTED))
            return {name: value for _, name, value in records if name in names and value}

    def commit(self, checkpoints: Sequence[Checkpoint], grant: Grant) -> None:
        """The commit order. After any exception the caller discards this store and its shards."""
        assert self._sender is not None
        sender, producer, options = self._sender, self._sender.producer, self._options
        producer.begin_transaction()
        for done in checkpoints:
            self._outputs.send(sender, done.shard, done.sequence - 1, done.unsent)
            _send(sender, options.snapshot_topic_name, done.shard, done.snapshots)
            # Compaction removes a null in time, so a slow reader could miss it and keep the page.
            _send(sender, options.state_topic_name, done.shard, done.changes, deletion=b"")
        sender.flush()  # raises if any record failed, which commit_transaction might not
        # The broker refuses these offsets, and so all the rest, from a member it has dropped.
        marked = _marked_offsets(checkpoints)
        within(COMMIT_SECONDS, producer.send_offsets_to_transaction, marked, grant.fence)
        within(COMMIT_SECONDS, producer.commit_transaction)

    def close(self) -> None:
        if self._sender is not None:
            self._sender.close()
            self._sender = None


def _send(
    sender: Sender, topic: str, shard: int, changes: Changes, deletion: bytes | None = None
) -> None:
    """Lets go of each page as it is sent, since all of them can be most of the memory."""
    names = list(changes)
    for first in range(0, len(names), PAGES_AT_ONCE):
        lot = names[first : first + PAGES_AT_ONCE]
        values = Spans.of([changes.pop(name) or deletion for name in lot])
        sender.send(topic, values, Spans.of([name.encode() for name in lot]), shard)


def _marked_offsets(checkpoints: Sequence[Checkpoint]) -> dict[TopicPartition, OffsetAndMetadata]:
    marked: dict[TopicPartition, OffsetAndMetadata] = {}
    for checkpoint in checkpoints:
        said = Mark(checkpoint.sequence, checkpoint.key_hashes, checkpoint.revision)
        mark = msgspec.json.encode(said).decode()
        marked |= {p: OffsetAndMetadata(at, mark, -1) for p, at in checkpoint.offsets.items()}
    return marked
