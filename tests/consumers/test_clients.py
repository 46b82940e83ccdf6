"""Logging in, the pass-through of client settings, and what stays secret."""

import logging
import threading

import confluent_kafka
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from rich.pretty import pretty_repr

from stream_lms.consumers.broker import clients
from stream_lms.consumers.broker.client_settings import GUARDED, settings_for
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.broker.internals.fetching import poll_messages
from stream_lms.consumers.broker.internals.sending import Sender
from stream_lms.engine.batches import Spans
from stream_lms.errors import UserError
from tests.broker.server import free_ports, make_certificate

BUILDERS = [clients.consumer, clients.producer, clients.admin]
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


def login(broker, **changes):
    options = {
        "bootstrap": broker.sasl_bootstrap,
        "tls_ca": str(broker.certificate),
        "sasl_username": broker.username,
        "sasl_password": broker.password,
    }
    return Connection(**options | changes)


def assert_round_trip(connection, topic):
    values = [b"%500d" % i for i in range(4000)]  # more than a socket's buffer
    with clients.admin(connection) as admin:
        clients.ensure_topic(admin, topic)
    with clients.producer(connection) as producer:
        sender = Sender(producer)
        sender.send(topic, Spans.of(values))
        sender.flush()
    partition, received = TopicPartition(topic, 0), []
    with clients.consumer(connection) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        while len(received) < len(values):
            received += poll_messages(consumer, 30)[partition].values
    assert received == values


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_sasl_over_tls_works_and_debug_logs_hold_no_password(broker, mechanism, caplog):
    caplog.set_level(logging.DEBUG)
    connection = login(broker, sasl_mechanism=mechanism)
    assert_round_trip(connection, f"login-{mechanism}")
    assert "Authenticated as" in caplog.text
    assert broker.password not in caplog.text + repr(connection) + pretty_repr(connection)


def test_a_client_certificate_works(broker):
    files = {"tls_ca": broker.certificate, "tls_cert": broker.certificate, "tls_key": broker.key}
    options = {name: str(path) for name, path in files.items()}
    assert_round_trip(Connection(bootstrap=broker.tls_bootstrap, **options), "mutual-tls")


def test_the_embedded_cluster_works_but_is_refused_for_transactions():
    owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (node,) = owner.list_topics("embedded").brokers.values()
    settings = {"api_version": "2.3"}
    connection = Connection(bootstrap=f"{node.host}:{node.port}", client_setting=settings)
    assert_round_trip(connection, "embedded")
    with pytest.raises(UserError, match="--state-dir"):
        clients.producer(connection, transactional_id="any")
    with clients.admin(connection) as admin, pytest.raises(UserError, match="cannot be created"):
        clients.ensure_topic(admin, "absent")
    assert "api_version=2.3" in refusal(Connection(bootstrap=connection.bootstrap))


def refusal(connection, build=clients.admin):
    threads = threading.active_count()
    with pytest.raises(UserError) as caught:
        build(connection)
    assert not isinstance(caught.value, clients.Unreachable), "waiting would not help"
    assert threading.active_count() <= threads
    return str(caught.value)


@pytest.mark.parametrize(("build", "mechanism"), list(zip(BUILDERS, MECHANISMS, strict=True)))
def test_a_wrong_password_is_named(broker, build, mechanism):
    said = refusal(login(broker, sasl_password="wrong-secret", sasl_mechanism=mechanism), build)
    assert "refused the user name or password of 'learner'" in said
    assert "wrong-secret" not in said


