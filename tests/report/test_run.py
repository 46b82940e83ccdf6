"""A replay as a notebook uses it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_lms import (
    AdaptiveRegressor,
    KeyedRegressor,
    LMSClassifier,
    LMSRegressor,
    RLSRegressor,
    basis,
)
from stream_lms.errors import UserError
from stream_lms.report import run as runs
from stream_lms.report.run import replay


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 2)), columns=["a", "$b^{$"])
    return frame.assign(y=frame.to_numpy() @ [2, -3] + random.normal(5, 0.5, 1000))


@pytest.mark.parametrize(
    "model", [RLSRegressor(l2=50.0), LMSRegressor(step=0.02), AdaptiveRegressor(horizon=None)]
)
def test_an_estimator_gives_its_own_predictions_and_does_not_change(rows, model):
    X = rows[["$b^{$", "a"]]
    expected = model.clone().predict_learn_many(X, rows.y)
    run = replay(rows, "y", model)
    np.testing.assert_allclose(run.predictions, expected, atol=1e-6)
    assert (model.learned, run.model.estimator._get_params()) == (0, model._get_params())


def test_a_run_goes_on_from_a_copy_of_a_model_that_has_learned(rows):
    model = RLSRegressor()
    model.learn_many(rows[["a", "$b^{$"]][:400], rows.y[:400])
    whole = replay(rows, "y", model="rls").model.weights
    for start in (model, replay(rows[:400], "y", model="rls").model):
        assert replay(rows[400:], "y", start).model.weights == pytest.approx(whole)
        assert start.learned == 400


@pytest.mark.parametrize("known", [0, 300])
def test_a_classifier_gives_probabilities_and_its_log_loss(rows, known):
    X, y, model = rows[["$b^{$", "a"]], rows.y > 5, LMSClassifier()
    model.learn_many(X[:known], y[:known])
    run = replay(X.assign(y=y)[known:], "y", model)
    np.testing.assert_allclose(
        run.predictions, model.predict_learn_many(X[known:], y[known:]), atol=1e-6
    )
    last = run.history_frame().iloc[-1]
    assert last.log_loss < 0.5 * last.baseline_log_loss
    assert run.plot().axes[0].get_ylabel() == "recent log loss"


def test_an_estimator_takes_the_other_options(rows):
    rows = rows.assign(shop=np.resize(["north", "south"], len(rows)))
    for run in (
        replay(rows, "y", KeyedRegressor(RLSRegressor(l2=2.0), key="shop")),
        replay(rows, "y", RLSRegressor(), key="shop", l2=2.0),
    ):
        assert (run.model.keys, run.model["north"].l2) == (["north", "south"], 2.0)
    with pytest.raises(UserError, match="basis="):
        replay(rows, "y", basis.Polynomial() | RLSRegressor())


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_the_history_and_the_predictions_are_tables(rows, convert):
    run = replay(frame := convert(rows), "y", model="rls")
    history, served = run.history_frame(), run.predictions_frame()
    assert type(history) is type(served) is type(frame)
    assert list(history["learned"]) == list(range(8, 1001, 8))
    exact = np.linalg.lstsq(np.c_[np.ones(400), rows.to_numpy()[:400, :2]], rows.y[:400])[0]
    assert (history["intercept"][49], history["weight[a]"][49]) == pytest.approx(exact[:2])
    assert np.median(history["rmse"][10:]) == pytest.approx(0.5, rel=0.1)
    assert list(served["target"]) == list(rows.y)


def test_the_plot_has_the_loss_the_stage_and_each_weight(rows):
    run = replay(rows, "y")
    figure = run.plot()
    labels = [axes.get_ylabel() or axes.get_title() for axes in figure.axes]
    assert labels == ["recent RMSE", "stage", "weight of $b^{$", "weight of a"]
    assert figure.axes[3].lines[0].get_ydata()[-1] == run.model.weights["a"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_only_a_long_run_shows_progress(rows, capsys, monkeypatch):
    monkeypatch.setattr(runs, "QUIET_SECONDS", 600)
    replay(rows, "y", progress=True)
    monkeypatch.setattr(runs, "QUIET_SECONDS", 0)
    monkeypatch.setattr(runs, "REFRESH_SECONDS", 0)
    replay(rows, "y", progress=False)
    assert capsys.readouterr().err == ""
    replay(rows, "y", progress=True)
    assert "\rReplaying: 1,000 rows (100%)" in capsys.readouterr().err
