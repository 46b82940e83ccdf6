"""What we need of kafka-python that it exports only from its inner modules."""

from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.partitioner.default import murmur2
from kafka.protocol.consumer.metadata import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

__all__ = [
    "AbstractPartitionAssignor",
    "AbstractTokenProvider",
    "ConsumerProtocolAssignment",
    "ConsumerProtocolSubscription",
    "murmur2",
]
