"""Topics: whether they exist, where they end, and how their partitions fall into shards."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from kafka import IsolationLevel, KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec

from stream_lms.errors import UserError

from ..options import ConsumeOptions
from .watchdog import within

log = logging.getLogger("stream_lms.consumer")

ANSWER_SECONDS = 10

Layout = dict[int, list[TopicPartition]]


class MissingTopic(UserError):
    """A topic to read from does not exist."""


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    id: str | None  # older brokers give none
    partitions: int
    replicas: int = field(default=1, compare=False)  # the fewest that a partition has

    def members(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, number) for number in range(self.partitions)]


def describe(admin: KafkaAdminClient, name: str) -> Topic:
    (found,) = within(ANSWER_SECONDS, admin.describe_topics, [name])
    problem = errors.for_code(found["error_code"])
    if problem is errors.UnknownTopicOrPartitionError:
        raise MissingTopic(f"Topic {name!r} does not exist.")
    if problem is not errors.NoError:
        if problem.retriable:
            raise problem()
        raise UserError(f"Cannot use topic {name!r}: {problem.description}")
    identity = found.get("topic_id")
    replicas = [len(partition["replica_nodes"]) for partition in found["partitions"]]
    return Topic(name, str(identity) if identity else None, len(replicas), min(replicas, default=1))


def setting(admin: KafkaAdminClient, topic: str, name: str, risk: str) -> str | None:
    """A topic's setting. If the cluster will not tell, None and a warning of the `risk`."""
    asked, found = [ConfigResource("TOPIC", topic, {name: None})], {}
    with suppress(errors.TopicAuthorizationFailedError, errors.IncompatibleBrokerVersion):
        found = admin.describe_configs(asked, config_filter="all")["topic"].get(topic, {})
    if name not in found:
        log.warning("Cannot check %s of topic %r without DescribeConfigs. %s", name, topic, risk)
        return None
    return str(found[name]["value"])


def offsets(
    admin: KafkaAdminClient,
    partitions: Iterable[TopicPartition],
    which: OffsetSpec | int,  # or the first at a time in milliseconds, which is -1 if there is none
    isolation: IsolationLevel = IsolationLevel.READ_COMMITTED,
) -> dict[TopicPartition, int]:
    asked = dict.fromkeys(partitions, which)
    found = within(ANSWER_SECONDS, admin.list_partition_offsets, asked, isolation)
    return {partition: answer.offset for partition, answer in found.items()}


def inputs(admin: KafkaAdminClient, options: ConsumeOptions) -> list[Topic]:
    """The topic of events, then that of labels if there is one."""
    return [describe(admin, name) for name in (options.topic, options.label_topic) if name]


def lay_out(topics: list[Topic], scale_out: bool) -> Layout:
    if not scale_out:
        return {0: [partition for topic in topics for partition in topic.members()]}
    events, labels = topics[0], topics[-1]
    if events.partitions != labels.partitions:
        raise UserError(
            f"--scale-out needs each label in its event's partition, but {events.name!r} has "
            f"{events.partitions} partitions and {labels.name!r} has {labels.partitions}."
        )
    return {n: [TopicPartition(t.name, n) for t in topics] for n in range(events.partitions)}