def test_each_tls_mistake_is_named(broker, tmp_path):
    make_certificate(tmp_path / "key", tmp_path / "other")
    ca = str(broker.certificate)
    assert "not trusted" in refusal(login(broker, tls_ca=str(tmp_path / "other")))
    assert "not trusted" in refusal(login(broker, tls_ca=None))
    by_name = broker.sasl_bootstrap.replace("127.0.0.1", "localhost")
    assert "Hostname mismatch" in refusal(login(broker, bootstrap=by_name))
    assert "add --tls" in refusal(Connection(bootstrap=broker.sasl_bootstrap))
    assert "--tls-cert" in refusal(Connection(bootstrap=broker.tls_bootstrap, tls_ca=ca))
    assert "cannot read --tls-ca" in refusal(login(broker, tls_ca=str(tmp_path / "absent")))
    assert "--tls-key" in refusal(login(broker, tls_cert=ca, tls_key=str(tmp_path / "key")))
    open_port = login(broker, bootstrap=broker.bootstrap, tls=False, tls_ca=None)
    assert "takes no login" in refusal(open_port)


@pytest.mark.parametrize("build", BUILDERS)
def test_an_absent_broker_is_unreachable_and_leaves_no_thread(build):
    threads = threading.active_count()
    with pytest.raises(clients.Unreachable, match="no answer from Kafka"):
        build(Connection(bootstrap=f"127.0.0.1:{free_ports(1)[0]}"), bootstrap_timeout_ms=100)
    assert threading.active_count() <= threads


def settings(client=KafkaConsumer, tuning=None, **options):
    return settings_for(client, Connection(**{"bootstrap": "kafka:9092"} | options), tuning or {})


def test_a_password_is_encrypted_unless_the_user_says_otherwise():
    user = {"sasl_username": "name", "sasl_password": "secret"}
    assert settings()["security_protocol"] == "PLAINTEXT"
    assert settings(**user)["security_protocol"] == "SASL_SSL"
    assert settings(**user, tls=False)["security_protocol"] == "SASL_PLAINTEXT"


def test_user_settings_are_typed_beat_our_tuning_and_reach_the_clients_that_have_them():
    given = {"session.timeout.ms": "7000", "client_id": "007", "metrics_enabled": "false"}
    found = settings(tuning={"session_timeout_ms": 1}, client_setting=given)
    assert (found["session_timeout_ms"], found["client_id"]) == (7000, "007")
    assert found["metrics_enabled"] is False
    for client in (KafkaProducer, KafkaAdminClient):
        assert "session_timeout_ms" not in settings(client, client_setting=given)


@pytest.mark.parametrize("name", sorted(GUARDED))
def test_user_settings_cannot_undo_safety(name):
    with pytest.raises(UserError, match="is fixed"):
        settings(client_setting={name.replace("_", ".").upper(): "0"})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"client_setting": {"sesion_timeout_ms": "1"}}, "did you mean session_timeout_ms"),
        ({"client_setting": {"session_timeout_ms": "hidden"}}, "a whole number"),
        ({"client_setting": {"value_deserializer": "hidden"}}, "not a kafka-python setting"),
        ({"client_setting": {"sasl_plain_password": "hidden"}}, "--sasl-password"),
        ({"sasl_password": "hidden"}, "go together"),
        ({"bootstrap": "name:hidden@kafka:9092"}, "HOST:PORT"),
        ({"bootstrap": "PLAINTEXT://kafka:9092"}, "HOST:PORT"),
        ({"bootstrap": "kafka:99999"}, "HOST:PORT"),
    ],
)
def test_mistakes_are_named_without_their_values(options, said):
    with pytest.raises(UserError, match=said) as caught:
        settings(**options)
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("given", [{"client_dns_lookup": "no"}, {"request_timeout_ms": "1"}])
def test_settings_that_the_client_refuses_are_a_users_mistake(broker, given):
    connection = Connection(bootstrap=broker.bootstrap, client_setting=given)
    assert next(iter(given)) in refusal(connection, clients.consumer)


def test_ensure_topic_creates_once_and_names_a_refusal(broker):
    with clients.admin(Connection(bootstrap=broker.bootstrap)) as admin:
        assert clients.ensure_topic(admin, "ensured", 3) == 3
        assert clients.ensure_topic(admin, "ensured", 5) == 3
        with pytest.raises(UserError, match="bad name"):
            clients.ensure_topic(admin, "bad name")
