"""The other Python calls beside River's: keys, raw rows, intervals and reading a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from river import conf, linear_model, preprocessing

import stream_lms
from stream_lms import AdaptiveRegressor, KeyedRegressor, LMSRegressor

from .flights import RiverByHand, flights, river_pipeline
from .results import Comparison, Timing
from .timing import predict_and_learn, race, stream

ROWS, KEYS, WARM_UP, READS = 20_000, 200, 2000, 500
RIVER = "River scaler + regression"


def _river() -> Any:
    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def _numbers() -> tuple[pd.DataFrame, Any]:
    X, y = stream(ROWS, 10)
    return pd.DataFrame(X).add_prefix("x"), y


def _rows(frame: pd.DataFrame, y: Any) -> list[tuple[Any, float]]:
    return list(zip(frame.to_dict("records"), y.tolist(), strict=True))


def keys() -> Iterator[Comparison]:
    frame, y = _numbers()
    names = [f"shop{n}" for n in np.random.default_rng(0).integers(KEYS, size=ROWS)]
    keyed = frame.assign(key=names)
    rows, apart = _rows(keyed, y), list(zip(names, _rows(frame, y), strict=True))

    def pipelines() -> None:
        models: dict[str, Any] = defaultdict(_river)
        for key, (x, target) in apart:
            model = models[key]
            model.predict_one(x)
            model.learn_one(x, target)

    peer = "a dict of River pipelines"
    for model in (LMSRegressor(), AdaptiveRegressor()):
        (one, many, theirs), _ = race(
            lambda m=model: predict_and_learn(KeyedRegressor(m), rows),
            lambda m=model: KeyedRegressor(m).predict_learn_many(keyed, y),
            pipelines,
            rows=ROWS,
        )
        ours = f"{type(model).__name__}()"
        yield Comparison("KeyedRegressor, one row", ours, peer, one, theirs, 3)
        yield Comparison("KeyedRegressor, pandas", ours, peer, many, theirs, 2)


def raw_rows() -> Iterator[Comparison]:
    table = flights(WARM_UP + 2 * ROWS)
    rows = [(x, float(x.pop("y"))) for x in table[WARM_UP:].to_dicts()]
    for name, options in (("--model lms", {"model": "lms"}), ("default model", {})):
        models = [stream_lms.replay(table[:WARM_UP], "y", **options).model for _ in range(3)]
        (own, *peers), _ = race(
            lambda models=models: predict_and_learn(models.pop(), rows),
            lambda: predict_and_learn(river_pipeline(), rows),
            lambda: predict_and_learn(RiverByHand(), rows),
            rows=len(rows),
            rounds=len(models),
        )
        for peer, seconds in zip(("River pipeline", "River, encoded by hand"), peers, strict=True):
            yield Comparison("a loaded model, one flight record", name, peer, own, seconds, 2)


def intervals() -> Iterator[Comparison]:
    rows = _rows(*_numbers())

    def loop(model: Any, predict: Callable[[Any], Any]) -> None:
        for x, target in rows:
            predict(x)
            model.learn_one(x, target)

    def ours() -> None:
        loop(model := AdaptiveRegressor(), model.predict_interval_one)

    def theirs() -> None:
        model = conf.RegressionJackknife(_river())
        loop(model, partial(model.predict_one, with_interval=True))

    seconds, _ = race(ours, theirs, rows=ROWS)
    interface = "predict_interval_one + learn_one, d=10"
    yield Comparison(interface, "AdaptiveRegressor()", "River RegressionJackknife", *seconds, 2)


def reading() -> Iterator[Comparison | Timing]:
    frame, y = _numbers()
    rows, ours, theirs = _rows(frame, y), AdaptiveRegressor(), _river()
    for model in (ours, theirs):
        predict_and_learn(model, rows)
    x = rows[0][0]

    def repeated(call: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: [call() for _ in range(READS)]

    for interface, own, peer in (
        ("weights", lambda: ours.weights, lambda r=theirs[-1]: r.weights),
        ("debug_one", lambda: ours.debug_one(x), lambda r=theirs[-1]: r.debug_one(x)),
        ("predict_one", lambda: ours.predict_one(x), lambda: theirs.predict_one(x)),
    ):
        seconds, _ = race(repeated(own), repeated(peer), rows=READS)
        yield Comparison(f"{interface}, d=10", "AdaptiveRegressor()", RIVER, *seconds, 2)
    seconds, _ = race(
        lambda: ours.predict_many(frame), lambda: theirs.predict_many(frame), rows=ROWS
    )
    yield Comparison("predict_many, pandas, d=10", "AdaptiveRegressor()", RIVER, *seconds, 2)
    (seconds,), _ = race(repeated(lambda: ours.diagnostics), rows=READS)
    yield Timing("diagnostics of the default model, d=10", seconds)


def run() -> Iterator[Comparison | Timing]:
    for benchmark in (keys, raw_rows, intervals, reading):
        yield from benchmark()
