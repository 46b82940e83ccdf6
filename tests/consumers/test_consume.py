"""What goes in and what comes out, on Apache Kafka."""

import json
import signal

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from stream_lms import snapshots
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.options import ConsumeOptions
from stream_lms.consumers.runtime.consume import consume
from stream_lms.engine.batches import EVENTS, LABELS
from stream_lms.engine.job import Job
from stream_lms.errors import UserError
from tests.broker.reading import read_topic
from tests.consumers.running import (
    EARLIER,
    FOR_EVER,
    KEYED,
    LMS,
    Process,
    Running,
    events,
    exported,
    fed,
    predictions,
    run_to_end,
    send,
    wait_for,
    weights,
)


@pytest.fixture(params=["topic", "folder"])
def place(request, tmp_path):
    return {"state_dir": str(tmp_path / "state")} if request.param == "folder" else {}


def test_a_run_in_two_halves_gives_one_run_s_model_and_predictions(broker, place, tmp_path):
    topic, rows = broker.create_topic(), events(600)
    for half in rows[:250], rows[250:]:
        send(broker, topic, half)
        summary = run_to_end(broker, topic, output_topic=f"{topic}-out", **place)

    engine, outcome = fed(LMS, rows)
    assert summary["learned"] == 600
    assert summary["weights"] == pytest.approx({"x0": 1, "x1": -2, "x2": 0}, abs=0.1)
    assert weights(exported(broker, tmp_path, topic, **place)) == weights(engine.model)
    served = predictions(broker, f"{topic}-out")
    assert [p["offset"] for p in served] == list(range(600))
    assert [p["prediction"] for p in served] == outcome.predictions.prediction.tolist()


@pytest.mark.parametrize("in_folder", [False, True])
def test_sigkill_midway_and_then_sigterm_lose_nothing(broker, tmp_path, in_folder):
    topic, rows, log = broker.create_topic(), events(30_000), tmp_path / "log"
    place = {"state_dir": str(tmp_path / "state")} if in_folder else {}
    arguments = ["--target", "y", "--client-setting", "session_timeout_ms=3000"]
    arguments += ["--state-dir", place["state_dir"]] if in_folder else []
    send(broker, topic, rows[:10_000])
    with Process(broker, topic, log, *arguments) as consumer:
        wait_for(lambda: consumer.learned)
        send(broker, topic, rows[10_000:])
    with Process(broker, topic, log, *arguments) as consumer:
        wait_for(lambda: consumer.learned == len(rows))
        assert consumer.get("/readyz")[0] == consumer.get("/healthz")[0] == 200
        consumer.popen.send_signal(signal.SIGTERM)
        assert consumer.summary()["learned"] == len(rows)

    engine, _ = fed(Job(target="y"), rows)
    assert weights(exported(broker, tmp_path, topic, **place)) == weights(engine.model)
    assert "Traceback" not in log.read_text()


def test_a_stop_commits_what_was_learned_since_the_last_checkpoint(broker):
    topic = broker.create_topic()
    with Running(broker, topic) as running:
        running.wait_for_phase("learning")
        send(broker, topic, events(1))
        running.wait_for(lambda: running.health.last_message)
        assert running.stop()["learned"] == 1
    assert sum(running.health.latency_counts) == 1
    assert running.health.lag == {(topic, 0): 0}


def test_a_backlog_over_several_partitions_is_learned_in_timestamp_order(broker):
    topic, rows = broker.create_topic(partitions=4, configs=FOR_EVER), events(20_000)
    partitions = np.random.default_rng(0).choice(3, len(rows), p=[0.85, 0.14, 0.01]).tolist()
    send(broker, topic, rows, lambda n, _: partitions[n], EARLIER + np.arange(len(rows)))

    small_fetches = {"max_partition_fetch_bytes": "20000", "fetch_max_bytes": "30000"}
    summary = run_to_end(broker, topic, settings=small_fetches)
    assert (summary["weights"], summary["intercept"]) == weights(fed(LMS, rows)[0].model)


def test_late_labels_from_their_own_topic_are_joined_in_order_across_a_restart(broker):
    topic, labels = (broker.create_topic(partitions=n, configs=FOR_EVER) for n in (2, 1))
    job, stream = replace(LMS, id="id"), []
    for number, row in enumerate(events(400)):
        stream.append((2 * number + 41, LABELS, {"id": number, "y": row.pop("y")}))
        stream.append((2 * number, EVENTS, row | {"id": number}))
    stream.sort()
    for part in stream[:300], stream[300:]:
        for kind, name, partitions in (EVENTS, topic, 2), (LABELS, labels, 1):
            times, _, rows = zip(*(item for item in part if item[1] == kind), strict=True)
            send(broker, name, rows, lambda n, _, p=partitions: n % p, np.add(times, EARLIER))
        summary = run_to_end(broker, topic, job, label_topic=labels, output_topic=f"{topic}-out")

    _, kinds, rows = zip(*stream, strict=True)
    assert summary["learned"] == 400
    assert (summary["weights"], summary["intercept"]) == weights(fed(job, rows, kinds)[0].model)
    targets = [row["y"] for row in events(400)]
    served = predictions(broker, f"{topic}-out")
    assert len(served) == 400
    # Labels are 21 events late, so the first 21 had nothing to learn from, and are not scored.
    errors = [p["prediction"] - targets[int(p["id"])] for p in served if int(p["id"]) >= 21]
    assert summary["mae"] == pytest.approx(np.abs(errors).mean())


