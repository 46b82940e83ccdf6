"""Our own client settings reach kafka-python."""

from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from stream_lms.consumers.broker import clients
from stream_lms.consumers.broker.internals.network import open_network


def test_each_tuned_setting_is_one_that_a_client_takes():
    kinds = KafkaAdminClient, KafkaConsumer, KafkaProducer
    assert set(clients.TUNING) <= {name for kind in kinds for name in kind.DEFAULT_CONFIG}


def test_a_broker_that_does_not_answer_a_new_connection_is_left_after_four_seconds():
    network, manager = open_network({"bootstrap_servers": ["127.0.0.1:9092"]})  # never contacted
    with closing(network):
        assert manager.socket_connection_setup_timeout_ms(1) == 4000
