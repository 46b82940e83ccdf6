"""Avro, Protobuf, JSON Schema and envelopes give the model that plain JSON gives."""

import json
import uuid
from datetime import date, time
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.serialization import MessageField

import stream_lms
from stream_lms.engine.engine import Engine
from stream_lms.files import recording
from stream_lms.files.recording import Recorder
from tests.engine.streams import engine, job, line, store
from tests.formats import writers
from tests.formats.registry import MockRegistry
from tests.formats.writers import WAYS, avro, batch, change, plain, protobuf, record

ROWS = list(writers.sales(200))


@pytest.fixture(scope="module")
def registry():
    with MockRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def learn(registry):
    """Gives the engine that learned some messages, and what came of them."""

    def learn(messages, keys=None, **options):
        learner = engine(**options)
        return learner, learner.feed(registry.our_client().attach(batch(messages, keys)))

    return learn


def result(learner, outcome):
    (model,) = learner.status().models
    return model.weights, model.intercept, outcome.predictions.prediction.tolist()


@pytest.mark.parametrize("way", WAYS)
def test_every_format_gives_the_same_bits_live_and_recorded(
    registry, learn, way, tmp_path, monkeypatch
):
    write, envelope = WAYS[way]
    messages = list(writers.with_truncated(write(registry, ROWS)))
    expected = result(*learn(plain(registry, ROWS)))
    learner, outcome = learn(messages, envelope=envelope)
    assert result(learner, outcome) == expected
    assert [(r.offset, r.reason) for r in outcome.rejects] == [
        (3 + 41 * n, "malformed") for n in range(5)
    ]

    monkeypatch.setattr(recording, "BLOCK_BYTES", 3000)
    with Recorder(tmp_path / "sales.rec") as recorder:
        recorder.write(registry.our_client().attach(batch(messages)))
    run = stream_lms.replay(tmp_path / "sales.rec", "y", model="rls", envelope=envelope)
    assert (run.predictions.tolist(), run.rejected) == (expected[2], 5)


def test_formats_and_schemas_may_take_turns(registry, learn):
    rows = [row | {"b": row["y"] / 3 + n % 5} if n % 5 == 1 else row for n, row in enumerate(ROWS)]
    newer = writers.AVRO | {"fields": [*writers.AVRO["fields"], {"name": "b", "type": "double"}]}
    turns = [
        avro(registry, rows[::5]),
        avro(registry, rows[1::5], schema=newer),
        protobuf(registry, rows[2::5], in_header=True),
        writers.json_schema(registry, rows[3::5]),
        plain(registry, rows[4::5]),
    ]
    mixed = [message for turn in zip(*turns, strict=True) for message in turn]
    assert result(*learn(mixed)) == result(*learn(plain(registry, rows)))


def test_a_short_avro_message_cannot_shift_the_rows_after_it(registry, learn):
    schema, rows = record("Line", a="double", b="double", y="double"), line(6)
    values = [value for value, _ in avro(registry, rows, schema=schema)]
    values[1], values[2] = values[1][:-8], values[2] + bytes(8)
    _, outcome = learn([(value, []) for value in values])
    assert outcome.predictions.target.tolist() == [rows[n]["y"] for n in (0, 3, 4, 5)]


@pytest.mark.parametrize(
    ("kind", "values", "as_json"),
    [
        (["null", "long", "double"], [1, 2.5, None], None),
        ({"type": "array", "items": "double"}, [[1.0, 2.0], [3.0], []], None),
        ({"type": "map", "values": "long"}, [{"p": 1}, {"p": 2, "q": 5}, {}], None),
        ([record("In", b="boolean"), "null"], [{"b": True}, None, {"b": False}], None),
        ({"type": "int", "logicalType": "date"}, [date(2024, 1, 2), date(1964, 1, 5)], None),
        ({"type": "int", "logicalType": "time-millis"}, [time(9, 30), time(17)], None),
        (
            {"type": "int", "connect.name": "io.debezium.time.Date"},
            [1, 3],
            ["1970-01-02", "1970-01-04"],
        ),
        (
            {"type": "string", "logicalType": "uuid"},
            [uuid.UUID(int=2**127 + 2**126)],
            ["c0000000-0000-0000-0000-000000000000"],
        ),
        (
            {"type": "bytes", "logicalType": "decimal", "precision": 60, "scale": 1},
            [Decimal("0.1"), Decimal("-7")],
            None,
        ),
    ],
)
def test_avros_types(registry, learn, kind, values, as_json):
    def rows(xs):
        return [row | {"x": xs[n % len(xs)]} for n, row in enumerate(line(60))]

    schema = record("Row", a="double", b="double", x=kind, y="double")
    learned = result(*learn(avro(registry, rows(values), schema=schema)))
    assert learned == result(*learn(plain(registry, rows(as_json or values))))


