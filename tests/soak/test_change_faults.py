"""A SIGKILL at each step of a migration or a rollback leaves the old model or the new one."""

import itertools
import signal
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from stream_lms.consumers.options import spell_time
from tests.consumers.running import KEYED, by_sensor, events, exported, run_to_end, send, weights

# Runs the command, and kills itself just before or just after one of its calls that write.
KILLING = """
import itertools, os, signal, sys
from kafka import KafkaProducer
from stream_lms.consumers.broker.internals.sending import Sender
from stream_lms.consumers.cli import main
from stream_lms.consumers.stores.state_dir import StateDir

steps, fatal = itertools.count(), int(sys.argv[1])

def step():
    if next(steps) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)

def watch(owner, name):
    call = getattr(owner, name)
    def watched(self, *arguments):
        call(self, *arguments)
        if owner is Sender:
            self.flush()
        step()
    setattr(owner, name, watched)

for name in "init_transactions", "send_offsets_to_transaction", "commit_transaction":
    watch(KafkaProducer, name)
watch(Sender, "send")
watch(StateDir, "_write")
watch(StateDir, "commit")
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.soak
@pytest.mark.parametrize("change", ["migration", "rollback"])
@pytest.mark.parametrize("place", ["scale_out", "state_dir"])
def test_a_fault_at_each_step_leaves_the_old_model_or_the_new(broker, tmp_path, change, place):
    topic, rows = broker.create_topic(partitions=2), events(400, keys=4)
    folder = {"state_dir": str(tmp_path / "state")} if place == "state_dir" else {}
    job, options = replace(KEYED, features=("x0", "x1")), folder or {"scale_out": True}
    models, times = [], []
    for half in rows[:200], rows[200:]:
        send(broker, topic, half, by_sensor(2))
        run_to_end(broker, topic, job, **options)
        models.append(weights(exported(broker, tmp_path, topic, **folder)))
        times.append(spell_time(time.time_ns() // 10**6))

    command = ["rollback", "--to", times[0]]
    if change == "migration":
        command = ["consume", "--target", "y", "--model", "lms", "--key", "sensor", "--migrate"]
        command += ["--features", "x0", "--until-end", *["--scale-out"] * (not folder)]
    command += ["--bootstrap", broker.bootstrap, "--topic", topic]
    command += ["--client-setting", "session_timeout_ms=2000"]
    command += ["--state-dir", folder["state_dir"]] if folder else []

    left = []
    for step in itertools.count():
        done = subprocess.run(
            [sys.executable, "-c", KILLING, str(step), *command], capture_output=True
        )
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        left.append(weights(exported(broker, tmp_path, topic, **folder)))
        if done.returncode == 0:
            break
    old, new = models[1], left[-1]
    assert new == models[0] if change == "rollback" else {*new["s0"][0]} == {"x0"}
    assert all(model in (old, new) for model in left)
    assert left[0] == old != new
    print(f"\n{change}, {place}: {step} SIGKILLs, {left.count(old)} of which left the old model")

    job = replace(job, features=("x0",)) if change == "migration" else job
    assert run_to_end(broker, topic, job, **options)["predicted"] == len(rows)
