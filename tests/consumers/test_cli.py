"""The command line, as a user types it."""

import json
import logging
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from random import Random
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

import stream_lms
from stream_lms.consumers.cli.commands import cli, main
from stream_lms.consumers.cli.views import show_summary
from stream_lms.engine.reporting.summary import summarise
from stream_lms.files import pacing
from tests.consumers import options_reference
from tests.files.samples import INTERCEPT, WEIGHTS, line_rows, read_csv, write_csv, write_recording

ROWS = line_rows()
REPLAY = "replay line.csv --target y --model rls"
PROGRAM = [sys.executable, "-m", "stream_lms.consumers"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds line.csv."""
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "line.csv", ROWS)

    def run(line, status=0):
        code = main(shlex.split(line))
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run


def test_json_is_one_object_on_standard_output(run):
    summary = json.loads(run(f"{REPLAY} --json").out)
    assert (summary["learned"], summary["rejected"]) == (len(ROWS), 0)
    assert summary["weights"] == pytest.approx(WEIGHTS, abs=0.02)
    assert summary["intercept"] == pytest.approx(INTERCEPT, abs=0.02)
    assert summary["stage"] in ("I", "II", "III")
    assert summary["rmse"] > summary["mae"] > 0


def test_the_summary_is_for_a_person(run):
    shown = run("replay line.csv --target y").out
    assert re.search(r"^Learned +400 rows$", shown, re.MULTILINE)
    assert float(re.search(r"^a +(\S+)$", shown, re.MULTILINE)[1]) == pytest.approx(2, abs=0.05)


def test_logs_are_structured_unless_asked_otherwise(run, tmp_path):
    write_csv(tmp_path / "line.csv", [*ROWS[:9], ROWS[9] | {"y": 5000}])
    bounded = f"{REPLAY} --target-range -100,100"
    entries = [json.loads(line) for line in run(bounded).err.splitlines()]
    (warning,) = [entry for entry in entries if entry["level"] == "warning"]
    assert (warning["row"], warning["reason"]) == (10, "target_out_of_range")
    assert run(f"{bounded} --log-format plain --log-level warning").err == (
        f"Warning: {warning['message']} (row 10, reason target_out_of_range)\n"
    )


def test_a_recorded_reject_is_logged_with_its_offset(run, tmp_path):
    write_recording(tmp_path / "topic", [*ROWS[:5], b"{"])
    logged = run("replay topic --target y --model rls --log-format plain").err
    assert "partition 2, offset 105, reason malformed" in logged


def test_the_command_line_beats_variables_which_beat_the_file(run, tmp_path, monkeypatch):
    (tmp_path / "job.toml").write_text(
        'target = "y"\nmodel = "rls"\nforgetting = 0.9\nl2 = 1\nfit-intercept = false\n'
        'missing = [-200]\nbootstrap = "for another command"\n[basis]\na = "poly:2"\n'
    )
    monkeypatch.setenv("STREAM_LMS_CONFIG", "job.toml")
    monkeypatch.setenv("STREAM_LMS_FORGETTING", "0.95")
    monkeypatch.setenv("STREAM_LMS_L2", "2")
    monkeypatch.setenv("STREAM_LMS_JSON", "true")
    assert len(json.loads(run("replay line.csv --l2 3 --save model").out)["weights"]) == 3
    parameters = json.loads(run("inspect model").out)["parameters"]
    assert [parameters[name] for name in ("forgetting", "l2", "fit_intercept")] == [0.95, 3, False]


def test_a_variable_is_one_value_and_may_turn_a_switch_off(run, tmp_path, monkeypatch):
    write_csv(tmp_path / "line.csv", [row | {"c d": 1} for row in ROWS])
    (tmp_path / "job.toml").write_text("json = true\nfit-intercept = true\nmax-keys = 1e6")
    monkeypatch.setenv("STREAM_LMS_IGNORE", "c d,b")
    monkeypatch.setenv("STREAM_LMS_FIT_INTERCEPT", "off")
    summary = json.loads(run(f"{REPLAY.replace('rls', 'RLS')} --config job.toml").out)
    assert (list(summary["weights"]), summary["intercept"]) == (["a"], 0)
    monkeypatch.setenv("STREAM_LMS_JSON", "false")
    assert run(f"{REPLAY} --config job.toml").out.startswith("Learned")
    monkeypatch.setenv("STREAM_LMS_WINDOW", "wide")
    assert "STREAM_LMS_WINDOW: it takes INTEGER, not 'wide'" in run(REPLAY, status=2).err


def test_lists_may_repeat_and_quote_their_items(run, tmp_path):
    write_csv(tmp_path / "line.csv", [row | {"c, d": 1, "e": 2} for row in ROWS])
    summary = run(f"""{REPLAY} --ignore '"c, d", a' --ignore e --json""").out
    assert list(json.loads(summary)["weights"]) == ["b"]


@pytest.mark.parametrize("marker", ["-200", "-200.0", "void,-200"])
def test_a_missing_marker_matches_by_value(run, tmp_path, marker):
    (tmp_path / "line.csv").write_text("a;y\n0;1,5\n-200,0;2\n3;-200\n")
    summary = json.loads(run(f"{REPLAY} --missing {marker} --json").out)
    assert (summary["learned"], summary["missing_values"]) == (2, 1)


MISTAKES = {
    "replay line.csv": "--target is needed",
    f"{REPLAY} --target a": "--target is given more than once",
    f"{REPLAY} --target-range 5,1": "LOW below HIGH",
    "consume --target y --topic t --bootstrap b --start-at noon": "earliest, latest or an ISO",
    "rollback --topic t --state-dir . --to yesterday": "--to takes an ISO 8601 time",
    "snapshots --topic t --state-dir .": "no checkpoint",
    "replay": "Missing argument 'FILE'",
    "replya": "No such command",
    "replay absent.csv --target y": "Cannot read absent.csv",
    "replay . --target y": "Is a directory",
    "replay line.csv --target yy": "Did you mean 'y'",
    "replay line.csv --target y --model ols": "--model: 'ols' is not one of 'adaptive'",
    "replay line.csv --target y --model lms --step fast": r"--step: it takes NUMBER\|auto",
    f"{REPLAY} --forgeting 0.9": "--forgetting",
    f"{REPLAY} --forgetting 2": "forgetting",
    f"{REPLAY} --types a": "--types: it takes NAME=",
    f"{REPLAY} --missing -200,0": "one number or two",
    f"{REPLAY} --rate 0": "--rate: it takes NUMBER > 0",
    f"{REPLAY} --speed 2": "--speed needs a recording",
    f"{REPLAY} --encoding klingon": "not a known encoding",
    f"{REPLAY} --separator ::": "one ASCII character",
    f"{REPLAY} --columns a,y": "2 names, but most rows have 3",
    f"{REPLAY} --save nowhere/model": "there is no folder",
    f"{REPLAY} --save .": "ordinary file",
    f"{REPLAY} --report line.csv": "would overwrite the input",
    f"{REPLAY} --save out --predictions ./out": "would overwrite --predictions",
    f"{REPLAY} --config absent.toml": "Cannot read absent.toml",
    f"{REPLAY} --config line.csv": "not valid TOML",
    f"{REPLAY} --config typo.toml": "'ignor' is not an option .* Did you mean 'ignore'",
    f"{REPLAY} --config wrong.toml": "--max-keys in wrong.toml: it takes INTEGER",
    f"{REPLAY} --config section.toml": r"at the top, not under \[replay\]",
    f"{REPLAY} --ignore a b": "'b' is one argument too many. Write a list with commas",
    f"{REPLAY} --start-from line.csv": "line.csv",
    "replay header.csv --target y": "has no data rows",
    "inspect absent": "absent",
    "inspect line.csv": "line.csv",
    "consume --target y --topic t": "--bootstrap is needed",
    "export model --topic t": "--bootstrap or --state-dir",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_line_and_status_2(run, tmp_path, line):
    (tmp_path / "typo.toml").write_text('ignor = ["a"]')
    (tmp_path / "wrong.toml").write_text("max_keys = 1.5")
    (tmp_path / "section.toml").write_text('[replay]\nignore = ["a"]')
    (tmp_path / "header.csv").write_text("a,y\n")
    printed = run(line, status=2)
    errors = [text for text in printed.err.splitlines() if "Compiling" not in text]
    assert printed.out == ""
    assert len(errors) == 1
    assert re.match(f"Error: .*{MISTAKES[line]}", errors[0])


def test_the_variables_that_kubernetes_sets_for_a_service_are_no_options(run, monkeypatch):
    for service in "STREAM_LMS", "STREAM_LMS_METRICS":
        monkeypatch.setenv(f"{service}_PORT", "tcp://10.0.0.7:9464")
        monkeypatch.setenv(f"{service}_PORT_9464_TCP_PORT", "9464")
        monkeypatch.setenv(f"{service}_SERVICE_PORT", "9464")
    assert run(f"{REPLAY} --log-level warning").err == ""


def test_the_summary_says_when_one_row_decides_its_rmse(run, tmp_path):
    write_csv(tmp_path / "line.csv", [*ROWS[:200], ROWS[200] | {"y": 4294967295}, *ROWS[201:]])
    assert re.search(
        r"(One row decides|\d rows decide) that figure", run("replay line.csv --target y").out
    )


def test_a_misspelt_variable_is_named_without_its_value(run, monkeypatch):
    for name in ("SASL_PASWORD", "TOPIC", "PORT", "SERVICE_HOST", "PORT_9464_TCP"):
        monkeypatch.setenv(f"STREAM_LMS_{name}", "hunter2")
    assert run(f"{REPLAY} --log-format plain --log-level warning").err == (
        "Warning: STREAM_LMS_SASL_PASWORD is no option, and is ignored. "
        "Did you mean STREAM_LMS_SASL_PASSWORD?\n"
    )


def test_each_option_advised_for_a_curve_can_be_typed_and_helps(run, tmp_path):
    random = Random(0)
    hours = random.choices(range(24), k=3000)
    rows = [{"hour": hour, "y": (hour - 12) ** 2 + random.gauss(0, 1)} for hour in hours]
    write_csv(tmp_path / "line.csv", rows)
    options = re.findall(r"--basis hour=[\w:]*\w", run(REPLAY).out)
    straight, *bent = (json.loads(run(f"{REPLAY} --json {o}").out)["mae"] for o in ["", *options])
    assert max(bent) < straight / 2


@pytest.mark.parametrize("delay", [5, len(ROWS)])
def test_errors_from_before_any_label_are_explained(run, tmp_path, delay):
    messages = [(n, {"id": n, "a": row["a"], "b": row["b"]}) for n, row in enumerate(ROWS)]
    messages += [(n + delay, {"id": n, "y": row["y"]}) for n, row in enumerate(ROWS)]
    messages.sort(key=lambda timed: timed[0])
    (tmp_path / "late").write_text("".join(json.dumps(message) + "\n" for _, message in messages))
    shown = run("replay late --target y --model rls --id id").out
    assert re.search(r"^Learned +400 rows\n.*\nPredicted +400 events", shown)
    assert ("untrained" in shown) == (delay == len(ROWS))


def test_a_member_without_a_model_does_not_claim_to_have_learned_nothing(capsys):
    show_summary(summarise([]))
    assert capsys.readouterr().out == "This process held no model when it stopped.\n"


def test_an_error_does_not_repeat_a_secret(run):
    printed = run("consume --target y --topic t --client-setting hunter2", status=2)
    assert "--client-setting" in printed.err
    assert "hunter2" not in printed.err


def test_names_stay_text_in_the_terminal(run, tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", 'a"b\\c', "[bold]x[/red]", ":smile:", "x\x1b[2Jy"]
    write_csv(tmp_path / "line.csv", [row | dict.fromkeys(names, row["a"]) for row in ROWS])
    lms = "replay line.csv --target y --model lms --save lms --log-format plain"
    for line in (lms, "inspect lms", f"{REPLAY} --save rls", "inspect rls"):
        printed = run(line)
        assert all(name.replace("\x1b", r"\x1b") in printed.out for name in names)
        assert "\x1b" not in printed.out + printed.err


def test_inspect_shows_columns_and_the_coefficient_table(run, tmp_path):
    write_csv(tmp_path / "line.csv", [row | {"town": "AB"[row["a"] > 0]} for row in ROWS])
    summary = json.loads(run(f"{REPLAY} --save model --json").out)
    shown = run("inspect model").out
    assert re.search(r"^town +.*categor", shown, re.MULTILINE)
    assert "Std. error" in shown
    assert summary["diagnostics"]["advice"][:40] in shown
    model = json.loads(run("inspect model --json").out)
    assert (model["model"], model["weights"]) == ("RLSRegressor", summary["weights"])
    assert model["statistics"]["r2"] > 0.99


@pytest.mark.parametrize("name", ["AdaptiveRegressor", "LMSRegressor", "RLSRegressor"])
@pytest.mark.parametrize("rows", [0, 3])
def test_inspect_opens_a_model_saved_from_python(run, name, rows):
    model = getattr(stream_lms, name)()
    for row in ROWS[:rows]:
        model.learn_one({0: row["a"], ("b", 1): row["b"]}, row["y"])
    model.save("model")
    assert name in run("inspect model").out
    assert json.loads(run("inspect model --json").out)["learned"] == rows


@pytest.mark.parametrize("extra", [{}, {"town": "Bath"}])
def test_keyed_models_are_summarised_and_inspected(run, tmp_path, extra):
    rows = [row | extra | {"shop": "busy" if at % 4 else "calm"} for at, row in enumerate(ROWS)]
    write_csv(tmp_path / "line.csv", rows)
    assert re.search(r"^Keys +2\b", run(f"{REPLAY} --key shop --save model").out, re.MULTILINE)
    assert re.search(r"^busy +300 .*\ncalm +100 ", run("inspect model").out, re.MULTILINE)
    models = json.loads(run("inspect model --json").out)["models"]
    assert models["calm"]["weights"]["a"] == pytest.approx(WEIGHTS["a"], abs=0.05)


def test_a_report_changes_no_result(run, tmp_path):
    assert run(f"{REPLAY} --json --report out.html").out == run(f"{REPLAY} --json").out
    assert "line.csv" in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_a_paced_replay_serves_metrics(run, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    pages = []

    def scrape(seconds):
        with urlopen(re.search(r"http://\S+", caplog.text)[0]) as answer:
            pages.append(answer.read().decode())

    monkeypatch.setattr(
        pacing, "time", SimpleNamespace(monotonic=lambda: 1 + len(pages), sleep=scrape)
    )
    run(f"{REPLAY} --rate 200 --metrics-port 0")
    learned = [re.search(r"^stream_lms_samples_learned_total (.*)", p, re.M)[1] for p in pages]
    assert learned == ["1.0", "201.0"]


@pytest.mark.parametrize("name", cli.commands)
def test_each_command_has_help(run, name):
    assert "--config" in run(f"{name} --help").out


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", *PROGRAM[1:], "replay", "--help"]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "click" in imported
    assert not {"numpy", "numba", "river", "pyarrow", "kafka"} & set(imported)


def test_a_small_replay_does_not_wait_for_pandas(tmp_path):
    rows = [row | {"town": ["A", "B", ""][n % 3], "at": "2024-01-31"} for n, row in enumerate(ROWS)]
    write_csv(tmp_path / "line.csv", rows)
    line = [sys.executable, "-X", "importtime", *PROGRAM[1:], *REPLAY.split()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "pandas" not in done.stderr.split()


def test_a_pipe_is_replayed_with_progress_and_plain_logs_on_a_terminal(run, tmp_path):
    expected = run(f"{REPLAY} --json").out
    screen, terminal = pty.openpty()
    done = subprocess.run(
        [*PROGRAM, *shlex.split("replay - --target y --model rls --json --predictions out.csv")],
        input=(tmp_path / "line.csv").read_bytes(),
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the terminal has closed
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert done.stdout.decode() == expected
    assert len(read_csv(tmp_path / "out.csv")) == len(ROWS)
    assert b"400 rows" in shown
    assert b'"level"' not in shown


def test_the_options_page_matches_the_code():
    advice = "run: python -m tests.consumers.options_reference"
    assert options_reference.PAGE.read_text(encoding="utf-8") == options_reference.page(), advice
