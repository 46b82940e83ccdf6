"""--state-dir needs no groups, transactions or topic rights, so librdkafka's mock will do."""

from types import SimpleNamespace

from confluent_kafka import Producer

from tests.consumers.running import LMS, events, fed, run_to_end, send, weights


def test_a_folder_works_on_the_embedded_broker(tmp_path):
    cluster, rows = Producer({"test.mock.num.brokers": 1, "log_level": 0}), events(200)
    (node,) = cluster.list_topics("readings", timeout=60).brokers.values()
    broker = SimpleNamespace(bootstrap=f"{node.host}:{node.port}")
    for half in rows[:100], rows[100:]:
        send(broker, "readings", half)
        settings = {"api_version": "2.3"}
        summary = run_to_end(broker, "readings", settings=settings, state_dir=str(tmp_path))
    assert (summary["weights"], summary["intercept"]) == weights(fed(LMS, rows)[0].model)