def test_avro_references(registry, learn):
    shop = writers.AVRO["fields"][2]["type"] | {"namespace": "shared"}
    registry.register("shop", schema=json.dumps(shop))
    fields = [
        f | {"type": "shared.Shop"} if f["name"] == "shop" else f for f in writers.AVRO["fields"]
    ]
    text = json.dumps(writers.AVRO | {"fields": fields})
    schema = Schema(text, "AVRO", [SchemaReference("shared.Shop", "shop", 1)])
    assert result(*learn(avro(registry, ROWS, schema=schema))) == result(*learn(plain(0, ROWS)))


def test_protobuf_as_text_with_references_and_confluents_options(registry, learn):
    shop = 'syntax = "proto3"; package sales; message Shop { string town = 1; int32 floors = 2; }'
    registry.register("shop.proto", schema=shop, schemaType="PROTOBUF")
    text = writers.PROTO.replace(
        "message Shop { string town = 1; int32 floors = 2; }",
        'import "a/shop.proto"; import "confluent/meta.proto"; message Other {} // import "x";',
    ).replace("y = 6", 'y = 6 [(confluent.field_meta) = {doc: "Takings"}]')
    references = [{"name": "a/shop.proto", "subject": "shop.proto", "version": 1}]
    number = registry.register("text", schema=text, schemaType="PROTOBUF", references=references)
    messages = [(number["id"].to_bytes(5) + value[5:], []) for value, _ in protobuf(registry, ROWS)]
    assert result(*learn(messages)) == result(*learn(plain(registry, ROWS)))


def test_protobufs_types(registry, learn):
    rows = [
        {"v": [r["a"], 1.0], "m": {"k": r["b"]}, "pq"[n % 2]: float(n % 3), "y": r["y"]}
        | ({"a": float(n % 4)} if n % 3 else {})
        for n, r in enumerate(line(60))
    ]
    cents = [{"price": {"value": ("AQ==", "/w==")[n % 2], "scale": 2}} for n in range(60)]
    given = [row | price | {"parent": {"y": 1}} for row, price in zip(rows, cents, strict=True)]
    messages = protobuf(registry, given, text=writers.RICH, name="rich.Outer.Row")
    expected = plain(registry, [row | {"price": 0.01 * (-1) ** n} for n, row in enumerate(rows)])
    assert result(*learn(messages, ignore=("parent",))) == result(*learn(expected))


def test_a_schema_says_that_a_postcode_is_text(registry, learn):
    rows = [{"zip": ("10001", "94103", "60601")[n % 3], "y": 5.0 * (n % 3 == 2)} for n in range(90)]
    text = 'syntax = "proto3"; package zips; message Row { string zip = 1; double y = 2; }'
    schema = {"title": "Row", "type": "object", "properties": {"zip": {"type": "string"}}}
    for messages in (
        avro(registry, rows, schema=record("Row", zip="string", y="double")),
        protobuf(registry, rows, text=text, name="zips.Row"),
        writers.json_schema(registry, rows, schema=schema),
    ):
        learner, _ = learn(messages)
        assert "zip" not in learner.status().models[0].weights
        assert [learner.model.predict_one(row) for row in rows[:3]] == pytest.approx(
            [0, 0, 5], abs=0.3
        )


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize(
    ("schema", "keys", "expected"),
    [
        ("string", ["Ely", "Bath"], {"Ely", "Bath"}),
        (record("Key", id="long"), [{"id": 7}, {"id": 8}], {"7", "8"}),
        (record("Pair", a="int", b="int"), [{"a": 1, "b": 2}] * 2, {'{"a":1,"b":2}'}),
    ],
)
def test_keys_are_decoded_too(registry, learn, schema, keys, expected, in_header):
    written = avro(registry, keys, in_header, schema, MessageField.KEY)
    values = [(v, h) for (v, _), (_, h) in zip(plain(registry, line(2)), written, strict=True)]
    learner, _ = learn(values, [key for key, _ in written], key="@key")
    assert set(learner.keys()) == expected


