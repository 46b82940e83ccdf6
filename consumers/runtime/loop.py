"""One connection's worth of consuming: follow the group, learn, checkpoint.

Nothing here recovers from a failure. The caller drops the loop, with its clients and engines, and
makes another, which starts from the last checkpoint.
"""

import logging
import threading
import time
from contextlib import ExitStack, closing

import numpy as np
from kafka import TopicPartition
from kafka.errors import KafkaError

from stream_lms.engine.batches import Caution, Messages
from stream_lms.engine.job import Job
from stream_lms.errors import UserError

from ..broker import clients, partitioning, topics
from ..broker.connection import Connection
from ..broker.groups import Alone, Assignor, Grant, Member, owners_jobs
from ..broker.source import Source, Starts
from ..monitoring.health import Health
from ..monitoring.incidents import Incidents
from ..monitoring.latency import Latencies
from ..monitoring.rejects import RejectLog
from ..options import ConsumeOptions
from ..registry.client import Registry
from ..stores.checkpoints import Origin
from ..stores.outputs import PREDICTION_BYTES, Outputs
from ..stores.shards import Shard
from ..stores.state_dir import StateDir
from ..stores.state_topic import StateTopic
from . import cadence
from .starting import Starter, rehearse

log = logging.getLogger("stream_lms.consumer")

TURN_SECONDS = 0.25
SURVEY_SECONDS = 1
REBALANCE_SECONDS = 15
OUTAGE_SECONDS = 30  # a shorter one, such as a leader election, is sat out with memory kept


class Stopped(Exception):
    """A stop was asked for in the middle of a restore, or of a wait for the schema registry."""


class TopicsChanged(Exception):
    """An input topic gained partitions, or was made again."""


