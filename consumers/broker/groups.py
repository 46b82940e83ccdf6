"""Membership of the consumer group, which only decides who owns which shard.

A shard is one engine with its state: every partition by default, one with --scale-out. The member
has its own client and thread and fetches nothing, so slow learning or a long restore cannot
cause a rebalance.
"""

import itertools
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from kafka import ConsumerRebalanceListener, KafkaAdminClient, TopicPartition
from kafka.errors import InconsistentGroupProtocolError, KafkaError

from stream_lms.engine.job import Job
from stream_lms.errors import UserError

from ..monitoring.health import Health
from . import clients
from .connection import Connection
from .internals.names import (
    AbstractPartitionAssignor,
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)
from .topics import ANSWER_SECONDS, Layout
from .watchdog import within

SESSION_MS = 6_000  # how long a killed member keeps its shards; the least that brokers allow
STUCK_SECONDS = 600  # a loop silent for this long gives its shards to a standby
COMMIT_GRACE_SECONDS = 3  # how long a rebalance waits for a checkpoint in progress


@dataclass(frozen=True, slots=True, eq=False)
class Grant:
    """The shards a member owns in one generation of the group."""

    # By shard, a number that stays the same for as long as no other member can have owned it.
    tenures: Mapping[int, int]
    fence: Any = None  # the group metadata that a transaction's offsets must carry


class Claim(msgspec.Struct, frozen=True):
    """What a member owned last, sent when it joins so that it can keep it."""

    generation: int = -1
    shards: tuple[int, ...] = ()
    job: dict[str, Any] | None = None  # its model options, for a standby to compare with its own


def share(shards: Iterable[int], claims: Mapping[str, Claim]) -> dict[str, list[int]]:
    """Spread shards evenly over members, moving as few as possible."""
    free = set(shards)
    quota, spare = divmod(len(free), len(claims))
    owned: dict[str, list[int]] = {}
    for member in sorted(claims, key=lambda m: (-claims[m].generation, -len(claims[m].shards), m)):
        kept = sorted(free.intersection(claims[member].shards))[: quota + (spare > 0)]
        spare -= len(kept) > quota
        free.difference_update(kept)
        owned[member] = kept
    for shard in sorted(free):
        min(owned.values(), key=len).append(shard)
    return owned


class Assignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """Hands out whole shards. Members of different modes have no assignor in common."""

    def __init__(self, layout: Layout, scale_out: bool, job: Job | None = None) -> None:
        self._layout, self._scale_out = layout, scale_out
        self.topics = sorted({topic for shard in layout.values() for topic, _ in shard})
        self.claim = Claim(job=msgspec.to_builtins(job))

    @property
    def name(self) -> str:
        return "stream-lms-scale-out" if self._scale_out else "stream-lms-standby"

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolSubscription(0, sorted(topics), msgspec.json.encode(self.claim))

    def assign(self, cluster: Any, members: Sequence[Any]) -> dict[str, Any]:
        claims = {
            member.member_id: msgspec.json.decode(member.metadata.user_data, type=Claim)
            for member in members
        }
        return {m: self._assignment(shards) for m, shards in share(self._layout, claims).items()}

    def _assignment(self, shards: Sequence[int]) -> Any:
        by_topic: dict[str, list[int]] = {}
        for shard in shards:
            for topic, partition in self._layout[shard]:
                by_topic.setdefault(topic, []).append(partition)
        return ConsumerProtocolAssignment(0, sorted(by_topic.items()), msgspec.json.encode(shards))

    def on_assignment(self, assignment: Any, generation: int) -> None:
        shards = msgspec.json.decode(assignment.user_data, type=tuple[int, ...])
        self.claim = Claim(generation, shards, self.claim.job)


