"""One engine, and what it has produced since its last checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from kafka import TopicPartition

from stream_lms import snapshots
from stream_lms.engine.batches import Messages, Predictions, Reject, Spans
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job
from stream_lms.engine.status import Status
from stream_lms.errors import SnapshotError, UserError

from ..broker.topics import Topic
from ..options import ConsumeOptions, StateOptions
from ..stores.checkpoints import Changes, Ledger, Origin, Records
from .partitioning import SeenKeys

PREDICTION_BYTES = 64
REJECT_BYTES = 512  # besides the message itself


@dataclass(slots=True)
class Unsent:
    """Outputs wait here, so that no transaction is open while the loop reads and learns."""

    predictions: list[Predictions] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    size: int = 0

    def add_predictions(self, predictions: Predictions) -> None:
        if len(predictions):
            self.predictions.append(predictions)
            self.size += len(predictions) * PREDICTION_BYTES

    def add_rejects(self, rejects: Sequence[Reject]) -> None:
        self.rejects += rejects
        self.size += sum(REJECT_BYTES + len(reject.value or b"") for reject in rejects)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Everything of one shard that becomes durable together."""

    shard: int
    sequence: int
    changes: Changes
    offsets: dict[TopicPartition, int]
    unsent: Unsent
    key_hashes: list[str]


def open_state(records: Records, options: StateOptions) -> tuple[Ledger, Records]:
    """Checked pages, or a refusal that says where they are and how to go on."""
    try:
        return Ledger.open(records)
    except SnapshotError as error:
        raise SnapshotError(
            f"The state in {options.state_place} cannot be used. {error} {options.afresh}"
        ) from error


def restore(
    job: Job, options: ConsumeOptions, origin: Origin, records: Records, reached: int
) -> tuple[Engine, Ledger]:
    """The stored engine, or a new one if this group has never got as far as a checkpoint."""
    ledger, pages = open_state(records, options)
    if ledger.sequence < reached:
        found = f"ends at checkpoint {ledger.sequence} of {reached}" if records else "is empty"
        raise SnapshotError(
            f"Group {options.group_id!r} has already read from {options.topic!r}, but the state in "
            f"{options.state_place} {found}: it was deleted or cut short. {options.afresh}"
        )
    if ledger.manifest is None:
        start = snapshots.read(options.start_from) if options.start_from else None
        return Engine(job, start), ledger
    try:
        origin.check(ledger.manifest.origin)
        return Engine.restore(job, pages), ledger
    except UserError as error:
        raise UserError(
            f"Cannot go on from the state in {options.state_place}. {error} {options.afresh}"
        ) from error


def rehearse(job: Job) -> None:
    """Compile or load the model's kernels, so that taking over does not wait for them."""
    engine = Engine(Job(target="y", model=job.model, key=job.key and "key"))
    values = Spans.of([b'{"key": 0, "x": 0, "y": 0}'])
    engine.feed(Messages.numbered(np.zeros(1, np.int64), values))
    engine.status()


class Shard:
    def __init__(
        self, number: int, engine: Engine, ledger: Ledger, origin: Origin, topics: list[Topic]
    ) -> None:
        self.number, self.engine = number, engine
        self._ledger, self._origin = ledger, origin
        self._topic_ids = {topic.name: topic.id for topic in topics if topic.id}
        self.committed: dict[TopicPartition, int] = {}
        self.unsent = Unsent()
        self.keys = SeenKeys(engine.keys() if origin.partitions else ())
        self.status = self._status()  # as of the last checkpoint, so that no counter falls back

    def saved_offset(self, partition: TopicPartition) -> int | None:
        saved = self._ledger.manifest.offsets if self._ledger.manifest else {}
        return saved.get(partition.topic, {}).get(partition.partition)

    def start_at(self, offsets: dict[TopicPartition, int]) -> None:
        """Records skipped as lost are worth a checkpoint; an unread partition's start is not."""
        saved = {partition: self.saved_offset(partition) for partition in offsets}
        self.committed = offsets | {p: at for p, at in saved.items() if at is not None}

    def recreated_topics(self) -> set[str]:
        saved = self._ledger.manifest.topic_ids if self._ledger.manifest else {}
        return {name for name, now in self._topic_ids.items() if saved.get(name, now) != now}

    def checkpoint(self, offsets: dict[TopicPartition, int]) -> Checkpoint:
        """Take what has changed. If it is not then committed, this shard must be discarded."""
        # A label topic that this run leaves out keeps its place for a later run.
        last = self._ledger.manifest
        by_topic = {name: dict(saved) for name, saved in last.offsets.items()} if last else {}
        for name in self._topic_ids:
            by_topic[name] = {}
        for (name, number), offset in offsets.items():
            by_topic.setdefault(name, {})[number] = offset
        topic_ids = (last.topic_ids if last else {}) | self._topic_ids
        changes = self._ledger.next(self.engine.changed_pages(), self._origin, by_topic, topic_ids)
        unsent, self.unsent = self.unsent, Unsent()
        self.committed, self.status = offsets, self._status()
        if len(self.keys.all) > 2 * self.status.keys:  # most have been evicted
            self.keys = SeenKeys(self.engine.keys())
        sequence, hashes = self._ledger.sequence, list(self.keys.sample)
        return Checkpoint(self.number, sequence, changes, offsets, unsent, hashes)

    def _status(self) -> Status:
        status = self.engine.status()
        return replace(status, partition=self.number) if self._origin.partitions else status
