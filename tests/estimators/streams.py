"""Streams with a known answer, and the estimators to cross with them."""

import numpy as np
import pytest

import stream_lms

TRUE_WEIGHTS = np.array([1.0, -2.0, 0.5, 1.0])
KINDS = ["LMSRegressor", "L1Regressor", "RLSRegressor", "AdaptiveRegressor"]

every_kind = pytest.mark.parametrize("kind", KINDS)


def make(kind, **parameters):
    return getattr(stream_lms, kind)(**parameters)


def base_stream(rows=4000, seed=0):
    """Features, the noise-free target, and the noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 4))
    return X, X @ TRUE_WEIGHTS + 3, 0.1 * rng.standard_normal(rows)


def dicts(X):
    return [dict(enumerate(row)) for row in X.tolist()]


def one_by_one(model, rows, targets):
    """Each row's prediction from before it was learned."""
    predictions = []
    for x, y in zip(rows, targets, strict=True):
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return np.array(predictions)


def state_of(model):
    return model.bank.names.copy(), model.bank.state.tobytes()


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))
