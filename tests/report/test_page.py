"""The report of a real replay, as Chromium shows it."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from sklearn.metrics import log_loss, mean_poisson_deviance

from stream_lms.engine.batches import Predictions
from stream_lms.report import charts, write_report
from stream_lms.report.run import replay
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
        write_report(page, replay(source, target=target, **options))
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
    assert tiles["Rows learned"] == "4,000"
    stages = [
        e.get_attribute("class") for e in browser.find_elements(By.CSS_SELECTOR, "#loss path.area")
    ]
    assert texts("#advice .badge") == [f"Stage {stages[-1].split('-')[1]}"]
    assert stages.count("area stage-I") >= 2  # at the start, and after the drift
    drift = browser.find_element(By.CSS_SELECTOR, "#loss path.drift")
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
    y, reach = np.arange(9.0), np.array([np.inf] * 3 + [1.0] * 6)
    chart = charts.predictions(Predictions(y, y, y, y - reach, y + reach, y, None, None))
    assert dict(chart.marks)["area interval"].count("M") == 6


def test_a_curve_gets_advice_that_names_its_field(report):
    texts = report([row | {"y": row["y"] + row["a"] ** 2} for row in line(3000)], model="rls")
    assert "poly:" in texts("#advice")[0]
    assert texts(".cautions") == []


def test_what_matters_is_ranked_by_effect_and_not_by_weight(report):
    rows = [row | {"a": row["a"] / 1e4, "b": row["b"] * 1e4} for row in line(2000)]
    texts = report(rows)
    assert texts("#effects td bdi") == texts("#weights td bdi") == ["b", "a"]
    effects = [float(text.lstrip("±")) for text in texts("#effects td.figure")]
    assert effects == pytest.approx([3, 2], rel=0.05)


def test_the_header_gives_the_options(report):
    texts = report(line(50), model="lms", scale=False, step=0.01, basis={"a": "poly:2"})
    expected = ["--target y", "--model lms", "--step 0.01", "--no-scale", "--basis a=poly:2"]
    assert texts("header code") == expected


@pytest.mark.parametrize(
    ("loss", "measure"), [("logistic", "log loss"), ("poisson", "Poisson deviance")]
)
def test_the_measure_fits_the_loss(report, loss, measure):
    random = np.random.default_rng(0)
    a = random.normal(size=4000)
    if loss == "logistic":
        y = 1.0 * (random.random(4000) < (p := 1 / (1 + np.exp(-2 * a))))
        least = log_loss(y, p)
    else:
        least = mean_poisson_deviance(y := 1.0 * random.poisson(np.exp(a)), np.exp(a))
    texts = report(pd.DataFrame({"a": a, "y": y}).to_dict("records"), loss=loss)
    assert texts("#verdict b")[0].startswith(f"The model beats the running mean: its {measure} is")
    assert float(texts("dt + dd")[1]) == pytest.approx(least, rel=0.05)
    assert texts("#loss small") == [f"Recent {measure}"]


def sites(count=6000):
    """Eight busy sites whose sizes differ, and a quiet one whose target is only noise."""
    noise = np.random.default_rng(1).normal(500, 3, count)
    for n, row in enumerate(line(count, ("temperature_of_the_cooling_water_inlet", "b"))):
        if n % 41:
            yield row | {"site": f"site {n % 8}", "y": row["y"] * 10 ** (n % 8 / 2)}
        else:
            yield row | {"site": "broken", "y": noise[n]}


def test_the_worst_key_has_its_baselines_weights_and_own_axis(report):
    texts = report(sites(), key="site")
    assert "broken" not in texts("#keys td bdi")
    card = "#worst article:first-child"
    assert texts(f"{card} h3 bdi") == ["broken"]
    assert "running mean" in texts(card)[0] and "intercept" in texts(card)[0]
    assert all(480 < float(tick) < 520 for tick in texts(f"{card} .y span"))


def test_a_run_from_a_saved_model_counts_its_own_rows(report, tmp_path):
    report(line(900), save=tmp_path / "saved")
    texts = report(line(300), start_from=tmp_path / "saved")
    assert texts(".tiles dd")[:2] == ["300", "0 rejected, after 900 in the saved model"]


def test_a_join_says_why_it_draws_no_targets(report):
    messages = []
    for n, row in enumerate(line(300)):
        messages += [{"id": n, "a": row["a"], "b": row["b"]}, {"id": n, "y": row["y"]}]
    assert "No targets are drawn: with --id" in report(messages, id="id")("#predictions")[0]


# Every piece of text that is small, cut off, split within a word, or faint on its ground.
UNREADABLE = """
const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).reduce(
    (sum, c, i) => sum + [0.2126, 0.7152, 0.0722][i] * ((c / 255 + 0.055) / 1.055) ** 2.4, 0.05);
