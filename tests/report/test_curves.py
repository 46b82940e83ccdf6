from math import nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.engine.reporting.status import Status
from stream_lms.report.charts import Axis, number
from stream_lms.report.curves import Curves


def test_rmse_is_over_the_window_and_not_the_whole_run():
    errors = np.repeat([3.0, 0.5], 500)
    history = [
        Status(
            learned=n,
            scored=n,
            squared_error=(errors[:n] ** 2).sum(),
            baseline_squared_error={"mean": 16.0 * n},
        )
        for n in range(100, 1001, 100)
    ]
    curves = Curves([Status(), *history])
    np.testing.assert_allclose(curves.rmse(), [nan] + [3] * 5 + [0.5] * 5)
    np.testing.assert_allclose(curves.rmse("mean"), [nan] + [4] * 10)


def test_stages_cover_the_run_and_drifts_fall_where_their_count_rose():
    seen = [("I", 0), ("II", 0), ("II", 0), ("III", 0), ("I", 1), ("I", 1)]
    curves = Curves(
        [Status()]
        + [
            Status(learned=10 * place, scored=10 * place, stages={stage: 1}, drifts=drifts)
            for place, (stage, drifts) in enumerate(seen, start=1)
        ]
    )
    assert curves.stages() == [("I", 0, 10), ("II", 10, 30), ("III", 30, 40), ("I", 40, 60)]
    assert curves.drifts() == [50]


def test_a_run_from_a_saved_model_begins_where_that_model_stopped():
    history = [Status(learned=900 + n, scored=n, stages={"III": 1}, drifts=2) for n in (10, 20)]
    curves = Curves([Status(learned=900, drifts=2), *history])
    assert (curves.stages(), curves.drifts()) == ([("III", 900, 920)], [])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "–"),
        (nan, "–"),
        (-0.0, "0"),
        (0.123456, "0.1235"),
        (-23456.7, "-23,457"),
        (2e12, "2e+12"),
    ],
)
def test_numbers_are_short(value, text):
    assert number(value) == text


@given(st.floats(-1e100, 1e100), st.floats(0, 1e100))
@settings(max_examples=300, deadline=None, derandomize=True)
def test_ticks_differ_and_say_where_they_are(low, extent):
    axis = Axis.around(np.array([low, low + extent]))
    shares, labels = zip(*axis.ticks(), strict=True)
    assert len(set(labels)) == len(labels) >= 2
    said = [float(label.replace(",", "")) for label in labels]
    np.testing.assert_allclose(100 * axis.share(said), shares, atol=2)
