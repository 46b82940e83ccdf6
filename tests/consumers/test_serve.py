"""`stream-lms serve`, over real sockets."""

import json
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms import LMSRegressor, load, snapshots
from stream_lms.consumers.options import ServeOptions
from stream_lms.consumers.serving import LiveModel, NotReady, ServedModel, server
from stream_lms.engine.job import Job
from stream_lms.errors import UserError
from tests.consumers.flights import flights
from tests.consumers.running import (
    KEYED,
    LMS,
    Running,
    events,
    fed,
    predictions,
    run_to_end,
    send,
    wait_for,
)
from tests.tools import run

ROWS = flights(500)
ROW = {name: value for name, value in ROWS[0].items() if name != "arr_delay"}
JOB = Job(target="arr_delay")


class Client:
    def __init__(self, port):
        self.port = port

    def request(self, method, path, body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def __call__(self, body, query="", **headers):
        encoded = body if isinstance(body, bytes) else json.dumps(body)
        status, text = self.request("POST", f"/predict{query}", encoded, **headers)
        return status, json.loads(text)

    def metric(self, name):
        page = self.request("GET", "/metrics")[1]
        return float(re.search(rf"^stream_lms_serve_{re.escape(name)} (.*)", page, re.M)[1])


@contextmanager
def answering(model, token=None):
    with server.listen(ServeOptions(port=0)) as listener, server.serving(model, listener, token):
        yield Client(listener.getsockname()[1])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "delays.model"
    snapshots.write(path, fed(JOB, ROWS)[0].export())
    return path


@pytest.fixture(scope="module")
def post(file):
    with answering(ServedModel.from_file(file)) as client:
        yield client


def test_an_answer_is_what_the_consumer_would_publish(post):
    rows = [ROW, {}, {"carrier": "never seen", "more": [1]}, ROW | {"dep_delay": "7"}]
    made = fed(JOB, ROWS + rows)[1].predictions
    status, answers = post(rows)
    assert status == 200
    for name in "prediction", "lower", "upper":
        assert [answer[name] for answer in answers] == getattr(made, name)[-4:].tolist()
    assert post(ROW) == post(ROWS[0]) == (200, answers[0])
    assert list(answers[0]) == ["prediction", "lower", "upper", "model", "version"]
    assert post([]) == (200, [])


def test_shares_add_up_to_the_prediction(post):
    _, answer = post(ROW | {"wind": 3}, "?shares=true")
    assert sum(answer["shares"].values()) == pytest.approx(answer["prediction"])
    assert answer["shares"]["wind"] == pytest.approx(3 * 8, rel=0.15)


def test_a_model_saved_from_python_is_served_and_a_new_file_has_a_new_version(tmp_path):
    model, answers = LMSRegressor(), []
    for rows in [], events(50):
        for row in rows:
            model.learn_one({"x0": row["x0"]}, row["y"])
        model.save(tmp_path / "model")
        with answering(ServedModel.from_file(tmp_path / "model")) as post:
            answers.append(post({"x0": 2})[1])
    blank, trained = answers
    assert (blank["lower"], blank["upper"]) == (None, None)
    assert trained["prediction"] == load(tmp_path / "model").predict_one({"x0": 2})
    assert trained["version"] != blank["version"]


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (b"", 400, "not JSON"),
        (b"{", 400, "not JSON"),
        (b'{"dest": "\xff"}', 400, "not JSON"),
        (b'{"a":' * 100_000, 400, "not JSON"),
        (b"3", 422, "a JSON object, or a list"),
        (b"[{}, null]", 422, "a JSON object, or a list"),
        (b'[{}, {"wind": 1e300}]', 422, "Row 1: .*wind"),
        (b"[" + b"{}," * 10_000 + b"{}]", 413, "10,000 rows"),
        (b" " * (4 << 20) + b"{}", 413, "bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_its_reason_and_is_counted(post, body, status, reason):
    counter = f'requests_total{{code="{status}"}}'
    before, (code, answer) = post.metric(counter), post(body)
    assert code == status
    assert re.search(reason, answer["error"])
    assert post.metric(counter) == before + 1


def test_a_misspelt_parameter_a_wrong_method_and_a_wrong_path_are_refused(post):
    assert post(ROW, "?share=true")[0] == 400
    assert [post.request("GET", path)[0] for path in ("/predict", "/")] == [405, 404]


def test_a_body_may_come_in_pieces_but_not_for_ever(post, monkeypatch):
    assert post.request("POST", "/predict", iter([b'{"wind"', b": 1}"]))[0] == 200
    monkeypatch.setattr(server, "BODY_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", post.port), timeout=30) as slow:
        slow.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        assert post(ROW)[0] == 200
        assert slow.recv(100).startswith(b"HTTP/1.1 408")


def test_a_token_guards_predictions_and_not_the_probes(file):
    with answering(ServedModel.from_file(file), token="sesame") as post:
        assert post(ROW)[0] == 401
        for header, status in ("Bearer sesam", 401), ("Basic sesame", 401), ("bearer sesame", 200):
            assert post(ROW, Authorization=header)[0] == status
        for path in "/healthz", "/readyz", "/metrics", "/openapi.json", "/docs":
            status, page = post.request("GET", path)
            assert (status, "sesame" in page) == (200, False)


def test_any_address_but_loopback_needs_a_token_or_plain_consent(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address)  # binds nothing
    assert server.listen(ServeOptions()) == ("127.0.0.1", 8080)
    with pytest.raises(UserError, match="STREAM_LMS_TOKEN"):
        server.listen(ServeOptions(host="0.0.0.0"))
    for consent in {"token": "sesame"}, {"allow_anonymous": True}:
        assert server.listen(ServeOptions(host="0.0.0.0", **consent)) == ("0.0.0.0", 8080)


def test_promtool_passes_the_metrics(post):
    assert run("promtool", "check", "metrics", input=post.request("GET", "/metrics")[1]) == ""


def fuzz(post, folder, examples):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = ["run", f"http://127.0.0.1:{post.port}/openapi.json", "--checks", checks]
    command += ["--max-examples", examples, "--seed", 1, "--phases", "coverage,fuzzing"]
    run(sys.executable, "-m", "schemathesis.cli", *command, cwd=folder)
    assert post.metric('requests_total{code="500"}') == 0


@pytest.mark.soak
def test_schemathesis_finds_no_server_error(post, tmp_path):
    fuzz(post, tmp_path, 300)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.dictionaries(st.sampled_from([*ROWS[0], "@key", "other"]), JSON), st.booleans())
