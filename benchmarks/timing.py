"""The stream and the stopwatch that the speed benchmarks share."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from stream_lms.arrays import Floats


def stream(rows: int, width: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(width)
    X = rng.standard_normal((rows, width))
    return X, X @ rng.standard_normal(width) + 3 + 0.1 * rng.standard_normal(rows)


def race(*runners: Callable[[], Any], rows: int, rounds: int = 5) -> tuple[list[float], list[Any]]:
    """Each runner's best seconds a row, taking turns so that both meet the same machine."""
    best, answers = [float("inf")] * len(runners), [None] * len(runners)
    for _ in range(rounds):
        for at, runner in enumerate(runners):
            start = perf_counter()
            answers[at] = runner()
            best[at] = min(best[at], (perf_counter() - start) / rows)
    return best, answers


def predict_and_learn(model: Any, rows: list[tuple[Any, float]]) -> float:
    """Returns the last prediction."""
    for x, target in rows:
        prediction = model.predict_one(x)
        model.learn_one(x, target)
    return float(prediction)