def test_keyed_predictions_carry_their_key_as_json_or_arrow(broker):
    topic, rows = broker.create_topic(), events(60, keys=3)
    send(broker, topic, rows)
    for form in "json", "arrow":
        name = f"{topic}-{form}"
        run_to_end(broker, topic, KEYED, group=name, output_topic=name, output_format=form)

    records = read_topic(broker, f"{topic}-json")
    assert [record.key.decode() for record in records] == [row["sensor"] for row in rows]
    (message,) = read_topic(broker, f"{topic}-arrow")
    table = pa.ipc.open_stream(message.value).read_all()
    assert table["prediction"].to_pylist() == [json.loads(r.value)["prediction"] for r in records]


def test_a_key_whose_prediction_the_broker_would_refuse_does_not_stop_the_stream(broker):
    topic, rows = broker.create_topic(), events(3, keys=1)
    rows[1]["sensor"] = "s" * 600_000
    send(broker, topic, rows)
    assert run_to_end(broker, topic, KEYED, output_topic=f"{topic}-out")["rejected"] == 1
    assert [p["offset"] for p in predictions(broker, f"{topic}-out")] == [0, 2]


def test_a_saved_model_is_the_start_only_while_there_is_no_state(broker, tmp_path):
    topic, rows, saved = broker.create_topic(), events(300), tmp_path / "start.model"
    snapshots.write(saved, fed(LMS, rows[:100])[0].export())
    for part in rows[100:200], rows[200:]:
        send(broker, topic, part)
        summary = run_to_end(broker, topic, start_from=str(saved))
    assert (summary["weights"], summary["intercept"]) == weights(fed(LMS, rows)[0].model)


def test_a_partition_added_while_running_is_read_from_its_start(broker):
    topic = broker.create_topic()
    send(broker, topic, events(10))
    with Running(broker, topic) as running, broker.admin() as admin:
        running.wait_to_learn(10)
        admin.create_partitions({topic: 2})
        wait_for(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 2)
        send(broker, topic, events(5), lambda *_: 1)
        running.wait_to_learn(15)


def test_contradicting_settings_are_refused_and_harm_nothing(broker, place):
    topic, other = broker.create_topic(), broker.create_topic()
    send(broker, topic, events(50))
    run_to_end(broker, topic, group=topic, **place)

    afresh = "To start afresh, use a new --" + ("state-dir" if place else "group")
    with pytest.raises(UserError, match=f"--model.*{afresh}"):
        run_to_end(broker, topic, replace(LMS, model="rls"), group=topic, **place)
    with pytest.raises(UserError, match=f"learned from topic '{topic}'.*{afresh}"):
        run_to_end(broker, other, group=topic, **place)
    assert run_to_end(broker, topic, group=topic, **place)["learned"] == 50


def test_a_short_run_with_a_misspelt_target_leaves_no_state_behind(broker):
    topic = broker.create_topic()
    send(broker, topic, events(50))
    with pytest.raises(UserError, match="yy"):
        run_to_end(broker, topic, replace(LMS, target="yy"))
    assert run_to_end(broker, topic)["learned"] == 50


def test_a_folder_takes_one_consumer_at_a_time(broker, tmp_path):
    topic = broker.create_topic()
    with Running(broker, topic, state_dir=str(tmp_path)) as first:
        first.wait_for_phase("learning")
        with pytest.raises(UserError, match="Another consumer is using"):
            run_to_end(broker, topic, state_dir=str(tmp_path))


def test_a_damaged_folder_is_refused(broker, tmp_path):
    (tmp_path / "state.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match="Cannot use the state in folder"):
        run_to_end(broker, broker.create_topic(), state_dir=str(tmp_path))


def test_a_state_topic_that_would_age_out_or_is_another_group_s_is_refused(broker):
    topic = broker.create_topic()
    send(broker, topic, events(5))
    with pytest.raises(UserError, match="would let the model age out"):
        run_to_end(broker, topic, state_topic=broker.create_topic())
    run_to_end(broker, topic, group=f"{topic}-a")
    with pytest.raises(UserError, match=f"belongs to group '{topic}-a'"):
        run_to_end(broker, topic, group=f"{topic}-b", state_topic=f"{topic}-a-state")


def test_a_topic_that_appears_just_after_the_start_is_waited_for(broker, caplog, tmp_path):
    topic = f"late-{tmp_path.name}"
    with Running(broker, topic) as running:
        running.wait_for(lambda: "does not exist" in caplog.text)
        send(broker, broker.create_topic(topic), events(5))
        running.wait_to_learn(5)


def test_an_absent_topic_or_checkpoint_is_named(broker, tmp_path):
    with pytest.raises(UserError, match="Topic 'absent' does not exist"):
        run_to_end(broker, "absent")
    topic = broker.create_topic()
    with pytest.raises(UserError, match="Give the --topic and --group"):
        exported(broker, tmp_path, topic)
    with pytest.raises(UserError, match="no checkpoint"):
        exported(broker, tmp_path, topic, state_dir=str(tmp_path))


@pytest.mark.parametrize(
    ("job", "options", "refusal"),
    [
        (LMS, {"label_topic": "labels"}, "needs --id"),
        (LMS, {"scale_out": True}, "needs --key"),
        (KEYED, {"scale_out": True, "state_dir": "state"}, "for one process"),
        (LMS, {"output_topic": "t"}, "--topic and --output-topic must differ"),
    ],
)
def test_options_that_cannot_go_together_are_refused_before_connecting(job, options, refusal):
    with pytest.raises(UserError, match=refusal):
        consume(job, Connection(bootstrap="unused"), ConsumeOptions(topic="t", **options))
