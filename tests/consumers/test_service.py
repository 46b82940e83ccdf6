"""Starting, moving and changing a running model, on Apache Kafka."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from msgspec.structs import replace

from stream_lms import load
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.cli import main
from stream_lms.consumers.options import StateOptions, spell_time
from stream_lms.consumers.runtime.rollback import list_snapshots
from stream_lms.consumers.stores import history, reading
from stream_lms.consumers.stores.state_dir import DATABASE, read_folder
from stream_lms.engine.job import Job
from stream_lms.errors import UserError
from tests.broker.reading import read_topic
from tests.consumers.running import (
    EARLIER,
    FOR_EVER,
    KEYED,
    LMS,
    Running,
    by_sensor,
    events,
    exported,
    fed,
    predictions,
    run_to_end,
    send,
    wait_for,
    weights,
)
from tests.stored import make


def split(rows):
    """Events without their targets, and their labels."""
    labels = [{"id": number, "y": row["y"]} for number, row in enumerate(rows)]
    return [
        {k: v for k, v in r.items() if k != "y"} | {"id": n} for n, r in enumerate(rows)
    ], labels


def test_a_standby_with_other_options_refuses_before_it_is_ready(broker):
    topic = broker.create_topic()
    with Running(broker, topic) as owner:
        owner.wait_for_phase("learning")
        for count in 0, 5:  # before the first checkpoint, and after it
            send(broker, topic, events(count))
            owner.wait_to_learn(count)
            with Running(broker, topic, replace(LMS, features=("x0",))) as standby:
                with pytest.raises(UserError, match=r"--features.*--migrate"):
                    standby.result()
                assert standby.health.phase == "connecting"
    assert owner.health.restores == 1


def test_an_export_goes_on_from_its_offsets_with_its_waiting_events(broker, tmp_path, caplog):
    topic, job = broker.create_topic(), replace(LMS, id="id")
    unlabelled, labels = split(events(100))
    stream = [*unlabelled[:60], *labels[:40], *unlabelled[60:], *labels[40:]]
    send(broker, topic, stream[:100])
    run_to_end(broker, topic, job, output_topic=f"{topic}-out")
    exported(broker, tmp_path, topic)
    send(broker, topic, stream[100:])

    new = {"group": topic, "output_topic": f"{topic}-out"}
    new["start_from"] = str(tmp_path / "exported.model")
    summary = run_to_end(broker, topic, job, **new)
    engine, outcome = fed(job, stream)
    assert (summary["learned"], summary["join_waiting"]) == (100, {"events": 0, "labels": 0})
    assert (summary["weights"], summary["intercept"]) == weights(engine.model)
    served = [p["prediction"] for p in predictions(broker, f"{topic}-out")]
    assert served == outcome.predictions.prediction.tolist()

    assert "is ignored" not in caplog.text
    run_to_end(broker, topic, job, **new)
    assert "--start-from is ignored, as there is a checkpoint" in caplog.text


def test_a_scale_out_export_with_text_fields_restores_under_another_partitioning(broker, tmp_path):
    rows = [r | {"kind": f"k{n % 15 % 4}"} for n, r in enumerate(events(600, keys=15))]
    first, second = broker.create_topic(partitions=3), broker.create_topic(partitions=2)
    send(broker, first, rows[:300], by_sensor(3))
    run_to_end(broker, first, KEYED, scale_out=True)
    assert len(exported(broker, tmp_path, first).keys) == 15

    send(broker, second, rows[300:], by_sensor(2))
    start = str(tmp_path / "exported.model")
    summary = run_to_end(broker, second, KEYED, scale_out=True, start_from=start)
    assert (summary["keys"], summary["learned"]) == (15, 600)
    model = exported(broker, tmp_path, second)
    assert [model[key].learned for key in model.keys] == [40] * 15


def test_an_export_reads_on_when_compaction_has_taken_the_checkpoint_it_began_with(
    broker, tmp_path, monkeypatch
):
    topic, rows = broker.create_topic(), events(40)
    with Running(broker, topic) as running:
        send(broker, topic, rows[:20])
        running.wait_to_learn(20)
        read = reading.TopicReader.records

        def overtaken(reader, ends):
            """A later checkpoint comes, and compaction takes each record that it replaces."""
            monkeypatch.undo()
            found = list(read(reader, ends))
            send(broker, topic, rows[20:])
            running.wait_to_learn(40)
            return [record for record in found if "totals" not in record[1]]

        monkeypatch.setattr(reading.TopicReader, "records", overtaken)
        assert weights(exported(broker, tmp_path, topic)) == weights(fed(LMS, rows)[0].model)


def test_a_new_group_starts_where_it_is_told_and_keeps_that_place(broker):
    topic = broker.create_topic(partitions=2, configs=FOR_EVER)
    send(broker, topic, events(30), lambda n, _: n < 5, EARLIER + 1000 * np.arange(30))
    with broker.admin() as admin:
        admin.alter_group_offsets(topic, {TopicPartition(topic, 0): OffsetAndMetadata(3, "", -1)})
    with pytest.raises(UserError, match=r"offsets that another program.*--start-at"):
        run_to_end(broker, topic, group=topic)
    at = spell_time(EARLIER + 19_500)
    assert run_to_end(broker, topic, group=topic, start_at=at)["learned"] == 10

    assert run_to_end(broker, topic, start_at="latest")["learned"] == 0
    send(broker, topic, events(7))
    assert run_to_end(broker, topic, start_at="latest")["learned"] == 7


def test_of_two_groups_on_one_empty_state_topic_the_second_is_refused(broker):
    topic = broker.create_topic()
    shared = {"state_topic": f"{topic}-state"}
    with Running(broker, topic, group=f"{topic}-a", **shared) as first:
        first.wait_for_phase("learning")
        with pytest.raises(UserError, match=f"belongs to group '{topic}-a'"):
            run_to_end(broker, topic, group=f"{topic}-b", **shared)
        send(broker, topic, events(5))
        first.wait_to_learn(5)


def test_predictions_say_where_they_came_from(broker):
    topic, rows = broker.create_topic(partitions=2, configs=FOR_EVER), events(40)
    keys = [None, b"\xff", *(b"k%d" % n for n in range(38))]
    times = EARLIER + 1500 * np.arange(40)
    send(broker, topic, rows, lambda n, _: n % 2, times, lambda row: keys[rows.index(row)])
    for form in "json", "arrow":
        name = f"{topic}-{form}"
        run_to_end(broker, topic, group=name, output_topic=name, output_format=form)

    records = sorted(read_topic(broker, f"{topic}-json"), key=lambda r: (r.offset, r.partition))
    served = [json.loads(record.value) for record in records]
    assert [record.key for record in records] == keys
    assert [p.get("event_key") for p in served[:3]] == [None, r"\xff", "k0"]
    assert [p["time"] for p in served[:2]] == [
        "2023-11-14T22:13:20.000Z",
        "2023-11-14T22:13:21.500Z",
    ]
    assert {(p["model"], p["version"]) for p in served} == {(f"{topic}-json", 0)}
    assert (served[0]["lower"], served[0]["upper"]) == (None, None)

    (message,) = read_topic(broker, f"{topic}-arrow")
    table = pa.ipc.open_stream(message.value).read_all()
    assert table["time"].cast(pa.int64()).to_pylist() == times.tolist()
    for column in "lower", "upper", "event_key", "version":
        assert table[column].to_pylist() == [p.get(column) for p in served]


def test_a_folder_s_model_is_migrated_rolled_back_and_rolled_forward(broker, tmp_path, capsys):
    topic, rows, folder = broker.create_topic(), events(400), str(tmp_path / "state")
    narrow, wide = replace(LMS, features=("x0",)), replace(LMS, features=("x0", "x1"))

    def command(*arguments):
        assert main([*arguments, "--topic", topic, "--state-dir", folder, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    def stored():
        command("export", str(tmp_path / "model"))
        return weights(load(tmp_path / "model"))

    send(broker, topic, rows[:200])
    run_to_end(broker, topic, narrow, state_dir=folder)
    old, then = stored(), spell_time(time.time_ns() // 10**6)
    run_to_end(broker, topic, wide, state_dir=folder, migrate=True)
    assert stored()[0]["x0"] == pytest.approx(old[0]["x0"])
    send(broker, topic, rows[200:])
    run_to_end(broker, topic, wide, state_dir=folder)
    new = stored()
    assert new[0] == pytest.approx({"x0": 1, "x1": -2}, abs=0.1)

    undo = command("rollback", "--to", then)["undo"]
    assert stored() == old
    assert run_to_end(broker, topic, narrow, state_dir=folder)["predicted"] == 400
    command("rollback", "--to", undo)
    assert stored() == new
    assert [snapshot["reason"] for snapshot in command("snapshots")["snapshots"]] == [
        *("start", "stop", "before migration", "stop", "stop"),
        *("before rollback", "stop", "before rollback"),
    ]


def test_a_paused_stream_gets_one_snapshot_and_old_ones_are_deleted(broker, monkeypatch):
    monkeypatch.setattr(history, "NEWEST", 2)
    monkeypatch.setattr(history, "FIRST_OF_EACH", {})
    topic, where = broker.create_topic(), Connection(bootstrap=broker.bootstrap)

    def listed():
        return list_snapshots(where, StateOptions(topic=topic))["snapshots"]

    with Running(broker, topic, snapshot_every=0.2) as running:
        for count in 10, 20, 30:
            send(broker, topic, events(10))
            running.wait_to_learn(count)
            wait_for(lambda count=count: listed()[-1]["learned"] == count)
    assert [(s["reason"], s["learned"]) for s in listed()] == [("periodic", 20), ("periodic", 30)]
    parts = {r.key: r.value for r in read_topic(broker, f"stream-lms-{topic}-state-snapshots")}
    assert sum(value is not None for value in parts.values()) == 2


def test_a_state_topic_of_format_1_goes_on_with_its_keys_texts_and_waiting_event(broker, tmp_path):
    shutil.copy(Path(make.__file__).with_name("format-1") / DATABASE, tmp_path)
    records, topic = read_folder(tmp_path), broker.create_topic("orders")
    manifest = json.loads(records.pop("manifest"))
    manifest["origin"]["group"] = "stream-lms-orders"  # all that differs from a folder's
    records["manifest"] = json.dumps(manifest).encode()
    state = broker.create_topic("stream-lms-orders-state", configs={"cleanup.policy": "compact"})
    with KafkaProducer(bootstrap_servers=broker.bootstrap) as producer:
        for name, value in records.items():
            producer.send(state, value, name.encode())

    oak = {"size": 3, "wood": "oak", "shop": "south"}
    later = [{"order": "late", "price": make.price(**oak)}, oak | {"order": "next"}]
    for rows in [*make.orders(), later[0]], later[1:]:  # the second run reads both formats' pages
        send(broker, topic, [json.dumps(row).encode() for row in rows])
        summary = run_to_end(broker, topic, Job(**make.KEYED), output_topic="orders-out")
    assert (summary["learned"], summary["keys"]) == (make.ROWS + 1, 2)
    (served,) = predictions(broker, "orders-out")
    assert served["prediction"] == pytest.approx(make.price(**oak))
