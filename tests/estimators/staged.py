"""Simulated streams whose true stages and best constant step are known."""

from dataclasses import dataclass

import numba
import numpy as np

from stream_lms import LMSRegressor

KINDS = ("plain", "correlated", "heavy tails", "faint", "smooth", "abrupt", "gradual")
CHECK = 100  # rows between looks at a model
NAMES = ("I", "II.1", "II.2", "III")


@dataclass(frozen=True)
class Stream:
    X: np.ndarray
    optimum: np.ndarray  # the true weights at each row
    noise: np.ndarray  # of variance 1
    covariance: np.ndarray
    step: float
    change: int | None

    @property
    def clean(self):
        return (self.X * self.optimum).sum(axis=1)

    @property
    def y(self):
        return self.clean + self.noise


def simulate(kind, seed, widths=(2, 64), most_rows=50_000):
    rng = np.random.default_rng([seed, KINDS.index(kind)])

    def between(low, high):
        return low * (high / low) ** rng.random()

    width = round(between(*widths))
    reach = between(max(0.003, 10 * width / most_rows), 0.2)
    lifetime = width / (2 * reach)
    rows = int(min(max(30 * lifetime, 10_000), most_rows)) // CHECK * CHECK
    spectrum = (between(30, 1000) if kind == "correlated" else 2) ** -np.linspace(0, 1, width)
    mixing = np.sqrt(spectrum)[:, None] * np.linalg.qr(rng.normal(size=(width, width)))[0]
    mixing *= between(0.01, 100)
    covariance = mixing.T @ mixing
    sources = rng.normal(size=(rows + 7, width))
    if kind == "smooth":
        sources = sum(np.roll(sources, lag, axis=0) for lag in range(8)) / np.sqrt(8)

    def weights(power):
        direction = rng.normal(size=width)
        return direction * np.sqrt(power) / np.linalg.norm(mixing @ direction)

    signal = between(0.05, 1) if kind == "faint" else between(3, 300)
    optimum, change = np.broadcast_to(weights(signal), (rows, width)).copy(), None
    if kind == "abrupt":
        change = rows // 2 + int(rng.integers(CHECK))
        optimum[change:] += weights(signal * between(0.04, 2))
    if kind == "gradual":
        lag = between(0.03, 30) * reach / 2
        optimum += rng.normal(size=(rows, width)).cumsum(0) * np.sqrt(
            lag / lifetime / covariance.trace()
        )
    noise = rng.standard_t(3, rows) / np.sqrt(3) if kind == "heavy tails" else rng.normal(size=rows)
    return Stream(
        sources[:rows] @ mixing, optimum, noise, covariance, reach / covariance.trace(), change
    )


@numba.njit
def plain_lms(X, y, step):
    """Each row's prediction, and the weights at each check."""
    weights, predictions = np.zeros(X.shape[1]), np.zeros(len(y))
    path = np.zeros((len(y) // CHECK, X.shape[1]))
    for row in range(len(y)):
        for j in range(len(weights)):
            predictions[row] += weights[j] * X[row, j]
        for j in range(len(weights)):
            weights[j] += step * (y[row] - predictions[row]) * X[row, j]
            path[row // CHECK, j] = weights[j]
    return predictions, path


def true_stages(stream, margin=1.5):
    """The stage at each check, or "" within `margin` of a border.

    LMS is linear in its targets, so its bias is its error on the noise-free ones.
    """
    R = stream.covariance
    bias = plain_lms(stream.X, stream.clean, stream.step)[1] - stream.optimum[CHECK - 1 :: CHECK]
    reach, energy = stream.step * R.trace(), (bias @ R * bias).sum(axis=1) + 1e-200
    rho = energy * (2 - reach) / reach
    alignment = np.square(bias @ R).sum(axis=1) / energy * len(R) / R.trace()

    def name(rho, alignment):
        if rho > 1 and alignment < 0.25:
            return "II.2"
        return "I" if rho > 4 else "II.1" if rho > 0.25 else "III"

    factors = (margin, 1 / margin)
    nearby = [
        {name(r * f, a * g) for f in factors for g in factors}
        for r, a in zip(rho, alignment, strict=True)
    ]
    return np.array([names.pop() if len(names) == 1 else "" for names in nearby])


def textbook(step, **parameters):
    return LMSRegressor(step=step, scale=False, fit_intercept=False, **parameters)


def watch(model, X, y, every=CHECK):
    """The diagnostics after each few rows."""
    seen = []
    for start in range(0, len(y), every):
        model.learn_many(X[start : start + every], y[start : start + every])
        seen.append(model.diagnostics)
    return seen


def stage_names(seen):
    return np.array([found.stage + (f".{found.case}" if found.case else "") for found in seen])


def without_cases(names):
    return np.array([name.partition(".")[0] for name in names])


def balanced_accuracy(truth, said):
    return float(np.mean([np.mean(said[truth == name] == name) for name in set(truth) - {""}]))


def excess_ratios(model, stream):
    """The model's excess loss over the best constant step's: in all, and in the last quarter."""
    clean, y = stream.clean, stream.y

    def excess(predictions):
        squares = np.square(predictions - clean)
        return np.array([squares.sum(), squares[-len(y) // 4 :].sum()])

    steps = np.geomspace(3e-4, 0.7, 24) / stream.covariance.trace()
    best = np.min([excess(plain_lms(stream.X, y, step)[0]) for step in steps], axis=0)
    return excess(model.predict_learn_many(stream.X, y)) / best
