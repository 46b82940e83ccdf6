"""How a shard begins: from its stored state, perhaps migrated, from a model file, or blank."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
import numpy as np
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec

from stream_lms import snapshots
from stream_lms.engine.batches import Messages, Spans
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job, SettingsDiffer
from stream_lms.errors import UserError

from ..broker import topics
from ..broker.source import Place, Starts
from ..broker.topics import Topic
from ..options import ConsumeOptions
from ..stores.checkpoints import Origin, Position, Records
from ..stores.export import POSITION
from ..stores.reading import Copy
from ..stores.shards import Shard

log = logging.getLogger("stream_lms.consumer")


def rehearse(job: Job) -> None:
    """Compile or load the model's kernels, so that taking over does not wait for them."""
    engine = Engine(Job(target="y", model=job.model, key=job.key and "key"))
    values = Spans.of([b'{"key": 0, "x": 0, "y": 0}'])
    engine.feed(Messages.numbered(np.zeros(1, np.int64), values))
    engine.status()


@dataclass(frozen=True, slots=True)
class Starter:
    job: Job
    options: ConsumeOptions
    origin: Origin
    inputs: list[Topic]
    admin: KafkaAdminClient
    snapshot_every: float

    def start(
        self, number: int, copy: Copy, partitions: Sequence[TopicPartition]
    ) -> tuple[Shard, Starts]:
        """A shard, and where it reads on from."""
        options, manifest = self.options, copy.ledger.manifest
        if manifest is None:
            saved = snapshots.read(options.start_from) if options.start_from else None
            shard = self._shard(number, Engine(self.job, saved, migrate=options.migrate), copy)
            # Stored at once, so that a server can follow it and a restart starts where this did.
            shard.urgent = saved is not None or options.start() not in (None, "earliest")
            exported = saved.meta.get(POSITION) if saved else None
            position = None if exported is None else msgspec.convert(exported, Position)
            return shard, self._first_offsets(partitions, position)
        with self._explained():
            self.origin.check(manifest.origin)
            stored, migration = self._restored(copy.pages)
        shard = self._shard(number, stored, copy)
        if migration is not None:
            shard.revise(migration[0], "before migration")
            log.info("Migrating the stored model. %s", " ".join(migration[1]))
        return shard, _offsets_in(manifest, partitions)

    def vet(self, copy: Copy) -> None:
        """Raise what `start` would, for a standby that has yet to take this state over."""
        if copy.ledger.manifest is not None:
            with self._explained():
                self.origin.check(copy.ledger.manifest.origin)
                self._restored(copy.pages)

    def vet_against(self, owners: Job) -> None:
        """The same, while the owner has stored nothing."""
        if owners != self.job:
            with self._explained():
                blank = Engine(owners).changed_pages()
                self._restored({name: page for name, page in blank.items() if page})

    def recreated(self, copy: Copy) -> set[str]:
        """The input topics that were deleted and made again since this state was stored."""
        manifest = copy.ledger.manifest
        return {topic.name for topic in self.inputs if manifest and _replaced(topic, manifest)}

    def _shard(self, number: int, engine: Engine, copy: Copy) -> Shard:
        return Shard(number, engine, copy.ledger, self.origin, self.inputs, self.snapshot_every)

    def _restored(self, pages: Records) -> tuple[Engine, tuple[Engine, list[str]] | None]:
        """The stored engine. If the options have changed, also its successor and what it keeps."""
        try:
            return Engine.restore(self.job, pages), None
        except SettingsDiffer as error:
            if not self.options.migrate:
                raise UserError(f"{error} To change the stored model, add --migrate.") from error
        return Engine.restore(None, pages), Engine.migrate(self.job, pages)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            place, afresh = self.options.state_place, self.options.afresh
            raise UserError(f"Cannot go on from the state in {place}. {error} {afresh}") from error

    def _first_offsets(
        self, partitions: Sequence[TopicPartition], exported: Position | None
    ) -> Starts:
        at = self.options.start()
        if at is None and exported is not None:
            return self._after_export(partitions, exported)
        if at is None or at == "earliest":
            return dict.fromkeys(partitions)
        ends = topics.offsets(self.admin, partitions, OffsetSpec.LATEST)
        found = ends if at == "latest" else topics.offsets(self.admin, partitions, max(at, 0))
        return {
            p: Place(ends[p] if offset < 0 else min(offset, ends[p])) for p, offset in found.items()
        }

    def _after_export(self, partitions: Sequence[TopicPartition], exported: Position) -> Starts:
        starts = _offsets_in(exported, partitions)
        for topic in self.inputs:
            own = [partition for partition in partitions if partition.topic == topic.name]
            if topic.name not in exported.offsets:
                log.info("The export never read %r, so it starts at the oldest record.", topic.name)
            elif _replaced(topic, exported):
                self._refuse_older_records(topic, own, exported)
                log.warning("Topic %r is newer than the export: reading all of it.", topic.name)
                starts |= dict.fromkeys(own)
            else:
                log.info("Reading %r from where the export was taken.", topic.name)
        return starts

    def _refuse_older_records(
        self, topic: Topic, partitions: Sequence[TopicPartition], exported: Position
    ) -> None:
        """A copy of a topic, as on another cluster, holds rows that the model has learned."""
        first, newer = (topics.offsets(self.admin, partitions, t) for t in (0, exported.time))
        if first != newer:
            raise UserError(
                f"Topic {topic.name!r} is not the one that the export was learned from, and has "
                "records from before it. Say where to start with --start-at."
            )


def _replaced(topic: Topic, position: Position) -> bool:
    return topic.id is not None and position.topic_ids.get(topic.name, topic.id) != topic.id


def _offsets_in(position: Position, partitions: Sequence[TopicPartition]) -> Starts:
    starts: Starts = dict.fromkeys(partitions)
    for topic, number in partitions:
        if (offset := position.offsets.get(topic, {}).get(number)) is not None:
            epoch = position.epochs.get(topic, {}).get(number, -1)
            starts[TopicPartition(topic, number)] = Place(offset, epoch)
    return starts
