"""The Python interfaces beside River, scikit-learn and polars-ols."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from math import log
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars_ols  # noqa: F401  (adds the `least_squares` namespace)
from river import datasets, linear_model, optim, preprocessing
from sklearn.linear_model import SGDRegressor

import stream_lms
from stream_lms import L1Regressor, LMSClassifier, LMSRegressor, RLSRegressor

from .results import Comparison, Timing
from .timing import predict_and_learn, race, stream

TARGETED_WIDTHS = (10, 100)


def _step(width: int) -> float:
    return 0.1 / (width + 10)


def _textbook(width: int) -> LMSRegressor:
    return LMSRegressor(step=_step(width), scale=False, diagnose=False)


def _sgd(width: int) -> SGDRegressor:
    return SGDRegressor(penalty=None, learning_rate="constant", eta0=_step(width), shuffle=False)


def _target(width: int, target: float) -> float | None:
    return target if width in TARGETED_WIDTHS else None


def _agree(ours: Any, theirs: Any, tolerance: float) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def one_row(width: int) -> Iterator[Comparison]:
    X, y = stream(200_000 // (width + 10) if width < 1000 else 300, width)
    names = [f"x{i}" for i in range(width)]
    rows = [
        (dict(zip(names, x, strict=True)), t) for x, t in zip(X.tolist(), y.tolist(), strict=True)
    ]

    def loop(build: Callable[[], Any]) -> Callable[[], float]:
        return lambda: predict_and_learn(build(), rows)

    def bare() -> Any:  # River's squared-loss gradient carries a factor of 2
        half = _step(width) / 2
        return linear_model.LinearRegression(optim.SGD(half), intercept_lr=half)

    def scaled() -> Any:
        return preprocessing.StandardScaler() | bare()

    bayesian = linear_model.BayesianLinearRegression
    cases = [
        ("textbook LMS", lambda: _textbook(width), "River LinearRegression", bare, 2, 1e-9),
        ("LMSRegressor()", LMSRegressor, "River scaler + regression", scaled, 4, None),
        ("L1Regressor()", L1Regressor, "River scaler + regression", scaled, 4, None),
        ("RLSRegressor()", RLSRegressor, "River BayesianLinearRegression", bayesian, 4, None),
        (
            "AdaptiveRegressor()",
            lambda: stream_lms.AdaptiveRegressor(),
            "River scaler + regression",
            scaled,
            2,
            None,
        ),
    ]
    for ours, build, peer, build_peer, target, tolerance in cases:
        seconds, answers = race(loop(build), loop(build_peer), rows=len(rows))
        if tolerance:
            _agree(*answers, tolerance)
        interface = f"predict_one + learn_one, d={width}"
        yield Comparison(interface, ours, peer, *seconds, _target(width, target))


def batches(width: int) -> Iterator[Comparison]:
    X, y = stream(4_000_000 // (width + 10), width)
    peer = "scikit-learn SGDRegressor.partial_fit"

    def learn(model: Any, table: Any, size: int) -> list[float]:
        for start in range(0, min(len(y), 300 * size), size):
            model.learn_many(table[start : start + size], y[start : start + size])
        return list(model.weights.values())

    def fit(table: Any, size: int) -> Any:
        model = _sgd(width)
        for start in range(0, min(len(y), 300 * size), size):
            model.partial_fit(table[start : start + size], y[start : start + size])
        return model.coef_

    names = [f"x{i:04}" for i in range(width)]
    cases = [("NumPy", X, len(y), {10: 1.3, 100: 2.5}.get(width))]
    if width in TARGETED_WIDTHS:
        cases += [
            ("NumPy batches of 10", X, 10, None),
            ("pandas", pd.DataFrame(X, columns=names), len(y), None),
            ("polars", pl.DataFrame(X, schema=names), len(y), None),
        ]
    for kind, table, size, target in cases:
        seconds, answers = race(
            lambda t=table, s=size: learn(_textbook(width), t, s),
            lambda t=table, s=size: fit(t, s),
            rows=min(len(y), 300 * size),
        )
        _agree(*answers, 1e-9)
        yield Comparison(f"learn_many, {kind}, d={width}", "textbook LMS", peer, *seconds, target)
    # The default also scales, guards, tunes its step and diagnoses: it may take four times as long.
    seconds, _ = race(lambda: learn(LMSRegressor(), X, len(y)), lambda: fit(X, len(y)), rows=len(y))
    target = 0.25 if width in (10, 1000) else None
    yield Comparison(f"learn_many, NumPy, d={width}", "LMSRegressor()", peer, *seconds, target)


def least_squares(width: int) -> Iterator[Comparison]:
    X, y = stream(max(20_000_000 // (width + 10) ** 2, 2 * width), width)
    frame = pl.DataFrame(X).with_columns(y=y)
    fit = pl.col("y").least_squares.rls(
        *(pl.col(name) for name in frame.columns[:-1]),
        initial_state_covariance=1.0,
        mode="predictions",
    )

    def ours() -> float:
        model = RLSRegressor(l2=1.0, fit_intercept=False, diagnose=False)
        model.predict_learn_many(X, y)
        return float(model.predict_many(X[-1:])[0])  # the peer predicts each row after learning it

    seconds, answers = race(ours, lambda: frame.select(fit)[-1, 0], rows=len(y))
    _agree(*answers, 1e-6)
    interface = f"predict_learn_many, d={width}"
    yield Comparison(
        interface, "RLS, diagnose=False", "polars-ols RLS", *seconds, _target(width, 4)
    )


def sparse_rows() -> Iterator[Comparison]:
    words = np.random.default_rng(0).integers(100_000, size=(20_000, 20)).tolist()
    rows = [({f"word{i}": 1.0 for i in present}, 1.0) for present in words]
    seconds, _ = race(
        lambda: predict_and_learn(LMSRegressor(), rows),
        lambda: predict_and_learn(
            preprocessing.StandardScaler() | linear_model.LinearRegression(), rows
        ),
        rows=len(rows),
    )
    interface = "predict_one + learn_one, 20 of 100,000 features"
    yield Comparison(interface, "LMSRegressor()", "River scaler + regression", *seconds, 3)


def classifier() -> Iterator[Comparison]:
    def loop(model: Any, rows: list[Any]) -> float:
        loss = 0.0
        for x, y in rows:
            loss -= log(model.predict_proba_one(x)[y] or 1e-15)
            model.learn_one(x, y)
        return loss / len(rows)

    for data in (datasets.Bananas(), datasets.Phishing(), datasets.Shuttle()):
        rows = list(data)
        seconds, (ours, theirs) = race(
            lambda r=rows: loop(LMSClassifier(), r),
            lambda r=rows: loop(
                preprocessing.StandardScaler() | linear_model.LogisticRegression(), r
            ),
            rows=len(rows),
        )
        interface = f"predict_proba_one + learn_one, {type(data).__name__}"
        peer = f"River scaler + logistic regression, log loss {theirs:.4f}"
        yield Comparison(interface, f"LMSClassifier(), log loss {ours:.4f}", peer, *seconds, 4)


def storage() -> Iterator[Timing]:
    model = stream_lms.AdaptiveRegressor()
    model.learn_many(*stream(1000, 10))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        (saving, loading), _ = race(lambda: model.save(path), lambda: stream_lms.load(path), rows=1)
    yield Timing("save the default model, d=10, synced to disk", saving)
    yield Timing("load it", loading)


def run() -> Iterator[Comparison | Timing]:
    for benchmark in (one_row, batches, least_squares):
        for width in (3, 10, 100, 1000):
            yield from benchmark(width)
    yield from sparse_rows()
    yield from classifier()
    yield from storage()
