"""Features as real sensors give them: smooth, trending, nearly copied, or seldom set."""

import numpy as np
import pytest
from scipy.signal import lfilter

from stream_lms import L1Regressor, LMSRegressor
from tests.estimators.streams import base_stream, rms

automatic = pytest.mark.parametrize(
    "template",
    [
        LMSRegressor(),
        LMSRegressor(loss="huber"),
        LMSRegressor(momentum=0.9),
        LMSRegressor(l2="auto"),
        L1Regressor(),
    ],
    ids=["lms", "huber", "momentum", "ridge", "l1"],
)


def sensors(seed, rows=8000):
    rng, t = np.random.default_rng(seed), np.arange(rows)
    shapes = [
        lambda: rng.standard_normal(rows),
        lambda: np.cos(t * 10 ** rng.uniform(-3.3, 0)),
        lambda: rng.standard_normal(rows).cumsum(),
        lambda: rng.standard_normal(rows).cumsum().cumsum(),
        lambda: t ** rng.integers(1, 4),
        lambda: rng.random(rows) < 10 ** rng.uniform(-2.5, -0.5),
        lambda: t // rng.integers(10, 2000) % 7,
    ]
    Z = np.column_stack([shapes[k]() for k in rng.integers(len(shapes), size=rng.integers(2, 30))])
    Z = Z / Z.std(axis=0)
    Z = np.column_stack([Z, Z[:, 0] + 1e-4 * rng.standard_normal(rows)])
    y = Z @ rng.standard_normal(Z.shape[1]) + 0.3 * rng.standard_normal(rows)
    return (Z + rng.normal(0, 100, Z.shape[1])) * 10 ** rng.uniform(-4, 6, Z.shape[1]), y


@automatic
def test_every_stream_is_predicted_better_than_by_its_mean(template):
    shares = [
        rms((template.clone().predict_learn_many(X, y) - y)[200:]) / y.std()
        for X, y in map(sensors, range(25))
    ]
    assert max(shares) < 1
    assert np.median(shares) < (0.5 if template.momentum else 0.35)  # momentum caps the step


@automatic
@pytest.mark.parametrize("seconds", [10, 61, 900])
def test_daily_cycles_sampled_often_stay_near_the_noise(template, seconds):
    X, _, noise = base_stream(30_000)
    angles = np.outer(np.arange(len(X)) * seconds * 2 * np.pi / 86_400, [1, 2, 3])
    X = np.column_stack([X, np.sin(angles), np.cos(angles)])
    y = X[:, 0] + 3 * X[:, 4] + 10 * noise
    assert rms(template.clone().predict_learn_many(X, y) - y) < (1.5 if template.momentum else 1.2)


@pytest.mark.parametrize("seed", range(5))
def test_a_wandering_level_does_not_hide_a_moving_slope(seed):
    rng, t = np.random.default_rng(seed), np.arange(20_000)
    X = lfilter([0.2], [1, -0.98], rng.standard_normal((len(t), 4)), axis=0)
    level = lfilter([0.3], [1, -0.98], rng.standard_normal(len(t)))
    model = LMSRegressor()
    model.learn_many(X, np.maximum(t / 5000 - 1, 1) * X[:, 0] + level)
    assert model.weights[0] == pytest.approx(3, abs=1)
