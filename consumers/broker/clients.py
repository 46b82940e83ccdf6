"""kafka-python clients that are connected, logged in and safe by default.

Each builder takes kafka-python settings as tuning, which the user's `client_setting` overrides.
It raises `Unreachable` where waiting may help, and a plain `UserError` where it cannot.
"""

import logging
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors

from stream_lms.errors import UserError

from .client_settings import settings_for
from .connection import Connection
from .internals.network import open_network
from .logins import TokenUnavailable

FENCING_VERSION = (2, 5)
BAD_SETTINGS = (errors.KafkaConfigurationError, errors.UnrecognizedBrokerVersion, ValueError)

TUNING = {
    "client_id": "stream-lms",
    "bootstrap_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 1000,
    # Azure drops a connection that has been idle for four minutes, and takes no larger request.
    "connections_max_idle_ms": 180_000,
    "metadata_max_age_ms": 180_000,
    "max_request_size": 1_040_000,
    "retry_backoff_ms": 20,
    "metrics_enabled": False,
    "fetch_max_bytes": 8 << 20,
    "max_partition_fetch_bytes": 4 << 20,
}

# At debug level these print their settings and their login requests, password and all.
for _name in ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno > logging.DEBUG)


class Unreachable(UserError):
    """No broker answered."""


def consumer(connection: Connection, **tuning: Any) -> KafkaConsumer:
    """Reads committed records only, commits nothing, and never picks an offset by itself."""
    return _connect(KafkaConsumer, connection, tuning)


def producer(connection: Connection, **tuning: Any) -> KafkaProducer:
    """Idempotent, and transactional if given a `transactional_id`."""
    return _connect(KafkaProducer, connection, tuning)


def admin(connection: Connection, **tuning: Any) -> KafkaAdminClient:
    return _connect(KafkaAdminClient, connection, tuning)


def ensure_topic(
    admin: KafkaAdminClient,
    topic: str,
    partitions: int = 1,
    configs: dict[str, str] | None = None,
    preferred: dict[str, str] | None = None,
    replicas: int = 1,
) -> int:
    """Create the topic if it is absent, and return how many partitions it has.

    It gets the `preferred` settings only if the cluster allows them all. It gets `replicas` if that
    is over one, and otherwise the cluster's default.
    """
    (found,) = admin.describe_topics([topic])
    problem = errors.for_code(found["error_code"])
    if problem is errors.UnknownTopicOrPartitionError:
        absent = f"Topic {topic!r} does not exist and cannot be created"
        shape = {
            "num_partitions": partitions,
            "replication_factor": replicas if replicas > 1 else -1,
        }
        for settings in (configs or {}) | (preferred or {}), configs or {}:
            try:
                wanted = {topic: shape | {"configs": settings}}
                (created,) = admin.create_topics(wanted, raise_errors=False)["topics"]
            except errors.IncompatibleBrokerVersion:
                raise UserError(f"{absent} on a cluster older than Kafka 2.4.") from None
            problem = errors.for_code(created["error_code"])
            if problem in (errors.NoError, errors.TopicAlreadyExistsError):
                break
        else:
            if problem.retriable or (
                problem is errors.InvalidReplicationFactorError and replicas > 1
            ):
                raise problem(f"{absent} just now: {created['error_message']}")  # a broker is away
            raise UserError(f"{absent}: {created['error_message'] or problem.description}")
    elif problem is not errors.NoError and not problem.retriable:
        raise UserError(f"Cannot use topic {topic!r}: {problem.description}")
    admin.wait_for_topics([topic])
    return len(admin.describe_topics([topic])[0]["partitions"])


def _connect(client: Any, connection: Connection, tuning: dict[str, Any]) -> Any:
    settings = settings_for(client, connection, TUNING | tuning)
    opened = []
    if provider := settings.get("sasl_oauth_token_provider"):
        try:
            provider.token()  # here, where a refusal can be told from a broker that is down
        except TokenUnavailable as error:
            raise Unreachable(error.args[0]) from None

    def network(**config: Any) -> Any:
        network_client, manager = open_network(config)
        opened.append(network_client)
        try:
            manager.bootstrap(config["bootstrap_timeout_ms"])
        except errors.KafkaTimeoutError:
            raise Unreachable(
                f"no answer from Kafka at {connection.bootstrap}: check that it is running, "
                "and whether this port takes TLS or a login"
            ) from None
        if config.get("transactional_id") and manager.broker_version < FENCING_VERSION:
            raise UserError("Exactly-once state needs Kafka 2.5 or newer: use --state-dir.")
        return opened[0]

    try:
        return client(kafka_client=network, **settings)
    except BaseException as error:
        for left_open in opened:
            left_open.close()
        if isinstance(error, BAD_SETTINGS) and not isinstance(error, UserError):
            raise UserError(f"The client settings cannot be used: {error}") from None
        raise
