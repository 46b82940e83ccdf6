"""The compose file's producer and consumer as plain processes, scraped by a real Prometheus."""

import json
import math
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from string import Template
from urllib.parse import urlencode
from urllib.request import urlopen

import pyarrow as pa
import pytest
import yaml

from stream_lms.consumers.cli.demo.feed import TARGET, TOPIC, readings
from tests.broker.server import free_ports
from tests.consumers.running import events
from tests.consumers.running import send as send_rows
from tests.docker.test_configuration import DASHBOARD, DOCKER, SERVICES
from tests.tools import require, run

STREAM_LMS = Path(sys.executable).with_name("stream-lms")
AWKWARD = ["<script>alert(1)</script>", "=1+1", 'a"b\\c']
BOARD = json.loads(DASHBOARD.read_text())
QUERIES = [target["expr"] for panel in BOARD["panels"] for target in panel.get("targets", ())]


class Stack:
    def __init__(self, cleanup, folder):
        self.cleanup, self.log, self.processes = cleanup, folder / "log", []
        addresses = (f"127.0.0.1:{port}" for port in free_ports(5))
        self.prometheus, self.single, self.keyed, self.spiked, self.server = addresses

    def start(self, *command, **environment):
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        with self.log.open("a") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        self.processes.append(process)

    def ask(self, what, **parameters):
        with urlopen(f"http://{self.prometheus}/api/v1/{what}?{urlencode(parameters)}") as response:
            return json.load(response)["data"]

    def eventually(self, query, seconds=20):
        """The query's series, once one of them is a number."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not any(p.poll() for p in self.processes):
            try:
                found = self.ask("query", query=query)["result"]
            except OSError:  # still starting
                found = []
            if any(math.isfinite(float(series["value"][1])) for series in found):
                return found
            time.sleep(0.2)
        pytest.fail(f"no data for {query}\n{self.log.read_text()}")


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    prometheus, folder = require("prometheus"), tmp_path_factory.mktemp("stack")
    backlog = readings(0).rename_columns([*AWKWARD, *readings(0).column_names[len(AWKWARD) :]])
    backlog = backlog.append_column("site", pa.array(["north", "south"] * (len(backlog) // 2)))
    (folder / "backlog.jsonl").write_text("\n".join(map(json.dumps, backlog.to_pylist())))
    run(STREAM_LMS, "replay", folder / "backlog.jsonl", "--target", TARGET)  # compile only once
    with ExitStack() as cleanup:
        stack = Stack(cleanup, folder)
        keyed_topic = broker.create_topic()
        send = ("produce", folder / "backlog.jsonl", "--bootstrap", broker.bootstrap, "--topic")
        run(STREAM_LMS, *send, broker.create_topic(TOPIC))
        stack.start(STREAM_LMS, *send, keyed_topic, "--rate", "30")
        stack.start(STREAM_LMS, *SERVICES["producer"]["command"][:-1], broker.bootstrap)
        spiked_topic = broker.create_topic()
        stack.spiked_send = partial(send_rows, broker, spiked_topic)
        where = "--bootstrap", broker.bootstrap, "--topic", TOPIC
        stack.start(STREAM_LMS, "serve", *where, "--port", stack.server.split(":")[1])
        for address, more in (
            (stack.single, ()),
            (stack.spiked, ("--target", "y", "--id", "id", "--topic", spiked_topic)),
            (stack.keyed, ("--key", "site", "--topic", keyed_topic, "--model", "lms")),
        ):
            host, port = address.split(":")
            environment = SERVICES["consumer"]["environment"] | {
                "STREAM_LMS_BOOTSTRAP": broker.bootstrap,
                "STREAM_LMS_METRICS_HOST": host,
                "STREAM_LMS_METRICS_PORT": port,
            }
            stack.start(STREAM_LMS, *SERVICES["consumer"]["command"], *more, **environment)
        settings = {
            "global": {"scrape_interval": "500ms"},
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": [getattr(stack, job)]}]}
                for job in ("single", "keyed", "spiked", "server")
            ],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        stack.start(
            prometheus,
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            "--log.level=warn",
            f"--web.listen-address={stack.prometheus}",
        )
        stack.eventually('stream_lms_samples_learned_total{job="single"} > 6000', seconds=120)
        stack.spiked_send(events(2000))
        stack.eventually('stream_lms_samples_learned_total{job="spiked"} == 2000')
        stack.eventually("stream_lms_serve_ready == 1")
        yield stack


def test_prometheus_returns_the_loss_and_the_stage(stack):
    (loss,) = stack.eventually('stream_lms_loss{job="single"}')
    assert float(loss["value"][1]) > 0
    stages = stack.eventually('stream_lms_stage{job="single"}')
    assert [series["metric"]["stream_lms_stage"] for series in stages] == ["I", "II", "III"]
    assert sorted(series["value"][1] for series in stages) == ["0", "0", "1"]


@pytest.mark.parametrize(("job", "key"), [("single", ""), ("keyed", "north")])
def test_every_dashboard_query_returns_data(stack, job, key):
    variables = {"job": job, "key": key, "__rate_interval": "20s", "__range": "15m"}
    variables |= {"challenger": "single", "server": "server"}
    urlopen(f"http://{stack.server}/predict", b"{}").close()
    answered = [stack.eventually(Template(query).substitute(variables)) for query in QUERIES]
    assert len(answered) > 30


def test_the_dashboards_variables_find_their_choices(stack):
    choices = {}
    for variable in BOARD["templating"]["list"][1:]:
        series, label = variable["query"].removeprefix("label_values(")[:-1].rsplit(", ", 1)
        found = stack.eventually(Template(series).substitute(job="keyed"))
        choices[variable["name"]] = {series["metric"][label] for series in found}
    jobs = {"single", "keyed", "spiked"}
    assert choices == {
        "job": jobs,
        "key": {"north", "south"},
        "challenger": jobs,
        "server": {"server"},
    }


def test_promql_gives_the_rmse_of_the_rows_after_one_huge_target(stack):
    stack.spiked_send([events(1)[0] | {"y": 4294967295}, *events(500, seed=1)])
    stack.eventually('stream_lms_samples_learned_total{job="spiked"} > 2490')
    began = time.time()
    time.sleep(1)  # for a few scrapes before the later rows
    stack.spiked_send(events(1000, seed=2))
    stack.eventually('stream_lms_samples_learned_total{job="spiked"} > 3490')
    error, scored = (
        f'sum(rate(stream_lms_{name}_total{{job="spiked"}}[{int(1000 * (time.time() - began))}ms]))'
        for name in ("squared_error", "samples_scored")
    )
    (rmse,) = stack.eventually(f"sqrt({error} / {scored})")
    assert float(rmse["value"][1]) == pytest.approx(0.1, rel=0.15)  # the generator's noise
    assert stack.eventually('stream_lms_far_errors_total{job="spiked"} > 0')


def test_every_metric_in_an_alert_is_exported(stack):
    stack.spiked_send([{"x0": 1, "x1": 1, "y": -1}] * 100)
    stack.eventually('stream_lms_field_absent{field="x2"}')
    names = set(re.findall(r"stream_lms_\w+", (DOCKER / "prometheus/alerts.yml").read_text()))
    assert names - set(stack.ask("label/__name__/values")) == set()


def test_awkward_column_names_reach_prometheus_as_text(stack):
    weights = stack.eventually('stream_lms_weight{job="single"}')
    assert {series["metric"]["feature"] for series in weights} >= set(AWKWARD)


def test_promtool_passes_a_running_consumers_metrics(stack):
    with urlopen(f"http://{stack.single}/metrics") as response:
        assert run("promtool", "check", "metrics", input=response.read().decode()) == ""


def test_the_consumers_health_check_passes(stack):
    script = SERVICES["consumer"]["healthcheck"]["test"][-1]
    assert run(sys.executable, "-c", script.replace("127.0.0.1:9464", stack.single)) == ""
