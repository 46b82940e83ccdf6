"""One stream of rows in every format, written by Confluent's own serializers."""

import base64
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache

import numpy as np
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from kafka.record.util import encode_varint

from stream_lms.consumers.registry.protoc import compiled
from stream_lms.engine.batches import Messages, Spans
from stream_lms.engine.formats.framed.protobuf import built_in

assert timestamp_pb2  # which puts it in the default pool


def sales(count):
    """With zeros, gaps, a time, an enum, a decimal and a nested record."""
    random, start = np.random.default_rng(0), datetime(2024, 1, 13, tzinfo=UTC)
    for n, (a, noise) in enumerate(random.normal(size=(count, 2)).tolist()):
        yield {
            "at": start + timedelta(hours=5 * n),
            "size": ("SMALL", "LARGE")[n % 3 == 0],
            "shop": {"town": ("Bath", "St Ives")[n % 2], "floors": n % 4},
            "a": None if n % 11 == 5 else a,
            "price": Decimal(n % 700) / 100,
            "y": 0.0 if n % 13 == 7 else 2 * a + n % 4 + 0.1 * noise,
        }


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": field, "type": kind} for field, kind in fields.items()],
    }


AVRO = record(
    "Sale",
    at={"type": "long", "logicalType": "timestamp-millis"},
    size={"type": "enum", "name": "Size", "symbols": ["SMALL", "LARGE"]},
    shop=record("Shop", town="string", floors="int"),
    a=["null", "double"],
    price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    y="double",
)
PROTO = """
syntax = "proto3";
package sales;
import "google/protobuf/timestamp.proto";
message Shop { string town = 1; int32 floors = 2; }
message Sale {
  enum Size { SMALL = 0; LARGE = 1; }
  google.protobuf.Timestamp at = 1;
  Size size = 2;
  Shop shop = 3;
  optional double a = 4;
  double price = 5;
  double y = 6;
}
"""
RICH = """
syntax = "proto3";
package rich;
import "confluent/type/decimal.proto";
import "google/protobuf/wrappers.proto";
message Outer {
  message Row {
    repeated double v = 1;
    map<string, double> m = 2;
    confluent.type.Decimal price = 3;
    google.protobuf.DoubleValue a = 4;
    oneof either { double p = 5; double q = 6; }
    Row parent = 7;
    double y = 8;
  }
}
"""
JSON_SCHEMA = {"title": "Sale", "type": "object", "properties": {"size": {"type": "string"}}}


def spelled(row):
    def spell(value):
        return float(value) if isinstance(value, Decimal) else value.isoformat()

    return json.loads(json.dumps(row, default=spell))


def written(serializer, rows, in_header, part=MessageField.VALUE):
    """Each message's bytes and headers."""
    for row in rows:
        context = SerializationContext("sales", part, [])
        yield serializer(row, context), context.headers if in_header else []


def _settings(in_header):
    return {"schema.id.serializer": header_schema_id_serializer} if in_header else {}


def avro(registry, rows, in_header=False, schema=AVRO, part=MessageField.VALUE):
    text = json.dumps(schema) if isinstance(schema, dict | str) else schema
    serializer = AvroSerializer(registry.confluent_client(), text, conf=_settings(in_header))
    return list(written(serializer, rows, in_header, part))


@cache
def proto_class(text, name):
    file = FileDescriptorProto.FromString(base64.b64decode(compiled(text, {})[0]))
    file.name, pool = f"{file.package}.proto", descriptor_pool.DescriptorPool()
    for imported in file.dependency:
        pool.Add(built_in(imported))
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def protobuf(registry, rows, in_header=False, text=PROTO, name="sales.Sale"):
    kind = proto_class(text, name)
    serializer = ProtobufSerializer(kind, registry.confluent_client(), _settings(in_header))
    messages = (json_format.ParseDict(spelled(row), kind()) for row in rows)
    return list(written(serializer, messages, in_header))


def json_schema(registry, rows, in_header=False, schema=JSON_SCHEMA):
    client = registry.confluent_client()
    serializer = JSONSerializer(json.dumps(schema), client, conf=_settings(in_header))
    return list(written(serializer, map(spelled, rows), in_header))


def plain(_registry, rows):
    return [(json.dumps(spelled(row)).encode(), []) for row in rows]


def change(row, op="c", before=None):
    return {"before": before, "after": row, "source": {"table": "sales"}, "op": op, "ts_ms": 1}


def connect(_registry, rows, wrap=lambda row: row):
    """As Connect's JsonConverter writes them: times as numbers, and decimals in base64."""
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [
        {"field": "at", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
        {"field": "price", "type": "bytes", **decimal},
    ]
    schema = {"fields": [{"field": "after", "fields": fields}] if wrap is change else fields}
    for row in rows:
        cents = base64.b64encode(int(100 * row["price"]).to_bytes(2)).decode()
        row = row | {"at": int(1000 * row["at"].timestamp()), "price": cents}
        yield json.dumps({"schema": schema, "payload": wrap(row)}).encode(), []


def debezium_avro(registry, rows):
    source = record("Source", table="string")
    fields = {"before": ["null", AVRO], "after": ["null", "Sale"], "source": source}
    schema = record("Envelope", **fields, op="string", ts_ms="long")
    return avro(registry, map(change, rows), schema=schema)


# Each writer, and the --envelope that its messages need.
WAYS = {
    "Avro": (avro, None),
    "Avro by header": (lambda *given: avro(*given, in_header=True), None),
    "Protobuf": (protobuf, None),
    "Protobuf by header": (lambda *given: protobuf(*given, in_header=True), None),
    "JSON Schema": (json_schema, None),
    "JSON Schema by header": (lambda *given: json_schema(*given, in_header=True), None),
    "Connect": (lambda *given: list(connect(*given)), "connect"),
    "Debezium": (lambda registry, rows: plain(registry, map(change, rows)), "debezium"),
    "Debezium with schemas": (lambda *given: list(connect(*given, change)), "debezium"),
    "Debezium in Avro": (debezium_avro, "debezium"),
}


def with_truncated(messages, every=40):
    """A copy of every so-manyth message goes before it, cut short inside its last field."""
    for n, (value, headers) in enumerate(messages):
        if n % every == 3:
            yield value[:-3], headers
        yield value, headers


def _header_bytes(headers):
    encoded = bytearray()
    encode_varint(len(headers), encoded.append)
    for field in (field for name, value in headers for field in (name.encode(), value)):
        encode_varint(len(field), encoded.append)
        encoded += field
    return bytes(encoded)


def batch(messages, keys=None):
    values, headers = zip(*messages, strict=True)
    count, keys = np.arange(len(values)), Spans.of(keys or [None] * len(values))
    blocks = Spans.of([_header_bytes([("trace", b"x"), *pairs]) for pairs in headers])
    return Messages(keys, Spans.of(values), 0 * count, 0 * count, count, count + 1, blocks)
