"""`serve` under wrk, beside FastAPI with a River pipeline. Each server is one process.

Ours follows a consumer on Apache Kafka, which goes on learning during the test of latency.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from tests.broker import Broker
from tests.broker.server import free_ports
from tests.consumers.flights import flights
from tests.consumers.running import send, wait_for

from .results import Comparison, Timing

TARGET, SECONDS, ROUNDS, CONNECTIONS, PAUSE_MS = "arr_delay", 5, 3, 32, 4
ROWS = flights(5000)
BODIES = [json.dumps({k: v for k, v in row.items() if k != TARGET}) for row in ROWS[:200]]
SCRIPT = """
local bodies, requests, turn = {%s}, {}, 0
function init()
  for at, body in ipairs(bodies) do
    requests[at] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() turn = turn %% #requests + 1; return requests[turn] end
function done(summary, latency)
  local errors = summary.errors
  print(string.format("result %%f %%f %%d", summary.requests / summary.duration * 1e6,
    latency:percentile(99) / 1e6, errors.status + errors.timeout + errors.read + errors.write))
end
"""


def peer() -> Any:
    """The server that people write today, with an async handler, which is its faster kind."""
    from fastapi import FastAPI
    from river import compose, linear_model, preprocessing

    numbers = compose.SelectType(float) | preprocessing.StandardScaler()
    texts = compose.SelectType(str) | preprocessing.OneHotEncoder()
    model, app = (numbers + texts) | linear_model.LinearRegression(), FastAPI()
    for row in ROWS:
        model.learn_one({k: v for k, v in row.items() if k != TARGET}, row[TARGET])

    @app.post("/predict")
    async def predict(x: dict[str, Any]) -> dict[str, float]:
        return {"prediction": model.predict_one(x)}

    return app


@contextmanager
def process(*arguments: object) -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], stdout=subprocess.DEVNULL
    ) as p:
        try:
            yield
        finally:
            p.terminate()


def ask(url: str) -> dict[str, Any]:
    """Empty until the server answers."""
    request = Request(url, BODIES[0].encode(), {"Content-Type": "application/json"})
    try:
        with urlopen(request) as response:
            return dict(json.load(response))
    except OSError:
        return {}


def wrk(url: str, connections: int, pause_ms: int = 0) -> tuple[float, float]:
    """Requests a second, and the 99th percentile of their seconds."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "requests.lua")
        pause = f"function delay() return {pause_ms} end" if pause_ms else ""
        script.write_text(SCRIPT % ", ".join(f"[[{body}]]" for body in BODIES) + pause)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}", "-s", str(script), url]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate, p99, errors = map(float, re.findall(r"result (.*)", printed)[0].split())
    assert not errors, printed
    return rate, p99


def run() -> Iterator[Comparison | Timing]:
    ports = free_ports(2)
    ours, theirs = (f"http://127.0.0.1:{port}/predict" for port in ports)
    with Broker(optimise=True) as broker, ExitStack() as running:
        topic = broker.create_topic()
        send(broker, topic, ROWS)
        where = "--bootstrap", broker.bootstrap, "--topic", topic, "--log-level", "error"
        learning = "--target", TARGET, "--output-topic", f"{topic}-out"
        uvicorn = "benchmarks.serve:peer", "--factory", "--no-access-log", "--log-level", "error"
        for command in (
            ("stream_lms.consumers", "consume", *where, *learning),
            ("stream_lms.consumers", "serve", *where, "--port", ports[0]),
            ("uvicorn", *uvicorn, "--port", ports[1]),
        ):
            running.enter_context(process(*command))
        wait_for(lambda: ask(ours) and ask(theirs))

        rates = [[wrk(url, CONNECTIONS)[0] for url in (ours, theirs)] for _ in range(ROUNDS)]
        our_rate, their_rate = map(max, zip(*rates, strict=True))
        yield Comparison(
            "serve, one row a request",
            "default",
            "FastAPI + River",
            1 / our_rate,
            1 / their_rate,
            2,
        )

        # Each connection pauses between requests, so their number sets the rate.
        connections = round(our_rate / 2 * (PAUSE_MS + 1) / 1000)
        with ThreadPoolExecutor(1) as background:
            paced, delays = background.submit(wrk, ours, connections, PAUSE_MS), []
            while not paced.done():
                version, sent = ask(ours)["version"], time.perf_counter()
                send(broker, topic, ROWS[:10])
                wait_for(lambda version=version: ask(ours)["version"] > version)
                delays.append(time.perf_counter() - sent)
                time.sleep(0.3)  # making a producer for each send would take a core from wrk
        rate, p99 = paced.result()
        load = f"{rate:,.0f} requests a second, {rate / our_rate:.0%} of its most"
        yield Timing(f"serve, 99th percentile at {load}", p99, 0.01)
        yield Timing(
            "serve, longest from a message to an answer that has learned it", max(delays), 2
        )
