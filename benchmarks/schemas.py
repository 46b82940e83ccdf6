"""Avro and Protobuf backlogs on Apache Kafka: `python -m benchmarks.schemas [SIZE]`.

The peer is confluent-kafka's consumer and deserializer with River. The registry is the tests' mock,
which each side asks once.
"""

import json
import subprocess
import sys
import uuid
from collections.abc import Iterator
from typing import Any

import confluent_kafka
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from stream_lms.engine.batches import Spans
from stream_lms.engine.encoding import json_messages
from tests.broker import Broker
from tests.formats import writers
from tests.formats.registry import MockRegistry

from .consume import JSON_ROWS, NOISE, PEER_ROWS, WIDTH, backlog, table, time_ours
from .kafka_peers import Learner
from .results import Comparison

NAMES = [*(f"x{i}" for i in range(WIDTH)), "y"]
AVRO = writers.record("Row", **dict.fromkeys(NAMES, "double"))
_FIELDS = " ".join(f"double {name} = {number};" for number, name in enumerate(NAMES, 1))
PROTO = f'syntax = "proto3"; package bench; message Row {{ {_FIELDS} }}'


def peer(kind: str, bootstrap: str, topic: str, url: str, rows: str) -> dict[str, float]:
    context = SerializationContext(topic, MessageField.VALUE)
    if kind == "Avro":
        avro = AvroDeserializer(SchemaRegistryClient({"url": url}))
    else:
        protobuf = ProtobufDeserializer(writers.proto_class(PROTO, "bench.Row"))

    def row(value: bytes) -> Any:
        if kind == "Avro":
            return avro(value, context)
        message = protobuf(value, context)
        return {name: getattr(message, name) for name in NAMES}

    settings = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest"}
    consumer = confluent_kafka.Consumer({"bootstrap.servers": bootstrap, **settings})
    consumer.subscribe([topic])
    learner = Learner(int(rows))
    while learner.seen < learner.rows:
        for message in consumer.consume(1000, 1.0):
            learner.step(row(message.value()))
    result = learner.result()
    consumer.close()
    return result


def run(size: float = 1.0) -> Iterator[Comparison]:
    """`size` scales every backlog."""
    with Broker(optimise=True) as broker, MockRegistry() as registry:
        rows = table().to_pylist()
        plain = backlog(broker, json_messages(table()), size * JSON_ROWS)
        time_ours(broker, plain, [])  # warms the broker, the page cache and the compiled kernels
        own_json = time_ours(broker, plain, [])
        for kind, messages in (
            ("Avro", writers.avro(registry, rows, schema=AVRO)),
            ("Protobuf", writers.protobuf(registry, rows, text=PROTO, name="bench.Row")),
        ):
            work = backlog(broker, Spans.of([value for value, _ in messages]), size * JSON_ROWS)
            ours = time_ours(broker, work, [], "--schema-registry", registry.url)
            given = [kind, broker.bootstrap, work.topic, registry.url, str(round(size * PEER_ROWS))]
            command = [sys.executable, "-m", "benchmarks.schemas", *given]
            theirs = json.loads(subprocess.check_output(command))
            if theirs["rmse"] > 2 * NOISE:
                raise RuntimeError(f"the peer did not learn: {theirs}")
            what = f"consume, {kind} backlog", "default model"
            yield Comparison(*what, "confluent-kafka + River", ours, theirs["seconds"], 5)
            yield Comparison(*what, "our own JSON backlog", ours, own_json, 0.5)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(peer(*sys.argv[1:])))
    else:
        for comparison in run(*map(float, sys.argv[1:])):
            print(comparison, f"ratio={comparison.ratio:.2f}", flush=True)