while (walker.nextNode()) {
    const text = walker.currentNode, element = text.parentElement;
    const style = getComputedStyle(element);
    if (!text.data.trim() || !element.checkVisibility()) continue;
    if (parseFloat(style.fontSize) < 10) faults.push("small: " + text.data);
    let behind = element, ground;
    while (behind && (ground = getComputedStyle(behind).backgroundColor) == "rgba(0, 0, 0, 0)")
        behind = behind.parentElement;
    const ratio = light(style.color) / light(behind ? ground : "rgb(255, 255, 255)");
    if (Math.max(ratio, 1 / ratio) < 4.5) faults.push("faint: " + text.data);
    const holder = element.closest("td, th, section, dl > div") || document.body;
    const box = holder.getBoundingClientRect();
    for (const word of text.data.matchAll(/[\\w.,]+/g)) {
        const range = new Range();
        range.setStart(text, word.index);
        range.setEnd(text, word.index + word[0].length);
        const [rect, ...more] = range.getClientRects();
        if (more.length) faults.push("split: " + word[0]);
        if (rect.left < box.left - 1 || rect.right > Math.min(box.right + 1, innerWidth))
            faults.push("cut: " + word[0]);
    }
}
for (const axis of document.querySelectorAll(".x, .y")) {
    const rects = [...axis.children].map(label => label.getBoundingClientRect());
    if (rects.some((r, i) => i && r.left < rects[i - 1].right && r.bottom > rects[i - 1].top))
        faults.push("crowded: " + axis.textContent);
}
return faults;
"""


@pytest.mark.parametrize("options", [{"key": "site"}, {}], ids=["keyed", "one model"])
def test_it_reads_on_a_phone_in_the_dark_and_in_print(report, browser, options):
    report(sites(), **options)
    views = [(390, "screen", "light"), (390, "screen", "dark"), (1200, "screen", "dark")]
    try:
        for width, media, scheme in [*views, (700, "print", "dark")]:
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            browser.execute_cdp_cmd(
                "Emulation.setEmulatedMedia", {"media": media, "features": features}
            )
            assert browser.execute_script(UNREADABLE) == [], (width, media, scheme)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
            paper = browser.find_element(By.ID, "verdict").value_of_css_property("background-color")
            assert ("255, 255, 255" in paper) == (scheme == "light" or media == "print")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {})


def test_a_run_shows_its_report_inside_another_page(browser, tmp_path):
    run = replay(pd.DataFrame(line(300, AWKWARD)), "y")
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{run._repr_html_()}")
    browser.get((tmp_path / "notebook.html").as_uri())
    browser.switch_to.frame(0)
    names = [e.text for e in browser.find_elements(By.CSS_SELECTOR, "#effects td bdi")]
    browser.switch_to.default_content()
    assert sorted(names) == sorted(AWKWARD)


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
        ([{"a": 1.0, "y": 1013.25}] * 200, {}),
        ([row | {"y": 1e12 + row["y"]} for row in line(200)], {}),
        ([{"a": float(n), "y": 1e90 * n} for n in range(200)], {"model": "l1"}),
    ],
    ids=["one row", "seven rows", "no diagnostics", "zero", "constant", "far from zero", "huge"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_a_degenerate_run_still_reads_well(report, rows, options):
    texts = report(rows, **options)
    assert texts("dt + dd")[0] == str(len(rows))
    assert not {"nan", "None", "inf"} & set(texts("body")[0].split())
    for axis in texts(".x, .y"):
        assert len(set(axis.split())) == len(axis.split()) > 0
