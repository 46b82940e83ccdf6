import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_lms.consumers.monitoring.health import Health
from stream_lms.consumers.monitoring.metrics import HealthCollector
from stream_lms.consumers.serving.metrics import ServerCollector, Traffic
from stream_lms.engine.reporting.status import ModelStatus, Status
from stream_lms.estimators.insight.diagnostics import Diagnostics
from tests.tools import run

MODEL = ModelStatus(
    key=None,
    learned=90,
    weights={"a": 2.0},
    intercept=-1.0,
    terms={"a*a": 0.5},
    diagnostics=Diagnostics(stage="II", case=2, step=0.25, noise=0.5, needs_basis=("a",)),
)
STATUS = Status(
    skipped={"deletes": 1},
    learned=90,
    rejected={"undecodable": 3, "oversized": 0},
    baseline_squared_error={"mean": 400.0, "previous": 700.0},
    deviance_sums={"model": 3.0, "mean": 5.0},
    far_sums={"squared": 0.0},
    absent_fields=("b",),
    loss=0.75,
    stages={"I": 0, "II": 1, "III": 0},
    join_waiting={"events": 4},
    join_outcomes={"joined": 5},
    models=(MODEL,),
)
HEALTH = Health(phase="learning", statuses=(STATUS,), versions=(7,), lag={("events", 3): 17})


def exposed(health):
    return generate_latest(HealthCollector(health)).decode()


def series(health, name):
    """The values of one metric as a scraper reads them, by label values."""
    samples = [
        (tuple(sample.labels.values()), sample.value)
        for family in text_string_to_metric_families(exposed(health))
        for sample in family.samples
        if sample.name == f"stream_lms_{name}"
    ]
    assert len(dict(samples)) == len(samples), "a series is repeated"
    return dict(samples)


def with_models(*models):
    return Health(statuses=(replace(STATUS, models=models),))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("samples_learned_total", {(): 90}),
        ("samples_rejected_total", {("undecodable",): 3, ("oversized",): 0}),
        ("loss", {(): 0.75}),
        ("stage", {("I",): 0, ("II",): 1, ("III",): 0}),
        ("model_stage", {(): 2}),
        ("stage_case", {(): 2}),
        ("step", {(): 0.25}),
        ("weight", {("a",): 2}),
        ("term_weight", {("a*a",): 0.5}),
        ("model_version", {(): 7}),
        ("needs_basis", {("a",): 1}),
        ("lag_messages", {("3", "events"): 17}),
    ],
)
def test_a_scrape_gives_the_loops_figures(name, expected):
    assert series(HEALTH, name) == expected


def test_latency_buckets_accumulate():
    health = Health(latency_counts=(1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 4), latency_seconds=9.5)
    buckets = series(health, "latency_seconds_bucket")
    assert [buckets[(bound,)] for bound in ("0.025", "0.1", "3600.0", "+Inf")] == [1, 3, 3, 7]
    assert series(health, "latency_seconds_count") == {(): 7}
    assert series(health, "latency_seconds_sum") == {(): 9.5}


def test_a_member_without_a_model_exports_no_zero_that_a_restore_would_jump_from():
    standby = Health(phase="standby")
    assert series(standby, "samples_learned_total") == {}
    assert series(standby, "phase")[("standby",)] == 1


def test_each_partitions_engine_has_its_own_counter():
    shards = [replace(STATUS, partition=n, learned=10 + n, models=()) for n in (0, 2)]
    assert series(Health(statuses=shards), "samples_learned_total") == {("0",): 10, ("2",): 12}


def test_only_the_busiest_keys_and_first_weights_become_series():
    wide = replace(MODEL, weights={f"x{i}": 1.0 for i in range(5000)})
    health = with_models(*(replace(wide, key=f"k{n}", learned=n) for n in range(300)))
    assert set(series(health, "step")) == {(f"k{n}",) for n in range(290, 300)}
    assert len(series(health, "weight")) == 10 * 50


def test_long_names_are_cut_and_stay_distinct():
    weights = {"x" * 10_000 + "a": 1.0, "x" * 10_000 + "b": 2.0}
    found = series(with_models(replace(MODEL, weights=weights)), "weight")
    assert sorted(found.values()) == [1, 2]
    assert [len(name) for (name,) in found] == [120, 120]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.text('a"\\\n{}=,# <é', min_size=1))
def test_any_name_comes_back_as_the_same_text(name):
    health = with_models(replace(MODEL, key=name, weights={name: 2.0}))
    assert series(health, "weight") == {(name, name): 2}


def test_promtool_finds_nothing_to_lint():
    assert run("promtool", "check", "metrics", input=exposed(HEALTH)) == ""


def test_the_reference_lists_each_metric_with_its_labels_and_meaning():
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `(stream_lms_\w+)` \| (\w+) \| ?(.*?) \| (.*) \|$", page, re.M)
    server = SimpleNamespace(ready=True, staleness=0, versions={0: 7})
    collectors = HealthCollector(HEALTH), ServerCollector(server, Traffic())
    assert documented == [
        (
            family.name + ("_total" if family.type == "counter" else ""),
            family.type,
            ", ".join(f"`{label}`" for label in family.samples[0].labels),
            family.documentation,
        )
        for collector in collectors
        for family in collector.collect()
    ]