def members(admin: KafkaAdminClient, group: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = within(ANSWER_SECONDS, admin.describe_groups, [group])[group][
        "members"
    ]
    return found


def owners_jobs(admin: KafkaAdminClient, group: str) -> list[Job]:
    """The model options of the members that own shards, as far as they can be told just now."""
    jobs = []
    for member in members(admin, group):
        # Both are empty during a rebalance, and another release may send other options.
        with suppress(LookupError, TypeError, msgspec.MsgspecError):
            if member["member_assignment"]["assigned_partitions"]:
                claim = msgspec.json.decode(member["member_metadata"]["user_data"], type=Claim)
                jobs.append(msgspec.convert(claim.job, Job))
    return jobs


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """Stays in the group until closed. The listener's methods run on the client's own thread."""

    def __init__(
        self, connection: Connection, group: str, assignor: Assignor, health: Health
    ) -> None:
        self._group, self._assignor, self._health = group, assignor, health
        self._grant: Grant | None = None
        self._previous: Grant | None = None
        self._tenures = itertools.count()
        self._committing = threading.Lock()
        self._leaving = threading.Event()
        self._error: Exception | None = None
        self._consumer = clients.consumer(
            connection,
            group_id=group,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=SESSION_MS,
            heartbeat_interval_ms=500,
            max_poll_interval_ms=30_000,
            retry_backoff_ms=100,  # also how long an idle poll sleeps
        )
        self._thread = threading.Thread(target=self._stay, name="group member", daemon=True)
        self._thread.start()

    def _stay(self) -> None:
        try:
            self._consumer.subscribe(self._assignor.topics, listener=self)
            # Without this the client rebalances again on first hearing of the partitions.
            for topic in self._assignor.topics:
                self._consumer.partitions_for_topic(topic)
            while not self._leaving.is_set():
                self._consumer.poll(timeout_ms=300)
                if time.time() - self._health.heartbeat > STUCK_SECONDS:
                    raise KafkaError("left the group because the loop had stopped turning")
        except InconsistentGroupProtocolError:
            self._error = UserError(
                f"Group {self._group!r} has members of another kind: another program, or "
                "stream-lms with a different --scale-out. Stop them, or use another --group."
            )
        except Exception as error:
            self._error = error
        finally:
            self._consumer.close(timeout_ms=2_000)

    @property
    def grant(self) -> Grant | None:
        """None while the group rebalances."""
        if self._error is not None:
            raise self._error
        return self._grant

    def has_lost(self, grant: Grant) -> bool:
        latest = self._previous
        return latest is None or not grant.tenures.items() <= latest.tenures.items()

    @contextmanager
    def holding(self) -> Iterator[Grant | None]:
        """Delay a rebalance, so that it does not fence a checkpoint that has begun."""
        with self._committing:
            yield self.grant

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        for partition in assigned:
            self._consumer.seek(partition, 0)  # with no position the client would ask for one
            self._consumer.pause(partition)
        # Taken now: after an expulsion the client reports generation -1, which is never fenced.
        fence = self._consumer.group_metadata()
        previous, kept = self._previous, {}
        if previous is not None and previous.fence.generation_id + 1 == fence.generation_id:
            kept = dict(previous.tenures)
        shards = self._assignor.claim.shards
        tenures = {shard: kept.get(shard, next(self._tenures)) for shard in shards}
        self._grant = self._previous = Grant(tenures, fence)
        self._health.rebalances += 1

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._grant = None
        if self._committing.acquire(timeout=COMMIT_GRACE_SECONDS):
            self._committing.release()

    def on_partitions_lost(self, lost: Iterable[TopicPartition]) -> None:
        self._grant = self._previous = None

    def close(self) -> None:
        self._leaving.set()
        self._thread.join(timeout=5)


class Alone:
    """With --state-dir there is no group: the folder's lock makes this process the owner."""

    grant: Grant | None = Grant({0: 0})

    def has_lost(self, grant: Grant) -> bool:
        return False

    @contextmanager
    def holding(self) -> Iterator[Grant | None]:
        yield self.grant
