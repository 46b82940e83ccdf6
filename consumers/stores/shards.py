"""One engine, and what it has produced since its last checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kafka import TopicPartition

from stream_lms.engine.engine import Engine
from stream_lms.engine.reporting.status import Status

from ..broker.partitioning import SeenKeys
from ..broker.topics import Topic
from . import history
from .checkpoints import Changes, Ledger, Offsets, Origin, now
from .outputs import Unsent


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Everything of one shard that becomes durable together."""

    shard: int
    sequence: int
    revision: int
    changes: Changes
    snapshots: Changes
    offsets: dict[TopicPartition, int]
    unsent: Unsent
    key_hashes: list[str]


class Shard:
    """`snapshot_every` is in seconds, and with 0 no snapshot is ever taken."""

    def __init__(
        self,
        number: int,
        engine: Engine,
        ledger: Ledger,
        origin: Origin,
        topics: list[Topic],
        snapshot_every: float,
    ) -> None:
        self.number, self.engine, self.ledger = number, engine, ledger
        self._origin, self._snapshot_every = origin, snapshot_every
        self._topic_ids = {topic.name: topic.id for topic in topics if topic.id}
        self.committed: dict[TopicPartition, int] = {}
        self.urgent = False  # whether it needs a checkpoint even if no message comes
        self.unsent = Unsent()
        self.keys = SeenKeys(engine.keys() if origin.partitions else ())
        self.status = self._status()  # as of the last checkpoint, so that no counter falls back
        self._revised = False
        self._due: history.Reason | None = None  # a snapshot to take with the next checkpoint
        self._history = list(ledger.history)
        self._snapshots: Changes = {}
        if not self._history:
            self.snapshot("start")

    def changed(self, offsets: dict[TopicPartition, int]) -> bool:
        return self.urgent or offsets != self.committed

    def revise(self, engine: Engine, reason: history.Reason) -> None:
        """Put another engine in this one's place, at the next checkpoint."""
        self.snapshot(reason)
        self.engine, self._revised, self.urgent = engine, True, True

    def snapshot_if_due(self, offsets: dict[TopicPartition, int], stopping: bool = False) -> None:
        """Also when the stream has paused, so that the next bad row finds the good ones saved."""
        if not self._snapshot_every:
            return
        last = self._history[-1]
        if (stopping or now() - last.time >= 1000 * self._snapshot_every) and (
            self.changed(offsets) or last.version < self.ledger.sequence
        ):
            self.urgent, self._due = True, "stop" if stopping else "periodic"

    def snapshot(self, reason: history.Reason, version: int | None = None) -> None:
        """Keep the model as it is now. It is stored with the next checkpoint."""
        if not self._snapshot_every:
            return
        packed, status = history.pack(self.engine.export()), self.engine.status()
        entry = history.Entry(
            number=self._history[-1].number + 1 if self._history else 0,
            time=now(),
            reason=reason,
            version=self.ledger.sequence if version is None else version,
            learned=status.learned,
            keys=status.keys,
            size=len(packed),
        )
        before, self._history = self._history, history.thinned([*self._history, entry])
        self._snapshots |= history.cut(entry, packed)
        for dropped in set(before) - set(self._history):
            self._snapshots |= dict.fromkeys(dropped.part_names())

    def checkpoint(
        self, offsets: dict[TopicPartition, int], epochs: Mapping[TopicPartition, int]
    ) -> Checkpoint:
        """Take what has changed. If it is not then committed, this shard must be discarded."""
        if self._due is not None:
            self.snapshot(self._due, self.ledger.sequence + 1)
            self._due = None
        ledger, last = self.ledger, self.ledger.manifest
        by_topic = self._by_topic(last.offsets if last else {}, offsets)
        own_epochs = {partition: epochs[partition] for partition in offsets if partition in epochs}
        leaders = self._by_topic(last.epochs if last else {}, own_epochs)
        topic_ids = (last.topic_ids if last else {}) | self._topic_ids
        snapshots, self._snapshots = self._snapshots, {}
        pages, entries = self.engine.changed_pages(), self._history if snapshots else None
        changes = ledger.next(
            pages, self._origin, by_topic, topic_ids, entries, self._revised, leaders
        )
        unsent, self.unsent = self.unsent, Unsent()
        self.committed, self.status = offsets, self._status()
        self.urgent = self._revised = False
        if len(self.keys.all) > 2 * self.status.keys:  # most have been evicted
            self.keys = SeenKeys(self.engine.keys())
        numbers, hashes = (self.number, ledger.sequence, ledger.revision), list(self.keys.sample)
        return Checkpoint(*numbers, changes, snapshots, offsets, unsent, hashes)

    def _by_topic(self, earlier: Offsets, latest: Mapping[TopicPartition, int]) -> Offsets:
        """A label topic that this run leaves out keeps its place for a later run."""
        merged = {
            name: dict(saved) for name, saved in earlier.items() if name not in self._topic_ids
        }
        for (name, number), value in latest.items():
            merged.setdefault(name, {})[number] = value
        return merged

    def _status(self) -> Status:
        if not self._origin.partitions:
            return self.engine.status()
        # Every shard starts with all of a saved model's keys, and counts those that come to it.
        return replace(self.engine.status(met_only=True), partition=self.number)
