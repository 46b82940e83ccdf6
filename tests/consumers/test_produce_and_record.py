"""`produce` and `record` as a user types them, on Apache Kafka."""

import json
import signal
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import numpy as np
import pytest
from kafka.partitioner import murmur2

from stream_lms import snapshots
from stream_lms.consumers.cli import main
from tests.broker.reading import read_topic
from tests.broker.server import free_ports
from tests.consumers.running import encoded, events, send, wait_for
from tests.files.samples import read_messages

COMMAND = [sys.executable, "-m", "stream_lms.consumers"]


def without_position(path):
    """An export's bytes, but for where in its topic it was taken."""
    stored = snapshots.read(path)
    del stored.meta["position"]
    return snapshots.encode(stored)


@pytest.fixture
def topic():
    return f"topic-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def run(broker, capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder. Returns its result, or the line that refuses it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREAM_LMS_BOOTSTRAP", broker.bootstrap)

    def command(line, status=0):
        assert main([*line.split(), "--json"]) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        return err.splitlines()[-1] if status else json.loads(out)

    return command


def write_shop_csv(path, rows=20_000):
    """Times, text, a flag, gaps, and a column that is empty at first."""
    rng = np.random.default_rng(0)
    lines = ["when,sky,open,heat,late,y"]
    for row, (heat, late, noise) in enumerate(rng.standard_normal((rows, 3)).tolist()):
        when = np.datetime64("2024-01-01T00:00:00") + np.timedelta64(row, "h")
        sky = ["clear", "rain", "fog"][row % 3]
        cells = [when, sky, row % 2 == 0, heat if row % 11 else "", late if row > 9000 else ""]
        lines.append(",".join(map(str, [*cells, 2 * heat + len(sky) + noise if row % 17 else ""])))
    path.write_text("\n".join(lines))


@pytest.mark.parametrize("options", ["--partitions 3", "--message-format arrow --compression zstd"])
def test_consuming_a_produced_file_equals_replaying_it(run, topic, tmp_path, options):
    write_shop_csv(tmp_path / "shop.csv")
    assert run(f"produce shop.csv --topic {topic} {options}") == {"sent": 20_000, "rejected": 0}
    live = run(f"consume --topic {topic} --target y --until-end")
    run(f"export live.model --topic {topic}")
    replayed = run("replay shop.csv --target y --save file.model")
    assert live["learned"] == sum(row % 17 > 0 for row in range(20_000))
    assert (live["rmse"], live["weights"]) == (replayed["rmse"], replayed["weights"])
    assert without_position("live.model") == Path("file.model").read_bytes()


def test_a_recording_replays_as_the_live_model_bad_messages_included(run, broker):
    bad = [b"", None, b"null", b"{}{}", b"\xff\xfe", b'{"x0":1e999,"y":1}', b'{"x0":1,"y":"hot"}']
    rows = events(3000)
    for place, message in enumerate(bad):
        rows.insert(400 * place + 200, message)
    topic = broker.create_topic()
    send(broker, topic, rows, key=lambda row: b"k")
    live = run(f"consume --topic {topic} --target y --until-end")
    run(f"export live.model --topic {topic}")
    assert run(f"record all.rec --topic {topic} --until-end") == {"recorded": len(rows)}
    replayed = run("replay all.rec --target y --save file.model")

    assert (live["learned"], live["rejected"]) == (3000, len(bad))
    assert live["rejected_by_reason"] == replayed["rejected_by_reason"]
    assert without_position("live.model") == Path("file.model").read_bytes()
    recorded = [
        record
        for m in read_messages("all.rec")
        for record in zip(m.partition, m.offset, m.timestamp, m.keys, m.values, strict=True)
    ]
    kept = read_topic(broker, topic)
    assert recorded == [(r.partition, r.offset, r.timestamp, r.key, r.value) for r in kept]

    run(f"produce all.rec --topic {topic}-copy")
    copied = read_topic(broker, f"{topic}-copy")
    assert [(r.key, r.value) for r in copied] == [(b"k", encoded(row)) for row in rows]


