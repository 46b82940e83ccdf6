"""The report of a real replay, as Chromium shows it."""

import json
import os

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import stream_lms
from stream_lms.engine.batches import Predictions
from stream_lms.report import charts, write_report
from tests.tools import require

AWKWARD = ["<script>document.title='run'</script>", "=1+1", 'a"b\\c', "$\\frac{$ 温度", "{{ 7*7 }}"]
QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*QUIET, "--window-size=1200,900", *(["--no-sandbox"] if as_root else [])):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report of some rows, and returns a function from a selector to its texts."""

    def open_report(rows, target="y", **options):
        source, page = tmp_path / "rows.jsonl", tmp_path / "report.html"
        source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        write_report(page, stream_lms.replay(source, target=target, **options))
        browser.get(page.as_uri())
        # The page's policy forbids every fetch, so the console would tell of any attempt.
        assert browser.get_log("browser") == []
        assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")
        return lambda selector: [e.text for e in browser.find_elements(By.CSS_SELECTOR, selector)]

    return open_report


def line(count, names=("a", "b"), target="y", flip_at=None):
    """y = 2a - 3b + 5, until the weights change sign."""
    random = np.random.default_rng(0)
    for row in range(count):
        x = random.standard_normal(len(names))
        sign = -1 if flip_at is not None and row >= flip_at else 1
        y = sign * (2 * x[0] - 3 * x[1]) + 5 + random.normal(0, 0.1)
        yield dict(zip(names, x.tolist(), strict=True)) | {target: y}


def test_a_drifting_run_shows_every_chart_and_the_final_weights(report, browser):
    texts = report(line(4000, flip_at=2000))
    for section in ("loss", "step", "parts", "predictions", "weights"):
        assert browser.find_element(By.CSS_SELECTOR, f"#{section} svg").size["width"] > 300
    weights = dict(
        zip(texts("#weights td:first-child"), map(float, texts("#weights b")), strict=True)
    )
    assert weights == pytest.approx({"intercept": 5, "a": -2, "b": 3}, abs=0.05)
    tiles = dict(zip(texts("dt"), texts("dt + dd"), strict=True))
    assert tiles["Samples learned"] == "4,000"
    stages = browser.find_elements(By.CSS_SELECTOR, "#loss [id^=stage-]")
    assert texts("#advice .badge") == [f"Stage {stages[-1].get_attribute('id').split('-')[1]}"]
    assert len(texts("#loss [id^=stage-I-]")) >= 2  # at the start, and after the drift
    drift = browser.find_element(By.CSS_SELECTOR, "#drifts use")
    chart = browser.find_element(By.CSS_SELECTOR, "#loss svg").rect
    assert (drift.rect["x"] - chart["x"]) / chart["width"] == pytest.approx(0.52, abs=0.04)


def test_names_from_the_data_stay_text(report, browser):
    target, key = "</title><img src=x>", "<b>site</b>"
    rows = [row | {key: "<svg onload=alert(1)>"} for row in line(300, AWKWARD, target)]
    texts = report(rows, target=target, key=key)
    assert sorted(texts("#weights td bdi")) == sorted(AWKWARD)
    assert texts("#keys td bdi") == ["<svg onload=alert(1)>"]
    assert browser.title.startswith(target)
    assert texts("script, img, [onload], header b") == []


def test_a_leak_is_told_before_the_figures_that_it_flatters(report):
    texts = report([row | {"copy": row["y"]} for row in line(400)])
    assert texts("main > :first-child")[0].startswith("Possible leak: 'copy'")
    assert texts("body")[0].count("Possible leak") == 1


def test_the_verdict_comes_first_and_in_words(report):
    assert report(line(500))("main > :first-child")[0].startswith(
        "The model beats the running mean"
    )
    walk = np.random.default_rng(0).normal(size=500).cumsum().tolist()
    texts = report([{"a": n % 2, "y": y} for n, y in enumerate(walk)], model="rls")
    assert texts("#verdict")[0].startswith("The model loses to the previous target")
    assert len(set(texts("dt"))) == len(texts("dt"))


def test_a_row_that_decides_the_score_is_pointed_out(report):
    rows = [row | {"y": 4294967295} if n == 400 else row for n, row in enumerate(line(401))]
    assert "up 100% of the squared error" in report(rows)("#verdict")[0]


def test_no_interval_is_drawn_before_there_is_one():
    def drawing(first_reach):
        y, reach = np.arange(9.0), np.array([first_reach] * 3 + [1.0] * 6)
        with charts.own_style():
            return charts.predictions(Predictions(y, y, y, y - reach, y + reach, y, None, None), 9)

    assert drawing(np.inf) == drawing(np.nan) != drawing(1e9)


def test_a_curve_gets_options_to_type(report):
    texts = report([row | {"y": row["y"] + row["a"] ** 2} for row in line(3000)])
    assert texts("#advice bdi") == ["a"]
    assert "--basis FIELD=poly:3" in texts("#advice code")
    assert texts("#cautions") == []


def test_a_keyed_run_lists_its_busiest_keys_first(report):
    rows = [row | {"site": "big" if n % 4 else "small"} for n, row in enumerate(line(1200))]
    texts = report(rows, key="site", model="lms")
    assert texts("#keys td:nth-child(-n+2)") == ["big", "900", "small", "300"]
    assert texts("#weights h2") == ["Weights Key big"]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (list(line(1)), {}),
        (list(line(7)), {"model": "rls"}),
        (list(line(200)), {"model": "lms", "diagnose": False}),
        ([{"a": 1.0, "y": 0.0}] * 200, {}),
        ([{"a": float(n), "y": 1e90 * n} for n in range(200)], {"model": "l1"}),
    ],
    ids=["one row", "seven rows", "no diagnostics", "constant", "huge"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_a_degenerate_run_still_reads_well(report, rows, options):
    texts = report(rows, **options)
    assert texts("dt + dd")[0] == str(len(rows))
    assert not {"nan", "None", "inf"} & set(texts("body")[0].split())
