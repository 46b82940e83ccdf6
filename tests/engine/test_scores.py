"""Scores say what happened."""

import numpy as np
import pytest

from stream_lms.engine.summary import summarise
from stream_lms.errors import UserError
from tests.engine.streams import engine, line, messages, weights


@pytest.mark.parametrize("at", [0, 1, 2, 150])
def test_one_huge_target_leaves_the_sums_able_to_show_later_errors(at):
    events, learner = line(3000), engine(model="l1")
    events[at]["y"] = 4294967295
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