def test_partitions_and_labels_are_recorded_in_timestamp_order(run, broker):
    topic, labels, now = broker.create_topic(partitions=2), broker.create_topic(), time.time_ns()
    times = now // 10**6 + np.arange(0, 200, 2)
    send(broker, topic, events(100), lambda number, _: number % 2, timestamps=times)
    send(broker, labels, events(100), timestamps=times + 1)
    run(f"record all.rec --topic {topic} --label-topic {labels} --until-end")
    lanes = [
        lane for m in read_messages("all.rec") for lane in zip(m.topic, m.partition, strict=True)
    ]
    assert lanes == [(0, 0), (1, 0), (0, 1), (1, 0)] * 50


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_recording_keeps_what_it_had(run, broker, tmp_path, ending, caplog):
    topic, path = broker.create_topic(), tmp_path / "cut.rec"
    with subprocess.Popen([*COMMAND, "record", path, "--topic", topic]) as process:
        try:
            send(broker, topic, events(500))
            wait_for(lambda: path.exists() and path.stat().st_size > 100)
            wait_for(lambda: sum(map(len, read_messages(path))) == 500)
        finally:
            process.send_signal(ending)
    caplog.clear()
    assert process.returncode == (0 if ending == signal.SIGINT else -ending)
    assert run("replay cut.rec --target y")["learned"] == 500
    assert ("cut short" in caplog.text) == (ending == signal.SIGKILL)


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("a.csv", "shop,y\n007,1\n7,2\nZoë,3\n,4\n", "shop"),
        (
            "a.jsonl",
            '{"a":{"b":"007"}}\n{"a":{"b":7.0},"y":NaN}\n{"a":{"b":"Zoë"}}\n{"a":1}\n',
            "a.b",
        ),
    ],
)
def test_keys_keep_their_spelling_and_pick_the_partition(run, broker, topic, name, text, key):
    Path(name).write_text(text, encoding="utf-8")
    assert run(f"produce {name} --topic {topic} --key {key} --partitions 5")["unkeyed"] == 1
    places = {k.encode(): (murmur2(k.encode()) & 0x7FFFFFFF) % 5 for k in ("007", "7", "Zoë")}
    assert {r.key: r.partition for r in read_topic(broker, topic)} == {**places, None: 0}


def test_a_rate_spreads_the_messages_out(run, broker, topic, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "1,2\n" * 30)
    began = time.time()
    run(f"produce a.csv --topic {topic} --rate 50")
    assert read_topic(broker, topic)[-1].timestamp / 1000 >= began + 28 / 50


def test_a_row_that_does_not_fit_is_counted_and_the_rest_are_sent(run, broker, topic, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n5,6,7\n8,9\n")
    assert run(f"produce a.csv --topic {topic}") == {"sent": 3, "rejected": 1}
    assert [json.loads(r.value)["x"] for r in read_topic(broker, topic)] == [1, 3, 8]


def test_a_message_that_the_broker_refuses_fails_the_command(run, broker, tmp_path):
    topic = broker.create_topic(configs={"max.message.bytes": "1000"})
    (tmp_path / "a.jsonl").write_text(json.dumps({"note": "n" * 2000}))
    assert "only part of the file" in run(f"produce a.jsonl --topic {topic}", status=2)


def test_mistakes_leave_no_topic_and_no_file(run, broker, topic, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    assert "absent.csv" in run(f"produce absent.csv --topic {topic}", status=2)
    assert "'z' is not one of" in run(f"produce a.csv --topic {topic} --key z", status=2)
    assert "does not exist" in run(f"record a.rec --topic {topic} --until-end", status=2)
    assert "already exists" in run(f"record a.csv --topic {topic} --until-end", status=2)
    with broker.admin() as admin:
        assert topic not in admin.list_topics()
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.fixture
def logged_in(broker, monkeypatch, run):
    login = {
        "BOOTSTRAP": broker.sasl_bootstrap,
        "TLS_CA": broker.certificate,
        "SASL_MECHANISM": "SCRAM-SHA-512",
        "SASL_USERNAME": broker.username,
        "SASL_PASSWORD": broker.password,
        "LOG_LEVEL": "debug",
    }
    for name, value in login.items():
        monkeypatch.setenv(f"STREAM_LMS_{name}", str(value))


@pytest.mark.usefixtures("logged_in")
def test_the_whole_path_over_sasl_and_tls_leaves_the_password_nowhere(run, broker, topic, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(map(encoded, [*events(500), b"{bad"])))
    run(f"produce a.jsonl --topic {topic}")
    (port,) = free_ports(1)

    def metrics():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(f"http://127.0.0.1:{port}/metrics").read()
        except OSError:
            return b""

    options = f"--topic {topic} --group {topic} --target y --metrics-port {port} --json"
    outputs = f"--output-topic {topic}-out --dead-letter-topic {topic}-dead"
    with (tmp_path / "log").open("w") as log:
        command = [*COMMAND, "consume", *options.split(), *outputs.split()]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                wait_for(lambda: b"stream_lms_samples_learned_total 500" in metrics())
                (tmp_path / "metrics").write_bytes(metrics())
            finally:
                process.terminate()
    assert process.returncode == 0
    run(f"export live.model --topic {topic} --group {topic}")
    run(f"record all.rec --topic {topic} --until-end")
    assert (
        run(f"consume --topic {topic} --target y --state-dir state --until-end")["learned"] == 500
    )

    assert len(read_topic(broker, f"{topic}-out")) == 500
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    for name in ("state", "out", "dead"):
        (segment,) = (broker.folder / "data" / f"{topic}-{name}-0").glob("*.log")
        written.append(segment)
    assert [path for path in written if broker.password.encode() in path.read_bytes()] == []


@pytest.mark.usefixtures("logged_in")
@pytest.mark.parametrize("line", ["consume --target y", "produce a.csv", "record a.rec"])
def test_a_wrong_password_is_one_line(broker, line, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    command = [*COMMAND, *line.split(), "--topic", "any", "--sasl-password", "wrong-secret"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == (
        f"Error: Kafka at {broker.sasl_bootstrap} refused the user name or password of "
        "'learner' (SCRAM-SHA-512)\n"
    )