def test_a_connect_key_and_a_key_that_only_looks_framed(registry, learn):
    keys = [b'{"schema": {}, "payload": {"id": 7}}', b'{"id": 8}', bytes(7) + b"A"]
    learner, _ = learn(plain(registry, line(3)), keys, key="@key", envelope="debezium")
    assert set(learner.keys()) == {"7", "8", "\0" * 7 + "A"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"schema": "{"}, "cannot be used"),
        ({"schema": json.dumps(record("Node", next=["null", "Node"]))}, "holds itself"),
        ({"schema": json.dumps(record("R", x={"type": "array", "items": "null"}))}, "endless"),
        (
            {"schema": '"Gone"', "references": [{"name": "Gone", "subject": "gone", "version": 1}]},
            "subjects/gone",
        ),
        ({"schema": "message {", "schemaType": "PROTOBUF"}, "Expected message name"),
        (None, "has no schema 999"),
    ],
)
def test_a_schema_that_cannot_be_used_costs_only_its_messages(registry, learn, schema, cause):
    number = registry.register("bad", **schema)["id"] if schema else 999
    _, outcome = learn([(number.to_bytes(5) + b"\0", []), *plain(registry, line(2))])
    assert [cause in reject.detail for reject in outcome.rejects] == [True]
    assert len(outcome.predictions) == 2


@pytest.mark.parametrize("way", ["Avro", "Avro by header", "Protobuf", "JSON Schema"])
def test_without_a_registry_the_option_is_named(registry, way):
    outcome = engine().feed(batch(WAYS[way][0](registry, ROWS[:3])))
    assert ["--schema-registry" in reject.detail for reject in outcome.rejects] == [True] * 3
    assert sum("--schema-registry" in notice for notice in outcome.notices) == 1


@pytest.mark.parametrize("way", ["Connect", "Debezium", "Debezium in Avro"])
def test_an_envelope_without_the_option_gets_a_hint(registry, learn, way):
    write, envelope = WAYS[way]
    _, outcome = learn(write(registry, ROWS[:3]))
    assert sum(f"--envelope {envelope}" in notice for notice in outcome.notices) == 1


def test_deletes_and_tombstones_are_counted_and_nothing_else(registry, learn):
    rows = line(3)
    changes = [change(rows[0]), change(None, "d", rows[0]), {"schema": None, "payload": None}]
    messages = [*plain(registry, changes), (None, []), *plain(registry, [change(rows[1], "u")])]
    learner, outcome = learn(messages, envelope="debezium")
    assert (outcome.predictions.offset.tolist(), list(outcome.rejects)) == ([0, 4], [])
    store(pages := {}, learner)
    skipped = Engine.restore(job(envelope="debezium"), pages).status().skipped
    assert skipped == {"deletes": 1, "tombstones": 2, "others": 0}


def test_an_update_that_fills_in_the_target_is_the_rows_label(registry, learn):
    rows = [row | {"id": n} for n, row in enumerate(line(50))]
    events = [row | {"y": None} for row in rows]
    labels = [{"id": row["id"], "y": row["y"]} for row in rows]
    updates = [change(row | {"a": 9.0}, "u") for row in rows]  # the features at the time count
    changes = [*map(change, events), *updates, *updates]
    learned = learn(plain(registry, changes), id="id", envelope="debezium")
    assert result(*learned) == result(*learn(plain(registry, events + labels), id="id"))


def test_a_repeated_snapshot_is_not_learned_twice(registry):
    snapshot = batch(plain(registry, [change(r | {"id": n}, "r") for n, r in enumerate(line(50))]))
    first = engine(id="id", envelope="debezium")
    first.feed(snapshot)
    store(pages := {}, first)
    second = Engine.restore(job(id="id", envelope="debezium"), pages)
    assert len(second.feed(snapshot).predictions) == 0
    assert second.status().learned == 50