def test_any_value_in_a_known_field_gets_a_number_or_a_refusal(post, row, shares):
    status, answer = post(row, "?shares=true" * shares)
    assert status in (400, 422) or isinstance(answer["prediction"], float)


def test_the_command_serves_a_file_until_sigterm(file):
    command = [sys.executable, "-m", "stream_lms.consumers", "serve", file, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = next(line for line in process.stderr if "Serving" in line)
            _, answer = Client(int(re.search(r":(\d+)/predict", said)[1]))(ROW)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert (answer["model"], answer["prediction"]) == ("delays", load(file).predict_one(ROW))


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_live_copy_only_ever_answers_from_a_whole_checkpoint(broker, tmp_path, in_folder):
    topic, rows = broker.create_topic(), events(1200, keys=40)
    place = {"state_dir": str(tmp_path)} if in_folder else {}
    probes = [{"sensor": f"s{n}", "x0": 1, "x1": 1, "x2": 1} for n in range(40)]
    seen, done = {}, threading.Event()

    def ask():
        while not done.wait(0.002):
            answers = live.predict_many(probes)
            seen.setdefault(answers[0].version, set()).add(tuple(a.prediction for a in answers))

    with (
        Running(broker, topic, KEYED, output_topic=f"{topic}-out", **place) as running,
        closing(LiveModel(bootstrap=broker.bootstrap, topic=topic, **place)) as live,
    ):
        with pytest.raises(NotReady):
            live.predict(probes[0])
        send(broker, topic, rows[:200])
        live.wait()
        (asker := threading.Thread(target=ask)).start()
        try:
            for start in range(200, 1200, 200):
                send(broker, topic, rows[start : start + 200])
                running.wait_to_learn(start + 200)
            wait_for(lambda: running.health.versions[0] in seen)
        finally:
            done.set()
            asker.join()

    # A prediction's version is that of the checkpoint before its own.
    versions = [p["version"] for p in predictions(broker, f"{topic}-out")]
    assert len(seen) > 1
    for version, answers in seen.items():
        learned = rows[: sum(earlier < version for earlier in versions)]
        assert answers == {tuple(fed(KEYED, learned + probes)[1].predictions.prediction[-40:])}


def test_a_live_copy_with_a_mistake_in_its_options_says_so():
    with pytest.raises(UserError, match="Did you mean 'group'"):
        LiveModel(bootstrap="unused", topic="t", grup="g")
    with pytest.raises(UserError, match="HOST:PORT"), LiveModel(bootstrap="unused", topic="t"):
        pass


@pytest.mark.soak
def test_a_live_copy_answers_while_kafka_is_away_and_then_catches_up(broker):
    topic, rows = broker.create_topic(), events(200)
    send(broker, topic, rows[:100])
    run_to_end(broker, topic)
    with LiveModel(bootstrap=broker.bootstrap, topic=topic) as live, answering(live) as post:
        before = post(rows[0])
        broker.stop(kill=True)
        try:
            wait_for(lambda: post.metric("staleness_seconds") > 15)
            assert (post(rows[0]), post.request("GET", "/readyz")[0]) == (before, 200)
        finally:
            broker.start()
        send(broker, topic, rows[100:])
        run_to_end(broker, topic)
        expected = fed(LMS, [*rows, rows[0]])[1].predictions.prediction[-1]
        wait_for(lambda: post(rows[0])[1]["prediction"] == expected)
        assert post.metric("staleness_seconds") < 15
