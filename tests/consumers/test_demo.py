import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE
from urllib.request import urlopen

import numpy as np
import pyarrow as pa
from rich.console import Console

from stream_lms.consumers.cli.demo import feed as demo_feed
from stream_lms.consumers.cli.demo import view as demo_view
from stream_lms.engine.reporting.status import Status

DEMO = [Path(sys.executable).with_name("stream-lms"), "demo", "--json"]
# The RMSE of each hundred samples is 30, 5, 3 and 20.
HISTORY = [
    Status(learned=n, scored=n, squared_error=total, stages={stage: 1}, drifts=drifts)
    for n, total, stage, drifts in [
        (100, 90_000, "I", 0),
        (200, 92_500, "II", 0),
        (300, 93_400, "III", 0),
        (400, 133_400, "I", 1),
    ]
]


def test_the_demo_goes_through_the_stages_twice_serves_metrics_and_ends():
    with subprocess.Popen(DEMO, stdout=PIPE, stderr=PIPE, encoding="utf-8") as demo:
        shown = metrics = ""
        for line in demo.stderr:
            shown += line
            if "drift noticed" in line and not metrics:
                with urlopen(re.search(r"http://\S+", shown)[0]) as response:
                    metrics = response.read().decode()
        printed = demo.stdout.read()
    assert demo.returncode == 0, shown
    assert "Stages: I → II → III → drift → I → II → III\n" in shown
    assert "\nstream_lms_drifts_total 1.0\n" in metrics
    assert json.loads(printed)["learned"] == 12_000
    assert "\x1b" not in shown


def test_an_interrupted_demo_ends_with_a_summary_of_what_it_learned():
    with subprocess.Popen(DEMO, stdout=PIPE, stderr=PIPE, encoding="utf-8") as demo:
        next(line for line in demo.stderr if line.startswith("learned"))
        demo.send_signal(signal.SIGINT)
        printed, shown = demo.communicate(timeout=60)
    assert demo.returncode == 0, shown
    assert 0 < json.loads(printed)["learned"] < 12_000


def test_the_plant_is_linear_in_its_sensors():
    table = demo_feed.readings(0)
    usual, spread, effect = np.array(list(demo_feed.SENSORS.values())).T
    sensors = np.column_stack([table[name] for name in demo_feed.SENSORS])
    residual = np.array(table["power"]) - 400 - (sensors - usual) / spread @ effect
    assert abs(np.sqrt(np.mean(residual**2)) - 3) < 0.1


def test_pacing_sends_each_reading_once(monkeypatch):
    monkeypatch.setattr(demo_feed.time, "sleep", lambda _: None)
    sent = pa.concat_tables(demo_feed.paced([0, 1], speed=1))
    assert sent.equals(pa.concat_tables(map(demo_feed.readings, [0, 1])))


def test_a_terminal_gets_a_panel_that_fits_it():
    console = Console(file=io.StringIO(), width=50, record=True)
    console.print(demo_view.panel(HISTORY, console.width))
    lines = console.export_text().splitlines()
    assert {len(line) for line in lines} == {50}
    assert lines[1].startswith("│      30 █   ")
    assert any("I → II → III → drift → I" in line for line in lines)
