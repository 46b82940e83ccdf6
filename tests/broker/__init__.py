"""Apache Kafka on loopback, for tests, benchmarks and trying things out."""

from .jars import BrokerUnavailable
from .server import Broker

__all__ = ["Broker", "BrokerUnavailable"]
