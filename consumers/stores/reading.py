"""Read stored state without joining its group, once or as it goes on changing."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager

from kafka import IsolationLevel, KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.admin import OffsetSpec

from stream_lms.errors import SnapshotError

from ..broker import clients, topics
from ..broker.connection import Connection
from ..broker.internals.fetching import poll_messages
from ..options import StateOptions
from .checkpoints import MANIFEST, PAGE, Changes, Ledger, Records

CLAIM = "claim/"  # followed by a group's name; no part of any checkpoint
MOST_ROUNDS = 20  # of reading on, before state that a member keeps adding to counts as damaged
STALL_SECONDS = 150  # longer than a transaction may stay open

Pulse = Callable[[], None]  # called while waiting, and may raise to end the wait


class Copy:
    """One shard's stored state, as far as it has been read."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.pages: Records = {}  # the engine's
        self.changed: set[str] = set()  # those written or deleted since the reader cleared this
        self.claims: list[str] = []  # groups that have asked for it, the first first
        self._staged: Changes = {}

    def add(self, name: str, value: bytes | None) -> None:
        if name.startswith(CLAIM):
            group = name.removeprefix(CLAIM)
            if value is None:
                self.claims = [other for other in self.claims if other != group]
            else:
                self.claims.append(group)
            return
        self._staged[name] = value or None  # an empty value deletes too
        if name == MANIFEST:
            self._apply()

    def _apply(self) -> None:
        changes, self._staged = self._staged, {}
        self.ledger.follow(changes)
        for name, value in changes.items():
            if name.startswith(PAGE):
                self.changed.add(page := name.removeprefix(PAGE))
                if value is None:
                    self.pages.pop(page, None)
                else:
                    self.pages[page] = value

    def check(self) -> None:
        """Raise unless it is empty or one whole checkpoint. One that is half read stays aside."""
        self.ledger.check()
        if self.ledger.manifest is None and self._staged:
            raise SnapshotError("It has pages but no manifest.")


@contextmanager
def explaining_damage(options: StateOptions) -> Iterator[None]:
    try:
        yield
    except SnapshotError as error:
        raise SnapshotError(
            f"The state in {options.state_place} cannot be used. {error} {options.afresh}"
        ) from error


class TopicReader:
    """Reads some partitions of a topic from their start, and on from there at each call."""

    def __init__(
        self,
        connection: Connection,
        admin: KafkaAdminClient,
        partitions: Collection[TopicPartition],
        pulse: Pulse,
    ) -> None:
        self._admin, self._partitions, self._pulse = admin, partitions, pulse
        oldest = topics.offsets(admin, partitions, OffsetSpec.EARLIEST)
        self._consumer: KafkaConsumer = clients.consumer(connection, fetch_max_wait_ms=50)
        self._consumer.assign(list(partitions))
        for partition, offset in oldest.items():
            self._consumer.seek(partition, offset)

    def ends(self, isolation: IsolationLevel) -> dict[TopicPartition, int]:
        return topics.offsets(self._admin, self._partitions, OffsetSpec.LATEST, isolation)

    def records(
        self, ends: Mapping[TopicPartition, int]
    ) -> Iterator[tuple[int, str, bytes | None]]:
        """The partition, name and value of each committed record, at least as far as `ends`."""
        consumer, remaining, moved = self._consumer, None, time.monotonic()
        while left := sum(max(end - consumer.position(p), 0) for p, end in ends.items()):
            self._pulse()
            if left != remaining:
                remaining, moved = left, time.monotonic()
            elif time.monotonic() - moved > STALL_SECONDS:
                raise errors.KafkaTimeoutError("reading the state stalled")
            for (_, number), messages in poll_messages(consumer, 0.1).items():
                for key, value in zip(messages.keys, messages.values, strict=True):
                    yield number, (key or b"").decode(errors="replace"), value

    def catch_up(
        self, copies: Mapping[int, Copy], isolation: IsolationLevel = IsolationLevel.READ_COMMITTED
    ) -> None:
        """Bring each copy to a whole checkpoint, no older than this call.

        Compaction can take a record that a later checkpoint replaces, even while we read. So the
        state is damaged only if reading on does not make it whole.
        """
        ends = self.ends(isolation)
        for _ in range(MOST_ROUNDS):
            for shard, name, value in self.records(ends):
                copies[shard].add(name, value)
            try:
                for copy in copies.values():
                    copy.check()
                return
            except SnapshotError as error:
                damage, reached, ends = error, ends, self.ends(isolation)
                if ends == reached:
                    break
        raise damage

    def close(self) -> None:
        self._consumer.close()


def describe_state(admin: KafkaAdminClient, options: StateOptions) -> topics.Topic:
    try:
        return topics.describe(admin, options.state_topic_name)
    except topics.MissingTopic as error:
        advice = "Give the --topic and --group that the consumer has."
        raise topics.MissingTopic(f"{error} {advice}") from error


def read_copies(
    connection: Connection,
    admin: KafkaAdminClient,
    partitions: Collection[TopicPartition],
    pulse: Pulse = lambda: None,
    isolation: IsolationLevel = IsolationLevel.READ_COMMITTED,
) -> dict[int, Copy]:
    copies = {partition.partition: Copy() for partition in partitions}
    with closing(TopicReader(connection, admin, partitions, pulse)) as reader:
        reader.catch_up(copies, isolation)
    return copies
