"""Each basis beside its nearest equivalent in River (one row) or scikit-learn (a table)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from river import compose, feature_extraction, preprocessing
from scipy.special import expit
from sklearn.linear_model import SGDRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from stream_lms import LMSRegressor
from stream_lms.basis import Fourier, Gaussian, Indicator, Lags, Polynomial, Sigmoid

from .results import Comparison
from .timing import race, stream

CENTRES = np.linspace(-3.5, 3.5, 8)  # one apart


def _cities(rows: int) -> pd.DataFrame:
    codes = np.random.default_rng(0).integers(20, size=(rows, 3))
    return pd.DataFrame(np.char.add("city", codes.astype(str)), columns=["from", "via", "to"])


def _waves(x: dict[str, float]) -> dict[str, float]:
    return {
        f"{wave.__name__}{h}_{name}": wave(h * value)
        for name, value in x.items()
        for h in (1, 2, 3)
        for wave in (math.sin, math.cos)
    }


def one_row() -> Iterator[Comparison]:
    numbers = pd.DataFrame(stream(2000, 10)[0]).add_prefix("x").to_dict("records")
    cases = [
        (Polynomial(2), "PolynomialExtender", feature_extraction.PolynomialExtender(2), numbers),
        (Gaussian(8), "RBFSampler", feature_extraction.RBFSampler(n_components=8), numbers),
        (Fourier(harmonics=3), "FuncTransformer", compose.FuncTransformer(_waves), numbers),
        (
            Indicator(),
            "OneHotEncoder",
            preprocessing.OneHotEncoder(drop_zeros=True),
            _cities(2000).to_dict("records"),
        ),
    ]

    def loop(transformer: Any, rows: list[dict[str, Any]]) -> None:
        learn = getattr(transformer, "learn_one", len)
        for x in rows:
            learn(x)
            transformer.transform_one(x)

    for ours, name, peer, rows in cases:
        seconds, _ = race(*(lambda t=t, r=rows: loop(t, r) for t in (ours, peer)), rows=len(rows))
        yield Comparison("basis, one row", type(ours).__name__, f"River {name}", *seconds, 2)


def tables() -> Iterator[Comparison]:
    X, span = stream(20_000, 10)[0], (CENTRES[0], CENTRES[-1])
    cities, frame = _cities(len(X)), pd.DataFrame(X)

    def waves() -> Any:
        angles = X[:, :, None] * [1, 2, 3]
        return np.stack([np.sin(angles), np.cos(angles)], axis=3)

    cases = [
        (
            Polynomial(2),
            "scikit-learn PolynomialFeatures",
            lambda: PolynomialFeatures(2, include_bias=False).fit_transform(X),
        ),
        (
            Gaussian(8, span),
            "scikit-learn rbf_kernel",
            lambda: rbf_kernel(X.reshape(-1, 1), CENTRES[:, None], gamma=0.5),
        ),
        (Sigmoid(8, span), "SciPy expit", lambda: expit(2 * (X[:, :, None] - CENTRES))),
        (Fourier(harmonics=3), "NumPy sin and cos", waves),
    ]
    for ours, name, peer in cases:
        seconds, (found, expected) = race(lambda b=ours: b.transform_many(X), peer, rows=len(X))
        np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1e-9)
        yield Comparison("basis, NumPy", type(ours).__name__, name, *seconds, 2)
    seconds, _ = race(
        lambda: Lags(4).transform_many(frame), lambda: frame.shift(range(5)), rows=len(X)
    )
    yield Comparison("basis, pandas", "Lags", "pandas shift", *seconds, 2)
    seconds, _ = race(
        lambda: Indicator().transform_many(cities),
        lambda: OneHotEncoder(sparse_output=False).fit_transform(cities),
        rows=len(X),
    )
    yield Comparison("basis, pandas", "Indicator", "scikit-learn OneHotEncoder", *seconds, 2)


def scikit_learn() -> Iterator[Comparison]:
    X, y = stream(20_000, 10)[:2]

    def loop(model: Any, size: int) -> None:
        for at in range(0, len(X), size):
            model.partial_fit(X[at : at + size], y[at : at + size])

    for size in (100, len(X)):
        seconds, _ = race(
            lambda size=size: loop(LMSRegressor().to_sklearn(), size),
            lambda size=size: loop(SGDRegressor(), size),
            rows=len(X),
        )
        yield Comparison(f"partial_fit, {size:,} rows", "LMSRegressor", "SGDRegressor", *seconds, 2)


def run() -> Iterator[Comparison]:
    yield from one_row()
    yield from tables()
    yield from scikit_learn()