class Loop:
    def __init__(
        self,
        job: Job,
        connection: Connection,
        options: ConsumeOptions,
        health: Health,
        stop: threading.Event,
        allowance: cadence.Allowance,
        resources: ExitStack,
        registry: Registry,
    ) -> None:
        self._registry = registry
        self._options, self._health, self._stop = options, health, stop
        self._allowance = allowance
        self._admin = resources.enter_context(closing(clients.admin(connection)))
        self._topics = topics.inputs(self._admin, options)
        self._layout = topics.lay_out(self._topics, options.scale_out)
        outputs = Outputs(options)
        outputs.prepare(self._admin, self._topics[0])
        self._source = resources.enter_context(closing(Source(connection, options, self._admin)))

        self._store: StateDir | StateTopic
        self._member: Alone | Member
        if options.state_dir is not None:
            origin = Origin(options.topic, None, None)
            self._store = StateDir(connection, options, options.state_dir, outputs)
            self._member = Alone()
        else:
            spread = len(self._layout) if options.scale_out else None
            origin = Origin(options.topic, options.group_id, spread)
            self._store = StateTopic(
                connection, options, self._admin, self._layout, self._pulse, outputs
            )
            assignor = Assignor(self._layout, options.scale_out, job)
            member = Member(connection, options.group_id, assignor, health)
            self._member = resources.enter_context(closing(member))
            rehearse(job)  # while the group forms
        resources.callback(self._store.close)
        every = options.snapshot_every if self._store.keeps_snapshots else 0
        self._starter = Starter(job, options, origin, self._topics, self._admin, every)

        self._grant: Grant | None = None  # the one that `_shards` follows
        self._shards: dict[int, Shard] = {}
        self._rejects = resources.enter_context(closing(RejectLog([t.name for t in self._topics])))
        self._latencies = Latencies()
        self._incidents = Incidents(options.scale_out)
        self._vetted: int | None = None  # the revision of the stored model that a standby suits
        self._state_bytes = 0  # of the last checkpoint
        self._checkpointed = self._fed = time.monotonic()
        self._surveyed = self._answered = self._settled = time.monotonic()

    def run(self) -> None:
        """Return on a stop, or with --until-end at the end, with what was learned committed."""
        while not self._stop.is_set():
            self._health.heartbeat = time.time()
            grant = self._member.grant
            if grant is not None and grant is not self._grant:
                self._follow(grant)
                continue
            if time.monotonic() - self._surveyed >= SURVEY_SECONDS:
                self._survey()
            if grant is None or not self._shards:
                self._stop.wait(0.1)
            elif self._options.until_end and self._source.caught_up:
                if self._finish():
                    return
            else:
                messages = self._source.read(
                    min(max(self._until_due(), 0), TURN_SECONDS), self._room()
                )
                if messages is not None:
                    self._learn(self._with_schemas(messages))
                for shard in self._shards.values():
                    shard.snapshot_if_due(self._offsets(shard))
                if self._until_due() <= 0:
                    self._checkpoint()
        self._health.phase = "stopping"
        self._checkpoint(stopping=True)

    def _with_schemas(self, messages: Messages) -> Messages:
        """A stop during the wait commits nothing, so the messages are read again later."""
        phase = self._health.phase

        def waiting() -> None:
            self._health.phase = "connecting"
            self._pulse()

        messages = self._registry.attach(messages, waiting)
        self._health.phase = phase
        return messages

    def _pulse(self) -> None:
        self._health.heartbeat = time.time()
        if self._stop.is_set():
            raise Stopped

    def _follow(self, grant: Grant) -> None:
        """Drop the shards that may have had another owner, and restore the new ones."""
        held = self._grant.tenures if self._grant else {}
        gained = [n for n, tenure in grant.tenures.items() if held.get(n) != tenure]
        for number in [n for n, tenure in held.items() if grant.tenures.get(n) != tenure]:
            del self._shards[number]
            self._source.drop(self._layout[number])
        self._publish()
        if gained:
            self._health.phase = "restoring"
        if grant.tenures and grant.tenures != held:
            with self._member.holding():
                self._store.take_over(grant.tenures, gained)
        if gained:
            try:
                self._restore(gained)
            except UserError as error:
                if self._member.has_lost(grant):  # so another may have been writing meanwhile
                    raise KafkaError("the group changed during a restore") from error
                raise
        elif not grant.tenures and (held or self._grant is None):
            self._vet()
            log.info("Standing by in group %r.", self._options.group_id)
        self._grant = grant
        self._publish()
        self._incidents.begin(self._health.statuses)
        if not self._options.until_end and any(shard.urgent for shard in self._shards.values()):
            self._checkpoint()  # so that a ready member has stored its migration, or its start
        self._health.phase = "learning" if self._shards else "standby"
        self._answered = self._settled = time.monotonic()

    def _vet(self) -> None:
        """A standby that could not take over says so now, while the owner still predicts."""
        assert isinstance(self._store, StateTopic)
        marks = {n: mark for n, mark in self._store.marks().items() if mark.checkpoint}
        if not marks:
            for job in owners_jobs(self._admin, self._options.group_id):
                self._starter.vet_against(job)
        elif marks[shard := min(marks)].revision != self._vetted:
            self._starter.vet(self._store.look([shard])[shard])
            self._vetted = marks[shard].revision

    def _restore(self, numbers: list[int]) -> None:
        began, options = time.monotonic(), self._options
        stored = self._store.read(numbers)
        starts: Starts = {}
        recreated: set[str] = set()
        for number in numbers:
            self._pulse()
            copy = stored.pop(number)
            recreated |= self._starter.recreated(copy)
            self._shards[number], own = self._starter.start(number, copy, self._layout[number])
            starts |= own
        shards = [self._shards[number] for number in numbers]
        self._source.add(starts, recreated)
        for shard in shards:
            # Records skipped as lost are worth a checkpoint; an unread partition's start is not.
            reached = self._offsets(shard).items()
            shard.committed = {p: at if (s := starts[p]) is None else s.offset for p, at in reached}
        unused = {"--start-from": options.start_from, "--start-at": options.start_at}
        if any(shard.ledger.manifest for shard in shards):
            for option in filter(unused.get, unused):
                log.warning("%s is ignored, as there is a checkpoint. %s", option, options.afresh)
        seconds = time.monotonic() - began
        self._health.restores += 1
        self._health.restore_seconds += seconds
        partitions = sorted({p.partition for number in numbers for p in self._layout[number]})
        learned = sum(shard.status.learned for shard in shards)
        log.info(
            "Learning from topic %r, with the state in %s.",
            options.topic,
            options.state_place,
            extra={"partitions": partitions, "learned": learned, "seconds": round(seconds, 2)},
        )

    def _learn(self, messages: Messages) -> None:
        options = self._options
        for shard, share in self._by_shard(messages):
            outcome = shard.engine.feed(share)
            if options.output_topic:
                shard.unsent.add_predictions(outcome.predictions, share)
            if options.dead_letter_topic:
                shard.unsent.add_rejects(outcome.rejects)
            if options.scale_out and outcome.new_keys:
                partitioning.check_new_keys(shard.number, outcome.new_keys, self._seen_keys())
                shard.keys.add(outcome.new_keys)
            for notice in outcome.notices:
                log.log(logging.WARNING if isinstance(notice, Caution) else logging.INFO, notice)
            self._rejects.add(outcome.rejects)
        self._latencies.learned(messages.timestamp)
        self._fed, self._health.last_message = time.monotonic(), time.time()

    def _by_shard(self, messages: Messages) -> list[tuple[Shard, Messages]]:
        if not self._options.scale_out:
            return [(self._shards[0], messages)]
        return [
            (self._shards[number], messages.take(np.flatnonzero(messages.partition == number)))
            for number in np.flatnonzero(np.bincount(messages.partition)).tolist()
        ]

    def _changed(self) -> list[Shard]:
        return [shard for shard in self._shards.values() if shard.changed(self._offsets(shard))]

    def _offsets(self, shard: Shard) -> dict[TopicPartition, int]:
        return {p: self._source.offset(p) for p in self._layout[shard.number]}

    def _unsent(self) -> int:
        return sum(shard.unsent.size for shard in self._shards.values())

    def _room(self) -> int | None:
        """How many more messages' outputs the next checkpoint may carry."""
        if not (self._options.output_topic or self._options.dead_letter_topic):
            return None
        return max(self._allowance.bytes - self._unsent(), 0) // PREDICTION_BYTES + 1

    def _until_due(self) -> float:
        """Seconds to the next checkpoint; an idle consumer has none."""
        if not self._changed():
            return float("inf")
        now, caught_up, allowed = time.monotonic(), self._source.caught_up, self._allowance.bytes
        pause = cadence.pause(
            self._state_bytes, self._unsent(), caught_up, now - self._fed, allowed
        )
        return self._checkpointed + pause - now

    def _checkpoint(self, stopping: bool = False) -> bool:
        """Commit every shard that changed. False if a rebalance has put that off."""
        with self._member.holding() as grant:
            if grant is None or grant is not self._grant:
                return False
            for shard in self._shards.values() if stopping else ():
                shard.snapshot_if_due(self._offsets(shard), stopping)
            if not (changed := self._changed()):
                return True
            began, unsent, epochs = time.monotonic(), self._unsent(), self._source.epochs
            checkpoints = [shard.checkpoint(self._offsets(shard), epochs) for shard in changed]
            self._state_bytes = sum(len(v or b"") for c in checkpoints for v in c.changes.values())
            try:
                self._store.commit(checkpoints, grant)
            except Exception:
                self._health.checkpoint_failures += 1
                self._allowance.failed()
                raise
        health = self._health
        self._checkpointed = time.monotonic()
        self._allowance.sent(unsent, self._state_bytes, self._checkpointed - began)
        health.checkpoints += 1
        health.checkpoint_seconds += self._checkpointed - began
        health.checkpoint_bytes += self._state_bytes
        health.last_checkpoint = time.time()
        self._latencies.committed(health)
        self._publish()
        self._incidents.look(health.statuses)
        return True

    def _finish(self) -> bool:
        # First, so that a short run with a misspelt target stores nothing to contradict the next.
        for shard in self._shards.values():
            shard.engine.finish()
        committed = self._checkpoint(stopping=True)
        self._check_partitioning()
        return committed

    def _survey(self) -> None:
        """Ask the cluster what a fetch does not tell, which also shows whether it is there."""
        try:
            if topics.inputs(self._admin, self._options) != self._topics:
                self._checkpoint()
                raise TopicsChanged
            self._source.look_for_ends()
            self._check_partitioning()
            if self._grant is not None and not self._shards:
                self._vet()
            if self._member.grant is not None:
                self._settled = time.monotonic()
            elif time.monotonic() - self._settled > REBALANCE_SECONDS:
                raise KafkaError("the group has not settled")
        except KafkaError as error:
            if time.monotonic() - self._answered > OUTAGE_SECONDS:
                raise
            if self._health.phase != "connecting":
                log.warning("Kafka does not answer (%s). Waiting for it.", error)
            self._health.phase = "connecting"
        else:
            self._answered = time.monotonic()
            if self._health.phase == "connecting" and self._grant is not None:
                log.info("Kafka answers again.")
                self._health.phase = "learning" if self._shards else "standby"
        self._surveyed = time.monotonic()
        self._health.lag = self._source.lag()
        self._rejects.add()

    def _check_partitioning(self) -> None:
        if not (isinstance(self._store, StateTopic) and self._options.scale_out and self._shards):
            return
        published = {number: mark.keys for number, mark in self._store.marks().items()}
        partitioning.check_samples(self._seen_keys(), published)

    def _seen_keys(self) -> dict[int, partitioning.SeenKeys]:
        return {number: shard.keys for number, shard in self._shards.items()}

    def _publish(self) -> None:
        shards = [self._shards[number] for number in sorted(self._shards)]
        self._health.statuses = tuple(shard.status for shard in shards)
        self._health.versions = tuple(shard.ledger.sequence for shard in shards)
        taken = [entry.time for shard in shards for entry in shard.ledger.history[-1:]]
        self._health.last_snapshot = max(taken, default=0) / 1000
        self._health.lag = self._source.lag()
