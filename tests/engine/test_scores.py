"""Scores say what happened."""

import numpy as np
import pytest
from sklearn import metrics

from stream_lms.engine.loaded.replica import Replica
from stream_lms.engine.reporting.summary import summarise
from stream_lms.errors import UserError
from tests.engine.streams import engine, line, messages, weights


@pytest.mark.parametrize("at", [0, 1, 2, 150])
def test_one_huge_target_leaves_the_sums_able_to_show_later_errors(at):
    events, learner = line(3000), engine(model="l1")
    events[at]["y"] = events[1500]["y"] = 4294967295
    learner.feed(messages(events[:2000]))
    before, served = learner.status(), learner.feed(messages(events[2000:])).predictions
    after, errors = learner.status(), served.prediction - served.target
    assert after.squared_error - before.squared_error == pytest.approx(errors @ errors, rel=1e-3)
    assert summarise([after])["rmse"] > 4294967295 / np.sqrt(3000) * 0.99


def test_the_summary_says_when_a_few_rows_decide_the_rmse():
    rng, learner = np.random.default_rng(0), engine(model="l1")
    events = [e | {"y": e["y"] + rng.normal()} for e in line(2000)]
    learner.feed(messages(events))
    assert summarise([learner.status()])["decided_by"] is None
    learner.feed(messages([events[0] | {"y": 4294967295}]))
    decided = summarise([learner.status()])["decided_by"]
    assert decided == pytest.approx({"rows": 1, "share": 1, "rmse_of_others": 1.05}, abs=0.1)


def test_a_target_outside_its_range_is_rejected():
    learner = engine(id="id", target_range=(-50, 50))
    bad = [{"a": 1, "y": 51}, {"id": 1, "a": 1}, {"id": 1, "y": -999}]
    outcome = learner.feed(messages([*line(50), *bad]))
    assert [(r.offset, r.reason) for r in outcome.rejects] == [
        (50, "target_out_of_range"),
        (52, "target_out_of_range"),
    ]
    assert weights(learner) == pytest.approx({"a": 2, "b": -1}, abs=0.01)
    with pytest.raises(UserError, match="LOW below HIGH"):
        engine(target_range=(1, 0))


@pytest.mark.parametrize("options", [{}, {"key": "k"}])
def test_a_row_with_nothing_to_learn_from_is_not_scored(options):
    events = [e | {"k": i % 5, "y": 1013 + e["y"]} for i, e in enumerate(line(500))]
    learner = engine(model="adaptive", **options)
    served = learner.feed(messages(events)).predictions
    summary = summarise([learner.status()])
    assert (served.lower[0], served.upper[0], summary["scored"]) == (-np.inf, np.inf, 499)
    assert max(summary["rmse"], *summary["baseline_rmse"].values()) < 4


def test_baselines_are_what_their_names_say():
    events, learner = line(300), engine(model="adaptive")
    events[100]["y"] = 500
    learner.feed(messages(events))
    y = np.array([event["y"] for event in events])
    means = (np.cumsum(y) / np.arange(1, 301))[:-1]
    expected = {"mean": y[1:] - means, "previous": np.diff(y)}
    expected = {name: np.sqrt(np.mean(errors**2)) for name, errors in expected.items()}
    assert summarise([learner.status()])["baseline_rmse"] == pytest.approx(expected)


@pytest.mark.parametrize("field", ["a", "y"])
@pytest.mark.parametrize("step", [0, 1])
def test_a_far_value_that_repeats_exactly_gets_a_hint(field, step):
    events = line(1000)
    for at in range(4):
        events[200 + 200 * at][field] = -9999 - step * at
    hints = [n for n in engine(model="adaptive").feed(messages(events)).notices if "--missing" in n]
    assert ["--missing=-9999" in hint and repr(field) in hint for hint in hints] == [True][step:]


def test_scores_with_a_horizon_are_for_that_distance():
    level = np.cumsum(np.random.default_rng(0).normal(size=8000))
    learner = engine(model="adaptive", horizon=25)
    learner.feed(messages([{"y": y} for y in level.tolist()]))
    summary, missed = summarise([learner.status()]), level[25:] - level[:-25]
    assert summary["baseline_rmse"]["previous"] == pytest.approx(np.sqrt(np.mean(missed**2)))
    assert summary["rmse"] > 0.95 * summary["baseline_rmse"]["previous"]


@pytest.mark.parametrize("late", [0, 20])
@pytest.mark.parametrize("keyed", [{}, {"key": "k"}])
@pytest.mark.parametrize(
    ("loss", "name"), [("logistic", "log_loss"), ("poisson", "poisson_deviance")]
)
def test_probabilities_and_rates_are_scored_by_their_own_loss(loss, name, keyed, late):
    rng = np.random.default_rng(0)
    a = rng.normal(size=4000)
    true = 1 / (1 + np.exp(-2 * a)) if loss == "logistic" else np.exp(1 + a / 2)
    y = (rng.random(4000) < true if loss == "logistic" else rng.poisson(true)).tolist()
    items = []
    for i in range(4000):
        items.append({"id": i, "k": i % 40 if keyed else None, "a": a[i]})
        items += [{"id": i - late, "y": y[i - late]}] * (i >= late)
    learner = engine(model="adaptive", loss=loss, id="id", **keyed)
    outcome = learner.feed(messages([*items, {"id": 3999, "y": -1}]))
    assert [reject.reason for reject in outcome.rejects] == ["target_out_of_range"]
    scored, summary = slice(late + 1, 4000 - late), summarise([learner.status()])
    peer = metrics.log_loss if loss == "logistic" else metrics.mean_poisson_deviance
    assert summary[name] == pytest.approx(peer(y[scored], outcome.predictions.prediction[scored]))
    assert summary[name] < min(1.15 * peer(y, true), summary[f"baseline_{name}"])
    shares = Replica.from_snapshot(learner.export()).shares({"k": "new", "a": 1})
    expected = {"a": 2, "intercept": 0} if loss == "logistic" else {"a": 0.5, "intercept": 1}
    assert shares == pytest.approx(expected, abs=0.4)
    with pytest.raises(UserError, match="not between 0"):
        learner.model.learn_one({"k": 0, "a": 0}, -1.0)
