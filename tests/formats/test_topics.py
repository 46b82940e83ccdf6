"""Framed messages on Apache Kafka, through the commands as a user types them."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.cli.commands import main
from stream_lms.consumers.monitoring.health import Health
from stream_lms.consumers.options import ConsumeOptions
from stream_lms.consumers.registry.options import RegistryOptions
from stream_lms.consumers.runtime.consume import consume
from tests.broker.reading import read_topic
from tests.consumers.running import PATIENCE, run_to_end, wait_for
from tests.engine.streams import engine, job
from tests.formats import writers
from tests.formats.registry import MockRegistry

ROWS = list(writers.sales(400))


def send(broker, topic, messages, partitions=1):
    producer = Producer({"bootstrap.servers": broker.bootstrap, "enable.idempotence": True})
    start = int(1000 * time.time())
    for n, (value, headers) in enumerate(messages):
        place = {"partition": n % partitions, "timestamp": start + n}
        producer.produce(topic, value, headers=headers, **place)
    assert producer.flush(PATIENCE) == 0


def expected_weights():
    learner = engine()
    learner.feed(writers.batch(writers.plain(None, ROWS)))
    return learner.status().models[0].weights


def test_a_topic_of_every_format_is_learned_as_json_is(broker, tmp_path, capsys):
    def run(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    topic, copy = (broker.create_topic(partitions=count) for count in (2, 1))
    kafka, file = ("--bootstrap", broker.bootstrap, "--until-end"), tmp_path / "sales.rec"
    model = ("--target", "y", "--model", "rls", "--envelope", "debezium")
    with MockRegistry() as registry:
        shares = enumerate(write for write, _ in writers.WAYS.values())
        messages = [m for n, write in shares for m in write(registry, ROWS[40 * n : 40 * n + 40])]
        send(broker, topic, writers.with_truncated(messages), partitions=2)
        schemas = ("--schema-registry", registry.url)
        live = ("consume", *kafka, *model, *schemas, "--state-dir")
        summaries = [run(*live, tmp_path / "first", "--topic", topic)]
        run("record", file, *kafka, "--topic", topic, *schemas)
        run("produce", file, *kafka[:2], "--topic", copy)
        run("record", tmp_path / "bare.rec", *kafka, "--topic", copy)
        summaries.append(run("replay", tmp_path / "bare.rec", *model, *schemas))
    summaries.append(run("replay", file, *model))  # with no registry any more
    for summary in summaries:
        assert (summary["weights"], summary["rejected"]) == (expected_weights(), 10)


def test_a_dead_letter_keeps_the_headers_that_name_its_schema(broker):
    topic, own = broker.create_topic(), [("__value_schema_id", bytes(5)), ("reason", b"theirs")]
    send(broker, topic, [(b"\x02a", own), (b"{", [("trace", bytes(100_000))]), (b'{"y": 1}', None)])
    run_to_end(broker, topic, job(), dead_letter_topic=f"{topic}-dead")
    framed, overlong = read_topic(broker, f"{topic}-dead")
    assert (framed.value, framed.headers[:2]) == (b"\x02a", own)
    assert dict(framed.headers)["reason"] == b"malformed"
    assert dict(overlong.headers).keys() & {"trace", "truncated"} == {"truncated"}


@pytest.mark.parametrize("stopped", [False, True], ids=["it comes back", "stopped meanwhile"])
def test_a_registry_that_is_away_costs_no_message(broker, tmp_path, stopped):
    topic, health, stop = broker.create_topic(), Health(), threading.Event()
    options = ConsumeOptions(topic=topic, until_end=True, state_dir=str(tmp_path))
    arguments = job(), Connection(bootstrap=broker.bootstrap), options
    with MockRegistry() as registry, ThreadPoolExecutor(1) as pool:
        send(broker, topic, writers.avro(registry, ROWS))
        schemas, registry.failures = RegistryOptions(schema_registry=registry.url), [503] * 99
        running = pool.submit(consume, *arguments, registry=schemas, health=health, stop=stop)
        try:
            wait_for(lambda: running.done() or len(registry.failures) < 98)
            assert health.phase == "connecting"
            if stopped:
                stop.set()
                assert running.result(PATIENCE)["learned"] == 0
        finally:
            registry.failures = []
        summary = consume(*arguments, registry=schemas) if stopped else running.result(PATIENCE)
    assert (summary["weights"], summary["rejected"]) == (expected_weights(), 0)
